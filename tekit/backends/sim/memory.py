"""A buffer's memory while the program runs. Every load and store passes through here, to be checked and recorded."""

from __future__ import annotations

from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.faults import FaultLog, Halt, spelled
from tekit.backends.sim.lanes import LaneIndex, Lanes, LaneTruth, LaneValue, at_lane
from tekit.backends.sim.models import Integers, Mask
from tekit.backends.sim.records import AccessSite, Recorder
from tekit.ir.stmt import Buffer, Stmt
from tekit.runtime import nd
from tekit.runtime.sizes import Sizes, elements_of, shape_of, value_of


class AccessObserver(Protocol):
    """What is told of each access to a memory, as a race detector's shadow memory is."""

    def read(self, site: AccessSite, lanes: Lanes, address: LaneIndex) -> None: ...

    def write(self, site: AccessSite, lanes: Lanes, address: LaneIndex, changed: LaneTruth, lost: LaneTruth) -> None:
        """`changed` where the element held another value before, and `lost` where another lane's value won."""


class BufferMemory:
    """All the copies of a buffer that are alive, end to end. `lanes[memory]` is where each lane's copy starts."""

    def __init__(self, buffer: Buffer, sizes: Sizes, faults: FaultLog, recorder: Recorder | None) -> None:
        self.buffer = buffer
        self.faults = faults
        self.recorder = recorder
        self.shape = shape_of(buffer, sizes)
        self.size = elements_of(buffer, sizes)
        self.strides = [value_of(step, sizes) for step in buffer.steps]
        self.copies = 1
        self.data: NDArray[Any] = np.empty(0, buffer.dtype)
        self.checks_reads = True  # for elements that nothing has written
        self.written: Mask | None = None  # None if reads are not checked
        self.is_region = False  # it holds only a part of its tensor at a time
        self.holds: Integers | None = None  # for a region: which element of the whole tensor each place now holds
        self.observers: list[AccessObserver] = []  # one for each running kernel or loop that might race in it

    def allocate(self, copies: int) -> None:
        count = max(self.size, 1) * copies
        remedy = "Make it smaller with compute_at, or use fewer threads."
        nd.check_allocation(count * self.data.itemsize, f"simulating `{self.buffer.name}`", remedy)
        self.copies = copies
        self.data = np.zeros(count, self.buffer.dtype)
        self.written = np.zeros(count, bool) if self.checks_reads else None
        self.holds = np.full(count, -1) if self.is_region else None

    def element(self, address: int) -> tuple[int, ...]:
        """The indices of an address, in whichever copy it lies."""
        indices = []
        offset = address % max(self.size, 1)
        for stride in self.strides:
            at, offset = divmod(offset, max(stride, 1))
            indices.append(at)
        return tuple(indices)

    def address(self, lanes: Lanes, offset: LaneIndex) -> LaneIndex:
        return offset + lanes[self] if self.copies > 1 else offset

    def note_read(self, site: AccessSite, lanes: Lanes, offset: LaneIndex, must_be_written: bool = True) -> LaneIndex:
        """Do all that a load does but fetch the value, and return its address."""
        address = offset + lanes[self] if self.copies > 1 else offset  # `self.address`, inlined for speed
        for observer in self.observers:
            observer.read(site, lanes, address)
        if self.written is not None and must_be_written:
            written = self.written[address]
            if not (written.all() if type(written) is np.ndarray else written):
                self._report_unwritten(site, lanes, address, int(np.argmin(written)))
        if self.recorder:
            self.recorder.add(site, lanes, offset, offset if self.holds is None else self.holds[address])
        return address

    def store(
        self, site: AccessSite, lanes: Lanes, offset: LaneIndex, value: LaneValue, element: LaneIndex | None = None
    ) -> None:
        """Write `value`. For a region, `element` is its place in the whole tensor."""
        address = self.address(lanes, offset)
        if type(value) is np.ndarray:
            address = lanes.spread(address)
        if self.observers:
            changed = differ(self.data[address], value)
            self.data[address] = value
            lost = differ(self.data[address], value)
            for observer in self.observers:
                observer.write(site, lanes, address, changed, lost)
        else:
            self.data[address] = value
        self._wrote(site, lanes, offset, address, element)

    def note_write(self, site: AccessSite, lanes: Lanes, offset: LaneIndex, element: LaneIndex | None = None) -> None:
        """Do all that a store does, for values that were put in `data` some other way."""
        address = self.address(lanes, offset)
        for observer in self.observers:
            observer.write(site, lanes, address, changed=True, lost=True)
        self._wrote(site, lanes, offset, address, element)

    def _wrote(
        self, site: AccessSite, lanes: Lanes, offset: LaneIndex, address: LaneIndex, element: LaneIndex | None
    ) -> None:
        if self.written is not None:
            self.written[address] = True
        if self.recorder:
            if self.holds is not None and element is not None:
                places = lanes.spread(address) if type(element) is np.ndarray else address
                self.holds[places] = element
            self.recorder.add(site, lanes, offset, offset if self.holds is None else self.holds[address])

    def report_out_of_range(self, stmt: Stmt, lanes: Lanes, lane: int, element: tuple[int, ...]) -> NoReturn:
        who, name = self.faults.who(lanes, lane), self.buffer.name
        cause = f"{who[0] if who else 'the program'} reaches {spelled(name, element)}"
        cause += f", which is out of range: its shape is {self.shape}."
        self.faults.add("out of range", stmt, cause, "Guard the access.", who, name, element)
        raise Halt

    def _report_unwritten(self, site: AccessSite, lanes: Lanes, address: LaneIndex, lane: int) -> None:
        who = self.faults.who(lanes, lane)
        name, element = self.buffer.name, self.element(at_lane(address, lane))
        cause = f"{who[0] if who else 'the program'} reads {spelled(name, element)}, which nothing has written."
        remedy = "Write each element before it is read: new memory, and an output, start as rubbish."
        self.faults.add("unwritten read", site.stmt, cause, remedy, who, name, element)


def differ(a: LaneValue, b: LaneValue) -> LaneTruth:
    """Where two values are not the same. One NaN is the same as another."""
    either_is_a_number = (a == a) | (b == b)
    different: LaneTruth = (a != b) & either_is_a_number
    return different
