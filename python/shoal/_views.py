"""Views of variables, which pickle by reference. Copying one, or saving it, takes its values."""

from __future__ import annotations

import copyreg
import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy

if TYPE_CHECKING:
    import torch

    from shoal._variable import Variable


class _Reference(NamedTuple):
    """Unpickles as a variable. Unlike a handle, it cannot be closed."""

    reduced: Any
    address: int
    nbytes: int

    def __reduce__(self) -> Any:
        return self.reduced


def _refer_to(variable: Variable) -> _Reference:
    tensor = variable._view()
    return _Reference(variable.__reduce__(), tensor.address, tensor.nbytes)


class VariableView(numpy.ndarray[Any, Any]):
    """An array that pickles by reference if it lies in a variable."""

    _variable: _Reference | None

    def __array_finalize__(self, source: Any) -> None:
        self._variable = getattr(source, "_variable", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = True) -> Any:
        # NumPy 1 does not pass return_scalar.
        return array[()] if return_scalar and not array.ndim else array

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if (variable := self._variable) and self.size:
            offset = self.ctypes.data - variable.address
            if 0 <= offset < variable.nbytes:
                layout = self.shape, self.dtype, offset, self.strides
                return _rebuild_array, (variable, *layout, self.flags.writeable)
        return numpy.asarray(self).__reduce_ex__(protocol)


def numpy_view(variable: Variable, array: Any = None) -> VariableView:
    view: VariableView = (variable._view().numpy() if array is None else array).view(VariableView)
    view._variable = _refer_to(variable)
    return view


def _rebuild_array(
    variable: Variable, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool
) -> VariableView:
    data = variable._view().view("uint8", -1).numpy()
    view = numpy_view(variable, numpy.ndarray(shape, dtype, data, offset, strides))
    view.flags.writeable = writeable
    return view


def torch_view(variable: Variable) -> torch.Tensor:
    """The mark is on the storage, so slices and parameters that are made of the view have it."""
    _register_with_torch()
    view = variable._view().torch()
    storage: Any = view.untyped_storage()
    storage._shoal_variable = _refer_to(variable)
    # PyTorch would move the bytes to shared memory of its own, which parts them from the variable.
    storage.share_memory_ = lambda: None
    storage.is_shared = lambda: True
    return view


def _rebuild_storage(variable: Variable, dtype: torch.dtype | None) -> Any:
    import torch

    storage = torch_view(variable).untyped_storage()
    if dtype is None:
        return storage
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _reduce_storage(otherwise: Callable[[Any], Any], storage: Any) -> Any:
    untyped = getattr(storage, "_untyped_storage", storage)
    if variable := getattr(untyped, "_shoal_variable", None):
        return _rebuild_storage, (variable, None if untyped is storage else storage.dtype)
    return otherwise(storage)


@functools.cache
def _register_with_torch() -> None:
    """Other storages are pickled as before. torch.save and deepcopy use neither table."""
    import torch.multiprocessing

    pickler: Any = ForkingPickler
    for kind in torch.storage.TypedStorage, torch.UntypedStorage:
        pickler.register(kind, functools.partial(_reduce_storage, pickler._extra_reducers[kind]))
        copyreg.pickle(kind, functools.partial(_reduce_storage, kind.__reduce__))
