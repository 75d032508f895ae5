"""Turns what callers give the store into the contiguous arrays that the extension takes."""

from typing import Any

import numpy
from numpy.typing import NDArray

from shoal._errors import DtypeError, ShapeError
from shoal._types import Array

_ONLY_IN_DLPACK = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def _is_torch(value: object) -> bool:
    return hasattr(value, "resolve_neg")


def _as_numpy(value: Any) -> NDArray[Any]:
    if _is_torch(value):
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).numpy(force=True)
    return numpy.asarray(value)


def integers(value: Array, what: str = "keys") -> NDArray[Any]:
    """As int64. Unsigned ones, such as hashes, keep their bits."""
    array = _as_numpy(value)
    if array.dtype.kind not in "iu" and array.size:
        raise DtypeError(f"{what} must be integers of at most 64 bits, not {array.dtype}")
    return array.astype("int64", order="C", copy=not array.flags.aligned)


def elements(value: Array, dtype: str, shape: tuple[int, ...] | None, what: str) -> Array:
    """As `dtype`. A number is repeated to fill `shape`, which anything else must have."""
    array: Any
    if dtype in _ONLY_IN_DLPACK:
        if not hasattr(value, "__dlpack__"):
            raise DtypeError(f"{what} must be a tensor of {dtype}")
        array = value.detach().contiguous() if _is_torch(value) else value
    else:
        array = _as_numpy(value)
        whole = array.dtype.kind in "iu" and "int" in dtype
        if array.size and not (whole or numpy.can_cast(array.dtype, dtype, "same_kind")):
            raise DtypeError(f"{what} must be {dtype}, not {array.dtype}")
        if shape and not array.ndim:
            array = numpy.broadcast_to(array, shape)
        given, array = array, array.astype(dtype, order="C", copy=not array.flags.aligned)
        if whole and array is not given and not numpy.array_equal(array, given):
            raise DtypeError(f"{what} do not fit {dtype}")
    return _checked(array, shape, what)


def result(out: Array | None, dtype: str, shape: tuple[int, ...]) -> Any:
    """The caller's array, or a new one."""
    if out is not None:
        return _checked(out, shape, "out")
    if dtype in _ONLY_IN_DLPACK:
        raise DtypeError(f"NumPy has no {dtype}; give a tensor as `out`")
    return numpy.empty(shape, dtype)


def _checked(array: Array, shape: tuple[int, ...] | None, what: str) -> Array:
    if shape is not None and array.shape != shape:
        raise ShapeError(f"{what} must have shape {shape}, not {tuple(array.shape)}")
    return array
