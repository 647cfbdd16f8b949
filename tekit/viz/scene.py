"""One setting of the sliders, and what came of it: the record that every view draws from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tekit.backends.build import build, is_back_end
from tekit.backends.npu import Environment
from tekit.backends.oracle.trial import make_trial
from tekit.backends.sim.models import Model
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError, LimitError, TekitError
from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.ir.expr import Var
from tekit.ir.printer import Line
from tekit.ir.stmt import Buffer, Kernel, Program
from tekit.lowering.checks import pragmas_are_handled
from tekit.passes.constants import split_constants
from tekit.passes.lower import lower
from tekit.passes.manager import NamedPass, Pass
from tekit.passes.pipelines import GPU_PASSES, NPU_PASSES, cpu_passes
from tekit.runtime.function import Function
from tekit.runtime.target import Target
from tekit.viz.snapshots import Snapshot, snapshots_of

if TYPE_CHECKING:
    from tekit.auto.advice.record import Advice

AnyTarget = Target | str | Environment  # as `build` takes it
Argument = Tensor | Var


@dataclass(frozen=True, slots=True, eq=False)
class Applied:
    """Advice that was taken, and the setting that it was given for."""

    advice: Advice
    earlier: Applied | None
    values: Mapping[str, object]
    steps: int | None

    @property
    def count(self) -> int:
        """How many pieces of advice have been taken, with this one."""
        return 1 + (self.earlier.count if self.earlier else 0)


@dataclass(frozen=True, eq=False)
class Scene:
    """A schedule and its program. After a refusal there is `error` and no program, and perhaps no schedule."""

    target: AnyTarget = "cpu"
    schedule: Schedule | None = None  # as far as the step slider says
    args: Sequence[Argument] = ()
    program: Program | None = None
    error: Exception | None = None
    steps: Sequence[Step] = ()  # the whole log, with the steps that are not yet taken
    previous: Sequence[Line] = ()  # what was shown before
    values: dict[str, Any] = field(default_factory=dict)  # of the knobs
    passes: Sequence[Pass] = ()  # the person's own
    flop: float = 0.0  # if the template states its arithmetic
    constants: Mapping[Tensor, ArrayLike] = field(default_factory=dict)  # as `build` takes them
    inputs: Mapping[Tensor, ArrayLike] = field(default_factory=dict)  # to run on; the others are made up
    model: Model | str | None = None  # as `trace` takes it
    takes_advice: bool = True
    applied: Applied | None = None  # the latest advice that its schedule has taken
    is_as_advised: bool = False  # no control has moved since, so that advice's prediction is about this program

    @staticmethod
    @recursive
    def of(schedule: Schedule, args: Iterable[Argument], target: AnyTarget = "cpu") -> Scene:
        """The scene of one schedule, to draw a view from with no explorer."""
        listed = list(args)
        return Scene(target, schedule, listed, lower(schedule, listed), steps=tuple(schedule.steps))

    @cached_property
    def lines(self) -> Sequence[Line]:
        """The printed IR."""
        return printer.lines(self.program) if self.program else ()

    @property
    def given(self) -> dict[Tensor, ArrayLike]:
        """All the arrays that the person supplied: what a trace of `program` takes as its inputs."""
        return {**self.inputs, **self.constants}

    @property
    def steps_taken(self) -> int | None:
        """How many of `steps` the schedule has had, or None if all."""
        taken = len(self.schedule.steps) if self.schedule else len(self.steps)
        return taken if taken < len(self.steps) else None

    @property
    def has_kernels(self) -> bool:
        """Whether the program binds GPU threads."""
        return any(isinstance(line.node, Kernel) for line in self.lines)

    @property
    def needs_opencl(self) -> bool:
        """Whether its code is OpenCL's. No other compiler takes threads, whatever the target."""
        return not is_back_end(self.target) and (self.has_kernels or str(self.target) == "opencl")

    @property
    def pipeline(self) -> Sequence[NamedPass]:
        """The target's passes, found without a build where that can be done: there may be no device to build for."""
        if is_back_end(self.target):
            return NPU_PASSES if isinstance(self.target, Environment) else self.function.pipeline
        if str(self.target) not in ("cpu", "opencl"):
            return ()
        if self.needs_opencl:
            return GPU_PASSES
        from tekit.backends.cpu import host

        return cpu_passes(host().vector_bytes, host().features)

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        """The program after each pass. The target's passes run on first use, so only the Passes tab waits for them."""
        program = self.program
        assert program is not None
        pragmas_are_handled(program)
        if self.constants:
            fixed = [each for each in program.params if isinstance(each, Buffer) and each.tensor in self.constants]
            program = replace(split_constants(program, fixed)[1], passes=program.passes)
        return snapshots_of(program, self.pipeline)

    @property
    def tensorized(self) -> list[Stage]:
        """The stages that have an intrinsic."""
        stages = [stage for stage in self.schedule.stages if not stage.inlined] if self.schedule else []
        return [stage for stage in stages if any(each.kind == "tensorized" for each in stage.annotations.values())]

    @property
    def function(self) -> Function:
        """The program, built for the target on first use."""
        if self.program is None:
            assert self.error is not None
            raise self.error
        # Not a cached_property: before Python 3.12 that has one lock for all instances, and builds run in threads.
        if "built" not in self.__dict__:
            self.__dict__["built"] = build(self.program, target=self.target, constants=self.constants)
        built: Function = self.__dict__["built"]
        return built

    @property
    def advice(self) -> Sequence[Advice]:
        """`tekit.advise` of the schedule, worked out on first use."""
        from tekit.auto.advice.advising import advise

        if self.schedule is None or self.error:
            raise self.error or ArgumentError("there is no schedule to advise on.")
        if not self.takes_advice or not isinstance(self.target, Target | str):
            raise ArgumentError("advice is off in this explorer.")
        if "advised" not in self.__dict__:  # as for `function`
            on_a_gpu = self.has_kernels or str(self.target) in ("sim", "opencl")
            options: dict[str, Any] = {"constants": self.constants, "passes": self.passes}
            options["model"] = self.model if on_a_gpu else None
            self.__dict__.setdefault("advised", advise(self.schedule, self.args, self.target, **options))
        return self.advice_so_far

    @property
    def advice_so_far(self) -> Sequence[Advice]:
        """`advice` if it has been worked out, and else none."""
        found: Sequence[Advice] = self.__dict__.get("advised", ())
        return found

    def arguments(self, sizes: Mapping[Any, Any] | None = None) -> list[Any]:
        """Valid arguments to call `function` with."""
        trial = make_trial(self.args, self.given, sizes)
        return trial.arguments([each for each in self.args if each not in self.constants])

    @property
    def has_limits(self) -> bool:
        """Whether the target is a device that a program can be too large for."""
        return str(self.target) not in ("cpu", "numba", "sim")

    @cached_property
    def misfit(self) -> LimitError | None:
        """The device's limit that the program is past, if any. Finding out takes a build, but not the driver's."""
        try:
            if self.program and self.has_limits:
                build(self.program, target=self.target)
        except TekitError as error:  # the IR is worth seeing with no device, or before it is all tensorized
            return error if isinstance(error, LimitError) else None
        return None
