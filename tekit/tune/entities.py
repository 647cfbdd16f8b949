"""The chosen value of a knob, as a template sees it in `cfg[name]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tekit.dsl.axes import thread_axis
from tekit.dsl.schedule import Schedule
from tekit.errors import ScheduleError


class InstantiationError(ScheduleError, ValueError):
    """A template does not want this setting of its knobs. A search records it and goes on."""


@dataclass(repr=False, slots=True)
class OtherOptionEntity:
    """The value of a plain knob."""

    val: Any

    @property
    def value(self) -> Any:
        return self.val

    def __repr__(self) -> str:
        return str(self.val)


@dataclass(repr=False, slots=True)
class SplitEntity:
    """The extents of a split's loops, outermost first. The first is usually -1, for "what is left"."""

    size: list[int]

    @property
    def value(self) -> list[int]:
        return list(self.size)

    def apply(self, sch: Schedule, op: Any, axis: Any) -> list[Any]:
        """Split `axis` of `sch[op]`, and return the new loops."""
        loops = []
        for level in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[level:]))
            loops.append(outer)
        return [*loops, axis]

    def __repr__(self) -> str:
        return str(self.size)


@dataclass(repr=False, slots=True)
class ReorderEntity:
    """An order of loops, as their positions in the list that was given."""

    perm: Sequence[int]

    @property
    def value(self) -> list[int]:
        return list(self.perm)

    def apply(self, sch: Schedule, op: Any, axes: Sequence[Any]) -> list[Any]:
        """Reorder `axes` of `sch[op]`, and return them in their new order."""
        order = [axes[position] for position in self.perm if position < len(axes)]
        sch[op].reorder(*order)
        return order

    def __repr__(self) -> str:
        return str(self.value)


@dataclass(repr=False, slots=True)
class AnnotateEntity:
    """What becomes of each loop: "none", "unroll", "vec", "fuse" or a thread. For caches, the loops to compute at."""

    anns: Sequence[Any]

    @property
    def value(self) -> list[Any]:
        return list(self.anns)

    def apply(
        self,
        sch: Schedule,
        op: Any,
        axes: Sequence[Any],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: Any = None,
        source: Sequence[Sequence[Any]] | None = None,
    ) -> list[Any]:
        """Mark `axes` of `sch[op]`, or compute each group of tensors in `source` at its chosen loop.

        Unrolling more than `max_unroll` steps, or a vector whose width is not in `vec_size`, makes `cfg` invalid.
        """
        stage, loops = sch[op], list(axes)
        if source is not None:
            for tensors, position in zip(source, self.anns, strict=False):
                for tensor in tensors:
                    sch[tensor].compute_at(stage, loops[position])
            return loops
        if len(loops) < len(self.anns):
            raise ScheduleError(f"{self} annotates {len(self.anns)} loops, but was given {len(loops)}.")
        if (max_unroll or vec_size) and (axis_lens is None or cfg is None):
            raise ScheduleError("max_unroll and vec_size cannot be checked.", "Pass axis_lens and cfg too.")
        for position, mark in enumerate(self.anns):
            loop, extent = loops[position], axis_lens[position] if axis_lens else 0
            if mark == "unroll":
                if max_unroll and extent > max_unroll:
                    cfg.raise_error(f"`{loop.name}` has {extent} steps, and at most {max_unroll} may be unrolled.")
                stage.unroll(loop)
            elif mark == "vec":
                if vec_size and extent not in vec_size:
                    cfg.raise_error(f"`{loop.name}` has {extent} lanes, but a vector must have one of {vec_size}.")
                stage.vectorize(loop)
            elif mark == "fuse":
                loops[position + 1] = stage.fuse(loop, loops[position + 1])
            elif mark != "none":
                stage.bind(loop, thread_axis(mark))
        return loops

    def __repr__(self) -> str:
        return str(self.value)


Entity = OtherOptionEntity | SplitEntity | ReorderEntity | AnnotateEntity
