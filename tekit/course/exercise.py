"""An exercise: a problem at a few shapes, what the student writes for it, and the goals."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tekit.auto.advice.grading import without_advice
from tekit.backends.build import is_back_end
from tekit.backends.oracle.trial import GivenInputs
from tekit.backends.sim import Model
from tekit.backends.verify import MismatchError
from tekit.course import attempts
from tekit.course.attempts import Answer, AnswerError, Argument, Attempt, Shape
from tekit.course.goals import Goal
from tekit.course.hints import Hint, choose_hint
from tekit.course.results import Case, Reference, check_results, make_cases
from tekit.course.verdicts import Finding, Verdict
from tekit.dsl.axes import several
from tekit.errors import ArgumentError, Location, TekitError
from tekit.runtime.externs import Registered, register_func
from tekit.viz.markup import LIBRARIES

if TYPE_CHECKING:
    from tekit.backends.npu import Environment
    from tekit.viz.explorer import Explorer


@dataclass(frozen=True, eq=False, repr=False)
class Exercise:
    """Grades answers: on their results at each of `shapes`, on `verify`'s inputs, and then on `goals`.

    `problem(*shape)` returns tensors: the placeholders, any stages between, and the results. Its definition is the
    truth, whatever an answer does to it. If it returns only placeholders, `reference(*arrays)` gives the results.
    """

    title: str
    problem: Callable[..., Sequence[Argument]]
    _: KW_ONLY
    shapes: Sequence[object] = ((),)
    hidden: Sequence[object] = ()  # more shapes, which only `require` and `tekit mark` try
    goals: Sequence[Goal] = ()
    writes: attempts.Writes = attempts.schedule  # or definition, intrinsic(...), pass_over(...), or your own
    hint: Hint = ""  # for wrong results
    target: str | Environment = "cpu"
    reference: Reference | None = None
    inputs: Callable[..., GivenInputs] | None = None  # inputs(rng, *shape): arrays by name, for special values
    model: Model | None = None  # the cache, warp and banks that the trace counts with
    calls: Mapping[str, Registered] = field(default_factory=dict)  # the Python functions that a program may call

    def __post_init__(self) -> None:
        if not callable(self.problem) or not len(self.shapes):
            raise ArgumentError(
                "an exercise needs a function that makes its tensors, and a shape to call it with.",
                'Write Exercise("Title", matmul, shapes=[(32, 32, 32)]).',
            )

    def check(self, answer: Answer) -> Verdict:
        """The verdict on an answer. Whatever the answer raises becomes a part of it."""
        return self.grade(partial(self.attempt, answer), self.shapes)

    def require(self, answer: Answer, shapes: Sequence[object] = ()) -> None:
        """Raise AssertionError unless the answer passes, at the hidden shapes and at `shapes` too."""
        __tracebackhide__ = True
        if not (verdict := self.grade(partial(self.attempt, answer), [*self.shapes, *self.hidden, *shapes])):
            raise AssertionError(repr(verdict))

    def attempt(self, answer: Answer, shape: object = None) -> Attempt:
        """The answer at the first shape, or at `shape`, ungraded: look at its `program` or its `trace`."""
        shape = as_shape(self.shapes[0] if shape is None else shape)
        if not callable(answer):
            raise AnswerError(f"the answer is {answer!r:.60}.", "Pass your function itself, without calling it.")
        with without_advice():
            made, args, *passes = self.writes(answer, *self.problem(*shape))
        return Attempt(shape, made, list(args), passes[0] if passes else (), self.target, self.model)

    def explore(self, answer: Answer, shape: object = None) -> Explorer:
        """The explorer on an answer, with the inputs and the model that it is graded with, and no advice."""
        from tekit.viz.explorer import explore

        attempt = self.attempt(answer, shape)
        inputs = self._inputs(attempt.shape)
        return explore(
            attempt.schedule,
            attempt.args,
            target=self.target,
            passes=attempt.passes,
            inputs=inputs,
            model=self.model,
            advice=False,
        )

    def __repr__(self) -> str:
        shape = as_shape(self.shapes[0])
        goals = [f"  {goal.wording(shape)}" for goal in self.goals]
        return "\n".join([f"Exercise: {self.title}", f"  right results{self._at(shape)}", *goals])

    def grade(self, attempt_at: Callable[[Shape], Attempt], shapes: Sequence[object], seed: int = 0) -> Verdict:
        """The verdict on the attempts that a function gives for these shapes. A `seed` adds a test at each."""
        tried: list[Attempt] = []
        for shape in map(as_shape, shapes):
            cases = self.cases(shape, seed)  # outside the `try`: a fault here is the author's
            attempt = None
            try:
                attempt = attempt_at(shape)
                self.check_results(attempt, cases)
            except Exception as error:
                what = "wrong results" if isinstance(error, MismatchError) else "it fails"
                text = f"{what}{self._at(shape)}:\n{explained(error)}"
                return Verdict(self.title, (Finding(False, text, choose_hint(self.hint, attempt)),))
            tried.append(attempt)
        right = Finding(True, f"right results at {len(tried)} shapes" if len(tried) > 1 else "right results")
        return Verdict(self.title, (right, *[self._check_goal(goal, tried) for goal in self.goals]))

    def check_results(self, attempt: Attempt, cases: Sequence[Case]) -> None:
        """Raise an error that says what is wrong with an attempt's results, or with how it gets them."""
        if not is_back_end(self.target):  # an accelerator refuses whatever is not one of its instructions
            self._check_calls(attempt)
        check_results(attempt, cases)

    def _check_calls(self, attempt: Attempt) -> None:
        """No count sees the work that Python does, so only the exercise's own functions may do any."""
        for name in attempt.calls():
            if name not in self.calls:
                allowed = f", or with {', '.join(f'`{each}`' for each in self.calls)}" if self.calls else ""
                raise AnswerError(
                    f"it calls the Python function `{name}`, which this exercise does not allow.",
                    f"Do the work in the program itself{allowed}.",
                )
            register_func(name, self.calls[name])  # an answer may have given the name to a function of its own

    def cases(self, shape: Shape, seed: int = 0) -> list[Case]:
        """The tests at one shape, from a copy of the problem that no answer ever sees."""
        args = attempts.arguments(self.problem(*shape))
        cases = list(make_cases(args, self._inputs(shape), self.reference, 0))
        if seed:
            cases.append(next(make_cases(args, self._inputs(shape, seed), self.reference, seed)))
        return cases

    def _inputs(self, shape: Shape, seed: int = 0) -> GivenInputs | None:
        return self.inputs(np.random.default_rng(seed), *shape) if self.inputs else None

    def _check_goal(self, goal: Goal, tried: Sequence[Attempt]) -> Finding:
        """The finding at the first shape, unless the goal is met there and missed at another."""
        first = _finding(goal, tried[0])
        if first.met and goal.holds_at_any_shape:
            for attempt in tried[1:]:
                finding = _finding(goal, attempt)
                if not finding.met:
                    return replace(finding, text=finding.text + self._at(attempt.shape))
        return first

    def _at(self, shape: Shape) -> str:
        named = inspect.signature(self.problem).bind(*shape).arguments
        return f" with {', '.join(f'{name} = {value}' for name, value in named.items())}" if named else ""


def _finding(goal: Goal, attempt: Attempt) -> Finding:
    try:
        finding = goal.check(attempt)
    except Exception as error:  # such as a count of a buffer that this answer does not have
        finding = Finding(False, f"{goal.wording(attempt.shape)}\n{explained(error)}")
    return replace(finding, hint="" if finding.met else choose_hint(goal.hint, attempt))


def as_shape(shape: object) -> Shape:
    """A shape of one number may be written without its tuple."""
    return tuple(several(shape))


def explained(error: BaseException) -> str:
    """An error as a student should see it, with their own line."""
    if isinstance(error, MismatchError):
        return re.sub(r" \(rounding allows .*?\)", "", error.cause).replace("its definition gives", "it should be")
    if isinstance(error, TekitError):
        return str(error)
    frames = [Location(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
    package = Path(__file__).parents[1]
    outside = [frame for frame in frames if package not in Path(frame.file).parents]
    students_frames = [frame for frame in outside if not frame.file.startswith(LIBRARIES)]
    where = f"\n  {students_frames[-1]}" if students_frames else ""
    return f"{type(error).__name__}: {error}{where}"
