"""What the executor and the registry share."""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, Self

from shoal import _errors, _native
from shoal._handle import Part

# The statuses with which a node or a request can fail, and the one for other exceptions.
_STATUSES: dict[type[BaseException], int]
_STATUSES = {kind: status for status, kind in _errors.BY_STATUS.items() if -256 < status <= -20}
_ABORTED = _STATUSES[_errors.AbortedError]


def explain(exception: BaseException) -> tuple[int, bytes]:
    """The status and the one line that the extension passes on for an exception."""
    text = " ".join("".join(traceback.format_exception_only(exception)).split())
    for frame, line in reversed(list(traceback.walk_tb(exception.__traceback__))):
        if not frame.f_globals.get("__name__", "").startswith("shoal."):
            text += f" ({os.path.basename(frame.f_code.co_filename)}:{line})"
            break
    encoded = text.replace("\0", r"\0").encode(errors="backslashreplace")
    return _STATUSES.get(type(exception), _ABORTED), encoded


def encode(text: str | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def countdown(timeout: float | None) -> Callable[[], float | None]:
    """Gives what is left of a timeout that several waits share."""
    if timeout is None or not timeout > 0:
        return lambda: timeout
    end = time.monotonic() + timeout
    return lambda: max(end - time.monotonic(), 1e-9)


def serve(step: Callable[[float | None], bool], timeout: float | None) -> bool:
    """Repeats `step` until it returns False, and then returns True; or until the time is up."""
    left = countdown(timeout)
    try:
        while step(left()):
            if left() == 1e-9:
                return False
    except _errors.TimeoutError:
        return False
    return True


class Member(Part):
    """A part that stands for its process, and so cannot go to another."""

    def _refusal(self) -> str:
        kind, parent = type(self).__name__.lower(), type(self._parent).__name__.lower()
        return f"a {kind} stays with its process; pass the {parent}, and make one there"

    def _join(self) -> NoReturn:
        raise _errors.ForkedError(self._refusal())

    def __reduce__(self) -> NoReturn:
        raise TypeError(self._refusal())


class _Owner(Protocol):
    def _wait(
        self, ticket: _native.Resource, report: dict[str, Any], timeout: float | None, /
    ) -> None: ...


class Pending:
    """Something that was submitted. It is called off if it is closed or collected unfinished."""

    def __init__(self, owner: _Owner, ticket: _native.Resource) -> None:
        self._owner = owner
        self._ticket: _native.Resource | None = ticket
        self._report: dict[str, Any] = {}

    def _ended(self, timeout: float | None) -> None:
        if not self._report:
            if self._ticket is None:
                raise _errors.ClosedError(f"the {type(self).__name__.lower()} has been closed")
            self._owner._wait(self._ticket, self._report, timeout)
            self._ticket = None

    def _outputs(self, timeout: float | None) -> tuple[Any, ...]:
        self._ended(timeout)
        if (error := self._report.get("error")) is not None:
            # A copy, or its traceback would make a cycle that kept the callers' tensors.
            raise type(error)(*error.args) if isinstance(error, _errors.Error) else error
        outputs: tuple[Any, ...] = self._report["outputs"]
        return outputs

    def done(self) -> bool:
        """Whether `result` would return or fail at once."""
        try:
            self._ended(0)
        except _errors.TimeoutError:
            return False
        return True

    def close(self) -> None:
        """Calls it off if it is unfinished, without waiting."""
        self._ticket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
