"""Reshape a loop nest for this processor before any code is written.

for j in vectorized(20):        B[0:8] = A[0:8]
    B[j] = A[j]                 B[8:16] = A[8:16]
                                B[16:20] = A[16:20]
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.steps import in_runs, lanes_for, map_accesses, part_of, weight
from tekit.backends.cpu.tiles import fit_tiles
from tekit.backends.cpu.versions import version
from tekit.ir import index, values
from tekit.ir.expr import Const
from tekit.ir.stmt import Body, For, If, LoopKind, Program, Stmt, Store, While
from tekit.ir.visit import children, transform
from tekit.lowering.unroll import EXPANDED, expand
from tekit.passes.multiply_add import fuse_multiply_adds

_MOST_VECTORS_IN_A_ROW = 16  # a longer vectorized loop stays a loop
_SHORT_LOOP, _SHORT_BODY = 16, 32  # the most steps, and vector stores in all, of a loop that is unrolled unasked
_WORTH_OPTIMIZING = 512  # scalar stores that run
_MOST_OPTIMIZED = 20_000  # instructions, past which the optimiser's time grows faster than they do


def prepare(body: Body, machine: Machine) -> Body:
    """`body` with no unrolled loop left, no vectorized loop wider than a register, and flat offsets for indices."""
    body = fuse_multiply_adds(Program("", (), body)).body
    body = transform(body, lambda stmt: _bare(stmt) or _unroll_if_short(stmt, machine))
    body = transform(fit_tiles(body, machine), lambda stmt: _strip_mine(stmt, machine))
    body = map_accesses(version(body), lambda buffer, indices: (buffer.offset(indices),))
    return transform(expand(body), _trim_lanes)


def _bare(stmt: Stmt) -> Stmt | None:
    """A store without its place in the whole tensor, which only the views need and every pass would rewrite."""
    return Store(stmt.buffer, stmt.indices, stmt.value, origin=stmt.origin) if isinstance(stmt, Store) else None


def is_vector(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind == "vectorized"


def _strip_mine(stmt: Stmt, machine: Machine) -> Body | None:
    if not (isinstance(stmt, For) and stmt.kind == "vectorized"):
        return None
    extent, lanes = max(int(stmt.extent), 0), lanes_for(stmt, machine)
    if 1 < extent <= lanes:
        return None
    outer: LoopKind = "unrolled" if extent // lanes <= _MOST_VECTORS_IN_A_ROW else "serial"
    return in_runs(stmt, lanes, outer, partial(part_of, stmt))


def _trim_lanes(stmt: Stmt) -> Body | None:
    """A vector whose last lanes never work is a shorter vector, which needs no mask."""
    match stmt:
        case For(var, Const(extent), "vectorized", (If(condition, _, ()),)):
            for part in values.conjuncts(condition):
                slack = index.slack_of(part)
                if slack is not None:
                    terms, room = index.terms_of(slack)
                    if terms.keys() == {var} and terms[var] < 0 and (count := room // -terms[var] + 1) < extent:
                        return part_of(stmt, index.ZERO, count)
    return None


def _unroll_if_short(stmt: Stmt, machine: Machine) -> Stmt | None:
    """Only constant indices let a small buffer live in registers, so short loops around vectors are written out."""
    if not (isinstance(stmt, For) and stmt.kind == "serial" and type(stmt.extent) is Const):
        return None
    short = stmt.extent.value <= _SHORT_LOOP and stmt.extent.value * _vector_stores(stmt.body, machine) <= _SHORT_BODY
    return replace(stmt, kind="unrolled") if short else None


def _vector_stores(body: Body, machine: Machine) -> float:
    """How many `body` is written out to: infinitely many if it has a scalar store or a true loop."""
    total = 0.0
    for stmt in body:
        if isinstance(stmt, For) and stmt.kind == "vectorized":
            total += -(-int(stmt.extent) // lanes_for(stmt, machine)) * len(stmt.body)
        elif isinstance(stmt, For) and stmt.kind in EXPANDED:
            total += int(stmt.extent) * _vector_stores(stmt.body, machine)
        else:
            total += float("inf") if isinstance(stmt, For | While | Store) else _vector_stores(children(stmt), machine)
    return total


def wants_optimizer(body: Body, is_task: bool) -> bool:
    """Whether a function does enough of its work one scalar at a time to repay LLVM's slow passes."""
    stores = {True: 0.0, False: 0.0}

    def count(body: Body, runs: float, in_vector: bool) -> bool:
        for stmt in body:
            if isinstance(stmt, Store):
                stores[in_vector] += runs
            elif isinstance(stmt, For) and stmt.kind == "parallel" and not is_task:
                return False
            steps = stmt.extent.hi if isinstance(stmt, For) else float("inf") if isinstance(stmt, While) else 1
            vector = is_vector(stmt)
            if not count(children(stmt), runs * (1 if vector else min(steps, 1024)), in_vector or vector):
                return False
        return True

    is_hot = count(body, 1, False) and stores[False] >= max(_WORTH_OPTIMIZING, stores[True] / 8)
    return is_hot and weight(body) <= _MOST_OPTIMIZED
