"""Resuming a loader in the middle of an epoch, and using one under Accelerate."""

import itertools
import json
import os
import socket
import time

import numpy
import pytest
import torch
from loader_datasets import Samples, Stream, assert_same, die, ids_of, noise, once, seed_all
from torch.utils import data

from shoal.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class OwnGenerator:
    def __init__(self):
        self.generator = numpy.random.default_rng(8)

    def __iter__(self):
        return iter(self.generator.permutation(11).tolist())


def shuffled(**options):
    return DataLoader(Samples(11), 2, True, **options)


LOADERS = {
    "no workers": shuffled,
    "workers": lambda: shuffled(num_workers=2),
    "generator": lambda: shuffled(generator=torch.Generator().manual_seed(1), num_workers=1),
    "persistent": lambda: shuffled(
        generator=torch.Generator().manual_seed(1), num_workers=1, persistent_workers=True
    ),
    "own generator": lambda: DataLoader(Samples(11), 2, sampler=OwnGenerator()),
    "stream": lambda: DataLoader(Stream([3, 8]), 2, num_workers=2),
    "stream, no workers": lambda: DataLoader(Stream([11]), 2),
    "stream, persistent": lambda: DataLoader(
        Stream([8, 3]), 2, num_workers=2, persistent_workers=True
    ),
}
HAVE_GENERATORS = {"generator", "persistent", "own generator"}


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("name", LOADERS)
def test_the_rest_of_the_second_epoch(name):
    seed_all(1)
    loader = LOADERS[name]()
    list(loader)
    iterator = iter(loader)
    noise()
    states, batches = [saved(loader)], []
    for batch in iterator:
        batches.append(batch)
        states.append(saved(loader))
    following = list(loader)

    for place in (3, 6) if name.endswith("no workers") else (0, 3, 6):
        seed_all(2)
        resumed = LOADERS[name]()
        resumed.load_state_dict(states[place])
        assert saved(resumed) == states[place]
        iterator = iter(resumed)
        ours = noise()
        seed_all(2)
        assert_same(ours, noise())  # resuming leaves the trainer's generators alone
        rest = list(iterator)
        if name == "stream, no workers":  # its noise is the trainer's
            assert ids_of(rest) == ids_of(batches[place:])
        else:
            assert_same(rest, batches[place:])
    if name in HAVE_GENERATORS:
        assert_same(list(resumed), following)


@pytest.mark.parametrize("name", sorted(HAVE_GENERATORS))
def test_a_state_between_epochs_starts_the_next(name):
    loader, resumed = LOADERS[name](), LOADERS[name]()
    list(loader)
    resumed.load_state_dict(saved(loader))
    assert_same(list(resumed), list(loader))


def test_resuming_again_and_with_other_workers_loads_nothing_twice():
    loaded = []
    state, seen = None, []
    for num_workers in (2, 0, 1, 0):
        loaded.clear()
        loader = DataLoader(Samples(16, hook=loaded.append), 2, True, num_workers=num_workers)
        if state:
            loader.load_state_dict(state)
        seen += ids_of(itertools.islice(loader, 2))
        state = saved(loader)
    assert sorted(seen) == list(range(16))
    assert loaded == seen[-4:]


def test_an_epoch_out_of_order(tmp_path):
    def hold_the_first(index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)

    loader = DataLoader(Samples(9, hook=hold_the_first), num_workers=2, in_order=False)
    batches = iter(loader)
    assert ids_of(itertools.islice(batches, 3)) == [1, 3, 4]
    (tmp_path / "go").touch()
    loader.load_state_dict(saved(loader))
    assert sorted(ids_of(loader)) == [0, 2, 5, 6, 7, 8]


def test_a_distributed_sampler_must_be_at_the_saved_epoch():
    sampler = data.DistributedSampler(Samples(40), num_replicas=2, rank=1)
    loader = DataLoader(Samples(40), 4, sampler=sampler)
    sampler.set_epoch(3)
    batches = iter(loader)
    next(batches)
    state = saved(loader)
    rest = list(batches)
    loader.load_state_dict(state)
    sampler.set_epoch(0)
    with pytest.raises(ValueError, match="set_epoch"):
        iter(loader)
    sampler.set_epoch(3)
    assert_same(list(loader), rest)


def test_the_state_of_another_loader_is_refused():
    loader = DataLoader(Stream([5]), 2)
    next(iter(loader))
    for other, text in [
        (DataLoader(Stream([5]), 3), "batch_size is 2, and this loader's is 3"),
        (DataLoader(Samples(5), 2), "kind of dataset"),
        (DataLoader(Stream([5]), 2, num_workers=2), "num_workers"),
    ]:
        with pytest.raises(ValueError, match=text):
            other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="not the state"):
        loader.load_state_dict({"_num_yielded": 3})


def accelerated_rank(rank, port, folder):
    from accelerate import Accelerator

    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", OMP_NUM_THREADS="1")
    accelerator = Accelerator(cpu=True)

    def prepare(dataset):
        seed_all(1)
        return accelerator.prepare(DataLoader(dataset, 2, True, num_workers=1))

    expected = list(prepare(Samples(24)))
    dataset = Samples(24, hook=lambda _: once(folder / f"died{rank}") and die())
    loader = DataLoader.adopt(prepare(dataset))
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    assert_same(list(batches), expected)
    everyone = accelerator.gather(torch.tensor(ids_of(batches)))
    assert sorted(everyone.tolist()) == list(range(24))

    resumed = DataLoader.adopt(prepare(Samples(24)))
    resumed.load_state_dict(states[1])
    assert_same(list(resumed), expected[2:])


def test_two_ranks_under_accelerate(tmp_path):
    pytest.importorskip("accelerate")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torch.multiprocessing.start_processes(
        accelerated_rank, (port, tmp_path), nprocs=2, start_method="fork"
    )
    with pytest.raises(TypeError, match="prepare"):
        DataLoader.adopt(data.DataLoader([1]))
