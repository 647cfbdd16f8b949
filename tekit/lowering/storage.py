"""Give each tensor its memory: the caller's array, or a buffer as large as its region.

P computes 6 elements from i.outer * 4
P = allocate(float32[6]),  and P[i] lives at P[i - i.outer * 4]
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tekit.dsl.extern import ExternOp
from tekit.dsl.scan import ScanOp
from tekit.dsl.tensor import Tensor
from tekit.errors import ScheduleError
from tekit.ir import index
from tekit.ir.expr import Expr
from tekit.ir.index import ONE, ZERO
from tekit.ir.stmt import TEXTURE_SCOPES, Buffer
from tekit.lowering.plan import Plan, Plans, Region
from tekit.lowering.scans import rows_alive


@dataclass(frozen=True, slots=True, eq=False)
class Place:
    """Where a tensor's elements are: in `buffer`, counted from `base`, between two sets of extra indices."""

    buffer: Buffer
    base: tuple[Expr, ...] = ()  # () when the buffer holds the whole tensor
    before: tuple[Expr, ...] = ()  # which half of a double buffer, and which virtual thread
    after: tuple[Expr, ...] = ()  # which lane of a vectorized loop around the stage
    rings: frozenset[int] = frozenset()  # the dimensions that wrap around, rather than count from `base`

    @property
    def holds_a_region(self) -> bool:
        return bool(self.base or self.before or self.after) or self.buffer.tensor.shape != self.buffer.shape

    def indices(self, element: Sequence[Expr]) -> tuple[Expr, ...]:
        inside = [self._index(side, at) for side, at in enumerate(element)] if self.base else element
        return (*self.before, *inside, *self.after)

    def _index(self, side: int, at: Expr) -> Expr:
        size = self.buffer.shape[len(self.before) + side]
        if size is ONE and not at.reads:
            return ZERO
        return index.floormod(at, index.maximum(size, ONE)) if side in self.rings else index.sub(at, self.base[side])


def _whole(tensor: Tensor) -> Place:
    return Place(Buffer(tensor.name, tensor.dtype, tuple(tensor.shape), tensor=tensor))


def place_tensors(plans: Plans, arguments: Iterable[Tensor]) -> dict[Tensor, Place]:
    """The place of every argument and every stored tensor."""
    places = {tensor: _whole(tensor) for tensor in arguments}
    given = set(places)
    for plan in reversed(list(plans.values())):
        op = plan.stage.op
        for tensor in op.outputs:
            if tensor in given:
                _is_plain(plan, "it is an argument")
            elif tensor not in places:
                places[tensor] = _allocated(plan, tensor, plans)
        if isinstance(op, ScanOp):
            for result, *parts in zip(op.outputs, op.init, op.update, op.state_placeholder, strict=True):
                places.update(dict.fromkeys(parts, places[result]))
        if isinstance(op, ExternOp):
            for source in [plans.get(plan.stage.schedule[tensor]) for tensor in op.inputs]:
                if source:
                    _is_plain(source, f"the extern `{op.name}` reads it")
    return places


def _is_plain(plan: Plan, reason: str) -> None:
    stage = plan.stage
    if stage.alignments or stage.double_buffered or plan.window:
        raise ScheduleError(
            f"the layout of `{plan.name}` cannot change: {reason}.",
            "Align, slide or double-buffer a cache of it instead.",
            stage.steps[-1].location,
        )


def _allocated(plan: Plan, tensor: Tensor, plans: Plans) -> Place:
    op = plan.stage.op
    if isinstance(op, ScanOp) and plan.scan is not None:
        ring = rows_alive(plan, plans)
        rows = plan.scan.of(op.update[tensor.value_index].op, ZERO, tensor.shape[0] if ring is None else ring)
        place = _for_region(plan, tensor, plans, rows, frozenset([] if ring is None else [0]))
        name = tensor.name if op.num_outputs == 1 else op.update[tensor.value_index].name  # says more than `scan.v1`
        return replace(place, buffer=replace(place.buffer, name=name))
    if plan.window:
        return _for_region(plan, tensor, plans, plan.window.held, plan.window.rings)
    return _for_region(plan, tensor, plans, plan.region, frozenset()) if plan.body else _whole(tensor)


def _for_region(plan: Plan, tensor: Tensor, plans: Plans, region: Region, rings: frozenset[int]) -> Place:
    varying = frozenset().union(*[base.free for base in (*region.start, *plan.region.start)])
    before = [(loop.value, loop.extent) for loop in plan.outer if loop.kind == "vthread" and loop.var in varying]
    after = [(loop.value, loop.extent) for loop in plan.outer if loop.kind == "vectorized" and loop.var in varying]
    if is_double_buffered(plan, plans):  # one step and the next must get different halves
        before.insert(0, (index.floormod(plan.outer[-1].value, index.number(2)), index.number(2)))
    shape = (*[extent for _, extent in before], *region.shape, *[extent for _, extent in after])
    buffer = Buffer(tensor.name, tensor.dtype, shape, plan.scope, _aligned_strides(plan, shape, len(before)), tensor)
    whole = all(base is ZERO for base in region.start) and not rings and not any(size is ONE for size in region.shape)
    base = () if whole else region.start
    return Place(buffer, base, tuple([at for at, _ in before]), tuple([at for at, _ in after]), rings)


def _aligned_strides(plan: Plan, shape: tuple[Expr, ...], first: int) -> tuple[Expr, ...]:
    stage = plan.stage
    if not stage.alignments:
        return ()
    if plan.scope in TEXTURE_SCOPES:
        _is_plain(plan, "it is a texture")
    alignments = {first + number: stage.alignments.get(axis) for number, axis in enumerate(stage.op.axis)}
    strides: list[Expr] = []
    stride: Expr = ONE
    for dimension in reversed(range(len(shape))):
        if alignment := alignments.get(dimension):
            padding = index.floormod(index.sub(index.number(alignment.offset), stride), index.number(alignment.factor))
            stride = index.add(stride, padding)
        strides.append(stride)
        stride = index.mul(stride, shape[dimension])
    return tuple(strides[::-1])


def is_double_buffered(plan: Plan, plans: Plans) -> bool:
    """Whether the stage keeps two copies. At a loop that runs once, there is no next step to fill one for."""
    step, site = plan.stage.double_buffered, plan.site
    if step is None:
        return False
    if site is None or site.kind not in ("serial", "unrolled"):
        raise ScheduleError(
            f"cannot double-buffer `{plan.name}`: it is not attached to a loop that runs one step after another.",
            "Use compute_at with a serial loop, such as the outer part of a reduction.",
            step.location,
        )
    if early := [other for other in plans.attached_to(site) if other.stage.origin_op in plans.read_by(plan)]:
        raise ScheduleError(
            f"cannot double-buffer `{plan.name}`: it would need `{early[0].name}` a step before that is computed.",
            f"Attach `{early[0].name}` inside `{plan.name}` or further out, or double-buffer that instead.",
            step.location,
        )
    return site.var is not None
