"""Expressions as C, in a kernel or on the host.

A long value gets a name, so the text stays small however much the expression shares.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

from tekit.analysis.speculation import Speculation
from tekit.backends.gpu.blocks import Block, Blocks
from tekit.backends.gpu.spelling import BITS, LOOSE, OR, PRODUCT, SUM, Code, Spelling, c_type, index_type
from tekit.ir import index
from tekit.ir.dtypes import FLOATS, INDEX, LIMITS
from tekit.ir.expr import Cast, Const, Expr, Op, Select, Sum, Var
from tekit.ir.operators import DIVISIONS

_LONGEST_TEXT = 100


class ExpressionPrinter(ABC):
    """Writes the expressions of one function, and notes the scalars that they turn out to need."""

    def __init__(self, spelling: Spelling, taken: Iterable[str] = ()) -> None:
        self.spelling = spelling
        self.blocks = Blocks(spelling, taken)
        self.scalars: dict[Var, Code] = {}
        self.uses_doubles = False
        self.value_bytes = 0  # of all the values worked out
        self.speculation = Speculation()
        self.being_named: Expr | None = None  # the value of the `Let` at hand, which needs no second name

    @abstractmethod
    def reading(self, expr: Expr, wanted: str) -> Code:
        """A `Load`, a `Checked` or a `Call`."""

    def is_lasting(self, expr: Expr) -> bool:
        """Whether its code will still be right in the next statement."""
        return not expr.reads

    def value(self, expr: Expr, wanted: str = "part") -> Code:
        """The code for `expr`. Lines that it needs are written first; `wanted` is a name for them."""
        self.uses_doubles |= expr.type == "float64"
        if isinstance(expr, Const):
            return self.spelling.literal(expr)
        blocks = self.blocks
        if (known := blocks.recall(expr)) is None:
            known = self.spelled(expr, wanted)
            if len(known.text) > _LONGEST_TEXT:
                known = blocks.name(known, wanted)
            elif (
                isinstance(expr, Op) and expr.name in DIVISIONS and expr.type == INDEX and expr is not self.being_named
            ):
                known = blocks.name(known, _division_name(expr))
            block = blocks.stack[-1]
            (block.lasting if self.is_lasting(expr) else block.passing)[expr] = known
            self.value_bytes += max(8, known.lanes * BITS[known.scalar] // 8)
        return known

    def value_as(self, expr: Expr, scalar: str, wanted: str = "part") -> Code:
        return self.spelling.cast(self.value(expr, wanted), scalar)

    def spelled(self, expr: Expr, wanted: str) -> Code:
        """The code for an expression that no open block has worked out."""
        match expr:
            case Var():
                if (found := self.blocks.find(expr) or self.scalars.get(expr)) is None:
                    found = self.scalars[expr] = Code(self.blocks.names.fresh(expr.name), c_type(expr))
                return found
            case Sum():
                return self._sum(expr, wanted)
            case Select((test, then, otherwise)):
                return self.choice(self.value(test), then, otherwise)
            case Op("and" | "or", (left, right)) if right.reads:
                return self._connective(expr, self.value(left), right)
            case Op(_, args):
                return self.spelling.operator(expr, [self.value(arg) for arg in args])
            case Cast((operand,)) if expr.type == INDEX and operand.type not in FLOATS:
                return self.value_as(operand, c_type(expr))
            case Cast((operand,)):
                return self.spelling.convert(self.value(operand), "int64" if expr.type == INDEX else expr.type)
        return self.reading(expr, wanted)

    def _sum(self, expr: Sum, wanted: str) -> Code:
        """Many terms get a name without the constant, which is all that differs between an unrolled tile's offsets."""
        terms, constant = index.terms_of(expr)
        if len(terms) <= 2 or expr is self.being_named:
            return self._added(terms, constant)
        key, block = tuple(terms.items()), self.blocks.stack[-1]
        if (shared := self.blocks.recall(key)) is None:
            shared = self.blocks.name(self._added(terms, 0), wanted)
            (block.passing if expr.reads else block.lasting)[key] = shared
        return self._added(terms, constant, shared) if constant else shared

    def _added(self, terms: index.Terms, constant: int, shared: Code | None = None) -> Code:
        """The sum of `terms`, which `shared` may hold already, and `constant`."""
        parts = [(shared, 1)] if shared else [(self.value(atom), weight) for atom, weight in terms.items()]
        reach = abs(constant) + sum(abs(weight) * max(-atom.lo, atom.hi, 1) for atom, weight in terms.items())
        scalar = "long" if any(code.scalar == "long" for code, _ in parts) else index_type(0, reach)
        if LIMITS["int64"][1] < reach < math.inf:
            total = self.value_as(index.number(constant), "long")
            for code, weight in parts:
                factors = self.spelling.cast(code, "long"), self.value_as(index.number(weight), "long")
                total = self.spelling.wrapping("add", total, self.spelling.wrapping("mul", *factors))
            return total
        added, subtracted = list[str](), list[str]()
        for code, weight in parts:
            text = self.spelling.cast(code, scalar).at(PRODUCT)
            (added if weight > 0 else subtracted).append(text if abs(weight) == 1 else f"{text} * {abs(weight)}")
        if constant:
            (added if constant > 0 else subtracted).append(str(abs(constant)))
        text = " - ".join([" + ".join(added) or "0", *subtracted])
        return Code(text, scalar, 1, SUM if len(added) > 1 or subtracted else PRODUCT)

    def _branch(self, expr: Expr) -> tuple[Code, Block]:
        with self.blocks.opened() as block:
            return self.value(expr), block

    def choice(self, test: Code, then: Expr, otherwise: Expr) -> Code:
        """A branch that reads is worked out only where it is taken. What both need is worked out before."""
        for needed in self.speculation.needed_by_both(then, otherwise):
            if needed.reads:
                self.value(needed)
        (a, first), (b, second) = self._branch(then), self._branch(otherwise)
        scalar, lanes = "long" if "long" in (a.scalar, b.scalar) else a.scalar, max(a.lanes, b.lanes)
        a, b = [self.spelling.cast(each, scalar).widened(lanes) for each in (a, b)]
        if not first.lines and not second.lines:
            code = Code(f"{test.at(OR)} ? {a.at(OR)} : {b.at(OR)}", scalar, lanes, LOOSE)
            return code if scalar == "bool" else self.spelling.narrowed(code)
        name = self.blocks.names.fresh("chosen")
        self.blocks.write(f"{self.spelling.type_of(a)} {name};")
        first.lines.append(f"{name} = {a.text};")
        second.lines.append(f"{name} = {b.text};")
        self.blocks.enclose(f"if ({test.text})", first, second)
        return Code(name, scalar, lanes)

    def _connective(self, node: Op, left: Code, right: Expr) -> Code:
        code, block = self._branch(right)
        if not block.lines:
            return self.spelling.operator(node, [left, code])
        name = self.blocks.names.fresh("holds")
        self.blocks.write(f"bool {name} = {left.text};")
        block.lines.append(f"{name} = {code.text};")
        self.blocks.enclose(f"if (!{name})" if node.name == "or" else f"if ({name})", block)
        return Code(name, "bool")


def _division_name(node: Op) -> str:
    """For example `i_div14`."""
    (dividend, divisor), word = node.args, node.name[-3:]
    return f"{dividend.name if isinstance(dividend, Var) else ''}_{word}{divisor if isinstance(divisor, Const) else ''}"
