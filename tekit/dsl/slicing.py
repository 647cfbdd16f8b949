"""NumPy's slices of a whole tensor, for constant and symbolic sizes.

A[1:, ::-2]  of the shape (n, 5)  has the shape (max(n - 1, 0), 3), and its element (i, j) is A[1 + i, 4 - j * 2]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tekit.dsl.tensor import Tensor
from tekit.errors import DefinitionError
from tekit.ir import index
from tekit.ir.expr import Const, Expr, is_static
from tekit.ir.promote import select, to_index


def slice_of(tensor: Tensor, key: Sequence[Any]) -> tuple[list[Expr], Callable[..., Expr]]:
    """The shape of `tensor[key]`, and the function of its indices that gives an element."""
    shape: list[Expr] = []
    sources: list[tuple[Expr, int, int]] = []  # for each dimension: its start, its step, and the axis that moves it
    for entry in _written_out(tensor, key):
        if entry is None:
            shape.append(index.ONE)
            continue
        extent = tensor.shape[len(sources)]
        if isinstance(entry, slice):
            start, step, count = _walk(tensor, entry, extent)
            sources.append((start, step, len(shape)))
            shape.append(count)
        else:
            sources.append((_position(tensor, entry, extent), 0, 0))

    def element(*at: Expr) -> Expr:
        return tensor(*[start + at[axis] * step if step else start for start, step, axis in sources])

    return shape, element


def _written_out(tensor: Tensor, key: Sequence[Any]) -> list[Any]:
    """The key with a `:` for each dimension that it leaves out, in the place of its `...` or else at its end."""
    gaps = [number for number, entry in enumerate(key) if entry is ...]
    given = len([entry for entry in key if entry is not None and entry is not ...])
    if len(gaps) > 1 or given > tensor.ndim:
        raise DefinitionError(
            f"cannot slice `{tensor!r}` by {given} indices and {len(gaps)} of `...`.",
            f"Give at most {tensor.ndim} indices, and `...` at most once.",
        )
    gap = gaps[0] if gaps else len(key)
    return [*key[:gap], *[slice(None)] * (tensor.ndim - given), *key[gap + 1 :]]


def _position(tensor: Tensor, given: object, extent: Expr) -> Expr:
    """An index counted from the front. A negative one was counted from the back."""
    at = None if isinstance(given, Tensor) else to_index(given, f"an index in a slice of `{tensor.name}`")
    if at is None or not is_static(at):
        raise DefinitionError(
            f"cannot slice `{tensor.name}` at `{given}`, which is neither a number nor a size.",
            "Use ops.take for indices that data decides.",
        )
    return select(index.less(at, index.ZERO), index.add(at, extent), at)


def _walk(tensor: Tensor, part: slice, extent: Expr) -> tuple[Expr, int, Expr]:
    """The first index, the step and the number of steps. As in Python, ends beyond the dimension are cut back."""
    step = to_index(1 if part.step is None else part.step, f"the step of a slice of `{tensor.name}`")
    if not isinstance(step, Const) or step.value == 0:
        raise DefinitionError(f"cannot slice `{tensor.name}` in steps of `{step}`.", "Use a constant other than 0.")
    is_forward = step.value > 0
    low, high = (index.ZERO, extent) if is_forward else (index.number(-1), index.shift(extent, -1))

    def lower_end(given: object) -> Expr:
        return low if given is None else index.maximum(_position(tensor, given, extent), low)

    def upper_end(given: object) -> Expr:
        return high if given is None else index.minimum(_position(tensor, given, extent), high)

    start = lower_end(part.start) if is_forward else upper_end(part.start)
    stop = upper_end(part.stop) if is_forward else lower_end(part.stop)
    length = index.maximum(index.sub(stop, start) if is_forward else index.sub(start, stop), index.ZERO)
    return start, step.value, index.ceildiv(length, index.number(abs(step.value)))
