"""The operators that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tekit import ops, te
from tekit.errors import DefinitionError
from tekit.onnx.graph import Shape
from tekit.te import Tensor
from tekit.tir import PrimExpr

Numbers = Sequence[int]


def sides(x: Tensor) -> Shape:
    """The shape, in Python's own numbers."""
    return tuple(map(int, x.shape))


def without_ones(shape: Numbers) -> list[int]:
    return [side for side in shape if side != 1]


def computed(shape: Numbers, element: Any, name: str) -> Tensor:
    """`te.compute`, for a function of `*at`."""
    result: Tensor = te.compute(shape, element, name)
    return result


def reshape(x: Tensor, *, shape: Numbers, allowzero: int = 0) -> Tensor:
    """A 0 keeps the side that `x` has there, unless `allowzero`."""
    shape = [sides(x)[axis] if side == 0 and not allowzero else side for axis, side in enumerate(shape)]
    if without_ones(shape) != without_ones(sides(x)):
        return ops.reshape(x, shape)

    def element(*at: PrimExpr) -> PrimExpr:  # only dimensions of 1 come and go, so no index is divided
        moving = iter([place for place, side in zip(at, shape, strict=True) if side != 1])
        return x(*[0 if side == 1 else next(moving) for side in sides(x)])

    return computed(shape, element, "reshape")


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return ops.reshape(x, (math.prod(sides(x)[:axis]), math.prod(sides(x)[axis:])))


def squeeze(x: Tensor, *, axes: Numbers | None = None) -> Tensor:
    return ops.squeeze(x, axes)


def unsqueeze(x: Tensor, *, axes: Numbers | int) -> Tensor:
    return ops.reshape(x, np.expand_dims(np.broadcast_to(0, sides(x)), axes).shape)


def dropout(x: Tensor, *, ratio: float = 0.5, training_mode: bool = False, seed: int = 0) -> list[Tensor]:
    if training_mode and ratio:
        raise DefinitionError("it is in training mode.", "Export the model after model.eval().")
    return [ops.identity(x), ops.full(x.shape, "bool", True)]


def transpose(x: Tensor, *, perm: Numbers | None = None) -> Tensor:
    return ops.transpose(x, perm)


def concat(*parts: Tensor, axis: int) -> Tensor:
    return ops.concatenate(parts, axis)


def expand(x: Tensor, *, shape: Numbers) -> Tensor:
    return ops.broadcast_to(x, np.broadcast_shapes(sides(x), tuple(shape)))


def tile(x: Tensor, *, repeats: Numbers) -> Tensor:
    shape = [side * count for side, count in zip(sides(x), repeats, strict=True)]
    return computed(shape, lambda *at: x(*[i % side for i, side in zip(at, sides(x), strict=True)]), "tile")


def sliced(
    x: Tensor, *, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Tensor:
    """Exporters write "to the end" as the largest int64, so the ends are first cut back to the tensor."""
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(ends), strict=True):
        side = sides(x)[axis]
        key[axis] = slice(min(max(start, -side), side), min(max(end, -side - 1), side), step)
    result: Tensor = x[*key, ...]
    return result


def split(x: Tensor, *, num_outputs: int, split: Numbers = (), axis: int = 0) -> list[Tensor]:
    """Without `split`, the parts are equal but for a shorter last one."""
    lengths = split or [math.ceil(sides(x)[axis] / num_outputs)] * num_outputs
    return [sliced(x, starts=[a], ends=[b], axes=[axis]) for a, b in pairwise(accumulate(lengths, initial=0))]


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis)


def _from_the_front(index: PrimExpr, side: int) -> PrimExpr:
    return te.if_then_else(index < 0, index + side, index)


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        source = list(at)
        source[axis] = _from_the_front(indices(*at), sides(x)[axis])
        return x(*source)

    return computed(sides(indices), element, "gather")


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Each row of `indices` picks a place along the dimensions of `x` that follow the batch's."""
    *rows, depth = sides(indices)

    def element(*at: PrimExpr) -> PrimExpr:
        row, rest = at[: len(rows)], at[len(rows) :]
        picked = [_from_the_front(indices(*row, k), sides(x)[batch_dims + k]) for k in range(depth)]
        return x(*row[:batch_dims], *picked, *rest)

    return computed([*rows, *sides(x)[batch_dims + depth :]], element, "gather")


def triangle(x: Tensor, *, k: int = 0, upper: int = 1) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        above = at[-1] - at[-2]
        return te.if_then_else(above >= k if upper else above <= k, x(*at), te.const(0, x.dtype))

    return computed(sides(x), element, "triangle")


def pad(
    x: Tensor, value: Tensor | None = None, *, pads: Numbers, axes: Numbers | None = None, mode: str = "constant"
) -> Tensor:
    """`pads` holds all the befores, and then all the afters. A negative one crops."""
    before, after = [0] * x.ndim, [0] * x.ndim
    for number, axis in enumerate(axes or range(x.ndim)):
        before[axis], after[axis] = pads[number], pads[len(pads) // 2 + number]
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise DefinitionError(f"there is no padding called {mode!r}.", "Use constant, edge, reflect or wrap.")
    filler = te.const(0, x.dtype) if value is None else value(*[0] * value.ndim)

    def source(at: PrimExpr, axis: int) -> Any:
        """What is left after cropping is what is repeated or mirrored."""
        first = max(-before[axis], 0)
        place, side = at - max(before[axis], 0), sides(x)[axis] - first + min(after[axis], 0)
        if mode == "constant" or max(before[axis], after[axis]) <= 0:
            return first + place
        if mode == "edge" or side == 1:
            return first + te.max(te.min(place, side - 1), 0)
        if mode == "wrap":
            return first + place % side
        period = 2 * side - 2
        return first + te.min(place % period, period - place % period)

    def element(*at: PrimExpr) -> PrimExpr:
        places = [source(place, axis) for axis, place in enumerate(at)]
        if mode != "constant":
            return x(*places)
        inside = [place >= 0 for place, extra in zip(places, before, strict=True) if extra > 0]
        inside += [place < side for place, side, extra in zip(places, sides(x), after, strict=True) if extra > 0]
        return te.if_then_else(te.all(*inside), x(*places), filler)

    return computed([sum(parts) for parts in zip(before, sides(x), after, strict=True)], element, "pad")
