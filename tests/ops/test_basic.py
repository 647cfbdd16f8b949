"""The small operators against NumPy, on signed small integers stored as floats."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import ops, te
from tests.ops.detection_references import TARGETS, run


def small(rng, shape, dtype="float32"):
    return rng.integers(-4, 5, shape).astype(dtype)


def check(cases, arrays, target):
    """Each case is (define, expect), both on all the arrays. One program computes them all."""
    found = run(lambda *given: [define(*given) for define, _ in cases.values()], arrays, target)
    for (name, (_, expect)), result in zip(cases.items(), found, strict=True):
        with np.errstate(all="ignore"):
            expected = np.asarray(expect(*arrays))
        assert (result.shape, result.dtype.kind) == (expected.shape, expected.dtype.kind), name
        assert_allclose(result, expected, 2e-6, 1e-6, err_msg=name)


def softmax(x, axis):
    powers = np.exp(x.astype("float64") - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


AS_IN_NUMPY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh exp floor isfinite isinf isnan log log2 log10 logical_not "
    "negative sign sin sinh sqrt tan tanh"
)


def from_numpy(names):
    return {name: getattr(np, name) for name in names.split()}


def in_both(name, *options, **named):
    """A case for an operator that NumPy calls in the same way."""
    return [lambda x, module=module: getattr(module, name)(x, *options, **named) for module in (ops, np)]


UNARY = from_numpy(AS_IN_NUMPY) | {
    "erf": np.vectorize(math.erf),
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "round": lambda x: np.sign(x) * np.floor(abs(x) + 0.5),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
BINARY = {
    **from_numpy("add subtract multiply maximum minimum floor_divide logical_and logical_or logical_xor"),
    **from_numpy("equal not_equal less less_equal greater greater_equal"),
    "floor_mod": np.mod,
    "mod": np.fmod,
    "relu_grad": lambda x, grad: np.where(x > 0, grad, 0),
}
ON_FLOATS = {"divide": np.divide, "power": np.power}
ON_INTEGERS = {
    **from_numpy("bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
    "divide": lambda a, b: np.trunc(a / b).astype(a.dtype),
}


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_functions_of_one_element(target):
    x = np.array([[-2.5, -1, -0.5, 0, 0.25], [0.5, 1, 2.5, np.inf, np.nan]], "float32")
    cases = {name: (getattr(ops, name), expect) for name, expect in UNARY.items()}
    cases["leaky_relu"] = lambda x: ops.leaky_relu(x, 0.25), lambda x: np.where(x > 0, x, x / 4)
    cases["clip"] = lambda x: ops.clip(x, -1, 0.5), lambda x: x.clip(-1, 0.5)
    cases["cast"] = lambda x: ops.cast(x, "int8"), lambda x: np.nan_to_num(x).clip(-128, 127).astype("int8")
    cases["where"] = lambda x: ops.where(x > 0, 7, x), lambda x: np.where(x > 0, 7, x)
    cases["full_like"] = lambda x: ops.full_like(x, 3), lambda x: np.full_like(x, 3)
    cases["a number on the left"] = lambda x: ops.less(0, x), lambda x: x > 0
    check(cases, [x], target)


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(("dtype", "more"), [("float32", ON_FLOATS), ("int32", ON_INTEGERS)])
def test_arithmetic_broadcasts(target, dtype, more):
    rng = np.random.default_rng(0)
    arrays = [small(rng, (3, 1, 5), dtype), rng.integers(1, 5, (2, 1)).astype(dtype)]
    check({name: (getattr(ops, name), expect) for name, expect in (BINARY | more).items()}, arrays, target)


SEEDS = [("cpu", 0), ("cpu", 1), ("cpu", 2), ("sim", 3), ("sim", 4)]


@pytest.mark.parametrize(("target", "seed"), SEEDS)
def test_moving_elements(target, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 5))
    shape, axis, order = rng.permutation([1, 2, 3, 5])[:rank].tolist(), int(rng.integers(rank)), rng.permutation(rank)
    before, after, steps = rng.integers(3, size=rank), rng.integers(3, size=rank), rng.integers(1, 4, rank)

    def dilated(x):
        out = np.full((np.array(shape) - 1) * steps + 1, 9, x.dtype)
        out[tuple(slice(None, None, step) for step in steps)] = x
        return out

    def joined(module, x):
        return module.concatenate([x, module.concatenate([-x, x * x], axis - rank), x + x], axis)

    same = {"reshape": [(shape[-1], -1)], "transpose": [order], "expand_dims": [-axis - 1], "squeeze": []}
    same["broadcast_to"] = [(2, *[side if side > 1 else 3 for side in shape])]
    cases = {name: in_both(name, *given) for name, given in same.items()}
    sides = np.stack([before, after], axis=1)
    cases["pad"] = lambda x: ops.pad(x, before, after, -7), lambda x: np.pad(x, sides, constant_values=-7)
    cases["pad both ends"] = lambda x: ops.pad(x, before), lambda x: np.pad(x, sides[:, [0, 0]])
    cases["dilate"] = lambda x: ops.dilate(x, steps, 9), dilated
    cases["concatenate"] = lambda x: joined(ops, x), lambda x: joined(np, x)
    cases["flatten"] = ops.flatten, lambda x: x.reshape(len(x), -1)
    check(cases, [small(rng, shape, ["float32", "int16"][seed % 2])], target)


@pytest.mark.parametrize(("target", "seed"), SEEDS)
def test_reductions(target, seed):
    rng = np.random.default_rng(seed)
    x, keepdims = small(rng, rng.permutation([2, 3, 7])), seed % 2 == 1
    if seed % 3 == 0:
        x[1, 1, 1] = x[0, 1, 1] = np.nan
    cases = {}
    for name in ("sum", "prod", "max", "min", "mean", "all", "any", "argmax", "argmin"):
        for axis in [int(rng.integers(-3, 3)), None if name.startswith("arg") or seed % 2 else (2, 0)]:
            cases[f"{name} over {axis}"] = in_both(name, axis, keepdims=keepdims)
    axis = seed % 3
    cases["last"] = lambda x: ops.argmax(x, 0, select_last_index=True), lambda x: len(x) - 1 - x[::-1].argmax(0)
    cases["softmax"] = lambda x: ops.softmax(x * 50, axis), lambda x: softmax(x * 50, axis)
    cases["log_softmax"] = lambda x: ops.log_softmax(x * 50, axis), lambda x: np.log(softmax(x * 50, axis))
    check(cases, [x], target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_graph_of_small_operators(target):
    def graph(m, x):
        y = m.transpose(m.reshape(m.concatenate([x, m.maximum(x, 0)], 1), (37, -1, 2)), (1, 0, 2))
        return m.argmax(y - m.max(y, 2, keepdims=True) + m.sum(y, 0), 1)

    x = small(np.random.default_rng(0), (37, 19))
    assert_array_equal(run(lambda x: graph(ops, x), [x], target), graph(np, x))


def test_narrow_types_are_averaged_in_float32():
    x = np.full((2, 5000), 100)
    assert run(ops.mean, [x.astype("int8")], "cpu") == run(ops.mean, [x.astype("float16")], "cpu") == 100
    assert_allclose(run(ops.softmax, [x.astype("float16")], "cpu"), 1 / 5000, 1e-3)


def test_symbolic_sizes():
    x = te.placeholder((te.var("n"), te.var("m"), 3), name="x")
    out = ops.mean(ops.pad(ops.reshape(ops.concatenate([x, x], 1), (x.shape[0], -1)), [0, 1]), 0, keepdims=True)
    given, found = small(np.random.default_rng(0), (4, 5, 3)), np.zeros((1, 32), "float32")
    tekit.build(ops.schedule(out, "cpu"), [x, out], "cpu")(given, found)
    assert_array_equal(found[0], np.pad(np.concatenate([given, given], 1).reshape(4, -1).mean(0), 1))


def test_a_constant_matrix_folds_when_unrolled():
    x, table = te.placeholder((2,), name="x"), ops.const_matrix(np.array([[2, 3], [5, 7]], "float32"))
    y = te.compute((2, 2), lambda i, j: table[i, j] * x[j], "y")
    s = te.create_schedule(y.op)
    s[table].compute_inline()
    s[y].pragma(y.op.axis[0], "auto_unroll_max_step", 4)
    s[y].pragma(y.op.axis[0], "unroll_explicit", True)
    text = str(tekit.lower(s, [x, y]))
    assert "y[1, 0] = 5.0 * x[0]" in text
    assert " if " not in text


def test_a_large_constant_matrix_stays_shallow():
    matrix = np.random.default_rng(0).normal(size=(13, 70))
    assert ops.const_matrix(matrix).op.body[0].depth < 20
    assert_array_equal(run(lambda: ops.const_matrix(matrix), [], "sim"), matrix, strict=True)


@pytest.mark.parametrize(
    ("padding", "sides"),
    [
        (2, (2, 2, 2, 2)),
        ((1, 2), (1, 2, 1, 2)),
        ([1, 2, 3, 4], (1, 2, 3, 4)),
        ("VALID", (0,) * 4),
        ("SAME", (2, 1, 1, 1)),
    ],
)
def test_padding_tuples(padding, sides):
    assert ops.get_pad_tuple(padding, (4, 3)) == sides


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda x: ops.pad(x, [1]), "Give 2 whole numbers"),
        (lambda x: ops.pad(x, [0, -1]), "each 0 or more"),
        (lambda x: ops.dilate(x, [1, 0]), "each 1 or more"),
        (lambda x: ops.get_pad_tuple("FULL", (3, 3)), "is not a padding"),
        (lambda x: ops.concatenate([x, ops.transpose(x)]), "same extent in every other dimension"),
        (lambda x: ops.concatenate([]), "needs a tensor"),
        (lambda x: ops.reshape(x, (5, -1)), "12 elements"),
        (lambda x: ops.reshape(x, (-1, -1)), "one of them may be -1"),
        (lambda x: ops.transpose(x, (0, 0)), "name one twice"),
        (lambda x: ops.transpose(x, (0,)), "List all 2"),
        (lambda x: ops.squeeze(x, 0), "only axes of extent 1"),
        (lambda x: ops.broadcast_to(x, (3, 8)), "does not broadcast"),
        (lambda x: ops.add(x, ops.transpose(x)), "do not broadcast"),
        (lambda x: ops.sum(x, 2), "the axis 2"),
        (lambda x: ops.max(te.placeholder((0, 3)), 0), "empty axis"),
        (lambda x: ops.softmax(ops.cast(x, "int32")), "needs floats"),
        (lambda x: ops.sum(np.zeros(3)), "te.placeholder"),
        (lambda x: ops.relu(np.zeros(3)), "ndarray"),
    ],
)
def test_refusals(define, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        define(te.placeholder((3, 4), name="x"))
