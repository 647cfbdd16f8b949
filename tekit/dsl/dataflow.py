"""The compute bodies of the new stages that `cache_read`, `cache_write` and `rfactor` make, and of the old ones after.

Each function derives operations from bodies that have passed the bounds check, so the proofs carry over.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tekit.dsl.associativity import regrouping
from tekit.dsl.axes import IterVar, Range
from tekit.dsl.bounds_check import CheckedBody
from tekit.dsl.reducers import reduction
from tekit.dsl.relations import Relation, ancestors, extents_down, tail_guards, values_down, values_up
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.errors import ScheduleError
from tekit.ir import index, values
from tekit.ir.expr import Cast, Expr, Load, Reduce, Var, is_static, loop_variable
from tekit.ir.index import ZERO
from tekit.ir.prove import holds
from tekit.ir.rewrite import loads, rebuild, rewriter, substitute, substituter
from tekit.ir.spans import static_bound


def _derived(name: str, like: ComputeOp | None, axis: Sequence[IterVar], body: Iterable[Expr]) -> ComputeOp:
    op = ComputeOp(name, like.tag if like else "", like.attrs if like else None, axis, body)
    op.checked = CheckedBody(op.body, ())
    return op


def _axis(name: str, extent: Expr, iter_type: int = IterVar.DataPar) -> IterVar:
    return IterVar(Range(ZERO, extent), name, iter_type)


def copy_of(tensor: Tensor, scope: str, dtype: str) -> ComputeOp:
    """`A.scope[ax0, ax1...] = A[ax0, ax1...]`"""
    axis = [_axis(f"ax{number}", extent) for number, extent in enumerate(tensor.shape)]
    return _derived(f"{tensor.name}.{scope}", None, axis, [values.cast(tensor(*axis), dtype)])


def reading(op: ComputeOp, old: Tensor, new: Tensor, number: int | None = None) -> ComputeOp:
    """`op`, reading `new` wherever it read `old`, or just in the read of that `number`."""
    reads = [read for read in loads(op.checked.body) if read.source is old]
    if number is not None and number >= len(reads):
        cause = f"`{op.name}` has no read of `{old.name}` with the number {number}."
        raise ScheduleError(cause, f"Counted from 0, its reads are {', '.join(map(str, reads))}.")

    def redirect(node: Expr) -> Expr | None:
        match node:
            case Load(source, at) if source is old and (number is None or node is reads[number]):
                return values.cast(values.load(new, at), old.dtype)
            case Cast((Cast((Load(source) as wider,)) as narrowed,)) if source is new and narrowed.type == old.dtype:
                return values.cast(wider, node.type)  # its value fits the narrow type, so it need not pass through that
        return None

    return op.with_body(map(rewriter(redirect), op.checked.body))


def _relations(stage: Stage, of_reduction: bool) -> list[Relation]:
    return [relation for relation in stage.relations if relation.results[0].is_reduction == of_reduction]


def _roots_from(
    relations: Sequence[Relation], extents: dict[IterVar, Expr], axes: dict[IterVar, IterVar]
) -> tuple[dict[IterVar, Expr], list[Expr]]:
    """Every old axis's value in terms of the new `axes` that stand for the leaves, and the guards of the tails."""
    counters = {leaf: loop_variable(leaf.name, extents[leaf]) for leaf in axes}
    # Counters know their ranges, so they fold what they can. The new axes, which do not, then take their place.
    rename = substituter({counters[leaf]: axis.var for leaf, axis in axes.items()})
    found = values_up(relations, extents, {leaf: ZERO if var.hi == 0 else var for leaf, var in counters.items()})
    guards = [rename(guard) for guard in tail_guards(relations, extents, found).values() if not holds(guard)]
    return {axis: rename(value) for axis, value in found.items()}, guards


def written_through(stage: Stage, scope: str) -> tuple[ComputeOp, ComputeOp]:
    """A cache that does the stage's work, laid out as its spatial loops now are, and the stage as a copy of it."""
    op = stage.compute_op
    relations = _relations(stage, of_reduction=False)
    extents = extents_down(relations, dict(zip(op.axis, op.shape, strict=True)))
    axes = {leaf: _axis(f"{leaf.name}.c", extents[leaf]) for leaf in stage.leaf_iter_vars if not leaf.is_reduction}
    roots, guards = _roots_from(relations, extents, axes)
    move = substituter({axis.var: roots[axis] for axis in op.axis})
    body = [_only_where(values.all_of(guards), move(value)) for value in op.checked.body]
    cache = _derived(f"{op.name}.{scope}", op, list(axes.values()), body)
    places = values_down(relations, extents, {axis: axis.var for axis in op.axis})
    results = [values.load(tensor, [places[leaf] for leaf in axes]) for tensor in cache.outputs]
    return cache, op.with_body(results)


def _only_where(inside: Expr, value: Expr) -> Expr:
    """`value`, reading nothing in the excess that a ragged split adds to a cache's shape."""

    def guard(part: Expr) -> Expr:
        return values.select(inside, part, values.const(0, part.type)) if part.reads else part

    if not isinstance(value, Reduce):
        return guard(value)
    ends = [guard(end) for end in value.starts + value.extents]
    return rebuild(value, [values.all_of([inside, value.condition]), *ends, *value.source, *map(guard, value.init)])


def factored(stage: Stage, axis: IterVar, position: int) -> tuple[ComputeOp, ComputeOp]:
    """Partial results with `axis` as a dimension at `position`, and the stage as their reduction."""
    op = stage.compute_op
    old = op.checked.body[0]
    assert isinstance(old, Reduce)
    relations = _relations(stage, of_reduction=True)
    spatial = {each.var: _axis(each.name, extent) for each, extent in zip(op.axis, op.shape, strict=True)}
    widest = widest_extents(op, old)
    if unbounded := [each for each in old.axis if each not in widest]:
        raise ScheduleError(
            f"cannot rfactor `{axis.name}`: data decides how long `{unbounded[0].name}` runs, "
            "so the partial results have no shape.",
            "Reduce over a fixed range, and skip the excess with where=.",
        )
    extents = extents_down(relations, widest)
    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.is_reduction]
    axes = {leaf: _axis(leaf.name, extents[leaf], IterVar.CommReduce) for leaf in leaves}
    axes[axis] = _axis(axis.name, index.maximum(extents[axis], ZERO))
    untouched = {leaf for leaf in leaves if leaf is not axis and ancestors(relations, [leaf]) == {leaf}}
    axes |= {leaf: leaf for leaf in untouched if leaf.dom and leaf.dom.min is ZERO and leaf.dom.extent is widest[leaf]}
    roots, guards = _roots_from(relations, extents, axes)
    moved: dict[Var, Expr] = {var: each.var for var, each in spatial.items()}
    for each, start, extent in zip(old.axis, old.starts, old.extents, strict=True):
        if extent is not widest[each]:
            guards.append(index.less(roots[each], substitute(extent, moved)))
        moved[each.var] = index.add(substitute(start, moved), roots[each])
    move = substituter(moved)
    remaining = [leaf for leaf in leaves if leaf is not axis]
    reducers = regrouping(old.combiner)
    body = reduction(
        reducers.within,
        [move(value) for value in old.source],
        [axes[leaf] for leaf in remaining],
        [(ZERO, extents[leaf]) for leaf in remaining],
        values.all_of([*guards, move(old.condition)]),
    )
    dimensions = list(spatial.values())
    dimensions.insert(position, axes[axis])
    partial = _derived(f"{op.name}.rf", None, dimensions, body)
    across = _axis(f"{axis.name}.v", partial.shape[position], IterVar.CommReduce)
    places: list[Expr] = [each.var for each in op.axis]
    places.insert(position, across.var)
    parts = [values.load(tensor, places) for tensor in partial.outputs]
    total = reduction(reducers.between, parts, [across], [(ZERO, partial.shape[position])], init=old.init)
    return partial, op.with_body(total[value.value_index] for value in op.body if isinstance(value, Reduce))


def widest_extents(op: ComputeOp, reduce: Reduce) -> dict[IterVar, Expr]:
    """The most that each reduction axis's extent can be, leaving out those that data decides."""
    counters: dict[Var, Expr] = {
        axis.var: loop_variable(axis.name, extent) for axis, extent in zip(op.axis, op.shape, strict=True)
    }
    widest = {}
    for axis, start, extent in zip(reduce.axis, reduce.starts, reduce.extents, strict=True):
        bound = extent if is_static(extent) else static_bound(substitute(extent, counters))
        if bound is not None:
            widest[axis] = bound
            counters[axis.var] = index.add(substitute(start, counters), loop_variable(axis.name, bound))
    return widest
