"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.basic import identity
from tekit.ops.layouts import differ, has_rank
from tekit.ops.scheduling import described, shape_of
from tekit.te import Tensor


def sum_type(a: Tensor, b: Tensor, out_dtype: str | None) -> tuple[str, str]:
    """The type in which products of `a` and `b` are summed, and the result's. Narrow types sum in 32 bits."""
    if out_dtype is not None:
        chosen = te.const(0, out_dtype).dtype
        return chosen, chosen
    common = np.promote_types(a.dtype, b.dtype)
    if common.itemsize >= 4:
        return common.name, common.name
    return ("float32", "float16") if common.kind == "f" else ("int32", "int32")


def converted(x: Tensor, dtype: str) -> Tensor:
    """`x` as `dtype`, with no stage added if it is that already."""
    return x if x.dtype == dtype else x.astype(dtype)


def matmul(
    a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False, out_dtype: str | None = None
) -> Tensor:
    """The matrix product `a @ b`, with either side read transposed if asked.

    Integers of 8 and 16 bits give int32 sums, unless `out_dtype` names another type.
    """
    has_rank(a, 2, "matrices")
    has_rank(b, 2, "matrices")
    rows, depth = a.shape[::-1] if transpose_a else a.shape
    other_depth, columns = b.shape[::-1] if transpose_b else b.shape
    if differ(depth, other_depth):
        raise DefinitionError(
            f"cannot multiply `{a.name}`, {rows} x {depth}, by `{b.name}`, {other_depth} x {columns}.",
            "The columns of the first must be as many as the rows of the second.",
        )
    wide, result = sum_type(a, b, out_dtype)
    b = identity(b) if b is a else b  # so that a schedule can cache each side in its own way
    k = te.reduce_axis((0, depth), "k")

    def element(i: Any, j: Any) -> Any:
        left, right = a[k, i] if transpose_a else a[i, k], b[j, k] if transpose_b else b[k, j]
        return te.sum(left.astype(wide) * right.astype(wide), axis=k)

    workload = ("matmul", shape_of(a), shape_of(b), bool(transpose_a), bool(transpose_b), a.dtype)
    about = described("matmul", workload, right=b, transpose_b=transpose_b)
    return converted(te.compute((rows, columns), element, "matmul", **about), result)


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    """A fully connected layer, `x @ weight.T + bias`: (batch, in) and (out, in) give (batch, out)."""
    product = matmul(x, weight, transpose_b=True, out_dtype=out_dtype)
    if bias is None:
        return product
    has_rank(bias, 1, "biases")
    if differ(bias.shape[0], product.shape[1]):
        raise DefinitionError(f"`{bias.name}` has {bias.shape[0]} values for {product.shape[1]} outputs.")
    result: Tensor = te.compute(
        product.shape, lambda i, j: product[i, j] + bias[j].astype(product.dtype), "dense", "broadcast"
    )
    return result
