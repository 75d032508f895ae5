import gc
import itertools
import json
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest

import shoal

PATIENCE = 60


def square(x):
    return x.numpy() ** 2


def chain(*functions, **options):
    """x -> node 0 -> node 1 ... -> y"""
    graph = shoal.Graph()
    names = ["x", *(f"t{i}" for i in range(1, len(functions))), "y"]
    for i, function in enumerate(functions):
        graph.add_node(f"node {i}", function, inputs=names[i], outputs=names[i + 1], **options)
    return graph


@pytest.fixture
def executor(dom):
    return dom.executor("executor")


def run_here(pool, worker, inputs=None, **options):
    run = pool.submit(inputs, **options)
    assert worker.serve(0) is False
    return run.result(0)


def submit_from_child(pool):
    assert pool.run({"x": np.arange(4)}, PATIENCE)["y"].numpy().tolist() == [0, 1, 16, 81]


def test_workers_and_submitters_in_other_processes(executor, context, start):
    pool = executor.create_pool("pool", chain("square", "square"))
    worker = start(executor.serve, {"square": square}, context=context)
    pool.await_workers(PATIENCE)
    submitter = start(submit_from_child, pool, context=context)
    runs = [pool.submit({"x": np.float32([i])}) for i in range(20)]
    assert [run.result(PATIENCE)["y"].numpy()[0] for run in runs] == [i**4 for i in range(20)]
    submitter.join(PATIENCE)
    executor.shutdown(PATIENCE)
    worker.join(PATIENCE)
    assert (submitter.exitcode, worker.exitcode, executor.stats().done) == (0, 0, 21)
    with pytest.raises(shoal.AbortedError):
        pool.run({"x": 1})


def test_tensors_pass_with_no_copy_and_none_is_left(dom, executor):
    pool = executor.create_pool("pool", chain("same", "same"))
    worker = executor.worker({"same": lambda x: x})
    x = dom.tensor(np.arange(5))
    assert run_here(pool, worker, {"x": x})["y"].address == x.address
    assert executor.stats().copied_bytes == 0
    x.release()
    assert dom.stats().tensors == 0


def test_any_value_and_several_outputs(dom, executor):
    graph = shoal.Graph()
    graph.add_node("split", inputs=["text"], outputs=["words", "count"])
    graph.add_node("lengths", inputs=["words"], outputs=["lengths"])
    graph.add_node("note", after="lengths", argument=7)
    pool = executor.create_pool("pool", pickle.loads(pickle.dumps(graph)))
    tasks = []
    worker = executor.worker(
        {
            "split": lambda text: (text.split(), len(text.split())),
            "lengths": lambda words: np.int64([len(word) for word in words]),
            "note": lambda: tasks.append(shoal.current_task()),
        }
    )
    assert (pool.inputs, pool.outputs) == (("text",), ("count", "lengths"))
    lengths = dom.zeros(3, "int64")
    result = run_here(pool, worker, {"text": "a bb ccc"}, out={"lengths": lengths}, tag=9)
    assert result == {"count": 3, "lengths": lengths}
    assert lengths.numpy().tolist() == [1, 2, 3]
    fields = {"argument": 7, "run_id": 1, "tag": 9, "replica": 0, "attempt": 0}
    assert tasks == [shoal.Task(node="note", worker=worker, **fields)]
    with pytest.raises(shoal.InvalidError, match="current_task"):
        shoal.current_task()


@pytest.mark.parametrize("declared", [False, True])
def test_a_view_outlasts_later_runs_and_the_domain(dom, executor, declared):
    graph = chain("square", "keep")
    if declared:
        graph.add_tensor("t1", [1], np.int64)
    pool, kept = executor.create_pool("pool", graph, slots=1), []
    worker = executor.worker({"square": square, "keep": lambda x: kept.append(x.numpy())})
    for i in range(5):
        assert run_here(pool, worker, {"x": np.int64([i])}) == {"y": None}
    dom.close()
    assert pool.closed and worker.closed
    assert [view[0] for view in kept] == [0, 1, 4, 9, 16]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def throw(exception):
    raise exception


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: 1 / 0, shoal.AbortedError, r"ZeroDivisionError: division by zero \(test_exec"),
        (lambda x: throw(ValueError("a\0\nb\udc80" * 999)), shoal.AbortedError, r"Error: a\\0 b"),
        (lambda x: throw(Unprintable()), shoal.AbortedError, "Unprintable"),
        (lambda x: throw(shoal.Empty("none")), shoal.AbortedError, "Empty: none"),
        (lambda x: threading.Lock(), shoal.AbortedError, "cannot pickle"),
        (lambda x: np.zeros(2), shoal.ShapeError, "tensor 'y' must have shape"),
    ],
)
def test_an_exception_fails_the_run_and_names_the_node(dom, executor, function, kind, words):
    graph = chain("square", "bad")
    graph.add_tensor("y", [None, 3])
    pool = executor.create_pool("pool", graph)
    worker = executor.worker({"square": square, "bad": function})
    for _ in range(2):
        run = pool.submit({"x": np.ones(1)})
        worker.serve(0)
        with pytest.raises(kind, match=f"node 1.*{words}"):
            run.result()
        assert run.done() and run.failed_node == "node 1"
    gc.collect()  # throw() leaves a cycle, which has the function's input
    assert dom.stats().tensors == 0


def test_ctrl_c_in_a_node_fails_the_run_and_ends_serving(executor):
    pool = executor.create_pool("pool", chain("f"))
    worker = executor.worker({"f": lambda x: signal.raise_signal(signal.SIGINT)})
    run = pool.submit({"x": 1})
    with pytest.raises(KeyboardInterrupt):
        worker.serve()
    with pytest.raises(shoal.AbortedError, match="node 0.*KeyboardInterrupt"):
        run.result(0)


def die_at_first(x):
    if shoal.current_task().attempt == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return x


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_killed_worker(executor, start, idempotent):
    pool = executor.create_pool("pool", chain("f", idempotent=idempotent), wait_for_workers=True)
    run = pool.submit({"x": "value"})
    start(executor.serve, {"f": die_at_first}).join(PATIENCE)
    if idempotent:
        start(executor.serve, {"f": die_at_first})
        assert run.result(PATIENCE) == {"y": "value"}
    else:
        with pytest.raises(shoal.PeerDiedError, match="node 0"):
            run.result(PATIENCE)
    executor.shutdown(PATIENCE)


def test_a_node_chooses_its_worker_and_goes_round_replicas(executor):
    pool = executor.create_pool("pool", chain("f", workers=[2], replicas=2))
    other = executor.worker({"f": lambda x: "other"}, id=1)
    chosen = executor.worker({"f": lambda x: "first", "f_replicated1": lambda x: "second"}, id=2)
    runs = [pool.submit({"x": i}) for i in range(3)]
    other.serve(0)
    chosen.serve(0)
    assert sorted(run.result(0)["y"] for run in runs) == ["first", "first", "second"]


def test_admission(dom):
    executor = dom.executor("executor", max_active=1, max_queued=4)
    pool, order = executor.create_pool("pool", chain("f")), []
    worker = executor.worker({"f": order.append})
    runs = [pool.submit({"x": p}, priority=p) for p in (9, 5, -3, 0)]
    late = pool.submit({"x": "late"}, deadline=0, priority=7)
    runs[3].cancel()
    assert not runs[0].done()
    with pytest.raises(shoal.TimeoutError):
        runs[0].result(0.01)
    worker.serve(0)
    assert order == [9, -3, 5]
    with pytest.raises(shoal.Cancelled):
        runs[3].result(0)
    with pytest.raises(shoal.DeadlineError):
        late.result(PATIENCE)

    executor = dom.executor("no queue", max_active=1, max_queued=0)
    pool = executor.create_pool("pool", chain("f"), wait_for_workers=True)
    with pool.submit({"x": 1}), pytest.raises(shoal.Full):
        pool.submit({"x": 2}, 0)


def test_a_run_that_nobody_waits_for_is_called_off(dom, executor):
    pool = executor.create_pool("pool", chain("f"), wait_for_workers=True)
    pool.submit({"x": 1})
    with pytest.raises(shoal.TimeoutError):
        pool.run({"x": 2}, 0.01)
    seen = []
    executor.worker({"f": seen.append}).serve(0)
    assert (seen, executor.stats().active, dom.stats().tensors) == ([], 0, 0)


def test_a_long_function_sees_that_it_is_cancelled(executor):
    def watch(x):
        seen.append(shoal.current_task().cancelled())
        run.cancel()
        seen.append(shoal.current_task().cancelled())

    seen, worker = [], executor.worker({"f": watch})
    run = executor.create_pool("pool", chain("f")).submit({"x": 1})
    worker.serve(0)
    assert seen == [False, True]


def test_graphviz_and_perfetto(executor):
    graph = chain("square", "square")
    assert "digraph" in graph.to_dot() and "node 1" in graph.to_dot()
    worker = executor.worker({"square": square})
    run = executor.create_pool("pool", graph).submit({"x": np.ones(1)}, trace=True)
    worker.serve(0)
    run.result()
    events = json.loads(run.trace)["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["node 0", "node 1"]


def test_mistakes_are_named(dom, executor):
    cycle = chain("f", "f")
    cycle.add_node("back", inputs="y", outputs="x")
    with pytest.raises(shoal.InvalidError, match="cycle"):
        cycle.validate()
    with pytest.raises(shoal.NotFoundError, match="absent"):
        executor.pool("absent")
    graph = shoal.Graph()
    graph.add_node("both", inputs="x", outputs=["y", "z"])
    graph.add_tensor("x", [None], "float32")
    pool, x = executor.create_pool("pool", graph), np.ones(1, "float32")
    with pytest.raises(shoal.TimeoutError, match="both"):
        pool.await_workers(0.01)
    with pytest.raises(TypeError, match="'both' must be callable"):
        executor.worker({"both": 1})
    worker = executor.worker({"both": lambda x: x})
    for inputs, options, kind, words in [
        ({}, {}, shoal.InvalidError, "input 'x' of node 'both' is not bound"),
        ({"x": x, "w": 1}, {}, shoal.InvalidError, "no input 'w'"),
        ({"x": np.ones(1)}, {}, shoal.DtypeError, "'x' must be float32"),
        ({"x": x}, {"out": {"y": x}}, shoal.InvalidError, "whole Tensor"),
        ({"x": x}, {}, shoal.InvalidError, "both.*a tuple of 2 outputs, not a Tensor"),
    ]:
        with pytest.raises(kind, match=words):
            run_here(pool, worker, inputs, **options)
    with pytest.raises(TypeError, match="stays with its process"):
        pickle.dumps(worker)
    executor.delete_pool("pool")
    with pytest.raises(shoal.NotFoundError):
        pool.run({"x": x})


def use_inherited(worker, run):
    for call in worker.serve, run.result:
        with pytest.raises(shoal.ForkedError):
            call(0)
    run.close()


def test_a_forked_child_leaves_workers_and_runs_alone(executor, start):
    worker = executor.worker({"f": lambda x: x})
    run = executor.create_pool("pool", chain("f")).submit({"x": 1})
    start(use_inherited, worker, run).join(PATIENCE)
    worker.serve(0)
    assert run.result(0) == {"y": 1}


@pytest.mark.parametrize("wait", ["serve", "run", "await_workers", "shutdown"])
@pytest.mark.parametrize("end", ["ctrl-c", "close"])
def test_waits_let_threads_run_and_can_be_ended(dom, executor, wait, end):
    pool = executor.create_pool("pool", chain("f"), wait_for_workers=True)
    active = pool.submit({"x": 0})
    waits = {
        "serve": lambda: executor.serve({"other": print}),
        "run": lambda: pool.run({"x": 1}),
        "await_workers": pool.await_workers,
        "shutdown": executor.shutdown,
    }

    def interrupt():
        time.sleep(0.05)
        dom.close() if end == "close" else os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    with pytest.raises(shoal.ClosedError if end == "close" else KeyboardInterrupt):
        thread.start()
        waits[wait]()
    thread.join()
    active.close()


def close_in_a_node(order):
    def node(x):
        for name in order:
            handles.pop(name).close()
        gc.collect(0)
        return x

    dom = shoal.open(capacity="64M")
    executor = dom.executor("executor")
    pool, worker = executor.create_pool("pool", chain("f")), executor.worker({"f": node})
    run = pool.submit({"x": np.ones(3)})
    handles = {"dom": dom, "executor": executor, "pool": pool, "worker": worker, "run": run}
    del dom, executor, pool, run
    with pytest.raises(shoal.ClosedError):
        worker.serve(0)
    assert not handles


def test_any_order_of_closing_even_inside_a_node():
    for order in itertools.permutations(["dom", "executor", "pool", "worker", "run"]):
        close_in_a_node(order)
