"""In every service, an awkward array gives the right values or an error of Shoal's own."""

import threading

import numpy as np
import pytest

import shoal

PLAIN = np.arange(1, 7, dtype="float32").reshape(2, 3)


def released(dom):
    with dom.tensor(PLAIN) as tensor:
        return tensor


def closed(dom):
    with dom.variable("closed", PLAIN) as variable:
        return variable


def unaligned(_):
    return np.frombuffer(bytearray(b"\0" + PLAIN.tobytes()), "float32", offset=1).reshape(2, 3)


ARRAYS = {
    "reversed": lambda _: PLAIN.copy()[::-1, ::-1],
    "fortran": lambda _: np.asfortranarray(PLAIN),
    "broadcast": lambda _: np.broadcast_to(np.float32(7), (2, 3)),
    "unaligned": unaligned,
    "float64": lambda _: PLAIN.astype("float64"),
    "big-endian": lambda _: PLAIN.astype(">f4"),
    "complex": lambda _: PLAIN.astype("complex64"),
    "empty": lambda _: np.zeros((0, 3), "float32"),
    "released": released,
    "closed": closed,
}


def ring(dom, array, _):
    dom.ring("r").send(array)
    return dom.ring("r").recv(0)


def rendezvous(dom, array, _):
    dom.rendezvous("r").send("k", array)
    return dom.rendezvous("r").recv("k", 0)


def group(dom, array, _):
    dom.group("g", 0, 1).allreduce(array)
    return array


def new_variable(dom, array, _):
    return dom.variable("v", array).numpy()


def gradient(dom, array, _):
    variable = dom.variable("v", 0.0, shape=(2, 3), dtype="float32", optimizer=shoal.SGD(lr=1))
    variable.apply_gradient(array)
    return -variable.numpy()


def table(dom, array, _):
    rows = dom.hash_table("t", 3, initializer=shoal.init.Zeros(), optimizer=shoal.SGD(lr=1))
    keys = np.arange(array.shape[0])
    rows.apply_gradients(keys, array)
    return -rows.lookup(keys)


def checkpoint(dom, array, folder):
    dom.save(folder, 1, tensors={"x": array}).wait()
    return dom.restore(folder).tensors["x"]


def executor(dom, array, _):
    graph, stages = shoal.Graph(), dom.executor("e")
    graph.add_node("n", "same", inputs="x", outputs="y")
    pool = stages.create_pool("p", graph, wait_for_workers=True)
    run = pool.submit({"x": array})
    thread = threading.Thread(target=stages.serve, args=({"same": lambda x: x},))
    thread.start()
    try:
        return run.result(60)["y"]
    finally:
        stages.shutdown()
        thread.join()


def registry(dom, array, _):
    server = dom.registry("r").register("same", "1.0.0", lambda x: x)
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        return dom.registry("r").predictor("same")(array)
    finally:
        server.unregister()
        thread.join()


# What each refuses, beside what all do.
REFUSED = {
    ring: ["big-endian"],
    rendezvous: ["big-endian"],
    group: ["big-endian", "reversed", "fortran", "broadcast", "unaligned"],
    new_variable: ["big-endian"],
    gradient: ["empty"],
    table: [],
    checkpoint: ["big-endian"],
    executor: ["big-endian"],
    registry: ["big-endian"],
}
ERRORS = {"complex": shoal.DtypeError, "released": shoal.StaleError, "closed": shoal.ClosedError}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("service", REFUSED)
def test_it_works_or_is_refused(dom, tmp_path, service, kind):
    array = ARRAYS[kind](dom)
    if kind in ERRORS or kind in REFUSED[service]:
        with pytest.raises(ERRORS.get(kind, shoal.Error)):
            service(dom, array, tmp_path)
    else:
        expected = array.copy()
        assert np.array_equal(service(dom, array, tmp_path), expected)
