"""Runs a function as the ranks of a process group. They are forked, since importing torch is slow."""

import multiprocessing.connection
import os
import signal
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

import shoal.torch  # noqa: F401

PATIENCE = 60
FORK = multiprocessing.get_context("fork")


def join(folder, rank, size, backend="shoal", timeout=PATIENCE):
    dist.init_process_group(
        backend,
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=timeout),
    )


def pretend_host(folder, host):
    """Ranks that keep their domains in different folders count as being on different hosts."""
    (folder / f"host{host}").mkdir(mode=0o700, exist_ok=True)
    os.environ["SHOAL_DIR"] = str(folder / f"host{host}")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _main(body, rank, report):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    try:
        body(rank)
    except BaseException:
        report.write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)


def fork_ranks(folder, size, body, killed=()):
    """Calls body(rank) in each process. Those in `killed` must die, and the others succeed."""
    reports = [folder / f"failure{rank}" for rank in range(size)]
    children = [FORK.Process(target=_main, args=(body, r, reports[r])) for r in range(size)]
    deadline = time.monotonic() + 2 * PATIENCE
    try:
        for child in children:
            child.start()
        while time.monotonic() < deadline and not any(c.exitcode == 1 for c in children):
            if not (running := [c.sentinel for c in children if c.exitcode is None]):
                break
            multiprocessing.connection.wait(running, 1)
        codes = [child.exitcode for child in children]
    finally:
        for child in children:
            child.kill()
            child.join()
    failures = "\n".join(report.read_text() for report in reports if report.exists())
    assert codes == [-signal.SIGKILL if r in killed else 0 for r in range(size)], failures


def run_ranks(folder, hosts, body, killed=()):
    """Calls body(rank, size) in a group. `hosts` is the number of ranks, or the host of each."""
    hosts = [0] * hosts if isinstance(hosts, int) else hosts

    def in_group(rank):
        pretend_host(folder, hosts[rank])
        join(folder, rank, len(hosts))
        body(rank, len(hosts))
        if dist.is_initialized():
            dist.destroy_process_group()

    fork_ranks(folder, len(hosts), in_group, killed)
