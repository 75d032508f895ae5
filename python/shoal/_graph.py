"""Graphs for the executor."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from shoal import _native
from shoal._serving import encode
from shoal._types import Dtype, as_bytes, dtype_name

_ANY_SIZE = -1


def _names(names: str | Iterable[str], what: str) -> tuple[bytes, ...]:
    return tuple(as_bytes([names] if isinstance(names, str) else names, what))


class Graph:
    """Which functions run in which order, and which tensors pass between them.

    A tensor that no node writes is an input, and one that no node reads is an output. Each reader
    comes after its writer; without `infer_edges`, it is an error unless `after` says so too. It is
    plain data, which `validate` and `Executor.create_pool` check.
    """

    def __init__(self, *, infer_edges: bool = True) -> None:
        self._infer_edges = infer_edges
        self._parts: list[tuple[bool, bytes, dict[str, Any]]] = []

    def add_node(
        self,
        name: str,
        function: str | None = None,
        *,
        inputs: str | Iterable[str] = (),
        outputs: str | Iterable[str] = (),
        after: str | Iterable[str] = (),
        workers: Iterable[int] | None = None,
        argument: int = 0,
        replicas: int | None = None,
        idempotent: bool = False,
    ) -> None:
        """Adds a call of `function`, by the name that workers give it; by default the node's own.

        `workers` narrows the choice to those ids. If its worker dies, another runs an `idempotent`
        node again. Each worker goes round `replicas` copies: NAME, NAME_replicated1, and so on.
        """
        node = {
            "function": encode(function),
            "inputs": _names(inputs, "inputs"),
            "outputs": _names(outputs, "outputs"),
            "after": _names(after, "after"),
            "workers": None if workers is None else tuple(workers),
            "argument": argument,
            "replicas": replicas,
            "idempotent": idempotent,
        }
        self._parts.append((True, os.fsencode(name), node))

    def add_tensor(
        self,
        name: str,
        shape: Sequence[int | None] | None = None,
        dtype: Dtype | None = None,
        *,
        output: bool = False,
    ) -> None:
        """Declares what a tensor must be, with None for any. An `output` is one even if it is read."""
        tensor = {
            "shape": None if shape is None else [_ANY_SIZE if n is None else n for n in shape],
            "dtype": dtype if dtype is None or isinstance(dtype, str) else dtype_name(dtype),
            "output": output,
        }
        self._parts.append((False, os.fsencode(name), tensor))

    def _describe(self) -> tuple[Any, ...]:
        return self._infer_edges, tuple(self._parts)

    def validate(self) -> None:
        """Raises an error that names the node, for a cycle, an unknown parent or two writers."""
        _native.Executor._validate(self._describe())

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return _native.Executor._to_dot(self._describe())
