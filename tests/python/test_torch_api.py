"""shoal.torch's part of public_api.txt. What torch dictates is not pinned, and may change with it."""

import inspect

import test_api
import torch
from test_api import broken, describe_class, pinned, signature

import shoal.torch

BUILT_BY_USERS = torch.nn.Module, torch.optim.Optimizer, shoal.torch.Follower


def describe_torch():
    for member in shoal.torch.__all__:
        name, value = f"shoal.torch.{member}", getattr(shoal.torch, member)
        if not inspect.isclass(value):
            yield name + signature(value)
            continue
        if value is shoal.torch.ProcessGroup:
            yield name
        else:
            yield from describe_class(name, value, BUILT_BY_USERS)
        if bases := [base for base in value.__mro__ if base.__module__.startswith("torch.")]:
            yield f"{name} is a torch.{bases[0].__name__}"
    stock = inspect.signature(torch.utils.data.DataLoader).parameters
    ours = inspect.signature(shoal.torch.DataLoader).parameters
    added = inspect.Signature([ours[name] for name in ours if name not in stock])
    yield f"shoal.torch.DataLoader also takes{added}"


def test_nothing_that_was_released_is_broken():
    assert not list(broken(pinned(torch=True), describe_torch()))


def test_whatever_is_public_is_pinned_and_has_a_docstring():
    new = set(describe_torch()) - set(pinned(torch=True))
    assert not new, f"make these private, or pin them: ./dev python {test_api.__file__}"
    assert {name for name in dir(shoal.torch) if name[0] != "_"} == set(shoal.torch.__all__)
    assert all(getattr(shoal.torch, name).__doc__ for name in shoal.torch.__all__)
