"""Each operator and cast means on a GPU what the table says, on one lane and on vectors, at the edges of each type."""

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.ir import dtypes, values
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import variable
from tekit.ir.operators import DIVISIONS, OPERATORS
from tests.opencl.programs import bind, run

TYPES = [name for name in dtypes.BITS if name != "index"]
APPROXIMATE = {name for name, row in OPERATORS.items() if row.rule == "float" and not row.llvm[0]} - {"fmod"}


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True] * 2)
    if dtype in dtypes.FLOATS:
        limits = np.finfo(dtype)
        chosen = [0, 0.5, 1, 2.5, 0.3, 127.6, 300, 2049, 40000.7, 2.0**31, 2.0**63, 2.0**64, limits.max, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*chosen, *[-each for each in chosen], np.nan, limits.tiny, 1 + 2**-11 + 2**-30], dtype)
    limits = np.iinfo(dtype)
    chosen = [0, 1, 2, 3, 7, 8, 33, 65, 100, -1, -2, -7, -8, limits.min, limits.min + 1, limits.max, limits.max // 3]
    return np.array([dtypes.wrap(each, dtype) for each in chosen], dtype)


def formulas(a, b):
    """Name -> expression, for all that can be done with two values of one type."""
    dtype, zero = a.type, values.const(0, a.type)
    rules = {"compare", "logic"} if dtype == "bool" else {"compare", "number"}
    rules |= {"float"} if dtype in dtypes.FLOATS else {"integer"} if dtype != "bool" else set()
    binary = {"pow", "truncdiv", "shift_left", "shift_right"}
    found = {f"to {other}": values.cast(a, other) for other in TYPES}
    for name, row in OPERATORS.items():
        if row.rule in rules and name == "fma":  # an exact product, so that fusing it cannot show
            found[name] = values.apply(name, a, values.const(-1, dtype), b)
        elif row.rule in rules:
            found[name] = values.apply(name, *(a, b)[: 2 if name in binary else getattr(row.numpy, "nin", 1)])
        if row.rule in rules and name in DIVISIONS:
            found[name] = values.select(values.apply("ne", b, zero), found[name], zero)
            found |= {f"{name} by {n}": values.apply(name, a, values.const(n, dtype)) for n in (4, 7, -1)}
    found["blend"] = values.select(values.apply("lt", a, b), b, a)
    if dtype not in (*dtypes.FLOATS, "bool"):  # a compiler that takes overflow for impossible folds these
        found["overflow"] = values.apply("lt", a, values.apply("add", a, values.const(1, dtype)))
        found["lowest"] = values.apply("max", a, values.const(dtypes.LIMITS[dtype][0], dtype))
    return found


@pytest.mark.parametrize("dtype", TYPES)
def test_operators_and_casts(target, dtype):
    left, right = (np.resize(side, (side.size // 5 + 1, 5)) for side in np.meshgrid(edges(dtype), edges(dtype)))
    A, B = te.placeholder(left.shape, dtype, "A"), te.placeholder(left.shape, dtype, "B")
    results = te.compute(A.shape, lambda i, j: list(formulas(A[i, j], B[i, j]).values()), "R")
    s = te.create_schedule(results[0].op)
    bind(s[results[0]], block_x=results[0].op.axis[0])
    s[results[0]].vectorize(results[0].op.axis[1])  # 4 lanes and 1, and the values move between them
    f = tekit.build(s, [A, B, *results], target)
    a, b = variable("a", dtype), variable("b", dtype)
    for turn in range(5):
        inputs = [np.roll(side, turn, 1) for side in (left, right)]
        outputs = [np.ones(left.shape, each.dtype) for each in results]
        f(*inputs, *outputs)
        for (name, formula), found in zip(formulas(a, b).items(), outputs, strict=True):
            expected = np.broadcast_to(evaluate(formula, {a: inputs[0], b: inputs[1]}), found.shape)
            if name in APPROXIMATE:
                limits = np.finfo(dtype)
                np.testing.assert_allclose(found, expected, 8 * limits.eps, limits.tiny, err_msg=name)
            else:
                np.testing.assert_array_equal(found, expected, err_msg=name, strict=True)


def test_float16_is_rounded_after_each_operation(target):
    A = te.placeholder((6,), "float16", "A")
    P = te.compute(A.shape, lambda i: A[i] + 2048, "P")
    B = te.compute(A.shape, lambda i: P[5 - i] - 2048 + A[i] * A[i], "B")
    s = te.create_schedule(B.op)
    s[P].set_scope("shared")
    block, thread = s[B].split(B.op.axis[0], 6)
    bind(s[B], block_x=block, thread_x=thread)
    s[P].compute_at(s[B], block)
    bind(s[P], thread_x=P.op.axis[0])
    a = np.array([0.5, 1, 1.5, 3, -0.3, 7.1], "float16")
    np.testing.assert_array_equal(run(target, s, [A, B], a), (a + 2048)[::-1] - 2048 + a * a)


def test_index_arithmetic_floors_and_wraps_only_as_data(target):
    def formula(i):
        big = i * 3_000_000_019 + 5
        return (i - 9) // 4 + (i - 9) % 8 * 3 + (i - 9) // 3 * 5 + (7 - i) % 5 + big // 1_000_003 + big * big

    B = te.compute((20,), lambda i: formula(i).astype("int64"), "B")
    s = te.create_schedule(B.op)
    bind(s[B], thread_x=B.op.axis[0])
    np.testing.assert_array_equal(run(target, s, [B]), [dtypes.wrap(formula(i), "int64") for i in range(20)])


def test_scalars_of_every_kind(target):
    scalars = [te.var(dtype, dtype) for dtype in ("bool", "int8", "uint64", "float16", "float64")]
    B = te.compute((2,), lambda i: sum(each.astype("float64") for each in scalars) + i, "B")
    given = [True, -5, 2**63, 0.5, -(2.0**63)]
    np.testing.assert_array_equal(
        run(target, te.create_schedule(B.op), [*scalars, B], *given), sum(given) + np.arange(2)
    )
