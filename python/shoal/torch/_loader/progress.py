"""How far an epoch has come, and how to get there again.

Nothing that a sampler has produced is stored. The random states from which it started are, and a
resumed loader runs it again. A sampler may draw when its iterator is made or at its first index,
and the trainer may draw in between, so the states are kept from both moments.
"""

import dataclasses
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from . import randomness

Task = tuple[int, Any]  # a batch's number in the epoch, and what the sampler gave for it


def _fingerprint(index: Any) -> int:
    return zlib.crc32(re.sub(r" at 0x\w+", "", repr(index)).encode())


@dataclasses.dataclass
class Progress:
    seed: int = 0  # the workers' base seed
    pipe_seed: int | None = None  # the one that a DataPipe shares among ranks
    at_opening: list[Any] = dataclasses.field(default_factory=list)
    at_first_draw: list[Any] = dataclasses.field(default_factory=list)

    # A map dataset: the batches below `delivered` have been yielded, and so have those `ahead`.
    delivered: int = 0
    ahead: list[int] = dataclasses.field(default_factory=list)
    latest: Task | None = None
    check: list[int] | None = None  # the number and fingerprint of `latest`, in a saved state

    # An iterable one: for each worker, the batches yielded and the states that it began with.
    counts: list[int] = dataclasses.field(default_factory=list)
    beginnings: list[list[str] | None] = dataclasses.field(default_factory=list)
    turn: int = 0
    from_queue: bool = False  # then the work queue keeps the place, and nothing is replayed

    ended: bool = False

    def deliver(self, task: Task) -> None:
        self.latest = task
        self.ahead.append(task[0])
        while self.delivered in self.ahead:
            self.ahead.remove(self.delivered)
            self.delivered += 1

    def to_dict(self) -> dict[str, Any]:
        self.at_opening = randomness.as_text(self.at_opening)
        self.at_first_draw = randomness.as_text(self.at_first_draw)
        check = [self.latest[0], _fingerprint(self.latest[1])] if self.latest else self.check
        return dataclasses.asdict(dataclasses.replace(self, latest=None, check=check))

    def remaining(self, sampler: Iterable[Any], sources: list[Any]) -> Iterator[Task]:
        """Runs the sampler again, and returns the tasks that have not been yielded."""
        reach = max(self.ahead, default=self.delivered - 1) + 1
        left, matches = [], self.check is None
        with randomness.preserved(randomness.GLOBAL):
            randomness.restore(sources, self.at_opening)
            tasks = enumerate(sampler)
            randomness.restore(sources, self.at_first_draw)
            # One more than was yielded, so that the first draw is made here in any case.
            for number, index in itertools.islice(tasks, reach + 1):
                if self.check and number == self.check[0]:
                    matches = _fingerprint(index) == self.check[1]
                if number >= self.delivered and number not in self.ahead:
                    left.append((number, index))
        if not matches:
            raise ValueError(
                "the sampler does not repeat the order of the saved epoch; build it with the same "
                "arguments and on the same rank, and call set_epoch() with that epoch first"
            )
        return itertools.chain(left, tasks)
