"""A loader whose dataset draws from a work queue."""

import collections
import itertools
import multiprocessing

import pytest
from loader_datasets import Files, die, ids_of, once, workers
from torch.utils import data

import shoal
from shoal.torch import DataLoader, WorkerError

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
NAMES = [f"part-{number}" for number in range(8)]


@pytest.fixture
def job():
    with shoal.open() as domain:
        yield domain
        domain.check()


def left_in(queue):
    return sorted(work.index for work in queue)


@pytest.mark.parametrize("num_workers", [0, 1, 3])
@pytest.mark.parametrize(("length", "batch_size"), [(5, 2), (1, 3)])
def test_no_item_is_acknowledged_before_its_last_batch(job, num_workers, length, batch_size):
    queue = job.work_queue("files", NAMES)
    seen = []
    for batch in DataLoader(Files(queue, length), batch_size, num_workers=num_workers):
        complete = sum(index % length == length - 1 for index in seen)
        assert queue.info().acknowledged <= complete
        seen += batch["id"].tolist()
    assert sorted(seen) == list(range(8 * length))
    assert queue.info().acknowledged == 8


@pytest.mark.parametrize("num_workers", [0, 1])
def test_acknowledge_covers_the_batch_in_hand(job, num_workers):
    queue = job.work_queue("files", NAMES[:4])
    loader = DataLoader(Files(queue, 3), 5, num_workers=num_workers)
    counts = []
    for _ in loader:
        loader.acknowledge()
        counts.append(queue.info().acknowledged)
    assert counts == [1, 3, 4]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}])
def test_leaving_the_loop_gives_the_rest_back(job, options):
    queue = job.work_queue("files", NAMES)
    loader = DataLoader(Files(queue, 3), 4, **options)
    assert ids_of(itertools.islice(loader, 2)) == list(range(8))
    assert queue.info().leased == 0
    # The queue keeps the place, so a resumed loader skips nothing.
    loader.load_state_dict(loader.state_dict())
    assert sorted(ids_of(loader)) == list(range(3, 24))


def test_persistent_workers_give_the_rest_back_too(job):
    queue = job.work_queue("files", NAMES)
    loader = DataLoader(Files(queue, 3), 4, num_workers=1, persistent_workers=True)
    list(itertools.islice(loader, 2))
    assert sorted(ids_of(loader)) == list(range(3, 24))
    assert not list(loader)


def test_a_killed_trainer_loses_nothing(job):
    queue = job.work_queue("files", NAMES)

    def train():
        loader = DataLoader(Files(queue, 3), 4, num_workers=1, prefetch_factor=4)
        for number, _ in enumerate(loader):
            if number == 1:
                die()
            loader.acknowledge()

    trainer = multiprocessing.get_context("fork").Process(target=train)
    trainer.start()
    trainer.join()
    assert left_in(queue) == list(range(1, 8))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_checkpoint_has_the_acknowledgements_of_its_updates(job, tmp_path, num_workers):
    def train(domain, last_step=None):
        queue = domain.work_queue("files", NAMES)
        seen = domain.variable("seen", shape=24, dtype="int32").numpy()
        done = domain.restore(tmp_path) or 0
        loader = DataLoader(Files(queue, 3), 4, num_workers=num_workers)
        for step, batch in enumerate(loader, done + 1):
            with domain.step(step):
                seen[batch["id"].numpy()] += 1
                loader.acknowledge()
            if step == 3:
                save = domain.save(tmp_path, step)
            if step == last_step:
                save.wait()
                die()
        return seen

    trainer = multiprocessing.get_context("fork").Process(target=train, args=(job, 5))
    trainer.start()
    trainer.join()
    assert trainer.exitcode == -9
    with shoal.open() as resumed:
        assert resumed.restore(tmp_path) == 3
        saved = resumed.variable("seen").numpy().reshape(8, 3).copy()
        acknowledged = resumed.work_queue("files").info().acknowledged
        # Each worker's last item is unfinished, or ends exactly with its batch.
        assert saved.sum() == 12 and acknowledged == 3
        again = train(resumed).reshape(8, 3) - saved
    skipped = again.sum(1) == 0
    assert skipped.sum() == acknowledged and (saved[skipped] == 1).all()
    assert (again[~skipped] == 1).all()


def test_a_killed_worker_loses_nothing(job, tmp_path):
    def hook(work, record):
        if (work.index, record) == (5, 3) and once(tmp_path / "died"):
            die()

    queue = job.work_queue("files", NAMES)
    loader = DataLoader(Files(queue, 4, hook), 3, num_workers=2)
    seen = collections.Counter()
    for batch in loader:
        seen.update(batch["id"].tolist())
        loader.acknowledge()
    assert sorted(seen) == list(range(32))
    assert len({index // 4 for index, count in seen.items() if count > 1}) <= 2
    assert queue.info().acknowledged == 8


def test_a_worker_killed_with_the_last_items_unacknowledged(job):
    queue = job.work_queue("files", NAMES[:2])
    batches = iter(DataLoader(Files(queue, 1), 4, num_workers=1))
    assert ids_of([next(batches)]) == [0, 1]
    (worker,) = workers()
    worker.kill()
    worker.join()
    assert sorted(ids_of(batches)) == [0, 1]
    assert queue.info().acknowledged == 2


def poisoned(queue):
    return Files(queue, 2, lambda work, _: work.item == "part-3" and die())


def test_a_poisonous_item_is_named(job):
    queue = job.work_queue("files", NAMES)
    with pytest.raises(WorkerError, match="work item 'part-3'") as caught:
        list(DataLoader(poisoned(queue), 2, num_workers=1, max_retries=1))
    assert caught.value.sample == "part-3"


@pytest.mark.parametrize(("max_attempts", "batch_size", "num_workers"), [(2, 2, 1), (3, 5, 2)])
def test_only_the_poisonous_item_is_set_aside(job, max_attempts, batch_size, num_workers):
    queue = job.work_queue("files", NAMES, max_attempts=max_attempts)
    seen = set(ids_of(DataLoader(poisoned(queue), batch_size, num_workers=num_workers)))
    assert [work.item for work in queue.set_aside()] == ["part-3"]
    assert seen == set(range(16)) - {6, 7}


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_items_of_a_failed_batch_come_back(job, tmp_path, num_workers):
    def collate(samples):
        if once(tmp_path / "failed"):
            raise OSError("out of luck")
        return data.default_collate(samples)

    queue = job.work_queue("files", NAMES[:2])
    batches = iter(DataLoader(Files(queue, 1), 4, collate_fn=collate, num_workers=num_workers))
    with pytest.raises(OSError, match="out of luck"):
        next(batches)
    assert not list(batches)
    assert left_in(queue) == [0, 1]


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


def test_a_batch_that_cannot_be_unpickled_gives_back_its_own_items(job, tmp_path):
    def collate(samples):
        return Unreadable() if once(tmp_path / "spoilt") else data.default_collate(samples)

    queue = job.work_queue("files", NAMES)
    batches = iter(DataLoader(Files(queue, 1), 2, collate_fn=collate, num_workers=1))
    with pytest.raises(ValueError, match="no number"):
        next(batches)
    seen = ids_of(batches)
    assert sorted(seen + left_in(queue)) == [0, *range(2, 8)]


@pytest.mark.parametrize(("window", "batch_size", "num_workers"), [(3, 2, 3), (2, 3, 2), (1, 9, 0)])
def test_a_window_does_not_stall_the_loader(job, window, batch_size, num_workers):
    queue = job.work_queue("files", NAMES, window=window)
    loader = DataLoader(Files(queue, 4), batch_size, num_workers=num_workers)
    assert sorted(ids_of(loader)) == list(range(32))
    assert queue.info().acknowledged == 8


def test_drop_last_keeps_batches_full_under_a_window(job):
    queue = job.work_queue("files", NAMES, window=1)
    batches = list(DataLoader(Files(queue, 4), 5, num_workers=1, drop_last=True))
    assert ids_of(batches) == list(range(30))
    assert len(batches) == 6


def test_items_appended_while_it_runs(job):
    queue = job.work_queue("files", appendable=True)
    queue.append("first")
    batches = iter(DataLoader(Files(queue, 3), 2, num_workers=1))
    assert ids_of([next(batches)]) == [0, 1]
    queue.append("second")
    queue.seal()
    assert [batch["id"].tolist() for batch in batches] == [[2, 3], [4, 5]]


class OpensItsOwn(data.IterableDataset):
    def __init__(self, name):
        self.name = name

    def __iter__(self):
        with shoal.open(self.name) as domain:
            queue = domain.work_queue("files")
            while work := queue.take():
                yield {"id": work.index}
                work.ack()


def test_a_dataset_that_opens_takes_and_closes_by_itself(job):
    queue = job.work_queue("files", NAMES)
    batches = iter(DataLoader(OpensItsOwn(job.name), 100, num_workers=1))
    assert ids_of([next(batches)]) == list(range(8))
    assert queue.info().leased == 8
    assert not list(batches)
    assert queue.info().acknowledged == 8
