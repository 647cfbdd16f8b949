"""The same schedules in tekit, classic TVM (given `--tvm PYTHON`) and Halide: lowering, building and running."""

from __future__ import annotations

import atexit
import itertools
import os
import runpy
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import tekit
from benchmarks import halide_twins
from benchmarks.harness import Contestant, Race, Table, settings, timed

WORKER = str(Path(__file__).with_name("scripts") / "classic_worker.py")
_fresh = itertools.count(1)


@cache
def _worker(name: str) -> subprocess.Popen[str]:
    from tekit.backends.cpu import host

    command = [sys.executable, "-m", "tekit.classic"] if name == "tekit" else [str(settings.tvm)]
    process = subprocess.Popen(
        [*command, WORKER, f"llvm -mcpu={host().name}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TOPHUB_LOCATION": "NONE"},
    )
    atexit.register(process.communicate)
    return process


def _served(name: str, request: str) -> Contestant:
    """The worker checks what it runs against NumPy before it times it."""

    def turn() -> float:
        worker = _worker(name)
        assert worker.stdout
        print(request, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    return Contestant(name, turn)


@cache
def _work() -> Any:
    import tekit.classic  # noqa: F401

    return runpy.run_path(WORKER)["WORK"]


def _halide(task: str, name: str) -> Contestant:
    import halide as hl

    make, size = _work()[name]
    twin, target = (
        getattr(halide_twins, name),
        hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.NoAsserts),
    )

    def build() -> float:
        start = time.perf_counter()
        pipeline, inputs, _ = twin(hl, size + 32 * next(_fresh))
        pipeline.compile_to_callable([image for image, _ in inputs], target)
        return time.perf_counter() - start

    if task == "build":
        return Contestant("Halide", build)
    pipeline, inputs, shape = twin(hl, size)
    function = pipeline.compile_to_callable([image for image, _ in inputs], target)
    rng = np.random.default_rng(0)
    arrays = [
        np.asarray(tekit.nd.array(rng.integers(-3, 4, each).astype("float32")))
        for each in (*[each for _, each in inputs], shape)
    ]
    buffers = [hl.Buffer(array) for array in arrays]
    function(*buffers)
    np.testing.assert_array_equal(arrays[-1], make(size)[2](*arrays[:-1]))
    return timed("Halide", lambda: function(*buffers))


def race(task: str, name: str) -> Race:
    peers = [_served("TVM", f"{task} {name}")] if settings.tvm else []
    return Race(_served("tekit", f"{task} {name}"), peers + ([] if task == "lower" else [_halide(task, name)]))


def rebuild(name: str) -> Race:
    make, size = _work()[name]
    programs = (tekit.lower(*make(size)[:2]) for _ in itertools.count())
    tekit.build(next(programs), target="cpu")

    def turn() -> float:
        program, start = next(programs), time.perf_counter()
        tekit.build(program, target="cpu")
        return time.perf_counter() - start

    return Race(Contestant("tekit", turn), [])


CPU = ["matmul", "blur", "conv2d"]
TABLES = [
    Table("schedule, lower and print", {name: partial(race, "lower", name) for name in [*CPU, "gpu_conv2d"]}, 5, 2),
    Table("schedule to callable, never seen before", {name: partial(race, "build", name) for name in CPU}, 2),
    Table("a repeated build, after lowering", {name: partial(rebuild, name) for name in CPU}),
    Table("the same schedule's run time", {name: partial(race, "run", name) for name in CPU}, each_goal=1),
]
