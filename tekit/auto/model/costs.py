"""What the cost model answers: a time, in parts that each name a limit and the statement responsible."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tekit.ir.stmt import Buffer, For, Stmt

Limit = Literal[
    "arithmetic",  # what the operations would take in full vectors
    "vector width",  # what they take beyond that, because lanes are idle
    "latency",  # each step of a reduction waits for the one before
    "register spills",
    "loads and stores",  # the instructions, even if all hit the nearest cache
    "strided access",  # a vector's lanes are moved one by one
    "L2 traffic",
    "L3 traffic",
    "memory traffic",
    "idle threads",
    "starting threads",
    "loop overhead",  # counters, tests and index arithmetic
]


@dataclass(frozen=True, slots=True, eq=False)
class Cost:
    """The time that one limit takes at one statement of the program, with the reason as a sentence."""

    limit: Limit
    seconds: float
    stmt: Stmt
    reason: str
    loop: For | None = None  # the loop that is responsible
    buffer: Buffer | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    """A predicted time. Its `costs` add up to it, and the largest comes first."""

    costs: tuple[Cost, ...]

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs)

    @property
    def by_limit(self) -> dict[Limit, float]:
        """The seconds under each limit, the largest first."""
        totals: dict[Limit, float] = defaultdict(float)
        for cost in self.costs:
            totals[cost.limit] += cost.seconds
        return dict(sorted(totals.items(), key=lambda total: -total[1]))

    def __repr__(self) -> str:
        total = self.seconds
        lines = [
            f"  {cost.seconds / total:4.0%}  {cost.limit}: {cost.reason}"
            for cost in self.costs
            if cost.seconds > total / 50
        ]
        return "\n".join([f"an estimate of {total * 1e3:.3g} ms", *lines])


def overlapped(sides: Sequence[Sequence[Cost]], sharpness: float) -> list[Cost]:
    """Costs that run side by side, scaled to add up to the time that they take together.

    That is a soft maximum, the p-norm: the slowest side decides, and one that is nearly as slow adds a little.
    """
    times = [sum(cost.seconds for cost in side) for side in sides]
    together = sum(time**sharpness for time in times) ** (1 / sharpness)
    return [
        replace(cost, seconds=cost.seconds * (time / together) ** (sharpness - 1))
        for side, time in zip(sides, times, strict=True)
        if time
        for cost in side
    ]
