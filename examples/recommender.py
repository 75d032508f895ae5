"""A recommender that several processes train at once, on shared embeddings and a shared network.

The clicks are made up from a hidden taste for each user and each item. The model sees only their ids,
which are 64-bit hashes that nobody numbers first, and a few items that the user liked before. The
workers draw batches from a queue, and their updates race. If one is killed, the others do its share.

    ./dev python examples/recommender.py --workers 4
"""

import argparse
import multiprocessing
import os
import sys
import time
from typing import NamedTuple

import torch
from torch import Tensor, nn

import shoal
import shoal.torch

DIM = 16
TASTES = 4
HISTORY = 8
BATCH = 1024


class Batch(NamedTuple):
    users: Tensor
    histories: Tensor
    items: Tensor
    clicks: Tensor
    odds: Tensor
    """The true log odds, which the model never sees."""


class World:
    """Makes up the data. A batch depends only on its number."""

    def __init__(self, users: int, items: int) -> None:
        random = torch.Generator().manual_seed(0)
        self.user_ids = torch.randint(-(2**63), 2**63 - 1, (users,), generator=random)
        self.item_ids = torch.randint(-(2**63), 2**63 - 1, (items,), generator=random)
        self.user_tastes = torch.randn(users, TASTES, generator=random)
        self.item_tastes = torch.randn(items, TASTES, generator=random)
        shown = torch.randint(items, (users, 4 * HISTORY), generator=random)
        liking = (self.item_tastes[shown] * self.user_tastes[:, None]).sum(2)
        self.histories = self.item_ids[shown.gather(1, liking.topk(HISTORY).indices)]

    def batch(self, number: int, size: int = BATCH) -> Batch:
        random = torch.Generator().manual_seed(1 + number)
        users = torch.randint(len(self.user_ids), (size,), generator=random)
        items = torch.randint(len(self.item_ids), (size,), generator=random)
        odds = 2 * (self.user_tastes[users] * self.item_tastes[items]).sum(1)
        clicks = torch.bernoulli(odds.sigmoid(), generator=random)
        return Batch(
            self.user_ids[users], self.histories[users], self.item_ids[items], clicks, odds
        )


class Recommender(nn.Module):
    def __init__(self, domain: shoal.Domain) -> None:
        super().__init__()
        adagrad = shoal.Adagrad(lr=0.2, initial_accumulator=1e-5)
        with shoal.scope("embeddings", initializer=shoal.init.Normal(stddev=0.05)):
            users = domain.hash_table("users", dim=DIM, optimizer=adagrad)
            items = domain.hash_table("items", dim=DIM, optimizer=adagrad)
        self.user = shoal.torch.Embedding(users)
        self.item = shoal.torch.Embedding(items)
        self.history = shoal.torch.EmbeddingBag(items, mode="mean")
        self.mix = nn.Linear(2 * DIM, DIM)

    def forward(self, batch: Batch) -> Tensor:
        user = torch.cat([self.user(batch.users), self.history(batch.histories)], 1)
        odds: Tensor = (self.mix(user) * self.item(batch.items)).sum(1)
        return odds


def train(
    model: Recommender, optimizer: torch.optim.Optimizer, world: World, batches: shoal.WorkQueue
) -> None:
    for work in batches:
        batch = world.batch(work.index)
        optimizer.zero_grad()
        # The tables are updated by the end of this call.
        nn.functional.binary_cross_entropy_with_logits(model(batch), batch.clicks).backward()
        optimizer.step()


def area_under_curve(scores: Tensor, clicks: Tensor) -> float:
    """How often a click scores higher than a miss."""
    hits, misses = scores[clicks == 1], scores[clicks == 0].sort().values
    below = torch.searchsorted(misses, hits) + torch.searchsorted(misses, hits, right=True)
    return float(below.double().mean()) / (2 * len(misses))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--workers", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--users", type=positive, default=50_000)
    parser.add_argument("--items", type=positive, default=10_000)
    parser.add_argument("--batches", type=positive, default=5_000)
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    world = World(options.users, options.items)
    with shoal.open() as domain:
        model = shoal.torch.share(Recommender(domain), domain)
        optimizer = torch.optim.Adagrad(model.mix.parameters(), lr=0.05)
        batches = domain.work_queue("batches", options.batches)
        fork = multiprocessing.get_context("fork")
        workers = [
            fork.Process(target=train, args=(model, optimizer, world, batches), daemon=True)
            for _ in range(options.workers)
        ]
        began = time.monotonic()
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        seconds = time.monotonic() - began
        if not (finished := sum(worker.exitcode == 0 for worker in workers)):
            sys.exit("no worker has finished")

        unseen = world.batch(options.batches, size=50_000)
        with torch.no_grad():
            learnt = area_under_curve(model.eval()(unseen), unseen.clicks)
        print(f"{finished} of {len(workers)} workers finished in {seconds:.1f} s")
        print(f"{len(model.user.table)} users and {len(model.item.table)} items have rows")
        print(
            f"AUC {learnt:.3f}; the true odds give {area_under_curve(unseen.odds, unseen.clicks):.3f}"
        )


if __name__ == "__main__":
    main()
