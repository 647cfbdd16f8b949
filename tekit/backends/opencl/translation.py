"""A lowered program as OpenCL C, and the host's part in running it. This needs no device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tekit.backends import texture
from tekit.backends.opencl import checks
from tekit.backends.opencl.host import host_program
from tekit.backends.opencl.kernels import KernelSource, KernelWriter
from tekit.backends.opencl.lanes import split_lanes
from tekit.backends.opencl.memory import needs_staging, plan_memory
from tekit.backends.opencl.names import Names
from tekit.backends.opencl.spelling import Prelude
from tekit.backends.opencl.tiles import spare_full_tiles
from tekit.ir.expr import Fault
from tekit.ir.stmt import Allocate, Body, Buffer, Kernel, Program
from tekit.ir.visit import children, walk
from tekit.lowering.checks import pragmas_are_handled
from tekit.lowering.unroll import expand
from tekit.passes.multiply_add import fuse_multiply_adds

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


def translate(program: Program) -> Module:
    pragmas_are_handled(program)
    checks.nothing_needs_the_cpu(program)
    host = host_program(fuse_multiply_adds(program).body)
    bodies: dict[Kernel, Body] = {}
    for kernel in walk(host):
        if isinstance(kernel, Kernel):
            checks.barriers_are_reached_by_all(kernel)
            bodies[kernel] = split_lanes(expand(spare_full_tiles(kernel.body)))
    # A texture is a parameter only if `constants=` made it one, and is then handed over as a plain array.
    staged = {param for param in program.params if isinstance(param, Buffer) and texture.is_texture(param)}
    staged = staged.union(*map(needs_staging, bodies.values()))
    prelude, names, faults, kernels = Prelude(), Names(), list[Fault](), {}
    for kernel, body in bodies.items():
        ready = replace(kernel, name=kernel.origin.stage or kernel.name, body=body)
        name = names.fresh(f"{ready.name[:32]}_kernel")
        kernels[kernel] = KernelWriter(ready, name, plan_memory(body, staged), prelude, faults).source()
    doubles = any(each.uses_doubles for each in kernels.values())
    parts = [
        _NO_CONTRACTION,
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable" * doubles,
        "\n".join(prelude.functions.values()),
    ]
    text = "\n\n".join(part for part in [*parts, *[each.text for each in kernels.values()]] if part) + "\n"
    temporaries = {stmt.buffer: stmt for stmt in _outside_kernels(host)}
    return Module(text, host, kernels, tuple(temporaries.values()), frozenset(staged), tuple(faults))


def _outside_kernels(body: Body) -> list[Allocate]:
    found = [stmt for stmt in body if isinstance(stmt, Allocate)]
    return found + [each for stmt in body if not isinstance(stmt, Kernel) for each in _outside_kernels(children(stmt))]


def source(program: Program) -> str:
    """The OpenCL C for a program from `tekit.lower`. Nothing is compiled, and no device is needed."""
    return translate(program).text
