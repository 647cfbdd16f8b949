"""Tensors, and the operations that define them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tekit import dsl
from tekit.dsl.axes import Array, IterVar, several
from tekit.dsl.reads import Judgement, judge_definition
from tekit.errors import DefinitionError, caller
from tekit.ir import values
from tekit.ir.expr import Expr, Reduce
from tekit.ir.operand import Operand
from tekit.ir.promote import to_index
from tekit.ir.rewrite import loads


def _broadcasting(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        return dsl.compute.arithmetic(name, *((other, self) if reflected else (self, other)))

    return method


class Tensor:
    """An array that a program reads or computes. `A[i, j]`, `A[i][j]` and `A(i, j)` are one element."""

    __array_ufunc__ = None

    def __init__(self, op: Operation, value_index: int, name: str, shape: Array[Expr], dtype: str) -> None:
        self.op: Any = op
        self.value_index = value_index
        self.name = name
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != len(self.shape):
            raise DefinitionError(
                f"`{self.name}` has {self.ndim} dimensions, and was given {len(indices)} indices.",
                f"Its shape is {self.shape}: give one index for each dimension.",
            )
        return values.load(self, [to_index(at, f"an index into `{self.name}`") for at in indices])

    def __getitem__(self, key: Any) -> Any:
        indices = tuple(several(key))
        return TensorSlice(self, indices) if len(indices) < len(self.shape) else self(*indices)

    __iter__ = None

    def as_expr(self) -> Expr:
        """The one element of a tensor with no dimensions."""
        return self()

    def same_as(self, other: object) -> bool:
        return self is other

    __add__, __radd__ = _broadcasting("add"), _broadcasting("add", True)
    __sub__, __rsub__ = _broadcasting("sub"), _broadcasting("sub", True)
    __mul__, __rmul__ = _broadcasting("mul"), _broadcasting("mul", True)
    __truediv__, __rtruediv__ = _broadcasting("div"), _broadcasting("div", True)
    __floordiv__, __rfloordiv__ = _broadcasting("floordiv"), _broadcasting("floordiv", True)
    __mod__, __rmod__ = _broadcasting("floormod"), _broadcasting("floormod", True)
    __lt__, __gt__ = _broadcasting("lt"), _broadcasting("lt", True)
    __le__, __ge__ = _broadcasting("le"), _broadcasting("le", True)

    def __neg__(self) -> Any:
        return dsl.compute.arithmetic("neg", self)

    def astype(self, dtype: Any) -> Any:
        """A tensor of the same shape, converted element by element."""
        if dsl.axes.defining.get():
            return self().astype(dtype)
        return dsl.compute.elementwise(lambda value: value.astype(dtype), self, name="T_cast")

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{self.shape}"


@dataclass(frozen=True, slots=True, eq=False)
class TensorSlice(Operand):
    """A tensor with only its first indices given, as `A[i]` is on the way to `A[i][j]`."""

    tensor: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[self.indices + tuple(several(key))]

    __iter__ = None

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)


class Operation:
    """What makes one or several tensors."""

    axis: Array[IterVar] = Array()
    reduce_axis: Array[IterVar] = Array()
    input_tensors: Array[Tensor] = Array()

    def __init__(self, name: str, tag: str, attrs: Any, results: Sequence[tuple[Array[Expr], str]]) -> None:
        self.name = str(name)
        self.tag = tag
        self.attrs = dict(attrs or {})
        self.location = caller(library=False)
        self.outputs = tuple(
            Tensor(self, number, self.name if len(results) == 1 else f"{self.name}.v{number}", shape, dtype)
            for number, (shape, dtype) in enumerate(results)
        )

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
    def shape(self) -> Array[Expr]:
        return self.outputs[0].shape

    @property
    def dtype(self) -> str:
        return self.outputs[0].dtype


class ComputeOp(Operation):
    """A rule for each element: `body` holds one expression in `axis` for each output."""

    def __init__(self, name: str, tag: str, attrs: Any, axis: Iterable[IterVar], body: Iterable[Expr]) -> None:
        self.axis = Array(axis)
        self._set_body(body)
        shape = Array(each.dom.extent for each in self.axis if each.dom)
        super().__init__(name, tag, attrs, [(shape, value.dtype) for value in self.body])

    def _set_body(self, body: Iterable[Expr]) -> None:
        self.body: Array[Expr] = Array(body)
        self.reduction = self.body[0] if isinstance(self.body[0], Reduce) else None
        self.reduce_axis = Array(() if self.reduction is None else self.reduction.axis)
        self.input_tensors = Array(dict.fromkeys(load.source for load in loads(self.body)))

    @property
    def shape(self) -> Array[Expr]:
        return self.outputs[0].shape

    @cached_property
    def judgement(self) -> Judgement:
        """The body with each read proved in range or checked. Judged once; every schedule inherits it."""
        return judge_definition(self)

    def with_body(self, body: Iterable[Expr]) -> ComputeOp:
        """The same tensors by another rule, which a schedule derived from the judged one."""
        derived = copy.copy(self)
        derived._set_body(body)
        derived.judgement = Judgement(derived.body, self.judgement.requirements)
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
