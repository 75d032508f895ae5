"""Which absent keys a table's lookups add. The others read as its default value."""

from dataclasses import KW_ONLY, dataclass

from shoal._settings import Setting
from shoal._types import Array

__all__ = ["Admission", "All", "Bloom", "Exact", "Nothing", "Unlisted"]


class Admission(Setting):
    """The base of the classes here."""


@dataclass(frozen=True)
class All(Admission, kind="all"):
    """Every key, which is the default."""


@dataclass(frozen=True)
class Exact(Admission, kind="exact"):
    """A key is added by the lookup that brings its count to `threshold`."""

    threshold: int


@dataclass(frozen=True)
class Bloom(Admission, kind="bloom"):
    """As `Exact` in fixed memory. After `expected_keys`, about `error_rate` come in too early."""

    threshold: int
    _: KW_ONLY
    expected_keys: int = 2**20
    error_rate: float = 0.01


@dataclass(frozen=True)
class Unlisted(Admission, kind="unlisted"):
    """All but these keys. A table's `info()` leaves them out."""

    black_list: Array = ()


@dataclass(frozen=True)
class Nothing(Admission, kind="none"):
    """Only `scatter` adds keys."""
