"""The operators whose call in `topi` differs from that in `tekit.ops`, and topi's helpers for shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tekit import ir, ops, te
from tekit.classic.keywords import either, only
from tekit.errors import DefinitionError
from tekit.ops.aliases import Axes
from tekit.ops.basic.reductions import AxisReduction, product
from tekit.ops.checks import as_list, known, need_tensor
from tekit.ops.layouts import ImageLayout
from tekit.ops.pooling import pool_windows
from tekit.ops.windows import SlidingWindow, pair

Size = int | ir.Expr
Sizes = int | Sequence[int]  # one for all sides, or one for each

ELEMWISE, BROADCAST, INJECTIVE, COMM_REDUCE, COMM_REDUCE_IDX = (
    "elemwise", "broadcast", "injective", "comm_reduce", "comm_reduce_idx"
)  # fmt: skip


def is_broadcast(tag: str) -> bool:
    """Whether a stage with this tag reads its inputs at its own indices, or some of them."""
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    """Whether a stage with this tag reads one element of each input for each of its own."""
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE, "pad"))


def traverse_inline(s: te.Schedule, final_op: te.Operation, callback: Callable[[te.Operation], None]) -> None:
    """Inline the injective stages that lead to `final_op`, and call back with each stage met, producers first."""
    seen = set()

    def visit(op: te.Operation) -> None:
        seen.add(op)
        if is_injective(op.tag):
            if op not in s.outputs:
                s[op].compute_inline()
            for tensor in op.input_tensors:
                if isinstance(tensor.op, te.ComputeOp) and tensor.op not in seen:
                    visit(tensor.op)
        callback(op)

    visit(final_op)


def get_const_int(expr: Size) -> int:
    """The Python integer that `expr` is."""
    number = known(expr)
    if number is None:
        raise DefinitionError(f"`{expr}` is not a constant integer.", "Give the tensor a shape of plain numbers.")
    return number


def get_const_tuple(in_tuple: Iterable[Size]) -> tuple[Size, ...]:
    """A shape, with each constant as a Python integer."""
    return tuple(entry if (number := known(entry)) is None else number for entry in in_tuple)


def equal_const_int(expr: Size, value: int) -> bool:
    """Whether `expr` is surely `value`."""
    return known(expr) == value


def simplify(expr: Size) -> Size:
    """`expr` itself: tekit simplifies each expression as it is made."""
    return expr


def _convolution(layout: str, depthwise: bool = False, default_dtype: str | None = None) -> Callable[..., te.Tensor]:
    def convolve(
        Input: te.Tensor,
        Filter: te.Tensor,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes = 1,
        out_dtype: str | None = default_dtype,
    ) -> te.Tensor:
        operator = ops.depthwise_conv2d if depthwise else functools.partial(ops.conv2d, algorithm="direct")
        return operator(
            Input, Filter, stride, padding, dilation, layout, out_dtype=out_dtype or Input.dtype, widen=False
        )

    kind = "depthwise convolution" if depthwise else "convolution"
    convolve.__doc__ = f"Direct {kind} of {layout} images: a padding stage, then a sum."
    return convolve


conv2d_nchw, conv2d_hwcn, depthwise_conv2d_nchw = _convolution("NCHW"), _convolution("HWCN"), _convolution("NCHW", True)
# In TVM these two give float32 unless told otherwise, whatever they are given.
conv2d_nhwc, cuda_conv2d_nchw = (_convolution(layout, default_dtype="float32") for layout in ("NHWC", "NCHW"))


def depthwise_conv2d_nhwc(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes = 1,
    kernel_layout: str | None = "HWOI",
    out_dtype: str | None = None,
) -> te.Tensor:
    """Direct depthwise convolution of NHWC images, with filters (height, width, channel, multiplier)."""
    if not str(kernel_layout).isupper():  # older versions have `out_dtype` in this place
        kernel_layout, out_dtype = "HWOI", either(kernel_layout=kernel_layout, out_dtype=out_dtype)
    only("depthwise_conv2d_nhwc", "kernel_layout", kernel_layout, "HWOI")
    return _convolution("NHWC", True)(Input, Filter, stride, padding, dilation, out_dtype)


def conv2d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Sizes,
    padding: Sizes | str,
    dilation: Sizes = 1,
    layout: str | None = None,
    out_dtype: str | None = None,
    *,
    data_layout: str | None = None,
    kernel_layout: str = "",
) -> te.Tensor:
    """Direct convolution, with filters OIHW for NCHW images and HWIO for the others."""
    layout = either(layout=layout, data_layout=data_layout) or "NCHW"
    if out_dtype in ("", "OIHW", "HWIO"):  # from TVM 0.10, the kernel's layout comes in this place
        kernel_layout, out_dtype = kernel_layout or out_dtype, None
    only("conv2d", "kernel_layout", kernel_layout, "", "OIHW" if layout == "NCHW" else "HWIO")
    return _convolution(layout)(input, filter, strides, padding, dilation, out_dtype)


def _grouped(layout: str) -> Callable[..., te.Tensor]:
    def convolve(
        Input: te.Tensor,
        Filter: te.Tensor,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        groups: int,
        out_dtype: str | None = None,
    ) -> te.Tensor:
        dtype = out_dtype or Input.dtype
        return ops.conv2d(Input, Filter, stride, padding, dilation, layout, groups=groups, out_dtype=dtype, widen=False)

    convolve.__doc__ = f"Direct convolution of {layout} images, whose channels are cut into groups."
    return convolve


group_conv2d_nchw, group_conv2d_nhwc = map(_grouped, ("NCHW", "NHWC"))


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Sequence[Size] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """A product for each of a batch of matrices. The second is read transposed unless told otherwise."""
    result = ops.batch_matmul(tensor_a, tensor_b, transpose_a, transpose_b, out_dtype or tensor_a.dtype, widen=False)
    only("batch_matmul", "oshape", oshape, None, result.shape)
    return result


def take(
    a: te.Tensor, indices: te.Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> te.Tensor:
    """The elements of `a` at `indices`, which are clipped. Those that "fast" would read out of range raise."""
    only("take", "batch_dims", batch_dims, 0)
    only("take", "mode", mode, "fast", "wrap", "clip")
    return ops.take(a, indices, axis, "raise" if mode == "fast" else mode)


def strided_slice(
    a: te.Tensor,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> te.Tensor:
    """A slice of `a`. In the mode "size", `end` holds its extents, with -1 for all the rest, and it has no strides.

    The ends are always held within the shape, so `assume_inbound` promises nothing that is needed.
    """
    only("strided_slice", "slice_mode", slice_mode, "size", "end")
    if slice_mode == "end":
        return ops.strided_slice(a, begin, end, strides, axes)
    extents = [None if (known(extent) or 0) < 0 else extent for extent in end]
    return ops.strided_slice(ops.strided_slice(a, begin, [], None, axes), [], extents, None, axes)


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    """The product of two matrices, in the type of the first."""
    return ops.matmul(a, b, transp_a, transp_b, a.dtype, widen=False)


def dense(data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: str | None = None) -> te.Tensor:
    """`data @ weight.T + bias`."""
    return ops.dense(data, weight, bias, out_dtype or data.dtype, widen=False)


# TVM's programs split, bind and rfactor the one reduction of a sum, a softmax or an average, so none is compensated.


def sum(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The sum over one axis, several or all: one stage, in the type of `data`."""
    return AxisReduction.of("sum", data, axis, keepdims).compute(te.sum)


def prod(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The product over one axis, several or all: one stage, in the type of `data`."""
    return AxisReduction.of("prod", data, axis, keepdims).compute(product)


def mean(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The average over one axis, several or all: a sum, and then a division."""
    return ops.mean(data, axis, keepdims, compensated=False)


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    return ops.softmax(x, axis, compensated=False)


def log_softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    """The logarithm of `softmax(x, axis)`."""
    return ops.log_softmax(x, axis, compensated=False)


def pool2d(
    data: te.Tensor,
    kernel: Sizes,
    stride: Sizes,
    dilation: Sizes,
    padding: Sizes | str,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """The "max" or "avg" of each window. Unlike the library, TVM keeps those that hold only padding."""
    images = ImageLayout.of(data, layout)
    kernel, stride = pair(kernel, "window"), pair(stride, "stride")
    top, left, bottom, right = sides = ops.get_pad_tuple(padding, kernel)
    # With `ceil_mode`, a last window may overhang the padding by up to one less than the stride.
    room = (top, left, bottom + stride[0] - 1, right + stride[1] - 1) if ceil_mode else sides
    window = SlidingWindow.over(data.name, images.sizes(data)[2:], kernel, stride, room, dilation)
    window = replace(window, padding=sides)
    options = bool(ceil_mode), bool(count_include_pad)
    return pool_windows(data, pool_type, window, images, *options, compensated=False, may_be_empty=True)


def pool(data: te.Tensor, kernel: Sizes, stride: Sizes, *rest: Any, **options: Any) -> te.Tensor:
    """`pool2d`, as it was before TVM 0.8, with no dilation after the stride."""
    return pool2d(data, kernel, stride, 1, *rest, **options)


def adaptive_pool(data: te.Tensor, output_size: Sizes, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    """The "max" or "avg" of each cell of a grid of `output_size` over each channel."""
    return ops.adaptive_pool2d(data, pool_type, output_size, layout)


def global_pool(data: te.Tensor, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    """The "max" or "avg" of each whole channel."""
    return ops.global_pool2d(data, pool_type, layout, compensated=False)


def argsort(
    data: te.Tensor, valid_count: te.Tensor | None = None, axis: int = -1, is_ascend: int = 1, dtype: str = "float32"
) -> te.Tensor:
    """The indices that sort `data`, as floats unless `dtype` says otherwise."""
    order: te.Tensor = ops.argsort(data, valid_count, axis, bool(is_ascend), dtype)
    return order


def topk(
    data: te.Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int64",
) -> te.Tensor | list[te.Tensor]:
    """The "values" or the "indices" of the first `k` in sorted order, or "both". A `k` below 1 takes them all."""
    only("topk", "ret_type", ret_type, "values", "indices", "both")
    count = data.shape[axis] if isinstance(k, int) and k < 1 else k
    values, indices = ops.topk(data, count, axis, not is_ascend, dtype)
    return [values, indices] if ret_type == "both" else values if ret_type == "values" else indices


def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    """The sum of tensors of one shape, in one stage."""
    terms: list[te.Tensor] = as_list(xs)
    need_tensor("elemwise_sum", *terms)
    if not terms or any(term.shape != terms[0].shape for term in terms):
        raise DefinitionError(f"elemwise_sum cannot add {terms}.", "Give it one or more tensors of one shape.")
    total: te.Tensor = te.compute(
        terms[0].shape, lambda *at: functools.reduce(te.add, [term(*at) for term in terms]), "T_elemwise_sum", ELEMWISE
    )
    return total
