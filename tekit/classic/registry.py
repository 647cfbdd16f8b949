"""`tvm.get_global_func`: registered functions, and the two with which TVM's users looked inside tensorize."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import tekit
from tekit import ir, te
from tekit.classic.absent import explain
from tekit.classic.passes import Bounds, check_bounds
from tekit.dsl.axes import Array, Range
from tekit.dsl.reducers import reduction
from tekit.errors import AbsentName, ArgumentError, DefinitionError
from tekit.ir import index
from tekit.ir.rewrite import loads, rebuild, substituter
from tekit.lowering.tensorize.record import Match
from tekit.runtime import externs, nd

Function = Callable[..., object]
Regions = Mapping[te.Tensor, Sequence[Range]]


def _regions(match: Match, stage: te.Stage) -> tuple[Bounds, Regions]:
    if not match.operands:
        raise match.error()
    written = next(operand for operand in match.operands if operand.is_output)
    read = {operand.tensor: list(operand.region) for operand in match.operands if not operand.is_output}
    return dict(zip(stage.op.axis, written.region, strict=True)), read


def infer_tensorize_region(stage: te.Stage, dom_map: Bounds) -> list[Bounds | Regions]:
    """The range of each output axis in one tile, and the region of each input that the tile reads."""
    check_bounds(dom_map, te.schedule.InferBound(stage.schedule), "InferBound")
    return list(_regions(tekit.match(stage.schedule, stage), stage))


def match_tensorize_body(
    stage: te.Stage, out_dom: Bounds, in_region: Regions, intrin: te.TensorIntrin
) -> Array[ir.Expr]:
    """The stage's body in the intrinsic's own tensors and axes. If it cannot be written so, the error says why."""
    axis = next((axis for axis, annotation in stage.annotations.items() if annotation.kind == "tensorized"), None)
    match = tekit.match(stage.schedule, stage, axis, None if axis is None else intrin)
    if not match.ok:
        raise match.error()
    written, read = _regions(match, stage)
    check_bounds(out_dom, written, "InferTensorizeRegion")
    check_bounds(_by_name(in_region), _by_name(read), "InferTensorizeRegion")
    return Array(_in_intrinsic_terms(match))


def _by_name(regions: Regions) -> dict[str, list[Range]]:
    """Matching replays the schedule, which makes each cache anew, so only a tensor's name stays the same."""
    if not isinstance(regions, Mapping):
        raise ArgumentError(f"{regions!r:.60} does not give the region of each input.")
    return {tensor.name: list(region) for tensor, region in regions.items()}


def _in_intrinsic_terms(match: Match) -> Sequence[ir.Expr]:
    """`A[h, w.outer * 4 + lane + 1] * 3` becomes `x[i + 1] * 3`: a scalar stays the stage's own."""
    op = match.intrinsic.op
    axes = [axis for axis in op.axis + op.reduce_axis if axis.range.extent is not index.ONE]
    in_axes = substituter(
        {pair.lane: index.sub(axis.var, axis.range.min) for pair, axis in zip(match.pairs, axes, strict=True)}
    )

    # Matching leaves out the axes of one step, and the intrinsic's own reads still name them.
    pinned = substituter(
        {axis.var: axis.range.min for axis in op.axis + op.reduce_axis if axis.range.extent is index.ONE}
    )
    spelled = {pinned(read): read for read in loads(op.body)}

    def renamed(stage: ir.Expr, intrinsic: ir.Expr) -> ir.Expr:
        """Matching has put both bodies in one order, so each read stands where the operand that it became does."""
        if isinstance(stage, ir.Load) and isinstance(intrinsic, ir.Load):
            return spelled.get(in_axes(intrinsic), in_axes(intrinsic))
        if not intrinsic.reads:
            return in_axes(stage)
        return rebuild(stage, [renamed(*pair) for pair in zip(stage.args, intrinsic.args, strict=True)])

    parts = [renamed(*pair) for pair in zip(match.stage_body, match.intrinsic_body, strict=True)]
    if (reduce := op.reduction) is None:
        return parts
    # The parts are the sources, then any condition, then any starting values. The reducers are known to be equal.
    sources, rest = parts[: len(reduce.source)], parts[len(reduce.source) :]
    condition = index.TRUE if reduce.condition is index.TRUE else rest.pop(0)
    ranges = list(zip(reduce.starts, reduce.extents, strict=True))
    return reduction(reduce.combiner, sources, reduce.axis, ranges, condition, rest)


_BUILT_IN: dict[str, Function] = {
    "test.op.InferTensorizeRegion": infer_tensorize_region,
    "test.op.MatchTensorizeBody": match_tensorize_body,
}


@dataclass(frozen=True)
class _Packed:
    """A function that gets `tvm.nd` arrays, as TVM's packed functions do. They view the program's memory."""

    function: Function

    def __call__(self, *args: object) -> object:
        return self.function(*[nd.HostArray(arg) if isinstance(arg, np.ndarray) else arg for arg in args])


def register_func(func_name: str | Function, f: Function | None = None, override: bool = True) -> object:
    """Let `call_packed` reach a Python function, which gets each buffer as a `tvm.nd` array.

    One given to `tekit.register_func` gets NumPy arrays instead, so it may be under `@numba.njit`.
    """
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    return externs.register_func(func_name, _Packed(f), override)


def get_global_func(name: str, allow_missing: bool = False) -> Function | None:
    """The function that `register_func` gave this name."""
    try:
        return _BUILT_IN.get(name) or externs.lookup(name)
    except DefinitionError:
        if allow_missing:
            return None
        raise AbsentName(*explain(name, name, _BUILT_IN)) from None
