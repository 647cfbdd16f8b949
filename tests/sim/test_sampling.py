"""What is estimated from a sample stays within 10 % of a whole run, and faults are found beyond the sample."""

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.backends.sim import Estimate, Model
from tests.sim.programs import bind, by_hand, gpu_product, launch, product


def ragged(rng, on_gpu):
    n, m, depth = rng.integers(50, 75, 3).tolist()
    if on_gpu:
        return gpu_product(n + 20, m + 20, depth // 2, int(rng.choice([8, 12, 16])), shared=rng.random() < 0.5)
    s, (A, B, C) = product(n, m, depth)
    i, j, ii, jj = s[C].tile(*C.op.axis, *rng.choice([4, 8, 12, 32], 2).tolist())
    k = C.op.reduce_axis[0]
    s[C].reorder(*[(i, j, ii, jj, k), (i, j, k, ii, jj), (i, k, j, ii, jj)][rng.integers(3)])
    return s, [A, B, C]


def spread(s, Y, rng, on_gpu):
    """Tile a result of two sides, and return the loop over tiles and a tile's width."""
    height, width = rng.choice([4, 8, 12, 16], 2).tolist()
    y, x, yy, xx = s[Y].tile(*Y.op.axis, height, width)
    if on_gpu:
        bind(s[Y], by=y, bx=x, ty=yy, tx=xx)
    return x, width


def padded(rng, on_gpu):
    rows, columns = rng.integers(130, 200, 2).tolist()
    X = te.placeholder((rows, columns), name="X")

    def element(y, x):
        return te.if_then_else(te.all(y >= 1, y <= rows, x >= 1, x <= columns), X[y - 1, x - 1], 0.0)

    P = te.compute((rows + 2, columns + 2), element, name="P")
    ry, rx = te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 3), "rx")
    Y = te.compute(X.shape, lambda y, x: te.sum(P[y + ry, x + rx], [ry, rx]), name="Y")
    s = te.create_schedule(Y.op)
    tile, width = spread(s, Y, rng, on_gpu)
    if rng.random() < 0.3:
        s[P].compute_inline()
    elif on_gpu or rng.random() < 0.6:
        s[P].compute_at(s[Y], tile)
        if on_gpu:
            s[P].set_scope("shared")
            bind(s[P], tx=s[P].split(s[P].fuse(*P.op.axis), width)[1])
    return s, [X, Y]


def triangular(rng, on_gpu):
    V = te.placeholder((int(rng.integers(150, 190)), int(rng.integers(30, 50))), name="V")

    def earlier_rows(i, column):
        j = te.reduce_axis((0, i + 1), "j")
        return te.sum(V[j, column], j)

    Y = te.compute(V.shape, earlier_rows, name="Y")
    s = te.create_schedule(Y.op)
    if on_gpu or rng.random() < 0.6:
        spread(s, Y, rng, on_gpu)
    return s, [V, Y]


def errors(make, on_gpu, seed, share):
    """For each estimate from about 1 / `share` of the accesses, how far it is from the whole run's count."""
    rng = np.random.default_rng(seed)
    program, model = tekit.lower(*make(rng, on_gpu)), Model(cache_bytes=int(rng.choice([2048, 8192, 32768])))
    whole = tekit.trace(program, limit=8_000_000, model=model)
    part = tekit.trace(program, limit=len(whole.accesses) // share, model=model)
    assert part.sampled and not whole.sampled and isinstance(part.cache_misses, Estimate)
    names = "cache_misses", "transactions", "bank_conflicts"
    return {name: getattr(part, name) / max(getattr(whole, name), 1) - bool(getattr(whole, name)) for name in names}


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("make", [ragged, padded, triangular])
def test_estimates_are_within_a_tenth(make, on_gpu):
    for seed in range(3):
        found = errors(make, on_gpu, seed, share=4)
        assert max(map(abs, found.values())) <= 0.1, (seed, found)


def scatter(place, blocks=4096, value=lambda b, t: b.astype("float32"), kind="blockIdx.x"):
    """The faults and the words of a small sample of `B[place(block, thread)] = value`."""

    def write(ib, A, B):
        with ib.for_range(0, blocks * 32) as i:
            B[i] = 0.0
        if kind == "parallel":
            with ib.for_range(0, blocks, kind=kind) as b, ib.for_range(0, 32) as t:
                B[place(A, b, t)] = value(b, t)
        else:
            b, t = launch(ib, kind, blocks), launch(ib, "threadIdx.x", 32)
            B[place(A, b, t)] = value(b, t)

    trace = tekit.trace(by_hand(write, blocks * 32), limit=2000)
    assert trace.sampled and "No faults" not in repr(trace)
    return [(fault.kind, *sorted(fault.threads)) for fault in trace.faults], repr(trace)


def test_races_between_any_two_blocks_are_found():
    assert scatter(lambda A, b, t: b * 31 + t)[0] == [("race", "block 0", "block 1")]
    one_stray = lambda A, b, t: te.if_then_else(b * 32 + t == 3001 * 32, 17 * 32, b * 32 + t)  # noqa: E731
    assert scatter(one_stray)[0] == [("race", "block 17", "block 3001")]
    assert scatter(one_stray, kind="parallel")[0] == [("race", "step i = 17", "step i = 3001")]


def test_blocks_that_overlap_harmlessly_or_not_at_all_do_not_race(monkeypatch):
    same_value = {"place": lambda A, b, t: b * 31 + t, "value": lambda b, t: 1.0}
    faults, words = scatter(**same_value)
    assert not faults and "not known" not in words
    monkeypatch.setattr("tekit.backends.sim.inspection.MOST_UNRECORDED", 10_000)
    assert "not known whether the other blocks of `B` race in `B`" in scatter(**same_value)[1]
    faults, words = scatter(lambda A, b, t: b * 77 % 4096 * 32 + t)  # no proof from the indices' form
    assert not faults and "not known" not in words


@pytest.mark.parametrize(("limit", "element"), [(10**6, (5000,)), (100, ())])
def test_an_output_left_unwritten(limit, element):
    def write(ib, A, B):
        with ib.for_range(0, 9000) as i, ib.if_scope(te.any(i < 5000, i > 5002)):
            B[i] = A[i]

    (fault,) = tekit.trace(by_hand(write, 9000), limit=limit).faults
    assert (fault.kind, fault.buffer, fault.element) == ("unwritten output", "B", element)
    assert "3 of the 9,000 elements" in fault.cause
    assert [each.kind for each in tekit.trace(by_hand(lambda ib, A, B: ib.let("x", A[0]))).faults] == [fault.kind]
