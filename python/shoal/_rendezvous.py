"""The rendezvous."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shoal import _native
from shoal._asyncio import take_when_ready
from shoal._handle import Object, Part
from shoal._workqueue import Lease

if TYPE_CHECKING:
    from shoal._domain import Domain


@dataclass(frozen=True, kw_only=True)
class Message:
    """A value, with what was sent beside it. `sender` is that process's `Domain.peer`."""

    value: Any
    tag: int
    sender: int
    is_dead: bool
    lease: Lease | None


def _message(
    value: Any, tag: int, sender: int, is_dead: bool, fields: _native.LeaseFields | None
) -> Message:
    lease = None if fields is None else Lease(fields)
    return Message(value=value, tag=tag, sender=sender, is_dead=is_dead, lease=lease)


@dataclass(frozen=True, kw_only=True)
class Abort:
    """Who aborted a rendezvous, and why."""

    code: int
    peer: int
    text: str


class Channel(_native.Channel, Part):
    """One key of a rendezvous, for one thread at a time; see `Rendezvous.channel`."""

    @property
    def key(self) -> str | bytes:
        """As it was given."""
        key: str | bytes = self._own["key"]
        return key

    def recv_message(self, timeout: float | None = None, *, sender: int | None = None) -> Message:
        """As `recv`, with the tag, the sender and the lease, which is now this process's."""
        return _message(*self._recv_message(timeout, sender))

    async def recv_async(self, timeout: float | None = None, *, sender: int | None = None) -> Any:
        """As `recv`, for asyncio. Cancelling it loses nothing."""
        return await take_when_ready(self, self.key, lambda: self.recv(0, sender=sender), timeout)

    async def recv_message_async(
        self, timeout: float | None = None, *, sender: int | None = None
    ) -> Message:
        """As `recv_message`, for asyncio."""
        return await take_when_ready(
            self, self.key, lambda: self.recv_message(0, sender=sender), timeout
        )

    def __repr__(self) -> str:
        return f"<shoal.Channel {self.key!r} of {self.name!r}{', closed' if self.closed else ''}>"


class Rendezvous(_native.Rendezvous, Object):
    """FIFO channels by key; see `Domain.rendezvous`. A key is at most 256 bytes."""

    def __init__(self, domain: Domain, name: str | None, **options: Any) -> None:
        super().__init__(domain, name, **options)  # type: ignore[arg-type]
        self.name = self._name()

    def channel(self, key: str | bytes, *, depth: int | None = None) -> Channel:
        """Looks a key up once, for one that is used often. It may outlive this handle.

        With a `depth` below the rendezvous's, its sends wait while that many messages are queued.
        """
        return Channel(self, self.name, {"key": key, "depth": depth})

    def recv_message(
        self, key: str | bytes, timeout: float | None = None, *, sender: int | None = None
    ) -> Message:
        """As `recv`, with the tag, the sender and the lease, which is now this process's."""
        return _message(*self._recv_message(timeout, sender, key))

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

    def abort(self, text: str = "", *, code: int = 1) -> None:
        """Drops what is queued, and makes every send and receive raise `AbortedError`, for good."""
        self._abort(code, text)

    def aborted(self) -> Abort | None:
        """The first abort, if there has been one."""
        code, peer, text = self._status()
        return Abort(code=code, peer=peer, text=text) if code else None
