"""Other declarations of an intrinsic, to try in its place. Only their compute bodies and buffers mean anything."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tekit.dsl.axes import Array, IterVar, Range
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.compute import placeholder
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.legality import listed
from tekit.dsl.tensor import ComputeOp
from tekit.ir import index, values
from tekit.ir.expr import Expr, Var, variable
from tekit.ir.index import ZERO
from tekit.ir.rewrite import loads, rebuild, substitute, substituter
from tekit.lowering.tensorize.record import Match, OperandMatch, Pair


def of(failed: Match) -> Iterator[tuple[str, TensorIntrin]]:
    """Each change that addresses a failure, in words and made."""
    intrinsic = failed.intrinsic
    for operand in [each for each in failed.misread if not each.is_output and len(each.accesses) == 1]:
        yield from _indexed_as_the_stage_does(failed, operand)
    if rigid := failed.failing("strides") + list(failed.misread):
        text = f"Declare {_names(rigid)} with tir.decl_buffer(..., strides=[te.var(), ...]), and use those in the body"
        yield text, _with_buffers(intrinsic, rigid, lambda each: replace(each, strides=_unknown(each.shape)))
    if unaligned := failed.failing("offset"):
        text = f"If its body allows, declare {_names(unaligned)} with offset_factor=1"
        yield text, _with_buffers(intrinsic, unaligned, lambda each: replace(each, offset_factor=1))
    if any(each.name == "update" for each in failed.failures):
        yield "Return (body, reset, update) from the intrinsic's function", replace(intrinsic, reduce_update=())


def _names(operands: Sequence[OperandMatch]) -> str:
    return listed([operand.declared for operand in operands])


def _unknown(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple([variable("stride") for _ in shape])


def _with_buffers(
    intrinsic: TensorIntrin, operands: Sequence[OperandMatch], change: Callable[[DeclaredBuffer], DeclaredBuffer]
) -> TensorIntrin:
    chosen = [operand.declared for operand in operands]
    return replace(intrinsic, buffers=Array(change(each) if each in chosen else each for each in intrinsic.buffers))


def _indexed_as_the_stage_does(failed: Match, operand: OperandMatch) -> Iterator[tuple[str, TensorIntrin]]:
    intrinsic, op, old = failed.intrinsic, failed.intrinsic.op, operand.declared
    axes = {(axis.name, axis.is_reduction): axis.var for axis in op.axis + op.reduce_axis}
    own: dict[Var, Expr] = {pair.lane: axes[pair.axis, pair.is_reduction] for pair in failed.pairs}
    moving = [at for at in operand.accesses[0].element if not at.free.isdisjoint(own)]
    in_tile = [index.sub(at, substitute(at, dict.fromkeys(own, ZERO))) for at in moving]
    if not all(at.free <= own.keys() and at.lo >= 0 and at.hi < 1 << 31 for at in in_tile):
        return
    tensor = intrinsic.tensors[intrinsic.buffers.index(old)]
    shaped = placeholder([at.hi + 1 for at in in_tile], tensor.dtype, tensor.name)
    read = values.load(shaped, [substitute(at, own) for at in in_tile])
    redirect = substituter({}, lambda load, at: read if load.source is tensor else values.load(load.source, at))
    strides = (*_unknown(in_tile[1:]), *old.strides[-1:])[: len(in_tile)] if old.strides else ()
    buffers = [replace(old, shape=shaped.shape, strides=strides) if each is old else each for each in intrinsic.buffers]
    changed = ComputeOp(op.name, "", None, op.axis, map(redirect, op.body))
    yield f"Declare the intrinsic to read `{read}`", replace(intrinsic, op=changed, buffers=Array(buffers))


def resized(intrinsic: TensorIntrin, pair: Pair, width: int) -> TensorIntrin:
    """The declaration with one axis of another extent, and its buffers grown or shrunk to suit."""
    op = intrinsic.op
    axis = next(
        each for each in op.axis + op.reduce_axis if each.name == pair.axis and each.is_reduction == pair.is_reduction
    )
    growth = index.sub(index.number(width), pair.extent)
    if op.reduction is not None and axis.is_reduction:
        at = 1 + len(op.reduce_axis) + op.reduce_axis.index(axis)
        body = [rebuild(value, [*value.args[:at], index.number(width), *value.args[at + 1 :]]) for value in op.body]
        axes = list(op.axis)
    else:
        wider = IterVar(Range(index.ZERO, index.number(width)), axis.name)
        body = [substitute(value, {axis.var: wider.var}) for value in op.body]
        axes = [wider if each is axis else each for each in op.axis]
    touched = {read.source: read.args for read in loads(op.body)} | dict.fromkeys(
        op.outputs, tuple(each.var for each in op.axis)
    )

    def grown(size: Expr, at: Expr) -> Expr:
        return index.add(size, index.scale(growth, abs(index.terms_of(at)[0].get(axis.var, 0))))

    buffers = [
        replace(buffer, shape=tuple(map(grown, buffer.shape, touched[tensor])))
        for buffer, tensor in zip(intrinsic.buffers, intrinsic.tensors, strict=True)
    ]
    return replace(intrinsic, op=ComputeOp(op.name, "", None, axes, body), buffers=Array(buffers))
