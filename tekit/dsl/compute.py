"""Declare tensors: inputs, a formula for each element, and arithmetic on whole tensors."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from tekit.dsl.axes import IterVar, Range, several, to_shape
from tekit.dsl.intrinsics import INTRINSIC_CALL, IntrinsicCall
from tekit.dsl.slicing import slice_of
from tekit.dsl.tensor import Attributes, ComputeOp, PlaceholderOp, Tensor
from tekit.errors import DefinitionError
from tekit.ir import dtypes, index, promote
from tekit.ir.depth import recursive
from tekit.ir.dispatch import apply_operator, convert_type, take_slice
from tekit.ir.expr import Expr, Load, Reduce, Var
from tekit.ir.promote import defining, simplified
from tekit.ir.rewrite import nodes

_PYTHON_NEEDS_A_NUMBER = re.compile(r"indices must be integers|are valid indices|as an integer|support ufuncs")
_tag: ContextVar[str] = ContextVar("tag", default="")


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give `tag` to each untagged tensor computed inside. It also serves as a decorator."""
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


def placeholder(shape: object, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input tensor, float32 unless `dtype` says otherwise."""
    type = dtypes.parse("float32" if dtype is None else dtype)
    return PlaceholderOp(name, "", None, [(to_shape(shape, name), type)]).output(0)


@recursive
def compute(
    shape: object,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Attributes = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """A tensor whose element at `(i, j...)` is `fcompute(i, j...)`, or several if that returns a tuple.

    The function runs once, on symbols, and its parameters name the axes.
    """
    if not isinstance(name, str):
        raise DefinitionError(f"a tensor's name must be a string, not `{name}`.", "Check the brackets of the lambda.")
    extents = to_shape(shape, name)
    names, passed = _axis_names(fcompute, len(extents), name, varargs_names)
    axis = [IterVar(Range(index.ZERO, extent), label) for extent, label in zip(extents, names, strict=True)]
    context = copy_context()  # unlike set and reset, this leaves nothing behind if an interrupt comes between them
    context.run(defining.set, True)
    # A tensor with no dimensions may still have a function of one index, which is then 0.
    indices: list[Expr] = [each.var for each in axis[:passed]] if axis else [index.ZERO for _ in range(passed)]
    try:
        result = context.run(fcompute, *indices)
    except (TypeError, IndexError) as error:
        if not _PYTHON_NEEDS_A_NUMBER.search(str(error)):
            raise
        raise DefinitionError(
            f"the function of `{name}` gives a symbol to Python or NumPy, which need a number ({error}).",
            "Read tables from a te.placeholder or ops.const_matrix, loop with te.reduce_axis, and use te's functions.",
        ) from error
    if isinstance(result, IntrinsicCall):
        own = result.intrinsic.op.axis
        if extents[passed:] != result.intrinsic.op.shape:
            raise DefinitionError(
                f"`{name}` leaves the dimensions {extents[passed:]} to `{result.intrinsic.name}`, "
                f"which gives {result.intrinsic.op.shape}."
            )
        axis, attrs, result = [*axis[:passed], *own], {**(attrs or {}), INTRINSIC_CALL: result}, result.body
    elif 0 < passed < len(axis):
        raise _wrong_count(name, len(axis), passed)
    written = [promote.to_data(value) for value in several(result)]
    body = [simplified(value) for value in written]
    _check_body(name, axis, body)
    return ComputeOp(name, tag or _tag.get(), attrs, axis, body, written).results()


def _axis_names(
    fcompute: Callable[..., Any], rank: int, name: str, extra: Sequence[str] | None
) -> tuple[list[str], int]:
    """A name for each axis, and how many indices the function takes."""
    if not callable(fcompute):
        raise DefinitionError(f"`{name}` needs a function of its indices, such as `lambda i: A[i] + 1`.")
    parameters = inspect.signature(fcompute).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    needed = sum(each.default is each.empty for each in positional)
    names = [each.name for each in positional[:rank]]
    variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    if needed > rank and (needed, rank) != (1, 0):
        raise _wrong_count(name, rank, len(positional))
    passed = max(needed, rank if variadic else len(names))
    rest = list(extra or [f"i{number}" for number in range(rank - len(names))])
    if len(names) + len(rest) != rank:
        raise DefinitionError(f"`{name}` needs {rank - len(names)} varargs_names, and was given {len(rest)}.")
    return names + rest, passed


def _wrong_count(name: str, rank: int, count: int) -> DefinitionError:
    return DefinitionError(
        f"`{name}` has {rank} dimensions, but its function takes {count} indices.",
        "Give the function one parameter for each dimension, or `*indices`.",
    )


def _check_body(name: str, axis: list[IterVar], body: list[Expr]) -> None:
    if not body:
        raise DefinitionError(f"the function of `{name}` returns no values.")
    first = body[0]
    for value in body:
        if isinstance(value, Reduce) != isinstance(first, Reduce) or (
            isinstance(value, Reduce) and isinstance(first, Reduce) and not _same_reduction(value, first)
        ):
            raise DefinitionError(
                f"the results of `{name}` are not all parts of one reduction.",
                "Compute them as separate tensors, or reduce a tuple with te.comm_reducer.",
            )
    for node in nodes([arg for value in body for arg in value.args]):
        if isinstance(node, Reduce):
            raise DefinitionError(
                f"`{name}` uses the result of `{node.combiner.name}` in a larger expression, "
                "but a reduction must be the whole of a compute body.",
                "Compute the reduction as a tensor of its own, and do the rest in a second te.compute.",
            )
    for node in nodes(body):
        if isinstance(node, Load) and not isinstance(node.source, Tensor):
            raise DefinitionError(f"`{name}` reads the buffer `{node.source.name}`.", "Use te.extern for buffers.")
    own = {each.var for each in axis}
    reduced = own | {each.var for each in first.axis} if isinstance(first, Reduce) else own
    if isinstance(first, Reduce):
        _check_variables(name, first.init, own)
        for number, ends in enumerate(zip(first.starts, first.extents, strict=True)):
            _check_variables(name, ends, own | {each.var for each in first.axis[:number]})
    _check_variables(name, body, reduced)


def _same_reduction(a: Reduce, b: Reduce) -> bool:
    same_operands = len(a.args) == len(b.args) and all(x is y for x, y in zip(a.args, b.args, strict=True))
    return a.combiner is b.combiner and same_operands


def _check_variables(name: str, exprs: Sequence[Expr], allowed: set[Var]) -> None:
    for var in [var for expr in exprs for var in expr.free]:
        if var.role != "size" and var not in allowed:
            raise DefinitionError(
                f"`{name}` uses the axis `{var.name}` where it has no value.",
                f"If it is a reduction axis, list it in `axis=` before any axis that depends on it, "
                f"as in te.sum(..., axis={var.name}).",
            )


def broadcast_shape(shapes: Sequence[Sequence[Expr]]) -> list[Expr]:
    """The shape that NumPy's broadcasting gives."""
    result: list[Expr] = [index.ONE] * max(map(len, shapes))
    for shape in shapes:
        for position, extent in enumerate(shape, len(result) - len(shape)):
            if result[position] is index.ONE:
                result[position] = extent
            elif extent is not index.ONE and extent is not result[position]:
                raise DefinitionError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together.")
    return result


def elementwise(function: Callable[..., Any], *operands: object, name: str) -> Tensor:
    """A tensor of `function` applied to the operands' elements, broadcast as in NumPy. Scalars pass through."""
    shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
    shape = broadcast_shape(shapes)

    def element(operand: object, indices: tuple[Expr, ...]) -> object:
        if not isinstance(operand, Tensor):
            return operand
        places = zip(indices[len(shape) - operand.ndim :], operand.shape, strict=True)
        return operand(*[index.ZERO if extent is index.ONE else at for at, extent in places])

    tag = "elemwise" if all(each == shape for each in shapes) else "broadcast"
    names = [f"ax{number}" for number in range(len(shape))]
    result: Tensor = compute(
        shape, lambda *at: function(*[element(operand, at) for operand in operands]), name, tag, None, names
    )
    return result


@apply_operator.register(Tensor)
def _on_whole_tensors(receiver: Tensor, name: str, *operands: object) -> Expr | Tensor:
    """An operator with a whole tensor on one side. Inside a definition, that tensor must be a scalar."""
    if defining.get():
        return promote.call(name, *operands)
    return elementwise(lambda *elements: promote.call(name, *elements), *operands, name=f"T_{name}")


@convert_type.register(Tensor)
def _converted(tensor: Tensor, dtype: object) -> Expr | Tensor:
    if defining.get():
        return tensor().astype(dtype)
    return elementwise(lambda value: value.astype(dtype), tensor, name="T_cast")


@take_slice.register(Tensor)
def _sliced(tensor: Tensor, key: tuple[object, ...]) -> Tensor:
    shape, element = slice_of(tensor, key)
    result: Tensor = compute(shape, element, "T_strided_slice", "injective")
    return result
