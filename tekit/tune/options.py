"""How candidates are built and measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real

from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError
from tekit.passes.manager import Pass
from tekit.tune.fingerprint import fingerprint, registered_functions
from tekit.tune.results import SECONDS
from tekit.tune.targets import AnyTarget

ON_A_CPU = ("cpu", "numba")

CostFunction = Callable[[Schedule, list[Tensor]], float]


def require_positive(kind: type, **given: float) -> None:
    """Each of these is a finite number of this kind, above 0."""
    for name, value in given.items():
        if not isinstance(value, kind) or not 0 < value < math.inf:
            wanted = "whole number" if kind is Integral else "number"
            raise ArgumentError(f"`{name}` must be a positive {wanted}, not {value!r}.")


@dataclass(frozen=True)
class LocalBuilder:
    """Scheduling, lowering and compiling may each take `timeout` seconds.

    At most `n_parallel` candidates are under way at once; without an executor it is always one, so that no build
    disturbs a timing. `constants` names the inputs to fix when building, and `passes` are `tekit.build`'s.
    """

    timeout: float = 10
    n_parallel: int | None = None
    _: KW_ONLY
    build_func: str = "default"
    constants: Sequence[str] = ()
    passes: Sequence[Pass] = ()

    def __post_init__(self) -> None:
        require_positive(Real, timeout=self.timeout)
        require_positive(Integral, n_parallel=1 if self.n_parallel is None else self.n_parallel)
        if self.build_func != "default":
            raise ArgumentError(f"tekit builds only for this machine, so it has no build_func {self.build_func!r}.")
        if isinstance(self.constants, str) or not all(isinstance(name, str) for name in self.constants):
            raise ArgumentError("`constants` must list the names of placeholders.", 'Write constants=["W"].')


@dataclass(frozen=True)
class LocalRunner:
    """Checking a candidate and timing it may take `timeout` seconds together.

    Each of `repeat` costs is the mean of `number` runs, or of enough to fill `min_repeat_ms`. The search rests for
    `cooldown_interval` seconds after each candidate.
    """

    timeout: float = 10
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0
    enable_cpu_cache_flush: bool = False

    def __post_init__(self) -> None:
        require_positive(Real, timeout=self.timeout)
        require_positive(Integral, number=self.number, repeat=self.repeat)
        require_positive(Real, min_repeat_ms=self.min_repeat_ms or 1, cooldown_interval=self.cooldown_interval or 1)


@dataclass(frozen=True)
class MeasureOption:
    """Made by `measure_option`."""

    builder: LocalBuilder
    runner: LocalRunner
    executor: Executor | None = None
    cost: CostFunction | None = None

    def metric(self, target: AnyTarget) -> str:
        """What the costs are, for the log: two trials compare only if this is the same."""
        clock = "estimated GPU seconds" if str(target) == "sim" else SECONDS
        name = clock if self.cost is None else str(getattr(self.cost, "__name__", "cost"))
        return f"{name} with {', '.join(sorted(self.builder.constants))} constant" if self.builder.constants else name

    def method(self, template: object) -> str:
        """A fingerprint of all else that decides a trial's result: two trials compare only if this is the same too."""
        parts = [
            self.cost,
            list(self.builder.passes),
            registered_functions(template),
            self.runner.enable_cpu_cache_flush,
        ]
        return fingerprint(*parts) if any(parts) else ""


def measure_option(
    builder: LocalBuilder | str = "local",
    runner: LocalRunner | str = "local",
    *,
    executor: Executor | None = None,
    cost: CostFunction | None = None,
) -> MeasureOption:
    """How a tuner measures. `cost(schedule, args)`, such as a count from `tekit.trace`, replaces the clock.

    A `concurrent.futures` executor, or a Dask client, runs several trials at once, or elsewhere. Each still gets a
    process of its own.
    """
    if executor is not None and hasattr(executor, "get_executor"):  # a Dask client's own futures are of another kind
        executor = executor.get_executor()
    builder = LocalBuilder() if builder == "local" else builder
    runner = LocalRunner() if runner == "local" else runner
    if not isinstance(builder, LocalBuilder) or not isinstance(runner, LocalRunner):
        raise ArgumentError('measure_option takes a LocalBuilder and then a LocalRunner, or "local" for either.')
    if (executor is not None and not hasattr(executor, "submit")) or (cost is not None and not callable(cost)):
        raise ArgumentError("`executor` must be a concurrent.futures executor, and `cost` a function.")
    return MeasureOption(builder, runner, executor, cost)
