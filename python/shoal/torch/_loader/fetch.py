"""From a dataset to batches, in a worker or in the trainer itself."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import Subset, TensorDataset, default_collate

from .board import SAMPLE, WHOLE_BATCH, Board
from .channel import is_dense
from .keeper import Keeper

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]


@dataclasses.dataclass
class Recipe:
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool


def _rows_of(dataset: Any, keys: Any) -> tuple[Sequence[torch.Tensor], list[int]] | None:
    """The tensors and rows that a batch comes to, if the dataset is only a table."""
    while type(dataset) is Subset and type(dataset.indices) in (list, range):
        dataset, keys = dataset.dataset, [dataset.indices[key] for key in keys]
    if type(dataset) is not TensorDataset or type(keys) is not list:
        return None
    if set(map(type, keys)) != {int} or min(keys) < 0 or max(keys) >= len(dataset):
        return None
    if not all(type(column) is torch.Tensor and is_dense(column) for column in dataset.tensors):
        return None
    return dataset.tensors, keys


class MapFetcher:
    def __init__(self, recipe: Recipe, board: Board, allocate: Allocate | None = None) -> None:
        self._recipe = recipe
        self._words = board.words
        self._allocate = allocate

    def fetch(self, index: Any, suspect: bool = False) -> Any:
        """Makes a batch. A `suspect` one has killed a worker, and the board must show where."""
        dataset, collate, words = self._recipe.dataset, self._recipe.collate, self._words
        words[SAMPLE] = WHOLE_BATCH
        if not self._recipe.batched:
            return collate(dataset[index])
        if self._allocate and collate is default_collate and (table := _rows_of(dataset, index)):
            rows = torch.tensor(table[1], device="cpu")
            return [
                torch.index_select(
                    column,
                    0,
                    rows,
                    out=self._allocate((len(rows), *column.shape[1:]), column.dtype),
                )
                for column in table[0]
            ]
        if load_many := getattr(dataset, "__getitems__", None):
            for place, key in enumerate(index if suspect else ()):
                words[SAMPLE] = place
                with contextlib.suppress(Exception):
                    load_many([key])
            words[SAMPLE] = WHOLE_BATCH
            return collate(load_many(index))
        samples = []
        for place, key in enumerate(index):
            words[SAMPLE] = place
            samples.append(dataset[key])
        words[SAMPLE] = WHOLE_BATCH
        return collate(samples)


class Paused(Exception):
    """In place of a batch, when the keeper paused the dataset and there is none to yield."""


class StreamFetcher:
    """One pass over an iterable dataset."""

    def __init__(self, recipe: Recipe, board: Board, keeper: Keeper) -> None:
        self._recipe = recipe
        self._keeper = keeper
        self._words = board.words
        self._words[SAMPLE] = self._drawn = 0
        self._samples: Iterator[Any] | None = iter(recipe.dataset)
        self._carried: list[Any] = []  # too few for drop_last when it paused
        self._ended = False

    def fetch(self) -> Any:
        """Makes the next batch, or raises StopIteration or Paused."""
        recipe = self._recipe
        wanted = recipe.batch_size or 1
        samples, self._carried = self._carried, []
        if self._samples is None:
            self._keeper.paused = False
            self._samples = iter(recipe.dataset)
        while len(samples) < wanted and not self._ended:
            self._words[SAMPLE] = self._drawn
            try:
                samples.append(next(self._samples))
                self._drawn += 1
            except StopIteration:
                if self._keeper.paused:
                    self._samples = None
                    break
                self._ended = True
        if not samples or (recipe.drop_last and len(samples) < wanted):
            if self._ended:
                raise StopIteration
            self._carried = samples
            raise Paused
        self._words[SAMPLE] = WHOLE_BATCH
        return recipe.collate(samples if recipe.batched else samples[0])

    def skip(self, batches: int) -> None:
        """Replays batches. They are collated too, since that may draw random numbers."""
        for _ in range(batches):
            # An error took a batch's place the first time as well.
            with contextlib.suppress(Exception):
                self.fetch()
