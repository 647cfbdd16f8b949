"""A reduction whose results share their operands, as those of a product or a sliding window do, as a tiled kernel.

for each slice of the terms:
    the block fetches a box of each operand into shared memory
    for each term of the slice:
        a thread loads its boxes into registers, and updates its part of the tile
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tekit.auto.contractions import Contraction, Operand, split_into_digits
from tekit.auto.cpu.loops import fused, put_in_order
from tekit.auto.decisions import Decisions, because
from tekit.auto.gpu.device import LANES, SHARED_BYTES, Device
from tekit.auto.gpu.model import BANKS, bank_passes
from tekit.auto.gpu.operands import arrays, nest_of
from tekit.auto.gpu.reuse import MOST_UNROLLED, Access, Tiling
from tekit.auto.gpu.threads import elementwise, is_multiple
from tekit.auto.gpu.tiles import Tiled, tile, write_out
from tekit.auto.gpu.tilings import deepest, ranked_tilings, side_for, stepped_loop
from tekit.backends.sim.cost import SECTOR_BYTES
from tekit.dsl.axes import IterVar
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Tensor
from tekit.ir.builtins import WARP

_CLOSE = 1.2  # a tiling that the closed form puts within this factor of the best is worth a trial
_TRIED, _OFFERED = 2, 8  # tilings
_COUNTS = range(1, 33)


class Product:
    def __init__(self, s: Schedule, contraction: Contraction, last: Stage, device: Device) -> None:
        self.s, self.contraction, self.last, self.device = s, contraction, last, device
        self.operands, self.nest = arrays(contraction), nest_of(s, contraction)

    def decide(self, decisions: Decisions) -> Tiling:
        """Take one of the best tilings. Each of its numbers is then a knob too."""
        nest = self.nest
        ranked = {"global": ranked_tilings(nest, self.device, "global")}
        memories = ["texture"] if self._suits_textures() else []
        if any(operand.can_cache for operand in nest.operands):
            memories.append("shared")
            ranked["shared"] = ranked_tilings(nest, self.device, "shared")
        times = {memory: found[0][0] for memory, found in ranked.items() if found}
        close = [each for each in ("shared", "global") if times.get(each, math.inf) <= _CLOSE * min(times.values())]
        # The estimate gives each block all of the L1 cache. A product's blocks would crowd each other out of it.
        memory = decisions.pick(
            "memory", close[:1] if self.contraction.orientations() else close, [*memories, "global"]
        )
        found = (ranked.get(memory) or ranked["global"])[:_OFFERED]
        likely = [number for number, (time, _) in enumerate(found[:_TRIED]) if time <= _CLOSE * found[0][0]]
        guess = found[decisions.pick("tiling", likely, range(len(found)))][1]
        sides = list(guess.sides)
        for at, (axis, side) in enumerate(zip(self.contraction.op.axis, guess.sides, strict=True)):
            count = decisions.pick(f"{axis.name}_per_thread", [side.each * side.virtual], _COUNTS[:8])
            sides[at] = side_for(nest, at, decisions.pick(f"{axis.name}_threads", [side.threads], _COUNTS), count)
        depths = list(nest.depths)
        if memory == "shared":
            depths, loop = list(deepest(nest, tuple(sides))), stepped_loop(nest)
            depths[loop] = decisions.pick("step", [depths[loop]], _COUNTS)
        return Tiling(tuple(sides), tuple(depths), memory)

    def _suits_textures(self) -> bool:
        tensors = [operand.tensor for operand in self.operands]
        are_texels = [
            each.ndim > 1 and each.shape[-1:] == [4] and each.dtype in ("float16", "float32") for each in tensors
        ]
        return bool(tensors) and all(are_texels) and len(set(tensors)) == len(tensors)

    def apply(self, tiling: Tiling) -> None:
        s, op = self.s, self.contraction.op
        pairs = list(zip(self.operands, self.nest.operands, strict=True))
        if tiling.memory == "texture":
            self._copy_to_textures()
            pairs = []
        # The caches come first, so that the stage which `tile` makes to hold the sums reads them too. They are made
        # from the right, so that the reads which are left keep their numbers.
        cached = [(access, *self._caches(each, access, tiling)) for each, access in reversed(pairs) if access.can_cache]
        kernel = tile(s, s[op], self.last, dict(enumerate(tiling.sides)), self.nest.taps)
        outer, inner = self._slice(kernel.sums, tiling)
        room = SHARED_BYTES - self.nest.shared_bytes(tiling)
        for access, shared, own in reversed(cached):
            if shared is not None:
                self._fetch(kernel, s[shared], access, tiling, outer[-1] if outer else None, room // len(cached))
            if own is not None:
                self._load(kernel, s[own], access, tiling, outer, inner)

    def _copy_to_textures(self) -> None:
        with because(self.s, "the texture cache serves neighbours in two dimensions"):
            for number, operand in enumerate(self.operands):
                scope = "global.texture-weight" if number else "global.texture"
                elementwise(self.s[self.s.cache_read(operand.tensor, scope, [operand.reader])], self.device)

    def _caches(self, operand: Operand, access: Access, tiling: Tiling) -> tuple[Tensor | None, Tensor | None]:
        """An operand's stages in shared memory and in registers, as far as it needs them."""
        s, tensor, shared, own = self.s, operand.tensor, None, None
        twins = [each for each in self.operands if each.tensor is tensor and each.reader is operand.reader]
        read = {"read": twins.index(operand)} if len(twins) > 1 else {}
        if tiling.memory == "shared":
            with because(s, f"the threads of a block share a box of `{tensor.name}`"):
                tensor = shared = s.cache_read(tensor, "shared", [operand.reader], **read)
            read = {}
        repeats = any(
            side.each * side.virtual > 1 and access.dimension(at) is None for at, side in enumerate(tiling.sides)
        )
        if repeats or self.nest.held_taps(access, self.nest.reusing_taps(tiling)):
            with because(s, f"a thread uses each value of `{operand.tensor.name}` for several results"):
                own = s.cache_read(tensor, "local", [operand.reader], **read)
        dimension, _ = access.vector(tiling)
        if shared is not None and dimension < shared.ndim - 1:
            with because(s, f"`{shared.name}` is stored turned, so that a thread's values of it are one vector"):
                copy, axes = s[shared], shared.op.axis
                copy.reorder(*axes[:dimension], *axes[dimension + 1 :], axes[dimension])
                shared = s.cache_write(shared, "shared")  # a written cache is laid out as its stage's loops are
                copy.compute_inline()
        return shared, own

    def _slice(self, sums: Stage, tiling: Tiling) -> tuple[list[IterVar], dict[int, IterVar]]:
        """The reduction's loops over slices, and by their numbers those inside one, in order."""
        nest, digits = self.nest, self.contraction.reduced
        outer, inner = [], {}
        with because(sums, "the terms come in slices that fit in shared memory, with a window's taps innermost"):
            loops = split_into_digits(
                sums, digits, dict(zip(self.contraction.op.reduce_axis, sums.op.reduce_axis, strict=True))
            )
            for number, (digit, depth) in enumerate(zip(digits, tiling.depths, strict=True)):
                is_whole = tiling.memory != "shared" or (depth >= digit.extent and not digit.is_symbolic)
                if is_whole and (not digit.is_symbolic or number not in nest.reusing_taps(tiling)):
                    inner[number] = loops[digit]
                elif depth == 1:
                    outer.append(loops[digit])
                else:
                    slices, inner[number] = sums.split(loops[digit], depth)
                    outer.append(slices)
            reusing = nest.reusing_taps(tiling)
            order = sorted(inner, key=lambda at: (at in reusing, digits[at].is_remainder, nest.taps[at] is not None))
            inner = {number: inner[number] for number in order}
            put_in_order(sums, *outer, *inner.values())
        count = 1
        for number in reversed(order):
            count *= tiling.depths[number]
            if count > MOST_UNROLLED or (nest.taps[number] is None and not digits[number].is_remainder):
                break
            with because(sums, "unrolled, neighbouring terms share their loads"):
                sums.unroll(inner[number])
        return outer, inner

    def _fetch(
        self, kernel: Tiled, cache: Stage, access: Access, tiling: Tiling, at: IterVar | None, room: int
    ) -> None:
        """Neighbouring threads fetch neighbours in global memory, and store them in different banks."""
        box, (last, lanes) = access.box(tiling.lengths), access.vector(tiling)
        layout = [*[dimension for dimension in range(len(box)) if dimension != last], last]
        axes = dict(zip(layout, cache.op.axis, strict=True))
        rows = [dimension for dimension in layout[:-1] if box[dimension] > 1]
        is_turned = last != access.along and access.along in rows
        with because(
            cache, f"the block fetches `{cache.name}` together, in the order of global memory, which coalesces"
        ):
            loops = [axes[dimension] for dimension in sorted(layout, key=lambda each: (each == access.along, each))]
            if is_turned:
                # A warp reads a sector from each of a few rows, and so writes a few lanes in each of as many columns.
                others = [loop for loop in loops if loop is not axes[last]]
                put_in_order(cache, *others, axes[last])
                runs, run = cache.split(fused(cache, others), max(SECTOR_BYTES // access.element_bytes, 1))
                loops = [runs, axes[last], run]
            elif self._fetches_vectors(kernel, cache, access, box, lanes):
                loops[-1], lane = cache.split(loops[-1], LANES)
                cache.vectorize(lane)
            put_in_order(cache, *loops)
            kernel.cooperative_fetch(cache, at, loops)
        with because(cache, f"padded rows put a warp's accesses to `{cache.name}` in different banks"):
            if is_turned:
                cache.storage_align(axes[layout[-2]], 2 * lanes, lanes)
            elif rows and lanes == 1 and (padding := _best_padding(access, tiling, box, room)):
                cache.storage_align(axes[layout[-2]], BANKS, (box[-1] + padding) % BANKS)

    @staticmethod
    def _fetches_vectors(kernel: Tiled, cache: Stage, access: Access, box: Sequence[int], lanes: int) -> bool:
        is_aligned = lanes == LANES and access.along == len(box) - 1 and is_multiple(cache.op.shape[-1], LANES)
        return is_aligned and math.prod(box) >= LANES * math.prod(kernel.threads.values())

    def _load(
        self, kernel: Tiled, own: Stage, access: Access, tiling: Tiling, outer: list[IterVar], inner: dict[int, IterVar]
    ) -> None:
        """Fill a thread's registers for each term, or for each window."""
        held = self.nest.held_taps(access, self.nest.reusing_taps(tiling))
        around = [*outer, *[loop for number, loop in inner.items() if number not in held]]
        depths = [depth if number in held else 1 for number, depth in enumerate(tiling.depths)]
        box, (last, lanes) = access.box([*[side.each for side in tiling.sides], *depths]), access.vector(tiling)
        with because(own, f"a thread loads `{own.name}` once for all the results that use it"):
            if around:
                own.compute_at(kernel.sums, around[-1])
            else:
                own.compute_at(kernel.output, kernel.thread)
            loops = [axis for at, axis in enumerate(own.op.axis) if box[at] > 1 and (at != last or lanes == 1)]
            if lanes > 1:
                loops += own.split(own.op.axis[last], lanes)
                put_in_order(own, *loops)
            write_out(own, loops, lanes > 1)


def _best_padding(access: Access, tiling: Tiling, box: Sequence[int], room: int) -> int:
    """The elements to add to each row of a shared box, so that the first warp's reads conflict least."""
    rank, threads = np.arange(min(WARP, math.prod(side.threads for side in tiling.sides))), {}
    for axis, side in reversed(list(enumerate(tiling.sides))):
        rank, threads[axis] = np.divmod(rank, side.threads)
    places = [np.zeros_like(rank) for _ in box]
    for dimension, terms in enumerate(access.indices):
        for term in terms:
            if term.loop in threads and not term.radix:
                places[dimension] += threads[term.loop] * tiling.sides[term.loop].each * term.coefficient
    row = sum(place * math.prod(box[at + 1 : -1]) for at, place in enumerate(places[:-1]))
    spare = room // access.element_bytes // math.prod(box[:-1])
    paddings = range(min(max(spare, 0), BANKS // 2) + 1)
    return min(paddings, key=lambda each: bank_passes((row * (box[-1] + each) + places[-1]) * access.element_bytes))
