"""A reduction that is no matrix product: vectors run across its results or along its terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tekit.auto.accesses import can_regroup, contiguous_reads, has_fixed_bounds, long_axes, points, slides, stride
from tekit.auto.cpu.loops import Tiling, put_in_order, unroll_and_vectorize
from tekit.auto.decisions import Decisions, because
from tekit.auto.model.processor import LINE, Processor
from tekit.auto.sizing import ceil_div, even_part, long_dimensions, size, trip_count
from tekit.dsl.axes import IterVar, several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Const, Load
from tekit.ir.rewrite import loads
from tekit.lowering.inline import inlined_body

_MOST_UNROLLED = 240  # updates of one tile


@dataclass(eq=False)
class Reduction:
    """The stage that reduces, and `last`, the end of its epilogue or else itself, which writes each tile out."""

    s: Schedule
    stage: Stage
    last: Stage
    extents: Sequence[int]  # of the part that is computed at one time
    threads: int
    processor: Processor
    decisions: Decisions
    nested: Stage | None = None  # another reduction, of which each term is one result

    def __post_init__(self) -> None:
        self.op = self.stage.compute_op
        self.reads: list[Load] = loads(inlined_body(self.stage))
        self.lanes = self.processor.lanes(self.op.output(0).dtype)
        self.long = long_dimensions(self.extents)
        self.steps = trip_count(self.op.reduce_axis)

    def forms(self) -> list[str]:
        """The ways that vectors can run, the likeliest first."""
        assert self.op.reduction is not None
        if any(end.reads for end in self.op.reduction.starts + self.op.reduction.extents):
            return ["scalar"]
        scores = {"scalar": -1.0}
        if self.long:
            filled = min(self.extents[self.long[-1]] / self.lanes, 1)
            scores["across"] = contiguous_reads(self.reads, self.op.axis[self.long[-1]].var) + filled - 0.5
        is_free = self.nested is None and has_fixed_bounds(self.op) and self.steps >= self.lanes
        if is_free and can_regroup(self.op):
            scores["along"] = contiguous_reads(self.reads, self._contiguous_step().var) - 2 * self.lanes / self.steps
        best = max(scores.values())
        return [form for form in sorted(scores, key=lambda form: -scores[form]) if scores[form] > best - 1]

    def tiling(self, form: str) -> Tiling:
        return {"across": self._across, "along": self._along, "scalar": self._scalar}[form]()

    def _scalar(self) -> Tiling:
        if self.nested is not None:
            with because(self.s, f"each result of `{self.nested.name}` is used once, as soon as it is ready"):
                self.nested.compute_at(self.stage, self.stage.leaf_iter_vars[-1])
        attached = [] if self.last is self.stage else [self.stage]
        return Tiling({}, f"each result of `{self.op.name}` is finished before the next", attached)

    def _contiguous_step(self) -> IterVar:
        return max(reversed(long_axes(self.op.reduce_axis)), key=lambda axis: contiguous_reads(self.reads, axis.var))

    def _sharing(self) -> list[int]:
        """The dimensions along which neighbouring results have a read in common."""
        return [
            at
            for at in self.long
            if any(
                self.op.axis[at].var not in read.free or slides(read, self.op.axis[at].var, self.op)
                for read in self.reads
                if any(axis.var in read.free for axis in self.op.reduce_axis)
            )
        ]

    # Vectors across the results

    def _across(self) -> Tiling:
        """Each lane has a result of its own, and a tile of them stays in registers."""
        column = self.long[-1]
        sides = self._register_tile(column)
        is_wide = self.extents[column] * size_of(self.op.output(0).dtype) >= 16 * LINE
        is_window = any(slides(read, axis.var, self.op) for read in self.reads for axis in self.op.axis)
        is_deep = is_wide and not is_window and has_fixed_bounds(self.op) and (self.steps > 16 or self.nested)
        run = self.decisions.pick("run", [1 if self.nested else 8], (0, 2, 4, 16)) if is_deep else 0
        reason = f"a tile of `{self.op.name}` stays in registers, with a result in each lane"
        with because(self.s, reason):
            sums = self.stage
            if self.last is self.stage:
                sums = self.s[self.s.cache_write(list(self.op.outputs), "local")[0]]
            if run:
                return self._in_runs(sums, sides, run)
            put_in_order(sums, *sums.op.reduce_axis, *sums.op.axis)
            unroll_and_vectorize(sums, *[sums.op.axis[at] for at in sides])
        self._nest(sums, sums.op.reduce_axis[-1])
        updates = size(sides.values()) // self.lanes
        with because(self.s, "neighbouring windows share their loads once the taps are written out"):
            for axis in reversed(sums.op.reduce_axis if is_window else ()):
                updates *= trip_count([axis])
                if updates <= _MOST_UNROLLED and type(axis.range.extent) is Const:
                    sums.unroll(axis)
        return Tiling(sides, reason, [sums])

    def _register_tile(self, column: int) -> dict[int, int]:
        """Half of the registers hold results: enough to hide their latency, and to leave room for shared loads."""
        room = self.processor.registers // 2 // self.op.num_outputs
        vectors = ceil_div(self.extents[column], self.lanes)
        sharing = [at for at in self._sharing() if at != column][-2:]
        if len(sharing) < 2:
            limits = [room // 2 if vectors > 1 else room]
        else:
            # Windows that overlap a lot gain from a square patch. The others only move data, fastest in long runs.
            overlap = points(self.op) / max(size(read.source.shape) for read in self.reads)
            limits = [room // 4, room // 4 if overlap > 4 else 1]
            room = room // 2 if overlap > 4 else room
        sides = {}
        for name, at, most in zip(("rows", "columns"), sharing, limits, strict=False):
            sides[at] = self.decisions.pick(name, [even_part(self.extents[at], most)], range(1, 9))
            room = max(room // sides[at], 1)
        # Narrow operands need more vectors for each step to read whole lines.
        is_widened = any(2 * size_of(read.type) < size_of(self.op.output(0).dtype) for read in self.reads)
        likely = [even_part(vectors, min(room, 8 if is_widened else 4))]
        if any(stride(read, self.op.axis[column].var) is None for read in self.reads):
            likely += [2, 1]  # a narrower tile may stay within one quotient
        count = self.decisions.pick("vectors", likely, (1, 2, 4, 8))
        return sides | {column: count * self.lanes}

    def _in_runs(self, sums: Stage, sides: dict[int, int], run: int) -> Tiling:
        """Going down a narrow strip of a wide array would miss the cache at every step."""
        column = list(sides)[-1]
        row_bytes = size(sides.values()) * sum(size_of(tensor.dtype) for tensor in self.op.outputs)
        ways = ceil_div(self.threads * size(sides.values()) // sides[column] * self.extents[column], size(self.extents))
        strips = even_part(
            ceil_div(self.extents[column], sides[column]), self.processor.caches[0].size // 2 // row_bytes, ways
        )
        reason = f"long rows of `{self.op.name}` wait in the cache, so that its terms are read in order"
        with because(self.s, reason):
            across, lane = sums.split(sums.op.axis[column], sides[column])
            rows = [sums.op.axis[at] for at in sides if at != column]
            others = [
                axis for axis in sums.leaf_iter_vars if not axis.is_reduction and axis not in (across, lane, *rows)
            ]
            *steps, step = sums.op.reduce_axis
            runs, step = sums.split(step, run)
            sums.reorder(*others, *steps, runs, across, step, *rows, lane)
            unroll_and_vectorize(sums, *rows, lane)
        self._nest(sums, step)
        return Tiling(sides | {column: strips * sides[column]}, reason, [sums])

    def _nest(self, sums: Stage, step: IterVar) -> None:
        if (nested := self.nested) is not None:
            with because(self.s, f"each result of `{nested.name}` goes straight from a register into `{self.op.name}`"):
                nested.set_scope("local")
                nested.compute_at(sums, step)
                put_in_order(nested, *nested.op.reduce_axis, *nested.op.axis)
                nested.vectorize(nested.op.axis[long_dimensions(nested.op.shape)[-1]])

    # Vectors along the terms

    def _along(self) -> Tiling:
        """Each lane of a few vectors reduces its own share of the terms. The vectors are combined, then the lanes."""
        stage, lanes = self.stage, self.lanes
        sides, room = {}, self.processor.registers // 2 // self.op.num_outputs
        for name, at in zip(("rows", "columns"), self._sharing()[-2:], strict=False):
            sides[at] = self.decisions.pick(name, [even_part(self.extents[at], min(room, 4))], (1, 2, 3, 4, 8))
            room = max((room + room // 2) // sides[at], 1)
        # Independent chains hide the latency of a step.
        chains = max(min(8 // size(sides.values()), 4), 1) if self.steps >= 16 * lanes else 1
        vectors = self.decisions.pick("vectors", [chains], (1, 2, 4, 8))
        partial = []
        with because(self.s, f"`{self.op.name}` reads its terms in order, so each lane takes a share of them"):
            axis = self._vector_of_terms()
            for width in dict.fromkeys([vectors * lanes, lanes]):
                made = self.s.rfactor(stage.op.output(0), stage.split(axis, width)[1], len(self.op.axis))
                parts = self.s[several(made)[0]]
                put_in_order(parts, *parts.op.reduce_axis, *parts.op.axis)
                unroll_and_vectorize(parts, *[parts.op.axis[at] for at in sides], parts.op.axis[-1])
                partial.append(parts)
                (axis,) = stage.op.reduce_axis
            stage.unroll(axis)
        if self.last is not stage:
            partial.append(stage)
        return Tiling(sides, f"the lanes are combined into results of `{self.op.name}`", partial)

    def _vector_of_terms(self) -> IterVar:
        """The reduction axis that runs through memory, with those before it whose short rows lie end to end."""
        axes = [self._contiguous_step()]
        earlier = self.op.reduce_axis[: self.op.reduce_axis.index(axes[0])]
        for outer in reversed(earlier):
            row = trip_count(axes)
            runs_on = all(stride(read, outer.var) == (stride(read, axes[-1].var) or 0) * row for read in self.reads)
            if not runs_on or any(type(axis.range.extent) is not Const for axis in axes):
                break
            axes.insert(0, outer)
        return self.stage.fuse(*axes) if len(axes) > 1 else axes[0]
