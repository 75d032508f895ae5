"""A nested state as JSON and flat tensors, and back, with no pickle.

The JSON is {"format": 1, "tensors": [...], "state": node}. A node is null, a boolean, a finite number
or a string, or else a list of a tag and its arguments. A tensor's node has its place in "tensors",
where an entry names either its data in the file or the entry of which it is a view.
"""

import base64
import collections
import json
import math
import pathlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy
import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from shoal._errors import VersionError
from shoal._native import Tensor
from shoal._types import dtype_name

FORMAT = 1
RESERVED_NAME = "shoal.torch"
_MAX_NAME = 255
_MAX_DIMS = 8
_PLAIN_KINDS = "biufcmMSU"  # of NumPy's dtypes: none holds a pointer
_MAPPINGS: dict[str, Callable[..., Any]] = {
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
    "dict": dict,
}
# A subclass comes before its base.
_SEQUENCES: dict[str, Any] = {
    "Size": torch.Size,
    "tuple": tuple,
    "list": list,
    "set": set,
    "frozenset": frozenset,
}
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}
_Path = tuple[Any, ...]


def _refuse(path: _Path, what: str, remedy: str) -> TypeError:
    return TypeError(f"state{''.join(f'[{key!r}]' for key in path)} is {what}; {remedy}")


def _as_plain(tensor: torch.Tensor, path: _Path) -> torch.Tensor:
    kind = type(tensor)
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        raise _refuse(path, "a tensor without data", "initialize the module first")
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _refuse(path, f"a {kind.__name__}", "save a plain tensor, such as its full_tensor()")
    if tensor.is_quantized or tensor.is_nested or tensor.is_mkldnn:
        raise _refuse(path, "a quantized, nested or MKL-DNN tensor", "save its plain parts")
    tensor = tensor.detach()
    return tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The elements of its storage that it lies within."""
    first = int(tensor.storage_offset())
    span = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return first, first + span + 1


def _covers(base: torch.Tensor, view: torch.Tensor) -> bool:
    (low, high), (first, end) = _extent(base), _extent(view)
    return base.is_contiguous() and low <= first and end <= high


class Encoder:
    """Gives `text` and `tensors` for a state. The tensors may share the state's memory."""

    def __init__(self, state: Any) -> None:
        self.tensors: dict[str, Any] = {}
        self._found: list[tuple[torch.Tensor, _Path]] = []
        self._within: set[int] = set()
        root = self._node(state, ())
        whole = {"format": FORMAT, "tensors": self._lay_out(), "state": root}
        self.text = json.dumps(whole, separators=(",", ":"), allow_nan=False)

    def _node(self, value: Any, path: _Path) -> Any:
        if isinstance(value, torch.Tensor):
            kind = "Parameter" if isinstance(value, torch.nn.Parameter) else "Tensor"
            return [kind, self._tensor(_as_plain(value, path), path), value.requires_grad]
        if isinstance(value, numpy.ndarray | numpy.generic):
            return self._array(value, path)
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else ["float", str(float(value))]
        if isinstance(value, complex):
            return ["complex", self._node(value.real, path), self._node(value.imag, path)]
        if isinstance(value, bytes | bytearray):
            kind = "bytes" if isinstance(value, bytes) else "bytearray"
            return [kind, base64.b64encode(value).decode()]
        if isinstance(value, torch.dtype):
            return ["dtype", dtype_name(value)]
        if isinstance(value, torch.device | pathlib.PurePath):
            return ["device" if isinstance(value, torch.device) else "Path", str(value)]
        if isinstance(value, range):
            return ["range", value.start, value.stop, value.step]
        if id(value) in self._within:
            raise _refuse(path, "a container that holds itself", "break the cycle")
        self._within.add(id(value))
        node = self._container(value, path)
        self._within.remove(id(value))
        return node

    def _items(self, values: Iterable[Any], path: _Path) -> list[Any]:
        return [self._node(item, (*path, index)) for index, item in enumerate(values)]

    def _container(self, value: Any, path: _Path) -> list[Any]:
        if isinstance(value, Mapping):
            kind = type(value).__name__ if type(value) in _MAPPINGS.values() else "dict"
            pairs = [[self._node(k, path), self._node(v, (*path, k))] for k, v in value.items()]
            # A module's state_dict has the versions of its layers here.
            versions = vars(value).get("_metadata") if kind == "OrderedDict" else None
            return [kind, pairs, self._node(versions, path)]
        if isinstance(value, collections.deque):
            return ["deque", self._items(value, path), value.maxlen]
        for kind, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                return [kind, self._items(value, path)]
        remedy = "its state_dict()" if hasattr(value, "state_dict") else "its fields in a dict"
        raise _refuse(path, f"a {type(value).__name__}, which needs pickle", f"save {remedy}")

    def _array(self, value: Any, path: _Path) -> list[Any]:
        array = numpy.asarray(value)
        if array.dtype.kind not in _PLAIN_KINDS or isinstance(value, numpy.ma.MaskedArray):
            raise _refuse(path, f"a {type(value).__name__} of {array.dtype}", "save plain arrays")
        if array.dtype.isnative and array.dtype.name in Tensor._DTYPES and array.ndim <= _MAX_DIMS:
            data = array
        else:
            data = numpy.frombuffer(array.tobytes(), "uint8")
        kind = "ndarray" if isinstance(value, numpy.ndarray) else "scalar"
        return [kind, self._store(data, path), array.dtype.str, list(array.shape)]

    def _tensor(self, tensor: torch.Tensor, path: _Path) -> Any:
        if parts := _SPARSE_PARTS.get(tensor.layout):
            return {
                "layout": str(tensor.layout).removeprefix("torch."),
                "shape": list(tensor.shape),
                "coalesced": tensor.is_sparse and tensor.is_coalesced(),
                "parts": [self._tensor(getattr(tensor, part)(), (*path, part)) for part in parts],
            }
        self._found.append((tensor.resolve_conj().resolve_neg(), path))
        return len(self._found) - 1

    def _store(self, data: Any, path: _Path) -> str:
        """Names it as other programs would, as far as a name can be."""
        wanted = ".".join(map(str, path)).replace("\0", "").encode(errors="replace")
        name = wanted[:_MAX_NAME].decode(errors="ignore") or "tensor"
        number = len(self.tensors)
        while name in self.tensors or name == RESERVED_NAME:
            name = f"{wanted[: _MAX_NAME - 16].decode(errors='ignore')}~{number}"
            number += 1
        self.tensors[name] = data
        return name

    def _lay_out(self) -> list[dict[str, Any]]:
        """Stores each tensor, unless it repeats another or lies within its storage's largest."""
        keys = [(t.device, t.untyped_storage().data_ptr(), t.dtype) for t, _ in self._found]
        largest: dict[Any, int] = {}
        for index, (tensor, _) in enumerate(self._found):
            best = self._found[largest.setdefault(keys[index], index)][0]
            if tensor.is_contiguous() and tensor.numel() > best.numel() * best.is_contiguous():
                largest[keys[index]] = index

        entries = []
        seen: dict[Any, int] = {}
        for index, (tensor, path) in enumerate(self._found):
            entry: dict[str, Any] = {"shape": list(tensor.shape), "stride": list(tensor.stride())}
            place = keys[index], tensor.storage_offset(), tensor.shape, tensor.stride()
            base, first = largest[keys[index]], seen.setdefault(place, index)
            whole = self._found[base][0]
            if tensor.numel() and base != index and _covers(whole, tensor):
                entry |= {"base": base, "offset": tensor.storage_offset() - whole.storage_offset()}
            elif tensor.numel() and first != index:
                entry = {"same": first}
            else:
                entry |= {
                    "name": self._store(_exportable(tensor), path),
                    "dtype": dtype_name(tensor.dtype),
                    "device": str(tensor.device),
                }
            entries.append(entry)
        return entries


def _exportable(tensor: torch.Tensor) -> Any:
    """What the file has no dtype or too few dimensions for goes as bytes."""
    tensor = tensor.contiguous().cpu()
    if dtype_name(tensor.dtype) not in Tensor._DTYPES or tensor.ndim > _MAX_DIMS:
        tensor = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
    return to_dlpack(tensor)


def _member(kind: type, name: str) -> Any:
    """A dtype or a layout. torch's other attributes are not to be reached from a file."""
    if not isinstance(member := vars(torch).get(name), kind):
        raise VersionError(f"this PyTorch has no {kind.__name__} {name!r}")
    return member


def _is_dense(shape: list[int], strides: list[int]) -> bool:
    step = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != step:
            return False
        step *= size
    return True


class Decoder:
    """Gives `state`. `read` gives a tensor of the file, and `place` moves one to its device."""

    def __init__(
        self,
        text: str | bytes,
        read: Callable[[str], torch.Tensor],
        place: Callable[[torch.Tensor, str], torch.Tensor],
    ) -> None:
        whole = json.loads(text)
        if whole["format"] != FORMAT:
            raise VersionError(
                f"the state has format {whole['format']}; this version reads {FORMAT}"
            )
        self._read = read
        self._place = place
        self._entries = whole["tensors"]
        self._dense_tensors: dict[int, torch.Tensor] = {}
        self.state = self._node(whole["state"])

    def _node(self, node: Any) -> Any:
        match node:
            case None | int() | float() | str():
                return node
            case ["Tensor", tensor, requires_grad]:
                return self._tensor(tensor).detach().requires_grad_(requires_grad)
            case ["Parameter", tensor, requires_grad]:
                return torch.nn.Parameter(self._tensor(tensor), requires_grad)
            case ["ndarray" | "scalar" as kind, name, str(dtype), shape]:
                array = numpy.ndarray(shape, _plain_dtype(dtype), self._read(name).numpy().data)
                return array if kind == "ndarray" else array[()]
            case ["float", text]:
                return float(text)
            case ["complex", real, imaginary]:
                return complex(self._node(real), self._node(imaginary))
            case ["bytes", text]:
                return base64.b64decode(text)
            case ["bytearray", text]:
                return bytearray(base64.b64decode(text))
            case ["dtype", name]:
                return _member(torch.dtype, name)
            case ["device", name]:
                return torch.device(name)
            case ["Path", text]:
                return pathlib.Path(text)
            case ["range", start, stop, step]:
                return range(start, stop, step)
            case ["deque", items, most]:
                return collections.deque(map(self._node, items), most)
            case [kind, items] if kind in _SEQUENCES:
                return _SEQUENCES[kind]([self._node(item) for item in items])
            case [kind, pairs, versions] if kind in _MAPPINGS:
                mapping = _MAPPINGS[kind]({self._node(k): self._node(v) for k, v in pairs})
                if versions is not None:
                    mapping._metadata = self._node(versions)
                return mapping
        raise ValueError(f"{node!r:.60} is no part of a state")

    def _tensor(self, node: Any) -> torch.Tensor:
        if isinstance(node, int):
            if node not in self._dense_tensors:
                self._dense_tensors[node] = self._dense(self._entries[node])
            return self._dense_tensors[node]
        layout = _member(torch.layout, node["layout"])
        *indices, values = map(self._tensor, node["parts"])
        options: dict[str, Any] = {"device": values.device, "check_invariants": True}
        if layout is torch.sparse_coo:
            options["is_coalesced"] = node["coalesced"]
            return torch.sparse_coo_tensor(indices[0], values, node["shape"], **options)
        return torch.sparse_compressed_tensor(
            indices[0], indices[1], values, node["shape"], layout=layout, **options
        )

    def _dense(self, entry: dict[str, Any]) -> torch.Tensor:
        if "same" in entry:
            return self._tensor(entry["same"])
        shape, strides = entry["shape"], entry["stride"]
        if "base" in entry:
            return self._tensor(entry["base"]).as_strided(shape, strides, entry["offset"])
        tensor, dtype = self._read(entry["name"]), _member(torch.dtype, entry["dtype"])
        if not tensor.numel():
            tensor = torch.empty(shape, dtype=dtype, device="cpu")
        tensor = tensor.view(dtype).view(shape)
        if list(tensor.stride()) != strides and _is_dense(shape, strides):
            tensor = tensor.new_empty_strided(shape, strides).copy_(tensor)
        return self._place(tensor, entry["device"])


def _plain_dtype(name: str) -> numpy.dtype[Any]:
    if (dtype := numpy.dtype(name)).kind not in _PLAIN_KINDS:
        raise ValueError(f"{name!r} is no plain dtype")
    return dtype
