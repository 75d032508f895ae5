"""shoal.torch.save and load."""

import argparse
import collections
import json
import math
import multiprocessing
import os
import pathlib
import random
import signal
import time

import numpy
import pytest
import safetensors.torch
import torch
from torch import nn

import shoal
from shoal.torch import load, save

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:ComplexHalf")


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        for trait in "dtype", "shape", "layout", "device", "requires_grad":
            assert getattr(got, trait) == getattr(wanted, trait)
        assert bits(got) == bits(wanted)
    elif isinstance(wanted, numpy.ndarray):
        numpy.testing.assert_array_equal(got, wanted, strict=True)
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
        assert getattr(got, "_metadata", None) == getattr(wanted, "_metadata", None)
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        assert repr(got) == repr(wanted)


def bits(tensor):
    tensor = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    return bytes(tensor.clone(memory_format=torch.contiguous_format).untyped_storage())


@pytest.fixture
def again(tmp_path):
    def again(state, **options):
        save(state, tmp_path / "model.pt", **options)
        return load(tmp_path / "model.pt")

    return again


def test_python_values(again):
    state = {
        "plain": [
            None,
            True,
            -(2**80),
            0.1,
            -0.0,
            math.inf,
            math.nan,
            1 - 2j,
            "权\0\udc80",
            b"\0\xff",
        ],
        "looks like a tag": ["Tensor", 0, False],
        (1, "a"): {0: (), "0": [], None: {}, 1.5: {3}, b"k": frozenset([(1, 2)])},
        "torch": [
            torch.bfloat16,
            torch.device("cuda:1"),
            torch.Size([2, 3]),
            torch.get_rng_state(),
        ],
        "others": [range(1, 9, 2), pathlib.Path("a/b"), bytearray(3), collections.deque([1], 5)],
        "counts": collections.Counter({30: 1, 80: 2}),
        "generators": [random.getstate(), numpy.random.get_state()],
        "scalars": [numpy.float64(0.1), numpy.int8(-3), numpy.bool_(True), numpy.str_("ab")],
        "arrays": [
            numpy.arange(12).reshape(3, 4).T,
            numpy.arange(3, dtype=">i4"),
            numpy.array([1j]),
            numpy.array(["a", "bcd"]),
            numpy.array(["2020-01-01"], "datetime64[D]"),
            numpy.zeros((0, 3), "float16"),
            numpy.array(4),
        ],
    }
    assert_same(again(state), state)
    for alone in None, 3, torch.ones(2), {}:
        assert_same(again(alone), alone)
    point = collections.namedtuple("Point", "x y")(1, torch.__version__)
    assert_same(again(point), (1, "".join(torch.__version__)))


@pytest.mark.parametrize("background", [True, False])
def test_tensors(again, background):
    noise = torch.randint(2, (3, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
    names = (
        "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64"
    )
    names += " float8_e4m3fn float8_e5m2 float8_e8m0fnu complex32 complex64 complex128"
    state = {name: noise.clone().view(getattr(torch, name)) for name in names.split()}
    dense = torch.tensor([[0.0, 1, 0], [2, 0, 3]])
    state |= {
        "scalars": [torch.tensor(2.5), torch.tensor(1j)],
        "empty": [torch.zeros(0, 3), torch.zeros(2, 0, dtype=torch.complex64)],
        "deep": torch.rand([2] * 10),
        "channels last": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "gaps": [torch.rand(6, 6)[1::2, 2:4], torch.rand(9, dtype=torch.complex64)[::9]],
        "expanded": torch.rand(3).expand(4, 3),
        "lazy": [torch.tensor([1j]).conj(), torch.tensor([1j]).conj().imag],
        "learned": [nn.Parameter(torch.rand(2)), torch.rand(2, requires_grad=True)],
        "sparse": [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()],
        "uncoalesced": torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (4,)),
    }
    loaded = again(state, background=background)
    assert_same(loaded, state)
    assert loaded["channels last"].stride() == state["channels last"].stride()


def test_names_that_collide_or_cannot_be_names(again):
    keys = ["a.b", "", "\0", "\udc80", "é" * 300, "é" * 301, "shoal.torch", "__metadata__", "a.b~9"]
    state = {key: torch.rand(2) for key in keys} | {"a": {"b": torch.rand(2)}, 0: torch.rand(2)}
    state["0"] = torch.rand(2)
    assert_same(again(state), state)


def test_a_large_state_is_copied_before_the_call_returns(tmp_path):
    sizes = [5, 2**21 + 8, 0, 8, 3 * 2**22 + 24, 2**21, 2**22 + 1, 40, 2**23]
    state = {
        "large": [torch.randint(1, 256, (size,), dtype=torch.uint8) for size in sizes],
        "many": [torch.full((2,), number + 1) for number in range(3000)],
        "long": "x" * 2**21,
    }
    wanted = [tensor.clone() for tensor in state["large"] + state["many"]]
    save(state, tmp_path)
    for tensor in state["large"] + state["many"]:
        tensor.zero_()
    loaded = load(tmp_path)
    assert torch.equal(torch.cat(loaded["large"] + loaded["many"]), torch.cat(wanted))
    assert loaded["long"] == state["long"]


def test_shared_memory_is_saved_once_and_stays_shared(tmp_path):
    flat, turned = torch.rand(100), torch.rand(4, 5).t()
    state = {"part": flat[20:40].view(4, 5).t(), "flat": flat[10:], "same": flat[10:].detach()}
    state |= {"outside": flat[:15], "turned": turned, "turned too": turned}
    assert save(state, tmp_path).wait().bytes == 4 * (90 + 15 + 20)
    loaded = load(tmp_path)
    assert_same(loaded, state)
    loaded["flat"][10] = loaded["turned"][0, 0] = -1
    assert loaded["part"][0, 0] == loaded["same"][10] == loaded["turned too"][0, 0] == -1


def test_training_resumes_bit_for_bit(again):
    def build():
        model = nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 9))
        model[3].weight = model[0].weight
        optimizer = torch.optim.AdamW(model.parameters(), amsgrad=True)
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    def train(model, optimizer, schedule):
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randint(9, (8,))).square().mean().backward()
            optimizer.step()
            schedule.step()

    first, second = build(), build()
    train(*first)
    state = [part.state_dict() for part in first], torch.get_rng_state()
    parts, generator = loaded = again(state)
    assert_same(loaded, state)
    assert parts[0]["0.weight"].data_ptr() == parts[0]["3.weight"].data_ptr()
    train(*first)
    for part, saved in zip(second, parts, strict=True):
        part.load_state_dict(saved)
    torch.set_rng_state(generator)
    train(*second)
    assert_same(second[0].state_dict(), first[0].state_dict())


def test_shared_modules_and_embeddings_are_saved_by_value(tmp_path):
    def build(domain):
        table = domain.hash_table("words", dim=4, optimizer=shoal.Adagrad(lr=0.1))
        dense = shoal.torch.share(nn.Linear(4, 1), domain, "dense")
        return nn.Sequential(shoal.torch.Embedding(table), dense)

    ids = torch.tensor([3, 2**40])
    with shoal.open() as first, shoal.open() as second:
        model, other = build(first), build(second)
        model(ids).sum().backward()
        save([model.state_dict(), model[1].weight], tmp_path)
        state, weight = load(tmp_path)
        other.load_state_dict(state)
        assert torch.equal(other(ids), model(ids)) and torch.equal(weight, model[1].weight)


def test_files_go_both_ways_with_the_safetensors_package(tmp_path):
    state = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).bfloat16().state_dict()
    save(state, tmp_path, step=5, metadata={"note": "hello"}).wait()
    file = tmp_path / "step-0000000005.safetensors"
    assert_same(
        dict(sorted(safetensors.torch.load_file(file).items())), dict(sorted(state.items()))
    )
    assert shoal.Checkpoint(tmp_path).metadata["note"] == "hello"
    assert_same(load(file, weights_only=True), state)
    safetensors.torch.save_file(state, tmp_path / "theirs.safetensors")
    assert_same(load(tmp_path / "theirs.safetensors"), dict(sorted(state.items())))


def test_steps_and_damage(tmp_path):
    for missing in tmp_path, tmp_path / "absent":
        with pytest.raises(FileNotFoundError):
            load(missing)
    for step in 10, 20, 30:
        save(torch.tensor(step), tmp_path, step=step, keep=2)
    save(torch.tensor(31), tmp_path)
    assert (load(tmp_path), load(tmp_path, step=20)) == (31, 20)
    with pytest.raises(FileNotFoundError):
        load(tmp_path, step=10)

    file = tmp_path / "step-0000000030.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(shoal.CorruptError, match=file.name):
        load(tmp_path)
    assert load(tmp_path, allow_older=True) == 20
    save(5, tmp_path, step=5, remove_later=True)
    assert load(tmp_path) == 5


def test_map_location(tmp_path):
    state = {"w": torch.rand(2, 3).t()}
    save(state, tmp_path)
    for place in "meta", torch.device("meta"), {"cpu": "meta"}:
        assert load(tmp_path, place)["w"].is_meta
    for place in {"cuda:0": "meta"}, lambda storage, _: storage, lambda *_: None:
        assert_same(load(tmp_path, map_location=place), state)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host without a GPU")
def test_a_gpus_checkpoint_needs_map_location_elsewhere(dom, tmp_path):
    save(torch.ones(2), tmp_path).wait()
    text = shoal.Checkpoint(tmp_path).metadata["shoal.torch"].replace('"cpu"', '"cuda:1"')
    dom.save(tmp_path, 1, tensors={"tensor": torch.rand(2)}, metadata={"shoal.torch": text}).wait()
    with pytest.raises(shoal.InvalidError, match="cuda:1.*map_location"):
        load(tmp_path)
    assert_same(load(tmp_path, {"cuda:1": "cpu"}), load(tmp_path, "cpu"))


def test_what_needs_pickle_is_refused_and_loses_nothing(tmp_path):
    cycle = []
    cycle.append(cycle)
    save("old", tmp_path)
    for value, cause in [
        (nn.Linear(1, 1), "Linear.*state_dict"),
        (argparse.Namespace(), "Namespace.*dict"),
        (print, "pickle"),
        (numpy.array([None]), "object"),
        (torch.empty(1, device="meta"), "without data"),
        (nn.LazyLinear(1).weight, "without data"),
        (cycle, "holds itself"),
    ]:
        with pytest.raises(TypeError, match=rf"state\['a'\]\[0\].* is .*{cause}"):
            save({"a": [value]}, tmp_path)
    assert load(tmp_path) == "old"

    torch.save({"a": 1}, tmp_path / "pickled.pt")
    with pytest.raises(shoal.ExistsError, match="is a file"):
        save({}, tmp_path / "pickled.pt")
    with pytest.raises(shoal.CorruptError, match="torch.load"):
        load(tmp_path / "pickled.pt")
    assert torch.load(tmp_path / "pickled.pt") == {"a": 1}


@pytest.mark.parametrize(
    ("node", "tensors"),
    [
        (["system", "true"], []),
        (["dtype", "load"], []),
        (["ndarray", "t", "|O", [1]], []),
        (["ndarray", "t", "<i8", [99]], []),
        (["Tensor", 0, False], []),
        (["Tensor", 0, False], [{"same": 0}]),
        (["Tensor", 0, False], [{"name": "t", "dtype": "int8", "shape": [99], "stride": [1]}]),
    ],
)
def test_a_malformed_description_is_an_error(dom, tmp_path, node, tensors):
    text = json.dumps({"format": 1, "tensors": tensors, "state": node})
    dom.save(tmp_path, 0, tensors={"t": bytes(8)}, metadata={"shoal.torch": text}).wait()
    with pytest.raises((shoal.CorruptError, shoal.VersionError)):
        load(tmp_path)


def test_a_failure_comes_from_the_next_call(tmp_path):
    (tmp_path / "step-0000000001.safetensors" / "in the way").mkdir(parents=True)
    save(1, tmp_path, step=1)
    with pytest.raises(OSError, match="saving step 1"):
        save(2, tmp_path, step=2)
    save(2, tmp_path, step=2)
    assert load(tmp_path) == 2


def test_a_prepared_save_finds_its_memory_ready(tmp_path, start):
    def train():
        torch.set_num_threads(1)  # GNU OpenMP's threads, which PyPI's torch uses, hang after a fork
        shoal.torch.prepare_save(tmp_path, "64M")
        before = shoal.torch._save._domain.stats().resident_bytes
        save(torch.ones(16 << 20), tmp_path).wait()
        assert shoal.torch._save._domain.stats().resident_bytes - before < 8 << 20

    start(train)
    (tmp_path / "file").touch()
    with pytest.raises(shoal.InvalidError, match="cannot save in"):
        shoal.torch.prepare_save(tmp_path / "file" / "below")


def test_a_signal_handler_may_save_during_a_save(tmp_path, start):
    class Interrupted(dict):
        def items(self):
            signal.raise_signal(signal.SIGUSR1)
            return super().items()

    def train():
        signal.signal(signal.SIGUSR1, lambda *_: save("preempted", tmp_path, step=2))
        signal.alarm(30)
        save(Interrupted(n=1), tmp_path, step=1)

    start(train).join()
    assert (load(tmp_path, step=1), load(tmp_path)) == ({"n": 1}, "preempted")


def test_a_kill_leaves_the_old_state_or_the_new(tmp_path):
    context, delays = multiprocessing.get_context("fork"), random.Random(0)

    def keep_saving(saving):
        torch.set_num_threads(1)
        for number in range(1, 10**6):
            save({"n": number, "w": torch.full((2**18,), number)}, tmp_path)
            saving.set()

    save({"n": 0, "w": torch.zeros(1)}, tmp_path).wait()
    for _ in range(8):
        saving = context.Event()
        child = context.Process(target=keep_saving, args=(saving,))
        child.start()
        assert saving.wait(60)
        time.sleep(delays.uniform(0, 0.03))
        child.kill()
        child.join()
        state = load(tmp_path)
        assert (state["w"] == state["n"]).all()
    save(None, tmp_path).wait()
    assert os.listdir(tmp_path) == ["step-0000000000.safetensors"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_tensors(again, tmp_path):
    weight = torch.rand(512, 512, device="cuda")
    state = {"w": weight, "tied": weight, "busy": (weight @ weight).bfloat16(), "n": torch.ones(1)}
    loaded = again(state)
    assert_same(loaded, state)
    assert loaded["w"].data_ptr() == loaded["tied"].data_ptr()
    assert_same(load(tmp_path / "model.pt", "cpu")["w"], weight.cpu())
