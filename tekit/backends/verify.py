"""`tekit.verify`: run a schedule, and compare its results with what the unscheduled definition gives."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tekit.backends.build import build
from tekit.backends.function import Function
from tekit.backends.oracle.rounding import Value, gap
from tekit.backends.oracle.trial import Trial, make_trial, too_loose
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import PlaceholderOp, Tensor, upstream
from tekit.errors import ArgumentError, TekitError
from tekit.ir.stmt import Buffer
from tekit.lowering.intrinsic_test import trial_schedules
from tekit.lowering.passes import Pass


class MismatchError(TekitError):
    """A program's result is not its definition's. `found` and `expected` are the whole arrays."""

    tensor: Tensor
    element: tuple[int, ...]  # the first that is wrong
    found: Any
    expected: Any


@dataclass(frozen=True, slots=True)
class Comparison:
    """How one output agreed with its definition."""

    name: str
    elements: int
    difference: float  # the largest
    tolerance: float  # the largest allowed; 0 when the arithmetic is exact
    loose: int  # elements that are not in those two figures, since rounding or a tie could make them nearly anything

    def __str__(self) -> str:
        how = f"within {self.difference:.2g}" if self.difference else "exactly"
        how += f" (rounding allows {self.tolerance:.2g})" if self.tolerance else ""
        rest = f"; rounding or ties leave {self.loose:,} more hardly tested" if self.loose else ""
        sharp = self.elements - self.loose
        return f"{self.name}: {sharp:,} {'element agrees' if sharp == 1 else 'elements agree'} {how}{rest}"


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    """What `verify` compared, all of which agreed."""

    target: str
    outputs: tuple[Comparison, ...]
    sizes: tuple[tuple[str, Any], ...]
    intrinsics: tuple[str, ...] = ()  # those that were also run alone

    @property
    def exact(self) -> bool:
        """Whether every element had to match, and did, to the last bit."""
        return not any(output.tolerance or output.loose for output in self.outputs)

    def _heading(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes)
        return f"Matches its definition on {self.target}{f', with {sizes}' if sizes else ''}."

    def _lines(self) -> list[str]:
        return [*map(str, self.outputs), *[f"{name}: computes what it declares" for name in self.intrinsics]]

    def __repr__(self) -> str:
        return "\n  ".join([self._heading(), *self._lines()])

    def _repr_html_(self) -> str:
        lines = "".join(f"<br>{html.escape(line)}" for line in self._lines())
        style = "border-left: 4px solid var(--jp-success-color1, green); padding: 2px 10px"
        return f'<div style="{style}"><b>{html.escape(self._heading())}</b>{lines}</div>'


def verify(
    schedule: Any,
    args: Iterable[Any] | None = None,
    target: Any = None,
    *,
    inputs: Mapping[Any, Any] | None = None,
    sizes: Mapping[Any, Any] | None = None,
    constants: Mapping[Any, Any] | None = None,
    passes: Sequence[Pass] = (),
    seed: int = 0,
) -> Report:
    """Build a schedule for `target` (the CPU by default), run it, and compare each output with its definition.

        tekit.verify(s, [A, B, C])

    A difference that rounding cannot explain raises a `MismatchError`. A built function or a lowered program may
    stand in for the schedule and its arguments. Inputs are small signed whole numbers and symbolic sizes are unequal
    primes, but for those in `inputs={A: array}` and `sizes={n: 100}`. `constants` and `passes` are `build`'s.
    Each tensor intrinsic of the schedule is also run against its declaration, as `verify(intrinsic)` does alone.
    """
    if isinstance(schedule, TensorIntrin):
        if inputs or sizes or constants or (args is not None and target is not None):
            raise ArgumentError("an intrinsic is tried on windows of tekit's choosing.", "Give it just a target.")
        return _verify_intrinsic(schedule, args or target or "sim", passes, seed)
    if isinstance(schedule, Function):
        if passes or (target is not None and str(target) != str(schedule.target)):
            raise ArgumentError("a built function already has its target and passes.", "Verify the schedule instead.")
        function = schedule
    else:
        args = list(args) if isinstance(schedule, Schedule) and isinstance(args, Iterable) else args
        function = build(schedule, args, target, constants=constants, passes=passes)
    # First, because a faulty intrinsic is easier to understand alone.
    tried = [_verify_intrinsic(each, function.target, passes, seed) for each in _intrinsics(schedule)]
    params = parameters(function)
    tensors = [param for param in params if isinstance(param, Tensor)]
    fixed = dict(constants or {})
    if function.constants:
        _constants_are_known(tensors, fixed)
    trial = make_trial(
        [*params, *fixed.keys() - {*params}], {**(inputs or {}), **fixed}, sizes, seed, function.program.requirements
    )
    return replace(compare(function, trial), intrinsics=tuple(name for each in tried for name in each.intrinsics))


def _intrinsics(schedule: Any) -> list[TensorIntrin]:
    marks = [mark for stage in getattr(schedule, "stages", ()) for mark in stage.marks.values()]
    return list(dict.fromkeys(mark.target for mark in marks if mark.kind == "tensorized"))


def _verify_intrinsic(intrinsic: TensorIntrin, target: Any, passes: Sequence[Pass], seed: int) -> Report:
    outputs: list[Comparison] = []
    for schedule, args in trial_schedules(intrinsic):
        # These schedules bind no threads, so the simulator stands in for a GPU.
        function = build(schedule, args, "sim" if str(target) == "opencl" else target, passes=passes)
        try:
            outputs += compare(function, make_trial(args, seed=seed)).outputs
        except MismatchError as error:
            error.cause = (
                f"the intrinsic `{intrinsic.name}` does not compute what it declares. On a few tiles, {error.cause}"
            )
            error.remedy = "Check that it uses its buffers' strides and offsets, and that its body resets the result."
            raise
    return Report(str(function.target), tuple(outputs), (), (intrinsic.name,))


def parameters(function: Function) -> list[Any]:
    """The tensors and scalars that a built function is called with."""
    program = function.program
    params = program.params[: len(program.params) - len(function.constants)]
    if any(isinstance(param, Buffer) and param.tensor is None for param in params):
        raise ArgumentError(f"`{program.name}` was not made from tensors, so it has no definition to compare with.")
    return [param.tensor if isinstance(param, Buffer) else param for param in params]


def _constants_are_known(tensors: Sequence[Tensor], constants: Mapping[Any, Any]) -> None:
    ops = upstream(tensor.op for tensor in tensors)
    states = [state for op in ops for state in getattr(op, "state_placeholder", ())]
    for op in ops:
        if isinstance(op, PlaceholderOp) and op.output(0) not in {*tensors, *constants, *states}:
            raise ArgumentError(
                f"this function was built with `{op.name}` as a constant.", "Give `verify` the same constants=."
            )


def compare(function: Function, trial: Trial) -> Report:
    """Run `function` on a trial, and check its outputs, and that it leaves its inputs alone."""
    params = parameters(function)
    arguments = trial.arguments(params)
    function(*arguments)
    outputs = []
    for param, found in zip(params, arguments, strict=True):
        if param in trial.expected:
            outputs.append(_compare(param, found, trial.expected[param], trial, function.target))
        elif param in trial.inputs:
            _compare(param, found, Value(trial.inputs[param]), trial, function.target)
    return Report(str(function.target), tuple(outputs), tuple((var.name, value) for var, value in trial.sizes.items()))


def _compare(tensor: Tensor, found: Any, expected: Value, trial: Trial, target: Any) -> Comparison:
    if expected.error is None and np.array_equal(found, expected.data):
        return Comparison(tensor.name, found.size, 0.0, 0.0, 0)
    with np.errstate(all="ignore"):
        difference = np.asarray(gap(found, expected.data))
    allowed = np.zeros(found.shape) if expected.error is None else expected.error
    wrong = difference > allowed
    if not wrong.any():
        sharp = np.broadcast_to(~too_loose(expected), found.shape)
        largest = [float(each.max(where=sharp, initial=0.0)) for each in (difference, allowed)]
        return Comparison(tensor.name, found.size, largest[0], largest[1], int(found.size - sharp.sum()))

    at = tuple(map(int, np.unravel_index(wrong.argmax(), found.shape)))
    element = f"{tensor.name}[{', '.join(map(str, at))}]" if at else tensor.name
    if tensor in trial.inputs:
        cause = f"the input `{element}` was {expected.data[at]!s}, and the program changed it to {found[at]!s}"
    else:
        untouched = tensor.dtype != "bool" and found[at] == trial.arguments([tensor])[0][at]
        slack = f" (rounding allows {allowed[at]:.2g})" if allowed[at] else ""
        cause = f"`{element}` is {found[at]!s}{', as it was before the call,' * bool(untouched)} on {target}, "
        cause += f"but its definition gives {expected.data[at]!s}{slack}"
    sizes = "".join(f", {var.name} = {value}" for var, value in trial.sizes.items())
    error = MismatchError(
        f"{cause}. That is the first of {wrong.sum():,} wrong elements in {found.size:,}{sizes}.",
        "Look first at what tekit cannot prove: intrinsics, passes and hand-written IR. tekit.trace finds their races.",
    )
    error.tensor, error.element, error.found, error.expected = tensor, at, found, expected.data.copy()
    raise error
