"""How a student's answer becomes a program, for each kind of thing that a student can write."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeGuard, TypeVar, overload

import numpy as np

from tekit import ir, te
from tekit.backends.build import build
from tekit.backends.inputs.sizes import Data
from tekit.backends.sim import Model, Trace, trace
from tekit.dsl.axes import several
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import PlaceholderOp, Tensor, upstream
from tekit.errors import TekitError
from tekit.ir import builtins
from tekit.ir.visit import expressions
from tekit.passes.lower import lower
from tekit.passes.manager import Pass
from tekit.runtime.function import Function

if TYPE_CHECKING:
    from tekit.backends.npu import Environment
    from tekit.backends.npu.timeline import Timeline

Argument = Tensor | ir.Var
Shape = tuple[Any, ...]  # whatever an exercise's problem takes: usually sizes
Answer = Callable[..., Any]  # a student's function, which may return anything
Scheduled = tuple[Schedule, Sequence[Argument]] | tuple[Schedule, Sequence[Argument], Sequence[Pass]]
Writes = Callable[..., Scheduled]  # takes the answer and the problem's tensors
_Statement = TypeVar("_Statement", bound=ir.Stmt)


class AnswerError(TekitError):
    """An answer is not the kind of thing that the exercise asks for."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.location = None  # the line that asked for the verdict is not at fault


@dataclass(eq=False)
class Attempt:
    """An answer at one shape: what a goal looks at. Each part is worked out when first asked for."""

    shape: Shape
    schedule: Schedule
    args: Sequence[Argument]
    passes: Sequence[Pass] = ()
    target: str | Environment = "cpu"
    model: Model | None = None
    inputs: dict[Tensor, Data] = field(default_factory=dict)
    has_schedule: ClassVar[bool] = True  # one that `tekit mark` has received is only a program

    @cached_property
    def program(self) -> ir.Program:
        """The lowered IR."""
        return lower(self.schedule, self.args, passes=self.passes)

    @cached_property
    def function(self) -> Function:
        """The program, built for the exercise's target."""
        return build(self.program, target=self.target)

    @cached_property
    def trace(self) -> Trace:
        """`tekit.trace` of the program, on the inputs that it is graded with."""
        return trace(self.program, inputs=self.inputs, model=self.model)

    @cached_property
    def timeline(self) -> Timeline:
        """The NPU's cycles and stalls."""
        if not hasattr(self.function, "timeline"):
            raise TekitError(f"{self.target} counts no cycles.", "Give the exercise an npu.Environment as its target.")
        timeline: Timeline = self.function.timeline()
        return timeline

    @property
    def scratch_bytes(self) -> int:
        """The sizes of all the buffers that the program allocates, added up."""
        return sum(int(buffer.bytes) for buffer in {stmt.buffer for stmt in self.statements(ir.Allocate)})

    @overload
    def statements(self) -> Sequence[ir.Stmt]: ...
    @overload
    def statements(self, kind: type[_Statement]) -> Sequence[_Statement]: ...
    def statements(self, kind: type[ir.Stmt] = ir.Stmt) -> Sequence[ir.Stmt]:
        """The program's statements of one class, such as `ir.Store`, in the order printed."""
        return [stmt for stmt in ir.walk(self.program) if isinstance(stmt, kind)]

    def loops(self, kind: str | None = None) -> list[ir.For]:
        """The program's loops, or just those that are "serial", "parallel", "vectorized" or "unrolled"."""
        return [loop for loop in self.statements(ir.For) if kind in (None, loop.kind)]

    def loops_around(self, stmt: ir.Stmt) -> list[ir.For]:
        """The loops that hold a statement, outermost first."""
        return [loop for loop in self.loops() if stmt in ir.walk(loop.body)]

    def times(self, store: ir.Store) -> int:
        """How often a store runs."""
        return self.trace.where(lambda stmt, buffer, writes: stmt is store).stores

    def calls(self) -> list[str]:
        """The names of the functions outside the program that it calls: Python's, or an accelerator's instructions."""
        nodes = ir.nodes([expr for stmt in self.statements() for expr in expressions(stmt)])
        return [node.name for node in nodes if isinstance(node, ir.Call) and node.name not in builtins.NAMES]


def inputs_among(args: Sequence[Argument]) -> list[Tensor]:
    """The placeholders."""
    return [arg for arg in args if isinstance(arg, Tensor) and isinstance(arg.op, PlaceholderOp)]


def is_result(arg: object) -> TypeGuard[Tensor]:
    """Whether an argument is computed rather than given."""
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def results_among(args: Sequence[object]) -> list[Tensor]:
    """The computed tensors."""
    return [arg for arg in args if is_result(arg)]


def arguments(tensors: Sequence[Argument]) -> list[Argument]:
    """A problem's inputs and results. An argument is always computed whole, so the stages between are left out."""
    computed = results_among(tensors)
    read = {source for op in upstream(tensor.op for tensor in computed) for source in op.input_tensors}
    between = read.intersection(computed)
    return [each for each in tensors if each not in between]


def schedule(answer: Answer, *tensors: Argument) -> tuple[Schedule, list[Argument]]:
    """The student writes `answer(s, *tensors)`, which changes the plain schedule `s` or returns another."""
    args = arguments(tensors)
    plain = te.create_schedule(results_among(args))
    returned = [each for each in several(answer(plain, *tensors)) if isinstance(each, Schedule)]
    return (returned[0] if returned else plain), args


def definition(answer: Answer, *tensors: Argument) -> tuple[Schedule, list[Argument]]:
    """The student writes `answer(*inputs)`, which returns the results, or `(schedule, results)`.

    They may come from `te.compute`, or from `te.extern` for hand-written IR.
    """
    computed = set(results_among(tensors))
    given = [each for each in tensors if each not in computed]
    made = answer(*given)
    has_schedule = isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], Schedule)
    own_schedule, returned = made if has_schedule else (None, made)
    results = [each for each in several(returned) if not any(each is own for own in given)]
    if not results or not all(map(is_result, results)):
        raise AnswerError(f"your function returned {made!r:.60}.", "Return the tensor that it computes.")
    if own_schedule is None:
        own_schedule = te.create_schedule(results)
    return own_schedule, [*given, *results]


def intrinsic(use: Callable[..., object]) -> Writes:
    """The student writes `answer()`, which returns an intrinsic for `use(s, *tensors, intrinsic)` to tensorize with."""

    def writes(answer: Answer, *tensors: Argument) -> Scheduled:
        made = answer()
        if not isinstance(made, TensorIntrin):
            raise AnswerError(f"your function returned {made!r:.60}.", "Return what te.decl_tensor_intrin gives.")
        return schedule(lambda s, *tensors: use(s, *tensors, made), *tensors)

    return writes


def pass_over(prepare: Callable[..., object] = lambda s, *tensors: None) -> Writes:
    """The student writes the pass `answer(program)`. It runs on what the schedule `prepare(s, *tensors)` lowers to."""
    return lambda answer, *tensors: (*schedule(prepare, *tensors), [answer])


@dataclass(frozen=True)
class Choice:
    """Made by `choice`."""

    use: Writes

    def made_by(self, answer: Answer) -> object:
        """What the answer returns, as plain data."""
        return json.loads(json.dumps(answer(), default=_plain))

    def __call__(self, answer: Answer, *tensors: Argument) -> Scheduled:
        return self.use(self.made_by(answer), *tensors)


def choice(use: Writes) -> Writes:
    """The student writes `answer()`, which returns numbers or text. `use(them, *tensors)` gives `(schedule, args)`."""
    return Choice(use)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)  # a Fraction becomes "1/3"
