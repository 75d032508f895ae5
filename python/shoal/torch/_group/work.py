"""The order of a group's collectives, and their completion in the background.

Handing a call to a thread costs more than a small call does. So the caller runs even an
asynchronous one itself, if none is queued and the other ranks arrive within the link's patience.
"""

import collections
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch.distributed import Work
from torch.futures import Future

import shoal
from shoal.torch._group.errors import GroupError, GroupTimeoutError
from shoal.torch._group.link import Link


def _value(future: "Future[list[Tensor]]") -> list[Tensor]:
    return future.value()


class Finished(Work):
    """A collective that has succeeded."""

    def __init__(self, tensors: list[Tensor]) -> None:
        Work.__init__(self)
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        return None

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> "Future[list[Tensor]]":
        future: Future[list[Tensor]] = Future()
        future.set_result(self._tensors)
        return future


class Queued(Work):
    """A collective that the group's thread runs."""

    def __init__(self, tensors: list[Tensor], run: Callable[[], object]) -> None:
        super().__init__()
        self._tensors, self._run = tensors, run
        self._error: Exception | None = None
        self._outcome: Future[list[Tensor]] = Future()
        # set_exception() stores a value that only Python takes for an error. Raised in a callback
        # it becomes one that DDP's C++ sees too.
        self._future = self._outcome.then(_value)
        # The work ends after its future has, as torch's do, but before the user's callbacks run.
        self._done = done = threading.Event()
        self._future.add_done_callback(lambda _: done.set())

    def run(self) -> None:
        try:
            self._run()
        except Exception as error:
            self._error = error
        del self._run

    def announce(self) -> None:
        """Ends the work, and runs the user's callbacks."""
        if self._error:
            self._outcome.set_exception(self._error)  # type: ignore[arg-type]
        else:
            self._outcome.set_result(self._tensors)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._done.wait(timeout.total_seconds() if timeout else None):
            raise GroupTimeoutError(f"the collective is still under way after {timeout}")
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._done.is_set()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> "Future[list[Tensor]]":
        return self._future


class Runner:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.RLock()  # is also held by a caller that runs a collective itself
        self._changed = threading.Condition(self._lock)
        self._queue: collections.deque[Queued] = collections.deque()  # the first is under way
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._closing = False
        self._entered = False

    def submit(
        self,
        body: Callable[..., None],
        arguments: tuple[Any, ...],
        tensors: list[Tensor],
        size: int | None,
        timeout: float,
    ) -> Work:
        """Runs `body(link, *arguments)` in its turn, and gives a work whose result is `tensors`.

        `size` is about the bytes of an asynchronous call, and None for one that may block.
        """
        with self._lock:
            if self._closing:
                raise GroupError("the process group has been destroyed")
            if self._entered:
                raise shoal.BusyError("a signal handler called a collective during another one")
            if not self._queue:
                patience = timeout if size is None else self._link.patience(size)
                try:
                    self._entered = True
                    if patience is not None and self._run(body, arguments, patience, timeout):
                        return Finished(tensors)
                finally:
                    self._entered = False
            work = Queued(tensors, lambda: self._run(body, arguments, timeout, timeout))
            self._queue.append(work)
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="shoal", daemon=True)
                self._thread.start()
            self._changed.notify()
        # A future's callback runs in the group's thread, and may wait for a collective of its own.
        if threading.current_thread() is self._thread:
            while not work.is_completed():
                self._run_first()
        return work

    def _run(
        self, body: Callable[..., None], arguments: tuple[Any, ...], patience: float, timeout: float
    ) -> bool:
        """False if the others have not come within `patience`, and there is time to try again."""
        if self._failure:
            raise type(self._failure)(*self._failure.args)
        link = self._link
        link.timeout = timeout
        try:
            try:
                link.meet(patience)
            except shoal.TimeoutError:
                if patience < timeout:
                    return False
                raise
            body(link, *arguments)
        except BaseException as error:
            explained = link.fail(error)
            if isinstance(explained, GroupError):
                self._failure = explained
            if explained is error or not isinstance(error, Exception):
                raise
            raise explained from None if isinstance(error, shoal.Error) else error
        return True

    def _run_first(self) -> None:
        work = self._queue[0]
        work.run()
        with self._lock:
            self._queue.popleft()
        work.announce()

    def _serve(self) -> None:
        while True:
            with self._lock:
                self._changed.wait_for(lambda: self._queue or self._closing)
                if not self._queue:
                    return
            self._run_first()

    def close(self, grace: float) -> None:
        """Lets what is queued go on for `grace` seconds, and then fails it."""
        self._closing = True
        if not self._lock.acquire(timeout=grace):
            self._link.close()  # which ends the call that has the lock
            self._lock.acquire()
        self._changed.notify()
        # Neither a callback nor a signal handler can wait for the thread that it holds up.
        waits = self._thread is not threading.current_thread() and not self._entered
        self._lock.release()
        if self._thread and waits:
            self._thread.join(grace)
        self._link.close()
        if self._thread and waits:
            self._thread.join()
