"""On any mix of types, an operator gives NumPy's values or refuses by name. It never converts a value silently."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import ir, ops, te
from tests.ops.detection_references import TARGETS, run

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
TYPES = INTEGERS + FLOATS
NUMBERS = [0, -1, 3, 300, 70_000, 2**31, -(2**40), 0.5, -2.0, 1700000000.0, 1e300, np.inf, -np.inf]


def samples(rng, dtype, count=24):
    """The type's extremes, and values around the places where narrower types run out of range or digits."""
    limits = np.finfo(dtype) if dtype in FLOATS else np.iinfo(dtype)
    least, most = (float(limits.min), float(limits.max)) if dtype in FLOATS else (limits.min, limits.max)
    edges = [0, 3, 128, 256, 2048, 2**16, 2**24, 1700000000, 2**31, 2**32]
    near = [
        sign * edge + step for edge in edges for sign in (1, -1) for step in (-1, 0, 1, 0.5 if dtype in FLOATS else 2)
    ]
    return rng.choice(np.array([least, most, *[value for value in near if least <= value <= most]], dtype), count)


def exactly(operand):
    """As Python's numbers, which neither wrap nor round an integer."""
    return operand.astype(object) if isinstance(operand, np.ndarray) else operand


def right_or_refused(name, define, operands, expect):
    """Whether it was right. Integer results may wrap, and floats may round."""
    arrays = [each for each in operands if isinstance(each, np.ndarray)]

    def on_tensors(*tensors):
        rest = iter(tensors)
        return define(*[next(rest) if isinstance(each, np.ndarray) else each for each in operands])

    try:
        found = run(on_tensors, arrays, "sim")
    except tekit.DefinitionError as error:
        assert name in str(error)
        return False
    about = f"{name} of {[getattr(each, 'dtype', each) for each in operands]}"
    with np.errstate(all="ignore"):
        expected = np.asarray(expect(*map(exactly, operands)), object)
        if found.dtype.kind == "f":
            assert_allclose(
                found, expected.astype(float).astype(found.dtype), 4 * np.finfo(found.dtype).eps, 0, True, about
            )
        elif name in ("multiply", "matmul", "dense"):
            assert not ((exactly(found) - expected) % 2 ** (8 * found.itemsize)).any(), about
        else:
            assert found.tolist() == expected.tolist(), about
    return True


BINARY = {
    **{name: getattr(np, name) for name in ("multiply", "maximum", "minimum", "equal", "less", "greater_equal")},
    "logical_and": lambda a, b: (a != 0) & (b != 0),
}


@pytest.mark.parametrize("name", BINARY)
def test_two_tensors(name):
    rng = np.random.default_rng(len(name))
    for first in TYPES:
        for second in TYPES:
            a, b = samples(rng, first), samples(rng, second)
            if name in ("equal", "less", "greater_equal"):  # nearly equal values are the hard ones
                with np.errstate(all="ignore"):
                    b[::2] = np.where(np.abs(a[::2].astype(float)) < 2**53, a[::2], 0).astype(second)
                a = np.where(np.abs(a.astype(float)) < 2**53, a, 0).astype(first)  # NumPy rounds those beyond
            assert right_or_refused(name, getattr(ops, name), [a, b], BINARY[name]) or first != second


@pytest.mark.parametrize("name", ["maximum", "less", "equal"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_with_a_number(name, dtype):
    x = samples(np.random.default_rng(0), dtype, 200)
    accepted = [right_or_refused(name, getattr(ops, name), [x, number], BINARY[name]) for number in NUMBERS]
    assert accepted[0]


def test_remainders_keep_every_digit_of_an_integer():
    assert run(lambda x: ops.floor_mod(x, 2.0), [np.int32([1700000001])], "cpu") == 1


@pytest.mark.parametrize("dtype", TYPES)
def test_clip_limits(dtype):
    rng = np.random.default_rng(0)
    x = samples(rng, dtype)
    assert right_or_refused("clip", ops.clip, [x, -1, np.inf], np.clip)
    for _ in range(12):
        low, high = sorted(NUMBERS[at] for at in rng.integers(len(NUMBERS), size=2))
        right_or_refused("clip", ops.clip, [x, low, high], np.clip)
        right_or_refused("clip", ops.clip, [x, samples(rng, rng.choice(TYPES)), np.inf], np.clip)


@pytest.mark.parametrize("dtype", TYPES)
def test_fill_values(dtype):
    x = np.ones(1, dtype)
    fills = {
        "pad": (lambda x, value: ops.pad(x, [1], [0], value), lambda x, value: [value, 1]),
        "dilate": (lambda x, value: ops.dilate(ops.broadcast_to(x, [2]), [2], value), lambda x, value: [1, value, 1]),
        "full": (ops.full_like, lambda x, value: [value]),
        "where": (lambda x, value: ops.where(x > 1, x, value), lambda x, value: [value]),
    }
    for name, (define, expect) in fills.items():
        accepted = [right_or_refused(name, define, [x, number], expect) for number in NUMBERS]
        assert accepted[0]
    with pytest.raises(tekit.DefinitionError, match="pad_value, 70000, to float16"):
        ops.pad(te.placeholder((1,), "float16"), [1], pad_value=70_000)


@pytest.mark.parametrize("dtype", TYPES)
def test_products_with_any_out_dtype_and_bias(dtype):
    rng = np.random.default_rng(0)
    for other in TYPES:
        a, b = (rng.uniform(1, 5, shape).astype(dtype) for shape in [(2, 3), (3, 2)])
        right_or_refused("matmul", lambda a, b, other=other: ops.matmul(a, b, out_dtype=other), [a, b], np.matmul)
        bias = rng.uniform(1, 100, 3).astype(other)
        assert right_or_refused("dense", ops.dense, [b, b, bias], lambda x, w, bias: x @ w.T + bias) or other != dtype


def test_half_precision_products_are_rounded_once():
    ones = np.ones((1, 4096, 1, 1), "float16")
    assert run(lambda x, w: ops.conv2d(x, w, out_dtype="float16"), [ones, ones], "cpu") == 4096
    assert run(ops.dense, [np.float16([[-300]]), np.float16([[300]]), np.float32([90_001])], "cpu") == 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_leaky_relu_keeps_the_type(dtype):
    x = np.array([-3, 5], dtype)
    found = run(lambda x: ops.leaky_relu(x, 0.1), [x], "cpu")
    assert found.dtype == dtype
    assert_allclose(found, [-0.3, 5], np.finfo(dtype).eps)


def test_sigmoid_of_narrow_types():
    for x in np.uint8([3, 200]), np.int8([-128, 1]), np.float16([-12, 1]):
        found = run(ops.sigmoid, [x], "cpu")
        assert_allclose(found, (1 / (1 + np.exp(-x.astype("float64")))).astype(found.dtype), 1e-6)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int64", "uint64", "uint32"])
def test_wide_integer_averages(target, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, (1, 8, 6, 9), dtype, endpoint=True)
    x[0, 0], x[0, 1], x[0, 2] = limits.min, limits.max, rng.integers(max(limits.min, -3), 3, (6, 9))
    sums = exactly(x).reshape(1, 8, 3, 2, 3, 3).sum((3, 5))
    assert (
        run(lambda x: ops.pool2d(x, "avg", (2, 3)), [x], target).tolist() == (np.sign(sums) * (abs(sums) // 6)).tolist()
    )


@pytest.mark.parametrize(("dtype", "most"), [("bool", 2), ("int8", 128), ("uint8", 256), ("float16", 2049)])
def test_argsort_needs_a_type_that_holds_its_indices(dtype, most):
    with pytest.raises(tekit.DefinitionError, match=f"argsort cannot number {most + 1} positions in {dtype}"):
        ops.argsort(te.placeholder((most + 1,)), dtype=dtype)
    X = te.placeholder((te.var("n"),))
    Y = ops.argsort(X, dtype=dtype)
    f, found = tekit.build(ops.schedule(Y), [X, Y]), np.zeros(most, dtype)
    f(np.arange(most, dtype="float32"), found)
    assert_array_equal(found, np.arange(most))
    with pytest.raises(tekit.RunError, match="argsort cannot number"):
        f(np.zeros(most + 1, "float32"), np.zeros(most + 1, dtype))


def test_positions_past_int32():
    assert ops.argmax(te.placeholder((2**31,))).dtype == "int32"
    assert ops.argmin(te.placeholder((2**16, 2**15 + 1))).dtype == "int64"
    with pytest.raises(tekit.DefinitionError, match="argsort cannot number"):
        ops.argsort(te.placeholder((2**31 + 1,)))
    with pytest.raises(tekit.DefinitionError, match="nms cannot number"):
        ops.nms(te.placeholder((1, 2**31 + 1, 6)), te.placeholder((1,), "int32"))


def test_argmax_of_a_symbolic_size_checks_that_int32_holds_it():
    X = te.placeholder((te.var("n"),), "int8")
    Y = ops.argmax(ops.broadcast_to(X, (X.shape[0], X.shape[0])))
    s = ops.schedule(Y)
    (check,) = [
        node
        for stmt in ir.walk(tekit.lower(s, [X, Y]))
        for node in ir.nodes(ir.expressions(stmt))
        if isinstance(node, ir.Checked)
    ]
    holds = [bool(ir.substitute(check.args[1], {X.shape[0]: te.const(n)})) for n in (46340, 46341)]
    assert holds == [True, False]
