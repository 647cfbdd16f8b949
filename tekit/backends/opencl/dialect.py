"""OpenCL C, as a dialect of the GPU's printer. `vectors` adds its arithmetic on several lanes.

A[at]      vload4(0, &A[at])      C_local[2].s1      vload_half(0, &H[at])      read_imagef(T, nearest, (int2)(x, y))
"""

from __future__ import annotations

from tekit.backends.gpu.kernels import KernelWriter, Words, has_barrier
from tekit.backends.gpu.memory import ALIGNMENT, Memory, is_fixed
from tekit.backends.gpu.names import reserved_words
from tekit.backends.gpu.spelling import Code, Spelling, vector_type
from tekit.ir import builtins, index
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Const, Expr, Load, Op
from tekit.ir.operators import OPERATORS
from tekit.ir.stmt import Buffer, Store, While

_SAMPLER = "__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;"
_ROUND_HALF = "ushort{n} bits; vstore_half{n}_rte(a, 0, (half *)&bits); return vload_half{n}(0, (half *)&bits);"
_FULL_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"


class OpenCLSpelling(Spelling):
    language = "OpenCL"
    long_suffix = "L"
    reserved = reserved_words(
        "constant|generic|global|kernel|kernel_exec|local|pipe|private|read_only|read_write|uniform|vec_step|write_only",
        "atomic_(add|cmpxchg|max|min)|barrier|get_group_id|get_local_id|nearest|prefetch|read_imagef|write_imagef",
        "v(load|store).*|(cl|cles|pocl)_.*",
    )

    def half_rounding(self, value: Code) -> str:
        return _ROUND_HALF.format(n=vector_type("", value.lanes))


class OpenCLWriter(KernelWriter):
    words = Words(
        kernel_name="{stage}_kernel",
        block_index="get_group_id({number})",
        thread_index="get_local_id({number})",
        spaces={"global": "__global ", "shared": "__local ", "private": ""},
        restrict="restrict",
        images=("__read_only image2d_t", "__write_only image2d_t"),
        texel_lanes=("s0", "s1", "s2", "s3"),
        device_function="",
        atomic="volatile ",
        atomics={(name, type): f"atomic_{name}" for name in builtins.ATOMICS.values() for type in ("int", "uint")},
        exchange="atomic_cmpxchg",
        as_int="as_int",
        as_float="as_float",
    )

    def opening(self) -> str:
        return f"__kernel void {self.name}"

    def is_handed_over(self, memory: Memory) -> bool:
        return memory.space == "shared"

    def parameter(self, memory: Memory) -> str:
        if memory.space == "shared":
            return f"__local {_declared(memory)} *{self.arrays[memory.buffer]}"
        return super().parameter(memory)

    def declare_shared(self, arrays: list[Memory]) -> None:
        for each in filter(is_fixed, arrays):
            array = f"{self.arrays[each.buffer]}[{each.capacity()}]"
            self.blocks.write(f"__local {_declared(each)} {array} __attribute__((aligned({ALIGNMENT})));")

    def declare(self, memory: Memory) -> None:
        name = self.arrays[memory.buffer]
        if is_fixed(memory):
            count = str(index.ceildiv(memory.capacity(), index.number(memory.lanes)))
        else:  # OpenCL C has no arrays of symbolic size, so each build gives a number
            count = f"{self.name}_{name}_count_t"  # no other name ends like this
            self.capacities[count] = memory
        self.blocks.write(f"{_declared(memory)} {name}[{count}];")

    def barrier(self) -> str:
        return _FULL_BARRIER if self.shares_globals else "barrier(CLK_LOCAL_MEM_FENCE);"

    def before_each_step(self, loop: While) -> None:
        """After a fault the data is rubbish, on which the loop might never end. So it ends, as on an interrupt."""
        lines = self.blocks.stack[-1].lines
        if has_barrier(loop.body):  # then all the block's threads must leave together
            stop, first = self.blocks.names.fresh("stop"), " && ".join(f"get_local_id({at}) == 0" for at in range(3))
            self.blocks.stack[0].lines.insert(0, f"__local int {stop};")
            lines += [_FULL_BARRIER, f"if ({first}) {stop} = *{self.fault_record()};", _FULL_BARRIER]
            lines.append(f"if ({stop}) break;")
        else:
            lines.append(f"if (*{self.fault_record()}) break;")

    def prefetch(self, address: str, size: int) -> str:
        return f"prefetch((__global const uchar *){address}, {size})"

    def read_texel(self, image: str, x: str, y: str) -> str:
        self.spelling.definitions.setdefault("nearest", _SAMPLER)
        return f"read_imagef({image}, nearest, (int2)({x}, {y}))"

    def start(self, buffer: Buffer) -> str:
        memory, name = self.memory[buffer], self.arrays[buffer]
        is_disguised = memory.space != "global" and _declared(memory) != memory.element
        return f"(({self.words.spaces[memory.space]}{memory.element} *){name})" if is_disguised else name

    def place(self, buffer: Buffer, offset: Expr, lanes: int = 1) -> str | None:
        """Text that can be read and assigned, for `lanes` elements from `offset` on; None if that takes a function."""
        memory, name = self.memory[buffer], self.arrays[buffer]
        within = index.floormod(offset, index.number(memory.lanes))
        if memory.lanes > 1 and isinstance(within, Const) and within.value + lanes <= memory.lanes:
            slot = self.value(index.floordiv(offset, index.number(memory.lanes)), f"{name}_at").text
            return f"{name}[{slot}]{swizzle(range(within.value, within.value + lanes), memory.lanes)}"
        if memory.is_half or (lanes > 1 and not memory.is_aligned(offset, lanes)):
            return None
        return self.aligned_vector(buffer, offset, lanes) if lanes > 1 else self.element(buffer, offset)

    def elements(self, buffer: Buffer, offset: Expr, lanes: int = 1) -> str:
        function = vector_type("vload_half" if self.memory[buffer].is_half else "vload", lanes)
        return self.place(buffer, offset, lanes) or f"{function}(0, {self.address(buffer, offset)})"

    def store(self, store: Store) -> None:
        offset = store.buffer.offset(store.indices)
        if not self.update(store, offset, 1):
            self.assign(store.buffer, offset, self.value(store.value, "value"))

    def update(self, store: Store, offset: Expr, lanes: int) -> bool:
        """Write `C[i] += x`, if the store is like that and C's own operator has the right meaning."""
        match store.value:
            case Op("add" | "sub" | "mul" as name, (Load(store.buffer, indices), change)):
                same = all(a is b for a, b in zip(indices, store.indices, strict=False))
                if same and len(indices) == len(store.indices) and store.buffer.dtype in FLOATS.keys() - {"float16"}:
                    if (place := self.place(store.buffer, offset, lanes)) is not None:
                        self.blocks.write(f"{place} {OPERATORS[name].opencl}= {self.value(change).text};")
                    return place is not None
        return False

    def assign(self, buffer: Buffer, offset: Expr, value: Code) -> None:
        if (place := self.place(buffer, offset, value.lanes)) is not None:
            self.blocks.write(f"{place} = {value.text};")
        else:
            function = vector_type("vstore_half" if self.memory[buffer].is_half else "vstore", value.lanes)
            self.blocks.write(f"{function}({value.text}, 0, {self.address(buffer, offset)});")


def _declared(memory: Memory) -> str:
    """The type of an array's elements. Without an extension, OpenCL has pointers to half but no arrays of it."""
    return "ushort" if memory.is_half else vector_type(memory.element, memory.lanes)


def swizzle(picked: range | list[int], lanes: int) -> str:
    return "" if list(picked) == list(range(lanes)) else ".s" + "".join(f"{at:x}" for at in picked)
