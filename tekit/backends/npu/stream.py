"""The micro-ops of a program: as a listing with loops, and as the flat stream that one call issues."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.backends.npu.checks import scratchpad_of
from tekit.backends.npu.instructions import PREFIX
from tekit.errors import LimitError, RunError
from tekit.ir import index
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate, operate
from tekit.ir.expr import Call, Checked, Expr, Var, Window
from tekit.ir.stmt import Body, Buffer, Evaluate, For, If, Intrinsic
from tekit.runtime.sizes import Sizes

MAX_MICRO_OPS = 2_000_000

Column = NDArray[Any]  # an entry for each time that a statement is reached
Counters = dict[Var, Column]
# A window as the machine gets it: its first element's offset, its shape and its strides.
WindowOperand = tuple[int, tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True, slots=True, eq=False)
class StaticInstruction:
    """One instruction of the listing, which its loops issue many times."""

    name: str
    buffers: tuple[Buffer, ...]  # of its windows: the result's, then the inputs'
    stage: str


# One issue of an instruction, with its operands: a `WindowOperand` for each buffer, and then any numbers.
MicroOp = tuple[StaticInstruction, tuple[Any, ...]]


def shape_of_result(operands: Sequence[WindowOperand]) -> tuple[int, ...]:
    _, shape, _ = operands[0]
    return shape


def listing(body: Body, addresses: Mapping[Buffer, range], depth: int = 0) -> list[str]:
    """Assembly-like lines. An operand is `memory[byte address]`, then its type, shape and strides in elements."""
    indent = "  " * depth
    lines = []
    for stmt in body:
        match stmt:
            case For(var, extent, _, inner):
                lines.append(f"{indent}LOOP {var.name}, {extent}")
                lines += listing(inner, addresses, depth + 1)
                lines.append(f"{indent}END")
            case If(condition, then, otherwise):
                lines.append(f"{indent}IF {condition}")
                lines += listing(then, addresses, depth + 1)
                if otherwise:
                    lines.append(f"{indent}ELSE")
                    lines += listing(otherwise, addresses, depth + 1)
                lines.append(f"{indent}END")
            case Intrinsic(_, inner):
                lines += listing(inner, addresses, depth)
            case Evaluate(Call(name, args)):
                operands = ", ".join(_spell(arg, addresses) for arg in args)
                lines.append(f"{indent}{name.removeprefix(PREFIX):<7}{operands}")
    return lines


def _spell(operand: Expr, addresses: Mapping[Buffer, range]) -> str:
    if not isinstance(operand, Window):
        return f"#{operand}"
    buffer = operand.source
    start = addresses[buffer].start if buffer in addresses else 0
    address = index.shift(index.scale(operand.offset, size_of(buffer.dtype)), start)
    memory = scratchpad_of(buffer) if buffer in addresses else buffer.name
    shape = "x".join(map(str, operand.shape))
    strides = "x".join(map(str, operand.strides))
    text = f"{memory}[{address}] {buffer.dtype}x{shape}"
    return text if strides == "1" else f"{text} by {strides}"


class _Issuer:
    """Runs every loop at once: each counter is a column, with a row for each time that a statement is reached."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.micro_ops: list[MicroOp] = []
        self.positions: list[list[Column]] = []  # for each instruction, sort keys that put its rows in program order

    def column(self, expr: Expr, counters: Counters, rows: int) -> Column:
        return np.broadcast_to(evaluate(expr, {**self.sizes, **counters}, _operate_or_raise), rows)

    def visit(self, body: Body, counters: Counters, position: list[Column]) -> None:
        rows = len(position[0])
        if not rows:
            return
        for number, stmt in enumerate(body):
            here = [*position, np.full(rows, number)]
            match stmt:
                case For(var, extent, _, inner):
                    counts = np.maximum(self.column(extent, counters, rows), 0)
                    self.check(int(counts.sum()))
                    parents = np.repeat(np.arange(rows), counts)
                    first_rows = np.cumsum(counts) - counts
                    steps = np.arange(len(parents)) - first_rows[parents]
                    self.descend(inner, counters, here, parents, {var: steps})
                case If(condition, then, otherwise):
                    taken = self.column(condition, counters, rows)
                    self.descend(then, counters, here, taken, {})
                    self.descend(otherwise, counters, here, ~taken, {})
                case Intrinsic(_, inner):
                    self.visit(inner, counters, here)
                case Evaluate(Call(name, args)):
                    self.check(len(self.micro_ops) + rows)
                    buffers = tuple(arg.source for arg in args if isinstance(arg, Window))
                    site = StaticInstruction(name.removeprefix(PREFIX), buffers, stmt.origin.stage)
                    operands = zip(*[self.operand(arg, counters, rows) for arg in args], strict=True)
                    self.micro_ops += [(site, each) for each in operands]
                    self.positions.append(here)

    def descend(self, body: Body, counters: Counters, position: list[Column], rows: Column, new: Counters) -> None:
        """Visit `body` with only these `rows`, or with them repeated, and with any `new` counter."""
        inside = {var: column[rows] for var, column in counters.items()} | new
        self.visit(body, inside, [*[column[rows] for column in position], *new.values()])

    def operand(self, arg: Expr, counters: Counters, rows: int) -> Iterable[object]:
        def table(exprs: tuple[Expr, ...]) -> Iterable[tuple[int, ...]]:
            return zip(*[self.column(expr, counters, rows).tolist() for expr in exprs], strict=True)

        if not isinstance(arg, Window):
            return self.column(arg, counters, rows)
        return zip(self.column(arg.offset, counters, rows).tolist(), table(arg.shape), table(arg.strides), strict=True)

    @staticmethod
    def check(count: int) -> None:
        if count > MAX_MICRO_OPS:
            raise LimitError(
                f"this would issue more than {MAX_MICRO_OPS:,} micro-ops, the simulator's limit.",
                "Use smaller tensors.",
            )


def _operate_or_raise(node: Expr, operands: Sequence[Column]) -> object:
    if isinstance(node, Checked) and not np.all(operands[1]):
        value, safe = np.broadcast_arrays(*operands)
        raise RunError(*node.fault.explain(value[~safe][0]))
    return operate(node, operands)


def issue(body: Body, sizes: Sizes) -> list[MicroOp]:
    """Every micro-op of one call, in program order. No data has a say in it."""
    issuer = _Issuer(sizes)
    issuer.visit(body, {}, [np.zeros(1, int)])
    keys = np.zeros((max(map(len, issuer.positions), default=1), len(issuer.micro_ops)), np.int32)
    first = 0
    for position in issuer.positions:
        keys[: len(position), first : first + len(position[0])] = position
        first += len(position[0])
    ordered = [issuer.micro_ops[at] for at in np.lexsort(keys[::-1]).tolist()]
    return [(site, operands) for site, operands in ordered if 0 not in shape_of_result(operands)]
