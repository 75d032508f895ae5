"""The ranks of several hosts. Each host's lowest rank leads it, and the leaders talk through gloo.

A rank that fails leaves a verdict in the store, where the first one stands, and then cuts its
connections. That fails the others in turn, and they report the verdict and not the cut.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import AllgatherOptions, PrefixStore, Store
from torch.distributed import ReduceOp, Work

from shoal._types import Reduction
from shoal.torch._group.errors import GroupError, GroupTimeoutError, RankLostError
from shoal.torch._group.host import Host
from shoal.torch._group.link import bytes_of
from shoal.torch._group.roster import Roster

_GLOO_REDUCTIONS: dict[Reduction, Any] = {
    "sum": ReduceOp.SUM,
    "product": ReduceOp.PRODUCT,
    "min": ReduceOp.MIN,
    "max": ReduceOp.MAX,
    "and": ReduceOp.BAND,
    "or": ReduceOp.BOR,
    "xor": ReduceOp.BXOR,
}
_VERDICTS = {kind.__name__: kind for kind in (GroupError, GroupTimeoutError, RankLostError)}
_PROBE_TAG = 2**31 - 1
_LINGER = 2.0

_Gloo = Any
"""A ProcessGroupGloo, whose methods torch's stubs leave out."""


class _Transfer(Work):
    """A send or receive of gloo's, with this group's errors, on a tensor of any strides."""

    def __init__(
        self, cluster: "Cluster", work: Work, tensor: Tensor, dense: Tensor, timeout: float
    ) -> None:
        super().__init__()
        self._cluster, self._work, self._timeout = cluster, work, timeout
        self._tensor, self._dense, self._done = tensor, dense, False

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._done:
            return True
        try:
            self._work.wait(timeout or timedelta(seconds=self._timeout))
        except RuntimeError as error:
            raise self._cluster.fail(error) from error
        if self._dense is not self._tensor:
            with torch.inference_mode():
                self._tensor.copy_(self._dense)
        self._done = True
        return True

    def is_completed(self) -> bool:
        return self._done

    def source_rank(self) -> int:
        return self._work._source_rank()

    _source_rank = source_rank


class Cluster:
    """A `Link`."""

    def __init__(self, roster: Roster, store: Store, timeout: float) -> None:
        self.rank, self.size = roster.rank, len(roster.cards)
        self._roster, self._hosts = roster, roster.hosts()
        self._store = PrefixStore(roster.session, store)
        self._failure: Exception | None = None
        self._members = roster.neighbours()
        self._host = Host(roster, timeout)
        self._everyone: _Gloo = self._connect("everyone", self.rank, self.size)
        self._leaders = None
        if self._host.rank == 0:
            place = self._hosts.index(self._members)
            self._leaders = self._connect("leaders", place, len(self._hosts))

    def _connect(self, name: str, rank: int, size: int) -> _Gloo:
        store = PrefixStore(name, self._store)
        return dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=self.timeout))

    @property
    def timeout(self) -> float:
        return self._host.timeout

    @timeout.setter
    def timeout(self, timeout: float) -> None:
        self._host.timeout = timeout

    def _gloo(self, method: Callable[..., Work], options: Any, *arguments: Any) -> None:
        options.timeout = timedelta(seconds=self.timeout)
        method(*arguments, options).wait()

    def patience(self, size: int) -> float | None:
        return None

    def meet(self, timeout: float) -> None:
        self._check()

    def _check(self) -> None:
        if self._failure:
            raise self._failure

    def barrier(self) -> None:
        self._host.barrier()
        if self._leaders:
            self._gloo(self._leaders.barrier, dist.BarrierOptions())
        self._host.barrier()

    def broadcast(self, tensor: Tensor, root: int) -> None:
        if root in self._members:
            self._host.broadcast(tensor, self._members.index(root))
        if self._leaders:
            options = dist.BroadcastOptions()
            options.rootRank = next(i for i, ranks in enumerate(self._hosts) if root in ranks)
            self._gloo(self._leaders.broadcast, options, [bytes_of(tensor)])
        if root not in self._members:
            self._host.broadcast(tensor, 0)

    def allreduce(self, tensor: Tensor, reduction: Reduction) -> None:
        mean, exact = reduction == "mean", not tensor.is_floating_point()
        reduction = "sum" if mean else reduction
        with torch.inference_mode():
            # gloo has no int16, and a narrow sum would wrap before it was divided.
            total = tensor.long() if tensor.dtype == torch.int16 or (mean and exact) else tensor
            self._host.reduce(total, reduction, 0)
            if self._leaders:
                options = dist.AllreduceOptions()
                options.reduceOp = _GLOO_REDUCTIONS[reduction]
                self._gloo(self._leaders.allreduce, options, [total])
                if mean:
                    total.div_(self.size, rounding_mode="trunc" if exact else None)
                if total is not tensor:
                    tensor.copy_(total)
        self._host.broadcast(tensor, 0)

    def reduce(self, tensor: Tensor, reduction: Reduction, root: int) -> None:
        self.allreduce(tensor if self.rank == root else tensor.detach().clone(), reduction)

    def reduce_scatter(self, out: Tensor, tensor: Tensor, reduction: Reduction) -> None:
        total = tensor.detach().clone()
        self.allreduce(total, reduction)
        with torch.inference_mode():
            bytes_of(out).copy_(bytes_of(total).view(self.size, out.nbytes)[self.rank])

    def allgather(self, out: Tensor, tensor: Tensor) -> None:
        if not self._leaders:
            self._host.gather(None, bytes_of(tensor), 0)
        else:
            own = tensor.new_zeros(max(map(len, self._hosts)), tensor.nbytes, dtype=torch.uint8)
            every = [torch.empty_like(own) for _ in self._hosts]
            self._host.gather(own[: self._host.size], bytes_of(tensor), 0)
            self._gloo(self._leaders.allgather, AllgatherOptions(), [every], [own])
            with torch.inference_mode():
                for ranks, blocks in zip(self._hosts, every, strict=True):
                    bytes_of(out).view(self.size, tensor.nbytes)[ranks] = blocks[: len(ranks)]
        self._host.broadcast(out, 0)

    # In the rest each byte crosses once whatever the route, so a leader would only be in the way.

    def _blocks(self, tensor: Tensor | None) -> list[list[Tensor]]:
        return [] if tensor is None else [list(bytes_of(tensor).tensor_split(self.size))]

    def gather(self, out: Tensor | None, tensor: Tensor, root: int) -> None:
        options = dist.GatherOptions()
        options.rootRank = root
        self._gloo(self._everyone.gather, options, self._blocks(out), [bytes_of(tensor)])

    def scatter(self, out: Tensor, tensor: Tensor | None, root: int) -> None:
        options = dist.ScatterOptions()
        options.rootRank = root
        self._gloo(self._everyone.scatter, options, [bytes_of(out)], self._blocks(tensor))

    def alltoall(
        self, out: Tensor, tensor: Tensor, out_sizes: Sequence[int], sizes: Sequence[int]
    ) -> None:
        options = dist.AllToAllOptions()
        self._gloo(self._everyone.alltoall_base, options, out, tensor, out_sizes, sizes)

    def send(self, tensor: Tensor, to: int, tag: int, timeout: float) -> Work:
        self._check()
        dense = tensor.contiguous()
        try:
            work = self._everyone.send([bytes_of(dense)], to, tag)
        except RuntimeError as error:
            raise self.fail(error) from error
        return _Transfer(self, work, dense, dense, timeout)

    def recv(self, tensor: Tensor, source: int | None, tag: int, timeout: float) -> Work:
        self._check()
        dense = tensor.contiguous()
        try:
            if source is None:
                work = self._everyone.recv_anysource([bytes_of(dense)], tag)
            else:
                work = self._everyone.recv([bytes_of(dense)], source, tag)
        except RuntimeError as error:
            raise self.fail(error) from error
        return _Transfer(self, work, tensor, dense, timeout)

    def fail(self, error: BaseException) -> Exception:
        if self._failure:
            return self._failure
        self._failure = self._diagnose(error)
        # The store may have died with rank 0. Then the lowest rank that is gone is the right one.
        with contextlib.suppress(RuntimeError):
            verdict = f"{type(self._failure).__name__} {self._failure}"
            kind, text = self._store.compare_set("verdict", "", verdict).decode().split(" ", 1)
            self._failure = _VERDICTS[kind](text)
            self._store.add("told", 1)
        self.close()
        with contextlib.suppress(RuntimeError):
            self._linger()
        return self._failure

    def _diagnose(self, error: BaseException) -> Exception:
        own = self._roster.name(self.rank)
        found = self._host.explain(error)
        if isinstance(found, GroupTimeoutError) or "has died" in str(found):
            return found
        from_gloo = isinstance(error, RuntimeError) and "gloo" in str(error)
        if from_gloo and "timed out" in str(error).lower():
            return GroupTimeoutError(f"{own} timed out waiting for another host: {error}")
        # A rank's connections do not all break in the same instant.
        everyone, deadline = self._everyone, time.monotonic() + _LINGER
        while (from_gloo or isinstance(found, RankLostError)) and time.monotonic() < deadline:
            for rank in range(self.size):
                if everyone and rank != self.rank and _probe(everyone, rank) is None:
                    return RankLostError(f"{self._roster.name(rank)} has died or left")
            time.sleep(0.01)
        return GroupError(f"{own} failed: {found}")

    def _linger(self) -> None:
        """Rank 0 often serves the store, which must last until the others have read the verdict."""
        deadline = time.monotonic() + _LINGER
        while self._roster.cards[self.rank].world_rank == 0 and time.monotonic() < deadline:
            if self._store.add("told", 0) >= self.size - 1:
                return
            time.sleep(0.01)

    def close(self) -> None:
        self._failure = self._failure or GroupError("the process group has been destroyed")
        self._host.close()
        # Dropping them ends their threads, which must not outlast the interpreter.
        groups, self._leaders, self._everyone = (self._leaders, self._everyone), None, None
        for gloo in filter(None, groups):
            _disconnect(gloo)


def _probe(gloo: _Gloo, rank: int) -> Work | None:
    """A receive that nobody will answer, or None if the connection to the rank is broken."""
    try:
        work: Work = gloo.recv([torch.empty(1, device="cpu")], rank, _PROBE_TAG)
    except RuntimeError:
        return None
    return work


def _disconnect(gloo: _Gloo) -> None:
    """gloo has no call for this, but closes all its connections when a wait runs out."""
    for rank in range(gloo.size()):
        if rank != gloo.rank() and (work := _probe(gloo, rank)):
            with contextlib.suppress(RuntimeError):
                work.wait(timedelta(milliseconds=1))
