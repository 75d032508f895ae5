"""Collectives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from shoal import _native
from shoal._errors import ForkedError
from shoal._handle import Object

if TYPE_CHECKING:
    from shoal._domain import Domain


class Group(_native.Group, Object):
    """One rank of a group; see `Domain.group`.

    Every rank makes the same calls in the same order, one thread at a time, on contiguous arrays.
    A block is the part of an array that belongs to one rank.

    After a timeout or Ctrl-C the call is unfinished: repeat it with the same arrays, or close the
    group. After `PeerDiedError`, close it and open it again.
    """

    rank: int
    size: int

    def __init__(self, domain: Domain, name: str, *, rank: int, size: int, **options: Any) -> None:
        super().__init__(domain, name, rank=rank, size=size, **options)
        self.rank = rank
        self.size = size

    def _join(self) -> NoReturn:
        raise ForkedError(
            f"group {self.name!r}: rank {self.rank} is the parent process's; "
            "a child takes its own with Domain.group()"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"group {self.name!r}: a rank cannot be passed to another process; "
            "pass the domain, and take a rank there with Domain.group()"
        )
