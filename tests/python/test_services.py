import asyncio
import math
import os
import pathlib
import pickle
import signal
import sys

import numpy as np
import pytest

import shoal


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_rings_of_records(dom):
    fixed = dom.ring("fixed", kind="spsc", record_size=4, capacity=3)
    fixed.push(b"abcd")
    fixed.push(np.array([1], "<i4"))
    info = fixed.info()
    assert (info.kind, info.capacity, info.record_size, info.length) == ("spsc", 4, 4, 2)
    assert [fixed.pop(), fixed.pop()] == [b"abcd", b"\1\0\0\0"]
    for wrong in lambda: fixed.push(b"abc"), lambda: fixed.send(1), dom.ring("tensors").pop:
        with pytest.raises(shoal.Error):
            wrong()
    varying = dom.ring("varying", variable_length=True)
    for length in 0, 1, 256, 257, 1 << 20:
        varying.push(record := os.urandom(length))
        assert dom.ring("varying").pop() == record


@pytest.mark.parametrize("kind", ["mpmc", "spsc"])
def test_bursts_of_records(dom, kind):
    ring, numbers = dom.ring("r", kind=kind, record_size=8, capacity=4), np.arange(6)
    assert (ring.push_burst(b""), ring.push_burst(numbers)) == (0, 4)
    with pytest.raises(shoal.Full):
        ring.push_burst(numbers, 0)
    assert [ring.pop_burst(3), ring.pop_burst(2**70)] == [
        numbers[:3].tobytes(),
        numbers[3].tobytes(),
    ]
    for error, wrong in [
        (shoal.Empty, lambda: ring.pop_burst(1, 0)),
        (shoal.InvalidError, lambda: ring.pop_burst(0)),
        (TypeError, lambda: ring.pop_burst(None)),
        (shoal.MismatchError, lambda: ring.push_burst(bytes(12))),
        (shoal.KindError, lambda: ring.send_burst([1])),
        (shoal.KindError, lambda: dom.ring("tensors").pop_burst(1)),
        (shoal.KindError, lambda: dom.ring("varying", variable_length=True).push_burst(b"x")),
    ]:
        with pytest.raises(error):
            wrong()


def test_bursts_of_values(dom):
    ring, first, last = dom.ring("r", capacity=4), dom.zeros(1), dom.zeros(2)
    for bad in first, lambda: "cannot be pickled":
        with pytest.raises((shoal.StaleError, AttributeError, pickle.PicklingError)):
            ring.send_burst([first, bad])
    assert (first.released, ring.info().length) == (False, 0)
    ring.send("early")
    assert ring.send_burst([first, Unreadable(), np.arange(3), last]) == 3
    assert (first.released, last.released) == (True, False)
    text, tensor, error = ring.recv_burst(3)
    assert (text, tensor.shape) == ("early", (1,)) and isinstance(error, ValueError)
    assert ring.send_burst(iter([last]), share=True) == 1
    array, shared = ring.recv_burst(100)
    assert (array.numpy().tolist(), shared.address) == ([0, 1, 2], last.address)


def test_a_channel_is_its_key(dom, start, context):
    with dom.rendezvous("r") as rendezvous:
        channel = rendezvous.channel(b"k\0", depth=1)
        channel.send(1, tag=5)
        with pytest.raises(shoal.Full):
            channel.send(2, 0)
        rendezvous.send(b"k\0", 2)
        assert (channel.recv_message().tag, channel.recv(sender=dom.peer)) == (5, 2)
        with pytest.raises(shoal.Error, match="depth"):
            rendezvous.channel("k", depth=10**6)
    start(shoal.Channel.send, channel, "from a child", context=context)
    assert asyncio.run(channel.recv_message_async(100)).value == "from a child"
    queue = dom.work_queue("q", 1)
    channel.send(None, lease=queue.take())
    with pytest.raises(shoal.MismatchError, match="recv_message"):
        channel.recv()
    assert queue.info().waiting == 1
    dom.close()
    assert repr(channel) == "<shoal.Channel b'k\\x00' of 'r', closed>"


def test_bursts_of_work(dom):
    queue = dom.work_queue("q", 5)
    works = queue.take_burst(3)
    assert [work.index for work in works] == [0, 1, 2]
    queue.release_burst(works[2:])
    with pytest.raises(TypeError, match="not a lease"):
        queue.ack_burst([works[0], 1])
    with pytest.raises(shoal.StaleError):
        queue.ack_burst(reversed(works))
    assert queue.info().acknowledged == 2
    while works := queue.take_burst(10**9):
        queue.ack_burst(works)
    assert queue.info().acknowledged == 5


def test_a_prefetcher(dom, start):
    queue = dom.work_queue("q", list("abcde"))
    with queue.prefetcher(2) as ahead:
        for work in ahead:
            assert [each.item for each in ahead.upcoming()] == list(
                chr(ord(work.item) + n) for n in (1, 2)
            )
            if work.item == "b":
                break
        start(lambda: sys.exit(len(ahead.upcoming()))).join()
        assert queue.info().leased == 2
    attempts = {work.item: work.attempt for work in queue.prefetcher(9)}
    assert attempts == {"b": 2, "c": 1, "d": 1, "e": 1}
    assert asyncio.run(queue.prefetcher(1).take_async()) is None
    with pytest.raises(shoal.InvalidError, match="depth"):
        queue.prefetcher(0)


def test_a_lossy_broadcast(dom):
    writer = dom.ring("b", kind="broadcast", capacity=4, lossy=True)
    reader = dom.ring("b")
    reader.subscribe()
    for number in range(10):
        writer.send({"n": number})
    assert (reader.recv(), reader.lost()) == ({"n": 6}, 6)
    reader.unsubscribe()
    assert writer.info().subscribers == 0


def test_rendezvous_keys_and_messages(dom):
    rendezvous = dom.rendezvous("r", depth=2)
    rendezvous.send("é", 1)
    rendezvous.send(b"\0", None, tag=2**64 - 1, is_dead=True)
    rendezvous.send("é".encode(), 2)
    with pytest.raises(shoal.Full):
        rendezvous.send("é", 3, 0)
    assert [rendezvous.recv("é"), rendezvous.recv("é")] == [1, 2]
    assert rendezvous.recv_message(b"\0") == shoal.Message(
        value=None, tag=2**64 - 1, sender=dom.peer, is_dead=True, lease=None
    )
    with pytest.raises(TypeError, match="key"):
        rendezvous.recv(3)
    with pytest.raises(shoal.Error, match="256"):
        rendezvous.send("k" * 257, 1)


def test_abort(dom):
    rendezvous = dom.rendezvous()
    assert rendezvous.aborted() is None
    rendezvous.abort("100% broken", code=-3)
    assert rendezvous.aborted() == shoal.Abort(code=-3, peer=dom.peer, text="100% broken")
    with pytest.raises(shoal.AbortedError, match="100% broken"):
        rendezvous.recv("k")


def test_what_a_dead_sender_sent_arrives(dom, start):
    rendezvous = dom.rendezvous("r")
    start(lambda: (rendezvous.send("k", np.arange(3)), die())).join()
    message = rendezvous.recv_message("k")
    assert message.value.numpy().tolist() == [0, 1, 2]
    assert not dom.peer_alive(message.sender)
    with pytest.raises(shoal.PeerDiedError):
        rendezvous.recv("k", sender=message.sender)


def test_epochs(dom):
    paths = [pathlib.Path("a b"), "é", b"\xff", "d"]
    queue = dom.work_queue("q", paths, num_epochs=3, shuffle=True, seed=1, prefix="data/")
    seen = [(work.epoch, work.item) for work in queue]
    expected = [(epoch, "data/" + os.fsdecode(path)) for epoch in range(3) for path in paths]
    assert seen != expected and sorted(seen) == sorted(expected)
    assert (queue.info().acknowledged, queue.take()) == (12, None)
    assert dom.work_queue("n", np.int64(3), num_epochs=math.inf).info().waiting == math.inf
    assert [work.item for work in dom.work_queue("a", np.array(["x", "y"]))] == ["x", "y"]


def test_bad_queues(dom):
    with pytest.raises(TypeError, match="list"):
        dom.work_queue("q", "one.txt")
    for options in {"works": []}, {"num_epochs": 0}, {"record_counts": [1]}:
        with pytest.raises(shoal.InvalidError):
            dom.work_queue("q", **{"works": ["a", "b"], **options})
    with pytest.raises(shoal.InvalidError, match="is empty"):
        dom.work_queue("q", iter([]))
    with pytest.raises(TypeError, match="works: .* not int"):
        dom.work_queue("q", range(1, 3))
    assert [work.index for work in dom.work_queue("numbers", range(2))] == [0, 1]
    dom.work_queue("q", ["a"])
    for works in ["b"], []:
        with pytest.raises(ValueError):
            dom.work_queue("q", works)


def test_leaving_a_loop_gives_the_item_back(dom):
    queue = dom.work_queue("q", 3)
    for work in queue:
        if work.index == 1:
            break
    with pytest.raises(KeyError):
        for work in queue:
            raise KeyError(work)
    with pytest.raises(KeyError), queue.take() as work:
        raise KeyError(work)
    assert [(work.index, work.attempt, work.ack()) for work in queue] == [
        (1, 4, None),
        (2, 1, None),
    ]


def test_a_killed_workers_item_comes_back(dom, start):
    queue = dom.work_queue("q", ["poison", "fine"], max_attempts=2)
    for _ in range(2):
        start(lambda: (queue.take(), die())).join()
    dom.recover()
    assert [work.item for work in queue] == ["fine"]
    (aside,) = queue.set_aside()
    aside.release()
    assert queue.take().item == "poison"
    with pytest.raises(shoal.Drained):
        queue.take()


def test_a_lease_travels_with_a_message(dom, start):
    queue, rendezvous = dom.work_queue("q", ["x"]), dom.rendezvous("r")

    def load():
        work = queue.take()
        with pytest.raises(TypeError, match="lease="):
            pickle.dumps(work)
        rendezvous.send("k", work.item, lease=work)
        with pytest.raises(shoal.StaleError):
            work.ack()

    start(load).join()
    message = rendezvous.recv_message("k")
    assert (queue.read(message.lease), queue.info().leased) == (b"x", 1)
    queue.ack(message.lease)
    assert queue.take() is None


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize(
    ("value", "receive", "error"),
    [
        (np.ones(3), lambda r: r.recv("k"), "recv_message"),
        (None, lambda r: asyncio.run(r.recv_async("k")), "recv_message"),
        (Unreadable(), lambda r: r.recv_message("k"), "no number"),
    ],
)
def test_a_lease_that_does_not_reach_the_receiver_goes_back(dom, value, receive, error):
    queue, rendezvous = dom.work_queue("q", ["x"]), dom.rendezvous("r")
    rendezvous.send("k", value, lease=queue.take())
    with pytest.raises((shoal.MismatchError, ValueError), match=error):
        receive(rendezvous)
    assert queue.take(0).attempt == 2
    assert dom.stats().tensors == 0


@pytest.mark.filterwarnings("error")
def test_a_loop_that_closes_its_queue_gives_the_item_back(dom):
    for work in dom.work_queue("q", ["x"]):
        work.queue.close()
        break
    with pytest.raises(shoal.ClosedError):
        for work in dom.work_queue("q"):
            work.queue.close()
    with pytest.raises(KeyError), dom.work_queue("q").take(0) as work:
        work.queue.close()
        raise KeyError
    for work in dom.work_queue("q"):
        assert work.attempt == 4
        dom.delete("q")
        break
    with pytest.raises(KeyError), shoal.open() as other:
        items = iter(other.work_queue("q", 1))
        next(items)
        raise KeyError
    del items


def test_slices_appends_and_lists(dom, tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfa\r\n\r\n b \n")
    works = shoal.load_list(tmp_path / "list")
    queue = dom.work_queue("q", works, num_slices=2, record_counts=[5, None], appendable=True)
    queue.append("c")
    queue.seal()
    items = [(work.item[0], work.slice.work, work.slice.end) for work in queue]
    assert items[1:] == [("a", 0, 5), ("b", 1, None), ("c", 2, None)]
    with pytest.raises(shoal.Error, match="absent"):
        shoal.load_list(tmp_path / "absent")


def run_ranks(dom, start, size, function):
    for rank in range(1, size):
        start(lambda rank=rank: function(dom.group("g", rank, size)))
    function(dom.group("g", 0, size))


@pytest.mark.parametrize("count", [0, 5, 100_000])
def test_collectives(dom, start, count):
    def check(group):
        rank = group.rank
        everyone = np.arange(9 * count, dtype="float64").reshape(3, 3, count)
        many, one = everyone[rank], everyone[rank, 0]
        out, outs = np.empty(count), np.empty((3, count))

        group.barrier()
        for array in one.copy(), dom.tensor(one), dom.tensor(one).view():
            group.allreduce(array)
            assert np.array_equal(array, everyone[:, 0].sum(0))
        group.allreduce(one, "max", out=out)
        assert np.array_equal(out, everyone[2, 0])
        group.reduce(array := one.copy(), op="mean", root=2)
        assert np.array_equal(array, everyone[1, 0] if rank == 2 else one)
        group.broadcast(array := one.copy(), root=1)
        assert np.array_equal(array, everyone[1, 0])
        group.reduce_scatter(many, out)
        assert np.array_equal(out, everyone[:, rank].sum(0))
        group.gather(everyone[rank, 1], outs if rank == 1 else None, root=1)
        assert rank != 1 or np.array_equal(outs, everyone[:, 1])
        group.allgather(one, outs)
        assert np.array_equal(outs, everyone[:, 0])
        group.scatter(many if rank == 2 else None, out, root=2)
        assert np.array_equal(out, everyone[2, rank])
        group.alltoall(many, outs)
        assert np.array_equal(outs, everyone[:, rank])

    run_ranks(dom, start, 3, check)


def test_one_ranks_bad_arguments_are_told_to_the_others(dom, start):
    def check(group):
        good, frozen = np.ones(4), np.ones(4)
        frozen.flags.writeable = False
        for error, call in [
            (shoal.ShapeError, lambda: group.allreduce(np.ones(8)[::2])),
            (shoal.ShapeError, lambda: group.allgather(good, np.ones(7))),
            (shoal.DtypeError, lambda: group.allreduce(good, out=np.ones(4, "float32"))),
            (shoal.InvalidError, lambda: group.allreduce(frozen)),
            (shoal.InvalidError, lambda: group.allreduce(good, "average")),
            (TypeError, lambda: group.allgather(good, None)),
        ]:
            with pytest.raises(error if group.rank else shoal.MismatchError):
                call() if group.rank else group.allreduce(good)
        group.allreduce(good)
        assert good.tolist() == [2] * 4

    run_ranks(dom, start, 2, check)


def test_a_collective_is_repeated_after_a_timeout_and_names_a_dead_rank(dom, start):
    group, array = dom.group("g", 0, 2), np.ones(2)
    with pytest.raises(TimeoutError, match="rank 1"):
        group.allreduce(array, timeout=0.01)

    def once():
        other = dom.group("g", 1, 2)
        other.allreduce(np.ones(2))
        die()

    start(once)
    group.allreduce(array)
    assert array.tolist() == [2, 2]
    with pytest.raises(shoal.PeerDiedError, match="rank 1"):
        group.barrier()
    assert group.lost_rank == 1
