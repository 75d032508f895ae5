"""Steps of SGD on a perceptron under DistributedDataParallel."""

import itertools
import time

import harness
import torch
import torch.distributed as dist
import torch_ranks
from torch import nn

BATCH = 32
WIDTHS = {"10k": [64, 128, 10], "10M": [784, 2048, 2048, 2048, 10]}


def setup(case: harness.Case) -> harness.Run:
    torch_ranks.join(case)
    torch.manual_seed(case.rank)
    widths = WIDTHS[case.label]
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs, labels = torch.randn(BATCH, widths[0]), torch.randint(widths[-1], (BATCH,))

    def run(steps: int) -> float:
        dist.barrier()
        began = time.monotonic()
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        seconds = time.monotonic() - began
        own = torch.stack([parameter.detach().sum() for parameter in model.parameters()])
        dist.broadcast(first := own.clone(), 0)
        if not own.equal(first):
            raise AssertionError("the ranks' models have drifted apart")
        return seconds

    return run


harness.serve(setup)
