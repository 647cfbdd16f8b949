"""Searches with no template, and the cost model's part in searches with one."""

import os
import statistics

import pytest

import tekit
from tekit import auto, ops, te, tune
from tests.tune.templates import matmul


def product(n=48, depth=40):
    A, B = te.placeholder((n, depth), name="A"), te.placeholder((n, depth), name="B")
    k = te.reduce_axis((0, depth), "k")
    return [A, B, te.compute((n, n), lambda i, j: te.sum(B[j, k] * A[i, k], axis=k), name="C")]


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_its_trials_are_checked_and_timed(target):
    A, B = te.placeholder((32, 24), name="A"), te.placeholder((24, 32), name="B")
    found = tune.search(ops.matmul(A, B), target=target, trials=2, progress=False, timeout=60)
    assert [result.error_no for _, result in found.records] == [0, 0] and 0 < found.cost < 1


def test_mistakes_with_a_definition_are_named():
    A, _, C = product()
    for args, words in [((A,), "all inputs"), ((C, 20), "takes no arguments"), (([C, 3],), "cannot tune")]:
        with pytest.raises(tekit.ArgumentError, match=words):
            tune.search(*args)


def test_the_guided_search_starts_from_the_cost_model():
    found = tune.search(matmul, 64, trials=3, progress=False, timeout=60)

    def seconds(config):
        return auto.estimate(*found.task.instantiate(config)).seconds

    space = found.task.config_space
    typical = statistics.median(seconds(space.get(point)) for point in range(0, len(space), 101))
    assert all(seconds(inp.config) < typical / 3 for inp, _ in found.records[1:])


def test_a_setting_that_is_only_rated_cannot_end_the_search():
    here = os.getpid()

    def template():
        cfg = tune.get_config()
        cfg.define_knob("is_fatal", [False, True])
        if cfg["is_fatal"].val:
            assert os.getpid() != here
            os._exit(1)
        args = product(4, 4)
        return te.create_schedule(args[-1].op), args

    tuner = tune.tuner.GuidedTuner(tune.task.create(template))
    tuner.tune(2, tune.measure_option(tune.LocalBuilder(timeout=60)))
    assert [bool(result.error_no) for _, result in tuner.records] == [False, True]
