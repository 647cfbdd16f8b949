"""A lowered program as kernels in one dialect, and the host's part in running them. This needs no device."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tekit.backends.gpu import checks
from tekit.backends.gpu.kernels import KernelSource, KernelWriter, SourceFile
from tekit.backends.gpu.memory import needs_staging
from tekit.backends.gpu.names import Identifiers
from tekit.backends.gpu.spelling import Spelling
from tekit.ir.expr import Checked, Fault
from tekit.ir.stmt import Allocate, Body, Buffer, Kernel, Program
from tekit.ir.visit import children, contains, walk
from tekit.lowering.checks import pragmas_are_handled
from tekit.lowering.warps import builtins_are_used_rightly
from tekit.passes.manager import NamedPass, run_target_passes
from tekit.runtime import texture


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    """All that is known of a program before a device is."""

    host: Body
    kernels: dict[Kernel, KernelSource]  # for each Kernel in `host`
    temporaries: tuple[Allocate, ...]  # in the device's global memory
    staged: frozenset[Buffer]  # as a `SourceFile`'s
    faults: tuple[Fault, ...]  # a kernel reports one by its place here, counted from 1


def translate(program: Program, passes: Iterable[NamedPass], spelling: Spelling, writer: type[KernelWriter]) -> Module:
    """The definitions that the kernels need are left in `spelling`."""
    pragmas_are_handled(program)
    builtins_are_used_rightly(program)  # it may have been edited since it was lowered
    checks.nothing_needs_the_cpu(program)
    for kernel in walk(program):
        if isinstance(kernel, Kernel):
            checks.barriers_are_reached_by_all(kernel)
    host = run_target_passes(program, passes).body
    launched = [stmt for stmt in walk(host) if isinstance(stmt, Kernel)]
    # A texture is a parameter only if `constants=` made it one, and is then handed over as a plain array.
    given = frozenset(param for param in program.params if isinstance(param, Buffer) and texture.is_texture(param))
    staged = given.union(*[needs_staging(kernel.body) for kernel in launched])
    file, names, kernels = SourceFile(spelling, staged, contains(host, Checked)), Identifiers(spelling.reserved), {}
    for kernel in launched:
        titled = replace(kernel, name=kernel.origin.stage or kernel.name)
        name = names.fresh(writer.words.kernel_name.format(program=program.name[:16], stage=titled.name[:32]))
        kernels[kernel] = writer(titled, name, file).source()
    temporaries = {stmt.buffer: stmt for stmt in _outside_kernels(host)}
    return Module(host, kernels, tuple(temporaries.values()), staged, tuple(file.faults))


def file_text(heading: list[str], spelling: Spelling, module: Module, *ending: str) -> str:
    """The lines of `heading`, the headers, the definitions, the kernels, and `ending`."""
    includes = [f"#include <{header}>" for header in sorted(spelling.headers)]
    parts = ["\n".join(heading + includes), "\n".join(spelling.definitions.values())]
    parts += [*[each.text for each in module.kernels.values()], *ending]
    return "\n\n".join(part for part in parts if part) + "\n"


def _outside_kernels(body: Body) -> list[Allocate]:
    found = [stmt for stmt in body if isinstance(stmt, Allocate)]
    return found + [each for stmt in body if not isinstance(stmt, Kernel) for each in _outside_kernels(children(stmt))]
