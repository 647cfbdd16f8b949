"""One piece of advice, and the list of them that `tekit.advise` returns."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass

from tekit.dsl.axes import several
from tekit.dsl.schedule import Schedule
from tekit.dsl.steps import Step
from tekit.dsl.tensor import Tensor
from tekit.ir.expr import Var

_WIDTH = 80  # so that a notebook need not break words


@dataclass(frozen=True, slots=True, eq=False, kw_only=True, repr=False)
class Advice:
    """A change that lowers, and that the cost model predicts to be faster."""

    title: str  # the optimisation, under the field's name for it
    limit: str  # the bottleneck that it lifts, such as "latency" or "bank conflicts"
    reason: str  # the evidence for that limit
    line: int  # where it shows in the printed IR, counted from 1
    remedy: str
    removed: tuple[str, ...]  # the calls that it takes back or changes
    calls: tuple[str, ...]  # the calls that it makes
    before: float  # the model's seconds
    after: float
    _schedule: Schedule
    _args: tuple[Tensor | Var, ...]

    def apply(self) -> tuple[Schedule, list[Tensor | Var]]:
        """A new schedule that has taken this advice, and its arguments."""
        schedule = self._schedule.replay()
        return schedule, schedule.twin(self._args)

    @property
    def speedup(self) -> float:
        """How many times as fast the model expects the program to be."""
        return self.before / self.after if self.after else math.inf

    @property
    def rough_speedup(self) -> str:
        """`speedup` to two digits, which is more than is known of it."""
        return f"{float(f'{self.speedup:.2g}'):,g}"

    @property
    def prediction(self) -> str:
        """The speedup in words."""
        return "needed to run at all" if self.before == math.inf else f"estimated {self.rough_speedup} times as fast"

    def __repr__(self) -> str:
        sentences = f"Limit: {self.limit}, at line {self.line}: {self.reason}.", self.remedy
        lines = [line for sentence in sentences for line in textwrap.wrap(sentence, _WIDTH)]
        lines += [f"- {call}" for call in self.removed] + [f"+ {call}" for call in self.calls]
        return "\n    ".join([f"{self.title}: {self.prediction}", *lines])


class AdviceList(list[Advice]):
    """A list, best first, that prints as a page of advice."""

    def __repr__(self) -> str:
        pieces = [f"[{number}] {advice!r}" for number, advice in enumerate(self)]
        return "\n\n".join(pieces) or "No advice: none of the changes that were tried would help, by the model."


def spelt(step: Step) -> str:
    """A call with its results, all under the names that the IR has for them."""
    made = [] if step.result is None else several(step.result)
    return f"{', '.join(each.name for each in made)} = {step!r}" if made else repr(step)
