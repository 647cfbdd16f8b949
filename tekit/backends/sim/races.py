"""Find races: two rivals touch one element, one of them writes, and nothing puts them in order.

Rivals are the threads of a block between two barriers, the blocks of a launch, the steps of a parallel loop or the
lanes of a vector. Writes of one and the same value do not race with each other.

Each group of rivals is given a fresh range of numbers, above all earlier ones. An element remembers the highest and
the lowest number that has read it, and written it. So old marks lapse by themselves, and if any rival but the one
now running has been there, one of the two marks shows it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tekit.backends.sim.faults import spelled
from tekit.backends.sim.lanes import Lanes, anywhere, at_lane
from tekit.backends.sim.memory import Memory, Site

_SITE_BITS = 22  # a mark also holds the load or store that made it
_MOST_PENDING = 1 << 21


class Contest:
    """The rivalry that one kernel or loop sets up. `lanes[contest]` is a lane's group, and `lanes[rival]` who it is."""

    def __init__(
        self,
        memories: Iterable[Memory],
        sites: Sequence[Site],
        rival: object,
        name: Callable[[Lanes, int, int], str],
        remedy: str,
    ) -> None:
        self.sites, self.rival, self.name, self.remedy = sites, rival, name, remedy
        self.shadows = [Shadow(self, memory) for memory in memories]
        self.width = 0  # rivals in a group
        self.firsts: Any = None  # where each group's numbers start
        self.unused = 1

    def open(self, lanes: Lanes, width: int) -> None:
        """Each of `lanes` is about to become a group of `width` rivals."""
        lanes[self] = lanes.numbers()
        self.width, self.firsts = width, np.zeros(lanes.count, np.int64)
        self.separate(np.arange(lanes.count))
        for shadow in self.shadows:
            shadow.memory.shadows.append(shadow)

    def separate(self, groups: Any) -> None:
        """Nothing that these groups do from now on can race with what they have done."""
        self.firsts[groups] = self.unused + np.arange(len(groups)) * self.width
        self.unused += len(groups) * self.width
        if len(groups) == len(self.firsts):
            for shadow in self.shadows:
                shadow.forget()

    def close(self) -> None:
        for shadow in self.shadows:
            shadow.memory.shadows.remove(shadow)
            shadow.forget()


class Shadow:
    """Who has touched each element of one memory, in one contest."""

    def __init__(self, contest: Contest, memory: Memory) -> None:
        self.contest, self.memory = contest, memory
        self.marks: dict[bool, Any] = {}  # for reads and for writes: the two marks of each element
        self.forget()

    def forget(self) -> None:
        self.live: set[bool] = set()
        # Most reads are followed by a barrier before any write, so they are marked only when a write comes.
        self.pending: list[tuple[Site, Any, Any, Any]] = []
        self.pending_lanes = 0

    def _who(self, lanes: Lanes) -> tuple[Any, Any]:
        return self.contest.firsts[lanes[self.contest]], lanes[self.contest.rival]

    def read(self, site: Site, lanes: Lanes, address: Any) -> None:
        first, rival = self._who(lanes)
        self._check(site, lanes, address, first, rival, against_writes=True, where=True)
        self.pending.append((site, address, first, rival))
        self.pending_lanes += lanes.count + 32
        if self.pending_lanes > _MOST_PENDING:
            self._flush()

    def write(self, site: Site, lanes: Lanes, address: Any, changed: Any, lost: Any) -> None:
        """`changed` where the element held another value before, and `lost` where another lane's value won."""
        first, rival = self._who(lanes)
        self._flush()
        self._check(site, lanes, address, first, rival, against_writes=False, where=True)
        self._check(site, lanes, address, first, rival, against_writes=True, where=changed)
        self._mark(site, address, first, rival)
        self._check(site, lanes, address, first, rival, against_writes=True, where=lost)

    def _flush(self) -> None:
        for entry in self.pending:
            self._mark(*entry)
        self.pending, self.pending_lanes = [], 0

    def _mark(self, site: Site, address: Any, first: Any, rival: Any) -> None:
        marks = self.marks.get(site.writes)
        if marks is None or marks.shape[1] != len(self.memory.data):
            marks = self.marks[site.writes] = np.zeros((2, len(self.memory.data)), np.int64)
        self.live.add(site.writes)
        for row, number in zip(marks, (first + rival, first + (self.contest.width - 1) - rival), strict=True):
            np.maximum.at(row, *np.broadcast_arrays(address, number << _SITE_BITS | site.number))

    def _check(
        self, site: Site, lanes: Lanes, address: Any, first: Any, rival: Any, against_writes: bool, where: Any
    ) -> None:
        if against_writes not in self.live or not anywhere(where):
            return
        last = self.contest.width - 1
        for row, is_highest in zip(self.marks[against_writes], (True, False), strict=True):
            mark = row[address]
            number = (mark >> _SITE_BITS) - first
            other = number if is_highest else last - number
            clash = (other >= 0) & (other <= last) & (other != rival) & where
            if anywhere(clash):
                lane = int(np.argmax(clash))
                earlier = self.contest.sites[at_lane(mark, lane) % (1 << _SITE_BITS)]
                pair = [self.contest.name(lanes, lane, at_lane(each, lane)) for each in (rival, other)]
                self._report(site, earlier, at_lane(address, lane), *pair)
                return

    def _report(self, site: Site, earlier: Site, address: int, one: str, other: str) -> None:
        findings, name, element = self.memory.findings, site.buffer.name, self.memory.element(address)
        deed = "reads it" if not earlier.writes else "writes another value there" if site.writes else "writes it"
        cause = (
            f"a race: {one} {'writes' if site.writes else 'reads'} {spelled(name, element)} while {other} {deed} "
            f"(IR line {findings.lines[earlier.stmt][0]}), and nothing says which goes first."
        )
        findings.add("race", site.stmt, cause, self.contest.remedy, (one, other), name, element)
