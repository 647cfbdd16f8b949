"""Expressions as OpenCL C: on one lane or several.

A long value gets a name, so the text stays small however much the expression shares.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tekit.analysis.access_patterns import lane_stride
from tekit.analysis.speculation import Speculation
from tekit.backends.opencl import spelling
from tekit.backends.opencl.blocks import Block, Blocks
from tekit.backends.opencl.memory import QUALIFIERS, Memory
from tekit.backends.opencl.spelling import COMPARE, LOOSE, OR, PREFIX, PRODUCT, SUM, Code, Prelude, c_type
from tekit.ir import index
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, LIMITS
from tekit.ir.expr import Cast, Checked, Const, Expr, Fault, Load, Op, Select, Sum, Var
from tekit.ir.operators import DIVISIONS, OPERATORS
from tekit.ir.rewrite import Rewriter, nodes, substituter
from tekit.ir.stmt import Buffer
from tekit.runtime import texture

_LONGEST_TEXT, _LONGEST_LOAD = 100, 44
_MOST_READ_AHEAD = 24  # texels
_SAMPLER = "__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;"
_RECORD_FAULT = (
    "if (ok) return a; if (atomic_cmpxchg(fault, 0, number) == 0) { fault[1] = (int)a; fault[2] = (int)(a >> 32); } "
    "return 0;"
)


class ExpressionPrinter:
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
        self.speculation = Speculation()
        self.being_named: Expr | None = None  # the value of the `Let` at hand, which needs no second name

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
        if (known := blocks.recall(expr)) is None:
            self.uses_doubles |= expr.type == "float64"
            known = self._vector(expr) if is_vector else self._scalar(expr, wanted)
            if len(known.text) > _LONGEST_TEXT:
                known = blocks.name(known, wanted)
            elif (
                isinstance(expr, Op) and expr.name in DIVISIONS and expr.type == INDEX and expr is not self.being_named
            ):
                known = blocks.name(known, _division_name(expr))
            block = blocks.stack[-1]
            (block.passing if expr.reads or is_vector else block.lasting)[expr] = known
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
        scalar = "long" if any(code.scalar == "long" for code, _ in parts) else spelling.index_type(0, reach)
        if LIMITS["int64"][1] < reach < math.inf:
            total = self.value(index.number(constant)).cast("long")
            for code, weight in parts:
                term = self.prelude.wrapping("mul", code.cast("long"), self.value(index.number(weight)).cast("long"))
                total = self.prelude.wrapping("add", total, term)
            return total
        added, subtracted = list[str](), list[str]()
        for code, weight in parts:
            text = code.cast(scalar).at(PRODUCT)
            (added if weight > 0 else subtracted).append(text if abs(weight) == 1 else f"{text} * {abs(weight)}")
        if constant:
            (added if constant > 0 else subtracted).append(str(abs(constant)))
        text = " - ".join([" + ".join(added) or "0", *subtracted])
        return Code(text, scalar, 1, SUM if len(added) > 1 or subtracted else PRODUCT)

    def _branch(self, expr: Expr) -> tuple[Code, Block]:
        with self.blocks.opened() as block:
            return self.value(expr), block

    def _choice(self, node: Select, test: Code, then: Expr, otherwise: Expr) -> Code:
        """A branch that reads is worked out only where it is taken. What both need is worked out before."""
        for needed in self.speculation.needed_by_both(then, otherwise):
            if needed.reads:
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

    def _connective(self, node: Op, left: Code, right: Expr) -> Code:
        code, block = self._branch(right)
        if not block.lines:
            return self.prelude.operator(node, [left, code])
        name = self.blocks.names.fresh("holds")
        self.blocks.write(f"bool {name} = {left.text};")
        block.lines.append(f"{name} = {code.text};")
        self.blocks.enclose(f"if (!{name})" if node.name == "or" else f"if ({name})", block)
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
            const = "" if memory.is_written else "const "
            vector = f"{QUALIFIERS[memory.space]}{const}{memory.element}{lanes}"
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
        key = buffer, row, column
        if known := self.blocks.recall(key):
            return known
        name = self.arrays[buffer]
        self.prelude.functions.setdefault("nearest", _SAMPLER)
        read = Code(f"read_imagef({name}, nearest, {self.coordinates(buffer, row, column)})", "float", texture.LANES)
        texel = self.blocks.name(read, f"{name}_texel")
        if not row.reads and not column.reads:
            self.blocks.stack[-1].lasting[key] = texel
        return texel

    def read_ahead(self, results: Iterable[tuple[Expr, Var | None]]) -> None:
        """Read the first texels that these values surely need, so that the reads can overlap. Each has its lanes."""
        texels: dict[tuple[Buffer, Expr, Expr], None] = {}
        for value, lane in results:
            for load in self.speculation.always_evaluated(value):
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
        read_anyway = self.speculation.always_evaluated(test)
        return all(each in read_anyway for each in nodes(node.args[1:]) if isinstance(each, Load | Checked))


def _swizzle(picked: range | list[int], lanes: int) -> str:
    return "" if list(picked) == list(range(lanes)) else ".s" + "".join(f"{at:x}" for at in picked)


def _division_name(node: Op) -> str:
    """For example `i_div14`."""
    (dividend, divisor), word = node.args, node.name[-3:]
    return f"{dividend.name if isinstance(dividend, Var) else ''}_{word}{divisor if isinstance(divisor, Const) else ''}"
