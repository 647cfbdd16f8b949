"""Tensors, and the operations that define them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import Any

from tekit.dsl.axes import Array, IterVar, several
from tekit.dsl.bounds_check import BoundsChecker, CheckedBody, check_definition
from tekit.dsl.reducers import Combiner
from tekit.errors import DefinitionError, ExplainsAbsence, caller
from tekit.ir import values
from tekit.ir.arithmetic import Arithmetic
from tekit.ir.depth import recursive
from tekit.ir.dispatch import take_slice
from tekit.ir.expr import Expr, Operand, Reduce
from tekit.ir.index import ZERO
from tekit.ir.promote import defining, to_index
from tekit.ir.rewrite import loads

Attributes = Mapping[str, Any] | None


class Tensor(Arithmetic[Any], ExplainsAbsence):
    """An array that a program reads or computes. `A[i, j]`, `A[i][j]` and `A(i, j)` are one element.

    Arithmetic on whole tensors makes a new one, with NumPy's broadcasting, and so does a slice: `A[1:, ::2]`.
    """

    def __init__(self, op: Operation, value_index: int, name: str, shape: Array[Expr], dtype: str) -> None:
        self.op = op
        self.value_index = value_index
        self.name = name
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def compute_op(self) -> ComputeOp:
        """`op`, for a tensor that is known to come from te.compute."""
        assert isinstance(self.op, ComputeOp)
        return self.op

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != len(self.shape):
            raise DefinitionError(
                f"`{self.name}` has {self.ndim} dimensions, and was given {len(indices)} indices.",
                f"Its shape is {self.shape}: give one index for each dimension.",
            )
        return values.load(self, [to_index(at, f"an index into `{self.name}`") for at in indices])

    def __getitem__(self, key: Any) -> Any:
        indices = tuple(several(key))
        if not defining.get() and any(isinstance(each, slice | EllipsisType | None) for each in indices):
            return take_slice(self, indices)
        is_part = len(indices) < len(self.shape) or any(isinstance(each, slice) for each in indices)
        return TensorSlice(self, indices) if is_part else self(*indices)

    __iter__ = None

    def as_expr(self) -> Expr:
        """The one element of a tensor with no dimensions."""
        return self()

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{self.shape}"


@dataclass(frozen=True, slots=True, eq=False)
class TensorSlice(Operand):
    """A tensor with only its first indices given, as `A[i]` is on the way to `A[i][j]`; or an intrinsic's window."""

    tensor: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[self.indices + tuple(several(key))]

    __iter__ = None

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)


class Operation(ExplainsAbsence):
    """What makes one or several tensors."""

    axis: Array[IterVar] = Array()
    reduce_axis: Array[IterVar] = Array()
    input_tensors: Array[Tensor] = Array()
    reduction: Reduce | None = None  # the first result's, if this is a te.compute that reduces

    def __init__(self, name: str, tag: str, attrs: Attributes, results: Sequence[tuple[Array[Expr], str]]) -> None:
        self.name = str(name)
        self.tag = tag
        self.attrs = dict(attrs or {})
        self.location = caller(library=False)
        self.outputs = tuple(
            Tensor(self, number, self.name if len(results) == 1 else f"{self.name}.v{number}", shape, dtype)
            for number, (shape, dtype) in enumerate(results)
        )

    @property
    def shape(self) -> Array[Expr]:
        """That of the first result."""
        return self.outputs[0].shape

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, number: int) -> Tensor:
        return self.outputs[number]

    def results(self) -> Any:
        """The one tensor, or a tuple of several."""
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


class PlaceholderOp(Operation):
    """An input."""

    @property
    def dtype(self) -> str:
        return self.outputs[0].dtype


class ComputeOp(Operation):
    """A formula for each element, the compute body: `body` holds one expression in `axis` for each output.

    Its indices are canonical. `written` is the same as the person wrote it, which is what `verify` evaluates.
    """

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Attributes,
        axis: Iterable[IterVar],
        body: Iterable[Expr],
        written: Iterable[Expr] | None = None,
    ) -> None:
        self.axis = Array(axis)
        self._set_body(body)
        self.written = self.body if written is None else Array(written)
        shape = Array(each.range.extent for each in self.axis)
        super().__init__(name, tag, attrs, [(shape, value.dtype) for value in self.body])

    def _set_body(self, body: Iterable[Expr]) -> None:
        self.body: Array[Expr] = Array(body)
        self.reduction = self.body[0] if isinstance(self.body[0], Reduce) else None
        self.reduce_axis = Array(() if self.reduction is None else self.reduction.axis)
        self.input_tensors = Array(dict.fromkeys(load.source for load in loads(self.body)))

    @property
    def combiner(self) -> Combiner:
        """Its reducer, if it is known to reduce."""
        assert self.reduction is not None
        combiner: Combiner = self.reduction.combiner
        return combiner

    @cached_property
    def checked(self) -> CheckedBody:
        """The body after its bounds check, which is done once: every schedule inherits it."""
        return self.check_from(ZERO)

    @recursive
    def check_from(self, first_row: Expr) -> CheckedBody:
        """The bounds check, for the rows from `first_row` on."""
        return check_definition(BoundsChecker(self.name, self.location), self.axis, self.body, first_row)

    def with_checked(self, checked: CheckedBody) -> ComputeOp:
        """The same tensors and body, with the outcome of another bounds check."""
        derived = copy.copy(self)
        derived.checked = checked
        return derived

    def with_body(self, body: Iterable[Expr]) -> ComputeOp:
        """The same tensors by another body, which a schedule derived from the checked one."""
        derived = copy.copy(self)
        derived._set_body(body)
        derived.written = derived.body
        derived.checked = CheckedBody(derived.body, self.checked.requirements)
        return derived


def upstream(ops: Iterable[Operation]) -> list[Operation]:
    """`ops` and all that they depend on, each after its inputs."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    stack = [(op, False) for op in ops][::-1]
    while stack:
        op, finished = stack.pop()
        if finished:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            stack += [(op, True), *[(tensor.op, False) for tensor in op.input_tensors[::-1]]]
    return order
