"""What `build` returns, whichever back end made it: something to call, read and time."""

from __future__ import annotations

import copy
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.passes.manager import NamedPass, run_target_passes
from tekit.runtime import nd
from tekit.runtime.arguments import Arguments, Signature

_MARGIN = 1.2  # a repeat aims a little past `min_repeat_ms`, so that it seldom falls short again


@dataclass(frozen=True)
class BenchmarkResult:
    """Seconds for one call: `results` has the average of each repeat."""

    results: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.results)

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    def __str__(self) -> str:
        figures = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4g} ms" for name in figures)


class Function:
    """A built program. Call it with an array for each tensor and a number for each scalar, in the order built.

    A back end overrides `run` and `sources`, and `measure` if its device has a clock of its own.
    """

    def __init__(
        self, program: Program, target: Any, device: nd.Device = nd.HOST, pipeline: Sequence[NamedPass] = ()
    ) -> None:
        self.program = program
        self.target = target
        self.device = device
        self.pipeline = pipeline  # the target's passes
        self.signature = Signature(program)
        self.constants: tuple[nd.NDArray, ...] = ()  # the last arguments of every call

    def run(self, call: Arguments) -> None:
        """Run the program once, to its end."""
        raise NotImplementedError

    def sources(self) -> Mapping[str, Callable[[], str]]:
        """How to make each kind of source beside "ir". The first is the default."""
        return {}

    def measure(self, call: Arguments, number: int) -> float:
        """The seconds that `number` runs take together."""
        start = time.perf_counter()
        for _ in range(number):
            self.run(call)
        return time.perf_counter() - start

    @property
    def passes(self) -> list[tuple[str, Program]]:
        """`(name, program)` after each pass: those of `lower`, and then the target's. The last is what was compiled."""
        return list(run_target_passes(self.program, self.pipeline).passes)

    @property
    def entry_name(self) -> str:
        """The name given to `build`."""
        return self.program.name

    def bind(self, args: Sequence[object]) -> Arguments:
        """The arguments of one call, checked."""
        return self.signature.bind((*args, *self.constants), self.device, len(self.constants))

    def with_constants(self, arrays: Sequence[nd.NDArray]) -> Self:
        """This function with its last arguments given once and for all."""
        bound = copy.copy(self)
        bound.constants = (*arrays, *self.constants)
        return bound

    def __call__(self, *args: object) -> None:
        call = self.bind(args)
        self.run(call)
        call.finish()

    @recursive
    def get_source(self, kind: str = "") -> str:
        """The program as text: "ir" anywhere, and by target "llvm", "asm", "python", "opencl", "cuda" or "uop"."""
        sources = dict(self.sources())
        sources.setdefault("ir", lambda: str(self.program))
        if kind and kind not in sources:
            raise ArgumentError(
                f"a function built for {self.target} has no {kind!r} source.",
                f"Ask for one of {', '.join(map(repr, sources))}.",
            )
        return sources[kind or next(iter(sources))]()

    def time_evaluator(
        self,
        func_name: str | None = None,
        dev: nd.Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Callable[..., BenchmarkResult]:
        """A timer that takes this function's arguments: `f.time_evaluator(number=5)(a, b).mean` is in seconds.

        After one run to warm up, each of `repeat` results averages `number` runs, or as many more as fill
        `min_repeat_ms`. Checking and copying the arguments is not timed. Before each repeat, writing
        `cache_flush_bytes` of other memory empties the host's caches.
        """
        if func_name not in (None, self.entry_name):
            raise ArgumentError(f"this function is named {self.entry_name!r}, not {func_name!r}.", "Pass f.entry_name.")
        if dev is not None and nd.device(dev) != self.device:
            raise ArgumentError(f"this function runs on {self.device}, so it cannot be timed on {dev}.")
        if not all(isinstance(n, int | np.integer) and n > 0 for n in (number, repeat, repeats_to_cooldown)):
            raise ArgumentError("number, repeat and repeats_to_cooldown must be whole numbers, and at least 1.")
        if f_preproc:
            raise ArgumentError(f"tekit has no {f_preproc!r} to run first.", "For cold caches, give cache_flush_bytes.")

        def fill_a_repeat(call: Arguments, runs: int) -> tuple[int, float]:
            """Measure more and more runs until they take `min_repeat_ms`. Returns how many, and their seconds."""
            zero_times = 0
            while True:
                seconds = self.measure(call, runs)
                if seconds * 1e3 >= min_repeat_ms:
                    return runs, seconds
                if seconds:
                    runs = math.ceil(runs * _MARGIN * min_repeat_ms / (seconds * 1e3))
                elif zero_times < limit_zero_time_iterations:  # too quick for the device's clock
                    zero_times += 1
                    runs += 1
                else:
                    return runs, seconds

        def timer(*args: object) -> BenchmarkResult:
            call = self.bind(args)
            flush_buffer = nd.aligned((cache_flush_bytes,), np.uint8)
            self.run(call)  # to warm up
            runs = int(number)
            results = []
            for turn in range(1, repeat + 1):
                flush_buffer.fill(turn % 256)
                runs, seconds = fill_a_repeat(call, runs)
                results.append(seconds / runs)
                if cooldown_interval_ms and turn % repeats_to_cooldown == 0:
                    time.sleep(cooldown_interval_ms / 1e3)
            call.finish()
            return BenchmarkResult(tuple(results))

        return timer

    def __repr__(self) -> str:
        params = self.program.params[: len(self.program.params) - len(self.constants)]
        return f"<{self.entry_name}({', '.join(map(repr, params))}) built for {self.target}>"
