"""Lanes: the threads, blocks and loop steps that run a statement together, as the entries of NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.models import Integers, Mask
from tekit.errors import LimitError
from tekit.ir.expr import Expr
from tekit.ir.stmt import Origin

MOST_LANES = 1 << 23

# Each of these is an array with an entry for each lane, or one number that all the lanes share.
LaneIndex: TypeAlias = int | Integers
LaneTruth: TypeAlias = bool | np.bool_ | Mask
LaneValue: TypeAlias = Any  # its type is the simulated program's to say

# Beside its variables, each lane knows these. Outside a kernel the first three are -1.
LAUNCH, BLOCK, THREAD = "launch", "block", "thread"
SLOT = "slot"  # its block's place among those that are running now
WEIGHT = "weight"  # how many lanes of the whole run it stands for, when only a sample runs


class Lanes(dict[object, LaneValue]):
    """Maps each variable to its value in each lane.

    A loop widens its lanes and a condition narrows them. The new lanes fetch variables from the old on first use.
    """

    __slots__ = ("_delay", "count", "memo", "parent", "picks", "rank", "reducing", "spacing", "within")

    def __init__(self, parent: Lanes | None = None, picks: LaneIndex = 0) -> None:
        self.parent = parent
        self.count: int = np.size(picks)
        self.picks: LaneIndex = picks if self.count > 1 else np.ravel(picks)[0]  # for each lane, its parent's
        self.reducing: bool = parent is not None and parent.reducing  # several steps of a reduction are among them
        self.memo: dict[Expr, LaneValue] = {}
        # If they are one side of a choice inside an expression: the statement's lanes, and which of those these are.
        self.within: tuple[Lanes, Integers] | None = None
        # Steps that run together stand for steps in turn: lane n comes `rank[n] * spacing` ticks after the first.
        self.rank: LaneIndex = 0
        self.spacing = 0
        self._delay: LaneIndex | None = None

    def __missing__(self, key: object) -> LaneValue:
        # A loop, since recursion through `dict` would use the C stack, which thousands of ancestors can overflow.
        heirs, ancestor = [self], self.parent
        while ancestor is not None and key not in ancestor:
            heirs.append(ancestor)
            ancestor = ancestor.parent
        if ancestor is None:
            raise KeyError(key)
        value = ancestor[key]
        for heir in reversed(heirs):
            value = heir[key] = heir.inherit(value)
        return value

    def inherit(self, value: LaneValue) -> LaneValue:
        """One of the parent's values, for these lanes."""
        return value.take(self.picks) if type(value) is np.ndarray else value

    def weight(self) -> float:
        """How many lanes of the whole run these stand for."""
        each = self[WEIGHT]
        return float(each.sum() if type(each) is np.ndarray else each * self.count)

    def where(self, condition: LaneTruth) -> Lanes | None:
        """The lanes in which `condition` holds, if any."""
        if type(condition) is not np.ndarray:
            return self if condition else None
        picks = condition.nonzero()[0]
        if len(picks) == self.count:
            return self
        return Lanes(self, picks) if len(picks) else None

    def branch(self, condition: LaneTruth) -> Lanes | None:
        """`where`, for a part of an expression."""
        part = self.where(condition)
        if part is not None and part is not self:
            whole, places = self.within or (self, np.arange(self.count))
            part.within = whole, np.atleast_1d(places[part.picks])
        return part

    def widen(self, steps: int) -> Lanes:
        """Each lane `steps` times over."""
        wide = Lanes(self, np.arange(self.count).repeat(steps))
        if steps > 1:
            wide.rank = np.arange(wide.count) - wide.picks * steps
        return wide

    def numbers(self) -> LaneIndex:
        """0, 1, 2... across the lanes."""
        return np.arange(self.count) if self.count > 1 else 0

    def spread(self, value: LaneValue) -> NDArray[Any]:
        """`value` as an array, even if all lanes share it."""
        return value if type(value) is np.ndarray else np.full(self.count, value)

    def delay(self) -> LaneIndex:
        """How long after the clock's reading each lane would have run, had the steps been taken in turn."""
        if self._delay is None:
            inherited: LaneIndex = 0 if self.parent is None else self.inherit(self.parent.delay())
            self._delay = inherited + self.rank * self.spacing if self.spacing else inherited
        return self._delay


# What the simulator compiles an expression and a statement to.
Getter = Callable[[Lanes], LaneValue]
Action = Callable[[Lanes], None]


def check_width(count: int, what: str, origin: Origin) -> None:
    """Refuse more lanes at once than memory should be asked to hold. Idle ones take room too."""
    if count > MOST_LANES:
        cause = f"`{origin.stage}` runs {count:,} {what} at once, past the simulator's limit of {MOST_LANES:,}."
        raise LimitError(cause, "Split by a smaller factor.", origin.location)


def anywhere(truth: LaneTruth) -> bool:
    return bool(truth.any() if type(truth) is np.ndarray else truth)


def at_lane(value: LaneValue, lane: int) -> LaneValue:
    """One lane's value, as a Python number."""
    return np.asarray(value[lane] if type(value) is np.ndarray else value).item()
