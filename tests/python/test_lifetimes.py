import concurrent.futures
import functools
import itertools
import os
import pickle
import signal
import sys
import threading
import time
import traceback

import numpy as np
import pytest

import shoal


def use_everything(dom, ring, rendezvous, queue, variable, index):
    variable[0] = 5
    ring.send(dom.zeros(2))
    rendezvous.send("k", ([work.item for work in queue], index[1], dom.stats().peers))


def test_handles_go_to_children(dom, context, start):
    ring, rendezvous, variable = dom.ring("r"), dom.rendezvous(), dom.variable("v", [0, 0])
    queue, index = dom.work_queue("q", ["a", "b"]), dom.shared_list("l", ["x", "y"])
    start(use_everything, dom, ring, rendezvous, queue, variable, index, context=context)
    assert rendezvous.recv("k", 100) == (["a", "b"], b"y", 2)
    assert (ring.recv().shape, variable[0]) == ((2,), 5)


def test_handles_go_in_messages(dom):
    ring = dom.ring("r")
    ring.send([dom.ring("reply")] * 2 + [dom.ring("reply") for _ in range(100)])
    for number, handle in enumerate(ring.recv()):
        handle.send(number)
    assert (dom.ring("reply").info().length, dom.stats().peers) == (102, 1)


def test_what_a_forked_child_inherits(dom, start):
    ring, group = dom.ring("r"), dom.group("g", 0, 1)
    tensor, view = dom.tensor(np.arange(3)), dom.variable("v", [0]).numpy()
    loop = iter(dom.work_queue("q", 1))
    next(loop)

    def child():
        view[0] = 9
        ring.send(tensor)
        tensor.release()
        loop.close()
        with pytest.raises(shoal.ForkedError, match="Domain.group"):
            group.barrier()
        dom.close()

    start(child).join()
    assert np.array_equal(ring.recv(0), tensor) and view[0] == 9
    assert dom.work_queue("q").info().leased == 1
    group.barrier()
    with pytest.raises(TypeError, match="Domain.group"):
        pickle.dumps(group)


def test_closed_handles_say_so(dom):
    ring, queue, group = dom.ring("r"), dom.work_queue("q", 1), dom.group("g", 0, 1)
    variable, index = dom.variable("v", [1]), dom.shared_list("l", ["x"])
    work = queue.take()
    dom.close()
    dom.close()
    for call in ring.recv, work.ack, group.barrier, dom.stats, lambda: pickle.dumps(ring):
        with pytest.raises(shoal.ClosedError, match="has been closed"):
            call()
    with pytest.raises(shoal.ClosedError):
        dom.ring("s")
    assert (variable[0], index[0]) == (1, b"x")
    assert repr(ring) == "<shoal.Ring 'r', closed>"


def test_views_keep_the_domain_until_the_last_has_gone():
    for order in itertools.permutations(range(5)):
        dom = shoal.open("orders", mode="create", capacity="16M")
        tensor, variable = dom.tensor(np.arange(4)), dom.variable("v", [7])
        views = [np.asarray(tensor), np.asarray(variable), np.from_dlpack(tensor.view(offset=8))]
        steps = dom.close, tensor.release, variable.close, views.pop, views.reverse
        for step in order:
            steps[step]()
            assert all(view[-1] in (3, 7) for view in views)
        with pytest.raises(shoal.ExistsError):
            shoal.open("orders", mode="create")
        views.clear()


WAITS = {
    "ring": lambda dom: dom.ring("r").recv,
    "spinning ring": lambda dom: dom.ring("r", wait="spin").recv,
    "rendezvous": lambda dom: functools.partial(dom.rendezvous("r").recv, "k"),
    "channel": lambda dom: dom.rendezvous("r").channel("k").recv,
    "burst": lambda dom: functools.partial(dom.ring("r").recv_burst, 2),
    "prefetcher": lambda dom: dom.work_queue("q", appendable=True).prefetcher(2).take,
    "queue": lambda dom: dom.work_queue("q", appendable=True).take,
    "group": lambda dom: dom.group("g", 0, 2).barrier,
}


def disturb(wait, action):
    """Has another thread act only once this one waits: elsewhere, Python may swallow a Ctrl-C."""
    waiter = threading.get_ident()

    def waiting():
        return wait()

    def is_waiting():
        stack = traceback.walk_stack(sys._current_frames()[waiter])
        return any(frame.f_code is waiting.__code__ for frame, _ in stack)

    def act():
        while not is_waiting():
            time.sleep(0.001)
        time.sleep(0.02)
        action()

    thread = threading.Thread(target=act, daemon=True)
    thread.start()
    try:
        return waiting()
    finally:
        thread.join(10)


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_closing_ends_another_threads_wait(dom, wait):
    call = wait(dom)
    with pytest.raises(shoal.ClosedError):
        disturb(call, dom.close)


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
@pytest.mark.parametrize("to_the_waiter", [True, False])
def test_ctrl_c(dom, wait, to_the_waiter):
    call, waiter = wait(dom), threading.get_ident()

    def interrupt():
        signal.pthread_kill(waiter if to_the_waiter else threading.get_ident(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            disturb(call, interrupt)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_handler_that_returns_does_not_end_a_wait(dom):
    ring = dom.ring("r")
    previous = signal.signal(signal.SIGUSR1, lambda *_: ring.send("from the handler"))
    try:
        assert (
            disturb(ring.recv, lambda: os.kill(os.getpid(), signal.SIGUSR1)) == "from the handler"
        )
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_an_end_takes_one_thread_at_a_time(dom):
    ring = dom.ring("r", kind="spsc")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(ring.recv, 100) for _ in range(2)]
        (refused,), (waiting,) = concurrent.futures.wait(calls, None, "FIRST_COMPLETED")
        ring.send(1)
        assert isinstance(refused.exception(), shoal.BusyError) and waiting.result() == 1


def test_no_call_imports_a_module(script):
    """A child that is forked meanwhile would inherit the module's lock, and wait for it for ever."""
    output = script("""
        import sys
        import shoal
        before = set(sys.modules)

        import asyncio, pickle, numpy
        with shoal.open() as dom:
            ring, queue = dom.ring("r"), dom.work_queue("q", 1)
            variable, table = dom.variable("v", [1.0]), dom.hash_table("t", 2, dtype=numpy.half)
            ring.send([variable[:], table.pool([[1]]), dom.empty(1), table.snapshot()])
            pickle.loads(pickle.dumps([asyncio.run(ring.recv_async()), variable[:], queue]))
            dom.save("ckpt", 1).wait()
            shoal.Checkpoint("ckpt").read("v"), dom.restore("ckpt"), dom.shared_list("l", ["x"])
            server = dom.registry("models").register("fails", "1", lambda: 1 / 0)
            request = dom.registry("models").predictor("fails").submit()
            server.serve(0)
        print(set(sys.modules) - before)
    """)
    assert output == "set()\n"


def test_a_child_inherits_no_lock_of_a_property(dom, start):
    slow, other = dom.variable("slow", [1]), dom.variable("other", [1, 2])
    info, entered, forked = slow.info(), threading.Event(), threading.Event()
    slow.info = lambda: (entered.set(), forked.wait()) and info
    thread = threading.Thread(target=lambda: slow.shape)
    thread.start()
    entered.wait()
    child = start(lambda: sys.exit(other.shape != (2,)))
    forked.set()
    thread.join()
    child.join(30)
    assert child.exitcode == 0


def test_threads_close_use_and_fork_at_random(script):
    output = script("""
        import os, random, sys, threading, warnings
        import numpy as np, shoal

        warnings.simplefilter("ignore", DeprecationWarning)
        sys.setswitchinterval(1e-5)
        shared, worked = {}, set()

        def reopen(rng):
            dom = shared["dom"] = shoal.open(capacity="256M")
            shared.update(ring=dom.ring("r", capacity=2), rv=dom.rendezvous(),
                          var=dom.variable("v", 0.0, shape=9), group=dom.group("g", 0, 1),
                          tensor=dom.empty(3), view=np.ones(1))

        def fork(rng):
            if pid := os.fork():
                assert os.waitpid(pid, 0)[1] == 0
                return
            status = 1
            # The parent may reuse what lies under an inherited view, so the child must not write.
            shared["view"] = np.ones(1)
            try:
                for _ in range(20):
                    step(rng, ACTIONS[2:])
                shared.clear()
                status = 0
            finally:
                os._exit(status)

        ACTIONS = [
            fork,
            reopen,
            lambda rng: shared[rng.choice(["dom", "ring", "rv", "var", "group"])].close(),
            lambda rng: shared["dom"].delete(rng.choice("rv")),
            *3 * [
                lambda rng: shared.update(tensor=shared["dom"].empty(rng.choice([1, 1 << 19]))),
                lambda rng: shared["tensor"].release(),
                lambda rng: shared.update(view=np.from_dlpack(shared[rng.choice(["tensor", "var"])])),
                lambda rng: shared["view"].fill(1),
                lambda rng: shared["ring"].send(shared["tensor"], 0.001, share=rng.random() < 0.5),
                lambda rng: shared.update(tensor=shared["ring"].recv(0.001)),
                lambda rng: shared["rv"].send("k", [shared["view"], shared["tensor"]], 0),
                lambda rng: shared["rv"].recv("k", 0.001),
                lambda rng: shared["group"].allreduce(shared["tensor"]),
            ],
        ]

        def step(rng, actions):
            action = rng.choice(actions)
            try:
                action(rng)
                worked.add(action)
            except shoal.Error:
                pass

        def run(seed):
            rng = random.Random(seed)
            for _ in range(600):
                step(rng, ACTIONS)

        threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
        reopen(None)
        shared["rv"].send("k", [shared["view"]])
        threads = [threading.Thread(target=run, args=(seed,)) for seed in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(worked == set(ACTIONS))
    """)
    assert output == "True\n"


def test_exiting_while_threads_wait_and_views_live(script, name_directory):
    script("""
        import asyncio, threading, time, numpy as np, shoal
        dom = shoal.open("exiting")
        view, capsule = np.from_dlpack(dom.empty(4)), dom.empty(4).__dlpack__()
        ring = dom.ring("r", wait="spin")
        for wait in ring.recv, lambda: asyncio.run(ring.recv_async()):
            threading.Thread(target=wait, daemon=True).start()
        for work in (loop := iter(dom.work_queue("q", 2))):
            break
        time.sleep(0.1)
    """)
    assert not [name for name in os.listdir(name_directory) if "exiting" in name]
