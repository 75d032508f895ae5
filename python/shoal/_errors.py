"""An exception for each status of the C library."""

import builtins
import queue

BY_STATUS: dict[int, type["Error"]] = {}


class Error(Exception):
    """The base of all of Shoal's exceptions."""

    __module__ = "shoal"  # as tracebacks show it, and pickles find it

    def __init_subclass__(cls, status: int | None = None) -> None:
        if status is not None:
            BY_STATUS[status] = cls
            cls.__module__ = "shoal"


class TimeoutError(Error, builtins.TimeoutError, status=-5):
    """A wait ran out. The call may be repeated."""


class Full(TimeoutError, queue.Full, status=-1):
    """There was no room, and the timeout was 0."""


class Empty(TimeoutError, queue.Empty, status=-2):
    """There was nothing to take, and the timeout was 0."""


class Drained(Error, status=-4):
    """There is no work to hand out, but some is not yet acknowledged."""


class Cancelled(Error, status=-7):
    """This process called the wait off."""


class InvalidError(Error, ValueError, status=-20):
    """A bad argument."""


class ExistsError(Error, status=-21):
    """The name is taken."""


class NotFoundError(Error, LookupError, status=-22):
    """There is no such name, or the object has been deleted."""


class StaleError(Error, ValueError, status=-23):
    """A tensor or lease that the caller no longer has."""


class ForkedError(Error, status=-24):
    """Something that belongs to the parent process."""


class NoMemoryError(Error, MemoryError, status=-25):
    """The domain, its file system or the host is full."""


class LimitError(Error, status=-26):
    """A stated limit was reached."""


class BusyError(Error, status=-27):
    """Another process or thread has it."""


class DeniedError(Error, status=-28):
    """It belongs to another user, or is not what it should be."""


class VersionError(Error, status=-29):
    """Another layout or format version."""


class PeerDiedError(Error, status=-30):
    """A process that the call depends on is gone."""


class KindError(Error, TypeError, status=-31):
    """The wrong sort of object."""


class ShapeError(Error, ValueError, status=-32):
    """The wrong shape, size or layout."""


class DtypeError(Error, TypeError, status=-33):
    """The wrong type of element."""


class MismatchError(Error, ValueError, status=-34):
    """The arguments differ from those of the object, or of other ranks."""


class CorruptError(Error, status=-35):
    """Stored data is damaged, or an invariant does not hold."""


class SystemCallError(Error, OSError, status=-36):
    """A system call failed."""


class AbortedError(Error, status=-37):
    """A peer has put the object out of use, and said why."""


class DeadlineError(Error, builtins.TimeoutError, status=-38):
    """A run's deadline passed before it was done."""


class TornError(Error, status=-39):
    """A step or a restore was cut short, and the store is half written."""


# These two are the extension's own; see native/errors.h.


class ClosedError(StaleError, status=-1001):
    """The handle, or its domain, has been closed."""


class ViewError(Error, BufferError, status=-1002):
    """A tensor cannot be moved while it has a view, or cannot give the view asked for."""
