"""What a rank can tell of its own arguments. A refused call is not made, and the others wait on."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from shoal._errors import DtypeError, InvalidError, ShapeError
from shoal._types import Reduction
from shoal.torch._group.operations import REDUCIBLE

_REDUCTIONS: dict[object, Reduction] = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "mean",
    ReduceOp.PRODUCT: "product",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}
_SUM: object = ReduceOp.SUM
_PLAIN_DISPATCH = Tensor.__torch_dispatch__
_BITWISE = ("and", "or", "xor")


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise InvalidError(f"a rank passes one tensor, not {len(tensors)}")
    return tensors[0]


def dense(*tensors: Tensor) -> None:
    """All are ordinary tensors in the CPU's memory, with one dtype."""
    for tensor in tensors:
        if (kind := type(tensor)) is not Tensor and kind.__torch_dispatch__ is not _PLAIN_DISPATCH:
            raise InvalidError(
                f"a tensor is of the class {kind.__name__}, whose data lies elsewhere; pass the "
                "plain one, such as its wait() or to_local()"
            )
        if not tensor.is_cpu:
            raise InvalidError(f"a tensor is on {tensor.device}, and another on the CPU")
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            raise InvalidError("a tensor is sparse, nested or quantized; only all_reduce takes COO")
        if tensor.is_conj() or tensor.is_neg():
            raise InvalidError("a tensor is a lazy view; call resolve_conj() or resolve_neg()")
        if tensor is not tensors[0] and tensor.dtype != tensors[0].dtype:
            raise DtypeError(
                f"the tensors must have one dtype, not {tensors[0].dtype} and {tensor.dtype}"
            )


def reduction(operator: ReduceOp, dtype: torch.dtype) -> Reduction:
    if operator == _SUM and dtype in REDUCIBLE:  # the usual case, which is quicker to tell
        return "sum"
    name = _REDUCTIONS.get(operator.op)  # type: ignore[attr-defined,unused-ignore]
    if name is None:
        raise InvalidError("PREMUL_SUM is NCCL's; on the CPU, multiply and then use SUM")
    if dtype in REDUCIBLE:
        allowed = not (name in _BITWISE and dtype.is_floating_point)
    else:
        allowed = (
            name != "mean" if dtype == torch.bool else dtype.is_complex and name in ("sum", "mean")
        )
    if not allowed:
        raise DtypeError(f"the reduction {name!r} does not take {dtype}")
    return name


def rank(what: str, number: int, size: int) -> int:
    if not 0 <= number < size:
        raise InvalidError(f"the {what} is {number}, but the group's ranks are 0 to {size - 1}")
    return number


def count(what: str, tensor: Tensor, elements: int) -> None:
    if tensor.numel() != elements:
        raise ShapeError(f"{what} has {tensor.numel()} elements, and must have {elements}")


def one_each(tensors: Sequence[Tensor], like: Tensor, size: int, equal: bool = False) -> None:
    """A list has a tensor for each rank. With `equal`, each is as long as `like`."""
    if len(tensors) != size:
        raise ShapeError(f"the list has {len(tensors)} tensors, but the group has {size} ranks")
    dense(like, *tensors)
    for tensor in tensors if equal else ():
        count("a tensor in the list", tensor, like.numel())


def split_bytes(tensor: Tensor, rows: Sequence[int], size: int) -> list[int]:
    """The bytes of each rank's part, given the rows of each, or none for equal parts."""
    length = len(tensor) if tensor.dim() else 1
    rows = rows or [length // size] * size
    if len(rows) != size or sum(rows) != length or min(rows) < 0:
        raise ShapeError(f"{length} rows do not split into {list(rows)} among {size} ranks")
    return [int(part) * (tensor.nbytes // max(length, 1)) for part in rows]
