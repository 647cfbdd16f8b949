"""LLVM text becomes machine code, through llvmlite's public calls.

This file also runs alone, as the process that compiles a large program, so it imports nothing of tekit's.
"""

from __future__ import annotations

import json
import re
import signal
import sys
from typing import Literal, NamedTuple

from llvmlite import binding as llvm

Output = Literal["llvm", "asm", "object"]
_MASKED_LOAD = re.compile(r"^\s*%([\w.]+) = ((?:tail )?call [^@\n]*<(\d+) x (\w+)> @llvm\.masked\.load\..*)$", re.M)


class LlvmSource(NamedTuple):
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


def compile_source(source: LlvmSource, output: Output, machine: llvm.TargetMachine) -> bytes:
    """The optimised LLVM, the assembly or the object file."""
    module = _optimized(source, machine)
    for function in module.functions:
        if function.name == source.entry:
            function.name = source.symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    if output == "object":
        return bytes(machine.emit_object(module))
    if output == "llvm":
        return str(module).encode()
    machine.set_asm_verbosity(True)  # its comments tell a spill from a read of an array on the stack
    return str(machine.emit_assembly(module)).encode()


def _optimized(source: LlvmSource, machine: llvm.TargetMachine) -> llvm.ModuleRef:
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
    if "+avx512f" in source.finished and any(".masked.load" in function.name for function in module.functions):
        return llvm.parse_assembly(_MASKED_LOAD.sub(_fenced, str(module)))
    return module


def _fenced(match: re.Match[str]) -> str:
    """A masked load whose value passes through a fence, so that it stays an instruction of its own.

    With AVX-512, LLVM 22 folds such a load into the masked arithmetic that uses it. It may then unfold it again, to
    save a register, as a plain load that reads past the array's end. LLVM's own vectoriser makes these loads too.
    """
    name, load, lanes, element = match[1], match[2], int(match[3]), match[4]
    type = f"<{lanes} x {element}>"
    steps = [load]
    if not element.startswith("i"):
        steps.append(f"call {type} @llvm.arithmetic.fence({type} VALUE)")
    elif (bits := lanes * int(element[1:])) % 32 == 0:
        steps += _as_floats(type, bits // 32)
    else:
        words = f"<{lanes} x i32>"
        steps += [f"zext {type} VALUE to {words}", *_as_floats(words, lanes), f"trunc {words} VALUE to {type}"]
    results = [f"%fenced.{name}.{number}" for number in range(len(steps) - 1)] + [f"%{name}"]
    lines = [f"{results[0]} = {load}"]
    for operand, step, result in zip(results, steps[1:], results[1:], strict=False):
        lines.append(f"{result} = {step.replace('VALUE', operand)}")
    return "\n".join(lines)


def _as_floats(type: str, count: int) -> list[str]:
    """A fence takes only floats, so integers pass through it as their bits."""
    floats = f"<{count} x float>"
    return [
        f"bitcast {type} VALUE to {floats}",
        f"call {floats} @llvm.arithmetic.fence({floats} VALUE)",
        f"bitcast {floats} VALUE to {type}",
    ]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    wanted, *fields = json.load(sys.stdin)
    given = LlvmSource(*fields)
    sys.stdout.buffer.write(compile_source(given, wanted, target_machine(given.triple)))
