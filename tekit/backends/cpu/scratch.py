"""Memory for the temporaries that are too large for the stack.

A temporary shares the slot of the one that it reuses. All slots lie in one arena, which is kept from call to
call, since asking the system for fresh pages can cost more than the work done in them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.ir.dtypes import size_of
from tekit.ir.stmt import Buffer
from tekit.runtime import nd
from tekit.runtime.sizes import Sizes, elements_of

Arena = NDArray[np.uint8]

_APART = 128  # bytes: two cache lines, as some processors fetch them in pairs
_MOST_KEPT = 1 << 29


class Slot(NamedTuple):
    number: int
    is_private: bool  # each worker of a parallel loop has its own
    buffers: list[Buffer]


class ArenaSlots:
    """Which slot each temporary has."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self._slots: dict[tuple[Buffer | None, bool], Slot] = {}

    def slot_of(self, buffer: Buffer, reuses: Buffer | None, is_private: bool) -> Slot:
        """The slot of the buffer that this one `reuses`, or else a new one."""
        if (buffer, is_private) not in self._slots:
            slot = self._slots.get((reuses, is_private))
            if slot is None:
                self.slots.append(slot := Slot(len(self.slots), is_private, []))
            slot.buffers.append(buffer)
            self._slots[buffer, is_private] = slot
        return self._slots[buffer, is_private]

    def layout(self, sizes: Sizes, workers: int) -> tuple[NDArray[np.int64], int]:
        """A table of the distance between workers' slots and then each slot's offset; and the bytes in all."""
        offsets, ends = [0] * len(self.slots), {False: 0, True: 0}
        for slot in sorted(self.slots, key=lambda slot: slot.is_private):
            size = max(elements_of(buffer, sizes) * size_of(buffer.dtype) for buffer in slot.buffers)
            offsets[slot.number] = ends[False] + ends[True]
            ends[slot.is_private] += -(-size // _APART) * _APART + _APART
        total = ends[False] + ends[True] * workers
        nd.check_allocation(total, "the temporaries of this call", "Inline stages, or attach them with compute_at.")
        return np.array([ends[True], *offsets], np.int64), total


_arenas: list[Arena] = []  # not in use now; there are as many as calls have run at once


def borrow(size: int) -> Arena:
    """An arena of at least `size` bytes, for one call."""
    try:
        arena = _arenas.pop()
    except IndexError:
        arena = nd.aligned((size,), np.uint8)
    if arena.size < size:
        arena = nd.aligned((size,), np.uint8)
    return arena


def give_back(arena: Arena) -> None:
    if arena.size <= _MOST_KEPT:
        _arenas.append(arena)
