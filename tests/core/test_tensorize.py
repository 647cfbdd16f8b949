import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tekit
from tekit import te, tir
from tests.core.running import run, small


@tekit.register_func("test.axpy")
def axpy(z, x, y, factor, count, step):
    for lane in range(count):
        z[lane] = x[lane * step] * factor + y[lane]


def axpy_intrinsic(width, honest=True):
    x, y, factor = te.placeholder((width,), name="x"), te.placeholder((width,), name="y"), te.var("factor", "float32")
    z = te.compute((width,), lambda i: x[i] * factor + y[i], name="z")

    def body(ins, outs, scalars):
        pointers = outs[0].access_ptr("w"), ins[0].access_ptr("r"), ins[1].access_ptr("r")
        return tir.call_extern("int32", "test.axpy", *pointers, *scalars, width, ins[0].strides[0] if honest else 1)

    strided = tir.decl_buffer(x.shape, name="x", strides=[te.var("step")], offset_factor=1)
    return te.decl_tensor_intrin(z.op, body, "axpy", {x: strided}, [factor])


def scaled(columns, width, rule=lambda a, b, row: b + (row + 2.0) * a):
    A, B = te.placeholder((columns, 3), name="A"), te.placeholder((3, columns), name="B")
    C = te.compute((3, columns), lambda row, col: rule(A[col, row], B[row, col], row), name="C")
    s = te.create_schedule(C.op)
    return s, [A, B, C], s[C].split(C.op.axis[1], width)[1]


@pytest.mark.parametrize("target", ["sim", "cpu"])
@pytest.mark.parametrize("width", [4, te.var("width")])
def test_commuted_operands_strides_scalars_sizes_and_a_tail(target, width):
    s, args, lanes = scaled(11, 4)
    s[args[2]].tensorize(lanes, axpy_intrinsic(width))
    a, b = small(11, 3), small(3, 11)
    assert_array_equal(run(s, args, a, b, target=target), b + np.arange(2, 5)[:, None] * a.T)
    assert "if col.outer < 2:\n                with intrinsic('axpy'):" in str(tekit.lower(s, args))


def test_a_match_is_a_record_that_changes_nothing():
    s, (A, _, C), lanes = scaled(12, 4)
    match = tekit.match(s, C, lanes, axpy_intrinsic(4))
    assert match.ok and len(s.steps) == 1
    assert [(pair.loop, pair.axis, int(pair.extent)) for pair in match.pairs] == [("col.inner", "i", 4)]
    x = match.operands[0]
    assert (x.tensor, str(x.offset), str(x.strides)) == (A, "col.outer * 12 + row", "(3,)")
    assert str(x.region) == "(range(col.outer * 4, col.outer * 4 + 4), range(row, row + 1))"
    assert str(match.stage_body[0]) == "A[col.outer * 4 + i, row] * (float32(row) + 2.0) + B[row, col.outer * 4 + i]"
    assert str(match.intrinsic_body[0]) == "x[i] * factor + y[i]"


def test_the_first_difference_is_named():
    s, args, lanes = scaled(12, 4, lambda a, b, row: (a - 2) + b)
    s[args[2]].tensorize(lanes, axpy_intrinsic(4))
    with pytest.raises(tekit.TensorizeError, match=r"`axpy`.*`-` against `\*`") as caught:
        tekit.lower(s, args)
    assert [part.name for part in caught.value.match.difference] == ["sub", "mul"]


def test_a_wrong_factor_gets_the_right_one():
    s, args, lanes = scaled(12, 3)
    (remedy,) = tekit.match(s, args[2], lanes, axpy_intrinsic(4)).remedies
    assert remedy.text == "Split `col` by 4, which matches." and tekit.verify(remedy.schedule, args, "sim")


def test_verify_catches_an_intrinsic_that_ignores_a_stride_or_does_nothing():
    assert tekit.verify(axpy_intrinsic(4))
    x = te.placeholder((4,))
    idle = te.decl_tensor_intrin(te.compute((4,), lambda i: x[i] * 2).op, lambda ins, outs: tir.Evaluate(0), "idle")
    for intrinsic in axpy_intrinsic(4, honest=False), idle:
        with pytest.raises(tekit.TekitError, match=intrinsic.name):
            tekit.verify(intrinsic)


def striped(stripe):
    """A 1 x 3 filter over fused rows of 36, under an intrinsic that declares a whole input row."""

    def filtered(image, taps, shape):
        k = te.reduce_axis((0, 3), "k")
        return te.compute(shape, lambda y, x: te.sum(image[y, x + k] * taps[k], axis=k), name="out")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        with ib.for_range(0, stripe) as x:
            ib.emit(outs[0].vstore([0, x], sum(ins[0].vload([0, x + k]) * ins[1].vload([k]) for k in range(3))))
        return ib.get()

    unit = filtered(te.placeholder((1, 38), name="row"), te.placeholder((3,), name="taps"), (1, stripe))
    image, taps = te.placeholder((36, 38), name="image"), te.placeholder((3,), name="taps")
    out = filtered(image, taps, (36, 36))
    s = te.create_schedule(out.op)
    s[out].tensorize(s[out].split(s[out].fuse(*out.op.axis), stripe)[1], te.decl_tensor_intrin(unit.op, body, "stripe"))
    return s, [image, taps, out]


def test_a_stripe_that_crosses_rows_is_explained():
    s, args = striped(16)
    with pytest.raises(tekit.TensorizeError, match=r"stripe 2, lane 4 .* next row of 36") as caught:
        tekit.lower(s, args)
    found, (widths, unfused) = caught.value.match.counterexample, caught.value.match.remedies
    assert (found.element, found.offset, found.intrinsic_offset) == ((1, 0), 38, 36)
    assert "12, 18 or 36 (any divisor of 36)" in widths.text and "keep the width of 16" in unfused.text
    assert tekit.verify(unfused.schedule.replay(), args, "sim")


@pytest.mark.parametrize("stripe", [12, 18, 36])
def test_a_stripe_that_divides_the_row_matches_though_its_window_overhangs(stripe):
    image, taps = small(36, 38), small(3)
    assert_array_equal(
        run(*striped(stripe), image, taps, target="cpu"), np.lib.stride_tricks.sliding_window_view(image, 3, 1) @ taps
    )


def test_nothing_can_be_attached_inside_an_intrinsic():
    s, (A, B, C), lanes = scaled(12, 4)
    s[C].tensorize(lanes, axpy_intrinsic(4))
    s[s.cache_read(B, "local", [C])].compute_at(s[C], lanes)
    with pytest.raises(tekit.ScheduleError, match=r"(?s)part of an intrinsic.*\(s\[C\], col.outer\)"):
        tekit.lower(s, [A, B, C])


def test_padding_an_axis_removes_the_tail_though_the_result_is_cropped():
    A = te.placeholder((10,))
    P = te.compute((12,), lambda i: te.if_then_else(i < 10, A[i], 0.0))
    W = te.compute((12,), lambda i: P[i] * 3.0 + P[i])
    C = te.compute((10,), lambda i: W[i])
    s = te.create_schedule(C.op)
    s[W].tensorize(s[W].split(W.op.axis[0], 4)[1], axpy_intrinsic(4))
    assert "else:" not in str(tekit.lower(s, [A, C]))
    assert_array_equal(run(s, [A, C], small(10)), small(10) * 4)


def test_an_axis_left_unsplit_gets_its_split():
    s, args, _ = scaled(12, 12)
    s = s.replay(0)
    (remedy,) = tekit.match(s, args[2], args[2].op.axis[1], axpy_intrinsic(4)).remedies
    assert remedy.text.startswith("Split `col` by 4") and tekit.verify(remedy.schedule, args, "sim")
