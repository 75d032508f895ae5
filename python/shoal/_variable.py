"""Dense variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shoal import _native
from shoal._errors import InvalidError
from shoal._handle import Object
from shoal._types import Array, Dtype, dtype_name

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

    from shoal._domain import Domain


def _as_array(value: Any, shape: Any, dtype: Dtype | None) -> Array:
    """Converts what NumPy can. The arrays of other libraries are taken as they are."""
    import numpy

    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        return value
    if dtype is None and isinstance(value, float):
        dtype = "float32"
    array = numpy.asarray(value, None if dtype is None else dtype_name(dtype))
    return array if array.ndim or shape is None else numpy.broadcast_to(array, shape)


class Variable(_native.Variable, Object):
    """A named array that every process reads and writes in place; see `Domain.variable`.

    It has the buffer protocol and DLPack, and indexes as a NumPy array does. Nothing orders the
    writes to it. It pickles by reference.
    """

    _CLOSES_WITH_DOMAIN = False

    def __init__(
        self,
        domain: Domain,
        name: str,
        *,
        value: Any = None,
        initializer: Callable[[], Any] | None = None,
        **options: Any,
    ) -> None:
        if value is not None and initializer is not None:
            raise InvalidError(f"variable {name!r}: give a value or an initializer, not both")
        if value is not None:
            value = _as_array(value, options.get("shape"), options.get("dtype"))
            for key in "shape", "dtype":
                if options.get(key) is None:
                    options[key] = getattr(value, key)
            options["initializer"] = lambda *layout: value
        elif initializer is not None:
            options["initializer"] = lambda *layout: _as_array(initializer(), *layout)
        super().__init__(domain, name, **options)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._view().shape

    @property
    def dtype(self) -> str:
        """The name of the elements' type."""
        return self._view().dtype

    def tensor(self) -> _native.Tensor:
        """The same bytes as a tensor, which can be sent or reduced like any other."""
        return self._view().retain()

    def numpy(self) -> NDArray[Any]:
        """A writable NumPy view."""
        return self._view().numpy()

    def torch(self) -> torch.Tensor:
        """A writable PyTorch view."""
        return self._view().torch()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._view().__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._view().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._view().__dlpack_device__()

    def __getitem__(self, index: Any) -> Any:
        return self.numpy()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.numpy()[index] = value
