"""A fair race: results are checked first, turns alternate, and each starts once the last one's threads are at rest.

A module in this folder lists its tables as `TABLES`. It imports its peers inside its rows, so that only the
rows that run need them.
"""

from __future__ import annotations

import math
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tekit

TURN_SECONDS = 0.03


@dataclass
class Settings:
    """What the command line chose."""

    threads: int = 1
    turns: int = 5
    tvm: str | None = None


settings = Settings()


@dataclass(frozen=True)
class Contestant:
    """`turn()` gives the seconds that the work takes, and `result()` what it computed.

    Contestants of one name are ways to use one library, and the fastest stands for it.
    """

    name: str
    turn: Callable[[], float]
    result: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Race:
    """tekit and its peers on one piece of work. `tolerance` is a share of the largest expected value."""

    ours: Contestant
    peers: Sequence[Contestant]
    expected: Any = None
    tolerance: float = 1e-4
    flop: float = 0
    turns: int | None = None  # for work so slow that it gets fewer than the others


@dataclass(frozen=True, eq=False)
class Table:
    """Races by name, each set up only when it runs, and the ratios to the fastest peer that tekit aims for."""

    title: str
    rows: Mapping[str, Callable[[], Race]]
    mean_goal: float | None = None
    each_goal: float | None = None


def timed(name: str, call: Callable[[], Any], result: Callable[[], Any] | None = None) -> Contestant:
    """A contestant whose turn is the median of as many calls as fit in it. Its result is the call's, unless given."""

    def turn() -> float:
        call()  # wakes its threads and fills the caches
        start = time.perf_counter()
        call()
        batch = math.ceil(50e-6 / (time.perf_counter() - start))  # so that reading the clock costs nothing
        times: list[float] = []
        while len(times) < 2 or time.perf_counter() - start < TURN_SECONDS:
            before = time.perf_counter()
            for _ in range(batch):
                call()
            times.append((time.perf_counter() - before) / batch)
        return statistics.median_low(times)

    def called() -> Any:
        returned = call()
        return result() if result else returned

    return Contestant(name, turn, called)


def built(output: Any, inputs: Mapping[Any, Any], constants: Mapping[Any, Any] | None = None) -> Contestant:
    """tekit as a user has it: `ops.schedule` with no tuning, called on NumPy arrays."""
    function = tekit.build(
        tekit.ops.schedule(output, "cpu", constants=constants), [*inputs, output], "cpu", constants=constants
    )
    out = np.full([int(side) for side in output.shape], 99, output.dtype)
    arrays = [*inputs.values(), out]
    return timed("tekit", lambda: function(*arrays), lambda: out)


def random(*shape: int) -> Any:
    """Seeded float32 values of both signs."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _rest() -> None:
    """Wait until no thread of this process still spins for more work."""
    for _ in range(400):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("a library's threads keep spinning, so no other can be timed fairly")


def run(race: Race) -> dict[str, float]:
    """Each name's best time in seconds, tekit's first."""
    everyone = [race.ours, *race.peers]
    for each in everyone if race.expected is not None else ():
        assert each.result, f"{each.name} has no result to check"
        margin = race.tolerance * np.abs(race.expected).max(initial=0)
        np.testing.assert_allclose(np.asarray(each.result()), race.expected, 0, margin, err_msg=f"{each.name} is wrong")
    best = dict.fromkeys([each.name for each in everyone], math.inf)
    for _ in range(min(race.turns or settings.turns, settings.turns)):
        for each in everyone:
            _rest()
            best[each.name] = min(best[each.name], each.turn())
    return best


def _duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def _judged(ratio: float, goal: float | None) -> str:
    return f"{ratio:.2f}x" + (" (miss)" if goal and round(ratio, 2) < goal else "")


def report(table: Table, names: Sequence[str]) -> Iterator[str]:
    """The Markdown of a table, a line as soon as it is measured."""
    yield f"\n### {table.title}\n\n| Work | tekit | Peers | Speed against the fastest |\n|---|---:|---|---:|"
    ratios = []
    for name in names:
        race = table.rows[name]()
        (_, ours), *peers = run(race).items()
        speed = f" ({race.flop / ours / 1e9:.0f} GFLOP/s)" if race.flop else ""
        others = ", ".join(f"{peer} {_duration(seconds)}" for peer, seconds in peers)
        ratios += [min(seconds for _, seconds in peers) / ours] if peers else []
        verdict = _judged(ratios[-1], table.each_goal) if peers else ""
        yield f"| {name} | {_duration(ours)}{speed} | {others} | {verdict} |"
    if ratios:
        goals = {"as the mean": table.mean_goal, "on each row": table.each_goal}
        aim = " and ".join(f"{goal:g}x {where}" for where, goal in goals.items() if goal)
        mean = _judged(statistics.geometric_mean(ratios), table.mean_goal)
        yield f"\nGeometric mean {mean}, lowest {min(ratios):.2f}x." + (f" The goal is {aim}." if aim else "")


def machine() -> str:
    """A line on the hardware and the settings."""
    from tekit.backends.cpu import host

    tekit.set_num_threads(settings.threads)
    return (
        f"{host().name} ({platform.machine()}, {host().vector_bytes * 8}-bit vectors), {settings.threads} threads, "
        f"Python {platform.python_version()}, NumPy {np.__version__}; the best of {settings.turns} alternating turns."
    )
