"""How gradients get from autograd to a table's optimizer.

All that a table is given for one backward pass, or one step, makes one update. Two would not be the
same under any optimizer but SGD.
"""

import ctypes
import os
import weakref
from typing import Any, NamedTuple

import numpy
import torch
from numpy.typing import NDArray

from shoal._table import Combiner, HashTable

# PyTorch has it from 2.10 on.
_parallel_for = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
_address = ctypes.cast(_parallel_for or 0, ctypes.c_void_p).value or 0


def _after_fork() -> None:
    """GNU's OpenMP would wait for ever for the parent's threads, and every save for that call."""
    global _address
    _address = 0


os.register_at_fork(after_in_child=_after_fork)


def use_torch_threads(table: HashTable) -> None:
    """Comes before each call, since a handle that has been unpickled starts afresh."""
    table._use_torch_threads(_address)


class Bags(NamedTuple):
    """As the extension takes them. Weights go only with "sum"."""

    offsets: NDArray[Any]
    weights: NDArray[Any] | None
    combiner: Combiner
    tiles: None = None


class Gradient(NamedTuple):
    """A row for each key, or for each bag."""

    table: HashTable
    keys: NDArray[Any]
    bags: Bags | None
    rows: torch.Tensor

    def by_key(self) -> NDArray[Any]:
        rows = self.rows.numpy()
        if self.bags is None:
            return rows.reshape(self.keys.size, *self.table.row_shape)
        sizes = numpy.diff(self.bags.offsets, append=self.keys.size)
        factors = self.bags.weights
        if self.bags.combiner == "mean":
            factors = 1 / sizes.repeat(sizes).astype("float32")
        rows = rows.repeat(sizes, axis=0)
        return rows if factors is None else (rows.T * factors).T


def identify(table: HashTable) -> tuple[str, str]:
    return table.domain.name, table.name


def apply(gradients: list[Gradient], step: int | None = None) -> None:
    """One update of one table."""
    table, keys, bags, rows = gradients[0]
    use_torch_threads(table)
    if len(gradients) == 1:
        table._apply(keys, rows.numpy(), bags, step)
    else:
        keys = numpy.concatenate([gradient.keys.ravel() for gradient in gradients])
        table._apply(keys, numpy.concatenate([each.by_key() for each in gradients]), None, step)


class _Pass:
    """Only the engine refers to it, so a backward pass that fails takes its gradients with it."""

    def __init__(self) -> None:
        self.gradients: dict[tuple[str, str], list[Gradient]] = {}

    def __call__(self) -> None:
        while self.gradients:
            apply(self.gradients.popitem()[1])


_passes: weakref.WeakValueDictionary[int, _Pass] = weakref.WeakValueDictionary()


def apply_after_backward(gradient: Gradient) -> None:
    task = torch._C._current_graph_task_id()
    if (this_pass := _passes.get(task)) is None:
        this_pass = _passes[task] = _Pass()
        torch.autograd.Variable._execution_engine.queue_callback(this_pass)
    this_pass.gradients.setdefault(identify(gradient.table), []).append(gradient)
