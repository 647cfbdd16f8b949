"""A CPU program as a plain numba function, to read, paste and run. It gives the same results, though more slowly.

for i.outer in range(4):              for i_outer in range(4):
    B[i.outer] = A[i.outer] * 2.0         B[i_outer] = A[i_outer] * np.float32(2.0)
"""

from __future__ import annotations

import keyword
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NoReturn

from tekit.errors import TargetError
from tekit.ir import dtypes, index
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, LIMITS, SIGNED, UNSIGNED
from tekit.ir.expr import Cast, Checked, Const, Expr, Load, Op, Select, Sum, Var
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes, substitute
from tekit.ir.stmt import (
    Allocate,
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Let,
    Prefetch,
    Program,
    Stmt,
    Store,
    While,
)
from tekit.ir.visit import expressions, walk
from tekit.runtime.sizes import Solver

# What numba lacks, or means otherwise. Only those that a program uses are written out.
_HELPERS = {
    "checked": "(value, is_fine, message):\n    if not is_fine:\n        raise ValueError(message, value)\n"
    "    return value",
    "floordiv": "(a, b):\n    return -a if b == -1 else a // b",
    "truncdiv": "(a, b):\n    return -a if b == -1 else a // b + (a % b != 0 and (a < 0) != (b < 0))",
    "truncmod": "(a, b):\n    return a % b - b * (a % b != 0 and (a < 0) != (b < 0))",
    "popcount": "(a, bits):\n    return sum([np.int64(a) >> bit & 1 for bit in range(bits)])",
    "round_away": "(a):\n    return np.trunc(a) + np.sign(a) if np.abs(a - np.trunc(a)) == 0.5 else np.rint(a)",
    "saturated": "(a, least, most):\n    if a <= least or a >= most:\n        return least if a <= least else most\n"
    "    return type(most)(a) if a == a else type(most)(0)",
}
_RESERVED = {
    *_HELPERS,
    *keyword.kwlist,
    "math",
    "max",
    "min",
    "njit",
    "np",
    "prange",
    "range",
    "sum",
    "type",
    "ValueError",
}
_ATOM, _CHOICE = 20, 1
_COMPARISON, _SUM, _PRODUCT, _SIGN = (OPERATORS[name].precedence for name in ("lt", "add", "mul", "neg"))
_LONGEST_REPEAT, _LONGEST = 60, 300  # characters of an expression, before it is given a name
_MOST_LOOPS, _MOST_INDENTS = 19, 95  # what Python can nest
Spelling = tuple[str, int]  # some text, and how tightly it binds


def njit_source(program: Program) -> str:
    """The text of a module that defines `program` as an `@njit` function of NumPy arrays and scalars."""
    writer = _Writer()
    heading = writer.function(program)
    uses_math = any("math.erf(" in line for line in writer.lines)
    imports = (
        "import math\n\n" * uses_math + "import numpy as np\nfrom numba import njit" + ", prange" * writer.parallel
    )
    helpers = [f'@njit(error_model="numpy")\ndef {name}{_HELPERS[name]}' for name in writer.helpers]
    decorator = f'@njit(error_model="numpy"{", parallel=True" * writer.parallel})'
    return "\n\n\n".join([imports, *helpers, "\n".join([decorator, heading, *writer.lines])]) + "\n"


def _refuse(reason: str) -> NoReturn:
    raise TargetError(f"this program cannot be written for numba's @njit: {reason}.", 'Read get_source("ir") instead.')


def _numpy(type: str) -> str:
    if type == "float16":
        _refuse("numba has no float16")
    return "np.bool_" if type == BOOL else f"np.{dtypes.numpy_type(type)}"


def _tuple(parts: Iterable[str]) -> str:
    listed = list(parts)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth, self.loops = 1, 0
        self.names: dict[object, str] = {}
        self.taken = set(_RESERVED)
        self.helpers: dict[str, None] = {}
        self.parallel = self.in_parallel = False
        self.uses: Counter[Expr] = Counter()  # in the statement being written
        self.spelled: dict[Expr, Spelling] = {}

    def fresh(self, wanted: str) -> str:
        stem = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", wanted)).strip("_")
        name = stem = stem if stem.isidentifier() else f"v{stem}"
        count = 0
        while name in self.taken:
            name = f"{stem}_{(count := count + 1)}"
        self.taken.add(name)
        return name

    def name(self, thing: Var | Buffer) -> str:
        if thing not in self.names:
            self.names[thing] = self.fresh(thing.name)
        return self.names[thing]

    def emit(self, text: str) -> None:
        if self.depth > _MOST_INDENTS or self.loops > _MOST_LOOPS:
            _refuse("it is nested more deeply than Python allows")
        self.lines.append("    " * self.depth + text)

    def function(self, program: Program) -> str:
        heading = f"def {self.fresh(program.name)}({', '.join(map(self.name, program.params))}):"
        for param in program.params:
            cast = _numpy(param.type if isinstance(param, Var) else param.dtype)
            if isinstance(param, Var):
                self.emit(f"{self.name(param)} = {cast}({self.name(param)})")
        solver = Solver(program)
        for var, buffer, side in solver.steps:
            start, then = [substitute(buffer.shape[side], {var: trial}) for trial in (index.ZERO, index.ONE)]
            found, step = f"{self.name(buffer)}.shape[{side}]", index.sub(then, start)
            found = found if start is index.ZERO else f"({found} - {self.text(start, _PRODUCT)})"
            self.emit(f"{self.name(var)} = {found}{'' if step is index.ONE else f' // {self.text(step, _SIGN)}'}")
        for buffer in solver.buffers:
            self.emit(f"assert {self.name(buffer)}.shape == {self.shape(buffer)}")
        for requirement in program.requirements:
            self.emit(f"assert {self.text(requirement.condition)}")
        self.body(program.body)
        return heading

    def shape(self, buffer: Buffer) -> str:
        sides = (buffer.size,) if buffer.strides else buffer.shape
        return _tuple([self.text(side) if side.lo >= 0 else f"max({self.text(side)}, 0)" for side in sides])

    def body(self, body: Body) -> None:
        before = len(self.lines)
        for stmt in body:
            self.uses = Counter(arg for node in nodes(expressions(stmt)) for arg in node.args)
            self.spelled = {}
            self.statement(stmt)
        if len(self.lines) == before:
            self.emit("pass")

    def block(self, heading: str, write: Callable[[], None], is_loop: bool = False) -> None:
        self.emit(heading)
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        write()
        self.depth, self.loops = self.depth - 1, self.loops - is_loop

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case For():
                self.loop(stmt)
            case While():
                self.repeat(stmt)
            case If(condition, then, otherwise):
                self.block(f"if {self.text(condition)}:", lambda: self.body(then))
                if otherwise:
                    self.block("else:", lambda: self.body(otherwise))
            case Store(buffer, indices, value):
                target = self.element(buffer, indices)
                match value:
                    case Op("add" | "sub" | "mul" as name, (Load() as old, rest)) if self.text(old) == target:
                        self.emit(f"{target} {OPERATORS[name].python}= {self.text(rest)}")
                    case _:
                        self.emit(f"{target} = {self.text(value)}")
            case Let(var, value):
                self.emit(f"{self.name(var)} = {self.text(value)}")
            case Allocate(buffer):
                self.emit(f"{self.name(buffer)} = np.empty({self.shape(buffer)}, {_numpy(buffer.dtype)})")
            case Evaluate(value):
                self.emit(self.text(value))
            case Intrinsic(name, body):
                self.emit(f"# the intrinsic {name!r}")
                self.body(body)
            case Prefetch():
                pass
            case _:
                _refuse("it runs on GPU threads")

    def loop(self, stmt: For) -> None:
        extent, name = self.text(stmt.extent), self.name(stmt.var)
        inner = (
            nodes([expr for each in walk(stmt.body) for expr in expressions(each)]) if stmt.kind == "parallel" else []
        )
        # numba cannot raise from a prange, and counts it with unsigned numbers, which would turn indices into floats.
        if stmt.kind != "parallel" or self.in_parallel or any(isinstance(node, Checked) for node in inner):
            remark = "" if stmt.kind == "serial" else f"  # {stmt.kind}"
            return self.block(f"for {name} in range({extent}):{remark}", lambda: self.body(stmt.body), is_loop=True)
        step, self.parallel, self.in_parallel = self.fresh("step"), True, True

        def write() -> None:
            self.emit(f"{name} = np.int64({step})")
            self.body(stmt.body)

        self.block(f"for {step} in prange({extent if stmt.extent.lo >= 0 else f'max({extent}, 0)'}):", write, True)
        self.in_parallel = False

    def repeat(self, stmt: While) -> None:
        lines, (condition, _) = self.aside(stmt.condition)

        def write() -> None:
            if lines:
                self.lines += lines
                self.block(f"if not ({condition}):", lambda: self.emit("break"))
            self.body(stmt.body)

        self.block(f"while {'True' if lines else condition}:", write, is_loop=True)

    def aside(self, node: Expr) -> tuple[list[str], Spelling]:
        """The spelling of something that may not run, and the lines, one level deeper, that must come before it."""
        outside, self.lines, self.spelled = (self.lines, self.spelled), [], dict(self.spelled)
        self.depth += 1
        spelling, lines = self.spelling(node), self.lines
        self.depth -= 1
        self.lines, self.spelled = outside
        return lines, spelling

    def element(self, buffer: Buffer, indices: tuple[Expr, ...]) -> str:
        flat = ".flat" if len(indices) != len(buffer.shape) and not buffer.strides else ""
        places = (buffer.offset(indices),) if buffer.strides else indices
        return f"{self.name(buffer)}{flat}[{', '.join([self.text(at) for at in places]) or '()'}]"

    def text(self, node: Expr, binding: int = 0) -> str:
        return _bracketed(self.spelling(node), binding)

    def spelling(self, node: Expr) -> Spelling:
        if node not in self.spelled:
            text, binding = self.spell(node)
            if len(text) > (_LONGEST_REPEAT if self.uses[node] > 1 and type(node) is not Load else _LONGEST):
                name = self.fresh("t")
                self.emit(f"{name} = {text}")
                text, binding = name, _ATOM
            self.spelled[node] = text, binding
        return self.spelled[node]

    def call(self, function: str, *operands: Expr | str) -> Spelling:
        if function in _HELPERS:
            self.helpers[function] = None
        return f"{function}({', '.join([x if isinstance(x, str) else self.text(x) for x in operands])})", _ATOM

    def spell(self, node: Expr) -> Spelling:
        match node:
            case Var():
                return self.name(node), _ATOM
            case Const(value):
                return self.constant(value, node.type)
            case Sum(atoms, weights, constant):
                terms = [
                    (weight, self.text(atom, _PRODUCT + (weight < 0)) + (f" * {abs(weight)}" * (abs(weight) != 1)))
                    for atom, weight in zip(atoms, [dtypes.wrap(each, "int64") for each in weights], strict=True)
                ]
                terms += [(constant, str(abs(constant)))] if (constant := dtypes.wrap(constant, "int64")) else []
                text = "".join([f" {'-' if weight < 0 else '+'} {term}" for weight, term in terms])
                return text[3:] if text[1] == "+" else f"-{text[3:]}", _SUM
            case Load(buffer, indices):
                return self.element(buffer, indices), _ATOM
            case Select((test, then, otherwise)):
                return self.choice(node, test, then, otherwise)
            case Op("and", (a, b)) if b.reads:
                return self.choice(node, a, b, index.FALSE)
            case Op("or", (a, b)) if b.reads:
                return self.choice(node, a, index.TRUE, b)
            case Op():
                spelling = self.operator(node)
                # numba widens small integers to 64 bits, where they have to wrap.
                is_exact = node.type in (INDEX, BOOL, "int64", *FLOATS) or node.name in ("min", "max")
                return spelling if is_exact else self.call(_numpy(node.type), spelling[0])
            case Cast((value,)) if value.type in FLOATS and node.type in dtypes.INTEGERS:
                ends = LIMITS["int64" if node.type == INDEX else node.type]
                return self.call("saturated", value, *[self.constant(end, node.type)[0] for end in ends])
            case Cast((value,)):
                return self.call(_numpy(node.type), value)
            case Checked((value, condition), fault):
                return self.call("checked", value, condition, repr(fault.explain("the value that follows")[0]))
        _refuse("it calls a Python function")

    def constant(self, value: float, type: str) -> Spelling:
        if type in FLOATS:
            text = str(dtypes.numpy_type(type).type(value))
            text = text if math.isfinite(value) else text.replace("inf", "np.inf").replace("nan", "np.nan")
        else:
            text = str(bool(value) if type == BOOL else dtypes.wrap(int(value), "int64" if type == INDEX else type))
        if type in UNSIGNED or (type in FLOATS and type != "float64"):
            return self.call(_numpy(type), text)
        return text, _SIGN if text[0] == "-" else _ATOM

    def choice(self, node: Expr, test: Expr, then: Expr, otherwise: Expr) -> Spelling:
        condition = self.spelling(test)
        (first, yes), (second, no) = [self.aside(x) if x.reads else ([], self.spelling(x)) for x in (then, otherwise)]
        if not (first or second):
            if isinstance(node, Op):
                binding, right = OPERATORS[node.name].precedence, yes if node.name == "and" else no
                return f"{_bracketed(condition, binding)} {node.name} {_bracketed(right, binding)}", binding
            return f"{_bracketed(yes, _CHOICE + 1)} if {_bracketed(condition, _CHOICE + 1)} else {no[0]}", _CHOICE
        name = self.fresh("t")
        for heading, lines, (text, _) in (f"if {condition[0]}:", first, yes), ("else:", second, no):
            self.emit(heading)
            self.lines += [*lines, f"{'    ' * (self.depth + 1)}{name} = {text}"]
        return name, _ATOM

    def operator(self, node: Op) -> Spelling:
        name, args, type = node.name, node.args, node.args[0].type
        is_signed = type in SIGNED or type == INDEX
        if name in ("truncdiv", "truncmod") and not is_signed:
            name = name.replace("trunc", "floor")
        if name in ("truncdiv", "truncmod") or (name == "floordiv" and is_signed and args[1].lo < 0):
            return self.call(name, *args)
        if name == "popcount":
            return self.call(name, *args, str(dtypes.BITS[type]))
        if name == "round":
            return self.call("round_away", *args)
        row = OPERATORS[name]
        if not (binding := row.precedence):
            return self.call(name if name in ("min", "max") and type not in FLOATS else row.python, *args)
        if len(args) == 1:
            return row.python + self.text(args[0], binding), binding
        left, right = self.text(args[0], binding + (binding == _COMPARISON)), self.text(args[1], binding + 1)
        if name.startswith("shift") and not 0 <= args[1].lo <= args[1].hi < dtypes.BITS[type]:
            right = f"({right} & {self.constant(dtypes.BITS[type] - 1, type)[0]})"
        return f"{left} {row.python} {right}", binding


def _bracketed(spelling: Spelling, binding: int) -> str:
    return spelling[0] if spelling[1] >= binding else f"({spelling[0]})"
