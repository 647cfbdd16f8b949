"""Counts from the loop structure, against the numbers that the mathematics gives and against plain enumeration."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.analysis.counts import ProgramCounts, total
from tekit.analysis.domains import Domain, distinct_elements
from tekit.ir import index, values
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import loop_variable


def counted(schedule, args):
    return ProgramCounts(tekit.lower(schedule, args), {})


def sites(counts, name, writes=False):
    return [site for site in counts.sites if site.buffer.name == name and site.writes == writes]


def cells(whole, step):
    rows, columns = (-(-size // each) for size, each in zip(whole, step, strict=True))
    return SimpleNamespace(whole=whole, corner=(0, 0), step=step, rows=rows, columns=columns)


@pytest.mark.parametrize("n", [300, 4096, 5003])
@pytest.mark.parametrize("fused", [False, True])
def test_a_tiled_matmul_of_any_size(n, fused):
    A, B, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n))
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")
    s = te.create_schedule(C.op)
    i, j, *_ = s[C].tile(*C.op.axis, 128, 48)
    if fused:
        s[C].split(s[C].fuse(i, j), 7)
    counts = counted(s, [A, B, C])
    assert total(site.times for site in sites(counts, "A")) == n**3
    assert total(counts.operations.values()) == 2 * n**3
    assert counts.recomputed(sites(counts, "C")[0].buffer) == 0
    sides = np.diff([*range(0, n, 70), n])
    np.testing.assert_array_equal(
        counts.per_cell(sites(counts, "A"), cells((n, n), (70, 70))), np.outer(sides, sides) * n
    )


def test_a_triangle():
    V = te.placeholder((8192, 64), name="V")

    def earlier_rows(i, column):
        j = te.reduce_axis((0, i + 1))
        return te.sum(V[j, column], j)

    Y = te.compute(V.shape, earlier_rows)
    s = te.create_schedule(Y.op)
    s[Y].tile(*Y.op.axis, 24, 16)
    counts = counted(s, [V, Y])
    assert sites(counts, "V")[0].times == 8192 * 8193 // 2 * 64
    picture = counts.per_cell(sites(counts, "V"), cells((8192, 64), (128, 64)))
    np.testing.assert_array_equal(picture[:, 0], np.arange(8192, 0, -1).reshape(64, 128).sum(1) * 64)


def test_overlapping_regions_are_recomputed():
    A = te.placeholder((4098, 4098), name="A")
    P = te.compute(A.shape, lambda y, x: A[y, x] * 2, "P")
    C = te.compute((4096, 4096), lambda y, x: P[y, x] + P[y + 2, x + 2], "C")
    s = te.create_schedule(C.op)
    s[P].compute_at(s[C], s[C].tile(*C.op.axis, 32, 64)[1])
    counts = counted(s, [A, C])
    assert counts.recomputed(sites(counts, "P")[0].buffer) == 128 * 34 * 64 * 66 - 4098**2
    assert [counts.distinct([site]) for site in sites(counts, "P")] == [4096**2] * 2


def test_only_the_branch_taken_counts_and_data_leaves_a_count_open():
    A, B = te.placeholder((10,), name="A"), te.placeholder((10,), name="B")
    C = te.compute((10,), lambda i: te.if_then_else(i < 3, A[i] * 2 + 1, A[i] - B[i]), "C")
    counts = counted(te.create_schedule(C.op), [A, B, C])
    assert [sites(counts, name)[0].times for name in "AB"] == [10, 7]
    assert total(counts.operations.values()) == 3 * 2 + 7
    D = te.compute((10,), lambda i: te.if_then_else(A[i] < 0, A[i], B[i]), "D")
    counts = counted(te.create_schedule(D.op), [A, B, D])
    assert [sites(counts, name)[0].times for name in "AB"] == [10, None]


def random_domain(rng):
    counters = [loop_variable(f"v{number}", int(rng.integers(2, 19))) for number in range(rng.integers(1, 5))]

    def position():
        chosen = [var for var in counters if rng.random() < 0.6]
        linear = index.combine([(var, int(rng.choice([1, 1, 1, -1, 2, 5]))) for var in chosen], int(rng.integers(6)))
        operator = rng.choice(["add", "add", "floordiv", "floormod", "min"])
        return values.apply(operator, linear, index.number(int(rng.integers(2, 12))))

    def condition():
        simple = values.apply(
            rng.choice(["lt", "lt", "le", "ne", "eq"], p=[0.3, 0.3, 0.25, 0.1, 0.05]), position(), position()
        )
        return values.any_of([simple, condition()]) if rng.random() < 0.3 else simple

    return Domain(tuple(counters), (), (position(), position())).where(*[condition() for _ in range(rng.integers(3))])


def visited(domain):
    grid = np.array(list(itertools.product(*[range(var.hi + 1) for var in domain.counters]))).T
    point = dict(zip(domain.counters, grid, strict=True))
    runs, *element = [
        np.broadcast_to(evaluate(each, point), grid.shape[1:])
        for each in (values.all_of(domain.conditions), *domain.element)
    ]
    return list(zip(*[side[runs].tolist() for side in element], strict=True))


@pytest.mark.parametrize("small_table", [1, 4096])
def test_random_domains_against_enumeration(small_table, monkeypatch):
    monkeypatch.setattr("tekit.analysis.domains._SMALL_TABLE", small_table)
    for seed in range(80):
        rng = np.random.default_rng(seed)
        domains = [random_domain(rng) for _ in range(2)]
        points = [visited(each) for each in domains]
        assert [each.count() for each in domains] == list(map(len, points)), seed
        distinct = sum(sign * each.count() for sign, each in distinct_elements(domains))
        assert distinct == len({*points[0], *points[1]}), seed
