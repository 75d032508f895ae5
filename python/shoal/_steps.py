"""The methods of a domain that mark steps, save and restore."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from shoal import _native
from shoal._errors import Error, InvalidError, NotFoundError
from shoal._handle import Handle
from shoal._save import Save, finish, hear
from shoal._types import Array, Placement, Size, Text, patience, size_in_bytes

_calls = _native.Save
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_child=_count_fork)


@dataclass(frozen=True, kw_only=True)
class StepStats:
    """Who takes part in steps, and the lowest and highest of those that they last began."""

    participants: int
    lowest_step: int
    highest_step: int
    torn: bool
    restore_interrupted: bool


class Restored(int):
    """The step that was restored, which also has what was saved with it."""

    metadata: dict[str, str]
    tensors: dict[str, _native.Tensor]
    objects: int
    """How many this call restored."""
    shared: bool
    """Another call had done the work, and this one changed nothing."""
    from_memory: bool
    damage: str | None
    """Why a newer checkpoint was passed over."""


class _Step:
    __slots__ = ("accept_torn", "domain", "fenced", "step", "timeout")

    def __init__(
        self, domain: Steps, step: int, accept_torn: bool, fenced: bool, timeout: float | None
    ) -> None:
        self.domain = domain
        self.step = step
        self.accept_torn = accept_torn
        self.fenced = fenced
        self.timeout = timeout

    def __enter__(self) -> None:
        _calls.begin_step(self.domain, self.step, self.accept_torn, self.fenced, self.timeout)
        self.domain._last_step = _forks, self.step

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if self.domain._reached() is None:
            return
        if kind is None:
            _calls.end_step(self.domain)
        else:
            self.domain.withdraw()


def _encode(text: Text | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def _pairs(mapping: Mapping[str, Any] | None, what: str) -> tuple[tuple[bytes, Any], ...]:
    for key in mapping or ():
        if not isinstance(key, str):
            raise TypeError(f"the keys of {what} must be str, not {key!r}")
        if "\0" in key:
            raise InvalidError(f"the key {key!r} of {what} has a NUL")
    return tuple((os.fsencode(key), value) for key, value in (mapping or {}).items())


def _metadata_value(key: bytes, value: object) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"metadata {os.fsdecode(key)!r} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise InvalidError(f"metadata {os.fsdecode(key)!r} has a NUL; put bytes in `tensors`")
    return os.fsencode(value)


class Steps(Handle):
    """A part of `Domain`."""

    _last_step: tuple[int, int] | None = None

    def _reached(self) -> int | None:
        """The last step that this process began through this handle, if it still takes part."""
        last = self._last_step
        return last[1] if last and last[0] == _forks else None

    def close(self) -> None:
        try:
            if not self.closed:
                finish(self)
        finally:
            super().close()

    def step(
        self,
        step: int,
        *,
        accept_torn: bool = False,
        fenced: bool = False,
        timeout: float | None = None,
    ) -> AbstractContextManager[None]:
        """A `with` block for one update and its acknowledgements, which no checkpoint cuts through.

        The process takes part from here on, and saves wait for it, until it calls `withdraw`, closes
        the domain or dies. An exception or a death inside the block leaves the store torn, unless
        the step has `accept_torn`. A `fenced` step may begin during a save in place, and calls
        `fence` before it writes through a view.
        """
        return _Step(self, step, accept_torn, fenced, timeout)

    def withdraw(self) -> None:
        """Saves no longer wait for this process, until its next step."""
        _calls.withdraw(self)
        self._last_step = None

    def accept_torn(self) -> None:
        """Declares a torn store good enough to be saved."""
        _calls.accept_torn(self)

    def step_stats(self) -> StepStats:
        """Where the participants stand, and whether the store is torn."""
        return StepStats(**_calls.step_stats(self))

    def save(
        self,
        directory: Text | None,
        step: int | None = None,
        *,
        tensors: Mapping[str, Array] | None = None,
        metadata: Mapping[str, str] | None = None,
        scope: str | None = None,
        keep: int | None = None,
        remove_later: bool = False,
        incremental: bool = False,
        max_deltas: int | None = None,
        evict: bool = False,
        in_place: bool = False,
        keep_in_memory: bool = False,
        accept_torn: bool = False,
        skip_if_busy: bool = False,
        io_uring: bool = True,
        direct_io: bool = True,
        timeout: float | None = 600,
    ) -> Save:
        """Starts a checkpoint of the variables, tables and work queues, in the background.

        The cut falls when every participant has ended `step`, or with None, where the current step
        of each ends. Callers that name the same directory and step join one save, which has the
        first one's `tensors` and `metadata`. Those are copied before this returns, except tensors
        that are saved `in_place`. Without a directory, the checkpoint is only kept in memory.

        `scope` saves one name and those beneath it. `keep` then removes all but that many
        checkpoints up to this step, and `remove_later` the higher steps. With `incremental`, up to
        `max_deltas` (8) saves in a row have only what changed in tables; with `evict`, tables first
        apply their policy. `in_place` needs no snapshot, but holds writers up. `keep_in_memory`
        lets a restore use the snapshot. `skip_if_busy` raises `BusyError` rather than wait for an
        earlier save. `timeout` bounds that wait, and the wait for the participants.

        If an earlier save has failed unheard, this raises its error instead, and can be repeated.
        """
        texts = tuple((k, _metadata_value(k, v)) for k, v in _pairs(metadata, "metadata"))
        options = {
            "keep": keep,
            "remove_later": remove_later,
            "incremental": incremental,
            "max_deltas": max_deltas,
            "evict": evict,
            "in_place": in_place,
            "keep_in_memory": keep_in_memory,
            "accept_torn": accept_torn,
            "skip_if_busy": skip_if_busy,
            "no_io_uring": not io_uring,
            "no_direct_io": not direct_io,
            "timeout": patience(timeout),
        }
        arrays = _pairs(tensors, "tensors")
        hear(self)
        try:
            resource = _calls.start(
                self, _encode(directory), step, _encode(scope), texts, arrays, options
            )
        except Error as error:
            failure = error
        else:
            return Save(self, step, resource)
        hear(self)  # so that a failure which came during the wait is raised once
        raise failure

    def flush_saves(self, timeout: float | None = None) -> None:
        """Waits for the domain's save, whoever started it, and raises a failure that is unheard."""
        try:
            _calls.flush(self, timeout)
        except Error as error:
            failure = error
        else:
            return hear(self)
        hear(self)
        raise failure

    def fence(self, name: str | None = None, timeout: float | None = None) -> None:
        """Waits until a save in place has taken the object of that name, or everything."""
        _calls.fence(self, _encode(name), timeout)

    def prepare_save(self, directory: Text | None = None, size: Size = 0) -> None:
        """Fails now if the directory cannot take checkpoints, and warms a snapshot of `size`."""
        _calls.prepare(self, _encode(directory), size_in_bytes(size))

    def drop_snapshot(self) -> None:
        """Frees the snapshot's memory, which otherwise stays warm for the next save."""
        _calls.trim(self)

    def restore(
        self,
        directory: Text | None,
        step: int | None = None,
        *,
        scope: str | None = None,
        roll_back: bool = False,
        allow_older: bool = False,
        existing_only: bool = False,
        weights_only: bool = False,
        merge: bool = False,
        from_disk: bool = False,
        tensors: bool = True,
        restart_changed_queues: bool = False,
        placement: Placement | None = None,
        timeout: float | None = 600,
    ) -> Restored | None:
        """Restores the newest checkpoint and returns its step, or None if there is none.

        A `step` that is not there is a `NotFoundError`. Objects are written in place, and created
        if they are missing. Every worker may call this as it starts: later callers are given the
        same step and change nothing, unless they `roll_back` or the store is torn. Without a
        directory, it takes the snapshot that was kept in memory.

        `scope`, `existing_only`, `weights_only` and `tensors=False` leave out other names, missing
        objects, optimizer state and the saver's own tensors. `allow_older` passes over damaged
        checkpoints. With `merge`, tables keep the rows that the checkpoint lacks. With
        `restart_changed_queues`, a work queue that has another list or seed starts afresh.
        """
        options = {
            "roll_back": roll_back,
            "allow_older": allow_older,
            "existing_only": existing_only,
            "weights_only": weights_only,
            "merge": merge,
            "from_disk": from_disk,
            "no_tensors": not tensors,
            "restart_changed_queues": restart_changed_queues,
            "placement": placement,
            "timeout": patience(timeout),
        }
        try:
            found = _calls.restore(self, _encode(directory), step, _encode(scope), options)
        except NotFoundError:
            if step is None:
                return None
            raise
        restored = Restored(found["step"])
        restored.metadata = {os.fsdecode(k): os.fsdecode(v) for k, v in found["metadata"]}
        restored.tensors = {os.fsdecode(name): tensor for name, tensor in found["tensors"]}
        restored.objects = found["objects"]
        restored.shared = bool(found["shared"])
        restored.from_memory = bool(found["from_memory"])
        restored.damage = found["damage"] and os.fsdecode(found["damage"])
        if not restored.shared and self._reached() is not None:
            self._last_step = _forks, found["step"]
        return restored
