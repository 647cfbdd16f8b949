"""An exercise: a problem at a few shapes, what the student writes for it, and the goals."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tekit.backends.oracle.rounding import Value
from tekit.backends.oracle.trial import Trial, make_trial
from tekit.backends.sim import Model
from tekit.backends.sizes import value_of
from tekit.backends.verify import MismatchError, compare, verify
from tekit.course import attempts
from tekit.course.attempts import AnswerError, Attempt, is_result
from tekit.course.goals import Goal
from tekit.course.verdicts import Finding, Verdict
from tekit.dsl.axes import several
from tekit.errors import ArgumentError, Location, TekitError

Shape = tuple[Any, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Exercise:
    """Grades answers: on their results at each of `shapes`, on telling inputs, and then on `goals`.

    `problem(*shape)` returns tensors: the placeholders, any stages between, and the results. Its definition is the
    truth, whatever an answer does to it. If it returns only placeholders, `reference(*arrays)` gives the results.
    """

    title: str
    problem: Callable[..., Sequence[Any]]
    _: KW_ONLY
    shapes: Sequence[Any] = ((),)
    hidden: Sequence[Any] = ()  # more shapes, which only `require` tries
    goals: Sequence[Goal] = ()
    writes: attempts.Writes = attempts.schedule  # or definition, intrinsic(...), pass_over(...), or your own
    hint: str = ""  # for wrong results
    target: Any = "cpu"
    reference: Callable[..., Any] | None = None
    inputs: Callable[..., Mapping[str, Any]] | None = None  # inputs(rng, *shape): arrays by name, for special values
    model: Model | None = None  # the cache, warp and banks that the trace counts with

    def __post_init__(self) -> None:
        if not callable(self.problem) or not len(self.shapes):
            raise ArgumentError(
                "an exercise needs a function that makes its tensors, and a shape to call it with.",
                'Write Exercise("Title", matmul, shapes=[(32, 32, 32)]).',
            )

    def check(self, answer: Callable[..., Any]) -> Verdict:
        """The verdict on an answer. Whatever the answer raises becomes a part of it."""
        return self._grade(answer, self.shapes)

    def require(self, answer: Callable[..., Any], shapes: Sequence[Any] = ()) -> None:
        """Raise AssertionError unless the answer passes, at the hidden shapes and at `shapes` too."""
        __tracebackhide__ = True
        if not (verdict := self._grade(answer, [*self.shapes, *self.hidden, *shapes])):
            raise AssertionError(repr(verdict))

    def attempt(self, answer: Callable[..., Any], shape: Any = None) -> Attempt:
        """The answer at the first shape, or at `shape`, ungraded: look at its `program` or its `trace`."""
        shape = _as_shape(self.shapes[0] if shape is None else shape)
        if not callable(answer):
            raise AnswerError(f"the answer is {answer!r:.60}.", "Pass your function itself, without calling it.")
        made, args, *passes = self.writes(answer, *self.problem(*shape))
        return Attempt(shape, made, list(args), passes[0] if passes else (), self.target, self.model)

    def explore(self, answer: Callable[..., Any], shape: Any = None) -> Any:
        """The explorer, on an answer."""
        from tekit.viz.explorer import explore

        attempt = self.attempt(answer, shape)
        return explore(attempt.schedule, attempt.args, target=self.target, passes=attempt.passes)

    def __repr__(self) -> str:
        shape = _as_shape(self.shapes[0])
        goals = [f"  {goal.wording(shape)}" for goal in self.goals]
        return "\n".join([f"Exercise: {self.title}", f"  right results{self._at(shape)}", *goals])

    def _grade(self, answer: Callable[..., Any], shapes: Sequence[Any]) -> Verdict:
        tried: list[Attempt] = []
        for shape in map(_as_shape, shapes):
            truth = self._truth(shape)  # outside the `try`: a fault here is the author's
            try:
                tried.append(self.attempt(answer, shape))
                self._compare(tried[-1], *truth)
            except Exception as error:
                text = f"{'wrong results' if isinstance(error, MismatchError) else 'it fails'}{self._at(shape)}"
                return Verdict(self.title, (Finding(False, f"{text}:\n{_explained(error)}", self.hint),))
        right = Finding(True, f"right results{f' at {len(tried)} shapes' * (len(tried) > 1)}")
        return Verdict(self.title, (right, *[self._judge(goal, tried) for goal in self.goals]))

    def _judge(self, goal: Goal, tried: Sequence[Attempt]) -> Finding:
        findings = []
        for attempt in tried if goal.holds_at_any_shape else tried[:1]:
            try:
                findings.append(goal.judge(attempt))
            except Exception as error:  # such as a count of a buffer that this answer does not have
                findings.append(Finding(False, f"{goal.wording(attempt.shape)}\n{_explained(error)}", goal.hint))
            if not findings[-1].met:
                return Finding(False, findings[-1].text + self._at(attempt.shape) * (len(findings) > 1), goal.hint)
        return findings[0]

    def _truth(self, shape: Shape) -> tuple[Trial, list[Any], list[Value]]:
        """A trial, its inputs in order, and the results, from tensors that no answer ever sees."""
        args = attempts.arguments(self.problem(*shape))
        trial = make_trial(args, self.inputs(np.random.default_rng(0), *shape) if self.inputs else None)
        given = trial.arguments([arg for arg in args if not is_result(arg)])
        if self.reference:
            made = self.reference(*[np.copy(each) for each in given])
            return trial, given, [_roughly(each) for each in (made if isinstance(made, tuple) else [made])]
        if not trial.expected:
            raise ArgumentError("this problem computes nothing.", "Return its results too, or give reference=.")
        return trial, given, [trial.expected[arg] for arg in args if is_result(arg)]

    def _compare(self, attempt: Attempt, trial: Trial, given: list[Any], wanted: list[Value]) -> None:
        results = [arg for arg in attempt.args if is_result(arg)]
        values = list(zip([arg for arg in attempt.args if not is_result(arg)], given, strict=True))
        named = {var.name: size for var, size in trial.sizes.items()}
        free = [var for arg in attempt.args for side in getattr(arg, "shape", [arg]) for var in side.free]
        sizes = {var: named[var.name] for var in free}
        if len(results) != len(wanted):
            raise AnswerError(f"it gives {len(results)} results, and the exercise asks for {len(wanted)}.")
        for tensor, value in zip(results, wanted, strict=True):
            found = f"{tensor.dtype}{[value_of(side, sizes) for side in tensor.shape]}"
            if found != (needed := f"{value.data.dtype}{list(value.data.shape)}"):
                raise AnswerError(f"`{tensor.name}` is {found}, and should be {needed}.")
        attempt.inputs = {arg: value for arg, value in values if arg not in sizes}
        attempt.program  # noqa: B018  (a refused schedule explains itself best)
        for stage in attempt.schedule.stages:
            for mark in stage.marks.values():
                if mark.kind == "tensorized" and not hasattr(self.target, "compile_program"):
                    verify(mark.target, self.target, passes=attempt.passes)
        # A race may give the right results by luck, so it is looked for first.
        if not hasattr(self.target, "compile_program") and attempt.trace.faults:
            raise AnswerError(str(attempt.trace.faults[0]))
        compare(attempt.function, Trial(attempt.inputs, sizes, dict(zip(results, wanted, strict=True))))

    def _at(self, shape: Shape) -> str:
        named = inspect.signature(self.problem).bind(*shape).arguments
        return f" with {', '.join(f'{name} = {value}' for name, value in named.items())}" if named else ""


def _as_shape(shape: Any) -> Shape:
    return tuple(several(shape))


def _roughly(result: Any) -> Value:
    """NumPy may round in another order, so floats are allowed 64 units in the last place of a typical element."""
    data = np.asarray(result)
    if data.dtype.kind != "f" or not data.size:
        return Value(data)
    size = np.nan_to_num(np.abs(data.astype(np.float64)), posinf=0.0)
    if data.dtype.itemsize < 4 and (size == np.round(size)).all():
        return Value(data)
    return Value(data, np.maximum(size, np.median(size)) * min(64 * float(np.finfo(data.dtype).eps), 0.01))


def _explained(error: Exception) -> str:
    if isinstance(error, MismatchError):
        return re.sub(r" \(rounding allows .*?\)", "", error.cause).replace("its definition gives", "it should be")
    if isinstance(error, TekitError):
        return str(error)
    frames = [Location(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
    own = [f"\n  {each}" for each in frames if Path(__file__).parents[1] not in Path(each.file).parents]
    return f"{type(error).__name__}: {error}{''.join(own[-1:])}"
