import copy
import io
import pickle

import pytest
import torch
import torch.distributed as dist
from ranks import run_ranks
from torch import nn, optim
from torch.testing import assert_close

import shoal
from shoal.torch import Embedding, EmbeddingBag, FusedOptimizer

KEYS, DIM = 12, 5
ALL = torch.arange(KEYS)
ADAGRAD = shoal.Adagrad(0.1, initial_accumulator=0, epsilon=1e-10)

# The table of docs/optimizers.md. The first item says whether a step may leave rows out.
EQUIVALENTS = {
    "sgd": (True, shoal.SGD(0.1), optim.SGD, {}),
    "momentum": (False, shoal.Momentum(0.1, 0.8), optim.SGD, {"momentum": 0.8}),
    "nesterov": (
        False,
        shoal.Momentum(0.1, nesterov=True),
        optim.SGD,
        {"momentum": 0.9, "nesterov": True},
    ),
    "adagrad": (True, ADAGRAD, optim.Adagrad, {}),
    "sparse_adam": (True, shoal.Adam(0.1, epsilon=0.01), optim.SparseAdam, {"eps": 0.01}),
    "adam": (False, shoal.AdamW(0.1, weight_decay=0, epsilon=0.01), optim.Adam, {"eps": 0.01}),
    "adamw": (False, shoal.AdamW(0.1, epsilon=0.01), optim.AdamW, {"eps": 0.01}),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)
    torch.set_num_threads(1)


def twin(dom, theirs, optimizer=ADAGRAD, name="t", **options):
    kind = EmbeddingBag if isinstance(theirs, nn.EmbeddingBag) else Embedding
    ours = kind(dom.hash_table(name, DIM, optimizer=optimizer), **options)
    ours.load_state_dict(theirs.state_dict())
    return ours


def weight(module):
    return torch.from_numpy(module.table.lookup(ALL, read_only=True))


def assert_near(ours, theirs):
    assert_close(ours, theirs, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", EQUIVALENTS)
def test_optimizers_follow_torch_under_a_scheduler(dom, name):
    lazy, fused, kind, options = EQUIVALENTS[name]
    theirs = nn.Embedding(KEYS, DIM, sparse=lazy)
    ours = twin(dom, theirs, fused)
    dense = dom.variable("v", theirs.weight, optimizer=fused)
    optimizers = FusedOptimizer(ours), kind(theirs.parameters(), lr=0.1, **options)
    schedulers = [optim.lr_scheduler.CosineAnnealingLR(each, 30) for each in optimizers]
    for _ in range(30):
        batches = [torch.randint(KEYS, (2, 3)), torch.randint(KEYS, (4,)) if lazy else ALL]
        dense.set_learning_rate(schedulers[1].get_last_lr()[0])
        for module, optimizer, scheduler in zip(
            (ours, theirs), optimizers, schedulers, strict=True
        ):
            module(ALL).sum().backward()
            optimizer.zero_grad()
            for batch in batches:
                module(batch).sin().sum().backward()
            optimizer.step()
            scheduler.step()
        if lazy:
            dense.apply_gradients(theirs.weight.grad._indices()[0], theirs.weight.grad._values())
        else:
            dense.apply_gradient(theirs.weight.grad)
    assert_near(weight(ours), theirs.weight)
    assert_near(dense.torch(), theirs.weight)


@pytest.mark.parametrize("padding_idx", [None, 3])
def test_one_backward_pass_is_one_update(dom, padding_idx):
    theirs = nn.Embedding(KEYS, DIM, padding_idx)
    ours = twin(dom, theirs, padding_idx=padding_idx)
    bag = EmbeddingBag(dom.hash_table("t"), padding_idx=padding_idx)
    optimizer = optim.Adagrad(theirs.parameters(), 0.1)
    for _ in range(5):
        a, b = torch.randint(KEYS, (4, 3)), torch.randint(KEYS, (3, 4), dtype=torch.int32).T
        loss = (ours(a).relu_() * ours(b)).sum() + bag(a).sin().sum() + ours(a[0, 0]).sum()
        pooled = nn.functional.embedding_bag(a, theirs.weight, padding_idx=padding_idx)
        expected = (
            (theirs(a).relu_() * theirs(b)).sum() + pooled.sin().sum() + theirs(a[0, 0]).sum()
        )
        assert_near(loss, expected)
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        a.zero_()
        loss.backward()
    assert_near(weight(ours), theirs.weight)


@pytest.mark.parametrize("uses", [1, 2])
@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": 2}, {"include_last_offset": True}], ids=str
)
@pytest.mark.parametrize("how", ["sum", "mean", "max", "fixed weights", "learnt weights"])
def test_bags_follow_torch(dom, how, options, uses):
    options = {**options, "mode": "sum" if "weights" in how else how}
    theirs = nn.EmbeddingBag(KEYS, DIM, **options)
    ours = twin(dom, theirs, shoal.SGD(0.1), **options)
    keys = torch.tensor([2, 2, 5, 1, 5, 2, 7, 11, 0])
    offsets = torch.tensor([0, 2, 2, 6, 9, 9])
    weights, results = torch.rand(9), []
    for module in ours, theirs:
        own = weights.clone().requires_grad_("learnt" in how) if "weights" in how else None
        pooled = [module(keys, offsets, own)]
        if uses == 2:
            pooled.append(module(keys.view(3, 3), None, None if own is None else own.view(3, 3)))
        torch.cat(pooled).sin().sum().backward()
        results.append((pooled, own.grad if "learnt" in how else 0))
    assert_near(*results)
    assert_near(weight(ours), theirs.weight - 0.1 * theirs.weight.grad)


def test_large_batches_follow_torch_on_its_threads(script):
    """In a process of its own, since one that has started OpenMP's threads should not fork."""
    script("""
        import os, torch, shoal, shoal.torch

        torch.set_num_threads(1)
        table = shoal.open().hash_table("t", 5, optimizer=shoal.SGD(0.1))
        ours, theirs = shoal.torch.Embedding(table), torch.nn.Embedding(9000, 5)
        ours.load_state_dict(theirs.state_dict())
        keys = torch.randint(9000, (6000,))
        theirs(keys).sin().sum().backward()

        torch.set_num_threads(3)
        threads = len(os.listdir("/proc/self/task"))
        rows = ours(keys)
        assert len(os.listdir("/proc/self/task")) == threads + 2
        rows.sin().sum().backward()
        torch.testing.assert_close(ours(torch.arange(9000)), theirs.weight - theirs.weight.grad / 10)
    """)


def test_a_forked_child_keeps_to_its_own_thread(script):
    """GNU's OpenMP would wait for the parent's threads for ever, and LLVM's start new ones."""
    script("""
        import os, signal, torch, shoal, shoal.torch

        torch.set_num_threads(2)
        embedding = shoal.torch.Embedding(shoal.open().hash_table("t", 2))
        keys = torch.arange(3000)
        rows = embedding(keys).detach().numpy()
        if not os.fork():
            signal.alarm(60)
            same = (embedding(keys).detach().numpy() == rows).all()
            os._exit(0 if same and len(os.listdir("/proc/self/task")) == 1 else 1)
        assert os.wait()[1] == 0
    """)


def test_bad_input(dom):
    table = dom.hash_table("t", DIM)
    bag, keys = EmbeddingBag(table), torch.tensor([1, 2])
    for error, call in [
        (TypeError, lambda: Embedding(10)),
        (shoal.DtypeError, lambda: Embedding(table)(torch.ones(2))),
        (shoal.InvalidError, lambda: EmbeddingBag(table, mode="min")),
        (shoal.ShapeError, lambda: bag(keys)),
        (shoal.InvalidError, lambda: bag(keys, torch.tensor([0, 3]))),
        (
            shoal.InvalidError,
            lambda: EmbeddingBag(table, padding_idx=0)(keys, torch.tensor([0, 3])),
        ),
        (shoal.InvalidError, lambda: bag(keys[None], None, torch.ones(1, 2))),
        (shoal.InvalidError, lambda: FusedOptimizer(bag)),
        (RuntimeError, lambda: bag.load_state_dict({"weight": torch.ones(3, DIM + 1)})),
        (RuntimeError, lambda: bag.load_state_dict({"rows": torch.ones(3, DIM)})),
    ]:
        with pytest.raises(error):
            call()
    assert len(table) == 0
    assert Embedding(table)(keys[:0]).shape == bag(keys[:0], keys[:0]).shape == (0, DIM)


def test_what_does_not_train(dom):
    ours = twin(dom, nn.Embedding(KEYS, DIM))
    model, before = nn.Sequential(ours, nn.Linear(DIM, 1)), weight(ours)

    model.eval()(torch.tensor([1, 2**40])).sum().backward()
    assert len(ours.table) == KEYS and not ours(torch.tensor(-5)).any()
    torch.autograd.grad(model.train()(ALL).sum(), model[1].weight)
    doomed = torch.ones(1, requires_grad=True).clone()
    doomed.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (doomed.sum() + model(ALL).sum()).backward()
    assert not model.requires_grad_(False)(ALL).requires_grad
    assert ours.table.info().updates == 0

    model.requires_grad_()(ALL[:1]).sum().backward()
    assert (weight(ours) != before).any(1).tolist() == [True] + [False] * (KEYS - 1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_to(dom, dtype):
    ours = twin(dom, nn.Embedding(KEYS, DIM), shoal.SGD(1))
    before = weight(ours)
    rows = nn.Sequential(ours).to("cpu", dtype)(ALL)
    assert_close(rows, before.to(dtype))
    rows.sum().backward()
    assert_close(weight(ours), before - 1)
    assert ours.to("meta")(ALL).is_meta


@pytest.mark.full
def test_compile(dom):
    ours = twin(dom, nn.Embedding(KEYS, DIM), shoal.SGD(1))
    before, model = weight(ours), torch.compile(nn.Sequential(ours, nn.Tanh()), backend="aot_eager")
    model(ALL).sum().backward()
    assert_near(weight(ours), before - (1 - before.tanh() ** 2))


def test_state_dicts_resume_exactly(dom):
    def make(name):
        model = nn.Sequential(Embedding(dom.hash_table(name, DIM, optimizer=shoal.Adam(0.1))))
        return model, FusedOptimizer(model)

    def train(model, optimizer):
        for _ in range(3):
            model(ALL * -(2**50)).sin().sum().backward()
            optimizer.step()

    first, second = make("a"), make("b")
    first[1].param_groups[0]["lr"] = 0.3
    train(*first)
    torch.save([part.state_dict() for part in first], file := io.BytesIO())
    second[0](torch.tensor([77]))
    for part, state in zip(second, torch.load(io.BytesIO(file.getvalue())), strict=True):
        part.load_state_dict(state)
    train(*first)
    train(*second)
    assert list(first[0].state_dict()) == ["0.keys", "0.weight", "0.slots.m", "0.slots.v"]
    assert_close(second[0].state_dict(), first[0].state_dict(), rtol=0, atol=0)


def test_copies_use_the_same_table(dom):
    ours = twin(dom, nn.Embedding(KEYS, DIM), shoal.SGD(1))
    optimizer, before = FusedOptimizer(ours), weight(ours)
    copy.deepcopy(ours)(ALL).sum().backward()
    again, its_optimizer = pickle.loads(pickle.dumps((ours, optimizer)))
    again(ALL).sum().backward()
    assert_close(weight(ours), before - 1)
    its_optimizer.step()
    assert_close(weight(ours), before - 2)


def test_one_process_can_schedule_for_all(dom):
    ours = twin(dom, nn.Embedding(KEYS, DIM))
    optimizer = FusedOptimizer(ours)
    ours.table.set_learning_rate(0.5)
    optimizer.step()
    assert ours.table.info().optimizer.lr == 0.5
    FusedOptimizer(ours, lr=0.1).step()
    assert ours.table.info().optimizer.lr == 0.1


def test_a_rate_may_start_at_zero_and_is_among_the_defaults(dom):
    ours = twin(dom, nn.Embedding(KEYS, DIM), shoal.SGD(1))
    optimizer, before = FusedOptimizer(ours), weight(ours)
    assert optimizer.defaults["lr"] == 1
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: step)
    for moved in 0, 1:
        ours(ALL).sum().backward()
        optimizer.step()
        scheduler.step()
        assert_close(weight(ours), before - moved)
    with pytest.raises(ValueError, match="lr must"):
        FusedOptimizer(ours, lr=-1)


def test_a_grad_scaler_unscales_the_rows_and_skips_an_overflow(dom):
    theirs = nn.Embedding(KEYS, DIM)
    ours = twin(dom, theirs, shoal.SGD(0.1))
    for module, optimizer in [
        (theirs, optim.SGD(theirs.parameters(), 0.1)),
        (ours, FusedOptimizer(ours)),
    ]:
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for factor in 1, torch.inf, 2:
            optimizer.zero_grad()
            scaler.scale(module(ALL).sin().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 512
    assert_near(weight(ours), theirs.weight)

    scaler.scale(ours(ALL).sum()).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(shoal.InvalidError, match="unscale_"):
        scaler.step(optimizer)
    assert_near(weight(ours), theirs.weight)


@pytest.mark.parametrize(
    "options", [{}, {"find_unused_parameters": True}, {"static_graph": True}], ids=str
)
def test_ddp(dom, tmp_path, name_directory, monkeypatch, options):
    theirs = nn.Sequential(nn.Embedding(KEYS, DIM), nn.Linear(DIM, 1))
    # DDP averages the ranks' gradients, and a table adds up their updates.
    ours = twin(dom, theirs[0], shoal.SGD(0.1 / 2, atomic=True))
    batches = torch.randint(KEYS, (4, 2, 6))

    def rank_trains(rank, size):
        monkeypatch.setenv("SHOAL_DIR", name_directory)
        model = nn.parallel.DistributedDataParallel(nn.Sequential(ours, theirs[1]), **options)
        optimizers = FusedOptimizer(model), optim.SGD(model.parameters(), 0.1)
        for batch in batches:
            model(batch[rank]).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            dist.barrier()

    run_ranks(tmp_path, 2, rank_trains)
    optimizer = optim.SGD(theirs.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        theirs(batch).square().mean().backward()
        optimizer.step()
    assert_near(weight(ours), theirs[0].weight)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(dom):
    theirs = nn.EmbeddingBag(KEYS, DIM, mode="sum", padding_idx=2).cuda()
    ours = twin(dom, theirs, shoal.SGD(1), mode="sum", padding_idx=2).cuda()
    keys, weights = ALL.view(3, 4).cuda(), torch.rand(3, 4).cuda()
    for module in ours, theirs:
        module(keys, None, weights).sin().sum().backward()
    assert_near(weight(ours).cuda(), theirs.weight - theirs.weight.grad)
