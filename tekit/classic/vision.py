"""`topi.vision`: detection, with TVM's layouts of rows and its gaps where boxes were dropped."""

from __future__ import annotations

from collections.abc import Sequence

from tekit import ir, ops, te
from tekit.classic.keywords import only
from tekit.errors import DefinitionError
from tekit.ops.checks import known, need_tensor
from tekit.ops.detection.boxes import BoundingBox, suppresses
from tekit.ops.detection.sorting import check_counts, flagged
from tekit.ops.detection.suppression import need_number, take_rows
from tekit.ops.layouts import has_rank

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def nms(
    data: te.Tensor,
    valid_count: te.Tensor,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    nms_topk: int = -1,
) -> te.Tensor:
    """Non-maximum suppression of rows [class, score, x1, y1, x2, y2], as it was before TVM 0.6."""
    kept: te.Tensor = ops.nms(data, valid_count, nms_threshold, force_suppress, nms_topk)
    return kept


def get_valid_counts(
    data: te.Tensor, score_threshold: float = 0, id_index: int = 0, score_index: int = 1
) -> list[te.Tensor]:
    """How many rows of each image have a class and a score above the threshold; those rows; and their indices."""
    has_rank(data, 3, "boxes")

    def is_valid(image: ir.Expr, i: ir.Expr) -> ir.Expr:
        has_class = id_index < 0 or data[image, i, id_index] >= 0
        return te.all(data[image, i, score_index] > score_threshold, has_class)

    chosen, count = flagged(te.compute(data.shape[:2], is_valid, "is_valid"))
    return [count, take_rows(data, chosen, "valid_rows"), chosen]


def non_max_suppression(
    data: te.Tensor,
    valid_count: te.Tensor,
    indices: te.Tensor | None = None,
    max_output_size: int | ir.Expr | te.Tensor = -1,
    iou_threshold: float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> te.Tensor | list[te.Tensor]:
    """Each image's rows in score order, with -1 for each one dropped; or the others' `indices` and their count."""
    has_rank(data, 3, "boxes")
    check_counts("non_max_suppression", valid_count, data.shape[:1])
    if not isinstance(indices, te.Tensor) and (return_indices or indices is not None):
        raise DefinitionError(
            f"non_max_suppression takes each row's index as its third argument, as from TVM 0.7, not {indices!r}.",
            "Pass the third result of get_valid_counts, or name the options and give return_indices=False.",
        )
    images, rows = data.shape[:2]
    if need_number("iou_threshold", iou_threshold) <= 0:  # TVM then neither sorts nor drops
        chosen = te.compute((images, rows), lambda image, i: te.if_then_else(i < valid_count[image], i, -1), "chosen")
    else:
        order = ops.argsort(data[:, :, score_index], valid_count, is_ascend=False)
        count = ops.minimum(valid_count, top_k) if top_k > 0 else valid_count
        boxes = _usual_rows(take_rows(data, order, "ranked"), coord_start, score_index, id_index)
        stays = _survivors(boxes, count, iou_threshold, force_suppress)
        stays = _at_most(stays, boxes, max_output_size)
        chosen = ops.where(stays, order, -1)
    if return_indices:
        assert indices is not None
        named = take_rows(ops.expand_dims(indices, 2), chosen, "indices")
        front, count = flagged(ops.greater_equal(named[:, :, 0], 0))
        return [take_rows(named, front, "kept")[:, :, 0], ops.expand_dims(count, 1)]
    result = take_rows(data, chosen, "nms")
    return take_rows(result, flagged(ops.greater_equal(result[:, :, 0], 0))[0], "kept") if invalid_to_bottom else result


def _usual_rows(data: te.Tensor, coord_start: int, score_index: int, id_index: int) -> te.Tensor:
    """[class, score, x1, y1, x2, y2], with the lesser corner first. A row that can drop no other has the class -1."""

    def element(image: ir.Expr, i: ir.Expr, column: ir.Expr) -> ir.Expr:
        score = data[image, i, score_index]
        label = te.if_then_else(score > 0, data[image, i, id_index] if id_index >= 0 else 0, -1)
        one, other = (data[image, i, coord_start + column % 2 + corner] for corner in (0, 2))
        side = te.if_then_else(column < 4, te.min(one, other), te.max(one, other))
        return te.if_then_else(column < 2, te.if_then_else(column < 1, label, score), side)

    tensor: te.Tensor = te.compute((*data.shape[:2], 6), element, "boxes")
    return tensor


def _survivors(boxes: te.Tensor, count: te.Tensor, threshold: float, force: bool) -> te.Tensor:
    """Which of the sorted `boxes` stay. Unlike `ops.nms`, TVM leaves in a row without a class or a positive score."""
    kept = ops.nms_indices(boxes, count, threshold, force)
    winners = take_rows(boxes, kept, "winners")
    k = te.reduce_axis((0, boxes.shape[1]), "k")

    def box(rows: te.Tensor, image: ir.Expr, i: ir.Expr) -> BoundingBox:
        label = te.const(0, rows.dtype) if force else rows[image, i, 0]
        return BoundingBox(label, *[rows[image, i, column] for column in range(2, 6)])

    def drops(image: ir.Expr, i: ir.Expr) -> ir.Expr:
        overlaps = suppresses(None, box(winners, image, k.var), box(boxes, image, i), threshold)
        total: ir.Expr = te.sum(te.all(kept[image, k] >= 0, kept[image, k] < i, overlaps).astype("int32"), k)
        return total

    def stays(image: ir.Expr, i: ir.Expr) -> ir.Expr:
        return te.all(i < count[image], te.any(dropped[image, i] == 0, boxes[image, i, 1] <= 0))

    dropped = te.compute(kept.shape, drops, "dropped")
    tensor: te.Tensor = te.compute(kept.shape, stays, "stays")
    return tensor


def _at_most(stays: te.Tensor, boxes: te.Tensor, most: int | ir.Expr | te.Tensor) -> te.Tensor:
    """`stays`, up to the row that makes `most` with a positive score. A negative number sets no limit."""
    limit = most() if isinstance(most, te.Tensor) else te.const(most)
    if (known(limit) or 0) < 0:
        return stays
    k = te.reduce_axis((0, stays.shape[1]), "k")

    def count(image: ir.Expr, i: ir.Expr) -> ir.Expr:
        total: ir.Expr = te.sum(te.all(k < i, stays[image, k], boxes[image, k, 1] > 0).astype("int32"), k)
        return total

    before = te.compute(stays.shape, count, "before")
    tensor: te.Tensor = te.compute(
        stays.shape, lambda *at: te.all(stays(*at), te.any(limit < 0, before(*at) < limit)), "within_limit"
    )
    return tensor


def multibox_transform_loc(
    cls_prob: te.Tensor,
    loc_pred: te.Tensor,
    anchor: te.Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = _VARIANCES,
    keep_background: bool = False,
) -> list[te.Tensor]:
    """Decoded rows and their counts. Given anchors for each image, TVM uses the first image's for all."""
    only("multibox_transform_loc", "keep_background", keep_background, False)
    need_tensor("multibox_transform_loc", anchor)
    first = anchor if anchor.ndim != 3 or known(anchor.shape[0]) == 1 else anchor[:1]
    return list(ops.multibox_transform_loc(cls_prob, loc_pred, first, clip, threshold, variances))


def multibox_detection(
    cls_prob: te.Tensor,
    loc_pred: te.Tensor,
    anchor: te.Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Sequence[float] = _VARIANCES,
    nms_topk: int = -1,
) -> te.Tensor | list[te.Tensor]:
    """`multibox_transform_loc`, and then the rows of `non_max_suppression`."""
    rows, count = multibox_transform_loc(cls_prob, loc_pred, anchor, clip, threshold, variances)
    return non_max_suppression(rows, count, None, -1, nms_threshold, force_suppress, nms_topk, return_indices=False)
