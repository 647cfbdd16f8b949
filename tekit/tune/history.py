"""Give templates the best settings that a log knows."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from tekit.backends.target import KINDS, Target
from tekit.errors import ArgumentError
from tekit.tune.config import Config
from tekit.tune.dispatch import histories
from tekit.tune.knobs import setting_of
from tekit.tune.plain import workload_key
from tekit.tune.record import best_records, load_from_file
from tekit.tune.results import MeasureInput, Record, device_of, stored_config


def records_in(source: Any) -> list[Record]:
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

    `records` is a log's name, a search's result, or a list of those. Only trials on this machine's device count.
    """

    def __init__(self, records: Any) -> None:
        self.best: dict[str, dict[str, Record]] = {}
        for (workload, device), record in best_records(records_in(records)).items():
            self.best.setdefault(workload, {})[device] = record

    def query(self, target: Any, workload: Sequence[Any]) -> Config | None:
        """The best config, if there is one. With no target here or around the call, the log's own serves."""
        devices = self.best.get(workload_key(workload))
        if not devices:
            return None
        target = target or Target.current()
        logged = {str(inp.target) for inp, _ in devices.values()}
        if target is None:
            targets = [Target(kind) for kind in KINDS if kind in logged]
        else:
            targets = [Target(target) if isinstance(target, str) else target]
        here = [device_of(each) for each in targets if str(each) in logged]
        for device in here + [device for device in devices if not targets]:
            if device in devices:
                config = devices[device][0].config
                return stored_config(setting_of(config.entities), config.index)
        if here:
            warnings.warn(
                f"`{workload[0]}` was tuned on {'; '.join(devices)}, but this is {here[0]}, so it gets the fallback.",
                stacklevel=2,
            )
        return None

    def __enter__(self) -> ApplyHistoryBest:
        histories.set((*histories.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        histories.set(histories.get()[:-1])


apply_history_best = ApplyHistoryBest
