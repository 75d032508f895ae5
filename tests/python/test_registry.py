import itertools
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest

import shoal

PATIENCE = 60


@pytest.fixture
def registry(dom):
    return dom.registry("models")


def ask_here(predictor, server, *inputs):
    request = predictor.submit(*inputs)
    assert server.serve(0) is False
    return request.result(0)


def serve_double(registry):
    def double(x):
        if x is None:
            server.unregister()
            return None
        return x.numpy() * 2

    with registry.register("double", "1.0.0", double) as server:
        assert server.serve()


def call_double(predictor):
    assert predictor(np.arange(3), timeout=PATIENCE).numpy().tolist() == [0, 2, 4]


def test_servers_and_callers_in_other_processes(registry, context, start):
    server = start(serve_double, registry, context=context)
    assert registry.resolve("double", "^1", PATIENCE).pid == server.pid
    predictor = registry.predictor("double", "^1")
    caller = start(call_double, predictor, context=context)
    call_double(predictor)
    caller.join(PATIENCE)
    assert predictor(None, timeout=PATIENCE) is None
    server.join(PATIENCE)
    assert (caller.exitcode, server.exitcode, registry.entries()) == (0, 0, [])


def test_values_and_tensors(dom, registry):
    server = registry.register("swap", None, lambda *inputs: inputs[::-1])
    predictor, x = registry.predictor("swap"), dom.tensor(np.arange(4))
    options, same = ask_here(predictor, server, x, {"k": [1, "two"]})
    assert (options, same.address) == ({"k": [1, "two"]}, x.address)
    assert ask_here(predictor, server) == ()
    view = same.numpy()
    del x, same
    assert dom.stats().tensors == 1
    dom.close()
    assert view.tolist() == [0, 1, 2, 3]


def test_the_highest_version_takes_over(registry):
    old = registry.register("My Model", "1.2.0", lambda: "old", modality="raw")
    predictor = registry.predictor("my-model", "^1")
    assert ask_here(predictor, old) == "old"
    new = registry.register("my_model", "1.10.0", lambda: "new")
    beyond = registry.register("my_model", "2.0.0", lambda: "beyond")
    request = predictor.submit()
    new.serve(0)
    assert (request.result(0), request.version, request.entry) == ("new", "1.10.0", new.id)
    assert {entry.id for entry in registry.entries()} == {old.id, new.id, beyond.id}
    assert registry.resolve("my model").id == beyond.id
    assert registry.resolve("my model", modality="raw").id == old.id
    [entry] = registry.lookup("my model", "1.2.0")
    assert (entry.name, entry.version, entry.modality) == ("My Model", "1.2.0", "raw")
    assert entry.canonical == "my_model:1.2.0"
    assert ask_here(registry.predictor("my model", entry=old.id), old) == "old"


def serve_and_die(registry):
    registry.register("model", "2.0.0", lambda: os.kill(os.getpid(), signal.SIGKILL)).serve()


def test_a_request_fails_over(registry, start):
    spare = registry.register("model", "1.0.0", lambda: "spare")
    start(serve_and_die, registry)
    registry.resolve("model", "^2", PATIENCE)
    thread = threading.Thread(target=spare.serve)
    thread.start()
    try:
        assert registry.predictor("model")(timeout=PATIENCE) == "spare"
    finally:
        spare.unregister()
        thread.join()


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def test_a_batch_fails_request_by_request(dom, registry):
    def invert(batch):
        sizes.append(len(batch))
        return [1 / x if x else ValueError("no inverse") for (x,) in batch]

    sizes, server = [], registry.register("invert", "1", invert, max_batch=4)
    predictor = registry.predictor("invert")
    requests = [predictor.submit(x) for x in (1, 0, Unloadable(), 4, 8)]
    server.serve(0)
    assert sizes == [3, 1]
    assert [requests[i].result(0) for i in (0, 3, 4)] == [1, 0.25, 0.125]
    for i, words in (1, "no inverse"), (2, "no number"):
        with pytest.raises(shoal.AbortedError, match=f"invert.*ValueError.*{words}"):
            requests[i].result(0)
    assert dom.stats().tensors == 0


@pytest.mark.parametrize(
    ("function", "options", "kind", "words"),
    [
        (lambda x: {}[x], {}, shoal.AbortedError, r"KeyError: 5 \(test_registry.py:\d+\)"),
        (lambda: 0, {}, shoal.AbortedError, "TypeError.*0 positional"),
        (lambda x: (x, threading.Lock()), {}, shoal.AbortedError, "cannot pickle"),
        (lambda x: (x,) * 17, {}, shoal.LimitError, "at most 16 outputs"),
        (lambda batch: [], {"max_batch": 2}, shoal.InvalidError, "0 results for 1 requests"),
    ],
)
def test_an_exception_fails_the_request(dom, registry, function, options, kind, words):
    server = registry.register("model", "1.0.0", function, **options)
    for _ in range(2):
        with pytest.raises(kind, match=f"model.*{words}"):
            ask_here(registry.predictor("model"), server, 5)
    assert dom.stats().tensors == 0


def test_ctrl_c_in_a_predictor_fails_the_request_and_ends_serving(registry):
    server = registry.register("model", "1", lambda: signal.raise_signal(signal.SIGINT))
    request = registry.predictor("model").submit()
    with pytest.raises(KeyboardInterrupt):
        server.serve()
    with pytest.raises(shoal.AbortedError, match="KeyboardInterrupt"):
        request.result(0)


def test_a_graph_as_the_predictor(dom, registry, start):
    executor, graph = dom.executor("executor"), shoal.Graph()
    graph.add_node("product", inputs=["x", "weights"], outputs="y")
    pool = executor.create_pool("pool", graph, wait_for_workers=True)
    constants = {"weights": np.arange(3)}
    hasty = registry.register("model", "0.1.0", pool, constants=constants, run_timeout=0.01)
    predictor = registry.predictor("model")
    with pytest.raises(shoal.DeadlineError):
        ask_here(predictor, hasty, np.ones(3))

    server = registry.register("model", "1.0.0", pool, constants=constants, max_batch=4)
    start(executor.serve, {"product": lambda x, weights: x.numpy() * weights.numpy()})
    good, bad, short = predictor.submit(np.ones(3)), predictor.submit("text"), predictor.submit()
    server.serve(0)
    executor.shutdown(PATIENCE)
    assert good.result(0).numpy().tolist() == [0, 1, 2]
    with pytest.raises(shoal.AbortedError, match="product.*AttributeError"):
        bad.result(0)
    with pytest.raises(shoal.InvalidError, match=r"\['x'\], not 0"):
        short.result(0)


def test_mistakes_are_named(dom, registry):
    with pytest.raises(shoal.NotFoundError, match="absent"):
        registry.predictor("absent")
    with pytest.raises(shoal.NotFoundError, match="absent"):
        registry.resolve("absent", timeout=0)
    with pytest.raises(shoal.TimeoutError):
        registry.resolve("absent", timeout=0.01)
    with pytest.raises(shoal.InvalidError, match="what"):
        registry.predictor("model", ">=what")
    with pytest.raises(TypeError, match="a function or a Pool"):
        registry.register("model", "1", None)
    seen = []
    server = registry.register("model", "1", seen.append)
    with pytest.raises(TypeError, match="stays with its process"):
        pickle.dumps(server)
    with pytest.raises(shoal.LimitError, match="at most 16 inputs"):
        registry.predictor("model")(*range(17))
    with pytest.raises(shoal.TimeoutError):
        registry.predictor("model")(1, timeout=0.01)
    server.serve(0)
    assert (seen, dom.stats().tensors) == ([], 0)


@pytest.mark.parametrize("wait", ["serve", "call", "resolve"])
@pytest.mark.parametrize("end", ["ctrl-c", "close"])
def test_waits_let_threads_run_and_can_be_ended(dom, registry, wait, end):
    waits = {
        "serve": registry.register("idle", "1", print).serve,
        "call": registry.predictor("absent", wait_for_server=True),
        "resolve": lambda: registry.resolve("absent"),
    }

    def interrupt():
        time.sleep(0.05)
        dom.close() if end == "close" else os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    with pytest.raises(shoal.ClosedError if end == "close" else KeyboardInterrupt):
        thread.start()
        waits[wait]()
    thread.join()


def close_in_a_predictor(order):
    def predict(x):
        for name in order:
            handles.pop(name).close()
        return x

    dom = shoal.open(capacity="64M")
    registry = dom.registry("models", servers=2, requests=2)
    server, predictor = registry.register("m", "1", predict), registry.predictor("m")
    handles = dict(enumerate([dom, registry, server, predictor, predictor.submit(np.ones(3))]))
    del dom, registry, predictor
    with pytest.raises(shoal.ClosedError):
        server.serve(0)
    assert not handles


def test_any_order_of_closing_even_inside_a_predictor():
    for order in itertools.permutations(range(5)):
        close_in_a_predictor(order)
