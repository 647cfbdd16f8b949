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


def ir(s, args):
    return str(tekit.lower(s, args))


def test_a_definition_is_searched_logged_resumed_and_applied_again(tmp_path):
    log, (A, B, C) = tmp_path / "log", product()

    def later_is_better(schedule, args):
        return 100 - log.read_text().count("\n")

    found = tune.search(C, trials=3, log=log, cost=later_is_better, progress=False)
    tried = [ir(*found.task.instantiate(inp.config)) for inp, _ in found.records]
    assert found.instantiate()[1] == [B, A, C]
    assert tried[0] == ir(ops.schedule(C), [B, A, C]) and len(set(tried)) == 3
    assert tried == [ir(each.schedule, [B, A, C]) for each in auto.candidates(C, 3)]

    args = product()  # as in another program
    found = tune.search(args, trials=5, log=log, cost=later_is_better, progress=False)
    logged = [str(inp.config.values) for inp, _ in tune.record.load_from_file(log)]
    assert len(logged) == len(set(logged)) == 5 and found.cost == 96 and found.instantiate()[1] == args

    args, other = product(), product(depth=41)
    untuned = ir(ops.schedule(other[-1]), other)
    with tune.apply_history_best(log):
        assert ir(ops.schedule(args[-1]), args) == ir(*found.instantiate()) != ir(auto.schedule(args[-1]), args)
        assert ir(ops.schedule(other[-1]), other) == untuned


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_its_trials_are_checked_and_timed(target):
    A, B = te.placeholder((32, 24), name="A"), te.placeholder((24, 32), name="B")
    found = tune.search(ops.matmul(A, B), target=target, trials=2, progress=False, timeout=60)
    assert [result.error_no for _, result in found.records] == [0, 0] and 0 < found.cost < 1


def test_a_template_with_one_setting_has_one_trial():
    def template():
        tune.get_config().define_knob("only", [1])
        args = product(4, 4)
        return te.create_schedule(args[-1].op), args

    assert len(tune.search(template, progress=False, timeout=60).records) == 1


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
