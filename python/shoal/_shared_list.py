"""A list of byte strings in one variable: a magic word, the count, the offsets, then the bytes."""

from __future__ import annotations

import array
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from shoal._errors import DtypeError, KindError, MismatchError, ShapeError
from shoal._types import Text, as_bytes
from shoal._variable import Variable

if TYPE_CHECKING:
    from shoal._domain import Domain

_MAGIC = b"shoallst"
_WORD = 8


def _encode(items: list[bytes]) -> bytes:
    start = _WORD * (len(items) + 3)
    words = array.array("Q", [len(items)])
    words.extend(itertools.accumulate(map(len, items), initial=start))
    return b"".join([_MAGIC, words, *items])


class SharedList(Sequence[bytes]):
    """A read-only list of byte strings; see `Domain.shared_list`.

    Reading it writes to no page, so unlike a Python list it is not copied into each forked worker.
    It pickles by reference.
    """

    name: str

    def __init__(self, domain: Domain, name: str, items: Iterable[Text] | None = None) -> None:
        value = None if items is None else memoryview(_encode(as_bytes(items, "items")))
        mode = "join" if value is None else "create_or_join"
        differs = MismatchError(f"{name!r} exists, and is not a shared list of these items")
        try:
            variable = Variable(domain, name, value=value, not_saved=True, mode=mode)
        except (ShapeError, DtypeError):
            raise differs from None
        self.__setstate__(variable)
        if value is not None and self._bytes != value:
            raise differs

    def __getstate__(self) -> Variable:
        return self._variable

    def __setstate__(self, variable: Variable) -> None:
        self.name = variable.name
        self._variable = variable
        self._bytes = memoryview(variable._view().view("uint8", -1))
        if self._bytes[:_WORD] != _MAGIC:
            raise KindError(f"{self.name!r} is a variable, not a shared list")
        self._count: int = self._bytes[_WORD : 2 * _WORD].cast("Q")[0]
        self._offsets = self._bytes[2 * _WORD : _WORD * (self._count + 3)].cast("Q")

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: SupportsIndex) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(*index.indices(self._count))]
        i = operator.index(index)
        if not -self._count <= i < self._count:
            raise IndexError(f"shared list {self.name!r} has {self._count} items, and no item {i}")
        i %= self._count
        return self._bytes[self._offsets[i] : self._offsets[i + 1]].tobytes()

    def __repr__(self) -> str:
        return f"<shoal.SharedList {self.name!r} of {self._count} items>"
