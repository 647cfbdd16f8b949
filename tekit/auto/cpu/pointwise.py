"""A stage that is no reduction: vectors along the dimension that it writes in order."""

from __future__ import annotations

from collections.abc import Sequence

from tekit.auto.accesses import stride
from tekit.auto.cpu.loops import Tiling
from tekit.auto.model.processor import LINE, Processor
from tekit.auto.sizing import long_dimensions, size
from tekit.dsl.stage import Stage
from tekit.ir.dtypes import INDEX, size_of
from tekit.ir.expr import Const, Expr, Load, Op
from tekit.ir.rewrite import loads, nodes
from tekit.lowering.inline import inlined_body


def pointwise(stage: Stage, processor: Processor, whole_from: int = 0) -> Tiling:
    """The stage's dimensions from `whole_from` on are computed whole, so that they can be fused."""
    op, body = stage.compute_op, inlined_body(stage)
    long = long_dimensions(op.shape)
    if not long:
        return Tiling({}, "it has one element")
    last, dtype = long[-1], op.output(0).dtype
    lanes, name = processor.lanes(dtype), op.axis[last].name
    for read in loads(body):
        crossing = [at for at in long[:-1] if stride(read, op.axis[at].var) == 1]
        if crossing and abs(stride(read, op.axis[last].var) or 0) >= lanes:
            reason = f"`{read.source.name}` is read transposed, so squares use up each line while it is in the cache"
            return Tiling({crossing[-1]: LINE // size_of(dtype), last: lanes}, reason)
    first = last
    while first > whole_from and size(op.shape[first:]) % lanes and _runs_on(stage, body, first - 1, last):
        first -= 1
    if first < last:
        return Tiling({last: lanes}, f"rows of `{name}` lie end to end, so vectors run across them", (), last - first)
    if len(long) > 1 and 2 * size([op.shape[last]]) <= lanes <= size([op.shape[long[-2]]]):
        reason = f"`{name}` is too short for a vector, so `{op.axis[long[-2]].name}` is one"
        return Tiling({last: size([op.shape[last]]), long[-2]: lanes}, reason)
    return Tiling({last: lanes}, f"`{op.name}` is written in order along `{name}`")


def stencil_dimensions(stage: Stage) -> list[int]:
    """Those along which the stage reads one tensor at several distances."""
    reads, found = loads(inlined_body(stage)), []
    for at in long_dimensions(stage.op.shape):
        var = stage.op.axis[at].var
        places = {(read.source, place) for read in reads for place in read.args if var in place.free}
        if len(places) > len({source for source, _ in places}):
            found.append(at)
    return found


def _runs_on(stage: Stage, body: Sequence[Expr], outer: int, last: int) -> bool:
    """Whether every read goes straight on from the end of a row to the next step of dimension `outer`."""
    op = stage.op
    if any(type(extent) is not Const for extent in op.shape[outer + 1 :]):
        return False
    axes = op.axis[outer].var, op.axis[last].var
    row = size(op.shape[outer + 1 :])
    for node in nodes(body):
        if type(node) is Load:
            across, along = (stride(node, var) for var in axes)
            if along is None or (size([op.shape[outer]]) > 1 and across != along * row):
                return False
        elif type(node) is Op and node.type == INDEX and not node.free.isdisjoint(axes):
            return False  # a clamp or a quotient
        elif node.type != INDEX and any(arg.type == INDEX and not arg.free.isdisjoint(axes) for arg in node.args):
            return False  # a test of the position, or the position as a value
    return True
