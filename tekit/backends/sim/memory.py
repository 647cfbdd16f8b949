"""A buffer's memory while the program runs. Every load and store passes through here, to be checked and recorded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tekit.backends import nd
from tekit.backends.sim.faults import Findings, spelled
from tekit.backends.sim.lanes import Lanes, at_lane
from tekit.backends.sizes import elements_of, shape_of, value_of
from tekit.ir.expr import Var
from tekit.ir.stmt import Buffer, Stmt

if TYPE_CHECKING:
    from tekit.backends.sim.races import Shadow
    from tekit.backends.sim.records import Recorder


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """One load or store in the program's text."""

    number: int
    buffer: Buffer
    stmt: Stmt
    writes: bool


class Memory:
    """All the copies of a buffer that are alive, end to end. `lanes[memory]` is where each lane's copy starts."""

    def __init__(self, buffer: Buffer, sizes: Mapping[Var, Any], findings: Findings, recorder: Recorder | None) -> None:
        self.buffer, self.findings, self.recorder = buffer, findings, recorder
        self.shape, self.size = shape_of(buffer, sizes), elements_of(buffer, sizes)
        self.strides = [value_of(step, sizes) for step in buffer.steps]
        self.copies = 1
        self.data: Any = None
        self.written: Any = None  # which elements are; None if that need not or cannot be checked
        self.checked = True
        self.holds: Any = None  # for a box: which element of the whole tensor each place now holds
        self.is_box = False
        self.shadows: list[Shadow] = []  # one for each running kernel or loop that might race in it

    def allocate(self, copies: int) -> None:
        count = max(self.size, 1) * copies
        remedy = "Make it smaller with compute_at, or use fewer threads."
        nd.check_allocation(count * np.dtype(self.buffer.dtype).itemsize, f"simulating `{self.buffer.name}`", remedy)
        self.copies, self.data = copies, np.zeros(count, self.buffer.dtype)
        self.written = np.zeros(count, bool) if self.checked else None
        self.holds = np.full(count, -1) if self.is_box else None

    def element(self, address: int) -> tuple[int, ...]:
        """The indices of an address, in whichever copy it lies."""
        indices, offset = [], address % max(self.size, 1)
        for stride in self.strides:
            at, offset = divmod(offset, max(stride, 1))
            indices.append(at)
        return tuple(indices)

    def address(self, lanes: Lanes, offset: Any) -> Any:
        return offset + lanes[self] if self.copies > 1 else offset

    def note_read(self, site: Site, lanes: Lanes, offset: Any, must_be_written: bool = True) -> Any:
        """Do all that a load does but fetch the value, and return its address."""
        address = offset + lanes[self] if self.copies > 1 else offset
        for shadow in self.shadows:
            shadow.read(site, lanes, address)
        if self.written is not None and must_be_written:
            written = self.written[address]
            if not (written.all() if type(written) is np.ndarray else written):
                self._unwritten(site, lanes, address, int(np.argmin(written)))
        if self.recorder:
            self.recorder.add(site, lanes, offset, offset if self.holds is None else self.holds[address])
        return address

    def store(self, site: Site, lanes: Lanes, offset: Any, value: Any, element: Any = None) -> None:
        address = self.address(lanes, offset)
        if type(value) is np.ndarray:
            address = lanes.spread(address)
        old = self.data[address] if self.shadows else None
        self.data[address] = value
        lost = differ(self.data[address], value) if self.shadows else None
        for shadow in self.shadows:
            shadow.write(site, lanes, address, differ(old, value), lost)
        self._wrote(site, lanes, offset, address, element)

    def note_write(self, site: Site, lanes: Lanes, offset: Any, element: Any = None) -> None:
        """Do all that a store does, for values that were put in `data` some other way."""
        address = self.address(lanes, offset)
        for shadow in self.shadows:
            shadow.write(site, lanes, address, True, True)
        self._wrote(site, lanes, offset, address, element)

    def _wrote(self, site: Site, lanes: Lanes, offset: Any, address: Any, element: Any) -> None:
        if self.written is not None:
            self.written[address] = True
        if self.recorder:
            if self.holds is not None and element is not None:
                self.holds[lanes.spread(address) if type(element) is np.ndarray else address] = element
            self.recorder.add(site, lanes, offset, offset if self.holds is None else self.holds[address])

    def _unwritten(self, site: Site, lanes: Lanes, address: Any, lane: int) -> None:
        who, name, element = self.findings.who(lanes, lane), self.buffer.name, self.element(at_lane(address, lane))
        cause = f"{who[0] if who else 'the program'} reads {spelled(name, element)}, which nothing has written."
        remedy = "Write each element before it is read: new memory, and an output, start as rubbish."
        self.findings.add("unwritten read", site.stmt, cause, remedy, who, name, element)


def differ(a: Any, b: Any) -> Any:
    """Where two values are not the same. One NaN is the same as another."""
    return (a != b) & ((a == a) | (b == b))
