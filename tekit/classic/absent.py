"""What to say about a TVM name that tekit lacks."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from tekit.errors import TekitError

# A pattern for the start of a name -> what to use instead. The first that matches is given.
INSTEAD = {
    r"tvm\.(relay|relax|contrib\.graph_\w+|contrib\.debugger|autotvm\.graph_tuner|driver\.tvmc)|nnvm": (
        "Load a whole network with tekit.onnx.load, or chain the functions of tekit.ops and schedule the result "
        "with tekit.ops.schedule."
    ),
    r"vta": "Use tekit.npu, a simulated accelerator with scratchpads, DMA and tensor intrinsics.",
    r"tvm\.(script|te\.hybrid|hybrid|te\.create_prim_func|tir\.(Schedule|schedule|PrimFunc|TensorIntrin)|IRModule)": (
        "tekit has no TVMScript, hybrid script or TensorIR. Use te.compute with te.create_schedule, "
        "or write loops with tir.ir_builder inside te.extern."
    ),
    r"tvm\.(auto_scheduler|meta_schedule|dlight)": (
        "Search one definition with auto_scheduler.SearchTask, its tune and its apply_best; or start from "
        "tekit.ops.schedule."
    ),
    r"tvm\.(rpc|contrib\.rpc|micro|exec|autotvm\.(measure\.)?RPCRunner)": (
        "tekit runs on this machine only. Tune with autotvm.LocalRunner; "
        "to run elsewhere, copy the file that export_library writes and load it there."
    ),
    r"tvm\.contrib\.(nvcc|rocm|spirv)": (
        'Every GPU target runs on the OpenCL device. module.get_source("cu") is CUDA, to compile where you like.'
    ),
    r"tvm\.(contrib\.clang|tir\.call_llvm\w+|call_llvm\w+)": (
        'Write the micro-kernel in C for clang.create_llvm and the pragma "import_llvm", or in Python for '
        "tekit.register_func, and reach it with call_extern."
    ),
    r"tvm\.contrib\.(cc|ndk|xcode|emcc|tar)\b": (
        "tekit links no object files. Use module.export_library(path), and tvm.runtime.load_module(path)."
    ),
    r"tvm\.contrib\.(cblas|mkl|dnnl|cublas|cudnn|nnpack|miopen|rocblas|random|sort)": (
        "Use tekit.ops, or give a Python function to tvm.register_func and call it from te.extern with call_packed."
    ),
    r"tvm\.(ir_pass|tir\.transform|tir\.analysis|tir\.stmt_functor|stmt|make|transform|ir\.transform)\b": (
        "A pass here is a function from a program to a program: write it with tekit.ir.walk and tekit.ir.transform, "
        "and build statements with ir_builder."
    ),
    r"tvm\.te\.gradient": "tekit does not differentiate. Write the gradient as a te.compute.",
    r"tvm\.topi": "Look in tekit.ops, or define it with te.compute; tekit.ops.schedule schedules either.",
}
_OTHERWISE = "docs/coming-from-tvm.md lists what tekit has, and what to use for the rest."


class AbsentModule(TekitError, ModuleNotFoundError):
    """TVM has such a module, or did, and tekit does not."""


def explain(written: str, canonical: str, neighbours: Iterable[str]) -> tuple[str, str]:
    """The cause and the remedy for a name, as the user wrote it and as the tables would list it."""
    remedy = next((text for pattern, text in INSTEAD.items() if re.match(pattern, canonical)), _OTHERWISE)
    close = difflib.get_close_matches(written.rpartition(".")[2], list(neighbours), 1, 0.85)
    return (
        f"`{written}` is not among the TVM names that tekit has.",
        f"Did you mean `{close[0]}`? " + remedy if close else remedy,
    )
