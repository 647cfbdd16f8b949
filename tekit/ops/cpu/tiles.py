"""The steps that every matrix product shares, be it a matmul, a convolution or the middle of Winograd's algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tekit.ops.checks import known
from tekit.ops.cpu.loops import fused, in_registers
from tekit.ops.sizing import knob
from tekit.te import Schedule, Stage, Tensor


@dataclass(frozen=True, slots=True)
class Matrix:
    """A tensor seen as matrices: these dimensions count their rows, those their columns, and the rest the matrices."""

    rows: Sequence[int]
    columns: Sequence[int]

    def tile(self, stage: Stage, height: int, width: int) -> tuple[Any, Any, Any, Any]:
        """Walk each matrix tile by tile: `(down, across, row, column)`."""
        rows, columns = ([stage.op.axis[at] for at in part] for part in (self.rows, self.columns))
        rows = [axis for axis in rows if axis.dom.extent.hi > 1] or rows[-1:]
        others = [axis for axis in stage.op.axis if axis not in rows + columns]
        if others + rows + columns != list(stage.op.axis):
            stage.reorder(*others, *rows, *columns)
        return stage.tile(fused(stage, rows), fused(stage, columns), height, width)


def sum_in_registers(s: Schedule, result: Tensor, matrix: Matrix, height: int, width: int) -> Tensor:
    """Give the reduction a tile of sums that is unrolled down and vectorized across, inside all its steps."""
    matrix.tile(s[result], height, width)
    sums: Tensor = s.cache_write(result, "local")
    *_, row, column = s[sums].op.axis
    s[sums].reorder(*s[sums].op.reduce_axis, row, column)
    in_registers(s[sums], row, column)
    return sums


def unroll_steps(sums: Stage, cfg: Any, axis: Any = None) -> None:
    """Write out a few steps of the innermost reduction, as many as divide it."""
    axis = axis or sums.op.reduce_axis[-1]
    divisors = [count for count in (1, 2, 3, 4, 8) if (known(axis.dom.extent) or 1) % count == 0]
    sums.unroll(sums.split(axis, knob(cfg, "unroll", divisors, max(count for count in divisors if count <= 4)))[1])


def pack(s: Schedule, operand: Tensor, sums: Tensor, matrix: Matrix, width: int) -> Tensor:
    """Let `sums` read a copy of `operand` in panels of `width` columns, each of them contiguous."""
    panels = in_panels(s, s.cache_read(operand, "global", [sums]), matrix, width)
    s[panels].vectorize(s[panels].op.axis[-1])
    return panels


def in_panels(s: Schedule, tensor: Tensor, matrix: Matrix, width: int) -> Tensor:
    """Store a computed tensor as (panel, the matrix's rows..., column), and return that."""
    stage = s[tensor]
    rows, columns = ([stage.op.axis[at] for at in part] for part in (matrix.rows, matrix.columns))
    if len(columns) > 1:
        stage.reorder(*rows, *columns)
    panel, column = stage.split(fused(stage, columns), width)
    return laid_out(s, tensor, panel, *rows, column)


def laid_out(s: Schedule, tensor: Tensor, *loops: Any) -> Tensor:
    """Store a computed tensor in the order of `loops`. A cache takes the shape of its stage's loops, so this is one."""
    s[tensor].reorder(*loops)
    stored: Tensor = s.cache_write(tensor, "global")
    s[tensor].compute_inline()
    return stored
