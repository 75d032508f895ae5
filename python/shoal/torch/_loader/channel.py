"""Python values between a trainer and its workers.

A value travels as one message for each of its large arrays, and then one for its pickle, which
commits it. Each array has a block of the arena to itself, so that keeping a batch's labels does not
keep its images. What a worker collated is there already, and is not copied again.
"""

import io
import math
import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy
import torch

import shoal

INLINE = 4096  # arrays of up to this many bytes travel inside the pickle
_PATIENCE = 0.5  # seconds between looks at the receiver, while its channel is full

# A message's tag is its source times _SORTS, plus one of these.
_PART, _LAST, _LAST_MARKED = range(3)
_SORTS = 3


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor is no more than its elements in host memory."""
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
    )


def _tensor_over(
    memory: Any, dtype: torch.dtype, offset: int, shape: Sequence[int], strides: Sequence[int] = ()
) -> torch.Tensor:
    if isinstance(memory, shoal.Tensor):
        flat = memory.torch()
    else:
        flat = torch.frombuffer(memory, dtype=torch.uint8)
    return flat.new_empty(0, dtype=dtype).set_(flat.untyped_storage(), offset, shape, strides)


def _as_subclass(tensor: torch.Tensor, kind: type[torch.Tensor], state: Any) -> torch.Tensor:
    tensor = tensor.as_subclass(kind)
    tensor.__dict__.update(state)
    return tensor


def _adds_only_attributes(kind: type) -> bool:
    return not hasattr(kind, "__slots__") and all(
        getattr(kind, name, None) is getattr(torch.Tensor, name, None)
        for name in ("__reduce_ex__", "__getstate__", "__setstate__", "__torch_dispatch__")
    )


class _Pickler(pickle.Pickler):
    sender: "Sender"

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor:
            if is_dense(value) and value.numel():
                return _tensor_over, self.sender.locate(value)
        elif kind is numpy.ndarray:
            if not value.flags.writeable:
                return value.copy().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        elif isinstance(value, torch.Tensor) and _adds_only_attributes(kind):
            return _as_subclass, (value.as_subclass(torch.Tensor), kind, value.__dict__)
        return NotImplemented


class Sender:
    """Sends values under the number `source`, for one thread at a time.

    Waits end if `peer` is gone.
    """

    def __init__(
        self, rendezvous: shoal.Rendezvous, source: int = 0, peer: int | None = None
    ) -> None:
        self._rendezvous = rendezvous
        self._domain = rendezvous.domain
        self._tag = _SORTS * source
        self._peer = peer
        self._blocks: dict[int, shoal.Tensor] = {}  # by address, since the last send

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """A tensor that the next send need not copy."""
        size = math.prod(shape) * dtype.itemsize
        if size <= INLINE:
            return torch.empty(shape, dtype=dtype, device="cpu")
        block = self._domain.empty(size, "uint8")
        self._blocks[block.address] = block
        return _tensor_over(block, dtype, 0, shape)

    def locate(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        """The arguments with which `_tensor_over` rebuilds a tensor."""
        shape, strides, dtype = tuple(tensor.shape), tensor.stride(), tensor.dtype
        if self._blocks and not (tensor.is_conj() or tensor.is_neg()):
            block = self._blocks.get(tensor.untyped_storage().data_ptr())
            if block is not None:
                return pickle.PickleBuffer(block), dtype, tensor.storage_offset(), shape, strides
        if not tensor.is_contiguous():
            # Gaps are closed, and an order such as channels-last is kept.
            strides = torch.empty_like(tensor, device="meta").stride()
        size = tensor.nbytes
        memory = bytearray(size) if size <= INLINE else self._domain.empty(size, "uint8")
        _tensor_over(memory, dtype, 0, shape, strides).copy_(tensor)
        return pickle.PickleBuffer(memory), dtype, 0, shape, strides

    def drop(self) -> None:
        """Lets go of what `empty` gave for a value that is not to be sent."""
        self._blocks.clear()

    def send(self, key: bytes, value: object, mark: bool = False) -> None:
        """Sends nothing if the value cannot be pickled, or the domain has no room for it.

        The receiver learns the `mark` even if it cannot load the value.
        """
        parts: list[shoal.Tensor] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if data.nbytes <= INLINE:
                return True
            owner = data.obj
            parts.append(owner if isinstance(owner, shoal.Tensor) else self._domain.tensor(data))
            return False

        file = io.BytesIO()
        pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_inside)
        pickler.sender = self
        try:
            pickler.dump(value)
        finally:
            self.drop()
        pickled = self._domain.tensor(file.getbuffer())
        for part in parts:
            self._post(key, part, _PART)
        self._post(key, pickled, _LAST_MARKED if mark else _LAST)

    def _post(self, key: bytes, block: shoal.Tensor, sort: int) -> None:
        tag = self._tag + sort
        while True:
            try:
                return self._rendezvous.send(key, block, _PATIENCE, share=sort == _PART, tag=tag)
            except shoal.TimeoutError:
                if self._peer is not None and not self._domain.peer_alive(self._peer):
                    raise shoal.PeerDiedError("the trainer is gone") from None


class Receiver:
    """Receives what any number of senders send to one key."""

    def __init__(self, rendezvous: shoal.Rendezvous, key: bytes, peer: int | None = None) -> None:
        self._rendezvous = rendezvous
        self._key = key
        self._peer = peer
        self._parts: defaultdict[int, list[shoal.Tensor]] = defaultdict(list)

    def receive(self, timeout: float | None = None) -> tuple[int, list[shoal.Tensor], bool]:
        """The next value's source, what `load` needs, and its mark. Waits end if `peer` is gone."""
        while True:
            message = self._rendezvous.recv_message(self._key, timeout, sender=self._peer)
            source, sort = divmod(message.tag, _SORTS)
            self._parts[source].append(message.value)
            if sort != _PART:
                return source, self._parts.pop(source), sort == _LAST_MARKED

    def forget(self, source: int) -> None:
        """Drops the part of a value that a sender left when it died."""
        self._parts.pop(source, None)


def load(parts: list[shoal.Tensor]) -> Any:
    return pickle.loads(parts[-1], buffers=parts)
