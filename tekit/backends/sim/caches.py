"""A set-associative cache that evicts the least recently used line of a set."""

from __future__ import annotations

from collections import OrderedDict

import numpy as np

from tekit.backends.sim.models import Integers, Mask, changes


class CacheSet:
    """One set, which holds `ways` lines."""

    def __init__(self, ways: int) -> None:
        # The least recently used comes first. An empty way holds a negative line, which nothing uses.
        self.lines: OrderedDict[int, None] = OrderedDict.fromkeys(range(-ways, 0))

    def misses(self, uses: list[int]) -> bytearray:
        """Use these lines in turn. The result has a 1 for each miss and a 0 for each hit."""
        lines = self.lines
        missed = bytearray()
        for line in uses:
            if line in lines:
                lines.move_to_end(line)
                missed.append(0)
            else:
                lines.popitem(False)  # evict the first
                lines[line] = None
                missed.append(1)
        return missed


def misses(lines: Integers, sets: Integers, ways: int) -> Mask:
    """For each use of a line, in order, whether it misses. `sets` says which set each line belongs to."""
    # Sets do not affect each other, so each is simulated alone. NumPy sorts narrow integers much faster.
    narrow = np.min_scalar_type(sets.max(initial=0))
    uses = np.argsort(sets.astype(narrow), kind="stable")
    # Using a set's latest line again is a hit that changes nothing.
    uses = uses[changes(lines[uses])]
    starts = np.flatnonzero(changes(sets[uses]))
    missed = np.zeros(len(lines), bool)
    for own in np.split(uses, starts[1:]):
        cache_set = CacheSet(min(ways, len(own)))  # more ways than uses would stay empty
        missed[own] = np.frombuffer(cache_set.misses(lines[own].tolist()), bool)
    return missed
