"""Which digits of a contraction become the rows and the columns of its tiles on a CPU.

Vectors run along the columns. That needs a right operand that lies in order along them, or can be packed so.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tekit.analysis.counts import operations_of
from tekit.auto.accesses import is_view
from tekit.auto.contractions import Contraction, Digit, Operand, Orientation, extent_of
from tekit.auto.cpu.instructions import DotProduct, dot_product_for
from tekit.auto.cpu.tiles import RegisterTile, register_tile
from tekit.auto.graph import Group
from tekit.auto.model import processor as timing
from tekit.auto.model.core import cycles_of
from tekit.auto.model.processor import Processor
from tekit.auto.sizing import ceil_div, size
from tekit.dsl.tensor import ComputeOp
from tekit.ir.expr import Cast
from tekit.ir.rewrite import nodes

_ENOUGH_ROWS = 100  # that a ragged last tile matters little
_DOT_PRODUCT = 0.6  # cycles, with the addition that it may need
_MOVED_ALONE = 1.5  # cycles to move an element by itself, and not in a vector


@dataclass(frozen=True, slots=True, eq=False)
class Matrices:
    """An orientation whose rows are fused into one loop, and its columns into another. `outer` are the other digits."""

    sides: Orientation
    outer: Sequence[Digit]
    tile: RegisterTile
    instruction: DotProduct | None
    has_temporaries: bool  # an update is more than one multiply-add
    cycles: float  # a first guess at the whole product's


def can_pack(operands: Collection[Operand], digits: Collection[Digit]) -> bool:
    """Whether these operands can be laid out in panels along these digits."""
    return all(operand.dimension(digit) is not None for operand in operands for digit in digits)


def is_computed(operand: Operand, group: Group) -> bool:
    """Whether it takes work to read, such as a test for padding, which a copy would do just once."""
    op = operand.tensor.op
    if not isinstance(op, ComputeOp) or op not in group.stages:
        return False
    return not is_view(op) or any(is_computed(replace(operand, tensor=each), group) for each in op.input_tensors)


def ranked_matrices(contraction: Contraction, group: Group, processor: Processor) -> list[Matrices]:
    """The best first, by the time of their register tiles and of the transpositions that they need."""
    found = []
    for whole in contraction.orientations():
        for rows in _rows(contraction, whole, group):
            sides = replace(whole, rows=rows, columns=_columns(contraction, whole, processor))
            for instruction in dict.fromkeys([None, dot_product_for(contraction, sides, processor)]):
                found.append(_rated(contraction, sides, instruction, group, processor))
    return sorted(found, key=lambda matrices: matrices.cycles)


def _columns(contraction: Contraction, sides: Orientation, processor: Processor) -> Sequence[Digit]:
    """The last digit, and those before it for as long as a vector of them stays in one piece of the result."""
    long = [digit for digit in contraction.spatial if digit.extent > 1]
    lanes = processor.lanes(contraction.op.output(0).dtype)
    columns = [sides.columns[-1]]
    for digit in reversed(sides.columns[:-1]):
        is_adjacent = long.index(digit) + 1 == long.index(columns[0])
        is_a_block = len(columns) == 1 and columns[0].extent < 4 * lanes and _divides_either(columns[0].extent, lanes)
        if columns[0].is_symbolic or not can_pack(sides.right, [digit, *columns]) or not (is_adjacent or is_a_block):
            break
        columns.insert(0, digit)
    return columns


def _divides_either(a: int, b: int) -> bool:
    return a % b == 0 or b % a == 0


def _rows(contraction: Contraction, sides: Orientation, group: Group) -> Iterator[Sequence[Digit]]:
    """All the digits of the rows, unless a job must copy its own band of them, or a condition would vary in a tile."""
    rows = [sides.rows[-1]]
    is_copied = any(is_computed(operand, group) for operand in sides.left)
    for digit in reversed(sides.rows[:-1]):
        if rows[0].is_symbolic or (is_copied and len(rows) > 1 and extent_of(rows) >= _ENOUGH_ROWS):
            break
        if not contraction.condition.free.isdisjoint([digit.counter, rows[0].counter]):
            break
        is_apart = any(each.extent > 1 for each in _between(contraction.spatial, digit, rows[0]) if not each.radix)
        if is_apart and extent_of(rows) >= _ENOUGH_ROWS:
            break
        if is_apart or (is_copied and extent_of(rows) >= _ENOUGH_ROWS):
            yield list(rows)
        rows.insert(0, digit)
    yield rows


def _between(digits: Sequence[Digit], first: Digit, last: Digit) -> Sequence[Digit]:
    return digits[digits.index(first) + 1 : digits.index(last)]


def _rated(
    contraction: Contraction, sides: Orientation, instruction: DotProduct | None, group: Group, processor: Processor
) -> Matrices:
    op = contraction.op
    outer = [digit for digit in contraction.spatial if digit not in (*sides.rows, *sides.columns)]
    lanes, depth = processor.lanes(op.output(0).dtype), extent_of(contraction.reduced)
    rows, columns = extent_of(sides.rows), extent_of(sides.columns)
    run = sides.rows[-1].extent if len(sides.rows) > 1 and not can_pack(sides.left, sides.rows) else 0
    strided = [operand for operand in sides.right if operand.stride(sides.columns[-1]) != 1]
    if instruction:
        vectors, steps = ceil_div(columns, instruction.lanes), ceil_div(depth, instruction.group)
        tile = register_tile(processor, rows, vectors, steps, _DOT_PRODUCT, run)
        # What is left over from whole instructions runs as plain vectors.
        plain = (
            bool(columns % instruction.lanes) / vectors
            + instruction.step.extent % instruction.group / instruction.step.extent
        )
        cycles = tile.cycles * extent_of(outer) + size(op.shape) * depth / lanes * plain
        # The instruction needs its groups side by side, which a few rows do not repay unless that is done just once.
        regrouped = [*sides.right, *[operand for operand in sides.left if operand.stride(instruction.step) != 1]]
        moved = sum(size(operand.tensor.shape) for operand in regrouped if operand.tensor.op not in group.constants)
        cycles += moved * _MOVED_ALONE / instruction.group
    else:
        unpacked = [operand for operand in strided if not can_pack([operand], sides.columns)]
        moves = sum(min(abs(operand.stride(sides.columns[-1]) or lanes), lanes) for operand in unpacked)
        gather = moves * timing.LOAD
        tile = register_tile(processor, rows, ceil_div(columns, lanes), depth, _update(op, lanes), run, gather)
        cycles = tile.cycles * extent_of(outer)
    has_temporaries = _update(op, lanes) > timing.THROUGHPUT["fma"]
    if sides.columns[-1] is not last_digit(contraction):
        cycles += size(op.shape) * _MOVED_ALONE
    for operand in strided:
        if can_pack([operand], sides.columns) and operand.tensor.op not in group.constants:
            cycles += size(operand.tensor.shape) * _MOVED_ALONE
    return Matrices(sides, outer, tile, instruction, has_temporaries, cycles)


def last_digit(contraction: Contraction) -> Digit:
    """The one along which the result lies in order."""
    return [digit for digit in contraction.spatial if digit.extent > 1][-1]


def _update(op: ComputeOp, lanes: int) -> float:
    """The cycles of one update. A conversion of an operand is shared by a whole row or column."""
    assert op.reduction is not None
    step = op.combiner(op.combiner.lhs, op.reduction.source)
    work = sum(cycles_of(node, lanes) for node in nodes(step) if operations_of(node) and type(node) is not Cast)
    return max(work, timing.THROUGHPUT["fma"])
