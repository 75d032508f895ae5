"""Seeds, and the states of random generators."""

import json
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch

GLOBAL: tuple[Any, ...] = (torch.default_generator, random, numpy.random)
_GENERATORS = (torch.Generator, random.Random, numpy.random.RandomState, numpy.random.Generator)


def generators_of(holder: object) -> list[Any]:
    """The generators among the attributes of a loader and of the samplers beneath it."""
    attributes = getattr(holder, "__dict__", {})
    found = [value for value in attributes.values() if type(value) in _GENERATORS]
    for name in ("sampler", "batch_sampler"):
        if name in attributes:
            found += generators_of(attributes[name])
    return list({id(generator): generator for generator in found}.values())


def _get(source: Any) -> Any:
    if isinstance(source, torch.Generator):
        return source.get_state()
    if isinstance(source, numpy.random.Generator):
        return source.bit_generator.state
    return source.get_state(legacy=False) if hasattr(source, "get_state") else source.getstate()


def _set(source: Any, state: Any) -> None:
    if isinstance(source, torch.Generator):
        if isinstance(state, str):
            state = torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8)
        source.set_state(state)
        return
    if isinstance(state, str):
        state = json.loads(state)
    if isinstance(source, numpy.random.Generator):
        source.bit_generator.state = state
    elif hasattr(source, "set_state"):
        source.set_state(state)
    else:
        version, words, gauss = state
        source.setstate((version, tuple(words), gauss))


def _text(state: Any) -> str:
    if isinstance(state, torch.Tensor):
        return state.numpy().tobytes().hex()
    return state if isinstance(state, str) else json.dumps(state, default=numpy.ndarray.tolist)


def capture(sources: Iterable[Any]) -> list[Any]:
    return [_get(source) for source in sources]


def as_text(states: list[Any]) -> list[str]:
    """The same states as plain data, which takes far longer than to capture them."""
    return [_text(state) for state in states]


def restore(sources: Iterable[Any], states: list[Any]) -> None:
    for source, state in zip(sources, states, strict=True):
        _set(source, state)


@contextmanager
def preserved(sources: Iterable[Any]) -> Iterator[None]:
    states = capture(sources)
    try:
        yield
    finally:
        restore(sources, states)


def seed_worker(base_seed: int, worker: int) -> None:
    """Seeds the global generators with the values that torch gives a worker."""
    random.seed(base_seed + worker)
    torch.manual_seed(base_seed + worker)
    high, low = divmod(base_seed, 1 << 32)
    numpy.random.seed(numpy.random.SeedSequence([worker, low, high, 0]).generate_state(4))


def derive_seed(seed: int, *occasion: int) -> int:
    """A seed for a worker that starts part of the way, and must not repeat what was drawn."""
    return int(numpy.random.SeedSequence([seed, *occasion]).generate_state(1, "uint64")[0]) >> 1
