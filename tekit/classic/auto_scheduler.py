"""`tvm.auto_scheduler`: a search that needs no template, among the automatic scheduler's best candidates."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import tekit
from tekit import ops, te, tune
from tekit.classic import targets
from tekit.classic.keywords import only
from tekit.dsl.tensor import upstream
from tekit.errors import ArgumentError, ExplainsAbsence
from tekit.files import File
from tekit.tune import definitions
from tekit.tune.results import Record
from tekit.tune.space import ListedSpace
from tekit.tune.tuner import Callback, GridSearchTuner, GuidedTuner

Workload = Callable[..., Sequence[te.Tensor]]

_workloads: dict[str, Workload] = {}


def register_workload(func_name: str | Workload, f: Workload | None = None, override: bool = False) -> object:
    """Let a task name a function that returns its inputs and outputs. A notebook's cell may define it again."""
    if callable(func_name):
        return register_workload(func_name.__name__, func_name, True)
    if f is None:
        return lambda function: register_workload(func_name, function, override)
    if func_name in _workloads and not override:
        raise ArgumentError(f"a workload named {func_name!r} is already registered.", "Pass override=True.")
    _workloads[func_name] = f
    return f


def LocalRunner(
    timeout: float = 10,
    number: int = 3,
    repeat: int = 1,
    min_repeat_ms: float = 100,
    cooldown_interval: float = 0,
    enable_cpu_cache_flush: bool = False,
    device: int = 0,
) -> tune.LocalRunner:
    """autotvm's runner, with this package's defaults."""
    only("LocalRunner", "device", device, 0)
    return tune.LocalRunner(timeout, number, repeat, min_repeat_ms, cooldown_interval, enable_cpu_cache_flush)


class LocalRPCMeasureContext(ExplainsAbsence):
    """Holds a `runner`. TVM starts a server to keep a crash out of the search; here each trial has a process anyway."""

    def __init__(self, *, min_repeat_ms: float = 0, **options: float) -> None:
        self.runner = LocalRunner(min_repeat_ms=min_repeat_ms, **options)  # type: ignore[arg-type]


@dataclass
class TuningOptions(ExplainsAbsence):
    """How many schedules to measure, and how. The search learns after each, so a round's size decides nothing."""

    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64
    verbose: int = 1
    builder: tune.LocalBuilder | str = "local"
    runner: tune.LocalRunner | str = "local"
    measure_callbacks: Sequence[Callback] | None = None


@dataclass
class CostModel(ExplainsAbsence):
    """Stands for the automatic scheduler's own model, and holds the logs that a search should start from."""

    logs: list[File] = field(default_factory=list, init=False)

    def update_from_file(self, file_name: File) -> None:
        """Count a log's trials as made already."""
        self.logs.append(file_name)


@dataclass(frozen=True)
class PreloadMeasuredStates:
    """Has a search count a log's trials as made already."""

    filename: File


class SketchPolicy(ExplainsAbsence):
    """What a search starts from. Its candidates are always the automatic scheduler's."""

    def __init__(
        self,
        task: SearchTask,
        program_cost_model: CostModel | None = None,
        params: None = None,
        seed: int | None = None,
        verbose: int = 1,
        init_search_callbacks: Sequence[PreloadMeasuredStates] | None = None,
    ) -> None:
        only("SketchPolicy", "params", params or None, None)
        self.task, self.seed, self.verbose = task, seed, verbose
        self.logs = [each.filename for each in init_search_callbacks or ()]
        self.logs += program_cost_model.logs if program_cost_model else []


class ComputeDAG(ExplainsAbsence):
    """A definition's arguments. It prints as its stages."""

    def __init__(self, tensors: Sequence[te.Tensor]) -> None:
        if not isinstance(tensors, list | tuple) or not all(isinstance(each, te.Tensor) for each in tensors):
            raise ArgumentError(f"a workload returned {tensors!r:.60}.", "Return its inputs and outputs, as [A, B, C].")
        self.tensors = list(tensors)
        self.results = [tensor for tensor in tensors if not isinstance(tensor.op, te.PlaceholderOp)]
        plain = te.create_schedule(self.results)
        self.outputs, self.flop_ct = plain.outputs, tune.count_flop(plain)

    def __str__(self) -> str:
        lines = []
        for op in upstream(self.outputs):
            if isinstance(op, te.ComputeOp):
                lines += [f"{op.name}[{', '.join(axis.name for axis in op.axis)}] = {body}" for body in op.body]
            else:
                lines += [repr(tensor) for tensor in op.outputs]
        return "\n".join(lines)


class SearchTask(ExplainsAbsence):
    """A definition and a target. `tune` measures schedules, and `apply_best` makes the fastest of a log again."""

    def __init__(
        self,
        func: Workload | str,
        args: Sequence[object] = (),
        *,
        target: targets.Spelling,
        target_host: targets.Spelling = None,
        desc: str = "",
        **others: object,
    ) -> None:
        for option, value in others.items():
            only("SearchTask", option, value or None, None)
        if not callable(func) and func not in _workloads:
            raise ArgumentError(f"there is no workload called {func!r}.", "Pass the function itself.")
        self.compute_dag = ComputeDAG((func if callable(func) else _workloads[func])(*args))
        self.workload_key = json.dumps([getattr(func, "__name__", func), *args], default=str)
        self.target, self.desc = targets.TvmTarget(target, target_host), desc

    def tune(self, tuning_options: TuningOptions, search_policy: SketchPolicy | None = None) -> list[Record]:
        """Measure up to `num_measure_trials` more schedules, each checked against the definition. Return all trials."""
        options, policy = tuning_options, search_policy or SketchPolicy(self)
        if options.num_measure_trials < 1:
            return []
        earlier = [record for log in dict.fromkeys(policy.logs) for record in tune.record.load_from_file(log)]
        count = options.num_measure_trials + len(earlier)
        task = definitions.task_of(self.compute_dag.tensors, self.target.native, count, ())
        is_ranked = isinstance(task.config_space, ListedSpace)
        tuner = (GridSearchTuner if is_ranked else GuidedTuner)(task, seed=policy.seed)
        tuner.load_history(earlier)
        callbacks = list(options.measure_callbacks or ())
        if options.verbose and policy.verbose:
            trials = min(options.num_measure_trials, task.config_space.range_length)
            callbacks.append(tune.callback.progress_bar(trials, self.desc or self.workload_key))
        measure = tune.measure_option(options.builder, LocalRunner() if options.runner == "local" else options.runner)
        patience = options.early_stopping if (options.early_stopping or 0) > 0 else None
        tuner.tune(options.num_measure_trials, measure, patience, callbacks)
        return tuner.records

    def apply_best(self, log_file: File | Sequence[Record]) -> tuple[te.Schedule, list[te.Tensor]]:
        """The fastest schedule that a log has for this definition on this machine, and its arguments."""
        dag = self.compute_dag
        with tune.apply_history_best(log_file):
            config = tune.logged_config(dag.outputs, self.target.native)
        if config is None:
            raise ArgumentError(
                f"{log_file!s:.200} has no trial of {self.workload_key} that worked on this machine.",
                "Call tune with num_measure_trials and measure_callbacks=[RecordToFile(that file)].",
            )
        return ops.schedule(dag.results, self.target.native, config), list(dag.tensors)

    def print_best(self, log_file: File, print_mode: str = "schedule") -> str:
        """That schedule's steps, or with "cuda" its source."""
        only("print_best", "print_mode", print_mode, "cuda", "schedule")
        s, args = self.apply_best(log_file)
        return str(s) if print_mode == "schedule" else tekit.build(s, args, "sim").get_source("cuda")


def create_task(
    func: Workload | str, args: Sequence[object], target: targets.Spelling, target_host: targets.Spelling = None
) -> SearchTask:
    """`SearchTask`, as it was in TVM 0.7."""
    return SearchTask(func, args, target=target, target_host=target_host)


def auto_schedule(
    task: SearchTask, search_policy: SketchPolicy | None = None, tuning_options: TuningOptions | None = None
) -> tuple[te.Schedule, list[te.Tensor]]:
    """`tune` and `apply_best` in one, as in TVM 0.7. With no trials, it gives the cost model's choice."""
    if records := task.tune(tuning_options or TuningOptions(), search_policy):
        return task.apply_best(records)
    return ops.schedule(task.compute_dag.results, task.target.native), list(task.compute_dag.tensors)
