"""One `Kernel` as a function, with what the host must know to launch it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar

from tekit.backends.gpu.memory import Memory, Space, is_fixed, plan_memory
from tekit.backends.gpu.names import identifier
from tekit.backends.gpu.spelling import C_TYPES, COMPARE, NUMPY_TYPES, PREFIX, Code, Spelling, c_type
from tekit.backends.gpu.statements import StatementWriter, function_text, store_of
from tekit.ir import builtins, index, values
from tekit.ir.dtypes import BOOL
from tekit.ir.expr import Call, Checked, Const, Expr, Fault, Load, Var, Window
from tekit.ir.stmt import Allocate, Barrier, Body, Buffer, Evaluate, For, Intrinsic, Kernel, Prefetch, Stmt, Store
from tekit.ir.visit import accessed, walk
from tekit.runtime import texture

_LONGEST_LOAD = 44
_MOST_READ_AHEAD = 24  # texels
_RECORD_FAULT = (
    "if (ok) return a; if ({exchange}(fault, 0, number) == 0) {{ fault[1] = (int)a; fault[2] = (int)(a >> 32); }} "
    "return 0;"
)
# The first guess at the old bits is 0, since a plain read would race with the other threads' updates.
_UNTIL_EXCHANGED = (
    "int guess, found = 0; do {{ guess = found; const float a = {as_float}(guess); "
    "found = {exchange}(({pointer})at, guess, {as_int}({result})); }} while (found != guess); return {as_float}(found);"
)


@dataclass(frozen=True, slots=True)
class Words:
    """What a dialect calls the parts of a kernel."""

    kernel_name: str  # of {program} and {stage}
    block_index: str  # of a {side}, "x" to "z", or its {number}
    thread_index: str
    spaces: Mapping[Space, str]  # what stands before a pointer's type
    restrict: str
    images: tuple[str, str]  # the type of one that is read, and of one that is written
    texel_lanes: tuple[str, ...]
    device_function: str  # the qualifier of a function that only a kernel can call
    atomic: str  # the qualifier of what an atomic instruction points to
    atomics: Mapping[tuple[str, str], str]  # the instructions, by operator and type
    exchange: str  # compare-and-exchange
    as_int: str  # a float's bits
    as_float: str


@dataclass(slots=True)
class SourceFile:
    """What the kernels of one program share."""

    spelling: Spelling
    staged: frozenset[Buffer]  # textures that are written as plain arrays, and then copied to their images
    can_fault: bool
    faults: list[Fault] = field(default_factory=list)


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
    capacities: dict[str, Memory]  # the macros that the source needs: each gives the size of a private array
    kept_bytes: int  # the most that a thread may keep across a barrier, beside its arrays
    uses_doubles: bool


def has_barrier(body: Body) -> bool:
    return any(isinstance(stmt, Barrier) for stmt in walk(body))


def _shares_globals(body: Body, memory: dict[Buffer, Memory]) -> bool:
    """Whether a barrier stands between two uses of global memory that the kernel writes."""
    last = max([at for at, stmt in enumerate(body) if has_barrier((stmt,))], default=-1)
    read, written = accessed(body[: last + 1])
    return any(memory[buffer].space == "global" and memory[buffer].is_written for buffer in read | written)


class KernelWriter(StatementWriter):
    """Writes a kernel that has had the GPU's passes. A dialect gives its `words`, and the abstract methods."""

    words: ClassVar[Words]

    def __init__(self, kernel: Kernel, name: str, file: SourceFile) -> None:
        super().__init__(file.spelling)
        self.kernel, self.name, self.file = kernel, name, file
        self.memory = plan_memory(kernel.body, file.staged)
        self.arrays = {buffer: self.blocks.names.fresh(buffer.name) for buffer in self.memory}
        self.capacities: dict[str, Memory] = {}
        self.fault_name = ""
        self.has_images = any(each.space == "image" for each in self.memory.values())
        self.shares_globals = _shares_globals(kernel.body, self.memory)

    @abstractmethod
    def opening(self) -> str:
        """The function's heading, as far as its name."""

    @abstractmethod
    def is_handed_over(self, memory: Memory) -> bool:
        """Whether the host provides this array of symbolic size, which is shared or private."""

    @abstractmethod
    def declare_shared(self, arrays: list[Memory]) -> None:
        """Write the declarations of the block's arrays."""

    @abstractmethod
    def declare(self, memory: Memory) -> None:
        """Write the declaration of an array that is not the block's."""

    @abstractmethod
    def barrier(self) -> str: ...

    @abstractmethod
    def prefetch(self, address: str, size: int) -> str: ...

    @abstractmethod
    def elements(self, buffer: Buffer, offset: Expr) -> str:
        """The text that reads the element there. It gives a float for float16."""

    @abstractmethod
    def store(self, store: Store) -> None: ...

    @abstractmethod
    def vector_store(self, store: Store, lane: Var) -> None: ...

    @abstractmethod
    def read_texel(self, image: str, x: str, y: str) -> str: ...

    def source(self) -> KernelSource:
        kernel, blocks, words = self.kernel, self.blocks, self.words
        memory = tuple(self.memory.values())
        self.declare_shared([each for each in memory if each.space == "shared"])
        for thread in kernel.threads:
            query, side = words.block_index if thread.is_block else words.thread_index, thread.tag[-1]
            number = Code(query.format(side=side, number="xyz".index(side)), c_type(thread.var))
            blocks.introduce(thread.var, blocks.name(number, thread.tag))
        self.body(kernel.body)
        arrays = [
            each
            for each in memory
            if each.space in ("global", "image") or (not is_fixed(each) and self.is_handed_over(each))
        ]
        # OpenCL's kernels cannot take a bool.
        scalars = {
            var: code._replace(scalar=code.scalar.replace("bool", "uchar")) for var, code in self.scalars.items()
        }
        params = [self.parameter(each) for each in arrays]
        params += [f"const {self.spelling.type_of(code)} {code.text}" for code in scalars.values()]
        params += [f"{self.atomic_pointer('global', 'int')}{self.fault_name}"] if self.fault_name else []
        return KernelSource(
            kernel,
            self.name,
            function_text(f"// {self.grid()}", self.opening(), params, blocks.stack[0].lines),
            memory,
            tuple(arrays),
            {var: NUMPY_TYPES[code.scalar] for var, code in scalars.items()},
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
        name, words = self.arrays[memory.buffer], self.words
        if memory.space == "image":
            return f"{words.images[memory.is_written]} {name}"
        # `restrict` would let the compiler forget that other threads write here too.
        restrict = "" if memory.is_written and self.shares_globals else f"{words.restrict} "
        return f"{self.pointer_type(memory)}{restrict}{name}"

    def pointer_type(self, memory: Memory, lanes: int = 1) -> str:
        const = "" if memory.is_written else "const "
        return f"{self.words.spaces[memory.space]}{const}{self.spelling.type(memory.element, lanes)} *"

    def atomic_pointer(self, space: Space, scalar: str) -> str:
        return f"{self.words.atomic}{self.words.spaces[space]}{scalar} *"

    def fault_record(self) -> str:
        self.fault_name = self.fault_name or self.blocks.names.fresh("fault")
        return self.fault_name

    def body(self, body: Body) -> None:
        for are_stores, group in groupby(body, lambda stmt: store_of(stmt) is not None):
            run = tuple(group)
            if are_stores and self.has_images:
                self.read_ahead(run)
            super().body(run)

    def action(self, stmt: Stmt) -> None:
        blocks = self.blocks
        match stmt:
            case Store():
                self.store(stmt)
            case For(lane, _, "vectorized", (Store() as store,)):
                self.vector_store(store, lane)
            case Allocate(buffer) if self.memory[buffer].space != "shared" and blocks.find(buffer) is None:
                self.declare(self.memory[buffer])
                blocks.stack[-1].names[buffer] = Code(self.arrays[buffer], self.memory[buffer].element)
            case Barrier():
                blocks.write(self.barrier())
            case Intrinsic(name, body):
                blocks.write(f"// {identifier(name)}")
                self.body(body)
            case Evaluate(Call() as call):
                blocks.write(f"{self.call(call).text};")
            case Evaluate(value):
                blocks.write(f"(void){self.value(value).at(PREFIX)};")
            case Prefetch(buffer, indices) if buffer in self.memory and self.memory[buffer].space == "global":
                offset, size = buffer.offset(indices), self.memory[buffer].element_bytes
                test, address = self.value(values.within(offset, buffer.size)), self.address(buffer, offset)
                blocks.write(f"if ({test.text}) {self.prefetch(address, size)};")

    def reading(self, expr: Expr, wanted: str) -> Code:
        match expr:
            case Load(buffer, indices) if self.memory[buffer].space == "image":
                return self._lane_of_texel(buffer, indices)
            case Load(buffer, indices):
                offset = buffer.offset(indices)
                text = self.elements(buffer, offset)
                if buffer.dtype == BOOL:
                    return Code(f"{text} != 0", "bool", 1, COMPARE)
                return self.loaded(buffer, offset, Code(text, C_TYPES[buffer.dtype]))
            case Call():
                return self.call(expr)
        assert isinstance(expr, Checked)
        return self._checked(expr, wanted)

    def _checked(self, node: Checked, wanted: str) -> Code:
        faults, long = self.file.faults, self.spelling.type("long")
        if node.fault not in faults:
            faults.append(node.fault)
        params = f"bool ok, {long} a, int number, {self.atomic_pointer('global', 'int')}fault"
        body = _RECORD_FAULT.format(exchange=self.words.exchange)
        function = self.spelling.define("checked_long", long, params, body, self.words.device_function)
        value, test = [self.value(arg).text for arg in node.args]
        text = f"{function}({test}, {value}, {faults.index(node.fault) + 1}, {self.fault_record()})"
        return self.blocks.name(self.spelling.cast(Code(text, "long"), c_type(node)), wanted)

    def call(self, call: Call) -> Code:
        """An atomic. A dialect that has the warp's instructions adds those."""
        element, operand = call.args
        assert isinstance(element, Window)
        memory, operator = self.memory[element.source], builtins.ATOMICS[call.name]
        function = self.words.atomics.get((operator, memory.element)) or self._exchange_loop(operator, memory.space)
        return Code(
            f"{function}({self.address(memory.buffer, element.offset)}, {self.value(operand).text})", memory.element
        )

    def _exchange_loop(self, operator: str, space: Space) -> str:
        """A float atomic with no instruction: work out the result, and store it if no other thread came first."""
        spelling, words, operands = self.spelling, self.words, [Code("a", "float"), Code("b", "float")]
        result = spelling.on_floats(operator, operands) if operator == "add" else spelling.extreme(operator, *operands)
        body = _UNTIL_EXCHANGED.format(
            result=result.text,
            pointer=self.atomic_pointer(space, "int"),
            exchange=words.exchange,
            as_int=words.as_int,
            as_float=words.as_float,
        )
        params = f"{self.atomic_pointer(space, 'float')}at, float b"
        return spelling.define(f"atomic_{operator}_{space}_float", "float", params, body, words.device_function)

    def start(self, buffer: Buffer) -> str:
        """The text of a pointer to the buffer's first element."""
        return self.arrays[buffer]

    def element(self, buffer: Buffer, offset: Expr) -> str:
        return f"{self.start(buffer)}[{self.value(offset, f'{self.arrays[buffer]}_at').text}]"

    def address(self, buffer: Buffer, offset: Expr) -> str:
        return self.start(buffer) if offset is index.ZERO else f"&{self.element(buffer, offset)}"

    def aligned_vector(self, buffer: Buffer, offset: Expr, lanes: int) -> str:
        """Text that can be read and assigned, for elements that `Memory.is_aligned` holds of."""
        return f"*({self.pointer_type(self.memory[buffer], lanes)}){self.address(buffer, offset)}"

    def loaded(self, buffer: Buffer, offset: Expr, code: Code) -> Code:
        """A long load, or an aligned vector, gets a name. That serves until its buffer is written."""
        if len(code.text) <= _LONGEST_LOAD and not code.text.startswith("*"):
            return code
        named = self.blocks.stack[-1].loaded.setdefault(buffer, {})
        if code.text not in named or offset.reads:
            named[code.text] = self.blocks.name(code, f"{self.arrays[buffer]}_value")
        return named[code.text]

    def _lane_of_texel(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Code:
        row, column, lane = texture.position(buffer, indices)
        texel, lanes = self.texel(buffer, row, column), self.words.texel_lanes
        if isinstance(lane, Const):
            return Code(f"{texel.text}.{lanes[lane.value]}", "float")
        body = "return at == 0 ? a.{} : at == 1 ? a.{} : at == 2 ? a.{} : a.{};".format(*lanes)
        function = self.spelling.define("lane_of_float4", "float", "float4 a, int at", body)
        return Code(f"{function}({texel.text}, {self.value(lane).text})", "float")

    def coordinates(self, buffer: Buffer, row: Expr, column: Expr) -> tuple[str, str]:
        name = self.arrays[buffer]
        return self.value_as(column, "int", f"{name}_x").text, self.value_as(row, "int", f"{name}_y").text

    def texel(self, buffer: Buffer, row: Expr, column: Expr) -> Code:
        """No kernel writes an image that it reads, so a texel is read once for all the statements after it."""
        key, name = (buffer, row, column), self.arrays[buffer]
        if known := self.blocks.recall(key):
            return known
        read = Code(self.read_texel(name, *self.coordinates(buffer, row, column)), "float", texture.LANES)
        texel = self.blocks.name(read, f"{name}_texel")
        if not row.reads and not column.reads:
            self.blocks.stack[-1].lasting[key] = texel
        return texel

    def read_ahead(self, stores: Iterable[Stmt]) -> None:
        """Read the first texels that these stores surely need, so that the reads can overlap."""
        texels: dict[tuple[Buffer, Expr, Expr], None] = {}
        for stmt in stores:
            store, lane = store_of(stmt), stmt.var if isinstance(stmt, For) else None
            assert store is not None
            for load in self.speculation.always_evaluated(store.value):
                if isinstance(load, Load) and self.memory[load.source].space == "image":
                    row, column, _ = texture.position(load.source, load.args)
                    if not row.reads and not column.reads and lane not in row.free | column.free:
                        texels[load.source, row, column] = None
        for texel in list(texels)[:_MOST_READ_AHEAD]:
            self.texel(*texel)
