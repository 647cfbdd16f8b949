"""Copy as code: wherever the tensors were made, the pasted code makes the same IR."""

import sys

import pytest

import tekit
from tekit import ops, te, viz
from tests.course.lessons import exercises, solutions
from tests.viz.examples import blur, matmul, tiled


@pytest.fixture
def notebook(monkeypatch):
    """The variables of a notebook."""
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    return vars(sys.modules["__main__"])


def paste(explorer, notebook):
    code = explorer.code
    exec(code, notebook)
    assert str(tekit.lower(notebook["s"], notebook["args"], passes=notebook.get("passes", ()))) == explorer.ir
    return code


@pytest.mark.parametrize("steps", [None, 3])
@pytest.mark.parametrize("kind", ["template", "ranges", "plain"])
def test_what_the_notebook_has_goes_by_its_name(kind, steps, notebook):
    s, args = tiled(24)
    notebook |= {"matmul": matmul, "tiled": tiled, "product": args[-1]}
    explorer, call = {
        "template": (tekit.explore(matmul, 24), "    s, args = matmul(24)"),
        "ranges": (tekit.explore(tiled, 24, rows=(1, 8), columns=[8, 4]), "s, args = tiled(24, rows=6, columns=8)"),
        "plain": (tekit.explore(s, args), "s = te.create_schedule(product.op)"),
    }[kind]
    explorer.set({"tile_i" if kind == "plain" else "rows": 6})
    explorer.replay(steps)
    assert call in paste(explorer, notebook).splitlines()


def test_a_variable_that_has_since_been_given_to_another_tensor_is_not_trusted(notebook):
    s, (notebook["image"], notebook["down"]) = blur()
    explorer = tekit.explore(s, [notebook["image"], notebook["down"]])
    _, (notebook["image"], notebook["down"]) = blur(4, 12)
    assert "image = te.placeholder((32, 46), name='image')" in paste(explorer, notebook)


def test_a_function_that_has_no_name_or_has_changed_its_mind_is_written_out(notebook):
    assert "te.compute" in paste(tekit.explore(lambda rows: tiled(16, rows), rows=(1, 8)), notebook)
    sizes = [16]
    notebook["fickle"] = lambda rows: tiled(sizes[0], rows)
    explorer = tekit.explore(notebook["fickle"], rows=(1, 8))
    sizes[0] = 32
    assert "fickle" not in paste(explorer, notebook)


@pytest.mark.parametrize(
    "lesson", ["04_reductions", "09_textures", "10_tensorize", "11_pooling", "12_nms", "14_inside_the_compiler"]
)
def test_an_exercises_explorer(lesson, notebook):
    for name, exercise in exercises(lesson).items():
        notebook.clear()
        paste(exercise.explore(solutions(lesson)[name]), notebook)


def test_what_another_kernel_kept_is_refused():
    with pytest.raises(tekit.ArgumentError, match="kernel that has since ended"):
        viz.kept("state-00000000")


def triangle():
    n = te.var("n")
    A = te.placeholder((n, n), "int8", name="i")  # named like an axis

    def row(i):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(A[i, k].astype("int32") * -3, axis=k, where=k % 2 == 0, init=7)

    return [A, te.compute((n,), row, name="a sum")]


def running_sum():
    X, state = te.placeholder((5, 3), name="X"), te.placeholder((5, 3), name="state")
    first = te.compute((1, 3), lambda _, i: X[0, i], name="first")
    return [X, te.scan(first, te.compute((5, 3), lambda t, i: state[t - 1, i] + X[t, i], name="next"), state)]


def library(operator, *shapes):
    inputs = [te.placeholder(shape, name="X") for shape in shapes]
    return lambda: [*inputs, operator(*inputs)]


@pytest.mark.parametrize(
    "definition",
    [
        triangle,
        running_sum,
        library(ops.softmax, (3, 5)),
        library(lambda X: ops.argmax(X, axis=1), (3, 5)),
        library(lambda X, W: ops.conv2d(X, W, padding=1), (1, 3, 5, 5), (4, 3, 3, 3)),
        library(lambda X, Y: -(X - (Y - 0.1)) / (X * Y), (3, 5), (5,)),
    ],
)
def test_definitions_are_written_out_whole(definition, notebook):
    args = definition()
    assert "kept" not in paste(tekit.explore(te.create_schedule(args[-1].op), args), notebook)
