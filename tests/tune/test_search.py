"""Searches through real worker processes."""

import _thread
import ctypes
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest

import tekit
from tekit import te, tir, tune
from tekit.tune import MeasureErrorNo
from tests.tune.templates import distance_from_four, double


def test_bad_candidates_are_recorded_and_the_search_goes_on(tmp_path):
    A, here = te.placeholder((8,), name="A"), os.getpid()

    def extern(fate):
        return te.extern((8,), [A], lambda ins, outs: tir.call_packed("tests.fate", ins[0], outs[0], fate))

    @tekit.register_func("tests.fate")
    def kernel(a, out, fate):
        out[:] = a + (fate == 1)
        if fate == 2:
            ctypes.string_at(0)
        while fate == 3:
            time.sleep(1)

    def template():
        cfg = tune.get_config()
        cfg.define_knob("fate", ["refused", "unwanted", "buggy", 1, 2, 3, 0])
        fate, B = cfg["fate"].val, extern(0)
        s = te.create_schedule(B.op)
        if fate == "refused":
            s[B].compute_inline()
        elif fate == "unwanted":
            cfg.raise_error("No.")
        elif fate == "buggy" and os.getpid() != here:
            raise ZeroDivisionError("oops")
        elif fate != "buggy":
            s[B].implement(extern(fate))
        return s, [A, B]

    tuner = tune.tuner.GridSearchTuner(tune.task.create(template, (), "sim"))
    option = tune.measure_option("local", tune.LocalRunner(timeout=2), cost=lambda s, args: 1)
    tuner.tune(20, option, callbacks=[tune.callback.log_to_file(tmp_path / "log")])
    results = [result for _, result in tune.record.load_from_file(tmp_path / "log")]
    names = "INSTANTIATION_ERROR INSTANTIATION_ERROR UNKNOWN_ERROR WRONG_ANSWER RUNTIME_DEVICE RUN_TIMEOUT NO_ERROR"
    assert [result.error_no for result in results] == [MeasureErrorNo[name] for name in names.split()]
    assert results[2].message == "ZeroDivisionError: oops"
    assert tuner.best_config["fate"].val == 0
    assert not [child for child in psutil.Process().children() if "LokyProcess" in " ".join(child.cmdline())]


def test_an_interrupted_search_resumes_from_its_log(tmp_path, capsys):
    log = tmp_path / "double.log"

    def interrupt_after_two():
        while not log.exists() or log.read_text().count("\n") < 2:
            time.sleep(0.01)
        _thread.interrupt_main()  # as Jupyter does on Windows, where no signal can break into a wait

    def cost(schedule, args):
        while log.read_text().count("\n") == 2 and not (tmp_path / "resumed").exists():
            time.sleep(0.01)
        return distance_from_four(schedule, args)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=interrupt_after_two, daemon=True).start()
    options = {"target": "sim", "log": log, "cost": cost, "strategy": "random", "trials": 6}
    with pytest.raises(KeyboardInterrupt, match="Interrupted after 2 of 6") as caught:
        tune.search(double, 24, **options)
    first = caught.value.found
    assert first.interrupted and len(first.records) == 2 and isinstance(caught.value, tune.Interrupted)

    (tmp_path / "resumed").touch()
    with log.open("a") as file:
        file.write(log.read_text()[:50])
    with pytest.warns(UserWarning, match="line 3 .* cut short"):
        found = tune.search(double, 24, **options)
        logged = [inp.config["tile"].val for inp, _ in tune.record.load_from_file(log)]
    assert sorted(logged) == [1, 2, 3, 4, 6, 8]
    assert (found.config.values, found.cost) == ({"tile": 4}, 1)
    assert distance_from_four(*found.instantiate()) == 1
    assert "6/6" in capsys.readouterr().err
    assert found.plot().axes[0].lines[0].get_ydata()[-1] == 1


def test_another_cost_function_is_measured_afresh(tmp_path):
    def search(cost):
        return tune.search(double, 8, target="sim", trials=2, cost=cost, log=tmp_path / "log", progress=False)

    assert [search(lambda s, args, cost=cost: cost).cost for cost in (5, 7, 5)] == [5, 7, 5]
    assert (tmp_path / "log").read_text().count("\n") == 4

    def reads_a_file(schedule, args):
        return float((tmp_path / "cost").read_text())

    with pytest.warns(UserWarning, match="every trial .* FileNotFoundError"):
        search(reads_a_file)
    (tmp_path / "cost").write_text("3")
    assert search(reads_a_file).cost == 3


def test_a_worker_sees_a_module_as_this_process_has_it(tmp_path, monkeypatch):
    (tmp_path / "my_costs.py").write_text("WEIGHT = 2\ndef weighted(s, args): return WEIGHT\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_costs")
    for weight, cost in (3, module.weighted), (4, lambda s, args: module.WEIGHT):
        module.WEIGHT = weight
        assert tune.search(double, 8, target="sim", trials=1, cost=cost, progress=False).cost == weight


def test_a_tuner_does_not_mix_the_costs_of_two_functions():
    tuner = tune.tuner.GridSearchTuner(tune.task.create(double, (8,), "sim"))
    for cost in lambda s, args: 1, lambda s, args: 2:
        tuner.tune(1, tune.measure_option(cost=cost))
    assert tuner.costs == {0: 2} and tuner.best_cost == 2


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_any_executor_serves(kind):
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(1, spawn) as executor:
        found = tune.search(double, 24, target="sim", cost=distance_from_four, executor=executor, progress=False)
    assert sorted(result.cost for _, result in found.records) == [1, 2, 3, 3, 4, 5]


SCRIPT = """
import tekit.classic
from tvm import autotvm, te
from tvm.autotvm.tuner import XGBTuner

print("started")
A = te.placeholder((40, 66), name="A")
k = te.reduce_axis((0, 3))
B = te.compute((40, 64), lambda i, j: te.sum(A[39 - i, j + k] * te.min(i, j), axis=k), name="B")

@autotvm.template("script/blur")
def blur():
    s, cfg = te.create_schedule(B.op), autotvm.get_config()
    cfg.define_split("j", B.op.axis[1], num_outputs=2)
    s[B].vectorize(cfg["j"].apply(s, B, B.op.axis[1])[1])
    return s, [A, B]

task = autotvm.task.create("script/blur", args=(), target="llvm")
tuner = XGBTuner(task)
option = autotvm.measure_option(builder=autotvm.LocalBuilder(60), runner=autotvm.LocalRunner(60, number=5))
tuner.tune(n_trial=3, measure_option=option, callbacks=[autotvm.callback.log_to_file("blur.log")])
with autotvm.apply_history_best("blur.log"):
    print(repr(blur()[0]) == repr(task.instantiate(tuner.best_config)[0]))
print([len(result.costs) for _, result in autotvm.record.load_from_file("blur.log")], tuner.best_flops > 0)
"""


def test_a_classic_script_with_no_main_guard_is_timed_on_the_cpu(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "started\nTrue\n[3, 3, 3] True\n")


def test_mistakes_are_found_before_any_trial(tmp_path):
    lock = threading.Lock()
    (tmp_path / "notes.txt").write_text("my notes")
    for options, words in [
        ({"trials": 0}, "positive whole number"),
        ({"timeout": -1}, "positive number"),
        ({"strategy": "best"}, "no strategy"),
        ({"log": tmp_path / "absent" / "log"}, "cannot write the log"),
        ({"log": tmp_path / "notes.txt"}, "line 1 of .* is not a trial"),
        ({"cost": lambda s, args: lock.locked()}, "cannot send"),
    ]:
        with pytest.raises(tekit.ArgumentError, match=words):
            tune.search(double, 8, **options)
    assert (tmp_path / "notes.txt").read_text() == "my notes"
