"""The host's part of a .cu file: check the arguments, allocate the temporaries, launch the kernels, and wait.

Its helpers are the .cuh files beside this one. A source gets those that it uses.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files

from tekit.backends.cuda.dialect import dynamic_shared_bytes
from tekit.backends.cuda.limits import ANY_GPU, MATRIX_ALIGNMENT
from tekit.backends.cuda.spelling import CudaSpelling, HostSpelling
from tekit.backends.gpu.kernels import KernelSource
from tekit.backends.gpu.memory import ALIGNMENT, Memory
from tekit.backends.gpu.spelling import C_TYPES, Code
from tekit.backends.gpu.statements import StatementWriter, function_text
from tekit.backends.gpu.translation import Module
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX, LIMITS, size_of
from tekit.ir.expr import Expr, Fault, Load, Var
from tekit.ir.stmt import Buffer, Kernel, Program, Stmt
from tekit.ir.visit import accessed
from tekit.runtime import texture
from tekit.runtime.sizes import Solver

_ABOUT = """\
// Runs the program on `stream`, and waits for it. Returns nullptr, or what went wrong.
// Each array is in the GPU's memory, row by row, and starts on a multiple of {alignment} bytes."""


def _escaped(text: str) -> str:
    """Any text, in ASCII that can stand in a string or a comment."""
    utf8 = text.replace("\0", " ").encode(errors="replace")
    return "".join(chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in utf8)


def _string(text: str) -> str:
    return f'"{_escaped(text)}"'


def _format(fault: Fault) -> str:
    """Its message, for printf."""
    return _string(replace(fault, cause=fault.cause.replace("%", "%%")).explain("%lld")[0])


def _never_negative(buffer: Buffer) -> Buffer:
    return replace(buffer, shape=tuple([index.maximum(extent, index.ZERO) for extent in buffer.shape]))


class Launcher(StatementWriter):
    """Writes a function of the program's own arguments, then of the sizes that only their shapes tell, and a stream."""

    def __init__(self, program: Program, module: Module, spelling: CudaSpelling) -> None:
        super().__init__(HostSpelling(spelling), [each.name for each in module.kernels.values()])
        self.program, self.module = program, module
        self.name = self.blocks.names.fresh(f"{program.name[:40]}_launch")
        self.params = [*program.params, *[var for var, _, _ in Solver(program).steps]]
        self.written = accessed(program.body)[1]
        self.pointers: dict[Buffer, str] = {}
        self.arrays: dict[Buffer, str] = {}  # those that the launcher allocates
        self.textures: dict[Buffer, str] = {}
        self.fault_record = self.messages = ""
        self.helpers = {"errors"}
        spaces = {each.space for kernel in module.kernels.values() for each in kernel.memory}
        self.alignment = MATRIX_ALIGNMENT if "fragment" in spaces else ALIGNMENT

    def parts(self) -> list[str]:
        """The helpers, and the launcher itself."""
        params = [self.parameter(each) for each in self.params] + ["cudaStream_t stream"]
        self.check_arguments()
        self.allocate()
        self.body(self.module.host)
        self.attempt('checked("the kernels", cudaStreamSynchronize(stream))')
        self.check_faults()
        self.blocks.write("return nullptr;")
        about = [_ABOUT.format(alignment=self.alignment)]
        about += [
            f"//   {_escaped(repr(each))}, {'written' if each in self.written else 'read'}"
            for each in self.params
            if isinstance(each, Buffer)
        ]
        used = [name for name in ("errors", "arrays", "faults", "textures") if name in self.helpers]
        helpers = [files(__package__).joinpath(f"{name}.cuh").read_text("ascii").strip() for name in used]
        opening = f'extern "C" const char *\n{self.name}'
        return [*helpers, function_text("\n".join(about), opening, params, self.blocks.stack[0].lines)]

    def parameter(self, param: Buffer | Var) -> str:
        if isinstance(param, Var):
            code = self.value(param)
            return f"{self.spelling.type_of(code)} {code.text}"
        name = self.pointers[param] = self.blocks.names.fresh(param.name)
        return f"{'' if param in self.written else 'const '}{self.element_type(param)} *{name}"

    def element_type(self, buffer: Buffer) -> str:
        return self.spelling.type(Memory(buffer, "global", True).element)

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join([self.value(each).text for each in exprs])

    def attempt(self, call: str) -> None:
        self.blocks.write(f"TRY({call});")

    def table(self, before: str, rows: Iterable[str], after: str) -> None:
        for line in [f"{before}{{", *[f"    {row}," for row in rows], f"}}{after}"]:
            self.blocks.write(line)

    def refuse_if(self, condition: Expr, message: str) -> None:
        if condition is not index.FALSE:
            self.blocks.write(f"if ({self.value(condition).text}) return {_string(message)};")

    def check_arguments(self) -> None:
        for var in self.params:
            if isinstance(var, Var):
                self.check_scalar(var)
        for each in self.program.requirements:
            self.refuse_if(values.apply("not", each.condition), each.fault.cause)
        rows = []
        for buffer, name in self.pointers.items():
            size = self.value(_never_negative(buffer).bytes, f"{name}_bytes").text
            rows.append(f"{{{_string(buffer.name)}, {name}, {size}, {str(buffer in self.written).lower()}}}")
        self.table(f"TRY(check_arguments({self.alignment}, ", rows, "));")

    def check_scalar(self, var: Var) -> None:
        """The kernels take its range for granted, so no expression of the IR can test that."""
        code = self.value(var)
        if var.type == "float16":
            self.blocks.write(f"{code.text} = {self.spelling.round_half(code).text};")
        least, most = LIMITS["int32" if var.type == INDEX and var in set(self.program.params) else var.type]
        for bound, sign, words in (max(var.lo, least), "<", "at least"), (min(var.hi, most), ">", "at most"):
            if bound not in LIMITS[var.type]:
                message = _string(f"`{var.name}` must be {words} {bound}.")
                self.blocks.write(f"if ({code.text} {sign} {bound}) return {message};")

    def allocate(self) -> None:
        module = self.module
        temporaries = [stmt.buffer for stmt in module.temporaries]
        for buffer in temporaries:
            if not texture.is_texture(buffer) or buffer in module.staged:
                sides = [Memory(buffer, "global", True).capacity()] if buffer.strides else buffer.shape
                self.allocate_array(buffer, self.element_type(buffer), sides)
        for source in module.kernels.values():
            for memory in source.arrays:
                buffer = memory.buffer
                if memory.space == "private" and buffer not in self.arrays:
                    sides = [*[each.extent for each in source.kernel.threads], memory.capacity()]
                    self.allocate_array(buffer, self.spelling.type(memory.element), sides)
                elif memory.space == "image" and buffer not in self.textures:
                    self.allocate_texture(buffer)
                    if buffer not in temporaries:
                        self.copy_to_texture(buffer)
        if any(source.takes_fault for source in module.kernels.values()):
            self.allocate_fault_record()

    def allocate_fault_record(self) -> None:
        self.helpers |= {"arrays", "faults"}
        self.messages, self.fault_record = self.blocks.names.fresh("messages"), self.blocks.names.fresh("fault")
        self.table(f"const char *const {self.messages}[] = ", map(_format, self.module.faults), ";")
        self.blocks.write(f"FaultRecord {self.fault_record};")
        self.attempt(f"{self.fault_record}.clear(stream)")

    def allocate_array(self, buffer: Buffer, type: str, sides: Iterable[Expr]) -> None:
        self.helpers.add("arrays")
        name = self.arrays[buffer] = self.blocks.names.fresh(buffer.name)
        self.pointers[buffer] = f"{name}.data"
        self.blocks.write(f"Array<{type}> {name};")
        self.attempt(f"{name}.allocate({_string(f'`{buffer.name}`')}, {{{self.listed(sides)}}})")

    def allocate_texture(self, buffer: Buffer) -> None:
        self.helpers.add("textures")
        name = self.textures[buffer] = self.blocks.names.fresh(f"{buffer.name}_image")
        sides = self.listed(texture.sides(_never_negative(buffer)))
        self.blocks.write(f"Texture {name};")
        self.attempt(f"{name}.allocate({_string(f'`{buffer.name}`')}, {sides}, {size_of(buffer.dtype) * 8})")

    def copy_to_texture(self, buffer: Buffer) -> None:
        self.attempt(f"{self.textures[buffer]}.copy_from({self.pointers[buffer]}, stream)")

    def check_faults(self) -> None:
        if self.fault_record:
            self.attempt(f"{self.fault_record}.check({self.messages}, stream)")

    def reading(self, expr: Expr, wanted: str) -> Code:
        """The one element that a kernel has left for the host, which waits for it."""
        assert isinstance(expr, Load)
        array = self.arrays[expr.source]
        name = self.blocks.names.fresh(f"{array}_value")
        self.blocks.write(f"{self.element_type(expr.source)} {name};")
        self.attempt(f"{array}.read(&{name}, 1, stream)")
        self.check_faults()
        return Code(f"__half2float({name})" if expr.type == "float16" else name, C_TYPES[expr.type])

    def action(self, stmt: Stmt) -> None:
        if not isinstance(stmt, Kernel):  # an Allocate, which is done
            return
        # A grid with no threads is an error to CUDA.
        has_threads = values.all_of([index.less(index.ZERO, each.extent) for each in stmt.threads])
        if has_threads is index.TRUE:
            self.launch(self.module.kernels[stmt])
        elif has_threads is not index.FALSE:
            test = self.value(has_threads)
            with self.blocks.opened() as block:
                self.launch(self.module.kernels[stmt])
            self.blocks.enclose(f"if ({test.text})", block)

    def launch(self, source: KernelSource) -> None:
        stage, extents = f"`{source.kernel.name}`", {each.tag: each.extent for each in source.kernel.threads}
        for tag, extent in extents.items():
            self.at_most(stage, extent, ANY_GPU.sides[tag], f"along {tag}")
        shared = dynamic_shared_bytes(source.memory)
        self.at_most(stage, shared, ANY_GPU.shared_bytes, "bytes of shared memory")
        size = self.value(shared, "shared_bytes").text
        if shared is not index.ZERO:
            call = f"cudaFuncSetAttribute({source.name}, cudaFuncAttributeMaxDynamicSharedMemorySize, {size})"
            self.attempt(f"checked({_string(f'the shared memory of {stage}')}, {call})")
        grid, block = [self.dim3(extents, kind) for kind in ("blockIdx", "threadIdx")]
        operands = [self.operand(each) for each in source.arrays] + [self.value(var).text for var in source.scalars]
        operands += [f"{self.fault_record}.data"] if source.takes_fault else []
        self.blocks.write(f"{source.name}<<<{grid}, {block}, {size}, stream>>>({', '.join(operands)});")
        self.attempt(f"checked({_string(f'the launch of {stage}')}, cudaGetLastError())")
        for each in source.arrays:
            if each.is_written and each.buffer in self.module.staged and each.buffer in self.textures:
                self.copy_to_texture(each.buffer)

    def at_most(self, stage: str, count: Expr, limit: int, what: str) -> None:
        """CUDA takes these as 32-bit numbers, so it could not refuse every excess itself."""
        self.refuse_if(index.less(index.number(limit), count), f"{stage} needs more than CUDA's {limit:,} {what}.")

    def dim3(self, extents: dict[str, Expr], kind: str) -> str:
        sides = [extents.get(f"{kind}.{side}", index.ONE) for side in "xyz"]
        while len(sides) > 1 and sides[-1] is index.ONE:
            sides.pop()
        return f"dim3({self.listed(sides)})"

    def operand(self, memory: Memory) -> str:
        if memory.space == "image":
            return f"{self.textures[memory.buffer]}.{'surface' if memory.is_written else 'texture'}"
        return self.pointers[memory.buffer]
