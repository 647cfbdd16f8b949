"""Every setting of a template's knobs, numbered but never listed. The first knob changes fastest."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import cached_property

from tekit.errors import ScheduleError
from tekit.tune.choices import listable
from tekit.tune.config import Config
from tekit.tune.entities import AnnotateEntity, InstantiationError, OtherOptionEntity, ReorderEntity, SplitEntity

__all__ = ["AnnotateEntity", "ConfigSpace", "InstantiationError", "OtherOptionEntity", "ReorderEntity", "SplitEntity"]


class NoSuchPoint(ScheduleError, IndexError):
    """A number that is not that of a setting."""


class ConfigSpace:
    """The knobs that one run of a template declared. `space.get(number)` is a setting of them."""

    def __init__(self, declared: Config) -> None:
        self.space_map = dict(declared.knobs)
        self.dims = [len(knob) for knob in self.space_map.values()]
        self.range_length = math.prod(self.dims)
        self.joint_filters = list(declared.joint_filters)

    def point2knob(self, point: int) -> list[int]:
        """The position of each knob at a point."""
        positions = []
        for count in self.dims:
            point, position = divmod(point, count)
            positions.append(position)
        return positions

    def knob2point(self, knob: Sequence[int]) -> int:
        """The point with the knobs at these positions."""
        point = 0
        for count, position in zip(self.dims[::-1], knob[::-1], strict=True):
            point = point * count + int(position)
        return point

    def _config(self, index: int) -> Config:
        config = Config({}, strict=False)
        config.index = index
        for knob, position in zip(self.space_map.values(), self.point2knob(index), strict=True):
            config[knob.name] = knob[position]
        return config

    def index_of(self, logged: Config) -> int | None:
        """The number of a setting that a log has for this very task."""
        return logged.index

    def is_index_valid(self, index: int) -> bool:
        """Whether `index` is in range, and passes the template's `multi_filter`."""
        in_range = 0 <= index < self.range_length
        return in_range and all(keeps(self._config(index).entities) for keeps in self.joint_filters)

    def get(self, index: int) -> Config:
        """The setting with this number."""
        index = operator.index(index)
        if not self.is_index_valid(index):
            why = "multi_filter leaves it out" if 0 <= index < self.range_length else f"it has {self.range_length:,}"
            raise NoSuchPoint(f"the space has no point {index}: {why}.", "Ask space.is_index_valid(index) first.")
        return self._config(index)

    @cached_property
    def _count(self) -> int:
        if not self.joint_filters:
            return self.range_length
        return sum(map(self.is_index_valid, listable(self.range_length, "counting what multi_filter keeps")))

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return "\n  ".join([f"ConfigSpace of {self.range_length:,} settings", *map(repr, self.space_map.values())])


class ListedSpace(ConfigSpace):
    """Just some settings of a template, numbered in the order given. Each may have knobs that the others lack."""

    def __init__(self, whole: ConfigSpace, settings: Sequence[Mapping[str, object]]) -> None:
        self.space_map, self.joint_filters = whole.space_map, []
        self.settings = list(settings)
        self.range_length = len(self.settings)
        self.dims = [self.range_length]

    def _config(self, index: int) -> Config:
        config = Config({}, strict=False)
        config.index = index
        for name, value in self.settings[index].items():
            config[name] = OtherOptionEntity(value)
        return config

    def index_of(self, logged: Config) -> int | None:
        """A longer list may have it in another place. One that the list lacks joins it."""
        if logged.values not in self.settings:
            self.settings.append(logged.values)
            self.range_length = self.dims[0] = len(self.settings)
        return self.settings.index(logged.values)

    def __len__(self) -> int:
        return self.range_length
