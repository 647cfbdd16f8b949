"""The steps that every matrix product shares, be it a matmul, a convolution or the middle of Winograd's algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tekit.ops.checks import known
from tekit.ops.cpu.loops import fused, unroll_and_vectorize
from tekit.ops.sizing import extent_of, knob
from tekit.te import Schedule, Stage, Tensor
from tekit.tir import IterVar
from tekit.tune import Config


@dataclass(frozen=True, slots=True)
class MatrixView:
    """A tensor seen as matrices: these dimensions count their rows, those their columns, and the rest the matrices."""

    rows: Sequence[int]
    columns: Sequence[int]
    groups: int = 1  # the columns are those of this many matrices, side by side

    def columns_by_group(self, stage: Stage) -> list[IterVar]:
        """The loop over the groups, if there are several, and then the one over a group's columns."""
        column = fused(stage, [stage.op.axis[at] for at in self.columns])
        return list(stage.split(column, nparts=self.groups)) if self.groups > 1 else [column]

    def tile(self, stage: Stage, height: int, width: int) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Walk each matrix tile by tile: `(down, across, row, column)`."""
        rows, columns = ([stage.op.axis[at] for at in part] for part in (self.rows, self.columns))
        rows = [axis for axis in rows if axis.range.extent.hi > 1] or rows[-1:]
        others = [axis for axis in stage.op.axis if axis not in rows + columns]
        if others + rows + columns != list(stage.op.axis):
            stage.reorder(*others, *rows, *columns)
        row = fused(stage, rows)
        *group, column = self.columns_by_group(stage)
        if group:
            stage.reorder(*group, row)
        return stage.tile(row, column, height, width)


def sum_in_registers(s: Schedule, result: Tensor, matrix: MatrixView, height: int, width: int) -> Tensor:
    """Give the reduction a tile of sums that is unrolled down and vectorized across, inside all its steps."""
    matrix.tile(s[result], height, width)
    sums: Tensor = s.cache_write(result, "local")
    *_, row, column = s[sums].op.axis
    s[sums].reorder(*s[sums].op.reduce_axis, row, column)
    unroll_and_vectorize(s[sums], row, column)
    return sums


def unroll_steps(sums: Stage, cfg: Config, axis: IterVar | None = None) -> None:
    """Unroll a few steps of the innermost reduction, as many as divide it."""
    axis = axis or sums.op.reduce_axis[-1]
    divisors = [count for count in (1, 2, 3, 4, 8) if (known(extent_of(axis)) or 1) % count == 0]
    factor = knob(cfg, "unroll", divisors, max(count for count in divisors if count <= 4))
    _, inner = sums.split(axis, factor)
    sums.unroll(inner)


def pack(s: Schedule, operand: Tensor, sums: Tensor, matrix: MatrixView, width: int) -> Tensor:
    """Let `sums` read a copy of `operand` in panels of `width` columns, each of them contiguous."""
    panels = in_panels(s, s.cache_read(operand, "global", [sums]), matrix, width)
    s[panels].vectorize(s[panels].op.axis[-1])
    return panels


def in_panels(s: Schedule, tensor: Tensor, matrix: MatrixView, width: int) -> Tensor:
    """Store a computed tensor as (panel, the matrix's rows..., column), and return that."""
    stage = s[tensor]
    rows, columns = ([stage.op.axis[at] for at in part] for part in (matrix.rows, matrix.columns))
    if len(columns) > 1:
        stage.reorder(*rows, *columns)
    *group, column = matrix.columns_by_group(stage)
    panel, column = stage.split(column, width)
    return change_layout(s, tensor, *group, panel, *rows, column)


def change_layout(s: Schedule, tensor: Tensor, *loops: IterVar) -> Tensor:
    """Store a computed tensor in the order of `loops`: `cache_write` gives its cache the shape of the loops."""
    s[tensor].reorder(*loops)
    stored: Tensor = s.cache_write(tensor, "global")
    s[tensor].compute_inline()
    return stored
