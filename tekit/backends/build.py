"""`tekit.build`: lower a schedule, and hand the program to its target's back end."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer, Program
from tekit.ir.visit import accessed
from tekit.lowering import checks
from tekit.passes.constants import split_constants
from tekit.passes.lower import lower
from tekit.passes.manager import Pass
from tekit.runtime import nd
from tekit.runtime.arguments import Signature, is_input
from tekit.runtime.browser import IN_BROWSER
from tekit.runtime.executor import Executor, Step
from tekit.runtime.function import Function
from tekit.runtime.interrupts import delaying_forks
from tekit.runtime.saved import Saved, read_saved
from tekit.runtime.sizes import array_shape
from tekit.runtime.target import Target


@recursive
def build(
    schedule: Schedule | Program,
    args: Iterable[Any] | None = None,
    target: Any = None,
    *,
    name: str | None = None,
    constants: Mapping[Any, Any] | None = None,
    passes: Sequence[Pass] = (),
) -> Function:
    """Compile a schedule into a function of `args`, which takes an array for each tensor, outputs included.

        f = tekit.build(s, [A, B, C], "cpu")
        f(a, b, c)

    `target` is "cpu" (the default, outside `with Target(...)`), "numba", "opencl", "sim" or an `npu.Environment`.
    `constants={W: array}` fixes a placeholder: calls leave it out, and stages that read only constants run once, here.
    A program from `tekit.lower` may stand in for the schedule and its arguments.
    """
    if isinstance(schedule, Program) and target is None and (isinstance(args, str | Target) or is_back_end(args)):
        args, target = None, args
    target = target if is_back_end(target) else Target.of(target)
    if not isinstance(constants, Mapping | None) or any(isinstance(key, str) for key in constants or ()):
        raise ArgumentError("`constants` gives an array for each placeholder itself.", "Write constants={W: array}.")
    with delaying_forks():
        program = _lowered(schedule, args, name, constants or {}, passes)
        checks.pragmas_are_handled(program)
        written = accessed(program.body)[1]
        if all(not isinstance(param, Buffer) or (is_input(param) and param not in written) for param in program.params):
            raise ArgumentError(
                "none of the arguments is computed, so the function could give nothing back.",
                "List the tensors that you want after the placeholders, as in [A, B, C].",
            )
        return _with_constants(program, target, constants) if constants else _compile(program, target)


def load(path: str | os.PathLike[str], target: Any = None) -> Any:
    """Build the function or the network that `tekit.save` wrote, for the target that it had or for `target`."""
    saved = read_saved(path)
    if target is None and saved.target is None:
        raise ArgumentError(f"{path} was built for an accelerator.", "Give it as the target: tekit.load(path, env).")
    target = saved.target if target is None else target
    if isinstance(saved, Saved):
        return _rebuilt(saved, target)
    steps = [Step(_rebuilt(function, target), arguments) for function, arguments in saved.steps]
    return Executor(saved.inputs, saved.outputs, steps, Target.of(target))


def _rebuilt(saved: Saved, target: Any) -> Function:
    function = build(saved.program, target=target)
    return function.with_constants([nd.array(array, function.device) for array in saved.constants])


def is_back_end(target: Any) -> bool:
    """Whether `target` compiles programs itself, as an `npu.Environment` does."""
    return hasattr(target, "compile_program") and not isinstance(target, type)


def _compile(program: Program, target: Any) -> Function:
    if is_back_end(target):
        return cast(Function, target.compile_program(program))
    back_end = "stand_in" if IN_BROWSER and target.name != "sim" else target.name
    return cast(Function, importlib.import_module(f"tekit.backends.{back_end}").compile_program(program, target))


def _lowered(
    schedule: Schedule | Program, args: Any, name: str | None, constants: Iterable[Any], passes: Sequence[Pass]
) -> Program:
    if isinstance(schedule, Program):
        if args is not None or passes:
            raise ArgumentError("a lowered program already has its arguments and passes.", "Give them to tekit.lower.")
        return replace(schedule, name=name) if name else schedule
    if not isinstance(args, Iterable) or isinstance(args, str):
        raise ArgumentError("`build` needs the list of arguments.", "Write tekit.build(s, [A, B, C], target).")
    listed = list(args)
    listed += [tensor for tensor in constants if not any(tensor is arg for arg in listed)]
    return lower(schedule, listed, name or "main", passes)


def _with_constants(program: Program, target: Any, constants: Mapping[Any, Any]) -> Function:
    written = accessed(program.body)[1]
    inputs = {param.tensor: param for param in program.params if isinstance(param, Buffer) and is_input(param)}
    for tensor in constants:
        if tensor not in inputs:
            raise ArgumentError(
                f"`{getattr(tensor, 'name', tensor)}` is not a placeholder, so it cannot be a constant."
            )
    fixed = tuple([inputs[tensor] for tensor in constants])
    # Such a constant may be all that tells a call its sizes, and is kept even if no stage reads it any more.
    symbolic = tuple([buffer for buffer in fixed if buffer.size.free or buffer in written])
    scalars = {var for buffer in fixed for var in buffer.size.free} & set(program.params)
    if scalars:
        raise ArgumentError(
            f"`{scalars.pop().name}` is the size of a constant, so it cannot be an argument as well.",
            "Leave it out of the arguments.",
        )
    given = Signature(Program(program.name, fixed, ())).bind(list(constants.values()))
    setup, main = split_constants(program, fixed)
    shown = [param for param in program.params if param not in set(fixed)]
    main = replace(main, params=main.params + tuple([each for each in symbolic if each not in set(main.params)]))
    function = _compile(main, target)
    arrays = {buffer: nd.array(array, function.device) for buffer, array in given.arrays.items()}
    for made in setup.params[len(fixed) :]:
        assert isinstance(made, Buffer)
        arrays[made] = nd.empty(array_shape(made, {}), made.dtype, function.device)
    if setup.body:
        _compile(setup, target)(*arrays.values())
    return function.with_constants([arrays[param] for param in main.params[len(shown) :] if isinstance(param, Buffer)])
