import asyncio
import os

import pytest

import shoal
from shoal import _asyncio


@pytest.fixture
def only_wakes(monkeypatch):
    """Without its periodic look, a task that misses a wake hangs."""
    monkeypatch.setattr(_asyncio, "_LOOK_INTERVAL", 1e6)


async def started(*coroutines):
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    await asyncio.sleep(0)
    assert not any(task.done() for task in tasks)
    return tasks


def test_many_keys_from_another_process(dom, start, only_wakes):
    rendezvous, go = dom.rendezvous("r"), dom.ring("go")
    start(lambda: (go.recv(), [rendezvous.send(str(n % 100), n) for n in range(200)]))

    async def main():
        tasks = await started(*(rendezvous.recv_async(str(n % 100)) for n in range(200)))
        go.send(None)
        return await asyncio.gather(*tasks)

    assert asyncio.run(main()) == list(range(200))


def test_rings_and_queues(dom, only_wakes):
    ring, records = dom.ring("r", kind="spsc"), dom.ring("s", record_size=1)
    queue = dom.work_queue("q", appendable=True)

    async def main():
        tasks = await started(ring.recv_async(), records.pop_async(), queue.take_async())
        ring.send([1])
        records.push(b"x")
        queue.append("job")
        value, record, work = await asyncio.gather(*tasks)
        work.ack()
        return value, record, work.item

    for _ in range(2):
        assert asyncio.run(main()) == ([1], b"x", "job")


@pytest.mark.parametrize("turns", range(4))
def test_cancelling_loses_nothing(dom, turns):
    rendezvous = dom.rendezvous()

    async def main():
        (task,) = await started(rendezvous.recv_async("k"))
        rendezvous.send("k", 1)
        for _ in range(turns):
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])
        return await rendezvous.recv_async("k", 0) if task.cancelled() else task.result()

    assert asyncio.run(main()) == 1


def test_endings(dom, start):
    rendezvous, other = dom.rendezvous("r"), dom.rendezvous("s")

    def greet_and_leave():
        rendezvous.send("hello", None)
        rendezvous.recv("go")
        os._exit(0)

    start(greet_and_leave)

    async def main():
        for timeout in 0, 0.01:
            with pytest.raises(shoal.TimeoutError):
                await rendezvous.recv_async("k", timeout)
        sender = (await rendezvous.recv_message_async("hello")).sender
        orphan, aborted, closed = await started(
            rendezvous.recv_async("k", sender=sender),
            other.recv_async("k"),
            rendezvous.recv_async("l"),
        )
        rendezvous.send("go", None)
        with pytest.raises(shoal.PeerDiedError):
            await orphan
        other.abort()
        with pytest.raises(shoal.AbortedError):
            await aborted
        dom.close()
        with pytest.raises(shoal.ClosedError):
            await closed

    asyncio.run(main())
