"""The public class."""

import copy
import inspect
import weakref
from collections.abc import Mapping
from typing import Any, TypeVar

import torch.utils.data

from . import randomness
from .iterators import BaseIterator, LocalIterator, PoolIterator
from .progress import Progress

_Sample = TypeVar("_Sample", covariant=True)
_Loader = TypeVar("_Loader", bound=torch.utils.data.DataLoader[Any])

_FORMAT = 1
_STOCK = inspect.signature(torch.utils.data.DataLoader.__init__)


class DataLoader(torch.utils.data.DataLoader[_Sample]):
    """torch's DataLoader, with its arguments, batches, order and seeds, over shared memory.

    A worker that dies is replaced and its batch is made again. When one place has been tried again
    `max_retries` times, `WorkerError` names it.
    """

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[_Sample],
        *args: Any,
        max_retries: int = 3,
        **kwargs: Any,
    ) -> None:
        if max_retries < 0:
            raise ValueError(f"max_retries must not be negative, but is {max_retries}")
        super().__init__(dataset, *args, **kwargs)
        self.max_retries = max_retries
        self._forget()

    # For help(), and for frameworks that rebuild a loader from its signature.
    __init__.__signature__ = _STOCK.replace(  # type: ignore[attr-defined]
        parameters=[
            *_STOCK.parameters.values(),
            inspect.Parameter("max_retries", inspect.Parameter.KEYWORD_ONLY, default=3),
        ]
    )

    def _forget(self) -> None:
        self._iterator: PoolIterator | None = None
        self._latest: weakref.ref[BaseIterator] | None = None
        self._progress: Progress | None = None
        self._resuming = False
        self._has_seeds = False  # persistent workers draw theirs in the first epoch only

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_iterator": None, "_latest": None}

    def __iter__(self) -> BaseIterator:
        saved = copy.deepcopy(self._progress) if self._resuming else None
        iterator: BaseIterator
        if self._iterator is not None:
            iterator = self._iterator
            iterator.restart(self)
        elif self.num_workers == 0:
            iterator = LocalIterator(self, saved)
        else:
            self.check_worker_number_rationality()
            iterator = PoolIterator(self, saved, draws_seeds=not (saved or self._has_seeds))
            if self.persistent_workers:
                self._iterator, self._has_seeds = iterator, True
        self._latest, self._progress = weakref.ref(iterator), iterator.progress
        self._resuming = False
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """The loader's place after the batches yielded so far, in numbers, strings and lists."""
        progress = self._progress
        return {
            "format": _FORMAT,
            "layout": self._layout(),
            "generators": randomness.as_text(randomness.capture(randomness.generators_of(self))),
            "has_seeds": self._has_seeds,
            "epoch": progress.to_dict() if progress and not progress.ended else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next iteration yield the rest of the saved epoch, or a new one if it had ended."""
        if state.get("format") != _FORMAT:
            raise ValueError("this is not the state of a shoal.torch.DataLoader of this version")
        for name, value in self._layout().items():
            if (saved := state["layout"].get(name)) != value:
                raise ValueError(f"the state's {name} is {saved}, and this loader's is {value}")
        progress = Progress(**copy.deepcopy(state["epoch"])) if state["epoch"] else None
        streams = len(progress.counts) if progress else 0
        if progress and streams not in (0, max(1, self.num_workers)):
            if not progress.from_queue:
                raise ValueError(
                    f"the state is of an iterable dataset in {streams} streams, one for each "
                    f"worker, and num_workers is now {self.num_workers}"
                )
            progress = None
        randomness.restore(randomness.generators_of(self), state["generators"])
        if self._iterator is not None:
            self._iterator._shutdown_workers()
        self._forget()
        self._progress, self._resuming = progress, progress is not None
        self._has_seeds = state["has_seeds"] and self.persistent_workers

    def _layout(self) -> dict[str, Any]:
        iterable = isinstance(self.dataset, torch.utils.data.IterableDataset)
        return {
            "kind of dataset": "iterable" if iterable else "indexed",
            "batch_size": self.batch_size,
            "number of generators": len(randomness.generators_of(self)),
        }

    def acknowledge(self) -> None:
        """Acknowledges the work items whose last batch has been yielded, and waits for that.

        Asking for the next batch does so too. Call this to have it happen inside a step.
        """
        if self._latest and (iterator := self._latest()) is not None:
            iterator.acknowledge()

    @classmethod
    def adopt(cls, prepared: _Loader, *, max_retries: int = 3) -> _Loader:
        """Puts Shoal under a loader that Hugging Face Accelerate has prepared, and returns that."""
        stock = getattr(prepared, "base_dataloader", None)
        if not isinstance(stock, torch.utils.data.DataLoader):
            raise TypeError(
                f"adopt() takes a loader from Accelerator.prepare(), not {type(prepared).__name__}"
            )
        loader = cls.__new__(cls)
        loader.__dict__.update(stock.__dict__, max_retries=max_retries)
        loader._forget()
        prepared.__dict__.update(base_dataloader=loader, dl_state_dict=loader.state_dict())
        return prepared
