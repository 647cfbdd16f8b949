"""How a definition uses each tensor, which decides what values make a valid and revealing test of it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tekit.backends.inputs.sizes import expressions_of, shape_of
from tekit.dsl.extern import ExternOp
from tekit.dsl.reducers import Combiner
from tekit.dsl.tensor import ComputeOp, Operation, Tensor, upstream
from tekit.ir.dtypes import BOOL, FLOATS
from tekit.ir.expr import Call, Expr, Load, Op, is_static
from tekit.ir.operators import DIVISIONS
from tekit.ir.rewrite import loads, nodes
from tekit.ir.stmt import For, While
from tekit.ir.visit import walk
from tekit.runtime.sizes import Sizes, value_of

_TYPICAL_EXTENT = 16  # stands in for the extent of a loop that data or another axis decides


@dataclass(slots=True)
class InputUse:
    """What becomes of a tensor's elements."""

    below: float = math.inf  # they index a dimension of this extent
    rising: bool = False  # they start a loop, as a sparse matrix's row pointers do
    ranked: bool = False  # the largest or smallest wins, so few should tie
    equated: bool = False  # they are tested for equality, most likely with 0
    divides: bool = False
    multiplied: bool = False  # into one long product, which must neither overflow nor vanish
    controls_loops: bool = False  # a large one could make a loop run for hours
    feeds_extern: bool = False  # hand-written IR reads them, and its rounding error can only be guessed

    def include(self, other: InputUse) -> None:
        self.below = min(self.below, other.below)
        self.rising |= other.rising
        self.ranked |= other.ranked
        self.equated |= other.equated
        self.divides |= other.divides
        self.multiplied |= other.multiplied


Uses = dict[Tensor, InputUse]


def find_uses(ops: Sequence[Operation], sizes: Sizes) -> Uses:
    """Go from consumers to producers, handing each use on to the tensors that a value is made of."""
    uses: Uses = defaultdict(InputUse)
    for op in reversed(ops):
        if isinstance(op, ExternOp):
            _note_extern(uses, op, sizes)
        elif isinstance(op, ComputeOp):
            _note_compute(uses, op, sizes)
    return uses


def _hand_down(uses: Uses, exprs: Iterable[Expr], use: InputUse) -> None:
    """Add `use` to the tensors that `exprs` load. A condition inside an index is not itself an index."""
    seen, stack = set(), list(exprs)
    while stack:
        node = stack.pop()
        is_condition_of_index = node.type == BOOL and use.below < math.inf
        if isinstance(node, Load):
            uses[node.source].include(use)
        elif node.reads and node not in seen and not is_condition_of_index:
            seen.add(node)
            stack += node.args


def _with_sources(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [output for op in upstream(tensor.op for tensor in tensors) for output in op.outputs]


def _note_extern(uses: Uses, op: ExternOp, sizes: Sizes) -> None:
    """Any integer that hand-written IR reads may be an index."""
    longest = max(max(shape_of(tensor, sizes), default=1) for tensor in (*op.inputs, *op.outputs))
    for tensor in op.inputs:
        if tensor.dtype not in FLOATS:
            uses[tensor].include(InputUse(below=longest))
    has_call = any(isinstance(node, Call) for node in nodes(expressions_of(op)))
    has_open_loop = any(
        isinstance(stmt, While) or (isinstance(stmt, For) and not is_static(stmt.extent)) for stmt in walk(op.body)
    )
    for tensor in _with_sources(op.inputs):
        uses[tensor].feeds_extern = True
        if (has_call or has_open_loop) and tensor.dtype not in FLOATS:
            uses[tensor].controls_loops = True


def _note_compute(uses: Uses, op: ComputeOp, sizes: Sizes) -> None:
    indices = [pair for read in loads(op.body) for pair in zip(read.args, shape_of(read.source, sizes), strict=True)]
    for index, length in indices:
        _hand_down(uses, [index], InputUse(below=length))
    for node in nodes(op.body):
        if isinstance(node, Op) and node.name in ("eq", "ne"):
            _hand_down(uses, node.args, InputUse(equated=True))
        elif isinstance(node, Op) and node.name in DIVISIONS:
            _hand_down(uses, node.args[1:], InputUse(divides=True))
    reduce = op.reduction
    if reduce is None:
        for tensor, value in zip(op.outputs, op.body, strict=True):
            _hand_down(uses, [value], uses[tensor])
        return
    for axis, start, extent in zip(reduce.axis, reduce.starts, reduce.extents, strict=True):
        lengths = [length for index, length in indices if axis.var in index.free and not index.reads]
        end = min(lengths) + 1 if lengths else _TYPICAL_EXTENT
        _hand_down(uses, [start, extent], InputUse(below=end, rising=start.reads))
    for tensor in _with_sources(load.source for load in loads([*reduce.starts, *reduce.extents])):
        uses[tensor].controls_loops = True
    operators = operators_of(reduce.combiner)
    ranks = not operators.isdisjoint({"min", "max", "lt", "le"})
    _hand_down(uses, reduce.source, InputUse(ranked=ranks, multiplied=operators == {"mul"}))


def operators_of(combiner: Combiner) -> set[str]:
    """The names of the operators that a reducer merges with."""
    return {node.name for node in nodes(combiner.result) if isinstance(node, Op)}


def reduction_steps(op: Operation, sizes: Sizes) -> int:
    """About how many terms go into each element of `op`."""
    if not isinstance(op, ComputeOp) or op.reduction is None:
        return 1
    extents = op.reduction.extents
    return math.prod(max(value_of(extent, sizes), 1) if is_static(extent) else _TYPICAL_EXTENT for extent in extents)
