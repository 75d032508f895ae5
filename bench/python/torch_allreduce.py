"""Each step fills an ordinary tensor, sums it over the ranks, and reads the result."""

import time

import harness
import torch
import torch.distributed as dist
import torch_ranks


def setup(case: harness.Case) -> harness.Run:
    torch_ranks.join(case)
    tensor = torch.empty(case.bytes // 4)
    values = tensor.numpy()

    def run(steps: int) -> float:
        dist.barrier()
        began = time.monotonic()
        for step in range(steps):
            tensor.fill_(step % 1024 + case.rank)
            dist.all_reduce(tensor)
            wanted = case.ranks * (step % 1024) + case.ranks * (case.ranks - 1) // 2
            if values[0] != wanted or values[-1] != wanted:
                raise AssertionError(f"the sum is wrong at step {step}")
        seconds = time.monotonic() - began
        if (values != wanted).any():
            raise AssertionError("the last sum is wrong")
        return seconds

    return run


harness.serve(setup)
