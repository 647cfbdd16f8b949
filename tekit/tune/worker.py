"""The steps of one trial. They run in a worker process, so a crash or an endless loop costs only that process."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import math
import os
import pickle
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tekit.backends import cpu
from tekit.backends.build import build
from tekit.backends.oracle import make_trial, make_trials
from tekit.backends.sim.tracing import trace
from tekit.backends.verify import MismatchError, compare_all, parameters
from tekit.errors import ArgumentError, LimitError, TekitError
from tekit.passes.lower import lower
from tekit.tune.config import Config
from tekit.tune.dispatch import Template
from tekit.tune.fingerprint import fingerprint, is_function
from tekit.tune.knobs import Setting, setting_of
from tekit.tune.options import MeasureOption
from tekit.tune.results import MeasureErrorNo, device_of
from tekit.tune.shipping import unpack
from tekit.tune.targets import AnyTarget
from tekit.tune.task import instantiate

_GRACE_SECONDS = 30
_FLUSH_BYTES = 128 << 20


@dataclass(frozen=True)
class Assignment:
    """A task, and how to measure it."""

    func: Template
    args: Sequence[object]
    target: AnyTarget
    option: MeasureOption
    threads: int

    @property
    def users_code(self) -> list[object]:
        return [self.func, *filter(is_function, self.args), self.option.cost, *self.option.builder.passes]


class Candidate:
    """Each method is a step with a time limit of its own, and leaves what the next one needs."""

    def load(self, packed: bytes) -> str:
        self.assignment: Assignment = _assignment(packed)
        cpu.set_num_threads(self.assignment.threads)
        return device_of(self.assignment.target)

    def fingerprint(self) -> str:
        return fingerprint(*self.assignment.users_code)

    def schedule(self, values: bytes) -> Setting:
        config = Config(pickle.loads(values), strict=False)
        self.scheduled, self.args = instantiate(
            self.assignment.func, self.assignment.args, self.assignment.target, config
        )
        config.check()
        return setting_of(config.entities)

    def lower(self) -> None:
        self.program = lower(self.scheduled, self.args, "main", self.assignment.option.builder.passes)

    def predict(self, values: bytes) -> float:
        """The cost model's seconds for a setting. It is built on this package, so it is looked up by name."""
        self.schedule(values)
        self.lower()
        fixed = [each for each in self.args if each.name in self.assignment.option.builder.constants]
        return float(importlib.import_module("tekit.auto").estimate(self.program, constants=fixed).seconds)

    def expect(self) -> None:
        self.trial = make_trial(self.args, needs=self.program.requirements)
        names = self.assignment.option.builder.constants
        self.constants = {tensor: array for tensor, array in self.trial.inputs.items() if tensor.name in names}
        if unknown := {*names} - {tensor.name for tensor in self.constants}:
            raise ArgumentError(f"constants= names `{min(unknown)}`, but the template has no such input.")
        self.trials = list(make_trials(self.args, self.constants, needs=self.program.requirements))

    def build(self) -> None:
        self.function = build(self.program, None, self.assignment.target, constants=self.constants)

    def run(self) -> list[float]:
        compare_all(self.function, self.trials)
        if self.assignment.option.cost is not None:
            return []  # the step `cost` follows
        runner = self.assignment.option.runner
        if str(self.assignment.target) == "sim":  # how long the simulator itself takes says nothing about a schedule
            traced = trace(self.function.program)
            if not traced.accesses.launches:
                raise ArgumentError(
                    "the simulator only estimates the time of GPU kernels. Tune on the CPU, or give cost=."
                )
            return [traced.gpu_time]
        timer = self.function.time_evaluator(
            number=runner.number,
            repeat=runner.repeat,
            min_repeat_ms=runner.min_repeat_ms,
            cache_flush_bytes=_FLUSH_BYTES if runner.enable_cpu_cache_flush else 0,
        )
        return list(timer(*self.trial.arguments(parameters(self.function))).results)

    def cost(self) -> list[float]:
        assert self.assignment.option.cost is not None
        figure = float(self.assignment.option.cost(self.scheduled, self.args))
        if not 0 <= figure < math.inf:
            raise ArgumentError(f"a cost must be finite and not negative, and this one is {figure}.")
        return [figure]


_assignment = lru_cache(maxsize=1)(unpack)
_candidate = Candidate()  # the one that this process is working on


def start(parent: int) -> None:
    """An interrupt is for the search to handle. If the parent is killed, nobody is left to end this process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


def step(name: str, limit: float, *args: bytes) -> tuple[MeasureErrorNo, object]:
    """Take a step in a process of its own, which ends if the step hangs."""
    faulthandler.disable()  # the search reports a crash
    with open(os.devnull, "w") as nowhere:
        # If the search itself is killed while a step hangs with the GIL held, `_end_with` cannot run.
        faulthandler.dump_traceback_later(limit + _GRACE_SECONDS, exit=True, file=nowhere)
        try:
            return answer(name, *args)
        finally:
            faulthandler.cancel_dump_traceback_later()


def answer(name: str, *args: bytes) -> tuple[MeasureErrorNo, object]:
    """A step's result, or else the kind of failure and a message."""
    try:
        return MeasureErrorNo.NO_ERROR, getattr(_candidate, name)(*args)
    except (Exception, SystemExit) as error:
        message = error.cause if isinstance(error, TekitError) else f"{type(error).__name__}: {error}"
        return _kind(name, error), message


def _kind(step: str, error: BaseException) -> MeasureErrorNo:
    if isinstance(error, MismatchError):
        return MeasureErrorNo.WRONG_ANSWER
    if step == "run":
        return MeasureErrorNo.RUNTIME_DEVICE
    if step == "build":
        return MeasureErrorNo.COMPILE_DEVICE if isinstance(error, LimitError) else MeasureErrorNo.COMPILE_HOST
    refused = step in ("schedule", "lower", "predict") and isinstance(error, TekitError | AssertionError)
    return MeasureErrorNo.INSTANTIATION_ERROR if refused else MeasureErrorNo.UNKNOWN_ERROR
