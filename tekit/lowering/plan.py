"""What lowering works out about each stage before it writes any statement.

A plan is built in three steps, and never changed: a `Placement`, then a `Region`, then the `Plan` with its loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Literal, NamedTuple

from tekit.dsl.axes import THREAD_TAGS, IterVar
from tekit.dsl.relations import Fuse
from tekit.dsl.requests import AnnotationKind
from tekit.dsl.scopes import PRIVATE_SCOPES
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import Operation
from tekit.errors import Location
from tekit.ir.expr import Expr, Load, Reduce, Var, loop_variable
from tekit.ir.index import ZERO
from tekit.ir.rewrite import loads
from tekit.ir.spans import Span
from tekit.ir.stmt import Origin, Thread

# These loops move inward to wrap single stores, and what is allocated inside them gains a dimension instead.
SUNK = ("vthread", "vectorized")


def repeats_in_kernel(loops: Sequence[Loop]) -> list[Loop]:
    """Those of these loops, from the top down, that a kernel's threads run: all but the scans around the launch."""
    return [loop for loop in dropwhile(lambda loop: loop.kind == "time", loops) if loop.is_written]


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
        """Whether it stands outside every other stage, but for scans. On a GPU it starts a kernel."""
        return all(loop.kind == "time" for loop in self.outer)

    @property
    def audience(self) -> str:
        """The scope whose threads one copy of its memory serves."""
        return "global" if self.is_top else self.scope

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
class SlidingWindow:
    """How a stage is stored outside the loop where it is computed (`sliding.py`)."""

    loops: tuple[Loop, ...]  # those that its memory outlives, outermost first
    held: Region  # what that memory has room for
    rings: frozenset[int]  # the dimensions along which it wraps around
    is_new: list[Expr]  # conditions on the stage's axes, which no element that it holds already meets


class Digit(NamedTuple):
    """One of the axes that were fused: its least and greatest value at which an element is read."""

    least: Expr
    most: Expr
    extent: int


@dataclass(frozen=True, slots=True, eq=False)
class FusedRun:
    """The steps of a fused loop that a region serves (`fused_runs.py`). The digits are in the stage's own axes."""

    fuse: Fuse
    steps: Span
    digits: tuple[Digit, ...]


@dataclass(frozen=True, slots=True, eq=False)
class ScanRegion:
    """What a scan computes each time that it runs (`scans.py`)."""

    steps: Expr
    rows_read: Expr | None  # how many of its last rows are read afterwards; None if that is not known
    sides: Mapping[tuple[Operation, int], tuple[Expr, Expr]]  # start and size of the dimensions that are not whole
    times: frozenset[tuple[Operation, int]]  # the dimensions, in the cell, of which a step needs only its own row

    def of(self, op: Operation, first_row: Expr, rows: Expr) -> Region:
        """These rows of a state, an init or an update."""
        others = [self.sides.get((op, side), (ZERO, op.shape[side])) for side in range(1, len(op.shape))]
        return Region((first_row, *[start for start, _ in others]), (rows, *[size for _, size in others]))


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
    skips: frozenset[Expr] = frozenset()  # the spatial guards that may go around attached stages too
    window: SlidingWindow | None = None
    run: FusedRun | None = None
    scan: ScanRegion | None = None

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
        self._stored: dict[Loop, list[Plan]] = {}
        for plan in plans.values():
            if plan.site:
                self._attached.setdefault(plan.site, []).append(plan)
            if plan.window:
                self._stored.setdefault(plan.window.loops[0], []).append(plan)

    def attached_to(self, loop: Loop) -> list[Plan]:
        """The stages that are computed at the start of each step of `loop`."""
        return self._attached.get(loop, [])

    def stored_before(self, loop: Loop) -> list[Plan]:
        """The stages that are computed inside `loop`, into memory that is allocated just before it."""
        return self._stored.get(loop, [])

    def read_by(self, plan: Plan) -> set[Operation]:
        """The operations that a stage reads, or that those attached inside it do."""
        tensors = [load.source for load in loads(plan.body)] if plan.body else plan.stage.op.input_tensors
        found = {tensor.op for tensor in tensors}
        inside = [producer for loop in plan.loops for producer in self.attached_to(loop)]
        return found.union(*map(self.read_by, inside))
