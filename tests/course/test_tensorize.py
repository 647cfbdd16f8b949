"""Plausible wrong answers to lesson 10."""

import pytest

from tekit import te, tir
from tekit.course.exercises import tensorize as exercises
from tests.course.lessons import fails


def test_a_product_must_use_the_unit():
    fails(exercises.feed_the_unit, lambda s, A, B, C: s[C].vectorize(C.op.axis[1]), "outside matrix_unit")


def test_the_rest_of_the_sum_must_move_outside():
    def answer(s, A, B, C):
        s[C].split(C.op.reduce_axis[0], factor=2)
        s[C].tensorize(s[C].tile(*C.op.axis, 4, 8)[2], exercises.matrix_unit)

    fails(exercises.feed_the_unit, answer, "cannot tensorize")


@pytest.mark.parametrize(
    ("declared", "done", "because"), [(1, 1, "loads of bias"), (0, 0, "cannot tensorize"), (1, 0, "wrong results")]
)
def test_a_bias_must_be_right_and_kept(declared, done, because):
    def answer():
        x, bias = te.placeholder((4, 8), name="x"), te.placeholder((8,), name="bias")
        z = te.compute((4, 8), lambda p, q: x[p, q] + bias[(p, q)[declared]], name="z")

        def body(ins, outs):
            ib = tir.ir_builder.create()
            with ib.for_range(0, 4, "p") as p, ib.for_range(0, 8, "q") as q:
                ib.emit(outs[0].vstore([p, q], ins[0].vload([p, q]) + ins[1].vload([(p, q)[done]])))
            return ib.get()

        binds = {t: tir.decl_buffer(t.shape, t.dtype, t.name, strides=[te.var("row"), 1]) for t in (x, z)}
        return te.decl_tensor_intrin(z.op, body, binds=binds)

    fails(exercises.add_bias, answer, because)


def test_padding_each_row_to_whole_stripes_wastes_too_much():
    def answer(image, weights):
        height, width = map(int, image.shape)
        padded = te.compute((height, 34), lambda i, j: te.if_then_else(j < width, image[i, j], 0.0))
        k = te.reduce_axis((0, 3), "k")
        wide = te.compute((height, 32), lambda i, j: te.sum(padded[i, j + k] * weights[k], axis=k))
        result = te.compute((height, width - 2), lambda i, j: wide[i, j])
        s = te.create_schedule(result.op)
        s[wide].tensorize(s[wide].split(wide.op.axis[1], factor=16)[1], exercises.filter_unit)
        return s, result

    fails(exercises.short_rows, answer, "operations")
