"""`save` and `load`, on a domain that holds nothing but the snapshot."""

import os
import threading
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

import shoal
from shoal._types import Size, Text
from shoal.torch._state import RESERVED_NAME, Decoder, Encoder

# A longer description goes in a tensor, which other readers would take for one of the model's.
_MOST_METADATA = 1 << 18

MapLocation: TypeAlias = str | torch.device | Mapping[str, str] | Callable[[Any, str], Any] | None

_domain: shoal.Domain | None = None
_lock = threading.RLock()  # since a signal handler may save


def _after_fork() -> None:
    global _domain, _lock
    _domain, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


class _NoCheckpointError(shoal.NotFoundError, FileNotFoundError):
    """Scripts catch what `torch.load` raises."""


def _own_domain() -> shoal.Domain:
    """Waits for the last save. The caller has the lock."""
    global _domain
    _domain = _domain or shoal.open()
    _domain.flush_saves()
    return _domain


def _directory(f: Text) -> str:
    path = os.fsdecode(f)
    if os.path.lexists(path) and not os.path.isdir(path):
        raise shoal.ExistsError(f"{path!r} is a file; checkpoints go in a directory of their own")
    return path


def prepare_save(f: Text | None = None, size: Size = 0) -> None:
    """Fails now if the directory `f` cannot take checkpoints, and sets aside memory for a copy.

    The first `save` of a state of up to `size` bytes is then as quick as the later ones.
    """
    path = None if f is None else _directory(f)
    with _lock:
        _own_domain().prepare_save(path, size)


def save(
    obj: Any,
    f: Text,
    *,
    step: int | None = None,
    keep: int | None = None,
    remove_later: bool = False,
    metadata: Mapping[str, str] | None = None,
    background: bool = True,
) -> shoal.Save:
    """Copies a nested state in memory, and writes it to the directory `f` in the background.

    The state may change as soon as this returns. Whenever the process is killed, the old checkpoint
    or the new one is there, and whole. Exiting waits for the save. Its failure is raised by its
    `wait()` or the next `save` or `load`, or else ends the process with status 1.

    Without a `step` it replaces the directory's newest checkpoint. `keep` then removes all but that
    many up to this step, and `remove_later` the higher ones. With `background=False` it makes no
    copy, and returns when the checkpoint is durable.
    """
    path = _directory(f)
    if metadata and RESERVED_NAME in metadata:
        raise shoal.InvalidError(f"the metadata key {RESERVED_NAME!r} is taken")
    with _lock:
        # Before the state is taken, which may copy it from a GPU, and before the steps are listed.
        domain = _own_domain()
        encoded, texts = Encoder(obj), dict(metadata or {})
        if len(encoded.text) <= _MOST_METADATA:
            texts[RESERVED_NAME] = encoded.text
        else:
            encoded.tensors[RESERVED_NAME] = encoded.text.encode()
        started = domain.save(
            path,
            max(shoal.list_checkpoints(path), default=0) if step is None else step,
            tensors=encoded.tensors,
            metadata=texts,
            keep=keep,
            remove_later=remove_later,
            in_place=not background,
        )
        if not background:
            started.wait()
        return started


def _place(tensor: torch.Tensor, saved_on: str, map_location: MapLocation) -> torch.Tensor:
    device: str | torch.device = saved_on
    if isinstance(map_location, Mapping):
        device = map_location.get(saved_on, saved_on)
    elif callable(map_location):
        if (storage := map_location(tensor.untyped_storage(), saved_on)) is not None:
            moved = torch.empty(0, dtype=tensor.dtype, device=storage.device)
            return moved.set_(storage, 0, tensor.shape, tensor.stride())
    elif map_location is not None:
        device = map_location
    if torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise shoal.InvalidError(f"there is no {device} for a tensor; pass map_location='cpu'")
    return tensor.to(device)


def _open(path: str, step: int | None, allow_older: bool) -> shoal.Checkpoint:
    try:
        return shoal.Checkpoint(path, step, allow_older=allow_older)
    except shoal.NotFoundError as error:
        raise _NoCheckpointError(str(error)) from None
    except shoal.CorruptError as error:
        if zipfile.is_zipfile(path):
            raise shoal.CorruptError(f"{path!r} is an archive; read it with torch.load") from error
        raise


def load(
    f: Text,
    map_location: MapLocation = None,
    *,
    step: int | None = None,
    allow_older: bool = False,
    weights_only: bool | None = None,
) -> Any:
    """Reads and verifies the newest state in a directory, or that of `step`.

    If there is none it raises `FileNotFoundError`. It first waits for this process's own save.
    `allow_older` passes over damaged checkpoints. `f` may also be one file, and any other safetensors
    file or sharded set gives a flat dict. `map_location` is as in `torch.load`. Nothing is ever
    unpickled, whatever `weights_only` says.
    """
    if isinstance(map_location, str):
        map_location = torch.device(map_location)
    if _domain is not None:
        _domain.flush_saves()
    with _open(os.fsdecode(f), step, allow_older) as checkpoint:
        entries = {(entry.name, entry.part): entry for entry in checkpoint.entries}

        def read(name: str, part: str = "") -> torch.Tensor:
            entry = entries[name, part]
            tensor = torch.empty(entry.shape, dtype=getattr(torch, entry.dtype), device="cpu")
            checkpoint.read(name, part, out=to_dlpack(tensor))
            return tensor

        def place(tensor: torch.Tensor, saved_on: str) -> torch.Tensor:
            return _place(tensor, saved_on, map_location)

        text: str | bytes | None = checkpoint.metadata.get(RESERVED_NAME)
        if (RESERVED_NAME, "") in entries:
            text = read(RESERVED_NAME).numpy().tobytes()
        if text is None:
            if checkpoint.bases:
                raise shoal.KindError(f"{checkpoint.path!r} is a delta; restore it into a domain")
            return {
                f"{name}#{part}" if part else name: place(read(name, part), "cpu")
                for name, part in entries
            }
        try:
            return Decoder(text, read, place).state
        except (shoal.Error, torch.OutOfMemoryError):
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            message = f"the state in {checkpoint.path!r} cannot be rebuilt: {error!r}"
            raise shoal.CorruptError(message) from error
