"""Attention against the plain formula, and what its schedules keep and skip."""

import numpy as np
import pytest

import tekit
from tekit import ir, ops, te
from tekit.analysis.counts import ProgramCounts, total


def plain(q, k, v, causal):
    scores = q.astype("float64") @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights / weights.sum(3, keepdims=True) @ v


def defined(length, keys, widths=(5, 7), dtype="float32", causal=False):
    shapes = [(2, 3, length, widths[0]), (2, 3, keys, widths[0]), (2, 3, keys, widths[1])]
    inputs = [te.placeholder(shape, dtype, name) for shape, name in zip(shapes, "qkv", strict=True)]
    return inputs, ops.attention(*inputs, causal)


def run(target, inputs, output, arrays):
    found = np.full((*arrays[0].shape[:3], arrays[2].shape[3]), 77, output.dtype)
    tekit.build(ops.schedule(output, target), [*inputs, output], target)(*arrays, found)
    return found


def random_arrays(length, keys, dtype="float32", scale=3):
    rng = np.random.default_rng(length)
    return [
        (scale * rng.standard_normal((2, 3, n, width))).astype(dtype)
        for n, width in ((length, 5), (keys, 5), (keys, 7))
    ]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("target", "length", "keys", "dtype"),
    [
        ("cpu", 1, 1, "float32"),
        ("cpu", 211, 211, "float32"),
        ("cpu", 37, 199, "float64"),
        ("cpu", 199, 101, "float16"),
        ("sim", 101, 103, "float32"),
        ("opencl", 101, 197, "float32"),
    ],
)
def test_it_is_the_plain_formula(target, length, keys, dtype, causal):
    inputs, output = defined(length, keys, dtype=dtype, causal=causal)
    arrays = random_arrays(length, keys, dtype)
    tolerance = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-12}[dtype]
    np.testing.assert_allclose(run(target, inputs, output, arrays), plain(*arrays, causal), 0, tolerance)


def test_symbolic_lengths_and_a_follower():
    inputs, output = defined(te.var("length"), te.var("keys"), causal=True)
    arrays = random_arrays(107, 131)
    np.testing.assert_allclose(run("cpu", inputs, ops.relu(output), arrays), plain(*arrays, True).clip(0), 0, 1e-4)


def test_huge_scores_and_a_first_tile_of_minus_infinity():
    q, k, v = random_arrays(9, 200, scale=30)
    q[..., 0], k[:, :, :150, 0] = 1, -np.inf
    np.testing.assert_allclose(run("cpu", *defined(9, 200), [q, k, v]), plain(q, k, v, False), 0, 0.05)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_memory_does_not_grow_with_the_length_and_masked_tiles_are_skipped(target):
    def lowered(length, causal):
        inputs, output = defined(length, length, (64, 64), causal=causal)
        return tekit.lower(ops.schedule(output, target), [*inputs, output])

    def memory(program):
        return sum(int(stmt.buffer.bytes) for stmt in ir.walk(program) if isinstance(stmt, ir.Allocate))

    full, causal = lowered(4096, False), lowered(4096, True)
    assert memory(lowered(512, False)) == memory(full) < 1 << 18
    assert sum(isinstance(stmt, ir.Kernel) for stmt in ir.walk(full)) == (target == "sim")
    work = [total(ProgramCounts(program, {}).operations.values()) for program in (full, causal)]
    assert 0.5 < work[1] / work[0] < 0.53


def test_refusals():
    (q, k, v), _ = defined(4, 6)
    with pytest.raises(tekit.DefinitionError, match="do not fit together"):
        ops.attention(q, v, k)
    with pytest.raises(tekit.DefinitionError, match="one type of float"):
        ops.attention(q.astype("int32"), k, v)


@pytest.mark.parametrize(
    ("target", "shape", "causal"),
    [("cpu", (2, 1, 1, 101), False), ("cpu", (37, 101), True), ("cpu", (3, 37, 1), False), ("sim", (37, 101), False)],
)
def test_a_mask_and_a_scale(target, shape, causal):
    (inputs, _), (q, k, v) = defined(37, 101), random_arrays(37, 101)
    mask, values = te.placeholder(shape, name="mask"), np.random.default_rng(0).normal(0, 4, shape).astype("float32")
    scores = q.astype("float64") @ k.swapaxes(2, 3) * 0.1 + values
    weights = np.exp(scores) * (np.tri(37, 101) if causal else 1)
    found = run(target, [*inputs, mask], ops.attention(*inputs, causal, mask=mask, scale=0.1), [q, k, v, values])
    np.testing.assert_allclose(found, weights / weights.sum(3, keepdims=True) @ v, atol=5e-5)


def test_a_mask_must_fit():
    inputs, _ = defined(4, 6)
    for mask, cause in (te.placeholder((6, 4)), "does not broadcast"), (te.placeholder((4, 6), "bool"), "ops.where"):
        with pytest.raises(tekit.DefinitionError, match=cause):
            ops.attention(*inputs, mask=mask)
