"""Exceptions, deaths and hangs in the loader's workers."""

import gc
import itertools
import multiprocessing
import os
import random
import select
import signal
import threading
import time

import pytest
import torch
from loader_datasets import Samples, Stream, assert_same, die, ids_of, once, seed_all, workers
from torch.utils import data

from shoal.torch import DataLoader, WorkerError
from shoal.torch._loader.pool import shared_domain

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(autouse=True)
def no_earlier_workers():
    """A caught exception may have kept a loader in a cycle."""
    if workers():
        gc.collect()


def read_bad_file(index):
    if index == 5:
        raise FileNotFoundError("no cat.jpg")


def test_an_exception_takes_the_place_of_its_batch():
    batches = iter(DataLoader(Samples(8, hook=read_bad_file), 2, num_workers=2))
    assert ids_of(itertools.islice(batches, 2)) == [0, 1, 2, 3]
    with pytest.raises(FileNotFoundError, match=r"(?s)process 0.*in read_bad_file.*no cat.jpg"):
        next(batches)
    assert ids_of(batches) == [6, 7]


def raise_local(_):
    class LocalError(Exception):
        pass

    raise LocalError("from inside")


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"worker_init_fn": lambda _: 1 / 0}, ZeroDivisionError, "lambda"),
        ({"collate_fn": raise_local}, RuntimeError, "LocalError: from inside"),
        ({"collate_fn": lambda _: [torch.ones(5000), threading.Lock()]}, TypeError, "pickle"),
        ({"collate_fn": lambda _: Unloadable()}, ValueError, "unpickling"),
        ({}, RuntimeError, "equal size"),
    ],
)
def test_other_exceptions_arrive(options, error, text):
    ragged = [torch.ones(5000), torch.ones(5001)]
    with pytest.raises(error, match=text):
        list(DataLoader(ragged, 2, num_workers=1, **options))
    assert not workers()


@pytest.mark.parametrize("death", [die, lambda: os._exit(3)])
def test_a_dead_workers_batch_is_made_again(tmp_path, caplog, death):
    dataset = Samples(20, hook=lambda i: i in (0, 9, 19) and once(tmp_path / str(i)) and death())
    assert_same(list(DataLoader(dataset, 2, num_workers=2)), list(data.DataLoader(Samples(20), 2)))
    assert len(caplog.records) == 3
    assert "while loading sample 9, of batch 4; starting another" in caplog.text


@pytest.mark.full
def test_workers_leave_nothing_in_dev_shm(script):
    """In a program of its own, since the forks of these tests tidy up anyway."""
    script("""
        import glob, os, torch
        from shoal.torch import DataLoader

        def collate(samples):
            return os.getpid(), (torch.ones(300, 300) @ torch.ones(300, 300)).sum()

        torch.ones(1 << 20).sum()
        for pid, _ in list(DataLoader(range(4), num_workers=2, collate_fn=collate)):
            assert not glob.glob(f"/dev/shm/*_{pid}_*")
    """)


def test_a_replacement_does_not_repeat_random_numbers(tmp_path):
    dataset = Samples(6, noisy=True, hook=lambda i: i == 3 and once(tmp_path / "died") and die())
    drawn = torch.cat([batch["noise"] for batch in DataLoader(dataset, num_workers=1)])
    assert len(drawn.unique()) == 18


def test_a_stream_is_replayed_in_any_epoch(tmp_path, caplog):
    def run(kind, hook):
        seed_all(3)
        loader = kind(Stream([9, 14], hook), 2, num_workers=2, persistent_workers=True)
        epochs = []
        for _ in range(3):
            epochs.append(list(loader))
            (tmp_path / "died").unlink(missing_ok=True)
        return epochs

    ours = run(DataLoader, lambda i: i == 107 and once(tmp_path / "died") and die())
    assert_same(ours, run(data.DataLoader, None))
    assert len(caplog.records) == 3


@pytest.mark.parametrize("dataset", [Samples(240), Stream([90, 60])], ids=["map", "stream"])
def test_kills_at_random_moments(dataset, caplog):
    seed_all(4)
    expected = list(data.DataLoader(dataset, 2, num_workers=2))
    tensors = shared_domain().stats().tensors
    seed_all(4)
    chance = random.Random(4)
    loader = DataLoader(dataset, 2, num_workers=2, prefetch_factor=4)
    for number, (batch, wanted) in enumerate(zip(loader, expected, strict=True)):
        assert_same(batch, wanted)
        if number % 12 == 0:
            time.sleep(chance.random() * 3e-4)
            os.kill(chance.choice(workers()).pid, signal.SIGKILL)
    del batch
    assert caplog.records
    shared_domain().check()
    assert shared_domain().stats().tensors <= tensors


@pytest.mark.parametrize("whole_batches", [False, True])
def test_a_poisonous_sample_is_named(whole_batches):
    dataset = Samples(12, hook=lambda i: i == 6 and die())
    if whole_batches:
        dataset = data.Subset(dataset, range(12))
    batches = iter(DataLoader(dataset, 4, num_workers=1, max_retries=1))
    assert ids_of([next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(WorkerError, match=r"signal 9 .* sample 6, of batch 1") as caught:
        next(batches)
    assert caught.value.sample == 6
    assert ids_of(batches) == [8, 9, 10, 11]


def test_a_deadly_collate_names_the_batch():
    loader = DataLoader(Samples(2), 2, collate_fn=lambda _: die(), num_workers=1, max_retries=0)
    with pytest.raises(WorkerError, match=r"batch 0, of the samples \[0, 1\]"):
        list(loader)
    assert not workers()


class Cliff(data.IterableDataset):
    def __iter__(self):
        yield from range(5)
        die()


def test_a_poisonous_stream_ends_the_epoch():
    batches = iter(DataLoader(Cliff(), 2, num_workers=1, max_retries=1))
    with pytest.raises(WorkerError, match="sample 5 of its stream"):
        list(batches)
    assert not workers()
    with pytest.raises(RuntimeError, match="stopped"):
        next(batches)


def test_workers_that_cannot_start_are_given_up(tmp_path):
    def start(_):
        if not (tmp_path / "mended").exists():
            os._exit(7)

    options = {"num_workers": 1, "persistent_workers": True, "max_retries": 1}
    loader = DataLoader(Samples(2), worker_init_fn=start, **options)
    with pytest.raises(WorkerError, match="status 7 while starting"):
        list(loader)
    (tmp_path / "mended").touch()
    assert ids_of(loader) == [0, 1]


def test_a_persistent_worker_killed_between_epochs():
    loader = DataLoader(Stream([5]), num_workers=1, persistent_workers=True)
    for _ in range(2):
        assert sorted(ids_of(loader)) == list(range(5))
        workers()[0].kill()


def test_without_retries_nothing_is_replayed():
    loader = DataLoader(Stream([5]), num_workers=1, persistent_workers=True, max_retries=0)
    list(loader)
    workers()[0].kill()
    with pytest.raises(WorkerError, match="signal 9"):
        list(loader)


def test_a_batch_that_kills_at_ever_other_samples_is_given_up(tmp_path):
    dataset = Samples(20, hook=lambda i: once(tmp_path / str(i)) and die())
    with pytest.raises(WorkerError, match="died 8 times without a batch"):
        list(DataLoader(dataset, 20, num_workers=1, max_retries=1))


def test_a_stopped_worker_times_out_and_is_waited_for():
    def stop(index):
        if index == 0:
            os.kill(os.getpid(), signal.SIGSTOP)

    batches = iter(DataLoader(Samples(2, hook=stop), num_workers=1, timeout=0.2))
    (worker,) = workers()
    os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WNOWAIT)
    with pytest.raises(RuntimeError, match=r"timed out after 0.2 seconds; workers with tasks: 0"):
        next(batches)
    os.kill(worker.pid, signal.SIGCONT)
    got = []
    while len(got) < 2:
        try:
            got.append(next(batches))
        except RuntimeError as error:
            assert "timed out" in str(error)
    assert ids_of(got) == [0, 1]


def test_ctrl_c_is_left_to_the_trainer(caplog):
    batches = iter(DataLoader(Samples(9), num_workers=1))
    next(batches)
    os.kill(workers()[0].pid, signal.SIGINT)
    assert ids_of(batches) == list(range(1, 9))
    assert not caplog.records


def test_an_epoch_after_ctrl_c_in_the_middle_of_a_reply(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    loader = DataLoader(Samples(9), num_workers=1, persistent_workers=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shoal.torch._loader.inbox.load", interrupt)
        list(loader)
    assert ids_of(loader) == list(range(9))


@pytest.mark.parametrize("batch_size", [1, 600], ids=["idle", "held up by a full channel"])
def test_workers_exit_when_the_trainer_is_killed(batch_size):
    def train():
        batches = iter(DataLoader(Samples(6000), batch_size, num_workers=2, collate_fn=list))
        next(batches)
        die()

    # The pipe reads as ended when the last process that inherited it is gone.
    reader, writer = os.pipe()
    trainer = multiprocessing.get_context("fork").Process(target=train)
    trainer.start()
    os.close(writer)
    ended = select.select([reader], [], [], 60)[0]
    os.close(reader)
    trainer.join()
    assert ended
    assert trainer.exitcode == -signal.SIGKILL


def test_a_replay_keeps_none_of_the_batches_that_it_drops():
    domain = shared_domain()

    class Large(data.IterableDataset):
        def __iter__(self):
            for _ in range(41):
                yield torch.zeros(1 << 18), domain.stats().resident_bytes

    loader = DataLoader(Large(), num_workers=1)
    batches = iter(loader)
    most = max(int(next(batches)[1]) for _ in range(40))
    loader.load_state_dict(loader.state_dict())
    del batches
    ((_, after_the_replay),) = loader
    assert after_the_replay - most < 20 << 20
