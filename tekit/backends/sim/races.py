"""Find data races: two tasks access one element, at least one writes it, and nothing puts them in order.

The tasks are the threads of a block between two barriers, the blocks of a launch, the steps of a parallel loop or the
lanes of a vector. Writes of one and the same value do not conflict, and nor do two atomic updates.

Each group of tasks gets a fresh range of ids, above all earlier ones. Shadow memory keeps, for each element, the
highest and the lowest task that has read it, and likewise written it, or updated it atomically:

    a block's 4 threads have ids 9 to 12       threads 0 and 2 read x: its readers run from 9 to 11
    thread 2 (id 11) writes x                  the lowest reader is another task, so this is a race
    or a barrier came first: ids 13 to 16      both readers are below 13, from an earlier epoch, so it is not
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tekit.backends.sim.faults import spelled
from tekit.backends.sim.lanes import LaneIndex, Lanes, LaneTruth, anywhere, at_lane
from tekit.backends.sim.memory import BufferMemory
from tekit.backends.sim.models import Integers
from tekit.backends.sim.records import AccessSite

_SITE_BITS = 22  # the low bits of a shadow word say which load or store it was, and the rest which task
_MOST_PENDING = 1 << 21  # lanes of reads
_READ, _WRITE, _ATOMIC = "reads", "writes", "atomically updates"
_PENDING_OVERHEAD = 32  # the memory that a pending read takes beside its lanes, in lanes


class RaceDetector:
    """Watches the tasks of one kernel or loop. `lanes[detector]` is a lane's group, and `lanes[task_key]` its task."""

    def __init__(
        self,
        memories: Iterable[BufferMemory],
        sites: Sequence[AccessSite],
        task_key: object,
        describe: Callable[[Lanes, int, int], str],
        remedy: str,
    ) -> None:
        self.sites = sites
        self.task_key = task_key
        self.describe = describe  # from the lanes, one of them, and a task of that lane's group
        self.remedy = remedy
        self.shadows = [ShadowMemory(self, memory) for memory in memories]
        self.group_size = 0
        self.first_ids: Integers = np.zeros(0, np.int64)  # of each group
        self.next_id = 1

    def fork(self, lanes: Lanes, group_size: int) -> None:
        """Each of `lanes` is about to become a group of tasks."""
        lanes[self] = lanes.numbers()
        self.group_size = group_size
        self.first_ids = np.zeros(lanes.count, np.int64)
        self.synchronize(np.arange(lanes.count))
        for shadow in self.shadows:
            shadow.memory.observers.append(shadow)

    def synchronize(self, groups: Integers) -> None:
        """Start a new epoch: nothing that these groups do from now on can race with what they have done."""
        self.first_ids[groups] = self.next_id + np.arange(len(groups)) * self.group_size
        self.next_id += len(groups) * self.group_size
        if len(groups) == len(self.first_ids):
            for shadow in self.shadows:
                shadow.clear()

    def join(self) -> None:
        """All the tasks have ended."""
        for shadow in self.shadows:
            shadow.memory.observers.remove(shadow)
            shadow.clear()


def _kind(site: AccessSite) -> str:
    return _ATOMIC if site.is_atomic else _WRITE if site.writes else _READ


class ShadowMemory:
    """Which of a detector's tasks have accessed each element of one memory."""

    def __init__(self, detector: RaceDetector, memory: BufferMemory) -> None:
        self.detector = detector
        self.memory = memory
        # For each kind of access: a row for each element's highest task, and one for its lowest. The
        # second row numbers a group's tasks backwards, so that both rows are kept up to date by `maximum`.
        self.words: dict[str, Integers] = {}
        self.clear()

    def clear(self) -> None:
        self.current: set[str] = set()  # those of `words` that may hold accesses of this epoch
        # Most reads are followed by a barrier before any write, so they are entered only when a write comes.
        self.pending: list[tuple[AccessSite, LaneIndex, LaneIndex, LaneIndex]] = []
        self.pending_lanes = 0

    def _tasks(self, lanes: Lanes) -> tuple[LaneIndex, LaneIndex]:
        """The first id of each lane's group, and its task's number in the group."""
        detector = self.detector
        return detector.first_ids[lanes[detector]], lanes[detector.task_key]

    def read(self, site: AccessSite, lanes: Lanes, address: LaneIndex) -> None:
        if site.is_atomic:  # its write stands for both halves
            return
        first_id, task = self._tasks(lanes)
        for kind in _WRITE, _ATOMIC:
            self._check(site, lanes, address, first_id, task, against=kind, where=True)
        self.pending.append((site, address, first_id, task))
        self.pending_lanes += lanes.count + _PENDING_OVERHEAD
        if self.pending_lanes > _MOST_PENDING:
            self._enter_pending()

    def write(self, site: AccessSite, lanes: Lanes, address: LaneIndex, changed: LaneTruth, lost: LaneTruth) -> None:
        first_id, task = self._tasks(lanes)
        self._enter_pending()
        self._check(site, lanes, address, first_id, task, against=_READ, where=True)
        self._check(site, lanes, address, first_id, task, against=_WRITE, where=changed)
        self._enter(site, address, first_id, task)
        if not site.is_atomic:
            self._check(site, lanes, address, first_id, task, against=_ATOMIC, where=True)
            # Lanes of this very store may conflict with each other.
            self._check(site, lanes, address, first_id, task, against=_WRITE, where=lost)

    def _enter_pending(self) -> None:
        for read in self.pending:
            self._enter(*read)
        self.pending = []
        self.pending_lanes = 0

    def _enter(self, site: AccessSite, address: LaneIndex, first_id: LaneIndex, task: LaneIndex) -> None:
        kind = _kind(site)
        words = self.words.get(kind)
        if words is None or words.shape[1] != len(self.memory.data):
            words = self.words[kind] = np.zeros((2, len(self.memory.data)), np.int64)
        self.current.add(kind)
        backwards = self.detector.group_size - 1 - task
        for row, number in zip(words, (task, backwards), strict=True):
            word = (first_id + number) << _SITE_BITS | site.number
            np.maximum.at(row, *np.broadcast_arrays(address, word))

    def _check(
        self,
        site: AccessSite,
        lanes: Lanes,
        address: LaneIndex,
        first_id: LaneIndex,
        task: LaneIndex,
        against: str,
        where: LaneTruth,
    ) -> None:
        """Report a conflicting access: one of this epoch, by another task of the same group."""
        if against not in self.current or not anywhere(where):
            return
        last = self.detector.group_size - 1
        for row, is_backwards in zip(self.words[against], (False, True), strict=True):
            word = row[address]
            number = (word >> _SITE_BITS) - first_id
            other = last - number if is_backwards else number
            conflicts = (other >= 0) & (other <= last) & (other != task) & where
            if anywhere(conflicts):
                lane = int(np.argmax(conflicts))
                earlier = self.detector.sites[at_lane(word, lane) % (1 << _SITE_BITS)]
                one = self.detector.describe(lanes, lane, at_lane(task, lane))
                another = self.detector.describe(lanes, lane, at_lane(other, lane))
                self._report(site, earlier, at_lane(address, lane), one, another)
                return

    def _report(self, site: AccessSite, earlier: AccessSite, address: int, one: str, other: str) -> None:
        faults = self.memory.faults
        name, element = site.buffer.name, self.memory.element(address)
        both_write = _kind(site) == _kind(earlier) == _WRITE
        conflict = "writes another value there" if both_write else f"{_kind(earlier)} it"
        cause = (
            f"a race: {one} {_kind(site)} {spelled(name, element)} while {other} {conflict} "
            f"(IR line {faults.lines[earlier.stmt][0]}), and nothing says which goes first."
        )
        faults.add("race", site.stmt, cause, self.detector.remedy, (one, other), name, element)
