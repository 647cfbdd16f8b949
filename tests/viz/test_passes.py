"""The Passes view: every step of each target, its diff, and what it gained."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import tekit
from tekit import ir, npu, te, viz
from tekit.passes.lower import lowering_passes
from tekit.passes.manager import run_target_passes
from tekit.passes.pipelines import GPU_PASSES, NPU_PASSES, cpu_passes
from tekit.viz import diff, gains, grids, snapshots
from tekit.viz.code import MAX_LINES, highlight
from tests.npu.pooling import pooling
from tests.viz.examples import blur, fused, gpu_conv2d, ragged, tiled
from tests.viz.test_views import Page

LOWERING = ["loop nest", "check intrinsics", "unroll pragmas"]


def compiled(schedule, args):
    """The same on any machine."""
    return run_target_passes(tekit.lower(schedule, args), cpu_passes(32))


def step(program, name):
    return Page(viz.passes_html(program, after=name))


def figures(page):
    return dict(zip(page.texts("span"), page.texts("b"), strict=False))


def buttons(explorer):
    explorer.show("Passes")
    return [each for each in Page(explorer.html).elements if each.get("data-option") == "after"]


def chain(length, count):
    tensors = [te.placeholder((length,), name="T0")]
    for number in range(1, count):
        tensors.append(te.compute((length,), lambda i: tensors[-1][i] + 1, name=f"T{number}"))
    return te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]]


@pytest.mark.parametrize(
    ("made", "target", "own"),
    [
        (ragged, "cpu", cpu_passes(32)),
        (ragged, "sim", []),
        (ragged, "numba", []),
        (gpu_conv2d, "opencl", GPU_PASSES),
        (gpu_conv2d, "cpu", GPU_PASSES),
    ],
)
def test_the_tab_lists_the_targets_passes(made, target, own):
    listed = buttons(tekit.explore(*made(), target=target))
    assert [each["value"] for each in listed] == LOWERING + [each.name for each in own]


def test_the_tab_lists_the_npus_passes():
    env = npu.Environment()
    explorer = tekit.explore(*pooling(env, (4, 4, 16), 2, "max")[:2], target=env)
    assert [each["value"] for each in buttons(explorer)] == LOWERING + [each.name for each in NPU_PASSES]
    explorer.show("Passes", after="copies to DMA", listing="whole")
    assert Page(explorer.html).texts("pre") == [str(explorer.function.passes[-1][1])]


def test_passes_that_change_nothing_say_so():
    explorer = tekit.explore(*ragged())
    made = explorer.function.passes
    same = [name for (_, old), (name, new) in pairwise(made) if str(old) == str(new)]
    assert "reuse memory" in same
    assert len(made) - len(same) >= 5
    assert [each["value"] for each in buttons(explorer) if each["class"] == "tk-idle"] == same
    titles = Page(viz.passes_html(explorer.function)).texts("summary")
    assert titles == [f"{at}. {name}{': no change' if name in same else ''}" for at, (name, _) in enumerate(made, 1)]


def test_the_targets_passes_run_only_for_this_tab_and_once_for_a_setting(monkeypatch):
    calls = []
    monkeypatch.setattr(snapshots, "run_target_passes", lambda *args: calls.append(1) or run_target_passes(*args))
    explorer = tekit.explore(ragged, rows=[4, 2], columns=[16])
    explorer.set(rows=2)
    assert not calls
    explorer.show("Passes", after="unroll")
    explorer.show("Passes", after="flatten")
    assert len(calls) == 1


def test_what_each_pass_gained_is_counted():
    program = compiled(*ragged())
    assert step(program, "flatten").texts("tk-purpose")[0].startswith("Flattening: ")
    assert figures(step(program, "strip-mine vectors")) == {"lanes in a vector": "16 → 8"}
    assert figures(step(program, "partition loops"))["stores with no test in their loop"] == "0 → 2"
    # A reset and an update, each of 4 rows and then 2, each row of 2 vectors.
    assert figures(step(program, "unroll")) == {"unrolled loops": "8 → 0", "guards": "2 → 0", "stores in all": "4 → 24"}
    assert figures(step(program, "promote to registers")) == {"vectors in registers at once": "0 → 8"}
    assert figures(step(compiled(*chain(1024, 5)), "reuse memory"))["memory reused"] == "0 B → 4 KiB"
    assert figures(step(compiled(*chain(te.var("n"), 5)), "reuse memory"))["buffers that reuse memory"] == "0 → 1"


def test_every_pass_has_measures():
    assert set(gains.TELLING) == {each.name for each in [*lowering_passes(), *cpu_passes(32), *GPU_PASSES, *NPU_PASSES]}
    program = compiled(*ragged())
    assert not any(gains.gains(name, program, program) for name in gains.TELLING)


def test_a_pass_of_your_own_may_have_any_name():
    def unroll(program):
        return ir.transform(program, lambda stmt: replace(stmt, kind="serial") if hasattr(stmt, "kind") else None)

    explorer = tekit.explore(*blur(), passes=[unroll])
    explorer.show("Passes", after="unroll")
    for page in Page(explorer.html), Page(viz.passes_html(explorer.program)):
        assert page.texts("tk-removed") == ["for x.inner in vectorized(4):"]
        assert page.texts("tk-added") == ["for x.inner in range(4):"]
        assert "A pass of your own." in page.texts("tk-purpose")
    explorer.show("Passes", after="unroll_1")
    assert Page(explorer.html).texts("tk-purpose")[0].startswith("Unrolling: ")
    with pytest.raises(tekit.ArgumentError, match="no pass called 'flatten' here"):
        viz.passes_html(explorer.program, after="flatten")


def test_constants_leave_in_a_step_of_their_own():
    A, W = te.placeholder((8,), name="A"), te.placeholder((8,), name="W")
    U = te.compute((8,), lambda i: W[i] * 2, name="U")
    B = te.compute((8,), lambda i: A[i] + U[i], name="B")
    explorer = tekit.explore(te.create_schedule(B.op), [A, W, B], target="sim", constants={W: np.ones(8, "float32")})
    explorer.show("Passes", after="fold constants")
    for page in Page(explorer.html), step(explorer.function, "fold constants"):
        assert "U[i] = W[i] * 2.0" in page.texts("tk-removed")


def test_a_loaded_function_shows_its_targets_passes(tmp_path):
    tekit.save(tekit.build(*ragged()), tmp_path / "f")
    assert step(tekit.load(tmp_path / "f"), "outline").texts("tk-added") == ["with function('C'):"]


def test_a_refusal_leaves_the_earlier_passes_in_view():
    s, args = chain(8, 2)
    s[args[1]].pragma(args[1].op.axis[0], "mine")
    explorer = tekit.explore(s, args)
    assert [each["value"] for each in buttons(explorer)] == LOWERING
    assert "mine" in Page(explorer.html).texts("tk-error")[0]


def test_indenting_is_no_change_but_leaving_a_guard_is():
    page = step(compiled(*ragged()), "outline")
    assert (page.texts("tk-added"), page.texts("tk-removed")) == (["with function('C'):"], [])

    def unguard_last(stmt):
        return (replace(stmt, body=stmt.body[:-1]), stmt.body[-1]) if isinstance(stmt, ir.If) else None

    program = tekit.lower(*fused(width=15))
    assert len(Page(viz.diff_html(program, ir.transform(program, unguard_last))).texts("tk-added")) == 1


def test_a_diff_keeps_each_line_in_its_own_loop():
    page = step(compiled(*tiled(64, 2, 16)), "unroll")
    assert "for k in range(64):" in page.texts("tk-kept")


def test_a_new_body_stands_next_to_the_old_one():
    rows = [each for each in step(compiled(*ragged()), "unroll").elements if "tk-line" in each["class"]]
    stores = [("fma" in each["text"], each["class"].split()[-1]) for each in rows if "C.flat" in each["text"]]
    tile = [(is_update, f"tk-{change}") for is_update in (False, True) for change in ("removed", "added", "added")]
    assert stores == tile * 2


def test_a_change_to_every_copy_is_shown_twice():
    A = te.placeholder((8, 12), name="A")
    B = te.compute((8, 12), lambda i, j: A[i, j] + 1, name="B")
    s = te.create_schedule(B.op)
    s[B].unroll(B.op.axis[0])
    strip, lane = s[B].split(B.op.axis[1], factor=8)
    s[B].unroll(strip)
    s[B].vectorize(lane)
    page = step(compiled(s, [A, B]), "narrow vectors")
    assert page.texts("tk-gap")[0] == "⋮ 8 like this in all, which differ only in their numbers"
    assert len(page.texts("tk-line")) < 50


def test_unrolled_copies_are_folded():
    s, args = chain(2 * MAX_LINES + 7, 2)
    s[args[1]].unroll(args[1].op.axis[0])
    assert step(compiled(s, args), "unroll").texts("tk-added") == [
        "T1[0] = T0[0] + 1.0",
        "T1[1] = T0[1] + 1.0",
        "⋮ 6,007 like this in all, which differ only in their numbers",
    ]


def test_a_change_is_found_past_thousands_of_lines():
    program = tekit.lower(*chain(4, 2))
    long = replace(program, body=program.body * MAX_LINES)
    page = Page(viz.diff_html(long, replace(long, body=(*long.body, ir.Barrier()))))
    assert page.texts("tk-added") == ["barrier()"]
    assert page.texts("tk-gap") == [f"⋮ {2 * MAX_LINES + 1 - 10:,} lines that did not change"]


def test_a_diff_is_bounded():
    program = tekit.lower(*chain(4, 2))
    pragmas = [ir.Pragma("x" * length, None, program.body) for length in range(1, 200)]
    page = Page(viz.diff_html(program, replace(program, body=tuple(pragmas))))
    assert len(page.texts("tk-line")) == diff.MAX_ROWS
    assert page.texts("pre")[0].endswith("too long to show")


def test_a_remark_is_a_comment_and_is_lit_when_new():
    plain = "for k in range(16):"
    remark = "  # in registers: 8 vectors of C"
    assert highlight(plain + remark, plain) == f'{highlight(plain)}<mark><span class="tk-c">{remark}</span></mark>'
    assert highlight("with function('C'):") == highlight("with kernel('C'):").replace("kernel", "function")


def test_no_pass_gets_the_credit_for_naming_an_index():
    page = step(run_target_passes(tekit.lower(*gpu_conv2d(30)), GPU_PASSES), "partition loops")
    assert "else:" in page.texts("tk-added")
    assert "h = blockIdx.z // 14" not in page.texts("tk-line")


def test_every_view_copes_with_a_named_index():
    explorer = tekit.explore(*fused())
    lines = explorer.ir.splitlines()
    named = next(at for at, line in enumerate(lines) if line.strip().startswith("h = "))
    page = Page(explorer.html)
    (row,) = [each for each in page.elements if each.get("data-line") == str(named)]
    assert row["data-made-by"] == "s0 s1"  # the fuse and the split
    assert len(page.texts("tk-leaf")) == 4
    trace = grids.traced(viz.Scene.of(explorer.schedule, explorer.args))
    stores = {at for at, line in enumerate(lines, 1) if "[h, w] = " in line}
    assert len(stores) == 4
    assert set(trace.accesses.line.tolist()) == stores
