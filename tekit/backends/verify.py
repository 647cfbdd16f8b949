"""`tekit.verify`: run a schedule, and compare its results with what the unscheduled definition gives."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tekit.backends.build import build
from tekit.backends.inputs.kinds import InputKind
from tekit.backends.inputs.sizes import Data, placeholders
from tekit.backends.oracle.approximation import Approximation, gap, too_loose
from tekit.backends.oracle.trial import GivenInputs, GivenSizes, Trial, make_trials
from tekit.dsl.extern import ExternOp
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor, upstream
from tekit.errors import ArgumentError, TargetError, TekitError
from tekit.ir.depth import recursive
from tekit.ir.expr import Var
from tekit.ir.stmt import Intrinsic, Program
from tekit.ir.visit import walk
from tekit.lowering.tensorize.trials import trial_schedules
from tekit.passes.lower import lowering_passes
from tekit.passes.manager import Pass
from tekit.runtime.function import Function

_FIRST_KINDS = (InputKind.SMALL, InputKind.GIVEN)


class MismatchError(TekitError):
    """A program's result is not its definition's. `found` and `expected` are the whole arrays."""

    tensor: Tensor
    element: tuple[int, ...]  # the first that is wrong
    found: Data
    expected: Data
    inputs: dict[Tensor, Data]  # on which it went wrong
    kind: InputKind


@dataclass(frozen=True, slots=True)
class Agreement:
    """How one output agreed with its definition."""

    name: str
    elements: int
    difference: float  # the largest
    tolerance: float  # the largest allowed; 0 when the arithmetic is exact
    loose: int  # elements that are not in those two figures, since rounding or a tie could make them nearly anything

    def __str__(self) -> str:
        tested = self.elements - self.loose
        text = f"{self.name}: {tested:,} {'element agrees' if tested == 1 else 'elements agree'}"
        text += f" within {self.difference:.2g}" if self.difference else " exactly"
        if self.tolerance:
            text += f" (rounding allows {self.tolerance:.2g})"
        if self.loose:
            text += f"; rounding or ties leave {self.loose:,} more hardly tested"
        return text


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    """What `verify` compared, all of which agreed. `outputs` and `sizes` are those of the first kind of input."""

    target: str
    outputs: tuple[Agreement, ...]
    sizes: tuple[tuple[str, float], ...]
    kinds: tuple[InputKind, ...]
    intrinsics: tuple[str, ...] = ()  # those that were also run alone

    @property
    def exact(self) -> bool:
        """Whether, on the first kind of input, every element had to match to the last bit."""
        return not any(output.tolerance or output.loose for output in self.outputs)

    def _heading(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes)
        return f"Matches its definition on {self.target}{f', with {sizes}' if sizes else ''}."

    def _lines(self) -> list[str]:
        first, *further = self.kinds
        lines = [str(output) for output in self.outputs]
        if further:
            lines.append(f"That was on {first}. Within rounding, it also agrees on {_listed(further)}.")
        return lines + [f"{name}: computes what it declares" for name in self.intrinsics]

    def __repr__(self) -> str:
        return "\n  ".join([self._heading(), *self._lines()])

    def _repr_html_(self) -> str:
        lines = "".join(f"<br>{html.escape(line)}" for line in self._lines())
        style = "border-left: 4px solid var(--jp-success-color1, green); padding: 2px 10px"
        return f'<div style="{style}"><b>{html.escape(self._heading())}</b>{lines}</div>'


@recursive
def verify(
    schedule: Schedule | Program | Function | TensorIntrin,
    args: Iterable[Tensor | Var] | Any = None,
    target: Any = None,
    *,
    inputs: GivenInputs | None = None,
    sizes: GivenSizes | None = None,
    constants: Mapping[Tensor, ArrayLike] | None = None,
    passes: Sequence[Pass] = (),
    seed: int = 0,
) -> Report:
    """Build a schedule for `target` (the CPU by default), run it, and compare each output with its definition.

        tekit.verify(s, [A, B, C])

    A difference that rounding cannot explain raises a `MismatchError`. A built function or a lowered program may
    stand in for the schedule and its arguments. It runs on small whole numbers, fractions, the types' extremes and
    values around the definition's constants, and symbolic sizes are unequal primes. `inputs={A: array}` and
    `sizes={n: 100}` fix some. `constants` and `passes` are `build`'s.
    Each tensor intrinsic of the schedule is also run against its declaration, as `verify(intrinsic)` does alone.
    """
    if isinstance(schedule, TensorIntrin):
        if inputs or sizes or constants or (args is not None and target is not None):
            raise ArgumentError("an intrinsic is tried on windows of tekit's choosing.", "Give it just a target.")
        return _verify_intrinsic(schedule, args or target or _default_target(schedule), passes, seed)
    if isinstance(schedule, Function):
        if passes or (target is not None and str(target) != str(schedule.target)):
            raise ArgumentError("a built function already has its target and passes.", "Verify the schedule instead.")
        function = schedule
    else:
        function = build(schedule, args, target, constants=constants, passes=passes)
    # First, because a faulty intrinsic is easier to understand alone.
    intrinsics = intrinsics_of(schedule) if isinstance(schedule, Schedule) else []
    for intrinsic in [each for each in intrinsics if not each.is_warp_wide]:
        _verify_intrinsic(intrinsic, function.target, passes, seed)
    params, fixed = parameters(function), dict(constants or {})
    if function.constants:
        _check_constants_are_given(params, fixed)
    params += [tensor for tensor in fixed if tensor not in set(params)]
    trials = make_trials(params, {**(inputs or {}), **fixed}, sizes, seed, function.program.requirements)
    return replace(compare_all(function, trials), intrinsics=tuple(intrinsic.name for intrinsic in intrinsics))


def intrinsics_of(schedule: Schedule) -> list[TensorIntrin]:
    """Those that a schedule tensorizes with, each once."""
    annotations = [annotation for stage in schedule.stages for annotation in stage.annotations.values()]
    return list(dict.fromkeys(annotation.intrinsic for annotation in annotations if annotation.intrinsic))


def _default_target(intrinsic: TensorIntrin) -> str:
    """An instruction's loops are written from its declaration, so only a processor that has it can find fault."""
    if intrinsic.form is None:
        return "sim"
    from tekit.backends.cpu import host

    if missing := [feature for feature in intrinsic.form.features if feature not in host().features]:
        raise TargetError(
            f"this processor cannot run `{intrinsic.name}`, as it lacks {' and '.join(missing)}.",
            'Verify it on one that has. `verify(intrinsic, "sim")` tries only the plain loops that stand in for it.',
        )
    return "cpu"


def _verify_intrinsic(intrinsic: TensorIntrin, target: Any, passes: Sequence[Pass], seed: int) -> Report:
    if intrinsic.is_warp_wide:
        raise ArgumentError(
            f"`{intrinsic.name}` works on fragments, which only other intrinsics can fill and read.",
            "Verify a schedule that uses it.",
        )
    reports = []
    for schedule, args in trial_schedules(intrinsic):
        # These schedules bind no threads, so the simulator stands in for a GPU.
        function = build(schedule, args, "sim" if str(target) == "opencl" else target, passes=passes)
        try:
            reports.append(compare_all(function, make_trials(args, seed=seed)))
        except MismatchError as error:
            after_passes = ", after your passes," if passes else ""
            claim = f"the intrinsic `{intrinsic.name}`{after_passes} does not compute what it declares"
            error.cause = f"{claim}. On a few tiles, {error.cause}"
            if passes:
                error.remedy = "Verify the intrinsic without the passes, to see which of them is at fault."
            elif error.kind in _FIRST_KINDS:
                error.remedy = "Check that it uses its buffers' strides and offsets, and resets the result."
            else:
                error.remedy = "It is right on small numbers, so check the types that it computes in, and its limits."
            raise
    outputs = tuple(output for report in reports for output in report.outputs)
    return replace(reports[0], outputs=outputs, sizes=(), intrinsics=(intrinsic.name,))


def parameters(function: Function) -> list[Tensor | Var]:
    """The tensors and scalars that a built function is called with."""
    program = function.program
    found: list[Tensor | Var] = []
    for param in program.params[: len(program.params) - len(function.constants)]:
        if isinstance(param, Var):
            found.append(param)
        elif param.tensor is None:
            raise ArgumentError(f"`{program.name}` was not made from tensors, so it has no definition to compare with.")
        else:
            found.append(param.tensor)
    return found


def _check_constants_are_given(params: Sequence[Tensor | Var], constants: Iterable[Tensor]) -> None:
    tensors = [param for param in params if isinstance(param, Tensor)]
    known = {*tensors, *constants}
    for source in placeholders(upstream(tensor.op for tensor in tensors)):
        if source not in known:
            raise ArgumentError(
                f"this function was built with `{source.name}` as a constant.", "Give `verify` the same constants=."
            )


def compare_all(function: Function, trials: Iterable[Trial]) -> Report:
    """Run `function` on each trial. The report has the figures of the first."""
    reports = [compare(function, trial) for trial in trials]
    return replace(reports[0], kinds=tuple(dict.fromkeys(kind for report in reports for kind in report.kinds)))


@recursive
def compare(function: Function, trial: Trial) -> Report:
    """Run `function` on a trial, and check its outputs, and that it leaves its inputs alone."""
    params = parameters(function)
    arguments = trial.arguments(params)
    function(*arguments)
    outputs = []
    for param, found in zip(params, arguments, strict=True):
        if isinstance(param, Var):
            continue
        if param in trial.expected:
            outputs.append(_compare(function, trial, param, np.asarray(found), trial.expected[param]))
        else:
            _compare(function, trial, param, np.asarray(found), Approximation(trial.inputs[param]))
    sizes = tuple((var.name, value) for var, value in trial.sizes.items())
    return Report(str(function.target), tuple(outputs), sizes, (trial.kind,))


def _compare(function: Function, trial: Trial, tensor: Tensor, found: Data, expected: Approximation) -> Agreement:
    if expected.error is None and found.tobytes() == expected.data.tobytes():
        return Agreement(tensor.name, found.size, 0.0, 0.0, 0)
    with np.errstate(all="ignore"):
        difference = gap(found, expected.data)
    allowed = np.broadcast_to(0.0 if expected.error is None else expected.error, found.shape)
    wrong = difference > allowed
    if wrong.any():
        raise _mismatch(function, trial, tensor, found, Approximation(expected.data, allowed), wrong)
    tested = np.broadcast_to(~too_loose(expected), found.shape)
    largest_difference = float(difference.max(where=tested, initial=0.0))
    largest_allowed = float(allowed.max(where=tested, initial=0.0))
    return Agreement(tensor.name, found.size, largest_difference, largest_allowed, int(found.size - tested.sum()))


def _mismatch(
    function: Function, trial: Trial, tensor: Tensor, found: Data, expected: Approximation, wrong: Data
) -> MismatchError:
    at = tuple(map(int, np.unravel_index(wrong.argmax(), found.shape)))
    element = f"{tensor.name}[{', '.join(map(str, at))}]" if at else tensor.name
    if tensor in trial.inputs:
        cause = f"the input `{element}` was {expected.data[at]!s}, and the program changed it to {found[at]!s}"
    else:
        cause = f"`{element}` is {found[at]!s}"
        if tensor.dtype != "bool" and found[at] == trial.array(tensor)[at]:
            cause += ", as it was before the call,"
        cause += f" on {function.target}, but its definition gives {expected.data[at]!s}"
        if expected.error is not None and expected.error[at]:
            cause += f" (rounding allows {expected.error[at]:.2g})"
    count = wrong.sum()
    cause += f". That is the first of {count:,} wrong elements" if count > 1 else ". That is the only wrong element"
    cause += f" in {found.size:,}"
    cause += "".join(f", {var.name} = {value}" for var, value in trial.sizes.items())
    if trial.kind not in _FIRST_KINDS:
        cause += f", when tried on {trial.kind}"
    error = MismatchError(f"{cause}.", _where_to_look(function))
    error.tensor, error.element, error.found, error.expected = tensor, at, found, expected.data.copy()
    error.inputs = {source: trial.array(source) for source in trial.inputs}
    error.kind = trial.kind
    return error


def _where_to_look(function: Function) -> str:
    """Name the parts of this program that tekit cannot prove right."""
    program = function.program
    intrinsics = dict.fromkeys(stmt.name for stmt in walk(program) if isinstance(stmt, Intrinsic))
    suspects = [f"the intrinsic `{name}`" for name in intrinsics]
    built_in = {each.name for each in lowering_passes()}
    suspects += [f"the pass `{name}`" for name, _ in program.passes[1:] if name not in built_in]
    ops = upstream(param.op for param in parameters(function) if isinstance(param, Tensor))
    suspects += [f"the hand-written IR of `{op.name}`" for op in ops if isinstance(op, ExternOp)]
    if program.passes and not function.constants and program.body != program.passes[-1][1].body:
        suspects.append("the changes made to the lowered program")
    if not suspects:
        return "No schedule may change the answer, so the fault is in tekit or in a driver. Please report it."
    return f"Look first at what tekit cannot prove: {_listed(suspects)}. tekit.trace finds races."


def _listed(phrases: Sequence[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else str(last)
