"""CUDA C++, as a dialect of the GPU's printer. `warps` adds the instructions of a whole warp.

A thread of NVIDIA's computes on one value at a time, so a vector is only a wide load or store:

for j in vectorized(2):  C[j] = A[j] / 3        const float2 A_value = *(const float2 *)A;
                                                *(float2 *)C = float2{A_value.x / 3.0f, A_value.y / 3.0f};
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from tekit.analysis.access_patterns import lane_stride
from tekit.backends.cuda.limits import MATRIX_ALIGNMENT, STATIC_SHARED_BYTES
from tekit.backends.cuda.spelling import lane_names
from tekit.backends.gpu.kernels import KernelWriter, SourceFile, Words, has_barrier
from tekit.backends.gpu.memory import Memory, is_fixed, lane_substituters
from tekit.backends.gpu.spelling import C_TYPES, PREFIX, Code
from tekit.ir import builtins, index
from tekit.ir.dtypes import BOOL
from tekit.ir.expr import Const, Expr, Load, Select, Var
from tekit.ir.stmt import Buffer, For, If, Kernel, Store, While
from tekit.runtime import texture

_PREFETCH = 'asm("prefetch.L2 [%0];" : : "l"(at));'


def shared_offsets(arrays: Iterable[Memory]) -> list[Expr]:
    """The byte at which each of a block's arrays starts when they lie in a row, and last the byte after them all."""
    unit = index.number(MATRIX_ALIGNMENT)
    sizes = [index.mul(index.ceildiv(index.scale(each.capacity(), each.element_bytes), unit), unit) for each in arrays]
    return list(accumulate(sizes, index.add, initial=index.ZERO))


def dynamic_shared_bytes(memory: Iterable[Memory]) -> Expr:
    """The shared memory that a launch must ask for: all of the kernel's, or none if it can declare its own."""
    total = shared_offsets([each for each in memory if each.space == "shared"])[-1]
    return index.ZERO if isinstance(total, Const) and total.value <= STATIC_SHARED_BYTES else total


class CudaWriter(KernelWriter):
    words = Words(
        kernel_name="{program}_{stage}_kernel",  # so that two files can be linked together
        block_index="blockIdx.{side}",
        thread_index="threadIdx.{side}",
        spaces={"global": "", "shared": "", "private": ""},
        restrict="__restrict__",
        images=("cudaTextureObject_t", "cudaSurfaceObject_t"),
        texel_lanes=tuple(lane_names(texture.LANES)),
        device_function="static __device__ ",
        atomic="",
        atomics={
            (name, type): f"atomic{name.title()}" for name in builtins.ATOMICS.values() for type in ("int", "uint")
        }
        | {("add", "float"): "atomicAdd"},
        exchange="atomicCAS",
        as_int="__float_as_int",
        as_float="__int_as_float",
    )

    def __init__(self, kernel: Kernel, name: str, file: SourceFile) -> None:
        super().__init__(kernel, name, file)
        if any(each.is_half for each in self.memory.values()):
            self.spelling.headers.add("cuda_fp16.h")
        self.pools: dict[Buffer, str] = {}  # global memory, of which each thread takes its part as a private array

    def opening(self) -> str:
        # The bound keeps the compiler from giving a thread more registers than so large a block can have.
        threads = index.product([each.extent for each in self.kernel.threads if not each.is_block])
        bound = f" __launch_bounds__({max(threads.value, 1)})" if isinstance(threads, Const) else ""
        return f'extern "C" __global__ void{bound}\n{self.name}'

    def is_handed_over(self, memory: Memory) -> bool:
        return memory.space == "private"

    def parameter(self, memory: Memory) -> str:
        if memory.space == "private":
            return f"{self.pointer_type(memory)}{self.pools[memory.buffer]}"
        return super().parameter(memory)

    def declare_shared(self, arrays: list[Memory]) -> None:
        write, shared = self.blocks.write, f"__shared__ __align__({MATRIX_ALIGNMENT})"
        is_dynamic = dynamic_shared_bytes(arrays) is not index.ZERO
        if is_dynamic:
            write(f"extern {shared} unsigned char shared_memory[];")
        for each, offset in zip(arrays, shared_offsets(arrays), strict=False):
            type, name = self.spelling.type(each.element), self.arrays[each.buffer]
            if is_dynamic:
                write(f"{type} *const {name} = ({type} *)&shared_memory[{self.value(offset, f'{name}_start').text}];")
            else:
                write(f"{shared} {type} {name}[{each.capacity()}];")

    def declare(self, memory: Memory) -> None:
        buffer, name = memory.buffer, self.arrays[memory.buffer]
        if is_fixed(memory):
            self.blocks.write(f"{self.spelling.type(memory.element)} {name}[{memory.capacity()}];")
            return
        if buffer not in self.pools:  # C++ has no arrays of symbolic size
            self.pools[buffer] = self.blocks.names.fresh(f"{name}_pool")
        number: Expr = index.ZERO
        for thread in self.kernel.threads:
            number = index.add(index.mul(number, thread.extent), thread.var)
        start = self.value(index.mul(number, memory.capacity()), f"{name}_start")
        self.blocks.write(f"{self.pointer_type(memory)}const {name} = &{self.pools[buffer]}[{start.text}];")

    def barrier(self) -> str:
        return "__syncthreads();"

    def before_each_step(self, loop: While) -> None:
        """After a fault the data is rubbish, on which the loop might never end. So it ends."""
        if self.file.can_fault:
            self.blocks.write(f"if ({self.agreed(f'*(volatile int *){self.fault_record()}', loop)}) break;")

    def agreed(self, test: str, loop: While) -> str:
        """`test`, made the same for all the threads that wait for each other in the loop."""
        return f"__syncthreads_or({test})" if has_barrier(loop.body) else test

    def prefetch(self, address: str, size: int) -> str:
        function = self.spelling.define("prefetch", "void", "const void *at", _PREFETCH, self.words.device_function)
        return f"{function}({address})"

    def read_texel(self, image: str, x: str, y: str) -> str:
        return f"tex2D<float4>({image}, {x}, {y})"

    def elements(self, buffer: Buffer, offset: Expr) -> str:
        return self.widened(buffer, self.element(buffer, offset))

    def widened(self, buffer: Buffer, element: str) -> str:
        return f"__half2float({element})" if self.memory[buffer].is_half else element

    def as_stored(self, buffer: Buffer, value: Expr) -> str:
        """`value`, with the very type of the buffer's elements."""
        memory = self.memory[buffer]
        if not memory.is_half:
            return self.value_as(value, memory.element, "value").text
        if isinstance(value, Load) and self.blocks.recall(value) is None:
            source = self.memory[value.source]
            if source.is_half and source.space != "image":  # a plain copy needs no float in between
                return self.element(source.buffer, source.buffer.offset(value.args))
        return f"__float2half({self.value(value, 'value').text})"

    def store(self, store: Store) -> None:
        value = self.as_stored(store.buffer, store.value)
        self.blocks.write(f"{self.element(store.buffer, store.buffer.offset(store.indices))} = {value};")

    def vector_store(self, store: Store, lane: Var) -> None:
        if isinstance(store.value, Select) and lane not in store.value.args[0].free:
            self.statement(_as_branches(store, lane))
            return
        buffer, folds = store.buffer, lane_substituters(lane)
        offset = buffer.offset(store.indices)
        offsets, results = [fold(offset) for fold in folds], [fold(store.value) for fold in folds]
        width = self.access_width(buffer, store.indices, lane)
        is_copy = isinstance(load := store.value, Load) and self.access_width(load.source, load.args, lane) == width > 1
        if not is_copy:
            self.load_vectors(store.value, lane)
        if self.memory[buffer].space == "image":
            self.write_texel(store, results)
            return
        for at in range(0, len(folds), width):
            if width == 1:
                self.store(Store(buffer, (offsets[at],), results[at]))
                continue
            if is_copy and isinstance(first := results[at], Load):
                value = self.aligned_vector(first.source, first.source.offset(first.args), width)
            else:
                lanes = [self.as_stored(buffer, each) for each in results[at : at + width]]
                value = f"{self.spelling.type(self.memory[buffer].element, width)}{{{', '.join(lanes)}}}"
            self.blocks.write(f"{self.aligned_vector(buffer, offsets[at], width)} = {value};")

    def access_width(self, buffer: Buffer, indices: tuple[Expr, ...], lane: Var) -> int:
        """How many lanes one load or store can take: they must be neighbours, and start on their own boundary."""
        offset, width = buffer.offset(indices), int(lane.hi + 1)
        if lane_stride(offset, lane) != 1:
            return 1
        while width > 1 and not self.memory[buffer].is_aligned(index.sub(offset, lane), width):
            width //= 2
        return width

    def load_vectors(self, value: Expr, lane: Var) -> None:
        """Load what every lane needs a vector at a time. Each lane's own load is then a part of that vector."""
        folds = lane_substituters(lane)
        for load in self.speculation.always_evaluated(value):
            if not isinstance(load, Load) or load.type == BOOL:
                continue
            buffer, width = load.source, self.access_width(load.source, load.args, lane)
            for at in range(0, len(folds), width) if width > 1 else ():
                start = folds[at](buffer.offset(load.args))
                code = Code(self.aligned_vector(buffer, start, width), self.memory[buffer].element, width, PREFIX)
                vector = self.loaded(buffer, start, code)
                for fold, name in zip(folds[at:], lane_names(width), strict=False):
                    part = self.widened(buffer, f"{vector.text}.{name}")
                    self.blocks.stack[-1].passing[fold(load)] = Code(part, C_TYPES[load.type])

    def write_texel(self, store: Store, results: Sequence[Expr]) -> None:
        """A surface knows nothing of its elements: it takes their bits, at a column that is counted in bytes."""
        buffer, memory = store.buffer, self.memory[store.buffer]
        lanes = [self.as_stored(buffer, each) for each in results]
        if memory.is_half:
            texel = f"ushort4{{{', '.join(f'__half_as_ushort({each})' for each in lanes)}}}"
        else:
            texel = f"float4{{{', '.join(lanes)}}}"
        row, column, _ = texture.position(buffer, store.indices)
        x, y = self.coordinates(buffer, row, index.scale(column, texture.LANES * memory.element_bytes))
        self.blocks.write(f"surf2Dwrite({texel}, {self.arrays[buffer]}, {x}, {y});")


def _as_branches(store: Store, lane: Var) -> If:
    """A store of a choice that all lanes make alike, as a choice of two stores. Each can then load whole vectors."""
    test, *branches = store.value.args
    extent, origin = index.number(lane.hi + 1), store.origin
    then, otherwise = [
        (For(lane, extent, "vectorized", (replace(store, value=each),), origin=origin),) for each in branches
    ]
    return If(test, then, otherwise, origin=origin)
