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
    """Sends values under the number `source`. One thread at a time may use it."""

    def __init__(self, rendezvous: shoal.Rendezvous, source: int = 0) -> None:
        self._rendezvous = rendezvous
        self._domain = rendezvous.domain
        self._tag = 2 * source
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

    def send(self, key: bytes, value: object) -> None:
        """Sends nothing if the value cannot be pickled, or the domain has no room for it."""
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
            self._blocks.clear()
        pickled = self._domain.tensor(file.getbuffer())
        for part in parts:
            self._rendezvous.send(key, part, share=True, tag=self._tag)
        self._rendezvous.send(key, pickled, tag=self._tag + 1)


class Receiver:
    """Receives what any number of senders send to one key."""

    def __init__(self, rendezvous: shoal.Rendezvous, key: bytes, peer: int | None = None) -> None:
        self._rendezvous = rendezvous
        self._key = key
        self._peer = peer
        self._parts: defaultdict[int, list[shoal.Tensor]] = defaultdict(list)

    def receive(self, timeout: float | None = None) -> tuple[int, list[shoal.Tensor]]:
        """The source of the next value, and what `load` needs. Waits end if `peer` is gone."""
        while True:
            message = self._rendezvous.recv_message(self._key, timeout, sender=self._peer)
            source, is_last = divmod(message.tag, 2)
            self._parts[source].append(message.value)
            if is_last:
                return source, self._parts.pop(source)

    def forget(self, source: int) -> None:
        """Drops the part of a value that a sender left when it died."""
        self._parts.pop(source, None)


def load(parts: list[shoal.Tensor]) -> Any:
    return pickle.loads(parts[-1], buffers=parts)
