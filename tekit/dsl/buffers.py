"""Buffers that hand-written IR names, and calls that take them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tekit.dsl.axes import Array, several, to_shape
from tekit.errors import DefinitionError, ExplainsAbsence, caller
from tekit.ir import builtins, dtypes, index, values
from tekit.ir.dtypes import HANDLE, LIMITS, UNBOUNDED
from tekit.ir.expr import Call, Expr, Text, Window, intern, variable
from tekit.ir.index import ZERO
from tekit.ir.promote import convert, to_index, to_type
from tekit.ir.stmt import Buffer, Origin, Store

_ACCESS = {"r": "r", "w": "w", "rw": "rw", "wr": "rw", 1: "r", 2: "w", 3: "rw"}


def window(buffer: Buffer, offset: Expr, shape: Iterable[Expr], strides: Iterable[Expr], access: str) -> Window:
    """A strided view of `buffer`."""
    sides = [part for side in zip(shape, strides, strict=True) for part in side]
    return intern(Window, HANDLE, (offset, *sides), *UNBOUNDED, buffer, access)


def pointer(buffer: Buffer, offset: Expr, access: str) -> Window:
    """The view of `buffer` from one element to the end of its memory."""
    return window(buffer, offset, (), (), access)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DeclaredBuffer(Buffer, ExplainsAbsence):
    """Stands for a tensor, or a window of one, that lowering will supply."""

    elem_offset: Expr = ZERO  # where the window starts in the memory that it is part of
    offset_factor: int = 0  # that offset is a multiple of this, unless this is 0
    READ, WRITE = 1, 2

    def places(self, begin: object) -> tuple[Expr, ...]:
        """Indices from one for each dimension, or from a single position counted in row-major order."""
        indices = tuple(to_index(at, f"an index into `{self.name}`") for at in several(begin))
        if len(indices) == len(self.shape) or (len(indices) == 1 and not self.strides):
            return indices
        if len(indices) != 1:
            raise DefinitionError(
                f"`{self.name}` has {len(self.shape)} dimensions, and was given {len(indices)} indices."
            )
        return index.unravel(indices[0], self.shape)

    def vload(self, begin: object, dtype: object = None) -> Expr:
        """The element at the indices `begin`."""
        if dtype is not None and str(dtype) != self.dtype:
            raise DefinitionError(
                f"cannot load {dtype} from `{self.name}`, which holds {self.dtype}.",
                'Convert with .astype. For vectors, load one element in ib.for_range(..., kind="vectorize").',
            )
        return values.load(self, self.places(begin))

    def vstore(self, begin: object, value: object) -> Store:
        """A statement that writes `value`, converted to the buffer's type, at the indices `begin`."""
        return Store(self, self.places(begin), to_type(value, self.dtype), origin=Origin(location=caller()))

    __getitem__ = vload
    __iter__ = None

    def access_ptr(self, access_mask: Any, ptr_type: str = "handle", offset: object = 0) -> Expr:
        """A pointer for `call_extern`: "r", "w" or "rw". The function gets a flat array that starts there."""
        if access_mask not in _ACCESS or ptr_type != "handle":
            raise DefinitionError(f'access_ptr takes "r", "w" or "rw" and gives a handle, not {access_mask!r}.')
        return pointer(self, to_index(offset), _ACCESS[access_mask])

    @property
    def data(self) -> Expr:
        """A pointer to the memory that the buffer is part of: it begins `elem_offset` elements later."""
        return pointer(self, index.scale(self.elem_offset, -1), "rw")


def decl_buffer(
    shape: object,
    dtype: object = None,
    name: str = "buffer",
    *,
    strides: Any = None,
    elem_offset: object = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
) -> DeclaredBuffer:
    """What an intrinsic or an extern expects of an operand.

    Without `strides` it must be compact; a `te.var` among them takes whatever the operand has.
    If given, it must start at a multiple of `offset_factor` elements, and lie in `scope`.
    """
    extents, type = to_shape(shape, name), dtypes.parse("float32" if dtype is None else dtype)
    steps = Array(to_index(step, f"a stride of `{name}`") for step in (() if strides is None else strides))
    if steps and len(steps) != len(extents):
        raise DefinitionError(f"`{name}` has {len(extents)} dimensions, but {len(steps)} strides.")
    if data_alignment > 64:
        raise DefinitionError(f"`{name}` asks for memory aligned to {data_alignment} bytes, and tekit's is to 64.")
    if elem_offset is None:
        elem_offset = variable(f"{name}.elem_offset") if offset_factor else ZERO
    return DeclaredBuffer(str(name), type, extents, scope, steps, None, to_index(elem_offset), offset_factor)


def _argument(value: object) -> Expr:
    buffer = getattr(value, "buffer", value)  # what ib.allocate and ib.buffer_ptr return holds one
    if isinstance(buffer, Buffer):
        return window(buffer, ZERO, buffer.shape, buffer.steps, "rw")
    return intern(Text, HANDLE, (), *UNBOUNDED, value) if isinstance(value, str) else convert(value)


def call_extern(dtype: object, func_name: str, *args: object) -> Expr:
    """Call a function given to `tekit.register_func`, which returns `dtype`.

    It gets numbers as numbers, a pointer as a flat array, and a whole buffer as an array of its shape.
    """
    if func_name in builtins.NAMES:
        raise DefinitionError(f"`{func_name}` is built in.", "Call it through the ir_builder, or through tir.wmma.")
    type = "int32" if dtype in ("", "void", None) else dtypes.parse(dtype)
    return intern(Call, type, tuple(map(_argument, args)), *LIMITS[type], str(func_name))


def builtin_call(name: str, type: str, *args: Expr) -> Call:
    """One of the calls of `ir/builtins.py`."""
    return intern(Call, type, args, *LIMITS[type], name)


def call_packed(func_name: str, *args: object) -> Expr:
    """`call_extern` for a function that returns an int32 or nothing."""
    return call_extern("int32", func_name, *args)
