"""Tensor intrinsics: a small computation, declared as a tensor, with the statements that perform it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tekit.dsl.axes import Array, several
from tekit.dsl.bounds_check import BoundsChecker, Domain
from tekit.dsl.buffers import DeclaredBuffer, decl_buffer
from tekit.dsl.handwritten import check_names, check_statements
from tekit.dsl.ir_builder import to_body
from tekit.dsl.reducers import reduction
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, TensorSlice
from tekit.errors import DefinitionError
from tekit.ir import index, values
from tekit.ir.builtins import FRAGMENT_SCOPES
from tekit.ir.depth import recursive
from tekit.ir.expr import Expr, MachineForm, Reduce, Var
from tekit.ir.promote import simplified, to_index, to_type
from tekit.ir.rewrite import substituter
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

    def __call__(
        self, *windows: object, reduce_axis: object = (), scalar_inputs: Sequence[object] = ()
    ) -> IntrinsicCall:
        """As the whole of a compute body, `unit(A[i, 0:4])` gives the last dimensions, and tensorizes their loops."""
        if len(windows) != len(self.inputs) or len(scalar_inputs) != len(self.scalar_params):
            counts = f"{len(self.inputs)} windows and {len(self.scalar_params)} scalar_inputs"
            raise DefinitionError(f"the intrinsic `{self.name}` takes {counts}.")
        given = {tensor: _window_of(window, tensor) for tensor, window in zip(self.inputs, windows, strict=True)}
        scalars = {var: to_type(value, var.type) for var, value in zip(self.scalar_params, scalar_inputs, strict=True)}
        body = list(map(substituter(scalars, lambda load, at: given[load.source](at)), self.op.body))
        if outer := several(reduce_axis):
            if not isinstance(inner := body[0], Reduce):
                raise DefinitionError(f"`{self.name}` reduces nothing, so it cannot be given a reduce_axis.")
            ranges = [
                *[(axis.range.min, axis.range.extent) for axis in outer],
                *zip(inner.starts, inner.extents, strict=True),
            ]
            body = list(
                reduction(inner.combiner, inner.source, [*outer, *inner.axis], ranges, inner.condition, inner.init)
            )
        return IntrinsicCall(self, tuple(body))

    def __repr__(self) -> str:
        axes = ", ".join(axis.name for axis in self.op.axis)
        return f"intrinsic {self.name}: {self.op.name}{self.op.shape}[{axes}] = {', '.join(map(str, self.op.body))}"


INTRINSIC_CALL = "intrinsic call"  # among the attributes of an operation that was defined by one


@dataclass(frozen=True, slots=True, eq=False)
class IntrinsicCall:
    """What an intrinsic computes on some windows, in its own axes."""

    intrinsic: TensorIntrin
    body: tuple[Expr, ...]


def _window_of(window: object, declared: Tensor) -> Callable[[Sequence[Expr]], Expr]:
    """A function from the intrinsic's indices to an element. They move along the last dimensions of `window`."""
    if not isinstance(window, TensorSlice) or not len(window.indices) == window.tensor.ndim >= declared.ndim:
        raise DefinitionError(f"`{declared.name}` must be given a window, such as A[i, 0:4], not `{window!r:.60}`.")
    starts, extents = [], []
    for part, extent in zip(window.indices, window.tensor.shape, strict=True):
        ends = (part.start, part.stop) if isinstance(part, slice) else (part, part + 1)
        start, stop = (
            simplified(to_index(given if given is not None else end))
            for given, end in zip(ends, (0, extent), strict=True)
        )
        starts.append(start)
        extents.append(index.sub(stop, start) if getattr(part, "step", None) in (None, 1) else None)
    skipped = len(starts) - declared.ndim
    if Array([*[index.ONE] * skipped, *declared.shape]) != extents or window.tensor.dtype != declared.dtype:
        raise DefinitionError(f"the window of `{window.tensor!r}` is not like the intrinsic's `{declared!r}`.")
    return lambda at: values.load(window.tensor, map(index.add, starts, [*[index.ZERO] * skipped, *at]))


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
