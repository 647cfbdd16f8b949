"""A lowered program as OpenCL C, and the host's part in running it. This needs no device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tekit.backends.opencl import checks
from tekit.backends.opencl.kernels import KernelSource, KernelWriter
from tekit.backends.opencl.memory import needs_staging, plan_memory
from tekit.backends.opencl.names import Identifiers
from tekit.backends.opencl.spelling import Prelude
from tekit.ir.depth import recursive
from tekit.ir.expr import Fault
from tekit.ir.stmt import Allocate, Body, Buffer, Kernel, Program
from tekit.ir.visit import children, walk
from tekit.lowering.checks import pragmas_are_handled
from tekit.passes.manager import run_target_passes
from tekit.passes.pipelines import GPU_PASSES
from tekit.runtime import texture

_NO_CONTRACTION = "#pragma OPENCL FP_CONTRACT OFF  // only fma() is fused"


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    """All that is known of a program before a device is."""

    text: str
    host: Body
    kernels: dict[Kernel, KernelSource]  # for each Kernel in `host`
    temporaries: tuple[Allocate, ...]  # in the device's global memory
    staged: frozenset[Buffer]  # textures that are written as plain arrays, and then copied to their images
    faults: tuple[Fault, ...]  # a kernel reports one by its place here, counted from 1


@recursive
def translate(program: Program) -> Module:
    pragmas_are_handled(program)
    checks.nothing_needs_the_cpu(program)
    for kernel in walk(program):
        if isinstance(kernel, Kernel):
            checks.barriers_are_reached_by_all(kernel)
    host = run_target_passes(program, GPU_PASSES).body
    launched = [stmt for stmt in walk(host) if isinstance(stmt, Kernel)]
    # A texture is a parameter only if `constants=` made it one, and is then handed over as a plain array.
    staged = {param for param in program.params if isinstance(param, Buffer) and texture.is_texture(param)}
    staged = staged.union(*[needs_staging(kernel.body) for kernel in launched])
    prelude, names, faults, kernels = Prelude(), Identifiers(), list[Fault](), {}
    for kernel in launched:
        titled = replace(kernel, name=kernel.origin.stage or kernel.name)
        name = names.fresh(f"{titled.name[:32]}_kernel")
        kernels[kernel] = KernelWriter(titled, name, plan_memory(kernel.body, staged), prelude, faults).source()
    pragmas = [_NO_CONTRACTION]
    if any(each.uses_doubles for each in kernels.values()):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    parts = ["\n".join(pragmas), "\n".join(prelude.functions.values()), *[each.text for each in kernels.values()]]
    text = "\n\n".join(part for part in parts if part) + "\n"
    temporaries = {stmt.buffer: stmt for stmt in _outside_kernels(host)}
    return Module(text, host, kernels, tuple(temporaries.values()), frozenset(staged), tuple(faults))


def _outside_kernels(body: Body) -> list[Allocate]:
    found = [stmt for stmt in body if isinstance(stmt, Allocate)]
    return found + [each for stmt in body if not isinstance(stmt, Kernel) for each in _outside_kernels(children(stmt))]


def source(program: Program) -> str:
    """The OpenCL C for a program from `tekit.lower`. Nothing is compiled, and no device is needed."""
    return translate(program).text
