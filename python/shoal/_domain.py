"""Domains, which give out everything else."""

import operator
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from shoal import _native
from shoal._executor import Executor
from shoal._group import Group
from shoal._handle import Handle
from shoal._optimizers import Optimizer
from shoal._registry import Registry
from shoal._rendezvous import Rendezvous
from shoal._ring import Ring
from shoal._scope import current_scope, scoped
from shoal._shared_list import SharedList
from shoal._steps import Steps
from shoal._table import HashTable, HashTableInfo, table_info
from shoal._types import (
    Array,
    Dtype,
    Mode,
    Placement,
    Shape,
    Size,
    Text,
    Wait,
    patience,
    size_in_bytes,
)
from shoal._variable import Variable, VariableInfo, variable_info
from shoal._workqueue import WorkQueue
from shoal.admit import Admission
from shoal.init import Initializer
from shoal.partition import Partitioner

# A process is one peer of a domain however many Domains it has for it, so that their tensors are
# interchangeable, and unpickling many handles uses up nothing.
_attachments: weakref.WeakValueDictionary[tuple[str, str], _native.Resource]
_attachments = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_attachments.clear)

_NAME = operator.attrgetter("name")


def _key(address: str) -> tuple[str, str]:
    return os.environ.get("SHOAL_DIR", ""), address


@dataclass(frozen=True, kw_only=True)
class DomainStats:
    """What a domain holds. Sizes are bytes."""

    capacity: int
    used_bytes: int
    resident_bytes: int
    huge_bytes: int
    unplaced_bytes: int
    tensors: int
    tensor_bytes: int
    objects: int
    peers: int
    recoveries: int


@dataclass(frozen=True, kw_only=True)
class PeerInfo:
    """One attached process. `peer` is its `Domain.peer`, and `pid` is as its own namespace has it."""

    peer: int
    pid: int
    command: str
    held_tensors: int
    held_bytes: int
    allocated_bytes: int
    """What it allocated, whoever has that now, and what it keeps warm."""


@dataclass(frozen=True, kw_only=True)
class ObjectInfo:
    """One named object. `bytes` is its own memory and that of the tensors in it."""

    name: str
    kind: str
    bytes: int


class Domain(_native.Domain, Steps):
    """The shared memory of one job; see `shoal.open`.

    The methods that take a name get the object of that name, and create it if need be, unless
    `mode` says otherwise. When joining, an option that is left out accepts what the object has.
    """

    def __init__(self, name: Text | None = None, *, mode: Mode = "create_or_join", **options: Any):
        address = None if name is None else os.fsdecode(name)
        if address and "/" in address:
            address = os.path.join(os.getcwd(), address) if address[0] != "/" else address
        self._own = {key: options.get(key) for key in ("warm_bytes", "timeout")}
        self._objects: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._watchers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._attach(self._find(address, {**options, "mode": mode}))

    def _find(self, address: str | None, options: dict[str, Any]) -> _native.Resource:
        if (
            address is not None
            and options["mode"] in ("create_or_join", "join")
            and (resource := _attachments.get(_key(address)))
        ):
            self.name = address
            return resource
        resource, self.name = self._open(address, options)
        if options["mode"] == "create":
            _attachments[_key(self.name)] = resource
        return _attachments.setdefault(_key(self.name), resource)

    def _join(self) -> _native.Resource:
        return self._find(self.name, {**self._own, "mode": "join"})

    def _attachment(self) -> _native.Resource | None:
        """What keeps this process a peer, even if this handle is closed."""
        return _attachments.get(_key(self.name))

    def _opened(self) -> "Domain":
        """For the handles that outlive this one, and open others."""
        return _rejoin(self.name) if self.closed else self

    def _adopt(self, handle: Handle) -> None:
        self._objects[id(handle)] = handle
        if self.closed:
            handle.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        return _rejoin, (self.name,)

    def close(self) -> None:
        """Closes this and the handles that it gave out; their waits raise `ClosedError`.

        Tensors, variables, tables, shared lists and views stay valid, and the process stays a peer
        until the last of them is gone. It first withdraws from steps and waits for its saves, and
        raises if one has failed unheard.
        """
        try:
            super().close()
        finally:
            self._watchers.clear()
            for reference in self._objects.valuerefs():
                if (handle := reference()) is not None:
                    handle.close()

    def stats(self) -> DomainStats:
        """Counts what the domain holds, in time proportional to the number of tensors."""
        return DomainStats(**self._stats())

    def peers(self) -> list[PeerInfo]:
        """Describes the live processes, this one too. `shoal stat` also says what they wait for."""
        return [PeerInfo(**report) for report in self._list_peers()]

    def objects(self) -> list[ObjectInfo]:
        """Describes the named objects of every kind, sorted by name."""
        return sorted((ObjectInfo(**report) for report in self._list_objects()), key=_NAME)

    def reserve(self, size: Size = 0, *, placement: Placement | None = None) -> None:
        """Pays for page faults now: sets memory aside, and maps what others have allocated."""
        self._reserve(size_in_bytes(size), placement)

    def ring(
        self,
        name: str,
        *,
        kind: Literal["mpmc", "spsc", "broadcast"] | None = None,
        capacity: int | None = None,
        record_size: int | None = None,
        variable_length: bool = False,
        lossy: bool = False,
        readers: int | None = None,
        writers: int | None = None,
        mode: Mode = "create_or_join",
        wait: Wait = "adaptive",
        placement: Placement | None = None,
    ) -> Ring:
        """A bounded FIFO queue: by default "mpmc", of 1,024 tensors or messages.

        With `record_size` or `variable_length` it carries byte strings in place of those. A
        "broadcast" ring gives every item to each of up to `readers`; if it is `lossy`, a slow reader
        loses the oldest items and delays nobody.
        """
        return Ring(
            self,
            name,
            kind=kind,
            capacity=capacity,
            record_size=record_size,
            variable_length=variable_length,
            lossy=lossy,
            readers=readers,
            writers=writers,
            mode=mode,
            wait=wait,
            placement=placement,
        )

    def rendezvous(
        self,
        name: str | None = None,
        *,
        channels: int | None = None,
        depth: int | None = None,
        mode: Mode = "create_or_join",
        wait: Wait = "adaptive",
        placement: Placement | None = None,
    ) -> Rendezvous:
        """FIFO channels by key: `channels` keys (1,024) with `depth` messages (256) queued in each.

        Without a name it draws one, and is freed with its last handle.
        """
        return Rendezvous(
            self, name, channels=channels, depth=depth, mode=mode, wait=wait, placement=placement
        )

    def work_queue(
        self,
        name: str,
        works: Iterable[Text] | int | range | None = None,
        *,
        num_epochs: float | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        prefix: Text | None = None,
        num_slices: int | None = None,
        record_counts: Iterable[int | None] | None = None,
        window: int | None = None,
        max_leases: int | None = None,
        max_attempts: int | None = None,
        appendable: bool = False,
        append_capacity: int | None = None,
        append_size: int | None = None,
        never_wait_for_end: bool = False,
        mode: Mode = "create_or_join",
        wait: Wait = "adaptive",
    ) -> WorkQueue:
        """Hands out `works`, a list of texts or a count of numbers, once in each epoch.

        `num_epochs` is 1 by default, and may be `math.inf`. A work whose `record_counts` entry is
        known is cut into `num_slices` items. An item that comes back after `max_attempts` is set
        aside. Nothing is handed out `window` places past the oldest unacknowledged item.
        """
        return WorkQueue(
            self,
            name,
            works,
            num_epochs=num_epochs,
            shuffle=shuffle,
            seed=seed,
            prefix=prefix,
            num_slices=num_slices,
            record_counts=record_counts,
            window=window,
            max_leases=max_leases,
            max_attempts=max_attempts,
            appendable=appendable,
            append_capacity=append_capacity,
            append_size=append_size,
            never_wait_for_end=never_wait_for_end,
            mode=mode,
            wait=wait,
        )

    def group(
        self,
        name: str,
        rank: int,
        size: int,
        *,
        locality: int | None = None,
        wait: Wait = "adaptive",
    ) -> Group:
        """Takes place `rank` among `size` ranks. The first collective waits for the others.

        Ranks with the same `locality`, from 1 up, count as one NUMA node.
        """
        return Group(self, name, rank=rank, size=size, locality=locality, wait=wait)

    def executor(
        self,
        name: str,
        *,
        max_active: int | None = None,
        max_queued: int | None = None,
        max_workers: int | None = None,
        max_bindings: int | None = None,
        aging: int | None = None,
        mode: Mode = "create_or_join",
        wait: Wait = "adaptive",
    ) -> Executor:
        """Runs graphs over `max_workers` workers (64), `max_active` runs (48) at a time.

        `max_queued` more (100) wait their turn, and gain a level of priority for each `aging` later
        submissions (256). A graph has at most `max_bindings` inputs and outputs (64).
        """
        return Executor(
            self,
            name,
            max_active=max_active,
            max_queued=Executor._NO_QUEUE if max_queued == 0 else max_queued,
            max_workers=max_workers,
            max_bindings=max_bindings,
            aging=aging,
            mode=mode,
            wait=wait,
        )

    def registry(
        self,
        name: str,
        *,
        servers: int | None = None,
        requests: int | None = None,
        mode: Mode = "create_or_join",
        wait: Wait = "adaptive",
    ) -> Registry:
        """Predictors by name and version: `servers` (128), with `requests` (512) under way."""
        return Registry(self, name, servers=servers, requests=requests, mode=mode, wait=wait)

    def variable(
        self,
        name: str,
        value: Array | None = None,
        *,
        shape: Shape | None = None,
        dtype: Dtype | None = None,
        initializer: Initializer | Callable[[], Array] | None = None,
        optimizer: Optimizer | None = None,
        partitioner: Partitioner | None = None,
        trainable: bool = True,
        saved: bool = True,
        mode: Mode | None = None,
        placement: Placement | None = None,
        timeout: float | None = None,
    ) -> Variable:
        """A named array, in the current scope, that every process reads and writes in place.

        A new one starts as `value`, which may be a number, or as `initializer` says: one from
        `shoal.init`, or a function that only the creator calls. With neither, floats are Glorot
        uniform and the rest zeros. The shape and dtype default to those of `value`, and then to
        float32. Checkpoints leave it out unless it is `saved`. `timeout` bounds this handle's waits
        for the creator, and for its turn at an atomic update.
        """
        return Variable(
            self,
            name,
            value=value,
            shape=shape,
            dtype=dtype,
            initializer=initializer,
            optimizer=optimizer,
            partitioner=partitioner,
            not_trainable=not trainable,
            not_saved=not saved,
            placement=placement,
            timeout=timeout,
            **scoped(current_scope(), mode),
        )

    def hash_table(
        self,
        name: str,
        dim: Shape | None = None,
        *,
        dtype: Dtype | None = None,
        initializer: Initializer | None = None,
        optimizer: Optimizer | None = None,
        partitioner: Partitioner | None = None,
        admission: Admission | None = None,
        default_value: float = 0.0,
        steps_to_live: int | None = None,
        l2_threshold: float | None = None,
        atomic: bool = False,
        trainable: bool = True,
        saved: bool = True,
        mode: Mode | None = None,
        placement: Placement | None = None,
    ) -> HashTable:
        """A table, in the current scope, from any int64 key to a row of shape `dim`.

        It starts empty and grows. A key that `admission` keeps out reads as `default_value`.
        `evict()` erases the keys that were last used over `steps_to_live` steps ago, or else those
        whose half sum of squares is below `l2_threshold`. Updates race unless it is `atomic`.
        """
        return HashTable(
            self,
            name,
            shape=dim,
            dtype=dtype,
            initializer=initializer,
            optimizer=optimizer,
            partitioner=partitioner,
            admission=admission,
            default_value=default_value,
            steps_to_live=steps_to_live,
            l2_threshold=l2_threshold,
            atomic=atomic,
            not_trainable=not trainable,
            not_saved=not saved,
            placement=placement,
            **scoped(current_scope(), mode),
        )

    def variables(self, scope: str | None = None) -> list[VariableInfo]:
        """Describes the variables beneath the scope of this full name, or all, sorted by name."""
        return sorted(map(variable_info, Variable._list(self._live(), scope, {})), key=_NAME)

    def hash_tables(self, scope: str | None = None) -> list[HashTableInfo]:
        """Describes the tables beneath the scope of this full name, or all, sorted by name."""
        return sorted(map(table_info, HashTable._list(self._live(), scope, {})), key=_NAME)

    def shared_list(self, name: str, items: Iterable[Text] | None = None) -> SharedList:
        """A read-only list of byte strings, held once for all processes. Without items, joins it."""
        return SharedList(self, name, items)


def _rejoin(address: str) -> Domain:
    return Domain(address, mode="join")


def open(
    name: Text | None = None,
    *,
    capacity: Size | None = None,
    mode: Mode = "create_or_join",
    warm_bytes: Size | None = None,
    timeout: float | None = 10,
) -> Domain:
    """Creates or joins a domain. Its contents last while any process has it open.

    A name with a "/" is a file, which serves processes in different containers. Without a name it
    draws one that no other job has; the ranks of `shoal run` find theirs in $SHOAL_DOMAIN.

    `capacity` is a limit and not an allocation, and only the creator's counts. `warm_bytes` is how
    much released memory this process keeps for reuse, and `timeout` how long it waits for a stopped
    peer's lock; for those two its first open counts.
    """
    return Domain(
        name,
        mode=mode,
        capacity=size_in_bytes(capacity),
        warm_bytes=size_in_bytes(warm_bytes),
        timeout=patience(timeout),
    )
