"""The micro-ops of a program: as a listing with loops, and as the flat stream that one call issues."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tekit.backends.npu.compiler import scratchpad_of
from tekit.backends.npu.instructions import PREFIX
from tekit.backends.sizes import Sizes
from tekit.errors import LimitError, RunError
from tekit.ir import index
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate, operate
from tekit.ir.expr import Call, Checked, Expr, Var, Window
from tekit.ir.stmt import Body, Buffer, Evaluate, For, If, Intrinsic

MAX_MICRO_OPS = 2_000_000

# An operand as the machine gets it: a number, or the first element's offset, the shape and the strides of a window.
View = tuple[int, tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """One instruction of the listing, which its loops issue many times."""

    name: str
    buffers: tuple[Buffer, ...]  # of its windows: the result's, then the inputs'
    stage: str


MicroOp = tuple[Site, tuple[Any, ...]]


def listing(body: Body, addresses: Mapping[Buffer, range], depth: int = 0) -> Iterator[str]:
    """Assembly-like lines. An operand is `memory[byte address]`, then its type, shape and strides in elements."""
    pad = "  " * depth
    for stmt in body:
        match stmt:
            case For(var, extent, _, inner):
                yield from (f"{pad}LOOP {var.name}, {extent}", *listing(inner, addresses, depth + 1), f"{pad}END")
            case If(condition, then, otherwise):
                yield from (f"{pad}IF {condition}", *listing(then, addresses, depth + 1))
                yield from (f"{pad}ELSE", *listing(otherwise, addresses, depth + 1)) if otherwise else ()
                yield f"{pad}END"
            case Intrinsic(_, inner):
                yield from listing(inner, addresses, depth)
            case Evaluate(Call(name, args)):
                yield f"{pad}{name.removeprefix(PREFIX):<7}{', '.join(_spell(arg, addresses) for arg in args)}"


def _spell(operand: Expr, addresses: Mapping[Buffer, range]) -> str:
    if not isinstance(operand, Window):
        return f"#{operand}"
    buffer = operand.source
    start = addresses[buffer].start if buffer in addresses else 0
    address = index.shift(index.scale(operand.offset, size_of(buffer.dtype)), start)
    memory = scratchpad_of(buffer) if buffer in addresses else buffer.name
    shape, strides = ("x".join(map(str, sides)) for sides in (operand.shape, operand.strides))
    return f"{memory}[{address}] {buffer.dtype}x{shape}" + ("" if strides == "1" else f" by {strides}")


class _Issuer:
    """Runs every loop at once: each counter is a column, with a row for each time that a statement is reached."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.micro_ops: list[MicroOp] = []
        self.positions: list[list[Any]] = []  # for each site, columns that sort its rows into program order

    def column(self, expr: Expr, counters: Mapping[Var, Any], rows: int) -> Any:
        return np.broadcast_to(evaluate(expr, {**self.sizes, **counters}, _strictly), rows)

    def visit(self, body: Body, counters: dict[Var, Any], position: list[Any]) -> None:
        rows = len(position[0])
        for number, stmt in enumerate(body if rows else ()):
            here = [*position, np.full(rows, number)]
            match stmt:
                case For(var, extent, _, inner):
                    counts = np.maximum(self.column(extent, counters, rows), 0)
                    self.check(int(counts.sum()))
                    parents = np.repeat(np.arange(rows), counts)
                    steps = np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]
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
                    site = Site(name.removeprefix(PREFIX), buffers, stmt.origin.stage)
                    operands = zip(*[self.operand(arg, counters, rows) for arg in args], strict=True)
                    self.micro_ops += [(site, each) for each in operands]
                    self.positions.append(here)

    def descend(
        self, body: Body, counters: dict[Var, Any], position: list[Any], rows: Any, new: dict[Var, Any]
    ) -> None:
        inside = {var: column[rows] for var, column in counters.items()} | new
        self.visit(body, inside, [*[column[rows] for column in position], *new.values()])

    def operand(self, arg: Expr, counters: Mapping[Var, Any], rows: int) -> Any:
        def table(exprs: tuple[Expr, ...]) -> Any:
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


def _strictly(node: Expr, operands: Any) -> Any:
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
    return [(site, operands) for site, operands in ordered if math.prod(operands[0][1]) > 0]
