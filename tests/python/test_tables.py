import numpy as np
import pytest

import shoal
from shoal import admit, init


def test_lookup_and_update(dom):
    table = dom.hash_table("emb", dim=16, optimizer=shoal.Adagrad(lr=0.1))
    keys = np.array([[-(2**63), 2**63 - 1], [0, 0]])
    before = table.lookup(keys)
    assert (before.shape, before.dtype, len(table)) == ((2, 2, 16), np.float32, 3)
    assert (
        0 in table and 1 not in table and table.contains([1, 2**63 - 1]).tolist() == [False, True]
    )
    table.apply_gradients(keys, np.ones((2, 2, 16)))
    moved = np.array([[1 / 1.1**0.5] * 2, [2 / 4.1**0.5] * 2])[..., None]
    assert np.allclose(table.lookup(keys), before - 0.1 * moved, atol=1e-6)
    assert np.allclose(table.slot("accumulator").lookup(0), 4.1)
    assert (table.lookup(np.uint64(2**63)) == table.lookup(keys.T)[0, 0]).all()
    assert table.lookup([]).shape == (0, 16)
    out = dom.empty((1, 16))
    assert table.lookup([5], read_only=True, out=out) is out and len(table) == 3


def test_bad_arguments_change_nothing(dom):
    table = dom.hash_table("t", 2, optimizer=shoal.SGD())
    for error, call in [
        (shoal.DtypeError, lambda: table.lookup([1.5])),
        (shoal.DtypeError, lambda: table.lookup([2**64])),
        (shoal.DtypeError, lambda: table.lookup([1], counts=[-1])),
        (shoal.DtypeError, lambda: table.lookup([1], out=np.empty((1, 2)))),
        (shoal.ShapeError, lambda: table.lookup([1, 2], counts=[1])),
        (shoal.ShapeError, lambda: table.apply_gradients([1, 2, 3], np.ones((2, 3)))),
        (shoal.ShapeError, lambda: table.pool([1, 2])),
        (shoal.InvalidError, lambda: table.pool([1, 2], [0, 3])),
        (shoal.InvalidError, lambda: table.pool([1], [0], combiner="max")),
        (shoal.InvalidError, lambda: table.scatter([1], 1, "xor")),
        (shoal.InvalidError, lambda: next(table.batches(0))),
        (shoal.ShapeError, lambda: dom.hash_table("t", 3)),
        (shoal.KindError, lambda: dom.variable("t")),
        (shoal.DtypeError, lambda: dom.hash_table("u", 3, dtype="int32")),
    ]:
        with pytest.raises(error):
            call()
    assert len(table) == 0
    dom.delete("t")
    with pytest.raises(shoal.NotFoundError):
        table.lookup([1])
    table.close()
    with pytest.raises(shoal.ClosedError):
        len(table)


def test_scatter_snapshot_and_erase(dom):
    table = dom.hash_table("t", (2, 1), dtype="bfloat16", initializer=init.Ones())
    assert [part.shape for part in table.snapshot()] == [(0,), (0, 2, 1)]
    keys = np.arange(100)
    table.scatter(keys, np.broadcast_to(keys[:, None, None], (100, 2, 1)))
    for op, operand in ("add", 3), ("subtract", 1), ("multiply", 4), ("divide", 2):
        table.scatter(keys, operand, op)
    assert table.erase([0, 0, 1000]) == 1
    found, rows = table.snapshot()
    assert sorted(found) == sorted(table.keys()) == list(range(1, 100))
    assert (rows[:, 1, 0] == (found + 2) * 2).all()
    assert [len(keys) for keys, _ in table.batches(40)] == [40, 40, 19]
    table.clear()
    assert len(table) == 0 and (table.lookup(5) == 1).all()


@pytest.mark.parametrize(
    ("admission", "present"),
    [
        (admit.All(), [1, 2, 3]),
        (admit.Exact(3), [2, 3]),
        (admit.Bloom(3, expected_keys=1000), [2, 3]),
        (admit.Unlisted([2]), [1, 3]),
        (admit.Nothing(), []),
    ],
    ids=repr,
)
def test_admission(dom, admission, present):
    table = dom.hash_table("t", 1, admission=admission, default_value=-7, initializer=init.Ones())
    table.lookup([1, 2, 3], counts=[1, 2, 3])
    rows = table.lookup([1, 2, 3])
    assert sorted(table.keys()) == present and type(table.info().admission) is type(admission)
    assert rows.ravel().tolist() == [1 if key in present else -7 for key in (1, 2, 3)]


def test_eviction(dom):
    table = dom.hash_table("t", 2, steps_to_live=5, initializer=init.Ones())
    table.lookup([1, 2, 3], step=1)
    table.lookup([2, 3], step=4)
    assert (table.evict(step=6), table.evict(step=7)) == (0, 1)
    table.scatter([2], 0.1)
    assert table.evict(l2_threshold=0.5) == 1 and table.keys().tolist() == [3]


@pytest.mark.parametrize(
    ("combiner", "tiles", "pooled", "rows"),
    [
        ("sum", None, [11, 0, 6], [-2, -2, -2 + 3]),
        ("mean", None, [11 / 7, 0, 3], [1 - 3 / 7, 2 - 4 / 7, 2]),
        ("sqrtn", None, [11 / 5, 0, 3], [1 - 3 / 5, 2 - 4 / 5, 2]),
        ("tile", 2, [3, 8, 0, 0, 6, 0], [-2, -2, -2 + 3]),
    ],
)
def test_pooling(dom, combiner, tiles, pooled, rows):
    table = dom.hash_table("t", 1, optimizer=shoal.SGD(1))
    table.scatter([1, 2, 3], [[1], [2], [3]])
    assert table.pool([[1, 2], [3, 3]]).tolist() == [[1.5], [3]]
    options = {"weights": [3, 4, 2], "combiner": combiner, "tiles": tiles}
    result = table.pool([1, 2, 3], [0, 2, 2], **options)
    assert result.ravel().tolist() == pytest.approx(pooled)
    table.apply_pooled([1, 2, 3], [0, 2, 2], np.ones_like(result), **options)
    assert table.lookup([1, 2, 3]).ravel().tolist() == pytest.approx(rows)


def use(table, slot, child):
    table.apply_gradients([1], 1)
    slot.scatter([1], 1, "add")
    child.lookup([9])


def test_slots_and_children_go_to_other_processes(dom, start, context):
    table = dom.hash_table("t", 2, initializer=init.Zeros(), optimizer=shoal.SGD(1))
    table.slot("seen")
    slot = table.slot("seen", (), initializer=init.Constant(5), mode="create")
    dom.close()
    child = table.child("c")
    table.set_learning_rate(3)
    start(use, table, slot, child, context=context).join()
    assert (table.lookup(1).tolist(), slot.lookup(1).tolist()) == ([-3, -3], 6)
    assert table.info().slots == ("seen", "seen_1")
    assert (child.name, child.keys().tolist()) == ("t/c", [9])
