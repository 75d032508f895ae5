"""Steps, saves and restores."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading

import numpy
import pytest
import safetensors.numpy

import shoal


@pytest.fixture
def blocked(tmp_path):
    """A directory in which saving step 1 fails only in the background, at the rename."""
    (tmp_path / "blocked" / "step-0000000001.safetensors" / "in the way").mkdir(parents=True)
    return tmp_path / "blocked"


def test_round_trip_with_tensors_and_metadata(dom, tmp_path):
    assert dom.restore(tmp_path / "none") is None
    weights = dom.variable("w", numpy.arange(6.0).reshape(2, 3))
    own = {
        "strided": numpy.arange(24).reshape(4, 6)[::-1, ::2],
        "odd": numpy.arange(3, dtype="uint8"),
        "scalar": numpy.array(True),
        "empty": numpy.zeros((0, 2), "float16"),
    }
    wanted = {name: array.copy() for name, array in own.items()}
    metadata = {"权重": 'a "b"\n', "": ""}
    save = dom.save(tmp_path, step=10, tensors=own, metadata=metadata)
    for array in weights.numpy(), *own.values():
        array[...] = 0
    result = save.wait()
    assert (result.phase, result.step, result.objects) == ("done", 10, 1)
    assert result.bytes == result.bytes_written == 48 + 96 + 3 + 1
    assert 0 < result.write_time < 600 and save.done() and save.progress() == result

    with shoal.open() as fresh:
        step = fresh.restore(tmp_path)
        assert (step, step.objects, step.shared, step.damage) == (10, 1, False, None)
        assert step.metadata == metadata and step.tensors.keys() == wanted.keys()
        for name, array in wanted.items():
            numpy.testing.assert_array_equal(step.tensors[name].numpy(), array, strict=True)
        assert fresh.variable("w")[1, 2] == 5
        assert fresh.restore(tmp_path).shared
        assert fresh.restore(tmp_path, roll_back=True, tensors=False).tensors == {}
        with pytest.raises(shoal.NotFoundError):
            fresh.restore(tmp_path, 9)


def count(dom, directory, rank):
    counts, group = dom.variable("counts"), dom.group("ranks", rank, 2)
    for step in range(1, 41):
        with dom.step(step):
            counts[rank] += 1
            group.barrier()
        if step % 10 == 0:
            dom.save(directory, step)


def test_ranks_join_one_save_and_finish_it_as_they_exit(dom, tmp_path, start, context):
    dom.variable("counts", [0, 0])
    for rank in [start(count, dom, tmp_path, rank, context=context) for rank in range(2)]:
        rank.join()
    assert shoal.list_checkpoints(tmp_path) == [10, 20, 30, 40]
    for step in 10, 20, 30, 40:
        assert shoal.Checkpoint(tmp_path, step).read("counts").tolist() == [step, step]


def test_asking_ahead_progress_and_cancelling(dom, tmp_path):
    counter = dom.variable("n", 0)
    with dom.step(1):
        assert dom.step_stats() == shoal.StepStats(
            participants=1, lowest_step=1, highest_step=1, torn=False, restore_interrupted=False
        )
    save = dom.save(tmp_path, 3)
    assert save.progress().phase == "waiting" and not save.done()
    for wait in save.wait, dom.flush_saves:
        with pytest.raises(shoal.TimeoutError):
            wait(0.01)
    for step in range(2, 6):
        with dom.step(step):
            counter[...] = step
    assert save.wait().step == 3 and not save.cancel()
    assert shoal.Checkpoint(tmp_path).read("n") == 3
    with pytest.raises(shoal.StaleError):
        dom.save(tmp_path, 4)
    assert dom.save(tmp_path).wait().step == 5

    save = dom.save(tmp_path, 9)
    assert save.cancel()
    with pytest.raises(shoal.Cancelled):
        save.wait()
    with pytest.raises(shoal.DeadlineError):
        dom.save(tmp_path, 9, timeout=0.01).wait()


def test_ctrl_c_ends_the_wait_and_not_the_save(dom, tmp_path):
    with dom.step(1):
        save = dom.save(tmp_path, 1)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            save.wait()
    assert save.wait().step == 1


def test_an_exception_in_a_step_tears_the_store(dom, tmp_path):
    counter = dom.variable("n", 7)
    dom.save(tmp_path, 0).wait()
    for mend in lambda: dom.restore(tmp_path, 0), dom.accept_torn:
        with pytest.raises(KeyError), dom.step(1):
            counter[...] += 1
            raise KeyError
        assert dom.step_stats().torn and not dom.step_stats().participants
        with pytest.raises(shoal.TornError):
            dom.save(tmp_path, 1)
        dom.save(tmp_path, 1, accept_torn=True).wait()
        mend()
        assert not dom.step_stats().torn
    assert counter[...] == 8
    with pytest.raises(KeyError), dom.step(2, accept_torn=True):
        raise KeyError
    assert not dom.step_stats().torn


def test_closing_withdraws_though_a_view_is_left(dom, tmp_path):
    with shoal.open(dom.name) as again:
        view = again.variable("n", 3).numpy()
        with again.step(1):
            pass
        never_reached = again.save(tmp_path, 2)
    assert view == 3 and dom.step_stats().participants == 0
    assert never_reached.cancel() and shoal.list_checkpoints(tmp_path) == []


def test_a_forked_child_has_no_part_in_its_parents_step_or_save(dom, tmp_path, start):
    def child():
        with pytest.raises(shoal.ForkedError):
            save.wait()
        dom.close()

    with dom.step(1):
        save = dom.save(tmp_path, 1)
        start(child).join()
    assert save.wait().step == 1


def test_options(dom, tmp_path):
    first, second = dom.variable("a/w", 1.0), dom.variable("b/w", 2.0)
    dom.prepare_save(tmp_path, "4M")
    warm = dom.stats().objects
    dom.drop_snapshot()
    assert dom.stats().objects == warm - 1
    for step in 1, 2, 3:
        result = dom.save(tmp_path, step, keep=2, io_uring=False, direct_io=False).wait()
    assert shoal.list_checkpoints(tmp_path) == [2, 3]
    assert not result.io_uring and not result.direct_io
    assert dom.save(tmp_path, 1).wait().later == 2
    dom.save(tmp_path, 2, remove_later=True, scope="a", keep_in_memory=True).wait()
    assert [entry.name for entry in shoal.Checkpoint(tmp_path).entries] == ["a/w"]
    assert dom.restore(tmp_path).from_memory
    assert not dom.restore(tmp_path, roll_back=True, from_disk=True).from_memory

    first[...] = second[...] = 0
    assert dom.restore(tmp_path, 1, scope="b") == 1 and (first[...], second[...]) == (0, 2)
    dom.save(None, 7).wait()
    assert dom.restore(None) == 7

    os.truncate(tmp_path / "step-0000000002.safetensors", 100)
    with shoal.open() as fresh:
        with pytest.raises(shoal.CorruptError):
            fresh.restore(tmp_path)
        step = fresh.restore(tmp_path, allow_older=True, existing_only=True)
        assert (step, step.objects) == (1, 0) and "step-0000000002" in step.damage

        fresh.work_queue("files", 3)
        fresh.save(tmp_path, 5).wait()
    dom.work_queue("files", 4)
    with pytest.raises(shoal.MismatchError):
        dom.restore(tmp_path, 5)
    assert dom.restore(tmp_path, 5, restart_changed_queues=True) == 5


def test_a_save_in_place_keeps_the_tensors_that_it_borrows(dom, tmp_path):
    weights = dom.variable("w", 1.0)
    with dom.step(1):
        dom.save(tmp_path, 1, in_place=True, tensors={"own": numpy.full(5_000_000, 3.0)})
        gc.collect()
        with pytest.raises(shoal.BusyError):
            dom.save(tmp_path, 2, skip_if_busy=True)
    with dom.step(2, fenced=True):
        dom.fence("w")
        weights[...] = 2
    dom.flush_saves()
    saved = safetensors.numpy.load_file(tmp_path / "step-0000000001.safetensors")
    assert saved["w"] == 1 and (saved["own"] == 3).all()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"step": -1}, ValueError, "step must be from 0"),
        ({"step": 1.5}, TypeError, "step must be an integer"),
        ({"keep": -1}, ValueError, "keep"),
        ({"metadata": {"lr": 0.1}}, TypeError, "'lr' must be a str"),
        ({"metadata": {"k": "a\0b"}}, ValueError, "NUL"),
        ({"metadata": {"k": "x" * 2**21}}, shoal.LimitError, "metadata"),
        ({"tensors": {1: numpy.ones(1)}}, TypeError, "must be str"),
        ({"tensors": {"a": numpy.ones(1), "b": [1]}}, TypeError, "list"),
        ({"tensors": {"t": numpy.ones(1, complex)}}, shoal.DtypeError, "format"),
        ({"tensors": {"é": b"", "z": b"", "\udcc3\udca9": b""}}, ValueError, "given twice"),
        ({"in_place": True, "keep_in_memory": True}, ValueError, "no snapshot"),
    ],
)
def test_bad_arguments(dom, tmp_path, options, error, cause):
    with pytest.raises(error, match=cause):
        dom.save(tmp_path, **options)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("hearer", ["wait", "save", "flush_saves", "close"])
def test_a_failure_is_raised_once(blocked, hearer):
    dom = shoal.open()
    save = dom.save(blocked, 1)
    calls = {"wait": save.wait, "save": lambda: dom.save(blocked, 2)}
    with pytest.raises(shoal.SystemCallError, match="saving step 1"):
        (calls.get(hearer) or getattr(dom, hearer))()
    if hearer != "close":
        dom.save(blocked, 2).wait()
    dom.close()
    with pytest.raises(shoal.SystemCallError):
        save.done()


@pytest.mark.parametrize("call", ["save()", "atexit.register(save)"])
@pytest.mark.parametrize("step", [1, 2])
def test_exit_waits_and_tells_of_a_failure(blocked, step, call):
    source = f"""
        import atexit
        atexit.register(print, "the others ran")
        def save():
            shoal.open().save({str(blocked)!r}, {step}, tensors={{"t": bytes(2**24)}})
        {call if "atexit" in call else ""}
        import shoal
        {"" if "atexit" in call else call}
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=200
    )
    assert done.stdout == "the others ran\n"
    if step == 1:
        assert done.returncode == 1 and "not saved: saving step 1" in done.stderr
    else:
        assert (done.returncode, done.stderr) == (0, "")
        shoal.Checkpoint(blocked, 2).verify()


def test_a_child_whose_save_fails_unheard_has_failed(dom, blocked):
    child = multiprocessing.get_context("fork").Process(target=dom.save, args=(blocked, 1))
    child.start()
    child.join()
    assert child.exitcode == 1


def test_a_table_opens_in_safetensors_and_comes_back_through_a_delta(dom, tmp_path):
    table = dom.hash_table("emb", dim=4, optimizer=shoal.Adagrad(lr=0.1))
    ids = numpy.array([7, -3, 2**40, 11])
    table.lookup(ids)
    table.apply_gradients(ids, numpy.ones((4, 4), "float32"))
    dom.save(tmp_path, 1, incremental=True).wait()
    saved = safetensors.numpy.load_file(tmp_path / "step-0000000001.safetensors")
    assert sorted(saved["emb#keys"]) == sorted(ids)
    numpy.testing.assert_array_equal(saved["emb"], table.lookup(saved["emb#keys"]), strict=True)
    [slot] = (array for key, array in saved.items() if key.startswith("emb#slot."))
    assert slot.shape == (4, 4) and (slot >= 1).all()

    table.apply_gradients(ids[:1], numpy.ones((1, 4), "float32"))
    assert dom.save(tmp_path, 2, incremental=True, max_deltas=1).wait().deltas == 1
    delta = safetensors.numpy.load_file(tmp_path / "step-0000000002.safetensors")
    assert delta["emb#keys"].tolist() == [7]
    assert dom.save(tmp_path, 3, incremental=True, max_deltas=1).wait().deltas == 0
    with shoal.open() as fresh:
        assert fresh.restore(tmp_path, 2) == 2
        numpy.testing.assert_array_equal(fresh.hash_table("emb").lookup(ids), table.lookup(ids))
        fresh.hash_table("emb").lookup(numpy.array([99]))
        for merge, rows in (True, 5), (False, 4):
            fresh.restore(tmp_path, 1, roll_back=True, merge=merge)
            assert len(fresh.hash_table("emb")) == rows
