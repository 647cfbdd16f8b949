"""Each operator as a template, for the explorer and the tuner.

    tekit.explore(ops.templates.conv2d, (1, 56, 56, 64), (3, 3, 64, 64), 1, 1, 1, "NHWC")

A template takes shapes where its operator takes tensors. It schedules for `Target.current()`, or else the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from tekit import te, tune
from tekit.ops import convolution, detection, linear, pooling
from tekit.ops.aliases import Padding, Sides
from tekit.ops.scheduling import schedule
from tekit.te import Schedule, Tensor

Shape = Sequence[int]


def _template(define: Callable[..., list[Tensor]]) -> Any:
    """Make a template of a function that returns an operator's inputs and then its result."""

    @wraps(define)
    def template(*args: Any, **kwargs: Any) -> tuple[Schedule, list[Tensor]]:
        tensors = define(*args, **kwargs)
        return schedule(tensors[-1], None, tune.get_config()), tensors

    def canonical_arguments(*args: Any, **kwargs: Any) -> Any:
        op = define(*args, **kwargs)[-1].op
        return (op if "workload" in op.attrs else op.input_tensors[0].op).attrs["workload"][1:]

    # A log knows the operator by its checked options, however they were written, and so `ops.schedule` finds it.
    template.canonical_arguments = canonical_arguments  # type: ignore[attr-defined]
    return tune.template(f"ops.{define.__name__}", template)


@_template
def matmul(
    a: Shape, b: Shape, transpose_a: bool = False, transpose_b: bool = False, dtype: str = "float32"
) -> list[Tensor]:
    """The template of `ops.matmul`, and with `transpose_b` of `ops.dense`."""
    A, B = te.placeholder(a, dtype, "A"), te.placeholder(b, dtype, "B")
    return [A, B, linear.matmul(A, B, transpose_a, transpose_b)]


@_template
def batch_matmul(
    a: Shape, b: Shape, transpose_a: bool = False, transpose_b: bool = False, dtype: str = "float32"
) -> list[Tensor]:
    """The template of `ops.batch_matmul`."""
    A, B = te.placeholder(a, dtype, "A"), te.placeholder(b, dtype, "B")
    return [A, B, linear.batch_matmul(A, B, transpose_a, transpose_b)]


@_template
def conv2d(
    x: Shape,
    w: Shape,
    stride: Sides = 1,
    padding: Padding = 0,
    dilation: Sides = 1,
    layout: str = "NCHW",
    algorithm: str = "direct",
    dtype: str = "float32",
    tile: int | None = None,
    groups: int = 1,
) -> list[Tensor]:
    """The template of `ops.conv2d`."""
    X, W = te.placeholder(x, dtype, "X"), te.placeholder(w, dtype, "W")
    return [X, W, convolution.conv2d(X, W, stride, padding, dilation, layout, algorithm, groups=groups, tile=tile)]


@_template
def depthwise_conv2d(
    x: Shape,
    w: Shape,
    stride: Sides = 1,
    padding: Padding = 0,
    dilation: Sides = 1,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> list[Tensor]:
    """The template of `ops.depthwise_conv2d`."""
    X, W = te.placeholder(x, dtype, "X"), te.placeholder(w, dtype, "W")
    return [X, W, convolution.depthwise_conv2d(X, W, stride, padding, dilation, layout)]


@_template
def pool2d(
    x: Shape,
    kind: str,
    window: Sides,
    stride: Sides | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> list[Tensor]:
    """The template of `ops.pool2d`. A window as large as the image is `ops.global_pool2d`."""
    X = te.placeholder(x, dtype, "X")
    return [X, pooling.pool2d(X, kind, window, stride, padding, ceil_mode, count_include_pad, layout)]


@_template
def nms(
    boxes: Shape, iou_threshold: float = 0.5, force_suppress: bool = False, top_k: int = -1, dtype: str = "float32"
) -> list[Tensor]:
    """The template of `ops.nms`."""
    B, C = te.placeholder(boxes, dtype, "boxes"), te.placeholder(boxes[:1], "int32", "valid_count")
    return [B, C, detection.nms(B, C, iou_threshold, force_suppress, top_k)]
