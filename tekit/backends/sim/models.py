"""The hardware that the counts assume, and the few array operations that its caches and warps come down to."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tekit.errors import ArgumentError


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

    def __post_init__(self) -> None:
        for each in fields(self):
            if not isinstance(value := getattr(self, each.name), int | np.integer) or value < 1:
                raise ArgumentError(f"a model's {each.name} must be a whole number above 0, not {value!r:.60}.")
        if self.cache_bytes % (self.line_bytes * self.ways):
            raise ArgumentError(
                f"{self.cache_bytes} bytes cannot be cut into sets of {self.ways} lines of {self.line_bytes} bytes.",
                "Make cache_bytes a multiple of ways * line_bytes.",
            )

    @property
    def sets(self) -> int:
        return self.cache_bytes // (self.line_bytes * self.ways)


def changes(*columns: Any) -> Any:
    """For each row, whether it differs from the one before. The first does."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def runs(*columns: Any) -> Any:
    """Number the runs of equal rows from 0."""
    return np.cumsum(changes(*columns)) - 1


def pairs(major: Any, minor: Any) -> Any:
    """One number for each pair of numbers, none of them negative."""
    return major.astype(np.int64) * (int(minor.max(initial=0)) + 1) + minor


def firsts(keys: Any) -> Any:
    """For each key, whether this is its first appearance."""
    order, first = np.argsort(keys, kind="stable"), np.empty(len(keys), bool)
    first[order] = changes(keys[order])
    return first


def misses(lines: Any, sets: Any, ways: int) -> Any:
    """For each use of a line, in order, whether it is absent from its set of the `ways` most recently used."""
    order = np.argsort(sets.astype(np.min_scalar_type(sets.max(initial=0))), kind="stable")
    order = order[changes(lines[order])]  # the line that a set has just used is surely there
    # Python's own LRU cache plays each set in turn, and hands out a new ticket at each miss.
    use = functools.lru_cache(ways)(functools.partial(next, itertools.count()))
    tickets = np.fromiter(map(use, lines[order].tolist()), np.int64, len(order))
    missed = np.zeros(len(lines), bool)
    missed[order] = changes(np.maximum.accumulate(tickets))
    return missed
