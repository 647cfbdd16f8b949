"""Outlining: make each loop nest a function of its own, so that compile time grows only as fast as the program does.

before:  for i in range(64):  P[i] = A[i] + 1
after:   with function('P'):
             for i in range(64):  P[i] = A[i] + 1
"""

from __future__ import annotations

from dataclasses import replace

from tekit.ir.stmt import Allocate, Let, Program, Stmt, Subroutine


def outline(program: Program) -> Program:
    return replace(program, body=tuple(map(_outlined, program.body)))


def _outlined(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Allocate | Let | Subroutine):
        return stmt
    return Subroutine(stmt.origin.stage or "nest", (stmt,), origin=stmt.origin)
