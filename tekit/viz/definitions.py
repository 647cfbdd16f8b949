"""Tensors as the Python that would define them again, for code that must stand without the function that made them."""

from __future__ import annotations

import builtins
import keyword
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tekit.dsl.reducers import Combiner
from tekit.dsl.scan import ScanOp
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor
from tekit.errors import LimitError
from tekit.ir import index
from tekit.ir.dtypes import FLOATS, INDEX
from tekit.ir.expr import Cast, Const, Expr, Load, Op, Reduce, Select, Sum, Var
from tekit.ir.names import Names
from tekit.ir.operators import OPERATORS

MODULES = ("tekit", "te", "tir", "tune", "viz")  # all that written code may take for granted
_FUNCTIONS = {"and": "te.all", "or": "te.any", "not": "tir.Not", "rint": "te.nearbyint"}
_ATOM = 100  # the precedence of what never needs brackets
_LONGEST = 20_000  # characters; shared parts are written out each time, so a formula can grow without limit


class _Variables(Names):
    def stem(self, wanted: str) -> str:
        plain = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
        if plain.isidentifier():
            return plain
        return wanted if wanted.isidentifier() else f"v{plain}"


class Listing:
    """Lines of Python, and the variable that holds each thing, by the thing's id."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self.names = dict(names)
        self.lines: list[str] = []
        self._supply = _Variables(["s", "args", "passes", *MODULES, *names.values(), *dir(builtins), *keyword.kwlist])

    def fresh(self, thing: object, wanted: str) -> str:
        name = self.names[id(thing)] = self._supply.fresh(wanted)
        return name

    def size(self, var: Var) -> str:
        """The variable of a symbolic size or scalar, which is declared at its first use."""
        if id(var) not in self.names:
            dtype = "" if var.type == INDEX else f", {var.dtype!r}"
            self.lines.append(f"{self.fresh(var, var.name)} = te.var({var.name!r}{dtype})")
        return self.names[id(var)]

    def define(self, op: Operation) -> None:
        """Write an operation whose inputs all have variables."""
        name = f"name={op.name!r}" + (f", tag={op.tag!r}" if op.tag else "")
        shape = tuple_of([formula(extent, self._name) for extent in op.shape])
        match op:
            case PlaceholderOp():
                dtype = "" if op.dtype == "float32" else f"{op.dtype!r}, "
                call = f"te.placeholder({shape}, {dtype}{name})"
            case ComputeOp():
                call = f"te.compute({shape}, {self._function(op)}, {name})"
            case ScanOp():
                parts = [f"[{', '.join(map(self._name, each))}]" for each in (op.init, op.update, op.state_placeholder)]
                call = f"te.scan({', '.join(parts)}, {name})"
            case _:
                raise LimitError(f"`{op.name}` is hand-written IR, which cannot be written back as Python.")
        self.lines.append(f"{', '.join([self.fresh(tensor, tensor.name) for tensor in op.outputs])} = {call}")

    def _name(self, thing: Var | Tensor) -> str:
        if isinstance(thing, Var):
            return self.size(thing)
        if id(thing) not in self.names:  # a scan's state that no update reads
            self.define(thing.op)
        return self.names[id(thing)]

    def _function(self, op: ComputeOp) -> str:
        """The arguments of `te.compute` that give the compute body, and name its axes."""
        wanted = [axis.name for axis in op.axis]
        local = {id(axis.var): axis.name for axis in op.axis}
        parameters, naming = ", ".join(wanted), ""
        sizes = [self.size(var) for value in op.written for var in value.free if var.role == "size"]
        taken = {*sizes, *map(self._name, op.input_tensors), *MODULES, *keyword.kwlist}
        if not all(map(str.isidentifier, wanted)) or len(set(wanted) - taken) < len(wanted):
            local = {id(axis.var): f"at_[{number}]" for number, axis in enumerate(op.axis)}
            parameters, naming = "*at_", f", varargs_names={wanted!r}"

        def spell(expr: Expr) -> str:
            return formula(expr, lambda thing: local.get(id(thing)) or self._name(thing))

        first = op.written[0]
        if not isinstance(first, Reduce):
            return f"lambda {parameters}: {_one_or_tuple(map(spell, op.written))}{naming}"
        inner: list[str] = []  # a reduction axis whose range uses other axes can only be made inside the function
        for axis, start, extent in zip(first.axis, first.starts, first.extents, strict=True):
            is_inner = any(var.role != "size" for var in start.free | extent.free)
            if is_inner or id(axis) not in self.names:
                span = f"({spell(start)}, {spell(index.add(start, extent))})"
                name = self.fresh(axis.var if is_inner else axis, f"r{axis.name}" if axis.name in wanted else axis.name)
                (inner if is_inner else self.lines).append(f"{name} = te.reduce_axis({span}, {axis.name!r})")
            local[id(axis.var)] = self.names[id(axis.var if is_inner else axis)]
        axes = ", ".join([local[id(axis.var)] for axis in first.axis])
        arguments = [_one_or_tuple(map(spell, first.source)), f"axis={axes if len(first.axis) == 1 else f'[{axes}]'}"]
        if first.condition is not index.TRUE:
            arguments.append(f"where={spell(first.condition)}")
        if first.init:
            arguments.append(f"init={_one_or_tuple(map(spell, first.init))}")
        value = f"{self._reducer(first.combiner)}({', '.join(arguments)})"
        if not inner:
            return f"lambda {parameters}: {value}{naming}"
        function = self.fresh(op, f"{op.name}_element")
        self.lines += [f"def {function}({parameters}):", *[f"    {line}" for line in (*inner, f"return {value}")]]
        return function + naming

    def _reducer(self, combiner: Combiner) -> str:
        if combiner.built_in:
            return f"te.{combiner.name}"
        operands = {
            id(var): f"{side}[{number}]" if len(combiner.result) > 1 else side
            for side, variables in (("running_", combiner.lhs), ("next_", combiner.rhs))
            for number, var in enumerate(variables)
        }
        result, identity = (
            _one_or_tuple(
                [formula(value, lambda thing: operands.get(id(thing)) or self._name(thing)) for value in each]
            )
            for each in (combiner.result, combiner.identity_element)
        )
        call = f"te.comm_reducer(lambda running_, next_: {result}, lambda *types: {identity}, {combiner.name!r})"
        self.lines.append(f"{self.fresh(combiner, combiner.name)} = {call}")
        return self.names[id(combiner)]


def tuple_of(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _one_or_tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return listed[0] if len(listed) == 1 else tuple_of(listed)


def formula(expr: Expr, name: Callable[[Var | Tensor], str]) -> str:
    """An expression as Python, where `name` gives the variable of each tensor, axis and size."""

    def spell(node: Expr, least: int = 0) -> str:
        """`least` is the lowest precedence that needs no brackets here."""
        text, precedence = (_number(node), _ATOM) if isinstance(node, Const) else compound(node)
        if len(text) > _LONGEST:
            raise LimitError("this formula is too long to write out.")
        return text if precedence >= least else f"({text})"

    def compound(node: Expr) -> tuple[str, int]:
        match node:
            case Var():
                return name(node), _ATOM
            case Load(source, indices):
                return f"{name(source)}[{', '.join(map(spell, indices)) or '()'}]", _ATOM
            case Sum(atoms, coefficients, constant):
                product = OPERATORS["mul"].precedence
                terms = [
                    spell(atom, product) + (f" * {factor}" if factor != 1 else "")
                    for atom, factor in zip(atoms, coefficients, strict=True)
                ]
                return " + ".join([*terms, str(constant)] if constant else terms), OPERATORS["add"].precedence
            case Cast((value,)):
                return f"{spell(value, _ATOM)}.astype({node.dtype!r})", _ATOM
            case Select(operands):
                return f"te.if_then_else({', '.join(map(spell, operands))})", _ATOM
            case Op(operator, operands) if operator in _FUNCTIONS or not OPERATORS[operator].precedence:
                function = _FUNCTIONS.get(operator, f"te.{operator}")
                return f"{function}({', '.join(map(spell, operands))})", _ATOM
            case Op(operator, (*left, right)):
                row = OPERATORS[operator]
                # Python chains `a < b < c`, so a comparison brackets its left side too.
                before = [spell(each, row.precedence + (row.rule == "compare")) for each in left]
                after = spell(right, row.precedence + 1)
                return f"{before[0]} {row.python} {after}" if left else row.python + after, row.precedence
        raise LimitError(f"`{node}` cannot be written back as Python.")

    return spell(expr)


def _number(constant: Const) -> str:
    text = repr(constant.value)
    if constant.type in FLOATS:
        # NumPy prints the fewest digits that tell a float from its neighbours.
        text = (
            str(np.dtype(constant.type).type(constant.value)) if math.isfinite(constant.value) else f"float({text!r})"
        )
    is_bare = constant.type in (INDEX, "int32", "float32", "bool")  # the types of Python's own numbers
    return text if is_bare else f"te.const({text}, {constant.dtype!r})"
