# torch declares these methods as sets of overloads, and calls only the first of each.
# mypy: disable-error-code="override, assignment"
"""The class that torch.distributed calls."""

import atexit
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from types import FrameType
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch._C._distributed_c10d import Store, Work

import shoal
from shoal.torch._group import checks, operations, roster
from shoal.torch._group.cluster import Cluster
from shoal.torch._group.host import Host
from shoal.torch._group.link import Link
from shoal.torch._group.work import Runner

_GRACE_AT_EXIT = 5.0
_ZERO = timedelta(0)
_KINDS = dist.ProcessGroup.BackendType
_Tensors = list[Tensor]


def _open_nccl(store: Store, rank: int, size: int, timeout: timedelta) -> "c10d.Backend | None":
    if not dist.is_nccl_available() or not torch.cuda.device_count():
        return None
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timeout
    backend = dist.ProcessGroupNCCL(store, rank, size, options)
    backend._set_sequence_number_for_group()
    return backend


def _called_by_join() -> bool:
    frame: FrameType | None = sys._getframe(2)
    for _ in range(4):
        if frame is None or frame.f_code.co_name == "notify_join_context":
            return frame is not None
        frame = frame.f_back
    return False


class _Placeholder(c10d.Backend):
    """Later versions of torch ask each device's backend what it supports. This one says nothing."""

    @classmethod
    def make(cls, rank: int, size: int) -> "_Placeholder | None":
        # Earlier ones do not ask, and have no constructor.
        return cls(rank, size) if "rank" in (c10d.Backend.__init__.__doc__ or "") else None

    def getBackendName(self) -> str:  # noqa: N802
        return "shoal"


class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("shoal")` and `new_group()` make."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg,unused-ignore]
        self._store, self._rank, self._size, self._pid = store, rank, size, os.getpid()
        self._timeout = timeout.total_seconds()
        self._name = self._description = ""

        members = roster.assemble(store, rank, size, self._timeout)
        self._link: Link = (
            Host(members, self._timeout)
            if len(members.hosts()) == 1
            else Cluster(members, store, self._timeout)
        )
        self._runner = Runner(self._link)
        atexit.register(self._at_exit)

        # torch asks a group for its devices, and for NCCL itself where it wants to batch calls.
        self._placeholder = _Placeholder.make(rank, size)
        self._register_backend(torch.device("cpu"), _KINDS.CUSTOM, self._placeholder)
        if self._placeholder:
            self._set_default_backend(_KINDS.CUSTOM)
        self._inner: dist.ProcessGroup | None = None
        inner_store = c10d.PrefixStore(f"{members.session}/nccl", store)
        if nccl := _open_nccl(inner_store, rank, size, timeout):
            self._inner = dist.ProcessGroup(inner_store, rank, size)
            self._inner._set_default_backend(_KINDS.NCCL)
            for group in self, self._inner:
                group._register_backend(torch.device("cuda"), _KINDS.NCCL, nccl)
        self._runner.submit(operations.barrier, (), [], None, self._timeout)

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise shoal.ForkedError("the process group belongs to the parent process")

    def _submit(
        self, body: Callable[..., None], arguments: tuple[Any, ...], tensors: _Tensors, opts: Any
    ) -> Work:
        self._check_process()
        timeout = opts.timeout
        return self._runner.submit(
            body,
            arguments,
            tensors,
            sum(tensor.nbytes for tensor in tensors if not tensor.is_sparse)
            if opts.asyncOp
            else None,
            timeout.total_seconds() if timeout > _ZERO else self._timeout,
        )

    def _nccl(self, tensor: Tensor) -> dist.ProcessGroup:
        if self._inner is None or not tensor.is_cuda:
            raise shoal.InvalidError(
                f"a tensor is on {tensor.device}, but the group takes only CPU tensors, "
                "and CUDA tensors where PyTorch has NCCL"
            )
        return self._inner

    def barrier(self, opts: Any = None) -> Work:
        opts = opts or dist.BarrierOptions()
        if self._inner and opts.device_ids:
            return self._inner.barrier(opts)
        return self._submit(operations.barrier, (), [], opts)

    def broadcast(self, tensors: _Tensors, opts: Any = None) -> Work:
        if isinstance(tensors, Tensor):
            tensors, root, opts = [tensors], opts, dist.BroadcastOptions()
            opts.rootRank = root
        tensor, opts = checks.only(tensors), opts or dist.BroadcastOptions()
        if not tensor.is_cpu:
            return self._nccl(tensor).broadcast(tensors, opts)
        checks.dense(tensor)
        root = checks.rank("root", opts.rootRank, self._size)
        return self._submit(operations.broadcast, (tensor, root), tensors, opts)

    def allreduce(self, tensors: _Tensors, opts: Any = None) -> Work:
        if not isinstance(opts, dist.AllreduceOptions):
            operator, opts = opts, dist.AllreduceOptions()
            opts.reduceOp = dist.ReduceOp.SUM if operator is None else operator
        if isinstance(tensors, Tensor):
            tensors = [tensors]
        tensor = checks.only(tensors)
        if not tensor.is_cpu:
            return self._nccl(tensor).allreduce(tensors, opts)
        reduction = checks.reduction(opts.reduceOp, tensor.dtype)
        if tensor.is_sparse:
            if reduction != "sum":
                raise shoal.InvalidError("sparse tensors can only be summed")
            return self._submit(operations.allreduce_sparse, (tensor,), tensors, opts)
        checks.dense(tensor)
        work = self._submit(operations.allreduce, (tensor, reduction), tensors, opts)
        if tensor.numel() == 1 and opts.asyncOp and _called_by_join():
            # DDP's C++ reads this work's result, which it can do only of one of torch's own. That
            # sort cannot carry an error, so the call is finished first.
            work.wait()
            work = c10d._create_work_from_future(work.get_future())  # type: ignore[attr-defined,unused-ignore]
        return work

    def allreduce_coalesced(self, tensors: _Tensors, opts: Any = None) -> Work:
        opts = opts or dist.AllreduceCoalescedOptions()
        if not tensors[0].is_cpu:
            return self._nccl(tensors[0]).allreduce_coalesced(tensors, opts)
        for tensor in tensors:
            checks.dense(tensor)
            reduction = checks.reduction(opts.reduceOp, tensor.dtype)
        return self._submit(operations.allreduce_coalesced, (tensors, reduction), tensors, opts)

    def reduce(self, tensors: _Tensors, opts: Any = None) -> Work:
        tensor, opts = checks.only(tensors), opts or dist.ReduceOptions()
        if not tensor.is_cpu:
            return self._nccl(tensor).reduce(tensors, opts)
        checks.dense(tensor)
        reduction = checks.reduction(opts.reduceOp, tensor.dtype)
        root = checks.rank("root", opts.rootRank, self._size)
        return self._submit(operations.reduce, (tensor, reduction, root), tensors, opts)

    def allgather(self, lists: list[_Tensors], tensors: _Tensors, opts: Any = None) -> Work:
        if isinstance(tensors, Tensor):
            lists, tensors = [lists], [tensors]
        tensor, opts = checks.only(tensors), opts or c10d.AllgatherOptions()
        if not tensor.is_cpu:
            return self._nccl(tensor).allgather(lists, tensors, opts)
        checks.one_each(lists[0], tensor, self._size)
        checks.count("this rank's output", lists[0][self._rank], tensor.numel())
        return self._submit(operations.allgather, (lists[0], tensor), lists[0], opts)

    def allgather_coalesced(
        self, lists: list[_Tensors], tensors: _Tensors, opts: Any = None
    ) -> Work:
        opts = opts or c10d.AllgatherOptions()
        if not tensors[0].is_cpu:
            return self._nccl(tensors[0]).allgather_coalesced(lists, tensors, opts)
        for outs, tensor in zip(zip(*lists, strict=True), tensors, strict=True):
            checks.one_each(outs, tensor, self._size, equal=True)
        every = [out for outs in lists for out in outs]
        return self._submit(operations.allgather_coalesced, (lists, tensors), every, opts)

    def all_gather_single(self, out: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        if not tensor.is_cpu:
            return self._nccl(tensor)._allgather_base(out, tensor, opts or c10d.AllgatherOptions())
        return self.all_gather_single_coalesced([out], [tensor], opts)

    def all_gather_single_coalesced(
        self, outs: _Tensors, tensors: _Tensors, opts: Any = None
    ) -> Work:
        opts = opts or c10d.AllgatherOptions()
        if not tensors[0].is_cpu:
            return self._nccl(tensors[0]).allgather_into_tensor_coalesced(outs, tensors, opts)
        for out, tensor in zip(outs, tensors, strict=True):
            checks.dense(tensor, out)
            checks.count("the output", out, self._size * tensor.numel())
        return self._submit(operations.allgather_single, (outs, tensors), outs, opts)

    def gather(self, lists: list[_Tensors], tensors: _Tensors, opts: Any = None) -> Work:
        tensor, opts = checks.only(tensors), opts or dist.GatherOptions()
        if not tensor.is_cpu:
            return self._nccl(tensor).gather(lists, tensors, opts)
        checks.dense(tensor)
        root, outs = checks.rank("root", opts.rootRank, self._size), lists[0] if lists else []
        if root == self._rank:
            checks.one_each(outs, tensor, self._size, equal=True)
        return self._submit(operations.gather, (outs, tensor, root), outs, opts)

    def gather_single(self, out: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        opts = opts or dist.GatherOptions()
        if not tensor.is_cpu:
            inner: Any = self._nccl(tensor)  # only later versions of torch have this call
            return cast(Work, inner.gather_single(out, tensor, opts))
        checks.dense(tensor, out)
        root = checks.rank("root", opts.rootRank, self._size)
        if root == self._rank:
            checks.count("the output", out, self._size * tensor.numel())
        return self._submit(operations.gather_single, (out, tensor, root), [out], opts)

    def scatter(self, outs: _Tensors, lists: list[_Tensors], opts: Any = None) -> Work:
        out, opts = checks.only(outs), opts or dist.ScatterOptions()
        if not out.is_cpu:
            return self._nccl(out).scatter(outs, lists, opts)
        checks.dense(out)
        root, tensors = checks.rank("root", opts.rootRank, self._size), lists[0] if lists else []
        if root == self._rank:
            checks.one_each(tensors, out, self._size, equal=True)
        return self._submit(operations.scatter, (out, tensors, root), outs, opts)

    def reduce_scatter(self, outs: _Tensors, lists: list[_Tensors], opts: Any = None) -> Work:
        out, opts = checks.only(outs), opts or dist.ReduceScatterOptions()
        if not out.is_cpu:
            return self._nccl(out).reduce_scatter(outs, lists, opts)
        checks.one_each(lists[0], out, self._size)
        checks.count("the output", out, lists[0][self._rank].numel())
        reduction = checks.reduction(opts.reduceOp, out.dtype)
        return self._submit(operations.reduce_scatter, (out, lists[0], reduction), outs, opts)

    def reduce_scatter_single(self, out: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        if not out.is_cpu:
            opts = opts or dist.ReduceScatterOptions()
            return self._nccl(out)._reduce_scatter_base(out, tensor, opts)
        return self.reduce_scatter_single_coalesced([out], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outs: _Tensors, tensors: _Tensors, opts: Any = None
    ) -> Work:
        opts = opts or dist.ReduceScatterOptions()
        if not outs[0].is_cpu:
            return self._nccl(outs[0]).reduce_scatter_tensor_coalesced(outs, tensors, opts)
        for out, tensor in zip(outs, tensors, strict=True):
            checks.dense(out, tensor)
            checks.count("the input", tensor, self._size * out.numel())
            reduction = checks.reduction(opts.reduceOp, out.dtype)
        arguments = outs, tensors, reduction
        return self._submit(operations.reduce_scatter_single, arguments, outs, opts)

    def alltoall(self, outs: _Tensors, tensors: _Tensors, opts: Any = None) -> Work:
        opts = opts or dist.AllToAllOptions()
        if not outs[0].is_cpu:
            return self._nccl(outs[0]).alltoall(outs, tensors, opts)
        checks.one_each(outs, outs[0], self._size)
        checks.one_each(tensors, outs[0], self._size)
        return self._submit(operations.alltoall, (outs, tensors), outs, opts)

    def all_to_all_single(
        self, out: Tensor, tensor: Tensor, out_rows: list[int], rows: list[int], opts: Any = None
    ) -> Work:
        opts = opts or dist.AllToAllOptions()
        if not out.is_cpu:
            return self._nccl(out).alltoall_base(out, tensor, out_rows, rows, opts)
        checks.dense(out, tensor)
        out_sizes = checks.split_bytes(out, out_rows, self._size)
        sizes = checks.split_bytes(tensor, rows, self._size)
        arguments = out, tensor, out_sizes, sizes
        return self._submit(operations.alltoall_single, arguments, [out], opts)

    # The names that earlier versions of torch call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: _Tensors, to: int, tag: int) -> Work:
        if not (tensor := checks.only(tensors)).is_cpu:
            return self._nccl(tensor).send(tensors, to, tag)
        checks.dense(tensor)
        checks.rank("destination", to, self._size)
        self._check_process()
        return self._link.send(tensor, to, tag, self._timeout)

    def recv(self, tensors: _Tensors, source: int, tag: int) -> Work:
        if not (tensor := checks.only(tensors)).is_cpu:
            return self._nccl(tensor).recv(tensors, source, tag)
        checks.dense(tensor)
        checks.rank("source", source, self._size)
        self._check_process()
        return self._link.recv(tensor, source, tag, self._timeout)

    def recv_anysource(self, tensors: _Tensors, tag: int) -> Work:
        if not (tensor := checks.only(tensors)).is_cpu:
            return self._nccl(tensor).recv_anysource(tensors, tag)
        checks.dense(tensor)
        self._check_process()
        return self._link.recv(tensor, None, tag, self._timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()
        if self._inner:
            self._inner.set_timeout(timeout)

    def shutdown(self) -> None:
        self._close(self._timeout)
        if self._inner:
            self._inner.shutdown()

    def abort(self) -> None:
        self._close(0)
        if self._inner:
            self._inner.abort()

    def _at_exit(self) -> None:
        self._close(_GRACE_AT_EXIT)

    def _close(self, grace: float) -> None:
        atexit.unregister(self._at_exit)
        if self._pid == os.getpid():
            self._runner.close(grace)

    def get_group_store(self) -> Store:
        return self._store

    # torch keeps these in a group's C++ backends, and asks a group without one by these names.

    def getBackendName(self) -> str:  # noqa: N802
        return "shoal"

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def setGroupName(self, name: str) -> None:  # noqa: N802
        self._name = name
        if self._inner:
            self._inner._set_group_name(name)  # type: ignore[arg-type]

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description
