"""LLVM text becomes machine code, through llvmlite's public calls.

This file also runs alone, as the process that compiles a large program, so it imports nothing of tekit's.
"""

from __future__ import annotations

import json
import signal
import sys
from typing import Literal, NamedTuple

from llvmlite import binding as llvm

Output = Literal["llvm", "asm", "object"]


class Source(NamedTuple):
    """Two modules of LLVM text. Of their functions, only `entry` is exported, under the name `symbol`."""

    finished: str  # needs only its small arrays put in registers
    plain: str  # gets all of -O3; may be empty
    entry: str
    symbol: str
    triple: str


def target_machine(triple: str) -> llvm.TargetMachine:
    """LLVM's code generator for this kind of processor. Each function's attributes say which features it may use."""
    if triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(triple).create_target_machine()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"  # what LLVM's JIT can link
    return target.create_target_machine(opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


def compile_source(source: Source, output: Output, machine: llvm.TargetMachine) -> bytes:
    """The optimised LLVM, the assembly or the object file."""
    module = _optimized(source, machine)
    for function in module.functions:
        if function.name == source.entry:
            function.name = source.symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    if output == "object":
        return bytes(machine.emit_object(module))
    return str(module if output == "llvm" else machine.emit_assembly(module)).encode()


def _optimized(source: Source, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    header = f'target triple = "{source.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.slp_vectorization = True
    module = llvm.parse_assembly(header + source.finished)
    if "alloca" in source.finished:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, options))
    if source.plain:
        plain = llvm.parse_assembly(header + source.plain)
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(plain, builder)
        module.link_in(plain)
    return module


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    wanted, *fields = json.load(sys.stdin)
    given = Source(*fields)
    sys.stdout.buffer.write(compile_source(given, wanted, target_machine(given.triple)))
