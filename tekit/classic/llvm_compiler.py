"""Someone else's LLVM becomes an object file, in a process of its own: LLVM meets many faults by ending the process.

This file runs alone, so it imports nothing of tekit's. It reads LLVM text or bitcode, and writes JSON.
"""

from __future__ import annotations

import base64
import json
import re
import sys
from collections.abc import Iterable

from llvmlite import binding as llvm


def link(code: bytes, names: Iterable[str]) -> tuple[llvm.ResourceTracker, llvm.LLJIT]:
    """Load an object file apart from all other code. The first result gives addresses for as long as both live."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    jit = llvm.create_lljit_compiler(suppress_errors=False)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    return builder.link(jit, "imported"), jit


def _parsed(source: bytes) -> llvm.ModuleRef:
    module = llvm.parse_bitcode(source) if source.startswith(b"BC\xc0\xde") else llvm.parse_assembly(source.decode())
    module.verify()
    # Without -O, clang forbids optimising what it writes.
    text = re.sub(r"(?m)^attributes #\d+ = .*", lambda line: _optimizable(line[0]), str(module))
    return llvm.parse_assembly(text)


def _optimizable(attributes: str) -> str:
    return attributes.replace(" noinline", "").replace(" optnone", ' "was-unoptimized"')


def _check_runs_here(module: llvm.ModuleRef) -> None:
    here = llvm.get_process_triple()
    made_for = module.triple if module.triple.partition("-")[0] not in ("", "unknown") else here
    if llvm.Target.from_triple(made_for).name != llvm.Target.from_triple(here).name:
        sys.exit(f"it was made for {made_for}, and this machine is {here}")
    features = llvm.get_host_cpu_features()
    wanted = {name for line in re.findall(r'"target-features"="(.*?)"', str(module)) for name in line.split(",")}
    if lacking := sorted(name for name in wanted if name.startswith("+") and not features.get(name[1:], True)):
        sys.exit(f"it may use {', '.join(lacking)}, which this processor lacks")
    if any(variable.name == "llvm.global_ctors" for variable in module.global_variables):
        sys.exit("it has global constructors, which nothing would run")


def _signature(function: llvm.ValueRef) -> list[str]:
    """The result's type, and then each parameter's."""
    type = function.global_value_type
    by_value = any(b"byval" in each for parameter in function.arguments for each in parameter.attributes)
    return [*map(str, type.elements), *(["..."] if type.is_function_vararg else []), *(["struct"] if by_value else [])]


def compile_source(source: bytes) -> dict[str, object]:
    """The object file, and the signature of each function that it exports."""
    llvm.initialize_all_targets()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    module = _parsed(source)
    _check_runs_here(module)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=3, reloc="pic", jit=True
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    exported = [each for each in module.functions if not each.is_declaration and each.linkage == llvm.Linkage.external]
    signatures = {function.name: _signature(function) for function in exported}
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    code = machine.emit_object(module)
    link(code, signatures)  # so that it is here, if anywhere, that loading fails
    return {"code": base64.b64encode(code).decode(), "signatures": signatures}


if __name__ == "__main__":
    try:
        json.dump(compile_source(sys.stdin.buffer.read()), sys.stdout)
    except (RuntimeError, UnicodeError) as error:
        sys.exit(str(error))
