"""Give templates the best settings that a log knows."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable

from tekit.errors import ArgumentError
from tekit.runtime.target import KINDS, Target
from tekit.tune.config import Config
from tekit.tune.dispatch import Workload, histories
from tekit.tune.fingerprint import is_comparable
from tekit.tune.knobs import setting_of
from tekit.tune.plain import workload_key
from tekit.tune.record import best_of, load_from_file
from tekit.tune.results import MeasureInput, Record, device_of, stored_config
from tekit.tune.targets import AnyTarget


def records_in(source: object) -> list[Record]:
    """The trials of a log file, of a search, or of a list of such things."""
    if isinstance(source, str | os.PathLike):
        return list(load_from_file(source))
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], MeasureInput):
        return [source]
    source = getattr(source, "records", source)
    if not isinstance(source, Iterable | None):
        raise ArgumentError(f"{source!r:.60} is not a tuning log.", "Give a file's name, or what tune.search returned.")
    return [record for each in source or () for record in records_in(each)]


class ApplyHistoryBest:
    """Inside this block, templates, `ops.schedule` and `explore` start from the best trial of their workload.

        with tune.apply_history_best("matmul.log"):
            s, args = matmul(512)

    `records` is a log's name, a search's result, or a list of those. Only trials on this machine's device count,
    and none that was made before its template was edited.
    """

    def __init__(self, records: object) -> None:
        self.trials: dict[str, list[Record]] = {}  # those that worked, by workload
        for inp, result in records_in(records):
            if result.cost < math.inf:
                self.trials.setdefault(workload_key(inp.task.workload), []).append((inp, result))

    def query(self, target: AnyTarget | str | None, workload: Workload, code: str = "") -> Config | None:
        """The best config, if there is one. `code` is the template's fingerprint, where the caller knows it."""
        name, trials = str(workload[0]), self.trials.get(workload_key(workload), [])
        trials = _on_this_device(trials, target or Target.current(), name)
        if trials and code:
            trials = _of_this_code(trials, code, name)
        if not trials:
            return None
        config = best_of(trials)[0].config
        return stored_config(setting_of(config.entities), config.index)

    def __enter__(self) -> ApplyHistoryBest:
        histories.set((*histories.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        histories.set(histories.get()[:-1])


def _on_this_device(trials: list[Record], target: AnyTarget | str | None, name: str) -> list[Record]:
    """With no target, the log's own serves."""
    logged = {str(inp.target) for inp, _ in trials}
    if target is None:
        targets: list[AnyTarget] = [Target(kind) for kind in KINDS if kind in logged]
    else:
        targets = [Target(target) if isinstance(target, str) else target]
    tuned_on = list(dict.fromkeys(result.device for _, result in trials))
    here = [device_of(each) for each in targets if str(each) in logged]
    if not targets:  # the log is an accelerator's, and any machine simulates that alike
        here = tuned_on
    for device in here:
        if device in tuned_on:
            return [(inp, result) for inp, result in trials if result.device == device]
    if here:
        warnings.warn(
            f"`{name}` was tuned on {'; '.join(tuned_on)}, but this is {here[0]}, so it gets the fallback.",
            stacklevel=3,
        )
    return []


def _of_this_code(trials: list[Record], code: str, name: str) -> list[Record]:
    """The trials of the template as it is now, or else those that cannot be shown to be of another."""
    current = [(inp, result) for inp, result in trials if inp.task.code == code]
    undecided = [(inp, result) for inp, result in trials if not is_comparable(inp.task.code)]
    if not current and not undecided:
        warnings.warn(
            f"`{name}`, or something that it uses, was edited after tuning, so it gets the fallback. Search again.",
            stacklevel=3,
        )
    return current or undecided


apply_history_best = ApplyHistoryBest
