"""Lesson 18: take a zero point out of a sum, widen bytes for a dot product, and declare an instruction."""

from tekit import course, ir, te, tir
from tekit.course.exercises.tensorize import left_to_loops
from tekit.course.hints import Condition, Hint, called, nested, unless

pairs = tir.dot_product("pmaddwd")


def shifted_product(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    X, W = te.placeholder((rows, depth), "uint8", "X"), te.placeholder((depth, columns), "int8", "W")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute(
        (rows, columns), lambda i, j: te.sum((X[i, k].astype("int32") - 64) * W[k, j].astype("int32"), k), "C"
    )
    return [X, W, C]


def byte_product(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    X, W = te.placeholder((rows, depth), "uint8", "X"), te.placeholder((columns, depth), "int8", "W")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((rows, columns), lambda i, j: te.sum(X[i, k].astype("int32") * W[j, k].astype("int32"), k), "C")
    return [X, W, C]


def darkened(height: int, width: int) -> list[te.Tensor]:
    A, B = (te.placeholder((height, width), "uint8", name) for name in "AB")
    return [A, B, te.compute(A.shape, lambda i, j: te.max(A[i, j], B[i, j]) - B[i, j], "darker")]


def _in_vectors(s: te.Schedule, A: te.Tensor, B: te.Tensor, darker: te.Tensor, intrinsic: te.TensorIntrin) -> None:
    s[darker].tensorize(s[darker].split(darker.op.axis[1], 16)[1], intrinsic)


def _reductions(attempt: course.Attempt) -> list[te.ComputeOp]:
    ops = [stage.op for stage in attempt.schedule.stages]
    return [op for op in ops if isinstance(op, te.ComputeOp) and op.reduce_axis]


def _sums_the_weights(attempt: course.Attempt) -> bool:
    return any([tensor.name for tensor in op.input_tensors] == ["W"] for op in _reductions(attempt))


def _is_widened(name: str) -> Condition:
    def holds(attempt: course.Attempt) -> bool:
        outputs = [stage.op.output(0) for stage in attempt.schedule.stages]
        return any(tensor.name.startswith(f"{name}.") and tensor.dtype == "int16" for tensor in outputs)

    return holds


_COLUMN_SUMS = unless(
    _sums_the_weights, "`sum((x - 64) * w)` is `sum(x * w) - 64 * sum(w)`. Give `sum(w)` a stage of its own."
)
_FEED_IT: Hint = [
    unless(_is_widened("X"), 'The instruction takes int16. Widen `X` with `s.cache_read(..., dtype="int16")`.'),
    unless(_is_widened("W"), "Widen `W` too."),
    unless(called("split", "k"), "Split `j` by 4 for the lanes, and `k` by 2 for the group."),
    unless(nested("k", "j"), "Move `k.outer` outside the lanes."),
    "Tensorize the lanes with `exercises.pairs`. The two innermost loops must have 4 and 2 steps.",
]

move_the_zero = course.Exercise(
    "Move the zero point",
    shifted_product,
    shapes=[(24, 32, 16), (5, 7, 3)],
    hidden=[(3, 301, 2)],
    writes=course.definition,
    hint=[_COLUMN_SUMS, "Convert each byte to int32 before any arithmetic, or it wraps. Is the correction subtracted?"],
    goals=[
        course.at_most(
            "operations",
            51_000,
            hint=[_COLUMN_SUMS, "The correction is the same for every row. Work it out once for each column."],
        ),
        course.at_most(
            "scratch bytes",
            256,
            hint=course.held("Only the corrections need memory: a sum can start from one, with `init=`."),
        ),
    ],
)

use_pairs = course.Exercise(
    "Another processor's",
    byte_product,
    shapes=[(3, 10, 12), (5, 14, 4)],
    hidden=[(1, 2, 8)],
    hint=_FEED_IT,
    goals=[left_to_loops(pairs, _FEED_IT, "int32")],
)

take_light = course.Exercise(
    "Declare one",
    darkened,
    shapes=[(5, 48), (3, 37)],
    hidden=[(2, 16)],
    writes=course.intrinsic(_in_vectors),
    hint="Declare the formula of `darker` on 16 lanes, and name the instruction that subtracts unsigned bytes.",
    goals=[
        course.must(
            "it is one instruction",
            lambda attempt: {bool(call.form) for call in attempt.statements(ir.Intrinsic)} == {True},
            hint="Use `te.decl_instruction`, rather than a body of your own.",
        )
    ],
)
