"""The types that operators compute in. A conversion may round a float, but one that can change a value is refused."""

from __future__ import annotations

import math

import numpy as np

from tekit import ir, te
from tekit.errors import DefinitionError, caller
from tekit.ir import dtypes
from tekit.ir.expr import Fault
from tekit.ir.values import checked
from tekit.ops.aliases import DType, Extent, Scalar
from tekit.te import Tensor
from tekit.tir import PrimExpr


def is_float(dtype: str) -> bool:
    return dtype in dtypes.FLOATS


def working_type(dtype: str) -> str:
    """The type in which to take several steps on values of `dtype`. float16 would lose digits at each."""
    return "float32" if dtype == "float16" else dtype


def converted(x: Tensor, dtype: str) -> Tensor:
    """`x` as `dtype`, with no stage added if it is that already."""
    return x if x.dtype == dtype else x.astype(dtype)


def type_range(dtype: str) -> tuple[float, float]:
    """The lowest and highest finite value of a type."""
    return (float(np.finfo(dtype).min), float(np.finfo(dtype).max)) if is_float(dtype) else dtypes.LIMITS[dtype]


def number_of(value: Scalar) -> float | None:
    """The Python number that `value` is, or None if it is known only when the program runs."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float):
        return value
    expr = te.const(value)
    return expr.value if isinstance(expr, ir.Const) else None


def fits(value: Scalar, dtype: str) -> bool:
    """Whether `dtype` holds all that `value` can be: exactly, or for a float type, after rounding."""
    least, most = type_range(dtype)
    if (number := number_of(value)) is not None:
        if is_float(dtype):
            return least <= number <= most or not math.isfinite(number)
        return least <= number <= most and number == int(number)
    expr = te.const(value)
    if expr.type == dtypes.INDEX and dtypes.BITS[dtype] >= 32:  # an index counts as an int32, as in TVM
        return least < 0 or expr.lo >= 0
    low, high = type_range(expr.dtype) if is_float(expr.dtype) else (expr.lo, expr.hi)
    return least <= low and high <= most and (is_float(dtype) or not is_float(expr.dtype))


def need_fit(operator: str, what: str, value: Scalar, dtype: str) -> None:
    """Refuse a value that a conversion to `dtype` could change."""
    if not fits(value, dtype):
        shown = value if number_of(value) is not None else f"{te.const(value).dtype} `{value}`"
        raise DefinitionError(
            f"{operator} would have to convert {what}, {shown}, to {dtype}, which cannot hold it.",
            "Use ops.cast to bring the operands to one type that holds them all.",
        )


def as_element(operator: str, what: str, value: Scalar, dtype: DType) -> PrimExpr:
    """`value` as an element of a tensor of `dtype`."""
    name = dtypes.parse(dtype)
    need_fit(operator, what, value, name)
    return te.const(value, name)


def accumulator_type(
    operator: str, a: Tensor, b: Tensor, out_dtype: DType | None, widen: bool = True
) -> tuple[str, str]:
    """The type in which products of `a` and `b` are summed, and the result's. Narrow types sum in 32 bits.

    Without `widen`, they are summed in the result's type, so that no stage has to round them afterwards.
    """
    common = np.promote_types(a.dtype, b.dtype).name
    if out_dtype is None:
        result = common if is_float(common) or dtypes.BITS[common] >= 32 else "int32"
        return working_type(result) if widen else result, result
    result = dtypes.parse(out_dtype)
    floats = [each.dtype for each in (a, b) if is_float(each.dtype)]
    if is_float(result):
        return np.result_type("float32", result, *floats).name if widen else result, result
    if floats or result == "bool":
        raise DefinitionError(
            f"{operator} cannot sum the products of {a.dtype} `{a.name}` and {b.dtype} `{b.name}` in {result}.",
            "Leave out_dtype out, and convert the result with ops.cast.",
        )
    return result, result  # integers wrap alike whether they are narrowed before the sum or after it


def indices_fit(operator: str, count: Extent, dtype: str) -> tuple[PrimExpr, Fault]:
    """The condition that `dtype` holds every index below `count`, and its error. If it is surely false, raise that."""
    most = 2 ** (np.finfo(dtype).nmant + 1) if is_float(dtype) else dtypes.LIMITS[dtype][1]
    cause = f"{operator} cannot number {count} positions in {dtype}, which holds whole numbers only up to {most}."
    remedy = "Use a wider type if there is a choice, or else work on shorter pieces."
    condition = te.const(count) - 1 <= min(most, 2**62)
    if number_of(condition) is False:
        raise DefinitionError(cause, remedy)
    return condition, Fault(cause, remedy, caller(library=False))


def as_index(operator: str, index: PrimExpr, count: Extent, dtype: str) -> PrimExpr:
    """An index below `count`, as `dtype`. If the count is symbolic, each call checks that the type can hold it."""
    return checked(index.astype(dtype), *indices_fit(operator, count, dtype))
