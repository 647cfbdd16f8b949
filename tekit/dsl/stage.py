"""A stage: how one operation's loops are shaped, and where they run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from tekit.dsl import legality
from tekit.dsl.axes import VTHREAD, Array, IterVar
from tekit.dsl.extern import ExternOp
from tekit.dsl.intrinsics import INTRINSIC_CALL, IntrinsicCall, TensorIntrin
from tekit.dsl.relations import Fuse, Relation, Split, ancestors, descendants
from tekit.dsl.requests import (
    Alignment,
    Annotation,
    AnnotationKind,
    Attachment,
    PragmaRequest,
    PrefetchRequest,
    StorageLevel,
    StorePredicate,
)
from tekit.dsl.scan import ScanOp
from tekit.dsl.scopes import known_scope
from tekit.dsl.steps import Step, StepLog, StepOwner, primitive
from tekit.dsl.tensor import ComputeOp, Operation, Tensor, upstream
from tekit.errors import ScheduleError
from tekit.ir.expr import Const
from tekit.ir.names import Names
from tekit.ir.promote import to_condition

_LONGEST_FUSED_NAME = 24
_RESHAPING = ("split", "fuse", "reorder", "tile")


class StageGraph(StepOwner):
    """A stage for each operation, inputs first. `Schedule` adds the primitives that make new stages."""

    def __init__(self, outputs: Iterable[Operation]) -> None:
        self.log = StepLog()
        self.outputs = Array(dict.fromkeys(outputs))
        self.stages = [Stage(self, op) for op in upstream(self.outputs)]
        self.stage_map = {stage.origin_op: stage for stage in self.stages}

    @property
    def steps(self) -> list[Step]:
        """Every call of a primitive so far."""
        return self.log.steps

    @property
    def spelling(self) -> str:
        return "s"

    def __getitem__(self, key: object) -> Stage:
        if not isinstance(key, Tensor | Operation):
            raise ScheduleError(f"a schedule is indexed by a tensor or an operation, not by {key!r:.60}.")
        op = key.op if isinstance(key, Tensor) else key.output(0).op
        if op not in self.stage_map:
            raise ScheduleError(
                f"`{op.name}` is not part of this schedule, which computes {legality.listed(self.outputs)}.",
                "If a cell that defines it ran again, create the schedule again too.",
            )
        return self.stage_map[op]


class Stage(StepOwner):
    """`s[C]`: the loops that compute `C`. Its primitives only record what is asked, and lowering acts on it."""

    INSTEAD: ClassVar = {
        "env_threads": "Bind the loops of each stage. To run a scan inside one kernel, attach it with compute_at.",
        "transform_layout": "Write the other layout as a te.compute, or split and reorder before cache_write.",
        "attach_type": "Look at `.inlined` and `.attachment`.",
    }

    def __init__(self, schedule: StageGraph, op: Operation, scope: str = "") -> None:
        self.schedule = schedule
        self.log = schedule.log
        self.origin_op = op  # as it was defined
        self.op = op  # as caches and rfactor have rewritten it
        self.scope = scope  # "" leaves it to lowering
        self.inlined = False
        self.attachment: Attachment[Stage] | None = None
        self.storage: StorageLevel[Stage] | None = None
        self.annotations: dict[IterVar, Annotation] = {}
        self.alignments: dict[IterVar, Alignment] = {}
        self.pragmas: list[PragmaRequest] = []
        self.prefetches: list[PrefetchRequest] = []
        self.double_buffered: Step | None = None
        self.store_predicate: StorePredicate | None = None
        self.steps: tuple[Step, ...] = ()  # those about the whole stage
        self.axis_steps: dict[IterVar, tuple[Step, ...]] = {}
        self.reset_loops()
        if isinstance(call := op.attrs.get(INTRINSIC_CALL), IntrinsicCall):
            self._tensorize_as_defined(call)

    def reset_loops(self) -> None:
        """Start again from one loop for each axis."""
        self.leaf_iter_vars: Array[IterVar] = self.op.axis + self.op.reduce_axis
        self.relations: list[Relation] = []

    def _tensorize_as_defined(self, call: IntrinsicCall) -> None:
        """The definition called an intrinsic. No step of the schedule did this, so none is logged."""
        own = [axis for axis in self.leaf_iter_vars if axis in call.intrinsic.op.axis + call.intrinsic.op.reduce_axis]
        if own:  # a cache has axes of its own, and is tensorized by hand
            self.leaf_iter_vars = Array([*[axis for axis in self.leaf_iter_vars if axis not in own], *own])
            step = Step(-1, "tensorize", self, (own[0], call.intrinsic), {}, self.op.location)
            self.annotations[own[0]] = Annotation("tensorized", step, intrinsic=call.intrinsic)
            self.axis_steps[own[0]] = (step,)

    @property
    def name(self) -> str:
        return self.origin_op.name

    @property
    def compute_op(self) -> ComputeOp:
        """`op`, for a stage that is known to come from te.compute."""
        assert isinstance(self.op, ComputeOp)
        return self.op

    @property
    def siblings(self) -> list[Stage]:
        """Every stage of its schedule."""
        return self.schedule.stages

    @property
    def is_output(self) -> bool:
        return self.origin_op in self.schedule.outputs

    @property
    def all_iter_vars(self) -> Array[IterVar]:
        made = [axis for relation in self.relations for axis in relation.results]
        return Array((*self.op.axis, *self.op.reduce_axis, *made))

    @property
    def tensorized_axis(self) -> IterVar | None:
        return next((axis for axis, each in self.annotations.items() if each.kind == "tensorized"), None)

    @property
    def tensorized_loops(self) -> Array[IterVar]:
        """The tensorized loop and those inside it, if there is one."""
        axis = self.tensorized_axis
        return Array() if axis is None else self.leaf_iter_vars[self.leaf_iter_vars.index(axis) :]

    @property
    def mixed_loops(self) -> list[IterVar]:
        """The loops that come from fusing a spatial axis with a reduction axis. They count as reduction loops."""
        fuses = [each for each in self.relations if len({source.is_reduction for source in each.sources}) > 1]
        family = descendants(self.relations, [each.results[0] for each in fuses]) if fuses else ()
        return [leaf for leaf in self.leaf_iter_vars if leaf in family]

    @property
    def loop_requests(self) -> list[tuple[IterVar, Step]]:
        """Each step that asked something of a loop, beyond its shape and place, with the loop that it now concerns."""
        logged = [(leaf, step) for leaf in self.leaf_iter_vars for step in self.axis_steps.get(leaf, ())]
        return [(leaf, step) for leaf, step in logged if step.owner is self and step.primitive not in _RESHAPING]

    def follow(self, axis: IterVar, part: int = -1) -> IterVar:
        """The loop that `axis` became: of a split, the inner (-1) or the outer (0) part."""
        for relation in self.relations:
            if any(source is axis for source in relation.sources):
                axis = relation.results[part]
        return axis

    def same_as(self, other: object) -> bool:
        return self is other

    @property
    def spelling(self) -> str:
        return f"s[{self.name}]"

    def __repr__(self) -> str:
        return self.spelling

    def _log(self, axes: Iterable[IterVar]) -> None:
        """Note that the running primitive concerns these loops, and all that are later made from them."""
        for axis in axes:
            self.axis_steps[axis] = (*self.axis_steps.get(axis, ()), self.log.current)

    def _relate(self, relation: Relation, position: int) -> None:
        """Put a relation's results in the place of its sources."""
        leaves = self.leaf_iter_vars
        self.leaf_iter_vars = leaves[:position] + relation.results + leaves[position + len(relation.sources) :]
        self.relations.append(relation)
        history = dict.fromkeys(step for source in relation.sources for step in self.axis_steps.get(source, ()))
        self.axis_steps.update(dict.fromkeys(relation.results, (*history, self.log.current)))
        self.log.current.made += relation.results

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
    def split(self, parent: IterVar, factor: object = None, nparts: object = None) -> tuple[IterVar, IterVar]:
        """Make two loops of one: `(outer, inner)`, with `factor` steps inside or `nparts` outside.

        The count need not divide the extent: a guard skips the excess.
        """
        position = legality.reshapeable_loop(self, parent, "split")
        factor, nparts = legality.split_counts(parent, factor, nparts)
        outer = IterVar(None, f"{parent.name}.outer", parent.iter_type)
        inner = IterVar(None, f"{parent.name}.inner", parent.iter_type)
        self._relate(Split(parent, outer, inner, factor, nparts), position)
        if annotation := self.annotations.pop(parent, None):
            heirs = {"parallel": [outer], "vectorized": [inner], "unrolled": [outer, inner]}[annotation.kind]
            self.annotations.update(dict.fromkeys(heirs, annotation))
        return outer, inner

    @primitive
    def fuse(self, *axes: IterVar) -> IterVar:
        """Make one loop of adjacent ones."""
        positions = legality.fusable_loops(self, axes)
        sources: tuple[IterVar, ...] = tuple(self.leaf_iter_vars[position] for position in positions)
        if len(sources) == 1:
            return sources[0]
        fused = IterVar(
            None, self._fused_name(sources), max([each.iter_type for each in sources], default=IterVar.DataPar)
        )
        self._relate(Fuse(sources, fused), positions[0] if positions else 0)
        for source in sources:
            if source in self.annotations:
                self.annotations[fused] = self.annotations.pop(source)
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
        self, x_parent: IterVar, y_parent: IterVar, x_factor: object, y_factor: object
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

    def _annotate(self, axis: IterVar, annotation: Annotation) -> None:
        legality.can_annotate(self, axis, annotation)
        self.annotations[axis] = annotation
        self._log([axis])

    @primitive
    def unroll(self, var: IterVar) -> None:
        """Write out a loop of constant extent, one copy of its body for each step."""
        self._annotate(var, Annotation("unrolled", self.log.current))

    @primitive
    def vectorize(self, var: IterVar) -> None:
        """Run the steps of a spatial loop of constant extent as the lanes of vectors."""
        self._annotate(var, Annotation("vectorized", self.log.current))

    @primitive
    def parallel(self, var: IterVar) -> None:
        """Share the steps of a spatial loop among the CPU's threads."""
        self._annotate(var, Annotation("parallel", self.log.current))

    @primitive
    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Run each step of a loop on its own GPU block, thread or virtual thread, from `te.thread_axis`."""
        if not isinstance(thread_ivar, IterVar) or not thread_ivar.thread_tag:
            raise ScheduleError(
                f"`{thread_ivar}` is not a thread.", 'Bind to one such as te.thread_axis("threadIdx.x").'
            )
        kind: AnnotationKind = "vthread" if thread_ivar.thread_tag == VTHREAD else "thread"
        self._annotate(ivar, Annotation(kind, self.log.current, thread=thread_ivar))

    @primitive
    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace a loop and all inside it by an intrinsic that computes the same, from `te.decl_tensor_intrin`."""
        if not isinstance(tensor_intrin, TensorIntrin):
            raise ScheduleError(f"`{tensor_intrin}` is not an intrinsic.", "Make one with te.decl_tensor_intrin.")
        self._annotate(var, Annotation("tensorized", self.log.current, intrinsic=tensor_intrin))

    @primitive
    def pragma(self, var: IterVar, pragma_type: str, pragma_value: object = None) -> None:
        """Annotate a loop for a pass: "auto_unroll_max_step", "unroll_explicit", or a name of your own."""
        if pragma_type in ("unroll", "vectorize", "parallel"):
            getattr(self, pragma_type)(var)
            return
        legality.loop_position(self, var, "put a pragma on")
        value = pragma_value.value if isinstance(pragma_value, Const) else pragma_value
        legality.pragma_value(pragma_type, value)
        self.pragmas.append(PragmaRequest(var, pragma_type, value, self.log.current))
        self._log([var])

    @primitive
    def prefetch(self, tensor: Tensor, var: IterVar, offset: object) -> None:
        """In each step of a loop, ask the cache for the part of `tensor` that is read `offset` steps later."""
        legality.loop_position(self, var, "prefetch at")
        self.schedule[tensor]
        ahead = legality.count(offset, "a prefetch's offset", 0)
        self.prefetches.append(PrefetchRequest(var, tensor, ahead, self.log.current))
        self._log([var])

    def _place(self, verb: str, attachment: Attachment[Stage] | None, inlined: bool) -> None:
        legality.is_movable(self, verb)
        self.attachment, self.inlined = attachment, inlined
        self.steps += (self.log.current,)

    @primitive
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute this stage inside a loop of `parent`, each time just the region that is needed there."""
        legality.attachable(self, parent, scope)
        self._place("move", Attachment(parent, scope, self.log.current), False)

    @primitive
    def compute_inline(self) -> None:
        """Give this stage no loops or memory: its body is written out wherever it is read."""
        legality.inlinable(self)
        self._place("inline", None, True)

    @primitive
    def compute_root(self) -> None:
        """Compute this stage whole, before its consumers. That is where a stage starts."""
        if isinstance(self.op, ComputeOp | ScanOp):
            self._place("move", None, False)

    def _store(self, level: StorageLevel[Stage]) -> None:
        legality.is_computed(self, "choose where to store")
        self.storage = level
        self.steps += (self.log.current,)

    @primitive
    def store_at(self, parent: Stage, scope: IterVar) -> None:
        """Keep this stage's memory for a whole step of a loop outside the one where it is computed.

        Each time, only the elements that are new are computed, into a ring of the rows that are still needed.
        """
        legality.attachable(self, parent, scope, "store")
        self._store(StorageLevel(Attachment(parent, scope, self.log.current), self.log.current))

    @primitive
    def store_root(self) -> None:
        """`store_at`, outside every loop."""
        self._store(StorageLevel(None, self.log.current))

    @primitive
    def rolling_buffer(self) -> None:
        """`store_at` the innermost loop around the stage whose steps run at once, or `store_root` if there is none."""
        self._store(StorageLevel(None, self.log.current, is_rolling=True))

    @primitive
    def set_scope(self, scope: str) -> None:
        """Choose the stage's memory: "global", "shared", "local", a texture or a scratchpad. "" leaves it open."""
        legality.is_movable(self, "set the scope of")
        self.scope = "" if scope == "" else known_scope(scope)
        self.steps += (self.log.current,)

    @primitive
    def storage_align(self, axis: IterVar, factor: object, offset: object) -> None:
        """Pad the stride of one of the tensor's axes until `stride % factor == offset % factor`."""
        legality.is_dimension(self, axis)
        multiple = legality.count(factor, "an alignment's factor", 1)
        remainder = legality.count(offset, "an alignment's offset", 0)
        self.alignments[axis] = Alignment(multiple, remainder, self.log.current)
        self.steps += (self.log.current,)

    @primitive
    def double_buffer(self) -> None:
        """Keep two copies of an attached stage, and fill one for the next step while the other is read."""
        legality.is_computed(self, "double-buffer")
        self.double_buffered = self.log.current
        self.steps += (self.log.current,)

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
        self.steps += (self.log.current,)

    @primitive
    def set_store_predicate(self, predicate: object) -> None:
        """Choose which of the threads that hold the same result write it, as in `tx.var.equal(0)`."""
        legality.is_computed(self, "set a store predicate on")
        self.store_predicate = StorePredicate(to_condition(predicate), self.log.current)
        self.steps += (self.log.current,)
