"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from tekit import te
from tekit.dsl.compute import broadcast_shape
from tekit.errors import DefinitionError
from tekit.ops.aliases import DType, Index
from tekit.ops.basic import identity
from tekit.ops.checks import differ, known, need_tensor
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


def batch_matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: DType | None = None,
    *,
    widen: bool = True,
) -> Tensor:
    """`matmul` of the last two dimensions. Those before them count the matrices, and broadcast as in NumPy."""
    return converted(*_product("batch_matmul", a, b, transpose_a, transpose_b, out_dtype, widen))


def _product(
    operator: str, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, out_dtype: DType | None, widen: bool
) -> tuple[Tensor, str]:
    """The product in its accumulator's type, and the type that the result is to have."""
    name = "batch_matmul" if operator == "batch_matmul" else "matmul"
    need_tensor(operator, a, b)
    for operand in a, b:
        has_rank(operand, max(operand.ndim, 2) if name == "batch_matmul" else 2, "matrices")
    batch = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    rows, depth = a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    other_depth, columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    if differ(depth, other_depth):
        raise DefinitionError(
            f"cannot multiply `{a.name}`, {rows} x {depth}, by `{b.name}`, {other_depth} x {columns}.",
            "The columns of the first must be as many as the rows of the second.",
        )
    wide, result = accumulator_type(operator, a, b, out_dtype, widen)
    b = identity(b) if b is a else b  # so that a schedule can cache each side in its own way
    k = te.reduce_axis((0, depth), "k")

    def element(*at: PrimExpr) -> PrimExpr:
        *matrix, i, j = at
        left = _entry(a, matrix, k, i) if transpose_a else _entry(a, matrix, i, k)
        right = _entry(b, matrix, j, k) if transpose_b else _entry(b, matrix, k, j)
        total: PrimExpr = te.sum(left.astype(wide) * right.astype(wide), axis=k)
        return total

    workload = (name, shape_of(a), shape_of(b), bool(transpose_a), bool(transpose_b), a.dtype)
    about = described("matmul", workload, right=b, transpose_b=transpose_b)
    axes = [*[f"b{number}" for number in range(len(batch))], "i", "j"]
    return te.compute((*batch, rows, columns), element, name, varargs_names=axes, **about), result


def _entry(operand: Tensor, matrix: Sequence[Index], row: Index, column: Index) -> PrimExpr:
    """An element of the operand's matrix that the result's `matrix` is made from."""
    places = zip(matrix[len(matrix) + 2 - operand.ndim :], operand.shape[:-2], strict=True)
    return operand(*[0 if known(extent) == 1 else at for at, extent in places], row, column)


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
