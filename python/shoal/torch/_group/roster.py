"""How the ranks of a new group learn of each other, through torch's store.

A store may outlive a group, as torchrun's does across restarts, so it can hold the keys of an
earlier attempt. Rank 0 therefore draws a session, under which all other keys lie, and another rank
believes only a roster that has its own fresh card in it.
"""

import json
import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch._C._distributed_c10d import Store
from torch.distributed import group

from shoal.torch._group.errors import GroupTimeoutError

_domain = ""
"""That of this process's first group. It proposes the same for later ones, so that they share it."""


class Card(NamedTuple):
    """What one rank says of itself."""

    nonce: str
    host: str
    domain: str
    """The name that it proposes. A host takes its lowest rank's."""
    world_rank: int
    cpus: int
    """A bit for each that it may use."""
    threads: int


class Roster(NamedTuple):
    session: str
    rank: int
    cards: list[Card]

    def hosts(self) -> list[list[int]]:
        """The ranks of each host, in the order of their lowest."""
        hosts: dict[str, list[int]] = {}
        for rank, card in enumerate(self.cards):
            hosts.setdefault(card.host, []).append(rank)
        return list(hosts.values())

    def neighbours(self) -> list[int]:
        """The ranks of this host."""
        return next(ranks for ranks in self.hosts() if self.rank in ranks)

    def name(self, rank: int) -> str:
        """How a message calls a rank of this group."""
        world_rank = self.cards[rank].world_rank
        return f"rank {world_rank}" + (f" (the group's rank {rank})" if world_rank != rank else "")


def _host() -> str:
    """Equal for processes that are sure to find each other's domains."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "mnt", "net")]
    return repr((boot, spaces, os.geteuid(), os.environ.get("SHOAL_DIR", "")))


def _own_card(rank: int) -> Card:
    return Card(
        nonce=secrets.token_hex(8),
        host=_host(),
        domain=_domain or f"torch-{secrets.token_hex(8)}",
        world_rank=rank if group.WORLD is None else group.WORLD.rank(),
        cpus=sum(1 << cpu for cpu in os.sched_getaffinity(0)),
        threads=torch.get_num_threads(),
    )


def _pause(began: float, timeout: float) -> bool:
    """Sleeps a tenth of the time waited so far, within bounds. False once that has run out."""
    waited = time.monotonic() - began
    time.sleep(min(max(waited / 10, 0.001), 0.1))
    return waited < timeout


def _call_roll(store: Store, card: Card, size: int, timeout: float) -> Roster:
    session, began = card.nonce, time.monotonic()
    keys = [f"{session}/{rank}" for rank in range(size)]
    store.set(keys[0], json.dumps(card))
    store.set("session", session)
    while not store.check(keys):
        if not _pause(began, timeout):
            absent = [f"rank {rank}" for rank, key in enumerate(keys) if not store.check([key])]
            if absent:
                raise GroupTimeoutError(f"{', '.join(absent)} did not join in {timeout:g} s")
    cards = [Card(*json.loads(text)) for text in store.multi_get(keys)]
    store.set(f"{session}/roster", json.dumps(cards))
    return Roster(session, 0, cards)


def _answer_roll(store: Store, card: Card, rank: int, timeout: float) -> Roster:
    session, began = "", time.monotonic()
    while _pause(began, timeout):
        if (latest := store.get("session").decode()) != session:
            session = latest
            store.set(f"{session}/{rank}", json.dumps(card))
        if store.check([f"{session}/roster"]):
            cards = [Card(*fields) for fields in json.loads(store.get(f"{session}/roster"))]
            if card in cards:
                return Roster(session, rank, cards)
    raise GroupTimeoutError(f"not all ranks joined in {timeout:g} s; rank 0 says which")


def assemble(store: Store, rank: int, size: int, timeout: float) -> Roster:
    """The ranks must meet after this, before rank 0 may draw another session or end the store."""
    global _domain
    card = _own_card(rank)
    if rank == 0:
        roster = _call_roll(store, card, size, timeout)
    else:
        roster = _answer_roll(store, card, rank, timeout)
    _domain = _domain or roster.cards[roster.neighbours()[0]].domain
    return roster
