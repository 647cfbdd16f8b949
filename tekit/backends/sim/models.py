"""The hardware that the counts assume, and the few array operations that its caches and warps come down to."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.cards import CARDS, Card
from tekit.backends.sim.cost import SECTOR_BYTES
from tekit.errors import ArgumentError

Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Model:
    """A made-up but typical machine. To see misses on small tensors, shrink it: `Model(cache_bytes=1024)`."""

    cache_bytes: int = 32 * 1024  # one level, which evicts the least recently used line of a set
    line_bytes: int = 64
    ways: int = 8  # lines in a set
    warp: int = 32  # threads that make a request together
    segment_bytes: int = 128  # what one transaction with global memory can carry
    banks: int = 32  # of shared memory, each 4 bytes wide
    texture_tile: int = 2  # a line of the texture cache is a square of texels with this side
    texture_tiles: int = 256  # how many it holds, anywhere
    card: Card = Card()  # noqa: RUF009  (it is frozen)

    def __post_init__(self) -> None:
        if not isinstance(self.card, Card):
            raise ArgumentError(
                f"a model's card must be a Card, not {self.card!r:.60}.", 'For a name, write model="A100".'
            )
        for each in fields(self)[:-1]:
            value = getattr(self, each.name)
            if not isinstance(value, int | np.integer) or value < 1:
                raise ArgumentError(f"a model's {each.name} must be a whole number above 0, not {value!r:.60}.")
        if self.cache_bytes % (self.line_bytes * self.ways):
            raise ArgumentError(
                f"{self.cache_bytes} bytes cannot be cut into sets of {self.ways} lines of {self.line_bytes} bytes.",
                "Make cache_bytes a multiple of ways * line_bytes.",
            )

    @property
    def sets(self) -> int:
        return self.cache_bytes // (self.line_bytes * self.ways)


def model_of(given: Model | str | None) -> Model:
    """The model itself, or that of a named card: its L1 cache holds any sectors, and a transaction is one sector."""
    if isinstance(given, Model | None):
        return given or Model()
    if not isinstance(given, str) or given not in CARDS:
        names = ", ".join(f'"{name}"' for name in CARDS)
        raise ArgumentError(f"there is no model {given!r:.60}.", f"Use {names}, or a tekit.backends.sim.Model.")
    card = CARDS[given]
    ways = card.l1_bytes // SECTOR_BYTES
    return Model(cache_bytes=card.l1_bytes, line_bytes=SECTOR_BYTES, ways=ways, segment_bytes=SECTOR_BYTES, card=card)


def changes(*columns: Integers) -> Mask:
    """For each row, whether it differs from the one before. The first does."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def runs(*columns: Integers) -> Integers:
    """Number the runs of equal rows from 0."""
    return np.cumsum(changes(*columns)) - 1


def pairs(major: Integers, minor: Integers) -> Integers:
    """A key for each row, which two rows share only if both columns agree. Neither may be negative."""
    return major.astype(np.int64) * (int(minor.max(initial=0)) + 1) + minor


def firsts(keys: Integers) -> Mask:
    """For each key, whether this is its first appearance."""
    order = np.argsort(keys, kind="stable")
    first = np.zeros(len(keys), bool)
    first[order[changes(keys[order])]] = True
    return first
