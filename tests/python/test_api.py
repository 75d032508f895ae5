"""The public names and signatures, which public_api.txt pins. Run this file to add new ones to it."""

import ast
import inspect
import pathlib
import sys

import pytest

import shoal

PINNED = pathlib.Path(__file__).with_name("public_api.txt")
PROTOCOLS = (
    "array call contains dlpack enter getitem iadd imul isub iter itruediv len setitem".split()
)
BUILT_BY_USERS = shoal.Checkpoint, shoal.Graph, shoal.Scope, shoal._settings.Setting


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def describe_class(name, kind, built_by_users=BUILT_BY_USERS):
    yield name + (signature(kind) if issubclass(kind, built_by_users) else "")
    ours = [base for base in kind.__mro__ if base.__module__.startswith("shoal")]
    for base in kind.__mro__[1:]:
        if base in (int, tuple) or issubclass(base, Exception) or is_public(base):
            yield f"{name} is a {base.__module__.split('.')[0]}.{base.__name__}"
    if issubclass(kind, tuple):
        yield f"{name} unpacks to {', '.join(kind._fields)}"
    for member in {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}:
        value = getattr(kind, member, None)
        if not member.startswith("_") or member == "__call__":
            wait = " is awaited" * inspect.iscoroutinefunction(value)
            yield f"{name}.{member}{wait}{signature(value) if callable(value) else ''}"
        elif member in (f"__{protocol}__" for protocol in PROTOCOLS):
            yield f"{name}.{member}"


def is_public(kind):
    return kind.__name__ in getattr(sys.modules[kind.__module__], "__all__", shoal.__all__)


def describe(module):
    for member in module.__all__:
        name, value = f"{module.__name__}.{member}", getattr(module, member)
        if inspect.ismodule(value):
            yield from describe(value)
        elif inspect.isclass(value):
            yield from describe_class(name, value)
        else:
            yield name + (signature(value) if callable(value) else "")


def pinned(torch=False):
    """PyTorch is too slow under ASan, so shoal.torch's lines are left to test_torch_api.py."""
    lines = PINNED.read_text().splitlines()
    return [line for line in lines if line.startswith("shoal.torch.") == torch]


def read_parameters(text):
    """The positional ones in order, and the others, each with its default or None."""
    args = ast.parse(f"def f({text or ')'}: pass").body[0].args
    names = [(None, each.arg) for each in args.posonlyargs] + [(1, each.arg) for each in args.args]
    defaults = [None] * (len(names) - len(args.defaults)) + list(map(ast.unparse, args.defaults))
    positional = [(named and name, d) for (named, name), d in zip(names, defaults, strict=True)]
    keywords = zip(args.kwonlyargs, args.kw_defaults, strict=True)
    return positional, args.vararg and "*", {(k.arg, d and ast.unparse(d)) for k, d in keywords}


def broken(released, current):
    """The lines of `released` on which a program can no longer rely."""
    now = dict(line.partition("(")[::2] for line in current)
    for line in released:
        name, _, old = line.partition("(")
        if name not in now:
            yield line
            continue
        (before, star, keywords), (after, new_star, more) = map(read_parameters, (old, now[name]))
        added = [*after[len(before) :], *(more - keywords)]
        kept = after[: len(before)] == before and keywords <= more and star in (None, new_star)
        if not kept or any(default is None for _, default in added):
            yield line


def test_nothing_that_was_released_is_broken():
    assert not list(broken(pinned(), describe(shoal)))


def test_whatever_is_public_is_pinned():
    new = set(describe(shoal)) - set(pinned())
    assert not new, f"make these private, or pin them: ./dev python {__file__}"
    assert {name for name in dir(shoal) if name[0] != "_"} - {"torch"} <= set(shoal.__all__)


@pytest.mark.parametrize(
    "now, breaks",
    [
        ("f(a, b=1, c=2, *, y=3, z=0)", False),
        ("g(a, b=1, *, z=0)", True),
        ("f(a, b=2, *, z=0)", True),
        ("f(x, b=1, *, z=0)", True),
        ("f(a, c=2, b=1, *, z=0)", True),
        ("f(a, *, b=1, z=0)", True),
        ("f(a, b=1)", True),
        ("f(a, b=1, *, y, z=0)", True),
    ],
)
def test_what_counts_as_a_break(now, breaks):
    assert bool(list(broken(["f(a, b=1, *, z=0)"], [now]))) == breaks


if __name__ == "__main__":
    from test_torch_api import describe_torch

    current = {*describe(shoal), *describe_torch()}
    assert not (lost := list(broken(PINNED.read_text().splitlines(), current))), lost
    PINNED.write_text("".join(f"{line}\n" for line in sorted(current)))
