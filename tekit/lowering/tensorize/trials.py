"""Schedules that put an intrinsic to the test: its declaration, repeated over tiles with awkward strides.

An intrinsic's body cannot be proved, so `verify` runs these. One that ignores a stride or an offset,
forgets to reset, or computes nothing, then gives other values than its declaration.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tekit.dsl.axes import IterVar, Range, several
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.compute import compute, placeholder
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.reducers import reduction
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir import index, values
from tekit.ir.expr import Const, Expr, Reduce, Var
from tekit.ir.rewrite import substitute, substituter

_TILES, _STEPS = 3, 2
_SIZES = (5, 7, 3, 11, 13)
_FAR = 1 << 30  # an alignment by this factor sets a stride to just the offset


def trial_schedules(intrinsic: TensorIntrin) -> list[tuple[Schedule, list[Tensor]]]:
    """`(schedule, args)` for the body, and for reset and update, as far as the intrinsic has them."""
    parts = (1, intrinsic.body), (_STEPS, intrinsic.reduce_update)
    return [_trial(intrinsic, steps) for steps, statements in parts if statements is not None]


def _trial(intrinsic: TensorIntrin, steps: int) -> tuple[Schedule, list[Tensor]]:
    op = intrinsic.op
    extents = [extent for buffer in intrinsic.buffers for extent in buffer.shape]
    unknown = sorted({var for extent in extents for var in extent.free}, key=lambda var: var.order)
    sizes: dict[Var, Expr] = {var: index.number(_SIZES[number % len(_SIZES)]) for number, var in enumerate(unknown)}
    strides = _awkward_strides(intrinsic.buffers, sizes)
    # Every tensor is stored with its widest stride first, since an alignment can only widen one.
    orders = {buffer: sorted(range(len(each)), key=lambda side: -each[side]) for buffer, each in strides.items()}

    def ordered(buffer: DeclaredBuffer, things: Sequence[Any]) -> list[Any]:
        return [things[side] for side in orders[buffer]]

    declared = dict(zip(intrinsic.tensors, intrinsic.buffers, strict=True))
    inputs = {
        tensor: placeholder(
            [_TILES, steps, *[substitute(n, sizes) for n in ordered(declared[tensor], tensor.shape)]],
            tensor.dtype,
            tensor.name,
        )
        for tensor in intrinsic.inputs
    }
    tile = IterVar(Range(index.ZERO, index.number(_TILES)), "tile")
    step = IterVar(Range(index.ZERO, index.number(steps)), "step", IterVar.CommReduce)
    axes = [
        IterVar(Range(index.ZERO, substitute(extent, sizes)), axis.name)
        for axis, extent in zip(op.axis, op.shape, strict=True)
    ]
    known = sizes | {old.var: new.var for old, new in zip(op.axis, axes, strict=True)}
    known |= {
        var: values.cast(index.shift(tile.var, 2 + n), var.type)
        for n, var in enumerate(intrinsic.scalar_params)
        if var not in sizes
    }
    round_ = step.var if steps > 1 else index.ZERO
    move = substituter(
        known,
        lambda load, at: values.load(inputs[load.source], [tile.var, round_, *ordered(declared[load.source], at)]),
    )
    body: Sequence[Expr] = [move(value) for value in op.body]
    if isinstance(old := body[0], Reduce) and steps > 1:
        ranges = [(index.ZERO, index.number(steps)), *zip(old.starts, old.extents, strict=True)]
        body = reduction(old.combiner, old.source, [step, *old.axis], ranges, old.condition, old.init)
    work = ComputeOp(f"{intrinsic.name}.{op.name}", "", None, [tile, *ordered(declared[op.output(0)], axes)], body)
    results = several(
        compute(work.shape, lambda *at: [each(*at) for each in work.outputs], f"{op.name} of {intrinsic.name}")
    )
    schedule = Schedule(results[0])
    stage = schedule[work]
    for tensor, given in inputs.items():
        buffer = declared[tensor]
        _lay_out(schedule[schedule.cache_read(given, _scope(buffer), [work])], buffer, ordered(buffer, strides[buffer]))
    buffer = declared[op.output(0)]
    stage.set_scope(_scope(buffer))
    _lay_out(stage, buffer, ordered(buffer, strides[buffer]))
    tiles, anchor = stage.split(step if steps > 1 else tile, factor=1)
    stage.reorder(*([tile] if steps > 1 else []), tiles, anchor, *work.axis[1:], *op.reduce_axis)
    stage.tensorize(anchor, intrinsic)
    return schedule, [*inputs.values(), *results]


def _scope(buffer: DeclaredBuffer) -> str:
    return {"": "global", "npu": "npu.buffer0"}.get(buffer.scope, buffer.scope)


def _awkward_strides(buffers: Sequence[DeclaredBuffer], sizes: Mapping[Var, Expr]) -> dict[DeclaredBuffer, list[int]]:
    """Each buffer's strides, with every one that is a variable wider than compact, and unlike the other buffers'."""
    chosen: dict[Var, Expr] = {}
    for _ in buffers:  # buffers may share a variable, so go round until it is wide enough for all
        for number, buffer in enumerate(buffers):
            reach = 1
            for stride, extent in zip(buffer.steps[::-1], buffer.shape[::-1], strict=True):
                if isinstance(stride, Var) and stride not in sizes:
                    chosen[stride] = index.maximum(chosen.get(stride, index.ZERO), index.number(reach + 1 + number))
                value = substitute(stride, {**sizes, **chosen})
                reach = max(reach, int(value) * int(substitute(extent, sizes))) if isinstance(value, Const) else reach
    return {buffer: [int(substitute(stride, {**sizes, **chosen})) for stride in buffer.steps] for buffer in buffers}


def _lay_out(stage: Stage, buffer: DeclaredBuffer, strides: list[int]) -> None:
    leading = len(stage.op.axis) - len(strides)
    for axis, stride in zip(stage.op.axis[leading:], strides, strict=True):
        if axis.range.extent is not index.ONE:
            stage.storage_align(axis, _FAR, stride)
    factor = max(buffer.offset_factor, 1)
    stage.storage_align(stage.op.axis[leading - 1], 2 * factor, factor)
