"""Each collective, from torch's tensors and lists down to the flat ones of a link.

The arguments have been checked. These run in any thread, so they rely on no mode of the caller's.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from shoal._types import Reduction
from shoal.torch._group.link import Link, bytes_of

REDUCIBLE = frozenset(
    {torch.float16, torch.bfloat16, torch.float32, torch.float64}
    | {torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8}
)
_ON_BOOLS: dict[Reduction, Reduction] = {"sum": "max", "product": "min"}


def _movable(tensor: Tensor) -> Tensor:
    """Keeps the dtype where Shoal has it, so that ranks that disagree on it are told."""
    return tensor if tensor.dtype in REDUCIBLE else bytes_of(tensor)


def _numbers(tensor: Tensor) -> Tensor:
    if tensor.dtype in REDUCIBLE:
        return tensor
    return torch.view_as_real(tensor) if tensor.is_complex() else bytes_of(tensor)


def _reduction(tensor: Tensor, reduction: Reduction) -> Reduction:
    return _ON_BOOLS.get(reduction, reduction) if tensor.dtype == torch.bool else reduction


def _store(tensor: Tensor, dense: Tensor) -> None:
    if dense is not tensor:
        with torch.inference_mode():
            tensor.copy_(dense)


def _join(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _spread(tensors: Sequence[Tensor], parts: Sequence[Tensor]) -> None:
    with torch.inference_mode():
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part[: tensor.numel()].view(tensor.shape))


def _source(tensor: Tensor, out: Tensor, own: int) -> Tensor:
    """`tensor`, copied if it overlaps `out` other than by starting `own` bytes into it."""
    tensor = tensor.contiguous()
    offset = tensor.data_ptr() - out.data_ptr()
    return (
        tensor.detach().clone()
        if -tensor.nbytes < offset < out.nbytes and offset != own
        else tensor
    )


def barrier(link: Link) -> None:
    link.barrier()


def broadcast(link: Link, tensor: Tensor, root: int) -> None:
    dense = tensor.contiguous()
    link.broadcast(_movable(dense), root)
    if link.rank != root:
        _store(tensor, dense)


def allreduce(link: Link, tensor: Tensor, reduction: Reduction) -> None:
    if tensor.dtype in REDUCIBLE and tensor.is_contiguous():
        link.allreduce(tensor, reduction)
        return
    dense = tensor.contiguous()
    link.allreduce(_numbers(dense), _reduction(dense, reduction))
    _store(tensor, dense)


def allreduce_coalesced(link: Link, tensors: list[Tensor], reduction: Reduction) -> None:
    for tensor in tensors:
        allreduce(link, tensor, reduction)


def allreduce_sparse(link: Link, tensor: Tensor) -> None:
    """Sums by giving every rank the entries of all."""
    own = tensor.detach().coalesce()
    indices, values = own.indices().T, own.values()
    counts = indices.new_empty(link.size)
    link.allgather(counts, counts.new_tensor([len(values)]))
    gathered = []
    for part in indices, values:
        whole = part.new_empty(int(counts.sum()), *part.shape[1:])
        allgather(link, whole.split_with_sizes(counts.tolist()), part)
        gathered.append(whole)
    total = torch.sparse_coo_tensor(
        gathered[0].T, gathered[1], own.shape, device="cpu", check_invariants=True
    )
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(link: Link, tensor: Tensor, reduction: Reduction, root: int) -> None:
    dense = tensor.contiguous()
    link.reduce(_numbers(dense), _reduction(dense, reduction), root)
    if link.rank == root:
        _store(tensor, dense)


def reduce_scatter_single(
    link: Link, outs: list[Tensor], tensors: list[Tensor], reduction: Reduction
) -> None:
    for out, tensor in zip(outs, tensors, strict=True):
        dense = out.contiguous()
        source = _source(tensor, dense, -link.rank * out.nbytes)
        link.reduce_scatter(_numbers(dense), _numbers(source), _reduction(out, reduction))
        _store(out, dense)


def reduce_scatter(link: Link, out: Tensor, tensors: list[Tensor], reduction: Reduction) -> None:
    joined, counts = _join(tensors), [tensor.numel() for tensor in tensors]
    if min(counts) == max(counts):
        reduce_scatter_single(link, [out], [joined], reduction)
    else:
        allreduce(link, joined, reduction)
        _spread([out], [joined.split_with_sizes(counts)[link.rank]])


def allgather_single(link: Link, outs: list[Tensor], tensors: list[Tensor]) -> None:
    for out, tensor in zip(outs, tensors, strict=True):
        dense = out.contiguous()
        source = _source(tensor, dense, link.rank * tensor.nbytes)
        link.allgather(_movable(dense), _movable(source))
        _store(out, dense)


def allgather(link: Link, outs: Sequence[Tensor], tensor: Tensor) -> None:
    """Blocks of different lengths are padded to the longest."""
    blocks = tensor.new_empty(link.size, max(out.numel() for out in outs))
    _spread([blocks[link.rank, : tensor.numel()]], [tensor.detach().reshape(-1)])
    link.allgather(_movable(blocks), _movable(blocks[link.rank]))
    _spread(outs, blocks.unbind())


def allgather_coalesced(link: Link, lists: list[list[Tensor]], tensors: list[Tensor]) -> None:
    for outs, tensor in zip(zip(*lists, strict=True), tensors, strict=True):
        allgather(link, outs, tensor)


def gather(link: Link, outs: list[Tensor], tensor: Tensor, root: int) -> None:
    if link.rank != root:
        link.gather(None, _movable(tensor.contiguous()), root)
        return
    blocks = tensor.new_empty(link.size, tensor.numel())
    link.gather(_movable(blocks), _movable(tensor.contiguous()), root)
    _spread(outs, blocks.unbind())


def gather_single(link: Link, out: Tensor, tensor: Tensor, root: int) -> None:
    if link.rank != root:
        link.gather(None, _movable(tensor.contiguous()), root)
        return
    dense = out.contiguous()
    link.gather(_movable(dense), _movable(_source(tensor, dense, root * tensor.nbytes)), root)
    _store(out, dense)


def scatter(link: Link, out: Tensor, tensors: list[Tensor], root: int) -> None:
    dense = out.contiguous()
    link.scatter(_movable(dense), _movable(_join(tensors)) if link.rank == root else None, root)
    _store(out, dense)


def alltoall_single(
    link: Link, out: Tensor, tensor: Tensor, out_sizes: list[int], sizes: list[int]
) -> None:
    """The sizes are in bytes."""
    dense = out.contiguous()
    source = _source(tensor, dense, out.nbytes)
    link.alltoall(bytes_of(dense), bytes_of(source), out_sizes, sizes)
    _store(out, dense)


def alltoall(link: Link, outs: list[Tensor], tensors: list[Tensor]) -> None:
    counts = [out.numel() for out in outs]
    joined = outs[0].new_empty(sum(counts))
    sizes = [tensor.nbytes for tensor in tensors]
    alltoall_single(link, joined, _join(tensors), [out.nbytes for out in outs], sizes)
    _spread(outs, joined.split_with_sizes(counts))
