"""The loader against torch's own: the same batches, order and seeds."""

import gc
import inspect
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time

import numpy
import pytest
import torch
from loader_datasets import (
    Pair,
    Samples,
    Stream,
    assert_same,
    die,
    ids_of,
    noise,
    once,
    seed_all,
    workers,
)
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

from shoal.torch import DataLoader
from shoal.torch._loader.pool import shared_domain

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
FULL = os.environ.get("SHOAL_TEST_FULL") == "1"


class EagerSampler:
    def __iter__(self):
        return iter(torch.randperm(11).tolist())


class Chunks(Samples):
    def __getitems__(self, indices):
        return [{**self[index], "together": len(indices)} for index in indices]


def reseed(worker):
    numpy.random.seed((torch.initial_seed() + 7 * worker) % 2**32)


def table():
    return data.TensorDataset(torch.randn(50, 40, 10).transpose(1, 2), torch.arange(50))


def pipe():
    return IterableWrapper(range(20)).shuffle().sharding_filter()


def noisy():
    return Samples(23, noisy=True)


CASES = {
    "plain": lambda: (noisy(), {"batch_size": 4, "num_workers": 2}),
    "no workers": lambda: (noisy(), {"batch_size": 4, "shuffle": True}),
    "shuffled": lambda: (
        noisy(),
        {"batch_size": 4, "shuffle": True, "drop_last": True, "num_workers": 3},
    ),
    "generator": lambda: (
        noisy(),
        {"shuffle": True, "generator": torch.Generator().manual_seed(5), "num_workers": 1},
    ),
    "persistent": lambda: (
        noisy(),
        {"batch_size": 2, "shuffle": True, "num_workers": 2, "persistent_workers": True}
        | {"prefetch_factor": 3, "worker_init_fn": reseed},
    ),
    "unbatched": lambda: (
        noisy(),
        {"batch_size": None, "sampler": EagerSampler(), "num_workers": 1},
    ),
    "batch sampler": lambda: (
        Chunks(9),
        {"batch_sampler": [[3], [1, 8, 2], [0, 0]], "num_workers": 2},
    ),
    "table": lambda: (
        data.random_split(table(), [40, 10])[0],
        {"batch_size": 16, "shuffle": True, "num_workers": 1},
    ),
    "table from its end": lambda: (table(), {"batch_sampler": [[-1, 2]], "num_workers": 1}),
    "empty": lambda: (Samples(0), {"num_workers": 1}),
    "stream": lambda: (Stream([11, 0, 4]), {"batch_size": 2, "num_workers": 3}),
    "stream, no workers": lambda: (Stream([7]), {"batch_size": 2, "drop_last": True}),
    "stream, persistent": lambda: (
        Stream([3, 9]),
        {"batch_size": None, "num_workers": 2, "persistent_workers": True},
    ),
    "pipe": lambda: (
        pipe(),
        {"batch_size": 3, "shuffle": True, "num_workers": 2, "persistent_workers": True},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_epochs_are_those_of_torch(case):
    def run(kind):
        seed_all(1)
        dataset, options = CASES[case]()
        loader = kind(dataset, **options)
        # The first epoch is left early, and the trainer draws numbers of its own.
        left = list(itertools.islice(loader, 2))
        return left, [(batch, noise()) for batch in loader], noise()

    assert_same(run(DataLoader), run(data.DataLoader))
    assert not workers()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_start_methods(method):
    def run(kind, **options):
        seed_all(2)
        return list(kind(noisy(), 4, True, num_workers=1, **options))

    assert_same(run(DataLoader, multiprocessing_context=method), run(data.DataLoader))


def test_it_has_the_arguments_of_torch():
    ours, theirs = (list(inspect.signature(k).parameters) for k in (DataLoader, data.DataLoader))
    assert ours == [*theirs, "max_retries"]
    loader = DataLoader(Samples(10), 4, num_workers=1, persistent_workers=True)
    assert isinstance(loader, data.DataLoader)
    assert len(loader) == len(iter(loader)) == 3
    assert ids_of(pickle.loads(pickle.dumps(loader))) == list(range(10))
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(Samples(1), shuffle=True, sampler=[0])
    with pytest.raises(ValueError, match="max_retries"):
        DataLoader(Samples(1), max_retries=-1)
    with pytest.raises(ValueError, match="prefetch_factor"):
        iter(DataLoader(Samples(1), num_workers=1, prefetch_factor=0))


class Image(torch.Tensor):
    pass


def oddities(samples):
    stacked = data.default_collate(samples)["image"]
    wide = torch.arange(6000.0).view(2, 3, 25, 40)
    frozen = numpy.arange(2000.0)
    frozen.flags.writeable = False
    image = wide.as_subclass(Image)
    image.source = "camera"
    return {
        "views": [stacked, stacked.permute(0, 2, 3, 1), stacked[1:, :, ::2]],
        "twice": Pair(wide, wide),
        "channels last": wide.contiguous(memory_format=torch.channels_last),
        "gaps": [wide[:, 1], wide[0, 0, :3, :3].t(), torch.ones(1).expand(3000)],
        "dtypes": [wide.to(t) for t in (torch.bfloat16, torch.bool, torch.int16, torch.cdouble)],
        "conjugate": (wide * 1j).conj(),
        "shapes": [torch.tensor(3), torch.empty(0, 5), wide.view((1,) * 9 + (-1,))],
        "sparse": torch.eye(3).to_sparse(),
        "leaf": torch.ones(3, requires_grad=True),
        "subclass": image,
        "numpy": [wide.numpy(), wide.numpy().T, frozen, numpy.array(["a", None]), numpy.ones(2)],
        "many": [wide[0, :2] + i for i in range(600)],  # more than a channel holds
        "text": ["é", b"\0" * 10_000, None],
    }


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_a_batch_may_hold_anything():
    (batch,) = DataLoader(Samples(3), 3, collate_fn=oddities, num_workers=1)
    assert_same(batch, oddities([Samples(3)[i] for i in range(3)]))
    assert batch["twice"].left is batch["twice"].right
    assert batch["channels last"].is_contiguous(memory_format=torch.channels_last)
    assert batch["leaf"].requires_grad
    assert batch["subclass"].source == "camera"
    assert all(array.flags.writeable for array in batch["numpy"])


def mark_where_it_lies(samples):
    image = data.default_collate(samples)["image"]
    return image, mapping_of(image)


def mapping_of(tensor):
    """The inode that a tensor lies in, and its offset there."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, _, offset, _, inode, *_ = line.split()
            start, end = (int(address, 16) for address in span.split("-"))
            if start <= tensor.data_ptr() < end:
                return int(inode), int(offset, 16) + tensor.data_ptr() - start
    raise AssertionError("not mapped")


def test_the_trainer_gets_the_memory_that_was_collated_into():
    arena = mapping_of(shared_domain().empty(1).torch())[0]
    for image, place in DataLoader(Samples(8), 4, collate_fn=mark_where_it_lies, num_workers=1):
        assert mapping_of(image) == place
        assert place[0] == arena


def test_batches_are_the_trainers_to_keep_and_change():
    same = torch.zeros(5000)
    kept = list(DataLoader([same] * 6, batch_size=None, num_workers=1))
    for number, batch in enumerate(kept):
        batch += number
    list(DataLoader(Samples(20), 4, num_workers=1))
    assert [batch.unique().tolist() for batch in kept] == [[n] for n in range(6)]


def test_two_iterators_of_one_loader():
    loader = DataLoader(Samples(6), 2, num_workers=1)
    for one, other in zip(loader, loader, strict=True):
        assert_same(one, other)


def test_out_of_order_passes_a_slow_sample(tmp_path):
    def wait_for_the_others(index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)

    batches = iter(DataLoader(Samples(12, hook=wait_for_the_others), num_workers=2, in_order=False))
    early = ids_of(itertools.islice(batches, 10))
    (tmp_path / "go").touch()
    assert ids_of(batches) == [0, 2]
    assert sorted(early) == [1, *range(3, 12)]


class Pinnable:
    def __init__(self, samples):
        self.ids, self.pinned_by = [sample["id"] for sample in samples], None

    def pin_memory(self):
        if 5 in self.ids:
            raise MemoryError("no pinned memory")
        self.pinned_by = os.getpid(), threading.current_thread()
        return self


def test_pinning_runs_beside_the_trainer(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    dataset = Samples(6, hook=lambda i: i == 2 and once(tmp_path / "died") and die())
    batches = iter(DataLoader(dataset, collate_fn=Pinnable, num_workers=2, pin_memory=True))
    for index in range(5):
        batch = next(batches)
        assert (batch.ids, batch.pinned_by[0]) == ([index], os.getpid())
        assert batch.pinned_by[1] is not threading.current_thread()
    with pytest.raises(MemoryError, match="no pinned memory"):
        next(batches)
    assert not list(batches)
    assert not batch.pinned_by[1].is_alive()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("num_workers", [0, 2])
def test_pinned_batches_survive_non_blocking_copies(num_workers):
    copies = []
    for batch in DataLoader(Samples(400), 4, num_workers=num_workers, pin_memory=True):
        assert batch["image"].is_pinned()
        assert batch["id"].is_pinned()
        copies.append(batch["image"].to("cuda", non_blocking=True))
    expected = [batch["image"] for batch in data.DataLoader(Samples(400), 4)]
    assert_same([copy.cpu() for copy in copies], expected)


def footprint():
    gc.collect()
    with open("/proc/self/status") as status:
        private = next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
    stats = shared_domain().stats()
    counts = len(os.listdir("/proc/self/fd")), threading.active_count(), stats.objects, stats.peers
    return counts, private << 10, stats.resident_bytes


@pytest.mark.timeout(600)
@pytest.mark.parametrize("persistent", [True, False])
def test_memory_and_descriptors_stay_flat(persistent):
    loader = DataLoader(Samples(6), 2, True, num_workers=1, persistent_workers=persistent)

    def run(epochs):
        for epoch in range(epochs):
            taken = 1 + epoch % 4  # of 3, so some are left early
            assert len(list(itertools.islice(loader, taken))) == min(taken, 3)
        return footprint()

    before, after = run(8), run(1000 if persistent or FULL else 20)
    assert after[0] == before[0]
    assert after[1] - before[1] < 2 << 20
    assert after[2] - before[2] <= 4 << 20


BESIDE_A_SMALL_SHM = """
import torch, shoal.torch
rows = [torch.full((24 << 20,), 7, dtype=torch.uint8)] * 6
for collate in None, lambda samples: torch.utils.data.default_collate(samples):
    loader = shoal.torch.DataLoader(rows, 3, num_workers=1, collate_fn=collate)
    print([batch[-1, -1].item() for batch in loader])
"""


def test_batches_larger_than_dev_shm():
    mount = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*confined, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    output = subprocess.check_output([*confined, sys.executable, "-c", BESIDE_A_SMALL_SHM])
    assert output.splitlines() == [b"[7, 7]"] * 2
