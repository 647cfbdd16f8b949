"""Non-maximum suppression: what it means, and the plain loops that define it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

from tekit import te, tir
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.ir_builder import BufferVar, IRBuilder
from tekit.errors import DefinitionError
from tekit.ops.checks import known, need_tensor
from tekit.ops.detection.boxes import BoundingBox, suppresses
from tekit.ops.detection.idioms import clamp, read_index, variable
from tekit.ops.detection.sorting import Sort, by_radix, check_counts, read_count, within_int32
from tekit.ops.scheduling import described, shape_of
from tekit.te import Tensor
from tekit.tir import PrimExpr, Stmt


def nms(
    boxes: Tensor, valid_count: Tensor, iou_threshold: float = 0.5, force_suppress: bool = False, top_k: int = -1
) -> Tensor:
    """Greedy non-maximum suppression: each image's kept rows, best first, and then rows of -1.

    boxes: floats of shape (images, rows, 6 or more); a row is [class, score, x1, y1, x2, y2, any more].
    valid_count: integers of shape (images,): how many rows at the front of each image count.
    Rows are taken in score order, with ties by index and NaN last. Each one that is still there is kept, and drops
    those of its class (of any class, with `force_suppress`) that overlap it with an IoU of `iou_threshold` or more.
    Only the `top_k` best scores enter, unless it is negative. A row with a negative class is never kept.
    """
    return take_rows(boxes, nms_indices(boxes, valid_count, iou_threshold, force_suppress, top_k), "nms")


def nms_indices(
    boxes: Tensor, valid_count: Tensor, iou_threshold: float = 0.5, force_suppress: bool = False, top_k: int = -1
) -> Tensor:
    """Which rows `nms` keeps: int32 of shape (images, rows), best first, and then -1."""
    need_tensor("nms", boxes)
    if boxes.ndim != 3 or (known(boxes.shape[2]) or 0) < 6 or not boxes.dtype.startswith("float"):
        raise DefinitionError(
            f"nms cannot use `{boxes!r}` as its boxes.",
            "Give it floats of shape (images, rows, 6 or more), with rows of [class, score, x1, y1, x2, y2].",
        )
    check_counts("nms", valid_count, boxes.shape[:1])
    threshold, limit = need_number("iou_threshold", iou_threshold), known(top_k)
    if limit is None:
        raise DefinitionError(f"top_k must be a whole number, not {top_k!r}.", "Use -1 to let every box enter.")
    valid_count = within_int32("nms", valid_count, boxes.shape[1])
    order = Sort(boxes, valid_count, ascending=False, column=(1,)).order(by_radix)
    return Suppression(boxes, valid_count, order, threshold, bool(force_suppress), max(limit, -1)).kept(one_by_one)


def need_number(name: str, value: object) -> float:
    """An option that must be a plain number."""
    if not isinstance(value, Real) or math.isnan(value):
        raise DefinitionError(f"{name} must be a number, not {value!r:.60}.", "It is fixed when the program is built.")
    return float(value)


def take_rows(rows: Tensor, chosen: Tensor, name: str) -> Tensor:
    """Row `chosen[image, i]` of each image, or a row of -1 where that is negative."""

    def element(image: PrimExpr, i: PrimExpr, column: PrimExpr) -> PrimExpr:
        row = clamp(chosen[image, i].astype("index"), 0, rows.shape[1] - 1)
        return te.if_then_else(chosen[image, i] >= 0, rows[image, row, column], -1)

    tensor: Tensor = te.compute(rows.shape, element, name)
    return tensor


@dataclass(frozen=True, eq=False)
class Suppression:
    """One checked call of NMS."""

    boxes: Tensor
    counts: Tensor
    order: Tensor
    threshold: float
    force: bool
    top_k: int

    def kept(self, write: Callable[[IRBuilder, SuppressionScope], None]) -> Tensor:
        """The tensor of kept rows' indices, as `write` finds them."""

        def body(ins: list[DeclaredBuffer], outs: list[DeclaredBuffer]) -> Stmt:
            ib = tir.ir_builder.create()
            write(ib, SuppressionScope(self, ib, *map(ib.buffer_ptr, ins + outs)))
            return ib.get()

        workload = ("nms", shape_of(self.boxes), self.threshold, self.force, self.top_k, self.boxes.dtype)
        about = described("nms", workload, {"order": self.order}, suppression=self)
        tensor: Tensor = te.extern(
            self.order.shape, [self.boxes, self.counts, self.order], body, "kept", "int32", **about
        )
        return tensor

    @property
    def most(self) -> PrimExpr:
        """How many boxes of one image can enter."""
        result: PrimExpr = self.boxes.shape[1] if self.top_k < 0 else te.min(self.boxes.shape[1], self.top_k)
        return result


class SuppressionScope:
    """What a version of NMS works with. It knows a box by its rank: its place in score order."""

    def __init__(
        self, call: Suppression, ib: IRBuilder, boxes: BufferVar, counts: BufferVar, order: BufferVar, kept: BufferVar
    ):
        self._ib, self._boxes, self._counts, self._force = ib, boxes, counts, call.force
        self.order, self.kept = order, kept
        self.images, self.rows = call.order.shape
        self.most, self.threshold = call.most, call.threshold
        self.dtype = "float64" if boxes.dtype == "float64" else "float32"  # float16 cannot hold an area

    def count(self, image: PrimExpr) -> PrimExpr:
        """How many of an image's boxes enter."""
        return read_count(self._ib, self._counts[image], self.most)

    def box(self, image: PrimExpr, rank: PrimExpr, name: str) -> BoundingBox:
        """Read a box. When suppression is forced, all classes are class 0."""
        row = read_index(self._ib, "row", self.order[image, rank], self.rows - 1)
        box = BoundingBox(*[self._boxes[image, row, at].astype(self.dtype) for at in (0, 2, 3, 4, 5)]).named(
            self._ib, name
        )
        return box._replace(label=te.if_then_else(box.label >= 0, te.const(0, self.dtype), -1)) if self._force else box

    def keep(self, image: PrimExpr, rank: PrimExpr, total: BufferVar) -> None:
        """Add a box to an image's results, of which there are `total[0]` so far."""
        self.kept[image, read_index(self._ib, "slot", total[0], self.rows - 1)] = self.order[image, rank]
        total[0] += 1

    def clear(self, image: PrimExpr) -> None:
        """Start an image with no results."""
        with self._ib.for_range(0, self.rows, "i") as i:
            self.kept[image, i] = -1


def one_by_one(ib: IRBuilder, job: SuppressionScope) -> None:
    """The definition: each box that is still alive is kept, and is tested against every later one."""
    with ib.for_range(0, job.images, "image") as image:
        count, total = job.count(image), variable(ib, "total", "int32", 0)
        alive = ib.allocate("bool", job.most, "alive")
        job.clear(image)
        with ib.for_range(0, count, "rank") as rank:
            alive[rank] = job.box(image, rank, "box").label >= 0
        with ib.for_range(0, count, "rank") as rank, ib.if_scope(alive[rank]):
            job.keep(image, rank, total)
            best = job.box(image, rank, "best")
            with (
                ib.for_range(rank + 1, count, "later") as later,
                ib.if_scope(suppresses(ib, best, job.box(image, later, "box"), job.threshold)),
            ):
                alive[later] = False
