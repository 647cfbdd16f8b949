"""Mutation testing: drop or swap each operator of a definition, and `verify` must catch every mutant that differs.

Whether a mutant differs is decided with neither the oracle nor `verify`'s inputs: it and the original program both
run on a large sweep of values, and their results are compared.
"""

import numpy as np
import pytest

import tekit
from tekit import ir, te
from tekit.backends.verify import MismatchError

ROWS, SWEEP_ROWS, COLUMNS = 61, 30_000, 3
FAMILIES = [
    ["add", "sub", "mul", "min", "max"],
    ["mul", "div"],
    ["floordiv", "truncdiv", "floormod", "truncmod"],
    ["lt", "le", "eq", "ne"],
    ["and", "or"],
    ["bitwise_and", "bitwise_or", "bitwise_xor"],
    ["shift_left", "shift_right"],
    ["floor", "ceil", "trunc", "rint", "round"],
    ["abs", "neg"],
    ["exp", "exp2", "tanh", "sinh", "erf"],
    ["log", "log2", "log1p", "sqrt"],
]


def clamp(x, low, high):
    return te.min(te.max(x, low), high)


def wide(x):
    return x.astype("int32")


def elementwise(rule):
    return lambda X, Y: te.compute(X.shape, lambda i, j: rule(X[i, j], Y[i, j]))


def reduced(reducer, rule, finish=lambda total: total):
    def define(X, Y):
        k = te.reduce_axis((0, COLUMNS))
        R = te.compute(X.shape[:1], lambda i: reducer(rule(X[i, k], Y[i, k]), axis=k))
        return te.compute(R.shape, lambda i: finish(R[i]))

    return define


def gather(X, Y):
    return te.compute(X.shape, lambda i, j: X[i, clamp(Y[i, j], 0, COLUMNS - 1)])


DEFINITIONS = {
    "relu6": ("float32", elementwise(lambda x, y: clamp(x + y, 0.0, 6.0))),
    "hard swish": ("float16", elementwise(lambda x, y: x * clamp(x + 3, 0, 6) / 6)),
    "far clamp": ("float32", elementwise(lambda x, y: clamp(x * 1e-6, -250.0, 1e4))),
    "tiny floor": ("float64", elementwise(lambda x, y: y / te.max(te.abs(x), 1e-12))),
    "roundings": ("float32", elementwise(lambda x, y: te.floor(x) + te.round(y) * te.ceil(x - y))),
    "step": ("float32", elementwise(lambda x, y: te.if_then_else(x * 4 + 3 < 1000, x, y))),
    "band": ("float64", elementwise(lambda x, y: te.if_then_else(te.all(x >= 17.5, x < 17.75), 1.0, y))),
    "nan to zero": ("float32", elementwise(lambda x, y: te.if_then_else(te.isnan(x), 0.0, x))),
    "softplus": ("float32", elementwise(lambda x, y: te.if_then_else(x > 20, x, te.log(1 + te.exp(x))))),
    "gelu": ("float32", elementwise(lambda x, y: 0.5 * x * (1 + te.tanh(0.8 * (x + 0.045 * x * x * x))))),
    "quantize": ("float32", elementwise(lambda x, y: clamp(te.round(x / 0.25), -128.0, 127.0).astype("int8"))),
    "saturating add": ("int8", elementwise(lambda x, y: clamp(wide(x) + wide(y), -128, 127).astype("int8"))),
    "requantize": ("int32", elementwise(lambda x, y: clamp((x + 2048) >> 12, -30_000, 30_000))),
    "bits": ("uint16", elementwise(lambda x, y: ((x & 0x7F00) | (y >> 9)) ^ (x << 3))),
    "calendar": ("int32", elementwise(lambda x, y: te.if_then_else(x % 400 == 0, x // 400, te.abs(y)))),
    "sentinel": ("int64", elementwise(lambda x, y: te.if_then_else(te.any(x == 9999, y < -500), 0, x))),
    "clamped gather": ("int32", gather),
    "huber loss": ("float32", reduced(te.sum, lambda x, y: te.min(te.abs(x - y), 50.0) * te.abs(x - y))),
    "norm": ("float32", reduced(te.sum, lambda x, y: x * x, lambda total: te.sqrt(te.min(total, 1e6)))),
    "largest ratio": ("float32", reduced(te.max, lambda x, y: te.trunc(x) / (te.abs(y) + 1))),
    "int8 dot": ("int8", reduced(te.sum, lambda x, y: wide(x) * wide(y), lambda total: clamp(total, -20_000, 30_000))),
}


def sweep(dtype, rng):
    """Quarters, small and large numbers of every size, and the values that are special to the type."""
    shape = SWEEP_ROWS, COLUMNS
    signs = rng.choice([-1, 1], shape)
    if "float" in dtype:
        quarters = [rng.integers(-reach, reach, shape) / 4 for reach in (40, 1200)]
        special = rng.choice([np.nan, np.inf, 0.0, float(np.finfo(dtype).max)], shape) * signs
        choices = [*quarters, rng.normal(0, 3, shape), signs * 10 ** rng.uniform(-15, 15, shape), special]
    else:
        counting = np.arange(np.prod(shape)).reshape(shape) // 8
        sizes = 2 ** rng.uniform(0, np.iinfo(dtype).bits - 1, shape)
        choices = [rng.integers(-600, 600, shape), counting, counting, (signs * sizes).astype("int64")]
    return np.choose(rng.integers(0, len(choices), shape), choices).astype(dtype)


def replacements(node):
    """What a slip could make of an operator or a select: one of its operands, or a related operator."""
    dropped = [arg for arg in node.args if arg.type == node.type]
    families = [family for family in FAMILIES if getattr(node, "name", None) in family]
    names = {name for family in families for name in family} - {getattr(node, "name", None)}
    if "float" not in node.args[0].type:
        names.discard("div")
    return dropped + [ir.values.apply(name, *node.args) for name in sorted(names)]


def mutations(program):
    stored = [stmt.value for stmt in ir.walk(program) if isinstance(stmt, ir.Store)]
    for node in ir.nodes(stored):
        if isinstance(node, ir.Op | ir.Select) and node.reads:
            for replacement in replacements(node):
                yield node, replacement


def results(function, inputs, output):
    out = np.zeros([SWEEP_ROWS, COLUMNS][: output.ndim], output.dtype)
    function(*inputs, out)
    return out


def differ(a, b):
    """By more than rounding could explain."""
    if a.dtype.kind != "f":
        return (a != b).any()
    return not np.allclose(a, b, rtol=0.01, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_mutant_that_differs_is_caught(name):
    dtype, define = DEFINITIONS[name]
    rows = te.var("rows")
    X, Y = (te.placeholder((rows, COLUMNS), dtype, each) for each in "XY")
    Z = define(X, Y)
    program = tekit.lower(te.create_schedule(Z.op), [X, Y, Z])
    assert tekit.verify(program, "sim", sizes={rows: ROWS})

    rng = np.random.default_rng(0)
    differing, missed = 0, []
    with np.errstate(all="ignore"):
        inputs = sweep(dtype, rng), sweep(dtype, rng)
        right = results(tekit.build(program, "sim"), inputs, Z)
        for node, replacement in mutations(program):
            mutant = tekit.build(ir.transform_expressions(program, {node: replacement}.get), "sim")
            try:
                if not differ(results(mutant, inputs, Z), right):
                    continue
            except tekit.RunError:
                pass  # it reads out of range, which the original does not
            differing += 1
            try:
                tekit.verify(mutant, sizes={rows: ROWS})
                missed.append(f"{node} -> {replacement}")
            except (MismatchError, tekit.RunError):
                pass
    assert differing >= 4 and not missed
