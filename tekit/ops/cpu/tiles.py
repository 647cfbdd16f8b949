"""The steps that every matrix product shares, be it a matmul, a convolution or the middle of Winograd's algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tekit.ops.cpu.loops import fused, in_registers
from tekit.te import Schedule, Stage, Tensor


@dataclass(frozen=True, slots=True)
class Matrix:
    """A tensor seen as matrices: these dimensions count their rows, those their columns, and the rest the matrices."""

    rows: Sequence[int]
    columns: Sequence[int]

    def tile(self, stage: Stage, height: int, width: int) -> tuple[Any, Any, Any, Any]:
        """Walk each matrix tile by tile: `(down, across, row, column)`."""
        rows, columns = ([stage.op.axis[at] for at in part] for part in (self.rows, self.columns))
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


def pack(s: Schedule, operand: Tensor, sums: Tensor, columns: Sequence[int], width: int) -> Tensor:
    """Let `sums` read a copy of `operand` in panels of `width` columns, each of them contiguous.

    A cache takes the shape of its stage's loops, so a cache of a tiled copy is the operand in another layout.
    """
    copy = s.cache_read(operand, "global", [sums])
    panels = in_panels(s, copy, columns, width)
    s[panels].vectorize(s[panels].op.axis[-1])
    return panels


def in_panels(s: Schedule, tensor: Tensor, columns: Sequence[int], width: int) -> Tensor:
    """Store a computed tensor as (panel, its other dimensions..., column), and return that."""
    stage = s[tensor]
    across = [stage.op.axis[at] for at in columns]
    others = [axis for axis in stage.op.axis if axis not in across]
    if len(across) > 1:
        stage.reorder(*others, *across)
    panel, column = stage.split(fused(stage, across), width)
    stage.reorder(panel, *others, column)
    panels: Tensor = s.cache_write(tensor, "global")
    stage.compute_inline()
    return panels
