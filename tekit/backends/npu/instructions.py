"""The instruction table, and each row as a tensor intrinsic, declared just as a user would declare one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tekit import te, tir
from tekit.errors import TargetError

if TYPE_CHECKING:
    from tekit.backends.npu.environment import Environment

PREFIX = "npu."


@dataclass(frozen=True, slots=True)
class Instruction:
    """vectors: z = x op y.  immediate: z = x op n.  reversed: z = n op x.  merge: z = z op x, over a reduction."""

    form: Literal["vectors", "immediate", "reversed", "merge", "matrix"]
    operator: Callable[[Any, Any], Any]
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


def _issue(name: str, *operands: Any) -> Any:
    return tir.call_packed(PREFIX + name, *operands)


def declare(env: Environment, name: str, mode: str, **options: Any) -> te.TensorIntrin:
    """The intrinsic for one row of the table."""
    narrow, wide = env.dtype_n, env.dtype_w
    modes = {
        "n": (narrow, narrow, narrow),
        "w": (wide, wide, wide),
        "inc": (narrow, wide, wide),
        "dec": (wide, wide, narrow),
    }
    if name not in INSTRUCTIONS:
        raise TargetError(f"the NPU has no instruction called {name!r}.", f"It has {', '.join(INSTRUCTIONS)}.")
    row = INSTRUCTIONS[name]
    if row.update:
        del modes["dec"]  # a running result is stored at each step, so there is no last moment to narrow it
    if mode not in modes:
        raise TargetError(f"{name} has no mode {mode!r}.", f"Its modes are {', '.join(modes)}.")
    allowed = {"immediate": {"imm_value"}, "reversed": {"imm_value"}, "matrix": {"shape"}}.get(row.form, set())
    if unknown := options.keys() - allowed:
        raise TargetError(f"{name} takes no {' or '.join(sorted(unknown))}.")
    if row.update:
        return _reduction(env, name, *modes[mode][:2], **options)
    return _elementwise(env, name, *modes[mode], **options)


def _in_scratchpads(
    name: str, result: Any, body: Callable[..., Any], free: Any = (), scalars: Any = None
) -> te.TensorIntrin:
    """Rows may be any distance apart, and the elements of one are adjacent, except in the `free` tensors."""
    binds = {}
    for tensor in (*result.op.input_tensors, result):
        strides = [te.var("stride") for _ in tensor.shape[1:]] + [te.var("stride") if tensor in free else 1]
        binds[tensor] = tir.decl_buffer(
            tensor.shape, tensor.dtype, tensor.name, strides=strides, scope="npu", offset_factor=1
        )
    return te.decl_tensor_intrin(result.op, body, name, binds, scalars)


def _elementwise(
    env: Environment, name: str, given: str, working: str, stored: str, imm_value: Any = None
) -> te.TensorIntrin:
    row, size = INSTRUCTIONS[name], env.vector_size
    x, y = te.placeholder((size,), given, "x"), te.placeholder((size,), given, "y")
    number = te.var("imm", working) if imm_value is None else tir.const(imm_value, working)
    if imm_value is not None and "int" in working and int(number) != imm_value:
        raise TargetError(f"{name} works on {working}, which cannot hold {imm_value!r}.")

    def element(lane: Any) -> Any:
        operands = x[lane].astype(working), y[lane].astype(working) if row.form == "vectors" else number
        return row.operator(*operands[:: -1 if row.form == "reversed" else 1]).astype(stored)

    extra = [] if row.form == "vectors" else [number]
    z = te.compute((size,), element, "z")
    return _in_scratchpads(
        name, z, lambda ins, outs: _issue(name, *outs, *ins, *extra), (), extra if imm_value is None else None
    )


def _reduction(env: Environment, name: str, given: str, working: str, shape: Any = None) -> te.TensorIntrin:
    row: Any = INSTRUCTIONS[name]
    if row.form == "merge":
        x, k = te.placeholder((env.vector_size,), given, "x"), te.reduce_axis((0, 1), "k")
        z, free = te.compute(x.shape, lambda lane: row.operator(x[lane].astype(working), axis=k), "z"), []
    else:
        sides = (env.matrix_size,) * 3 if shape is None else shape
        if not (
            isinstance(sides, tuple | list)
            and len(sides) == 3
            and all(side in range(1, env.matrix_size + 1) for side in sides)
        ):
            raise TargetError(
                f"GEMM cannot have the shape {shape!r}.",
                f"Give (rows, depth, columns), each at most {env.matrix_size}.",
            )
        rows, depth, columns = sides
        x, y, k = (
            te.placeholder((rows, depth), given, "x"),
            te.placeholder((depth, columns), given, "y"),
            te.reduce_axis((0, depth), "k"),
        )
        z = te.compute(
            (rows, columns), lambda i, j: row.operator(x[i, k].astype(working) * y[k, j].astype(working), axis=k), "z"
        )
        free = [y]  # the unit holds the weights, and loads them either way round

    def body(ins: Any, outs: Any) -> Any:
        reset = _issue("Memset", *outs, *z.op.body[0].combiner.identity_element)
        return None, reset, _issue(row.update, *outs, *outs[: row.form == "merge"], *ins)

    return _in_scratchpads(name, z, body, free)
