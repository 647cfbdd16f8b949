"""The refusals that can be made at the call itself. Those that need the whole schedule are lowering's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, SupportsIndex

from tekit.dsl.associativity import counterexample
from tekit.dsl.axes import VTHREAD, IterVar
from tekit.dsl.relations import Relation, descendants
from tekit.dsl.requests import Annotation
from tekit.dsl.scan import ScanOp
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp
from tekit.errors import DefinitionError, ScheduleError
from tekit.ir.expr import Expr, Var, declare_size, is_static
from tekit.ir.promote import to_index

_VERBS = {"unrolled": "unroll", "vectorized": "vectorize", "parallel": "parallelise", "tensorized": "tensorize"}


class Named(Protocol):
    @property
    def name(self) -> str: ...


class StageState(Named, Protocol):
    """What these checks read of a stage."""

    @property
    def op(self) -> Operation: ...
    @property
    def leaf_iter_vars(self) -> Sequence[IterVar]: ...
    @property
    def all_iter_vars(self) -> Sequence[IterVar]: ...
    @property
    def relations(self) -> Sequence[Relation]: ...
    @property
    def annotations(self) -> Mapping[IterVar, Annotation]: ...
    @property
    def mixed_loops(self) -> Sequence[IterVar]: ...
    @property
    def is_output(self) -> bool: ...
    @property
    def siblings(self) -> Sequence[StageState]: ...


def listed(things: Iterable[Named], word: str = "and") -> str:
    """The things' names, as in: `a`, `b` and `c`."""
    *most, last = [f"`{thing.name}`" for thing in things] or ["none"]
    return f"{', '.join(most)} {word} {last}" if most else last


def is_computed(stage: StageState, verb: str) -> None:
    if isinstance(stage.op, PlaceholderOp):
        raise ScheduleError(
            f"cannot {verb} `{stage.name}`: it is an input, so nothing computes it.",
            f"To work on a copy of it, make one with s.cache_read({stage.name}, scope, readers).",
        )
    if not isinstance(stage.op, ComputeOp):
        raise ScheduleError(
            f"cannot {verb} `{stage.name}`: a scan or an extern runs just as it is written.",
            "Schedule the stages made by te.compute around or inside it.",
        )


def is_movable(stage: StageState, verb: str) -> None:
    if not isinstance(stage.op, ScanOp):
        is_computed(stage, verb)


def loop_position(stage: StageState, axis: object, verb: str) -> int:
    """Where `axis` stands among the stage's loops."""
    is_computed(stage, f"{verb} a loop of")
    for position, leaf in enumerate(stage.leaf_iter_vars):
        if leaf is axis:
            return position
    loops = f"The loops of `{stage.name}` are {listed(stage.leaf_iter_vars)}"
    if not isinstance(axis, IterVar):
        raise ScheduleError(f"cannot {verb} `{axis!r:.60}`: it is a {type(axis).__name__}, not an axis.", f"{loops}.")
    heirs = descendants(stage.relations, [axis])
    if len(heirs) > 1:
        parts = [leaf for leaf in stage.leaf_iter_vars if leaf in heirs]
        raise ScheduleError(
            f"cannot {verb} `{axis.name}`: it has already become {listed(parts)}.",
            f"Use {listed(parts, 'or')}. If this cell ran before, create the schedule again first.",
        )
    owners = [other for other in stage.siblings if axis in other.all_iter_vars]
    whose = f" but of {listed(owners)}" if owners else ""
    raise ScheduleError(
        f"cannot {verb} `{axis.name}`: it is not an axis of `{stage.name}`{whose}.",
        f"{loops}: take them from s[{stage.name}].op.axis and s[{stage.name}].op.reduce_axis.",
    )


def distinct_loops(stage: StageState, axes: Sequence[IterVar], verb: str) -> list[int]:
    positions = [loop_position(stage, axis, verb) for axis in axes]
    for number, position in enumerate(positions):
        if position in positions[:number]:
            raise ScheduleError(f"cannot {verb} `{axes[number].name}` twice in one call.", "Name each loop once.")
    return positions


def reshapeable_loop(stage: StageState, axis: IterVar, verb: str) -> int:
    position = loop_position(stage, axis, verb)
    annotation = stage.annotations.get(axis)
    if annotation and annotation.owner is not None:
        raise ScheduleError(
            f"cannot {verb} `{axis.name}`: it is already given to `{annotation.owner.name}`.",
            f"{verb.capitalize()} it before `{annotation.step}`.",
        )
    return position


def fusable_loops(stage: StageState, axes: Sequence[IterVar]) -> list[int]:
    is_computed(stage, "fuse loops of")
    positions = sorted(distinct_loops(stage, axes, "fuse"))
    for axis in axes:
        reshapeable_loop(stage, axis, "fuse")
    if positions and positions[-1] - positions[0] >= len(positions):
        between = [stage.leaf_iter_vars[at] for at in range(positions[0], positions[-1]) if at not in positions]
        raise ScheduleError(
            f"cannot fuse {listed(axes)}: they are not adjacent, with {listed(between)} between.",
            "Bring them together with reorder first.",
        )
    for axis, annotation in stage.annotations.items() if len({each.is_reduction for each in axes}) > 1 else ():
        if axis in axes or annotation.kind == "tensorized" or (annotation.tag and axis.is_reduction):
            raise ScheduleError(
                f"cannot fuse {listed(axes)}: a loop over elements and their terms rules out `{annotation.step}`.",
                "Fuse the spatial axes with each other, and the reduction axes with each other.",
            )
    if len({stage.annotations[axis].kind for axis in axes if axis in stage.annotations}) > 1:
        raise ScheduleError(
            f"cannot fuse {listed(axes)}: they are annotated differently.", "Fuse first, then annotate."
        )
    return positions


def count(value: object, what: str, least: int) -> int:
    """A whole number that a primitive was given."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or int(value) < least:
        raise ScheduleError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def split_counts(axis: IterVar, factor: object, nparts: object) -> tuple[Expr | None, Expr | None]:
    if (factor is None) == (nparts is None):
        raise ScheduleError(f"cannot split `{axis.name}`: give either a factor or nparts.")
    word, given = ("factor", factor) if nparts is None else ("nparts", nparts)
    try:
        size = to_index(given)
    except DefinitionError:
        size = None
    if size is None or size.hi < 1 or size.lo >= 1 << 31 or not is_static(size):
        raise ScheduleError(
            f"cannot split `{axis.name}` with {word} {given!r}.",
            f"The {word} must be a whole number from 1 to 2**31 - 1.",
        )
    if isinstance(size, Var):
        declare_size(size)
    return (size, None) if nparts is None else (None, size)


def order_is_free(stage: StageState, action: str, regrouped: bool) -> None:
    """The stage's reducer gives one result whatever the order, and the grouping too if asked."""
    reduce = stage.op.reduction
    assert reduce is not None
    if example := counterexample(reduce, regrouped):
        raise ScheduleError(
            f"`{stage.name}` cannot {action}: its reducer `{reduce.combiner.name}` is not "
            f"associative and commutative with a neutral identity ({example}).",
            "Leave the reduction in its order, or move the part that is not into the value being reduced.",
        )


def has_no_mixed_loop(stage: StageState, action: str) -> None:
    if mixed := stage.mixed_loops:
        raise ScheduleError(
            f"cannot {action}: `{mixed[0].name}` of `{stage.name}` runs through both elements and their terms.",
            "Fuse the spatial axes with each other, and the reduction axes with each other.",
        )


def can_annotate(stage: StageState, axis: IterVar, new: Annotation) -> None:
    kind, verb = new.kind, _VERBS.get(new.kind, "bind")
    loop_position(stage, axis, verb)
    before = stage.annotations.get(axis)
    if before is None or (before.kind, before.tag) != (kind, new.tag):  # else the later call takes its place
        reshapeable_loop(stage, axis, verb)
    if kind == "tensorized" or (axis.is_reduction and kind != "unrolled"):
        has_no_mixed_loop(stage, f"{verb} `{axis.name}`")
    for other, old in stage.annotations.items():
        if other is not axis and old.kind == kind and old.owner is not None and _compete(old, new):
            raise ScheduleError(
                f"cannot {verb} `{axis.name}`: `{stage.name}` already gave `{other.name}` to `{old.owner.name}`.",
                "Fuse the two loops and use the result." if kind != "tensorized" else "Tensorize a stage once.",
            )
    if not axis.is_reduction or kind in ("unrolled", "tensorized"):
        return
    if new.tag.startswith("threadIdx"):
        order_is_free(stage, f"share `{axis.name}` among threads", regrouped=True)
        return
    action, workers = {
        "parallel": (f"run `{axis.name}` in parallel", "threads"),
        "vectorized": (f"vectorize `{axis.name}`", "lanes"),
    }.get(kind) or (f"bind `{axis.name}` to {new.tag}", "blocks" if kind == "thread" else "virtual threads")
    spatial = [leaf for leaf in stage.leaf_iter_vars if not leaf.is_reduction]
    instead = f"{verb.capitalize()} {listed(spatial, 'or')}, or give" if spatial else "Give"
    raise ScheduleError(
        f"cannot {action}: it is a reduction axis of `{stage.name}`, "
        f"so {workers} would overwrite each other's results.",
        f"{instead} each its own partial result with s.rfactor({stage.name}, {axis.name}).",
    )


def _compete(old: Annotation, new: Annotation) -> bool:
    """For two of a kind. A stage has one loop on each GPU thread and virtual thread, and one that is tensorized."""
    return old.thread is new.thread if new.kind == VTHREAD else old.tag == new.tag


def pragma_value(name: object, value: object) -> None:
    if not isinstance(name, str):
        raise ScheduleError(f"a pragma's name must be a string, not {name!r}.")
    if name == "auto_unroll_max_step":
        count(value, name, 0)
    elif name == "unroll_explicit" and value not in (0, 1):
        raise ScheduleError(f"unroll_explicit must be True or False, not {value!r}.")


def attachable(stage: StageState, parent: StageState, axis: object, verb: str = "compute") -> None:
    if not any(parent is sibling for sibling in stage.siblings):
        raise ScheduleError(
            f"{verb}_at needs a stage of the same schedule, and was given `{parent!r:.60}`.",
            f"Write s[{stage.name}].{verb}_at(s[consumer], axis).",
        )
    if parent is stage:
        raise ScheduleError(f"cannot {verb} `{stage.name}` inside itself.", "Name a stage that reads it.")
    if not isinstance(axis, IterVar) or axis not in parent.all_iter_vars:
        loop_position(parent, axis, f"{verb} `{stage.name}` at")


def inlinable(stage: StageState) -> None:
    is_computed(stage, "inline")
    if stage.op.reduction is not None:
        raise ScheduleError(
            f"cannot inline `{stage.name}`: a reduction needs loops and somewhere to keep its running result.",
            "Use compute_at with the consumer's innermost loop, which needs just one element of memory.",
        )
    if stage.is_output:
        raise ScheduleError(f"cannot inline `{stage.name}`: it is an output of the schedule, so it must be stored.")


def is_dimension(stage: StageState, axis: object) -> None:
    is_computed(stage, "align")
    if not any(axis is each for each in stage.op.axis):
        raise ScheduleError(
            f"cannot align `{getattr(axis, 'name', axis)}`: it is not a dimension of `{stage.name}`.",
            f"Name one of {listed(stage.op.axis, 'or')}, from s[{stage.name}].op.axis.",
        )
