"""What a tiling of a reduction costs, in closed form, so that hundreds can be compared without lowering one.

A block takes a tile of the results and a slice of the terms at a time, and a thread takes a part of that tile. Each
operand is read as a box at either level: the block's goes to shared memory, and the thread's to registers. Arithmetic
grows with a tile's volume, and loads only with its boxes. That ratio is the reuse.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tekit.auto.gpu import model
from tekit.auto.gpu.device import LANES
from tekit.auto.sizing import ceil_div
from tekit.backends.sim.cards import Card
from tekit.backends.sim.cost import LINE_BYTES, LOADS_IN_FLIGHT, SECTOR_BYTES, Launch, Work
from tekit.ir.builtins import WARP

MOST_UNROLLED = 16  # terms
_INDEXING = 4  # instructions that find and test one index into global memory


class Side(NamedTuple):
    """A block's tile along one axis: `threads` threads, each with `virtual` vthreads of `each` neighbours."""

    threads: int = 1
    each: int = 1
    virtual: int = 1

    @property
    def length(self) -> int:
        return self.threads * self.each * self.virtual


class Tiling(NamedTuple):
    sides: tuple[Side, ...]  # for each axis of the result
    depths: tuple[int, ...]  # of a slice, along each of the reduction's loops
    memory: str  # that threads read the operands from: "shared", "global" or "texture"

    @property
    def lengths(self) -> list[int]:
        """How many steps each loop takes for one tile and one slice."""
        return [*[side.length for side in self.sides], *self.depths]


class Term(NamedTuple):
    """A part of an index: a loop's counter, or its quotient or remainder by `radix`, times `coefficient`."""

    loop: int  # the result's axes come first, and then the reduction's loops
    coefficient: int
    radix: int = 0
    is_remainder: bool = False

    def reach(self, length: int) -> int:
        """How far the index moves in an aligned run of `length` steps."""
        if not self.radix:
            return self.coefficient * (length - 1)
        straddles = bool(self.radix % length)
        if self.is_remainder:
            return self.coefficient * ((self.radix if straddles else length) - 1)
        return self.coefficient * ((length - 1) // self.radix + (straddles and length % self.radix > 0))


class Access(NamedTuple):
    """How an operand is read, or the result written."""

    indices: tuple[tuple[Term, ...], ...]
    shape: tuple[int, ...]
    element_bytes: int
    along: int  # the dimension whose neighbours lie side by side in global memory
    can_cache: bool

    def box(self, lengths: Sequence[int]) -> list[int]:
        """What it reads while each loop takes this many steps."""
        box = []
        for terms, extent in zip(self.indices, self.shape, strict=True):
            side = 1
            for term in terms:
                side += term.reach(lengths[term.loop])
            box.append(min(side, extent))
        return box

    def dimension(self, loop: int) -> int | None:
        """The last dimension whose index moves with a loop."""
        return max((at for at, terms in enumerate(self.indices) for term in terms if term.loop == loop), default=None)

    def vector(self, tiling: Tiling) -> tuple[int, int]:
        """The dimension that a thread loads along, and how many lanes at once. A shared tile is turned to suit."""
        is_shared = self.can_cache and tiling.memory == "shared"
        for dimension in reversed(range(len(self.shape))) if is_shared else [self.along]:
            terms = self.indices[dimension]
            if terms and terms[0].loop < len(tiling.sides) and self._is_plain(terms):
                lanes = math.gcd(tiling.sides[terms[0].loop].each, LANES, 0 if is_shared else self.shape[dimension])
                if lanes > 1:
                    return dimension, lanes
        return (len(self.shape) - 1 if is_shared else self.along), 1

    @staticmethod
    def _is_plain(terms: Sequence[Term]) -> bool:
        """Whether an index is just one axis, whole or as its two digits."""
        return all(term.loop == terms[0].loop for term in terms) and min(term.coefficient for term in terms) == 1

    def sectors(self, box: Sequence[int]) -> float:
        """That a box of it covers in global memory. A row that is whole runs on into the next."""
        run, at = box[self.along], self.along
        while at > 0 and self.along == len(box) - 1 and box[at] == self.shape[at]:
            at -= 1
            run *= box[at]
        run_bytes = run * self.element_bytes
        return math.prod(box) / run * (run_bytes / SECTOR_BYTES + (0.875 if run_bytes % SECTOR_BYTES else 0))


@dataclass(frozen=True, slots=True)
class Nest:
    """All that the cost of tiling a reduction depends on."""

    extents: tuple[int, ...]  # of the result
    depths: tuple[int, ...]  # of the reduction's loops
    taps: tuple[int | None, ...]  # for each of those, the axis that it slides along, as `r` does in X[i + r]
    operands: tuple[Access, ...]
    result: Access
    instructions: tuple[tuple[str, int], ...]  # for one term, by kind

    def reusing_taps(self, tiling: Tiling) -> list[int]:
        """The reduction's loops along which a thread's neighbouring results read the same elements."""
        found, count = list[int](), 1
        for loop, axis in reversed(list(enumerate(self.taps))):
            if axis is not None and tiling.sides[axis].each > 1 and count * tiling.depths[loop] <= MOST_UNROLLED:
                found.insert(0, loop)
                count *= tiling.depths[loop]
        return found

    def held_taps(self, operand: Access, reusing: Sequence[int]) -> Sequence[int]:
        """The loops through which an operand's registers last: all of those that reuse, if its window slides."""
        axes = [self.taps[loop] for loop in reusing]
        return reusing if any(axis is not None and operand.dimension(axis) is not None for axis in axes) else ()

    def shared_bytes(self, tiling: Tiling) -> int:
        """A box that is turned on its way in has a vector's padding in each row."""
        lengths, total = tiling.lengths, 0
        for operand in self.operands:
            if operand.can_cache:
                box, (last, lanes) = operand.box(lengths), operand.vector(tiling)
                box[last] += lanes * (last != operand.along)
                total += math.prod(box) * operand.element_bytes
        return total

    def seconds(self, tiling: Tiling, card: Card) -> float:
        sides, rank = tiling.sides, len(self.extents)
        tile, own = [side.length for side in sides], [side.each for side in sides]
        blocks = math.prod(map(ceil_div, self.extents, tile))
        threads = math.prod([side.threads for side in sides])
        warps, results, terms = ceil_div(threads, WARP), math.prod(tile) // threads, math.prod(self.depths)
        slices, reusing = math.prod(map(ceil_div, self.depths, tiling.depths)), self.reusing_taps(tiling)
        warp = warp_shape(sides)
        virtual = [(axis, side.virtual) for axis, side in enumerate(sides) if side.virtual > 1]
        registers, shared = results * self.result.element_bytes, 0
        passes = lines = sectors = waits = 0.0  # of one block
        fetches = overhead = 0.0  # of one thread. The overhead is its loads, with their addresses.
        for operand in self.operands:
            held = [1] * len(self.depths)
            for loop in self.held_taps(operand, reusing):
                held[loop] = tiling.depths[loop]
            count = math.prod(operand.box(own + held))
            count *= math.prod([times for axis, times in virtual if operand.dimension(axis) is not None])
            registers += count * operand.element_bytes
            dimension, lanes = operand.vector(tiling)
            requests = count / lanes * terms / math.prod(held)
            rows, run, stride = _request(operand, dimension, sides, warp, rank)
            if operand.can_cache and tiling.memory == "shared":
                box = operand.box(tiling.lengths)
                elements = math.prod(box)
                shared += elements * operand.element_bytes
                width = rows * run * max(lanes, math.gcd(stride, WARP) if run > 1 else 1) * operand.element_bytes
                passes += warps * requests * ceil_div(width, LINE_BYTES) + slices * elements / WARP
                fetched = operand.sectors(box)
                lines += slices * max(elements / WARP, fetched / 3)
                sectors += slices * fetched
                fetches += elements / threads
                overhead += requests + slices * elements / threads * _INDEXING * sum(side > 1 for side in box)
            else:
                row_bytes = ((run - 1) * stride + lanes) * operand.element_bytes
                lines += warps * requests * rows * min(ceil_div(row_bytes, LINE_BYTES), run)
                fetched = operand.sectors(operand.box([*tile, *self.depths]))
                sectors += fetched
                overhead += requests * _INDEXING
                waits += min(requests, fetched * SECTOR_BYTES / LINE_BYTES) / LOADS_IN_FLIGHT
        dimension, lanes = self.result.vector(tiling._replace(memory="global"))
        rows, run, stride = _request(self.result, dimension, sides, warp, rank)
        stores = warps * results / lanes * rows
        row_bytes = ((run - 1) * stride + lanes) * self.result.element_bytes
        instructions: dict[str, float] = {kind: count * results * terms for kind, count in self.instructions}
        instructions["float32"] = instructions.get("float32", 0) + overhead
        work = Work(
            instructions={kind: count * warps * blocks for kind, count in instructions.items()},
            shared_passes=passes * blocks,
            lines=(lines + stores * ceil_div(row_bytes, LINE_BYTES)) * blocks,
            local_passes=3 * results * terms * warps * blocks,
            l2_bytes=(sectors + stores * ceil_div(row_bytes, SECTOR_BYTES)) * SECTOR_BYTES * blocks,
            memory_bytes=sum([math.prod(each.shape) * each.element_bytes for each in (*self.operands, self.result)]),
            waits=max(waits + slices * max(fetches / LOADS_IN_FLIGHT, shared > 0), 1) * blocks,
            barriers=2 * slices * blocks if shared else 0,
        )
        return model.seconds(card, Launch("", {"blockIdx.x": blocks, "threadIdx.x": threads}, shared, registers), work)


def warp_shape(sides: Sequence[Side]) -> list[int]:
    """How many of a warp's threads lie along each axis."""
    shape, left = [], WARP
    for side in reversed(sides):
        shape.append(min(side.threads, left))
        left = ceil_div(left, side.threads)
    return shape[::-1]


def _request(
    access: Access, dimension: int, sides: Sequence[Side], warp: Sequence[int], rank: int
) -> tuple[int, int, int]:
    """What a warp asks for at once: in how many rows, how many places in each, and how far apart those are."""
    rows = run = stride = 1
    for at, terms in enumerate(access.indices):
        for term in terms:
            if term.loop < rank and warp[term.loop] > 1:
                each = sides[term.loop].each
                count = min(term.reach(warp[term.loop] * each) // term.coefficient + 1, warp[term.loop])
                if at != dimension:
                    rows *= count
                elif count > run:
                    run, stride = count, term.coefficient * each
    return rows, run, stride
