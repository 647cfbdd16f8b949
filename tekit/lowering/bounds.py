"""Bounds inference: the region of a producer that its consumers read, where the producer stands.

    C[i] = P[i] + P[i + 2],  with i split by 4 and P computed at i.outer

1. Write each index in the consumer's loops:     i.outer * 4 + i.inner   and   i.outer * 4 + i.inner + 2
2. Relax the loops inside P's, which is to let them run through all their values while the others stand still.
   Each index becomes a span (`ir/spans.py`):    4 from i.outer * 4      and   4 from i.outer * 4 + 2
3. Take the hull of the spans:                   6 from i.outer * 4
4. Let it be no larger than the producer. A region that slides with the outer loops keeps its size where it hangs
   over an edge, and `loops.py` guards the overhang.

Those steps are `region_read`: start there. Each dimension is taken alone, so a region is a box, and may hold
elements that nobody reads. Under a fused loop that would be most of them, so `fused_runs.py` leaves them out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Split, descendants, values_up
from tekit.dsl.scopes import PRIVATE_SCOPES
from tekit.dsl.stage import Stage
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Load, Var, is_static, loop_variable
from tekit.ir.index import ONE, ZERO
from tekit.ir.prove import holds
from tekit.ir.rewrite import Rewriter, substitute, substituter
from tekit.ir.spans import Span, hull, relax
from tekit.ir.stmt import TEXTURE_SCOPES
from tekit.lowering.plan import Consumers, Placement, Plan, Region


def infer_region(producer: Placement, consumers: Consumers, is_wanted_whole: bool) -> Region:
    """What `producer` computes each time that it runs. Arguments and an extern's inputs are wanted whole."""
    shape = tuple(producer.stage.op.shape)
    if (is_wanted_whole and producer.is_top) or producer.scope in TEXTURE_SCOPES:
        return Region.whole(shape)
    region = region_read(shape, consumers, len(producer.outer), producer.audience)
    return region if is_wanted_whole else _in_whole_tiles(producer.stage, region)


def region_read(shape: Sequence[Expr], consumers: Consumers, depth: int, scope: str) -> Region:
    """What `consumers` read of a tensor of `shape` in `scope`, during one step of their outermost `depth` loops."""
    spans: list[list[Span | None]] = [[] for _ in shape]
    for consumer, its_loads in consumers.items():
        for found, read in zip(
            spans, spans_read(consumer, its_loads, relaxed_loops(consumer, depth, scope)), strict=False
        ):
            found += read
    sides = [clipped(hull_of_all(found), extent) for found, extent in zip(spans, shape, strict=True)]
    return Region(tuple([start for start, _ in sides]), tuple([size for _, size in sides]))


def spans_read(consumer: Plan, loads: Sequence[Load], relaxed: set[Var]) -> list[list[Span | None]]:
    """For each dimension, the span of each index in `loads`. One that is loaded, as in P[index[i]], has none."""
    in_loops, relaxed = _in_loops(consumer, relaxed)
    dimensions = zip(*[load.args for load in loads], strict=True)
    positions = [map(in_loops, dict.fromkeys(written)) for written in dimensions]
    return [[None if at.reads else relax(at, relaxed) for at in dimension] for dimension in positions]


def relaxed_loops(consumer: Plan, depth: int, scope: str) -> set[Var]:
    """The counters whose every value one copy of the producer's buffer must serve.

    Those are the loops inside the one that it is attached to.

    On a GPU it depends on the scope too, wherever the bound loops stand:
    a "local" buffer serves one thread, a "shared" one every thread of a block, and a "global" one every block.
    """
    inside = consumer.path[depth:]
    relaxed = {loop.var for loop in inside if loop.var is not None and loop.kind != "thread"}
    if consumer.grid is not None and scope not in PRIVATE_SCOPES:
        relaxed |= {loop.var for loop in consumer.path if loop.var is not None and loop.kind == "vthread"}
        relaxed |= {thread.var for thread in consumer.grid if scope != "shared" or not thread.is_block}
    return relaxed


def _in_loops(consumer: Plan, relaxed: set[Var]) -> tuple[Rewriter, set[Var]]:
    """A function that writes the consumer's axes in its loops' counters, and the counters to relax in its results.

    A ragged split overshoots: i < 10 split by 4 reaches i.outer * 4 + i.inner = 11, where a guard stops it. If both
    parts are relaxed, one counter below 10 takes their place, and the region is no larger than what is read.
    """
    counters = {
        axis: loop_variable(axis.name, consumer.extents[axis])
        for axis in _ragged_and_relaxed(consumer, relaxed)
        if is_static(consumer.extents[axis])
    }
    if not counters:
        return substituter(consumer.bindings), relaxed
    known: dict[IterVar, Expr] = {
        axis: ZERO if counter.extent is ONE else counter for axis, counter in counters.items()
    }
    return in_terms_of(consumer, known), relaxed | set(counters.values())


def in_terms_of(consumer: Plan, known: Mapping[IterVar, Expr]) -> Rewriter:
    """A function that writes the consumer's axes in its loops' counters, but for the parts whose values are `known`."""
    op, leaves = consumer.stage.op, {loop.axis: loop.value for loop in consumer.loops}
    offsets = values_up(consumer.stage.relations, consumer.extents, {**leaves, **known})
    starts = consumer.region.start + (() if consumer.reduction is None else consumer.reduction.starts)
    bindings: dict[Var, Expr] = {}
    for axis, start in zip(op.axis + op.reduce_axis, starts, strict=True):
        bindings[axis.var] = index.add(substitute(start, bindings), offsets[axis])
    return substituter(bindings)


def _ragged_and_relaxed(consumer: Plan, relaxed: set[Var]) -> list[IterVar]:
    """The axes with a ragged split, of which every loop is relaxed."""
    if not consumer.ragged:
        return []
    whole = {loop.axis for loop in consumer.loops if loop.var is None or loop.var in relaxed}
    for relation in reversed(consumer.stage.relations):
        if whole.issuperset(relation.results):
            whole.update(relation.sources)
    return [axis for axis in consumer.ragged if axis in whole]


def hull_of_all(spans: list[Span | None]) -> Span | None:
    known = [span for span in spans if span]
    return hull(known) if known and len(known) == len(spans) else None


def clipped(span: Span | None, extent: Expr) -> tuple[Expr, Expr]:
    """The start and size of one side of a region, which is never larger than the tensor's own `extent`."""
    if span is None:
        return ZERO, extent
    size = index.shift(span.width, 1)
    if type(extent) is Const:
        # All that the span ever covers of the tensor. If one step covers as much, it has no need to slide.
        first = int(max(span.base.lo, 0))
        count = int(min(span.last.hi + 1, extent.value)) - first
        if count <= size.lo or type(size) is not Const:
            return (index.number(first), index.number(count)) if count > 0 else (ZERO, ZERO)
    elif holds(index.less_equal(extent, size)):
        return ZERO, extent
    elif is_static(span.base) and type(size) is not Const:  # it does not slide, so both ends can be clipped now
        start, end = index.maximum(span.base, ZERO), index.shift(span.last, 1)
        if not holds(index.less_equal(end, extent)):
            end = index.minimum(end, extent)
        return start, index.sub(end, start)
    return span.base, size


def _in_whole_tiles(stage: Stage, region: Region) -> Region:
    """Grow a tensorized stage's region to whole tiles of its intrinsic, where the tensor has room.

    A tensor that was padded from 30 to 32 for a 16-wide instruction would otherwise be cropped to the 30 that are read.
    """
    tensorized = stage.tensorized_loops
    if not tensorized:
        return region
    splits = [each for each in stage.relations if isinstance(each, Split) and each.inner in tensorized]
    shape = list(region.shape)
    for dimension, axis in enumerate(stage.op.axis):
        family = descendants(stage.relations, [axis])
        tile = next((each.factor for each in splits if each.parent in family and each.factor is not None), None)
        if tile is not None:
            grown = index.mul(index.ceildiv(shape[dimension], tile), tile)
            if holds(index.less_equal(index.add(region.start[dimension], grown), stage.op.shape[dimension])):
                shape[dimension] = grown
    return Region(region.start, tuple(shape))
