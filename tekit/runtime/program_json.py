"""A lowered program as plain lists, numbers and strings, and back.

`nodes` lists each expression and buffer once, after those that it refers to by position. Nothing that the
compiler works out is written down: a counter's range comes from its loop again, so a file cannot misstate it.
"""

from __future__ import annotations

import inspect
import typing
from typing import Any

from tekit import ir
from tekit.analysis.code_size import unrolled_size_is_bounded
from tekit.dsl.axes import THREAD_TAGS
from tekit.dsl.buffers import window
from tekit.dsl.compute import placeholder
from tekit.dsl.dot_products import NAMES as DOT_PRODUCTS
from tekit.dsl.dot_products import dot_product
from tekit.dsl.handwritten import check_names
from tekit.ir import dtypes, index, values
from tekit.ir.depth import make_room, recursive
from tekit.ir.dtypes import BOOL, FLOATS, HANDLE, INDEX, LIMITS, UNBOUNDED
from tekit.ir.expr import Expr, Fault, declare_size, intern, is_static, loop_variable, variable
from tekit.ir.operators import OPERATORS
from tekit.ir.prove import holds
from tekit.ir.stmt import LoopKind, Requirement
from tekit.lowering import checks
from tekit.passes.bounds_checks import with_bounds_checks
from tekit.runtime.arguments import is_input


@recursive
def encode(program: ir.Program) -> dict[str, object]:
    """`program` as data that `json` can write."""
    return Encoder().program(program)


@recursive
def decode(data: Any, version: int) -> ir.Program:
    """The well-typed program in `data`, with no bounds check yet; or a ValueError, TypeError or LookupError."""
    return Decoder(version).program(data)


@recursive
def made_safe(program: ir.Program) -> ir.Program:
    """A decoded program with a bounds check wherever proof fails; or a refusal, if it is not well formed."""
    check_names(program.body, program.name, frozenset(program.params), frozenset[ir.Buffer]())
    checks.barriers_are_in_kernels(program.body)
    program = with_bounds_checks(program, program.name)
    unrolled_size_is_bounded(program.body)
    return program


class Encoder:
    def __init__(self) -> None:
        self.nodes: list[list[object]] = []
        self.numbers: dict[Expr | ir.Buffer, int] = {}

    def program(self, program: ir.Program) -> dict[str, object]:
        return {
            "name": program.name,
            "params": self.refer(*program.params),
            "requirements": [[*self.refer(r.condition), r.fault.cause, r.fault.remedy] for r in program.requirements],
            "body": self.body(program.body),
            "nodes": self.nodes,
        }

    def add(self, thing: Expr | ir.Buffer, entry: list[object]) -> int:
        if thing in self.numbers:  # two loops share a counter: the second gets a new one, so forget what used the first
            self.numbers = {old: n for old, n in self.numbers.items() if thing not in getattr(old, "free", ())}
        self.numbers[thing] = len(self.nodes)
        self.nodes.append(entry)
        return self.numbers[thing]

    def number(self, thing: Expr | ir.Buffer) -> int:
        return self.numbers[thing] if thing in self.numbers else self.add(thing, self.node(thing))

    def refer(self, *things: Expr | ir.Buffer) -> list[int]:
        return [self.number(each) for each in things]

    def node(self, node: Expr | ir.Buffer) -> list[object]:
        if isinstance(node, ir.Buffer):
            sides = [self.refer(*node.shape), self.refer(*node.strides)]
            return ["input" if is_input(node) else "buffer", node.name, node.dtype, node.scope, *sides]
        args = [self.number(arg) for arg in node.args]  # recursion through `*args` would use up the C stack
        match node:
            case ir.Const(value):
                return ["const", node.type, float(value).hex() if node.type in FLOATS else int(value)]
            case ir.Var(name):
                return ["size", name, node.type, node.lo >= 0]
            case ir.Sum():
                return ["sum", args, list(node.coefficients), node.constant]
            case ir.Op(is_fused=True):
                return ["fused product", *args]
            case ir.Op(name):
                return ["op", name, args]
            case ir.Cast():
                return ["cast", node.type, *args]
            case ir.Select():
                return ["select", *args]
            case ir.Load(source):
                return ["load", *self.refer(source), args]
            case ir.Checked(_, fault):
                return ["checked", *args, fault.cause, fault.remedy]
            case ir.Call(name):
                return ["call", name, node.type, args]
            case ir.Window(source):
                return ["window", *self.refer(source), node.access, args]
        assert isinstance(node, ir.Text)
        return ["text", node.value]

    def counter(self, var: ir.Var, extent: Expr) -> int:
        return self.add(var, ["counter", var.name, *self.refer(extent)])

    def body(self, body: ir.Body) -> list[object]:
        return [[stmt.origin.stage, *self.statement(stmt)] for stmt in body]

    def statement(self, stmt: ir.Stmt) -> list[object]:
        match stmt:
            case ir.For(var, extent, kind, body):
                return ["for", self.counter(var, extent), kind, self.body(body)]
            case ir.While(condition, body):
                return ["while", *self.refer(condition), self.body(body)]
            case ir.If(condition, body, otherwise):
                return ["if", *self.refer(condition), self.body(body), self.body(otherwise)]
            case ir.Store(buffer, indices, value):
                return ["store", *self.refer(buffer, value), self.refer(*indices)]
            case ir.Let(var, value):
                return ["let", self.add(var, ["named", var.name, *self.refer(value)])]
            case ir.Allocate(buffer):
                return ["allocate", *self.refer(buffer)]
            case ir.Evaluate(value):
                return ["evaluate", *self.refer(value)]
            case ir.Prefetch(buffer, indices):
                return ["prefetch", *self.refer(buffer), self.refer(*indices)]
            case ir.Kernel(name, threads, body):
                return ["kernel", name, [[t.tag, self.counter(t.var, t.extent)] for t in threads], self.body(body)]
            case ir.Intrinsic(name, body):
                return ["intrinsic", name, self.body(body)]
        assert isinstance(stmt, ir.Barrier)
        return ["barrier"]


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(f"it holds {otherwise}")


def _type(name: str) -> str:
    return name if name == INDEX else dtypes.parse(name)


class Decoder:
    def __init__(self, version: int) -> None:
        self.version = version
        self.depth = 0
        self.nodes: list[Expr | ir.Buffer] = []
        self.extents: dict[ir.Var, Expr] = {}
        self.values: dict[ir.Var, Expr] = {}

    def program(self, data: Any) -> ir.Program:
        for entry in data["nodes"]:
            self.nodes.append(self.node(entry))
        params = tuple([self.at(number, ir.Buffer | ir.Var) for number in data["params"]])
        expect(all(isinstance(each, ir.Buffer) or each.role == "size" for each in params), "a counter as a parameter")
        requirements = tuple(
            Requirement(self.typed(condition, BOOL), Fault(str(cause), str(remedy), None))
            for condition, cause, remedy in data["requirements"]
        )
        expect(all(is_static(each.condition) for each in requirements), "a requirement on data")
        return ir.Program(str(data["name"]), params, self.body(data["body"]), requirements)

    def at(self, number: int, kind: Any = Expr) -> Any:
        expect(number >= 0 and isinstance(self.nodes[number], kind), f"a wrong reference to node {number}")
        return self.nodes[number]

    def typed(self, number: int, type: str | None = None) -> Expr:
        """An expression of `type`, or else of any type of number."""
        node: Expr = self.at(number)
        expect(node.type == type if type else node.type != HANDLE, f"node {number} with the wrong type")
        return node

    def indices(self, numbers: list[int], buffer: ir.Buffer | None = None) -> tuple[Expr, ...]:
        if buffer is not None:
            expect(len(numbers) in (1, len(buffer.shape)), f"the wrong count of indices into `{buffer.name}`")
        return tuple([self.typed(number, INDEX) for number in numbers])

    def node(self, entry: Any) -> Expr | ir.Buffer:
        match entry:
            case ["input" | "buffer" as role, str(name), dtype, str(scope), shape, strides]:
                sides, steps = self.indices(shape), self.indices(strides)
                expect(all(map(is_static, sides + steps)), f"a shape for `{name}` that depends on data")
                rows = [index.mul(step, side) for step, side in zip(steps, sides, strict=bool(steps))] + [index.ONE]
                expect(all(map(holds, map(index.less_equal, rows[1:], steps))), f"rows of `{name}` that overlap")
                tensor = placeholder(sides, dtype, name) if role == "input" else None
                return ir.Buffer(name, dtypes.parse(dtype), sides, scope, steps, tensor)
            case ["const", type, value]:
                return values.const(float.fromhex(value) if type in FLOATS else value, _type(type))
            case ["size", str(name), type, not_negative]:
                var = variable(name, _type(type))
                if not_negative:
                    declare_size(var)
                return var
            case ["counter", str(name), extent]:
                var = loop_variable(name, self.typed(extent, INDEX))
                self.extents[var] = self.at(extent)
                return var
            case ["named", str(name), number]:
                value = self.typed(number)
                var = variable(name, value.type, "loop", (value.lo, value.hi))
                self.values[var] = value
                return var
            case ["sum", args, coefficients, int(constant)]:
                return index.combine(zip(self.indices(args), map(int, coefficients), strict=True), constant)
            case ["op", name, args]:
                return self.operation(name, [self.typed(arg, self.typed(args[0]).type) for arg in args])
            case ["fused product", a, b]:
                first = self.typed(a)
                return values.fused_product(first, self.typed(b, first.type))
            case ["cast", type, value]:
                return values.cast(self.typed(value), _type(type))
            case ["select", condition, then, otherwise]:
                first = self.typed(then)
                return values.select(self.typed(condition, BOOL), first, self.typed(otherwise, first.type))
            case ["load", source, args]:
                return values.load(buffer := self.at(source, ir.Buffer), self.indices(args, buffer))
            case ["checked", value, condition, str(cause), str(remedy)]:
                return values.checked(self.typed(value), self.typed(condition, BOOL), Fault(cause, remedy, None))
            case ["call", str(name), type, args]:
                return intern(ir.Call, dtypes.parse(type), tuple(map(self.at, args)), *LIMITS[type], name)
            case ["window", source, "r" | "w" | "rw" as access, args]:
                offset, *parts = self.indices(args)
                return window(self.at(source, ir.Buffer), offset, parts[::2], parts[1::2], access)
            case ["text", str(text)]:
                return intern(ir.Text, HANDLE, (), *UNBOUNDED, text)
        raise ValueError(f"{entry!r:.60} is no expression")

    def operation(self, name: str, args: list[Expr]) -> Expr:
        row, type = OPERATORS[name], args[0].type
        arity = getattr(row.numpy, "nin", None) or len(inspect.signature(row.numpy).parameters)
        fits = {"integer": type not in FLOATS, "float": type in FLOATS, "logic": type == BOOL}.get(row.rule, True)
        expect(fits and len(args) == arity, f"`{name}` of {len(args)} values of {type}")
        if self.version == 1 and name in ("add", "sub"):  # version 1 let any added product be fused
            return values.add_or_subtract(name, *args)
        return values.apply(name, *args)

    def body(self, entries: Any) -> ir.Body:
        self.depth += 1
        make_room(self.depth)
        body = tuple([self.statement(entry, ir.Origin(str(stage))) for stage, *entry in entries])
        self.depth -= 1
        return body

    def statement(self, entry: list[Any], origin: ir.Origin) -> ir.Stmt:
        match entry:
            case ["for", counter, kind, inner] if kind in typing.get_args(LoopKind):
                var, body = self.at(counter), self.body(inner)
                expect(
                    kind in ("serial", "parallel") or isinstance(self.extents[var], ir.Const), f"an open {kind} loop"
                )
                plain = kind != "vectorized" or all(
                    isinstance(each, ir.Store | ir.Let | ir.If) for each in ir.walk(body)
                )
                expect(plain, "a vectorized loop with more than stores in it")
                return ir.For(var, self.extents[var], kind, body, origin=origin)
            case ["while", condition, inner]:
                return ir.While(self.typed(condition, BOOL), self.body(inner), origin=origin)
            case ["if", condition, then, otherwise]:
                return ir.If(self.typed(condition, BOOL), self.body(then), self.body(otherwise), origin=origin)
            case ["store", target, value, indices]:
                buffer = self.at(target, ir.Buffer)
                return ir.Store(buffer, self.indices(indices, buffer), self.typed(value, buffer.dtype), origin=origin)
            case ["let", named]:
                return ir.Let(self.at(named), self.values[self.at(named)], origin=origin)
            case ["allocate", target]:
                return ir.Allocate(self.at(target, ir.Buffer), origin=origin)
            case ["evaluate", value]:
                return ir.Evaluate(self.typed(value), origin=origin)
            case ["prefetch", target, indices]:
                return ir.Prefetch(buffer := self.at(target, ir.Buffer), self.indices(indices, buffer), origin=origin)
            case ["kernel", str(name), sides, inner]:
                threads = tuple(
                    [ir.Thread(tag, self.at(var), self.extents[self.at(var)], origin) for tag, var in sides]
                )
                known = {thread.tag for thread in threads if thread.tag in THREAD_TAGS and is_static(thread.extent)}
                expect(len(known) == len(threads), "a kernel with an impossible grid")
                return ir.Kernel(name, threads, self.body(inner), origin=origin)
            case ["intrinsic", str(name), inner]:
                # A file names no LLVM code, so only tekit's own instructions are found again.
                form = dot_product(name).form if name in DOT_PRODUCTS else None
                return ir.Intrinsic(name, self.body(inner), form, origin=origin)
            case ["barrier"]:
                return ir.Barrier(origin=origin)
        raise ValueError(f"{entry!r:.60} is no statement")
