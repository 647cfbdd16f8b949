"""Tensors computed by hand-written statements."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tekit.dsl.axes import Array, several, to_shape
from tekit.dsl.buffers import DeclaredBuffer, decl_buffer
from tekit.dsl.handwritten import check_names
from tekit.dsl.ir_builder import to_body
from tekit.dsl.tensor import Attributes, Operation, Tensor
from tekit.errors import DefinitionError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Body, Kernel, Stmt
from tekit.ir.visit import transform


class ExternOp(Operation):
    """`body` fills `output_placeholders` from `input_placeholders`, which stand for `inputs`."""

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Attributes,
        inputs: Sequence[Tensor],
        ins: Sequence[DeclaredBuffer],
        outs: Sequence[DeclaredBuffer],
        body: Body,
    ) -> None:
        super().__init__(name, tag, attrs, [(Array(buffer.shape), buffer.dtype) for buffer in outs])
        self.inputs, self.input_placeholders, self.output_placeholders = Array(inputs), Array(ins), Array(outs)
        self.input_tensors = Array(dict.fromkeys(inputs))
        self.body = signed(body, self.name)

    def is_like(self, other: ExternOp) -> bool:
        """Whether both read the same tensors, and make results of the same shapes and types."""
        mine, theirs = ([(tensor.dtype, tensor.shape) for tensor in op.outputs] for op in (self, other))
        return mine == theirs and set(self.inputs) == set(other.inputs)

    def with_statements_of(self, other: ExternOp) -> ExternOp:
        """This operation's tensors, made by `other`'s body."""
        twin = copy.copy(other)
        twin.name, twin.outputs, twin.body = self.name, self.outputs, signed(other.body, self.name)
        return twin


def signed(body: Body, stage: str) -> Body:
    """`body`, with each statement and kernel knowing its stage."""

    def sign(stmt: Stmt) -> Stmt:
        stmt = replace(stmt, origin=replace(stmt.origin, stage=stage))
        return replace(stmt, name=stage) if isinstance(stmt, Kernel) else stmt

    return transform(body, sign)


@recursive
def extern(
    shape: object,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[DeclaredBuffer], list[DeclaredBuffer]], Any],
    name: str = "extern",
    dtype: object = None,
    in_buffers: object = None,
    out_buffers: object = None,
    tag: str = "",
    attrs: Attributes = None,
) -> Any:
    """A tensor filled by the statements that `fcompute(ins, outs)` returns; a list of shapes gives several.

    `ins` and `outs` are buffers, for `tir.ir_builder` or `tir.call_packed`. `dtype` defaults to the inputs'.
    """
    inputs = several(inputs)
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise DefinitionError(f"the inputs of `{name}` must be tensors, not {inputs!r:.80}.")
    has_several_results = any(isinstance(each, list | tuple) for each in several(shape)[:1])
    shapes = [to_shape(each, name) for each in (several(shape) if has_several_results else [shape])]
    if dtype is None and out_buffers is None and len({tensor.dtype for tensor in inputs}) != 1:
        raise DefinitionError(f"the inputs of `{name}` do not settle its type.", "Give it a dtype.")
    if out_buffers is None:
        types = several(inputs[0].dtype if dtype is None else dtype)
        if len(types) == 1:
            types = [types[0] for _ in shapes]
        if len(types) != len(shapes):
            raise DefinitionError(f"`{name}` has {len(shapes)} shapes, but {len(types)} types.")
        out_buffers = [decl_buffer(each, type, name) for each, type in zip(shapes, types, strict=True)]
    if in_buffers is None:
        in_buffers = [decl_buffer(tensor.shape, tensor.dtype, tensor.name) for tensor in inputs]
    ins, outs = several(in_buffers), several(out_buffers)
    if [(each.dtype, each.shape) for each in ins] != [(each.dtype, each.shape) for each in inputs]:
        raise DefinitionError(f"the in_buffers of `{name}`, {ins}, are not like its inputs, {inputs}.")
    if [each.shape for each in outs] != shapes:
        raise DefinitionError(f"the out_buffers of `{name}`, {outs}, do not have its shapes, {shapes}.")
    body = to_body(fcompute(ins, outs))
    check_names(body, name, frozenset(ins + outs), frozenset(ins))
    return ExternOp(name, tag, attrs, inputs, ins, outs, body).results()
