"""Where the explorer's controls come from, and what `set` does with them."""

import ipywidgets
import numpy as np
import pytest

import tekit
from tekit import te, tune
from tests.viz.examples import blur, gpu_conv2d, matmul, product, refusing, send, tiled


def move(explorer, knob, position, part=0):
    send(explorer, do="move", knob=knob, part=part, position=position)


def test_a_template_has_its_knobs_and_the_ir_follows_them():
    explorer = tekit.explore(matmul, 96)
    assert isinstance(explorer, ipywidgets.Widget)
    assert explorer.values == {"rows": 4, "columns": 16}
    explorer.set(rows=6, columns=32)
    assert explorer.error is None
    assert explorer.ir == str(tekit.lower(*tiled(96, 6, 32))) == str(tekit.lower(explorer.schedule, explorer.args))


def test_a_templates_own_arguments_get_no_sliders():
    assert len(tekit.explore(gpu_conv2d, side=7, target="sim").values) == 7


def test_the_built_function_is_the_current_settings():
    explorer = tekit.explore(matmul, 20)
    explorer.set(rows=8)
    a, out = np.arange(400, dtype="float32").reshape(20, 20) % 7 - 3, np.full((20, 20), 99, "float32")
    explorer.function(a, a, out)
    np.testing.assert_array_equal(out, a @ a)
    assert explorer.function.get_source("ir") == explorer.ir


@pytest.mark.parametrize(
    ("given", "first", "other"),
    [
        ((1, 9), 5, 9),
        ((2, 16, 2), 8, 14),
        (range(4, 9), 4, 8),
        ([16, 2, 4], 16, 2),
        ({"small": 2, "large": 32}, 2, 32),
        ([("small", 2), ("large", 32)], 2, 32),
        (8, 8, 24),
        ((0.0, 1.0, 0.1), 0.5, 0.3),
        (True, True, False),
        (["a", "b"], "a", "b"),
        ([(1, 2), (3, 4)], (1, 2), (3, 4)),
        (range(10**12), 0, 10**11),
    ],
)
def test_ranges_are_written_as_for_interact(given, first, other):
    seen = []
    explorer = tekit.explore(lambda knob: seen.append(knob) or blur(), knob=given)
    explorer.set(knob=other)
    assert seen == [first, other]


def test_defaults_start_a_range_and_other_values_pass_through():
    seen = []

    def make(size, tile=6, name="x", pair=(3, 3), shape=None):
        seen.append((size, tile, name, pair, shape))
        return blur()

    explorer = tekit.explore(make, 10, tile=(1, 8), name="y", shape=ipywidgets.fixed((2, 9)))
    assert explorer.values == {"tile": 6}
    assert seen == [(10, 6, "y", (3, 3), (2, 9))]


def test_a_refused_setting_explains_itself_and_the_next_recovers():
    explorer = tekit.explore(refusing)
    good = explorer.ir
    explorer.set(tile=0)
    assert isinstance(explorer.error, tekit.ScheduleError)
    assert explorer.ir == ""
    assert "s[C].split(C.op.axis[0], tile)" in explorer._frame["notice"]
    for attribute in "function", "program", "schedule":
        with pytest.raises(tekit.ScheduleError):
            getattr(explorer, attribute)
    explorer.set(tile=4)
    assert (explorer.error, explorer.ir, explorer._frame["notice"]) == (None, good, "")


def test_a_slip_in_a_template_keeps_its_sliders():
    def make():
        cfg = tune.get_config()
        cfg.define_knob("parts", [2, 0, 1])
        rows = 8 // cfg["parts"].val
        cfg.define_knob("columns", [4, 8])
        if cfg["parts"].val == 1:
            cfg.raise_error("too tall")
        return tiled(16, rows, cfg["columns"].val)

    explorer = tekit.explore(make)
    explorer.set(parts=0, columns=8)
    assert isinstance(explorer.error, ZeroDivisionError)
    assert "rows = 8 //" in explorer._frame["notice"]
    explorer.set(parts=1)
    assert "too tall" in str(explorer.error)
    explorer.set(parts=2)
    assert explorer.ir == str(tekit.lower(*tiled(16, 4, 8)))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: tekit.explore(matmul, 8).set(row=2), "Did you mean `rows`"),
        (lambda: tekit.explore(matmul, 8).set(rows=3), "1, 2, 4, 6, 8"),
        (lambda: tekit.explore(matmul), "missing a required argument"),
        (lambda: tekit.explore(matmul, 8, tile=(1, 4)), "unexpected keyword"),
        (lambda: tekit.explore(matmul, 8, target="tpu"), "not a target"),
        (lambda: tekit.explore(blur()[0]), r"a schedule without its arguments\.\n.*\n.*`s, \[image, down\]`"),
        (lambda: tekit.explore(lambda: blur()[0]), "`<lambda>` returned a schedule without"),
        (lambda: tekit.explore(blur()[0], blur()[1][0]), r"given \(a Schedule, image: float32\[32, 46\]\), which"),
        (lambda: tekit.explore(tekit.lower(*blur())), "given a Program, which"),
        (lambda: tekit.explore(*blur(), tile=(1, 4)), "takes no ranges"),
        (lambda: tekit.explore(lambda: 3), "returned 3"),
        (lambda: tekit.explore(refusing, tile=[]), "no values"),
        (lambda: tekit.explore(refusing, tile=(1, 8, 0)), "must be positive"),
        (lambda: tekit.explore(refusing, tile=(0.0, 1e9)), "larger step"),
        (lambda: tekit.explore(*blur()).set(reorder_down=[0, 0, 1, 2]), "once"),
        (lambda: tekit.explore(*blur()).show("Nothing"), "Passes"),
        (lambda: tekit.explore(*blur()).show("Code", kind="ptx"), "asm"),
        (lambda: tekit.explore(*blur()).show("Passes", before=1), "no option `before`"),
        (lambda: tekit.explore(*blur()).replay(-1), "from 0 up"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(tekit.TekitError, match=words):
        attempt()


def huge(extent):
    A, B, C = product(extent, 64, 16)
    s, cfg = te.create_schedule(C.op), tune.get_config()
    cfg.define_split("i", C.op.axis[0], num_outputs=6)
    cfg.define_split("j", C.op.axis[1], num_outputs=4)
    loops = [*cfg["i"].apply(s, C, C.op.axis[0]), *cfg["j"].apply(s, C, C.op.axis[1])]
    cfg.define_reorder("order", loops, "all")
    cfg.define_annotate("marks", loops[-2:], "try_unroll_vec")
    cfg["order"].apply(s, C, loops)
    cfg["marks"].apply(s, C, loops[-2:])
    return s, [A, B, C]


def test_a_huge_space_has_a_small_control_for_each_part():
    explorer = tekit.explore(huge, 720720)
    assert explorer._knobs.count('data-knob="i"') == 5
    assert explorer._knobs.count('data-knob="marks"') == 2
    assert len(explorer._knobs) < 6000
    move(explorer, "order", list(range(10))[::-1])
    assert explorer.values["order"] == tuple(range(10))[::-1]
    move(explorer, "marks", 2, part=1)
    assert explorer.values["marks"] == ["none", "vec"]
    explorer.set(j=[-1, 2, 4, 8])
    move(explorer, "j", 5, part=1)
    assert explorer.values["j"][1] == 32, "the slider that moved stays"
    assert np.prod(explorer.values["j"][1:]) == 64, "and the others give way"


@pytest.mark.parametrize(("interval", "control"), [((1, 3), "<select"), ((1, 6), "tk-order")])
def test_an_order_outside_the_templates_space_is_refused(interval, control):
    def make():
        A = te.placeholder((2,) * 6, name="A")
        B = te.compute(A.shape, lambda a, b, c, d, e, f: A[a, b, c, d, e, f], name="B")
        s, cfg = te.create_schedule(B.op), tune.get_config()
        cfg.define_reorder("order", B.op.axis, "interval_all", interval=interval)
        cfg["order"].apply(s, B, B.op.axis)
        return s, [A, B]

    explorer = tekit.explore(make)
    assert control in explorer._knobs
    explorer.set(order=[0, 2, 1, 3, 4, 5])
    assert explorer.ir.index("for c ") < explorer.ir.index("for b ")
    with pytest.raises(tekit.ArgumentError):
        explorer.set(order=[1, 0, 2, 3, 4, 5])


def test_set_takes_values_that_depend_on_each_other_or_changes_nothing():
    explorer = tekit.explore(huge, extent=[64, 81])
    explorer.set(i=[-1, 1, 1, 1, 3, 9], extent=81)
    before = explorer.values, explorer.ir
    assert before[0]["i"] == [-1, 1, 1, 1, 3, 9]
    with pytest.raises(tekit.ArgumentError, match="`i` cannot be set"):
        explorer.set(extent=64, i=[-1, 1, 1, 1, 1, 7])
    assert (explorer.values, explorer.ir) == before


def test_sliders_start_from_the_best_logged_setting():
    template = tune.template("explored", matmul)
    task = tune.task.create(template, (48,))
    device = tune.results.device_of(task.target)
    records = [
        (
            tune.MeasureInput(task.target, task, tune.Config(values)),
            tune.MeasureResult((seconds,), 0, 0, 0, device=device),
        )
        for values, seconds in [({"rows": 6, "columns": 8}, 1.0), ({"rows": 1, "columns": 4}, 2.0)]
    ]
    for given, _ in records:
        task.instantiate(given.config)
    with tune.apply_history_best(records):
        tuned, other = tekit.explore(template, 48), tekit.explore(template, 32)
    assert (tuned.values, other.values) == ({"rows": 6, "columns": 8}, {"rows": 4, "columns": 16})
    tuned.set(rows=2)
    assert tuned.values == {"rows": 2, "columns": 8}


def test_a_plain_schedule_has_a_control_for_each_call():
    s, args = blur()
    before = str(tekit.lower(s, args))
    explorer = tekit.explore(s, args)
    assert list(explorer.values) == ["split_y", "split_x", "reorder_down", "compute_at_across", "vectorize_x_inner"]
    assert explorer.ir == before
    explorer.set(split_y=11, vectorize_x_inner=False, compute_at_across="down, y.outer")
    assert "across = allocate(float32[13, 44])" in explorer.ir
    assert "vectorized" not in explorer.ir
    explorer.set(compute_at_across="inline", reorder_down=["x.outer", "y.outer", "y.inner", "x.inner"])
    assert "across" not in explorer.ir
    assert explorer.ir.splitlines()[1].strip() == "for x.outer in range(11):"
    assert str(tekit.lower(s, args)) == before, "the person's schedule is left alone"


def test_the_step_slider_replays_a_prefix():
    s, args = blur()
    explorer = tekit.explore(s, args)
    for count in range(len(s.steps) + 1):
        explorer.replay(count)
        assert explorer.ir == str(tekit.lower(s.replay(count), args))
