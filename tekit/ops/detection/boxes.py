"""When one box drops another. Every version of NMS asks here, so all give the same rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tekit import te
from tekit.dsl.ir_builder import BufferVar, IRBuilder
from tekit.ops.aliases import Extent
from tekit.tir import PrimExpr


class BoundingBox(NamedTuple):
    """A class, negative for a row that takes no part, and two corners."""

    label: PrimExpr
    x1: PrimExpr
    y1: PrimExpr
    x2: PrimExpr
    y2: PrimExpr

    def named(self, ib: IRBuilder, name: str) -> BoundingBox:
        """The same box, read now and once."""
        return BoundingBox(*[ib.let(f"{name}.{field}", value) for field, value in zip(self._fields, self, strict=True)])

    def store(self, memory: BufferVar, block: Extent, lane: Extent) -> None:
        """Write the box to memory from `allocate_boxes`."""
        for field, value in enumerate(self):
            memory[block, field, lane] = value


def allocate_boxes(
    ib: IRBuilder, dtype: str, blocks: Extent, lanes: Extent, name: str, scope: str | None = None
) -> BufferVar:
    """Memory for blocks of boxes, in which each field of a block is one vector."""
    return ib.allocate(dtype, (blocks, len(BoundingBox._fields), lanes), name, scope)


def load_box(memory: BufferVar, block: Extent, lane: Extent, name: str) -> BoundingBox:
    """Read a box from memory from `allocate_boxes`."""
    return BoundingBox(*[memory[block, field, lane] for field in range(len(BoundingBox._fields))]).named(
        memory.builder, name
    )


def lesser(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """`a` if it is less, else `b`, as when either is NaN. That is one instruction, where `te.min` is three."""
    return te.if_then_else(a < b, a, b)


def greater(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """`a` if it is greater, else `b`."""
    return te.if_then_else(a > b, a, b)


def suppresses(ib: IRBuilder | None, a: BoundingBox, b: BoundingBox, threshold: float) -> PrimExpr:
    """Whether two boxes of one class overlap, with an intersection over union of `threshold` or more.

    A device may fuse a product into the sum that follows it and round once, which would tip an IoU that is just at
    the threshold. So each product passes through an `abs` or a `lesser`, which changes no overlap, on its way.
    A NaN corner makes an area NaN, and so the answer false. A compute body has no `ib`.
    """

    def let(name: str, value: PrimExpr) -> PrimExpr:
        return value if ib is None else ib.let(name, value)

    zero, tiny = te.const(0, a.x1.dtype), float(np.finfo(a.x1.dtype).tiny)
    area_a, area_b = (let("area", te.abs((box.x2 - box.x1) * (box.y2 - box.y1))) for box in (a, b))
    width = let("width", lesser(a.x2, b.x2) - greater(a.x1, b.x1))
    height = let("height", lesser(a.y2, b.y2) - greater(a.y1, b.y1))
    product = let("product", greater(width, zero) * height)
    shared = let("shared", lesser(area_a, product))
    return te.all(a.label == b.label, shared >= tiny, shared / (area_a + area_b - shared) >= threshold)
