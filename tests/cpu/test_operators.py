"""Every operator and cast, on every type, as scalars and as vectors, against `ir.evaluate`."""

import itertools
import re

import numpy as np
import pytest

import tekit
from tekit.backends.cpu import host, jit
from tekit.backends.cpu.entry import translate
from tekit.backends.cpu.runner import CpuFunction
from tekit.ir import Buffer, For, Program, Store, index, values
from tekit.ir.dtypes import BITS, FLOATS, INDEX, LIMITS
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import loop_variable, variable
from tekit.ir.operators import DIVISIONS, OPERATORS
from tests.cpu.helpers import AVX512, NEON, OLDEST

TYPES = [type for type in BITS if type != INDEX]
UNARY = {"not", "neg", "bitwise_not", "abs", "popcount", "round", "erf"}
EXACT = {"round", "floor", "ceil", "trunc", "rint", "sqrt", "div", "copysign", "fmod"}
FORMS = [("serial", host()), ("vectorized", host()), ("vectorized", OLDEST)]


def corners(type):
    if type in FLOATS:
        limits = np.finfo(type)
        sizes = [
            0,
            limits.smallest_subnormal,
            limits.tiny,
            0.3,
            0.5,
            1,
            1.5,
            2.5,
            7,
            100,
            255.5,
            3e4,
            limits.max,
            np.inf,
        ]
        sizes += [2.0**31, 2.0**32, 2.0**63, 1 + 2.0**-11 + 2.0**-40] if type != "float16" else []
        return np.array([*sizes, *[-float(size) for size in sizes], np.nan], type)
    lo, hi = LIMITS[type]
    return np.array(
        sorted({n for n in (lo, lo + 1, -65, -7, -2, -1, 0, 1, 2, 3, 8, 33, 100, hi - 1, hi) if lo <= n <= hi}), type
    )


def program_for(exprs, inputs, kind):
    """Stores each of `exprs` at each position of `inputs`, a mapping from variables to arrays."""
    count = index.number(len(next(iter(inputs.values()))))
    at = loop_variable("at", count)
    sources = [Buffer(var.name, var.type, (count,)) for var in inputs]
    outputs = [Buffer("out", expr.type, (count,)) for expr in exprs]
    loaded = {var: values.load(source, [at]) for var, source in zip(inputs, sources, strict=True)}
    stores = [Store(out, (at,), tekit.ir.substitute(expr, loaded)) for out, expr in zip(outputs, exprs, strict=True)]
    return Program("main", (*sources, *outputs), (For(at, count, kind, tuple(stores)),))


def run(exprs, inputs, kind, machine):
    program = program_for(exprs, inputs, kind)
    found = [np.empty(int(out.size), out.dtype) for out in program.params[len(inputs) :]]
    CpuFunction(program, tekit.Target(), machine)(*inputs.values(), *found)
    return found


def applies(operator, type):
    kinds = {"logic": type == "bool", "float": type in FLOATS, "number": type != "bool", "compare": True}
    return kinds.get(operator.rule, type not in FLOATS and (type != "bool" or operator.name.startswith("bitwise")))


def pairs(type):
    a, b = zip(*itertools.product(corners(type), repeat=2), strict=True)
    # A whole number of vectors, so that no second copy of the code is compiled for a tail.
    return {variable(name, type): np.resize(np.array(side, type), 1408) for name, side in (("a", a), ("b", b))}


def everything(a, b):
    """Each operator that takes their type, and each cast."""
    type = a.type
    rows = [row for row in OPERATORS.values() if applies(row, type) and row.name != "fma"]
    unary = [row.name in UNARY or getattr(row.numpy, "nin", 2) == 1 for row in rows]
    exprs = [values.apply(row.name, *(a, b)[: 2 - one]) for row, one in zip(rows, unary, strict=True)]
    if type in FLOATS:  # with an exact product, since not every processor fuses
        exprs.append(values.apply("fma", a, values.const(-1, type), b))
    return exprs + [values.cast(a, other) for other in TYPES]


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize(("kind", "machine"), FORMS, ids=["scalar", "vector", "oldest"])
def test_operators_and_casts(type, kind, machine, monkeypatch):
    monkeypatch.setattr("tekit.backends.cpu.optimizer._WORTH_OPTIMIZING", np.inf)
    inputs = pairs(type)
    a, b = inputs
    exprs = everything(a, b)
    if type not in (*FLOATS, "bool"):
        divisors = [values.const(n, type) for n in (8, 7, -3)]
        exprs += [
            values.apply(name, a, divisor)
            for name in sorted(DIVISIONS)
            for divisor in divisors[: 1 + 2 * (kind == "serial")]
        ]
    if type in FLOATS:
        constants = [values.const(n, type) for n in (0.5, np.nan, np.inf, -np.inf)]
        exprs += [values.apply(name, *pair) for name in ("min", "max") for c in constants for pair in ((a, c), (c, a))]
    for expr, found in zip(exprs, run(exprs, inputs, kind, machine), strict=True):
        right, name = evaluate(expr, inputs), getattr(expr, "name", "")
        if name in OPERATORS and OPERATORS[name].rule == "float" and name not in EXACT:
            limits = np.finfo(type)
            np.testing.assert_allclose(found, right, 5 * limits.eps, 2 * limits.smallest_subnormal, err_msg=str(expr))
        else:
            np.testing.assert_array_equal(found, right, err_msg=str(expr), strict=True)
        if expr.type in FLOATS and name not in ("min", "max"):
            zeros = (right == 0) & (found == 0)
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(right[zeros]), err_msg=str(expr))


@pytest.mark.parametrize("type", ["float32", "float64"])
@pytest.mark.parametrize("machine", [host(), OLDEST], ids=["host", "oldest"])
def test_vector_functions_are_within_four_units_in_the_last_place(type, machine):
    rng, x = np.random.default_rng(0), variable("x", type)
    anywhere = rng.integers(0, 256, 8192 * np.dtype(type).itemsize, np.uint8).view(type)
    parts = [rng.uniform(-size, size, 8192) for size in (0.01, 1.5, 5, 110, 800, 1e6)]
    parts += [np.arange(8192) * np.pi / 2, 1 + parts[0]]
    inputs = np.concatenate([*[part.astype(type) for part in parts], np.where(np.isnan(anywhere), 1, anywhere)])
    names = ["exp", "exp2", "log", "log2", "log10", "tanh", "erf", "sin", "cos"]
    found = run([values.apply(name, x) for name in names], {x: inputs}, "vectorized", machine)
    for name, ours in zip(names, found, strict=True):
        with np.errstate(all="ignore"):
            right = OPERATORS[name].numpy(inputs.astype("float64")).astype(type)
        finite = np.isfinite(right)
        np.testing.assert_array_equal(ours[~finite], right[~finite], err_msg=name)
        assert np.max(np.abs(ours[finite] - right[finite]) / np.spacing(np.abs(right[finite]))) <= 4, name


def test_every_float16_and_the_numbers_between_without_the_instructions():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    half, single = variable("half", "float16"), variable("single", "float32")
    with np.errstate(all="ignore"):
        between = (halves.astype("float32") + np.roll(halves, 1).astype("float32")) / 2
    inputs = {half: halves, single: between}
    exprs = [values.cast(half, "float32"), values.cast(single, "float16")]
    for expr, found in zip(exprs, run(exprs, inputs, "vectorized", OLDEST), strict=True):
        np.testing.assert_array_equal(found, evaluate(expr, inputs), strict=True)


@pytest.mark.parametrize("type", ["int8", "uint64", "float16", "float64"])
@pytest.mark.parametrize("machine", [AVX512, NEON], ids=["avx512", "neon"])
def test_other_processors_need_nothing_but_the_c_library(type, machine):
    inputs = pairs(type)
    module = translate(program_for(everything(*inputs), inputs, "vectorized"), [], machine)
    text = jit.listing("asm", *module.texts(), machine)
    assert re.search(r"%zmm|\.2d", text)
    assert not re.findall(r"\b__\w+", text)  # a compiler's support routine, which the process may not have
