"""`ops.schedule` on whole graphs: what it fuses, what it must not, and where its settings come from."""

import numpy as np
import pytest

import tekit
from tekit import ir, ops, te, tune
from tekit.tune.results import device_of
from tests.fuzz.pipelines import random_pipeline
from tests.fuzz.trial import compare
from tests.ops import dense_references as reference
from tests.ops.dense_cases import declared, run, values

rng = np.random.default_rng(0)


def stored_whole(s, args):
    return [stmt.buffer.name for stmt in tekit.lower(s, args).body if isinstance(stmt, ir.Allocate)]


def test_bias_and_relu_are_fused():
    A, B, bias = te.placeholder((64, 32)), te.placeholder((32, 48), name="B"), te.placeholder((48,))
    C = ops.relu(ops.matmul(A, B) + bias)
    assert stored_whole(ops.schedule(C), [A, B, bias, C]) == []


def test_a_small_network_with_a_skip_connection():
    x, w, d, fc = (values(rng, shape) for shape in [(2, 5, 9, 7), (5, 5, 3, 3), (5, 1, 3, 3), (3, 5)])
    X, W, D, FC = inputs = declared(X=x, W=w, D=d, FC=fc)
    first = ops.relu(ops.conv2d(X, W, 1, 1))
    joined = ops.conv2d(first, W, 1, 1, algorithm="im2col") + ops.depthwise_conv2d(first, D, 1, 1) - first
    Y = ops.dense(ops.flatten(ops.global_pool2d(joined, "max")), FC)
    one = np.maximum(reference.conv2d(x, w, padding=(1,) * 4), 0)
    two = reference.conv2d(one, w, padding=(1,) * 4) + reference.depthwise_conv2d(one, d, padding=(1,) * 4) - one
    np.testing.assert_array_equal(run(Y, inputs), two.max((2, 3)) @ fc.T)


def test_an_output_is_not_fused_away():
    a, b = values(rng, (13, 7)), values(rng, (7, 21))
    A, B = declared(A=a, B=b)
    C = ops.matmul(A, B)
    D = ops.relu(C)
    c, d = np.ones((2, 13, 21), "float32")
    tekit.build(ops.schedule([C, D]), [A, B, C, D])(a, b, c, d)
    np.testing.assert_array_equal([c, d], [a @ b, np.maximum(a @ b, 0)])


def batched_product(A):
    k = te.reduce_axis((0, 37))
    return te.compute((5, 37, 37), lambda b, i, j: te.sum(A[b, i, k] * A[b, k, j], k), tag="matmul")


def prefix_sums(A):
    return te.compute(A.shape, lambda b, i, j: te.sum(A[b, i, k := te.reduce_axis((0, j + 1))], k))


def scanned(A):
    state = te.placeholder(A.shape)
    doubled = te.compute(A.shape, lambda t, i, j: state[t - 1, i, j] * 2)
    update = te.compute(A.shape, lambda t, i, j: doubled[t, i, j] + A[t, i, j])
    return te.scan(te.compute((1, 37, 37), lambda t, i, j: A[0, i, j]), update, state, [A]) + 1


GRAPHS = {
    "elementwise": (lambda A: ops.relu(A * 2 - 1), lambda a: np.maximum(a * 2 - 1, 0)),
    "transpose": (lambda A: ops.transpose(A + 1) * 2, lambda a: (a.T + 1) * 2),
    "total": (lambda A: ops.sum(A * A) + 1, lambda a: (a * a).sum() + 1),
    "rows": (lambda A: A - ops.max(A, 2, True), lambda a: a - a.max(2, keepdims=True)),
    "columns": (lambda A: ops.sum(A, 1) * 2, lambda a: a.sum(1) * 2),
    "two axes": (lambda A: ops.min(A, (0, 2)), lambda a: a.min((0, 2))),
    "argmax": (lambda A: ops.argmax(A, 1) + ops.argmin(A, 2), lambda a: a.argmax(1) + a.argmin(2)),
    "wide rows": (lambda A: ops.max(ops.reshape(A, (5, 1369)), 0), lambda a: a.reshape(5, -1).max(0)),
    "a tag of one's own": (batched_product, lambda a: a @ a),
    "prefix sums": (prefix_sums, lambda a: a.cumsum(2)),
    "scan": (scanned, lambda a: np.array([sum(a[u] * 2 ** (t - u) for u in range(t + 1)) + 1 for t in range(5)])),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_any_graph_gets_a_schedule(name):
    define, expected = GRAPHS[name]
    a = values(rng, (5, 37, 37))
    inputs = declared(A=a)
    np.testing.assert_array_equal(run(define(*inputs), inputs), expected(a))


@pytest.mark.parametrize("seed", range(20))
def test_random_pipelines(seed):
    pipeline = random_pipeline(np.random.default_rng(seed))
    compare(tekit.build(ops.schedule(list(pipeline.outputs)), pipeline.args), pipeline)


def random_row_graph(rng):
    """Reductions along any axes, broadcast back and mixed with transpositions, shifts and earlier results."""
    shape = [int(rng.choice([1, 2, 5, 19, 37])) for _ in range(rng.integers(1, 4))]
    a = values(rng, shape, "float64")
    inputs = declared(A=a)
    made = list(inputs.items())
    for _ in range(rng.integers(1, 5)):
        (X, x), (Other, other) = made[-1], made[rng.integers(len(made))]
        axes = tuple({int(axis) for axis in rng.integers(len(shape), size=rng.integers(1, 3))})
        name = str(rng.choice(["sum", "max", "min"]))
        Y, y = Other - getattr(ops, name)(X, axes, True), other - getattr(np, name)(x, axes, keepdims=True)
        if rng.random() < 0.3:
            Y, y = Y[..., ::-1] + X, y[..., ::-1] + x
        made.append((Y, y))
    Y, y = made[-1]
    return inputs, *[(Y, y), (ops.transpose(Y), y.T), (ops.sum(Y, -1) + 1, y.sum(-1) + 1)][rng.integers(3)]


@pytest.mark.parametrize("seed", range(16))
def test_random_reductions_with_their_readers(seed):
    inputs, Y, expected = random_row_graph(np.random.default_rng(seed))
    for target in "cpu", "sim":
        np.testing.assert_array_equal(run(Y, inputs, target), expected)


def test_a_long_chain_is_inlined_in_pieces():
    a = values(rng, (3, 50))
    (Y,) = inputs = declared(A=a)
    for _ in range(1000):
        Y = Y + 1
    assert 1 < len(stored_whole(ops.schedule(Y), [*inputs, Y])) < 50


def test_the_schedule_can_be_read_and_changed():
    s, args = ops.templates.matmul((64, 64), (64, 64))
    assert "cache_write" in repr(s)
    s[args[2]].unroll(s[args[2]].leaf_iter_vars[-3])
    tekit.verify(s, args, "cpu")


def test_a_tuning_log_feeds_the_schedule(tmp_path):
    task = tune.task.create(ops.templates.conv2d, ((1, 8, 8, 4), (3, 3, 4, 8), 1, 1, 1, "NHWC"), "cpu")
    setting, log = tune.Config({"rows": 3}), str(tmp_path / "log.jsonl")
    task.instantiate(setting)
    result = tune.MeasureResult((1e-3,), 0, 1.0, 0.0, device=device_of(task.target))
    measured = tune.MeasureInput(task.target, task, setting), result
    tune.callback.log_to_file(log)(None, *[[each] for each in measured])
    Y = ops.relu(ops.conv2d(te.placeholder((1, 8, 8, 4)), te.placeholder((3, 3, 4, 8)), (1, 1), "SAME", layout="NHWC"))
    with tune.apply_history_best(log):
        tuned = ops.schedule(Y)

    def rows(s):
        return next(step.args[2] for step in s.steps if step.primitive == "tile")

    assert rows(tuned) == 3 != rows(ops.schedule(Y))


@pytest.mark.parametrize("seed", range(24))
def test_tiles_stay_tight_on_real_sizes(seed):
    """An index that fails to simplify would still be right, but each tile would recompute its neighbours."""
    sizes = np.random.default_rng(seed)
    layout, algorithm = ["NHWC", "NCHW"][seed % 2], ["direct", "direct", "im2col", "winograd"][seed // 2 % 4]
    side = {"N": [1, 2, 8], "H": [7, 14, 28, 35, 56], "W": [7, 14, 28, 45], "C": [3, 96, 256], "O": [64, 96, 1024]}
    side = {letter: int(sizes.choice(choices)) for letter, choices in side.items()}
    kernel = 3 if algorithm == "winograd" else int(sizes.choice([1, 3]))
    filters = (kernel, kernel, side["C"], side["O"]) if layout == "NHWC" else (side["O"], side["C"], kernel, kernel)
    with tune.Config({"run": 0}, strict=False):  # sums that are taken in slices wait in a larger buffer
        s, args = ops.templates.conv2d([side[letter] for letter in layout], filters, 1, "SAME", 1, layout, algorithm)
    buffers = [stmt.buffer for stmt in ir.walk(tekit.lower(s, args)) if isinstance(stmt, ir.Allocate)]
    (sums,) = [buffer for buffer in buffers if buffer.name.endswith(".local")]
    assert sums.size is sums.shape[-2] * sums.shape[-1]
    assert all(int(buffer.shape[2]) <= 12 * 8 for buffer in buffers if buffer.name in ("V", "M"))


@pytest.mark.parametrize("seed", range(60))
def test_an_epilogue_makes_no_region_larger(seed):
    """A bias, a residual and a relu are broadcasts, which read a dimension of extent 1 at 0 and not at its axis."""
    sizes = np.random.default_rng(seed)
    layout, kind = ["NHWC", "NCHW"][seed % 2], ["direct", "winograd", "grouped", "depthwise", "im2col"][seed // 2 % 5]
    side = {"N": [1, 1, 3], "H": [1, 5, 14, 56], "W": [1, 7, 45, 56], "C": [8, 64, 96]}
    side = {letter: int(sizes.choice(choices)) for letter, choices in side.items()}
    channels, kernel = side["C"], 3 if kind == "winograd" else int(sizes.choice([1, 3, 5]))
    groups = {"grouped": int(sizes.choice([2, 4])), "depthwise": channels}.get(kind, 1)
    X = te.placeholder([side[letter] for letter in layout])
    order = {"R": kernel, "I": channels // groups, "O": channels}
    W = te.placeholder([order[letter] for letter in ("RRIO" if layout == "NHWC" else "OIRR")])
    bias = te.placeholder([channels if letter == "C" else 1 for letter in layout])
    Y = ops.conv2d(X, W, 1, "SAME", 1, layout, kind if groups == 1 else "direct", groups=groups)

    decided = tune.Config({})
    ops.schedule(Y, "cpu", decided)

    def memory(last):
        program = tekit.lower(ops.schedule(last, "cpu", tune.Config(decided.values, strict=False)), [X, W, bias, last])
        return sorted(int(stmt.buffer.size) for stmt in ir.walk(program) if isinstance(stmt, ir.Allocate))

    assert all(fused <= alone for fused, alone in zip(memory(ops.relu(Y + bias + X)), memory(Y), strict=True))
