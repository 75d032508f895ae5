"""Scopes, which give variables and tables a prefix, a mode and defaults."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from shoal._errors import InvalidError
from shoal._native import Scopes
from shoal._types import Dtype, Mode
from shoal.init import Initializer
from shoal.partition import Partitioner


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Plain data, which `shoal.scope` can enter again from any thread or process."""

    name: str = ""
    mode: Mode = "create_or_join"
    dtype: str | None = None
    initializer: Initializer | None = None
    partitioner: Partitioner | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stack = Scopes.create()
        self.entered = [Scope()]


_thread = _Thread()


def _encode(name: object, dtype: object, initializer: object, cut: object) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": dtype,
        "initializer": Initializer._encode(initializer),
        "partitioner": Partitioner._encode(cut),
    }


def scoped(scope: Scope, mode: Mode | None = None) -> dict[str, Any]:
    """The options that open an object in a scope."""
    return {
        "scope": _encode(scope.name, scope.dtype, scope.initializer, scope.partitioner),
        "mode": mode or scope.mode,
    }


def current_scope() -> Scope:
    """This thread's innermost scope."""
    return _thread.entered[-1]


@contextlib.contextmanager
def scope(
    name: str | Scope,
    *,
    unique: bool = False,
    mode: Mode | None = None,
    dtype: Dtype | None = None,
    initializer: Initializer | None = None,
    partitioner: Partitioner | None = None,
) -> Iterator[Scope]:
    """Within this, the variables and tables that this thread opens are called NAME/....

    With `unique`, it takes the first of NAME, NAME_1, NAME_2... that has not been entered beneath
    the current scope. Given a `Scope`, it goes there from anywhere. The other arguments are the
    defaults of what is opened inside, and each that is left out is inherited.
    """
    if not isinstance(name, str | Scope):
        raise TypeError(f"a scope's name is a str or a Scope, not {name!r}")
    if mode is not None and mode not in get_args(Mode):
        raise InvalidError(f"mode must be one of {get_args(Mode)}, not {mode!r}")
    stack, entered = _thread.stack, _thread.entered
    outer, beneath = (name, None) if isinstance(name, Scope) else (entered[-1], name)
    options = scoped(outer) | _encode(beneath, dtype, initializer, partitioner)
    report = Scopes.enter(stack, options, unique)
    inner = Scope(
        name=report["name"],
        mode=mode or outer.mode,
        dtype=report["dtype"],
        initializer=Initializer._decode(report["initializer"]),
        partitioner=Partitioner._decode(report["partitioner"]),
    )
    entered.append(inner)
    try:
        yield inner
    finally:
        innermost = entered.pop()
        Scopes.leave(stack)
        if innermost is not inner:
            raise InvalidError(
                f"scope {inner.name!r} was left before {innermost.name!r}; scopes belong to a "
                "thread, so do not yield or await inside one"
            )
