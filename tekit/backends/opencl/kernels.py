"""One `Kernel` as a `__kernel` function, with what the host must know to launch it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from tekit.analysis.access_patterns import lane_stride
from tekit.backends.opencl import spelling
from tekit.backends.opencl.blocks import Block
from tekit.backends.opencl.expressions import ExpressionPrinter
from tekit.backends.opencl.memory import ALIGNMENT, Memory, is_fixed
from tekit.backends.opencl.names import identifier
from tekit.backends.opencl.spelling import PREFIX, Code, Prelude, c_type
from tekit.ir import index, values
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Expr, Fault, Load, Op, Var
from tekit.ir.operators import OPERATORS
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    Prefetch,
    Stmt,
    Store,
    While,
)
from tekit.ir.visit import accessed, walk
from tekit.runtime import texture

_ALIGNED = f"__attribute__((aligned({ALIGNMENT})))"


@dataclass(frozen=True, slots=True, eq=False)
class KernelSource:
    """A kernel's text. Its parameters are `arrays`, then `scalars`, then the fault record if it `takes_fault`."""

    kernel: Kernel
    name: str
    text: str
    memory: tuple[Memory, ...]
    arrays: tuple[Memory, ...]
    scalars: dict[Var, str]  # each with its NumPy type
    takes_fault: bool
    capacities: dict[str, Memory]  # C has no arrays of symbolic size, so a macro gives each such private one's
    kept_bytes: int  # the most that a thread may keep across a barrier, beside its arrays
    uses_doubles: bool


def has_barrier(body: Body) -> bool:
    return any(isinstance(stmt, Barrier) for stmt in walk(body))


def _shares_globals(body: Body, memory: dict[Buffer, Memory]) -> bool:
    """Whether a barrier stands between two uses of global memory that the kernel writes."""
    last = max([at for at, stmt in enumerate(body) if has_barrier((stmt,))], default=-1)
    read, written = accessed(body[: last + 1])
    return any(memory[buffer].space == "global" and memory[buffer].is_written for buffer in read | written)


def _store_of(stmt: Stmt) -> Store | None:
    """The store that `stmt` is, on one lane or on several."""
    store = stmt.body[0] if isinstance(stmt, For) and stmt.kind == "vectorized" else stmt
    return store if isinstance(store, Store) else None


class KernelWriter(ExpressionPrinter):
    """Writes the statements of a kernel that has had the GPU's passes."""

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        memory: dict[Buffer, Memory],
        prelude: Prelude,
        faults: list[Fault],
    ) -> None:
        super().__init__(memory, prelude, faults)
        self.kernel, self.name = kernel, name
        self.capacities: dict[str, Memory] = {}
        self.shared: list[str] = []
        self.has_images = any(each.space == "image" for each in memory.values())
        self.shares_globals = _shares_globals(kernel.body, memory)

    def source(self) -> KernelSource:
        kernel, name, blocks = self.kernel, self.name, self.blocks
        for thread in kernel.threads:
            query = f"get_{'group' if thread.is_block else 'local'}_id({'xyz'.index(thread.tag[-1])})"
            blocks.introduce(thread.var, blocks.name(Code(query, c_type(thread.var)), thread.tag))
        self.body(kernel.body)
        memory = tuple(self.memory.values())
        arrays = [each for each in memory if each.space != "private" and (each.space != "shared" or not is_fixed(each))]
        self.shared += [
            f"__local {each.declared} {self.arrays[each.buffer]}[{each.capacity()}] {_ALIGNED};"
            for each in memory
            if each.space == "shared" and is_fixed(each)
        ]
        # A kernel cannot take a bool.
        scalars = {
            var: code._replace(scalar=code.scalar.replace("bool", "uchar")) for var, code in self.scalars.items()
        }
        params = [*map(self.parameter, arrays), *[f"const {code.type} {code.text}" for code in scalars.values()]]
        params += [f"volatile __global int *{self.fault_name}"] if self.fault_name else []
        opening = f"__kernel void {name}("
        lines = [f"// {self.grid()}", opening + f",\n{' ' * len(opening)}".join(params) + ")", "{"]
        lines += [*[f"    {line}" for line in self.shared + blocks.stack[0].lines], "}"]
        return KernelSource(
            kernel,
            name,
            "\n".join(lines),
            memory,
            tuple(arrays),
            {var: spelling.NUMPY_TYPES[code.scalar] for var, code in scalars.items()},
            bool(self.fault_name),
            self.capacities,
            self.value_bytes if has_barrier(kernel.body) else 0,
            self.uses_doubles or any(each.element == "double" for each in memory),
        )

    def grid(self) -> str:
        def sides(is_block: bool) -> str:
            extents = [each.extent for each in self.kernel.threads if each.is_block == is_block]
            return " x ".join("n" if extent.free else str(extent) for extent in extents) or "1"

        return f"{identifier(self.kernel.name)}: blocks {sides(True)}, threads {sides(False)}"

    def parameter(self, memory: Memory) -> str:
        name = self.arrays[memory.buffer]
        if memory.space == "image":
            return f"__{'write' if memory.is_written else 'read'}_only image2d_t {name}"
        if memory.space == "shared":
            return f"__local {memory.declared} *{name}"
        # `restrict` would let the compiler forget that other threads write here too.
        restrict = "" if memory.is_written and self.shares_globals else "restrict "
        return f"__global {'' if memory.is_written else 'const '}{memory.element} *{restrict}{name}"

    def body(self, body: Body) -> None:
        for are_stores, group in groupby(body, lambda stmt: _store_of(stmt) is not None):
            run = [(stmt, _store_of(stmt)) for stmt in group]
            if are_stores and self.has_images:
                self.read_ahead([(store.value, getattr(stmt, "var", None)) for stmt, store in run if store])
            for stmt, store in run:
                self.blocks.origin = stmt.origin
                self.statement(stmt)
                self.forget(store.buffer if store else None)

    def forget(self, changed: Buffer | None = None) -> None:
        """Memory may change from here on: one buffer, or any."""
        block = self.blocks.stack[-1]
        block.passing.clear()
        block.loaded = {buffer: known for buffer, known in block.loaded.items() if changed not in (None, buffer)}

    def nested(self, body: Body) -> Block:
        with self.blocks.opened() as block:
            self.body(body)
        return block

    def statement(self, stmt: Stmt) -> None:
        blocks = self.blocks
        match stmt:
            case Store():
                self.store(stmt)
            case For(lane, _, "vectorized", (Store() as store,)):
                with self.lanes(lane):
                    self.vector_store(store, lane)
            case For():
                self.loop(stmt)
            case If(condition, then, otherwise):
                test = self.value(condition, "holds")
                self.forget()
                blocks.enclose(f"if ({test.text})", self.nested(then), self.nested(otherwise))
            case While():
                self.while_loop(stmt)
            case Let(var, value):
                self.being_named = value
                blocks.introduce(var, blocks.name(self.value(value).cast(c_type(var)), var.name))
            case Allocate(buffer) if self.memory[buffer].space == "private" and blocks.find(buffer) is None:
                self.declare(self.memory[buffer])
            case Barrier():
                fences = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE" if self.shares_globals else "CLK_LOCAL_MEM_FENCE"
                blocks.write(f"barrier({fences});")
            case Intrinsic(name, body):
                blocks.write(f"// {identifier(name)}")
                self.body(body)
            case Evaluate(value):
                blocks.write(f"(void){self.value(value).at(PREFIX)};")
            case Prefetch(buffer, indices) if buffer in self.memory and self.memory[buffer].space == "global":
                offset, size = buffer.offset(indices), self.memory[buffer].element_bytes
                test, address = self.value(values.within(offset, buffer.size)), self.address(buffer, offset)
                blocks.write(f"if ({test.text}) prefetch((__global const uchar *){address}, {size});")

    def declare(self, memory: Memory) -> None:
        name = self.arrays[memory.buffer]
        if is_fixed(memory):
            count = str(index.ceildiv(memory.capacity(), index.number(memory.lanes)))
        else:
            count = f"{self.name}_{name}_count_t"  # no other name ends like this
            self.capacities[count] = memory
        self.blocks.write(f"{memory.declared} {name}[{count}];")
        self.blocks.stack[-1].names[memory.buffer] = Code(name, memory.element)

    def loop(self, loop: For) -> None:
        blocks, stop = self.blocks, self.value(loop.extent)
        if loop.extent.reads:
            stop = blocks.name(stop, f"{loop.var.name}_stop")
        self.forget()
        scalar = c_type(loop.var)
        with blocks.names.borrowed(loop.var.name) as name, blocks.opened() as block:
            blocks.introduce(loop.var, Code(name, scalar))
            self.body(loop.body)
        blocks.enclose(f"for ({scalar} {name} = 0; {name} < {stop.at(spelling.SUM)}; ++{name})", block)

    def while_loop(self, loop: While) -> None:
        """After a fault the data is rubbish, on which the loop might never end. So it ends, as on an interrupt."""
        blocks = self.blocks
        with blocks.opened() as block:
            if has_barrier(loop.body):  # then all the block's threads must leave together
                stop, barrier = blocks.names.fresh("stop"), "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
                first = " && ".join(f"get_local_id({side}) == 0" for side in range(3))
                self.shared.append(f"__local int {stop};")
                block.lines += [barrier, f"if ({first}) {stop} = *{self.fault_record()};", barrier]
                block.lines.append(f"if ({stop}) break;")
            else:
                block.lines.append(f"if (*{self.fault_record()}) break;")
            test = self.value(loop.condition)
            blocks.write(f"if (!{test.at(PREFIX)}) break;")
            self.forget()
            self.body(loop.body)
        blocks.enclose("while (true)", block)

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
            function = spelling.vector_type("vstore_half" if self.memory[buffer].is_half else "vstore", value.lanes)
            self.blocks.write(f"{function}({value.text}, 0, {self.address(buffer, offset)});")

    def vector_store(self, store: Store, lane: Var) -> None:
        buffer, width = store.buffer, lane.hi + 1
        offset = buffer.offset(store.indices)
        is_image, is_contiguous = self.memory[buffer].space == "image", lane_stride(offset, lane) == 1
        if is_contiguous and not is_image and self.update(store, index.sub(offset, lane), width):
            return
        value = self.value(store.value, "value")
        value = (value.cast("uchar") if value.scalar == "bool" else value).widened(width)
        if is_image:
            row, column, _ = texture.position(buffer, store.indices)
            place = self.coordinates(buffer, row, column)
            self.blocks.write(f"write_imagef({self.arrays[buffer]}, {place}, {value.text});")
        elif is_contiguous:
            self.assign(buffer, index.sub(offset, lane), value)
        else:
            lanes = self.blocks.name(value, "lanes")
            for at, scattered in enumerate(self.in_each_lane(offset)):
                self.assign(buffer, scattered, Code(f"{lanes.text}.s{at:x}", lanes.scalar))
