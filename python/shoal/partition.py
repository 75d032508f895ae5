"""How a variable is cut into shards, or a table into partitions."""

from dataclasses import KW_ONLY, dataclass

from shoal._settings import Setting

__all__ = ["AxisSize", "Fixed", "MinMax", "Partitioner", "Whole"]


@dataclass(frozen=True, kw_only=True)
class Partitioner(Setting):
    """Each shard has a range of the `axis`, or `by_mod` every n-th index of it.

    Shards go round the NUMA nodes, unless they are to be on the `same_node`.
    """

    axis: int = 0
    by_mod: bool = False
    same_node: bool = False


@dataclass(frozen=True)
class Whole(Partitioner, kind="none"):
    """No shards, whatever the scope says."""


@dataclass(frozen=True)
class Fixed(Partitioner, kind="fixed"):
    """So many shards, if the axis is long enough."""

    shards: int


@dataclass(frozen=True)
class AxisSize(Partitioner, kind="axis_size"):
    """As few shards as keep each within `bytes`, and at most `shards` unless that is 0."""

    bytes: int
    _: KW_ONLY
    shards: int = 0


@dataclass(frozen=True)
class MinMax(Partitioner, kind="min_max"):
    """One shard for every `bytes` begun, and at most `shards`."""

    shards: int
    _: KW_ONLY
    bytes: int = 256 * 1024
