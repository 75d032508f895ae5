"""Send and receive among the ranks of one host, over a rendezvous.

A send copies its tensor into the domain and is complete once that is queued. What cannot complete
at once is pending, and is tried again by whoever waits for any transfer, or else by a thread.
"""

import contextlib
import threading
import time
from collections.abc import Sequence
from datetime import timedelta

import torch
from torch import Tensor
from torch.distributed import Work

import shoal
from shoal.torch._group.errors import GroupError, GroupTimeoutError, RankLostError
from shoal.torch._group.link import bytes_of

_DEPTH = 16
"""Messages that may be queued from one rank to another under one tag."""

_TICK = 0.001


class Transfer(Work):
    """One send or receive. `peer` is None while a receive from any rank has none."""

    def __init__(
        self,
        mail: "Mail",
        tensor: Tensor,
        sends: bool,
        peer: int | None,
        tag: int | str,
        timeout: float,
    ) -> None:
        super().__init__()
        self.tensor, self.sends, self.peer, self.tag = tensor, sends, peer, tag
        self.copy: shoal.Tensor | None = None
        self.done = False
        self.error: Exception | None = None
        self._mail, self._timeout = mail, timeout

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.done:
            self._mail.finish(self, timeout.total_seconds() if timeout else self._timeout)
        if self.error:
            raise self.error
        return True

    def is_completed(self) -> bool:
        return self.done

    def is_success(self) -> bool:
        return self.error is None

    def exception(self) -> Exception | None:
        return self.error

    def result(self) -> list[Tensor]:
        return [self.tensor]

    def source_rank(self) -> int:
        return -1 if self.sends or self.peer is None else self.peer

    _source_rank = source_rank


class _Lines:
    """Transfers that wait. A later one must not take a message or a place that they could."""

    def __init__(self) -> None:
        self._peers: dict[tuple[bool, int | str], set[int | None]] = {}

    def add(self, transfer: Transfer) -> None:
        self._peers.setdefault((transfer.sends, transfer.tag), set()).add(transfer.peer)

    def holds_up(self, transfer: Transfer) -> bool:
        peers = self._peers.get((transfer.sends, transfer.tag))
        return peers is not None and (transfer.peer in peers or None in (transfer.peer, *peers))


class Mail:
    def __init__(
        self, domain: shoal.Domain, group: shoal.Group, names: list[str], timeout: float
    ) -> None:
        self._domain, self._group, self._names = domain, group, names
        self._rank, self._others = group.rank, [r for r in range(group.size) if r != group.rank]
        self._pending: list[Transfer] = []
        self._lines = _Lines()  # has all that are pending, and maybe more
        self._lost: int | None = None
        self._dead: int | None = None
        self._lock = threading.RLock()  # since a signal handler may destroy the group
        self._postman: threading.Thread | None = None

        # An anonymous rendezvous goes with its last rank, however that ends.
        name = torch.zeros(256, dtype=torch.uint8, device="cpu")
        if group.rank == 0:
            channels = min(max(1024, 2 * group.size**2), 65535)
            self._rendezvous = domain.rendezvous(channels=channels, depth=_DEPTH)
            name.numpy().view("S256")[0] = self._rendezvous.name
        group.broadcast(name, 0, timeout)
        if group.rank != 0:
            self._rendezvous = domain.rendezvous(name.numpy().view("S256")[0].decode(), mode="join")
        peers = torch.empty(group.size, dtype=torch.int64, device="cpu")
        group.allgather(peers.new_tensor([domain.peer]), peers, timeout)
        self._peers: list[int] = peers.tolist()

    def send(self, tensor: Tensor, to: int, tag: int | str, timeout: float) -> Transfer:
        return self._post(Transfer(self, tensor, True, to, tag, timeout))

    def recv(self, tensor: Tensor, source: int | None, tag: int | str, timeout: float) -> Transfer:
        return self._post(Transfer(self, tensor, False, source, tag, timeout))

    def exchange(self, outs: Sequence[Tensor], parts: Sequence[Tensor], timeout: float) -> None:
        """Sends a part to each rank, and receives one from each."""
        transfers = [self.send(part, r, "all", timeout) for r, part in enumerate(parts)]
        transfers += [self.recv(out, r, "all", timeout) for r, out in enumerate(outs)]
        for transfer in transfers:
            transfer.wait()

    def finish(self, transfer: Transfer, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not transfer.done:
            with self._lock:
                tried = self._advance(transfer)
                if not transfer.done and time.monotonic() > deadline:
                    whom = "any rank" if transfer.peer is None else self._names[transfer.peer]
                    self._pending.remove(transfer)
                    transfer.error = GroupTimeoutError(
                        f"timed out waiting for {whom} to {'receive' if transfer.sends else 'send'}"
                        f" with tag {transfer.tag}, after {timeout:g} s"
                    )
                    transfer.done = True
            if not transfer.done:
                time.sleep(0 if tried else _TICK / 10)  # which lets other threads have the lock

    def note_loss(self) -> None:
        """Remembers the first rank that the group has lost, as it cannot be asked once closed."""
        with contextlib.suppress(shoal.ClosedError):
            if (lost := self._group.lost_rank) is not None:
                self._dead, self._lost = lost if self._group.lost_by_death else None, lost

    def close(self) -> None:
        """After the domain has been closed, which fails whatever is pending."""
        with self._lock:
            self._advance()
            postman = self._postman
        if postman:
            postman.join(1)

    def _post(self, transfer: Transfer) -> Transfer:
        with self._lock:
            if self._lines.holds_up(transfer) or not self._try(transfer, 0):
                self._pending.append(transfer)
                self._lines.add(transfer)
                if not self._postman:
                    self._postman = threading.Thread(target=self._serve, name="shoal", daemon=True)
                    self._postman.start()
        return transfer

    def _serve(self) -> None:
        idle_ticks = 0
        while True:
            time.sleep(_TICK)
            with self._lock:
                self._advance()
                idle_ticks = 0 if self._pending else idle_ticks + 1
                if idle_ticks > 100 or self._rendezvous.closed:
                    self._postman = None
                    return

    def _advance(self, awaited: Transfer | None = None) -> bool:
        """Tries all that are first in line. Returns whether it could wait for `awaited`."""
        stuck = _Lines()
        waited = False
        try:
            for transfer in self._pending:
                if stuck.holds_up(transfer):
                    stuck.add(transfer)
                    continue
                waits = transfer is awaited and transfer.peer is not None
                waited |= waits
                if not self._try(transfer, _TICK if waits else 0):
                    stuck.add(transfer)
            self._lines = stuck
        finally:
            self._pending = [transfer for transfer in self._pending if not transfer.done]
        return waited

    def _try(self, transfer: Transfer, timeout: float) -> bool:
        try:
            if transfer.sends:
                transfer.done = self._try_send(transfer, timeout)
            elif transfer.peer is not None:
                transfer.done = self._try_recv(transfer, transfer.peer, timeout)
            else:
                transfer.done = self._try_recv_any(transfer)
        except shoal.ClosedError:
            transfer.error, transfer.done = GroupError("the process group has been destroyed"), True
        except Exception as error:
            transfer.error, transfer.done = error, True
        return transfer.done

    def _try_send(self, transfer: Transfer, timeout: float) -> bool:
        assert transfer.peer is not None
        if transfer.copy is None:
            transfer.copy = self._domain.tensor(bytes_of(transfer.tensor.contiguous()))
        try:
            key = f"{self._rank} {transfer.peer} {transfer.tag}"
            self._rendezvous.send(key, transfer.copy, timeout)
        except shoal.TimeoutError:
            if loss := self._loss_of(transfer.peer):
                raise loss from None
            return False
        return True

    def _try_recv(self, transfer: Transfer, source: int, timeout: float) -> bool:
        if self._take(transfer, source, timeout):
            return True
        # What it sent just before it went is still to be had.
        if (loss := self._loss_of(source)) and not self._take(transfer, source, 0):
            raise loss
        return loss is not None

    def _try_recv_any(self, transfer: Transfer) -> bool:
        """Ranks that have finished may leave, but a death ends the wait."""
        losses = [self._loss_of(source) for source in self._others]
        for place, source in enumerate(self._others):
            if self._take(transfer, source, 0):
                self._others.append(self._others.pop(place))  # so that none is starved
                return True
        if self._dead is not None:
            raise RankLostError(f"{self._names[self._dead]} has died")
        if all(losses):
            raise RankLostError("; ".join(map(str, losses)) or "the group has no other rank")
        return False

    def _take(self, transfer: Transfer, source: int, timeout: float) -> bool:
        try:
            message = self._rendezvous.recv(f"{source} {self._rank} {transfer.tag}", timeout)
        except shoal.TimeoutError:
            return False
        transfer.peer, tensor = source, transfer.tensor
        if message.nbytes > tensor.nbytes:
            raise shoal.ShapeError(
                f"{self._names[source]} sent {message.nbytes} bytes with tag {transfer.tag}, "
                f"but the receiving tensor has {tensor.nbytes}"
            )
        with torch.inference_mode():
            dense = tensor.contiguous()
            bytes_of(dense)[: message.nbytes].copy_(message.torch())
            if dense is not tensor:
                tensor.copy_(dense)
        return True

    def _loss_of(self, rank: int) -> RankLostError | None:
        self.note_loss()
        if rank == self._dead:
            return RankLostError(f"{self._names[rank]} has died")
        if rank == self._lost or not self._domain.peer_alive(self._peers[rank]):
            return RankLostError(f"{self._names[rank]} has died or left")
        return None
