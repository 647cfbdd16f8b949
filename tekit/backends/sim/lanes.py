"""Lanes: the threads, blocks and loop steps that run a statement together, as the entries of NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tekit.errors import LimitError
from tekit.ir.expr import Expr
from tekit.ir.stmt import Origin

MOST_LANES = 1 << 23

# Beside its variables, each lane knows these. Outside a kernel the first three are -1.
LAUNCH, BLOCK, THREAD = "launch", "block", "thread"
SLOT = "slot"  # its block's place among those that are running now
WEIGHT = "weight"  # how many lanes of the whole run it stands for, when only a sample runs


class Lanes(dict[Any, Any]):
    """Maps each variable to an array with an entry for each lane, or to one number that they all share.

    A loop widens its lanes and a condition narrows them. The new lanes fetch variables from the old on first use.
    """

    __slots__ = ("count", "folding", "in_statement", "memo", "parent", "picks", "rank", "shift", "spacing")

    def __init__(self, parent: Lanes | None = None, picks: Any = 0) -> None:
        self.parent = parent
        self.count: int = np.size(picks)
        self.picks = picks if self.count > 1 else np.ravel(picks)[0]  # for each lane, its parent's
        self.folding: bool = parent is not None and parent.folding  # several steps of a reduction are among them
        self.memo: dict[Expr, Any] = {}
        self.in_statement = False  # they are one side of a choice inside an expression
        # Steps that run together stand for steps in turn: lane n comes `rank[n] * spacing` ticks after the first.
        self.rank: Any = 0
        self.spacing = 0
        self.shift: Any = None

    def __missing__(self, key: Any) -> Any:
        if self.parent is None:
            raise KeyError(key)
        value = self[key] = self.inherit(self.parent[key])
        return value

    def inherit(self, value: Any) -> Any:
        """One of the parent's values, for these lanes."""
        return value.take(self.picks) if type(value) is np.ndarray else value

    def recall(self, node: Expr) -> Any:
        """The value that `node` has already been given in this statement, or None."""
        value = self.memo.get(node)
        if value is None and self.parent is not None and self.in_statement:
            value = self.inherit(self.parent.recall(node))
        return value

    def where(self, condition: Any) -> Lanes | None:
        """The lanes in which `condition` holds, if any."""
        if type(condition) is not np.ndarray:
            return self if condition else None
        picks = condition.nonzero()[0]
        return self if len(picks) == self.count else Lanes(self, picks) if len(picks) else None

    def widen(self, steps: int) -> Lanes:
        """Each lane `steps` times over."""
        wide = Lanes(self, np.arange(self.count).repeat(steps))
        if steps > 1:
            wide.rank = np.arange(wide.count) - wide.picks * steps
        return wide

    def numbers(self) -> Any:
        """0, 1, 2... across the lanes."""
        return np.arange(self.count) if self.count > 1 else 0

    def spread(self, value: Any) -> Any:
        """`value` as an array, even if all lanes share it."""
        return value if type(value) is np.ndarray else np.full(self.count, value)

    def delay(self) -> Any:
        """How long after the clock's reading each lane would have run, had the steps been taken in turn."""
        if self.shift is None:
            inherited = 0 if self.parent is None else self.inherit(self.parent.delay())
            self.shift = inherited + self.rank * self.spacing if self.spacing else inherited
        return self.shift


def check_width(count: int, what: str, origin: Origin) -> None:
    """Refuse more lanes at once than memory should be asked to hold. Idle ones take room too."""
    if count > MOST_LANES:
        cause = f"`{origin.stage}` runs {count:,} {what} at once, past the simulator's limit of {MOST_LANES:,}."
        raise LimitError(cause, "Split by a smaller factor.", origin.location)


def anywhere(truth: Any) -> bool:
    return bool(truth.any() if type(truth) is np.ndarray else truth)


def at_lane(value: Any, lane: int) -> Any:
    """One lane's value, as a Python number."""
    return np.asarray(value[lane] if type(value) is np.ndarray else value).item()
