"""Intrinsics that are one instruction of the CPU.

Such an intrinsic's body is a plain vectorized loop, written from its declaration, so every target can run it.
Where the processor has the instruction, `passes/select_instructions.py` puts that in the place of the arithmetic.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from tekit.dsl.axes import several, var
from tekit.dsl.buffers import DeclaredBuffer, decl_buffer
from tekit.dsl.intrinsics import TensorIntrin, decl_tensor_intrin
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.errors import DefinitionError
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Const, Expr, Load, MachineForm, Var, loop_variable, variable
from tekit.ir.index import TRUE
from tekit.ir.rewrite import loads, substituter
from tekit.ir.stmt import For, Stmt

_UNFIT_TYPES = ("bool", "float16", INDEX)  # those that the CPU keeps in registers as another type


def decl_instruction(
    op: Operation | Tensor,
    llvm: str,
    features: str | Sequence[str] = (),
    name: str = "",
    *,
    accumulates: bool = False,
    packed: bool = False,
) -> TensorIntrin:
    """An intrinsic for `s[C].tensorize` that is the LLVM intrinsic `llvm`, on a processor with these `features`.

    `op` says what it computes: it has one axis, the lanes, and may reduce over one short axis. The instruction gets a
    vector for each of `op`'s inputs in turn, in which the elements that a lane reads stand side by side.
    If it `accumulates`, the running result comes first. If it is `packed`, LLVM types them all as it does the result.
    """
    op = op.op if isinstance(op, Tensor) else op
    name = name or str(llvm).removeprefix("llvm.")
    if not isinstance(llvm, str) or not re.fullmatch(r"llvm(\.\w+)+", llvm, re.ASCII):
        _refuse(name, f"{llvm!r:.60} is not the name of an LLVM intrinsic", 'One is "llvm.x86.avx2.pmadd.wd".')
    if not isinstance(op, ComputeOp) or op.num_outputs > 1 or len(op.axis) != 1 or type(op.shape[0]) is not Const:
        _refuse(name, "its definition must be a te.compute of one result, with a constant number of lanes")
    if any(tensor.dtype in _UNFIT_TYPES for tensor in op.input_tensors + op.outputs):
        _refuse(name, "it may not work on bool or float16")
    if accumulates and op.reduction is None:
        _refuse(name, "it accumulates, but its definition reduces nothing")
    (result,), lanes = op.outputs, int(op.shape[0])
    lane = loop_variable("lane", lanes)
    value = _in_one_lane(op, lane, name)
    running = values.load(result, [lane])
    update = value if op.reduction is None else op.combiner([running], [value])[0]
    form = _form(llvm, several(features), lanes, update if accumulates else value, op, lane, packed)

    def statements(ins: list[DeclaredBuffer], outs: list[DeclaredBuffer]) -> object:
        buffers = dict(zip(op.input_tensors + op.outputs, ins + outs, strict=True))
        on_buffers = substituter({}, lambda load, at: buffers[load.source].vload(at))

        def loop(stored: Expr) -> Stmt:
            return For(lane, op.shape[0], "vectorized", (outs[0].vstore(lane, on_buffers(stored)),))

        if op.reduction is None:
            return loop(update)
        reset = loop(op.combiner.identity_element[0])
        return [reset, loop(update)], reset, loop(update)

    binds = {tensor: _anywhere(tensor) for tensor in op.input_tensors + op.outputs}
    return replace(decl_tensor_intrin(op, statements, name, binds), form=form)


def _refuse(name: str, problem: str, remedy: str = "") -> NoReturn:
    raise DefinitionError(f"cannot declare the instruction `{name}`: {problem}.", remedy)


def _anywhere(tensor: Tensor) -> DeclaredBuffer:
    strides = [var(f"{tensor.name}.stride") for _ in tensor.shape]
    return decl_buffer(tensor.shape, tensor.dtype, tensor.name, strides=strides, offset_factor=1)


def _in_one_lane(op: ComputeOp, lane: Var, name: str) -> Expr:
    """The value of one lane, with its reduction written out."""
    reduce, known = op.reduction, {op.axis[0].var: lane}
    if reduce is None:
        return substituter(known)(op.body[0])
    is_plain = len(reduce.axis) == 1 and reduce.condition is TRUE and not reduce.init
    if not is_plain or type(reduce.extents[0]) is not Const or not 0 < reduce.extents[0].value <= 64:
        _refuse(name, "it may reduce over only one axis, of up to 64 steps, with no `where` and no `init`")
    steps = [index.shift(reduce.starts[0], step) for step in range(int(reduce.extents[0]))]
    total, *rest = [substituter({**known, reduce.axis[0].var: step})(reduce.source[0]) for step in steps]
    for term in rest:
        (total,) = op.combiner([total], [term])
    return total


def _form(
    llvm: str, features: list[str], lanes: int, value: Expr, op: ComputeOp, lane: Var, packed: bool
) -> MachineForm:
    unknowns: dict[Expr, Var] = {load: variable(load.source.name, load.type, "loop") for load in loads([value])}
    formula = substituter({}, lambda load, at: unknowns[load])(value)
    if lane in formula.free:
        _refuse(llvm, "each lane must do the same to its own elements, whatever its number")
    groups = [
        tuple([unknown for load, unknown in unknowns.items() if isinstance(load, Load) and load.source is tensor])
        for tensor in op.outputs + op.input_tensors
    ]
    return MachineForm(llvm, tuple(map(str, features)), lanes, formula, tuple(filter(None, groups)), bool(packed))
