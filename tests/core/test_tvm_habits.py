"""What TVM's users do as a matter of course: rare corners of the language, each with its values checked."""

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tests.fuzz import schedules
from tests.fuzz.pipelines import random_pipeline
from tests.fuzz.trial import compare


def chain(shape):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *at: A[at] + 1, "B")
    C = te.compute(shape, lambda *at: B[at] * 2, "C")
    return A, B, C, te.create_schedule(C.op)


def increment(amount=1):
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda lane: x[lane] + amount, "y")
    return te.decl_tensor_intrin(
        y, lambda ins, outs: tir.stmt_seq(*[outs[0].vstore(n, ins[0][n] + amount) for n in range(4)])
    )


def test_a_spatial_loop_fuses_with_a_reduction_loop():
    ran = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        pipeline = random_pipeline(rng)
        s = te.create_schedule([tensor.op for tensor in pipeline.outputs])
        try:
            function = tekit.build(schedules.mix(rng, s), pipeline.args, "sim")
        except tekit.ScheduleError:
            continue
        compare(function, pipeline)
        ran += any(stage.mixed_loops for stage in s.stages)
    assert ran > 60


def test_a_later_tensorize_or_bind_of_the_same_loop_takes_the_earlier_ones_place():
    A, B, C, s = chain((8,))
    lanes = s[B].split(B.op.axis[0], 4)[1]
    for amount in 2, 1:
        s[B].tensorize(lanes, increment(amount))
    tekit.verify(s, [A, C], "sim")
    s[C].bind(C.op.axis[0], te.thread_axis("threadIdx.x"))
    s[C].bind(C.op.axis[0], te.thread_axis("threadIdx.x"))
    with pytest.raises(tekit.ScheduleError, match="already given to"):
        s[C].bind(C.op.axis[0], te.thread_axis("blockIdx.x"))


def test_a_local_stage_may_be_bound_to_the_thread_that_it_follows():
    A, B, C, s = chain((3, 8))
    thread = te.thread_axis("threadIdx.x")
    s[B].set_scope("local")
    s[B].compute_at(s[C], C.op.axis[0])
    s[B].bind(s[B].split(B.op.axis[1], 8)[1], thread)
    s[C].bind(C.op.axis[0], te.thread_axis("blockIdx.x"))
    s[C].bind(C.op.axis[1], thread)
    tekit.verify(s, [A, C], "sim")
    assert tekit.trace(s, [A, C]).of("B").stores == 24


def test_a_stage_of_a_scan_reads_an_inputs_row_before():
    X, state = te.placeholder((6, 3), name="X"), te.placeholder((7, 3))
    gate = te.compute((7, 3), lambda t, i: X[t - 1, i] * 3, "gate")
    step = te.compute((7, 3), lambda t, i: state[t - 1, i] + gate[t, i])
    total = te.scan(te.compute((1, 3), lambda _, i: 0.0), step, state, inputs=[X])
    x, found = np.arange(18, dtype="float32").reshape(6, 3), np.full((7, 3), 77, "float32")
    tekit.build(te.create_schedule(total.op), [X, total], "sim")(x, found)
    np.testing.assert_array_equal(found[1:], np.cumsum(3 * x, 0))
    tekit.verify(te.create_schedule(total.op), [X, total], "sim")


def test_an_intrinsic_called_in_a_compute_body():
    A, unit = te.placeholder((3, 8), name="A"), increment()
    B = te.compute((3, 4), lambda i: unit(A[i, 4:8]), "B")
    s = te.create_schedule(B.op)
    a, b = np.arange(24, dtype="float32").reshape(3, 8), np.full((3, 4), 77, "float32")
    tekit.build(s.replay(), [A, B], "sim")(a, b)
    np.testing.assert_array_equal(b, a[:, 4:] + 1)
    assert "with intrinsic" in str(tekit.lower(s, [A, B]))
    for rule in lambda i: unit(A[i, 0:3]), lambda i: unit(A[i, 0:4:2]):
        with pytest.raises(tekit.DefinitionError, match="is not like the intrinsic's"):
            te.compute((3, 4), rule)


def test_a_group_moves_together():
    A, B, C, _ = chain((4, 8))
    D = te.compute(C.shape, lambda i, j: C[i, j] - 1, "D")
    s = te.create_schedule(D.op)
    s[B].compute_at(s[C], C.op.axis[1])
    s.create_group(outputs=C, inputs=B, include_inputs=True).compute_at(s[D], D.op.axis[0])
    assert [s[each].attachment.parent for each in (B, C)] == [s[C], s[D]]
    tekit.verify(s, [A, D], "sim")


def test_a_missing_attribute_is_explained():
    A, _, C, s = chain((4,))
    for thing, name in (s[C], "attach_type"), (tir.ir_builder.create(), "pointer"), (A, "ndims"), (s, "groups"):
        assert not hasattr(thing, name)
        with pytest.raises(tekit.TekitError, match=f"has no `{name}`"):
            getattr(thing, name)
