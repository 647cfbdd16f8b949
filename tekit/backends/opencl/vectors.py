"""OpenCL's arithmetic on vectors. What it cannot do on a vector is done on each lane, and packed.

for j in vectorized(4):  C[j] = A[j] * B[j * 2]        *(float4 *)C = A_value * (float4)(B[0], B[2], B[4], B[6]);
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tekit.analysis.access_patterns import lane_stride
from tekit.backends.gpu.kernels import SourceFile
from tekit.backends.gpu.memory import lane_substituters, vector_stores
from tekit.backends.gpu.spelling import BITS, C_TYPES, LOOSE, PREFIX, SIGNED_DIVISIONS, SUM, Code, c_type
from tekit.backends.opencl.dialect import OpenCLWriter, swizzle
from tekit.ir import index
from tekit.ir.dtypes import BOOL, FLOATS, INDEX
from tekit.ir.expr import Cast, Checked, Const, Expr, Load, Op, Select, Var
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import Rewriter, loads, nodes
from tekit.ir.stmt import Body, Buffer, Kernel, Store
from tekit.ir.visit import expressions
from tekit.runtime import texture

_ONE_LANE_AT_A_TIME = frozenset({*SIGNED_DIVISIONS, "shift_left", "shift_right", "abs", "popcount"})


class VectorWriter(OpenCLWriter):
    """Inside a vectorized store, whatever depends on `lane` is a vector."""

    def __init__(self, kernel: Kernel, name: str, file: SourceFile) -> None:
        super().__init__(kernel, name, file)
        self.lane: Var | None = None
        self._in_lane: list[Rewriter] = []
        for buffer, widths in _vector_widths(kernel.body).items():
            if self.memory[buffer].space == "private":
                self.memory[buffer] = replace(self.memory[buffer], lanes=widths.most_common(1)[0][0])

    def in_each_lane(self, expr: Expr) -> list[Expr]:
        return [fold(expr) for fold in self._in_lane]

    def is_lasting(self, expr: Expr) -> bool:
        return super().is_lasting(expr) and self.lane not in expr.free

    def vector_store(self, store: Store, lane: Var) -> None:
        self.lane, self._in_lane = lane, lane_substituters(lane)
        self._store_lanes(store, lane)
        self.lane = None

    def _store_lanes(self, store: Store, lane: Var) -> None:
        buffer, width = store.buffer, lane.hi + 1
        offset = buffer.offset(store.indices)
        is_image, is_contiguous = self.memory[buffer].space == "image", lane_stride(offset, lane) == 1
        if is_contiguous and not is_image and self.update(store, index.sub(offset, lane), width):
            return
        value = self.value(store.value, "value")
        value = (self.spelling.cast(value, "uchar") if value.scalar == "bool" else value).widened(width)
        if is_image:
            row, column, _ = texture.position(buffer, store.indices)
            x, y = self.coordinates(buffer, row, column)
            self.blocks.write(f"write_imagef({self.arrays[buffer]}, (int2)({x}, {y}), {value.text});")
        elif is_contiguous:
            self.assign(buffer, index.sub(offset, lane), value)
        else:
            lanes = self.blocks.name(value, "lanes")
            for at, scattered in enumerate(self.in_each_lane(offset)):
                self.assign(buffer, scattered, Code(f"{lanes.text}.s{at:x}", lanes.scalar))

    def spelled(self, expr: Expr, wanted: str) -> Code:
        lane, width = self.lane, len(self._in_lane)
        if lane is None or lane not in expr.free:
            return super().spelled(expr, wanted)
        match expr:
            case _ if expr.type == BOOL:
                pass
            case Load(buffer, indices) if self.memory[buffer].space == "image":
                row, column, within = texture.position(buffer, indices)
                picked = self.in_each_lane(within)
                if lane not in row.free | column.free and width <= 4 and all(type(at) is Const for at in picked):
                    order = swizzle([int(at) for at in picked], texture.LANES)
                    return Code(self.texel(buffer, row, column).text + order, "float", width)
            case Load(buffer, indices) if lane_stride(offset := buffer.offset(indices), lane) == 1:
                start = index.sub(offset, lane)
                return self.loaded(buffer, start, Code(self.elements(buffer, start, width), C_TYPES[expr.type], width))
            case Op(_, args) if _has_vector_form(expr):
                return self.spelling.operator(expr, [self.value(arg) for arg in args]).widened(width)
            case Cast((operand,)) if operand.type not in (BOOL, INDEX):
                if expr.type in FLOATS or operand.type not in FLOATS:
                    return self.spelling.convert(self.value(operand), expr.type)
            case Select((test, then, otherwise)) if lane not in test.free:
                return self.choice(self.value(test), then, otherwise)
            case Select((Op(name, (left, right)), then, otherwise)) if self._can_blend(expr):
                a, b, x, y = [self.value(each).widened(width).at(SUM) for each in (left, right, then, otherwise)]
                return Code(f"{a} {OPERATORS[name].opencl} {b} ? {x} : {y}", c_type(expr), width, LOOSE)
        scalar = "uchar" if expr.type == BOOL else c_type(expr)
        parts = [self.value_as(each, scalar).text for each in self.in_each_lane(expr)]
        return Code(f"({scalar}{width})({', '.join(parts)})", scalar, width, PREFIX)

    def _can_blend(self, node: Select) -> bool:
        """Whether both branches are safe in every lane, and the comparison gives a mask as wide as they are."""
        test = node.args[0]
        compared = test.args[0]
        if compared.type in (BOOL, INDEX) or BITS[c_type(compared)] != BITS[c_type(node)]:
            return False
        read_anyway = self.speculation.always_evaluated(test)
        return all(each in read_anyway for each in nodes(node.args[1:]) if isinstance(each, Load | Checked))


def _has_vector_form(node: Op) -> bool:
    if node.type in FLOATS:  # in PoCL's vector forms of these, one huge lane spoils the small ones
        return node.name not in ("sin", "cos", "tan")
    return node.type not in (BOOL, INDEX) and node.name not in _ONE_LANE_AT_A_TIME


def _vector_widths(body: Body) -> dict[Buffer, Counter[int]]:
    """How often each local buffer is used in whole vectors of each width."""
    widths: dict[Buffer, Counter[int]] = {}
    for store, lane in vector_stores(body).items():
        width = index.number(lane.hi + 1)
        for buffer, at in [(store.buffer, store.indices), *[(x.source, x.args) for x in loads(expressions(store))]]:
            if buffer.scope == "local" and index.floormod(buffer.offset(at), width) is lane:
                widths.setdefault(buffer, Counter())[width.value] += lane_stride(buffer.offset(at), lane) == 1
    return widths
