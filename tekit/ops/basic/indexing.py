"""Operators that pick elements out: at even steps, or where another tensor says."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from numpy.typing import ArrayLike

from tekit import te
from tekit.dsl.axes import several
from tekit.errors import DefinitionError
from tekit.ir import dtypes
from tekit.ops.aliases import Extent
from tekit.ops.basic.shapes import const_matrix, reshape
from tekit.ops.checks import axis_number, axis_numbers, known, need_tensor
from tekit.te import Tensor
from tekit.tir import PrimExpr


def take(a: Tensor, indices: Tensor | ArrayLike, axis: int | None = None, mode: str = "raise") -> Tensor:
    """NumPy's `take`: the dimensions of `indices` stand in the place of `axis`. With no axis, `a` is flattened first.

    mode: "raise" counts a negative index from the end, and raises RunError for one that is out of range.
        "wrap" takes each modulo the extent, and "clip" holds it between the first and the last.
    """
    need_tensor("take", a)
    places = indices if isinstance(indices, Tensor) else const_matrix(indices, "indices")
    if places.dtype not in dtypes.INTEGERS:
        raise DefinitionError(
            f"take needs integer indices, and `{places.name}` is {places.dtype}.", "Convert it with ops.cast."
        )
    if mode not in ("raise", "wrap", "clip"):
        raise DefinitionError(f"take has no mode called {mode!r}.", 'Use "raise", "wrap" or "clip".')
    source = reshape(a, -1) if axis is None else a
    first = axis_number("take", axis or 0, source.ndim)
    extent, end = source.shape[first], first + places.ndim
    if known(extent) == 0:
        raise DefinitionError(f"take has nothing to pick along an empty axis of `{a!r}`.", "Check its shape.")

    def element(*at: PrimExpr) -> PrimExpr:
        return source(*at[:first], _position(places(*at[first:end]), extent, mode), *at[end:])

    shape = [*source.shape[:first], *places.shape, *source.shape[first + 1 :]]
    result: Tensor = te.compute(shape, element, "T_take", "injective")
    return result


def _position(given: PrimExpr, extent: PrimExpr, mode: str) -> PrimExpr:
    """Where an index points. The bounds check of the read is what raises, if that is still out of range."""
    if given.dtype == "uint64":  # its upper half would turn negative as int64
        limit = extent.astype("uint64")
        given = given % limit if mode == "wrap" else te.min(given, limit)
    at, extent = given.astype("int64"), extent.astype("int64")
    if mode == "raise":
        return te.if_then_else(at < 0, at + extent, at)
    position: PrimExpr = at % extent if mode == "wrap" else te.max(te.min(at, extent - 1), 0)
    return position


def strided_slice(
    a: Tensor,
    begin: Sequence[Extent | None],
    end: Sequence[Extent | None],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
) -> Tensor:
    """`a[begin[0]:end[0]:strides[0], ...]`, along `axes` or else the first dimensions. What is left out is None."""
    need_tensor("strided_slice", a)
    ranges = zip_longest(several(begin), several(end), [] if strides is None else several(strides))
    parts = [slice(*entries) for entries in ranges]
    numbers = list(range(a.ndim)) if axes is None else axis_numbers("strided_slice", axes, a.ndim)
    if len(parts) > len(numbers):
        raise DefinitionError(
            f"strided_slice was given {len(parts)} ranges for {len(numbers)} axes of `{a!r}`.", "Give one for each."
        )
    chosen = dict(zip(numbers, parts, strict=False))
    result: Tensor = a[*[chosen.get(axis, slice(None)) for axis in range(a.ndim)], ...]
    return result
