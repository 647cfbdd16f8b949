"""Reading, writing and applying logs."""

import json
from pathlib import Path

import pytest

import tekit
from tekit import ops, te, tune
from tekit.tune import record
from tekit.tune.results import device_of
from tests.tune.templates import distance_from_four, double, gpu_matmul

VERSION_1 = Path(__file__).with_name("version1.jsonl")
TEXT = VERSION_1.read_text()
BEST = {"y": [-1, 2, 1], "x": [-1, 8, 1], "k": [-1, 16], "share A": True, "share B": True}


def trial(task, point, cost, time=0, **fields):
    result = tune.MeasureResult((cost,), tune.MeasureErrorNo.NO_ERROR, 0, time, device=device_of(task.target))
    return tune.MeasureInput(task.target, task, task.config_space.get(point)), result._replace(**fields)


def test_a_version_1_log_still_reads_and_applies():
    records = list(record.load_from_file(VERSION_1))
    assert [record.encode(*each) for each in records] == TEXT.splitlines()
    assert [result.error_no for _, result in records] == [0, 0, 0, 0, tune.MeasureErrorNo.RUNTIME_DEVICE]
    with tune.apply_history_best(VERSION_1):
        assert tune.starting_config(gpu_matmul, (32,), "sim").values == BEST
        assert tune.starting_config(gpu_matmul, (64,), "sim").is_fallback
        assert tune.starting_config(gpu_matmul, (32,), "cpu").is_fallback
        assert "B.shared" in str(tekit.lower(*tune.template(gpu_matmul)(n=32)))
        with pytest.warns(UserWarning, match="Decorate it"):
            gpu_matmul(32)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"# my runs\n{TEXT}".encode() + b"\0" * 9,
        TEXT.replace("\n", "").encode(),
    ],
    ids=["notepad", "powershell", "comment and zeros", "joined"],
)
def test_a_log_reads_the_same_however_it_was_saved(data, tmp_path):
    (tmp_path / "log").write_bytes(data)
    assert [record.encode(*each) for each in record.load_from_file(tmp_path / "log")] == TEXT.splitlines()


@pytest.mark.parametrize("kept", [1, 5, 13, 100, -2])
def test_a_torn_line_costs_one_trial(kept, tmp_path):
    log, records = tmp_path / "log", list(record.load_from_file(VERSION_1))
    log.write_text(TEXT + TEXT.splitlines()[0][:kept])
    record.append(log, records[:1])
    with pytest.warns(UserWarning, match="line 6 "):
        assert len(list(record.load_from_file(log))) == 6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tekit_log": 2}, "format version 2"),
        ({"costs": [-1]}, "negative"),
        ({"costs": None}, "its costs cannot be None"),
        ({"config": {"x": {"twist": 1}}}, "'twist' is missing or unknown"),
        (None, "log of TVM's"),
    ],
)
def test_a_bad_line_is_named(change, words, tmp_path):
    line = json.loads(TEXT.splitlines()[0]) | change if change else {"input": [], "config": {}, "result": []}
    (tmp_path / "log").write_text(TEXT + json.dumps(line))
    with pytest.raises(tekit.ArgumentError, match=f"line 6 .*{words}"):
        record.load_from_file(tmp_path / "log")


def test_pick_best_keeps_what_the_output_had(tmp_path):
    out = tmp_path / "best"
    record.append(out, [trial(tune.task.create(double, (8,), "sim"), 2, 1.0)])
    record.pick_best(VERSION_1, out)
    assert [inp.config.values for inp, _ in record.load_from_file(out)] == [BEST, {"tile": 3}]


def test_only_like_is_compared_with_like():
    task, edited = (tune.task.create(double, (8,)) for _ in range(2))
    edited.revision = "edited"
    elsewhere = trial(task, 1, 0.1, device="cpu: another")

    def tile(*records):
        with tune.apply_history_best(records):
            return double(8)[0].steps[0].call.arguments["factor"]

    assert tile(trial(task, 2, 5.0), trial(task, 3, 6.0), elsewhere, trial(task, 4, 1.0, 9, metric="loads")) == 3
    assert tile(trial(task, 2, 5.0), trial(edited, 3, 6.0, 9)) == 4
    with pytest.warns(UserWarning, match="tuned on cpu: another"):
        assert tile(elsewhere) == 1


def test_resuming_retries_what_may_now_work():
    task, edited = (tune.task.create(double, (8,), "sim") for _ in range(2))
    edited.revision = "edited"
    option = tune.measure_option(runner=tune.LocalRunner(timeout=20), cost=distance_from_four)
    same = {"metric": "distance_from_four"}
    timed_out = {"error_no": tune.MeasureErrorNo.RUN_TIMEOUT, **same}
    tuner = tune.tuner.GridSearchTuner(task)
    tuner.load_history([trial(task, 0, 9.0, **same), trial(edited, 1, 9.0, **same), trial(task, 2, 9.0)])
    tuner.load_history([trial(task, 3, 0, all_cost=10.1, **timed_out), trial(task, 4, 0, all_cost=20.1, **timed_out)])
    tuner.tune(9, option)
    assert tuner.costs == {0: 9, 1: 3, 2: 2, 3: 1, 4: float("inf"), 5: 5}


def test_a_log_reaches_the_operator_library_and_the_explorer(tmp_path):
    task = tune.task.create(ops.templates.matmul, ((96, 64), (64, 128)))
    tuned = trial(task, len(task.config_space) - 1, 1.0)
    config = tune.Config(tuned[0].config.values)
    record.append(tmp_path / "log", [tuned])
    C = ops.matmul(te.placeholder((96, 64), name="A"), te.placeholder((64, 128), name="B"))
    untuned = repr(ops.schedule(C, "cpu"))
    with tune.apply_history_best(tmp_path / "log"):
        assert untuned != repr(ops.schedule(C, "cpu")) == repr(task.instantiate(config)[0])
        explorer = tekit.explore(ops.templates.matmul, (96, 64), (64, 128))
    assert explorer.ir == str(tekit.lower(*task.instantiate(config)))
