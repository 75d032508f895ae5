"""The process group's calls, its failures, and the ways to start it."""

import functools
import gc
import os
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import network
import pytest
import torch
import torch.distributed as dist
from group_checks import check_everything, of, same, total
from ranks import FORK, PATIENCE, die, fork_ranks, join, pretend_host, run_ranks

import shoal

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("hosts", [1, 2, 3, [0, 1, 1, 2]], ids=str)
def test_every_call(tmp_path, hosts):
    run_ranks(tmp_path, hosts, check_everything)


@pytest.mark.parametrize("hosts", [[0, 0], [0, 1]], ids=str)
def test_another_default_device(tmp_path, hosts):
    def body(rank):
        pretend_host(tmp_path, hosts[rank])
        own, gathered, sparse = of(rank, 2), torch.empty(4), of(rank, 2).to_sparse()
        with torch.device("meta"):
            join(tmp_path, rank, 2)
            # As C++ calls it. torch's own functions switch the default off.
            dist.group.WORLD.all_gather_single(gathered, own).wait()
            dist.group.WORLD.allreduce([sparse]).wait()
            dist.group.WORLD.all_to_all_single(own, own, [], []).wait()
            dist.destroy_process_group()
        same(gathered, torch.cat([of(0, 2), of(1, 2)]))
        same(sparse.to_dense(), total(2, 2))
        same(own, gathered[rank::2])

    fork_ranks(tmp_path, 2, body)


def test_ranks_that_disagree_are_told_and_go_on(tmp_path):
    def body(rank, size):
        parts = [1, 2] if rank else [1, 1]
        for words, call in [
            ("the count", lambda: dist.all_reduce(torch.ones(rank + 1))),
            (
                "the dtype",
                lambda: dist.broadcast(torch.ones(1).to([torch.int, torch.float][rank]), 0),
            ),
            ("the operation", lambda: dist.barrier() if rank else dist.all_reduce(torch.ones(1))),
            (
                "rank 1 sends 8 bytes to rank 1, which expects 4",
                lambda: dist.all_to_all_single(torch.ones(2), torch.ones(sum(parts)), None, parts),
            ),
        ]:
            with pytest.raises(shoal.MismatchError, match=words):
                call()
        dist.send(torch.ones(3), 1 - rank)
        with pytest.raises(shoal.ShapeError, match="sent 12 bytes"):
            dist.recv(torch.ones(2), 1 - rank)
        dist.all_reduce(tensor := of(rank, 3))
        same(tensor, total(size, 3))

    run_ranks(tmp_path, 2, body)


@pytest.mark.parametrize(
    ("hosts", "victim"),
    [(3, 0), (3, 2), ([0, 0, 1, 1], 3), ([0, 0, 1, 1], 2), ([0, 1, 2], 1)],
    ids=str,
)
def test_a_death_in_a_collective_is_named(tmp_path, hosts, victim):
    def body(rank, size):
        tensor = torch.zeros(200_000)
        dist.barrier()
        if rank == victim:
            threading.Timer(0.05, die).start()
        with pytest.raises(shoal.PeerDiedError, match=rf"^rank {victim} .*has died") as caught:
            while True:
                dist.all_reduce(tensor)
        assert isinstance(caught.value, dist.DistBackendError)
        with pytest.raises(shoal.PeerDiedError, match=f"^rank {victim} "):
            dist.barrier()

    run_ranks(tmp_path, hosts, body, killed=[victim])


def test_a_death_ends_every_kind_of_wait_and_the_rest_form_again(tmp_path):
    def body(rank, size):
        pair, rest = dist.new_group([1, 2]), dist.new_group([0, 1])
        if rank == 2:
            dist.send(torch.tensor(5), 0, tag=1)
            for source in 0, 1:
                dist.recv(torch.empty(1), source)
            die()
        work = dist.all_reduce(torch.ones(1), async_op=True)
        receive = dist.irecv(torch.empty(1), 2)
        dist.send(torch.ones(1), 2)
        for wait in work.wait, receive.wait, lambda: dist.recv(torch.empty(1), tag=2):
            with pytest.raises(shoal.PeerDiedError, match=r"^rank 2 "):
                wait()
        with pytest.raises(RuntimeError, match="rank 2 "):
            work.get_future().wait()
        with pytest.raises(shoal.PeerDiedError, match=r"^rank 2 "):
            while True:
                dist.send(torch.ones(1), 2)
        if rank == 0:
            dist.recv(last_words := torch.tensor(0), 2, tag=1)
            assert last_words == 5
        else:
            with pytest.raises(shoal.PeerDiedError, match=r"^rank 2 \(the group's rank 1\)"):
                dist.barrier(pair)
        dist.barrier(rest)
        dist.destroy_process_group()
        (tmp_path / "again").mkdir(exist_ok=True)
        join(tmp_path / "again", rank, 2)
        dist.all_reduce(tensor := of(rank, 3))
        same(tensor, total(2, 3))

    run_ranks(tmp_path, 3, body, killed=[2])


def test_timeouts_name_the_late_rank(tmp_path):
    over, soon = FORK.Barrier(3), timedelta(milliseconds=50)

    def body(rank, size):
        if rank != 1:
            with pytest.raises(TimeoutError, match="rank 1 to send with tag 4"):
                dist.irecv(torch.empty(1), 1, tag=4).wait(soon)
            work = dist.barrier(async_op=True)
            with pytest.raises(TimeoutError, match="still under way"):
                work.wait(soon)
        over.wait()
        assert dist.barrier() is None if rank == 1 else work.wait()
        if rank != 1:
            dist.group.WORLD.set_timeout(soon)
            for _ in range(2):
                with pytest.raises(TimeoutError, match="rank [12]" if rank == 0 else "rank [01]"):
                    dist.all_reduce(torch.ones(1))
        over.wait()

    run_ranks(tmp_path, 3, body)


def test_a_late_host_times_the_others_out(tmp_path):
    over = FORK.Barrier(3)

    def body(rank, size):
        if rank != 2:
            dist.group.WORLD.set_timeout(timedelta(milliseconds=100))
            with pytest.raises(shoal.TimeoutError):
                dist.all_reduce(torch.ones(1))
        over.wait(PATIENCE)

    run_ranks(tmp_path, [0, 0, 1], body)


def test_joining_times_out_and_names_the_absent(tmp_path):
    def body(rank):
        with pytest.raises(TimeoutError, match="rank 1, rank 2 did not join"):
            join(tmp_path, 0, 3, timeout=0.1)

    fork_ranks(tmp_path, 1, body)


def during_the_next_wait(handler):
    """Calls it from a signal handler, once this thread waits in the library."""

    def try_now(number, frame):
        if frame.f_code.co_name in ("meet", "_take"):
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            handler(number, frame)

    signal.signal(signal.SIGALRM, try_now)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)


def test_ctrl_c_and_abort_end_a_wait(tmp_path):
    over = FORK.Event()

    def body(rank, size):
        other = dist.new_group()
        if rank == 1:
            assert over.wait(PATIENCE)
            with pytest.raises(shoal.PeerDiedError, match=r"rank 0 .*has left"):
                dist.barrier()
            return
        work = dist.barrier(other, async_op=True)
        other.abort()
        with pytest.raises(shoal.Error, match="destroyed"):
            work.wait()
        during_the_next_wait(signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            dist.barrier()
        dist.destroy_process_group()
        over.set()

    run_ranks(tmp_path, 2, body)


@pytest.mark.parametrize("call", ["barrier", "recv"])
def test_a_signal_handler_may_destroy_the_group(tmp_path, call):
    over = FORK.Event()

    def handler(*_):
        if call == "barrier":
            with pytest.raises(shoal.BusyError, match="signal handler"):
                dist.barrier()
        dist.destroy_process_group()

    def body(rank, size):
        if rank == 1:
            assert over.wait(PATIENCE)
            return
        during_the_next_wait(handler)
        with pytest.raises(shoal.Error, match="destroyed"):
            dist.barrier() if call == "barrier" else dist.recv(torch.ones(1), 1)
        over.set()

    run_ranks(tmp_path, 2, body)


def test_more_tags_than_the_rendezvous_has_keys(tmp_path):
    def body(rank, size):
        tensors = [torch.tensor(tag * rank) for tag in range(1200)]
        works = [dist.isend(tensor, 0, tag=tag) for tag, tensor in enumerate(tensors) if rank]
        dist.barrier()
        works += [dist.irecv(tensors[tag], 1, tag=tag) for tag in range(1200)[::-1] if not rank]
        assert all(work.wait() for work in works)
        assert torch.stack(tensors).tolist() == list(range(1200))

    run_ranks(tmp_path, 2, body)


def test_subgroups_share_the_domain(tmp_path):
    def body(rank, size):
        dist.new_group([1, 2])
        dist.barrier()
        assert len(os.listdir(os.environ["SHOAL_DIR"])) == 1
        dist.barrier()

    run_ranks(tmp_path, 3, body)


def test_a_forked_child_cannot_disturb_the_group(tmp_path):
    def child(_):
        for call in dist.barrier, lambda: dist.recv(torch.ones(1)):
            with pytest.raises(shoal.ForkedError):
                call()
        dist.destroy_process_group()

    def body(rank, size):
        fork_ranks(tmp_path / "host0", 1, child)
        dist.barrier()

    run_ranks(tmp_path, 2, body)


@pytest.mark.parametrize(("hosts", "rounds"), [(1, 70), (2, 5)])
def test_groups_come_and_go_on_one_store_and_leave_nothing(tmp_path, hosts, rounds):
    def body(rank):
        pretend_host(tmp_path, rank % hosts)
        store, counts = dist.FileStore(str(tmp_path / "store"), 2), set()
        for _ in range(rounds):
            dist.init_process_group("shoal", store=store, rank=rank, world_size=2)
            dist.all_reduce(tensor := of(rank, 3), async_op=True).wait()
            same(tensor, total(2, 3))
            dist.destroy_process_group()
            counts.add((len(os.listdir("/proc/self/fd")), threading.active_count()))
        assert len(counts) == 1

    fork_ranks(tmp_path, 2, body)
    assert not list(tmp_path.glob("host*/*"))


def test_messages_leave_nothing_in_the_domain(tmp_path):
    def body(rank, size):
        gc.disable()
        for i in range(300):
            dist.send(torch.ones(1000), 1 - rank, tag=i)
            dist.recv(torch.empty(1000), 1 - rank, tag=i)
        dist.barrier()
        assert dist.group.WORLD._link._domain.stats().tensors == 0

    run_ranks(tmp_path, 2, body)


@pytest.mark.parametrize("method", ["tcp", "env", "beside gloo"])
def test_other_ways_to_join(tmp_path, method):
    def body(rank, port):
        group = None
        if method == "tcp":
            dist.init_process_group("shoal", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
        elif method == "env":
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            dist.init_process_group("shoal")
        else:
            join(tmp_path, rank, 2, "gloo")
            group = dist.new_group(backend="shoal")
        dist.all_reduce(tensor := of(rank, 3), group=group)
        same(tensor, total(2, 3))

    def launch(_):
        fork_ranks(tmp_path / "ranks", 2, functools.partial(body, port=network.private_port()))

    (tmp_path / "ranks").mkdir()
    fork_ranks(tmp_path, 1, launch)


SCRIPT = """
import os, signal, torch, torch.distributed as dist
import shoal.torch

dist.init_process_group("shoal")
if dist.get_rank() == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] < os.environ["RESTARTS"]:
    os.kill(os.getpid(), signal.SIGKILL)
tensor = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(tensor, async_op=True).wait()
os.write(1, b"sum %d\\n" % tensor)
"""


@pytest.mark.parametrize("restarts", ["0", pytest.param("1", marks=pytest.mark.full)])
@pytest.mark.parametrize("launcher", ["torchrun", "shoal run"])
def test_launchers(tmp_path, launcher, restarts):
    (script := tmp_path / "train.py").write_text(SCRIPT)

    def launch(_):
        address = ["--master-addr=127.0.0.1", f"--master-port={network.private_port()}"]
        if launcher == "torchrun":
            command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
            command += [*address, f"--max-restarts={restarts}", script]
        else:
            command = ["shoal", "run", "-n2", "--restart-group", f"--max-restarts={restarts}"]
            command += [sys.executable, script]
        os.environ["RESTARTS"] = restarts
        done = subprocess.run(command, capture_output=True, text=True, timeout=1.5 * PATIENCE)
        assert (done.returncode, done.stdout) == (0, "sum 3\nsum 3\n"), done.stderr

    fork_ranks(tmp_path, 1, launch)


@pytest.mark.full
def test_the_manuals_example(tmp_path):
    page = (Path(__file__).parents[3] / "docs/pytorch-distributed.md").read_text()
    (script := tmp_path / "train.py").write_text(page.split("```python")[1].split("```")[0])

    def launch(_):
        network.private_port()
        command = ["shoal", "run", "-n2", "--prefix", sys.executable, script]
        lines = subprocess.check_output(command, text=True).splitlines()
        assert sorted(lines) == ["[0] 0 tensor([1.])", "[1] 1 tensor([1.])"]

    fork_ranks(tmp_path, 1, launch)
