import inspect
import os
import pickle
import queue
import signal

import numpy as np
import pytest

import shoal


def test_modes():
    with pytest.raises(shoal.NotFoundError, match="modes"):
        shoal.open("modes", mode="join")
    with shoal.open("modes", mode="create") as first:
        with pytest.raises(shoal.ExistsError):
            shoal.open("modes", mode="create")
        with shoal.open("modes") as second:
            assert second.peer == first.peer
            tensor = second.empty(4)
            address = tensor.address
            first.ring("r").send(tensor)
        assert first.ring("r").recv(0).address == address
    shoal.open("modes", mode="create").close()
    with pytest.raises(shoal.InvalidError, match="'create_or_join', 'create', 'join'"):
        shoal.open("modes", mode="r")


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shoal.open("./job", capacity="64M") as dom:
        monkeypatch.chdir("/")
        assert pickle.loads(pickle.dumps(dom)).peer == dom.peer
        assert (tmp_path / "job").exists()
    assert not (tmp_path / "job").exists()


@pytest.mark.parametrize("size", [3 << 29, "1.5G", "1536 MiB", "1572864kb", "1610612736"])
def test_sizes(size):
    with shoal.open(capacity=size) as dom:
        assert dom.stats().capacity == 3 << 29


@pytest.mark.parametrize("size", ["", "lots", "-1G", "1X", -1, 2**64])
def test_bad_sizes(size):
    with pytest.raises(shoal.InvalidError):
        shoal.open(capacity=size)


def test_a_full_domain():
    with shoal.open(capacity="16M") as dom:
        with pytest.raises(MemoryError) as caught:
            dom.empty(32 << 20, "uint8")
        assert isinstance(caught.value, shoal.NoMemoryError)
        dom.reserve("4M")
        assert dom.stats().used_bytes >= 4 << 20
        dom.trim()
        assert dom.stats().used_bytes < 4 << 20


def test_names(dom):
    name = os.fsdecode(b"caf\xc3\xa9 \xff%s")
    ring = dom.ring(name)
    with pytest.raises(shoal.KindError, match="café"):
        dom.rendezvous(name)
    dom.delete(name)
    with pytest.raises(shoal.NotFoundError):
        ring.recv(1)
    with pytest.raises(ValueError):
        dom.ring("a\0b")
    with pytest.raises(TypeError):
        dom.ring(7)
    with pytest.raises(shoal.Error):
        dom.ring("n" * 256)


def test_timeouts(dom):
    ring = dom.ring("r", capacity=2)
    with pytest.raises(queue.Empty):
        ring.recv(timeout=0)
    for timeout in 0, 1e-12, 0.25:
        with pytest.raises(TimeoutError) as caught:
            ring.recv(timeout)
        assert isinstance(caught.value, shoal.Error)
    assert "'r'" in str(caught.value)
    for timeout in -1, float("nan"):
        with pytest.raises(shoal.InvalidError, match="timeout"):
            ring.recv(timeout)
    ring.send(1, float("inf"))
    ring.send(2)
    with pytest.raises(queue.Full):
        ring.send(3, 0)


def test_bad_calls(dom):
    ring = dom.ring("r")
    for call, message in [
        (lambda: ring.send(), "missing its argument 'value'"),
        (lambda: ring.send(1, 2, 3), "at most 2"),
        (lambda: ring.send(1, value=1), "multiple values"),
        (lambda: ring.send(1, shared=True), "unexpected keyword"),
        (lambda: dom.ring("s", capacity="big"), "capacity must be an integer"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_variables(dom):
    weights = dom.variable("fc/w", 0.5, shape=(2, 3))
    assert (weights.shape, weights.dtype) == ((2, 3), "float32")
    weights[1] = 2
    np.asarray(dom.variable("fc/w", initializer=pytest.fail))[0, 0] = 7
    assert np.from_dlpack(weights).tolist() == [[7, 0.5, 0.5], [2, 2, 2]]
    assert dom.variable("step", 3)[()] == 3
    assert dom.variable("t", np.arange(6).reshape(2, 3).T)[2].tolist() == [2, 5]
    assert dom.variable("i", shape=2, dtype="int8", initializer=lambda: [1, 2])[1] == 2
    with pytest.raises(shoal.ShapeError):
        dom.variable("fc/w", shape=(3, 2))
    with pytest.raises(shoal.DtypeError):
        dom.variable("fc/w", dtype=np.int32)


def test_a_failed_initializer_creates_nothing(dom):
    with pytest.raises(ZeroDivisionError):
        dom.variable("v", shape=2, initializer=lambda: 1 / 0)
    with pytest.raises(shoal.ShapeError, match=r"\(3,\) into \(2,\)"):
        dom.variable("v", [1, 2, 3], shape=2)
    with pytest.raises(shoal.NotFoundError):
        dom.variable("v", mode="join")


def test_shared_lists(dom):
    items = [b"", b"a\0b", b"\xff" * 1000, "café".encode()]
    shared = dom.shared_list("index", [*items[:3], "café"])
    assert list(shared) == list(dom.shared_list("index")) == items
    assert (len(shared), shared[-1], shared[::-2]) == (4, items[-1], items[::-2])
    assert shared[np.int64(1)] == items[1]
    assert len(pickle.dumps(shared)) < 500
    assert list(dom.shared_list("none", [])) == []
    for index in 4, -5:
        with pytest.raises(IndexError):
            shared[index]
    for other in items[::-1], items[1:]:
        with pytest.raises(shoal.MismatchError):
            dom.shared_list("index", other)
    with pytest.raises(TypeError, match="list"):
        dom.shared_list("text", "abc")
    dom.variable("v", shape=8)
    with pytest.raises(shoal.KindError):
        dom.shared_list("v")


def test_peers_and_objects(dom, start):
    ring, table = dom.ring("b"), dom.hash_table("a", 2)
    dom.rendezvous("c").send("key", dom.empty(1 << 20, "uint8"))
    child = start(lambda: (ring.send(dom.peer), signal.pause()))
    peer = ring.recv(100)
    assert {each.peer: each.pid for each in dom.peers()} == {dom.peer: os.getpid(), peer: child.pid}
    child.kill()
    child.join()
    assert [each.pid for each in dom.peers()] == [os.getpid()]
    objects = dom.objects()
    assert [each.name for each in objects] == [table.name, "b", "c"]
    assert objects[2].kind == "rendezvous" and objects[2].bytes > 1 << 20


def test_errors_go_by_their_public_names():
    assert repr(shoal.Error) + repr(shoal.Full) == "<class 'shoal.Error'><class 'shoal.Full'>"


def test_everything_public_has_a_docstring():
    for name in set(shoal.__all__) - {"__version__"}:
        public = getattr(shoal, name)
        assert public.__doc__, name
        if inspect.isclass(public) and not issubclass(public, BaseException):
            for method, function in inspect.getmembers(public, inspect.isroutine):
                assert method.startswith("_") or function.__doc__, f"{name}.{method}"
