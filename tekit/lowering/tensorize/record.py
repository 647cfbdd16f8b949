"""The record of one comparison. The same record feeds the widget, the exception and the emitted code."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tekit.dsl.axes import Range
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.errors import Location, TensorizeError
from tekit.ir.evaluate import evaluate, operate
from tekit.ir.expr import Expr, Load, Var
from tekit.ir.index import TRUE
from tekit.ir.rewrite import substituter
from tekit.lowering.operands import Indices, OperandWindow
from tekit.lowering.plan import Loop

# Where the loops' extents are symbolic, examples are worked out as if every size were this.
EXAMPLE_SIZE = 37
NO_REMEDY = "None of the single changes that tekit tried makes them match."


@dataclass(frozen=True, slots=True, eq=False)
class Pair:
    """One of the claimed loops, and the intrinsic's axis that it runs as."""

    loop: str
    axis: str
    extent: Expr
    is_reduction: bool
    lane: Var  # the counter that both bodies are written in


@dataclass(frozen=True, slots=True, eq=False)
class Access:
    """One read or write, as each side spells it in the lanes."""

    declared: Indices  # into the intrinsic's tensor
    element: Indices  # into the stage's tensor
    stored: Indices  # into the buffer that holds that


@dataclass(frozen=True, slots=True, eq=False)
class OperandMatch:
    """One of the intrinsic's buffers, and the window of a real tensor that it would be given."""

    declared: DeclaredBuffer
    tensor: Tensor
    is_output: bool
    accesses: tuple[Access, ...]
    region: tuple[Range, ...]  # the region of the tensor that one tile touches
    window: OperandWindow
    is_window: bool  # whether every tile truly touches what `window` says

    @property
    def verb(self) -> str:
        return "write" if self.is_output else "read"

    @property
    def offset(self) -> Expr:
        return self.window.offset

    @property
    def strides(self) -> Indices:
        return self.window.strides


@dataclass(frozen=True, slots=True, eq=False)
class Counterexample:
    """A tile and a lane at which the intrinsic would touch another element than the loops do."""

    operand: OperandMatch
    tile: dict[Var, int]
    lane: dict[Var, int]
    sizes: dict[Var, int]
    element: tuple[int, ...]  # what the loops touch...
    offset: int  # ...which is this far into the buffer,
    intrinsic_offset: int  # where the intrinsic would touch this


@dataclass(frozen=True, slots=True, eq=False)
class Condition:
    """One line of the checklist."""

    name: str
    passed: bool
    detail: str
    counterexample: Counterexample | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Remedy:
    """A change that was tried, and matched. `schedule` has it made, unless it is the intrinsic that must change."""

    text: str
    schedule: Schedule | None = None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Match:
    """Whether, and how, a stage's inner loops compute what an intrinsic does."""

    stage: str
    intrinsic: TensorIntrin
    location: Location | None
    outer: tuple[Loop, ...]  # the loops that step from tile to tile
    claimed: tuple[Loop, ...]
    conditions: tuple[Condition, ...]  # in order; those that a failure makes meaningless are left out
    pairs: tuple[Pair, ...] = ()
    stage_body: tuple[Expr, ...] = ()  # both in the lanes, with commuted operands put in the intrinsic's order
    intrinsic_body: tuple[Expr, ...] = ()
    difference: tuple[Expr, Expr] | None = None  # the first parts of the stage's and the intrinsic's that differ
    operands: tuple[OperandMatch, ...] = ()
    misread: tuple[OperandMatch, ...] = ()  # those that the two sides index by other axes, or in another order
    scalars: Mapping[Var, Expr] = field(default_factory=dict)  # values of its scalar parameters, sizes and strides
    full: Expr = TRUE  # which tiles are whole, and so use the intrinsic
    full_rows: Expr = TRUE  # which are whole but for the reduction's tail, and so use its reset
    active: Expr = TRUE  # which lanes the loops run: in a tail, only some
    remedies: tuple[Remedy, ...] = ()

    @property
    def failures(self) -> list[Condition]:
        return [condition for condition in self.conditions if not condition.passed]

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def counterexample(self) -> Counterexample | None:
        return next((each.counterexample for each in self.failures if each.counterexample), None)

    @property
    def tiles(self) -> dict[Var, int]:
        """How many steps each outer loop has."""
        return {loop.var: example_extent(loop.var) for loop in self.outer if loop.var is not None}

    def failing(self, what: str) -> list[OperandMatch]:
        """The operands whose "window", "strides", "offset" or "scope" does not fit."""
        names = {condition.name for condition in self.failures}
        return [operand for operand in self.operands if f"{what} of {operand.declared.name}" in names]

    def expected_strides(self, operand: OperandMatch) -> Indices:
        """The strides that the intrinsic's body takes the operand to have."""
        return tuple(map(substituter(self.scalars), operand.declared.steps))

    def error(self) -> TensorizeError:
        advice = [remedy.text for remedy in self.remedies] or [NO_REMEDY]
        error = TensorizeError(
            f"cannot tensorize `{self.claimed[0].axis.name}` of `{self.stage}` with `{self.intrinsic.name}`: "
            + "\nAlso, ".join(failure.detail for failure in self.failures[:3]),
            "\n".join(advice),
            self.location,
        )
        error.match = self
        return error

    def __repr__(self) -> str:
        verdict = "matches" if self.ok else "does not match"
        lines = [f"`{self.stage}` {verdict} `{self.intrinsic.name}`"]
        lines += [f"  {'ok  ' if each.passed else 'FAIL'} {each.name}: {each.detail}" for each in self.conditions]
        return "\n".join([*lines, *[remedy.text for remedy in self.remedies]])


def example(expr: Expr, point: Mapping[Var, Any]) -> Any:
    """An index at `point`. Where data decides a part of it, that part counts as 0."""
    return evaluate(
        expr, point, lambda node, args: np.zeros((), node.type) if type(node) is Load else operate(node, args)
    )


def example_extent(var: Var) -> int:
    """How many values a counter takes."""
    if var.extent is None:
        return EXAMPLE_SIZE if var.hi == math.inf else min(var.hi + 1, EXAMPLE_SIZE)
    return int(evaluate(var.extent, dict.fromkeys(var.extent.free, EXAMPLE_SIZE)))
