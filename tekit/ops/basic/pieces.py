"""Operators that cut a tensor into pieces, or lay copies and pieces side by side, as NumPy's of the same names do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import Extent
from tekit.ops.basic.indexing import strided_slice
from tekit.ops.basic.shapes import concatenate, expand_dims
from tekit.ops.checks import as_list, axis_number, known, need_tensor
from tekit.te import Tensor
from tekit.tir import PrimExpr


def split(ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """`ary` cut along `axis`: into that many equal pieces, or before each of a list of indices."""
    need_tensor("split", ary)
    axis = axis_number("split", axis, ary.ndim)
    if isinstance(indices_or_sections, Iterable):
        cuts: list[Extent] = list(indices_or_sections)
    else:
        count, extent = _count("split", indices_or_sections), ary.shape[axis]
        if known(extent % count) != 0:
            raise DefinitionError(
                f"split cannot cut the {extent} elements of `{ary.name}` into {count} equal pieces.",
                "Give the list of indices to cut at.",
            )
        cuts = [extent // count * piece for piece in range(1, count)]
    return [strided_slice(ary, [start], [stop], axes=[axis]) for start, stop in pairwise([0, *cuts, None])]


def stack(a: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape and type, side by side along a new dimension `axis`."""
    tensors: list[Tensor] = as_list(a)
    need_tensor("stack", *tensors)
    return concatenate([expand_dims(each, axis) for each in tensors], axis)


def tile(a: Tensor, reps: int | Sequence[int]) -> Tensor:
    """`reps[d]` copies of `a` along each dimension `d`. The shorter of the two shapes gets ones in front."""
    need_tensor("tile", a)
    counts = [_count("tile", each) for each in as_list(reps)]
    counts = [1] * (a.ndim - len(counts)) + counts
    added = len(counts) - a.ndim
    shape = counts[:added] + [extent * count for extent, count in zip(a.shape, counts[added:], strict=True)]

    def element(*at: PrimExpr) -> PrimExpr:
        return a(*[place % te.max(extent, 1) for place, extent in zip(at[added:], a.shape, strict=True)])

    result: Tensor = te.compute(shape, element, "T_tile", "broadcast")
    return result


def repeat(a: Tensor, repeats: int, axis: int) -> Tensor:
    """Each element `repeats` times in a row along `axis`."""
    need_tensor("repeat", a)
    axis, count = axis_number("repeat", axis, a.ndim), _count("repeat", repeats)
    shape = [*a.shape[:axis], a.shape[axis] * count, *a.shape[axis + 1 :]]
    result: Tensor = te.compute(
        shape, lambda *at: a(*at[:axis], at[axis] // count, *at[axis + 1 :]), "T_repeat", "broadcast"
    )
    return result


def flip(a: Tensor, axis: int = 0) -> Tensor:
    """`a` backwards along `axis`."""
    need_tensor("flip", a)
    return strided_slice(a, [None], [None], [-1], [axis_number("flip", axis, a.ndim)])


def _count(operator: str, given: object) -> int:
    count = known(given)
    if count is None or count < 1:
        raise DefinitionError(f"{operator} cannot make {given!r} pieces.", "Give a positive whole number.")
    return count
