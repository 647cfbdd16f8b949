"""All that tekit assumes about NumPy's object layout and numba's private parts.

pyproject.toml bounds both versions. Before raising a bound, check this file against the new release.
numba is imported on first use, since a serial program with no compiled function needs only llvmlite.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numba.core.ccallback import CFunc
    from numba.core.dispatcher import Dispatcher
    from numba.core.types import Type

# NumPy's `PyArrayObject_fields`, from ndarraytypes.h. Python's object header comes first, and ends with the type.

DATA_OFFSET = object.__basicsize__
ARRAY_LAYOUT = f"""
; header, type, data, rank, shape, strides, base, dtype, flags
%array = type {{ [{DATA_OFFSET - 8} x i8], ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }}
"""
CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400

# numba's thread pool, which defines `numba_parallel_for` when it starts. That function deals out slices of an
# array. Ours starts at address 0, with a stride of 1 and an element for each thread, so a slice's address is its
# thread's number. It must have no fewer elements than threads, or the `workqueue` pool gives them all to one.
RUN_ON_POOL = """
declare void @numba_parallel_for(ptr, ptr, ptr, ptr, ptr, i64, i64, i32)

; Calls work(job, thread) on each of `threads` threads, and waits for them.
define void @run_on_pool(ptr %job, i64 %threads) {
  %address = alloca ptr
  %length = alloca i64
  %stride = alloca i64
  store ptr null, ptr %address
  store i64 %threads, ptr %length
  store i64 1, ptr %stride
  %size = trunc i64 %threads to i32
  call void @numba_parallel_for(ptr @slice, ptr %address, ptr %length, ptr %stride, ptr %job, i64 0, i64 1, i32 %size)
  ret void
}

define void @slice(ptr %address, ptr %length, ptr %stride, ptr %job) {
  %thread = load i64, ptr %address
  call void @work(ptr %job, i64 %thread)
  ret void
}
"""


def adapter(dispatcher: Dispatcher, operands: tuple[Type, ...], places: Sequence[int], result: Type) -> CFunc:
    """A C function that calls a compiled one on a block of words, and returns whether it raised.

    Each operand starts at its word in `places`, laid out as `calls.py` says. The result is cast to the type `result`.
    """
    from numba import cfunc
    from numba.core import cgutils, types
    from numba.extending import intrinsic

    compiled: Any = dispatcher.overloads[operands]
    signature = compiled.signature

    def word_type(type: Type) -> Type:
        return types.float64 if isinstance(type, types.Float) else types.int64

    def generate(context: Any, builder: Any, _: object, given: Sequence[Any]) -> Any:  # numba's lowering has no types
        def word(number: int, type: Type = types.int64) -> Any:
            pointer = cgutils.gep_inbounds(builder, given[0], number)
            return builder.bitcast(pointer, context.get_value_type(type).as_pointer())

        def operand(type: Type, at: int) -> Any:
            if not isinstance(type, types.Array):
                return context.cast(builder, builder.load(word(at, word_type(type))), word_type(type), type)
            address, *sides = [builder.load(word(at + number)) for number in range(1 + 2 * type.ndim)]
            size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(type.dtype)))
            array = context.make_array(type)(context, builder)
            data = builder.inttoptr(address, array.data.type)
            context.populate_array(array, data=data, shape=sides[::2], strides=sides[1::2], itemsize=size, meminfo=None)
            return array._getvalue()

        context.add_linking_libs([compiled.library])
        values = [operand(type, at) for type, at in zip(operands, places, strict=True)]
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
        if signature.return_type != types.none:
            value = context.cast(builder, value, signature.return_type, result)
            builder.store(context.cast(builder, value, result, word_type(result)), word(0, word_type(result)))
        return builder.zext(status.is_error, context.get_value_type(types.int32))

    invoke: Any = intrinsic(lambda typing, block: (types.int32(block), generate))
    function: CFunc = cfunc(types.int32(types.CPointer(types.int64)))(lambda block: invoke(block))
    return function


def return_type(dispatcher: Dispatcher, operands: tuple[Type, ...]) -> Type:
    """Compile for these operands, and say what the function then returns."""
    dispatcher.compile(operands)
    compiled: Any = dispatcher.overloads[operands]
    returned: Type = compiled.signature.return_type
    return returned


def bounds_checked_copy(dispatcher: Dispatcher) -> Dispatcher:
    """The same function with the same options, not yet compiled. It starts no threads, as it may run on the pool's."""
    from numba import jit

    options: dict[str, Any] = dispatcher.targetoptions | {"nopython": True, "boundscheck": True, "parallel": False}
    copy: Dispatcher = jit(locals=dispatcher.locals, **options)(dispatcher.py_func)
    return copy


def prefer_openmp() -> None:
    """numba takes TBB's pool if anything, such as Intel's OpenCL, has loaded it. Speed must not hang on that."""
    import numba

    config: Any = numba.config  # its settings are made at import, so they have no types
    if config.THREADING_LAYER_PRIORITY[0] == "tbb" and "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
