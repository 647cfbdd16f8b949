"""Programs like the homework and the operator library of 2018, in the flat spelling."""

import numpy as np
import pytest
import topi
import tvm
from topi.nn.pad import pad
from topi.nn.util import get_pad_tuple
from topi.util import const_matrix, equal_const_int, get_const_int, get_const_tuple

import tekit
from tests.classic.running import numbers, run, same


def plain(args, *inputs, **options):
    return run(tvm.create_schedule(args[-1].op), args, *inputs, **options)


def test_homework_builds_with_a_host_and_a_name():
    x, grad = tvm.placeholder((4, 5), dtype=tvm.float32, name="x"), tvm.placeholder((4, 5), name="x")
    back = tvm.compute(x.shape, lambda *i: grad(*i) * tvm.select(x(*i) > 0, 1, 0))
    module = tvm.build(tvm.create_schedule([back.op]), [x, grad, back], "llvm", "stackvm", "relu_gradient")
    ctx = tvm.context("llvm", 0)
    assert tvm.module.enabled("stackvm") and not tvm.module.enabled("hexagon") and ctx == tvm.cpu(0)
    arrays = [tvm.nd.array(numbers(4, 5, seed=seed), ctx=ctx) for seed in range(3)]
    module["relu_gradient"](*arrays)
    same(arrays[2].asnumpy(), np.where(numbers(4, 5) > 0, numbers(4, 5, seed=1), 0))


def test_cross_entropy_from_reductions():
    logits, labels = tvm.placeholder((6, 5), name="logits"), tvm.placeholder((6, 5), name="labels")
    j, k, row, column = (tvm.reduce_axis((0, extent)) for extent in (5, 5, 6, 5))
    top = tvm.compute((6,), lambda i: tvm.max(logits[i, j], axis=j))
    total = tvm.compute((6,), lambda i: tvm.sum(tvm.exp(logits[i, k] - top[i]), axis=k))
    surprise = tvm.compute((6, 5), lambda i, c: tvm.log(total[i]) + top[i] - logits[i, c])
    loss = tvm.compute((1,), lambda _: tvm.sum(labels[row, column] * surprise[row, column] / 6, axis=[row, column]))
    x, y = numbers(6, 5), np.eye(6, 5, dtype="float32")
    right = -(y * topi.testing.log_softmax_python(x)).sum() / 6
    tvm.testing.assert_allclose(plain([logits, labels, loss], x, y), [right], rtol=1e-5)


def test_division_truncates_inside_and_outside_a_rule():
    A = tvm.placeholder((14,), "int32", "A")
    half = tvm.compute((A.shape[0] / 2,), lambda i: A[i * 3 / 2] / 2)
    a = numbers(14, dtype="int32")
    same(plain([A, half], a), np.trunc(a[np.arange(7) * 3 // 2] / 2))
    same(plain([A, A / 2], a), np.trunc(a / 2))


def test_division_is_still_refused_in_newer_code_beside_it():
    n = tvm.var("n")
    with pytest.raises(tvm.TVMError, match="ambiguous"):
        tvm.te.compute((4,), lambda i: i / 2)
    with pytest.raises(tvm.TVMError, match="ambiguous"):
        exec("import tvm\ntvm.te.var('m') / 2", {})
    assert (n / 2) is tvm.truncdiv(n, 2)


def test_shapes_are_worked_out_with_nodes():
    size, window, steps = tvm.placeholder((11, 3, 5)).shape
    assert get_const_int((size - window) // tvm.make.Max(steps - 1, 1) + tvm.select(steps == 1, 1, 0)) == 2
    assert equal_const_int(size, 11) and not equal_const_int(tvm.var("n"), 11)
    assert get_pad_tuple("SAME", (3, 4)) == (1, 2, 1, 1)
    assert tvm.make.node("FloatImm", dtype="float32", value=0.5) is tvm.const(0.5)
    assert isinstance(tvm.select(tvm.var("i") > 1, 1.0, 2.0), tvm.expr.Select)
    with pytest.raises(tvm.TVMError, match="not a constant"):
        get_const_int(tvm.var("n"))
    with pytest.raises(tvm.TVMError, match="ir_builder"):
        tvm.make.node("For")


def test_select_guards_a_read_through_a_cache():
    A = tvm.placeholder((9,), name="A")
    shifted = tvm.compute((11,), lambda i: tvm.select(tvm.any(i < 2, i >= 11), tvm.const(-1.0), A[i - 2]))
    s = tvm.create_schedule(shifted.op)
    s.cache_read(A, "local", [shifted])
    same(run(s, [A, shifted], numbers(9)), [-1, -1, *numbers(9)])
    stmt = tvm.schedule.ScheduleOps(s, tvm.schedule.InferBound(s))
    assert tvm.ir_pass.Equal(tvm.ir_pass.RewriteUnsafeSelect(stmt), tvm.lower(s, [A, shifted], simple_mode=True))


def test_a_reduction_takes_only_some_elements():
    n, m = tvm.var("n"), tvm.var("m")
    A, k = tvm.placeholder((n, m), name="A"), tvm.reduce_axis((0, m))
    wanted = tvm.compute((m,), lambda j: tvm.select(j % 3 == 0, 1, 0))
    B = tvm.compute((n,), lambda i: tvm.min(A[i, k], axis=k, where=wanted[k] == 1))
    same(plain([A, B], numbers(4, 10), shapes=[(4,)]), numbers(4, 10)[:, ::3].min(1))


def test_im2col_with_rounded_up_sizes():
    data, kernel = tvm.placeholder((1, 3, 5, 7), name="data"), tvm.placeholder((2, 3, 3, 3), name="kernel")
    padded = pad(data, (0, 0, 1, 1), name="padded")
    assert topi.nn.pad is pad and get_const_tuple(padded.shape) == (1, 3, 7, 9)

    def patch(k, p):
        return tvm.select(p < 35, padded[0][k / 9][p / 7 + k / 3 % 3][p % 7 + k % 3], tvm.const(0, data.dtype))

    patches, k = tvm.compute((27, 48), patch), tvm.reduce_axis((0, 27), "k")
    product = tvm.compute((2, 48), lambda c, p: tvm.sum(kernel[c][k / 9][k / 3 % 3][k % 3] * patches[k, p], axis=k))
    result = tvm.compute((1, 2, 5, 7), lambda n, c, h, w: product[c][h * 7 + w])
    x, w = numbers(1, 3, 5, 7), numbers(2, 3, 3, 3)
    same(plain([data, kernel, result], x, w), topi.testing.conv2d_nchw_python(x, w, 1, 1))


def winograd(length):
    """F(2, 3) along one dimension, with its matrices as tables."""
    signal, taps = tvm.placeholder((length + 2,), name="signal"), tvm.placeholder((3,), name="taps")
    tables = tekit.ops.winograd_matrices(2, 3)
    out, filt, inp = (
        const_matrix(np.array(matrix, "float32")) for matrix in (tables.output, tables.filter, tables.data)
    )
    r, q, e = tvm.reduce_axis((0, 3)), tvm.reduce_axis((0, 4)), tvm.reduce_axis((0, 4))
    U = tvm.compute((4,), lambda i: tvm.sum(filt[i][r] * taps[r], axis=r))
    V = tvm.compute(((length + 1) // 2, 4), lambda t, i: tvm.sum(inp[i][q] * signal[t * 2 + q], axis=q))
    return [signal, taps, tvm.compute((length,), lambda x: tvm.sum(out[x % 2][e] * U[e] * V[x / 2][e], axis=e))]


def test_winograd_is_right_on_whole_tiles_and_refused_past_the_end():
    same(plain(winograd(8), numbers(10), numbers(3)), np.correlate(numbers(10), numbers(3)))
    with pytest.raises(tvm.TVMError, match=r"`signal` at index 9"):
        plain(winograd(7), numbers(9), numbers(3))


def test_hand_written_loops_keep_the_positive_values_of_each_row():
    def compact(ins, outs):
        ib = tvm.ir_builder.create()
        rows, kept, counts = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, 3, for_type="parallel", name="n") as n:
            counts[n] = 0
            with ib.for_range(0, 8, name="i") as i, ib.if_scope(rows[n * 8 + i] > 0):
                kept[n * 8 + counts[n]] = tvm.make.Min(rows[n * 8 + i], 4)
                counts[n] += 1
            with ib.for_range(0, 8 - counts[n], name="i") as i:
                kept[n * 8 + counts[n] + i] = -1.0
        return ib.get()

    A = tvm.placeholder((3, 8), name="A")
    kept, counts = tvm.extern([(3, 8), (3,)], [A], compact, dtype=["float32", "int32"])
    found = plain([A, kept, counts], numbers(3, 8))
    same(found[0], [[*row[row > 0].clip(0, 4), *[-1] * (row <= 0).sum()] for row in numbers(3, 8)])
    same(found[1], (numbers(3, 8) > 0).sum(1))


def test_a_hand_written_kernel_sizes_itself_by_the_target():
    def transposed(ins, outs):
        threads = tvm.target.current_target(allow_none=False).max_num_threads
        ib, lane, block = tvm.ir_builder.create(), tvm.thread_axis("threadIdx.x"), tvm.thread_axis("blockIdx.x")
        ib.scope_attr(lane, "thread_extent", threads)
        ib.scope_attr(block, "thread_extent", 35 // threads + 1)
        place = block * threads + lane
        with ib.if_scope(place < 35):
            ib.buffer_ptr(outs[0])[place] = ib.buffer_ptr(ins[0])[place % 5 * 7 + place / 5]
        return ib.get()

    A = tvm.placeholder((5, 7), name="A")
    with tvm.target.create("cuda -max_num_threads=16"):
        B = tvm.extern((7, 5), [A], transposed)
    assert tvm.target.current_target() is None
    same(plain([A, B], numbers(5, 7), target="sim"), numbers(5, 7).T)


def test_threads_wait_at_a_barrier_made_as_a_call():
    def reversed_through_shared(ins, outs):
        ib, lane = tvm.ir_builder.create(), tvm.thread_axis("threadIdx.x")
        ib.scope_attr(lane, "thread_extent", 8)
        staged = ib.allocate("float32", (8,), name="staged", scope="shared")
        staged[lane] = ib.buffer_ptr(ins[0])[lane]
        ib.emit(tvm.make.Call(None, "tvm_storage_sync", tvm.convert(["shared"]), tvm.expr.Call.Intrinsic, None, 0))
        ib.buffer_ptr(outs[0])[lane] = staged[7 - lane]
        return ib.get()

    A = tvm.placeholder((8,), name="A")
    same(plain([A, tvm.extern((8,), [A], reversed_through_shared)], numbers(8), target="sim"), numbers(8)[::-1])


def test_boxes_are_made_sorted_and_suppressed():
    image, boxes = tvm.placeholder((1, 1, 2, 2), name="image"), tvm.placeholder((1, 3, 6), name="boxes")
    priors = topi.vision.ssd.multibox_prior(image, sizes=(0.5,))
    same(plain([image, priors], numbers(1, 1, 2, 2))[0, 1], [0.5, 0, 1, 0.5])
    scores = tvm.placeholder((5,), name="scores")
    same(plain([scores, topi.argsort(scores, is_ascend=0)], numbers(5)), np.argsort(-numbers(5), kind="stable"))
    count = tvm.placeholder((1,), "int32", "count")
    kept = topi.vision.nms(boxes, count, nms_threshold=0.5)
    rows = np.array([[[0, 0.5, 0, 0, 4, 4], [0, 0.75, 0, 0, 4, 5], [1, 0.25, 0, 0, 4, 4]]], "float32")
    found = run(topi.generic.schedule_nms(kept), [boxes, count, kept], rows, np.array([3], "int32"))[0]
    same(found[found[:, 0] >= 0], rows[0, 1:])


def copies_in(s):
    """What the callback is given for each stage that is marked "dma"."""
    calls = []

    def note(*given):
        calls.append(given)
        return tvm.make.Evaluate(0)

    stmt = tvm.schedule.ScheduleOps(s.normalize(), tvm.schedule.InferBound(s))
    binds = {buffer.tensor: tvm.decl_buffer(buffer.shape, buffer.dtype) for buffer in stmt.params}
    stmt = tvm.ir_pass.CanonicalSimplify(tvm.ir_pass.StorageFlatten(stmt, binds, 64))
    assert "dma" in str(tvm.ir_pass.InjectCopyIntrin(stmt, "dma", note))
    return calls


def test_a_padded_copy_of_symbolic_size():
    rows, columns = tvm.var("rows"), tvm.var("columns")
    A = tvm.placeholder((rows, columns), name="A")
    B = tvm.compute((rows, columns + 5), lambda i, j: tvm.select(tvm.all(j >= 2, j < columns + 2), A[i, j - 2], 7.0))
    s = tvm.create_schedule(B.op)
    s[B].pragma(B.op.axis[0], "dma")
    ((source, _, before, after, value),) = copies_in(s)
    assert tvm.ir_pass.Simplify(source.elem_offset).value == 0 and value.value == 7
    assert [side.value for side in before + after] == [0, 2, 0, 3]


def test_a_padded_copy_of_each_tile():
    A = tvm.placeholder((15,), name="A")
    padded = tvm.compute((17,), lambda i: tvm.select(tvm.all(i >= 1, i < 16), A[i - 1], 0.0))
    B = tvm.compute((15,), lambda i: padded[i] - padded[i + 2])
    s = tvm.create_schedule(B.op)
    tile, _ = s[B].split(B.op.axis[0], factor=5)
    s[padded].compute_at(s[B], tile)
    s[padded].pragma(padded.op.axis[0], "dma")
    ((source, target, [before], [after], _),) = copies_in(s)
    assert target.elem_offset.value == 0
    assert tvm.ir_pass.Equal(source.elem_offset, tvm.max(tile * 5, 1) - 1)
    assert tvm.ir_pass.Equal(before, tvm.max(1 - tile * 5, 0)) and tvm.ir_pass.Equal(after, tvm.max(tile * 5 - 9, 0))
    assert tvm.ir_pass.Simplify(source.shape[0] + before + after).value == 7


def striped(width):
    """A stage over fused rows of 10, tensorized in stripes."""
    x = tvm.placeholder((width + 1,), name="x")
    z = tvm.compute((width,), lambda i: x[i] + x[i + 1], name="z")

    def call(ins, outs):
        return tvm.stmt.stmt_seq(
            tvm.call_extern("int32", "pairs", outs[0].access_ptr("w"), ins[0].access_ptr("r"), width)
        )

    with tvm.build_config(offset_factor=1):
        intrinsic = tvm.decl_tensor_intrin(z.op, call, name="pairs")
    A = tvm.placeholder((4, 11), name="A")
    B = tvm.compute((4, 10), lambda h, w: A[h, w] + A[h, w + 1], name="B")
    s = tvm.create_schedule(B.op)
    s[B].tensorize(s[B].split(s[B].fuse(*B.op.axis), factor=width)[1], intrinsic)
    written, read = tvm.get_global_func("test.op.InferTensorizeRegion")(s[B], tvm.schedule.InferBound(s))
    extents = [[int(side.extent) for side in box] for box in (written.values(), read[A])]
    return (
        s,
        [A, B],
        extents,
        lambda: tvm.get_global_func("test.op.MatchTensorizeBody")(s[B], written, read, intrinsic),
        z,
    )


def test_a_stripe_that_crosses_rows_is_explained():
    _, _, extents, match_body, _ = striped(4)
    assert extents == [[2, 10], [2, 11]]
    with pytest.raises(tekit.TensorizeError, match=r"stripe 2, lane 2 .* next row of 10"):
        match_body()


def dot_rows(scale, wanted):
    """Sums over rows of 3, tensorized four rows at a time. `wanted` is what the intrinsic multiplies by."""
    x, r = tvm.placeholder((1, 4, 3), name="x"), tvm.reduce_axis((0, 3), "r")
    z = tvm.compute((1, 4), lambda n, i: tvm.sum(x[n, i, r] * wanted, axis=r), name="z")
    scalars = [wanted] if isinstance(wanted, tvm.expr.Var) else None
    intrinsic = tvm.decl_tensor_intrin(
        z.op, lambda ins, outs: tvm.call_packed("rows", *ins, *outs), scalar_params=scalars
    )
    A, k = tvm.placeholder((2, 8, 3), name="A"), tvm.reduce_axis((0, 3), "k")
    B = tvm.compute((2, 8), lambda n, i: tvm.sum(A[n, i, k] * scale, axis=k), name="B")
    s = tvm.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[1], factor=4)[1], intrinsic)
    return s, s[B], intrinsic


def test_the_matched_body_is_the_stages_own():
    infer, match = (tvm.get_global_func(f"test.op.{name}") for name in ("InferTensorizeRegion", "MatchTensorizeBody"))
    for wanted, is_equal in (3.0, True), (tvm.var("factor", "float32"), False):
        s, stage, intrinsic = dot_rows(3.0, wanted)
        (body,) = match(stage, *infer(stage, tvm.schedule.InferBound(s)), intrinsic)
        assert tvm.ir_pass.Equal(body, intrinsic.op.body[0]) == is_equal
        assert "3.0" in str(body) and "x[" in str(body)
    s, stage, intrinsic = dot_rows(3.0, 2.0)
    with pytest.raises(tekit.TensorizeError):
        match(stage, {}, {}, intrinsic)


def test_the_tensorize_hooks_check_the_ranges_that_they_are_passed():
    infer, match = (tvm.get_global_func(f"test.op.{name}") for name in ("InferTensorizeRegion", "MatchTensorizeBody"))
    s, stage, intrinsic = dot_rows(3.0, 3.0)
    written, read = infer(stage, tvm.schedule.InferBound(s))
    with pytest.raises(tvm.TVMError, match="InferBound"):
        infer(stage, {})
    for given in ({}, read), (written, {tensor: region[::-1] for tensor, region in read.items()}):
        with pytest.raises(tvm.TVMError, match="InferTensorizeRegion"):
            match(stage, *given, intrinsic)


def test_a_stripe_that_divides_rows_matches_and_runs():
    @tekit.register_func("pairs")
    def pairs(z, x, width):
        for i in range(width):
            z[i] = x[i] + x[i + 1]

    s, args, extents, match_body, z = striped(5)
    assert extents == [[1, 5], [1, 6]]
    assert tvm.ir_pass.Equal(tvm.ir_pass.CanonicalSimplify(match_body()[0]), z.op.body[0])
    same(run(s, args, numbers(4, 11), target="sim"), numbers(4, 11)[:, :-1] + numbers(4, 11)[:, 1:])
