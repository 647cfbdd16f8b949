"""Tensor intrinsics: a small computation, declared as a tensor, with the statements that perform it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tekit.dsl.axes import Array
from tekit.dsl.bounds_check import BoundsChecker, Domain
from tekit.dsl.buffers import DeclaredBuffer, decl_buffer
from tekit.dsl.handwritten import check_names, check_statements
from tekit.dsl.ir_builder import to_body
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor
from tekit.errors import DefinitionError
from tekit.ir.builtins import FRAGMENT_SCOPES
from tekit.ir.depth import recursive
from tekit.ir.expr import MachineForm, Var
from tekit.ir.stmt import Body


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class TensorIntrin:
    """`op` says what is computed, and the bodies say how, on `buffers`: the inputs', then the outputs'.

    `body` does the whole of it. For a reduction, `reduce_init` resets the result and `reduce_update` adds to it.
    """

    name: str
    op: ComputeOp
    buffers: Array[DeclaredBuffer]
    scalar_params: tuple[Var, ...]
    body: Body | None
    reduce_init: Body | None
    reduce_update: Body | None
    form: MachineForm | None = None  # for one from `decl_instruction`

    @property
    def inputs(self) -> Array[Tensor]:
        return self.op.input_tensors

    @property
    def tensors(self) -> Array[Tensor]:
        """The tensor that each of `buffers` stands for."""
        return self.inputs + self.op.outputs

    @property
    def is_warp_wide(self) -> bool:
        """Whether all the threads of a warp run it together."""
        return any(buffer.scope in FRAGMENT_SCOPES for buffer in self.buffers)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise DefinitionError(
            f"the intrinsic `{self.name}` cannot be called inside te.compute.",
            "Write the formula there, and then use s[C].tensorize(axis, intrinsic); scalars are found by matching.",
        )

    def __repr__(self) -> str:
        axes = ", ".join(axis.name for axis in self.op.axis)
        return f"intrinsic {self.name}: {self.op.name}{self.op.shape}[{axes}] = {', '.join(map(str, self.op.body))}"


@recursive
def decl_tensor_intrin(
    op: Operation | Tensor,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, DeclaredBuffer] | None = None,
    scalar_params: Sequence[Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """An intrinsic for `s[C].tensorize`, which computes `op` from its placeholders.

    `fcompute(ins, outs)` returns its statements, or `(body, reset, update)` for a reduction; it also gets
    `scalar_params` if it takes a third argument. `binds` gives a tensor a buffer from `tir.decl_buffer`,
    to allow strides or demand a scope. The others get compact ones, made with `default_buffer_params`.
    """
    op = op.op if isinstance(op, Tensor) else op
    if not isinstance(op, ComputeOp) or not all(isinstance(each.op, PlaceholderOp) for each in op.input_tensors):
        raise DefinitionError(f"the intrinsic `{name}` must be declared by one te.compute that reads placeholders.")
    tensors, binds = op.input_tensors + op.outputs, binds or {}
    for tensor, buffer in binds.items():
        if tensor not in tensors or not isinstance(buffer, DeclaredBuffer):
            raise DefinitionError(
                f"`{name}` binds `{tensor}` to `{buffer}`.", "Bind its own tensors to tir.decl_buffer."
            )
        if buffer.dtype != tensor.dtype or buffer.shape != tensor.shape:
            raise DefinitionError(f"`{name}` binds `{tensor}` to `{buffer}`, of another shape or type.")
    defaults = default_buffer_params or {}
    buffers = Array(binds.get(each) or decl_buffer(each.shape, each.dtype, each.name, **defaults) for each in tensors)
    ins, outs = list(buffers[: len(op.input_tensors)]), list(buffers[len(op.input_tensors) :])
    scalars = tuple(scalar_params or ())
    takes_scalars = scalar_params is not None and len(inspect.signature(fcompute).parameters) > 2
    result = fcompute(ins, outs, list(scalars)) if takes_scalars else fcompute(ins, outs)
    parts = list(result) if isinstance(result, tuple | list) else [to_body(result)]
    if len(parts) not in (1, 3) or (parts[0] is None and parts[-1] is None):
        raise DefinitionError(f"the function of `{name}` must return its statements, or (body, reset, update).")
    if len(parts) == 3 and op.reduction is None and (parts[1] is not None or parts[2] is not None):
        raise DefinitionError(f"`{name}` has a reset or an update, but reduces nothing.", "Return its body alone.")
    body, reset, update = [None if part is None else to_body(part) for part in [*parts, None, None][:3]]
    op.checked  # noqa: B018 - a declaration that reads out of range is refused here
    for statements in filter(None, (body, reset, update)):
        check_names(statements, name, frozenset(buffers), frozenset(ins))
        check_statements(statements, BoundsChecker(name, op.location), Domain())  # and so is a body that surely does
    return TensorIntrin(str(name), op, buffers, scalars, body, reset, update)
