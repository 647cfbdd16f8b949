"""Counts against values worked out by hand."""

from collections import OrderedDict

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.backends.sim import Model
from tekit.backends.sim.caches import misses
from tekit.backends.sim.cost import UNHIDDEN
from tests.sim.programs import bind, gpu_product, product, texture_walk, transpose


def test_a_product_makes_three_loads_and_a_store_for_each_term():
    trace = tekit.trace(*product(3, 5, 7))
    assert (trace.loads, trace.stores, trace.operations) == (3 * 105, 105 + 15, 2 * 105)
    assert (trace.footprint, trace.recomputed, trace.sampled) == (4 * (21 + 35 + 15), 0, [])
    a = trace.accesses
    assert "".join(a.buffers[number].name for number in a.buffer[:9]) == "CCABCCABC"
    assert a.element[:9].tolist() == [0, 0, 0, 0, 0, 0, 1, 5, 0]
    assert a.writes[:9].nonzero()[0].tolist() == [0, 4, 8] and a.line[:3].tolist() == [4, 6, 6]
    assert trace.of(line=4).stores == 15 and "No faults." in repr(trace)


def stencil(n, tile):
    A = te.placeholder((n + 2,), name="A")
    P = te.compute((n + 2,), lambda i: A[i] * 2, name="P")
    B = te.compute((n,), lambda i: P[i] + P[i + 1] + P[i + 2], name="B")
    s = te.create_schedule(B.op)
    s[P].compute_at(s[B], s[B].split(B.op.axis[0], tile)[0])
    return s, [A, B]


def test_neighbouring_tiles_of_a_stencil_recompute_their_overlap():
    trace = tekit.trace(*stencil(20, 4))
    assert (trace.of("P").stores, trace.recomputed, trace.of("P").footprint) == (5 * 6, 4 * 2, 6 * 4)
    a = trace.accesses
    assert a.element[a.recomputes].tolist() == [4, 5, 8, 9, 12, 13, 16, 17]
    assert a.element[trace.of("P").rows & ~a.writes].tolist() == [i + d for i in range(20) for d in range(3)]


def test_rows_miss_once_a_line_and_columns_always():
    A = te.placeholder((256, 256), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    s = te.create_schedule(B.op)
    assert tekit.trace(s, [A, B]).of(A).cache_misses == 256 * 256 // 16
    s[B].reorder(*B.op.axis[::-1])
    assert tekit.trace(s, [A, B]).of(A).cache_hits == 0
    assert tekit.trace(s, [A, B], model=Model(ways=512)).of(A).cache_misses == 256 * 256 // 16


@pytest.mark.parametrize(("sets", "ways"), [(1, 1), (1, 5), (4, 2), (300, 3)])
def test_the_cache_evicts_the_least_recently_used(sets, ways):
    lines = np.random.default_rng(0).integers(2 * sets * ways + 1, size=3000)
    held, expected = [OrderedDict() for _ in range(sets)], []
    for line in lines.tolist():
        own = held[line % sets]
        expected.append(own.pop(line, True))
        own[line] = False
        if len(own) > ways:
            own.popitem(last=False)
    assert misses(lines, lines % sets, ways).tolist() == expected


def test_a_column_of_a_shared_tile_is_a_32_way_conflict_until_aligned():
    plain, aligned = (tekit.trace(*transpose(aligned=aligned)) for aligned in (False, True))
    assert (plain.conflict_ways, plain.bank_conflicts) == (32, 64 * 64 // 32 * 31)
    assert (aligned.conflict_ways, aligned.bank_conflicts) == (1, 0)
    assert {scope: (part.loads, part.stores) for scope, part in plain.by_scope.items()} == {
        "global": (4096, 4096),
        "shared": (4096, 4096),
    }
    assert aligned.gpu_time < plain.gpu_time and aligned.gpu_time < tekit.trace(*transpose(shared=False)).gpu_time


def test_threads_that_read_one_word_do_not_conflict():
    assert tekit.trace(*gpu_product(32, 32, 32, tile=16)).bank_conflicts == 0


@pytest.mark.parametrize(("stride", "start", "each"), [(1, 0, 1), (1, 1, 2), (2, 0, 2), (32, 0, 32), (0, 0, 1)])
def test_transactions_of_a_warp(stride, start, each):
    A = te.placeholder((4096,), name="A")
    B = te.compute((128,), lambda i: A[i * stride + start], name="B")
    s = te.create_schedule(B.op)
    block, thread = s[B].split(B.op.axis[0], 64)
    bind(s[B], bx=block, tx=thread)
    trace = tekit.trace(s, [A, B])
    assert (trace.of(A).requests, trace.of(A).transactions, trace.of(B).transactions) == (4, 4 * each, 4)


@pytest.mark.parametrize("down", [False, True])
def test_the_texture_cache_serves_rows_and_columns_alike(down):
    trace = tekit.trace(*texture_walk(down))
    assert (trace.texture_misses, trace.texture_hits) == (1024 // 4, 1024 * 3 // 4)
    assert tekit.trace(*texture_walk(down), model=Model(texture_tiles=8)).texture_misses == 1024 // 2
    assert trace.of("A").transactions == 4 * trace.of("A").requests == 128  # a float4 for each thread


def test_the_estimate_repeats_and_rewards_tiles():
    tiled, again, plain = (tekit.trace(*gpu_product(256, 256, 256, 16, x), limit=200_000) for x in (True, True, False))
    assert tiled.gpu_time == again.gpu_time < plain.gpu_time
    assert tiled.gpu_cost["arithmetic"] == pytest.approx(2 * 256**3 / 2.048e12 * UNHIDDEN)


def test_a_large_problem_is_counted_from_a_sample():
    trace = tekit.trace(*product(1000, 900, 800), limit=50_000)
    assert len(trace.accesses) < 65_000 and "of 1,000 steps of `i`" in trace.sampled[0]
    assert (trace.loads, trace.stores, trace.recomputed) == (3 * 720_000_000, 720_000_000 + 900_000, 0)
    tiled = tekit.trace(*gpu_product(1024, 1024, 1024, 16), limit=100_000)
    assert (tiled.of("A").loads, tiled.of("A.shared").recomputed) == (1024**3 // 16, 63 * 1024**2)
    assert tiled.faults == []


def test_a_sample_of_steps_agrees_with_the_whole():
    whole, part = (tekit.trace(*stencil(40_003, 8), limit=limit) for limit in (10**6, 10**4))
    assert part.sampled and not whole.sampled
    assert (part.loads, part.stores, part.recomputed) == (whole.loads, whole.stores, whole.recomputed)
    assert part.cache_misses == pytest.approx(whole.cache_misses, rel=0.02)


def test_chosen_blocks_and_steps():
    trace = tekit.trace(*gpu_product(32, 32, 32), blocks=[3, 9], iterations={"k.outer": [1]})
    assert set(trace.accesses.block) == {3, 9} and trace.of("A").loads == 32**3 // 8
    assert set(trace.accesses.element[trace.of("A").rows] % 32) == set(range(8, 16))


def test_sizes_and_inputs_decide_the_counts():
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: te.if_then_else(A[i] > 0, A[n - 1 - i], 0.0), name="B")
    s, given = te.create_schedule(B.op), np.float32([1, -1, 1, 1, -1])
    assert tekit.trace(s, [A, B], {A: given}).loads == tekit.trace(s, [A, B], [given]).loads == 5 + 3
    assert tekit.trace(s, [A, B], sizes={"n": 12}).stores == 12
    assert tekit.trace(s, [A, B], sizes={n: 0}).tally() == dict.fromkeys(tekit.trace(s, [A, B]).tally(), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"blocks": [0]},
        {"iterations": {"q": [0]}},
        {"iterations": {"i": [3]}},
        {"limit": 10**9},
        {"sizes": {"n": 3}},
        {"inputs": {"A": np.zeros((3, 7))}},
        {"inputs": [1]},
        {"model": 3},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(tekit.ArgumentError):
        tekit.trace(*product(3, 5, 7), **options)
