"""Tells a worker's bad luck from a sample that kills whoever loads it."""

import os
import reprlib
import signal
from collections import Counter
from typing import Any, NamedTuple

import shoal

from .board import SAMPLE, WHOLE_BATCH, Board
from .progress import Task


class WorkerError(shoal.PeerDiedError, RuntimeError):
    """A DataLoader's workers keep dying at one place.

    `sample` is the key of a map dataset's sample, the place of an iterable one's in its worker's
    stream, or the text of a work item. It is None if no single sample is to blame.
    """

    sample: Any = None


class Place(NamedTuple):
    """Where a worker died."""

    key: object
    words: str
    sample: Any = None


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def place_in_map(board: Board, task: Task, batched: bool) -> Place:
    number, index = task
    place = board.words[SAMPLE]
    if batched and place == WHOLE_BATCH:
        return Place(number, f"making batch {number}, of the samples {reprlib.repr(index)}")
    sample = list(index)[place] if batched else index
    return Place((number, place), f"loading sample {sample!r}, of batch {number}", sample)


def place_in_stream(board: Board, worker: int, batches: int) -> Place:
    if item := board.item():
        text = os.fsdecode(item[1])
        return Place(item, f"loading work item {text!r}", text)
    place = board.words[SAMPLE]
    if place == WHOLE_BATCH:
        return Place((worker, batches, place), f"collating batch {batches} of its stream")
    return Place((worker, place), f"loading sample {place} of its stream", place)


def place_at_start(worker: int) -> Place:
    return Place(("start", worker), "starting")


class Strikes:
    """Counts an epoch's deaths, by place and by worker."""

    _STREAK = 4  # a worker that dies all over the place gets this many times the attempts

    def __init__(self, max_retries: int) -> None:
        self._attempts = max_retries + 1
        self._places: Counter[object] = Counter()
        self._streaks: Counter[int] = Counter()

    def note_reply(self, worker: int) -> None:
        if self._streaks and self._streaks.pop(worker, 0):
            del self._places[place_at_start(worker).key]

    def note_death(self, worker: int, place: Place | None, death: str) -> WorkerError | None:
        """Returns an error if it is time to give up. `place` is None for an idle worker."""
        if place != place_at_start(worker):
            del self._places[place_at_start(worker).key]
        if place is None:
            return WorkerError(death) if self._attempts == 1 else None
        self._places[place.key] += 1
        self._streaks[worker] += 1
        if self._places[place.key] >= self._attempts:
            error = WorkerError(f"{death}; attempts that ended there: {self._attempts}")
            error.sample = place.sample
        elif self._streaks[worker] >= self._STREAK * self._attempts:
            error = WorkerError(f"{death}; it died {self._streaks[worker]} times without a batch")
        else:
            return None
        del self._streaks[worker]
        return error
