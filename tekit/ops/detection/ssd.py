"""The head of a single-shot detector: anchors, decoding the network's guesses, and the whole detection."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops import basic
from tekit.ops.checks import as_list, known, need_tensor
from tekit.ops.detection.idioms import clamp
from tekit.ops.detection.sorting import flagged
from tekit.ops.detection.suppression import need_number, nms, take_rows
from tekit.te import Tensor
from tekit.tir import PrimExpr

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _numbers(name: str, given: float | Sequence[float], count: int | None = None) -> list[float]:
    """`count` numbers, or else one or more positive ones."""
    numbers = [need_number(f"each of {name}", each) for each in as_list(given)]
    is_valid = len(numbers) == count if count else min(numbers, default=0) > 0
    if not is_valid:
        raise DefinitionError(f"{name} cannot be {given!r}.", f"Give {count or 'one or more positive'} numbers.")
    return numbers


def _pick(column: PrimExpr, values: Sequence[PrimExpr]) -> PrimExpr:
    """`values[column]`."""
    return values[0] if len(values) == 1 else te.if_then_else(column < 1, values[0], _pick(column - 1, values[1:]))


def multibox_prior(
    data: Tensor,
    sizes: Sequence[float] = (1,),
    ratios: Sequence[float] = (1,),
    steps: Sequence[float] = (-1, -1),
    offsets: Sequence[float] = (0.5, 0.5),
    clip: bool = False,
) -> Tensor:
    """Anchors [x1, y1, x2, y2] around each pixel of an NCHW feature map, in an image that runs from 0 to 1.

    A pixel has a square for each of `sizes`, a share of the image's height, and then a box of the first size for each
    of `ratios` (width over height) but the first. The shape is (1, height * width * that many, 4).
    steps: (y, x) from one centre to the next; -1 spreads them evenly. offsets: (y, x) of the first, in steps.
    """
    need_tensor("multibox_prior", data)
    if data.ndim != 4:
        raise DefinitionError(f"multibox_prior cannot use `{data!r}`.", "Give it a feature map in NCHW layout.")
    sizes, ratios = _numbers("sizes", sizes), _numbers("ratios", ratios)
    steps, offsets = _numbers("steps", steps, 2), _numbers("offsets", offsets, 2)
    sides = [(size, size) for size in sizes] + [(sizes[0] * math.sqrt(r), sizes[0] / math.sqrt(r)) for r in ratios[1:]]
    halves = basic.const_matrix(np.array(sides, "float32") / 2, "half_sides")
    height, width = data.shape[2:]

    def centre(side: int, at: PrimExpr) -> PrimExpr:
        shifted = at + offsets[side]
        return shifted * steps[side] if steps[side] > 0 else shifted / data.shape[2 + side]

    def corner(_: PrimExpr, anchor: PrimExpr, column: PrimExpr) -> PrimExpr:
        pixel, kind, across = anchor // len(sides), anchor % len(sides), te.max(width, 1)
        y, x = centre(0, pixel // across), centre(1, pixel % across)
        half_width, half_height = halves[kind, 0] * height / width, halves[kind, 1]
        value = _pick(column, [x - half_width, y - half_height, x + half_width, y + half_height])
        return clamp(value, 0, 1) if clip else value

    tensor: Tensor = te.compute((1, height * width * len(sides), 4), corner, "anchors")
    return tensor


def multibox_transform_loc(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = _VARIANCES,
) -> tuple[Tensor, Tensor]:
    """Decode a network's guesses into the rows and valid counts that `nms` takes.

    cls_prob: (images, classes, anchors); class 0 is the background, and the rows count the others from 0.
    loc_pred: (images, anchors * 4). Times `variances`, these shift an anchor's centre by a share of its width and
    height, and scale the two by their exponentials. anchor: (1, anchors, 4), as from `multibox_prior`, or
    (images, anchors, 4) if each image has its own.
    An anchor gives a row if its best class reaches `threshold`. Rows keep the anchors' order, and the rest are -1.
    """
    _check_predictions(cls_prob, loc_pred, anchor)
    threshold, scales = need_number("threshold", threshold), _numbers("variances", variances, 4)
    images, classes, anchors = cls_prob.shape

    def best_score(image: PrimExpr, i: PrimExpr) -> PrimExpr:
        k = te.reduce_axis((1, classes), "k")
        result: PrimExpr = te.max(cls_prob[image, k, i], k)
        return result

    def best_class(image: PrimExpr, i: PrimExpr) -> PrimExpr:
        k = te.reduce_axis((1, classes), "k")
        result: PrimExpr = te.min(te.if_then_else(cls_prob[image, k, i] == score[image, i], k, classes), k)
        return result

    def decode(image: PrimExpr, i: PrimExpr, column: PrimExpr) -> PrimExpr:
        starts, stops = [], []
        own = 0 if known(anchor.shape[0]) == 1 else image
        for side in range(2):
            start, stop = anchor[own, i, side], anchor[own, i, side + 2]
            shift, growth = (loc_pred[image, i * 4 + at] * scales[at] for at in (side, side + 2))
            centre, half = (start + stop) / 2 + shift * (stop - start), te.exp(growth) * (stop - start) / 2
            starts.append(centre - half)
            stops.append(centre + half)
        corners = [clamp(value, 0, 1) if clip else value for value in starts + stops]
        return _pick(column, [label[image, i] - 1, score[image, i], *corners])

    score = te.compute((images, anchors), best_score, "score")
    label = te.compute((images, anchors), best_class, "label")
    decoded = te.compute((images, anchors, 6), decode, "decoded")
    chosen, count = flagged(basic.greater_equal(score, threshold))
    return take_rows(decoded, chosen, "detections"), count


def _check_predictions(cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor) -> None:
    need_tensor("multibox_transform_loc", cls_prob, loc_pred, anchor)
    fits = cls_prob.ndim == 3 and known(cls_prob.shape[1]) not in (0, 1)
    if fits:
        images, _, anchors = cls_prob.shape
        fits = loc_pred.shape == (images, anchors * 4) and anchor.shape in [(1, anchors, 4), (images, anchors, 4)]
    if not (fits and all(each.dtype.startswith("float") for each in (cls_prob, loc_pred, anchor))):
        raise DefinitionError(
            f"`{cls_prob!r}`, `{loc_pred!r}` and `{anchor!r}` are not a detector's classes, boxes and anchors.",
            "Give floats of the shapes (images, 2 or more classes, anchors), (images, anchors * 4) "
            "and (1 or images, anchors, 4).",
        )


def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Sequence[float] = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """`multibox_transform_loc` and then `nms`: rows of [class, score, x1, y1, x2, y2], best first, and then -1."""
    rows, count = multibox_transform_loc(cls_prob, loc_pred, anchor, clip, threshold, variances)
    return nms(rows, count, nms_threshold, force_suppress, nms_topk)
