"""Controls for a schedule that has no knobs, read from its step log.

Each control stands for one change to one step; `Schedule.replay` then makes the schedule again with those changes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import extents_down
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import ComputeOp
from tekit.ir.expr import Const
from tekit.tune.choices import divisors
from tekit.viz.knobs import Choice, LoopOrder

# Steps that make no axis or stage, so that the rest still apply without them.
_SWITCHED = (
    *("unroll", "vectorize", "parallel", "bind", "tensorize", "pragma", "prefetch"),
    *("compute_inline", "set_scope", "storage_align", "double_buffer", "store_root", "rolling_buffer"),
)
_SPLITS = {"factor": "parent", "nparts": "parent", "x_factor": "x_parent", "y_factor": "y_parent"}
_UNKNOWN_EXTENT = 256  # how far the slider of a symbolic axis goes
_MOST_HOSTS = 4  # the stages whose loops a menu of sites lists

Change = Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class StepControl:
    """A knob, and what each of its values does to step `number`."""

    number: int
    knob: Choice | LoopOrder
    change: Callable[[Any], Change]


def controls(schedule: Schedule) -> dict[str, StepControl]:
    """A slider for each split factor, an order for each reorder, a site for each attachment, and switches."""
    found: dict[str, StepControl] = {}
    several = len({step.owner for step in schedule.steps if isinstance(step.owner, Stage)}) > 1
    for step in schedule.steps:
        for control in _controls(step, schedule):
            knob = control.knob
            name = wanted = re.sub(r"\W+", "_", knob.name).strip("_")
            count = 1
            while name in found:
                count += 1
                name = f"{wanted}_{count}"
            label = f"{_stage_of(step).name}: {knob.label}" if several else knob.label
            found[name] = replace(control, knob=replace(knob, name=name, label=label))
    return found


def changes(found: Mapping[str, StepControl], values: Mapping[str, Any]) -> dict[int, Change]:
    """What `Schedule.replay` takes, for the knobs that have left their first values."""
    merged: dict[int, Change] = {}
    for name, control in found.items():
        if name in values and values[name] != control.knob.value:
            change = control.change(values[name])
            merged[control.number] = None if change is None else {**(merged.get(control.number) or {}), **change}
    return merged


def _controls(step: Step, schedule: Schedule) -> Iterator[StepControl]:
    arguments = step.call.arguments
    if step.primitive in ("split", "tile"):
        for parameter, parent in _SPLITS.items():
            if isinstance(count := arguments.get(parameter), Const | Integral):
                yield _factor(step, parameter, arguments[parent], int(count))
    elif step.primitive == "reorder" and len(axes := arguments.get("axes", ())) > 1:
        order = LoopOrder(
            f"reorder {_stage_of(step).name}", [axis.name for axis in axes], tuple(range(len(axes))), "reorder"
        )
        yield StepControl(step.number, order, lambda value: {"axes": tuple([axes[at] for at in value])})
    elif step.primitive in ("compute_at", "store_at"):
        yield _site(step, schedule, arguments["parent"], arguments["scope"])
    elif step.primitive in _SWITCHED:
        words = [str(getattr(each, "name", each)) for each in arguments.values() if isinstance(each, IterVar | str)]
        name = f"{step.primitive} {words[0] if words else _stage_of(step).name}"
        label = " ".join([step.primitive, *words[:1], *[f"→ {word}" for word in words[1:]]])
        yield StepControl(step.number, Choice(name, (False, True), 1, label, "switch"), lambda on: {} if on else None)


def _factor(step: Step, parameter: str, axis: IterVar, count: int) -> StepControl:
    stage = _stage_of(step)
    roots = {each: each.dom.extent for each in (*stage.op.axis, *stage.op.reduce_axis, axis) if each.dom}
    extent = extents_down(stage.relations, roots).get(axis)  # None if a later cache_write took the loops away
    most = max(int(extent), 1) if isinstance(extent, Const) else _UNKNOWN_EXTENT
    # Offer every factor up to 8, the powers of two, and the extent's divisors.
    powers = [1 << bit for bit in range(most.bit_length())]
    options = sorted({*range(1, min(most, 8) + 1), *powers, *divisors(most), count})
    name = f"{step.primitive} {axis.name}"
    label = f"{name} into" if parameter == "nparts" else name
    knob = Choice(name, options, options.index(count), label, any_whole_number=True)
    return StepControl(step.number, knob, lambda value: {parameter: value})


def _site(step: Step, schedule: Schedule, parent: Stage, scope: IterVar) -> StepControl:
    """The root, each loop of the consumer and of the stages around it as they stood at this step, and no site."""
    is_storage = step.primitive == "store_at"
    sites: dict[str, Change] = {"root": {"primitive": "store_root" if is_storage else "compute_root"}}
    hosts = [parent]
    while (attachment := hosts[0].attachment) and attachment.parent not in hosts and len(hosts) < _MOST_HOSTS:
        hosts.insert(0, attachment.parent)
    later = {made for each in schedule.steps[step.number :] for made in each.made}
    chosen = ""
    for host, guest in zip(hosts, [*hosts[1:], None], strict=True):
        if host in later:
            continue
        last = host.follow(guest.attachment.axis) if guest and guest.attachment else None
        for axis in _loops_before(host, later, last, scope):
            caption = f"{host.name}, {axis.name}"
            while caption in sites:
                caption += "'"
            sites[caption] = {"parent": host, "scope": axis}
            if axis is scope and host is parent:
                chosen = caption
    if not chosen:
        chosen = f"{parent.name}, {scope.name} (as written)"
        sites[chosen] = {}
    stage = _stage_of(step)
    if is_storage:
        sites["where it is computed"] = None
    elif isinstance(stage.op, ComputeOp) and stage.op.reduction is None:
        sites["inline"] = {"primitive": "compute_inline"}
    knob = Choice(f"{step.primitive} {stage.name}", [*sites], [*sites].index(chosen), step.primitive, "menu")
    return StepControl(step.number, knob, sites.__getitem__)


def _loops_before(stage: Stage, later: Container[object], last: IterVar | None, scope: IterVar) -> Sequence[IterVar]:
    """The stage's loops before the axes in `later` were made, in the order that they end up in, down to `last`."""
    gone = {source for each in stage.relations if each.results[0] not in later for source in each.sources}
    places = {axis: at for at, axis in enumerate(stage.leaf_iter_vars)}
    loops = [axis for axis in stage.all_iter_vars if axis not in later and (axis not in gone or axis is scope)]
    ranks = {axis: places[stage.follow(axis)] for axis in loops}
    return sorted(
        [axis for axis in loops if last is None or ranks[axis] <= places.get(last, -1)], key=ranks.__getitem__
    )


def _stage_of(step: Step) -> Stage:
    assert isinstance(step.owner, Stage)
    return step.owner
