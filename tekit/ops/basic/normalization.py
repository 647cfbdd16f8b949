"""Operators that scale each row by its own reductions: softmax, and the norms of transformers."""

from __future__ import annotations

from collections.abc import Sequence

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import Scalar
from tekit.ops.basic import reductions
from tekit.ops.basic.pointwise import exp, log, rsqrt
from tekit.ops.checks import axis_number, axis_numbers, need_tensor
from tekit.ops.conversions import as_element, converted, is_float, need_fit, working_type
from tekit.te import Tensor
from tekit.tir import PrimExpr


def _widened(operator: str, x: Tensor) -> Tensor:
    """`x`, which must hold floats, in the type to work in."""
    need_tensor(operator, x)
    if not is_float(x.dtype):
        raise DefinitionError(f"{operator} needs floats, and `{x.name}` is {x.dtype}.", "Convert it with ops.cast.")
    return converted(x, working_type(x.dtype))


def _less_the_maximum(operator: str, x: Tensor, axis: int) -> Tensor:
    """`x` less its largest element along `axis`, so that no exponential overflows."""
    wide = _widened(operator, x)
    shifted: Tensor = wide - reductions.max(wide, axis_number(operator, axis, x.ndim), keepdims=True)
    return shifted


def softmax(x: Tensor, axis: int = -1, *, compensated: bool = True) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    powers = exp(_less_the_maximum("softmax", x, axis))
    return converted(powers / reductions.sum(powers, axis, keepdims=True, compensated=compensated), x.dtype)


def log_softmax(x: Tensor, axis: int = -1, *, compensated: bool = True) -> Tensor:
    """The logarithm of `softmax(x, axis)`, which stays finite where that is too small to hold."""
    shifted = _less_the_maximum("log_softmax", x, axis)
    total = reductions.sum(exp(shifted), axis, keepdims=True, compensated=compensated)
    return converted(shifted - log(total), x.dtype)


def layer_norm(
    data: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    axis: int | Sequence[int] = -1,
    epsilon: Scalar = 1e-5,
) -> Tensor:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta`, over one axis or several.

    `gamma` and `beta` have a dimension for each of those axes.
    """
    wide = _widened("layer_norm", data)
    axes = axis_numbers("layer_norm", axis, data.ndim)
    # The variance is taken after the mean is gone. As mean(x * x) - mean(x) ** 2, it would cancel.
    centred = wide - reductions.mean(wide, axes, keepdims=True)
    return _normalized("layer_norm", centred, gamma, beta, axes, epsilon, data.dtype)


def rms_norm(
    data: Tensor, weight: Tensor | None = None, axis: int | Sequence[int] = -1, epsilon: Scalar = 1e-5
) -> Tensor:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight`, with the axes and the weight as for `layer_norm`."""
    wide = _widened("rms_norm", data)
    return _normalized("rms_norm", wide, weight, None, axis_numbers("rms_norm", axis, data.ndim), epsilon, data.dtype)


def _normalized(
    operator: str, x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: list[int], epsilon: Scalar, dtype: str
) -> Tensor:
    """`x` over its root mean square, times `weight`, plus `bias`, and rounded to `dtype` only then."""
    extents = [x.shape[axis] for axis in axes]
    for each in [each for each in (weight, bias) if each is not None]:
        need_tensor(operator, each)
        if each.shape != extents:
            raise DefinitionError(
                f"{operator} works over axes of the extents {extents}, but `{each.name}` has the shape {each.shape}.",
                "Give it a dimension for each of those axes, in their order.",
            )
        need_fit(operator, f"`{each.name}`", each(*[0] * each.ndim), x.dtype)
    floor = as_element(operator, "epsilon", epsilon, x.dtype)
    if isinstance(epsilon, int | float) and not epsilon >= 0:
        raise DefinitionError(f"{operator} cannot have an epsilon of {epsilon}.", "Give a small positive number, or 0.")
    scale = rsqrt(reductions.mean(x * x, axes, keepdims=True) + floor)

    def element(*at: PrimExpr) -> PrimExpr:
        along = [at[axis] for axis in axes]
        value = x(*at) * scale(*[0 if axis in axes else place for axis, place in enumerate(at)])
        if weight is not None:
            value *= weight(*along)
        if bias is not None:
            value += bias(*along)
        return value.astype(dtype)

    result: Tensor = te.compute(x.shape, element, f"T_{operator}", "broadcast")
    return result
