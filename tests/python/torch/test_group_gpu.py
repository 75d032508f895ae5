"""CUDA tensors, which the group hands to NCCL."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from group_checks import check_everything
from ranks import PATIENCE, fork_ranks, join

from shoal.torch._group import process_group

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class OnGpu(torch.Tensor):
    """Lies in the CPU's memory, and tells Python otherwise."""

    is_cpu, is_cuda = False, True
    __torch_function__ = torch._C._disabled_torch_function_impl


def test_forwarding_with_gloo_in_the_place_of_nccl(tmp_path, monkeypatch):
    monkeypatch.setattr(process_group, "_open_nccl", dist.ProcessGroupGloo)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))

    def make(*values):
        return torch.tensor(values, dtype=torch.float32).as_subclass(OnGpu)

    def body(rank):
        join(tmp_path, rank, 2)
        world = dist.group.WORLD
        check_everything(rank, 2)
        inner = world._get_backend(torch.device("cuda"))
        world._inner._register_backend(
            torch.device("cpu"), dist.ProcessGroup.BackendType.NCCL, inner
        )
        world._runner.close(PATIENCE)  # so that a call that is not forwarded fails

        dist.all_reduce(total := make(rank + 1))
        dist.broadcast(copy := make(rank), 1)
        dist.reduce(reduced := make(rank + 1), 0)
        assert (total.item(), copy.item()) == (3, 1) and (rank or reduced.item() == 3)
        dist.all_gather(outs := [make(9), make(9)], make(rank))
        dist.all_gather_into_tensor(out := make(9, 9), make(rank))
        assert out.tolist() == torch.cat(outs).tolist() == [0, 1]
        dist.gather(make(rank + 4), None if rank else outs, 0)
        dist.scatter(out := make(9), None if rank else outs, 0)
        assert out.item() == rank + 4
        dist.reduce_scatter_tensor(out := make(9), make(1, 2))
        dist.reduce_scatter(other := make(9), [make(1), make(2)])
        assert out.item() == other.item() == 2 * rank + 2
        dist.all_to_all_single(out := make(9, 9), make(rank, rank + 2))
        assert out.tolist() == [2 * rank, 2 * rank + 1]
        (dist.recv if rank else dist.send)(out := make(rank + 7), 1 - rank)
        assert out.item() == 7
        dist.destroy_process_group()

    fork_ranks(tmp_path, 2, body)


SCRIPT = """
import os, torch, torch.distributed as dist
import shoal.torch

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(device := torch.device("cuda", rank))
dist.init_process_group("shoal", device_id=device)
for where in device, "cpu":
    dist.all_reduce(tensor := torch.ones(1000, device=where))
    assert tensor.eq(size).all()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1).to(device))
model(torch.full((3,), float(rank), device=device)).backward()
assert model.module.weight.grad.eq((size - 1) / 2).all()
dist.barrier(device_ids=[rank])

gpu = torch.cuda.get_device_properties(device)
address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
node = int(open(f"/sys/bus/pci/devices/{address}/numa_node").read())
for cpu in os.sched_getaffinity(0) if node >= 0 else ():
    assert os.path.exists(f"/sys/devices/system/node/node{node}/cpu{cpu}")
dist.destroy_process_group()
"""


@pytest.mark.skipif(
    not dist.is_nccl_available() or not torch.cuda.device_count(), reason="needs a GPU and NCCL"
)
def test_cuda_tensors_under_shoal_run(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    ranks = str(min(torch.cuda.device_count(), 2))
    subprocess.run(
        ["shoal", "run", "-n", ranks, "--pin-to-gpu", sys.executable, script],
        env={**os.environ, "NCCL_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=300,
    )
