"""The schedule of one group on a CPU, from the top: what is inlined, what is fused, and the loops of each stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tekit.auto.accesses import (
    can_regroup,
    contiguous_reads,
    has_fixed_bounds,
    is_read_once,
    long_axes,
    points,
    reads_of,
)
from tekit.auto.contractions import Contraction
from tekit.auto.cpu.blocking import Blocking
from tekit.auto.cpu.fusion import Fusion, fuse, plan_fusion
from tekit.auto.cpu.loops import Tiling, tile_loops
from tekit.auto.cpu.matrices import ranked_matrices
from tekit.auto.cpu.pointwise import pointwise, stencil_dimensions
from tekit.auto.cpu.products import schedule_product
from tekit.auto.cpu.reductions import Reduction
from tekit.auto.decisions import Decisions, because
from tekit.auto.graph import Group
from tekit.auto.inlining import stages_to_inline, work_of
from tekit.auto.model import processor as timing
from tekit.auto.model.estimate import estimate
from tekit.auto.model.processor import Processor
from tekit.auto.sizing import long_dimensions, size, trip_count
from tekit.dsl.axes import several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir.dtypes import size_of
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Program
from tekit.lowering.inline import inlined_body

_CLOSE = 1.3  # a first guess that is within this factor of the best is worth a trial
_FAR = 1.8  # from the peak, so that a plain reduction may be faster
_WORTH_A_SECOND_FORM = 1 << 16  # terms
_SEGMENTS = 16
_FEWEST_NEW_ROWS = 2  # at each step of a sliding window


@dataclass(frozen=True, slots=True)
class CpuScheduler:
    processor: Processor
    most_untiled: int = 0

    def sketch(self, s: Schedule, group: Group, decisions: Decisions) -> None:
        _Sketch(s, group, self.processor, decisions).apply()

    def scanned(self, stage: Stage) -> None:
        """Its loops stay plain."""

    def seconds(self, program: Program, constants: list[Tensor]) -> float:
        return estimate(program, constants=constants, processor=self.processor).seconds


class _Sketch:
    def __init__(self, s: Schedule, group: Group, processor: Processor, decisions: Decisions) -> None:
        self.s, self.group, self.processor, self.decisions = s, group, processor, decisions
        self.threads = self._threads()
        self._rows: int | None = None

    def apply(self) -> None:
        s, group = self.s, self.group
        inlined = self._inline()
        if group.product is not None and self._as_product(inlined):
            return
        # A reduction is computed in the loops of its epilogue's end, and a nested one in those of its reader.
        reductions = {[op, *after][-1]: op for op, after in group.epilogues.items()}
        nested = {op: inner for op in group.epilogues if (inner := self._nested_in(op))}
        hidden = {*inlined, *nested.values(), *[op for op, after in group.epilogues.items() if after]}
        stored = [op for op in group.stages[:-1] if op not in hidden]
        fusion = plan_fusion(group, stored, self.threads, self.processor, self.decisions)
        threads = 1 if fusion else self.threads
        for op in (group.sink, *reversed(stored)):
            self.decisions.prefix = f"{op.name}." if len(reductions) - len(nested) > 1 else ""
            extents = fusion.extents(op, group) if fusion else [size([extent]) for extent in op.shape]
            stage = s[op]
            if op in reductions:
                stage, tiling = self._reduce(reductions[op], stage, extents, threads, nested.get(reductions[op]))
            else:
                tiling = self._pointwise(op, fusion)
            loops = None
            if fusion and op is group.sink:
                step = max(tiling.sides.get(fusion.sliding or 0, 1), _FEWEST_NEW_ROWS)
                loops = fuse(stage, [s[each] for each in stored], fusion, step, self.threads)
            tile_loops(stage, tiling, threads, loops)

    def _pointwise(self, op: ComputeOp, fusion: Fusion | None) -> Tiling:
        stage = self.s[op]
        tiling = pointwise(stage, self.processor, fusion.whole_from(op, self.group) if fusion else 0)
        if len(tiling.sides) != 1 or tiling.joined:
            return tiling
        (column,) = tiling.sides
        jumps = contiguous_reads(loads(inlined_body(stage)), op.axis[column].var) < -2
        if jumps and not self.decisions.pick("vectorize", [False, True]):
            return Tiling({}, f"`{op.name}` would have to fill its vectors a lane at a time")
        stencil = stencil_dimensions(stage)
        if not stencil or stencil[0] == column:
            return tiling
        # A few rows of a stencil at once share their loads, and whatever is inlined. One decision serves all stages.
        if self._rows is None:
            self.decisions.prefix = ""
            self._rows = self.decisions.pick("stencil_rows", [4, 2, 1])
        # Where a window slides, the first new row must start a tile, and a halo is usually even.
        is_slid = fusion is not None and fusion.sliding is not None and op is not self.group.sink
        rows = min(self._rows, 2) if is_slid else self._rows
        if rows == 1:
            return tiling
        return Tiling({stencil[0]: rows, **tiling.sides}, f"{rows} rows of `{op.name}` at a time share what they read")

    def _threads(self) -> int:
        """All of them, if the work is much longer than it takes to wake them."""
        group, cycles = self.group, 0.0
        for op in group.stages:
            work = timing.THROUGHPUT["fma"] if op is group.product else work_of(op)
            cycles += points(op) * work / self.processor.lanes(op.output(0).dtype)
        moved = sum(size(tensor.shape) * size_of(tensor.dtype) for tensor in (*group.inputs, *group.sink.outputs))
        cycles += moved / timing.LINE * self.processor.caches[0].streamed
        ratio = cycles / (2 * self.processor.fork)
        likely = [ratio > 1, ratio <= 1] if 0.3 < ratio < 1.5 and self.processor.threads > 1 else [ratio > 1]
        return self.processor.threads if self.decisions.pick("parallel", likely, (False, True)) else 1

    def _inline(self) -> list[ComputeOp]:
        # More allowance inlines more. Only those that make a difference are worth a trial.
        outcomes: dict[tuple[ComputeOp, ...], int] = {}
        for allowance in 2, -8, 8:
            outcomes.setdefault(tuple(stages_to_inline(self.group, allowance)), allowance)
        allowance = self.decisions.pick("inline", outcomes.values()) if len(outcomes) > 1 else 2
        inlined = next(list(stages) for stages, each in outcomes.items() if each == allowance)
        with because(self.s, "it is cheaper to compute these where they are read than to store them"):
            for op in reversed(inlined):
                self.s[op].compute_inline()
        return inlined

    def _as_product(self, inlined: Sequence[ComputeOp]) -> bool:
        """Schedule the group as a matrix product, unless a plain reduction does better on so narrow a one."""
        op, processor = self.group.product, self.processor
        assert op is not None
        contraction = Contraction(op, inlined)
        found = ranked_matrices(contraction, self.group, processor)
        if not found:
            return False
        peak = points(op) / processor.lanes(op.output(0).dtype) * timing.THROUGHPUT["fma"]
        likely = [number for number, each in enumerate(found) if each.cycles <= _CLOSE * found[0].cycles][:3]
        plain = len(found)
        is_narrow = found[0].cycles > _FAR * peak and points(op) >= _WORTH_A_SECOND_FORM
        if is_narrow and not self.decisions.are_set("pack", "panels", "by_columns", "unroll"):
            likely.append(plain)
        number = self.decisions.pick("orientation", likely, range(plain))
        if number == plain:
            return False
        plan = Blocking(self.group, contraction, found[number], self.threads, processor, self.decisions)
        schedule_product(self.s, plan)
        return True

    def _nested_in(self, op: ComputeOp) -> ComputeOp | None:
        """A reduction whose results are the terms of `op`, one for each, in the same vectors."""
        for inner, epilogue in self.group.epilogues.items():
            reads = reads_of(op, inner)
            if epilogue or self.group.readers(inner) != [op] or not is_read_once(reads, op):
                continue
            lanes, own_lanes = long_dimensions(inner.shape), long_axes(op.axis)
            if lanes and own_lanes and reads[0].args[lanes[-1]] is own_lanes[-1].var:
                return inner
        return None

    def _reduce(
        self, op: ComputeOp, last: Stage, extents: Sequence[int], threads: int, nested: ComputeOp | None
    ) -> tuple[Stage, Tiling]:
        """The stage whose loops go through the reduction's tiles, and those tiles."""
        s, stage = self.s, self.s[op]
        has_few_results = threads > 1 and size(extents) < max(threads, self.processor.lanes(op.output(0).dtype)) * 4
        first = (long_axes(op.reduce_axis) or op.reduce_axis)[0]
        can_share = nested is None and has_fixed_bounds(op) and trip_count([first]) >= _SEGMENTS and can_regroup(op)
        if has_few_results and can_share and self.decisions.pick("segments", [size(extents) < threads, True], [False]):
            with because(s, f"`{op.name}` has too few results for the threads, so each reduces segments of the terms"):
                made = s.rfactor(op.output(0), stage.split(first, nparts=_SEGMENTS)[0])
            stage = last = s[several(made)[0]]
            extents = [_SEGMENTS, *extents]
        inner = s[nested] if nested else None
        reduction = Reduction(s, stage, last, extents, threads, self.processor, self.decisions, inner)
        return last, reduction.tiling(self.decisions.pick("form", reduction.forms()))
