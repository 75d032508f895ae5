"""The first values of variables and of tables' rows.

A value depends only on the seed, the object's full name, and the element's index or the row's key.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from shoal._errors import InvalidError
from shoal._settings import Setting

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "Initializer",
    "Normal",
    "Ones",
    "TruncatedNormal",
    "Uniform",
    "UnitScaling",
    "VarianceScaling",
    "Zeros",
]


@dataclass(frozen=True, kw_only=True)
class Initializer(Setting, kind="default"):
    """By itself, the default initializer with a `seed`. A seed of 0 means the scope's."""

    seed: int = 0

    _ZERO_IS_ZERO = frozenset({"stddev", "scale"})


@dataclass(frozen=True)
class Zeros(Initializer, kind="zeros"):
    """The default for variables of integers, and for slots."""


@dataclass(frozen=True)
class Ones(Initializer, kind="ones"):
    """Every element is 1."""


@dataclass(frozen=True)
class Constant(Initializer, kind="constant"):
    """Every element is `value`."""

    value: float


@dataclass(frozen=True)
class Uniform(Initializer, kind="uniform"):
    """From `low` to just below `high`; integers too."""

    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise InvalidError(f"uniform needs low ({self.low}) below high ({self.high})")


@dataclass(frozen=True)
class Normal(Initializer, kind="normal"):
    """A normal distribution."""

    mean: float = 0.0
    stddev: float = 1.0


@dataclass(frozen=True)
class TruncatedNormal(Normal, kind="truncated_normal"):
    """Normal, within two `stddev` of the mean. The default for tables."""


@dataclass(frozen=True)
class VarianceScaling(Initializer, kind="variance_scaling"):
    """A variance of scale / fan. The fans in and out are the last two dimensions."""

    scale: float = 1.0
    _: KW_ONLY
    fan: Literal["in", "out", "mean"] = "in"
    distribution: Literal["uniform", "normal", "truncated_normal"] = "truncated_normal"


@dataclass(frozen=True)
class GlorotUniform(Initializer, kind="glorot_uniform"):
    """Within sqrt(6 / (fan in + fan out)). The default for variables of floats."""


@dataclass(frozen=True)
class GlorotNormal(Initializer, kind="glorot_normal"):
    """Truncated normal, with a variance of 2 / (fan in + fan out)."""


@dataclass(frozen=True)
class UnitScaling(Initializer, kind="unit_scaling"):
    """Uniform within scale * sqrt(3 / all dimensions but the last)."""

    scale: float = 1.0
