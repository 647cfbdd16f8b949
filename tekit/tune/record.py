"""The tuning log: a line of JSON for each trial, added as soon as it is measured."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Any

from tekit.errors import ArgumentError
from tekit.files import File, write_atomically
from tekit.tune.knobs import setting_of
from tekit.tune.plain import plain, workload_key
from tekit.tune.results import SECONDS, LoggedTask, MeasureErrorNo, MeasureInput, MeasureResult, Record, stored_config

VERSION = 1
_START = '{"tekit_log":'


def encode(inp: MeasureInput, result: MeasureResult) -> str:
    """One trial as one line, all in ASCII."""
    fingerprints = {"code": inp.task.code, "method": result.method}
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
            **{name: value for name, value in fingerprints.items() if value},
        }
    )


def decode(row: str, where: str = "this line") -> Record:
    """The trial that `encode` wrote."""
    try:
        data = json.loads(row)
        if "tekit_log" not in data and {"input", "result"} <= {*data}:
            raise ArgumentError(f"{where} is from a log of TVM's, which timed other code.", "Tune again with tekit.")
        if _typed(data, "tekit_log", int) != VERSION:
            raise ArgumentError(
                f"{where} has format version {data['tekit_log']!r}, and this tekit reads version {VERSION}.",
                "Upgrade tekit, or start a new log.",
            )
        data = {"code": "", "method": ""} | data
        costs = tuple(float(cost) for cost in _typed(data, "costs", list))
        if not all(0 <= cost < math.inf for cost in costs) or not _typed(data, "workload", list):
            raise ValueError("a cost is negative or not finite, or the workload is empty")
        digests = [_typed(data, name, str) for name in ("revision", "code")]
        task = LoggedTask(tuple(data["workload"]), float(data["flop"]), *digests)
        config = stored_config(data["config"], _typed(data, "index", int | None))
        words = [_typed(data, name, str) for name in ("message", "device", "metric", "method")]
        status = MeasureErrorNo[data["status"].upper()]
        result = MeasureResult(costs, status, float(data["took"]), float(data["time"]), *words)
        return MeasureInput(_typed(data, "target", str), task, config), result
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ArgumentError(
            f"{where} is not a trial in a tuning log ({problem}): {row:.60}", "Delete that line, or name another file."
        ) from None


def _typed(data: dict[str, Any], name: str, kind: type | UnionType) -> Any:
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


def _lines(records: Iterable[Record]) -> str:
    return "".join(encode(*record) + "\n" for record in records)


def append(filepath: File, records: Iterable[Record]) -> None:
    """Add trials to a log, starting on a fresh line. One write adds them all, so that searches may share a file."""
    unwritten = _lines(records).encode()
    try:
        with Path(filepath).expanduser().open("ab+", buffering=0) as file:
            size = file.tell()
            file.seek(0)
            if not json.detect_encoding(file.read(4)).startswith("utf-8"):
                raise ArgumentError(f"cannot add to {filepath}, which is not in UTF-8.", "Save it as UTF-8 first.")
            file.seek(max(size - 1, 0))
            if unwritten and file.read(1) not in (b"", b"\n"):
                unwritten = b"\n" + unwritten
            while unwritten:  # a disk that fills up takes a part, and only the next write says why
                unwritten = unwritten[file.write(unwritten) :]
    except OSError as error:
        raise ArgumentError(f"cannot write the log {filepath}: {error.strerror}.") from None


def best_of(records: Sequence[Record]) -> Record:
    """The best of some trials of one workload on one device, all of which worked.

    Only like is compared with like: times come before other costs, and then the latest template and cost function.
    """

    def experiment(record: Record) -> tuple[str, ...]:
        inp, result = record
        return inp.task.revision, result.metric, result.method

    newest = max(records, key=lambda record: (record[1].metric.startswith(SECONDS), record[1].timestamp))
    alike = [record for record in records if experiment(record) == experiment(newest)]
    return min(alike, key=lambda record: record[1].cost)


def pick_best(in_file: File, out_file: File) -> None:
    """Write the best trial of each workload, device and version of a template to `out_file`, counting those it has."""
    records = list(load_from_file(in_file))
    if Path(out_file).expanduser().exists():
        records += load_from_file(out_file)
    groups: dict[tuple[str, str, str], list[Record]] = {}
    for inp, result in records:
        if result.cost < math.inf:
            groups.setdefault((workload_key(inp.task.workload), result.device, inp.task.code), []).append((inp, result))
    write_atomically(out_file, _lines(map(best_of, groups.values())))
