"""Flattening: give each access one offset into its buffer's memory, in place of an index for each dimension.

before:  B[i, j] = A[j, i]
after:   B.flat[i * 64 + j] = A.flat[j * 32 + i]

A texture keeps its indices, since it is addressed by row and column. So does a buffer of one dimension.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tekit.ir import values
from tekit.ir.expr import Expr
from tekit.ir.rewrite import substituter
from tekit.ir.stmt import TEXTURE_SCOPES, Buffer, Prefetch, Program, Stmt, Store
from tekit.ir.visit import transform, with_expressions


def flatten(program: Program) -> Program:
    flat = substituter({}, lambda load, indices: values.load(load.source, _offset(load.source, indices)))

    def rule(stmt: Stmt) -> Stmt:
        match stmt:
            case Store(buffer, indices, value):
                return Store(buffer, _offset(buffer, [flat(at) for at in indices]), flat(value), origin=stmt.origin)
            case Prefetch(buffer, indices):
                return replace(stmt, indices=_offset(buffer, [flat(at) for at in indices]))
        return with_expressions(stmt, flat)

    return transform(program, rule)


def _offset(buffer: Buffer, indices: Sequence[Expr]) -> tuple[Expr, ...]:
    keeps_indices = buffer.scope in TEXTURE_SCOPES or len(buffer.shape) == 1
    return tuple(indices) if keeps_indices else (buffer.offset(tuple(indices)),)
