"""Constant folding for whole stages: those that read only constants become a program that `build` runs once.

before:  U = transform(W);  Y = conv(X, U)
after:   once: U = transform(W)        each call: Y = conv(X, U)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from tekit.ir.expr import Call, Var
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, Let, Program, Stmt
from tekit.ir.visit import accessed, all_nodes, walk


def split_constants(program: Program, constants: Collection[Buffer]) -> tuple[Program, Program]:
    """`(setup, main)`. Setup takes the constants and what it makes; main its own arguments and those it uses."""
    arguments = tuple(param for param in program.params if isinstance(param, Var) or param not in constants)
    units = _units(program.body)
    uses = [accessed(unit) for unit in units]
    writers = Counter(buffer for _, written in uses for buffer in written)
    fixed = set(constants)
    early: list[Stmt] = []
    late: list[Stmt] = []
    for unit, (read, written) in zip(units, uses, strict=True):
        own = {stmt.buffer for stmt in walk(unit) if isinstance(stmt, Allocate)}
        settled = all(buffer in fixed or buffer in own for buffer in read) and _same_on_every_call(unit)
        if settled and all(buffer in own and writers[buffer] == 1 for buffer in written):
            fixed |= own
            early += unit
        else:
            late += unit
    needed = accessed(late)[0]
    made = tuple(stmt.buffer for stmt in early if isinstance(stmt, Allocate) and stmt.buffer in needed)
    setup = tuple(stmt for stmt in early if not (isinstance(stmt, Allocate) and stmt.buffer in needed))
    kept = tuple(buffer for buffer in constants if buffer in needed)
    return (
        Program(f"{program.name}.setup", (*constants, *made), setup),
        replace(program, params=arguments + kept + made, body=tuple(late)),
    )


def _units(body: Body) -> list[list[Stmt]]:
    """The top statements in runs: allocations, with all that follows until each has been written for the last time."""
    last_write = {buffer: at for at, stmt in enumerate(body) for buffer in accessed([stmt])[1]}
    units: list[list[Stmt]] = []
    end = -1
    for at, stmt in enumerate(body):
        if at > end:
            units.append([])
        units[-1].append(stmt)
        if isinstance(stmt, Allocate | Let):
            end = max(end, last_write.get(stmt.buffer, at) if isinstance(stmt, Allocate) else len(body))
    return units


def _same_on_every_call(body: list[Stmt]) -> bool:
    """No symbolic size, scalar argument or outside function has a say."""
    shapes = [size for stmt in walk(body) if isinstance(stmt, Allocate) for size in stmt.buffer.shape]
    used = all_nodes(body) + nodes(shapes)
    return not any(isinstance(node, Call) or (isinstance(node, Var) and node.role == "size") for node in used)
