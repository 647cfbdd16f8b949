"""Expressions as OpenCL C: on one lane or several, with index arithmetic hoisted out of loops.

A long value gets a name, so the text stays small however much the expression shares.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tekit.backends import texture
from tekit.backends.opencl import spelling
from tekit.backends.opencl.blocks import Block, Blocks
from tekit.backends.opencl.lanes import lane_stride
from tekit.backends.opencl.memory import QUALIFIERS, Memory
from tekit.backends.opencl.spelling import COMPARE, LOOSE, OR, PREFIX, PRODUCT, SUM, Code, Prelude, c_type
from tekit.ir import index
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, LIMITS
from tekit.ir.expr import Cast, Checked, Const, Expr, Fault, Load, Op, Select, Sum, Var
from tekit.ir.operators import DIVISIONS, OPERATORS
from tekit.ir.rewrite import Rewriter, nodes, substituter
from tekit.ir.stmt import Buffer

_LONGEST_TEXT, _LONGEST_LOAD = 100, 44
_MOST_READ_AHEAD = 24  # texels
_SAMPLER = "__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;"
_RECORD_FAULT = (
    "if (ok) return a; if (atomic_cmpxchg(fault, 0, number) == 0) { fault[1] = (int)a; fault[2] = (int)(a >> 32); } "
    "return 0;"
)


class Expressions:
    """Writes the expressions of one kernel, and notes the parameters that they turn out to need."""

    def __init__(self, memory: dict[Buffer, Memory], prelude: Prelude, faults: list[Fault]) -> None:
        self.memory, self.prelude, self.faults = memory, prelude, faults
        self.blocks = Blocks()
        self.arrays = {buffer: self.blocks.names.fresh(buffer.name) for buffer in memory}
        self.scalars: dict[Var, Code] = {}
        self.fault_name = ""
        self.uses_doubles = False
        self.value_bytes = 0  # of all the values worked out
        self.lane: Var | None = None
        self._in_lane: list[Rewriter] = []
        self._common: dict[Expr, list[Expr]] = {}

    @contextmanager
    def lanes(self, lane: Var) -> Iterator[None]:
        """Meanwhile, whatever depends on `lane` is a vector."""
        self.lane, self._in_lane = lane, [substituter({lane: index.number(at)}) for at in range(lane.hi + 1)]
        yield
        self.lane = None

    def in_each_lane(self, expr: Expr) -> list[Expr]:
        return [fold(expr) for fold in self._in_lane]

    def fault_record(self) -> str:
        self.fault_name = self.fault_name or self.blocks.names.fresh("fault")
        return self.fault_name

    def value(self, expr: Expr, wanted: str = "part") -> Code:
        """The code for `expr`. Lines that it needs are written first; `wanted` is a name for them."""
        if isinstance(expr, Const):
            self.uses_doubles |= expr.type == "float64"
            return spelling.literal(expr)
        blocks, is_vector = self.blocks, self.lane in expr.free
        if expr.reads or is_vector:
            known = next((block.passing[expr] for block in reversed(blocks.stack) if expr in block.passing), None)
            home, kept = len(blocks.stack) - 1, blocks.stack[-1].passing
        else:
            home = blocks.home(expr)
            kept = blocks.stack[home].lasting
            known = kept.get(expr)
        if known is None:
            self.uses_doubles |= expr.type == "float64"
            known = self._vector(expr) if is_vector else self._scalar(expr, wanted)
            if isinstance(expr, Op) and expr.name in DIVISIONS and expr.type == INDEX:
                known = blocks.name(known, _division_name(expr), home)
            elif len(known.text) > _LONGEST_TEXT:
                known = blocks.name(known, wanted, home)
            kept[expr] = known
            self.value_bytes += max(8, known.lanes * spelling.BITS[known.scalar] // 8)
        return known

    def _scalar(self, expr: Expr, wanted: str) -> Code:
        match expr:
            case Var():
                if (found := self.blocks.find(expr) or self.scalars.get(expr)) is None:
                    found = self.scalars[expr] = Code(self.blocks.names.fresh(expr.name), c_type(expr))
                return found
            case Sum():
                return self._sum(expr, wanted)
            case Load(buffer, indices):
                return self._load(buffer, indices)
            case Select((test, then, otherwise)):
                return self._choice(expr, self.value(test), then, otherwise)
            case Op("and" | "or", (left, right)) if right.reads:
                return self._connective(expr, self.value(left), right)
            case Op(_, args):
                return self.prelude.operator(expr, [self.value(arg) for arg in args])
            case Cast((operand,)):
                code = self.value(operand)
                if expr.type == INDEX and operand.type not in FLOATS:
                    return code.cast(c_type(expr))
                return self.prelude.convert(code, "int64" if expr.type == INDEX else expr.type)
        assert isinstance(expr, Checked)
        return self._checked(expr, wanted)

    def _sum(self, expr: Sum, wanted: str) -> Code:
        """The terms of outer loops are added up once, where those loops are."""
        terms, constant = index.terms_of(expr)
        homes = {atom: self.blocks.home(atom) for atom in terms}
        inner = max(homes.values())
        hoisted = {atom: weight for atom, weight in terms.items() if homes[atom] < inner}
        is_invariant = self.blocks.is_in_loop_below(inner)
        # Two terms, as in most guards, read better than a name for them would.
        if len(terms) > 2 and (is_invariant or len(hoisted) < 2):
            hoisted = terms
        return self._added(terms, constant, hoisted, wanted)

    def _added(self, terms: index.Terms, constant: int, hoisted: index.Terms, wanted: str) -> Code:
        parts = [
            (self.value(atom), weight) for atom, weight in terms.items() if len(hoisted) < 2 or atom not in hoisted
        ]
        if len(hoisted) > 1:
            parts.insert(0, (self._named_sum(hoisted, wanted), 1))
        reach = abs(constant) + sum(abs(weight) * max(-atom.lo, atom.hi, 1) for atom, weight in terms.items())
        scalar = "long" if any(code.scalar == "long" for code, _ in parts) else spelling.index_type(0, reach)
        if LIMITS["int64"][1] < reach < math.inf:
            total = self.value(index.number(constant)).cast("long")
            for code, weight in parts:
                term = self.prelude.wrapping("mul", code.cast("long"), self.value(index.number(weight)).cast("long"))
                total = self.prelude.wrapping("add", total, term)
            return total
        texts = [(code.cast(scalar).at(PRODUCT) + f" * {abs(n)}" * (abs(n) != 1), n < 0) for code, n in parts]
        texts += [(str(abs(constant)), constant < 0)] if constant else []
        texts.sort(key=lambda part: part[1])
        text = "0" * texts[0][1] + "".join(f" {'-' if minus else '+'} {text}" for text, minus in texts)
        return Code(text.removeprefix(" + "), scalar, 1, SUM if len(texts) > 1 or texts[0][1] else PRODUCT)

    def _named_sum(self, terms: index.Terms, wanted: str) -> Code:
        homes = {atom: self.blocks.home(atom) for atom in terms}
        home, key = max(homes.values()), tuple(terms.items())
        block = self.blocks.stack[home]
        kept = block.passing if any(atom.reads for atom in terms) else block.lasting
        if key not in kept:
            outer = {atom: weight for atom, weight in terms.items() if homes[atom] < home}
            kept[key] = self.blocks.name(self._added(terms, 0, outer, wanted), wanted, home)
        return kept[key]

    def _branch(self, expr: Expr) -> tuple[Code, Block]:
        with self.blocks.opened() as block:
            return self.value(expr), block

    def _choice(self, node: Select, test: Code, then: Expr, otherwise: Expr) -> Code:
        """A branch that reads is worked out only where it is taken. What both need is worked out before."""
        for needed in self._needed_by_both(node):
            self.value(needed)
        (a, first), (b, second) = self._branch(then), self._branch(otherwise)
        scalar, lanes = "long" if "long" in (a.scalar, b.scalar) else a.scalar, max(a.lanes, b.lanes)
        a, b = a.cast(scalar).widened(lanes), b.cast(scalar).widened(lanes)
        if not first.lines and not second.lines:
            code = Code(f"{test.at(OR)} ? {a.at(OR)} : {b.at(OR)}", scalar, lanes, LOOSE)
            return code if scalar == "bool" else spelling.narrowed(code)
        name = self.blocks.names.fresh("chosen")
        self.blocks.write(f"{a.type} {name};")
        first.lines.append(f"{name} = {a.text};")
        second.lines.append(f"{name} = {b.text};")
        self.blocks.enclose(f"if ({test.text})", first, second)
        return Code(name, scalar, lanes)

    def _needed_by_both(self, node: Select) -> list[Expr]:
        if node not in self._common:
            _, then, otherwise = node.args
            both = self._surely_read(then) & self._surely_read(otherwise) if then.reads and otherwise.reads else set()
            self._common[node] = sorted(both, key=lambda expr: (expr.depth, expr.order))
        return self._common[node]

    def _surely_read(self, expr: Expr) -> set[Expr]:
        """The nodes that read, and that are evaluated whenever `expr` is."""
        found, stack = set(), [expr]
        while stack:
            if (node := stack.pop()).reads and node not in found:
                found.add(node)
                match node:
                    case Select((test, _, _)):
                        stack += [test, *self._needed_by_both(node)]
                    case Op("and" | "or", (left, _)):
                        stack.append(left)
                    case _:
                        stack += node.args
        return found

    def _connective(self, node: Op, left: Code, right: Expr) -> Code:
        code, block = self._branch(right)
        if not block.lines:
            return self.prelude.operator(node, [left, code])
        name = self.blocks.names.fresh("holds")
        self.blocks.write(f"bool {name} = {left.text};")
        block.lines.append(f"{name} = {code.text};")
        self.blocks.enclose(f"if ({'!' * (node.name == 'or')}{name})", block)
        return Code(name, "bool")

    def _checked(self, node: Checked, wanted: str) -> Code:
        if node.fault not in self.faults:
            self.faults.append(node.fault)
        params = "bool ok, long a, int number, volatile __global int *fault"
        function = self.prelude.define("checked_long", "long", params, _RECORD_FAULT)
        value, test = [self.value(arg).text for arg in node.args]
        text = f"{function}({test}, {value}, {self.faults.index(node.fault) + 1}, {self.fault_record()})"
        return self.blocks.name(Code(text, "long").cast(c_type(node)), wanted)

    def place(self, buffer: Buffer, offset: Expr, lanes: int = 1) -> str | None:
        """Text that can be read and assigned, for `lanes` elements from `offset` on; None if that takes a function."""
        memory, name = self.memory[buffer], self.arrays[buffer]
        within = index.floormod(offset, index.number(memory.lanes))
        if memory.lanes > 1 and isinstance(within, Const) and within.value + lanes <= memory.lanes:
            slot = self.value(index.floordiv(offset, index.number(memory.lanes)), f"{name}_at").text
            return f"{name}[{slot}]{_swizzle(range(within.value, within.value + lanes), memory.lanes)}"
        if memory.is_half or (lanes > 1 and not memory.is_aligned(offset, lanes)):
            return None
        if lanes > 1:
            vector = f"{QUALIFIERS[memory.space]}{'const ' * (not memory.is_written)}{memory.element}{lanes}"
            return f"*({vector} *){self.address(buffer, offset)}"
        return f"{memory.pointer(name)}[{self.value(offset, f'{name}_at').text}]"

    def address(self, buffer: Buffer, offset: Expr) -> str:
        name = self.arrays[buffer]
        start = self.memory[buffer].pointer(name)
        return start if offset is index.ZERO else f"&{start}[{self.value(offset, f'{name}_at').text}]"

    def _elements(self, buffer: Buffer, offset: Expr, lanes: int = 1) -> Code:
        if (text := self.place(buffer, offset, lanes)) is None:
            function = spelling.vector_type("vload_half" if self.memory[buffer].is_half else "vload", lanes)
            text = f"{function}(0, {self.address(buffer, offset)})"
        if buffer.dtype == BOOL:
            return Code(f"{text} != 0", "bool", 1, COMPARE)
        code = Code(text, spelling.C_TYPES[buffer.dtype], lanes)
        if len(text) <= _LONGEST_LOAD and not text.startswith("*"):
            return code
        loaded = self.blocks.stack[-1].loaded.setdefault(buffer, {})
        if text not in loaded or offset.reads:
            loaded[text] = self.blocks.name(code, f"{self.arrays[buffer]}_value")
        return loaded[text]

    def _load(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Code:
        if self.memory[buffer].space != "image":
            return self._elements(buffer, buffer.offset(indices))
        row, column, lane = texture.position(buffer, indices)
        texel = self._texel(buffer, row, column)
        if isinstance(lane, Const):
            return Code(f"{texel.text}.s{lane.value}", "float")
        body = "return at == 0 ? a.s0 : at == 1 ? a.s1 : at == 2 ? a.s2 : a.s3;"
        function = self.prelude.define("lane_of_float4", "float", "float4 a, int at", body)
        return Code(f"{function}({texel.text}, {self.value(lane).text})", "float")

    def coordinates(self, buffer: Buffer, row: Expr, column: Expr) -> str:
        name = self.arrays[buffer]
        x, y = self.value(column, f"{name}_x"), self.value(row, f"{name}_y")
        return f"(int2)({x.cast('int').text}, {y.cast('int').text})"

    def _texel(self, buffer: Buffer, row: Expr, column: Expr) -> Code:
        """No kernel writes an image that it reads, so a texel is read once for all the statements after it."""
        key, stack = (buffer, row, column), self.blocks.stack
        home = max(self.blocks.home(row), self.blocks.home(column))
        if known := next((block.lasting[key] for block in stack[home:] if key in block.lasting), None):
            return known
        name = self.arrays[buffer]
        self.prelude.functions.setdefault("nearest", _SAMPLER)
        read = Code(f"read_imagef({name}, nearest, {self.coordinates(buffer, row, column)})", "float", texture.LANES)
        texel = self.blocks.name(read, f"{name}_texel")
        if not row.reads and not column.reads:
            stack[-1].lasting[key] = texel
        return texel

    def read_ahead(self, results: Iterable[tuple[Expr, Var | None]]) -> None:
        """Read the first texels that these values surely need, so that the reads can overlap. Each has its lanes."""
        texels: dict[tuple[Buffer, Expr, Expr], None] = {}
        for value, lane in results:
            for load in sorted(self._surely_read(value), key=lambda node: node.order):
                if isinstance(load, Load) and self.memory[load.source].space == "image":
                    row, column, _ = texture.position(load.source, load.args)
                    if not row.reads and not column.reads and lane not in row.free | column.free:
                        texels[load.source, row, column] = None
        for texel in list(texels)[:_MOST_READ_AHEAD]:
            self._texel(*texel)

    def _vector(self, expr: Expr) -> Code:
        """An expression that differs by lane. What OpenCL cannot do on vectors is done on each lane, and packed."""
        lane, width = self.lane, len(self._in_lane)
        assert lane is not None
        match expr:
            case _ if expr.type == BOOL:
                pass
            case Load(buffer, indices) if self.memory[buffer].space == "image":
                row, column, within = texture.position(buffer, indices)
                picked = self.in_each_lane(within)
                if lane not in row.free | column.free and width <= 4 and all(type(at) is Const for at in picked):
                    swizzle = _swizzle([int(at) for at in picked], texture.LANES)
                    return Code(self._texel(buffer, row, column).text + swizzle, "float", width)
            case Load(buffer, indices) if lane_stride(offset := buffer.offset(indices), lane) == 1:
                return self._elements(buffer, index.sub(offset, lane), width)
            case Op(_, args) if spelling.has_vector_form(expr):
                return self.prelude.operator(expr, [self.value(arg) for arg in args]).widened(width)
            case Cast((operand,)) if operand.type not in (BOOL, INDEX):
                if expr.type in FLOATS or operand.type not in FLOATS:
                    return self.prelude.convert(self.value(operand), expr.type)
            case Select((test, then, otherwise)) if lane not in test.free:
                return self._choice(expr, self.value(test), then, otherwise)
            case Select((Op(name, (left, right)) as test, then, otherwise)) if self._can_blend(expr):
                a, b, x, y = [self.value(each).widened(width).at(SUM) for each in (left, right, then, otherwise)]
                return Code(f"{a} {OPERATORS[name].opencl} {b} ? {x} : {y}", c_type(expr), width, LOOSE)
        scalar = "uchar" if expr.type == BOOL else c_type(expr)
        parts = [self.value(each).cast(scalar).text for each in self.in_each_lane(expr)]
        return Code(f"({scalar}{width})({', '.join(parts)})", scalar, width, PREFIX)

    def _can_blend(self, node: Select) -> bool:
        """Whether both branches are safe in every lane, and the comparison gives a mask as wide as they are."""
        test = node.args[0]
        compared = test.args[0]
        if compared.type in (BOOL, INDEX) or spelling.BITS[c_type(compared)] != spelling.BITS[c_type(node)]:
            return False
        return {each for each in nodes(node.args[1:]) if isinstance(each, Load | Checked)} <= self._surely_read(test)


def _swizzle(picked: range | list[int], lanes: int) -> str:
    return "" if list(picked) == list(range(lanes)) else ".s" + "".join(f"{at:x}" for at in picked)


def _division_name(node: Op) -> str:
    """For example `i_div14`."""
    (dividend, divisor), word = node.args, node.name[-3:]
    return f"{dividend.name if isinstance(dividend, Var) else ''}_{word}{divisor if isinstance(divisor, Const) else ''}"
