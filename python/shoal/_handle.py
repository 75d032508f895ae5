"""What all handles share: closing, and finding their object again in another process."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from shoal import _native

if TYPE_CHECKING:
    from shoal._domain import Domain

_T = TypeVar("_T")


class cached_property(Generic[_T]):
    """Python 3.11's own has a lock, which a forked child can inherit held."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, kind: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class Handle(_native.Handle):
    """Closes at the end of a `with` block, and when it is collected."""

    name: str

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _join(self) -> _native.Resource:
        """Opens the same thing again. The extension calls this at a forked child's first use."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<shoal.{type(self).__name__} {self.name!r}{', closed' if self.closed else ''}>"


class Object(Handle):
    """A handle to something that has a name in a domain."""

    domain: Domain

    _OWN_OPTIONS: tuple[str, ...] = ("wait",)
    """The options that belong to the handle, and so go with it to another process."""

    _CLOSES_WITH_DOMAIN = True

    def __init__(self, domain: Domain, name: str, **options: Any) -> None:
        self.domain = domain
        self.name = name
        self._own = {key: options[key] for key in self._OWN_OPTIONS if key in options}
        self._attach(self._open(domain._live(), name, options))
        if self._CLOSES_WITH_DOMAIN:
            domain._adopt(self)

    if TYPE_CHECKING:

        @staticmethod
        def _open(domain: _native.Resource, name: str, options: Any) -> _native.Resource: ...

    def _join(self) -> _native.Resource:
        return self._open(self.domain._join(), self.name, {**self._own, "mode": "join"})

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        return _rejoin, (type(self), self.domain.name, self.name, self._own)

    def __repr__(self) -> str:
        slot = self._own.get("slot")
        return super().__repr__() if slot is None else f"<slot {slot!r} of {super().__repr__()}>"


def _rejoin(kind: type[Object], domain: str, name: str, own: dict[str, Any]) -> Object:
    from shoal._domain import Domain

    handle = kind.__new__(kind)
    Object.__init__(handle, Domain(domain, mode="join"), name, **own, mode="join")
    return handle


class Part(Handle):
    """A handle that comes from an object's, and may outlive it. It closes with the domain."""

    domain: Domain

    def __init__(self, parent: Object, name: str, own: dict[str, Any], **first: Any) -> None:
        """`own` goes with the handle to another process, and `first` does not."""
        self.domain = parent.domain
        self.name = name
        self._parent = parent
        self._own = own
        self._attach(self._open(parent._live(), name, {**own, **first}))
        self.domain._adopt(self)

    if TYPE_CHECKING:

        @staticmethod
        def _open(parent: _native.Resource, name: str, options: Any) -> _native.Resource: ...

    def _join(self) -> _native.Resource:
        return self._open(self._parent._join(), self.name, self._own)

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        parent = (type(self._parent), self.domain.name, self._parent.name, self._parent._own)
        return _reopen, (type(self), parent, self.name, self._own)


def _reopen(kind: type[Part], parent: tuple[Any, ...], name: str, own: dict[str, Any]) -> Part:
    return kind(_rejoin(*parent), name, own)
