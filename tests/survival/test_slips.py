"""What a newcomer tries first: each works, or says what to write."""

import numpy as np
import pytest

import tekit
from tekit import npu, te
from tests.survival.programs import row_sums


@pytest.mark.parametrize("use", [tekit.build, tekit.verify, tekit.explore])
def test_the_class_of_an_npu_is_not_a_target(use):
    with pytest.raises(tekit.TargetError, match="is not a target"):
        use(*row_sums("npu", (3, 8))[:2], target=npu.Environment)


def test_a_schedule_for_the_npu_says_where_it_runs():
    with pytest.raises(tekit.TargetError, match=r"Build for an npu\.Environment"):
        tekit.trace(*row_sums("npu", (3, 8))[:2])


def test_explore_takes_its_target_by_name():
    with pytest.raises(tekit.ArgumentError, match="target="):
        tekit.explore(*row_sums("sim", (3, 8)))


def scaled(tile=(1, 4)):
    X, W = te.placeholder((5, 7), name="X"), te.placeholder((7,), name="W")
    squares = te.compute((7,), lambda j: W[j] * W[j], name="squares")
    Y = te.compute((5, 7), lambda i, j: X[i, j] * squares[j], name="Y")
    s = te.create_schedule(Y.op)
    s[Y].split(Y.op.axis[1], tile)
    return s, [X, W, Y]


def test_the_explorer_runs_with_constants():
    weights, out = np.arange(7, dtype="float32"), np.zeros((5, 7), "float32")
    explorer = tekit.explore(scaled, target="sim", constants={"W": weights})
    explorer.set(tile=3)
    explorer.function(np.ones_like(out), out)
    assert (out == weights**2).all()
    assert dict(explorer.run().measurement.counts)["stores"] == 35
    assert "`w`, which is unknown" in str(tekit.explore(scaled, constants={"w": weights}).error)


def test_a_vector_of_integers_is_a_range_and_args_may_be_named():
    explorer = tekit.explore(scaled, tile=2 ** np.arange(3))
    explorer.set(tile=4)
    assert "range(4)" in explorer.ir
    assert tekit.explore(explorer.schedule, args=explorer.args).ir == explorer.ir


@pytest.mark.parametrize("constants", [["W"], {"W": np.ones(7, "float32")}])
def test_build_says_how_to_give_constants(constants):
    with pytest.raises(tekit.ArgumentError, match=r"constants=\{W: array\}"):
        tekit.build(*scaled(2), constants=constants)


@pytest.mark.parametrize("view", ["ir_html", "nest_html", "passes_html"])
def test_a_view_of_a_program_says_to_lower_a_schedule(view):
    with pytest.raises(tekit.ArgumentError, match=r"tekit\.lower"):
        getattr(tekit.viz, view)(scaled(2)[0])


def test_a_view_drawn_in_the_background_blames_no_line_of_a_library():
    A = te.placeholder((3,), "float16", "A")
    B = te.compute((3,), lambda i: -A[i], name="B")
    explorer = tekit.explore(te.create_schedule(B.op), [A, B])
    explorer.show("Code", kind="python")
    assert "numba has no float16" in explorer.html
    assert "thread.py" not in explorer.html
