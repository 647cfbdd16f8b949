"""What was tried, and how it went."""

from __future__ import annotations

import math
import statistics
from enum import IntEnum
from typing import NamedTuple

from tekit.backends import cpu
from tekit.runtime import nd
from tekit.runtime.target import Target
from tekit.tune.config import Config
from tekit.tune.dispatch import Workload
from tekit.tune.knobs import Setting, entity_of
from tekit.tune.targets import AnyTarget
from tekit.tune.task import Task

SECONDS = "seconds"
SI_PREFIXES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}


class MeasureErrorNo(IntEnum):
    """How a trial ended. The numbers are autotvm's."""

    NO_ERROR = 0
    INSTANTIATION_ERROR = 1  # the template or the schedule refused the setting
    COMPILE_HOST = 2  # the build was refused, or failed
    COMPILE_DEVICE = 3  # the program is past one of the device's limits
    RUNTIME_DEVICE = 4  # the run raised, or ended its process
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN_ERROR = 8  # the template has a fault of its own


class LoggedTask(NamedTuple):
    """What a log keeps of a task."""

    workload: Workload
    flop: float
    revision: str
    code: str = ""

    @property
    def name(self) -> str:
        return str(self.workload[0])

    @property
    def args(self) -> tuple[object, ...]:
        return self.workload[1:]


class MeasureInput(NamedTuple):
    """One setting of a task. Read from a log, the target is only a name."""

    target: AnyTarget | str
    task: Task | LoggedTask
    config: Config


class MeasureResult(NamedTuple):
    """`costs` has one figure for each repeat, or none if the trial failed, and then `message` says why."""

    costs: tuple[float, ...]
    error_no: MeasureErrorNo
    all_cost: float  # the seconds that the whole trial took
    timestamp: float
    message: str = ""
    device: str = ""
    metric: str = SECONDS  # what the costs are
    method: str = ""  # a fingerprint of the user's code that took part in measuring, if any did

    @property
    def cost(self) -> float:
        """The figure to make small. A failure's is infinite."""
        return statistics.median(self.costs) if self.costs and not self.error_no else math.inf


Record = tuple[MeasureInput, MeasureResult]


def stored_config(setting: Setting, index: int | None) -> Config:
    """A config from `{"tile": {"split": [-1, 8]}}`."""
    entities = {name: entity_of(kind, value) for name, one in setting.items() for kind, value in one.items()}
    config = Config({name: entity.value for name, entity in entities.items()}, strict=False)
    config.entities, config.index = entities, index
    return config


def device_of(target: AnyTarget) -> str:
    """What runs this target here. Costs are only ever compared within one device."""
    if not isinstance(target, Target):
        return repr(target)
    name = target.name
    if name in ("cpu", "numba"):
        name += f": {cpu.host().name}, {cpu.get_num_threads()} threads"
    elif name == "opencl":
        name += f": {getattr(nd.device(name), 'device_name', None)}"
    return name if target.model == "unknown" else f"{name} ({target.model})"


def describe_cost(cost: float, metric: str, flop: float, si_prefix: str = "G") -> str:
    """For example "1.25 ms, 83.1 GFLOP/s"."""
    if cost == math.inf:
        return "none yet"
    if not metric.startswith(SECONDS):
        return f"{cost:.4g} {metric}"
    if cost >= 0.9995:  # the least that rounds to 1
        time = f"{cost:.3g} s"
    elif cost >= 0.9995e-3:
        time = f"{cost * 1e3:.3g} ms"
    else:
        time = f"{cost * 1e6:.3g} µs"
    rate = flop / cost / SI_PREFIXES[si_prefix] if cost else 0
    return f"{time}, {rate:.1f} {si_prefix}FLOP/s" if rate else time
