"""The trainer's side of a set of workers.

Each worker has a fixed number of tasks out, and gets a new one when the trainer takes its reply.
`_order` names a worker for each task that is out, oldest first, which gives torch's order: round
and round, past those whose stream has ended. A task stays `pending` until its reply has arrived, so
what a dead worker left undone is known.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from torch.utils.data import IterableDataset

import shoal

from . import blame, board, randomness
from .board import Board, Phase
from .channel import Sender
from .inbox import PATIENCE, Event, Inbox, PinningInbox
from .progress import Progress, Task
from .worker import Begin, Job, Kind, ack_key, run, task_key

_log = logging.getLogger("shoal.torch")
_GRACE = 5.0  # seconds in which a worker may finish its batch and exit
_DEPTH = 256  # messages that a channel holds beyond one for each task that is out


@functools.cache
def shared_domain() -> shoal.Domain:
    """The domain of all this process's loaders, since one batch that is kept keeps a domain open."""
    return shoal.open()


os.register_at_fork(after_in_child=shared_domain.cache_clear)


@dataclasses.dataclass
class Settings:
    context: Any  # of multiprocessing
    prefetch: int
    in_order: bool
    pin: bool
    timeout: float
    max_retries: int


class _Worker:
    def __init__(self, number: int) -> None:
        self.number = number
        self.key = task_key(number)
        self.process: Any = None  # None also from its death until all its messages are in
        self.death = ""
        self.board = Board()
        self.pending: deque[Task] = deque()
        self.ready: deque[tuple[Task, Event]] = deque()
        self.replies = 0  # in this pass over an iterable dataset
        # For each batch taken whose items it has not been told to settle: whether that arrived whole.
        self.owed: deque[bool] = deque()
        self.unconfirmed = 0  # those that it has been told, and has not confirmed


class Pool:
    def __init__(self, job: Job, settings: Settings) -> None:
        self._job = job
        self._settings = settings
        self._iterable = isinstance(job.recipe.dataset, IterableDataset)
        self._pid = os.getpid()
        self._domain = shared_domain()
        self._rendezvous = self._domain.rendezvous(
            channels=2 * job.workers + 8, depth=_DEPTH + job.workers * settings.prefetch
        )
        self._sender = Sender(self._rendezvous)
        self._inbox = Inbox(self._rendezvous, job.workers)
        self._workers = [_Worker(number) for number in range(job.workers)]
        self._order: deque[_Worker] = deque()
        self._tasks: Iterator[Task] = iter(())
        self._progress = Progress()
        self._strikes = blame.Strikes(settings.max_retries)
        self._next_look = 0.0
        self._deaths = 0
        self._started = False
        self.closed = False

    def begin(self, progress: Progress, tasks: Iterator[Task]) -> None:
        """Starts an epoch, from where `progress` stands."""
        if self._started:
            # What was asked for in an epoch that was left is still made, as in torch.
            self._wait(lambda: not any(worker.pending for worker in self._workers))
        progress.from_queue |= self._progress.from_queue
        self._progress = progress
        self._tasks = zip(itertools.count(), itertools.repeat(None)) if self._iterable else tasks
        self._strikes = blame.Strikes(self._settings.max_retries)
        self._order.clear()
        for worker in self._workers:
            worker.ready.clear()
            worker.replies = progress.counts[worker.number] if self._iterable else 0
        if not self._started:
            self._start_all()
        elif self._iterable:
            for worker in self._workers:
                self._sender.send(worker.key, Begin(progress.pipe_seed, report=True))
            self._wait(lambda: None not in progress.beginnings)
        first = progress.turn if self._iterable else progress.delivered
        for turn in range(first, first + self._settings.prefetch * len(self._workers)):
            self._assign(self._workers[turn % len(self._workers)])

    def take(self) -> Any:
        """The next batch. Raises the dataset's exception in its place, or StopIteration."""
        self.acknowledge(wait=False)
        while True:
            if not self._order:
                self.acknowledge(wait=True)
                if self._order:  # a worker died first, and its items have come back
                    continue
                self._progress.ended = True
                raise StopIteration
            worker = self._wait(self._whose_turn)
            self._order.remove(worker)
            task, event = worker.ready.popleft()
            if event.finishes_items:
                worker.owed.append(event.kind != Kind.ERROR)
            if event.kind <= Kind.ERROR:
                break
            if event.kind == Kind.PAUSED:
                self._assign(worker)
            self.acknowledge(wait=False)
        if self._iterable:
            self._progress.counts[worker.number] += 1
            self._progress.turn = worker.number + 1
        else:
            self._progress.deliver(task)
        self._assign(worker)
        if event.kind == Kind.BATCH:
            return event.value
        try:
            if isinstance(event.value, blame.WorkerError):
                raise event.value
            event.value.reraise()
        except Exception as error:
            # No frame in the traceback may hold the exception: the cycle would keep the workers.
            del event
            raise error.with_traceback(None) from None

    def acknowledge(self, wait: bool) -> None:
        """Has the work items acknowledged whose last batch has been taken."""
        if self.closed or not self._progress.from_queue:
            return
        for worker in self._workers:
            while worker.owed:
                self._rendezvous.send(ack_key(worker.number), worker.owed[0])
                worker.owed.popleft()
                worker.unconfirmed += 1
        if wait:
            self._wait(lambda: not any(worker.unconfirmed for worker in self._workers))

    def close(self) -> None:
        """Ends the workers. The work items that they hold go back."""
        if self.closed or self._pid != os.getpid():
            return
        self.closed = True
        deadline = time.monotonic() + _GRACE
        self._await_confirmations(deadline)
        self._rendezvous.abort("the loader has finished")
        self._inbox.close()
        for worker in self._workers:
            if worker.process is not None:
                worker.process.join(max(0, deadline - time.monotonic()))
                worker.process.kill()
                worker.process.join()
                worker.process.close()
        self._workers.clear()
        self._order.clear()
        self._rendezvous.close()
        self._domain.recover()

    def _await_confirmations(self, deadline: float) -> None:
        while time.monotonic() < deadline and any(
            worker.unconfirmed and worker.process and worker.process.is_alive()
            for worker in self._workers
        ):
            event = self._inbox.get(PATIENCE)
            if event and event.kind == Kind.ACKNOWLEDGED:
                self._workers[event.worker].unconfirmed -= 1

    def _whose_turn(self) -> _Worker | None:
        # Which worker gets which item of a queue is chance anyway, and one that waits for an item
        # must not hold up the batches whose acknowledgement it waits for.
        if self._settings.in_order and not self._progress.from_queue:
            return self._order[0] if self._order[0].ready else None
        return next((worker for worker in self._order if worker.ready), None)

    def _assign(self, worker: _Worker) -> None:
        task = next(self._tasks, None)
        if task is not None:
            self._sender.send(worker.key, (task[1], False))
            worker.pending.append(task)
            self._order.append(worker)

    def _wait(self, condition: Callable[[], Any]) -> Any:
        """Handles events until the condition gives something."""
        deadline = time.monotonic() + (self._settings.timeout or math.inf)
        while not (result := condition()):
            now = time.monotonic()
            if now >= self._next_look:
                self._next_look = now + PATIENCE
                self._look_for_deaths()
            event = self._inbox.get(max(0, min(PATIENCE, deadline - now)))
            if event is not None:
                self._handle(self._workers[event.worker], event)
            elif time.monotonic() >= deadline:
                awaited = ", ".join(
                    str(worker.number) for worker in self._workers if worker.pending
                )
                raise RuntimeError(
                    f"DataLoader timed out after {self._settings.timeout} seconds; "
                    f"workers with tasks: {awaited or 'none'}"
                )
        return result

    def _handle(self, worker: _Worker, event: Event) -> None:
        if event.kind <= Kind.END:
            worker.ready.append((worker.pending.popleft(), event))
            worker.replies += event.kind <= Kind.ERROR
            self._strikes.note_reply(worker.number)
        elif event.kind == Kind.BEGAN:
            self._progress.beginnings[worker.number] = event.value
        elif event.kind == Kind.USES_QUEUE:
            self._progress.from_queue = True
        elif event.kind == Kind.ACKNOWLEDGED:
            worker.unconfirmed -= 1
        else:
            self._replace(worker)

    def _start_all(self) -> None:
        try:
            for worker in self._workers:
                self._start(worker)
            if self._settings.pin:
                self._inbox = PinningInbox(self._rendezvous, len(self._workers))
        except BaseException:
            self.close()
            raise
        self._started = True

    def _start(self, worker: _Worker) -> None:
        progress = self._progress
        replays = self._iterable and not progress.from_queue
        occasion = self._deaths, progress.delivered + sum(progress.counts)
        seed = progress.seed
        if any(occasion) and not replays:
            seed = randomness.derive_seed(seed, *occasion)

        memory = self._domain.zeros(board.SIZE, "uint8")
        worker.board = Board(memory)
        self._rendezvous.send(worker.key, memory, share=True)
        if self._iterable:
            states = progress.beginnings[worker.number]
            begin = Begin(progress.pipe_seed, report=self._started and states is None)
            if replays:
                begin = begin._replace(states=states, skip=worker.replies)
            self._sender.send(worker.key, begin)
        arguments = worker.number, seed, progress.pipe_seed, self._rendezvous, self._domain.peer
        process = self._settings.context.Process(
            target=run, args=(self._job, *arguments), daemon=True
        )
        process.start()
        worker.process = process

    def _look_for_deaths(self) -> None:
        for worker in self._workers:
            process = worker.process
            if process is not None and process.exitcode is not None:
                worker.death = (
                    f"DataLoader worker {worker.number} (pid {process.pid}) "
                    f"{blame.describe_exit(process.exitcode)}"
                )
                worker.process = None
                process.close()
                self._inbox.report_death(worker.number)

    def _place_of_death(self, worker: _Worker) -> blame.Place | None:
        """None if it was doing nothing that could be to blame."""
        if worker.board.phase is Phase.STARTING:
            return blame.place_at_start(worker.number)
        if worker.board.phase is Phase.IDLE or not worker.pending:
            return None
        if self._iterable:
            return blame.place_in_stream(worker.board, worker.number, worker.replies)
        return blame.place_in_map(worker.board, worker.pending[0], self._job.recipe.batched)

    def _replace(self, worker: _Worker) -> None:
        self._deaths += 1
        place = self._place_of_death(worker)
        death = f"{worker.death} while {place.words if place else 'idle'}"
        error = self._strikes.note_death(worker.number, place, death)
        if error is None:
            _log.warning("%s; starting another", death)
        elif self._iterable or worker.board.phase is Phase.STARTING or not worker.pending:
            self._fail(error)
        else:
            worker.ready.append((worker.pending.popleft(), Event(worker.number, Kind.ERROR, error)))

        for key in (worker.key, ack_key(worker.number)):
            with contextlib.suppress(shoal.Empty):
                while True:
                    self._rendezvous.recv(key, 0)
        self._domain.recover()
        try:
            self._start(worker)
        except BaseException as failure:
            self._fail(failure)
        if self._progress.from_queue:
            self._start_over(worker)
        else:
            for position, (_, index) in enumerate(worker.pending):
                self._sender.send(worker.key, (index, position == 0 and error is None))

    def _start_over(self, worker: _Worker) -> None:
        """Drops a dead worker's batches, whose items are back in the queue."""
        worker.pending.clear()
        worker.ready.clear()
        worker.owed.clear()
        worker.unconfirmed = 0
        self._order = deque(other for other in self._order if other is not worker)
        for _ in range(self._settings.prefetch):
            self._assign(worker)

    def _fail(self, error: BaseException) -> NoReturn:
        self.close()
        raise error
