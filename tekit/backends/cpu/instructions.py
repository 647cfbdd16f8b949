"""Call an instruction that was declared with `te.decl_instruction`."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from functools import lru_cache

from tekit.backends.cpu.arithmetic import IN_REGISTER
from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.ssa import BITS, Builder, Value, type_of
from tekit.dsl import dot_products
from tekit.errors import TargetError
from tekit.ir.expr import MachineForm

_COMPILE = """
import sys
from llvmlite import binding
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
triple, name, features = sys.argv[1:]
module = binding.parse_assembly(sys.stdin.read())
module.verify()
print(binding.Target.from_triple(triple).create_target_machine(name, features).emit_assembly(module))
"""


def reinterpreted(code: Builder, value: Value, kind: str) -> Value:
    """The same bits, as lanes of another type."""
    lanes = value.lanes * BITS[value.kind] // BITS[kind]
    return value if value.kind == kind else code.pure(f"bitcast {value} to {type_of(kind, lanes)}", kind, lanes)


def repeated(code: Builder, group: Value, lanes: int) -> Value:
    """A few values, side by side, in every lane. As one word, they are a single broadcast."""
    if (word := f"i{group.lanes * BITS[group.kind]}") in BITS and group.lanes > 1:
        return reinterpreted(code, code.spread(reinterpreted(code, group, word), lanes), group.kind)
    return code.gather([code.lane(group, number) for number in range(group.lanes)] * lanes)


def call(code: Builder, form: MachineForm, operands: Sequence[Value]) -> Value:
    kind = IN_REGISTER[form.formula.type]
    if form.is_packed:
        operands = [reinterpreted(code, operand, kind) for operand in operands]
    result = type_of(kind, form.lanes)
    if not dot_products.is_shipped(form):
        _try_apart(form.name, result, tuple([operand.type for operand in operands]), code.machine)
    return code.pure(code.call(form.name, result, *operands), kind, form.lanes)


@lru_cache(maxsize=64)
def _try_apart(name: str, result: str, types: tuple[str, ...], machine: Machine) -> None:
    """LLVM ends its process if it cannot select an instruction, so a new one is first compiled in another."""
    operands = ", ".join(f"{type} %operand{number}" for number, type in enumerate(types))
    declaration = f"declare {result} @{name}({', '.join(types)})"
    body = f"%result = call {result} @{name}({operands})\nret {result} %result"
    text = f"{declaration}\ndefine {result} @trial({operands}) {{\n{body}\n}}"
    features = ",".join(f"+{feature}" for feature in sorted(machine.features))
    command = [sys.executable, "-c", _COMPILE, machine.triple, machine.name, features]
    trial = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if trial.returncode or name in trial.stdout:  # LLVM takes a name that it does not know for a library's function
        lines = [line for line in trial.stderr.splitlines() if "ERROR" in line or "Error" in line]
        raise TargetError(
            f"LLVM cannot compile `{declaration}` for this processor: {lines[-1] if lines else 'it has no such name'}.",
            "Check the name, the features, and the operands' order and types, against LLVM's list of intrinsics.",
        )
