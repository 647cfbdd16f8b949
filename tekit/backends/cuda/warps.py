"""The instructions of a whole warp in CUDA C++: shuffles, and the tensor cores through `nvcuda::wmma`.

`lowering/warps.py` has made sure of what they need: whole warps, aligned memory, and one type for each fragment.
"""

from __future__ import annotations

from tekit.backends.cuda.dialect import CudaWriter
from tekit.backends.gpu.kernels import has_barrier
from tekit.backends.gpu.memory import Memory
from tekit.backends.gpu.spelling import Code
from tekit.errors import TargetError
from tekit.ir import builtins, index
from tekit.ir.expr import Call, Const, Expr, Window
from tekit.ir.stmt import Body, For, While
from tekit.ir.visit import walk

_WHOLE_WARP = "0xffffffff"


def _calls(body: Body, names: tuple[str, ...]) -> list[Call]:
    return [call for stmt in walk(body) if (call := builtins.call_in(stmt)) is not None and call.name in names]


def _layout(matrix: Expr) -> str:
    assert isinstance(matrix, Window)
    return "row_major" if builtins.is_row_major(matrix) else "col_major"


class WarpWriter(CudaWriter):
    def agreed(self, test: str, loop: While) -> str:
        if _calls(loop.body, builtins.WARP_WIDE) and not has_barrier(loop.body):
            return f"__any_sync({_WHOLE_WARP}, {test})"
        return super().agreed(test, loop)

    def loop(self, loop: For) -> None:
        """Fragments can stay in registers only if each is known by a constant number."""
        fragments = [each for call in _calls(loop.body, builtins.MATRIX_CALLS) for each in builtins.fragments_of(call)]
        if isinstance(loop.extent, Const) and any(loop.var in each.free for each in fragments):
            self.blocks.write("#pragma unroll")
        super().loop(loop)

    def declare(self, memory: Memory) -> None:
        if memory.space == "fragment":
            self.declare_fragments(memory)
        else:
            super().declare(memory)

    def declare_fragments(self, memory: Memory) -> None:
        """An array of `wmma::fragment`, whose type holds the instruction's shape, and an operand's layout in memory."""
        buffer, calls = memory.buffer, _calls(self.kernel.body, builtins.MATRIX_CALLS)
        uses = [(call, each) for call in calls for each in builtins.fragments_of(call) if each.source is buffer]
        if not uses:
            return
        count, shape = builtins.fragment_count(uses[0][1]), builtins.matrix_shape(uses[0][1])
        assert shape is not None
        if not isinstance(count, Const):
            raise TargetError(
                f"`{buffer.name}` holds {count} fragments, but CUDA keeps those in registers, whose number is fixed.",
                "Give each warp a tile of constant size.",
                self.blocks.origin.location,
            )
        parameters = [buffer.scope.replace(".", "::"), *map(str, shape), self.spelling.type(memory.element)]
        if buffer.scope != builtins.ACCUMULATOR:
            layouts = (_layout(call.args[1]) for call, _ in uses if call.name == builtins.LOAD)
            parameters.append(f"wmma::{next(layouts, 'row_major')}")
        self.spelling.headers.add("mma.h")
        self.spelling.definitions.setdefault("wmma", "namespace wmma = nvcuda::wmma;")
        self.blocks.write(f"wmma::fragment<{', '.join(parameters)}> {self.arrays[buffer]}[{max(count.value, 1)}];")

    def call(self, call: Call) -> Code:
        if call.name in builtins.SHUFFLES:
            value = self.value(call.args[0])
            lane = self.value_as(index.floormod(call.args[1], index.number(builtins.WARP)), "int")
            function = f"__{call.name.replace('warp.shuffle', 'shfl')}_sync"
            return Code(f"{function}({_WHOLE_WARP}, {value.text}, {lane.text})", value.scalar)
        if call.name in builtins.MATRIX_CALLS:
            function, operands = self.matrix_call(call)
            return Code(f"wmma::{function}({', '.join(operands)})", "void")
        return super().call(call)

    def matrix_call(self, call: Call) -> tuple[str, list[str]]:
        windows = builtins.fragments_of(call)
        fragments = [self.element(each.source, builtins.fragment_number(each)) for each in windows]
        if call.name == builtins.FILL:
            return "fill_fragment", [*fragments, self.as_stored(windows[0].source, call.args[1])]
        if call.name == builtins.MMA:
            return "mma_sync", fragments
        matrix = call.args[1 if call.name == builtins.LOAD else 0]
        assert isinstance(matrix, Window)
        address, stride = self.address(matrix.source, matrix.offset), self.value(builtins.as_stored(matrix)[2]).text
        layout = [f"wmma::mem_{_layout(matrix)}"] if windows[0].source.scope == builtins.ACCUMULATOR else []
        if call.name == builtins.LOAD:
            return "load_matrix_sync", [*fragments, address, stride, *layout]
        return "store_matrix_sync", [address, *fragments, stride, *layout]
