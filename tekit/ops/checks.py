"""Check what an operator was given, and refuse in the operator's own name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TypeVar

from tekit import te, tir
from tekit.errors import DefinitionError
from tekit.ops.aliases import Extent

Item = TypeVar("Item")


def need_tensor(operator: str, *things: object) -> None:
    """Refuse anything but tensors, such as the NumPy arrays that belong in the built function's call."""
    for thing in things:
        if not isinstance(thing, te.Tensor):
            raise DefinitionError(
                f"{operator} needs a tensor, and was given a {type(thing).__name__}.",
                "Declare an input with te.placeholder, and pass its array to the built function.",
            )


def known(extent: object) -> int | None:
    """The number that an extent is, or None if it is symbolic."""
    if isinstance(extent, tir.PrimExpr):
        return int(extent.lo) if extent.lo == extent.hi else None
    return int(extent) if isinstance(extent, Integral) else None


def plain(extent: Extent) -> Extent:
    """An extent as a Python int, unless it is symbolic."""
    number = known(extent)
    return extent if number is None else number


def differ(a: Extent, b: Extent) -> bool:
    """Whether two extents are not known to be equal."""
    return known(te.subtract(a, b)) != 0


def as_list(things: Item | Iterable[Item]) -> list[Item]:
    """A list, from a sequence or from one thing alone."""
    return list(things) if isinstance(things, Iterable) and not isinstance(things, str) else [things]


def axis_number(operator: str, axis: int, rank: int) -> int:
    """`axis` counted from the front; a negative one counts from the back."""
    number = known(axis)
    if number is None or not -rank <= number < rank:
        raise DefinitionError(
            f"{operator} was given the axis {axis!r}, but there are {rank} dimensions.",
            f"Give a whole number from {-rank} to {rank - 1}." if rank else "Leave the axis out.",
        )
    return number % rank


def axis_numbers(operator: str, axes: int | Sequence[int], rank: int) -> list[int]:
    """One axis or several, each counted from the front."""
    numbers = [axis_number(operator, axis, rank) for axis in as_list(axes)]
    if len(set(numbers)) < len(numbers):
        raise DefinitionError(f"{operator} was given the axes {axes!r}, which name one twice.", "List each once.")
    return numbers


def one_for_each_dimension(
    operator: str, what: str, given: Sequence[Extent], data: te.Tensor, least: int
) -> list[Extent]:
    """`given` as a list of whole numbers or sizes, none below `least`."""
    entries: list[Extent] = as_list(given)
    fits = [isinstance(each, tir.PrimExpr | Integral) and te.const(each).hi >= least for each in entries]
    if len(entries) != data.ndim or not all(fits):
        raise DefinitionError(
            f"{operator} cannot use {given!r} as the {what} of `{data.name}`, whose shape is {data.shape}.",
            f"Give {data.ndim} whole numbers, each {least} or more.",
        )
    return entries
