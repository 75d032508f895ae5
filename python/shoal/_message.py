"""Any Python value as one tensor. The extension calls this for whatever is not a plain array.

The tensor holds a header, a table of {offset, size}, and those parts, each aligned to 64 bytes: a
pickle, then the contents of the arrays that it refers to. The extension knows such a tensor by its
shape and its first word; see native/message.c.
"""

import io
import pickle
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy

from shoal._native import Tensor
from shoal._views import VariableView

_MAGIC = b"\x93shoal\x00\x01"
_HEADER = struct.Struct("8sQ")
_PART = struct.Struct("QQ")
_ALIGNMENT = 64
_MAX_DIMS = 8
_DTYPES = frozenset(Tensor._DTYPES)


class _Packer(pickle.Pickler):
    """Leaves each array out of the pickle, so that its bytes are copied just once."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[tuple[Any, str, tuple[int, ...], int]] = []
        self._torch_tensor = getattr(sys.modules.get("torch"), "Tensor", None)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tensor:
            library, dtype = "shoal", value.dtype
        elif (kind is numpy.ndarray or kind is VariableView) and value.dtype.isnative:
            library, dtype = "numpy", value.dtype.name
        elif kind is self._torch_tensor and _is_plain(value):
            library, dtype = "torch", str(value.dtype).removeprefix("torch.")
        else:
            return NotImplemented
        if dtype not in _DTYPES or value.ndim > _MAX_DIMS:
            return NotImplemented
        shape = tuple(value.shape)
        self.arrays.append((value, dtype, shape, value.nbytes))
        return _array, (len(self.arrays), library, dtype, shape)


def _is_plain(tensor: Any) -> bool:
    return bool(
        tensor.is_cpu
        and tensor.layout is sys.modules["torch"].strided
        and not (tensor.requires_grad or tensor.is_nested)
    )


def _array(*reference: Any) -> Any:
    """Stands in a pickle for `_Unpacker.array`."""
    raise pickle.UnpicklingError("this pickle is part of a Shoal message")


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, array: Callable[..., Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._array = array

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, "_array"):
            return self._array
        return super().find_class(module, name)


def pack(value: Any, allocate: Callable[[tuple[int, ...]], Tensor]) -> Tensor:
    """Copies a value into a new uint8 tensor that `allocate` gives."""
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(value)
    pickled = file.getvalue()
    parts = [(pickled, "uint8", (len(pickled),), len(pickled)), *packer.arrays]

    table = bytearray(_HEADER.pack(_MAGIC, len(parts)))
    end = _HEADER.size + _PART.size * len(parts)
    offsets = []
    for *_, size in parts:
        offsets.append(end + -end % _ALIGNMENT)
        table += _PART.pack(offsets[-1], size)
        end = offsets[-1] + size

    block = allocate((1,) * (_MAX_DIMS - 1) + (end,))
    block.view(shape=len(table)).copy_from(table)
    for offset, (array, dtype, shape, _) in zip(offsets, parts, strict=True):
        block.view(dtype, shape, offset).copy_from(array)
    return block


def unpack(block: Tensor) -> Any:
    """Rebuilds a value. Its arrays are views of `block`."""
    with memoryview(block.view(shape=-1)) as data:
        count = _HEADER.unpack_from(data)[1]
        parts = list(_PART.iter_unpack(data[_HEADER.size : _HEADER.size + _PART.size * count]))
        pickled = data[parts[0][0] : sum(parts[0])].tobytes()

    def array(number: int, library: str, dtype: str, shape: tuple[int, ...]) -> Any:
        view = block.view(dtype, shape, parts[number][0])
        return view if library == "shoal" else getattr(view, library)()

    return _Unpacker(pickled, array).load()


def copy_into(domain: str, dtype: str, shape: tuple[int, ...], data: bytes) -> Tensor:
    """Unpickles a tensor, which is pickled by value."""
    from shoal._domain import Domain

    tensor = Domain(domain, mode="join").empty(shape, dtype)
    tensor.view("uint8", -1).copy_from(data)
    return tensor
