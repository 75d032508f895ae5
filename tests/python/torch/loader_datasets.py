"""Datasets and checks for the loader's tests. Spawned workers import this module."""

import collections
import multiprocessing
import os
import random
import signal
from pathlib import Path

import numpy
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

Pair = collections.namedtuple("Pair", "left right")


def noise():
    return torch.tensor([torch.rand(()).item(), random.random(), numpy.random.rand()])


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def once(marker):
    """True for the first caller in any process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def workers():
    return multiprocessing.active_children()


class Samples(Dataset):
    """Sample i has an image that fills a block of its own. `hook(i)` runs first."""

    def __init__(self, count, noisy=False, hook=None):
        self.count, self.noisy, self.hook = count, noisy, hook

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.hook:
            self.hook(index)
        sample = {"id": index, "image": torch.arange(1200.0).view(3, 20, 20) + index}
        if self.noisy:
            info = get_worker_info()
            sample["noise"] = noise()
            if info:
                sample["worker"] = Pair(info.id, info.seed)
                sample["workers"] = info.num_workers, info.dataset is self
        return sample


class Stream(IterableDataset):
    """Worker w yields lengths[w] samples, shuffled by the global generator."""

    def __init__(self, lengths, hook=None):
        self.lengths, self.hook = lengths, hook

    def __iter__(self):
        info = get_worker_info()
        worker = info.id if info else 0
        ids = [100 * worker + i for i in range(self.lengths[worker])]
        random.shuffle(ids)
        return self.samples(ids)

    def samples(self, ids):
        for index in ids:
            if self.hook:
                self.hook(index)
            yield {"id": index, "noise": noise()}


class Files(IterableDataset):
    """Each item of a work queue is a file of `length` samples."""

    def __init__(self, queue, length, hook=None):
        self.queue, self.length, self.hook = queue, length, hook

    def __iter__(self):
        for work in self.queue:
            for record in range(self.length):
                if self.hook:
                    self.hook(work, record)
                yield {"id": work.index * self.length + record}


def ids_of(batches):
    return [index for batch in batches for index in batch["id"].tolist()]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    elif isinstance(ours, numpy.ndarray):
        numpy.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    else:
        assert ours == theirs
