"""Holds back the acknowledgements of a dataset that draws from a work queue.

The leases stay with the process that took them, and so come back whoever is killed. An item that
the dataset finishes belongs to the batch being made, since none of its samples can be in a later one.

Twice that batch cannot wait to be filled. The queue's window may hand out nothing more until its
items are acknowledged. And an item on its last attempt must be alone in the process, or a poisonous
one would have its neighbours set aside with it. The keeper then pauses: it tells the dataset that
the queue has ended, the batch goes out short, and the dataset is iterated anew.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable

import shoal
from shoal import _native

from .board import Board

_PATIENCE = 0.02  # seconds for which a window may be held shut by others

_Held = tuple[shoal.WorkQueue, shoal.Lease]


class Keeper:
    def __init__(self, board: Board, on_first_take: Callable[[], None]) -> None:
        self._board = board
        self._on_first_take = on_first_take
        self._handles: dict[tuple[str, str], shoal.WorkQueue] = {}
        self._finished: list[_Held] = []
        self._batches: deque[list[_Held]] = deque()
        self._postponed: dict[shoal.WorkQueue, _native.LeaseFields] = {}
        self._last_attempt = False  # of the item that was taken last
        self.paused = False

    def _handle(self, queue: shoal.WorkQueue) -> shoal.WorkQueue:
        """A handle that outlives the dataset's, and does not wait for the last items.

        Their acknowledgements may be waiting for the batch that this process is making.
        """
        key = queue.domain.name, queue.name
        if key not in self._handles:
            if not self._handles:
                self._on_first_take()
            domain = shoal.open(queue.domain.name, mode="join")
            self._handles[key] = domain.work_queue(queue.name, mode="join", never_wait_for_end=True)
        return self._handles[key]

    def _draw(self, handle: shoal.WorkQueue, timeout: float | None) -> _native.LeaseFields | None:
        with contextlib.suppress(shoal.Drained):
            while timeout is None and self._finished and not self.paused:
                try:
                    return handle._take(_PATIENCE)
                except shoal.TimeoutError:
                    self.paused = handle.info().waiting > 0
            return None if self.paused else handle._take(timeout)
        return None

    def _be_rid_of_items(self) -> None:
        """Pauses, or else waits until the trainer has had all that was sent."""
        self.paused |= bool(self._finished)
        while self._batches and not self.paused:
            time.sleep(0.001)

    def take(self, queue: shoal.WorkQueue, timeout: float | None) -> shoal.Work | None:
        handle = self._handle(queue)
        if self._last_attempt:
            self._be_rid_of_items()
        if self.paused:
            return None
        fields = self._postponed.pop(handle, None) or self._draw(handle, timeout)
        if fields is None:
            return None
        work = shoal.Work(queue, fields)
        self._last_attempt = work.attempt > 1 and work.attempt == handle.info().max_attempts
        if self._last_attempt:
            self._be_rid_of_items()
        if self.paused:
            self._postponed[handle] = fields
            return None
        self._board.note_item(work)
        return work

    def ack(self, queue: shoal.WorkQueue, lease: shoal.Lease) -> None:
        self._finished.append((self._handle(queue), lease))

    def close_batch(self) -> bool:
        """Whether the batch just made finishes items. If so it needs an `acknowledge` in its turn."""
        if not self._finished:
            return False
        finished, self._finished = self._finished, []
        self._batches.append(finished)
        return True

    def acknowledge(self, arrived: bool = True) -> None:
        """Settles the oldest batch. If the trainer could not take it in, its items go back."""
        for queue, lease in self._batches[0]:
            # A restore voids leases, and the dataset may have released this one itself.
            with contextlib.suppress(shoal.StaleError):
                if arrived:
                    _native.WorkQueue.ack(queue, lease)
                else:
                    queue.release(lease)
        self._batches.popleft()

    def give_back_last(self) -> None:
        for queue, lease in self._batches.pop():
            with contextlib.suppress(shoal.StaleError, shoal.ForkedError):
                queue.release(lease)

    def give_back_all(self) -> None:
        self._finished += [(queue, shoal.Lease(held)) for queue, held in self._postponed.items()]
        self._postponed.clear()
        self.close_batch()
        while self._batches:
            self.give_back_last()
