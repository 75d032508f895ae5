"""Look up a batch of random ids among 4M rows of 16, and update those rows by Adagrad."""

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from harness import QUICK, Case, Run, serve, use_both_cores

use_both_cores()  # before OpenMP counts them

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402

import shoal.torch  # noqa: E402

ROWS = 1 << 17 if QUICK else 4 << 20
DIM, RATE, EPSILON = 16, 0.1, 1e-10
BAG = {"rows": 1, "bags of 1": 1, "bags of 16": 16}
# OpenMP's idle threads spin for up to 0.2 s, and would take a core from the other side's round.
SPIN_SECONDS = 0 if QUICK else 0.25


class Trainer(NamedTuple):
    """All rows start as zeros."""

    forward: Callable[[Tensor], Tensor]
    step: Callable[[], None] = lambda: None


def with_shoal(ids: int, bag: int) -> Trainer:
    table = shoal.open().hash_table(
        "rows",
        DIM,
        initializer=shoal.init.Zeros(),
        optimizer=shoal.Adagrad(RATE, initial_accumulator=0, epsilon=EPSILON),
    )
    for keys in torch.arange(ROWS).split(ids):
        table.lookup(keys)
    if bag == 1:
        return Trainer(shoal.torch.Embedding(table))
    module, offsets = shoal.torch.EmbeddingBag(table, mode="sum"), torch.arange(0, ids, bag)
    return Trainer(lambda keys: module(keys, offsets))


def with_torch(ids: int, bag: int) -> Trainer:
    """Its fused Adagrad takes no sparse gradients."""
    torch.sparse.check_sparse_tensor_invariants.disable()
    module = nn.Embedding.from_pretrained(torch.zeros(ROWS, DIM), freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(module.parameters(), RATE, eps=EPSILON)

    def step() -> None:
        optimizer.step()
        module.weight.grad = None

    return Trainer(module, step)


def with_fbgemm(ids: int, bag: int) -> Trainer:
    """It updates during the backward pass, and indexes an array where Shoal hashes."""
    import fbgemm_gpu.split_table_batched_embeddings_ops_training as fb

    module = fb.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, DIM, fb.EmbeddingLocation.HOST, fb.ComputeDevice.CPU)],
        optimizer=fb.OptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=EPSILON,
        stochastic_rounding=False,
        bounds_check_mode=fb.BoundsCheckMode.NONE,
    )
    module.split_embedding_weights()[0].zero_()
    offsets = torch.arange(0, ids + 1, bag)
    return Trainer(lambda keys: module(keys, offsets))


def setup(case: Case) -> Run:
    torch.set_num_threads(2)
    torch.manual_seed(1)
    bag = BAG[case.label]
    sides = {"shoal": with_shoal, "torch": with_torch, "fbgemm": with_fbgemm}
    forward, step = sides[case.side](case.items, bag)
    # Each batch starts with a bag of rows that are nowhere else, whose course is known.
    drawn = torch.randint(bag, ROWS, (ROWS // case.items, case.items))
    drawn[:, :bag] = torch.arange(bag)
    batches = itertools.cycle(drawn.unbind())
    gradient = torch.ones(case.items // bag, DIM)
    steps = itertools.count(1)

    @torch.no_grad()
    def first_bag() -> float:
        return float(forward(drawn[0])[0, -1]) / bag

    def run(iterations: int) -> float:
        before = first_bag()
        began = time.perf_counter()
        for keys in itertools.islice(batches, iterations):
            forward(keys).backward(gradient)
            step()
        seconds = time.perf_counter() - began
        expected = sum(RATE / math.sqrt(n) for n in itertools.islice(steps, iterations))
        if not math.isclose(moved := before - first_bag(), expected, rel_tol=0.02):
            raise AssertionError(f"a row has moved by {moved}, and not by {expected}")
        time.sleep(SPIN_SECONDS)
        return seconds

    return run


if __name__ == "__main__":
    serve(setup)
