"""A module's parameters as variables, and whole versions of them. See docs/pytorch-store.md."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

import shoal
from shoal._types import Mode
from shoal.torch._embedding import TableModule

Module = TypeVar("Module", bound=nn.Module)

_ALIGNMENT = 64


def _tensors(module: nn.Module, buffers: bool) -> dict[str, Tensor]:
    """Each by its first name. Buffers that a state dict leaves out are left out."""
    found: dict[int, tuple[str, Tensor]] = {}
    for prefix, part in module.named_modules():
        if isinstance(part, TableModule):
            continue
        own: list[tuple[str, Tensor]] = [*part.named_parameters(recurse=False)]
        own += part.named_buffers(recurse=False) if buffers else ()
        for name, tensor in own:
            if name not in part._non_persistent_buffers_set:
                found.setdefault(id(tensor), (f"{prefix}.{name}" if prefix else name, tensor))
    return dict(found.values())


def _span(tensor: Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


def _owners(tensors: dict[str, Tensor]) -> dict[str, str]:
    """For each tensor, the one whose variable it lies in: itself, unless it is a view of another."""
    owners: dict[str, str] = {}
    spans = {name: _span(tensor) for name, tensor in tensors.items()}
    last = None
    for name in sorted(
        spans, key=lambda n: (spans[n].start, -spans[n].stop, not tensors[n].is_contiguous())
    ):
        if not spans[name]:
            owners[name] = name
        elif last is None or spans[name].start >= spans[last].stop:
            owners[name] = last = name
        elif (
            spans[name].stop <= spans[last].stop
            and tensors[last].is_contiguous()
            and tensors[last].dtype == tensors[name].dtype
        ):
            owners[name] = last
        else:
            raise shoal.InvalidError(
                f"{last!r} and {name!r} overlap, and neither is a contiguous whole of which the "
                "other is a view; clone one"
            )
    return owners


class _Versions:
    """All the tensors of a module side by side in one variable, so that a version has them all.

    It pickles without a handle, so that a module that was saved whole loads without its domain.
    """

    def __init__(self, domain: shoal.Domain, scope: str, tensors: dict[str, Tensor]) -> None:
        self._address = domain.name
        self._name = f"{scope}/.versions" if scope else ".versions"
        self._places: dict[str, tuple[torch.dtype, tuple[int, ...], int]] = {}
        self._size = 0
        for name, tensor in tensors.items():
            self._places[name] = tensor.dtype, tuple(tensor.shape), self._size
            self._size += math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT
        self._domain: shoal.Domain | None = shoal.open(domain.name, mode="join")
        self._variable: shoal.Variable | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_domain": None, "_variable": None}

    def variable(self) -> shoal.Variable:
        """It takes memory only once somebody publishes or follows."""
        if self._variable is None:
            with shoal.scope(shoal.Scope()):
                self._variable = shoal.open(self._address, mode="join").variable(
                    self._name, shape=self._size, dtype="uint8", trainable=False, saved=False
                )
        return self._variable

    def pairs(self, module: nn.Module, block: shoal.Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        tensors = _tensors(module, buffers=True)
        for name, place in self._places.items():
            yield tensors[name], block.view(*place).torch()


def _versions_of(module: nn.Module) -> _Versions:
    versions: _Versions | None = vars(module).get("_shoal_versions")
    if versions is None:
        raise shoal.InvalidError(f"this {type(module).__name__} was not given to shoal.torch.share")
    return versions


def share(
    module: Module,
    domain: shoal.Domain | None = None,
    name: str = "model",
    *,
    buffers: bool = True,
    mode: Mode | None = None,
) -> Module:
    """Moves a module's parameters and buffers into the variables NAME/..., and returns it.

    The first process to do so gives them their values, and the others take those. Without a
    `domain` it draws one, which children reach by being given the module. Tied weights stay tied,
    and optimizers that have the parameters go on working.
    """
    tensors = _tensors(module, buffers)
    for key, tensor in tensors.items():
        if nn.parameter.is_lazy(tensor):
            raise shoal.InvalidError(f"{key!r} has no shape yet; run the module once first")
        if not tensor.is_cpu or tensor.layout is not torch.strided:
            raise shoal.InvalidError(f"{key!r} must be a dense tensor on the CPU to be shared")
    owners = _owners(tensors)
    store = shoal.open() if domain is None else domain
    views: dict[str, Tensor] = {}

    def open_all() -> bool:
        for key, tensor in tensors.items():
            if owners[key] == key and key not in views:
                views[key] = store.variable(key, tensor, trainable=tensor.requires_grad).torch()
        return True

    with shoal.scope(name, mode=mode, partitioner=shoal.partition.Whole()) as scope:
        # The others wait for this one's creator, so the values all come from one process.
        store.variable(
            ".shared",
            shape=(),
            dtype="bool",
            initializer=open_all,
            trainable=False,
            saved=False,
            mode="create_or_join",
        )
        open_all()
    for key, tensor in tensors.items():
        if owners[key] != key:
            offset = (tensor.data_ptr() - tensors[owners[key]].data_ptr()) // tensor.element_size()
            views[key] = views[owners[key]].as_strided(tensor.shape, tensor.stride(), offset)
    for key, tensor in tensors.items():
        tensor.data = views[key]
    vars(module)["_shoal_versions"] = _Versions(store, scope.name, tensors)
    return module


@torch.no_grad()
def publish(module: nn.Module) -> int:
    """Copies a shared module into a new version for its followers, and returns its number."""
    versions = _versions_of(module)
    variable = versions.variable()
    for tensor, place in versions.pairs(module, variable.tensor()):
        place.copy_(tensor)
    return variable.publish()


class Follower(Generic[Module]):
    """A private copy of a shared module, as `module`, that changes only in `update()`.

    `version` is the number of the version that it has. While that is 0, none has been published,
    and it has what the shared module held when it was copied.
    """

    module: Module
    version: int

    def __init__(self, shared: Module) -> None:
        self._versions = _versions_of(shared)
        self.module = copy.deepcopy(shared)
        del vars(self.module)["_shoal_versions"]
        self.version = 0
        self.update()

    @torch.no_grad()
    def update(self, timeout: float | None = 0) -> bool:
        """Takes the newest version if there is a later one within `timeout`, and says if it did."""
        try:
            block, version = self._versions.variable().latest(self.version, timeout)
        except TimeoutError:
            return False
        for tensor, place in self._versions.pairs(self.module, block):
            tensor.copy_(place)
        self.version = version
        return True
