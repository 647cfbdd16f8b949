"""A quick share of the random trials. `python -m tests.fuzz` runs as many as you like."""

import numpy as np
import pytest

import tekit
from tekit.ir.evaluate import evaluate
from tests.fuzz.tensorized import tensorized
from tests.fuzz.trial import compare, make, trial


@pytest.mark.parametrize(
    ("kind", "target", "count"),
    [("cpu", "sim", 400), ("cpu", "cpu", 200), ("tails", "cpu", 40), ("gpu", "sim", 400), ("gpu", "opencl", 30)],
)
def test_legal_schedules_are_accepted_and_equal_numpy(kind, target, count):
    assert sum(trial(kind, seed, [target]) for seed in range(count)) == count


@pytest.mark.parametrize(
    ("kind", "seed", "target"),
    [
        pytest.param("cpu", 11298, "cpu", id="masked lanes that share an element"),
        pytest.param("cpu", 14200, "cpu", id="a ragged split of a one-element box, under symbolic rows"),
        pytest.param("gpu", 12546, "sim", id="a box for each virtual thread, read by a stage with none"),
        pytest.param("windows", 1126, "sim", id="a stencil past the end of a fused row"),
        pytest.param("windows", 3130, "sim", id="a rolling buffer inside a scan"),
        pytest.param("windows", 3175, "sim", id="a chain with an index that cannot be inverted"),
        *[
            pytest.param("gpu", seed, "opencl", id=f"barriers that trouble PoCL, {seed}")
            for seed in (2014, 2019, 9025, 30302, 40152, 40297)
        ],
    ],
)
def test_rare_schedules(kind, seed, target):
    assert trial(kind, seed, [target]) == 1


def test_a_stage_of_a_scan_whose_region_hangs_over_the_next_row():
    pipeline, schedule = make("windows", 132)
    schedule = schedule.replay(len(schedule.steps) - 1)  # the last call is a rolling buffer that cannot roll
    compare(tekit.build(schedule, pipeline.args, "sim"), pipeline)


@pytest.mark.parametrize(("target", "count"), [("sim", 600), ("cpu", 200)])
def test_wild_schedules_are_right_or_refused(target, count):
    assert count * 0.2 < sum(trial("wild", seed, [target]) for seed in range(count)) < count * 0.8


@pytest.mark.parametrize(("target", "count"), [("sim", 300), ("cpu", 100), ("opencl", 12)])
def test_sliding_windows_and_attached_scans_are_right_or_refused(target, count):
    assert sum(trial("windows", seed, [target]) for seed in range(count)) > count * 0.4


@pytest.mark.parametrize(("kind", "count"), [("cpu", 10), ("tails", 2)])
def test_a_few_on_numba_which_compiles_slowly(kind, count):
    assert sum(trial(kind, seed, ["numba"]) for seed in range(count)) == count


def at(exprs, point):
    return [int(evaluate(expr, dict.fromkeys(expr.free, 0) | point)) for expr in exprs]


def test_every_match_equals_numpy_and_every_counterexample_and_remedy_is_real():
    matches = counterexamples = remedies = 0
    for seed in range(300):
        pipeline, schedule, stage = tensorized(np.random.default_rng(seed))
        match = tekit.match(schedule, stage)
        if match.ok:
            matches += 1
            compare(tekit.build(schedule, pipeline.args, "sim"), pipeline)
        for remedy in [remedy for remedy in match.remedies if remedy.schedule]:
            remedies += 1
            compare(tekit.build(remedy.schedule, pipeline.args, "sim"), pipeline)
        if (found := match.counterexample) and not pipeline.symbolic and found.operand.tensor in pipeline.args:
            counterexamples += 1
            shape = [int(extent) for extent in found.operand.tensor.shape]
            assert np.ravel_multi_index(found.element, shape) == found.offset != found.intrinsic_offset
            # The loops do touch that element, in a whole tile, and the window's strides do lead elsewhere.
            point, operand = found.tile | found.lane, found.operand
            (access, *_) = [each for each in operand.accesses if at(each.element, point) == list(found.element)]
            reach = np.dot(at(access.declared, point), at(match.expected_strides(operand), point))
            start = at([operand.offset], point)[0]
            assert at([match.full], point) == [1]
            assert found.intrinsic_offset in (
                start + reach,
                start + np.dot(at(access.declared, point), at(operand.strides, point)),
            )
    assert min(matches, counterexamples * 5, remedies * 20) > 100
