"""Work queues and leases."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, Self, SupportsIndex

from shoal import _native
from shoal._asyncio import take_when_ready
from shoal._errors import ClosedError, Drained, InvalidError, NotFoundError, StaleError
from shoal._handle import Object, Part
from shoal._types import Text, as_bytes

if TYPE_CHECKING:
    from shoal._domain import Domain

_UNBOUNDED = 2**64 - 1  # SHOAL_ENDLESS and SHOAL_UNKNOWN_RECORDS


@dataclass(frozen=True, kw_only=True)
class WorkQueueInfo:
    """A queue's counts. `num_epochs` and `waiting` are `math.inf` if it is endless."""

    items: int
    num_epochs: float
    waiting: float
    leased: int
    acknowledged: int
    set_aside: int
    appended: int
    sealed: bool
    max_attempts: int


class Slice(NamedTuple):
    """The records `start` to `end - 1` of a work. `end` is None if the item is not a slice."""

    work: int
    start: int
    end: int | None


class Lease:
    """This process's claim on an item, until it is acknowledged, released or sent with a message.

    `index` numbers the item, `position` is its place in the order of its `epoch`, and `attempt` is
    1 the first time that it is handed out.
    """

    __slots__ = ("_raw", "attempt", "epoch", "index", "position")

    def __init__(self, fields: _native.LeaseFields) -> None:
        self._raw, self.index, self.epoch, self.position, self.attempt = fields

    def __repr__(self) -> str:
        return (
            f"<shoal.{type(self).__name__} index={self.index} epoch={self.epoch} "
            f"attempt={self.attempt}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a lease cannot be pickled; pass it on with Rendezvous.send(lease=...)")


class Work(Lease):
    """A lease together with its queue and its item.

    As a context manager it is acknowledged at the end of the block, or released by an exception.
    """

    __slots__ = ("data", "queue")

    def __init__(self, queue: WorkQueue, fields: _native.LeaseFields) -> None:
        super().__init__(fields)
        self.queue = queue
        self.data = queue.read(self)

    @property
    def item(self) -> str:
        """`data`, decoded as a file name is. In a queue of numbers, `index` is the number."""
        return os.fsdecode(self.data)

    @property
    def slice(self) -> Slice:
        """Which records of which work the item stands for."""
        work, start, end = self.queue._slice(self)
        return Slice(work, start, None if end == _UNBOUNDED else end)

    def ack(self) -> None:
        """Marks the item done."""
        self.queue.ack(self)

    def release(self) -> None:
        """Gives the item back, to be handed out again before any new one."""
        self.queue.release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # The block may have finished it, or sent it on.
        with contextlib.suppress(StaleError):
            if kind is not None:
                self._abandon()
                return
            try:
                self.ack()
            except ClosedError:
                with contextlib.suppress(StaleError):
                    self._abandon()
                raise

    def _abandon(self) -> None:
        """Gives the item back, although the block may have closed or deleted the queue."""
        try:
            self.release()
        except ClosedError:
            if (domain := self.queue.domain._attachment()) is not None:
                with contextlib.suppress(InvalidError):  # the process has left and joined again
                    self.queue._give_back(domain, self)
        except NotFoundError:
            pass


class Keeper(Protocol):
    """Takes and acknowledges for a dataset, so that a loader can hold acknowledgements back."""

    def take(self, queue: WorkQueue, timeout: float | None) -> Work | None: ...
    def ack(self, queue: WorkQueue, lease: Lease) -> None: ...


class _Keeping(threading.local):
    keeper: Keeper | None = None  # set on the class, it serves every thread


keeping = _Keeping()


def _loop(take: Callable[[], Work | None]) -> Iterator[Work]:
    while True:
        try:
            work = take()
        except Drained:
            return
        if work is None:
            return
        pid = os.getpid()
        try:
            yield work
        except BaseException:
            if pid == os.getpid():
                work.__exit__(GeneratorExit)
            raise
        work.__exit__(None)


class Prefetcher(_native.Prefetcher, Part):
    """Takes ahead, for one thread at a time; see `WorkQueue.prefetcher`.

    Closing it gives back what it has not handed out, which has used up no attempt. Inside a
    `shoal.torch.DataLoader`, which holds items back itself, it takes nothing ahead.
    """

    _parent: WorkQueue

    def take(self, timeout: float | None = None) -> Work | None:
        """As `WorkQueue.take`. The queue's handle must still be open."""
        if keeping.keeper is not None:
            return self._parent.take(timeout)
        self._parent._check_open()
        fields = self._take(timeout)
        return None if fields is None else Work(self._parent, fields)

    async def take_async(self, timeout: float | None = None) -> Work | None:
        """As `take`, for asyncio. Cancelling it loses nothing."""
        return await take_when_ready(self._parent, None, lambda: self.take(0), timeout)

    def __iter__(self) -> Iterator[Work]:
        """As a loop over the queue."""
        return _loop(self.take)

    def upcoming(self) -> list[Work]:
        """What the next calls of `take` will give, to be read and not yet acknowledged."""
        works: list[Work] = []
        for skip in itertools.count():
            if (fields := self._peek(skip)) is None:
                break
            with contextlib.suppress(StaleError):  # a restore voids leases
                works.append(Work(self._parent, fields))
        self._parent._check_open()
        return works


class WorkQueue(_native.WorkQueue, Object):
    """Hands out items to whoever asks first; see `Domain.work_queue`.

    An item whose holder dies is handed out again, so its effects happen at least once.
    """

    _OWN_OPTIONS = ("wait", "never_wait_for_end")

    def __init__(
        self,
        domain: Domain,
        name: str,
        works: Iterable[Text] | int | range | None = None,
        *,
        num_epochs: float | None = None,
        prefix: Text | None = None,
        record_counts: Iterable[int | None] | None = None,
        **options: Any,
    ) -> None:
        if num_epochs == 0:
            raise InvalidError(f"work queue {name!r}: num_epochs must be at least 1")
        if isinstance(works, range) and works and works == range(len(works)):
            options["count"] = len(works)
        elif isinstance(works, SupportsIndex) and not isinstance(works, Iterable):
            options["count"] = operator.index(works)
        elif works is not None:
            options["works"] = tuple(as_bytes(works, "works"))
            options["count"] = len(options["works"])
            if not options["works"] and not options.get("appendable"):
                raise InvalidError(f"work queue {name!r}: the list of works is empty")
        if record_counts is not None:
            options["record_counts"] = tuple(_UNBOUNDED if n is None else n for n in record_counts)
        options["num_epochs"] = _UNBOUNDED if num_epochs == math.inf else num_epochs
        options["prefix"] = None if prefix is None else os.fsencode(prefix)
        super().__init__(domain, name, **options)

    def take(self, timeout: float | None = None) -> Work | None:
        """Leases the next item, or returns None when all are done.

        While others hold the last leases it waits, since they may come back. If this process holds
        some itself, or the handle has `never_wait_for_end`, it raises `Drained` instead.
        """
        if keeping.keeper is not None:
            return keeping.keeper.take(self, timeout)
        fields = self._take(timeout)
        return None if fields is None else Work(self, fields)

    def ack(self, lease: Lease, /) -> None:
        """Marks an item done; inside a `shoal.torch.DataLoader`, once the trainer has had it."""
        if keeping.keeper is not None:
            keeping.keeper.ack(self, lease)
        else:
            super().ack(lease)

    def take_burst(self, count: int, timeout: float | None = None) -> list[Work]:
        """Waits for one item as `take` does, and leases up to `count`; none when all are done."""
        if keeping.keeper is not None:
            return [work] if (work := self.take(timeout)) else []
        return [Work(self, fields) for fields in self._take_burst(count, timeout)]

    def ack_burst(self, leases: Iterable[Lease], /) -> None:
        """Acknowledges every lease that is good, and then raises if any was not."""
        if keeping.keeper is None:
            return self._ack_burst(leases)
        for lease in leases:
            self.ack(lease)

    async def take_async(self, timeout: float | None = None) -> Work | None:
        """As `take`, for asyncio. Cancelling it loses nothing."""
        return await take_when_ready(self, None, lambda: self.take(0), timeout)

    def __iter__(self) -> Iterator[Work]:
        """Takes items to the end. Each is acknowledged when the loop asks for the next.

        Leaving the loop by `break`, `return` or an exception gives the unfinished item back.
        """
        return _loop(self.take)

    def prefetcher(self, depth: int) -> Prefetcher:
        """A taker that keeps leases on up to `depth` more items, so that they can be loaded early."""
        return Prefetcher(self, self.name, {"depth": depth})

    def append(self, work: Text, timeout: float | None = None) -> None:
        """Adds an item to an `appendable` queue, waiting for room."""
        self._append(os.fsencode(work), timeout)

    def set_aside(self) -> list[Work]:
        """The items that ran out of attempts. `ack` drops one, and `release` lets it try anew."""
        return [Work(self, fields) for fields in self._set_aside()]

    def info(self) -> WorkQueueInfo:
        """Counts the items, as they were a moment ago."""
        info = {key: math.inf if n == _UNBOUNDED else n for key, n in self._info().items()}
        info["items"] = info.pop("count")
        return WorkQueueInfo(**info)  # type: ignore[arg-type]


def load_list(path: Text) -> list[str]:
    """Reads works from a text file, one to a line, without blank lines or the space round a line."""
    return [os.fsdecode(work) for work in _native.WorkQueue._load_list(os.fsencode(path))]
