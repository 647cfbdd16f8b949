"""Everything that touches numba's internals: its code generator, its calling convention and its threads."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import binding as llvm
from numba import cfunc
from numba.core import cgutils, codegen, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numba.np.ufunc import parallel

from tekit.backends.cpu.machine import Machine, host
from tekit.backends.interrupts import uninterrupted

_serial = itertools.count()


class _Library(codegen.JITCodeLibrary):
    """A library that takes its code as it is: numba's own passes would take longer than all the rest of a build."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass


@cache
def _generator() -> Any:
    generator = codegen.JITCPUCodegen("tekit")
    # Its object cache calls back into Python in the middle of a compile, where an interrupt would be swallowed.
    llvm.ffi.lib.LLVMPY_SetObjectCache(generator._engine._ee, None)
    return generator


@cache
def _target_machine(machine: Machine) -> Any:
    if machine == host():
        return _generator()._tm
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine()


def _parse(text: str, machine: Machine) -> Any:
    layout = _target_machine(machine).target_data
    return llvm.parse_assembly(f'target triple = "{machine.triple}"\ntarget datalayout = "{layout}"\n{text}')


def _optimized(finished: str, plain: str, machine: Machine) -> Any:
    """One module of both texts. `finished` only has its small arrays put in registers; `plain` gets all of -O3."""
    module = _parse(finished, machine)
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.slp_vectorization = True
    if "alloca" in finished:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(_target_machine(machine), options))
    if plain:
        other, builder = _parse(plain, machine), llvm.create_pass_builder(_target_machine(machine), options)
        builder.getModulePassManager().run(other, builder)
        module.link_in(other)
    return module


@uninterrupted()
@global_compiler_lock
def load(entry: str, finished: str, plain: str = "", machine: Machine | None = None) -> int:
    """Compile LLVM text into this process for good, and return the address of the function `entry`."""
    module, name = _optimized(finished, plain, machine or host()), f"tekit.{next(_serial)}"
    for function in module.functions:
        if function.name == entry:
            function.name = name
        elif not function.is_declaration:
            function.linkage = "internal"
    library = _Library(_generator(), name)
    library.add_llvm_module(module)
    library.finalize()
    address: int = library.get_pointer_to_function(name)
    # The machine code stays, and the module, which is ten times its size, can go.
    _generator()._engine._ee.remove_module(library._final_module)
    return address


@uninterrupted()
@global_compiler_lock
def listing(kind: str, finished: str, plain: str, machine: Machine) -> str:
    """The "llvm" or the "asm" that `load` compiles."""
    module = _optimized(finished, plain, machine)
    return str(module if kind == "llvm" else _target_machine(machine).emit_assembly(module))


def adapter(dispatcher: Any, places: Sequence[int], result: Any) -> Any:
    """A C function that calls a compiled one on a block of words, and returns whether it raised.

    Each operand starts at its word in `places`, laid out as `calls.py` says. The result is cast to the type `result`.
    """
    (compiled,) = dispatcher.overloads.values()
    signature = compiled.signature

    def word_type(type: Any) -> Any:
        return types.float64 if isinstance(type, types.Float) else types.int64

    def generate(context: Any, builder: Any, _: Any, given: Sequence[Any]) -> Any:
        def word(number: int, type: Any = types.int64) -> Any:
            pointer = cgutils.gep_inbounds(builder, given[0], number)
            return builder.bitcast(pointer, context.get_value_type(type).as_pointer())

        def operand(type: Any, at: int) -> Any:
            if not isinstance(type, types.Array):
                return context.cast(builder, builder.load(word(at, word_type(type))), word_type(type), type)
            array, numbers = context.make_array(type)(context, builder), range(at, at + 1 + 2 * type.ndim)
            address, *sides = [builder.load(word(number)) for number in numbers]
            size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(type.dtype)))
            data = builder.inttoptr(address, array.data.type)
            context.populate_array(array, data=data, shape=sides[::2], strides=sides[1::2], itemsize=size, meminfo=None)
            return array._getvalue()

        context.add_linking_libs([compiled.library])
        operands = [operand(type, at) for type, at in zip(signature.args, places, strict=True)]
        status, value = context.call_internal_no_propagate(builder, compiled.fndesc, signature, operands)
        if signature.return_type != types.none:
            value = context.cast(builder, value, signature.return_type, result)
            builder.store(context.cast(builder, value, result, word_type(result)), word(0, word_type(result)))
        return builder.zext(status.is_error, context.get_value_type(types.int32))

    invoke: Any = intrinsic(lambda typing, block: (types.int32(block), generate))
    return cfunc(types.int32(types.CPointer(types.int64)))(lambda block: invoke(block))


def define_symbol(name: str, address: int) -> None:
    """Let code that is loaded later call the function at `address` by name."""
    llvm.add_symbol(name, address)


def start_threads() -> None:
    """Start numba's pool, which defines the symbol `numba_parallel_for`."""
    parallel._launch_threads()


def threads_started() -> bool:
    """Whether anything in this process, or in one that it was forked from, has started the pool."""
    return bool(parallel._is_initialized)
