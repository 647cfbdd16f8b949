"""What lowering works out about each stage before it writes any statement."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tekit.dsl.axes import IterVar
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Operation
from tekit.errors import Location
from tekit.ir.expr import Expr, Reduce, Var
from tekit.ir.index import ZERO
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Origin, Thread

# These loops move inward to wrap single stores, and what is allocated inside them gains a dimension instead.
SUNK = ("vthread", "vectorized")


def origin_of(stage: Stage, steps: tuple[Any, ...], axis: IterVar | None = None) -> Origin:
    return Origin(stage.name, steps, steps[-1].location if steps else stage.origin_op.location, axis)


@dataclass(slots=True, eq=False)
class Loop:
    """One leaf axis of a stage. Beside the IR's kinds there are "thread", "tensorized" and a scan's "time"."""

    stage: Stage
    axis: IterVar
    extent: Expr
    kind: str
    var: Var | None  # None when it runs once; shared by all loops on one GPU thread
    tag: str = ""  # that thread's
    producers: list[Plan] = field(default_factory=list)  # the stages attached here, inputs first

    @property
    def value(self) -> Expr:
        return ZERO if self.var is None else self.var

    @property
    def is_written(self) -> bool:
        """Whether a `for` stands at this place in the nest."""
        return self.var is not None and self.kind not in (*SUNK, "thread")

    @property
    def origin(self) -> Origin:
        return origin_of(self.stage, self.stage.axis_steps.get(self.axis, ()), self.axis)

    @property
    def location(self) -> Location | None:
        location: Location | None = self.origin.location
        return location


@dataclass(slots=True, eq=False)
class Plan:
    """A stage's place, its box, and its loops."""

    stage: Stage
    body: tuple[Expr, ...]  # with inlined stages written out
    outer: tuple[Loop, ...]  # the loops around it; the last is where it is attached
    scope: str
    threads: dict[str, Thread] | None  # those of its kernel, which all of the kernel's stages share
    base: tuple[Expr, ...] = ()  # the box that it computes starts here...
    shape: tuple[Expr, ...] = ()  # ...and is this large
    loops: tuple[Loop, ...] = ()
    extents: dict[IterVar, Expr] = field(default_factory=dict)  # of every axis, leaf or not
    values: dict[IterVar, Expr] = field(default_factory=dict)  # of every axis, counted from 0
    bindings: dict[Var, Expr] = field(default_factory=dict)  # what the definition's axes stand for
    spatial_guards: list[Expr] = field(default_factory=list)
    reduction_guards: list[Expr] = field(default_factory=list)
    ragged: list[IterVar] = field(default_factory=list)  # axes whose splits run past their ends

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def site(self) -> Loop | None:
        return self.outer[-1] if self.outer else None

    @property
    def path(self) -> tuple[Loop, ...]:
        return self.outer + self.loops

    @property
    def is_top(self) -> bool:
        """Whether it stands outside every other stage, but for a scan. On a GPU it starts a kernel."""
        return self.site is None or self.site.kind == "time"

    @property
    def reduction(self) -> Reduce | None:
        return self.body[0] if self.body and isinstance(self.body[0], Reduce) else None

    @property
    def first_reduction(self) -> int:
        """The place of the outermost reduction loop; the running result is initialised just outside it."""
        return next((at for at, loop in enumerate(self.loops) if loop.axis.is_reduction), len(self.loops))

    @property
    def first_claimed(self) -> int:
        """The place of the tensorized loop, or past the last loop if there is none."""
        return next((at for at, loop in enumerate(self.loops) if loop.kind == "tensorized"), len(self.loops))

    @property
    def element(self) -> tuple[Expr, ...]:
        """The indices, in the whole tensor, of the element being computed."""
        return tuple([self.bindings[axis.var] for axis in self.stage.op.axis])

    @property
    def origin(self) -> Origin:
        return origin_of(self.stage, self.stage.steps)

    def needs(self) -> set[Operation]:
        """The operations read by this stage or by those attached inside it."""
        found = {load.source.op for load in loads(self.body)}
        return found.union(*[producer.needs() for loop in self.loops for producer in loop.producers])
