"""Lesson 19: register tiles, shuffles, atomics and tensor cores."""

from collections.abc import Callable
from typing import Any

from tekit import course, ir, te, tir
from tekit.course import ladder
from tekit.course.attempts import Answer, Scheduled, Writes
from tekit.course.exercises.gpu_threads import IN_BLOCKS
from tekit.course.hints import called, unless
from tekit.ir import builtins

BINS = 16


def kernel(write: Callable[..., object], X: te.Tensor, shape: tuple[Any, ...], zeroed: bool = False) -> Scheduled:
    """A block for each row of `X` and a thread for each column, which runs `write(ib, row, column, X, Y)`.

    `Y` has this shape and the type of `X`. If `zeroed`, it has one side, and an earlier kernel clears it.
    """

    def launch(ib: Any, tag: str, extent: object) -> ir.Var:
        axis = te.thread_axis(tag)
        ib.scope_attr(axis, "thread_extent", extent)
        return axis.var

    def body(ins: Any, outs: Any) -> object:
        ib = tir.ir_builder.create()
        source, result = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        if zeroed:
            with ib.new_scope():
                result[launch(ib, "threadIdx.x", shape[0])] = 0
        with ib.new_scope():
            write(ib, launch(ib, "blockIdx.x", X.shape[0]), launch(ib, "threadIdx.x", X.shape[1]), source, result)
        return ib.get()

    Y = te.extern(shape, [X], body, name="Y", dtype=X.dtype)
    return te.create_schedule(Y.op), [X, Y]


def _by_hand(zeroed: bool = False) -> Writes:
    def writes(answer: Answer, X: te.Tensor, Y: te.Tensor) -> Scheduled:
        return kernel(answer, X, tuple(Y.shape), zeroed)

    return writes


def square(size: int) -> list[te.Tensor]:
    A, B, _, C = ladder.product(size)
    return [A, B, C]


def below_the_top(rows: int) -> list[te.Tensor]:
    X, k = te.placeholder((rows, 32), name="X"), te.reduce_axis((0, 32), "k")
    top = te.compute((rows,), lambda i: te.max(X[i, k], axis=k), name="top")
    return [X, te.compute(X.shape, lambda i, j: X[i, j] - top[i], name="Y")]


def counted(rows: int, columns: int) -> list[te.Tensor]:
    X = te.placeholder((rows, columns), "int32", "X")
    i, j = te.reduce_axis((0, rows), "i"), te.reduce_axis((0, columns), "j")
    return [X, te.compute((BINS,), lambda b: te.sum((X[i, j] % BINS == b).astype("int32"), axis=[i, j]), name="Y")]


def halves(rows: int, columns: int, depth: int) -> list[te.Tensor]:
    A, B = te.placeholder((rows, depth), "float16", "A"), te.placeholder((depth, columns), "float16", "B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute(
        (rows, columns), lambda i, j: te.sum(A[i, k].astype("float32") * B[k, j].astype("float32"), k), name="C"
    )
    return [A, B, C]


def _calls(*names: str) -> Callable[[course.Attempt], bool]:
    def holds(attempt: course.Attempt) -> bool:
        return any(call is not None and call.name in names for call in map(builtins.call_in, attempt.statements()))

    return holds


def _has_shared_memory(attempt: course.Attempt) -> bool:
    return any(stmt.buffer.scope == "shared" for stmt in attempt.statements(ir.Allocate))


register_tile = course.Exercise(
    "Two rungs up",
    square,
    shapes=[64, 37],
    hidden=[70],
    target="sim",
    goals=[
        IN_BLOCKS,
        course.at_most(
            "loads from global memory",
            16_384,
            lambda attempt: attempt.trace.of(scope="global").loads,
            hint="Keep a block's tile at 32 x 32 or more, and fetch both operands together.",
        ),
        course.at_most(
            "loads from shared memory",
            131_072,
            lambda attempt: attempt.trace.of(scope="shared").loads,
            hint=[
                unless(
                    called("cache_read", "shared", "local"),
                    'Copy each shared tile on to registers with s.cache_read(tile, "local", [sums]), at `k`.',
                ),
                "A thread with r x c results loads r + c values for each step of `k`. Give it 4 x 4.",
            ],
        ),
    ],
)

row_maximum = course.Exercise(
    "Each row less its maximum",
    below_the_top,
    shapes=[8, 3],
    hidden=[1],
    writes=_by_hand(),
    target="sim",
    hint="Every thread needs the maximum of all 32. With shuffle_down, only thread 0 ends up with it.",
    goals=[
        course.at_most(
            "loads of X",
            lambda rows: rows * 32,
            lambda attempt: attempt.trace.of("X").loads,
            hint=[
                unless(
                    _calls(*builtins.SHUFFLES), "Trade values with ib.shuffle_xor(top, mask), for 16, 8, 4, 2 and 1."
                ),
                "Load your own element once, with ib.let, and use it for both the maximum and the result.",
            ],
        ),
        course.must(
            "it uses no shared memory",
            lambda attempt: not _has_shared_memory(attempt),
            hint="A row is one warp, whose threads can read each other's registers.",
        ),
    ],
)

histogram = course.Exercise(
    "A histogram with few global atomics",
    counted,
    shapes=[(8, 256), (3, 45)],
    hidden=[(1, 16)],
    writes=_by_hand(zeroed=True),
    target="sim",
    hint="Shared memory starts as rubbish. Clear it, count, and add it to Y, with a barrier between each two.",
    goals=[
        course.at_most(
            "stores to Y",
            lambda rows, columns: (rows + 1) * BINS,
            lambda attempt: attempt.trace.of("Y").stores,
            hint=[
                unless(_has_shared_memory, 'Count a row in ib.allocate("int32", 16, "counts", "shared") first.'),
                "Only 16 threads of a block need to add to Y: one for each bin.",
            ],
        ),
    ],
)

padded_tiles = course.Exercise(
    "Tensor cores with no bank conflicts",
    halves,
    shapes=[(64, 64, 64)],
    hidden=[(128, 64, 32)],
    target="sim",
    hint="Tensor cores need rows that are a multiple of 8 float16 values apart.",
    goals=[
        course.must("it uses the tensor cores", _calls(builtins.MMA), hint="Start from on_tensor_cores."),
        course.must("it goes through shared memory", _has_shared_memory, hint="Keep both shared tiles."),
        course.at_most(
            "bank conflicts in loads",
            0,
            lambda attempt: attempt.trace.where(lambda stmt, buffer, writes: not writes).bank_conflicts,
            hint=[
                unless(called("storage_align"), "Pad the rows of both tiles with storage_align."),
                "A request takes 16 bytes from each of 8 rows. They meet all the banks if the rows are an odd number "
                "of 16 bytes apart, in both tiles.",
            ],
        ),
    ],
)
