"""Which settings each search tries. The costs are the simulator's estimates, which are the same on every machine."""

import functools
import statistics

import pytest

import tekit
from tekit import tune
from tekit.tune.tuner import GATuner, GridSearchTuner, GuidedTuner, RandomTuner, XGBTuner
from tests.tune.templates import distance_from_four, double, gpu_matmul, matmul


def drive(tuner, cost, trials):
    while len(tuner.records) < trials and (configs := tuner.next_batch(1)):
        result = tune.MeasureResult((cost(configs[0].index),), tune.MeasureErrorNo.NO_ERROR, 0, 0)
        tuner.update([tune.MeasureInput("sim", tuner.task, configs[0])], [result])
    return tuner


def test_guided_beats_random_at_equal_trials():
    task = tune.task.create(gpu_matmul, (128,), "sim")

    @functools.cache
    def cost(point):
        return tekit.trace(*task.instantiate(task.config_space.get(point)), limit=20_000).gpu_time

    guided, blind = (
        [drive(kind(task, seed=seed), cost, 30).best_cost for seed in range(5)] for kind in (GuidedTuner, RandomTuner)
    )
    assert sum(a < b for a, b in zip(guided, blind, strict=True)) >= 4
    assert statistics.geometric_mean(guided) < 0.85 * statistics.geometric_mean(blind)


@pytest.mark.parametrize("kind", [GridSearchTuner, RandomTuner, GuidedTuner])
def test_each_valid_setting_is_tried_once(kind):
    def template():
        tune.get_config().multi_filter(lambda knobs: knobs["i"].size[1] <= knobs["j"].size[1])
        return matmul(2)

    task = tune.task.create(template)
    tuner = drive(kind(task, seed=1), lambda point: 1 + point * 7 % 11, 1000)
    assert len(tuner.records) == len(tuner.costs) == len(task.config_space) == 36 and not tuner.has_next()
    assert (list(tuner.costs) == sorted(tuner.costs)) == (kind is GridSearchTuner)


def test_the_guided_search_starts_from_the_fallback():
    def template():
        tune.get_config().define_knob("style", ["a", (1, 2), None, len], default=None)
        return double(8)

    assert XGBTuner is GATuner is GuidedTuner
    with pytest.warns(UserWarning, match="no use for loss_type"):
        tuner = drive(XGBTuner(tune.task.create(template), loss_type="rank"), lambda point: 1 + point, 12)
    assert tuner.records[0][0].config.values == {"style": None, "tile": 1} and len(tuner.costs) == 12


def test_early_stopping():
    tuner = GridSearchTuner(tune.task.create(double, (8,), "sim"), range_idx=(1, 5))
    tuner.tune(9, tune.measure_option(cost=distance_from_four), early_stopping=1)
    assert [inp.config["tile"].val for inp, _ in tuner.records] == [2, 3, 4, 6]
