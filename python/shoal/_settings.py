"""Optimizers, initializers and the like: frozen dataclasses that stand for the library's structs."""

from typing import Any, ClassVar, Self

ZERO = 1e-300
"""SHOAL_ZERO: the library reads 0 itself as a field's default."""


class Setting:
    """Each subclass of this is a family, and each subclass of that names its `kind`."""

    _kinds: ClassVar[dict[str, type[Any]]]
    _kind: ClassVar[str]
    _ZERO_IS_ZERO: ClassVar[frozenset[str]] = frozenset()
    """The fields in which 0 has to be sent as ZERO."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if Setting in cls.__bases__:
            cls._kinds = {}
        if kind:
            cls._kind = kind
            cls._kinds[kind] = cls

    @classmethod
    def _encode(cls, setting: object) -> dict[str, Any] | None:
        if setting is None:
            return None
        if not isinstance(setting, cls) or not hasattr(setting, "_kind"):
            kinds = ", ".join(kind.__name__ for kind in cls._kinds.values())
            raise TypeError(f"{setting!r} is no {cls.__name__.lower()}; make one of {kinds}")
        fields = vars(setting)
        zeros = {name: ZERO for name in cls._ZERO_IS_ZERO if fields.get(name) == 0}
        return {**fields, **zeros, "kind": setting._kind}

    @classmethod
    def _decode(cls, report: dict[str, Any]) -> Self | None:
        if not (kind := cls._kinds.get(report["kind"])):
            return None
        fields = {name: report[name] for name in kind.__dataclass_fields__ if name in report}
        setting: Self = kind(**{name: 0.0 if x == ZERO else x for name, x in fields.items()})
        return setting
