"""Every rewrite is a pass with a snapshot, and every snapshot is still the same program."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import tekit
from tekit import ir, npu, te
from tekit.backends.cpu import host
from tekit.passes.manager import run_target_passes
from tekit.passes.pipelines import GPU_PASSES, NPU_PASSES, cpu_passes
from tests.core.running import small
from tests.cpu.helpers import AVX2, compiled_for, innermost_loops
from tests.fuzz.trial import compare, make
from tests.survival.programs import row_sums

PACKAGE = Path(tekit.__file__).parent


def matmul(rows, columns, tile_rows, tile_columns, depth=50):
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")
    s = te.create_schedule(C.op)
    local = s[s.cache_write(C, "local")]
    outer, strip, _, lanes = s[C].tile(*C.op.axis, tile_rows, tile_columns)
    s[C].parallel(outer)
    s[C].vectorize(lanes)
    local.compute_at(s[C], strip)
    local.reorder(k, *local.op.axis)
    local.unroll(local.op.axis[0])
    local.vectorize(local.op.axis[1])
    return s, [A, B, C]


def snapshots(schedule, args, passes):
    return dict(run_target_passes(tekit.lower(schedule, args), passes).passes)


def test_a_ragged_vectorised_parallel_matmul_is_seen_to_change_at_every_step_that_applies():
    function = tekit.build(*matmul(67, 45, 4, 32))
    names = [name for name, _ in function.passes]
    assert names == [
        "loop nest",
        "check intrinsics",
        "unroll pragmas",
        *[p.name for p in cpu_passes(host().vector_bytes)],
    ]
    texts = [str(program) for _, program in function.passes]
    changed = {name for name, before, after in zip(names[1:], texts, texts[1:], strict=False) if before != after}
    assert changed >= {"fuse multiply-adds", "strip-mine vectors", "partition loops", "flatten", "unroll"}
    assert changed >= {"narrow vectors", "hoist invariants", "promote to registers"}


def test_each_target_has_its_own_list():
    s, args = matmul(8, 8, 4, 4)
    assert [name for name, _ in tekit.build(s, args, "sim").passes] == [name for name, _ in tekit.lower(s, args).passes]
    name, last = tekit.build(*row_sums("npu", (8, 16))[:2], npu.Environment(vector_size=4)).passes[-1]
    assert name == "copies to DMA"
    assert "npu.DMA" in str(last)
    s, args = te.create_schedule(args[-1].op), args
    assert [name for name, _ in tekit.build(s, args, "opencl").passes[3:]] == [each.name for each in GPU_PASSES]


@pytest.mark.parametrize(("kind", "passes"), [("cpu", cpu_passes(32)), ("cpu", cpu_passes(64)), ("gpu", GPU_PASSES)])
def test_the_last_snapshots_run_right_on_the_simulator(kind, passes):
    """Loads stay where they are here: the simulator would report one that a guard had kept from unwritten memory."""
    passes = [each for each in passes if kind == "gpu" or each.name != "hoist invariants"]
    for seed in range(500, 540):
        pipeline, schedule = make(kind, seed)
        program = run_target_passes(tekit.lower(schedule, pipeline.args), passes)
        compare(tekit.build(program, target="sim"), pipeline)


def test_any_snapshot_can_be_built_again():
    a, b = small(13, 50), small(50, 21)
    for _, program in tekit.build(*matmul(13, 21, 4, 16)).passes:
        found = np.full((13, 21), 77, "float32")
        tekit.build(program, target="cpu")(a, b, found)
        np.testing.assert_array_equal(found, a @ b)


def test_full_tiles_have_no_guard_and_the_edge_has_constant_ones():
    A = te.placeholder((67,), name="A")
    B = te.compute((67,), lambda i: A[i] + 1, "B")
    s = te.create_schedule(B.op)
    s[B].unroll(s[B].split(B.op.axis[0], 4)[1])
    assert str(snapshots(s, [A, B], cpu_passes(32))["partition loops"]).splitlines()[2:] == [
        "        for i.outer in range(16):",
        "            for i.inner in unrolled(4):",
        "                B[i.outer * 4 + i.inner] = A[i.outer * 4 + i.inner] + 1.0",
        "        for i.inner in unrolled(4):",
        "            if i.inner < 3:",
        "                B[i.inner + 64] = A[i.inner + 64] + 1.0",
    ]


def test_a_barrier_is_never_copied():
    for seed in range(60):
        pipeline, schedule = make("gpu", seed)
        found = snapshots(schedule, pipeline.args, GPU_PASSES)
        before, after = (found[name] for name in ("strip-mine vectors", "partition loops"))
        count = [sum(isinstance(stmt, ir.Barrier) for stmt in ir.walk(program)) for program in (before, after)]
        assert count[0] == count[1]


def test_an_invariant_load_leaves_its_loop_unless_the_loop_writes_there():
    A, scale = te.placeholder((8, 100), name="A"), te.placeholder((8,), name="scale")
    B = te.compute(A.shape, lambda i, j: A[i, j] * te.exp(scale[i]), "B")
    text = str(snapshots(te.create_schedule(B.op), [A, scale, B], cpu_passes(32))["hoist invariants"])
    assert text.index("exp(scale[i])") < text.index("for j in")
    k = te.reduce_axis((0, 100), "k")
    C = te.compute((8,), lambda i: te.sum(A[i, k], k), "C")
    text = str(snapshots(te.create_schedule(C.op), [A, C], cpu_passes(32))["promote to registers"])
    assert "for k in range(100):  # in registers: 1 element of C\n                C[i] += " in text


def test_a_dead_temporary_gives_its_memory_to_a_later_one():
    stages = [te.placeholder((5000,), name="A")]
    for name in "PQRS":
        stages.append(te.compute((5000,), lambda i: stages[-1][i] + stages[-1][4999 - i], name))
    s, args = te.create_schedule(stages[-1].op), [stages[0], stages[-1]]
    text = str(snapshots(s, args, cpu_passes(32))["reuse memory"])
    assert re.findall(r"(\w) = allocate.*reusing=(\w)", text) == [("R", "P")]


@pytest.mark.parametrize(("columns", "spills"), [(16, False), (64, True)])
def test_a_tile_too_large_for_the_registers_spills(columns, spills):
    assembly = compiled_for(AVX2, *matmul(96, 128, 6, columns), "asm")
    (hot,) = [loop for loop in innermost_loops(assembly) if "vfmadd" in loop]
    assert hot.count("vfmadd") == 6 * columns // 8
    assert bool(re.search(r"%ymm\d+, -?\d*\(%r[sb]p\)", hot)) == spills


def test_every_pass_opens_with_what_it_gains_and_a_before_and_after():
    for path in (PACKAGE / "passes").glob("*.py"):
        if path.stem not in ("__init__", "lower", "manager", "pipelines"):
            opening = ast.get_docstring(ast.parse(path.read_text("utf-8")))
            assert re.search(r"^before: .*^after: ", opening, re.M | re.S), path.name
    assert all(each.purpose.endswith(".") for each in [*cpu_passes(32), *GPU_PASSES, *NPU_PASSES])


def test_no_back_end_rewrites_statements():
    rewriters = {"transform", "transform_expressions", "map_bodies", "map_expressions", "substitute_in", "guarded"}
    rewriters |= {"with_expressions", "slice_of_loop", "written_out"}
    for path in (PACKAGE / "backends").rglob("*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        assert rewriters.isdisjoint(name.name for node in imports for name in node.names), path
