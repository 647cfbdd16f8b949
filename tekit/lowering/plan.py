"""What lowering works out about each stage before it writes any statement.

A plan is built in three steps, and never changed: a `Placement`, then a `Region`, then the `Plan` with its loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tekit.dsl.axes import THREAD_TAGS, IterVar
from tekit.dsl.requests import AnnotationKind
from tekit.dsl.scopes import PRIVATE_SCOPES
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import Operation
from tekit.errors import Location
from tekit.ir.expr import Expr, Load, Reduce, Var, loop_variable
from tekit.ir.index import ZERO
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Origin, Thread

# These loops move inward to wrap single stores, and what is allocated inside them gains a dimension instead.
SUNK = ("vthread", "vectorized")


def origin_of(stage: Stage, steps: tuple[Step, ...], axis: IterVar | None = None) -> Origin:
    return Origin(stage.name, steps, steps[-1].location if steps else stage.origin_op.location, axis)


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """One leaf axis of a stage. A scan's loop over its rows is of the kind "time"."""

    stage: Stage
    axis: IterVar
    extent: Expr
    kind: AnnotationKind | Literal["serial", "time"]
    var: Var | None  # None when it runs once; shared by all loops on one GPU thread
    tag: str = ""  # that thread's

    @property
    def value(self) -> Expr:
        """The axis's value at this step, where `var` only counts the steps. All indices are built from these."""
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
        return self.origin.location


@dataclass(frozen=True, slots=True, eq=False)
class Grid:
    """The blocks and threads of one kernel, which all of its stages share. The first to bind a thread sizes it."""

    _threads: dict[str, Thread] = field(default_factory=dict)

    def thread(self, tag: str, count: Expr, origin: Origin) -> Thread:
        """The thread with this tag, which is `count` wide if it is new."""
        if tag not in self._threads:
            self._threads[tag] = Thread(tag, loop_variable(tag, count), count, origin)
        return self._threads[tag]

    def find(self, tag: str) -> Thread | None:
        return self._threads.get(tag)

    def __iter__(self) -> Iterator[Thread]:
        return (self._threads[tag] for tag in THREAD_TAGS if tag in self._threads)


@dataclass(frozen=True, slots=True, eq=False)
class Placement:
    """Where a stage is computed."""

    stage: Stage
    body: tuple[Expr, ...]  # with inlined stages written out; () for a scan or an extern
    outer: tuple[Loop, ...]  # the loops around it; the last is where it is attached
    scope: str
    grid: Grid | None  # None outside a GPU kernel

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def site(self) -> Loop | None:
        """The loop that it is attached to."""
        return self.outer[-1] if self.outer else None

    @property
    def is_top(self) -> bool:
        """Whether it stands outside every other stage, but for a scan. On a GPU it starts a kernel."""
        return self.site is None or self.site.kind == "time"

    @property
    def is_private(self) -> bool:
        """Whether each thread of a kernel, or each warp, has a copy of its own."""
        return self.scope in PRIVATE_SCOPES

    @property
    def reduction(self) -> Reduce | None:
        return self.body[0] if self.body and isinstance(self.body[0], Reduce) else None

    @property
    def origin(self) -> Origin:
        return origin_of(self.stage, self.stage.steps)


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    """A box of a tensor's elements: along each dimension, `shape` of them from `start` on."""

    start: tuple[Expr, ...]  # may hold the counters of the loops around the stage
    shape: tuple[Expr, ...]  # holds only sizes, so one allocation serves every step of those loops

    @staticmethod
    def whole(shape: tuple[Expr, ...]) -> Region:
        return Region(tuple([ZERO for _ in shape]), shape)


@dataclass(frozen=True, slots=True, eq=False)
class Plan(Placement):
    """A placed stage, with the region that it computes there and the loops that run through it."""

    region: Region
    loops: tuple[Loop, ...]
    extents: Mapping[IterVar, Expr]  # of every axis, leaf or not
    values: Mapping[IterVar, Expr]  # of every axis, counted from 0
    bindings: Mapping[Var, Expr]  # what the definition's axes stand for
    spatial_guards: list[Expr]
    reduction_guards: list[Expr]
    ragged: list[IterVar]  # axes whose splits run past their ends

    @property
    def path(self) -> tuple[Loop, ...]:
        """Every loop around its stores, outermost first."""
        return self.outer + self.loops

    @property
    def first_reduction(self) -> int:
        """The place of the outermost reduction loop; the running result is initialised just outside it."""
        return next((at for at, loop in enumerate(self.loops) if loop.axis.is_reduction), len(self.loops))

    @property
    def first_tensorized(self) -> int:
        """The place of the tensorized loop, or past the last loop if there is none."""
        return next((at for at, loop in enumerate(self.loops) if loop.kind == "tensorized"), len(self.loops))

    @property
    def element(self) -> tuple[Expr, ...]:
        """The indices, in the whole tensor, of the element being computed."""
        return tuple([self.bindings[axis.var] for axis in self.stage.op.axis])


Consumers = Mapping[Plan, list[Load]]  # the stages that read a tensor, each with its loads of it


class Plans(dict[Stage, Plan]):
    """The plan of each stage that has loops, producers first."""

    def __init__(self, plans: Mapping[Stage, Plan]) -> None:
        super().__init__(plans)
        self._attached: dict[Loop, list[Plan]] = {}
        for plan in plans.values():
            if plan.site:
                self._attached.setdefault(plan.site, []).append(plan)

    def attached_to(self, loop: Loop) -> list[Plan]:
        """The stages that are computed at the start of each step of `loop`."""
        return self._attached.get(loop, [])

    def read_by(self, plan: Plan) -> set[Operation]:
        """The operations that a stage reads, or that those attached inside it do."""
        found = {load.source.op for load in loads(plan.body)}
        inside = [producer for loop in plan.loops for producer in self.attached_to(loop)]
        return found.union(*map(self.read_by, inside))
