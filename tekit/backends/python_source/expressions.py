"""Expressions as Python that numba gives tekit's meaning. One that is long, or checked, takes lines of its own."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tekit.backends.python_source.vocabulary import HELPERS, PythonNames, numpy_name, refuse
from tekit.errors import Location
from tekit.ir import dtypes, index
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, LIMITS, SIGNED, UNSIGNED
from tekit.ir.expr import Call, Cast, Checked, Const, Expr, Load, Op, Select, Sum, Var
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Buffer, Stmt
from tekit.ir.visit import expressions

_ATOM, _CHOICE = 20, 1
_COMPARISON, _SUM, PRODUCT, SIGN = (OPERATORS[name].precedence for name in ("lt", "add", "mul", "neg"))
_LONGEST_REPEAT, _LONGEST = 60, 300  # characters of an expression, before it is given a name
_MOST_LOOPS, _MOST_INDENTS = 19, 95  # what Python can nest
Spelling = tuple[str, int]  # some text, and how tightly it binds


class ExpressionWriter:
    """The lines of the function being written, and the names in them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth, self.loops = 1, 0
        self.supply = PythonNames()
        self.names: dict[Var | Buffer, str] = {}
        self.mentioned: set[Var | Buffer] = set()
        self.helpers: dict[str, None] = {}
        self.uses_math = False
        # These three are about the statement being written.
        self.location: Location | None = None
        self.uses: Counter[Expr] = Counter()
        self.spelled: dict[Expr, Spelling] = {}

    def name(self, thing: Var | Buffer) -> str:
        if thing not in self.names:
            self.names[thing] = self.supply.fresh(thing.name)
        self.mentioned.add(thing)
        return self.names[thing]

    def start(self, stmt: Stmt) -> None:
        """Forget earlier statements' values, since memory may have changed."""
        self.location = stmt.origin.location
        self.uses = Counter(arg for node in nodes(expressions(stmt)) for arg in node.args)
        self.spelled = {}

    def emit(self, text: str) -> None:
        if self.depth > _MOST_INDENTS or self.loops > _MOST_LOOPS:
            refuse("it is nested more deeply than Python allows", self.location)
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        """Indent what is written meanwhile under `heading`."""
        self.emit(heading)
        outside = self.depth, self.loops
        self.depth += 1
        if heading.startswith(("for ", "while ")):
            self.loops += 1
        yield
        self.depth, self.loops = outside

    def aside(self, node: Expr) -> tuple[list[str], Spelling]:
        """The spelling of something that may not run, and the lines, one level deeper, that must come before it."""
        outside = self.lines, self.spelled
        self.lines, self.spelled = [], dict(self.spelled)
        self.depth += 1
        spelling, lines = self.spelling(node), self.lines
        self.depth -= 1
        self.lines, self.spelled = outside
        return lines, spelling

    def element(self, buffer: Buffer, indices: tuple[Expr, ...]) -> str:
        if is_flat(buffer):
            return f"{self.name(buffer)}[{self.text(buffer.offset(indices))}]"
        flat = "" if len(indices) == len(buffer.shape) else ".flat"
        return f"{self.name(buffer)}{flat}[{', '.join([self.text(at) for at in indices])}]"

    def text(self, node: Expr, binding: int = 0) -> str:
        return _bracketed(self.spelling(node), binding)

    def spelling(self, node: Expr) -> Spelling:
        if node not in self.spelled:
            self.spelled[node] = self.spell(node)
            is_repeated = self.uses[node] > 1 and type(node) is not Load
            if len(self.spelled[node][0]) > (_LONGEST_REPEAT if is_repeated else _LONGEST):
                self.named(node)
        return self.spelled[node]

    def named(self, node: Expr) -> str:
        """Work `node` out on a line of its own, unless it has a name already."""
        text = self.text(node)
        if not text.isidentifier():
            name = self.supply.fresh("t")
            self.emit(f"{name} = {text}")
            self.spelled[node] = name, _ATOM
        return self.text(node)

    def call(self, function: str, *operands: Expr | str) -> Spelling:
        if function in HELPERS:
            self.helpers[function] = None
        return f"{function}({', '.join([x if isinstance(x, str) else self.text(x) for x in operands])})", _ATOM

    def spell(self, node: Expr) -> Spelling:
        match node:
            case Var():
                return self.name(node), _ATOM
            case Const(value):
                return self.constant(value, node.type)
            case Sum():
                return self.sum(node)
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
                return spelling if is_exact else self.call(numpy_name(node.type), spelling[0])
            case Cast((value,)) if value.type in FLOATS and node.type in dtypes.INTEGERS:
                ends = LIMITS["int64" if node.type == INDEX else node.type]
                return self.call("saturated", value, *[self.constant(end, node.type)[0] for end in ends])
            case Cast((value,)):
                return self.call(numpy_name(node.type), value)
            case Checked((value, condition)):
                name = self.named(value)
                with self.block(f"if not ({self.text(condition)}):"):
                    self.emit(self.failure(node, name))
                return name, _ATOM
        assert isinstance(node, Call)
        refuse(f"it calls the registered function {node.name!r}", self.location)

    def failure(self, check: Checked, value: str) -> str:
        """The statement that ends the call when a check fails."""
        message = check.fault.explain("the value that follows")[0]
        return f"raise ValueError({message!r}, {value})"

    def sum(self, node: Sum) -> Spelling:
        terms = []
        for atom, coefficient in zip(node.args, node.coefficients, strict=True):
            weight = dtypes.wrap(coefficient, "int64")
            term = self.text(atom, PRODUCT + 1 if weight < 0 else PRODUCT)  # `-a // 2` is not `-(a // 2)`
            terms.append((weight, term if abs(weight) == 1 else f"{term} * {_magnitude(weight)}"))
        if constant := dtypes.wrap(node.constant, "int64"):
            terms.append((constant, _magnitude(constant)))
        (first_weight, first), *others = terms
        text = f"-{first}" if first_weight < 0 else first
        for weight, term in others:
            text += f" - {term}" if weight < 0 else f" + {term}"
        return text, _SUM

    def constant(self, value: float, type: str) -> Spelling:
        if type in FLOATS:
            text = str(dtypes.numpy_type(type).type(value))
            text = text if math.isfinite(value) else text.replace("inf", "np.inf").replace("nan", "np.nan")
        else:
            text = str(bool(value) if type == BOOL else dtypes.wrap(int(value), "int64" if type == INDEX else type))
        if type in UNSIGNED or (type in FLOATS and type != "float64"):
            return self.call(numpy_name(type), text)
        return text, SIGN if text[0] == "-" else _ATOM

    def choice(self, node: Expr, test: Expr, then: Expr, otherwise: Expr) -> Spelling:
        condition = self.spelling(test)
        (first, yes), (second, no) = [self.aside(x) if x.reads else ([], self.spelling(x)) for x in (then, otherwise)]
        if not (first or second):
            if isinstance(node, Op):
                binding, right = OPERATORS[node.name].precedence, yes if node.name == "and" else no
                return f"{_bracketed(condition, binding)} {node.name} {_bracketed(right, binding)}", binding
            return f"{_bracketed(yes, _CHOICE + 1)} if {_bracketed(condition, _CHOICE + 1)} else {no[0]}", _CHOICE
        name = self.supply.fresh("t")
        for heading, lines, (text, _) in (f"if {condition[0]}:", first, yes), ("else:", second, no):
            with self.block(heading):
                self.lines += lines
                self.emit(f"{name} = {text}")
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
        if name == "fma":
            return f"{self.text(args[0], PRODUCT)} * {self.text(args[1], SIGN)} + {self.text(args[2], PRODUCT)}", _SUM
        if name == "round":
            return self.call("round_away", *args)
        self.uses_math |= name == "erf"
        row = OPERATORS[name]
        if not (binding := row.precedence):
            return self.call(name if name in ("min", "max") and type not in FLOATS else row.python, *args)
        if len(args) == 1:
            return row.python + self.text(args[0], binding), binding
        left = self.text(args[0], binding + 1 if binding == _COMPARISON else binding)  # Python chains `a < b < c`
        right = self.text(args[1], binding + 1)
        if name.startswith("shift") and not 0 <= args[1].lo <= args[1].hi < dtypes.BITS[type]:
            right = f"({right} & {self.constant(dtypes.BITS[type] - 1, type)[0]})"
        return f"{left} {row.python} {right}", binding


def is_flat(buffer: Buffer) -> bool:
    """Whether its array has one dimension whatever its shape, since it has gaps or no dimensions."""
    return bool(buffer.strides) or not buffer.shape


def _bracketed(spelling: Spelling, binding: int) -> str:
    return spelling[0] if spelling[1] >= binding else f"({spelling[0]})"


def _magnitude(number: int) -> str:
    """2 ** 63 would be unsigned to numba. The lowest int64 wraps to the same sum."""
    return str(dtypes.wrap(abs(number), "int64"))
