"""The tuning log: a line of JSON for each trial, added as soon as it is measured."""

from __future__ import annotations

import json
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tekit.errors import ArgumentError
from tekit.tune.knobs import setting_of
from tekit.tune.plain import plain, workload_key
from tekit.tune.results import SECONDS, MeasureErrorNo, MeasureInput, MeasureResult, Record, stored_config

VERSION = 1
_START = '{"tekit_log":'
File = str | os.PathLike[str]


class LoggedTask(NamedTuple):
    """What a log keeps of a task."""

    workload: tuple[Any, ...]
    flop: float
    revision: str

    @property
    def name(self) -> str:
        return str(self.workload[0])

    @property
    def args(self) -> tuple[Any, ...]:
        return self.workload[1:]


def encode(inp: MeasureInput, result: MeasureResult) -> str:
    """One trial as one line, all in ASCII."""
    return json.dumps(
        {
            "tekit_log": VERSION,
            "workload": plain(inp.task.workload),
            "target": str(inp.target),
            "device": result.device,
            "config": setting_of(inp.config.entities),
            "status": MeasureErrorNo(result.error_no).name.lower(),
            "costs": list(result.costs),
            "metric": result.metric,
            "message": result.message,
            "flop": inp.task.flop,
            "revision": inp.task.revision,
            "index": inp.config.index,
            "took": round(result.all_cost, 3),
            "time": round(result.timestamp, 3),
        }
    )


def decode(row: str, where: str = "this line") -> Record:
    """The trial that `encode` wrote."""
    try:
        data = json.loads(row)
        if "tekit_log" not in data and {"input", "result"} <= {*data}:
            raise ArgumentError(f"{where} is from a log of TVM's, which timed other code.", "Tune again with tekit.")
        if data["tekit_log"] != VERSION:
            raise ArgumentError(
                f"{where} has format version {data['tekit_log']!r}, and this tekit reads version {VERSION}.",
                "Upgrade tekit, or start a new log.",
            )
        costs = tuple(float(cost) for cost in _typed(data, "costs", list))
        if not all(0 <= cost < math.inf for cost in costs) or not _typed(data, "workload", list):
            raise ValueError("a cost is negative or not finite, or the workload is empty")
        task = LoggedTask(tuple(data["workload"]), float(data["flop"]), _typed(data, "revision", str))
        config = stored_config(data["config"], _typed(data, "index", int | None))
        words = [_typed(data, name, str) for name in ("message", "device", "metric")]
        status = MeasureErrorNo[data["status"].upper()]
        result = MeasureResult(costs, status, float(data["took"]), float(data["time"]), *words)
        return MeasureInput(_typed(data, "target", str), task, config), result
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ArgumentError(
            f"{where} is not a trial in a tuning log ({problem}): {row:.60}", "Delete that line, or name another file."
        ) from None


def _typed(data: dict[str, Any], name: str, kind: Any) -> Any:
    if not isinstance(data[name], kind):
        raise TypeError(f"its {name} cannot be {data[name]!r:.30}")
    return data[name]


def _is_torn(row: str) -> bool:
    """Whether it is the start of a trial, as a crash in the middle of writing leaves it."""
    try:
        json.JSONDecoder().raw_decode(row)
    except ValueError:
        return row[: len(_START)] == _START[: len(row)]
    return False


def load_from_file(filepath: File) -> Iterator[Record]:
    """Each `(MeasureInput, MeasureResult)` in a log. A line that was cut short is skipped, with a warning."""
    try:
        data = Path(filepath).expanduser().read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read the log {filepath}: {error.strerror}.") from None
    records = []
    for number, line in enumerate(re.split("\r\n?|\n", data.decode(json.detect_encoding(data), "replace")), 1):
        # Logs that were joined may have two trials on a line.
        for part in re.split(f"(?={re.escape(_START)})", line):
            row, where = part.strip("\0\x1a\ufeff \t"), f"line {number} of {filepath}"
            if row.startswith("#"):
                break
            if row and _is_torn(row):
                warnings.warn(f"{where} is cut short or damaged, so that trial is left out.", stacklevel=2)
            elif row:
                records.append(decode(row, where))
    return iter(records)


def append(filepath: File, records: Iterable[Record]) -> None:
    """Add trials to a log, starting on a fresh line. One write adds them all, so that searches may share a file."""
    text = "".join(encode(*record) + "\n" for record in records)
    try:
        with Path(filepath).expanduser().open("ab+", buffering=0) as file:
            size = file.tell()
            file.seek(0)
            if not json.detect_encoding(file.read(4)).startswith("utf-8"):
                raise ArgumentError(f"cannot add to {filepath}, which is not in UTF-8.", "Save it as UTF-8 first.")
            file.seek(max(size - 1, 0))
            file.write((("" if file.read(1) in (b"", b"\n") or not text else "\n") + text).encode())
    except OSError as error:
        raise ArgumentError(f"cannot write the log {filepath}: {error.strerror}.") from None


def best_records(records: Iterable[Record]) -> dict[tuple[str, str], Record]:
    """The best trial for each workload and device.

    Only like is compared with like: times come before other costs, and then the template's latest revision.
    """
    groups: dict[tuple[str, str], list[Record]] = {}
    for inp, result in records:
        if result.cost < math.inf:
            groups.setdefault((workload_key(inp.task.workload), result.device), []).append((inp, result))
    best = {}
    for key, group in groups.items():
        newest, measured = max(group, key=lambda record: (record[1].metric.startswith(SECONDS), record[1].timestamp))
        alike = [
            each for each in group if (each[0].task.revision, each[1].metric) == (newest.task.revision, measured.metric)
        ]
        best[key] = min(alike, key=lambda record: record[1].cost)
    return best


def pick_best(in_file: File, out_file: File) -> None:
    """Write just the best trial of each workload and device to `out_file`, counting those that it already has."""
    out = Path(out_file).expanduser().resolve()
    records = [*load_from_file(in_file), *(load_from_file(out) if out.exists() else ())]
    draft = out.with_name(f"{out.name}.{os.getpid()}.new")
    append(draft, best_records(records).values())
    draft.replace(out)
