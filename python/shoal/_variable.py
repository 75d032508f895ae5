"""Dense variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shoal import _native
from shoal._handle import Object

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


class Variable(_native.Variable, Object):
    """A named array that every process reads and writes in place; see `Domain.variable`.

    It has the buffer protocol and DLPack, and indexes as a NumPy array does. Nothing orders the
    writes to it. It pickles by reference.
    """

    _CLOSES_WITH_DOMAIN = False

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
