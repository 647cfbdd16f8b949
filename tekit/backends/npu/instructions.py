"""The instruction table, and each row as a tensor intrinsic, declared just as a user would declare one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tekit import te, tir
from tekit.backends.npu.hardware import NpuHardware
from tekit.dsl.buffers import DeclaredBuffer
from tekit.errors import TargetError
from tekit.ir.expr import Expr, Var

PREFIX = "npu."
Buffers = Sequence[DeclaredBuffer]


@dataclass(frozen=True, slots=True)
class Instruction:
    """vectors: z = x op y.  immediate: z = x op n.  reversed: z = n op x.  merge: z = z op x, over a reduction."""

    form: Literal["vectors", "immediate", "reversed", "merge", "matrix"]
    operator: Callable[..., Expr]
    update: str = ""  # the instruction that a merge repeats


INSTRUCTIONS = {
    "VAddV": Instruction("vectors", te.add),
    "VSubV": Instruction("vectors", te.subtract),
    "VMulV": Instruction("vectors", te.multiply),
    "VDivV": Instruction("vectors", te.div),
    "VGTMV": Instruction("vectors", te.max),
    "VAddI": Instruction("immediate", te.add),
    "VSubI": Instruction("immediate", te.subtract),
    "VMulI": Instruction("immediate", te.multiply),
    "VDivI": Instruction("immediate", te.div),
    "VGTMI": Instruction("immediate", te.max),
    "ISubV": Instruction("reversed", te.subtract),
    "VAddMerge": Instruction("merge", te.sum, "VAddV"),
    "VGTMMerge": Instruction("merge", te.max, "VGTMV"),
    "GEMM": Instruction("matrix", te.sum, "GEMM"),
}


def _issue(name: str, *operands: DeclaredBuffer | Expr) -> Expr:
    return tir.call_packed(PREFIX + name, *operands)


def declare(env: NpuHardware, name: str, mode: str, **options: Any) -> te.TensorIntrin:
    """The intrinsic for one row of the table."""
    narrow, wide = env.dtype_n, env.dtype_w
    modes = {  # the types of the inputs, of the arithmetic and of the result
        "n": (narrow, narrow, narrow),
        "w": (wide, wide, wide),
        "inc": (narrow, wide, wide),
        "dec": (wide, wide, narrow),
    }
    if name not in INSTRUCTIONS:
        raise TargetError(f"the NPU has no instruction called {name!r}.", f"It has {', '.join(INSTRUCTIONS)}.")
    row = INSTRUCTIONS[name]
    if row.update:
        del modes["dec"]  # it narrows its result, which a merge would do at every step
    if mode not in modes:
        raise TargetError(f"{name} has no mode {mode!r}.", f"Its modes are {', '.join(modes)}.")
    allowed = {"immediate": {"imm_value"}, "reversed": {"imm_value"}, "matrix": {"shape"}}.get(row.form, set())
    if unknown := options.keys() - allowed:
        raise TargetError(f"{name} takes no {' or '.join(sorted(unknown))}.")
    given, working, stored = modes[mode]
    if row.form == "merge":
        return _merge(env, name, given, working)
    if row.form == "matrix":
        return _matrix_product(env, name, given, working, **options)
    return _elementwise(env, name, given, working, stored, **options)


def _in_scratchpads(
    name: str,
    result: te.Tensor,
    body: Callable[[Buffers, Buffers], object],
    any_strides: Sequence[te.Tensor] = (),
    scalars: Sequence[Var] | None = None,
) -> te.TensorIntrin:
    """Rows may be any distance apart. The elements of a row are adjacent, except in the tensors with `any_strides`."""
    binds = {}
    for tensor in (*result.op.input_tensors, result):
        between_rows = [te.var("stride") for _ in tensor.shape[1:]]
        within_row = te.var("stride") if tensor in any_strides else 1
        binds[tensor] = tir.decl_buffer(
            tensor.shape, tensor.dtype, tensor.name, strides=[*between_rows, within_row], scope="npu", offset_factor=1
        )
    return te.decl_tensor_intrin(result.op, body, name, binds, scalars)


def _elementwise(
    env: NpuHardware, name: str, given: str, working: str, stored: str, imm_value: float | None = None
) -> te.TensorIntrin:
    row = INSTRUCTIONS[name]
    x = te.placeholder((env.vector_size,), given, "x")
    if row.form == "vectors":
        y = te.placeholder(x.shape, given, "y")
        z = te.compute(
            x.shape, lambda lane: row.operator(x[lane].astype(working), y[lane].astype(working)).astype(stored), "z"
        )
        return _in_scratchpads(name, z, lambda ins, outs: _issue(name, *outs, *ins))

    number = _immediate(name, working, imm_value)

    def element(lane: Expr) -> Expr:
        value = x[lane].astype(working)
        result = row.operator(number, value) if row.form == "reversed" else row.operator(value, number)
        return result.astype(stored)

    z = te.compute(x.shape, element, "z")
    scalars = [number] if isinstance(number, Var) else None
    return _in_scratchpads(name, z, lambda ins, outs: _issue(name, *outs, *ins, number), scalars=scalars)


def _immediate(name: str, dtype: str, value: float | None) -> Expr:
    """The number that was asked for, or else a variable that matches whichever the stage uses."""
    if value is None:
        return te.var("imm", dtype)
    number = tir.const(value, dtype)
    if "int" in dtype and int(number) != value:
        raise TargetError(f"{name} works on {dtype}, which cannot hold {value!r}.")
    return number


def _reset(z: te.Tensor, outs: Buffers) -> Expr:
    """Fill the result with the identity of its reduction."""
    return _issue("Memset", *outs, *z.compute_op.combiner.identity_element)


def _merge(env: NpuHardware, name: str, given: str, working: str) -> te.TensorIntrin:
    row = INSTRUCTIONS[name]
    x = te.placeholder((env.vector_size,), given, "x")
    k = te.reduce_axis((0, 1), "k")
    z = te.compute(x.shape, lambda lane: row.operator(x[lane].astype(working), axis=k), "z")
    # The update is `z = z op x`, so the result is its first input too.
    return _in_scratchpads(name, z, lambda ins, outs: (None, _reset(z, outs), _issue(row.update, *outs, *outs, *ins)))


def _matrix_product(
    env: NpuHardware, name: str, given: str, working: str, shape: Sequence[int] | None = None
) -> te.TensorIntrin:
    sides = (env.matrix_size,) * 3 if shape is None else shape
    allowed = range(1, env.matrix_size + 1)
    if not isinstance(sides, tuple | list) or len(sides) != 3 or not all(side in allowed for side in sides):
        raise TargetError(
            f"GEMM cannot have the shape {shape!r}.",
            f"Give (rows, depth, columns), each at most {env.matrix_size}.",
        )
    row = INSTRUCTIONS[name]
    rows, depth, columns = sides
    x = te.placeholder((rows, depth), given, "x")
    y = te.placeholder((depth, columns), given, "y")
    k = te.reduce_axis((0, depth), "k")
    z = te.compute(
        (rows, columns), lambda i, j: row.operator(x[i, k].astype(working) * y[k, j].astype(working), axis=k), "z"
    )
    # The unit holds the weights `y`, and loads them either way round.
    return _in_scratchpads(
        name, z, lambda ins, outs: (None, _reset(z, outs), _issue(row.update, *outs, *ins)), any_strides=[y]
    )
