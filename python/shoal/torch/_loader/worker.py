"""A worker process. It answers each task with one reply, in order."""

import contextlib
import dataclasses
import enum
import faulthandler
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe, graph_settings
from torch.utils.data._utils import collate as torch_collate
from torch.utils.data._utils import worker as torch_worker

import shoal
from shoal._workqueue import keeping

from . import randomness
from .board import Board, Phase
from .channel import Receiver, Sender, is_dense, load
from .fetch import Allocate, MapFetcher, Paused, Recipe, StreamFetcher
from .keeper import Keeper

REPLIES = b"replies"
_GRACE = 1.0  # seconds in which a worker that waits for work items may still end by itself


def task_key(worker: int) -> bytes:
    return b"tasks/%d" % worker


def ack_key(worker: int) -> bytes:
    return b"acks/%d" % worker


class Kind(enum.IntEnum):
    """What a worker sends: (kind, value), marked if it finishes work items."""

    # The replies to a task.
    BATCH = 0
    ERROR = 1
    PAUSED = 2
    END = 3
    # Notices.
    BEGAN = 4  # with the random states
    USES_QUEUE = 5
    ACKNOWLEDGED = 6
    DIED = 7  # added by the trainer, after the worker's last message


class Begin(NamedTuple):
    """Starts a pass over an iterable dataset. Any other command is a task: (index, suspect)."""

    pipe_seed: int | None
    states: list[str] | None = None
    skip: int = 0
    report: bool = False


@dataclasses.dataclass
class Job:
    """What all the workers of a loader are told."""

    recipe: Recipe
    worker_init_fn: Callable[[int], None] | None
    workers: int
    rank: int
    world_size: int


def seed_pipe(dataset: Any, seed: int | None) -> None:
    if seed is not None:
        graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(seed))


def remove_openmp_marker() -> None:
    """Removes the file by which LLVM's and Intel's OpenMP notice a second copy in this process.

    They leave that to exit(), which neither a forked worker nor a killed one reaches.
    """
    torch.get_num_threads()  # has the runtime make it now
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")


def _collate_into(allocate: Allocate) -> None:
    """Has default_collate stack in the arena, and not in /dev/shm, whoever calls it."""
    stock = torch_collate.default_collate_fn_map[torch.Tensor]
    if not getattr(stock, "__module__", "").startswith("torch."):
        return

    def stack(batch: Any, *, collate_fn_map: Any = None) -> Any:
        first = batch[0]
        if not is_dense(first):
            return stock(batch, collate_fn_map=collate_fn_map)
        return torch.stack(batch, out=allocate((len(batch), *first.shape), first.dtype))

    torch_collate.default_collate_fn_map[torch.Tensor] = stack


class _Worker:
    def __init__(self, job: Job, number: int, rendezvous: shoal.Rendezvous, trainer: int) -> None:
        self._job = job
        self._number = number
        self._rendezvous = rendezvous
        self._trainer = trainer
        self._board = Board(rendezvous.recv(task_key(number), sender=trainer))
        self._sender = Sender(rendezvous, number, trainer)
        self._keeper = Keeper(self._board, self._start_acknowledging)
        self._map = MapFetcher(job.recipe, self._board, self._sender.empty)
        self._iterable = isinstance(job.recipe.dataset, IterableDataset)
        self._begin: Begin | None = None
        self._stream: StreamFetcher | None = None
        self._broken: ExceptionWrapper | None = None

    def _error(self) -> ExceptionWrapper:
        error = ExceptionWrapper(where=f"in DataLoader worker process {self._number}")
        if "<locals>" in error.exc_type.__qualname__:  # the trainer could not find it
            error.exc_type = RuntimeError
        return error

    def _notify(self, kind: Kind, value: object = None) -> None:
        # Under a number of its own, since another thread may be in the middle of a batch.
        sender = Sender(self._rendezvous, self._job.workers + self._number, self._trainer)
        sender.send(REPLIES, (kind.value, value))

    def set_up(self, seed: int, pipe_seed: int | None) -> None:
        job, number, dataset = self._job, self._number, self._job.recipe.dataset
        torch.set_num_threads(1)
        remove_openmp_marker()
        randomness.seed_worker(seed, number)
        seed_pipe(dataset, pipe_seed)
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=number, num_workers=job.workers, seed=seed + number, dataset=dataset
        )
        _collate_into(self._sender.empty)
        if self._iterable:
            type(keeping).keeper = keeping.keeper = self._keeper
        try:
            if isinstance(dataset, IterDataPipe | MapDataPipe):
                shard = number * job.world_size + job.rank
                graph_settings.apply_sharding(dataset, job.workers * job.world_size, shard)
            if job.worker_init_fn is not None:
                job.worker_init_fn(number)
        except Exception:
            self._broken = self._error()

    def serve(self) -> None:
        commands = Receiver(self._rendezvous, task_key(self._number), self._trainer)
        try:
            while True:
                self._board.phase = Phase.IDLE
                parts = commands.receive()[1]
                self._board.phase = Phase.LOADING
                command = load(parts)
                if isinstance(command, Begin):
                    self._begin_pass(command)
                else:
                    self._answer(*command)
        finally:
            self._stream = None
            self._keeper.give_back_all()

    def _begin_pass(self, begin: Begin) -> None:
        self._begin, self._stream = begin, None
        if begin.states is not None:
            randomness.restore(randomness.GLOBAL, begin.states)
        if begin.report:
            self._notify(Kind.BEGAN, randomness.as_text(randomness.capture(randomness.GLOBAL)))

    def _fetch(self, index: Any, suspect: bool) -> tuple[Kind, Any]:
        if self._broken is not None:
            return Kind.ERROR, self._broken
        if self._begin is None:
            return Kind.BATCH, self._map.fetch(index, suspect)
        if self._stream is None:
            seed_pipe(self._job.recipe.dataset, self._begin.pipe_seed)
            self._stream = StreamFetcher(self._job.recipe, self._board, self._keeper)
            for _ in range(self._begin.skip):
                self._stream.skip(1)
                self._sender.drop()
        try:
            return Kind.BATCH, self._stream.fetch()
        except Paused:
            return Kind.PAUSED, None
        except StopIteration:
            return Kind.END, None

    def _answer(self, index: Any, suspect: bool) -> None:
        finishes = False
        try:
            kind, value = self._fetch(index, suspect)
            finishes = self._keeper.close_batch()
            self._sender.send(REPLIES, (kind.value, value), finishes)
        except Exception:
            # The batch is lost, and with it the last samples of these items.
            if finishes or self._keeper.close_batch():
                self._keeper.give_back_last()
            self._sender.send(REPLIES, (Kind.ERROR.value, self._error()))

    def _start_acknowledging(self) -> None:
        self._notify(Kind.USES_QUEUE)
        threading.Thread(target=self._acknowledge, daemon=True).start()

    def _acknowledge(self) -> None:
        """Runs beside the dataset, which may be waiting for just these acknowledgements."""
        try:
            while True:
                arrived = self._rendezvous.recv(ack_key(self._number), sender=self._trainer)
                self._keeper.acknowledge(arrived)
                self._notify(Kind.ACKNOWLEDGED)
        except (shoal.AbortedError, shoal.PeerDiedError):
            time.sleep(_GRACE)
        except Exception:
            traceback.print_exc()
        os._exit(1)


def run(
    job: Job,
    number: int,
    seed: int,
    pipe_seed: int | None,
    rendezvous: shoal.Rendezvous,
    trainer: int,
) -> None:
    """Works until the trainer aborts the rendezvous, or dies."""
    # Ctrl-C reaches the whole process group, and what follows is for the trainer to decide.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.enable(2)
    with contextlib.suppress(shoal.AbortedError, shoal.PeerDiedError):
        worker = _Worker(job, number, rendezvous, trainer)
        worker.set_up(seed, pipe_seed)
        worker.serve()
