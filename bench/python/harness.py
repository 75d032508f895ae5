"""The Python side of a contender; bridge.c starts it, in the contender's scratch folder."""

import os
import socket
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

Run = Callable[[int], float | None]
"""Does so many iterations and checks them. If only a part counts, it returns that part's seconds."""

QUICK = "SHOAL_BENCH_QUICK" in os.environ
"""Under --quick, what takes long to set up should be smaller."""


class Case(NamedTuple):
    """One line of matches.c, as one process sees it."""

    side: str
    """Either "shoal" or the rival's name."""
    label: str
    rank: int
    ranks: int
    bytes: int
    items: int
    cpus: tuple[int, int]
    """The two cores. This process is pinned to the one that its rank numbers."""


def use_both_cores() -> None:
    """Lets this process, and the threads that it goes on to start, run on either core."""
    os.sched_setaffinity(0, map(int, sys.argv[3].split()[-2:]))


def serve(setup: Callable[[Case], Run]) -> None:
    """Plays rounds until the match is over. What a round leaves running disturbs the other side."""
    side, label, numbers = sys.argv[1:]
    descriptor, rank, ranks, size, items, first, second = map(int, numbers.split())
    worker = socket.socket(fileno=descriptor)
    worker.set_inheritable(False)
    os.register_at_fork(after_in_child=worker.close)
    run = setup(Case(side, label, rank, ranks, size, items, (first, second)))
    worker.sendall(b"0 0\n")
    while iterations := worker.recv(64):
        began = time.monotonic_ns()
        seconds = run(int(iterations))
        ended = time.monotonic_ns() if seconds is None else began + round(seconds * 1e9)
        worker.sendall(b"%d %d\n" % (began, ended))
