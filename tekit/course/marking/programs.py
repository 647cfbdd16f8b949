"""A lowered answer as data, and back: a saved function's program, with the labels that counts and messages need.

Those are the tensor that a buffer holds, the element that a store computes, an intrinsic's instruction, and each
statement's line. The arguments' names, types and shapes are never taken from the data, but from the exercise.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tekit import ir
from tekit.backends.build import build
from tekit.course.attempts import AnswerError, Argument, Attempt, Shape, arguments, inputs_among, results_among
from tekit.course.exercise import Exercise
from tekit.dsl.axes import Array
from tekit.dsl.compute import compute
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.errors import Location
from tekit.ir import dtypes, values
from tekit.ir.depth import recursive
from tekit.ir.expr import MachineForm, variable
from tekit.ir.stmt import RegionRead
from tekit.lowering import checks
from tekit.runtime.arguments import is_input
from tekit.runtime.function import Function
from tekit.runtime.program_json import Decoder, Encoder, expect, made_safe
from tekit.runtime.saved import VERSION


class ScheduleNeeded(BaseException):
    """A goal asked for a schedule. It is no `Exception`, or grading would take it for the student's fault."""


class ReceivedAttempt(Attempt):
    """An attempt that is only a program."""

    has_schedule = False

    def __init__(self, exercise: Exercise, shape: Shape, program: ir.Program, hints: Sequence[str]) -> None:
        self.shape, self.program, self.hints = shape, program, hints
        self.target, self.model, self.inputs = exercise.target, exercise.model, {}
        self.args = [param.tensor if isinstance(param, ir.Buffer) else param for param in program.params]
        self.safe = made_safe(program)  # the counts are of `program`, which has none of these added checks

    @cached_property
    def function(self) -> Function:
        return build(self.safe, target=self.target)

    def __getattr__(self, name: str) -> object:
        raise ScheduleNeeded if name == "schedule" else AttributeError(name)


@recursive
def encode(program: ir.Program) -> dict[str, object]:
    checks.pragmas_are_handled(program)
    return _LabellingEncoder().program(program)


@recursive
def decode(data: Any, exercise: Exercise, shape: Shape) -> ir.Program:
    """The program in `data`, on the exercise's own tensors."""
    args = arguments(exercise.problem(*shape))
    try:
        reader = _LabellingDecoder(args, data["params"])
        program = reader.program(data)
        expect(not reader.inputs and len(set(program.params)) == len(program.params), "the wrong arguments")
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise AnswerError(f"its program is not sound: {error}.") from None
    return program


class _LabellingEncoder(Encoder):
    def node(self, node: ir.Expr | ir.Buffer) -> list[object]:
        if isinstance(node, ir.Buffer) and node.tensor is not None and not is_input(node):
            is_formula = isinstance(node.tensor.op, ComputeOp)
            return ["holding", super().node(node), self.refer(*node.tensor.shape), is_formula]
        if isinstance(node, ir.Var) and node.role == "loop":  # only an instruction's formula has one with no loop
            return ["operand", node.name, node.type]
        return super().node(node)

    def statement(self, stmt: ir.Stmt) -> list[object]:
        entry, labels = super().statement(stmt), dict[str, object]()
        if location := stmt.origin.location:
            labels["line"] = [os.path.basename(location.file), location.line, location.text]
        if isinstance(stmt, ir.Store):
            labels["element"] = self.refer(*stmt.element)
            labels["reads"] = [
                [*self.refer(read.buffer), self.refer(*read.indices), self.refer(*read.element)]
                for read in stmt.region_reads
            ]
        if isinstance(stmt, ir.Intrinsic) and (form := stmt.form):
            operands = [self.refer(*group) for group in form.operands]
            labels["form"] = [form.name, form.features, form.lanes, *self.refer(form.formula), operands, form.is_packed]
        return [entry, labels]


@dataclass(frozen=True)
class _QuotedLine(Location):
    """A line that brings its text along, since the judge opens no file of a student's."""

    quoted: str

    @property
    def text(self) -> str:
        return self.quoted


class _LabellingDecoder(Decoder):
    def __init__(self, args: Sequence[Argument], params: Sequence[int]) -> None:
        super().__init__(VERSION)
        self.params = params
        self.inputs, self.results = inputs_among(args), results_among(args)  # those that are still to come
        sides = [side for arg in args for side in (arg.shape if isinstance(arg, Tensor) else [arg])]
        self.sizes = {var.name: var for side in sides for var in side.free}

    def node(self, entry: Any) -> ir.Expr | ir.Buffer:
        match entry:
            case ["size", name, *_]:
                expect(name in self.sizes, f"the size `{name}`, which the exercise does not have")
                return self.sizes[name]
            case ["operand", str(name), type]:
                return variable(name, dtypes.parse(type), "loop")
            case ["holding", plain, shape, is_formula]:
                node = super().node(plain)
                expect(isinstance(node, ir.Buffer), "a tensor with no buffer")
                assert isinstance(node, ir.Buffer)
                whole = node.shape if len(self.nodes) in self.params else self.indices(shape)
                node = replace(node, tensor=_stand_in(node, whole, is_formula))
            case _:
                node = super().node(entry)
        if not isinstance(node, ir.Buffer):
            return node
        expect(len(self.nodes) in self.params or not is_input(node), f"the input `{node.name}`, which is no argument")
        return self.argument(node) if len(self.nodes) in self.params else node

    def argument(self, buffer: ir.Buffer) -> ir.Buffer:
        """The buffer of the exercise's next input or result. A result that does not fit is left for grading to name."""
        expect(buffer.tensor is not None and not buffer.strides, f"`{buffer.name}`, which is no plain tensor")
        waiting = self.inputs if is_input(buffer) else self.results
        own = waiting.pop(0) if waiting else None
        fits = own is not None and (own.dtype, own.shape) == (buffer.dtype, buffer.shape)
        expect(fits or not is_input(buffer), f"the input `{buffer.name}`, which is not the exercise's")
        if own is None or not fits:
            return replace(buffer, scope="global")
        buffer = replace(buffer, name=own.name, scope="global")
        is_by_hand = isinstance(own.op, ComputeOp) and not isinstance(buffer.tensor.op, ComputeOp)
        return replace(buffer, tensor=_stand_in(buffer, buffer.shape, False) if is_by_hand else own)

    def statement(self, entry: list[Any], origin: ir.Origin) -> ir.Stmt:
        match entry:
            case [plain, {"line": [str(file), int(line), str(text)]} as labels]:
                origin = replace(origin, location=_QuotedLine(file, line, text))
            case _:
                plain, labels = entry
        stmt = super().statement(plain, origin)
        if isinstance(stmt, ir.Store):
            reads = [
                RegionRead(self.at(buffer, ir.Buffer), self.indices(at), self.indices(element))
                for buffer, at, element in labels["reads"]
            ]
            return replace(stmt, element=self.indices(labels["element"]), region_reads=tuple(reads))
        if isinstance(stmt, ir.Intrinsic) and "form" in labels and stmt.form is None:
            name, features, lanes, formula, groups, is_packed = labels["form"]
            expect(re.fullmatch(r"llvm(\.\w+)+", name, re.ASCII), "an instruction that is not LLVM's")
            operands = tuple([tuple([self.at(number, ir.Var) for number in group]) for group in groups])
            features = tuple(map(str, features))
            return replace(stmt, form=MachineForm(name, features, int(lanes), self.typed(formula), operands, is_packed))
        return stmt


def _stand_in(buffer: ir.Buffer, shape: Sequence[ir.Expr], is_formula: bool) -> Tensor:
    """Counting needs only a tensor's shape, and whether a formula gives each of its elements."""
    if not is_formula:
        return Operation(buffer.name, "", None, [(Array(shape), buffer.dtype)]).output(0)
    tensor: Tensor = compute(shape, lambda *indices: values.const(0, buffer.dtype), buffer.name)
    return tensor
