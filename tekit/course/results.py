"""Whether an answer's results are right: on each of `verify`'s kinds of input, against the exercise's own copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tekit.backends.build import is_back_end
from tekit.backends.inputs.kinds import InputKind
from tekit.backends.inputs.sizes import Data, shape_of
from tekit.backends.oracle.approximation import Approximation, finite_size, total, unbounded
from tekit.backends.oracle.stages import evaluate_tensors
from tekit.backends.oracle.trial import GivenInputs, Trial, make_trials
from tekit.backends.verify import compare, intrinsics_of, verify
from tekit.course.attempts import AnswerError, Argument, Attempt, inputs_among, results_among
from tekit.dsl.extern import ExternOp
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError
from tekit.ir.expr import Var
from tekit.runtime.sizes import Sizes

Reference = Callable[..., ArrayLike | tuple[ArrayLike, ...]]


@dataclass(frozen=True, slots=True)
class Case:
    """One test of an exercise. It holds no tensor, so no answer can change it."""

    kind: InputKind
    inputs: list[Data]
    sizes: dict[str, float]
    results: list[Approximation] | None  # None where equal formulas may differ, so the answer's own is the standard


def make_cases(
    args: Sequence[Argument], given: GivenInputs | None, reference: Reference | None, seed: int
) -> Iterator[Case]:
    """The tests of a problem with these arguments."""
    if reference is None and not results_among(args):
        raise ArgumentError("this problem computes nothing.", "Return its results too, or give reference=.")
    for trial in make_trials(args, given, seed=seed):
        inputs = [trial.inputs[tensor] for tensor in inputs_among(args)]
        if trial.kind == InputKind.EXTREMES and any(array.dtype.kind == "f" for array in inputs):
            results = None  # `(a + b) / 2` overflows where `a / 2 + b / 2` does not, and both are right answers
        elif reference is None:
            results = [trial.expected[tensor] for tensor in results_among(args)]
        else:
            results = _from_reference(reference, trial.arguments([arg for arg in args if arg not in trial.expected]))
        yield Case(trial.kind, inputs, {var.name: size for var, size in trial.sizes.items()}, results)


def _from_reference(reference: Reference, arguments: Sequence[Data | float]) -> list[Approximation]:
    with np.errstate(all="ignore"):
        made = reference(*arguments)
    return [_with_tolerance(np.asarray(each)) for each in (made if isinstance(made, tuple) else [made])]


def _with_tolerance(data: Data) -> Approximation:
    """NumPy may round in another order, so floats are allowed 64 units in the last place of a typical element."""
    if data.dtype.kind != "f" or not data.size:
        return Approximation(data)
    size = finite_size(data)
    if data.dtype == np.float16 and (size == np.round(size)).all():
        return Approximation(data)
    relative = min(64 * float(np.finfo(data.dtype).eps), 0.01)
    return Approximation(data, np.maximum(size, np.median(size)) * relative)


def check_results(attempt: Attempt, cases: Sequence[Case]) -> None:
    """Raise an error that says what is wrong with the attempt's results, if anything is."""
    first, *further = cases
    assert first.results is not None
    results = results_among(attempt.args)
    _check_shapes(results, first.results, _sizes(attempt, first))
    attempt.inputs = _inputs(attempt, first)
    attempt.program  # noqa: B018  (lower it first, since a refused schedule explains itself best)
    if not is_back_end(attempt.target):
        for intrinsic in intrinsics_of(attempt.schedule) if attempt.has_schedule else ():
            if not intrinsic.is_warp_wide:  # that kind runs only with others, in a schedule
                verify(intrinsic, attempt.target, passes=attempt.passes)
        # A race may give the right results by luck, so it is looked for first.
        if attempt.trace.faults:
            raise AnswerError(str(attempt.trace.faults[0]))
        if misfit := attempt.trace.misfit:
            raise misfit
    _run(attempt, first, first.results)
    is_defined = attempt.has_schedule and not any(isinstance(stage.op, ExternOp) for stage in attempt.schedule.stages)
    for case in further:
        if case.results is None and not is_defined:
            continue  # there is no definition to compare this answer with
        if attempt.has_schedule:
            own = evaluate_tensors(results, _inputs(attempt, case), _sizes(attempt, case))
        else:
            own = list(map(_by_unknown_formula, case.results or ()))
        _run(attempt, case, own if case.results is None else list(map(_widened, case.results, own)))


def _by_unknown_formula(expected: Approximation) -> Approximation:
    """A bare program may lose half the digits of its largest element: in Winograd's, that sets every error."""
    data = expected.data
    if data.dtype.kind != "f":
        return expected
    loss = np.sqrt(float(np.finfo(data.dtype).eps)) * finite_size(data).max(initial=0)
    return Approximation(data, total([expected.error, np.full(data.shape, loss)]))


def _widened(expected: Approximation, own: Approximation) -> Approximation:
    """An answer may be another formula, which rounds in its own way, and may be finite where the problem's is not."""
    undefined = unbounded(~np.isfinite(expected.data))
    return Approximation(expected.data, total([expected.error, own.error, own.error, undefined]))


def _run(attempt: Attempt, case: Case, expected: Sequence[Approximation]) -> None:
    by_tensor = dict(zip(results_among(attempt.args), expected, strict=True))
    compare(attempt.function, Trial(_inputs(attempt, case), _sizes(attempt, case), by_tensor, case.kind))


def _inputs(attempt: Attempt, case: Case) -> dict[Tensor, Data]:
    return dict(zip(inputs_among(attempt.args), case.inputs, strict=True))


def _sizes(attempt: Attempt, case: Case) -> Sizes:
    variables = [arg for arg in attempt.args if isinstance(arg, Var)]
    variables += [var for arg in attempt.args if isinstance(arg, Tensor) for side in arg.shape for var in side.free]
    return {var: case.sizes[var.name] for var in variables}


def _check_shapes(results: Sequence[Tensor], expected: Sequence[Approximation], sizes: Sizes) -> None:
    if len(results) != len(expected):
        raise AnswerError(f"it gives {len(results)} results, and the exercise asks for {len(expected)}.")
    for tensor, value in zip(results, expected, strict=True):
        found = f"{tensor.dtype}{list(shape_of(tensor, sizes))}"
        needed = f"{value.data.dtype}{list(value.data.shape)}"
        if found != needed:
            raise AnswerError(f"`{tensor.name}` is {found}, and should be {needed}.")
