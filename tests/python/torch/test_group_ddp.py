"""DistributedDataParallel on Shoal, against the same on gloo."""

import contextlib

import pytest
import torch
import torch._dynamo  # which DDP would otherwise import in every rank
import torch.distributed as dist
from ranks import die, run_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


class Model(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.embedding = nn.Embedding(50, 16, sparse=sparse)
        self.layers = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Tanh())
        self.heads = nn.ModuleList(nn.Linear(64, 1) for _ in range(2))

    def forward(self, ids, heads):
        hidden = self.layers(self.embedding(ids))
        return sum(self.heads[head](hidden) for head in heads)


def train(group, rank, *, sparse=False, hook=None, join=None, accumulate=False, **options):
    torch.manual_seed(rank)
    model = DistributedDataParallel(Model(sparse), process_group=group, **options)
    first = model.module.layers[0].weight.detach().clone()
    if hook:
        model.register_comm_hook(group, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    with contextlib.nullcontext() if join is None else model.join(**join):
        for step in range(4 if join is None else 2 + 2 * rank):
            heads = [(step + rank) % 2] if options.get("find_unused_parameters") else [0, 1]
            holds_back = accumulate and step % 2 == 0
            with model.no_sync() if holds_back else contextlib.nullcontext():
                (model(torch.randint(50, (8,)), heads) - 1).square().mean().backward()
            if not holds_back:
                optimizer.step()
                optimizer.zero_grad()
    assert not model.module.layers[0].weight.allclose(first, atol=1e-4)
    return model.state_dict()


SETTINGS = [
    {},
    {"bucket_cap_mb": 0.001, "gradient_as_bucket_view": True},
    {"static_graph": True},
    {"find_unused_parameters": True},
    {"accumulate": True},
    {"sparse": True},
    {"hook": default_hooks.allreduce_hook},
    {"join": {}},
    {"join": {"divide_by_initial_world_size": False}},
    {"join": {}, "find_unused_parameters": True, "bucket_cap_mb": 0.001},
]


def compare_with_gloo(rank, size):
    gloo = dist.new_group(backend="gloo")
    for settings in SETTINGS:
        ours, theirs = train(dist.group.WORLD, rank, **settings), train(gloo, rank, **settings)
        torch.testing.assert_close(ours, theirs, msg=lambda text, s=settings: f"{s}: {text}")


@pytest.mark.parametrize("hosts", [3, pytest.param([0, 1, 0], marks=pytest.mark.full)], ids=str)
def test_ddp_gives_gloos_results(tmp_path, hosts):
    run_ranks(tmp_path, hosts, compare_with_gloo)


def test_fully_sharded_training_gives_ddps_results(tmp_path):
    def body(rank, size):
        weights = []
        for wrap in DistributedDataParallel, fully_shard:
            torch.manual_seed(0)
            model = wrap(nn.Sequential(layer := nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            torch.manual_seed(rank)
            for _ in range(3):
                optimizer.zero_grad()
                model(torch.randn(4, 5)).square().mean().backward()
                optimizer.step()
            weights.append(layer.weight)
        torch.testing.assert_close(weights[1].full_tensor(), weights[0])

    if torch.cuda.is_available():
        pytest.skip("it would shard over the GPUs")
    run_ranks(tmp_path, 2, body)


@pytest.mark.parametrize("late", [False, True], ids=["before the call", "during it"])
def test_backward_names_a_dead_rank(tmp_path, late):
    def body(rank, size):
        model = DistributedDataParallel(nn.Linear(3, 1))
        loss = model(torch.ones(3)).sum()
        if rank == 1:
            if late:
                dist.recv(torch.empty(1), 0)
            die()
        if late:

            def reduce_then_tell(_, bucket):
                future = default_hooks.allreduce_hook(None, bucket)
                dist.send(torch.ones(1), 1)
                return future

            model.register_comm_hook(None, reduce_then_tell)
        with pytest.raises(RuntimeError, match=r"rank 1 .*has died"):
            loss.backward()

    run_ranks(tmp_path, 2, body, killed=[1])
