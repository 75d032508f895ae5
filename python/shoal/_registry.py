"""Predictors by name and version."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from shoal import _native
from shoal._errors import DeadlineError, Error, InvalidError, TimeoutError
from shoal._executor import Pool, Run
from shoal._handle import Object, Part
from shoal._serving import Member, Pending, countdown, encode, serve

_Inputs = tuple[Any, ...]
_Batch = Callable[[list[_Inputs]], list[Any]]
"""Gives each request what a function would return, or an exception."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One server. Its `load` is the requests that wait for it, or that it is working on."""

    id: int
    name: str
    version: str
    canonical: str
    modality: str
    owner: int
    pid: int
    load: int
    max_batch: int


def _one_by_one(function: Callable[..., Any], batch: list[_Inputs]) -> list[Any]:
    return [function(*inputs) for inputs in batch]


class _GraphPredictor:
    """Waits in Python rather than in the library, so that it answers Ctrl-C."""

    def __init__(self, pool: Pool, constants: Mapping[str, Any], timeout: float | None) -> None:
        if unknown := [name for name in constants if name not in pool.inputs]:
            raise InvalidError(f"pool {pool.name!r} has no input {unknown[0]!r} for a constant")
        self._pool = pool
        self._timeout = timeout
        self._names = [name for name in pool.inputs if name not in constants]
        self._constants = {name: self._keep(value) for name, value in constants.items()}

    def _keep(self, value: Any) -> Any:
        if isinstance(value, _native.Tensor):
            return value.retain()
        return self._pool.domain.tensor(value) if hasattr(value, "__dlpack__") else value

    def __call__(self, batch: list[_Inputs]) -> list[Any]:
        left = countdown(self._timeout)
        with ExitStack() as stack:
            runs = [self._start(stack, inputs, left()) for inputs in batch]
            return [run if isinstance(run, Error) else self._finish(run, left()) for run in runs]

    def _start(self, stack: ExitStack, inputs: _Inputs, left: float | None) -> Run | Error:
        if len(inputs) != len(self._names):
            return InvalidError(f"the graph takes the inputs {self._names}, not {len(inputs)}")
        bindings = {**self._constants, **dict(zip(self._names, inputs, strict=True))}
        try:
            return stack.enter_context(self._pool.submit(bindings, left))
        except Error as error:
            return error.with_traceback(None)

    def _finish(self, run: Run, left: float | None) -> Any:
        try:
            return tuple(run.result(left).values())
        except TimeoutError as error:
            return DeadlineError(f"the run_timeout has passed: {error}")
        except Error as error:
            return error.with_traceback(None)


class Server(_native.Server, Member):
    """One registration; see `Registry.register`. Closing it has its requests fail over."""

    id: int

    def __init__(self, registry: Registry, name: str, predict: _Batch, **options: Any) -> None:
        self._predict = predict
        super().__init__(registry, name, options)
        self.id = self._id()

    def serve(self, timeout: float | None = None) -> bool:
        """Answers requests until it is unregistered (True) or the time is up (False).

        With a timeout of 0 it answers those that are due. Several threads may serve at once.
        """
        return serve(partial(self._serve, self._answer), timeout)

    def _answer(self, requests: list[Any]) -> list[Any]:
        """A request that could not be unpickled comes as its exception, which is its answer."""
        batch = [request for request in requests if isinstance(request, tuple)]
        results = list(self._predict(batch)) if batch else []
        if len(results) != len(batch):
            raise InvalidError(f"it returned {len(results)} results for {len(batch)} requests")
        answers = (each if isinstance(each, tuple | Exception) else (each,) for each in results)
        return [next(answers) if isinstance(request, tuple) else request for request in requests]


class Request(Pending):
    """A request that is under way. One thread at a time may wait for it."""

    def result(self, timeout: float | None = None) -> Any:
        """The predictor's output, or a tuple of several. After a timeout, the request goes on."""
        outputs = self._outputs(timeout)
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def version(self) -> str | None:
        """The version that answered, once `result` has returned."""
        return self._report.get("version")

    @property
    def entry(self) -> int | None:
        """The id of the server that answered."""
        return self._report.get("entry")


class Predictor(_native.Predictor, Part):
    """Calls whoever serves a name; see `Registry.predictor`."""

    def submit(self, *inputs: Any, timeout: float | None = None) -> Request:
        """Sends a request, and waits only if the registry has its limit of them.

        A `Tensor` is read where it lies, and stays the caller's; any other value is copied once.
        """
        return Request(self, self._submit(inputs, timeout))

    def __call__(self, *inputs: Any, timeout: float | None = None) -> Any:
        """Sends a request and returns its result. A timeout or Ctrl-C calls it off."""
        left = countdown(timeout)
        with self.submit(*inputs, timeout=left()) as request:
            return request.result(left())


class Registry(_native.Registry, Object):
    """Who serves which predictor; see `Domain.registry`."""

    def register(
        self,
        name: str,
        version: str | None,
        predictor: Callable[..., Any] | Pool,
        *,
        modality: str | None = None,
        max_batch: int | None = None,
        max_delay: float | None = None,
        constants: Mapping[str, Any] | None = None,
        run_timeout: float | None = None,
    ) -> Server:
        """Offers a predictor. Requests arrive from now on, and wait for `Server.serve`.

        A function gets a request's inputs, which it must only read, and returns the output or a
        tuple of them. With `max_batch` it gets a list of up to that many requests, each a tuple,
        when there are so many or the oldest has waited `max_delay` seconds. It then returns a list,
        in which an exception fails only its own request.

        A pool makes a run of each request, within `run_timeout`. The request has those of
        `pool.inputs` that are not `constants`, and the reply has `pool.outputs`.
        """
        predict: _Batch
        if isinstance(predictor, Pool):
            predict = _GraphPredictor(predictor, constants or {}, run_timeout)
        elif not callable(predictor):
            raise TypeError(f"a predictor is a function or a Pool, not {predictor!r}")
        elif constants is not None or run_timeout is not None:
            raise InvalidError("constants and run_timeout are for a predictor that is a Pool")
        else:
            predict = partial(_one_by_one, predictor) if max_batch is None else predictor
        return Server(
            self,
            name,
            predict,
            version=encode(version),
            modality=encode(modality),
            max_batch=max_batch,
            max_delay=max_delay,
        )

    def predictor(
        self,
        name: str,
        constraint: str | None = None,
        *,
        modality: str | None = None,
        entry: int | None = None,
        max_attempts: int | None = None,
        wait_for_server: bool = False,
    ) -> Predictor:
        """Sends each request to the highest live version that meets `constraint`, such as "^1.2".

        A request fails over until `max_attempts` servers (3) have died on it. With no server it
        raises `NotFoundError`, unless it is to `wait_for_server`. `entry` pins it to one server.
        """
        own = {
            "constraint": encode(constraint),
            "modality": encode(modality),
            "entry": entry,
            "max_attempts": max_attempts,
            "wait_for_server": wait_for_server,
        }
        return Predictor(self, name, own)

    def entries(self) -> list[Entry]:
        """The live servers, sorted by canonical name and then by age."""
        return [Entry(**entry) for entry in self._entries({})]

    def lookup(self, name: str, version: str | None = None) -> list[Entry]:
        """The live servers of exactly this name and version, oldest first, or `NotFoundError`."""
        query = {"name": encode(name), "version": encode(version)}
        return [Entry(**entry) for entry in self._entries(query)]

    def resolve(
        self,
        name: str,
        constraint: str | None = None,
        timeout: float | None = None,
        *,
        modality: str | None = None,
    ) -> Entry:
        """Waits for the server that a request would go to. With a timeout of 0, `NotFoundError`."""
        texts = {"name": name, "constraint": constraint, "modality": modality}
        return Entry(**self._resolve({key: encode(text) for key, text in texts.items()}, timeout))
