"""Packing: a copy of an operand in the order that a product's tiles read it.

B[k, j]   becomes   B.packed[j // 16, k, j % 16]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tekit.auto.contractions import Digit, Operand, split_into_digits
from tekit.auto.cpu.loops import fused, put_in_order
from tekit.auto.sizing import size
from tekit.dsl.axes import IterVar
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Panels:
    """A layout of (batch..., panel, steps..., `width` of the fused `digits`).

    For a dot product, each element is then a `group` of neighbours along the last step.
    """

    digits: Sequence[Digit]
    width: int
    steps: Sequence[Digit]
    lanes: int
    group: int = 1


def in_panels(s: Schedule, copy: Tensor, operand: Operand, panels: Panels) -> Stage:
    """Give `copy` that layout, and return the stage that fills it."""
    stage, digits = s[copy], panels.digits
    axes = {digit.axis: stage.op.axis[at] for digit in digits if (at := operand.dimension(digit)) is not None}
    loops = list(split_into_digits(stage, digits, axes).values())

    def depth(axis: IterVar) -> int:
        """How far in among the product's steps the loop over a dimension stands, or -1 for a batch."""
        if axis not in stage.op.axis:
            return -1
        place = operand.read.args[stage.op.axis.index(axis)]
        return max([number for number, step in enumerate(panels.steps) if step.counter in place.free], default=-1)

    others = sorted([axis for axis in stage.leaf_iter_vars if axis not in loops], key=depth)
    batch = [axis for axis in others if depth(axis) < 0]
    steps, group = others[len(batch) :], list[IterVar]()
    put_in_order(stage, *others, *loops)
    panel, column = stage.split(fused(stage, loops), panels.width)
    if panels.group > 1:
        steps[-1], *group = stage.split(steps[-1], panels.group)
    packed = s[change_layout(s, copy, *batch, panel, *steps, column, *group)]

    panel, *steps, column = packed.op.axis[len(batch) : len(packed.op.axis) - len(group)]
    if operand.stride(digits[-1]) == 1:
        put_in_order(packed, *steps, panel)  # so that it reads whole rows
    elif panels.width > panels.lanes:
        # Each lane reads a row of its own. More rows at a time could be more than a set of the cache holds.
        vector, column = packed.split(column, panels.lanes)
        packed.reorder(vector, *steps, column)
    if group:
        packed.reorder(packed.op.axis[-1], column)
        packed.unroll(packed.op.axis[-1])
    packed.vectorize(column)
    return packed


def change_layout(s: Schedule, tensor: Tensor, *loops: IterVar) -> Tensor:
    """Store a computed tensor in the order of `loops`: `cache_write` gives its cache the shape of the loops."""
    put_in_order(s[tensor], *loops)
    stored: Tensor = s.cache_write(tensor, "global")
    s[tensor].compute_inline()
    return stored


def outer_steps(packed: Stage) -> dict[IterVar, int]:
    """The loops of a packing stage that threads may share, with their extents."""
    loops = {}
    for axis in packed.leaf_iter_vars:
        if axis not in packed.op.axis or axis in packed.annotations:
            break
        loops[axis] = size([axis.range.extent])
    return loops
