"""Put the planned stages together as one program: allocations, attached stages, barriers and kernels.

s[P].compute_at(s[C], i)       for i in range(10):
                                   P = allocate(float32[1, 10]);  the loops of P;  the rest of C
"""

from __future__ import annotations

from collections.abc import Mapping

from tekit.dsl.bounds_check import BoundsChecker, Domain
from tekit.dsl.extern import ExternOp
from tekit.dsl.handwritten import check_statements
from tekit.dsl.relations import descendants
from tekit.dsl.tensor import Tensor
from tekit.ir import index
from tekit.ir.expr import Const, Expr
from tekit.ir.stmt import Allocate, Barrier, Body, Buffer, For, Kernel, Requirement, Stmt
from tekit.ir.visit import guarded, substitute_in
from tekit.lowering import threads
from tekit.lowering.cross_thread import is_cross_thread, reduce_across_threads
from tekit.lowering.operands import OperandWindow, bind_operands
from tekit.lowering.plan import Loop, Plan, Plans, repeats_in_kernel
from tekit.lowering.prefetch import prefetches
from tekit.lowering.storage import Place, is_double_buffered
from tekit.lowering.tensorize.emit import tensorized_loops
from tekit.lowering.writer import Guarded, StageWriter


def _at_first_terms(plan: Plan) -> list[Expr]:
    """The conditions that each reduction axis which was fused with a spatial one is at its start."""
    relations = plan.stage.relations
    of_elements = descendants(relations, plan.stage.op.axis)
    fuses = [each for each in relations if each.results[0] in of_elements]
    terms = [axis for each in fuses for axis in each.sources if axis.is_reduction and axis not in of_elements]
    return [index.equal(plan.values[axis], index.ZERO) for axis in terms]


class Nest:
    """Builds the body of one program."""

    def __init__(self, plans: Plans, places: Mapping[Tensor, Place], given: set[Buffer]) -> None:
        self.plans, self.places = plans, places
        self.allocated = set(given)
        self.requirements: dict[Expr, Requirement] = {}

    def program_body(self) -> Body:
        tops = [plan for plan in self.plans.values() if plan.site is None]
        return tuple([stmt for plan in tops for stmt in self.allocations(plan) + self.stage(plan)])

    def allocations(self, plan: Plan) -> Body:
        buffers = [self.places[tensor].buffer for tensor in plan.stage.op.outputs]
        fresh = [buffer for buffer in buffers if buffer not in self.allocated]
        self.allocated.update(fresh)
        return tuple([Allocate(buffer, origin=plan.origin) for buffer in fresh])

    def stage(self, plan: Plan) -> Body:
        """All that computes one stage, the stages attached to it included."""
        op = plan.stage.op
        if isinstance(op, ExternOp):
            return self.extern(op)
        if not plan.body:
            (time,) = plan.loops
            before, step = self.attached(time)
            return (
                step if time.var is None else (*before, For(time.var, time.extent, "serial", step, origin=time.origin))
            )
        if any(type(size) is Const and size.value <= 0 for size in plan.region.shape):
            return ()
        writer = StageWriter(plan, self.places, self.attached)
        body = writer.guard(*self.loops(writer))
        if plan.is_top and plan.grid is not None:
            return (Kernel(plan.name, tuple(plan.grid), body, origin=plan.origin),)
        return body

    def loops(self, writer: StageWriter) -> Guarded:
        plan = writer.plan
        outer, inner = plan.loops[: plan.first_reduction], plan.loops[plan.first_reduction :]
        if plan.first_tensorized < len(plan.loops):
            return tensorized_loops(writer)
        if is_cross_thread(plan):
            return writer.nest(outer, (reduce_across_threads(writer), []))
        guards = plan.spatial_guards + threads.writers(plan, alone=plan.reduction is not None)
        if plan.reduction is None:
            stores = writer.assign(writer.targets, [writer.lowered(value) for value in plan.body])
            return writer.nest(outer, writer.sink((stores, guards)))
        # A loop fused from both kinds of axis meets each element many times, and the first begins it.
        mixed = plan.stage.mixed_loops
        spatial = [loop for loop in inner if not loop.axis.is_reduction or loop.axis in mixed]
        start = writer.assign(writer.targets, writer.start())
        init = writer.nest(spatial, writer.sink((start, guards + (_at_first_terms(plan) if mixed else []))), main=False)
        update = writer.nest(inner, writer.sink(writer.update(writer.targets, guards)))
        return writer.nest(outer, writer.join(init, update))

    def attached(self, loop: Loop) -> tuple[Body, Body]:
        """What goes before `loop`, and what its body starts with."""
        before = [stmt for plan in self.plans.stored_before(loop) for stmt in self.allocations(plan)]
        first: list[Stmt] = list(prefetches(loop, self.plans, self.places)) if loop.stage.prefetches else []
        producers = self.plans.attached_to(loop)
        shared = [plan for plan in producers if plan.scope == "shared" and plan.grid is not None]
        repeats = repeats_in_kernel(shared[0].outer) if shared else []
        if repeats:  # slower threads may still be reading what the last step wrote
            first.append(Barrier(origin=shared[0].origin))
        if any(each is not loop for each in repeats) and any(is_double_buffered(plan, self.plans) for plan in shared):
            before.append(Barrier(origin=shared[0].origin))
        unseen: list[Plan] = []  # written to shared memory since the last barrier
        for plan in producers:
            if any(other.stage.origin_op in self.plans.read_by(plan) for other in unseen):
                first.append(Barrier(origin=unseen[-1].origin))
                unseen = []
            if is_double_buffered(plan, self.plans):
                assert loop.var is not None
                body, following = self.stage(plan), index.shift(loop.var, 1)
                before += self.allocations(plan) + substitute_in(body, {loop.var: index.ZERO})
                consumer = StageWriter(self.plans[loop.stage], self.places, self.attached)
                more = consumer.stored(index.less(following, loop.extent))
                first += guarded(more, substitute_in(body, {loop.var: following}), plan.origin)
            else:
                first += (() if plan.window else self.allocations(plan)) + self.stage(plan)
                if plan in shared:
                    unseen.append(plan)
        if unseen:
            first.append(Barrier(origin=unseen[-1].origin))
        return tuple(before), tuple(first)

    def extern(self, op: ExternOp) -> Body:
        declared = zip(op.input_placeholders + op.output_placeholders, op.inputs + op.outputs, strict=True)
        body = bind_operands(
            op.body, {buffer: OperandWindow.whole(self.places[tensor].buffer) for buffer, tensor in declared}
        )
        checker = BoundsChecker(op.name, op.location)
        body = check_statements(body, checker, Domain())
        self.requirements |= checker.requirements
        return body
