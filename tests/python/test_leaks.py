import asyncio
import contextlib
import gc
import math
import os
import pickle
import sys

import numpy as np
import pytest

import shoal


def usage():
    sys._clear_type_cache()  # it keeps up to 4,096 attribute names, which would look like a leak
    gc.collect()
    with open("/proc/self/maps") as maps:
        mappings = sum("shoal" in line for line in maps)
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), mappings


def use_the_store(dom):
    with shoal.scope("s", initializer=shoal.init.Normal()), shoal.scope("u", unique=True):
        table = dom.hash_table("t", 2, optimizer=shoal.Adam(), admission=shoal.admit.Unlisted([9]))
        variable = dom.variable("v", shape=(2, 2), optimizer=shoal.Adam())
    table.apply_gradients([1, 2], table.lookup([1, 2], counts=[1, 1]))
    table.apply_pooled([1], [0], table.pool([1], [0], weights=[2]))
    table.slot("m").snapshot(), table.child("c").erase([1]), table.evict(l2_threshold=1), 1 in table
    variable.apply_gradients([1], variable.slot("m").gather([1]))
    variable.publish(), variable.latest(), variable.shards(), dom.variables(), dom.hash_tables()
    pickle.loads(pickle.dumps([table, variable[1:]]))
    for failure in lambda: table.pool([1], [2]), lambda: variable.gather([2]):
        with contextlib.suppress(shoal.Error):
            failure()


def use_the_executor_and_the_registry(dom):
    executor, graph = dom.executor("executor"), shoal.Graph()
    graph.add_node("invert", inputs="x", outputs="y", workers=[0])
    pool = executor.create_pool("pool", graph)
    worker = executor.worker({"invert": lambda x: 1 / x})
    server = dom.registry("models").register("invert", "1", lambda x: 1 / x)
    predictor = dom.registry("models").predictor("invert")
    good = [pool.submit({"x": 2}, trace=True), predictor.submit(2)]
    bad = [pool.submit({"x": 0}), predictor.submit(0)]
    worker.serve(0)
    server.serve(0)
    assert [each.result(0) for each in good] == [{"y": 0.5}, 0.5]
    for each in bad:
        with pytest.raises(shoal.AbortedError):
            each.result(0)
    executor.delete_pool("pool")


def epoch(dom):
    use_the_executor_and_the_registry(dom)
    array = np.arange(6.0)
    with dom.ring("r") as ring, dom.rendezvous() as rendezvous, dom.group("g", 0, 1) as group:
        tensor = dom.tensor(array[::2])
        np.asarray(tensor), np.from_dlpack(tensor), tensor.view("uint8"), tensor.__dlpack__()
        group.allreduce(tensor)
        group.allgather(array, array)
        ring.send(tensor, share=True)
        pickle.loads(pickle.dumps([ring, tensor]))
        ring.send({"a": [array, 1], "t": tensor})
        ring.recv(), ring.recv(), ring.info()
        queue = dom.work_queue("q", ["a"], record_counts=[1], prefix="p")
        for work in queue:
            rendezvous.send("k", tensor, lease=work, tag=1000)
            queue.ack(rendezvous.recv_message("k").lease)
        ring.send_burst([array, {"a": 1}]), ring.recv_burst(9), dom.peers(), dom.objects()
        (channel := rendezvous.channel("c")).send(array), channel.recv_message()
        np.from_dlpack(dom.empty(2), copy=True)
        with (numbers := dom.work_queue("numbers", 4, num_epochs=math.inf)).prefetcher(2) as ahead:
            numbers.ack_burst([ahead.take(), *numbers.take_burst(2)]), ahead.upcoming()
        dom.variable("v", array).numpy()
        for failure in (
            lambda: ring.recv(0),
            lambda: ring.send(tensor),
            lambda: dom.empty((1, -1)),
            lambda: group.allreduce(array[::2]),
        ):
            with contextlib.suppress(shoal.Error):
                failure()
    dom.delete("q")
    use_the_store(dom)


def test_nothing_grows_over_a_thousand_epochs(dom):
    def measure():
        return usage(), dom.stats().tensors, dom.stats().objects, dom.stats().used_bytes

    for _ in range(200):
        epoch(dom)
    before, blocks, nones = measure(), sys.getallocatedblocks(), sys.getrefcount(None)
    for _ in range(1000):
        epoch(dom)
    assert measure() == before
    assert sys.getallocatedblocks() - blocks < 100
    assert abs(sys.getrefcount(None) - nones) < 500


def test_domains_and_event_loops_leave_nothing():
    def job():
        with shoal.open(capacity="64M") as dom, contextlib.suppress(TimeoutError):
            epoch(dom)
            asyncio.run(dom.ring("r").recv_async(0.001))

    job()
    before = usage()
    for _ in range(100):
        job()
    assert usage() == before
