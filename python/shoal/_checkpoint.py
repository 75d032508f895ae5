"""Reading checkpoints, and other programs' safetensors files, with no domain."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy

from shoal import _native
from shoal._errors import DtypeError, NotFoundError, StaleError
from shoal._handle import Handle
from shoal._types import Array, Placement, Text

if TYPE_CHECKING:
    from shoal._domain import Domain

Path = Text | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class CheckpointEntry:
    """One tensor: a `part` of the object `name`. Other readers of safetensors call it `key`."""

    name: str
    part: str
    kind: str
    key: str
    dtype: str
    shape: tuple[int, ...]
    delta: bool


def list_checkpoints(directory: Path) -> list[int]:
    """The steps that a directory has, lowest first, whole or not; none if it does not exist."""
    try:
        return _native.Checkpoint._list(os.fsencode(directory))[::-1]
    except NotFoundError:
        return []


class Checkpoint(_native.Checkpoint, Handle):
    """The newest checkpoint in a directory, or that of `step`.

    With `allow_older` it is the newest, up to `step`, of which every byte verifies, and `damage`
    says why a newer one was passed over. `path` may also be any safetensors file, the index of a
    sharded set, or a folder with one of those; unless Shoal wrote that, `step` is None.
    """

    path: str
    step: int | None
    time: float | None
    """Of the save, in seconds since 1970."""
    bytes: int
    """Of its files, without the bases."""
    bases: list[int]
    """The steps that a delta needs, from its own base down."""
    metadata: dict[str, str]
    damage: str | None

    def __init__(self, path: Path, step: int | None = None, *, allow_older: bool = False) -> None:
        self.name = os.fsdecode(path)
        where = os.fsencode(os.path.join(os.getcwd(), self.name))
        if step is None and (os.path.isfile(where) or not list_checkpoints(where)):
            self._attach(self._open_file(where))
        else:
            self._attach(self._open(where, step, allow_older))
        info = self._describe()
        self._id = info["id"]
        self.path = os.fsdecode(info["path"])
        self.step = info["step"] if self._id else None
        self.time = info["time"] if self._id else None
        self.bytes = info["bytes"]
        self.bases = info["bases"]
        self.metadata = {os.fsdecode(key): os.fsdecode(value) for key, value in info["metadata"]}
        self.damage = info["damage"] and os.fsdecode(info["damage"])
        self._entries = {
            (name, part): CheckpointEntry(
                name=os.fsdecode(name),
                part=os.fsdecode(part),
                kind=kind,
                key=key,
                dtype=dtype,
                shape=shape,
                delta=delta,
            )
            for name, part, kind, key, dtype, shape, delta in info["entries"]
        }

    def _join(self) -> _native.Resource:
        return _reopen(self.path, self._id)._live()

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        return _reopen, (self.path, self._id)

    @property
    def entries(self) -> list[CheckpointEntry]:
        """The tensors, in the order of their names and parts."""
        return list(self._entries.values())

    def read(self, name: Text, part: Text = "", *, out: Array | None = None) -> Any:
        """Reads and verifies a tensor, into `out` or a new NumPy array, and returns that."""
        key = os.fsencode(name), os.fsencode(part)
        if out is None and (entry := self._entries.get(key)):
            if entry.dtype.startswith(("bfloat", "float8")):
                raise DtypeError(f"NumPy has no {entry.dtype}: read {entry.key!r} with `out`")
            out = numpy.empty(entry.shape, entry.dtype)
        self._read(*key, out)
        return out

    def import_into(
        self,
        domain: Domain,
        *,
        prefix: Text = "",
        saved: bool = True,
        placement: Placement | None = None,
    ) -> None:
        """Gives the domain a variable for each that this has, and writes existing ones in place.

        Nothing changes unless all fit. Checkpoints leave new ones out unless they are `saved`.
        """
        self._import(domain, os.fsencode(prefix), {"not_saved": not saved, "placement": placement})


def _reopen(path: str, identity: int) -> Checkpoint:
    again = Checkpoint(path)
    if again._id != identity:
        raise StaleError(f"checkpoint {path!r} was replaced before this process used it")
    return again
