"""Keep a cache's contents true across the steps that a sample leaves out.

    steps 0, 40 and 99 of `k` ran:      A[0]      (A[16], A[32])      A[40]      (A[48] ... A[96])      A[99]

The lines in brackets are made by moving a neighbouring step's accesses along the loop. They evict what the real steps
would have evicted, and bring in what those would have left behind, but they are not counted.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tekit.backends.sim.models import Integers, changes, firsts, pairs
from tekit.backends.sim.records import AccessSite, Gap
from tekit.backends.sim.sampling import offsets_along
from tekit.runtime.sizes import Sizes, elements_of

_MOST_STEPS = 1 << 16  # of a gap: earlier ones leave nothing in the cache


class Stream(NamedTuple):
    """Accesses, in order."""

    time: Integers
    site: Integers
    offset: Integers

    def take(self, rows: Integers | slice) -> Stream:
        return Stream(*[column[rows] for column in self])


def _joined(streams: Sequence[Stream]) -> Stream:
    return Stream(*map(np.concatenate, zip(*streams, strict=True)))


@dataclass(frozen=True, slots=True)
class GapFiller:
    sites: Sequence[AccessSite]
    sizes: Sizes
    line_of: Callable[[Integers, Integers], Integers]  # from sites and offsets
    line_elements: Callable[[AccessSite], int]
    capacity: int  # lines

    def filled(self, real: Stream, gaps: Sequence[Gap]) -> tuple[Stream, Integers]:
        """All the accesses, and for each which of `real` it is: -1 for those that were made up."""
        made: dict[int, Stream] = {}  # by time
        times = sorted({gap.time for gap in gaps})
        for gap in sorted(gaps, key=lambda gap: gap.stop - gap.start):  # a step takes in the gaps of its inner loops
            ran = real.take(slice(*np.searchsorted(real.time, [gap.start, gap.stop])))
            if len(ran.time):
                within = times[bisect_right(times, gap.start) : bisect_left(times, gap.stop)]
                inner = [made[time] for time in within if time in made]
                made[gap.time] = self._moved(self._last_uses(_joined([*inner, ran])), gap)
        both = _joined([*made.values(), real])
        order = np.argsort(both.time, kind="stable")
        return both.take(order), np.maximum(order - (len(both.time) - len(real.time)), -1)

    def _last_uses(self, stream: Stream) -> Stream:
        """Only each site's last use of a line decides what the cache holds afterwards."""
        keys = pairs(stream.site, self.line_of(stream.site, stream.offset))
        kept = stream.take(firsts(keys[::-1])[::-1].nonzero()[0])
        return kept.take(np.argsort(kept.time, kind="stable"))

    def _moved(self, step: Stream, gap: Gap) -> Stream:
        skipped = np.array(gap.skipped[-_MOST_STEPS:])
        enough = 2 * self.capacity  # lines of one site: these evict any earlier ones
        copies = []
        for number in np.unique(step.site).tolist():
            site, own = self.sites[number], (step.site == number).nonzero()[0][-enough:]
            places = offsets_along(site.offset, gap.loop.var, np.append(skipped, gap.step), self.sizes)
            shifts = places[:-1] - places[-1]
            moves = changes(shifts[::-1] // self.line_elements(site))[::-1].nonzero()[0][-enough // len(own) :]
            offsets = np.clip(shifts[moves, None] + step.offset[own], 0, elements_of(site.buffer, self.sizes) - 1)
            turns = moves[:, None] * len(step.site) + own
            copies.append(Stream(turns.ravel(), np.full(turns.size, number), offsets.ravel()))
        made = _joined(copies)
        made = made.take(np.argsort(made.time))
        return made._replace(time=np.full(len(made.time), gap.time))
