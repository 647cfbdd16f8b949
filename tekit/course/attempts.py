"""How a student's answer becomes a program, for each kind of thing that a student can write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tekit import ir, te
from tekit.api import lower
from tekit.backends.build import build
from tekit.backends.function import Function
from tekit.backends.sim import Model, Trace, trace
from tekit.dsl.axes import several
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import PlaceholderOp, Tensor, upstream
from tekit.errors import TekitError
from tekit.lowering.passes import Pass

# Takes the answer and the problem's tensors, and gives (schedule, args) or (schedule, args, passes).
Writes = Callable[..., tuple[Any, ...]]


class AnswerError(TekitError):
    """An answer is not the kind of thing that the exercise asks for."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.location = None  # the line that asked for the verdict is not at fault


@dataclass(eq=False)
class Attempt:
    """An answer at one shape: what a goal looks at. Each part is worked out when first asked for."""

    shape: tuple[Any, ...]
    schedule: Schedule
    args: Sequence[Any]
    passes: Sequence[Pass] = ()
    target: Any = "cpu"
    model: Model | None = None
    inputs: dict[Tensor, Any] = field(default_factory=dict)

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
    def timeline(self) -> Any:
        """The NPU's cycles and stalls."""
        if not hasattr(self.function, "timeline"):
            raise TekitError(f"{self.target} counts no cycles.", "Give the exercise an npu.Environment as its target.")
        return self.function.timeline()

    @property
    def scratch_bytes(self) -> int:
        """The sizes of all the buffers that the program allocates, added up."""
        return sum(int(buffer.bytes) for buffer in {stmt.buffer for stmt in self.statements(ir.Allocate)})

    def statements(self, kind: type[ir.Stmt] = ir.Stmt) -> list[Any]:
        """The program's statements of one class, such as `ir.Store`, in the order printed."""
        return [stmt for stmt in ir.walk(self.program) if isinstance(stmt, kind)]

    def loops(self, kind: str | None = None) -> list[ir.For]:
        """The program's loops, or just those that are "serial", "parallel", "vectorized" or "unrolled"."""
        return [loop for loop in self.statements(ir.For) if kind in (None, loop.kind)]

    def loops_around(self, stmt: ir.Stmt) -> list[ir.For]:
        """The loops that hold a statement, outermost first."""
        return [loop for loop in self.loops() if stmt in ir.walk(loop.body)]


def is_result(arg: Any) -> bool:
    """Whether an argument is computed rather than given."""
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def arguments(tensors: Sequence[Any]) -> list[Any]:
    """A problem's inputs and results. An argument is always computed whole, so the stages between are left out."""
    read = {source for op in upstream(each.op for each in tensors if is_result(each)) for source in op.input_tensors}
    return [each for each in tensors if not (is_result(each) and each in read)]


def _plain(tensors: Sequence[Any]) -> Schedule:
    return te.create_schedule([each for each in tensors if is_result(each)])


def schedule(answer: Callable[..., Any], *tensors: Any) -> tuple[Any, ...]:
    """The student writes `answer(s, *tensors)`, which changes the plain schedule `s` or returns another."""
    args = arguments(tensors)
    plain = _plain(args)
    made = answer(plain, *tensors)
    return next((each for each in several(made) if isinstance(each, Schedule)), plain), args


def definition(answer: Callable[..., Any], *tensors: Any) -> tuple[Any, ...]:
    """The student writes `answer(*inputs)`, which returns the results, or `(schedule, results)`.

    They may come from `te.compute`, or from `te.extern` for hand-written IR.
    """
    given = [tensor for tensor in tensors if not is_result(tensor)]
    made = answer(*given)
    scheduled = isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], Schedule)
    results = [each for each in several(made[1] if scheduled else made) if not any(each is own for own in given)]
    if not results or not all(map(is_result, results)):
        raise AnswerError(f"your function returned {made!r:.60}.", "Return the tensor that it computes.")
    return made[0] if scheduled else _plain(results), [*given, *results]


def intrinsic(use: Callable[..., Any]) -> Writes:
    """The student writes `answer()`, which returns an intrinsic for `use(s, *tensors, intrinsic)` to tensorize with."""

    def writes(answer: Callable[..., Any], *tensors: Any) -> tuple[Any, ...]:
        made = answer()
        if not isinstance(made, TensorIntrin):
            raise AnswerError(f"your function returned {made!r:.60}.", "Return what te.decl_tensor_intrin gives.")
        return schedule(lambda s, *tensors: use(s, *tensors, made), *tensors)

    return writes


def pass_over(prepare: Callable[..., Any] = lambda s, *tensors: None) -> Writes:
    """The student writes the pass `answer(program)`. It runs on what the schedule `prepare(s, *tensors)` lowers to."""
    return lambda answer, *tensors: (*schedule(prepare, *tensors), [answer])
