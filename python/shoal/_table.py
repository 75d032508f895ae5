"""Hash tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy

from shoal import _native
from shoal._arrays import elements, integers, result
from shoal._errors import ShapeError
from shoal._handle import Object, cached_property
from shoal._optimizers import Optimizer
from shoal._types import Array, Dtype, Mode, Shape
from shoal.admit import Admission, Unlisted
from shoal.init import Initializer
from shoal.partition import Partitioner

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from shoal._domain import Domain

Combiner: TypeAlias = Literal["mean", "sum", "sqrtn", "tile"]


@dataclass(frozen=True, kw_only=True)
class HashTableInfo:
    """How a table was made, and what it held a moment ago. `shape` is that of one row."""

    name: str
    slot: str
    dtype: str
    shape: tuple[int, ...]
    keys: int
    waiting_keys: int
    bytes: int
    step: int
    updates: int
    partitions: int
    slots: tuple[str, ...]
    optimizer: Optimizer | None
    admission: Admission
    steps_to_live: int
    l2_threshold: float
    default_value: float
    atomic: bool
    trainable: bool
    saved: bool


def table_info(report: dict[str, Any]) -> HashTableInfo:
    report |= report.pop("eviction")
    report["optimizer"] = Optimizer._decode(report["optimizer"])
    report["admission"] = Admission._decode(report["admission"])
    report["slots"] = tuple(report["slots"])
    return HashTableInfo(**report)


class HashTable(_native.HashTable, Object):
    """Rows of floats by any int64 key; see `Domain.hash_table`. It pickles by reference.

    Keys may have any shape, and their rows then have that shape followed by the row's. Rows pass as
    float32, whatever the table stores. `step` is always the job's step, from 1.
    """

    _OWN_OPTIONS = ("slot",)
    _CLOSES_WITH_DOMAIN = False

    def __init__(
        self,
        domain: Domain,
        name: str,
        *,
        initializer: Initializer | None = None,
        optimizer: Optimizer | None = None,
        partitioner: Partitioner | None = None,
        admission: Admission | None = None,
        **options: Any,
    ) -> None:
        if isinstance(admission, Unlisted):
            options["black_list"] = integers(admission.black_list)
        super().__init__(
            domain,
            name,
            initializer=Initializer._encode(initializer),
            optimizer=Optimizer._encode(optimizer),
            partitioner=Partitioner._encode(partitioner),
            admission=Admission._encode(admission),
            **options,
        )
        report = self._info()
        self.name = report["name"]
        self._own = {"slot": report["slot"]} if report["slot"] else {}

    def info(self) -> HashTableInfo:
        """Describes the table."""
        return table_info(self._info())

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return self.info().shape

    def lookup(
        self,
        keys: Array,
        *,
        read_only: bool = False,
        counts: Array = None,
        step: int | None = None,
        out: Array = None,
    ) -> Any:
        """A copy of these keys' rows, in `out` or a new NumPy array.

        Unless it is `read_only`, absent keys are added if admission allows, for which each counts
        as its entry of `counts`, or once. The others read as the default value.
        """
        keys = integers(keys)
        out = result(out, "float32", keys.shape + self.row_shape)
        self._lookup(keys, out, None, read_only, _for_each(keys, counts, "uint32", "counts"), step)
        return out

    def apply_gradients(self, keys: Array, gradients: Array, *, step: int | None = None) -> None:
        """One update by the table's optimizer. The gradients of a repeated key are summed first."""
        keys = integers(keys)
        gradients = elements(gradients, "float32", keys.shape + self.row_shape, "the gradients")
        self._apply(keys, gradients, None, step)

    def _bags(
        self, keys: Array, offsets: Array, weights: Array, combiner: Combiner, tiles: int | None
    ) -> tuple[Array, tuple[Any, ...], tuple[int, ...]]:
        keys = integers(keys)
        if offsets is not None:
            offsets = integers(offsets, "offsets")
        elif keys.ndim == 2:
            offsets = numpy.arange(len(keys)) * keys.shape[1]
        else:
            raise ShapeError(f"without offsets, keys need two dimensions, and not {keys.shape}")
        bags = offsets, _for_each(keys, weights, "float32", "weights"), combiner, tiles
        return keys, bags, (offsets.size, *([tiles] if tiles else []), *self.row_shape)

    def pool(
        self,
        keys: Array,
        offsets: Array = None,
        *,
        weights: Array = None,
        combiner: Combiner = "mean",
        tiles: int | None = None,
        read_only: bool = False,
        counts: Array = None,
        step: int | None = None,
        out: Array = None,
    ) -> Any:
        """A lookup that gives one row for each bag of keys, or zeros for an empty one.

        Bags start at `offsets`, or are the rows of a matrix of keys. The sum of a bag's weighted
        rows is divided by the sum of the weights for "mean", and by their norm for "sqrtn". "tile"
        lays them side by side, and adds zeros up to `tiles` rows.
        """
        keys, bags, shape = self._bags(keys, offsets, weights, combiner, tiles)
        out = result(out, "float32", shape)
        self._lookup(keys, out, bags, read_only, _for_each(keys, counts, "uint32", "counts"), step)
        return out

    def apply_pooled(
        self,
        keys: Array,
        offsets: Array,
        gradients: Array,
        *,
        weights: Array = None,
        combiner: Combiner = "mean",
        tiles: int | None = None,
        step: int | None = None,
    ) -> None:
        """One update from the gradients of what `pool` gave for the same arguments."""
        keys, bags, shape = self._bags(keys, offsets, weights, combiner, tiles)
        self._apply(keys, elements(gradients, "float32", shape, "the gradients"), bags, step)

    def scatter(
        self,
        keys: Array,
        rows: Array,
        op: Literal["set", "add", "subtract", "multiply", "divide"] = "set",
    ) -> None:
        """Writes rows, and adds absent keys without asking admission."""
        keys = integers(keys)
        self._scatter(keys, elements(rows, "float32", keys.shape + self.row_shape, "the rows"), op)

    def contains(self, keys: Array) -> NDArray[Any]:
        """Whether each key is present."""
        keys = integers(keys)
        present: NDArray[Any] = result(None, "bool", keys.shape)
        self._contains(keys, present)
        return present

    def __contains__(self, key: int) -> bool:
        return bool(self.contains(key))

    def _pages(self, size: int, with_rows: bool) -> Iterator[tuple[Any, Any]]:
        cursor = 0
        while True:
            keys = result(None, "int64", (size,))
            rows = result(None, "float32", (size, *self.row_shape)) if with_rows else None
            cursor, count = self._snapshot(cursor, keys, rows)
            if not count:
                return
            yield keys[:count], None if rows is None else rows[:count]

    def batches(self, size: int = 65536) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """All the keys and their rows, `size` at a time and in no order.

        It takes no lock. A key that is there throughout comes once.
        """
        return self._pages(size, True)

    def snapshot(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """What `batches` gives, as one array of keys and one of rows."""
        pages = list(self._pages(len(self) + 1, True))
        rows = _join([rows for _, rows in pages], "float32", self.row_shape)
        return _join([keys for keys, _ in pages], "int64", ()), rows

    def keys(self) -> NDArray[Any]:
        """The keys of a snapshot."""
        return _join([keys for keys, _ in self._pages(len(self) + 1, False)], "int64", ())

    def erase(self, keys: Array) -> int:
        """Returns how many were present. A key that comes back starts anew, in its slots too."""
        return self._erase(integers(keys))

    def evict(
        self,
        *,
        steps_to_live: int | None = None,
        l2_threshold: float | None = None,
        step: int | None = None,
    ) -> int:
        """Erases keys by the rule that is given, or by the table's own, and counts them."""
        rule = {"steps_to_live": steps_to_live, "l2_threshold": l2_threshold}
        return self._evict({key: limit for key, limit in rule.items() if limit is not None}, step)

    def slot(
        self,
        name: str,
        dim: Shape | None = None,
        *,
        dtype: Dtype | None = None,
        initializer: Initializer | None = None,
        mode: Mode = "create_or_join",
    ) -> HashTable:
        """A handle to one more row for each key, such as the optimizer keeps its state in.

        A new one is by default float32 zeros, in the shape of the table's rows. With the mode
        "create", a name that is taken gets _1, _2... appended.
        """
        first = Initializer._encode(initializer)
        return self._part(
            slot=name, part=dict(shape=dim, dtype=dtype, initializer=first, mode=mode)
        )

    def child(self, name: str, *, mode: Mode = "create_or_join") -> HashTable:
        """The table TABLE/NAME, which is created with this one's options and none of its keys."""
        return self._part(child=name, part={"mode": mode})

    def _part(self, **options: Any) -> HashTable:
        self._check_open()
        return HashTable(self.domain._opened(), self.name, **options, mode="join")


def _for_each(keys: NDArray[Any], values: Array, dtype: str, what: str) -> Array:
    return None if values is None else elements(values, dtype, keys.shape, what)


def _join(pages: list[NDArray[Any]], dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    if len(pages) == 1:
        return pages[0]
    return numpy.concatenate([numpy.empty((0, *shape), dtype), *pages])
