"""What the NPU cannot run, and why."""

from __future__ import annotations

from tekit.backends.npu.hardware import NpuHardware
from tekit.backends.npu.instructions import INSTRUCTIONS, PREFIX
from tekit.errors import TargetError
from tekit.ir.expr import Call, Expr, Load, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Buffer, Evaluate, For, If, Intrinsic, Program, Stmt, Store
from tekit.ir.visit import expressions, walk

# For each form of instruction, which of its operands are windows. The others are numbers.
_IS_WINDOW = {
    "fill": (True, False),
    "immediate": (True, True, False),
    "reversed": (True, True, False),
    "vectors": (True, True, True),
    "matrix": (True, True, True),
}


def scratchpad_of(buffer: Buffer) -> str | None:
    return buffer.scope.removeprefix(PREFIX) if buffer.scope.startswith(PREFIX) else None


def runs_on_the_npu(lowered: Program, with_dma: Program, env: NpuHardware) -> None:
    """Once its copies are DMA, the program is only loops, conditions and allocations around instructions."""
    original = set(walk(lowered))
    for stmt in walk(with_dma):
        is_transfer = isinstance(stmt, Evaluate) and stmt not in original
        if not is_transfer:
            _check(stmt, env)


def _check(stmt: Stmt, env: NpuHardware) -> None:
    stage, where = stmt.origin.stage, stmt.origin.location
    if isinstance(stmt, Store):
        raise TargetError(
            f"`{stage}` has arithmetic left untensorized, and the NPU has no scalar unit to run it: `{stmt}`.",
            f"Tensorize it with env.intrin(...), on operands in scratchpads. If this is a tail, pad the axis "
            f"to a multiple of {env.vector_size}.",
            where,
        )
    if isinstance(stmt, Allocate):
        if stmt.buffer.scope != "global" and scratchpad_of(stmt.buffer) not in env.scratchpads:
            scopes = ", ".join(PREFIX + name for name in env.scratchpads)
            raise TargetError(
                f"`{stage}` is in {stmt.buffer.scope} memory, which this NPU lacks.", f"Use {scopes}.", where
            )
    elif isinstance(stmt, Evaluate):
        _check_instruction(stmt, env)
    elif not isinstance(stmt, For | If | Intrinsic) or (isinstance(stmt, For) and stmt.kind == "parallel"):
        raise TargetError(
            f"the NPU cannot run `{str(stmt).splitlines()[0]}` in `{stage}`.",
            "It has one stream of instructions, with no threads: use plain loops, copies and env.intrin(...).",
            where,
        )
    if any(isinstance(node, Load) for node in nodes(expressions(stmt))):
        raise TargetError(
            f"data decides a loop, a branch or an address in `{stage}`, and the NPU's cannot read data.", "", where
        )


def _check_instruction(stmt: Evaluate, env: NpuHardware) -> None:
    """A person's own intrinsic may issue any instruction, so the operands are checked here."""
    call = stmt.value
    form = _form_of(call)
    if form is None:
        raise TargetError(
            f"`{call}` is not one of the NPU's instructions.", "Use env.intrin(...).", stmt.origin.location
        )
    if not _operands_fit(form, call.args, env):
        raise TargetError(
            f"the operands of `{call}` do not fit the NPU.",
            f"Pass the result and then the inputs, as whole buffers of {env.dtype_n} or {env.dtype_w} in scratchpads, "
            f"with at most {env.vector_size} elements in a vector and {env.matrix_size} along a matrix.",
            stmt.origin.location,
        )


def _form_of(call: Expr) -> str | None:
    """The form of the instruction that `call` issues, if it is one. A merge is only a name for other instructions."""
    if not isinstance(call, Call) or not call.name.startswith(PREFIX):
        return None
    name = call.name.removeprefix(PREFIX)
    if name == "Memset":
        return "fill"
    if name not in INSTRUCTIONS or INSTRUCTIONS[name].form == "merge":
        return None
    return INSTRUCTIONS[name].form


def _operands_fit(form: str, operands: tuple[Expr, ...], env: NpuHardware) -> bool:
    windows = [operand for operand in operands if isinstance(operand, Window)]
    if tuple(isinstance(operand, Window) for operand in operands) != _IS_WINDOW[form]:
        return False
    for each in windows:
        if not scratchpad_of(each.source) or not each.shape or each.source.dtype not in (env.dtype_n, env.dtype_w):
            return False
    shapes = [[extent.hi for extent in each.shape] for each in windows]
    if form == "fill":
        return True
    if form == "matrix":
        z, x, y = shapes
        is_product = len(x) == len(y) == 2 and x[1] == y[0] and z == [x[0], y[1]]
        return is_product and max(x + y) <= env.matrix_size
    result = shapes[0]
    return len(result) == 1 and result[0] <= env.vector_size and all(shape == result for shape in shapes)
