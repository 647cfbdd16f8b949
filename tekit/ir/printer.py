"""IR as the Python-like loops that a person would write, one record for each line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tekit.ir import dtypes, index
from tekit.ir.depth import recursive
from tekit.ir.dispatch import describe
from tekit.ir.expr import (
    Call,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Native,
    Op,
    Reduce,
    Select,
    Sum,
    Text,
    Var,
    Window,
    variable,
)
from tekit.ir.names import Names
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Buffer,
    Evaluate,
    Footprint,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    Origin,
    Pragma,
    Prefetch,
    Program,
    Stmt,
    Store,
    Subroutine,
    Thread,
    While,
)
from tekit.ir.visit import expressions, walk

_CHOICE, _ATOM = 1, 20
_COMPARISON, _SUM, _PRODUCT, _SIGN = (OPERATORS[name].precedence for name in ("lt", "add", "mul", "neg"))
# A shared subexpression is written out each time it is used, until it is this long.
_LONGEST_REPEAT = 240
# An index that stands for an axis is named once, if it is this long and would be on this many lines.
_LONG_INDEX, _MANY_LINES = 12, 4


@dataclass(frozen=True, slots=True, eq=False)
class Line:
    """One printed line, and the statement or kernel's thread that it shows (None for the heading)."""

    depth: int
    text: str
    node: Stmt | Thread | None

    @property
    def origin(self) -> Origin:
        return self.node.origin if self.node else Origin()

    def __str__(self) -> str:
        return "    " * self.depth + self.text


@recursive
def show(what: Program | Body | Expr, decorate: Callable[[Expr, str], str] | None = None) -> str:
    """The text of a program, some statements or an expression. `decorate` may mark each part of an expression."""
    if isinstance(what, Const) and what.type == dtypes.INDEX and not decorate:
        return str(what.value)
    if isinstance(what, Expr):
        printer = _Printer(decorate)
        printer.name_repeats([what], None)
        return "; ".join([*map(str, printer.lines), printer.text(what)])
    return "\n".join(map(str, lines(what)))


@recursive
def lines(what: Program | Body) -> list[Line]:
    """The printed lines, each with its statement. Line n of the text is `lines(what)[n - 1]`."""
    printer = _Printer()
    if isinstance(what, Program):
        printer.program(what)
    else:
        printer.body(what)
    return printer.lines


describe.register(Expr | Program, show)
describe.register(Stmt, lambda stmt: show((stmt,)))


def _longest_stride_first(term: tuple[Expr, int]) -> tuple[int, int]:
    return -len(index.factors_of(term[0])), -abs(term[1])


def _repeated_indices(body: Body, axes: Mapping[Expr, str]) -> dict[Expr, tuple[str, set[Stmt]]]:
    """The indices among `axes` that many statements use, innermost first, each with its axis and those statements."""
    users: dict[Expr, set[Stmt]] = {}
    statements = [stmt for stmt in walk(body if axes else ()) if type(stmt) is not For and type(stmt) is not Allocate]
    for stmt in statements if len(statements) >= _MANY_LINES else ():
        for node in nodes(expressions(stmt)):
            if node in axes:
                users.setdefault(node, set()).add(stmt)
    in_order = sorted(users, key=lambda position: (position.depth, position.order))
    return {position: (axes[position], users[position]) for position in in_order if len(users[position]) >= _MANY_LINES}


class _Printer:
    def __init__(self, decorate: Callable[[Expr, str], str] | None = None) -> None:
        self.decorate = decorate
        self.lines: list[Line] = []
        self.depth = 0
        self.names: dict[object, str] = {}
        self.supply = Names()
        self.in_scope: list[str] = []  # oldest first
        self.repeated: dict[Expr, tuple[str, set[Stmt]]] = {}  # indices to name, with the statements that use each
        self.aliases: dict[Expr, str] = {}  # those that have their names now
        self.texts: dict[Expr, tuple[str, int]] = {}

    def introduce(self, thing: object, wanted: str) -> str:
        """Name a variable or buffer so that it hides no other."""
        name = self.supply.fresh(wanted if wanted.isprintable() and wanted else repr(wanted))
        if self.names.get(thing, name) != name:
            self.texts.clear()
        self.names[thing] = name
        self.in_scope.append(name)
        return name

    def name(self, thing: Var | Buffer) -> str:
        return self.names.get(thing) or self.introduce(thing, thing.name)

    def emit(self, text: str, node: Stmt | Thread | None) -> None:
        self.lines.append(Line(self.depth, text, node))

    def program(self, program: Program) -> None:
        params = [
            f"{self.name(param)}: {self.layout(param) if isinstance(param, Buffer) else param.dtype}"
            for param in program.params
        ]
        self.emit(f"def {program.name}({', '.join(params)}):", None)
        self.depth += 1
        for requirement in program.requirements:
            self.emit(f"assert {self.text(requirement.condition)}", None)
        self.repeated = _repeated_indices(program.body, program.index_names)
        self.body(program.body)

    def layout(self, buffer: Buffer) -> str:
        return f"{buffer.dtype}[{self.commas(buffer.shape) or '()'}]"

    def body(self, body: Body) -> None:
        for stmt in body:
            self.statement(stmt)
        if not body:
            self.emit("pass", None)

    def block(self, heading: str, node: Stmt | Thread | None, body: Body, scope: int) -> None:
        self.emit(heading, node)
        self.depth += 1
        named = self.name_indices(node, body) if self.repeated and isinstance(node, For | Thread) else []
        self.body(body)
        for position in named:
            del self.aliases[position]
            self.texts.clear()
        self.depth -= 1
        while len(self.in_scope) > scope:
            self.supply.release(self.in_scope.pop())

    def name_indices(self, loop: For | Thread, body: Body) -> list[Expr]:
        """Start a loop's body by naming the indices that it settles, and that many of its lines use."""
        inside = set(walk(body))
        later = {stmt.var for stmt in inside if isinstance(stmt, For | Let)}
        later.update(thread.var for stmt in inside if isinstance(stmt, Kernel) for thread in stmt.threads)
        named = []
        for position, (axis, users) in self.repeated.items():
            if position in self.aliases or len(users & inside) < _MANY_LINES or not later.isdisjoint(position.free):
                continue
            if len(text := self.text(position)) >= _LONG_INDEX:
                alias = variable(axis, role="loop")
                self.aliases[position] = self.introduce(alias, axis)
                self.emit(f"{self.aliases[position]} = {text}", Let(alias, position, origin=loop.origin))
                self.texts.clear()
                named.append(position)
        return named

    def statement(self, stmt: Stmt) -> None:
        named = self.name_repeats(expressions(stmt), stmt)
        scope = len(self.in_scope)
        match stmt:
            case For(var, extent, kind, body):
                count = f"{'range' if kind == 'serial' else kind}({self.text(extent)})"
                remark = f"  # in registers: {self.footprints(stmt.registers)}" if stmt.registers else ""
                self.block(f"for {self.introduce(var, var.name)} in {count}:{remark}", stmt, body, scope)
            case Store():
                self.emit(self.store(stmt), stmt)
            case If(condition, body, otherwise):
                self.block(f"if {self.text(condition)}:", stmt, body, scope)
                if otherwise:
                    self.block("else:", stmt, otherwise, scope)
            case Allocate(buffer, reuses):
                scope_name = "" if buffer.scope == "global" else f', "{buffer.scope}"'
                strides = f", strides=[{self.commas(buffer.strides)}]" if buffer.strides else ""
                reused = f", reusing={self.name(reuses)}" if reuses else ""
                name = self.introduce(buffer, buffer.name)
                self.emit(f"{name} = allocate({self.layout(buffer)}{scope_name}{strides}{reused})", stmt)
            case Kernel(name, threads, body):
                outside = self.depth
                self.emit(f"with kernel({name!r}):", stmt)
                for thread in sorted(threads, key=lambda each: (each.is_block, each.tag), reverse=True):  # x is fastest
                    self.depth += 1
                    count = f"{'blocks' if thread.is_block else 'threads'}({self.text(thread.extent)})"
                    self.emit(f"for {self.introduce(thread.var, thread.tag)} in {count}:", thread)
                last = self.lines.pop()
                self.block(last.text, last.node, body, scope)
                self.depth = outside
            case While(condition, body):
                self.block(f"while {self.text(condition)}:", stmt, body, scope)
            case Subroutine(name, body):
                self.block(f"with function({name!r}):", stmt, body, scope)
            case Intrinsic(name, body):
                self.block(f"with intrinsic({name!r}):", stmt, body, scope)
            case Pragma(name, value, body):
                self.block(f"with pragma({name!r}{'' if value is None else f', {value!r}'}):", stmt, body, scope)
            case Let(var, value):
                text = self.text(value)
                self.emit(f"{self.introduce(var, var.name)} = {text}", stmt)
            case Evaluate(value):
                self.emit(self.text(value), stmt)
            case Prefetch(buffer, indices):
                self.emit(f"prefetch({self.element(buffer, indices)})", stmt)
            case Barrier():
                self.emit("barrier()", stmt)
        if named:
            self.texts.clear()

    def store(self, store: Store) -> str:
        target = self.element(store.buffer, store.indices)
        match store.value:
            case Op("add" | "sub" | "mul" as name, (Load(store.buffer) as old, change)) if self.text(old) == target:
                return f"{target} {OPERATORS[name].python}= {self.text(change)}"
        return f"{target} = {self.text(store.value)}"

    def footprints(self, held: tuple[Footprint, ...]) -> str:
        """Such as `8 vectors of C.local`."""
        counts = Counter((each.buffer, "vector" if len(each.steps) > 1 else "element") for each in held)
        return ", ".join(
            f"{count} {unit if count == 1 else f'{unit}s'} of {self.name(buffer)}"
            for (buffer, unit), count in counts.items()
        )

    def name_repeats(self, roots: tuple[Expr, ...] | list[Expr], stmt: Stmt | None) -> bool:
        """Give long shared subexpressions a line of their own, or the text could grow exponentially."""
        if all(root.depth < 12 for root in roots):
            return False
        uses = Counter(arg for node in nodes(roots) for arg in node.args)
        before = len(self.lines)
        for node in sorted([node for node, count in uses.items() if count > 1], key=lambda node: node.depth):
            if len(text := self.text(node)) > _LONGEST_REPEAT:
                name = self.introduce(object(), f"t{len(self.lines) - before}")
                self.emit(f"{name} = {text}", stmt)
                self.texts[node] = name, _ATOM
        return len(self.lines) > before

    def commas(self, exprs: tuple[Expr, ...]) -> str:
        return ", ".join([self.text(expr) for expr in exprs])

    def element(self, buffer: Buffer, indices: tuple[Expr, ...]) -> str:
        flat = "" if len(indices) == len(buffer.shape) else ".flat"
        return f"{self.name(buffer)}{flat}[{self.commas(indices) or '()'}]"

    def text(self, expr: Expr, binding: int = 0) -> str:
        """`expr`, in brackets if it binds less tightly than `binding`."""
        known = self.texts.get(expr)
        if known is None:
            known = self.spell(expr)
            known = self.texts[expr] = (self.decorate(expr, known[0]), known[1]) if self.decorate else known
        return known[0] if known[1] >= binding else f"({known[0]})"

    def spell(self, expr: Expr) -> tuple[str, int]:
        if expr in self.aliases:
            return self.aliases[expr], _ATOM
        match expr:
            case Var():
                return self.name(expr), _ATOM
            case Const(value):
                text = str(dtypes.numpy_type(expr.type).type(value) if expr.type in dtypes.FLOATS else value)
                return text, _SIGN if text[0] == "-" else _ATOM
            case Sum():
                return self.sum(expr)
            case Load(source, indices):
                return self.element(source, indices), _ATOM
            case Op(name, args):
                return self.operator(name, args)
            case Select((test, then, otherwise)):
                tight = _CHOICE + 1
                return f"{self.text(then, tight)} if {self.text(test, tight)} else {self.text(otherwise)}", _CHOICE
            case Cast((value,)) if expr.type == dtypes.INDEX:
                return self.text(value, _ATOM), _ATOM
            case Cast((value,)):
                return f"{expr.type}({self.text(value)})", _ATOM
            case Checked((value, _)):
                return f"checked({self.text(value)})", _ATOM
            case Call(name, args):
                return f"{name}({self.commas(args)})", _ATOM
            case Native(form, args):
                return f"{form.name}({self.commas(args)})", _ATOM
            case Text(value):
                return repr(value), _ATOM
            case Window(source):
                start = f"{self.name(source)}.flat[{self.text(expr.offset)}:]"
                if expr.is_pointer:
                    return start, _ATOM
                return f"window({start}, [{self.commas(expr.shape)}], strides=[{self.commas(expr.strides)}])", _ATOM
        assert isinstance(expr, Reduce)
        where = "" if expr.condition is index.TRUE else f", where={self.text(expr.condition)}"
        init = f", init={self.commas(expr.init)}" if expr.init else ""
        axes = self.commas(tuple(axis.var for axis in expr.axis))
        result = f"[{expr.value_index}]" if len(expr.source) > 1 else ""
        return f"{expr.combiner.name}({self.commas(expr.source)}, axis=[{axes}]{where}{init}){result}", _ATOM

    def operator(self, name: str, args: tuple[Expr, ...]) -> tuple[str, int]:
        row = OPERATORS[name]
        binding = row.precedence
        if not binding:
            return f"{name}({self.commas(args)})", _ATOM
        if len(args) == 1:
            return row.python + self.text(args[0], binding), binding
        left, right = self.text(args[0], binding + (binding == _COMPARISON)), self.text(args[1], binding + 1)
        return f"{left} {row.python} {right}", binding

    def sum(self, expr: Sum) -> tuple[str, int]:
        match expr.args, expr.coefficients:  # `min(n - i, 4)` rather than the canonical `4 - max(i - n + 4, 0)`
            case (Op("min" | "max" as name, args),), (1 | -1 as sign,):
                operands = tuple([index.combine([(arg, sign)], expr.constant) for arg in args])
                return self.operator(name if sign > 0 else {"min": "max", "max": "min"}[name], operands)
        terms = sorted(zip(expr.args, expr.coefficients, strict=True), key=_longest_stride_first)
        parts = [
            (weight < 0, self.text(atom, _PRODUCT) + (f" * {abs(weight)}" if abs(weight) != 1 else ""), atom)
            for atom, weight in terms
        ]
        if expr.constant:
            parts.append((expr.constant < 0, str(abs(expr.constant)), expr))
        lead = next((part for part in parts if not part[0]), parts[0])  # `n - i` rather than `-i + n`
        text = lead[1] if not lead[0] else f"-({lead[1]})" if isinstance(lead[2], Op) else f"-{lead[1]}"
        text += "".join([f" {'-' if part[0] else '+'} {part[1]}" for part in parts if part is not lead])
        return text, _SUM if len(parts) > 1 else _PRODUCT
