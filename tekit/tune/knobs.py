"""A knob: a name and the values that it may take, which are worked out only when someone asks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

from tekit.dsl.axes import IterVar
from tekit.errors import Location, ScheduleError, caller
from tekit.ir.expr import Const
from tekit.tune import choices
from tekit.tune.choices import Numbered
from tekit.tune.entities import AnnotateEntity, Entity, OtherOptionEntity, ReorderEntity, SplitEntity
from tekit.tune.plain import knob_value

Setting = dict[str, dict[str, object]]  # as a log holds it
Kind = Literal["knob", "split", "reorder", "annotate"]
KINDS: dict[str, type[Entity]] = {
    "knob": OtherOptionEntity,
    "split": SplitEntity,
    "reorder": ReorderEntity,
    "annotate": AnnotateEntity,
}


def entity_of(kind: str, value: Any) -> Entity:
    """A new entity from a plain value."""
    return KINDS[kind](value if kind == "knob" else list(value))


def setting_of(entities: Mapping[str, Entity]) -> Setting:
    """Entities as JSON data, such as `{"tile": {"split": [-1, 8]}}`."""
    kinds = {entity: kind for kind, entity in KINDS.items()}
    return {name: {kinds[type(entity)]: knob_value(entity.value)} for name, entity in entities.items()}


@dataclass(frozen=True, slots=True, eq=False)
class VirtualAxis:
    """Stands for a loop while knobs are declared, before the schedule has it."""

    name: str
    length: int | None = None


AxisLike = IterVar | VirtualAxis | Const | int


def virtual_axis(axis: AxisLike) -> VirtualAxis:
    """From an axis, or from a number of steps."""
    if isinstance(axis, VirtualAxis):
        return axis
    if isinstance(axis, IterVar):
        extent = axis.dom.extent if axis.dom else None
        return VirtualAxis(axis.name, int(extent) if isinstance(extent, Const) else None)
    if isinstance(axis, Integral | Const):
        return VirtualAxis(str(axis), int(axis))
    raise ScheduleError(f"a knob cannot range over `{axis}`.", "Give it an axis of constant extent, or a whole number.")


@dataclass(eq=False, repr=False)
class DeclaredKnob:
    """One decision of a template. `choices` holds plain values: a split's is its list of extents."""

    name: str
    kind: Kind
    offer: Callable[[], Sequence[Any]]
    extent: int | None = None  # of the loop that a split divides
    axes: tuple[str, ...] = ()  # the names of the loops that it is about
    parts: int = 0  # the loops that a split makes
    location: Location | None = field(default_factory=caller)

    @cached_property
    def choices(self) -> Sequence[Any]:
        offered = self.offer()
        if not offered:
            raise ScheduleError(
                f"the knob `{self.name}` has no choices.", "Loosen its filter, or offer a candidate.", self.location
            )
        return offered

    def entity(self, value: object) -> Entity:
        """What `cfg[name]` is when this knob has `value`."""
        return entity_of(self.kind, value)

    def find(self, value: object) -> int | None:
        """The position of `value` among the choices. A split may be given without its outermost extent."""
        position = self.nearest(value)
        return position if self._key(self.choices[position]) == self._key(value) else None

    def nearest(self, value: object, keep: int | None = None) -> int:
        """The position of `value`, or else of the choice most like it, with the same entry at `keep` if possible."""
        wanted, offered = self._key(value), self.choices
        if isinstance(offered, Numbered):
            fits = isinstance(wanted, list) and len(wanted) == len(offered[0])
            return offered.nearest(wanted, keep) if fits and all(isinstance(each, int) for each in wanted) else 0
        if (
            isinstance(wanted, list | str | int)
            and (isinstance(offered, range) or self.kind != "knob")
            and wanted in offered
        ):
            return offered.index(wanted)

        def distance_to(position: int) -> tuple[bool, bool, float]:
            key = self._key(offered[position])
            return key != wanted, keep is not None and key[keep] != wanted[keep], _distance(key, wanted)

        return min(range(len(offered)), key=distance_to)

    def has_choice_like(self, value: object) -> bool:
        """Whether `nearest` means anything: 5 is like 4, and [-1, 5] is like [-1, 4], but "gloabl" is like nothing."""
        return _comparable(self._key(self.choices[self.nearest(value)]), self._key(value))

    def part_choices(self, part: int) -> list[Any]:
        """What one entry of a split, an order or an annotation may be. Numbers rise."""
        if isinstance(self.choices, Numbered):
            return self.choices.part_choices(part)
        found = list(dict.fromkeys(choice[part] for choice in self.choices))
        return found if isinstance(found[0], str) else sorted(found)

    def _key(self, value: object) -> Any:
        """The form in which values are compared. A split's outermost extent is never used."""
        data = knob_value(value)
        if self.kind != "split":
            return data
        size = data if isinstance(data, list) else [data]
        return [-1, *(size[1:] if len(size) == self.parts else size)]

    def __len__(self) -> int:
        return len(self.choices)

    def __getitem__(self, position: int) -> Entity:
        return self.entity(self.choices[position])

    @property
    def entities(self) -> Sequence[Entity]:
        return [self[position] for position in choices.listable(len(self), f"`{self.name}`")]

    def __repr__(self) -> str:
        shown = [str(choice) for choice in self.choices[:6]]
        if len(self) > len(shown):
            shown.append("...")
        return f"{self.name}: {len(self)} choices: {', '.join(shown)}"


def _comparable(a: object, b: object) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_comparable, a, b))
    return a == b or (isinstance(a, Real) and isinstance(b, Real))


def _distance(a: object, b: object) -> float:
    """Numbers are compared by ratio, as tile sizes are."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return sum(map(_distance, a, b))
    if isinstance(a, Real) and isinstance(b, Real):
        return abs(math.asinh(4 * float(a)) - math.asinh(4 * float(b)))
    if isinstance(a, str) and isinstance(b, str):  # a function is closest to another of its name, whatever its tag
        return float(a.partition(" #")[0] != b.partition(" #")[0])
    return float(a != b)


def _check_options(what: str, policy: str, given: Mapping[str, object], needs: Mapping[str, Sequence[str]]) -> None:
    if policy not in needs:
        raise ScheduleError(f"{what} has no policy {policy!r}.", f"Use one of {', '.join(needs)}.")
    for option in sorted({*given} ^ {*needs[policy]}):
        verb = "takes no" if option in given else "needs"
        raise ScheduleError(f"{what} with the policy {policy!r} {verb} `{option}=`.")


def split_knob(
    name: str,
    axis: AxisLike,
    policy: str,
    parts: int,
    keep: Callable[[SplitEntity], object] | None,
    options: dict[str, Any],
) -> DeclaredKnob:
    """See `Config.define_split`."""
    loop = virtual_axis(axis)
    extent = loop.length
    if not isinstance(parts, Integral) or parts < 1:
        raise ScheduleError(f"`{name}` needs num_outputs, the number of loops to make, and has {parts!r}.")
    max_factor, no_tail = options.pop("max_factor", 1 << 31), options.pop("no_tail", policy == "factors")
    _check_options(
        "define_split", policy, options, {"factors": (), "power2": (), "verbose": (), "candidate": ["candidate"]}
    )
    candidates = [[int(part) for part in size] for size in options.get("candidate", ())]
    if any(len(size) != parts for size in candidates):
        raise ScheduleError(f"each candidate of `{name}` must have {parts} extents, as num_outputs says.")
    if (policy != "candidate" or no_tail) and (extent is None or extent < 1):
        raise ScheduleError(
            f"`{name}` cannot list the splits of `{loop.name}`, whose extent is not a known, positive number.",
            'Give define_split the extent as a number, or use policy="candidate".',
        )

    candidates = [size for size in candidates if max(size[1:], default=1) <= max_factor]
    if no_tail and extent:
        candidates = [size for size in candidates if extent % math.prod(size[1:]) == 0]

    def offer() -> Sequence[list[int]]:
        sizes = candidates if policy == "candidate" else choices.Splits(extent or 1, parts, policy, max_factor, no_tail)
        if keep is None:
            return sizes
        choices.listable(len(sizes), f"the filter of `{name}`")
        return [size for size in sizes if keep(SplitEntity(list(size)))]

    return DeclaredKnob(name, "split", offer, extent, (loop.name,), parts)


def reorder_knob(name: str, axes: Sequence[AxisLike], policy: str, options: dict[str, Any]) -> DeclaredKnob:
    """See `Config.define_reorder`."""
    chains = ["spatial", "reduce"]
    needs = {"identity": [], "all": [], "interval_all": ["interval"], "candidate": ["candidate"]}
    _check_options("define_reorder", policy, options, needs | {"interleave": chains, "interleave_cuda": chains})
    places = {axis: position for position, axis in enumerate(axes)}

    def positions(option: str) -> list[list[int]]:
        if any(axis not in places for group in options[option] for axis in group):
            raise ScheduleError(f"`{option}=` of `{name}` holds a loop that is not among its axes.")
        return [[places[axis] for axis in group] for group in options[option]]

    orders: Sequence[list[int]]
    if policy == "candidate":
        orders = positions("candidate")
    elif "spatial" in options:
        orders = [choices.interleaved(positions("spatial"), positions("reduce"), policy == "interleave_cuda")]
    else:
        begin, end = options.get("interval", (0, len(axes) if policy == "all" else 0))
        if not 0 <= begin <= end <= len(axes):
            raise ScheduleError(f"the interval of `{name}`, {(begin, end)}, is not within its {len(axes)} axes.")
        orders = choices.Permutations(len(axes), begin, end)
    return DeclaredKnob(name, "reorder", lambda: orders, axes=tuple(virtual_axis(axis).name for axis in axes))


def annotate_knob(name: str, axes: Sequence[AxisLike], policy: str, options: dict[str, Any]) -> DeclaredKnob:
    """See `Config.define_annotate`."""
    needed = ["num_anchor"] if policy == "locate_cache" else []
    _check_options("define_annotate", policy, options, {policy: needed})
    names = tuple(virtual_axis(axis).name for axis in axes)
    return DeclaredKnob(
        name, "annotate", lambda: choices.markings(len(names), policy, options.get("num_anchor", 0)), axes=names
    )
