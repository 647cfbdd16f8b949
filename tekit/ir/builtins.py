"""The calls that a GPU answers itself: atomics, warp shuffles, and the matrix instructions of its tensor cores.

Each is the whole value of a `Let` or an `Evaluate`.

    atomic.add(element, value)     `element` is a window of one element; the result is what it held before
    warp.shuffle_down(value, 16)   the `value` of another thread of the warp, all of whose threads must call it
    wmma.mma(d, a, b, c)           d = a @ b + c, by a whole warp; `wmma.load`, `wmma.fill` and `wmma.store` go with it

A matrix instruction's operands are windows of two sides, each row-major or column-major. A fragment is one in a buffer
that belongs to a warp. Only these calls know how the warp's threads share its elements, so a buffer is always cut into
fragments in one and the same way (`lowering/warps.py`), and a GPU knows them only by number.
"""

from __future__ import annotations

from typing import Final

from tekit.ir import index, values
from tekit.ir.expr import Call, Const, Expr, Window
from tekit.ir.stmt import Evaluate, Let, Stmt

WARP = 32  # threads

ATOMICS = {"atomic.add": "add", "atomic.max": "max", "atomic.min": "min"}  # the operator that each applies
SHUFFLES = ("warp.shuffle", "warp.shuffle_up", "warp.shuffle_down", "warp.shuffle_xor")
WORD_TYPES = ("int32", "uint32", "float32")  # what atomics and shuffles work on

FILL: Final = "wmma.fill"  # (fragment, value)
LOAD: Final = "wmma.load"  # (fragment, memory)
MMA: Final = "wmma.mma"  # (d, a, b, c)
STORE: Final = "wmma.store"  # (memory, fragment)
MATRIX_CALLS = (FILL, LOAD, MMA, STORE)
MATRIX_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))  # m, n and k
MATRIX_A: Final = "wmma.matrix_a"
MATRIX_B: Final = "wmma.matrix_b"
ACCUMULATOR: Final = "wmma.accumulator"
FRAGMENT_SCOPES = (MATRIX_A, MATRIX_B, ACCUMULATOR)

WARP_WIDE = (*SHUFFLES, *MATRIX_CALLS)
NAMES = (*ATOMICS, *WARP_WIDE)


def call_in(stmt: Stmt) -> Call | None:
    """The built-in call that `stmt` makes, if it makes one."""
    value = stmt.value if isinstance(stmt, Let | Evaluate) else None
    return value if isinstance(value, Call) and value.name in NAMES else None


def source_lane(shuffle: Call, lane: Expr) -> Expr:
    """The lane whose value `lane` gets. One that would look past either end of the warp gets its own."""
    operand = index.floormod(shuffle.args[1], index.number(WARP))
    if shuffle.name == "warp.shuffle":
        return operand
    if shuffle.name == "warp.shuffle_xor":
        return values.apply("bitwise_xor", lane, operand)
    other = index.add(lane, operand) if shuffle.name == "warp.shuffle_down" else index.sub(lane, operand)
    return values.select(values.within(other, index.number(WARP)), other, lane)


def fragments_of(call: Call) -> list[Window]:
    return [arg for arg in call.args if isinstance(arg, Window) and arg.source.scope in FRAGMENT_SCOPES]


def as_stored(matrix: Window) -> tuple[Expr, Expr, Expr]:
    """The rows and columns of a matrix as it lies in memory, and the stride from each row to the next."""
    slow, fast = (0, 1) if is_row_major(matrix) else (1, 0)
    return matrix.shape[slow], matrix.shape[fast], matrix.strides[slow]


def fragment_number(fragment: Window) -> Expr:
    """Which of its buffer's fragments it is, counting along the rows."""
    rows, columns, stride = as_stored(fragment)
    row, column = index.floordiv(fragment.offset, stride), index.floormod(fragment.offset, stride)
    before = index.mul(index.floordiv(row, rows), index.floordiv(stride, columns))
    return index.add(before, index.floordiv(column, columns))


def fragment_count(fragment: Window) -> Expr:
    """How many fragments its buffer holds."""
    return index.floordiv(fragment.source.size, index.product(fragment.shape))


def sides_of(scope: str, shape: tuple[int, int, int]) -> tuple[int, int]:
    """The rows and columns of a fragment in `scope`, for instructions of this shape."""
    m, n, k = shape
    return (m, k) if scope == MATRIX_A else (k, n) if scope == MATRIX_B else (m, n)


def matrix_shape(fragment: Window) -> tuple[int, int, int] | None:
    """The m, n and k of the instructions that can take this fragment, if any can."""
    sides = tuple([size.lo for size in fragment.shape if type(size) is Const])
    return next((shape for shape in MATRIX_SHAPES if sides_of(fragment.source.scope, shape) == sides), None)


def is_row_major(matrix: Window) -> bool:
    """Otherwise it is column-major."""
    return matrix.strides[1] is index.ONE
