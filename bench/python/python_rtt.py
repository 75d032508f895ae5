"""Allocate a tensor, write its first word, send it, and receive and check the reply."""

import ctypes
import os
import struct
import time
from collections.abc import Callable

from harness import Case, Run, serve

import shoal

Ends = tuple[Callable[[int], None], Callable[[], int]]


def shoal_ends(case: Case) -> Ends:
    domain = shoal.open("bench")
    outward = domain.ring(f"from {case.rank}", kind="spsc")
    inward = domain.ring(f"from {1 - case.rank}", kind="spsc")
    word, words = struct.Struct("q"), case.bytes // 8

    def send(number: int) -> None:
        tensor = domain.empty(words, "int64")
        memoryview(tensor)[0] = number
        outward.send(tensor)

    def receive() -> int:
        number: int = word.unpack_from(inward.recv())[0]
        return number

    return send, receive


def iceoryx2_ends(case: Case) -> Ends:
    """Its fastest way: a fixed size, a busy wait, and raw pointers in place of payload()."""
    import iceoryx2

    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    config = iceoryx2.config.default()
    config.global_cfg.root_path = iceoryx2.Path.new(os.getcwd())
    config.global_cfg.prefix = iceoryx2.FileName.new(os.path.basename(os.getcwd()) + "-")
    node = iceoryx2.NodeBuilder.new().config(config).create(iceoryx2.ServiceType.Ipc)

    class Payload(ctypes.Structure):
        _fields_ = (("words", ctypes.c_int64 * (case.bytes // 8)),)

    outward, inward = (
        node.service_builder(iceoryx2.ServiceName.new(f"from {rank}"))
        .publish_subscribe(Payload)
        .max_subscribers(1)
        .max_publishers(1)
        .open_or_create()
        for rank in (case.rank, 1 - case.rank)
    )
    publisher, subscriber = (
        outward.publisher_builder().create(),
        inward.subscriber_builder().create(),
    )
    open(f"ready {case.rank}", "w").close()
    while not os.path.exists(f"ready {1 - case.rank}"):
        time.sleep(0.001)
    word_at = ctypes.c_int64.from_address

    def send(number: int) -> None:
        sample = publisher.loan_uninit()
        word_at(sample.payload_ptr).value = number
        sample.assume_init().send()

    def receive() -> int:
        while (sample := subscriber.receive()) is None:
            pass
        return word_at(sample.payload_ptr).value

    return send, receive


def setup(case: Case) -> Run:
    send, receive = (shoal_ends if case.side == "shoal" else iceoryx2_ends)(case)
    done = 0

    def run(iterations: int) -> None:
        nonlocal done
        numbers = range(done + 1, done + 1 + iterations)
        done += iterations
        if case.rank == 0:
            for number in numbers:
                send(number)
                if receive() != -number:
                    raise AssertionError(f"the reply to {number} is wrong")
        else:
            for _ in numbers:
                send(-receive())

    return run


if __name__ == "__main__":
    serve(setup)
