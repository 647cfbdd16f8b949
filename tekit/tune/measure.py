"""Take candidates through a worker process, step by step, and end the worker when a step outlasts its limit.

An executor is only ever handed `_try` and `_predict`, which keep a worker of their own wherever they run. So any
executor will do, threads too, and none is broken by a crash.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass, replace
from functools import cache
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING, Any, TypeVar

from tekit.backends import cpu
from tekit.errors import ArgumentError, TargetError
from tekit.runtime.browser import IN_BROWSER, refuse_in_browser
from tekit.runtime.interrupts import WAKE_SECONDS
from tekit.tune import worker
from tekit.tune.config import Config
from tekit.tune.fingerprint import fingerprint, modules_used
from tekit.tune.knobs import Setting
from tekit.tune.options import ON_A_CPU, MeasureOption
from tekit.tune.results import MeasureErrorNo, MeasureInput, MeasureResult, Record, stored_config
from tekit.tune.shipping import dump, pack, sent_by_value
from tekit.tune.task import Task

if TYPE_CHECKING:
    import loky

_IDLE_SECONDS = 60  # then a worker leaves by itself
_SETUP_SECONDS = 120  # to start up and work out the right answer, which no candidate's time limit covers

# The workers that this process has started, by search, process and thread. An executor's process gets only `_try` and
# its arguments, so there is nowhere else to keep a worker from one trial to the next.
_workers: dict[tuple[str, int, int], loky.ProcessPoolExecutor] = {}


@dataclass(frozen=True)
class TrialPlan:
    """All that `_try` needs, in a form that any executor can carry."""

    search: str
    assignment: bytes
    build_seconds: float
    run_seconds: float
    rest_seconds: float
    has_cost: bool


def _stop(key: tuple[str, int, int]) -> None:
    if (process := _workers.pop(key, None)) is not None:
        process.shutdown(kill_workers=True)


def _stop_all(search: str | None = None) -> None:
    for key in [key for key in list(_workers) if key[1] == os.getpid() and search in (None, key[0])]:
        _stop(key)


@cache
def _end_workers_at_exit(process: int) -> None:
    """A process of an executor waits for its children as it ends, and runs no `atexit` functions before that."""
    Finalize(None, _stop_all, exitpriority=100)


_Result = TypeVar("_Result")


def _as_completed(futures: Iterable[Future[_Result]], limit: float = math.inf) -> Iterator[Future[_Result]]:
    """As the standard library's, but it wakes often, since on Windows an interrupt cannot break into a wait."""
    pending, deadline = set(futures), time.monotonic() + limit
    while pending:
        done, pending = wait(pending, WAKE_SECONDS, FIRST_COMPLETED)
        yield from done
        if pending and time.monotonic() > deadline:
            raise TimeoutError


def _result(future: Future[_Result], limit: float = math.inf) -> _Result:
    return next(_as_completed([future], limit)).result()


def _step(plan: TrialPlan, name: str, limit: float, *args: bytes) -> tuple[MeasureErrorNo, Any]:
    if IN_BROWSER:  # which has no processes, and so no way to end a trial that hangs
        return worker.answer(name, *args)
    import loky  # slow to load, and only a search needs it

    key = plan.search, os.getpid(), threading.get_ident()
    if key not in _workers:
        for earlier in [each for each in list(_workers) if each[1:] == key[1:]]:
            _stop(earlier)
        _end_workers_at_exit(os.getpid())
        # Dask's processes are daemons, which may have no children lest those be orphaned. Ours end with their parent.
        multiprocessing.current_process().daemon = False
        _workers[key] = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=worker.start, initargs=(os.getpid(),)
        )
    running = name in ("run", "cost")
    try:
        answer: tuple[MeasureErrorNo, Any] = _result(_workers[key].submit(worker.step, name, limit, *args), limit)
    except TimeoutError:
        _stop(key)
        kind = MeasureErrorNo.RUN_TIMEOUT if running else MeasureErrorNo.BUILD_TIMEOUT
        return kind, f"its {name} step took more than {limit:g} s."
    except BrokenExecutor:
        _stop(key)
        kind = MeasureErrorNo.RUNTIME_DEVICE if running else MeasureErrorNo.COMPILE_HOST
        return kind, f"its {name} step ended the worker's process."
    if answer[0] == MeasureErrorNo.RUNTIME_DEVICE:  # a device or an outside function may have been left in any state
        _stop(key)
    return answer


def _try(plan: TrialPlan, values: bytes | None) -> tuple[MeasureResult, Setting | None]:
    """One trial's result, and the setting that the template really used.

    With no `values`, it only starts the worker, and the result's `method` is the fingerprint of the code there.
    """
    start, setup = time.perf_counter(), max(_SETUP_SECONDS, plan.run_seconds)
    steps: list[tuple[str, float, list[bytes]]] = [("load", setup, [plan.assignment])]
    if values is None:
        steps.append(("fingerprint", setup, []))
    else:
        steps += [
            ("schedule", plan.build_seconds, [values]),
            ("lower", plan.build_seconds, []),
            ("expect", setup, []),
            ("build", plan.build_seconds, []),
            ("run", plan.run_seconds, []),
        ]
        if plan.has_cost:
            steps.append(("cost", plan.run_seconds, []))
    answers: dict[str, Any] = {}
    for name, limit, args in steps:
        status, answer = _step(plan, name, limit, *args)
        if status:
            break
        answers[name] = answer
    took, message = time.perf_counter() - start, answer if status else ""
    time.sleep(plan.rest_seconds)
    costs = tuple(answers.get("cost") or answers.get("run", ()))
    result = MeasureResult(costs, status, took, time.time(), message, answers.get("load", ""))
    return result._replace(method=answers.get("fingerprint", "")), answers.get("schedule")


def _predict(plan: TrialPlan, settings: Sequence[bytes]) -> list[float] | None:
    """The cost model's seconds for each setting, or None if one of them hangs or ends the worker.

    A setting that is refused takes for ever. This is done in the worker, since it runs the user's template.
    """
    if _step(plan, "load", _SETUP_SECONDS, plan.assignment)[0]:
        return None
    found = []
    for values in settings:
        status, seconds = _step(plan, "predict", plan.build_seconds, values)
        if status in (MeasureErrorNo.BUILD_TIMEOUT, MeasureErrorNo.COMPILE_HOST):
            return None
        found.append(math.inf if status else seconds)
    return found


class Bench:
    """Measures settings of one task. Use it in a `with` block, which ends its workers."""

    def __init__(self, task: Task, option: MeasureOption) -> None:
        if option.cost is None:
            refuse_in_browser("A search by timing")
        self.task, self.option, self.executor = task, option, option.executor
        self.assignment = worker.Assignment(
            task.func, task.args, task.target, replace(option, executor=None), cpu.get_num_threads()
        )
        limits = option.builder.timeout, option.runner.timeout, option.runner.cooldown_interval
        self.plan = TrialPlan(uuid.uuid4().hex, pack(self.assignment, task.name), *limits, option.cost is not None)
        self.metric, self.method = option.metric(task.target), option.method(task.func)
        self.pending: dict[Future[tuple[MeasureResult, Setting | None]], Config] = {}

    @property
    def width(self) -> int:
        """How many trials may be under way at once. The interface of executors has no call that says."""
        if self.executor is None:
            return 1
        cluster = getattr(self.executor, "_client", None)  # Dask's, whose workers come and go
        threads: int = sum(cluster.nthreads().values()) if cluster else getattr(self.executor, "_max_workers", 1)
        return self.option.builder.n_parallel or max(threads, 1)

    def start(self) -> str:
        """Start a worker with the same code as this process has, and return the device that it runs on."""
        if self.executor is not None:
            # Another machine may not have the user's modules. One that cannot be sent must be installed there.
            with contextlib.suppress(ArgumentError):
                self._send_modules()
        loaded = self._load()
        if loaded.method != fingerprint(*self.assignment.users_code):
            # The worker imported the user's modules afresh, and they have changed, here or on the disk.
            self._send_modules()
            loaded = self._load()
        self.device: str = loaded.device
        return self.device

    def _send_modules(self) -> None:
        with sent_by_value(modules_used(*self.assignment.users_code)):
            self.plan = replace(self.plan, assignment=pack(self.assignment, self.task.name))

    def _call(self, function: Callable[..., _Result], *args: object) -> _Result:
        """Call it where the trials run, and wait."""
        return (
            _result(self.executor.submit(function, self.plan, *args)) if self.executor else function(self.plan, *args)
        )

    def predict(self, configs: Sequence[Config]) -> list[float] | None:
        """What the cost model expects of each, or None if it cannot say: it knows only the time on a CPU."""
        if self.option.cost is not None or str(self.task.target) not in ON_A_CPU:
            return None
        return self._call(_predict, [dump(each.values) for each in configs])

    def _load(self) -> MeasureResult:
        result, _ = self._call(_try, None)
        if result.error_no:
            raise TargetError(f"a worker process could not load `{self.task.name}`: {result.message}")
        return result

    def measure(self, configs: Sequence[Config]) -> Iterator[Record]:
        """A record for each config, as soon as it is there."""
        if self.executor is None:
            for config in configs:
                yield self._record(config, *_try(self.plan, dump(config.values)))
            return
        self.pending = {self.executor.submit(_try, self.plan, dump(each.values)): each for each in configs}
        for future in _as_completed(self.pending):
            yield self._record(self.pending[future], *future.result())

    def _record(self, config: Config, result: MeasureResult, setting: Setting | None) -> Record:
        used = config if setting is None else stored_config(setting, config.index)
        result = result._replace(device=result.device or self.device, metric=self.metric, method=self.method)
        return MeasureInput(self.task.target, self.task, used), result

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *exception: object) -> None:
        for future in self.pending:
            future.cancel()
        _stop_all(self.plan.search)
