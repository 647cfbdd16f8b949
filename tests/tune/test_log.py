"""Reading, writing and applying logs."""

import json
import subprocess
import sys
import warnings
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
LIBRARY = VERSION_1.with_name("version1_library.jsonl")
LIBRARY_CALLS = [
    (ops.templates.matmul, (96, 64), (64, 128)),
    (ops.templates.conv2d, (1, 8, 8, 4), (3, 3, 4, 8), 1, 1, 1, "NHWC"),
    (ops.templates.conv2d, (1, 8, 12, 12), (8, 8, 3, 3), 1, 1, 1, "NCHW", "winograd"),
    (ops.templates.depthwise_conv2d, (1, 8, 12, 12), (8, 1, 3, 3), 1, 1),
    (ops.templates.pool2d, (1, 8, 12, 12), "avg", 3),
    (ops.templates.nms, (2, 45, 6), 0.2),
]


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


FULL_DISK = """
import resource, sys, tekit.classic, tvm
from tvm.contrib import tedd
from tekit.tune import record

A = tvm.te.placeholder((4,))
B = tvm.te.compute((4,), lambda i: A[i])
s = tvm.te.create_schedule(B.op)
module, trials = tvm.build(s, [A, B], "llvm"), list(record.load_from_file("best.log"))
tedd.viz_dataflow_graph(s)
resource.setrlimit(resource.RLIMIT_FSIZE, (50, -1))
for write in [
    lambda: record.pick_best("best.log", "best.log"),
    lambda: record.append("new.log", trials),
    lambda: module.save("code.ll"),
    lambda: tedd.viz_dataflow_graph(s, dot_file_path="graph.dot"),
]:
    try:
        write()
    except tekit.ArgumentError as error:
        print(error.cause)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no cap on a file's size")
def test_a_short_write_is_reported_and_spoils_no_file(tmp_path):
    names = ["best.log", "code.ll", "graph.dot"]
    for name in names:
        (tmp_path / name).write_text(TEXT)
    done = subprocess.run([sys.executable, "-c", FULL_DISK], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("File too large") == 4, done.stderr
    assert [(tmp_path / name).read_text() for name in names] == [TEXT] * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == [*names, "new.log"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes, and links are a privilege there")
def test_a_rewritten_log_keeps_its_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    record.pick_best(VERSION_1, link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600 and real.read_text().count("\n") == 1


CELL = """
from tekit import te, tune
SCALE, calls = 2, []

def shape_loops(stage, tile):
    stage.split(stage.op.axis[0], tile)

@tune.template("edited")
def scaled(n, finish=None):
    calls.append(n)
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * SCALE, name="B")
    s, cfg = te.create_schedule(B.op), tune.get_config()
    cfg.define_knob("tile", [1, 2, 4])
    shape_loops(s[B], cfg["tile"].val)
    return s, [A, B]
"""


def defined(source):
    namespace = {"__name__": "cell"}
    exec(source, namespace)
    return namespace["scaled"]


def tile_under(log, template, *args):
    with tune.apply_history_best(log):
        return template(8, *args)[0].steps[0].call.arguments["factor"]


@pytest.mark.parametrize(
    "edit",
    [("* SCALE", "+ SCALE"), ("= 2, []", "= 3, []"), ("[1, 2, 4]", "[1, 2, 4, 8]"), ("tile)\n\n", "tile)[1]\n\n")],
    ids=["definition", "global", "choices", "helper"],
)
def test_a_log_is_not_applied_to_an_edited_template(edit, tmp_path):
    log, edited = tmp_path / "log", defined(CELL.replace(*edit))
    record.append(log, [trial(tune.task.create(defined(CELL), (8,), "sim"), 2, 1.0)])
    with pytest.warns(UserWarning, match="edited after tuning"):
        assert tile_under(log, edited) == 1
    record.append(log, [trial(tune.task.create(edited, (8,), "sim"), 1, 5.0, time=9)])
    record.pick_best(log, log)
    assert (tile_under(log, edited), tile_under(log, defined(CELL))) == (2, 4)


@pytest.mark.filterwarnings("error")
def test_moving_or_commenting_a_template_is_no_edit():
    log = [trial(tune.task.create(defined(CELL), (8,), "sim"), 2, 1.0)]
    namespace = {"__name__": "script", "te": te, "tune": tune}
    moved = CELL.replace("from tekit import te, tune", "\n\n").replace(
        "    calls.", '    "Scale."  # a comment\n    calls.'
    )
    exec(moved, namespace)
    assert [tile_under(log, namespace["scaled"]) for _ in range(2)] == [4, 4]


def test_a_function_among_the_arguments_is_part_of_the_template():
    template = defined(CELL)
    twice, thrice = (lambda x, by=by: x * by for by in (2, 3))
    log = [trial(tune.task.create(template, (8, twice), "sim"), 2, 1.0)]
    assert tile_under(log, template, twice) == 4
    with pytest.warns(UserWarning, match="edited"):
        assert tile_under(log, template, thrice) == 1


@pytest.mark.parametrize("code", ["", "cpython-27:0123456789ab"])
def test_a_log_with_no_fingerprint_to_compare_is_judged_by_its_knobs(code):
    task = tune.task.create(defined(CELL), (8,), "sim")
    task.code = code
    log = [trial(task, 2, 1.0)]
    with warnings.catch_warnings(action="error"):
        assert tile_under(log, defined(CELL)) == 4
    with pytest.warns(UserWarning, match=r"have changed since it was tuned \(tile\)"):
        assert tile_under(log, defined(CELL.replace("[1, 2, 4]", "[1, 3]"))) == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", range(len(LIBRARY_CALLS)))
def test_a_version_1_log_of_the_library_still_applies(number):
    (template, *args), (inp, _) = LIBRARY_CALLS[number], list(record.load_from_file(LIBRARY))[number]
    with tekit.Target("sim"):
        with tune.Config(inp.config.values):
            by_hand = tekit.lower(*template(*args))
        with tune.apply_history_best(LIBRARY):
            tuned, tensors = template(*args)
            scheduled = ops.schedule(tensors[-1], "sim")
        untuned = tekit.lower(*template(*args))
    assert str(tekit.lower(scheduled, tensors)) == str(tekit.lower(tuned, tensors)) == str(by_hand) != str(untuned)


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
    same = {"metric": "distance_from_four", "method": option.method(double)}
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
