"""How much of each tensor one tile of a kernel's output needs: bounds inference, before there are any loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir import index
from tekit.ir.expr import Expr, Load, Var, is_static, loop_variable
from tekit.ir.rewrite import substituter
from tekit.ir.spans import Span, relax
from tekit.lowering.bounds import clipped, hull_of_all

Shape = Sequence[Expr]
Source = ComputeOp | Tensor  # one of the kernel's stages, or an input


def source_of(read: Load, stages: Container[ComputeOp]) -> Source:
    source: Source = read.source.op if read.source.op in stages else read.source
    return source


def regions(reads: Mapping[ComputeOp, Sequence[Load]], tile: Mapping[int, int]) -> dict[Source, Shape]:
    """`reads` are those of each stage, the output first. `tile` has a side for each of its axes that is cut."""
    output = next(iter(reads))
    spans: dict[Source, dict[int, list[Span | None]]] = defaultdict(lambda: defaultdict(list))
    for axis, side in tile.items():
        tiles = loop_variable("tile", index.ceildiv(output.shape[axis], index.number(side)))
        spans[output][axis].append(Span(index.scale(tiles, side), index.number(side - 1)))

    def box(op: Source) -> list[tuple[Expr, Expr]]:
        return [clipped(hull_of_all(spans[op][at]), extent) for at, extent in enumerate(op.shape)]

    for op, its_reads in reads.items():
        ranges = {axis.var: side for axis, side in zip(op.axis, box(op), strict=True)}
        if op.reduction is not None:
            ends = zip(op.reduction.starts, op.reduction.extents, strict=True)
            ranges |= {axis.var: each for axis, each in zip(op.reduce_axis, ends, strict=True)}
        unknown = {axis.var for axis in op.reduce_axis if not all(map(is_static, ranges[axis.var]))}
        counters: dict[Var, Var] = {
            var: loop_variable(var.name, ranges[var][1]) for var in ranges if var not in unknown
        }
        in_counters = substituter({var: index.add(ranges[var][0], counter) for var, counter in counters.items()})
        relaxed = set(counters.values())
        indices = [(source_of(read, reads), *each) for read in its_reads for each in enumerate(read.args)]
        for source, dimension, at in dict.fromkeys(indices):
            is_known = not at.reads and at.free.isdisjoint(unknown)
            spans[source][dimension].append(relax(in_counters(at), relaxed) if is_known else None)
    sources = [source_of(read, reads) for its_reads in reads.values() for read in its_reads]
    return {op: [length for _, length in box(op)] for op in dict.fromkeys([*reads, *sources])}
