"""Run a translated program: give each buffer its memory, follow the host's loops, and launch the kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tekit.backends import cuda
from tekit.backends.gpu import limits
from tekit.backends.gpu.kernels import KernelSource
from tekit.backends.gpu.translation import Module
from tekit.backends.opencl.hardware import Device, DeviceArray, compiled, device, driver, worker
from tekit.backends.opencl.limits import program_fits
from tekit.backends.opencl.translation import translate
from tekit.errors import RunError
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Load
from tekit.ir.stmt import Body, Buffer, For, If, Kernel, Let, Program, While
from tekit.passes.pipelines import GPU_PASSES
from tekit.runtime import nd, texture
from tekit.runtime.arguments import Arguments
from tekit.runtime.function import Function
from tekit.runtime.sizes import Sizes, elements_of, shape_of, value_of
from tekit.runtime.target import Target

_MOST_WAITING = 1024  # commands in the queue; a long scan must not fill memory with them
_INTERRUPTED = -1  # in the fault record, where a check's number would be


@dataclass(frozen=True, slots=True)
class Launch:
    """One kernel, ready for the sizes of a call."""

    source: KernelSource
    kernel: Any
    grid: tuple[int, ...]  # threads in all, along x, y and z
    block: tuple[int, ...]
    shared: dict[Buffer, Any]


class Workspace:
    """The launches and temporaries for one set of sizes. A function keeps its latest."""

    def __init__(self, module: Module, text: str, device: Device, sizes: Sizes) -> None:
        program_fits(module, device, sizes)
        self.module, self.device, self.sizes = module, device, sizes
        capacities = [pair for source in module.kernels.values() for pair in source.capacities.items()]
        options = tuple([f"-D{name}={limits.elements(each, sizes) // each.lanes}" for name, each in capacities])
        kernels = compiled(device, text, options) if module.kernels else {}
        self.launches = {key: self._launch(source, kernels[source.name]) for key, source in module.kernels.items()}
        self.arrays: dict[Buffer, DeviceArray] = {}
        self.images: dict[Buffer, Any] = {}
        for buffer in [stmt.buffer for stmt in module.temporaries]:
            if texture.is_texture(buffer):
                self.images[buffer] = self.new_image(buffer)
            if not texture.is_texture(buffer) or buffer in module.staged:
                count = max(elements_of(buffer, sizes), math.prod([n or 1 for n in shape_of(buffer, sizes)]))
                self.arrays[buffer] = device.allocate((count,), buffer.dtype)
        # Which check failed, and the two halves of the value. Kernels on a CPU see at once what is written to `record`.
        self.record = nd.aligned((3,), "int32")
        self.fault = device.borrow(self.record, is_written=True)

    def _launch(self, source: KernelSource, kernel: Any) -> Launch:
        cl = driver()
        extents = {each.tag: max(value_of(each.extent, self.sizes), 0) for each in source.kernel.threads}
        block = tuple([extents.get(f"threadIdx.{side}", 1) for side in "xyz"])
        grid = tuple([extents.get(f"blockIdx.{side}", 1) * count for side, count in zip("xyz", block, strict=True)])
        # A kernel that needs many registers, or large private arrays, gets fewer threads than the device's best.
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.info)
        if math.prod(block) > limit:
            error = limits.too_many_threads(source.kernel, math.prod(block), limit, self.device.name)
            if arrays := limits.bytes_in(source, "private", self.sizes):
                cause = f"{error.cause} Each thread keeps {sum(arrays.values()):,} bytes of private memory."
                raise limits.overfull(cause, arrays, limits.origins_of(self.module), ", or use fewer threads")
            raise error
        shared = {
            each.buffer: cl.LocalMemory(limits.elements(each, self.sizes) * each.element_bytes)
            for each in source.arrays
            if each.space == "shared"
        }
        return Launch(source, kernel, grid, block, shared)

    def new_image(self, buffer: Buffer) -> Any:
        cl = driver()
        height, width = [max(value_of(side, self.sizes), 1) for side in texture.sides(buffer)]
        channel = cl.channel_type.HALF_FLOAT if buffer.dtype == "float16" else cl.channel_type.FLOAT
        layout = cl.ImageFormat(cl.channel_order.RGBA, channel)
        return cl.create_image(self.device.context, cl.mem_flags.READ_WRITE, layout, (width, height))


@dataclass(slots=True)
class DeviceCall:
    """One call, with its arguments on the device."""

    workspace: Workspace
    arrays: dict[Buffer, DeviceArray]
    images: dict[Buffer, Any]
    known: Sizes  # sizes, scalars, and the counters of the host's loops
    events: list[Any] = field(default_factory=list)
    seconds: float = 0.0

    def follow(self, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Kernel():
                    self.launch(self.workspace.launches[stmt])
                case For(var, extent, _, inner):
                    for step in range(int(self.value(extent))):
                        self.known[var] = step
                        self.follow(inner)
                case While(condition, inner):
                    while self.value(condition):
                        self.follow(inner)
                case If(condition, then, otherwise):
                    self.follow(then if self.value(condition) else otherwise)
                case Let(var, value):
                    self.known[var] = self.value(value)

    def value(self, expr: Expr) -> Any:
        if isinstance(expr, Load):
            self.wait()
            return self.arrays[expr.source].read().item()
        return evaluate(expr, self.known).item()

    def launch(self, launch: Launch) -> None:
        if 0 in launch.grid:
            return
        source, queue = launch.source, self.workspace.device.queue
        operands = [
            self.images[each.buffer] if each.space == "image"
            else launch.shared[each.buffer] if each.space == "shared"
            else self.arrays[each.buffer].memory
            for each in source.arrays
        ]  # fmt: skip
        operands += [np.dtype(dtype).type(self.known[var]) for var, dtype in source.scalars.items()]
        operands += [self.workspace.fault.memory] if source.takes_fault else []
        self.events.append(launch.kernel(queue, launch.grid, launch.block, *operands))
        for each in source.arrays:
            if each.is_written and each.buffer in self.workspace.module.staged:
                self.events.append(self.copy_to_image(each.buffer))
        if len(self.events) > _MOST_WAITING:
            self.wait()

    def copy_to_image(self, buffer: Buffer) -> Any:
        image, queue = self.images[buffer], self.workspace.device.queue
        return driver().enqueue_copy(
            queue, image, self.arrays[buffer].memory, offset=0, origin=(0, 0), region=image.shape
        )

    def wait(self) -> None:
        """Let the device finish, add up its time, and raise any fault that it met."""
        device = self.workspace.device
        if self.events:
            worker.finish(device.queue, self.events[-1])
            driver().wait_for_events(self.events)  # which raises if any of them failed
        self.seconds += sum(event.profile.end - event.profile.start for event in self.events) * device.seconds_per_tick
        self.events.clear()
        if faults := self.workspace.module.faults:
            record = self.workspace.fault.read()
            if record[0]:
                raise RunError(*faults[record[0] - 1].explain(record[1:].copy().view(np.int64).item()))

    def abandon(self) -> None:
        """End the kernels' `while` loops, and keep the arrays alive until the device is done with them."""
        self.workspace.record[0] = _INTERRUPTED
        worker.start(lambda: self.workspace.device.queue.finish())  # the job holds `self`


class OpenCLFunction(Function):
    """A program whose kernels run on an OpenCL device. The driver compiles them on the first call."""

    device: Device

    def __init__(self, program: Program, target: Target) -> None:
        super().__init__(program, target, device(), GPU_PASSES)
        self.module, self.text = translate(program)
        program_fits(self.module, self.device, {})
        shapes = [stmt.buffer.size for stmt in self.module.temporaries]
        shapes += [param.size for param in program.params if isinstance(param, Buffer)]
        for source in self.module.kernels.values():
            shapes += [each.capacity() for each in source.memory] + [each.extent for each in source.kernel.threads]
        # Another value of a plain scalar needs no new workspace, unless it could make a lone thread's work too long.
        lone = [var for kernel, source in self.module.kernels.items() if not kernel.threads for var in source.scalars]
        self._deciding = {var for var in set(lone).union(*[each.free for each in shapes]) if var.role == "size"}
        self._workspace: Workspace | None = None

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {"opencl": lambda: self.text, "cuda": lambda: cuda.source(self.program)}

    def run(self, call: Arguments) -> None:
        self.measure(call, 1)

    def measure(self, call: Arguments, number: int) -> float:
        """The device's own count of the time that the kernels take, without the copies to and from it."""
        with self.device.in_use():
            run = self._prepared(call)
            try:
                for _ in range(number):
                    run.follow(self.module.host)
                run.wait()
            except BaseException:
                run.abandon()
                raise
            for buffer in self.signature.written:
                if run.arrays[buffer] is not call.arrays[buffer]:
                    run.arrays[buffer].read_into(call.arrays[buffer])
            return run.seconds

    def _prepared(self, call: Arguments) -> DeviceCall:
        sizes = {var: value for var, value in call.sizes.items() if var in self._deciding}
        if self._workspace is None or self._workspace.sizes != sizes:
            self._workspace = None  # so that the old temporaries are freed before the new are made
            self._workspace = Workspace(self.module, self.text, self.device, sizes)
        workspace = self._workspace
        run = DeviceCall(workspace, dict(workspace.arrays), dict(workspace.images), dict(call.sizes))
        for buffer, given in call.arrays.items():
            if isinstance(given, DeviceArray):
                array = given
            elif buffer in self.signature.written:  # an interrupted kernel runs on, and must not write to it later
                array = self.device.copy_of(given)
            else:
                array = self.device.borrow(given, is_written=False)
            run.arrays[buffer] = array
            if texture.is_texture(buffer):
                if is_new := array.image is None:
                    array.image = workspace.new_image(buffer)
                run.images[buffer] = array.image
                if is_new:
                    run.copy_to_image(buffer).wait()
        if any(source.takes_fault for source in self.module.kernels.values()):
            workspace.fault.write(np.zeros(3, np.int32))
        return run


def compile_program(program: Program, target: Target) -> OpenCLFunction:
    return OpenCLFunction(program, target)
