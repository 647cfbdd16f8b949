"""The heavy operators equal NumPy on random shapes and options, under the schedule for each kind of CPU."""

import numpy as np
import pytest

import tekit
from tekit import auto, ops, te, tune
from tekit.ops.cpu import machine
from tests.auto.definitions import SMALL_CACHES
from tests.ops import dense_cases as cases
from tests.ops import dense_references as reference

HOSTS = {"AVX2": (32, 16, 2), "AVX-512": (64, 32, 3), "NEON": (16, 32, 8)}


def pretend(monkeypatch, name, caches=SMALL_CACHES):
    """Schedule as for another processor, and share even small work among its threads. Any CPU can run the result."""
    processor = auto.Processor(*HOSTS[name], caches=caches, fork=10)
    monkeypatch.setattr(auto.Processor, "host", lambda: processor)
    monkeypatch.setattr(machine, "WORTH_SHARING", 50)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_on_this_cpu(kind, seed):
    cases.check(kind(seed), constant_weights=seed % 3 == 0)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(100, 104))
def test_scheduled_for_other_cpus(kind, seed, monkeypatch):
    pretend(monkeypatch, list(HOSTS)[seed % 3])
    cases.check(kind(seed), constant_weights=seed % 2 == 0)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(200, 202))
def test_any_setting_of_the_knobs(kind, seed):
    case, declared, rng = kind(seed), tune.Config({}), np.random.default_rng(seed)
    ops.schedule(case.output, "cpu", declared)
    setting = tune.Config({name: cases.pick(rng, *knob.choices) for name, knob in declared.knobs.items()}, strict=False)
    cases.check(case, schedule=ops.schedule(case.output, "cpu", setting))


@pytest.mark.parametrize(("name", "floats", "registers"), [("AVX2", 8, 16), ("AVX-512", 16, 32), ("NEON", 4, 32)])
def test_the_tile_of_sums_fills_the_registers(name, floats, registers, monkeypatch):
    pretend(monkeypatch, name, auto.Processor.host().caches)
    program = tekit.lower(*ops.templates.matmul((960, 960), (960, 960)))
    allocated = [stmt.buffer for stmt in tekit.ir.walk(program) if isinstance(stmt, tekit.ir.Allocate)]
    (sums,) = [buffer for buffer in allocated if buffer.scope == "local"]
    assert int(sums.shape[-1]) % floats == 0
    assert 0.7 * registers <= int(sums.size) // floats < registers - 1


@pytest.mark.parametrize("algorithm", ["direct", "im2col", "winograd"])
def test_one_build_serves_every_batch(algorithm):
    rng = np.random.default_rng(0)
    X, W = te.placeholder((te.var("n"), 7, 9, 5), name="X"), te.placeholder((3, 3, 5, 11), name="W")
    Y = ops.pool2d(ops.conv2d(X, W, 1, 1, layout="NHWC", algorithm=algorithm), "max", 2, layout="NHWC")
    w = cases.values(rng, (11, 5, 3, 3))
    f = tekit.build(ops.schedule(Y), [X, Y], constants={W: reference.filters_as("NHWC", w)})
    for batch in 0, 1, 5:
        x, y = cases.values(rng, (batch, 5, 7, 9)), np.full((batch, 3, 4, 11), 77, "float32")
        f(reference.images_as("NHWC", x), y)
        if batch:
            expected = reference.pool2d(reference.conv2d(x, w, padding=(1, 1, 1, 1)), "max", (2, 2), (2, 2))
            np.testing.assert_allclose(y, reference.images_as("NHWC", expected), atol=1e-3)


def test_matmul_of_symbolic_sizes():
    rng = np.random.default_rng(0)
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    C = ops.matmul(A, B)
    f = tekit.build(ops.schedule(C), [A, B, C])
    for rows, depth, columns in (1, 1, 1), (67, 5, 301), (3, 0, 4), (13, 130, 7):
        a, b, c = cases.values(rng, (rows, depth)), cases.values(rng, (depth, columns)), np.ones((rows, columns), "f")
        f(a, b, c)
        np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_images_of_symbolic_size(layout):
    rng = np.random.default_rng(0)
    sizes = {"N": 2, "C": 3, "H": te.var("h"), "W": te.var("w")}
    X, w = te.placeholder([sizes[letter] for letter in layout], name="X"), cases.values(rng, (5, 3, 3, 3))
    W = te.placeholder(reference.filters_as(layout, w).shape, name="W")
    Y = ops.pool2d(ops.conv2d(X, W, 2, 1, layout=layout), "avg", 2, 2, ceil_mode=True, layout=layout)
    f = tekit.build(ops.schedule(Y), [X, W, Y])
    for image in (5, 9), (20, 7):
        x = cases.values(rng, (2, 3, *image))
        convolved = reference.conv2d(x, w, (2, 2), (1, 1, 1, 1))
        expected = reference.images_as(layout, reference.pool2d(convolved, "avg", (2, 2), (2, 2), ceil_mode=True))
        y = np.full(expected.shape, 77, "float32")
        f(reference.images_as(layout, x), reference.filters_as(layout, w), y)
        np.testing.assert_array_equal(y, expected)
