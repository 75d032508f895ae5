"""The executor, with Python functions as nodes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from shoal import _native
from shoal._errors import InvalidError
from shoal._graph import Graph
from shoal._handle import Object, Part, cached_property
from shoal._serving import Member, Pending, countdown, serve
from shoal._types import Placement

Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True, kw_only=True)
class ExecutorStats:
    """Workers and runs now, and totals so far. `done` counts the `failed` too."""

    workers: int
    active: int
    queued: int
    uncollected: int
    done: int
    failed: int
    refused: int
    retries: int
    copied_bytes: int


@dataclass(frozen=True, kw_only=True)
class Task:
    """One node of one run. `attempt` is 0 unless a worker has died in it."""

    node: str
    argument: int
    run_id: int
    tag: int
    replica: int
    attempt: int
    worker: Worker

    def cancelled(self) -> bool:
        """Whether the run has failed, been cancelled or passed its deadline. For long functions."""
        return self.worker._task is not self or self.worker.closed or self.worker._cancelled()


_task: ContextVar[Task] = ContextVar("task")


def current_task() -> Task:
    """What the calling function is running for."""
    if (task := _task.get(None)) is None:
        raise InvalidError("current_task() is for a function that a Worker has called")
    return task


class Worker(_native.Worker, Member):
    """Runs nodes for every pool of its executor, in the thread that calls `serve`.

    A function gets the node's inputs as arguments, which it must only read. It returns the output,
    or a tuple if the node has several. Its exception fails that run, and the worker goes on.
    """

    def __init__(self, executor: Executor, functions: Functions, **options: Any) -> None:
        self._functions = {os.fsencode(name): function for name, function in functions.items()}
        self._task: Task | None = None
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(f"function {name!r} must be callable, not {function!r}")
        super().__init__(executor, executor.name, options)
        try:
            for encoded in self._functions:
                self._register(encoded)
        except BaseException:
            self.close()
            raise

    def serve(self, timeout: float | None = None) -> bool:
        """Runs nodes until the executor shuts down (True) or the time is up (False).

        With a timeout of 0 it runs the nodes that are ready.
        """
        return serve(partial(self._serve, self._run), timeout)

    def _run(
        self,
        inputs: list[Any],
        count: int,
        node: bytes,
        function: bytes,
        numbers: tuple[int, int, int, int, int],
    ) -> tuple[Any, ...]:
        argument, run_id, tag, replica, attempt = numbers
        self._task = Task(
            node=os.fsdecode(node),
            argument=argument,
            run_id=run_id,
            tag=tag,
            replica=replica,
            attempt=attempt,
            worker=self,
        )
        token = _task.set(self._task)
        try:
            result = self._functions[function](*inputs)
        finally:
            _task.reset(token)
            self._task = None
        if count < 2:
            return (result,)
        if not isinstance(result, tuple | list) or len(result) != count:
            got = len(result) if isinstance(result, tuple | list) else f"a {type(result).__name__}"
            raise InvalidError(f"the function must return a tuple of {count} outputs, not {got}")
        return tuple(result)


class Run(Pending):
    """A run that has been submitted. One thread at a time may wait for it."""

    id: int

    def __init__(self, pool: Pool, ticket: _native.Resource, bound: dict[str, Any]) -> None:
        super().__init__(pool, ticket)
        self._pool = pool
        self._bound = bound

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        """The outputs by name, or the run's first error. After a timeout, the run goes on."""
        made = zip(self._pool.outputs, self._outputs(timeout), strict=True)
        return {**dict(made), **self._bound}

    def cancel(self) -> None:
        """Starts no more nodes. When those that are running end, `result` raises `Cancelled`."""
        if (ticket := self._ticket) is not None:
            self._pool._cancel(ticket)

    @property
    def failed_node(self) -> str | None:
        """The node at fault, once `result` has raised."""
        return self._report.get("node")

    @property
    def trace(self) -> str | None:
        """If it was asked for, the timeline of a run that has ended, as JSON for Perfetto."""
        return self._report.get("trace")


class Pool(_native.Pool, Part):
    """A graph with slots for several runs at once; see `Executor.create_pool`."""

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the graph's inputs, in the order of first mention."""
        return tuple(os.fsdecode(name) for name, output in self._ports() if not output)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The same for its outputs."""
        return tuple(os.fsdecode(name) for name, output in self._ports() if output)

    def await_workers(self, timeout: float | None = None) -> None:
        """Waits until every node has a worker. A timeout names a node that has none."""
        self._await_workers(timeout)

    def submit(
        self,
        inputs: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        *,
        out: Mapping[str, _native.Tensor] | None = None,
        tag: int = 0,
        priority: int = 0,
        deadline: float | None = None,
        trace: bool = False,
    ) -> Run:
        """Starts or queues a run, and waits only for room in the queue.

        A `Tensor` is read where it lies, and stays the caller's; any other value is copied once.
        The outputs named in `out` are written there. Among queued runs the lowest `priority` goes
        first, and no node starts after `deadline` seconds.
        """
        inputs, out = dict(inputs or {}), dict(out or {})
        for kind, given, known in ("input", inputs, self.inputs), ("output", out, self.outputs):
            if unknown := [name for name in given if name not in known]:
                raise InvalidError(f"pool {self.name!r} has no {kind} {unknown[0]!r}, only {known}")
        ticket, number = self._submit(
            tuple(map(os.fsencode, (*inputs, *self.outputs))),
            (*inputs.values(), *map(out.get, self.outputs)),
            len(inputs),
            {"tag": tag, "priority": priority, "deadline": deadline, "trace": trace},
            timeout,
        )
        run = Run(self, ticket, out)
        run.id = number
        return run

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        *,
        out: Mapping[str, _native.Tensor] | None = None,
        tag: int = 0,
        priority: int = 0,
        deadline: float | None = None,
    ) -> dict[str, Any]:
        """Submits a run and returns its outputs. A timeout or Ctrl-C calls the run off."""
        left = countdown(timeout)
        with self.submit(
            inputs, left(), out=out, tag=tag, priority=priority, deadline=deadline
        ) as run:
            return run.result(left())


class Executor(_native.Executor, Object):
    """Runs graphs over worker processes; see `Domain.executor`."""

    _NO_QUEUE = 2**32 - 1

    def create_pool(
        self,
        name: str,
        graph: Graph,
        *,
        slots: int = 4,
        wait_for_workers: bool = False,
        copy_between_workers: bool = False,
        copy_within_workers: bool = False,
    ) -> Pool:
        """Makes a pool, which lasts until it is deleted, for up to `slots` runs of `graph` at once.

        A run fails if a node has no worker, unless it is to `wait_for_workers`. The last two
        options give each node a copy of the intermediates that it reads.
        """
        return Pool(
            self,
            name,
            {},
            graph=graph._describe(),
            slots=slots,
            wait_for_workers=wait_for_workers,
            copy_between_workers=copy_between_workers,
            copy_within_workers=copy_within_workers,
        )

    def pool(self, name: str) -> Pool:
        """Opens a pool that any process has made."""
        return Pool(self, name, {})

    def delete_pool(self, name: str) -> None:
        """Removes a pool. `BusyError` while it has runs."""
        self._delete_pool(os.fsencode(name))

    def worker(
        self, functions: Functions, *, id: int = 0, placement: Placement | None = None
    ) -> Worker:
        """Joins as a worker with these functions, until it is closed. Nodes can ask for its `id`."""
        return Worker(self, functions, id=id, placement=placement)

    def serve(
        self, functions: Functions, *, id: int = 0, placement: Placement | None = None
    ) -> None:
        """Is a worker until the executor shuts down. It suits a `Process` as its target."""
        with self.worker(functions, id=id, placement=placement) as worker:
            worker.serve()

    def shutdown(self, timeout: float | None = None) -> None:
        """For every process and for good: refuses new and queued runs, and waits for the rest."""
        self._shutdown(timeout)

    def stats(self) -> ExecutorStats:
        """Counts workers and runs."""
        return ExecutorStats(**self._stats())
