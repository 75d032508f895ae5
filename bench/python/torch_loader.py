"""torch_loader: a batch from one worker, on a core of its own, to a trainer that reads it.

Both sides have the same dataset and the settings that suit torch best: persistent workers, one
thread, sharing by file name, and small batches from one indexing operation. A round is one epoch, so
nothing is loaded ahead between rounds. torch needs 256 MiB in /dev/shm.
"""

import os
from collections.abc import Iterator
from typing import Any

import harness
import torch

import shoal.torch

CASES = {
    # The label, then the shape of a batch, prefetch_factor, and whether it is loaded whole.
    "256x32": ((256, 32), 8, True),
    "64x3x224x224": ((64, 3, 224, 224), 2, False),
}
DISTINCT_BATCHES = 2


class Epoch:
    """As many batches of indices as the round asks for."""

    def __init__(self, batch_size: int) -> None:
        self.indices = torch.randperm(DISTINCT_BATCHES * batch_size).view(-1, batch_size).tolist()
        self.length = 0

    def __iter__(self) -> Iterator[list[int]]:
        return (self.indices[number % DISTINCT_BATCHES] for number in range(self.length))


class Rows(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.rows = torch.rand(DISTINCT_BATCHES * shape[0], *shape[1:])

    def __getitem__(self, index: int | list[int]) -> torch.Tensor:
        return self.rows[index]


def setup(case: harness.Case) -> harness.Run:
    torch.set_num_threads(1)
    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.manual_seed(0)
    shape, prefetch, whole = CASES[case.label]
    dataset, epoch = Rows(shape), Epoch(shape[0])
    sums = [dataset[indices].sum().item() for indices in epoch.indices]
    batching: dict[str, Any] = {"sampler": epoch, "batch_size": None}
    kind = shoal.torch.DataLoader if case.side == "shoal" else torch.utils.data.DataLoader
    loader = kind(
        dataset,
        num_workers=1,
        persistent_workers=True,
        prefetch_factor=prefetch,
        worker_init_fn=lambda _: os.sched_setaffinity(0, {case.cpus[1]}),
        multiprocessing_context="fork",
        **(batching if whole else {"batch_sampler": epoch}),
    )

    def run(iterations: int) -> None:
        epoch.length = iterations
        for number, batch in zip(range(iterations), loader, strict=True):
            if batch.sum().item() != sums[number % DISTINCT_BATCHES]:
                raise RuntimeError(f"batch {number} is wrong")

    run(2 * prefetch)
    return run


if __name__ == "__main__":
    harness.serve(setup)
