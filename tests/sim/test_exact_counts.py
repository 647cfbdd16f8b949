"""The counts and maps from the loop structure equal those of a whole run, on the fuzzer's programs."""

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.analysis.counts import total
from tekit.backends.sim import Estimate
from tekit.viz.grids import CellGrid, fold
from tests.core.warp_programs import histograms, row_sums, tensor_core_matmul
from tests.fuzz.trial import make
from tests.sim.programs import product


def compare(trace):
    """How many figures the loop structure gave. Each must equal the run's."""
    known, run, accesses = trace.tracer.known, trace.tracer.run, trace.accesses
    assert run.is_whole
    figures = [(count, run.operations[stmt]) for stmt, count in known.operations.items()]
    assert {stmt for stmt, count in run.operations.items() if count} <= known.operations.keys()
    for buffer, part in trace.by_buffer.items():
        if not part.sites:
            continue
        assert known.shape_of(buffer) == accesses.shape_of(buffer)
        figures.append((known.recomputed(buffer), (part.rows & accesses.recomputes).sum()))
        figures.append((trace.tracer.touched(tuple(part.sites)), len(set(accesses.offset[part.rows]))))
        whole = fold(known.shape_of(buffer))
        is_placed = (accesses.element[part.rows] >= 0).all()  # a run cannot tell where an intrinsic's region lies
        grids = CellGrid.summary(whole, 7), CellGrid.window(whole, whole[0] * whole[1] // 2, 5)
        for grid in grids if is_placed else ():
            cells = grid.cells(accesses.element)

            def drawn(rows, cells=cells, grid=grid):
                return np.bincount(cells[rows & (cells >= 0)], minlength=grid.size).reshape(grid.rows, grid.columns)

            figures.append((known.recomputed_per_cell(buffer, grid), drawn(part.rows & accesses.recomputes)))
            for writes in False, True:
                sites = [site for site in part.sites if site.writes == writes]
                rows = part.rows & (accesses.writes == writes)
                figures += [
                    (total(site.times for site in sites), rows.sum()),
                    (known.per_cell(sites, grid), drawn(rows)),
                ]
    given = [pair for pair in figures if pair[0] is not None]
    for counted, ran in given:
        np.testing.assert_array_equal(counted, ran)
    return np.array([len(given), len(figures)])


@pytest.mark.parametrize(
    ("kind", "count"), [("cpu", 25), ("gpu", 20), ("windows", 10), ("tensorized", 10), ("tails", 3)]
)
def test_random_programs(kind, count):
    figures = np.zeros(2)
    for seed in range(count):
        pipeline, schedule = make(kind, seed)
        try:
            trace = tekit.trace(schedule, pipeline.args, pipeline.inputs)
        except tekit.ScheduleError:
            continue
        figures += compare(trace)
    assert figures[0] > 0.8 * figures[1] > 0


@pytest.mark.parametrize("made", [tensor_core_matmul(64, 32, 32), row_sums(3), histograms(3)])
def test_built_in_calls(made):
    assert compare(tekit.trace(*made))[0] > 20


def test_a_stencils_footprint():
    A = te.placeholder((4100, 4100), name="A")
    B = te.compute((4096, 4096), lambda y, x: sum(A[y + down, x + along] for down in range(5) for along in range(3)))
    footprint = tekit.trace(te.create_schedule(B.op), [A, B]).of(A).footprint
    assert (footprint, type(footprint)) == (4 * 4100 * 4098, int)


def test_a_node_that_two_branches_reach_is_loaded_once():
    A = te.placeholder((10,), name="A")
    B = te.compute((10,), lambda i: te.if_then_else(i < 3, A[i] * 2, 0.0) + te.if_then_else(i < 7, A[i] * 2, 1.0))
    trace = tekit.trace(te.create_schedule(B.op), [A, B])
    assert (trace.loads, len(trace.accesses), trace.operations) == (7, 17, 7 + 10)
    compare(trace)


def test_a_large_program_is_counted_with_no_run(monkeypatch):
    monkeypatch.delattr("tekit.backends.sim.tracer.interpret")
    s, args = product(4096, 4099, 4001)
    s[args[2]].tile(*args[2].op.axis, 128, 48)
    trace, terms = tekit.trace(s, args), 4096 * 4099 * 4001
    counts = trace.of("A").loads, trace.stores, trace.operations, trace.recomputed, trace.of("B").footprint
    assert counts == (terms, terms + 4096 * 4099, 2 * terms, 0, 4 * 4099 * 4001)
    assert not any(isinstance(count, Estimate) for count in counts)


def test_what_data_decides_is_exact_in_a_whole_run_and_else_an_estimate():
    A, B = te.placeholder((5000,), name="A"), te.placeholder((5000,), name="B")
    C = te.compute((5000,), lambda i: te.if_then_else(A[i] > 0, B[i] * 2, 0.0))
    s, a = te.create_schedule(C.op), np.random.default_rng(0).normal(size=5000).astype("float32")
    whole, part = (tekit.trace(s, [A, B, C], {A: a}, limit=limit) for limit in (10**6, 3000))
    assert (whole.of(B).loads, whole.operations) == ((a > 0).sum(), 10_000 + (a > 0).sum())
    assert [type(each.of(B).loads) for each in (whole, part)] == [int, Estimate] and type(part.of(A).loads) is int
    assert "estimate" in repr(part.operations) and "~ marks an estimate" in repr(part) and "No faults" not in repr(part)
    assert "invented values of `A`" in repr(tekit.trace(s, [A, B, C])) and "invented" not in repr(whole)
