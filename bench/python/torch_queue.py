"""Make a torch tensor, write its first element, send it, and receive and check a fresh reply."""

import itertools
import os
import time
from collections.abc import Callable

import torch
import torch.multiprocessing
from harness import Case, Run, serve

import shoal

Ends = tuple[Callable[[int], None], Callable[[], int]]


def shoal_queue(name: str, words: int) -> Ends:
    domain = shoal.open("bench")
    ring = domain.ring(name)

    def send(number: int) -> None:
        tensor = domain.empty(words, torch.int64)
        tensor.torch()[0] = number
        ring.send(tensor)

    return send, lambda: int(ring.recv().torch()[0])


def torch_queue(name: str, words: int) -> Ends:
    """The fastest of its sharing strategies, and of its two queues at this size."""
    torch.multiprocessing.set_sharing_strategy("file_system")
    context = torch.multiprocessing.get_context("fork")
    queue = context.Queue() if words < 1024 else context.SimpleQueue()

    def send(number: int) -> None:
        tensor = torch.empty(words, dtype=torch.int64)
        tensor[0] = number
        queue.put(tensor)

    return send, lambda: int(queue.get()[0])


def setup(case: Case) -> Run:
    torch.set_num_threads(1)
    queue = shoal_queue if case.side == "shoal" else torch_queue
    ask, hear = queue("requests", case.bytes // 8)
    reply, await_reply = queue("replies", case.bytes // 8)

    def echo() -> None:
        os.sched_setaffinity(0, {case.cpus[1]})
        while True:
            reply(-hear())

    torch.multiprocessing.get_context("fork").Process(target=echo, daemon=True).start()
    numbers = itertools.count(1)

    def exchange(times: int) -> None:
        for number in itertools.islice(numbers, times):
            ask(number)
            if await_reply() != -number:
                raise AssertionError(f"the reply to {number} is wrong")

    def run(iterations: int) -> float:
        # The first exchange wakes the other process from the pause between rounds.
        exchange(1)
        began = time.perf_counter()
        exchange(iterations)
        return time.perf_counter() - began

    return run


if __name__ == "__main__":
    serve(setup)
