"""Softmax and the norms: their values, and that all of their stages are computed together, row by row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tekit
from tekit import auto, ir, ops, te
from tests.ops.dense_cases import declared, pick, run
from tests.ops.test_dense_random import pretend

TARGETS = ["cpu", "sim", "opencl", "numba"]


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def rms_norm(x, axis, epsilon=1e-5):
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + epsilon)


def layer_norm(x, axis, epsilon=1e-5):
    return rms_norm(x - x.mean(axis, keepdims=True), axis, epsilon)


def plain_softmax(X, axis):
    """As a person would write it: no tags, and no axis of extent 1."""
    kept = [*X.shape[:axis], *X.shape[axis + 1 :]]

    def along(reducer, source):
        k = te.reduce_axis((0, X.shape[axis]))
        return te.compute(kept, lambda *at: reducer(source(*at[:axis], k, *at[axis:]), k))

    top = along(te.max, X)
    powers = te.compute(X.shape, lambda *at: te.exp(X(*at) - top(*at[:axis], *at[axis + 1 :])))
    total = along(te.sum, powers)
    return te.compute(X.shape, lambda *at: powers(*at) / total(*at[:axis], *at[axis + 1 :]))


KINDS = {
    "softmax": (ops.softmax, lambda x, axis: np.exp(log_softmax(x, axis))),
    "log_softmax": (ops.log_softmax, log_softmax),
    "layer_norm": (lambda X, axis: ops.layer_norm(X, axis=axis), layer_norm),
    "rms_norm": (lambda X, axis: ops.rms_norm(X, axis=axis), rms_norm),
    "te.compute": (plain_softmax, lambda x, axis: np.exp(log_softmax(x, axis))),
}


def kernels(Y, inputs):
    body = tekit.lower(ops.schedule(Y, "opencl"), [*inputs, Y]).body
    assert all(isinstance(stmt, ir.Kernel | ir.Allocate) for stmt in body)
    return len([stmt for stmt in body if isinstance(stmt, ir.Kernel)])


def random_rows(rng):
    shape = [pick(rng, 1, 2, 3, 17) for _ in range(rng.integers(1, 4))]
    axis = int(rng.integers(len(shape)))
    shape[axis] = pick(rng, 2, 7, 33, 130, 1201, 4999 if np.prod(shape) < 60 else 64)
    return rng.standard_normal(shape).astype(pick(rng, "float32", "float32", "float64")), axis


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("target", "seed"), [*zip(TARGETS, range(4), strict=True), ("cpu", 4), ("sim", 5), ("sim", 6)])
def test_random_shapes_and_axes(kind, target, seed):
    x, axis = random_rows(np.random.default_rng([seed, len(kind), ord(kind[0])]))
    (define, expect), inputs = KINDS[kind], declared(X=x)
    Y = define(*inputs, axis)
    assert_allclose(run(Y, inputs, target), expect(x.astype("float64"), axis), 1e-5, 1e-6)
    assert kernels(Y, inputs) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((512, 768), 1), ((768, 512), 0), ((8, 21, 64, 64), 1), ((9999, 10), 1), ((1, 128_256), 1), ((64, 50_257), 1)],
)
def test_one_kernel_that_any_gpu_can_hold(kind, shape, axis):
    X = te.placeholder(shape)
    Y = KINDS[kind][0](X, axis)
    (kernel,) = tekit.lower(ops.schedule(Y, "opencl"), [X, Y]).body
    buffers = [stmt.buffer for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Allocate)]
    assert sum(int(buffer.bytes) for buffer in buffers) <= 24 << 10
    assert 64 <= np.prod([int(each.extent) for each in kernel.threads if not each.is_block]) <= 256


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("axis", [0, 1])
def test_the_cpu_keeps_only_a_tile_of_rows(kind, axis, monkeypatch):
    pretend(monkeypatch, "AVX2", auto.Processor.host().caches)
    X = te.placeholder((2000, 1500))
    Y = KINDS[kind][0](X, axis)
    (loop,) = tekit.lower(ops.schedule(Y), [X, Y]).body
    largest = max(int(stmt.buffer.bytes) for stmt in ir.walk(loop.body) if isinstance(stmt, ir.Allocate))
    # Rows that run down the array are taken some hundreds at a time, so that memory is read in long runs.
    assert largest <= (1 << 20 if axis == 1 else 2 << 20)


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(("kind", "axis"), [("softmax", 1), ("layer_norm", 0)])
def test_symbolic_sizes(kind, axis, target):
    X = te.placeholder((te.var("n"), te.var("m")))
    Y = KINDS[kind][0](X, axis)
    f = tekit.build(ops.schedule(Y, target), [X, Y], target)
    for shape in (1, 1), (3, 301), (70, 5):
        x = np.random.default_rng(0).standard_normal(shape, "float32")
        f(x, y := np.full_like(x, 77))
        assert_allclose(y, KINDS[kind][1](x.astype("float64"), axis), 1e-5, 1e-6)
    assert kernels(Y, [X]) == 1


def first_largest(X):
    """A reducer of one's own, whose ties go by order."""
    k = te.reduce_axis((0, X.shape[1]))
    larger = te.comm_reducer(
        lambda a, b: [te.if_then_else(b[1] > a[1], q, p) for p, q in zip(a, b, strict=True)], lambda *_: (-1, -9.0)
    )
    place, _ = te.compute(X.shape[:1], lambda i: larger((k, te.round(X[i, k])), k))
    return te.compute(X.shape, lambda i, j: X[i, j] + place[i])


def causal(X):
    total = te.compute(X.shape[:1], lambda i: te.sum(X[i, k := te.reduce_axis((0, i + 1))], k))
    return te.compute(X.shape, lambda i, j: X[i, j] - total[i])


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


GRAPHS = {  # with the kernels that each takes
    "neighbours": (
        lambda X: ops.relu(ops.layer_norm(X * X + X)) + X,
        lambda x: layer_norm(x * x + x, 1).clip(0) + x,
        1,
    ),
    "stacked": (lambda X: ops.softmax(ops.rms_norm(X)), lambda x: softmax(rms_norm(x, 1)), 1),
    "crossed": (lambda X: ops.softmax(ops.softmax(X, 0), 1), lambda x: softmax(softmax(x, 0), 1), 3),
    "transposed": (lambda X: ops.transpose(ops.softmax(X)), lambda x: softmax(x).T, 1),
    "reshaped": (lambda X: ops.reshape(ops.softmax(X), -1), lambda x: softmax(x).ravel(), 1),
    "entropy": (lambda X: ops.mean(ops.log_softmax(X) * X, 1), lambda x: (log_softmax(x, 1) * x).mean(1), 1),
    "a sum last": (lambda X: ops.sum(ops.softmax(X) * X, 1), lambda x: (softmax(x) * x).sum(1), 1),
    "products": (
        lambda X: ops.matmul(ops.softmax(ops.dense(X, X) * 0.1), X),
        lambda x: softmax(x @ x.T * 0.1) @ x,
        4,  # one copies the second X
    ),
    "own reducer": (first_largest, lambda x: x + x.round().argmax(1)[:, None], 1),
    "causal": (causal, lambda x: x - np.tril(x).sum(1, keepdims=True), 1),
}


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("name", GRAPHS)
def test_among_other_stages(name, target):
    define, expect, count = GRAPHS[name]
    x = np.random.default_rng(0).standard_normal((19, 67), "float32")
    inputs = declared(X=x)
    Y = define(*inputs)
    assert_allclose(run(Y, inputs, target), expect(x.astype("float64")), 1e-5, 1e-5)
    assert kernels(Y, inputs) == count


def test_a_few_very_long_rows_are_shared_among_many_blocks():
    X = te.placeholder((2, 4_000_000))
    assert kernels(ops.softmax(X), [X]) > 1


@pytest.mark.parametrize("target", TARGETS[:3])
def test_weights_over_several_axes(target):
    rng = np.random.default_rng(0)
    x, gamma, beta = (rng.standard_normal(shape, "float32") for shape in [(5, 3, 11), (11, 5), (11, 5)])
    X, Gamma, Beta = inputs = declared(X=x, Gamma=gamma, Beta=beta)
    Y = ops.layer_norm(X, Gamma, Beta, (-1, 0), 0.25) + ops.rms_norm(X, Beta, (2, 0), 0.5)
    gamma, beta = gamma.T[:, None], beta.T[:, None]
    expected = layer_norm(x, (0, 2), 0.25) * gamma + beta + rms_norm(x, (0, 2), 0.5) * beta
    assert_allclose(run(Y, inputs, target), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_the_norms_lose_no_digits(target):
    rng = np.random.default_rng(0)
    far = 4096 + rng.permuted(np.tile(np.float32([-1.5, -0.5, 0.5, 1.5]), (2, 5000)), axis=1)
    inputs = declared(X=far)
    assert_allclose(run(ops.layer_norm(*inputs), inputs, target), layer_norm(far.astype("float64"), 1), 0, 1e-3)
    inputs = declared(X=np.full((2, 20_000), 0.7, "float32"))
    assert_allclose(run(ops.rms_norm(*inputs, epsilon=0), inputs, target), 1, 4e-7)
    halves = (rng.standard_normal((3, 50)) * 3000).astype("float16")  # whose squares float16 cannot hold
    inputs = declared(X=halves)
    assert_allclose(run(ops.rms_norm(*inputs), inputs, target), rms_norm(halves.astype("float64"), 1), 5e-4, 1e-7)


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda X: ops.layer_norm(X.astype("int32")), "needs floats"),
        (lambda X: ops.layer_norm(X, X), r"extents \[5\]"),
        (lambda X: ops.layer_norm(X, None, np.ones(5)), "needs a tensor"),
        (lambda X: ops.rms_norm(X, te.placeholder((5,), "float64")), "cannot hold"),
        (lambda X: ops.rms_norm(X, axis=(1, -1)), "twice"),
        (lambda X: ops.rms_norm(X, epsilon=-1), "epsilon of -1"),
    ],
)
def test_refusals(define, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        define(te.placeholder((3, 5)))
