"""Operators that move elements without changing them, and tables of constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import Axes, Extent, Padding, Scalar
from tekit.ops.checks import (
    as_list,
    axis_number,
    axis_numbers,
    differ,
    known,
    need_tensor,
    one_for_each_dimension,
    plain,
)
from tekit.ops.conversions import as_element
from tekit.tir import PrimExpr


def _injective(shape: Sequence[Extent], body: Callable[..., PrimExpr], name: str, tag: str = "injective") -> te.Tensor:
    result: te.Tensor = te.compute(shape, body, name, tag)
    return result


def _choose(at: PrimExpr, starts: Sequence[Extent], pieces: Sequence[PrimExpr]) -> PrimExpr:
    """The last piece that starts at or before `at`, found by halving, so that n pieces nest log n deep."""
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    first, second = _choose(at, starts[:half], pieces[:half]), _choose(at, starts[half:], pieces[half:])
    return te.if_then_else(at < starts[half], first, second)


def pad(
    data: te.Tensor,
    pad_before: Sequence[Extent],
    pad_after: Sequence[Extent] | None = None,
    pad_value: Scalar = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, object] | None = None,
) -> te.Tensor:
    """`data` with `pad_before[d]` and `pad_after[d]` more elements at the two ends of each dimension `d`.

    The new elements are `pad_value`. Without `pad_after`, both ends get the same.
    """
    need_tensor("pad", data)
    before = one_for_each_dimension("pad", "padding", pad_before, data, 0)
    after = before if pad_after is None else one_for_each_dimension("pad", "padding", pad_after, data, 0)
    filler = as_element("pad", "pad_value", pad_value, data.dtype)

    def element(*at: PrimExpr) -> PrimExpr:
        source = [place - first for place, first in zip(at, before, strict=True)]
        inside = []
        for place, extent, first, last in zip(source, data.shape, before, after, strict=True):
            if known(first) != 0:
                inside.append(place >= 0)
            if known(last) != 0:
                inside.append(place < extent)
        return te.if_then_else(te.all(*inside), data(*source), filler)

    shape = [first + extent + last for first, extent, last in zip(before, data.shape, after, strict=True)]
    result: te.Tensor = te.compute(shape, element, name, "injective,pad", attrs)
    return result


def get_pad_tuple(padding: Padding, kernel: Sequence[Extent]) -> tuple[Extent, Extent, Extent, Extent]:
    """(top, left, bottom, right), from one number, (rows, columns), those four, "VALID" or "SAME".

    "SAME" adds one less than the `kernel`'s (height, width), with the odd one at the top and left.
    """
    if isinstance(padding, str) and padding in ("SAME", "VALID"):
        height, width = kernel if padding == "SAME" else (1, 1)
        return height // 2, width // 2, (height - 1) // 2, (width - 1) // 2
    sides = [plain(te.const(side)) for side in as_list(padding) if isinstance(side, Integral | PrimExpr)]
    if len(sides) not in (1, 2, 4) or len(sides) < len(as_list(padding)):
        raise DefinitionError(
            f"{padding!r} is not a padding.",
            'Give a whole number, (rows, columns), (top, left, bottom, right), "SAME" or "VALID".',
        )
    top, left, bottom, right = sides * (4 // len(sides))
    return top, left, bottom, right


def dilate(
    data: te.Tensor, strides: Sequence[Extent], dilation_value: Scalar = 0.0, name: str = "DilatedInput"
) -> te.Tensor:
    """`data` with its elements `strides[d]` apart in each dimension `d`, and `dilation_value` between them."""
    need_tensor("dilate", data)
    steps = one_for_each_dimension("dilate", "strides", strides, data, 1)
    filler = as_element("dilate", "dilation_value", dilation_value, data.dtype)

    def element(*at: PrimExpr) -> PrimExpr:
        on_grid = te.all(*[place % step == 0 for place, step in zip(at, steps, strict=True)])
        source = [place // step for place, step in zip(at, steps, strict=True)]
        return te.if_then_else(on_grid, data(*source), filler)

    shape = [0 if known(n) == 0 else (n - 1) * step + 1 for n, step in zip(data.shape, steps, strict=True)]
    return _injective(shape, element, name, "injective,dilate")


def concatenate(a_tuple: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    """The tensors end to end along `axis`. They have one type, and agree in every other dimension."""
    tensors: list[te.Tensor] = as_list(a_tuple)
    if not tensors:
        raise DefinitionError("concatenate needs a tensor, and was given none.")
    need_tensor("concatenate", *tensors)
    first = tensors[0]
    axis = axis_number("concatenate", axis, first.ndim)
    for other in tensors:
        rest, expected = ([*each.shape[:axis], *each.shape[axis + 1 :]] for each in (other, first))
        if other.dtype != first.dtype or other.ndim != first.ndim or any(map(differ, rest, expected)):
            raise DefinitionError(
                f"concatenate cannot join `{first!r}` and `{other!r}` along axis {axis}.",
                "They need the same type, and the same extent in every other dimension.",
            )
    tensors = [each for each in tensors if known(each.shape[axis]) != 0] or [first]
    *starts, total = accumulate([each.shape[axis] for each in tensors], initial=te.const(0))

    def element(*at: PrimExpr) -> PrimExpr:
        pieces = [
            each(*at[:axis], at[axis] - start, *at[axis + 1 :]) for each, start in zip(tensors, starts, strict=True)
        ]
        return _choose(at[axis], starts, pieces)

    return _injective([*first.shape[:axis], total, *first.shape[axis + 1 :]], element, "T_concat")


def const_matrix(matrix: ArrayLike, name: str = "const_matrix", attrs: Mapping[str, object] | None = None) -> te.Tensor:
    """A tensor that holds the NumPy array `matrix`, of any rank, as part of the program.

    Inline it and unroll the loops that index it, and each read folds to a number.
    """
    table = np.asarray(matrix)
    if table.dtype.kind not in "biuf":
        raise DefinitionError(f"const_matrix cannot hold values of type {table.dtype}.", "Give it an array of numbers.")

    def entry(part: NDArray[np.generic], at: Sequence[PrimExpr]) -> PrimExpr:
        if not at or part.size == 0:
            return te.const(part.item() if part.size else 0, table.dtype.name)
        return _choose(at[0], range(len(part)), [entry(row, at[1:]) for row in part])

    names = list("ij") if table.ndim == 2 else None
    result: te.Tensor = te.compute(table.shape, lambda *at: entry(table, at), name, "injective", attrs, names)
    return result


def reshape(a: te.Tensor, newshape: Extent | Sequence[Extent]) -> te.Tensor:
    """The same elements in row-major order, in another shape. One extent may be -1, to be worked out."""
    need_tensor("reshape", a)
    shape: list[Extent] = as_list(newshape)
    size = math.prod(a.shape)
    unknown = [number for number, extent in enumerate(shape) if known(extent) == -1]
    if len(unknown) == 1:
        shape[unknown[0]] = _quotient(a.shape, shape[: unknown[0]] + shape[unknown[0] + 1 :])
    if len(unknown) > 1 or differ(math.prod(shape), size):
        raise DefinitionError(
            f"reshape cannot make the {size} elements of `{a!r}` into the shape {newshape}.",
            "Give extents with that product; one of them may be -1.",
        )

    def element(*at: PrimExpr) -> PrimExpr:
        if known(size) == 0:
            return te.const(0, a.dtype)
        position = te.const(0)
        for place, extent in zip(at, shape, strict=True):
            position = position * extent + place
        source = []
        for extent in a.shape[:0:-1]:
            source.append(position % extent)
            position //= extent
        source.append(position)
        return a(*reversed(source[: a.ndim]))

    return _injective(shape, element, "T_reshape")


def _quotient(extents: Sequence[Extent], divisors: Sequence[Extent]) -> Extent:
    """One product over another. Equal factors cancel first, as symbolic ones would not in a division."""
    left = list(extents)
    divisor: Extent = 1
    for each in divisors:
        equal = next((number for number, extent in enumerate(left) if not differ(extent, each)), None)
        if equal is None:
            divisor *= each
        else:
            del left[equal]
    return 0 if known(divisor) == 0 else math.prod(left) // divisor


def flatten(data: te.Tensor) -> te.Tensor:
    """A matrix with a row for each index of the first dimension."""
    need_tensor("flatten", data)
    return reshape(data, (math.prod(data.shape[:1]), math.prod(data.shape[1:])))


def transpose(a: te.Tensor, axes: Sequence[int] | None = None) -> te.Tensor:
    """Dimension `d` of the result is dimension `axes[d]` of `a`. Without `axes`, their order is reversed."""
    need_tensor("transpose", a)
    order = list(range(a.ndim))[::-1] if axes is None else axis_numbers("transpose", axes, a.ndim)
    if len(order) != a.ndim:
        raise DefinitionError(f"transpose was given the axes {axes} for `{a!r}`.", f"List all {a.ndim}, each once.")
    shape = [a.shape[axis] for axis in order]
    return _injective(shape, lambda *at: a(*[at[order.index(axis)] for axis in range(a.ndim)]), "T_transpose")


def expand_dims(a: te.Tensor, axis: int, num_newaxis: int = 1) -> te.Tensor:
    """`a` with `num_newaxis` more dimensions of extent 1, from `axis` on."""
    need_tensor("expand_dims", a)
    axis = axis_number("expand_dims", axis, a.ndim + 1)
    if not isinstance(num_newaxis, int) or num_newaxis < 0:
        raise DefinitionError(f"expand_dims cannot add {num_newaxis} dimensions.", "Use squeeze to remove some.")
    shape = [*a.shape[:axis], *[te.const(1) for _ in range(num_newaxis)], *a.shape[axis:]]
    return _injective(shape, lambda *at: a(*at[:axis], *at[axis + num_newaxis :]), "T_expand_dims", "broadcast")


def squeeze(a: te.Tensor, axis: Axes = None) -> te.Tensor:
    """`a` without its dimensions of extent 1, or only without those in `axis`."""
    need_tensor("squeeze", a)
    units = [number for number, extent in enumerate(a.shape) if known(extent) == 1]
    dropped = units if axis is None else axis_numbers("squeeze", axis, a.ndim)
    if not set(dropped) <= set(units):
        raise DefinitionError(f"squeeze cannot drop axis {axis} of `{a!r}`.", "Name only axes of extent 1.")
    kept = [number for number in range(a.ndim) if number not in dropped]

    def element(*at: PrimExpr) -> PrimExpr:
        return a(*[at[kept.index(number)] if number in kept else 0 for number in range(a.ndim)])

    return _injective([a.shape[number] for number in kept], element, "T_squeeze")


def broadcast_to(data: te.Tensor, shape: Extent | Sequence[Extent]) -> te.Tensor:
    """`data` repeated to fill `shape`, by NumPy's rules."""
    need_tensor("broadcast_to", data)
    extents: list[Extent] = as_list(shape)
    added = len(extents) - data.ndim
    if added < 0 or any(known(n) != 1 and differ(n, m) for n, m in zip(data.shape, extents[added:], strict=True)):
        raise DefinitionError(
            f"`{data!r}` does not broadcast to the shape {shape}.",
            "Counted from the last, each of its extents must be 1 or the new shape's.",
        )

    def element(*at: PrimExpr) -> PrimExpr:
        return data(*[0 if known(extent) == 1 else place for place, extent in zip(at[added:], data.shape, strict=True)])

    return _injective(extents, element, "T_broadcast_to", "broadcast")
