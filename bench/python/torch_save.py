"""torch_save: how long training stalls for a save, which is until the state may change again.

The rival is torch.distributed.checkpoint.async_save. At its best it is given one stager for all saves,
whose memory then stays warm, and whichever number of threads proves faster; by default it allocates
for each save. Its staging in a thread would hide nothing here, since the state may not change until
that is done. Both sides may use both cores, and each save is durable before the next begins.
"""

import os
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import harness
import torch
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save

import shoal.torch

TENSOR_MIB = 16
State = dict[str, torch.Tensor]


def rival(state: State, folder: str, keeps_stager: bool) -> Callable[[], Any]:
    plain = StagingOptions(False, False, False, False)
    stager = DefaultStager(plain) if keeps_stager else None

    def start() -> Any:
        future: Any = async_save(state, checkpoint_id=folder, async_stager=stager, no_dist=True)
        return future.result

    return start


def load_one(side: str, folder: str, name: str, like: torch.Tensor) -> torch.Tensor:
    if side == "shoal":
        return torch.from_numpy(shoal.Checkpoint(folder).read(name))
    loaded = {name: torch.empty_like(like)}
    load(loaded, checkpoint_id=folder, no_dist=True)
    return loaded[name]


def setup(case: harness.Case) -> harness.Run:
    warnings.filterwarnings("ignore", module="torch.distributed")
    os.sched_setaffinity(0, case.cpus)
    folder = os.path.join(os.environ["SHOAL_BENCH_FOLDER"], case.side)
    count = -(-int(os.environ["SHOAL_BENCH_STATE_MIB"]) // TENSOR_MIB)
    first = torch.rand(TENSOR_MIB << 18, generator=torch.manual_seed(0))
    state = {f"layer{number}": first + number for number in range(count)}
    name, last = list(state.items())[-1]
    start = (
        (lambda: shoal.torch.save(state, folder).wait)
        if case.side == "shoal"
        else rival(state, folder, case.label == "kept stager")
    )

    def stall() -> float:
        wanted = last.clone()
        began = time.perf_counter()
        wait = start()
        seconds = time.perf_counter() - began
        last.add_(1)
        wait()
        if not torch.equal(load_one(case.side, folder, name, last), wanted):
            raise RuntimeError("what was saved is not the state at the call")
        return seconds

    def typical_stall(threads: int) -> float:
        torch.set_num_threads(threads)
        return statistics.median(stall() for _ in range(3))

    torch.set_num_threads(1)
    stall()
    if case.side != "shoal":
        torch.set_num_threads(min((1, 2), key=typical_stall))
    return lambda iterations: sum(stall() for _ in range(iterations))


if __name__ == "__main__":
    harness.serve(setup)
