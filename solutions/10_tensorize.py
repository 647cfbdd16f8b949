"""Solutions to lesson 10."""

from tekit import te, tir
from tekit.course.exercises import tensorize as exercises


def feed_the_unit(s, A, B, C):
    _, _, i_inner, j_inner = s[C].tile(*C.op.axis, 4, 8)
    k_outer, k_inner = s[C].split(C.op.reduce_axis[0], factor=2)
    s[C].reorder(k_outer, i_inner, j_inner, k_inner)
    s[C].tensorize(i_inner, exercises.matrix_unit)


def add_bias():
    x, bias = te.placeholder((4, 8), name="x"), te.placeholder((8,), name="bias")
    z = te.compute((4, 8), lambda p, q: x[p, q] + bias[q], name="z")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        x, bias, z = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, 8, "q") as q:
            kept = ib.let("kept", bias[q])
            with ib.for_range(0, 4, "p") as p:
                z[p, q] = x[p, q] + kept
        return ib.get()

    binds = {t: tir.decl_buffer(t.shape, t.dtype, t.name, strides=[te.var("row"), 1]) for t in (x, z)}
    return te.decl_tensor_intrin(z.op, body, name="add_bias", binds=binds)


def short_rows(image, weights):
    height, width = map(int, image.shape)
    length = (height * width + 15) // 16 * 16
    line = te.compute(
        (length + 2,), lambda p: te.if_then_else(p < height * width, image[p // width, p % width], 0.0), "line"
    )
    k = te.reduce_axis((0, 3), "k")
    wide = te.compute((length,), lambda p: te.sum(line[p + k] * weights[k], axis=k), "wide")
    result = te.compute((height, width - 2), lambda i, j: wide[i * width + j], "result")
    s = te.create_schedule(result.op)
    s[wide].tensorize(s[wide].split(wide.op.axis[0], factor=16)[1], exercises.filter_unit)
    return s, result
