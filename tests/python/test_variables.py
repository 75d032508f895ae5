import copy
import multiprocessing
import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest

import shoal
from shoal import init, partition

CUTS = [
    None,
    partition.Fixed(3),
    partition.Fixed(3, by_mod=True),
    partition.Fixed(2, axis=1),
    partition.AxisSize(48),
    partition.MinMax(2, bytes=16),
]
OPTIMIZERS = [
    shoal.SGD(0),
    shoal.Momentum(0.5, 0, nesterov=True),
    shoal.Adagrad(0.5, initial_accumulator=0, epsilon=1e-10),
    shoal.AdagradDecay(decay_steps=7, decay_rate=0.5),
    shoal.Adam(beta1=0, atomic=True),
    shoal.AdamAsync(rmsprop=True),
    shoal.AdamW(weight_decay=0),
    shoal.Ftrl(l1=1, learning_rate_power=0),
    shoal.GroupFtrl(l2=2),
]


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (init.Zeros(), 0, 0),
        (init.Ones(), 1, 0),
        (init.Constant(-2.5), -2.5, 0),
        (init.Uniform(-4, 0), -2, 4 / 12**0.5),
        (init.Normal(3, 0.5), 3, 0.5),
        (init.Normal(3, 0), 3, 0),
        (init.TruncatedNormal(), 0, 0.88),
        (init.VarianceScaling(2, fan="out", distribution="normal"), 0, (2 / 100) ** 0.5),
        (init.GlorotUniform(), 0, (2 / 500) ** 0.5),
        (init.GlorotNormal(), 0, (2 / 500) ** 0.5),
        (init.UnitScaling(2), 0, 2 / 400**0.5),
    ],
    ids=repr,
)
def test_initializers(dom, initializer, mean, deviation):
    with shoal.scope("s", initializer=initializer) as scope:
        values = dom.variable("v", shape=(400, 100)).numpy()
    assert scope.initializer == initializer
    assert values.mean() == pytest.approx(mean, abs=deviation / 30)
    assert values.std() == pytest.approx(deviation, rel=0.03)


def test_values_follow_the_seed_and_not_the_shards(dom):
    def draw(seed, cut):
        with shoal.scope("s", initializer=init.Initializer(seed=seed)):
            values = dom.variable("v", shape=(7, 4), initializer=init.Normal(), partitioner=cut)
        dom.delete("s/v")
        return values.read().tolist()

    assert draw(1, None) == draw(1, partition.Fixed(3)) != draw(2, None)


@pytest.mark.parametrize("cut", CUTS, ids=repr)
def test_shards(dom, cut):
    model, calls = np.arange(28, dtype="float32").reshape(7, 4), []
    variable = dom.variable(
        "v", shape=(7, 4), initializer=lambda: calls.append(1) or model, partitioner=cut
    )
    assert calls == [1] and variable.read().tolist() == model.tolist()
    variable.scatter([[6], [0]], [[[1, 2, 3, 4]], [[5, 6, 7, 8]]])
    variable.scatter_add([2, 2], 0.5)
    variable.write([9, 9, 9], first=15)
    model[[6, 0]], model[2], model.flat[15:18] = [[1, 2, 3, 4], [5, 6, 7, 8]], model[2] + 1, 9
    assert variable.gather(np.int32([6, 2, 3])).tolist() == model[[6, 2, 3]].tolist()
    assert variable.read(5, 20).tolist() == model.ravel()[5:25].tolist()
    assert variable.gather([]).shape == (0, 4)

    shards = variable.shards()
    assert len(shards) == variable.info().shards and (len(shards) > 1) == bool(cut)
    for part, axis, first, stride in shards:
        indices = first + stride * np.arange(part.shape[axis])
        assert part.numpy().tolist() == model.take(indices, axis).tolist()
        part[...] = -1
    assert (variable.read() == -1).all()
    if cut:
        with pytest.raises(shoal.MismatchError, match="shards"):
            np.asarray(variable)


def test_bad_arguments_change_nothing(dom):
    variable = dom.variable("v", np.zeros((3, 2), "int8"))
    for error, call in [
        (shoal.InvalidError, lambda: variable.scatter([0, 3], 1)),
        (shoal.DtypeError, lambda: variable.scatter([0.0], 1)),
        (shoal.DtypeError, lambda: variable.write(0.5)),
        (shoal.DtypeError, lambda: variable.write(300)),
        (shoal.ShapeError, lambda: variable.write(np.ones((2, 3), "int8"))),
        (shoal.ShapeError, lambda: variable.write([1, 1], first=5)),
        (shoal.DtypeError, lambda: variable.read(out=np.empty((3, 2)))),
        (shoal.InvalidError, lambda: variable.read(out=np.empty((2, 3), "int8").T)),
        (shoal.InvalidError, lambda: variable.apply_gradient(1)),
        (shoal.NotFoundError, lambda: variable.slot("m")),
        (shoal.MismatchError, lambda: dom.variable("v", optimizer=shoal.SGD())),
        (shoal.ShapeError, lambda: dom.variable("w", [1, 2, 3], shape=2, partitioner=CUTS[1])),
        (shoal.InvalidError, lambda: dom.variable("w", shape=1, optimizer=shoal.SGD(-1))),
        (shoal.InvalidError, lambda: init.Uniform(0, 0)),
        (TypeError, lambda: dom.variable("w", shape=1, optimizer="adam")),
        (TypeError, lambda: dom.variable("w", shape=1, initializer=init.Zeros)),
    ]:
        with pytest.raises(error):
            call()
    assert not variable.read().any() and [info.name for info in dom.variables()] == ["v"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda o: type(o).__name__)
def test_optimizers_are_described_as_given(dom, optimizer):
    assert dom.variable("v", shape=2, optimizer=optimizer).info().optimizer == optimizer
    assert dom.hash_table("t", 2, optimizer=optimizer).info().optimizer == optimizer


def check_slot(slot):
    assert slot.read().tolist() == [[1, 1], [3.5, 3.5]]


def test_updates_and_slots(dom, start, context):
    variable = dom.variable("v", 0.0, shape=(2, 2), optimizer=shoal.Momentum(1, 0.5))
    variable.apply_gradient(np.ones((2, 2)))
    variable.set_learning_rate(2)
    variable.apply_gradients([1, 1], [[1, 1], [2, 2]])
    assert variable.read().tolist() == [[-1, -1], [-8, -8]]
    info = variable.info()
    assert (info.updates, info.slots, info.optimizer.lr) == (2, ("momentum",), 2)
    start(check_slot, variable.slot("momentum"), context=context).join()


def descend(variable):
    for _ in range(2000):
        variable.apply_gradient(-1)


def test_atomic_updates_are_never_lost(dom, start):
    variable = dom.variable("v", 0.0, shape=4096, optimizer=shoal.SGD(1, atomic=True))
    for child in [start(descend, variable) for _ in range(3)]:
        child.join()
    assert (variable.read() == 6000).all()


def test_a_stuck_creator_times_out_and_a_dead_one_is_replaced(dom, start):
    began = multiprocessing.get_context("fork").Event()
    child = start(
        lambda: dom.variable("v", shape=1, initializer=lambda: began.set() or time.sleep(99))
    )
    assert began.wait(60)
    with pytest.raises(TimeoutError):
        dom.variable("v", [1.0], timeout=0.01)
    os.kill(child.pid, signal.SIGKILL)
    assert dom.variable("v", [2.0])[0] == 2


def test_versions(dom, start):
    variable = dom.variable("v", [1, 2, 3], partitioner=partition.Fixed(2))
    with pytest.raises(shoal.Empty):
        variable.latest(timeout=0)
    assert variable.publish() == 1
    first = variable.latest()
    start(lambda: (variable.write(7), variable.publish()))
    second = variable.latest(after=first.number, timeout=60)
    assert (first.tensor.numpy().tolist(), second.tensor.numpy().tolist()) == ([1, 2, 3], [7] * 3)
    assert second.number == variable.info().version == 2


def test_scopes(dom):
    with shoal.scope("model", dtype="float16", initializer=init.Ones()) as model:
        for _ in range(2):
            with shoal.scope("layer", unique=True):
                assert dom.variable("w", shape=2).read().tolist() == [1, 1]
        assert dom.variable("given", shape=1, initializer=lambda: 5)[0] == 5
        assert dom.hash_table("t", 2).name == "model/t"
        thread = threading.Thread(target=lambda: dom.variable("modest", shape=1))
        thread.start()
        thread.join()
    assert [(info.name, info.dtype) for info in dom.variables("model")] == [
        (f"model/{name}", "float16") for name in ("given", "layer/w", "layer_1/w")
    ]
    assert dom.variables()[-1].name == "modest" and len(dom.hash_tables("model")) == 1

    with shoal.scope("elsewhere"), shoal.scope(pickle.loads(pickle.dumps(model)), mode="join"):
        with shoal.scope("layer", unique=True):
            joined = dom.variable("w")
            with pytest.raises(shoal.NotFoundError):
                dom.variable("b", shape=1)
            assert dom.variable("b", shape=1, mode="create_or_join").dtype == "float16"
        assert pickle.loads(pickle.dumps(joined)).name == "model/layer/w"
    with pytest.raises(shoal.ExistsError), shoal.scope("model", mode="create"):
        dom.variable("given", shape=1)
    with pytest.raises(shoal.LimitError), shoal.scope("x" * 256):
        pass
    assert shoal.current_scope() == shoal.Scope()


def negate(view):
    np.negative(view, out=view)


def test_views_pickle_by_reference(dom, start, context):
    variable = dom.variable("v", np.arange(6).reshape(2, 3))
    start(negate, variable[::-1, 1:].T, context=context).join()
    assert variable.read().tolist() == [[0, -1, -2], [3, -4, -5]]


def test_copies_of_views_are_plain_values(dom):
    view, ring = dom.variable("v", [1, 2]).numpy(), dom.ring("r")
    ring.send({"view": view})
    pickled = [pickle.dumps(x) for x in (view + 0, view.copy(), view[[0, 1]], copy.deepcopy(view))]
    view += 1
    assert [x.tolist() for x in (ring.recv()["view"], *map(pickle.loads, pickled))] == [[1, 2]] * 5
    assert type(view.sum()) is np.int64 and type(view * 2) is np.ndarray
    as_numpy_1_asks = view.__array_wrap__
    assert type(as_numpy_1_asks(np.array(5))) is np.int64 and as_numpy_1_asks(view) is view
    assert np.shares_memory(pickle.loads(pickle.dumps(view)), view)


def test_augmented_assignment_writes_to_the_variable(dom):
    handle = variable = dom.variable("v", [[1.0, 2.0]])
    handle += np.array([5.0, 6.0])
    handle -= 2
    handle *= dom.tensor(np.array([3.0]))
    handle /= [1, 2]
    assert handle is variable and dom.variable("v").numpy().tolist() == [[12, 9]]
    assert (variable.ndim, variable.size) == (2, 2)
