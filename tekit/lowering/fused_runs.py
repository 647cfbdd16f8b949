"""Tight bounds under a fused loop: of a region's box, compute only what is read.

C is 12 x 1001, fused and split by 64. The 64 steps of one run may wrap into the next row, so P's box is 2 x 1001.
P[i, j] is read at step i * 1001 + j, and a guard keeps just those of the run:

    if outer * 64 <= i * 1001 + j < outer * 64 + 64:  P[i, j] = ...

In general each index is inverted, to give the values of a fused axis at which an element is read. A stencil reads it
at several. The producers of P then invert their own indices in turn, so a whole chain is tight.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Fuse
from tekit.ir import index, values
from tekit.ir.expr import Const, Expr, Load, Op, Var, loop_variable
from tekit.ir.index import ZERO
from tekit.ir.rewrite import Rewriter, substitute, substituter
from tekit.ir.spans import relax
from tekit.lowering.bounds import in_terms_of, relaxed_loops
from tekit.lowering.plan import SUNK, Consumers, Digit, FusedRun, Placement, Plan

Ends = tuple[Expr, Expr]  # the least and the greatest value


def run_served(producer: Placement, consumers: Consumers) -> FusedRun | None:
    """The run of a fused loop that every one of the consumers' reads belongs to, if its box holds more than that."""
    if producer.is_top or producer.stage.tensorized_axis is not None:
        return None
    runs = []
    for consumer, loads in consumers.items():
        if consumer.run is None and not any(isinstance(each, Fuse) for each in consumer.stage.relations):
            return None
        reads = _Reads(producer, consumer, loads)
        if (run := next(reads.own_runs(), None) or reads.inherited_run()) is None:
            return None
        runs.append(run)
    first = runs[0]
    if any(run.fuse is not first.fuse or run.steps.base is not first.steps.base for run in runs):
        return None
    digits = tuple([_widest(each) for each in zip(*[run.digits for run in runs], strict=True)])
    run = FusedRun(first.fuse, first.steps, digits)
    # Lanes and virtual threads may share one copy of the box, so they must agree on what is in it.
    is_shared = any(loop.kind in SUNK and loop.var in _variables(run) for loop in producer.outer)
    says_nothing = _variables(run).isdisjoint([axis.var for axis in producer.stage.op.axis])
    return None if is_shared or says_nothing else run


def _variables(run: FusedRun) -> frozenset[Var]:
    return run.steps.base.free.union(*[digit.least.free | digit.most.free for digit in run.digits])


def is_read(run: FusedRun) -> list[Expr]:
    """Conditions on the producer's axes, which every element that is read in the run meets."""
    conditions: list[Expr] = []
    for count in range(len(run.digits)):
        inner = run.digits[count:]
        weights = [math.prod(digit.extent for digit in inner[place + 1 :]) for place in range(len(inner))]
        least = index.combine(zip([digit.least for digit in inner], weights, strict=True))
        most = index.combine(zip([digit.most for digit in inner], weights, strict=True))
        period = weights[0] * inner[0].extent
        if count == 0:
            conditions += [index.less_equal(run.steps.base, most), index.less_equal(least, run.steps.last)]
        elif run.steps.width.hi + 1 < period and any(digit.least is not digit.most for digit in run.digits):
            # Whichever row reads it, its place in that row is one of the run's, before or after the run wraps.
            start = index.floormod(run.steps.base, index.number(period))
            last = index.add(start, run.steps.width)
            before = values.all_of([index.less_equal(start, most), index.less_equal(least, last)])
            conditions.append(values.any_of([index.less_equal(least, index.shift(last, -period)), before]))
    return conditions


def _widest(digits: Sequence[Digit]) -> Digit:
    least, most, extents = zip(*digits, strict=True)
    return Digit(reduce(index.minimum, least), reduce(index.maximum, most), extents[0])


class _Reads:
    """What one consumer reads of the producer."""

    def __init__(self, producer: Placement, consumer: Plan, loads: Sequence[Load]) -> None:
        self.axes = [axis.var for axis in producer.stage.op.axis]
        self.consumer, self.loads = consumer, loads
        self.is_inside = len(producer.outer) > len(consumer.outer)
        self.relaxed = relaxed_loops(consumer, len(producer.outer), producer.scope)

    def own_runs(self) -> Iterator[FusedRun]:
        """From the consumer's fused loops, of which only a part is relaxed."""
        consumer = self.consumer
        fuses = {each.fused: each for each in consumer.stage.relations if isinstance(each, Fuse)}
        for fuse in reversed(fuses.values()):
            parts = _parts(fuse.fused, fuses)
            sources = [axis for axis in parts if axis not in fuses]
            spans = [relax(consumer.values[axis], self.relaxed) for axis in (fuse.fused, *sources)]
            widths = [span.width.value + 1 for span in spans if span and type(span.width) is Const]
            is_constant = len(widths) == len(spans) and all(type(consumer.extents[axis]) is Const for axis in sources)
            if spans[0] is None or not is_constant or math.prod(widths[1:]) <= widths[0]:
                continue
            unknowns = {axis: loop_variable(axis.name, consumer.extents[axis]) for axis in sources}
            in_loops = in_terms_of(consumer, {**dict.fromkeys(parts, ZERO), **unknowns})
            digits = []
            for unknown in unknowns.values():
                ends = self._invert(unknown, in_loops, set(unknowns.values())) or (ZERO, index.number(unknown.hi))
                digits.append(Digit(*ends, unknown.hi + 1))
            yield FusedRun(fuse, spans[0], tuple(digits))

    def inherited_run(self) -> FusedRun | None:
        """From the run that the consumer itself serves."""
        consumer, run = self.consumer, self.consumer.run
        if run is None or self.is_inside or not self.relaxed.isdisjoint(_variables(run)):
            return None
        digits = []
        for least, most, extent in run.digits:
            for axis, size in zip(consumer.stage.op.axis, consumer.stage.op.shape, strict=True):
                if axis.var in least.free | most.free:  # both ends grow with it
                    others = substituter({var: at for var, at in consumer.bindings.items() if var is not axis.var})
                    first, last = self._invert(axis.var, others, set()) or (ZERO, index.shift(size, -1))
                    least, most = substitute(least, {axis.var: first}), substitute(most, {axis.var: last})
            digits.append(Digit(least, most, extent))
        return FusedRun(run.fuse, run.steps, tuple(digits))

    def _invert(self, unknown: Var, in_loops: Rewriter, others: set[Var]) -> Ends | None:
        """The values of `unknown` at which the producer's element is read, from a dimension that only it moves."""
        for side, axis in enumerate(self.axes):
            positions = [in_loops(at) for at in dict.fromkeys([load.args[side] for load in self.loads])]
            usable = [at for at in positions if not at.reads and at.free.isdisjoint(others - {unknown})]
            found = [ends for at in usable if (ends := self._solve(at, unknown, (axis, axis)))]
            if len(found) == len(positions):
                least, most = zip(*found, strict=True)
                return reduce(index.minimum, least), reduce(index.maximum, most)
        return None

    def _solve(self, position: Expr, unknown: Var, within: Ends) -> Ends | None:
        """Where `unknown` must be for `position`, which grows with it, to be `within`."""
        terms, _ = index.terms_of(position)
        holders = [atom for atom in terms if unknown in atom.free]
        if len(holders) != 1 or (slope := terms[holders[0]]) < 0:
            return None
        rest = relax(index.sub(position, index.scale(holders[0], slope)), self.relaxed)
        if rest is None:
            return None
        least = index.ceildiv(index.sub(within[0], rest.last), index.number(slope))
        most = index.floordiv(index.sub(within[1], rest.base), index.number(slope))
        match holders[0]:
            case Op("floordiv", (dividend, Const(divisor))):
                wider = index.scale(least, divisor), index.shift(index.scale(most, divisor), divisor - 1)
                return self._solve(dividend, unknown, wider)
        return (least, most) if holders[0] is unknown else None


def _parts(axis: IterVar, fuses: dict[IterVar, Fuse]) -> list[IterVar]:
    """All that was fused to make `axis`, outermost first, with the fused loops on the way."""
    sources = fuses[axis].sources if axis in fuses else ()
    return [part for source in sources for part in (source, *_parts(source, fuses))]
