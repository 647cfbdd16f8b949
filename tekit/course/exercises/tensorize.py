"""Lesson 10: tile for an intrinsic, mend one's body, and reshape a problem to suit one."""

from collections.abc import Callable

from tekit import course, ir, te, tir
from tekit.course.hints import Hint, called, nested, unless
from tekit.dsl.buffers import DeclaredBuffer


def _with_strides(name: str, result: te.Tensor, bodies: Callable[..., object]) -> te.TensorIntrin:
    binds = {}
    for tensor in (*result.op.input_tensors, result):
        outer_strides = [te.var("row") for _ in tensor.shape[1:]]
        binds[tensor] = tir.decl_buffer(tensor.shape, tensor.dtype, tensor.name, strides=[*outer_strides, 1])
    return te.decl_tensor_intrin(result.op, bodies, name, binds)


def _matrix_unit() -> te.TensorIntrin:
    x, y, r = te.placeholder((4, 2), name="x"), te.placeholder((2, 8), name="y"), te.reduce_axis((0, 2), "r")

    def each_element(ins: list[DeclaredBuffer], outs: list[DeclaredBuffer], update: bool) -> object:
        ib = tir.ir_builder.create()
        x, y, z = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, 4, "p") as p, ib.for_range(0, 8, "q", kind="vectorize") as q:
            if update:
                z[p, q] = z[p, q] + x[p, 0] * y[0, q] + x[p, 1] * y[1, q]
            else:
                z[p, q] = 0.0
        return ib.get()

    return _with_strides(
        "matrix_unit",
        te.compute((4, 8), lambda p, q: te.sum(x[p, r] * y[r, q], axis=r), name="z"),
        lambda ins, outs: (None, each_element(ins, outs, update=False), each_element(ins, outs, update=True)),
    )


def _filter_unit() -> te.TensorIntrin:
    x, w, r = te.placeholder((18,), name="x"), te.placeholder((3,), name="w"), te.reduce_axis((0, 3), "r")

    def body(ins: list[DeclaredBuffer], outs: list[DeclaredBuffer]) -> object:
        ib = tir.ir_builder.create()
        x, w, z = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, 16, "p", kind="vectorize") as p:
            z[p] = x[p] * w[0] + x[p + 1] * w[1] + x[p + 2] * w[2]
        return ib.get()

    return _with_strides("filter_unit", te.compute((16,), lambda p: te.sum(x[p + r] * w[r], axis=r), name="z"), body)


matrix_unit, filter_unit = _matrix_unit(), _filter_unit()


def product(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), "k")
    return [A, B, te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")]


def biased(rows: int, columns: int) -> list[te.Tensor]:
    A, bias = te.placeholder((rows, columns), name="A"), te.placeholder((columns,), name="bias")
    return [A, bias, te.compute((rows, columns), lambda i, j: A[i, j] + bias[j], name="C")]


def row_filter(height: int, width: int) -> list[te.Tensor]:
    image, weights = te.placeholder((height, width), name="image"), te.placeholder((3,), name="weights")
    k = te.reduce_axis((0, 3), "k")
    result = te.compute((height, width - 2), lambda i, j: te.sum(image[i, j + k] * weights[k], axis=k), name="result")
    return [image, weights, result]


def _in_tiles(s: te.Schedule, A: te.Tensor, bias: te.Tensor, C: te.Tensor, intrinsic: te.TensorIntrin) -> None:
    s[C].tensorize(s[C].tile(C.op.axis[0], C.op.axis[1], 4, 8)[2], intrinsic)


def left_to_loops(unit: te.TensorIntrin, hint: Hint, dtype: str = "float32") -> course.Goal:
    def count(attempt: course.Attempt) -> int:
        calls = [call for call in attempt.statements(ir.Intrinsic) if call.name == unit.name]
        inside = {stmt for call in calls for stmt in ir.walk(call.body)}
        return sum(
            any(isinstance(node, ir.Op) and node.dtype == dtype for node in ir.nodes([store.value]))
            for store in attempt.statements(ir.Store)
            if store not in inside
        )

    return course.at_most(f"statements that do arithmetic outside {unit.name}", 0, count, hint=hint)


_STEPS = "The three innermost loops must have 4, 8 and 2 steps."
_TILE_IT: Hint = [
    unless(called("split", "k"), f"{_STEPS} Split `k` too, and move its outer part outside them."),
    unless(nested("k", "i"), f"{_STEPS} Move `k.outer` outside them."),
    unless(called("tensorize"), "Tensorize the first of the three innermost loops with `matrix_unit`."),
    _STEPS,
]

feed_the_unit = course.Exercise(
    "Feed a matrix unit",
    product,
    shapes=[(8, 6, 16), (9, 7, 19)],
    hidden=[(13, 2, 8)],
    hint=_TILE_IT,
    goals=[left_to_loops(matrix_unit, _TILE_IT)],
)

add_bias = course.Exercise(
    "Make it honest",
    biased,
    shapes=[(8, 24), (7, 19)],
    hidden=[(13, 8)],
    writes=course.intrinsic(_in_tiles),
    hint="Read the body beside the declaration, index by index.",
    goals=[
        course.at_most(
            "loads of bias",
            48,
            lambda attempt: attempt.trace.of("bias").loads,
            hint="Put the loop over columns outside, and read its bias with `ib.let` before the loop over rows.",
        )
    ],
)

short_rows = course.Exercise(
    "Short rows",
    row_filter,
    shapes=[(12, 22), (7, 19)],
    hidden=[(5, 41)],
    writes=course.definition,
    hint="Output `j` of row `i` lies at `i * width + j` of the long line. Is the line long enough for the last stripe?",
    goals=[
        left_to_loops(
            filter_unit,
            [
                unless(
                    called("tensorize"), "Tensorize stripes of 16 outputs with `filter_unit`, and return `(s, result)`."
                ),
                "A tail runs as ordinary loops. Pad, so that every stripe is whole.",
            ],
        ),
        course.at_most(
            "operations", 1800, hint="Rows padded to 32 waste too much. Filter the image as one long line, then crop."
        ),
    ],
)
