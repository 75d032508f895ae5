"""Dense variables."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy

from shoal import _native
from shoal._arrays import elements, integers, result
from shoal._errors import InvalidError, KindError, ShapeError
from shoal._handle import Object, cached_property
from shoal._optimizers import Optimizer
from shoal._types import Array, Dtype, dtype_name
from shoal._views import numpy_view, torch_view
from shoal.init import Initializer
from shoal.partition import Partitioner

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

    from shoal._domain import Domain


@dataclass(frozen=True, kw_only=True)
class VariableInfo:
    """How a variable was made, and how often it had been updated and published a moment ago."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    shards: int
    partitioner: Partitioner
    optimizer: Optimizer | None
    slots: tuple[str, ...]
    updates: int
    version: int
    trainable: bool
    saved: bool


def variable_info(report: dict[str, Any]) -> VariableInfo:
    report["partitioner"] = Partitioner._decode(report["partitioner"])
    report["optimizer"] = Optimizer._decode(report["optimizer"])
    report["slots"] = tuple(filter(None, report["slots"]))
    return VariableInfo(**report)


class Shard(NamedTuple):
    """Along `axis`, index i of `variable` is index first + i * stride of the whole."""

    variable: Variable
    axis: int
    first: int
    stride: int


class Version(NamedTuple):
    """A published copy of a variable. Other readers have the same `tensor`, so only read it."""

    tensor: _native.Tensor
    number: int


def _as_array(value: Any, shape: Any, dtype: Dtype | None) -> Array:
    """Converts what NumPy can. The arrays of other libraries are taken as they are."""
    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        return value.detach() if getattr(value, "requires_grad", False) else value
    if dtype is None and isinstance(value, float):
        dtype = "float32"
    array = numpy.asarray(value, None if dtype is None else dtype_name(dtype))
    return array if array.ndim or shape is None else numpy.broadcast_to(array, shape)


def _filler(make: Callable[[], Any], asked: Any) -> Callable[..., Array]:
    """Deals the value out to the shards."""

    @functools.cache
    def whole(shape: tuple[int, ...], dtype: str) -> Array:
        return _as_array(make(), shape, dtype)

    def fill(part: tuple[int, ...], dtype: str, place: tuple[int, int, int]) -> Array:
        shape = tuple(map(operator.index, asked if hasattr(asked, "__len__") else [asked]))
        value = whole(shape, dtype)
        if part == shape:
            return value
        if value.shape != shape:
            raise ShapeError(f"cannot copy shape {tuple(value.shape)} into {shape}")
        axis, first, stride = place
        return value[(slice(None),) * axis + (slice(first, first + part[axis] * stride, stride),)]

    return fill


class Variable(_native.Variable, Object):
    """A named array that every process reads and writes in place; see `Domain.variable`.

    Unless it lies in several shards, it has the buffer protocol and DLPack, and indexes as a NumPy
    array does. Nothing orders the writes to it, unless its optimizer is atomic. It pickles by
    reference, and so do the views that `numpy()`, `torch()` and slicing give.
    """

    _OWN_OPTIONS = ("slot", "timeout")
    _CLOSES_WITH_DOMAIN = False

    def __init__(
        self,
        domain: Domain,
        name: str,
        *,
        value: Any = None,
        initializer: Initializer | Callable[[], Any] | None = None,
        optimizer: Optimizer | None = None,
        partitioner: Partitioner | None = None,
        **options: Any,
    ) -> None:
        if value is not None and initializer is not None:
            raise InvalidError(f"variable {name!r}: give a value or an initializer, not both")
        if value is not None:
            value = _as_array(value, options.get("shape"), options.get("dtype"))
            for key in "shape", "dtype":
                if options.get(key) is None:
                    options[key] = getattr(value, key)
            options["fill"] = _filler(lambda: value, options["shape"])
        elif callable(initializer) and not isinstance(initializer, type):
            options["fill"] = _filler(initializer, options.get("shape"))
        else:
            options["initializer"] = Initializer._encode(initializer)
        options["optimizer"] = Optimizer._encode(optimizer)
        options["partitioner"] = Partitioner._encode(partitioner)
        super().__init__(domain, name, **options)
        if "slot" not in options:
            self.name = self._info()["name"]

    def info(self) -> VariableInfo:
        """Describes the variable."""
        return variable_info(self._info())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self.info().shape

    @cached_property
    def dtype(self) -> str:
        """The name of the elements' type."""
        return self.info().dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def tensor(self) -> _native.Tensor:
        """The same bytes as a tensor, which can be sent or reduced like any other."""
        return self._view().retain()

    def numpy(self) -> NDArray[Any]:
        """A writable NumPy view."""
        return numpy_view(self)

    def torch(self) -> torch.Tensor:
        """A writable PyTorch view."""
        return torch_view(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._view().__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._view().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._view().__dlpack_device__()

    def __getitem__(self, index: Any) -> Any:
        return self.numpy()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._view().numpy()[index] = value

    # Without these, `variable -= array` would rebind the name to a private array.
    def _update(self, operation: Callable[..., Any], operand: Array) -> Self:
        view = self._view().numpy()
        operation(view, operand, out=view)
        return self

    def __iadd__(self, operand: Array) -> Self:
        return self._update(numpy.add, operand)

    def __isub__(self, operand: Array) -> Self:
        return self._update(numpy.subtract, operand)

    def __imul__(self, operand: Array) -> Self:
        return self._update(numpy.multiply, operand)

    def __itruediv__(self, operand: Array) -> Self:
        return self._update(numpy.divide, operand)

    def read(self, first: int | None = None, count: int | None = None, *, out: Array = None) -> Any:
        """A copy of the whole, whatever the shards; or of `count` elements from the `first`."""
        shape = self.shape
        if first is not None or count is not None:
            shape = (max(math.prod(shape) - (first or 0), 0) if count is None else count,)
        self._access("read", out := result(out, self.dtype, shape), None, first, None)
        return out

    def write(self, value: Array, first: int | None = None) -> None:
        """Overwrites the whole; or, in row-major order, the elements from the `first`."""
        value = elements(value, self.dtype, self.shape if first is None else None, "the values")
        self._access("write", value, None, first, None)

    def gather(self, ids: Array, *, out: Array = None) -> Any:
        """A copy of these rows, which are the slices along the first dimension."""
        ids = integers(ids, "ids")
        out = result(out, self.dtype, ids.shape + self.shape[1:])
        self._access("read", out, ids, None, None)
        return out

    def _change(self, how: str, ids: Array, rows: Array, dtype: str, step: int | None) -> None:
        ids = integers(ids, "ids")
        rows = elements(rows, dtype, ids.shape + self.shape[1:], "the rows")
        self._access(how, rows, ids, None, step)

    def scatter(self, ids: Array, rows: Array) -> None:
        """Overwrites rows. An id out of range fails the call before it changes anything."""
        self._change("write", ids, rows, self.dtype, None)

    def scatter_add(self, ids: Array, rows: Array) -> None:
        """Adds to rows, in a variable of float32, float16 or bfloat16."""
        self._change("add", ids, rows, "float32", None)

    def apply_gradient(self, gradient: Array, *, step: int | None = None) -> None:
        """One update of the whole by its optimizer. `step` is the job's, from 1."""
        gradient = elements(gradient, "float32", self.shape, "the gradient")
        self._access("apply", gradient, None, None, step)

    def apply_gradients(self, ids: Array, gradients: Array, *, step: int | None = None) -> None:
        """One update of these rows. The gradients of a repeated id are summed first."""
        self._change("apply", ids, gradients, "float32", step)

    def slot(self, name: str) -> Variable:
        """A handle that views, reads and writes one of the optimizer's slots."""
        if "slot" in self._own:
            raise KindError(f"{self!r} is a slot, and has none of its own")
        return self._beside(self.name, slot=name)

    def shards(self) -> list[Shard]:
        """Each shard as a variable of its own, which can be viewed."""
        if (count := self.info().shards) == 1:
            return [Shard(self, *self._place(0))]
        if "slot" in self._own:
            raise KindError(f"the shards of {self!r} have no names; read and write the whole slot")
        return [Shard(self._beside(f"{self.name}/part_{i}"), *self._place(i)) for i in range(count)]

    def _beside(self, name: str, **options: Any) -> Variable:
        self._check_open()
        return Variable(self.domain._opened(), name, **self._own, **options, mode="join")

    def latest(self, after: int = 0, timeout: float | None = None) -> Version:
        """The newest published version, once there is one later than `after`. Nothing is copied."""
        return Version(*self._latest(after, timeout))
