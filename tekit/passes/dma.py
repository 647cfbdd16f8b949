"""Hand each loop that only copies or fills a region to the NPU's DMA engine, which runs beside its arithmetic.

before:  for ax0 in range(64):  A.npu.buffer0[ax0] = A[ax0]
after:   npu.DMA(window(A.npu.buffer0.flat[0:], [64], strides=[1]), window(A.flat[0:], [64], strides=[1]))
"""

from __future__ import annotations

from dataclasses import replace

from tekit.dsl.buffers import call_packed, window
from tekit.ir.expr import Expr, Window
from tekit.ir.stmt import Body, Evaluate, For, If, Program, Stmt, Store
from tekit.ir.visit import children, guarded, map_bodies
from tekit.lowering.operands import Indices, OperandWindow
from tekit.passes.copy_intrinsics import Copy, find_copy


def copies_to_dma(program: Program) -> Program:
    return replace(program, body=_with_transfers(program.body))


def _with_transfers(body: Body) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For | If | Store) and (copy := _dma_for(stmt)):
            result += guarded(copy.condition, (Evaluate(_transfer(copy), origin=stmt.origin),), stmt.origin)
        else:
            result.append(map_bodies(stmt, _with_transfers))
    return tuple(result)


def _dma_for(stmt: Stmt) -> Copy | None:
    copy = find_copy((stmt,))
    if isinstance(copy, str) or (isinstance(stmt, For) and stmt.kind == "parallel"):
        return None
    source, target = copy.source, copy.target
    parts = [*target.start, *copy.shape, *copy.before, *copy.after, copy.condition]
    if source:
        converts = source.buffer.dtype != target.buffer.dtype
        may_overlap = source.buffer is target.buffer and bool(children(stmt))
        if converts or may_overlap:
            return None
        parts += source.start
    return None if any(part.reads for part in parts) else copy


def _transfer(copy: Copy) -> Expr:
    def view(operand: OperandWindow, shape: Indices, access: str) -> Window:
        return window(operand.buffer, operand.offset, shape, operand.strides, access)

    target = view(copy.target, copy.shape, "w")
    if copy.source is None:
        return call_packed("npu.Memset", target, copy.pad_value)
    padding = [] if copy.pad_value is None else [copy.pad_value, *copy.before]
    return call_packed("npu.DMA", target, view(copy.source, copy.source_shape, "r"), *padding)
