"""Receiving under asyncio.

A task waits for its handle to be ready, and then takes the item itself, without blocking. So no item
is ever on its way to a task, and cancelling one loses nothing.
"""

import asyncio
import itertools
import weakref
from collections.abc import Callable
from typing import TypeVar

from shoal import _errors, _native
from shoal._handle import Object, Part

_T = TypeVar("_T")

# Nothing is ready when a handle is closed or a named sender dies, so a task also looks this often.
_LOOK_INTERVAL = 0.1


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Watcher:
    """A domain's poller in one event loop. The loop refers to it only while a task waits."""

    def __init__(self, domain: _native.Resource) -> None:
        self.domain = domain
        self.turns: weakref.WeakValueDictionary[object, asyncio.Lock]
        self.turns = weakref.WeakValueDictionary()
        self._poller = _native.Poller()
        self._poller._attach(self._poller._open(domain, None, {}))
        self._descriptor = self._poller.descriptor()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._numbers = itertools.count(1)

    def _wake_ready(self) -> None:
        for number in self._poller.ready():
            if number in self._waiting:
                _wake(self._waiting[number])

    async def wait(self, handle: Object | Part, key: str | bytes | None) -> None:
        loop = asyncio.get_running_loop()
        number = next(self._numbers)
        watch = self._poller.watch(handle, key, number)
        if not self._waiting:
            loop.add_reader(self._descriptor, self._wake_ready)
        future = self._waiting[number] = loop.create_future()
        timer = loop.call_later(_LOOK_INTERVAL, _wake, future)
        try:
            await future
        finally:
            timer.cancel()
            del watch, self._waiting[number]
            if not self._waiting:
                loop.remove_reader(self._descriptor)


async def take_when_ready(
    handle: Object | Part, key: str | bytes | None, take: Callable[[], _T], timeout: float | None
) -> _T:
    """Calls `take` until it does not raise `Empty`."""
    if timeout is not None and not timeout >= 0:
        raise _errors.InvalidError(f"a timeout is None, or 0 or more seconds, not {timeout!r}")
    handle._check_open()
    loop, domain = asyncio.get_running_loop(), handle.domain._live()
    watcher: _Watcher | None = handle.domain._watchers.get(loop)
    if watcher is None or watcher.domain is not domain:
        watcher = handle.domain._watchers[loop] = _Watcher(domain)
    turn = watcher.turns.setdefault((id(handle), key), asyncio.Lock())
    try:
        async with asyncio.timeout(timeout) as limit, turn:
            while True:
                try:
                    return take()
                except _errors.Empty:
                    if timeout == 0:
                        raise
                await watcher.wait(handle, key)
    except TimeoutError:
        if not limit.expired():
            raise
        on_key = "" if key is None else f" on key {key!r}"
        raise _errors.TimeoutError(f"{handle!r}: nothing came{on_key} in {timeout} s") from None
