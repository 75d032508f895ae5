"""A loader's iterators.

torch's base class draws the seeds, warns and marks the profiler, so that all of it stays as torch
has it.
"""

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe, graph_settings
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from shoal._workqueue import keeping

from . import randomness
from .board import Board
from .fetch import MapFetcher, Paused, Recipe, StreamFetcher
from .keeper import Keeper
from .pool import Pool, Settings
from .progress import Progress, Task
from .worker import Job, seed_pipe

if TYPE_CHECKING:
    from .loader import DataLoader


class BaseIterator(_BaseDataLoaderIter):
    progress: Progress

    def __init__(self, loader: "DataLoader[Any]", draws_seeds: bool) -> None:
        self._sources = [*randomness.GLOBAL, *randomness.generators_of(loader)]
        with randomness.preserved(() if draws_seeds else self._sources):
            super().__init__(loader)
        self._iterable = isinstance(self._dataset, IterableDataset)
        self._recipe = Recipe(
            self._dataset,
            self._collate_fn,
            self._auto_collation,
            loader.batch_size,
            self._drop_last,
        )

    def _new_progress(self) -> Progress:
        streams = max(1, self._num_workers) if self._iterable else 0
        return Progress(
            seed=int(self._base_seed),
            pipe_seed=self._shared_seed,
            counts=[0] * streams,
            beginnings=[None] * streams,
        )

    def acknowledge(self) -> None:
        raise NotImplementedError


class LocalIterator(BaseIterator):
    """Loads in the trainer's own process."""

    def __init__(self, loader: "DataLoader[Any]", saved: Progress | None) -> None:
        if loader.timeout:
            raise ValueError("a DataLoader's timeout needs num_workers > 0")
        sources = [*randomness.GLOBAL, *randomness.generators_of(loader)]
        at_opening = randomness.capture(sources)
        super().__init__(loader, draws_seeds=saved is None)
        progress = self.progress = saved or self._new_progress()
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)
        self._keeper = Keeper(Board(), lambda: setattr(progress, "from_queue", True))
        weakref.finalize(self, self._keeper.give_back_all)
        self._owed = False
        self._fresh = saved is None

        if self._iterable:
            self._keep(self._open_stream if saved is None else self._resume_stream)
            return
        self._map = MapFetcher(self._recipe, Board())
        self._tasks: Iterator[Task] = enumerate(self._sampler_iter)
        if saved is None:
            progress.at_opening, progress.at_first_draw = at_opening, randomness.capture(sources)
        else:
            self._tasks = saved.remaining(self._index_sampler, sources)

    def _open_stream(self) -> None:
        self.progress.at_opening = randomness.capture(self._sources)
        self._stream = StreamFetcher(self._recipe, Board(), self._keeper)
        self.progress.at_first_draw = randomness.capture(self._sources)

    def _resume_stream(self) -> None:
        progress = self.progress
        seed_pipe(self._dataset, progress.pipe_seed)
        with randomness.preserved(randomness.GLOBAL):
            randomness.restore(self._sources, progress.at_opening)
            self._stream = StreamFetcher(self._recipe, Board(), self._keeper)
            randomness.restore(self._sources, progress.at_first_draw)
            self._stream.skip(0 if progress.from_queue else progress.counts[0])
        self._fresh = not progress.counts[0]

    def _keep(self, call: Any) -> Any:
        outer, keeping.keeper = keeping.keeper, self._keeper
        try:
            return call()
        finally:
            keeping.keeper = outer

    def acknowledge(self) -> None:
        if self._owed:
            self._owed = False
            self._keeper.acknowledge()

    def _next_in_stream(self) -> Any:
        while not self.progress.ended:
            self.acknowledge()
            try:
                batch = self._keep(self._stream.fetch)
            except (Paused, StopIteration) as stop:
                self._owed = self._keeper.close_batch()
                self.progress.ended = isinstance(stop, StopIteration)
            except Exception:
                self.progress.counts[0] += 1
                self._keeper.give_back_all()
                raise
            else:
                self.progress.counts[0] += 1
                self._owed = self._keeper.close_batch()
                return batch
        self.acknowledge()
        raise StopIteration

    def _next_in_map(self) -> Any:
        task = next(self._tasks, None)
        if task is None:
            self.progress.ended = True
            raise StopIteration
        self.progress.deliver(task)
        return self._map.fetch(task[1])

    def _next_data(self) -> Any:
        if self._fresh:
            self._fresh = False
            self.progress.at_first_draw = randomness.capture(self._sources)
        batch = self._next_in_stream() if self._iterable else self._next_in_map()
        return pin_memory(batch) if self._pin_memory else batch


class PoolIterator(BaseIterator):
    """Loads in worker processes. With `persistent_workers`, one serves every epoch."""

    def __init__(
        self, loader: "DataLoader[Any]", saved: Progress | None, draws_seeds: bool
    ) -> None:
        if not loader.prefetch_factor:
            raise ValueError("a DataLoader's prefetch_factor must be at least 1")
        super().__init__(loader, draws_seeds)
        self._job = Job(
            self._recipe, loader.worker_init_fn, self._num_workers, self._rank, self._world_size
        )
        self._settings = Settings(
            context=loader.multiprocessing_context or torch.multiprocessing,
            prefetch=loader.prefetch_factor,
            in_order=loader.in_order,
            pin=self._pin_memory,
            timeout=self._timeout,
            max_retries=loader.max_retries,
        )
        self._open_pool()
        # A DataPipe's first epoch has the seed drawn so far, though `_reset` draws another.
        self._begin(loader, saved, self._shared_seed if draws_seeds else None)

    def _open_pool(self) -> None:
        self._pool = Pool(self._job, self._settings)
        self._interrupted = False  # then a reply may have been received and dropped
        self._shutdown_workers = weakref.finalize(self, self._pool.close)

    def restart(self, loader: "DataLoader[Any]") -> None:
        """Starts another epoch with the same workers, if they are fit for it."""
        # Workers give back the work items of an epoch that was left by exiting.
        holds_items = self.progress.from_queue and not self.progress.ended
        if self._pool.closed or self._interrupted or holds_items:
            self._shutdown_workers()
            self._base_seed = randomness.derive_seed(self.progress.seed)
            self._open_pool()
        self._begin(loader, None)

    def _begin(
        self, loader: "DataLoader[Any]", saved: Progress | None, pipe_seed: int | None = None
    ) -> None:
        if saved is None:
            at_opening = randomness.capture(self._sources)
            self._reset(loader)
            self.progress = self._new_progress()
            if pipe_seed is not None:
                self.progress.pipe_seed = pipe_seed
            self.progress.at_opening = at_opening
            self.progress.at_first_draw = randomness.capture(self._sources)
            tasks: Iterator[Task] = enumerate(self._sampler_iter)
        else:
            self.progress, self._base_seed = saved, saved.seed
            tasks = saved.remaining(self._index_sampler, self._sources)
        self._pool.begin(self.progress, tasks)

    def acknowledge(self) -> None:
        self._pool.acknowledge(wait=True)

    def _next_data(self) -> Any:
        if self.progress.ended:
            raise StopIteration
        if self._pool.closed:
            raise RuntimeError("this DataLoader's workers have been stopped; start another epoch")
        try:
            return self._pool.take()
        except KeyboardInterrupt:
            self._interrupted = True
            raise
        finally:
            if self.progress.ended and not self._persistent_workers:
                self._shutdown_workers()
