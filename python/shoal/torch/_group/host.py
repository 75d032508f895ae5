"""The ranks of one host, joined through a domain."""

import functools
import operator
import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import Work

import shoal
from shoal._types import Reduction
from shoal.torch._group.errors import (
    GroupError,
    GroupTimeoutError,
    RankLostError,
    RankMismatchError,
)
from shoal.torch._group.mail import Mail
from shoal.torch._group.roster import Roster

_OVERLAP_BYTES = 1 << 20
"""Less than this is done sooner than another thread could be woken to do it."""

_PATIENCE = 0.002


class Host:
    """A `Link`. It numbers its ranks from 0, whatever their places in the roster."""

    def __init__(self, roster: Roster, timeout: float) -> None:
        members = roster.neighbours()
        cards = [roster.cards[rank] for rank in members]
        cpus = functools.reduce(operator.or_, (card.cpus for card in cards))
        self.rank, self.size, self.timeout = members.index(roster.rank), len(members), timeout
        self._names = [roster.name(rank) for rank in members]
        self._has_spare_cpus = cpus.bit_count() >= sum(card.threads + 1 for card in cards)
        self._domain = shoal.open(cards[0].domain)
        try:
            self._group = self._domain.group(f"group-{roster.session}", self.rank, self.size)
            self._mail = Mail(self._domain, self._group, self._names, timeout)
        except BaseException:
            self._domain.close()
            raise

    def patience(self, size: int) -> float | None:
        # With no CPU to spare, a second thread would only take turns with the caller, and each
        # round of the call would wait until it was that thread's turn on every rank at once.
        return None if size >= _OVERLAP_BYTES and self._has_spare_cpus else _PATIENCE

    def meet(self, timeout: float) -> None:
        self._group.barrier(timeout)

    def barrier(self) -> None:
        self._group.barrier(self.timeout)

    def _call(
        self,
        operation: str,
        block: Tensor,
        source: Tensor | None,
        out: Tensor | None,
        reduction: Reduction = "sum",
        root: int = 0,
    ) -> None:
        self._group._call(
            operation,
            0 if source is None else source.data_ptr(),
            0 if out is None else out.data_ptr(),
            block.numel(),
            block.dtype,
            reduction,
            root,
            self.timeout,
        )

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._call("broadcast", tensor, None, tensor, root=root)

    def allreduce(self, tensor: Tensor, reduction: Reduction) -> None:
        self._call("allreduce", tensor, tensor, tensor, reduction)

    def reduce(self, tensor: Tensor, reduction: Reduction, root: int) -> None:
        self._call("reduce", tensor, tensor, tensor, reduction, root)

    def reduce_scatter(self, out: Tensor, tensor: Tensor, reduction: Reduction) -> None:
        self._call("reduce_scatter", out, tensor, out, reduction)

    def allgather(self, out: Tensor, tensor: Tensor) -> None:
        self._call("allgather", tensor, tensor, out)

    def gather(self, out: Tensor | None, tensor: Tensor, root: int) -> None:
        self._call("gather", tensor, tensor, out, root=root)

    def scatter(self, out: Tensor, tensor: Tensor | None, root: int) -> None:
        self._call("scatter", out, tensor, out, root=root)

    def alltoall(
        self, out: Tensor, tensor: Tensor, out_sizes: Sequence[int], sizes: Sequence[int]
    ) -> None:
        # With everyone's sizes, all ranks take the same path or find the same fault.
        table = tensor.new_empty(self.size, 2, self.size, dtype=torch.int64)
        self.allgather(table, table.new_tensor([sizes, out_sizes]))
        sent, expected = table[:, 0], table[:, 1].T
        if not sent.equal(expected):
            source, to = (sent != expected).nonzero()[0].tolist()
            raise shoal.MismatchError(
                f"all_to_all: rank {source} sends {int(sent[source, to])} bytes to rank {to}, "
                f"which expects {int(expected[source, to])}"
            )
        if sent.min() == sent.max():
            self._call("alltoall", tensor[: sizes[0]], tensor, out)
        else:
            self._mail.exchange(
                out.split_with_sizes(out_sizes), tensor.split_with_sizes(sizes), self.timeout
            )

    def send(self, tensor: Tensor, to: int, tag: int, timeout: float) -> Work:
        return self._mail.send(tensor, to, tag, timeout)

    def recv(self, tensor: Tensor, source: int | None, tag: int, timeout: float) -> Work:
        return self._mail.recv(tensor, source, tag, timeout)

    def fail(self, error: BaseException) -> Exception:
        explained = self.explain(error)
        # Leaving after a timeout would take the blame from the rank that is late.
        if not isinstance(explained, GroupTimeoutError | RankMismatchError):
            self._mail.note_loss()
            self._group.close()
        return explained

    def explain(self, error: BaseException) -> Exception:
        """The library's error, with the ranks called as the user calls them."""
        if isinstance(error, GroupError):
            return error
        if not isinstance(error, shoal.Error):
            return GroupError(f"a collective was broken off by {error!r}")
        text = re.sub(r"^group '.*?': |; close the group.*", "", str(error))
        text = re.sub(r"rank (\d+)", lambda match: self._names[int(match[1])], text)
        if isinstance(error, shoal.PeerDiedError):
            return RankLostError(text)
        if isinstance(error, shoal.TimeoutError):
            return GroupTimeoutError(f"{text}, after {self.timeout:g} s")
        if isinstance(error, shoal.MismatchError):
            return RankMismatchError(text)
        if isinstance(error, shoal.ClosedError):
            return GroupError("the process group has been destroyed")
        return GroupError(text)

    def close(self) -> None:
        self._domain.close()
        self._mail.close()
