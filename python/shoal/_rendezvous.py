"""The rendezvous."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from shoal import _native
from shoal._asyncio import take_when_ready
from shoal._handle import Object
from shoal._workqueue import Lease

if TYPE_CHECKING:
    from shoal._domain import Domain


class Message(NamedTuple):
    """A value, with what was sent beside it. `sender` is that process's `Domain.peer`."""

    value: Any
    tag: int
    sender: int
    is_dead: bool
    lease: Lease | None


class Abort(NamedTuple):
    """Who aborted a rendezvous, and why."""

    code: int
    peer: int
    text: str


class Rendezvous(_native.Rendezvous, Object):
    """FIFO channels by key; see `Domain.rendezvous`. A key is at most 256 bytes."""

    def __init__(self, domain: Domain, name: str | None, **options: Any) -> None:
        super().__init__(domain, name, **options)  # type: ignore[arg-type]
        self.name = self._name()

    def recv_message(
        self, key: str | bytes, timeout: float | None = None, *, sender: int | None = None
    ) -> Message:
        """As `recv`, with the tag, the sender and the lease, which is now this process's."""
        value, tag, peer, is_dead, lease = self._recv_message(key, timeout, sender=sender)
        return Message(value, tag, peer, is_dead, None if lease is None else Lease(lease))

    async def recv_async(
        self, key: str | bytes, timeout: float | None = None, *, sender: int | None = None
    ) -> Any:
        """As `recv`, for asyncio. Cancelling it loses nothing."""
        return await take_when_ready(self, key, lambda: self.recv(key, 0, sender=sender), timeout)

    async def recv_message_async(
        self, key: str | bytes, timeout: float | None = None, *, sender: int | None = None
    ) -> Message:
        """As `recv_message`, for asyncio. Tasks that wait for one key are served in turn."""
        return await take_when_ready(
            self, key, lambda: self.recv_message(key, 0, sender=sender), timeout
        )

    def abort(self, text: str = "", code: int = 1) -> None:
        """Drops what is queued, and makes every send and receive raise `AbortedError`, for good."""
        self._abort(code, text)

    def aborted(self) -> Abort | None:
        """The first abort, if there has been one."""
        abort = Abort(*self._status())
        return abort if abort.code else None
