"""A stage: how one operation's loops are shaped, and where they run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tekit.dsl import legality
from tekit.dsl.axes import VTHREAD, Array, IterVar
from tekit.dsl.extern import ExternOp
from tekit.dsl.relations import Fuse, Relation, Split, ancestors
from tekit.dsl.steps import Step, primitive
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.errors import ScheduleError
from tekit.ir.expr import Const, Expr
from tekit.ir.names import Names
from tekit.ir.promote import to_condition

if TYPE_CHECKING:
    from tekit.dsl.schedule import Schedule

_LONGEST_FUSED_NAME = 24


@dataclass(frozen=True, slots=True, eq=False)
class Mark:
    """What a loop runs as: "parallel", "vectorized", "unrolled", "vthread", "thread" or "tensorized"."""

    kind: str
    step: Step
    target: Any = None  # the thread or the intrinsic


@dataclass(frozen=True, slots=True, eq=False)
class Note:
    """A request made at an axis, which follows it through later splits and fuses."""

    axis: IterVar
    step: Step
    subject: Any  # the stage attached to, the pragma's name, the tensor to prefetch, or an alignment's factor
    value: Any = None


class Stage:
    """`s[C]`: the loops that compute `C`. Its methods are the schedule's primitives."""

    def __init__(self, schedule: Schedule, op: Operation, scope: str = "") -> None:
        self.schedule = schedule
        self.origin_op = op
        self.op: Any = op
        self.scope = scope  # "" leaves it to lowering
        self.inlined = False
        self.attachment: Note | None = None
        self.alignments: dict[IterVar, Note] = {}
        self.double_buffered: Step | None = None
        self.store_predicate: tuple[Expr, Step] | None = None
        self.steps: tuple[Step, ...] = ()  # those about the whole stage
        self.axis_steps: dict[IterVar, tuple[Step, ...]] = {}
        self.marks: dict[IterVar, Mark] = {}
        self.pragmas: list[Note] = []
        self.prefetches: list[Note] = []
        self.reset_loops()

    env_threads = legality.absent(
        "env_threads", "Bind the loops of each stage. A scan launches its kernels once for each step."
    )
    rolling_buffer = legality.absent("rolling_buffer", "Use compute_at, which recomputes the rows that tiles share.")
    transform_layout = legality.absent(
        "transform_layout", "Write the other layout as a te.compute, or split and reorder before cache_write."
    )

    def reset_loops(self) -> None:
        """Start again from one loop for each axis."""
        self.leaf_iter_vars: Array[IterVar] = self.op.axis + self.op.reduce_axis
        self.relations: list[Relation] = []

    @property
    def name(self) -> str:
        return self.origin_op.name

    @property
    def is_output(self) -> bool:
        return self.origin_op in self.schedule.outputs

    @property
    def all_iter_vars(self) -> Array[IterVar]:
        made = [axis for relation in self.relations for axis in relation.results]
        return Array((*self.op.axis, *self.op.reduce_axis, *made))

    @property
    def claimed_loops(self) -> Array[IterVar]:
        """The tensorized loop and those inside it, if there is one."""
        marked = [axis for axis, mark in self.marks.items() if mark.kind == "tensorized"]
        return Array(self.leaf_iter_vars[self.leaf_iter_vars.index(marked[0]) :] if marked else ())

    def follow(self, axis: IterVar, part: int = -1) -> IterVar:
        """The loop that `axis` became: of a split, the inner (-1) or the outer (0) part."""
        for relation in self.relations:
            if any(source is axis for source in relation.sources):
                axis = relation.results[part]
        return axis

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"s[{self.name}]"

    @property
    def _step(self) -> Step:
        assert self.schedule.current_step is not None
        return self.schedule.current_step

    def _log(self, axes: Iterable[IterVar]) -> None:
        for axis in axes:
            self.axis_steps[axis] = (*self.axis_steps.get(axis, ()), self._step)

    def _relate(self, relation: Relation, position: int) -> None:
        """Put a relation's results in the place of its sources."""
        leaves = self.leaf_iter_vars
        self.leaf_iter_vars = leaves[:position] + relation.results + leaves[position + len(relation.sources) :]
        self.relations.append(relation)
        history = dict.fromkeys(step for source in relation.sources for step in self.axis_steps.get(source, ()))
        self.axis_steps.update(dict.fromkeys(relation.results, (*history, self._step)))
        self._step.made += relation.results

    def _fused_name(self, sources: Sequence[IterVar]) -> str:
        """`i.j.fused`, as in TVM. Past a length that can be read, it names only the tensor's own axes, or none."""
        family = ancestors(self.relations, sources)
        roots = [axis for axis in self.op.axis + self.op.reduce_axis if axis in family]
        for axes in sources, roots:
            name = ".".join([*[axis.name for axis in axes], "fused"])
            if len(name) <= _LONGEST_FUSED_NAME:
                break
        else:
            name = "fused"
        return Names(axis.name for axis in self.all_iter_vars).fresh(name)

    @primitive
    def split(self, parent: IterVar, factor: Any = None, nparts: Any = None) -> tuple[IterVar, IterVar]:
        """Make two loops of one: `(outer, inner)`, with `factor` steps inside or `nparts` outside.

        The count need not divide the extent: a guard skips the excess.
        """
        position = legality.reshapeable_loop(self, parent, "split")
        factor, nparts = legality.split_counts(parent, factor, nparts)
        outer = IterVar(None, f"{parent.name}.outer", parent.iter_type)
        inner = IterVar(None, f"{parent.name}.inner", parent.iter_type)
        self._relate(Split(parent, outer, inner, factor, nparts), position)
        if mark := self.marks.pop(parent, None):
            heirs = {"parallel": [outer], "vectorized": [inner], "unrolled": [outer, inner]}[mark.kind]
            self.marks.update(dict.fromkeys(heirs, mark))
        return outer, inner

    @primitive
    def fuse(self, *axes: IterVar) -> IterVar:
        """Make one loop of adjacent ones."""
        positions = legality.fusable_loops(self, axes)
        sources: tuple[IterVar, ...] = tuple(self.leaf_iter_vars[position] for position in positions)
        if len(sources) == 1:
            return sources[0]
        fused = IterVar(None, self._fused_name(sources), sources[0].iter_type if sources else IterVar.DataPar)
        self._relate(Fuse(sources, fused), positions[0] if positions else 0)
        for source in sources:
            if source in self.marks:
                self.marks[fused] = self.marks.pop(source)
        return fused

    @primitive
    def reorder(self, *axes: IterVar) -> None:
        """Put the named loops in this order, in the places that they hold now. The others stay."""
        positions = legality.distinct_loops(self, axes, "reorder")
        leaves = list(self.leaf_iter_vars)
        for position, axis in zip(sorted(positions), axes, strict=True):
            leaves[position] = axis
        before, after = ([axis for axis in order if axis.is_reduction] for order in (self.leaf_iter_vars, leaves))
        if before != after:
            legality.order_is_free(self, "reorder its reduction axes", regrouped=False)
        self.leaf_iter_vars = Array(leaves)
        self._log(axes)

    @primitive
    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split two loops and walk them tile by tile: `(x_outer, y_outer, x_inner, y_inner)`."""
        legality.distinct_loops(self, (x_parent, y_parent), "tile")
        for parent, factor in (x_parent, x_factor), (y_parent, y_factor):
            legality.reshapeable_loop(self, parent, "tile")
            legality.split_counts(parent, factor, None)
        if x_parent.is_reduction and y_parent.is_reduction:
            legality.order_is_free(self, "tile its reduction axes", regrouped=False)
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def _mark(self, axis: IterVar, kind: str, target: Any = None) -> None:
        legality.markable_loop(self, axis, kind, target)
        self.marks[axis] = Mark(kind, self._step, target)
        self._log([axis])

    @primitive
    def unroll(self, var: IterVar) -> None:
        """Write out a loop of constant extent, one copy of its body for each step."""
        self._mark(var, "unrolled")

    @primitive
    def vectorize(self, var: IterVar) -> None:
        """Run the steps of a spatial loop of constant extent as the lanes of vectors."""
        self._mark(var, "vectorized")

    @primitive
    def parallel(self, var: IterVar) -> None:
        """Share the steps of a spatial loop among the CPU's threads."""
        self._mark(var, "parallel")

    @primitive
    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Run each step of a loop on its own GPU block, thread or virtual thread, from `te.thread_axis`."""
        if not isinstance(thread_ivar, IterVar) or not thread_ivar.thread_tag:
            raise ScheduleError(
                f"`{thread_ivar}` is not a thread.", 'Bind to one such as te.thread_axis("threadIdx.x").'
            )
        self._mark(ivar, "vthread" if thread_ivar.thread_tag == VTHREAD else "thread", thread_ivar)

    @primitive
    def tensorize(self, var: IterVar, tensor_intrin: Any) -> None:
        """Replace a loop and all inside it by an intrinsic that computes the same, from `te.decl_tensor_intrin`."""
        if not hasattr(tensor_intrin, "reduce_update"):
            raise ScheduleError(f"`{tensor_intrin}` is not an intrinsic.", "Make one with te.decl_tensor_intrin.")
        self._mark(var, "tensorized", tensor_intrin)

    @primitive
    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Mark a loop for a pass: "auto_unroll_max_step", "unroll_explicit", or a name of your own."""
        if pragma_type in ("unroll", "vectorize", "parallel"):
            getattr(self, pragma_type)(var)
            return
        legality.loop_position(self, var, "put a pragma on")
        value = pragma_value.value if isinstance(pragma_value, Const) else pragma_value
        legality.pragma_value(pragma_type, value)
        self.pragmas.append(Note(var, self._step, pragma_type, value))
        self._log([var])

    @primitive
    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """In each step of a loop, ask the cache for the part of `tensor` that is read `offset` steps later."""
        legality.loop_position(self, var, "prefetch at")
        self.schedule[tensor]
        self.prefetches.append(Note(var, self._step, tensor, legality.count(offset, "a prefetch's offset", 0)))

    def _place(self, verb: str, attachment: Note | None, inlined: bool) -> None:
        legality.is_computed(self, verb)
        self.attachment, self.inlined = attachment, inlined
        self.steps += (self._step,)

    @primitive
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute this stage inside a loop of `parent`, each time just the box that is needed there."""
        legality.attachable(self, parent, scope)
        self._place("move", Note(scope, self._step, parent), False)

    @primitive
    def compute_inline(self) -> None:
        """Give this stage no loops or memory: its rule is written out wherever it is read."""
        legality.inlinable(self)
        self._place("inline", None, True)

    @primitive
    def compute_root(self) -> None:
        """Compute this stage whole, before its consumers. That is where a stage starts."""
        if isinstance(self.op, ComputeOp):
            self._place("move", None, False)

    @primitive
    def set_scope(self, scope: str) -> None:
        """Choose the stage's memory: "global", "shared", "local", a texture or a scratchpad."""
        legality.is_computed(self, "set the scope of")
        self.scope = legality.known_scope(scope)
        self.steps += (self._step,)

    @primitive
    def storage_align(self, axis: IterVar, factor: Any, offset: Any) -> None:
        """Pad the stride of one of the tensor's axes until `stride % factor == offset % factor`."""
        legality.is_dimension(self, axis)
        counts = legality.count(factor, "an alignment's factor", 1), legality.count(offset, "an alignment's offset", 0)
        self.alignments[axis] = Note(axis, self._step, *counts)
        self.steps += (self._step,)

    @primitive
    def double_buffer(self) -> None:
        """Keep two copies of an attached stage, and fill one for the next step while the other is read."""
        legality.is_computed(self, "double-buffer")
        self.double_buffered = self._step
        self.steps += (self._step,)

    @primitive
    def implement(self, other: Tensor) -> None:
        """Run another extern's statements in place of this extern's own: the same tensor, written for a GPU, say.

        Both must have the same inputs and results. `tekit.verify` checks the one against the other.
        """
        twin = getattr(other, "op", other)
        if not (isinstance(self.op, ExternOp) and isinstance(twin, ExternOp) and self.op.is_like(twin)):
            raise ScheduleError(
                f"cannot implement `{self.name}` by `{other!r:.60}`.",
                "Both must come from te.extern, with the same inputs, shapes and types.",
            )
        self.op = self.op.with_statements_of(twin)
        self.steps += (self._step,)

    @primitive
    def set_store_predicate(self, predicate: Any) -> None:
        """Choose which of the threads that hold the same result write it, as in `tx.var.equal(0)`."""
        legality.is_computed(self, "set a store predicate on")
        self.store_predicate = to_condition(predicate), self._step
        self.steps += (self._step,)
