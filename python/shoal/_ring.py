"""Rings."""

from dataclasses import dataclass
from typing import Any, Literal

from shoal import _native
from shoal._asyncio import take_when_ready
from shoal._handle import Object


@dataclass(frozen=True, kw_only=True)
class RingInfo:
    """How a ring was made, and how many items and subscribers it had a moment ago."""

    kind: Literal["mpmc", "spsc", "broadcast"]
    capacity: int
    record_size: int
    length: int
    variable_length: bool
    lossy: bool
    readers: int
    subscribers: int


class Ring(_native.Ring, Object):
    """A bounded FIFO queue; see `Domain.ring`.

    Any number of threads may use an "mpmc" ring. On the other kinds, one at a time may use each end.
    """

    def info(self) -> RingInfo:
        """Describes the ring."""
        return RingInfo(**self._info())

    async def recv_async(self, timeout: float | None = None) -> Any:
        """As `recv`, for asyncio. Cancelling it loses nothing."""
        return await take_when_ready(self, None, lambda: self.recv(0), timeout)

    async def pop_async(self, timeout: float | None = None) -> bytes:
        """As `pop`, for asyncio. Cancelling it loses nothing."""
        return await take_when_ready(self, None, lambda: self.pop(0), timeout)
