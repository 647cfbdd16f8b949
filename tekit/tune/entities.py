"""The chosen value of a knob, as a template sees it in `cfg[name]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tekit.dsl.axes import IterVar, thread_axis
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Operation, Tensor
from tekit.errors import ScheduleError


class InstantiationError(ScheduleError, ValueError):
    """A template does not want this setting of its knobs. A search records it and goes on."""


class Refuser(Protocol):
    """The part of a config that an entity needs."""

    def raise_error(self, msg: str) -> None: ...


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

    def apply(self, sch: Schedule, op: Tensor | Operation, axis: IterVar) -> list[IterVar]:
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

    def apply(self, sch: Schedule, op: Tensor | Operation, axes: Sequence[IterVar]) -> list[IterVar]:
        """Reorder `axes` of `sch[op]`, and return them in their new order."""
        if len(axes) > len(self.perm):
            raise ScheduleError(f"{self} orders {len(self.perm)} loops, but was given {len(axes)}.")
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
        op: Tensor | Operation,
        axes: Sequence[IterVar],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: Refuser | None = None,
        source: Sequence[Sequence[Tensor]] | None = None,
    ) -> list[IterVar]:
        """Annotate `axes` of `sch[op]`, or compute each group of tensors in `source` at its chosen loop.

        Unrolling more than `max_unroll` steps, or a vector whose width is not in `vec_size`, makes `cfg` invalid.
        """
        stage, loops = sch[op], list(axes)
        if source is not None:
            if len(source) > len(self.anns):
                raise ScheduleError(f"{self} places {len(self.anns)} groups of tensors, but was given {len(source)}.")
            if max_unroll or vec_size:
                raise ScheduleError("placing caches annotates no loop, so max_unroll and vec_size limit nothing.")
            for tensors, position in zip(source, self.anns, strict=False):
                for tensor in tensors:
                    sch[tensor].compute_at(stage, loops[position])
            return loops
        if len(loops) < len(self.anns):
            raise ScheduleError(f"{self} annotates {len(self.anns)} loops, but was given {len(loops)}.")
        if (max_unroll or vec_size) and (axis_lens is None or cfg is None):
            raise ScheduleError("max_unroll and vec_size cannot be checked.", "Pass axis_lens and cfg too.")
        for position, annotation in enumerate(self.anns):
            loop, extent = loops[position], axis_lens[position] if axis_lens else 0
            if annotation == "unroll":
                if cfg and max_unroll and extent > max_unroll:
                    cfg.raise_error(f"`{loop.name}` has {extent} steps, and at most {max_unroll} may be unrolled.")
                stage.unroll(loop)
            elif annotation == "vec":
                if cfg and vec_size and extent not in vec_size:
                    cfg.raise_error(f"`{loop.name}` has {extent} lanes, but a vector must have one of {vec_size}.")
                stage.vectorize(loop)
            elif annotation == "fuse":
                loops[position + 1] = stage.fuse(loop, loops[position + 1])
            elif annotation != "none":
                stage.bind(loop, thread_axis(annotation))
        return loops

    def __repr__(self) -> str:
        return str(self.value)


Entity = OtherOptionEntity | SplitEntity | ReorderEntity | AnnotateEntity
