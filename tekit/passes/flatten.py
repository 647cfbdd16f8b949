"""Flattening: give each access one offset into its buffer's memory, in place of an index for each dimension.

before:  B[i, j] = A[j, i]
after:   B.flat[i * 64 + j] = A.flat[j * 32 + i]

A texture keeps its indices, since it is addressed by row and column. So does a buffer of one dimension.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tekit.ir import index, values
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
            case Prefetch(buffer, indices) if buffer.scope not in TEXTURE_SCOPES:
                # The last steps ask for what lies past the end, which is slow where no page is mapped.
                offset = buffer.offset(tuple([flat(at) for at in indices]))
                return replace(stmt, indices=(index.minimum(offset, index.shift(buffer.size, -1)),))
        return with_expressions(stmt, flat)

    return transform(program, rule)


def _offset(buffer: Buffer, indices: Sequence[Expr]) -> tuple[Expr, ...]:
    keeps_indices = buffer.scope in TEXTURE_SCOPES or len(buffer.shape) == 1
    return tuple(indices) if keeps_indices else (buffer.offset(tuple(indices)),)
