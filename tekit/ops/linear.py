"""Matrix products."""

from __future__ import annotations

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import DType
from tekit.ops.basic import identity
from tekit.ops.checks import differ
from tekit.ops.conversions import accumulator_type, converted, is_float, need_fit
from tekit.ops.layouts import has_rank
from tekit.ops.scheduling import described, shape_of
from tekit.te import Tensor
from tekit.tir import PrimExpr


def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: DType | None = None,
    *,
    widen: bool = True,
) -> Tensor:
    """The matrix product `a @ b`, with either side read transposed if asked.

    Integers of 8 and 16 bits give int32 sums, unless `out_dtype` names another type.
    float16 is summed in float32 and rounded by a last stage, unless `widen` is off.
    """
    return converted(*_product("matmul", a, b, transpose_a, transpose_b, out_dtype, widen))


def _product(
    operator: str, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, out_dtype: DType | None, widen: bool
) -> tuple[Tensor, str]:
    """The product in its accumulator's type, and the type that the result is to have."""
    has_rank(a, 2, "matrices")
    has_rank(b, 2, "matrices")
    rows, depth = a.shape[::-1] if transpose_a else a.shape
    other_depth, columns = b.shape[::-1] if transpose_b else b.shape
    if differ(depth, other_depth):
        raise DefinitionError(
            f"cannot multiply `{a.name}`, {rows} x {depth}, by `{b.name}`, {other_depth} x {columns}.",
            "The columns of the first must be as many as the rows of the second.",
        )
    wide, result = accumulator_type(operator, a, b, out_dtype, widen)
    b = identity(b) if b is a else b  # so that a schedule can cache each side in its own way
    k = te.reduce_axis((0, depth), "k")

    def element(i: PrimExpr, j: PrimExpr) -> PrimExpr:
        left = a[k, i] if transpose_a else a[i, k]
        right = b[j, k] if transpose_b else b[k, j]
        total: PrimExpr = te.sum(left.astype(wide) * right.astype(wide), axis=k)
        return total

    workload = ("matmul", shape_of(a), shape_of(b), bool(transpose_a), bool(transpose_b), a.dtype)
    about = described("matmul", workload, right=b, transpose_b=transpose_b)
    return te.compute((rows, columns), element, "matmul", **about), result


def dense(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: DType | None = None, *, widen: bool = True
) -> Tensor:
    """A fully connected layer, `x @ weight.T + bias`: (batch, in) and (out, in) give (batch, out)."""
    product, dtype = _product("dense", x, weight, False, True, out_dtype, widen)
    if bias is None:
        return converted(product, dtype)
    has_rank(bias, 1, "biases")
    if differ(bias.shape[0], product.shape[1]):
        raise DefinitionError(f"`{bias.name}` has {bias.shape[0]} values for {product.shape[1]} outputs.")

    def element(i: PrimExpr, j: PrimExpr) -> PrimExpr:
        if is_float(dtype):  # the wider of the two adds them, and the sum is rounded once
            return (product(i, j) + bias(j)).astype(dtype)
        need_fit("dense", "the bias", bias(j), dtype)
        return product(i, j) + bias(j).astype(dtype)

    result: Tensor = te.compute(product.shape, element, "dense", "broadcast")
    return result
