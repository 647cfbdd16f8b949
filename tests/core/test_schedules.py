import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tekit
from tekit import ir, te
from tests.core.running import row_sum, run, small, two_stages


def extents(s, tensor):
    bounds = te.schedule.InferBound(s.normalize())
    return [str(bounds[axis].extent) for axis in s[tensor].op.axis]


def test_printed_ir_is_what_a_person_would_write():
    A, B = te.placeholder((67, 9), name="A"), te.placeholder((9, 64), name="B")
    k = te.reduce_axis((0, 9), "k")
    C = te.compute((67, 64), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    outer, j_outer, inner, j_inner = s[C].tile(*C.op.axis, 4, 64)
    s[C].reorder(k, inner, j_inner), s[C].parallel(outer), s[C].unroll(inner), s[C].vectorize(j_inner)
    assert str(tekit.lower(s, [A, B, C])).splitlines()[6:] == [
        "        for k in range(9):",
        "            for i.inner in unrolled(4):",
        "                if i.outer * 4 + i.inner < 67:",
        "                    for j.inner in vectorized(64):",
        "                        C[i.outer * 4 + i.inner, j.inner] += A[i.outer * 4 + i.inner, k] * B[k, j.inner]",
    ]
    assert j_outer.name not in str(tekit.lower(s, [A, B, C]))


def test_a_stripe_of_fused_rows_needs_two_rows():
    _, P, C, s = two_stages(12, 6)
    s[P].compute_at(s[C], s[C].split(s[C].fuse(*C.op.axis), 9)[0])
    assert extents(s, P) == ["2", "6"]


@pytest.mark.parametrize("size", [40, te.var("n")])
def test_a_clamped_stencil_needs_only_its_halo(size):
    A = te.placeholder((size,))
    P = te.compute(A.shape, lambda i: A[i] + 1)
    C = te.compute(A.shape, lambda i: P[te.max(i - 1, 0)] + P[i] + P[te.min(i + 1, size - 1)])
    s = te.create_schedule(C.op)
    s[P].compute_at(s[C], s[C].split(C.op.axis[0], 8)[0])
    assert extents(s, P) == ["10"]


def test_a_tail_does_not_widen_the_producer():
    A = te.placeholder((50,))
    P = te.compute((50,), lambda i: A[i] + 1)
    C = te.compute((10,), lambda i: P[i + 3])
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], 4)
    span = te.schedule.InferBound(s)[P.op.axis[0]]
    assert (int(span.min), int(span.extent)) == (3, 10)


@pytest.mark.parametrize("place", ["inline", "attach"])
def test_an_argument_is_computed_whole_wherever_it_is_placed(place):
    A, P, C, s = two_stages(7, 5)
    s[P].compute_inline() if place == "inline" else s[P].compute_at(s[C], s[C].split(C.op.axis[0], 3)[0])
    a = small(7, 5)
    assert_array_equal(run(s, [A, P, C], a), [a + 1, a * 2 + 2])


def test_attachments_and_marks_follow_their_axis():
    A, P, C, s = two_stages(6, 8)
    row, col = C.op.axis
    s[P].compute_at(s[C], row), s[C].parallel(row), s[C].vectorize(col)
    s[C].split(row, 2), s[C].split(col, 4)
    loops = {stmt.var.name: stmt for stmt in ir.walk(tekit.lower(s, [A, C])) if isinstance(stmt, ir.For)}
    assert [loops[name].kind for name in ("row.outer", "row.inner", "col.outer", "col.inner")] == [
        "parallel",
        "serial",
        "serial",
        "vectorized",
    ]
    assert isinstance(loops["row.inner"].body[0], ir.Allocate)


def test_a_partial_reorder_moves_only_the_named_loops():
    B = te.compute((2, 3, 4, 5), lambda a, b, c, d: a)
    s = te.create_schedule(B.op)
    a, b, c, d = B.op.axis
    s[B].reorder(d, b)
    assert s[B].leaf_iter_vars == [a, d, c, b]
    assert s[B].fuse(c, d).name == "d.c.fused"


def test_storage_align_pads_a_stride():
    A, P, C, s = two_stages(4, 32)
    s[P].storage_align(P.op.axis[0], 31, 32 + 31)
    assert "strides=[32, 1]" in str(tekit.lower(s, [A, C]))
    s[P].storage_align(P.op.axis[0], 2, 1)
    assert "strides=[33, 1]" in str(tekit.lower(s, [A, C]))


def test_unroll_pragmas_mark_or_write_out_the_short_loops():
    A, _, B, s = row_sum(30, 4)
    s[B].pragma(B.op.axis[0], "auto_unroll_max_step", 16)
    assert [stmt.kind for stmt in ir.walk(tekit.lower(s, [A, B])) if isinstance(stmt, ir.For)] == ["serial", "unrolled"]
    s[B].pragma(B.op.axis[0], "unroll_explicit", True)
    assert "B[i] += A[i, 3]" in str(tekit.lower(s, [A, B]))


def test_prefetch_asks_for_each_line_of_a_later_step():
    A, _, B, s = row_sum(30, 40)
    s[B].prefetch(A, B.op.axis[0], 2)
    assert "for A.line in range(3):\n            prefetch(A[i + 2, A.line * 16])" in str(tekit.lower(s, [A, B]))


def test_short_rows_share_one_prefetch():
    A = te.placeholder((8, 32, 4), "int8", "A")
    B = te.compute(A.shape, lambda i, j, k: A[i, j, k], "B")
    s = te.create_schedule(B.op)
    s[B].prefetch(A, B.op.axis[0], 1)
    assert "for A.line in range(2):\n            prefetch(A[i + 1, A.line * 16, 0])" in str(tekit.lower(s, [A, B]))


@pytest.mark.parametrize(
    ("helper", "inlined"),
    [("AutoInlineElemWise", "P"), ("AutoInlineBroadcast", "PT"), ("AutoInlineInjective", "PTS")],
)
def test_the_auto_inline_helpers(helper, inlined):
    A = te.placeholder((4, 4))
    P = te.compute((4, 4), lambda i, j: A[i, j] + 1, "P")
    T = te.compute((4, 4), lambda i, j: P[j, i], "T")
    S = te.compute((3, 4), lambda i, j: T[i + 1, j], "S")
    s = te.create_schedule(te.compute((3, 4), lambda i, j: S[i, j]).op)
    getattr(te.schedule, helper)(s)
    assert "".join(stage.name for stage in s.stages if stage.inlined) == inlined


def test_each_statement_knows_its_schedule_calls():
    A, P, C, s = two_stages()
    outer, inner = s[C].split(C.op.axis[1], 5)
    s[C].vectorize(inner)
    s[P].compute_at(s[C], outer)
    lines = {
        line.text.split(" in ")[0].split(" = ")[0]: line.origin for line in ir.printer.lines(tekit.lower(s, [A, C]))
    }
    assert [step.primitive for step in lines["for col.inner"].steps] == ["split", "vectorize"]
    assert lines["for col.inner"].location.text == "s[C].vectorize(inner)"
    assert (lines["P"].stage, lines["P"].location.text) == ("P", "s[P].compute_at(s[C], outer)")


def test_the_log_replays_whole_in_part_and_with_changes():
    A, k, B, s = row_sum()
    texts = [str(tekit.lower(s, [A, B]))]
    partial = s.rfactor(B, s[B].split(k, factor=4)[1])
    s[partial].compute_at(s[B], B.op.axis[0])
    s[partial].vectorize(partial.op.axis[0])
    texts.append(str(tekit.lower(s, [A, B])))
    assert [str(tekit.lower(s.replay(count), [A, B])) for count in (0, None)] == texts
    changed = s.replay(changes={0: {"factor": 3}, 2: {"primitive": "compute_root"}, 3: None})
    assert "B.rf = allocate(float32[3, 3])" in str(tekit.lower(changed, [A, B]))
    assert_array_equal(run(changed, [A, B], small(3, 20)), small(3, 20).sum(1))
    assert str(tekit.lower(s, [A, B])) == texts[1]


def test_an_order_free_custom_reducer_may_be_factored():
    mean = te.comm_reducer(lambda x, y: te.log(te.exp(x) + te.exp(y)), lambda dtype: -te.infinity(dtype), "logsumexp")
    A, k = te.placeholder((11,)), te.reduce_axis((0, 11))
    B = te.compute((), lambda: mean(A[k], axis=k))
    s = te.create_schedule(B.op)
    s.rfactor(B, s[B].split(k, 4)[1])
    np.testing.assert_allclose(run(s, [A, B], small(11)), np.log(np.exp(small(11)).sum()), rtol=1e-5)


@pytest.mark.parametrize("target", ["sim", "opencl"])
@pytest.mark.parametrize("width", [1, 5, 32])
def test_a_reduction_across_threads_with_a_store_predicate(target, width):
    A, k, B, s = row_sum(7, 45)
    thread = te.thread_axis("threadIdx.x")
    s[B].bind(s[B].split(k, width)[1], thread)
    block, row = s[B].split(B.op.axis[0], 2)
    s[B].bind(block, te.thread_axis("blockIdx.x")), s[B].bind(row, te.thread_axis("threadIdx.y"))
    s[B].set_store_predicate(thread.var.equal(width - 1))
    assert_array_equal(run(s, [A, B], small(7, 45), target=target), small(7, 45).sum(1))


def test_a_private_buffer_gains_a_virtual_thread_only_if_it_differs():
    A, W = te.placeholder((8, 4), name="A"), te.placeholder((4,), name="W")
    C = te.compute((8, 4), lambda i, j: A[i, j] * W[j], name="C")
    s = te.create_schedule(C.op)
    virtual, thread = s[C].split(C.op.axis[0], 4)
    s[C].bind(virtual, te.thread_axis("vthread")), s[C].bind(thread, te.thread_axis("threadIdx.x"))
    for tensor in A, W:
        s[s.cache_read(tensor, "local", [C])].compute_at(s[C], thread)
    buffers = [str(stmt.buffer) for stmt in ir.walk(tekit.lower(s, [A, W, C])) if isinstance(stmt, ir.Allocate)]
    assert buffers == ["A.local: float32[2, 1, 4]", "W.local: float32[4]"]


def test_constants_are_prepared_once():
    A, W = te.placeholder((5,), name="A"), te.placeholder((5,), name="W")
    U = te.compute((5,), lambda i: W[4 - i] * 3, name="U")
    Y = te.compute((5,), lambda i: A[i] + U[i], name="Y")
    function = tekit.build(te.create_schedule(Y.op), [A, Y], "sim", constants={W: small(5, seed=1)})
    out = np.zeros(5, "float32")
    function(small(5), out)
    assert_array_equal(out, small(5) + small(5, seed=1)[::-1] * 3)
    assert "U[i] =" not in function.get_source("ir")


@pytest.mark.parametrize("inline", [False, True])
def test_a_chain_of_a_thousand_stages(inline):
    last = A = te.placeholder((4,), "int32")
    for _ in range(1000):
        last = te.compute((4,), lambda i, before=last: before[i] + 1)
    s = te.create_schedule(last.op)
    if inline:
        te.schedule.AutoInlineInjective(s)
    assert_array_equal(run(s, [A, last], np.arange(4, dtype="int32")), np.arange(4) + 1000)


def test_a_symbolic_factor_must_be_positive():
    A, _, C, s = two_stages(3, 7)
    factor = te.var("factor")
    s[C].split(C.op.axis[1], factor)
    assert_array_equal(run(s, [A, factor, C], small(3, 7), 3), small(3, 7) * 2 + 2)
    with pytest.raises(tekit.ArgumentError, match="`col` of `C` is split by `factor`"):
        run(s, [A, factor, C], small(3, 7), 0)


@pytest.mark.parametrize("size", [1, 5, 11])
def test_a_cooperative_fetch_works_on_a_tensor_smaller_than_its_tile(size):
    A, P, C, s = two_stages(size, size)
    tags = "blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"
    loops = s[C].tile(*C.op.axis, 8, 8)
    s[P].compute_at(s[C], loops[1])
    for stage, axis, tag in zip([C] * 4 + [P] * 2, loops + P.op.axis, tags + tags[2:], strict=True):
        s[stage].bind(axis, te.thread_axis(tag))
    assert_array_equal(run(s, [A, C], small(size, size)), small(size, size) * 2 + 2)


def test_an_index_on_many_lines_is_named_once_after_its_axis():
    A, k = te.placeholder((14, 14, 5), name="A"), te.reduce_axis((0, 5), "k")
    P = te.compute(A.shape, lambda h, w, c: A[h, w, c] + 1, "P")
    S = te.compute((14, 14), lambda h, w: te.sum(P[h, w, k], k), "S")
    C = te.compute((14, 14), lambda h, w: S[h, w] * A[h, w, 0], "C")
    D = te.compute((14, 14), lambda h, w: C[h, w] - A[h, w, 1], "D")
    E = te.compute((14, 14), lambda h, w: D[h, w] - A[h, w, 2], "E")
    s = te.create_schedule(E.op)
    _, inner = s[E].split(s[E].fuse(*E.op.axis), 4)
    for stage in P, S, C, D:
        s[stage].compute_at(s[E], inner)
    text = str(tekit.lower(s, [A, E]))
    assert text.count("// 14") == text.count("% 14") == 1
    assert "h = h.w.fused // 14\n" in text
    assert "E[h, w] = D[0, 0] - A[h, w, 2]" in text


def test_each_read_of_one_tensor_can_have_its_own_cache():
    A, k = te.placeholder((7, 5), name="A"), te.reduce_axis((0, 5), "k")
    G = te.compute((7, 7), lambda i, j: te.sum(A[i, k] * (A[j, k] + 1), k), "G")
    s = te.create_schedule(G.op)
    with pytest.raises(tekit.ScheduleError, match="no read of `A` with the number 2"):
        s.cache_read(A, "local", [G], read=2)
    for number, loop in (1, G.op.axis[1]), (0, G.op.axis[0]):
        s[s.cache_read(A, "local", [G], read=number)].compute_at(s[G], loop)
    allocated = [stmt for stmt in tekit.ir.walk(tekit.lower(s.replay(), [A, G])) if isinstance(stmt, tekit.ir.Allocate)]
    assert [int(stmt.buffer.size) for stmt in allocated] == [5, 5]
    assert tekit.verify(s, [A, G], "sim").exact
