"""The explorer runs on the data that it is given, says when it invents some, and keeps its parts in step."""

import itertools
import re
from dataclasses import replace

import nbformat
import numpy as np
import pytest
from matplotlib.text import Text

import tekit
from tekit import ir, npu, te, viz
from tekit.course import boxes
from tekit.course.exercises import loop_transformations, nms
from tekit.viz.code import lines_html
from tekit.viz.diff import comparable_lines
from tekit.viz.invented import deciding_inputs
from tekit.viz.measuring import Measurement, Roof
from tests.course.lessons import ROOT, solutions
from tests.npu.pooling import pooling
from tests.viz.examples import blur, matmul, poll, send, tiled


def racing(kind):
    """Two steps write one element, but only where the data says 77."""

    def body(ins, outs):
        ib = tekit.tir.ir_builder.create()
        source, result = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, 4, kind=kind) as i:
            result[i] = 0.0
            with ib.if_scope(source[i] == 77):
                result[0] = 1.0
        return ib.get()

    A = te.placeholder((4,), name="A")
    B = te.extern((4,), [A], body, name="B")
    return te.create_schedule(B.op), [A, B]


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_run_finds_a_race_on_the_given_inputs_and_says_when_it_invented_them(target, known_roof):
    invented = tekit.explore(*racing("parallel"), target=target)
    invented.run()
    invented.show("Results")
    assert "invented values of <code>A</code>" in invented.html
    given = tekit.explore(*racing("parallel"), target=target, inputs={"A": np.float32([0, 77, 0, 77])})
    with pytest.raises(tekit.RunError, match="a race"):
        given.run()
    given.show("Results")
    assert "a race" in given.html and "invented" not in given.html


def test_only_inputs_that_decide_something_count_as_deciding():
    A, I, M = te.placeholder((8,), name="A"), te.placeholder((8,), "int32", name="I"), te.placeholder((8,), name="M")  # noqa: E741
    at = te.compute((8,), lambda i: I[i] % 8, name="at")

    def deciding(rule):
        B = te.compute((8,), rule, name="B")
        return [each.name for each in deciding_inputs(tekit.lower(te.create_schedule(B.op), [A, I, M, B]))]

    assert deciding(lambda i: te.max(A[i], M[i]) + te.if_then_else(i > 0, A[i - 1], 0.0)) == []
    assert deciding(lambda i: te.if_then_else(M[i] > 0, 1.0, 0.0)) == []
    assert deciding(lambda i: te.if_then_else(M[i] > 0, A[i], 0.0)) == ["M"]
    assert deciding(lambda i: A[at[i]] * M[i]) == ["I"]


def test_inputs_are_checked_and_may_follow_the_sliders():
    for inputs, words in [({"Z": 1}, "names `Z`"), ({"A": np.ones(3, "float32")}, "`A`"), ((1, 8), "dictionary")]:
        assert words in str(tekit.explore(*tiled(8), inputs=inputs).error)
    explorer = tekit.explore(
        tiled, n=[8, 16], inputs=lambda args: {"A": np.ones([*map(int, args[0].shape)], "float32")}, target="sim"
    )
    explorer.set(n=16)
    assert explorer.error is None and explorer._session.scene.arguments()[0].tolist() == [[1] * 16] * 16


def test_an_exercises_explorer_counts_what_check_counts():
    for exercise, answer, count in [
        (nms.fewer_tests, solutions("12_nms")["fewer_tests"], "loads"),
        (loop_transformations.cache_friendly, lambda s, A, T: None, "cache_misses"),
    ]:
        attempt = exercise.attempt(answer)
        attempt.inputs = exercise._inputs(attempt.shape) or {}
        explorer = exercise.explore(answer)
        explorer.show("Order and memory", show="loads")
        assert f"{getattr(attempt.trace, count):,}" in explorer.html and "invented" not in explorer.html


@pytest.mark.parametrize("tab", ["GPU", "Order and memory"])
def test_lesson_12s_race_shows_on_its_boxes_and_invented_ones_are_called_so(tab):
    cells = nbformat.read(ROOT / "notebooks/12_nms.ipynb", as_version=4).cells
    lesson = {}
    for mark in "import tekit", "def by_hand", "def naive":
        exec(next(cell.source for cell in cells if mark in cell.source).partition("\nfor fault")[0], lesson)
    made = lesson["by_hand"](lesson["naive"], 24)
    real = viz.alone(tab, *made, "sim", inputs={"boxes": boxes.guesses(24)[0]})
    invented = viz.alone(tab, *made, "sim")
    real.show(tab), invented.show(tab)
    assert "a race" in real.html and "invented" not in real.html
    assert "a race" not in invented.html and "invented values of <code>boxes</code>" in invented.html


def test_the_passes_tab_shows_what_a_failing_pass_was_given():
    def serial(program):
        return ir.transform(program, lambda stmt: replace(stmt, kind="serial") if type(stmt) is ir.For else None)

    def broken(program):
        return 1 / 0

    explorer = tekit.explore(*blur(), passes=[serial, broken, serial])
    explorer.show("Passes")
    assert "The pass broken failed" in explorer.html
    assert lines_html(comparable_lines(tekit.lower(*blur(), passes=[serial]))) in explorer.html
    explorer = tekit.explore(*blur(), passes=[serial], inputs={"unknown": 1})
    explorer.show("Passes")
    assert "before any pass runs" in explorer.html


def test_the_boxes_tab_draws_each_explorers_own_boxes():
    answer = solutions("12_nms")["fewer_tests"]
    attempt = nms.fewer_tests.attempt(answer, 24)
    assert (
        "4 kept, 0 waiting, 20 dropped"
        in boxes.explore_boxes(lambda: (attempt.schedule, attempt.args), boxes.guesses(24)[0]).html
    )
    explorer = nms.fewer_tests.explore(answer)
    explorer.show("Boxes")
    assert sum(map(int, re.search(r'alt="(\d+) kept, 0 waiting, (\d+) dropped', explorer.html).groups())) == 60
    assert "Boxes" not in tekit.explore(attempt.schedule, attempt.args).tabs


@pytest.mark.parametrize(
    "move", [lambda e: send(e, do="move", knob="rows", part=0, position=1), lambda e: e.set(rows=16)]
)
def test_an_interrupted_move_is_undone(move):
    def slow(rows):
        if rows == 16:
            raise KeyboardInterrupt
        return tiled(32, rows)

    explorer = tekit.explore(slow, rows=[4, 16])
    before = explorer.values, explorer.ir, explorer._knobs
    with pytest.raises(KeyboardInterrupt):
        move(explorer)
    assert (explorer.values, explorer.ir, explorer._knobs) == before
    assert "Interrupted" in explorer._frame["notice"]


def test_an_interrupted_view_does_not_keep_the_old_picture(monkeypatch):
    def draw(scene, options):
        if scene.values["rows"] == 1:
            raise KeyboardInterrupt
        return "the picture of 4"

    monkeypatch.setattr(viz.explorer, "VIEWS", [viz.View("Slow", draw)])
    explorer = tekit.explore(matmul, 8)
    with pytest.raises(KeyboardInterrupt):
        send(explorer, do="move", knob="rows", part=0, position=0)
    assert explorer._frame["ticket"] == "test" and "Interrupted" in explorer._view


def test_a_click_in_the_history_marks_that_run_even_among_runs_of_one_setting(known_roof):
    explorer = tekit.explore(matmul, 16)
    explorer.run(), explorer.run()
    explorer.show("Results")
    send(explorer, do="restore", number=1)
    assert 'data-restore="1" aria-current="true"' in explorer.html
    assert 'class="tk-current-dot"' in explorer.html and re.findall(r'id="dot (run \d)"', explorer.html) == ["run 2"]


@pytest.mark.parametrize("rate", [0.3, 99])
def test_close_runs_each_get_a_label_that_points_at_its_own_dot(rate):
    runs = {f"run {n}": Measurement(None, 1 / (rate + n / 1000), "seconds", 1e9, 10**8) for n in range(12)}
    plot = viz.roofline(runs, Roof(100.0, 20.0, "a test"))
    plot.figure.draw_without_rendering()
    (axes,) = plot.figure.axes
    labels = [text for text in axes.texts if text.get_text() in runs]
    assert {text.get_text(): text.xy[1] for text in labels} == plot.gflops
    areas = [Text.get_window_extent(text) for text in labels]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(areas, 2))
    assert all(area.y0 >= axes.bbox.y0 - 1 and area.y1 <= axes.bbox.y1 for area in areas)


def test_a_vectorized_loop_that_is_ordered_outward_is_explained():
    explorer = tekit.explore(*blur())
    assert "moves inward" not in explorer.html
    explorer.set(reorder_down=["y.outer", "x.outer", "x.inner", "y.inner"])
    assert "<code>x.inner</code> is ordered outside <code>y.inner</code>, but" in explorer.html


def test_a_limit_is_reported_once_on_every_tab():
    env = npu.Environment(scratchpads={"buffer0": 64})
    explorer = tekit.explore(*pooling(env, (4, 4, 16), 2, "max")[:2], target=env)
    for title in explorer.tabs:
        send(explorer, do="tab", tab=title)
        poll(explorer)
        assert (explorer._frame["notice"] + explorer._view).count("is overfull") == 1, title
