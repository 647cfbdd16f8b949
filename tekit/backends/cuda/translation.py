"""A lowered program as one .cu file."""

from __future__ import annotations

from tekit.backends.cuda.launcher import Launcher
from tekit.backends.cuda.limits import ANY_GPU
from tekit.backends.cuda.spelling import CudaSpelling
from tekit.backends.cuda.warps import WarpWriter
from tekit.backends.gpu.limits import program_fits
from tekit.backends.gpu.translation import file_text, translate
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.passes.pipelines import CUDA_PASSES


@recursive
def source(program: Program) -> str:
    """The CUDA C++ for a program from `tekit.lower`."""
    spelling = CudaSpelling()
    module = translate(program, CUDA_PASSES, spelling, WarpWriter)
    program_fits(module, ANY_GPU, {})
    launcher = Launcher(program, module, spelling)
    host = [
        "#ifndef __CUDACC_RTC__  // the rest is for the host, and NVRTC takes only kernels",
        *launcher.parts(),
        "#endif",
    ]
    heading = [
        f"// Compile with `nvcc -arch=native -c`, and call {launcher.name}, which is at the end.",
        "// Only fma is fused: a function such as __fmul_rn keeps the compiler from changing a rounding.",
    ]
    return file_text(heading, spelling, module, *host)
