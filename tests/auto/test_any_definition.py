"""Whatever the definition, the processor and the knobs, an automatic schedule computes the right values."""

import numpy as np
import pytest

import tekit
from tekit import auto, tune
from tekit.auto import ranking
from tekit.auto.cpu.sketch import CpuScheduler
from tests.auto.definitions import KINDS, SMALL_CACHES, drawn
from tests.fuzz.pipelines import random_pipeline
from tests.fuzz.trial import compare

# Any CPU can run what is scheduled for these.
PROCESSORS = [
    auto.Processor(32, 16, 2, caches=SMALL_CACHES, fork=10),
    auto.Processor(64, 32, 3, caches=SMALL_CACHES, fork=10),
    auto.Processor(16, 32, 8),
]


def with_random_knobs(outputs, rng, scheduler):
    """Knobs appear and change with those before them, so each round sets the ones that the last declared."""
    values = {}
    for _ in range(3):
        config = tune.Config(values, strict=False)
        schedule = auto.schedule(outputs, config, scheduler=scheduler)
        drawn = {name: knob.choices[rng.integers(len(knob.choices))] for name, knob in config.knobs.items()}
        values = {name: value for name, value in drawn.items() if rng.random() < 0.6} | values
    return schedule


@pytest.mark.parametrize("seed", range(30))
def test_the_fuzzers_pipelines_on_every_target(seed):
    pipeline = random_pipeline(np.random.default_rng(seed))
    schedule = auto.schedule(list(pipeline.outputs))
    has_halves = any(tensor.dtype == "float16" for tensor in pipeline.args)
    # numba takes a second over each, and has no float16.
    for target in ["cpu", "sim", *["numba"] * (seed % 5 == 0 and not has_halves)]:
        compare(tekit.build(schedule, pipeline.args, target), pipeline)


@pytest.mark.parametrize("seed", range(100, 120))
def test_the_fuzzers_pipelines_under_any_knobs(seed):
    rng = np.random.default_rng(seed)
    pipeline = random_pipeline(rng)
    schedule = with_random_knobs(list(pipeline.outputs), rng, CpuScheduler(PROCESSORS[seed % 3]))
    compare(tekit.build(schedule, pipeline.args), pipeline)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_each_kind_of_definition(kind, seed):
    rng = np.random.default_rng(seed)
    pipeline = drawn(kind, rng)
    outputs, scheduler = list(pipeline.outputs), CpuScheduler(PROCESSORS[seed % 3])
    schedule = with_random_knobs(outputs, rng, scheduler) if seed % 2 else auto.schedule(outputs, scheduler=scheduler)
    compare(tekit.build(schedule, pipeline.args), pipeline)
    # No group was left with plain loops because lowering refused all its schedules.
    groups = auto.graph.Graph(tekit.te.create_schedule(outputs)).groups()
    assert all(ranking.ranked(group, scheduler) for group in groups)
