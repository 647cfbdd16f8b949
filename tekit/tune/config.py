"""The `cfg` of a template: it collects the knobs that are declared, and holds a value for each."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Protocol, SupportsFloat, TypeVar

from tekit.errors import ExplainsAbsence, ScheduleError
from tekit.tune import choices
from tekit.tune.entities import Entity, InstantiationError, SplitEntity
from tekit.tune.knobs import AxisLike, DeclaredKnob, VirtualAxis, annotate_knob, reorder_knob, split_knob, virtual_axis

# The configs whose `with` blocks are running, innermost last.
applied: ContextVar[tuple[Config, ...]] = ContextVar("applied", default=())

_Value = TypeVar("_Value")
JointFilter = Callable[[Mapping[str, Entity]], object]


class HasConfig(Protocol):
    """The first half of a log's record."""

    @property
    def config(self) -> Config: ...


class Config(ExplainsAbsence):
    """A setting of a template's knobs. Inside `with config:`, it is what `get_config()` returns.

        with tune.Config({"tile": 8}) as cfg:
            s, args = template(1024)
        cfg.knobs, cfg.values    # what the template declared, and what it was given

    A knob that `values` leaves out takes its default. A value that is not on offer, as happens when one knob's
    choices depend on another, gives way to the nearest that is. With no `values`, this is the fallback config.

    A name in `values` that no knob has when the block ends is refused, and so is a value that is like no choice. With
    `strict=False` they are passed over, as a search needs when a template declares some knobs only for some settings.
    """

    def __init__(self, values: Mapping[str, object] | None = None, *, strict: bool = True) -> None:
        if not isinstance(values, Mapping | None):
            raise ScheduleError(f"a config takes each knob's value by name, not {values!r:.60}.", 'Write {"tile": 8}.')
        self.strict = strict
        self.is_fallback = values is None
        self.wanted = dict(values or {})
        self.knobs: dict[str, DeclaredKnob] = {}
        self.entities: dict[str, Entity] = {}
        self.settled: set[str] = set()  # declaring one of these leaves its entity as it is
        self.index: int | None = None  # its number in a space, if it came from one
        self.flop = 0.0
        self.errors: list[str] = []
        self.joint_filters: list[JointFilter] = []

    def __enter__(self) -> Config:
        if self not in applied.get():
            self.flop, self.errors, self.joint_filters = 0.0, [], []
        applied.set((*applied.get(), self))
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        applied.set(applied.get()[:-1])
        if self.strict and kind is None and self not in applied.get():
            self._check_names()

    def _check_names(self) -> None:
        for name in self.wanted:
            if name not in self.knobs:
                raise UnknownKnob(f"the config sets {name!r}, but no knob has that name.", self._known_knobs(name))

    def _known_knobs(self, name: str) -> str:
        names = list({**self.knobs, **self.entities})
        if not names:
            return "No knob has been declared on this config. `ops.schedule` takes one as config=."
        close = difflib.get_close_matches(str(name), names, 1)
        guess = f"Did you mean {close[0]!r}? " if close else ""
        return f"{guess}The knobs declared so far are {', '.join(names)}."

    @contextmanager
    def scope(self, prefix: str) -> Iterator[Config]:
        """A config for one part of a schedule. Under the prefix "dense.", its knob "rows" is "dense.rows" here."""

        def inside(by_name: Mapping[str, _Value]) -> dict[str, _Value]:
            return {name.removeprefix(prefix): value for name, value in by_name.items() if name.startswith(prefix)}

        part = Config(None if self.is_fallback else inside(self.wanted), strict=self.strict)
        for name, entity in inside({name: self.entities[name] for name in self.settled}).items():
            part[name] = entity
        try:
            yield part
        finally:
            self.knobs |= {prefix + name: replace(knob, name=prefix + name) for name, knob in part.knobs.items()}
            for name, entity in part.entities.items():
                self[prefix + name] = entity
            self.flop += part.flop
            self.errors += part.errors
            if part.joint_filters:
                self.multi_filter(lambda entities: part.admits(inside(entities)))

    def _declare(self, knob: DeclaredKnob, default: int = 0) -> None:
        name = knob.name
        if not isinstance(name, str):
            raise ScheduleError(f"a knob's name must be a string, not {name!r}.")
        self.knobs[name] = knob
        if name in self.settled:
            return
        if name not in self.wanted:
            self[name] = knob[default]
        elif self.strict and not knob.has_choice_like(self.wanted[name]):
            raise ScheduleError(f"the knob `{name}` cannot be {self.wanted[name]!r}.", f"Choose from {knob}.")
        else:
            self[name] = knob[knob.nearest(self.wanted[name])]

    def define_knob(self, name: str, candidate: Iterable[object], default: object = ...) -> None:
        """Declare a knob that is one of `candidate`; untuned, it is `default` or the first. Read `cfg[name].val`."""
        if isinstance(candidate, str) or not isinstance(candidate, Iterable):
            raise ScheduleError(f"the choices of `{name}` must be a list, not {candidate!r}.")
        offered = candidate if isinstance(candidate, range) else list(candidate)
        knob = DeclaredKnob(name, "knob", lambda: offered)
        position = 0 if default is ... else knob.find(default)
        if position is None:
            raise ScheduleError(f"the default of `{name}`, {default!r}, is not among its choices, {offered}.")
        self._declare(knob, position)

    def define_split(
        self,
        name: str,
        axis: AxisLike,
        policy: str = "factors",
        *,
        num_outputs: int = 0,
        filter: Callable[[SplitEntity], object] | None = None,
        **options: object,
    ) -> list[VirtualAxis]:
        """Declare a split of `axis` (or of that many steps) into `num_outputs` loops. Use `cfg[name].apply` or `.size`.

        The inner extents are divisors (policy "factors"), powers of two ("power2"), either ("verbose"), or those in
        `candidate=` ("candidate"). `max_factor=` bounds each, `no_tail=` admits only exact splits, and `filter` picks.
        """
        knob = split_knob(name, axis, policy, num_outputs, filter, options)
        self._declare(knob)
        return [VirtualAxis(f"{knob.axes[0]}.{level}") for level in range(num_outputs)]

    def define_reorder(self, name: str, axes: Sequence[AxisLike], policy: str, **options: object) -> list[VirtualAxis]:
        """Declare an order of `axes`. Use `cfg[name].apply(s, C, loops)`.

        The policy is "all", "identity", "interval_all" (`interval=(begin, end)`), "candidate" (`candidate=` lists
        orders), or "interleave" or "interleave_cuda" (`spatial=` and `reduce=` list each split axis's parts).
        """
        self._declare(reorder_knob(name, axes, policy, options))
        return [VirtualAxis(f"{name}.{position}") for position in range(len(axes))]

    def define_annotate(self, name: str, axes: Sequence[AxisLike], policy: str, **options: object) -> list[VirtualAxis]:
        """Declare annotations for `axes`. Use `cfg[name].apply(s, C, loops)`.

        The policy is "try_unroll", "try_vec", "try_unroll_vec", "unroll", "vec", "none", "bind_gpu",
        "bind_gpu_virtual" or "locate_cache" (with `num_anchor=`).
        """
        self._declare(annotate_knob(name, axes, policy, options))
        return [VirtualAxis(axis) for axis in self.knobs[name].axes]

    axis = reduce_axis = staticmethod(virtual_axis)

    def multi_filter(self, filter: JointFilter) -> None:
        """Leave out of the space each setting for which `filter(entities by name)` is false."""
        self.joint_filters.append(filter)

    def admits(self, entities: Mapping[str, Entity]) -> bool:
        """Whether a setting passes every `multi_filter`."""
        return all(keeps(entities) for keeps in self.joint_filters)

    def add_flop(self, flop: SupportsFloat) -> None:
        """Count this much arithmetic towards GFLOP/s. If a template never does, its definition is counted."""
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        """Mark this setting as unwanted. The template runs on, but a search will not measure it."""
        self.errors.append(msg)

    def valid(self) -> bool:
        """Whether `raise_error` was never called."""
        return not self.errors

    def check(self) -> None:
        """Raise if the template, having run, did not want this setting."""
        if self.errors:
            raise InstantiationError(f"the template refuses this setting: {' '.join(map(str, self.errors))}")
        if not self.admits(self.entities):
            raise InstantiationError("the template's multi_filter leaves this setting out.")

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """Set a split to the largest exact extents within `constraints` (-1 for no limit), innermost first."""
        entity, extent = self[name], self.knobs[name].extent if name in self.knobs else None
        if not isinstance(entity, SplitEntity) or not extent:
            raise ScheduleError(f"`{name}` is not a split of a known extent, so fallback_split cannot set it.")
        if len(constraints) != len(entity.size) or any(limit < 1 and limit != -1 for limit in constraints):
            raise ScheduleError(f"`{name}` needs {len(entity.size)} limits, each positive or -1, not {constraints}.")
        entity.size = choices.largest_split(extent, constraints)

    def fallback_with_reference_log(self, ref_log: Iterable[tuple[HasConfig, object]]) -> None:
        """Borrow the setting of the record, tuned on other sizes, whose extents share most divisors with these."""
        extents = {name: knob.extent for name, knob in self.knobs.items() if knob.extent}

        def similarity(other: Config) -> float:
            return sum(
                len(choices.divisors(math.gcd(extent, math.prod(map(abs, other[name].size)))))
                / len(choices.divisors(extent))
                for name, extent in extents.items()
            )

        records = [given.config for given, _ in ref_log if self.knobs.keys() <= given.config.entities.keys()]
        if records:
            model = max(records, key=similarity)
            for name, knob in self.knobs.items():
                if name in extents:
                    self.fallback_split(name, [-1, *model[name].size[1:]])
                else:
                    self[name] = knob.entity(model[name].value)

    @property
    def values(self) -> dict[str, Any]:
        """Each knob's value, in the form that `Config(values)` and `DeclaredKnob.choices` use."""
        return {name: entity.value for name, entity in self.entities.items()}

    def __getitem__(self, name: str) -> Any:
        if name not in self.entities:
            remedy = f"{self._known_knobs(name)} " if self.entities else ""
            raise UnknownKnob(f"there is no knob called {name!r}.", f"{remedy}Declare a knob before you read it.")
        return self.entities[name]

    def __setitem__(self, name: str, entity: Entity) -> None:
        if not isinstance(entity, Entity):
            raise ScheduleError(
                f"cfg[{name!r}] must be an entity, not {entity!r}.",
                "Assign tune.OtherOptionEntity(value) or tune.SplitEntity(sizes), or set the entity's .val.",
            )
        self.entities[name] = entity
        self.settled.add(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entities)

    def __repr__(self) -> str:
        return f"Config({self.values or self.wanted})"


class UnknownKnob(ScheduleError, KeyError):
    """A knob is read or set, but was not declared."""
