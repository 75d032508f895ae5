"""A save in the background, and seeing to it that its failure is heard."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from shoal import _native
from shoal._errors import BusyError, Cancelled, Error, ForkedError, TimeoutError

if TYPE_CHECKING:
    from shoal._steps import Steps


@dataclass(frozen=True, kw_only=True)
class SaveResult:
    """How far a save has come. All but `phase` is 0 until it is known, and times are seconds."""

    phase: Literal["waiting", "copying", "writing", "done"]
    step: int
    objects: int
    bytes: int
    bytes_written: int
    stall_time: float
    """From the cut until the participants could go on."""
    write_time: float
    """From then until the checkpoint was durable."""
    deltas: int
    """0 for a full save, or else its place in the chain."""
    later: int
    """How many higher steps the directory has. A restore prefers those."""
    joined: bool
    """Another caller started it."""
    in_place: bool
    io_uring: bool
    direct_io: bool


class _Handle(_native.Save):
    name = "save"

    def _join(self) -> _native.Resource:
        raise ForkedError("a Save belongs to the process that asked for it; use flush_saves()")


class Save:
    """A save that may still be under way; see `Domain.save`. It goes on if this is dropped.

    Each method raises the save's own error if it has failed. If none is called, that comes from the
    domain's next `save`, `flush_saves` or `close`, or else ends the process with status 1.
    """

    def __init__(self, domain: Steps, step: int | None, resource: _native.Resource) -> None:
        handle = _Handle()
        handle._attach(resource)
        self._state: _Handle | SaveResult | Error = handle
        self._step = step
        _watch(self, domain)

    def _advance(self, timeout: float | None) -> SaveResult:
        if isinstance(state := self._state, _Handle):
            fields, error = state.wait(timeout)
            state = error or SaveResult(**fields)
            if isinstance(state, Error) or state.phase == "done":
                self._state = state
                _unheard.pop(self, None)
        if isinstance(state, Error):
            raise type(state)(*state.args)
        return state

    def wait(self, timeout: float | None = None) -> SaveResult:
        """Waits until the checkpoint is durable. After a `TimeoutError` the save goes on."""
        result = self._advance(timeout)
        if result.phase != "done":
            raise TimeoutError(f"the save is still {result.phase} after {timeout} s")
        return result

    def progress(self) -> SaveResult:
        """Where the save stands now."""
        return self._advance(0)

    def done(self) -> bool:
        """Whether the checkpoint is durable."""
        return self._advance(0).phase == "done"

    def cancel(self) -> bool:
        """Calls the save off, unless it has taken its cut, and says whether it is called off."""
        if isinstance(handle := self._state, _Handle):
            with contextlib.suppress(BusyError, Cancelled):
                handle.cancel()
        try:
            self._advance(0)
        except Cancelled:
            return True
        return False


# The saves of this process whose end it has not yet seen, oldest first.
_unheard: dict[Save, Steps] = {}
_watches_child = False
_exiting = False


def saves_of(domain: Steps) -> Iterator[Save]:
    """Those that are unheard, whichever handle of the domain asked for them."""
    return (save for save, owner in list(_unheard.items()) if owner.name == domain.name)


def hear(domain: Steps) -> None:
    """Forgets the saves that have ended, and raises if one has failed."""
    for save in saves_of(domain):
        with contextlib.suppress(Cancelled):
            save.progress()


def finish(domain: Steps) -> None:
    """For a handle that is closing: ends its part in steps, and waits for the saves it asked for."""
    saves = [save for save in saves_of(domain) if _unheard.get(save) is domain]
    reached = domain._reached()
    try:
        for save in saves:
            # A step that this process will never reach is not to be saved under that name.
            if reached is not None and save._step is not None and reached < save._step:
                with contextlib.suppress(Cancelled):
                    if not save.progress().joined:
                        save.cancel()
    finally:
        if reached is not None:
            domain.withdraw()
    for save in saves:
        with contextlib.suppress(Cancelled):
            save.wait()


def _finish_all() -> bool:
    global _exiting
    _exiting = True
    all_saved = True
    while _unheard:
        save, domain = next(iter(_unheard.items()))
        try:
            finish(domain)
        except Error as error:
            print(f"shoal: a checkpoint was not saved: {error}", file=sys.stderr)
            all_saved = False
        _unheard.pop(save, None)
    return all_saved


def _at_exit() -> None:
    if not _finish_all():
        _native.Save.fail_at_exit()


def _at_exit_of_child() -> None:
    """A forked child of multiprocessing leaves by os._exit(), and may run no `atexit` function."""
    if not _finish_all():
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        os._exit(1)


def _watch(save: Save, domain: Steps) -> None:
    global _watches_child
    _unheard[save] = domain
    if _exiting:
        _at_exit()
    elif not _watches_child:
        _watches_child = True
        if multiprocessing.parent_process():
            multiprocessing.util.Finalize(None, _at_exit_of_child, exitpriority=-1000)


def _after_fork() -> None:
    global _watches_child, _exiting
    _watches_child = _exiting = False
    _unheard.clear()


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
