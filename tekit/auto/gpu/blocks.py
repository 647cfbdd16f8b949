"""The shape of a fused kernel's block: its tile of the output, and how its threads lie.

A "row" is all that one point of the tiled axes needs: a softmax's row, a reduction's terms, a stencil's neighbourhood.

    long rows along memory        `across` x `down` threads share a row, and the block has `deep` such teams
    long rows side by side        `across` rows, each shared among `down` threads
    short rows                    threads take rows of their own
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tekit.auto.accesses import can_regroup, long_axes, stride
from tekit.auto.decisions import Decisions
from tekit.auto.gpu.device import THREADS, Device, power_of_two
from tekit.auto.gpu.regions import regions
from tekit.auto.gpu.threads import Threads
from tekit.auto.sizing import long_dimensions, size, trip_count, unclamped
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir import index
from tekit.ir.builtins import WARP
from tekit.ir.expr import Load

_HALF_WARP = WARP // 2  # as many neighbours fill a line of the cache, and the lanes of the library's long sums
_STEPS_FOR_EACH = 8  # thread; fewer would not be worth the barriers of merging the threads' results
_POWERS = [1 << shift for shift in range(13)]

Reads = Mapping[ComputeOp, Sequence[Load]]  # of each stage of a kernel, the output first


@dataclass(frozen=True, slots=True)
class Block:
    tile: Mapping[int, int]  # the side along each axis of the output that is cut
    across: int
    down: int = 1
    deep: int = 1
    shares_rows: bool = False

    def threads(self, letters: str = "xyz") -> Threads:
        counts = {"x": self.across, "y": self.down, "z": self.deep}
        return {f"threadIdx.{letter}": counts[letter] for letter in letters if counts[letter] > 1}


class Rows:
    """What the reads of a kernel say about its block. `axes` are those of the output that may be cut."""

    def __init__(self, reads: Reads, axes: Sequence[int], overlapping: Collection[int], device: Device) -> None:
        output = next(iter(reads))
        self.reads, self.output, self.device = reads, output, device
        self.extents = {axis: size([output.shape[axis]]) for axis in axes}
        self.count = math.prod(self.extents.values())
        self.overlapping = [axis for axis in axes if axis in overlapping or _overlaps(reads[output], output, axis)]
        self.transposed = [axis for axis in _transposed_order(reads[output], output) if axis in axes]

    def decide(self, decisions: Decisions) -> Block:
        row = regions(self.reads, dict.fromkeys(self.extents, 1))
        outside = [op for op in row if op is self.output or isinstance(op, Tensor)]
        widest = max(outside, key=lambda op: (size(row[op]) > 1, size(op.shape)))
        length, most = size(row[widest]), self.device.threads
        side_by_side = any(size([row[widest][at]]) == 1 for at in long_dimensions(widest.shape)[-1:])
        team = 1
        if any(trip_count(op.reduce_axis) > 1 and can_regroup(op) for op in self.reads):
            teams = [count for count in _POWERS if count <= most]
            team = decisions.pick("reducing_threads", self._teams(length, side_by_side), teams)
        if team == 1:
            points = (
                [4 * THREADS, THREADS] if self.overlapping or self.transposed else [THREADS // 2, THREADS, 2 * WARP]
            )
            if length >= WARP and not side_by_side and not self.overlapping:
                points = [WARP, WARP // 4, 1]  # no thread may help with another's row, but all help to fetch them
            tile = self._tile(decisions.pick("tile", self._distinct(points), _POWERS))
            elements = size(tile.get(at, extent) for at, extent in enumerate(self.output.shape))
            count = self.device.threads_for(max(elements, min(math.prod(tile.values()) * length, 2 * WARP)))
            # With a warp for each of the tile's rows, no thread has to divide to find its place.
            is_square = (self.overlapping or self.transposed) and count % WARP == 0
            return Block(tile, WARP, count // WARP) if is_square else Block(tile, count)
        fitting = most // team
        likely = fitting if side_by_side else min(fitting, max(2 * WARP // team, 1))
        tile = self._tile(decisions.pick("tile", [likely], [count for count in _POWERS if count <= fitting]))
        rows = min(math.prod(tile.values()), fitting)
        if side_by_side:
            return Block(tile, rows, team, shares_rows=True)
        return Block(tile, min(team, _HALF_WARP), max(team // _HALF_WARP, 1), min(rows, 2 * WARP), shares_rows=True)

    def _teams(self, length: int, side_by_side: bool) -> list[int]:
        """How many threads might share a row: enough to fill the GPU, and few enough to have some steps each."""
        most, card = power_of_two(self.device.threads), self.device.card
        if length < WARP or (self.overlapping and self.count >= card.units * THREADS):
            return [1]
        if side_by_side:
            team = min(most // power_of_two(min(self.count, _HALF_WARP)), power_of_two(length / 4))
            return (
                [1, max(team // 4, 1)]
                if self.count >= card.units * card.warps * WARP
                else [max(team, 1), max(team // 4, 1)]
            )
        team = min(max(power_of_two(length / _STEPS_FOR_EACH), _HALF_WARP), most)
        return [team, max(team // 4, min(_HALF_WARP, most)), *([1] if length <= 4 * WARP else [])]

    def _distinct(self, points: Sequence[int]) -> list[int]:
        """Without the counts that only repeat a tile."""
        return list({tuple(self._tile(count).values()): count for count in reversed(points)}.values())[::-1]

    def _tile(self, points: int) -> dict[int, int]:
        """About `points` points, in runs that coalesce for the writes and the reads, and as square as overlap asks."""
        sides, written = dict.fromkeys(self.extents, 1), list(self.extents)[::-1]

        def grow(order: Sequence[int], run: int, evenly: bool = False) -> None:
            """Double sides until `run` elements follow each other in this order."""
            while short := [axis for axis in order if sides[axis] < self.extents[axis]]:
                unbroken = order[: order.index(short[0]) + 1]
                if math.prod(map(sides.__getitem__, unbroken)) >= run or math.prod(sides.values()) > 0.75 * points:
                    return
                axis = min(short, key=sides.__getitem__) if evenly else short[0]
                sides[axis] = min(2 * sides[axis], self.extents[axis])

        run = min(WARP, power_of_two(math.sqrt(points))) if self.transposed else WARP
        grow(written, run)
        grow(self.transposed, run)
        grow(self.overlapping[::-1], points, evenly=True)
        grow(written, points)
        return sides


def _overlaps(reads: Sequence[Load], op: ComputeOp, axis: int) -> bool:
    """Whether neighbours along an axis read some of the same elements, and some others."""
    var, shifts = op.axis[axis].var, dict[tuple[Tensor, int], int]()
    for read in reads:
        for dimension, at in enumerate(read.args):
            if var in at.free:
                terms, shift = index.terms_of(unclamped(at))
                if abs(shifts.setdefault((read.source, dimension), shift) - shift) >= max(abs(terms.get(var, 1)), 1):
                    return True
    return False


def _transposed_order(reads: Sequence[Load], op: ComputeOp) -> list[int]:
    """The axes in the order of a read's memory, if that is not the order in which they are written."""
    axes = [op.axis.index(axis) for axis in long_axes(op.axis)]
    for read in reads:
        strides = {axis: abs(step) for axis in axes if (step := stride(read, op.axis[axis].var))}
        if axes and strides.get(axes[-1], 0) > 2 and min(strides.values()) == 1:
            return sorted(strides, key=strides.__getitem__)
    return []
