"""Right programs that round, overflow and meet NaNs in ways of their own. `verify` must accept every one.

For a long run: `python -m tests.verify.false_alarms KIND FIRST COUNT TARGET`.
"""

import sys

import numpy as np

import tekit
from tekit import ir, te
from tekit.ir.operators import OPERATORS
from tests.fuzz.trial import make
from tests.verify.test_oracle import argmax_reducer

# No definition holds an `fma`: the compiler makes those.
LIBRARY = [name for name, operator in OPERATORS.items() if operator.rule == "float" and name != "fma"]
BINARY = {"div", "copysign", "fmod", "pow", "hypot", "atan2"}
CONSTANTS = [0.0, 0.1, 0.5, 2.0, -3.0, 6.0, 1e-3, 1000.0]


def expression(rng, leaves, depth):
    """A random tree of operators, with most of them sums and products, which back ends fuse."""
    dtype = leaves[0].dtype
    if depth == 0:
        return leaves[rng.integers(len(leaves))]
    a, b = expression(rng, leaves, depth - 1), expression(rng, leaves, rng.integers(depth))
    if rng.random() < 0.3:
        b = te.const(rng.choice(CONSTANTS), dtype)
    match rng.integers(10):
        case 0:
            return te.if_then_else(a < b, a, expression(rng, leaves, depth - 1))
        case 1:
            whole = a.astype(rng.choice(["int8", "uint16", "int32"]))
            return (whole * whole + whole if rng.random() < 0.5 else whole).astype(dtype)
        case 2 | 3 | 4:
            name = str(rng.choice(LIBRARY))
        case _:
            return ir.values.apply(str(rng.choice(["add", "sub", "mul", "mul", "min", "max"])), a, b)
    return ir.values.apply(name, a, b) if name in BINARY else ir.values.apply(name, a)


def spread(s, tensor, target):
    """Run the last axis in vectors or on threads."""
    inner = s[tensor].split(tensor.op.axis[-1], 8)[1]
    if target == "cpu":
        s[tensor].vectorize(inner)
    else:
        s[tensor].bind(inner, te.thread_axis("threadIdx.x"))


def elementwise(rng, dtype, target):
    X, Y = (te.placeholder((1024,), dtype, name) for name in "XY")
    results = [te.compute(X.shape, lambda i: expression(rng, [X[i], Y[i]], 3)) for _ in range(4)]
    s = te.create_schedule([each.op for each in results])
    for each in results:
        spread(s, each, target)
    return s, [X, Y, *results]


def reduction(rng, dtype, target):
    length = int(rng.choice([3, 8, 37, 300]))
    X, Y = te.placeholder((96, length), dtype, "X"), te.placeholder((length,), dtype, "Y")
    Z, k = te.placeholder((96,), dtype, "Z"), te.reduce_axis((0, length), "k")
    own_sum = te.comm_reducer(lambda x, y: x + y, lambda dtype: 0)
    product = te.comm_reducer(lambda x, y: x * y, lambda dtype: 1)
    reducers = [te.sum, te.sum, te.sum, te.max, own_sum, product]
    reducers.append(lambda value, axis: argmax_reducer()((k, value), axis=axis))

    def rule(i):
        x, y, z = X[i, k], Y[k], Z[i]
        terms = [x, x * y, x * z, x * y * z, x * te.const(0.1, dtype), expression(rng, [x, y, z], 2) + x]
        return reducers[rng.integers(len(reducers))](terms[rng.integers(len(terms))], axis=k)

    R = te.compute((96,), rule, "R")
    results = list(R) if isinstance(R, tuple | list) else [R]
    s = te.create_schedule(results[0].op)
    outer, inner = s[results[0]].split(k, int(rng.choice([2, 4])))
    if target == "cpu" and rng.random() < 0.5:
        s.rfactor(results[0], inner)
    else:
        s[results[0]].reorder(inner, outer)
    spread(s, results[0], target)
    return s, [X, Y, Z, *results]


def check(kind, seed, target):
    """`kind` is "elementwise", "reduction", or one of the fuzzer's legal kinds."""
    if kind in ("cpu", "gpu"):
        pipeline, s = make(kind, seed)
        return tekit.verify(s, pipeline.args, target)
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(["float16", "float32", "float32", "float64"]))
    s, args = {"elementwise": elementwise, "reduction": reduction}[kind](rng, dtype, target)
    return tekit.verify(s, args, target, seed=seed)


if __name__ == "__main__":
    kind, first, count, target = sys.argv[1:]
    alarms = 0
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(kind, seed, target)
        except tekit.TekitError as error:
            alarms += 1
            print(seed, error.cause, flush=True)
            if hasattr(error, "tensor"):
                print("   ", error.tensor.dtype, error.tensor.op.body[0])
    print(f"{alarms} of {count} were rejected")
    sys.exit(bool(alarms))
