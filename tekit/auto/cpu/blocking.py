"""The decisions about a matrix product: its register tile, what is packed, and the blocks that stay in the caches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from tekit.auto.contractions import Contraction, Digit, Operand, extent_of
from tekit.auto.cpu.matrices import Matrices, can_pack, is_computed
from tekit.auto.decisions import Decisions
from tekit.auto.graph import Group
from tekit.auto.model.processor import Processor
from tekit.auto.sizing import ceil_div, even_part, size
from tekit.ir.dtypes import size_of

# An operand is read where it lies, or from a copy that is made before all the jobs, or by each.
Place = Literal["in place", "ahead", "job"]

_FEW_ROWS = 24  # up to this many, the right operand is read once, in order, rather than packed
_STREAMED_STEPS = 8  # rows of such an operand that are read side by side
_SLICE = 256  # steps
_MOST_UNROLLED = 4


class Blocking:
    """A job is `strips` tiles tall and `panels` wide, and takes `slice` steps at a time, or all if that is 0."""

    def __init__(
        self,
        group: Group,
        contraction: Contraction,
        matrices: Matrices,
        threads: int,
        processor: Processor,
        decisions: Decisions,
    ) -> None:
        self.group, self.contraction, self.matrices = group, contraction, matrices
        self.threads, self.processor, self._decisions = threads, processor, decisions
        self.sides, self.result = matrices.sides, contraction.op.output(0)
        self.rows, self.columns = extent_of(self.sides.rows), extent_of(self.sides.columns)
        self.instruction = matrices.instruction
        self.lanes = self.instruction.lanes if self.instruction else processor.lanes(self.result.dtype)
        self._element_bytes = sum(size_of(operand.tensor.dtype) for operand in self.sides.right)
        if self.instruction:
            self._element_bytes = size_of(self.instruction.right)
        self._cache = processor.caches[1].size // 2

        self.height = decisions.pick("rows", [matrices.tile.height], range(1, min(self.rows, 14) + 1))
        most = min(ceil_div(self.columns, self.lanes), 6)
        self.width = self.lanes * decisions.pick("vectors", [matrices.tile.vectors], range(1, most + 1))
        self.steps = self._order_of_steps()
        self.right = self._place_right()
        self.left = self._place_left()
        self.is_left_reordered = self._reorder_left()
        self.slice = self._slice()
        self.panels, self.ways = self._block()
        self.strips = self._band()
        self.unrolled = self._unrolled()
        self.prefetches = self._prefetches()

    @property
    def sliced_step(self) -> Digit:
        return next((step for step in self.steps if step.extent > 1), self.steps[0])

    def _order_of_steps(self) -> list[Digit]:
        """Those that a condition tests go outermost, and the rest as the left operand lies in memory."""
        left, tested = self.sides.left[0], self.contraction.condition.free
        if not self.contraction.op.combiner.built_in:
            return self.contraction.reduced

        def depth(step: Digit) -> tuple[bool, bool, bool, int]:
            is_grouped = self.instruction is not None and step is self.instruction.step
            return is_grouped, step.extent > 1, step.counter not in tested, -abs(left.stride(step) or 0)

        return sorted(self.contraction.reduced, key=depth)

    # Packing

    def _place(self, name: str, operands: Sequence[Operand], likely: Sequence[bool]) -> Place:
        is_copied = self._decisions.pick(name, likely, () if self.instruction else (False, True))
        if all(operand.tensor.op in self.group.constants for operand in operands) or self._is_on_both_sides(operands):
            ahead = [True]
        elif operands is self.sides.left and self._is_small_beside_the_right():
            ahead = [True]  # threads will share out the columns, and each job would copy all the rows
        else:
            # Fetching a copy from another core's cache takes longer than making it, unless many jobs make the same.
            is_repeated = any(not operands[0].uses(digit) for digit in self.matrices.outer if digit.extent > 1)
            ahead = [False, True] if is_repeated or not can_pack(operands, self.sides.columns) else [False]
        is_ahead = self._decisions.pick(f"{name}_ahead", ahead if is_copied else ahead[:1], (False, True))
        return "in place" if not is_copied else "ahead" if is_ahead else "job"

    def _is_small_beside_the_right(self) -> bool:
        left_bytes = sum(size(operand.tensor.shape) * size_of(operand.tensor.dtype) for operand in self.sides.left)
        return 2 * self.rows < self.columns and left_bytes <= 2 * self._cache

    def _is_on_both_sides(self, operands: Sequence[Operand]) -> bool:
        tensors = [operand.tensor for operand in self.contraction.operands]
        return any(tensors.count(operand.tensor) > 1 for operand in operands)

    def _place_right(self) -> Place:
        right, columns = self.sides.right, self.sides.columns
        if not can_pack(right, columns):
            return self._place("pack", right, [any(is_computed(operand, self.group) for operand in right)])
        is_stored = all(operand.tensor.op not in self.group.stages for operand in right)
        is_in_order = is_stored and all(operand.stride(columns[-1]) == 1 for operand in right)
        if self.instruction or not is_in_order or all(operand.tensor.op in self.group.constants for operand in right):
            return self._place("pack", right, [True])
        matrix_bytes = extent_of(self.steps) * self.columns * self._element_bytes
        pays = self.rows > _FEW_ROWS and matrix_bytes > self.processor.caches[0].size
        return self._place("pack", right, [pays, not pays])

    def _place_left(self) -> Place:
        left = self.sides.left
        if self.right != "in place" and self._is_on_both_sides(self.sides.right):
            return "in place"  # which is now the right operand's copy
        is_view = any(operand.tensor.op in self.group.stages for operand in left)
        jumps = is_view or any(operand.stride(self.steps[-1]) not in (0, 1) for operand in left)
        if self.instruction:
            return self._place("pack_rows", left, [jumps or left[0].tensor.dtype != self.instruction.left])
        if any(is_computed(operand, self.group) for operand in left):
            # A test for padding in each row of the tile would take more registers than the tile leaves.
            return self._place("pack_rows", left, [True])
        if any(operand.tensor.dtype != self.result.dtype for operand in left):
            return self._place("pack_rows", left, [True, False])
        return self._place("pack_rows", left, [False, True] if jumps else [False])

    def _reorder_left(self) -> bool:
        """A copy may as well lie in order along the longest step, as an image with its channels last does."""
        left = self.sides.left
        if self.left == "in place" or not self.contraction.op.combiner.built_in:
            return False
        if self.instruction:
            return left[0].stride(self.steps[-1]) != 1
        longest = max(reversed(self.steps), key=lambda step: step.extent)
        if (
            longest is self.steps[-1]
            or longest.radix
            or not can_pack(left, [longest])
            or can_pack(left, self.sides.rows)
        ):
            return False
        self.steps = [*[step for step in self.steps if step is not longest], longest]
        return True

    # Cache blocking

    def _slice(self) -> int:
        first, depth = self.sliced_step, extent_of(self.steps)
        is_streamed = (
            self.rows <= _FEW_ROWS and can_pack(self.sides.right, self.sides.columns) and depth == first.extent
        )
        panel_bytes = depth * self.width * self._element_bytes
        likely = [0]
        if is_streamed and self.right == "in place" and self.columns >= 16 * self.width and depth > 2 * _STREAMED_STEPS:
            likely.insert(0, _STREAMED_STEPS)
        elif panel_bytes > (self._cache // 2 if self.right == "job" else 2 * self._cache):
            # A job that packs takes short slices, so that its block is wide and the rows are read few times.
            in_half_of_l1 = self.processor.caches[0].size // 2 // (self.width * self._element_bytes)
            length = min(2 ** int(math.log2(max(in_half_of_l1, 1))), _SLICE) if self.right == "job" else _SLICE
            steps = ceil_div(length * first.extent, depth)
            likely.append(steps if steps == length else even_part(first.extent, steps))
        others = [count for count in (2, 4, 8, 16, 64, 128, 256, 512) if count < first.extent]
        return self._decisions.pick("run", likely, others)

    def _block(self) -> tuple[int, int]:
        """How many panels make a block, which should stay in the cache, and how many threads share the blocks out."""
        panels, threads = ceil_div(self.columns, self.width), self.threads
        depth = extent_of(self.steps)
        if self.slice:
            depth = max(depth // self.sliced_step.extent * self.slice, 2 * min(self.rows, _FEW_ROWS), 16)
        cached = self._cache // (depth * self._element_bytes)  # rows or columns
        most = cached // self.width
        packs = self.right == "job"
        if panels <= 1.5 * most and not packs:
            most = panels  # a second pass over the rows would cost more
        # Threads take rows of their own if there are many, and else columns, so that less is fetched or packed twice.
        rows = size(self.result.shape) // self.columns
        is_tall = rows >= max(self.columns / 2, 32 * threads) and (panels <= most or not packs)
        divides = panels >= 4 * threads or panels % threads == 0
        has_batches = packs and self._batches() == threads
        by_columns = self._decisions.pick("by_columns", [divides and not is_tall and not has_batches], (False, True))
        if by_columns and self.rows <= cached and not self.slice:
            most = min(most, 2)  # the rows stay in the cache, so short jobs cost nothing, and they even out the load
        ways = threads if by_columns else 1
        block = even_part(panels, most, ways)
        # Prefer a slightly smaller block that leaves no ragged one.
        block = next((count for count in range(block, block // 2, -1) if panels % (count * ways) == 0), block)
        others = [count for count in (1, 2, 4, 8, 16, 32) if count <= panels]
        return self._decisions.pick("panels", [block], others), ways

    def _batches(self) -> int:
        """How many threads the loops outside the matrices keep equally busy."""
        count = extent_of(self.matrices.outer)
        return self.threads if count >= 8 * self.threads else math.gcd(count, self.threads)

    def _band(self) -> int:
        """A job first packs or fetches data, so its band of rows must be long enough to repay that."""
        strips = ceil_div(self.rows, self.height)
        if self.slice:
            longest = 8 * self._cache // (self.panels * self.width * self.height * size_of(self.result.dtype))
        elif self.right == "job" or not can_pack(self.sides.right, self.sides.columns):
            longest = strips
        elif self.left == "job" or self.panels * self.width < self.columns:
            overlaps = len(self.sides.rows) > 1 and not can_pack(self.sides.left, self.sides.rows)
            longest = max(64, 16 * self.sides.rows[-1].extent // self.height if overlaps else 0)
        else:
            longest = 1
        return even_part(strips, longest, ceil_div(self.threads, self.ways * self._batches()))

    def _prefetches(self) -> bool:
        """Weights are cold when their turn comes in a network, so a block's first strip would wait for memory."""
        right = self.sides.right
        if self.right != "ahead" or not can_pack(right, self.sides.columns):
            return False
        is_constant = all(operand.tensor.op in self.group.constants for operand in right)
        has_blocks = self.slice > 0 or self.panels * self.width * self.ways < self.columns
        is_large = extent_of(self.steps) * self.columns * self._element_bytes > self._cache
        pays = is_constant and is_large and has_blocks and self.strips > 1
        return bool(self._decisions.pick("prefetch", [pays], (False, True)))

    def _unrolled(self) -> int:
        """A few steps of the innermost loop, as many as divide it."""
        step, rows, left = self.steps[-1], self.sides.rows, self.sides.left[0]
        count = math.gcd(self.slice if step is self.sliced_step else 0, 1 if step.is_symbolic else step.extent)
        if self.instruction:
            count = count // self.instruction.group if count % self.instruction.group == 0 else 1
        divisors = [factor for factor in (1, 2, 3, 4, 8) if count % factor == 0]
        # The tile needs every register. Unrolled steps would keep shared taps, or several steps' temporaries, in some.
        overlaps = len(rows) == 1 and any({step.counter, rows[0].counter} <= at.free for at in left.read.args)
        best = (
            1
            if overlaps or self.matrices.has_temporaries
            else max(factor for factor in divisors if factor <= _MOST_UNROLLED)
        )
        return self._decisions.pick("unroll", [best], divisors)
