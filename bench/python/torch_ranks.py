"""What the benchmarks of the process group share."""

import ctypes
import os

import torch
import torch.distributed as dist
from harness import Case

import shoal.torch  # noqa: F401

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def join(case: Case) -> None:
    """Joins the side's backend, with one compute thread on the rank's own core."""
    # gloo allocates a buffer for each call, and DDP its gradients: keep them from being unmapped.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2_000_000_000)
    # gloo's socket thread spins on a lock of the thread that it preempts, for a whole time slice.
    # Under SCHED_BATCH, which needs no privilege, a thread that wakes preempts nobody. That is
    # several times faster than the default, with or without pinning.
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    torch.set_num_threads(1)
    dist.init_process_group(
        case.side, f"file://{os.getcwd()}/store", rank=case.rank, world_size=case.ranks
    )
