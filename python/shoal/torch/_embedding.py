"""Embedding and EmbeddingBag on shared hash tables. See docs/pytorch-store.md."""

from typing import Any, Literal

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal._arrays import elements, integers
from shoal._errors import InvalidError, ShapeError
from shoal._table import HashTable
from shoal.torch._table_gradients import Bags, Gradient, apply_after_backward, use_torch_threads


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, module: "TableModule", keys: NDArray[Any], bags: Bags | None
    ) -> Tensor:
        ctx.lookup = anchor, module, module.training, keys, bags
        return module._read(keys, bags)

    @staticmethod
    def backward(ctx: Any, rows: Tensor) -> tuple[Tensor, None, None, None]:
        anchor, module, training, keys, bags = ctx.lookup
        rows = rows.detach() if rows.requires_grad else rows
        if training and module._kept is None:
            apply_after_backward(Gradient(module.table, keys, bags, rows.contiguous()))
        elif training:
            rows = rows.clone(memory_format=torch.contiguous_format)
            module._kept.append(Gradient(module.table, keys, bags, rows))
            # As a dense gradient would, the anchor's shows an overflow: to a GradScaler, say.
            return (rows.sum() * 0).to(anchor).view(1), None, None, None
        return torch.zeros_like(anchor), None, None, None


class TableModule(nn.Module):
    """A module whose weights are in a table.

    Its one parameter, `anchor`, is a zero that stands for them: autograd and DDP follow it, and
    `to()` and `requires_grad_()` act on it.
    """

    table: HashTable
    padding_idx: int | None
    anchor: nn.Parameter

    def __init__(self, table: HashTable, padding_idx: int | None) -> None:
        if not isinstance(table, HashTable):
            raise TypeError(
                f"shoal.torch.{type(self).__name__} takes a table, such as domain.hash_table("
                f"'name', dim=16, optimizer=shoal.Adagrad(lr=0.1)), and not {table!r}"
            )
        super().__init__()
        self.table = table
        self.padding_idx = padding_idx
        self.anchor = nn.Parameter(torch.zeros(1), table.info().optimizer is not None)
        self._kept: list[Gradient] | None = None
        """The gradients that wait for a FusedOptimizer, if one has this module."""

    @property
    def embedding_dim(self) -> int:
        """The last dimension of a row."""
        return self.table.row_shape[-1]

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, dim={self.table.row_shape}{padding}"

    def __getstate__(self) -> dict[str, Any]:
        return {**nn.Module.__getstate__(self), "_kept": None}

    def _read(self, keys: NDArray[Any], bags: Bags | None) -> Tensor:
        shape = keys.shape if bags is None else bags.offsets.shape
        rows = torch.empty(shape + self.table.row_shape, dtype=torch.float32, device="cpu")
        use_torch_threads(self.table)
        self.table._lookup(keys, rows.numpy(), bags, not self.training, None, None)
        return rows

    def _look_up(self, keys: NDArray[Any], bags: Bags | None = None) -> Tensor:
        anchor = self.anchor
        rows: Tensor = _Lookup.apply(anchor, self, keys, bags)  # type: ignore[no-untyped-call,unused-ignore]
        return rows if anchor.is_cpu and anchor.dtype is torch.float32 else rows.to(anchor)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        keys = numpy.unique(self.table.keys())
        destination[prefix + "keys"] = torch.from_numpy(keys)
        for name, column in self._columns().items():
            destination[prefix + name] = torch.from_numpy(column.lookup(keys, read_only=True))

    def _columns(self) -> dict[str, HashTable]:
        slots = self.table.info().slots
        return {"weight": self.table} | {
            f"slots.{name}": self.table.slot(name, mode="join") for name in slots
        }

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in self._load_state_dict_pre_hooks.values():
            hook(
                state_dict,
                prefix,
                local_metadata,
                strict,
                missing_keys,
                unexpected_keys,
                error_msgs,
            )
        own = {
            key.removeprefix(prefix): x for key, x in state_dict.items() if key.startswith(prefix)
        }
        unexpected_keys += [
            prefix + key
            for key in own
            if key not in ("keys", "weight") and not key.startswith("slots.")
        ]
        if "weight" not in own:
            missing_keys.append(prefix + "weight")
            return
        keys = integers(own["keys"]) if "keys" in own else numpy.arange(len(own["weight"]))
        try:
            columns = [
                (
                    column,
                    elements(own[name], "float32", keys.shape + column.row_shape, prefix + name),
                )
                for name, column in self._columns().items()
                if name in own
            ]
        except ShapeError as error:
            error_msgs.append(str(error))
            return
        # The table is never empty meanwhile, since all ranks may be loading the same.
        self.table.erase(numpy.setdiff1d(self.table.keys(), keys))
        for column, rows in columns:
            column.scatter(keys, rows)


def _own_copy(tensor: Tensor, what: str) -> NDArray[Any]:
    """The caller may reuse the tensor before the update."""
    return integers(tensor, what).copy()


class Embedding(TableModule):
    """`torch.nn.Embedding` on a shared table, whose keys may be any int64.

    In training mode, it adds the keys that it meets, and the table's optimizer updates their rows
    at the end of `backward()`, or when a `FusedOptimizer` steps. In eval mode it changes nothing.
    The key `padding_idx` gives zeros.
    """

    def __init__(self, table: HashTable, *, padding_idx: int | None = None) -> None:
        super().__init__(table, padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        keys = _own_copy(input, "keys")
        if self.padding_idx is None:
            return self._look_up(keys)
        places = numpy.flatnonzero(keys != self.padding_idx)
        rows, shape = self._look_up(keys.take(places)), self.table.row_shape
        padded = rows.new_zeros(keys.size, *shape)
        padded.index_copy_(0, torch.from_numpy(places).to(rows.device), rows)
        return padded.view(keys.shape + shape)


class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` on a shared table; see `Embedding`."""

    mode: Literal["sum", "mean", "max"]
    include_last_offset: bool

    def __init__(
        self,
        table: HashTable,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(table, padding_idx)
        if mode not in ("sum", "mean", "max"):
            raise InvalidError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        if len(table.row_shape) != 1:
            raise ShapeError(f"an EmbeddingBag takes rows of one dimension, not {table.row_shape}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _starts(self, keys: NDArray[Any], offsets: Tensor | None) -> NDArray[Any]:
        if keys.ndim == 2 and offsets is None:
            return numpy.arange(len(keys), dtype="int64") * int(keys.shape[1])
        if keys.ndim != 1 or offsets is None or offsets.ndim != 1:
            raise ShapeError("give a matrix of keys alone, or a vector of keys with one of offsets")
        starts = _own_copy(offsets, "offsets")
        if self.include_last_offset:
            if not starts.size or starts[-1] != keys.size:
                raise InvalidError(f"the last offset must be the number of keys, {keys.size}")
            starts = starts[:-1]
        return starts

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        keys, weights = _own_copy(input, "keys"), per_sample_weights
        if weights is not None:
            if self.mode != "sum":
                raise InvalidError(f"per_sample_weights need the mode 'sum', not {self.mode!r}")
            if weights.shape != keys.shape:
                raise ShapeError(f"keys of shape {keys.shape} have weights of {weights.shape}")
            weights = weights.reshape(-1)
        starts, keys = self._starts(keys, offsets), keys.ravel()
        if self.padding_idx is not None:
            if starts.size and not 0 <= starts.min() <= starts.max() <= keys.size:
                raise InvalidError(f"offsets must lie within the {keys.size} keys")
            places = numpy.flatnonzero(keys != self.padding_idx)
            keys, starts = keys[places], places.searchsorted(starts)
            weights = None if weights is None else weights[torch.from_numpy(places)]

        if self.mode != "max" and (weights is None or not weights.requires_grad):
            factors = (
                None if weights is None else elements(weights, "float32", None, "weights").copy()
            )
            return self._look_up(keys, Bags(starts, factors, self.mode))
        # These two need each key's row in the backward pass.
        rows = self._look_up(keys)
        return nn.functional.embedding_bag(
            torch.arange(len(rows), device=rows.device),
            rows,
            torch.from_numpy(starts).to(rows.device),
            mode=self.mode,
            per_sample_weights=weights,
        )
