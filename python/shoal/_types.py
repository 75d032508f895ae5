"""The types of arguments that many calls share."""

import math
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy

from shoal._errors import DtypeError, InvalidError

Array: TypeAlias = Any
"""CPU memory with the buffer protocol or DLPack: a Tensor, an ndarray, a torch.Tensor, a capsule."""

Dtype: TypeAlias = Any
"""A name such as "float32" or "bfloat16", or a dtype of NumPy or PyTorch."""

Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Text: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Size: TypeAlias = int | str
Mode: TypeAlias = Literal["create_or_join", "create", "join"]
Wait: TypeAlias = Literal["adaptive", "spin", "sleep"]
Placement: TypeAlias = int | Literal["local", "interleaved"]
Reduction: TypeAlias = Literal["sum", "product", "min", "max", "mean", "and", "or", "xor"]


def size_in_bytes(size: Size | None) -> int | None:
    """Reads a size such as "8G", "1.5GiB" or "512 MB". All units are powers of 1,024."""
    if not isinstance(size, str):
        return size
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", size.strip().upper())
    if not match:
        raise InvalidError(f"{size!r} is not a size; give bytes, or a text such as '512M' or '8G'")
    return int(Fraction(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def patience(timeout: float | None) -> float:
    """A timeout as an option of the library, in which 0 would ask for the default."""
    return math.inf if timeout is None else timeout or 1e-9


def dtype_name(dtype: Dtype) -> str:
    """What the extension asks about a dtype that it has not met before."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(numpy.dtype(dtype))
    except TypeError:
        raise DtypeError(f"{dtype!r} is not a dtype") from None


def as_bytes(texts: object, what: str) -> list[bytes]:
    """Encodes each of many texts as a file name is encoded."""
    if isinstance(texts, str | bytes) or not hasattr(texts, "__iter__"):
        raise TypeError(f"{what} must be a list of str, bytes or paths, not {type(texts).__name__}")
    try:
        return [os.fsencode(text) for text in texts]
    except TypeError as error:
        raise TypeError(f"{what}: {error}") from error
