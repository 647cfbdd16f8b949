"""Tensor cores: intrinsics with which a warp multiplies small matrices of float16, and TVM's calls for writing others.

    s[A_fragment].tensorize(row, wmma.load_a())      # a cache_read into "wmma.matrix_a"
    s[B_fragment].tensorize(row, wmma.load_b())      # a cache_read into "wmma.matrix_b"
    s[C_fragment].tensorize(row, wmma.mma())         # a cache_write into "wmma.accumulator"
    s[C].tensorize(row, wmma.store())

A `shape` is (m, n, k), for an m x k matrix times a k x n one. A `transposed` operand is stored the other way round.
"""

from __future__ import annotations

from collections.abc import Sequence

from tekit.dsl.axes import Array, reduce_axis, var
from tekit.dsl.buffers import DeclaredBuffer, builtin_call, decl_buffer, window
from tekit.dsl.compute import compute, placeholder
from tekit.dsl.intrinsics import TensorIntrin, decl_tensor_intrin
from tekit.dsl.reducers import sum as total
from tekit.dsl.tensor import Tensor
from tekit.errors import DefinitionError
from tekit.ir import index
from tekit.ir.builtins import (
    ACCUMULATOR,
    FILL,
    FRAGMENT_SCOPES,
    LOAD,
    MATRIX_A,
    MATRIX_B,
    MATRIX_SHAPES,
    MMA,
    STORE,
    sides_of,
)
from tekit.ir.expr import Expr, Window
from tekit.ir.index import ONE, ZERO
from tekit.ir.promote import to_index, to_type

__all__ = ["load_a", "load_b", "mma", "store"]

Shape = Sequence[int]
_SQUARE = (16, 16, 16)
Buffers = list[DeclaredBuffer]


def load_a(shape: Shape = _SQUARE, transposed: bool = False) -> TensorIntrin:
    """Copy the left operand from shared or global memory into a fragment."""
    return _load(MATRIX_A, shape, transposed)


def load_b(shape: Shape = _SQUARE, transposed: bool = False) -> TensorIntrin:
    """Copy the right operand from shared or global memory into a fragment."""
    return _load(MATRIX_B, shape, transposed)


def mma(
    shape: Shape = _SQUARE, dtype: str = "float32", transposed_a: bool = False, transposed_b: bool = False
) -> TensorIntrin:
    """`C[i, j] = sum(A[i, k].astype(dtype) * B[k, j].astype(dtype))`, on fragments."""
    a = placeholder(_stored(_sides(MATRIX_A, shape), transposed_a), "float16", "a")
    b = placeholder(_stored(_sides(MATRIX_B, shape), transposed_b), "float16", "b")
    k = reduce_axis((0, shape[2]), "k")

    def element(i: Expr, j: Expr) -> Expr:
        left, right = a[_stored((i, k.var), transposed_a)], b[_stored((k.var, j), transposed_b)]
        product: Expr = total(left.astype(dtype) * right.astype(dtype), k)
        return product

    c = compute(_sides(ACCUMULATOR, shape), element, "c")

    def statements(ins: Buffers, outs: Buffers) -> tuple[object, Expr, Expr]:
        left, right = _matrix(ins[0], "r", transposed_a), _matrix(ins[1], "r", transposed_b)
        reset = builtin_call(FILL, "int32", _matrix(outs[0], "w"), to_type(0, c.dtype))
        update = builtin_call(MMA, "int32", _matrix(outs[0], "w"), left, right, _matrix(outs[0], "r"))
        return [reset, update], reset, update

    binds = {a: _strided(a, MATRIX_A), b: _strided(b, MATRIX_B), c: _strided(c, ACCUMULATOR)}
    return decl_tensor_intrin(c, statements, MMA, binds)


def store(shape: Shape = _SQUARE, dtype: str = "float32") -> TensorIntrin:
    """Copy a result from its fragment to shared or global memory."""
    return _copy(STORE, placeholder(_sides(ACCUMULATOR, shape), dtype, "fragment"), "memory", (ACCUMULATOR, ""), False)


def _load(scope: str, shape: Shape, transposed: bool) -> TensorIntrin:
    memory = placeholder(_stored(_sides(scope, shape), transposed), "float16", "memory")
    return _copy(LOAD, memory, "fragment", ("", scope), transposed)


def _copy(call: str, source: Tensor, name: str, scopes: tuple[str, str], transposed: bool) -> TensorIntrin:
    copy = compute(source.shape, lambda i, j: source[i, j], name)

    def statement(ins: Buffers, outs: Buffers) -> Expr:
        return builtin_call(call, "int32", _matrix(outs[0], "w", transposed), _matrix(ins[0], "r", transposed))

    binds = {source: _strided(source, scopes[0]), copy: _strided(copy, scopes[1])}
    return decl_tensor_intrin(copy, statement, call, binds)


def _sides(scope: str, shape: Sequence[object]) -> tuple[Expr, Expr]:
    """The rows and columns of one operand."""
    known = next((each for each in MATRIX_SHAPES if Array(map(to_index, shape)) == each), None)
    if known is None:
        raise DefinitionError(f"tensor cores have no shape {shape}.", f"Use {' or '.join(map(str, MATRIX_SHAPES))}.")
    if scope not in FRAGMENT_SCOPES:
        raise DefinitionError(f"a fragment cannot be in {scope or 'global'} memory.", 'Give it a "wmma." scope.')
    rows, columns = sides_of(scope, known)
    return index.number(rows), index.number(columns)


def _stored(pair: Sequence[Expr], transposed: bool) -> tuple[Expr, ...]:
    return tuple(pair[::-1] if transposed else pair)


def _strided(tensor: Tensor, scope: str) -> DeclaredBuffer:
    strides = [var(f"{tensor.name}.stride"), 1]
    return decl_buffer(tensor.shape, tensor.dtype, tensor.name, strides=strides, scope=scope, offset_factor=1)


def _matrix(buffer: DeclaredBuffer, access: str, transposed: bool = False) -> Window:
    return window(buffer, ZERO, _stored(buffer.shape, transposed), _stored(buffer.steps, transposed), access)


# TVM's calls. There a fragment is a buffer's `.data` and a number, and a matrix in memory is a pointer and a stride.


def tvm_fill_fragment(fragment: object, m: int, n: int, k: int, number: object, value: object) -> Expr:
    """Set every element of a fragment to `value`."""
    target = _numbered(fragment, (m, n, k), number, "w")
    return builtin_call(FILL, "int32", target, to_type(value, target.source.dtype))


def tvm_load_matrix_sync(
    fragment: object, m: int, n: int, k: int, number: object, pointer: object, stride: object, layout: str
) -> Expr:
    """Fill a fragment from a matrix that is "row_major" or "col_major"."""
    target = _numbered(fragment, (m, n, k), number, "w")
    return builtin_call(LOAD, "int32", target, _in_memory(pointer, target.shape, stride, layout, "r"))


def tvm_store_matrix_sync(
    fragment: object, m: int, n: int, k: int, number: object, pointer: object, stride: object, layout: str
) -> Expr:
    """Write a fragment to a matrix that is "row_major" or "col_major"."""
    source = _numbered(fragment, (m, n, k), number, "r")
    return builtin_call(STORE, "int32", _in_memory(pointer, source.shape, stride, layout, "w"), source)


def tvm_mma_sync(
    d: object, d_number: object, a: object, a_number: object, b: object, b_number: object, c: object, c_number: object
) -> Expr:
    """`d = a @ b + c`. The last two sides of `d`'s buffer are m and n."""
    shape = (*_pointer(d).source.shape[-2:], _SQUARE[2])
    operands = [
        _numbered(fragment, shape, number, "r") for fragment, number in ((a, a_number), (b, b_number), (c, c_number))
    ]
    return builtin_call(MMA, "int32", _numbered(d, shape, d_number, "w"), *operands)


def _pointer(given: object) -> Window:
    buffer = getattr(given, "buffer", given)  # what ib.allocate returns holds one
    found = buffer.data if isinstance(buffer, DeclaredBuffer) else given
    if not isinstance(found, Window):
        raise DefinitionError(f"`{given!r:.60}` is no pointer.", "Pass a buffer's .data, or its .access_ptr(...).")
    return found


def _numbered(fragment: object, shape: Sequence[object], number: object, access: str) -> Window:
    start = _pointer(fragment)
    sides = _sides(start.source.scope, shape)
    offset = index.add(start.offset, index.mul(to_index(number), index.product(sides)))
    return window(start.source, offset, sides, (sides[1], ONE), access)


def _in_memory(pointer: object, sides: Sequence[Expr], stride: object, layout: str, access: str) -> Window:
    if layout not in ("row_major", "col_major"):
        raise DefinitionError(f'a matrix is "row_major" or "col_major", not {layout!r}.')
    start, strides = _pointer(pointer), _stored((to_index(stride), ONE), layout == "col_major")
    return window(start.source, start.offset, sides, strides, access)
