"""The trainer's end of the workers' replies."""

import queue
import threading
from collections import deque
from typing import Any, NamedTuple

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data._utils.pin_memory import pin_memory

import shoal

from .channel import Receiver, load
from .worker import REPLIES, Kind

PATIENCE = 0.05  # seconds between looks for dead workers


class Event(NamedTuple):
    worker: int
    kind: int
    value: Any = None
    finishes_items: bool = False


class Inbox:
    def __init__(self, rendezvous: shoal.Rendezvous, workers: int) -> None:
        self._receiver = Receiver(rendezvous, REPLIES)
        self._workers = workers
        self._dead: deque[int] = deque()

    def report_death(self, worker: int) -> None:
        """Has a DIED event follow all that the worker sent."""
        self._dead.append(worker)

    def get(self, timeout: float) -> Event | None:
        draining = bool(self._dead)
        try:
            source, parts, finishes_items = self._receiver.receive(0 if draining else timeout)
        except shoal.TimeoutError:
            if not draining:
                return None
            worker = self._dead.popleft()
            self._receiver.forget(worker)
            self._receiver.forget(self._workers + worker)
            return Event(worker, Kind.DIED)
        worker = source % self._workers
        try:
            kind, value = load(parts)
        except Exception:
            where = f"while unpickling a batch of DataLoader worker process {worker}"
            kind, value = Kind.ERROR, ExceptionWrapper(where=where)
        return Event(worker, kind, value, finishes_items)

    def close(self) -> None:
        """Called once the rendezvous has been aborted."""


class PinningInbox(Inbox):
    """Copies batches to pinned memory in a thread, while the trainer computes.

    The arena itself is not pinned, because torch guards only its own pinned blocks against reuse
    during a non-blocking copy.
    """

    def __init__(self, rendezvous: shoal.Rendezvous, workers: int) -> None:
        super().__init__(rendezvous, workers)
        self._events: queue.SimpleQueue[Event | Exception] = queue.SimpleQueue()
        device = torch.accelerator.current_device_index()
        self._thread = threading.Thread(target=self._pin, args=(device,), daemon=True)
        self._thread.start()

    def _pin(self, device: int) -> None:
        try:
            torch.set_num_threads(1)
            torch.accelerator.set_device_index(device)
            while True:
                self._pin_next()
        except Exception as error:
            self._events.put(error)

    def _pin_next(self) -> None:
        event = super().get(PATIENCE)
        if event is None:
            return
        if event.kind == Kind.BATCH:
            try:
                event = event._replace(value=pin_memory(event.value))
            except Exception:
                error = ExceptionWrapper(where="while pinning a batch")
                event = event._replace(kind=Kind.ERROR, value=error)
        self._events.put(event)

    def get(self, timeout: float) -> Event | None:
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(event, Exception):
            self._events.put(event)
            raise event
        return event

    def close(self) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join()
        self._events = queue.SimpleQueue()
