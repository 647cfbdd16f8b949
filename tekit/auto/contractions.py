"""A reduction seen as a matrix product, by which operands each of its axes indexes. Nothing here depends on the target.

    Y[n, o, h, w] = sum(X[n, c, h + r, w + s] * W[o, c, r, s])

`o` indexes only W, and `n`, `h` and `w` only X. So either side can be the columns and the other the rows, and each
element of one meets many of the other. An axis that indexes both is a batch. What the body does with its operands does
not matter: a distance has the same shape.

An axis that the body divides, as a grouped convolution does with `o // 8`, is two digits with roles of their own.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tekit.auto.accesses import formula_of, has_fixed_bounds, is_read_once, stride
from tekit.auto.sizing import ceil_div, size, trip_count
from tekit.dsl.axes import IterVar
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Load, Op, Var, loop_variable
from tekit.ir.rewrite import loads, nodes, substituter


@dataclass(frozen=True, slots=True, eq=False)
class Digit:
    """An axis, or its quotient or remainder by `radix`."""

    axis: IterVar
    counter: Var
    extent: int
    whole: Expr  # the axis, in the counters of its digits
    radix: int = 0
    is_remainder: bool = False

    @property
    def is_symbolic(self) -> bool:
        return type(self.axis.range.extent) is not Const


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """One read of a reduction's terms."""

    tensor: Tensor
    reader: ComputeOp  # the reduction, or a stage that is inlined into it
    read: Load  # in the digits' counters

    def uses(self, digit: Digit) -> bool:
        return digit.counter in self.read.free

    def stride(self, digit: Digit) -> int | None:
        return stride(self.read, digit.counter)

    def dimension(self, digit: Digit) -> int | None:
        """The one dimension that a digit indexes, if its axis is the whole index there."""
        found = [at for at, place in enumerate(self.read.args) if not place.free.isdisjoint(digit.whole.free)]
        return found[0] if len(found) == 1 and self.read.args[found[0]] is digit.whole else None


@dataclass(frozen=True, slots=True, eq=False)
class Orientation:
    """One way to see a contraction as matrices. The `right` operands move along columns, and the `left` along rows."""

    rows: Sequence[Digit]
    columns: Sequence[Digit]
    left: Sequence[Operand]
    right: Sequence[Operand]


class Contraction:
    """The digits and operands of a reduction. It sees through the `inlined` stages that it reads once."""

    def __init__(self, op: ComputeOp, inlined: Collection[Operation] = ()) -> None:
        assert op.reduction is not None
        self.op = op
        found = list(_operands(op, op, op.reduction.source, inlined))
        roots = [op.reduction.condition, *[read for _, read in found]]
        digits = {axis: _digits(axis, roots) for axis in op.axis + op.reduce_axis}
        self.spatial = [digit for axis in op.axis for digit in digits[axis]]
        self.reduced = [digit for axis in op.reduce_axis for digit in digits[axis]]
        in_counters = substituter({axis.var: parts[0].whole for axis, parts in digits.items()})
        self.condition = in_counters(op.reduction.condition)
        self.operands = [
            Operand(read.source, reader, counted)
            for reader, read in found
            if isinstance(counted := in_counters(read), Load)
        ]

    def orientations(self) -> list[Orientation]:
        """Each way to take the digits that index just some operands as columns, and those of the others as rows."""
        if self.op.num_outputs > 1 or not has_fixed_bounds(self.op):
            return []
        users = {
            digit: tuple(operand for operand in self.operands if operand.uses(digit))
            for digit in self.spatial
            if digit.extent > 1
            and all(operand.stride(digit) is not None or not digit.radix for operand in self.operands)
        }
        found = []
        for right in dict.fromkeys(reversed(users.values())):
            columns = [digit for digit in users if users[digit] == right]
            rows = [digit for digit in users if users[digit] and set(users[digit]).isdisjoint(right)]
            left = [operand for operand in self.operands if any(map(operand.uses, rows))]
            if not rows and self._has_narrow_integers():  # their dot products pay even on a matrix of one row
                rows = [digit for digit in self.spatial if digit.extent == 1][-1:]
                left = [operand for operand in self.operands if operand not in right]
            if right and rows and left:
                found.append(Orientation(rows, columns, left, right))
        return found

    def _has_narrow_integers(self) -> bool:
        return all(operand.tensor.dtype in ("int8", "uint8", "int16") for operand in self.operands)


def extent_of(digits: Iterable[Digit]) -> int:
    return size(digit.extent for digit in digits)


def split_into_digits(stage: Stage, digits: Iterable[Digit], axes: Mapping[IterVar, IterVar]) -> dict[Digit, IterVar]:
    """Give a stage a loop for each digit. `axes` has the stage's own axis for each of the reduction's."""
    halves: dict[IterVar, tuple[IterVar, IterVar]] = {}
    loops = {}
    for digit in digits:
        axis = axes[digit.axis]
        if digit.radix and axis not in halves:
            halves[axis] = stage.split(axis, digit.radix)
        loops[digit] = halves[axis][digit.is_remainder] if digit.radix else axis
    return loops


def _operands(
    op: ComputeOp, reader: ComputeOp, terms: Iterable[Expr], inlined: Collection[Operation]
) -> Iterator[tuple[ComputeOp, Load]]:
    for read in loads(terms):
        if read.source.op in inlined and is_read_once([read], op):
            yield from _operands(op, read.source.op, [formula_of(read)], inlined)
        else:
            yield reader, read


def _digits(axis: IterVar, roots: Sequence[Expr]) -> list[Digit]:
    extent = trip_count([axis])
    radices = {
        node.args[1].value
        for node in nodes(roots)
        if type(node) is Op and node.name in ("floordiv", "floormod") and type(node.args[1]) is Const
        if abs(index.terms_of(node.args[0])[0].get(axis.var, 0)) == 1
    }
    radix = min(radices, default=0)
    if not 1 < radix < extent or type(axis.range.extent) is not Const or axis.range.min is not index.ZERO:
        counter = loop_variable(axis.name, extent)
        return [Digit(axis, counter, extent, counter if extent > 1 else index.ZERO)]
    count = ceil_div(extent, radix)
    quotient, remainder = loop_variable(f"{axis.name}.outer", count), loop_variable(f"{axis.name}.inner", radix)
    whole = index.combine([(quotient, radix), (remainder, 1)])
    return [Digit(axis, quotient, count, whole, radix), Digit(axis, remainder, radix, whole, radix, is_remainder=True)]
