"""When one box drops another. Every version of NMS asks here, so all give the same rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tekit import te
from tekit.ops.detection.idioms import Builder, Memory


class Box(NamedTuple):
    """A class, negative for a row that takes no part, and two corners."""

    label: Any
    x1: Any
    y1: Any
    x2: Any
    y2: Any

    def named(self, ib: Builder, name: str) -> Box:
        """The same box, read now and once."""
        return Box(*[ib.let(f"{name}.{field}", value) for field, value in zip(self._fields, self, strict=True)])

    def store(self, memory: Memory, block: Any, lane: Any) -> None:
        """Write the box to memory from `allocate_boxes`."""
        for field, value in enumerate(self):
            memory[block, field, lane] = value


def allocate_boxes(ib: Builder, dtype: str, blocks: Any, lanes: Any, name: str, scope: str | None = None) -> Memory:
    """Memory for blocks of boxes, in which each field of a block is one vector."""
    return ib.allocate(dtype, (blocks, len(Box._fields), lanes), name, scope)


def load_box(memory: Memory, block: Any, lane: Any, name: str) -> Box:
    """Read a box from memory from `allocate_boxes`."""
    return Box(*[memory[block, field, lane] for field in range(len(Box._fields))]).named(memory.builder, name)


def lesser(a: Any, b: Any) -> Any:
    """`a` if it is less, else `b`, as when either is NaN. That is one instruction, where `te.min` is three."""
    return te.if_then_else(a < b, a, b)


def greater(a: Any, b: Any) -> Any:
    """`a` if it is greater, else `b`."""
    return te.if_then_else(a > b, a, b)


def drops(ib: Builder, a: Box, b: Box, threshold: float) -> Any:
    """Whether two boxes of one class overlap, with an intersection over union of `threshold` or more.

    A device may fuse a product into the sum that follows it and round once, which would tip an IoU that is just at
    the threshold. So each product passes through an `abs` or a `lesser`, which changes no overlap, on its way.
    A NaN corner makes an area NaN, and so the answer false.
    """
    zero, tiny = te.const(0, a.x1.dtype), float(np.finfo(a.x1.dtype).tiny)
    area_a, area_b = (ib.let("area", te.abs((box.x2 - box.x1) * (box.y2 - box.y1))) for box in (a, b))
    width = ib.let("width", lesser(a.x2, b.x2) - greater(a.x1, b.x1))
    height = ib.let("height", lesser(a.y2, b.y2) - greater(a.y1, b.y1))
    product = ib.let("product", greater(width, zero) * height)
    shared = ib.let("shared", lesser(area_a, product))
    return te.all(a.label == b.label, shared >= tiny, shared / (area_a + area_b - shared) >= threshold)
