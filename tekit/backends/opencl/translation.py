"""A lowered program as OpenCL C. This needs no device."""

from __future__ import annotations

from tekit.backends.gpu import translation
from tekit.backends.opencl.dialect import OpenCLSpelling
from tekit.backends.opencl.vectors import VectorWriter
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.passes.pipelines import GPU_PASSES

_NO_CONTRACTION = "#pragma OPENCL FP_CONTRACT OFF  // only fma() is fused"


@recursive
def translate(program: Program) -> tuple[translation.Module, str]:
    """The kernels with the host's part, and the text for the driver."""
    spelling = OpenCLSpelling()
    module = translation.translate(program, GPU_PASSES, spelling, VectorWriter)
    pragmas = [_NO_CONTRACTION]
    if any(each.uses_doubles for each in module.kernels.values()):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    return module, translation.file_text(pragmas, spelling, module)


def source(program: Program) -> str:
    """The OpenCL C for a program from `tekit.lower`. Nothing is compiled, and no device is needed."""
    return translate(program)[1]
