"""Two network namespaces as hosts, joined by a virtual cable and to nothing else."""

import os
from datetime import timedelta
from pathlib import Path

import network
import pytest
import torch
import torch.distributed as dist
from group_checks import check_everything
from ranks import FORK, PATIENCE, die, fork_ranks
from test_group_ddp import compare_with_gloo

import shoal

HOSTS = [0, 0, 1, 1]

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def make_hosts():
    """Returns a descriptor of each namespace. They go when this process and its children do."""
    spaces = [network.create(), network.create()]
    network.ip(f"link add wire1 type veth peer name wire0 netns /proc/{os.getpid()}/fd/{spaces[0]}")
    for host, space in enumerate(spaces):
        network.enter(space)
        network.ip(f"address add 10.77.0.{host + 1}/24 dev wire{host}")
        network.ip(f"link set wire{host} up")
    return spaces


def run_on_hosts(folder, body, killed=()):
    refused = folder / "refused"

    def in_group(rank, space):
        network.enter(space)
        os.environ["GLOO_SOCKET_IFNAME"] = f"wire{HOSTS[rank]}"
        timeout = timedelta(seconds=PATIENCE)
        dist.init_process_group("shoal", "tcp://10.77.0.1:29500", timeout, len(HOSTS), rank)
        body(rank, len(HOSTS))

    def set_up(_):
        try:
            spaces = make_hosts()
        except OSError as error:
            refused.write_text(str(error))
            return
        fork_ranks(folder / "ranks", len(HOSTS), lambda r: in_group(r, spaces[HOSTS[r]]), killed)

    (folder / "ranks").mkdir()
    fork_ranks(folder, 1, set_up)
    if refused.exists():
        pytest.skip(f"cannot make network namespaces: {refused.read_text()}")


def bytes_sent(device):
    rows = dict(row.split(":") for row in Path("/proc/net/dev").read_text().splitlines()[2:])
    return int({name.strip(): row for name, row in rows.items()}[device].split()[8])


def test_every_call_and_ddp(tmp_path):
    def body(rank, size):
        tensor = torch.ones(1 << 20)
        dist.barrier()
        before = bytes_sent("lo"), bytes_sent(f"wire{HOSTS[rank]}")
        dist.barrier()
        dist.all_reduce(tensor)
        dist.barrier()
        # One copy crosses the cable each way, and none goes through a socket within a host.
        assert bytes_sent("lo") - before[0] < 0.01 * tensor.nbytes
        assert 1 <= (bytes_sent(f"wire{HOSTS[rank]}") - before[1]) / tensor.nbytes < 1.4
        check_everything(rank, size)
        compare_with_gloo(rank, size)
        dist.destroy_process_group()

    run_on_hosts(tmp_path, body)


@pytest.mark.parametrize("victim", [0, 3], ids=["with the store", "on the other host"])
def test_a_death_is_named_on_both_hosts(tmp_path, victim):
    started = FORK.Barrier(len(HOSTS))

    def body(rank, size):
        started.wait(PATIENCE)
        if rank == victim:
            die()
        with pytest.raises(shoal.PeerDiedError, match=f"^rank {victim} "):
            dist.all_reduce(torch.ones(1))

    run_on_hosts(tmp_path, body, killed=[victim])
