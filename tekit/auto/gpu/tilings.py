"""Find good tilings of a reduction, by hill climbing on the closed form in `reuse.py`.

Each axis of the result has two coordinates: its threads, and its elements for each thread. A move takes one of them a
rung up or down its ladder, or trades a rung of one for a rung of another. The slice is then as deep as memory allows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from tekit.auto.gpu.device import LANES, SHARED_BYTES, Device
from tekit.auto.gpu.reuse import Nest, Side, Tiling
from tekit.auto.sizing import ceil_div, even_part
from tekit.ir.builtins import WARP

_MOST_EACH, _MOST_RESULTS = 8, 64  # of a thread: along one axis, and in all
_DEEPEST = 32
_MOST_TRIED = 160

Rungs = tuple[int, ...]  # for each axis, the rung of its threads and that of its count for each


def _is_innermost(nest: Nest, axis: int) -> bool:
    return all(extent == 1 for extent in nest.extents[axis + 1 :])


def _has_vectors(nest: Nest, axis: int) -> bool:
    """Whether a thread's neighbouring results along an axis are one vector, which meets a scalar of some operand."""
    is_broadcast = any(operand.dimension(axis) is None for operand in nest.operands)
    return is_broadcast and _is_innermost(nest, axis) and axis not in nest.taps


def side_for(nest: Nest, axis: int, threads: int, count: int) -> Side:
    """How a thread's `count` elements lie. Along the innermost axis, its neighbours' must not share their banks."""
    if threads == 1 or not _is_innermost(nest, axis):
        return Side(threads, count)
    if axis in nest.taps:  # overlapping windows cannot be loaded as aligned vectors, but an odd stride has no conflicts
        return Side(threads, count) if count % 2 else Side(threads, 1, count)
    each = math.gcd(count, LANES)
    return Side(threads, each, count // each)


def stepped_loop(nest: Nest) -> int:
    """The reduction's loop whose slices take what room the others leave."""
    return max(range(len(nest.depths)), key=lambda loop: (nest.taps[loop] is None, nest.depths[loop] > LANES, -loop))


def deepest(nest: Nest, sides: tuple[Side, ...]) -> tuple[int, ...]:
    """The deepest slice that fits in shared memory, if any does. Windows come first: they are reused most."""
    depths, last, room = [1] * len(nest.depths), stepped_loop(nest), _DEEPEST
    for loop in [*[each for each in reversed(range(len(nest.depths))) if each != last], last]:
        extent = nest.depths[loop]
        most = _DEEPEST if nest.taps[loop] is not None else room
        while most > 1:
            depth = depths[loop] = extent if extent <= most else _even_power(extent, most)
            if nest.shared_bytes(Tiling(sides, tuple(depths), "shared")) <= SHARED_BYTES:
                break
            depths[loop], most = 1, depth - 1
        if nest.taps[loop] is None:
            room //= depths[loop]
    return tuple(depths)


def _even_power(extent: int, most: int) -> int:
    """The largest power of two up to `most` whose last slice is not mostly empty."""
    powers = [1 << shift for shift in range(most.bit_length())]
    return max(depth for depth in powers if ceil_div(extent, depth) * depth <= 1.15 * extent)


@lru_cache(256)
def ranked_tilings(nest: Nest, device: Device, memory: str) -> list[tuple[float, Tiling]]:
    """The tilings that the climb came by, each with its seconds, the best first. None may fit in shared memory."""
    return _Climb(nest, device, memory).run()


class _Climb:
    def __init__(self, nest: Nest, device: Device, memory: str) -> None:
        self.nest, self.device, self.memory = nest, device, memory
        self.ladders = [self._ladders(axis) for axis in range(len(nest.extents))]
        self.tried: dict[tuple[Side, ...], tuple[float, Tiling]] = {}

    def _ladders(self, axis: int) -> list[list[Side]]:
        """An axis's sides, by the rung of their threads and then of their count: a power of two, or a divisor."""
        extent = self.nest.extents[axis]
        counts = [n for n in range(1, min(extent, _MOST_EACH) + 1) if n & (n - 1) == 0 or (extent % n == 0 and n > 4)]
        if extent >= WARP and _has_vectors(self.nest, axis):  # many devices only reach their peak on whole vectors
            counts = [LANES, 2 * LANES]
        return [
            [side_for(self.nest, axis, _threads(ceil_div(extent, count), 1 << rung), count) for count in counts]
            for rung in range(min(extent - 1, self.device.threads).bit_length() + 1)
        ]

    def run(self) -> list[tuple[float, Tiling]]:
        # Grow from one warp for as long as there is room: a few steps uphill often lie before a better tile.
        path = [self._one_warp()]
        while larger := [each for each in self._changed(path[-1], 1) if self._seconds(each) < math.inf]:
            path.append(min(larger, key=self._seconds))
            if self._seconds(path[-1]) > 1.5 * min(map(self._seconds, path)):
                break
        best = min(path, key=self._seconds)
        while better := next((each for each in self._trades(best) if self._seconds(each) < self._seconds(best)), None):
            best = better
        return sorted(each for each in self.tried.values() if each[0] < math.inf)

    def _one_warp(self) -> Rungs:
        """Half of it lies along the innermost axes, which is enough to coalesce. The climb places the rest."""
        rungs: list[int] = []
        left = min(WARP // 2, self.device.threads).bit_length() - 1
        for extent in reversed(self.nest.extents):
            shift = min((extent - 1).bit_length(), left)
            rungs, left = [shift, 0, *rungs], left - shift
        return tuple(rungs)

    def _changed(self, rungs: Rungs, by: int) -> Iterator[Rungs]:
        for at, rung in enumerate(rungs):
            axis, is_count = divmod(at, 2)
            if 0 <= rung + by < len(self.ladders[axis][0] if is_count else self.ladders[axis]):
                yield (*rungs[:at], rung + by, *rungs[at + 1 :])

    def _trades(self, rungs: Rungs) -> Iterator[Rungs]:
        for smaller in self._changed(rungs, -1):
            for each in smaller, *self._changed(smaller, 1):
                if len(self.tried) < _MOST_TRIED:
                    yield each

    def _seconds(self, rungs: Rungs) -> float:
        sides = tuple([ladders[rungs[2 * axis]][rungs[2 * axis + 1]] for axis, ladders in enumerate(self.ladders)])
        if sides not in self.tried:
            self.tried[sides] = self._judge(sides)
        return self.tried[sides][0]

    def _judge(self, sides: tuple[Side, ...]) -> tuple[float, Tiling]:
        nest, tiling = self.nest, Tiling(sides, self.nest.depths, self.memory)
        threads, tile = math.prod([side.threads for side in sides]), [side.length for side in sides]
        if threads > self.device.threads or math.prod(tile) > threads * _MOST_RESULTS:
            return math.inf, tiling
        if self.memory == "shared":
            tiling = Tiling(sides, deepest(nest, sides), "shared")
            if nest.shared_bytes(tiling) > SHARED_BYTES:
                return math.inf, tiling
        return nest.seconds(tiling, self.device.card), tiling


def _threads(pieces: int, most: int) -> int:
    """Fewer than `most` if that covers the pieces exactly, as 14 do 56."""
    even = even_part(pieces, most)
    return even if pieces % even == 0 else most
