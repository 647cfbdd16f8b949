"""Check CUDA source with no GPU: NVRTC compiles its kernels, and g++ runs the whole file through `stand_in.h`."""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tekit
from tekit.backends import cuda
from tekit.ir import Buffer
from tekit.ir.dtypes import numpy_type
from tekit.runtime.function import Function
from tests.fuzz.pages import fenced

MARKS = [
    pytest.mark.needs("g++"),
    pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed, and the stand-in runs, on Linux only"),
]
_INCLUDE = re.compile(r"^#include <(?:cuda_fp16|mma)\.h>\n", re.MULTILINE)
# What g++ does not know, as nvcc's own front end would have it.
_FOR_THE_CPU = {
    _INCLUDE: "",
    re.compile(r"(\w+)<<<(.*)>>>(\(.*\));"): r"::launch(\1, \2, [&] { \1\3; });",
    re.compile(r"extern __shared__ .* (\w+)\[\];"): r"unsigned char *\1 = ::dynamic_shared;",
}
# Undefined behaviour, such as a misaligned vector or an overflow, ends the process.
_GXX = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-gnu-unique", "-Werror=narrowing", "-ffp-contract=off"]
_GXX += ["-fsanitize=alignment,bounds,float-cast-overflow,integer-divide-by-zero,shift,signed-integer-overflow"]
_GXX += ["-fsanitize-undefined-trap-on-error", "-include", str(Path(__file__).with_name("stand_in.h"))]


def together(sources):
    """Several files as one, which compiles far sooner. Each has a namespace, so its functions keep their C++ names."""
    if len(sources) == 1:
        return f"{sources[0]}namespace file0 {{}}\n"
    includes = sorted({line for text in sources for line in _INCLUDE.findall(text)})
    bodies = [_INCLUDE.sub("", text).replace('extern "C" ', "") for text in sources]
    return "".join([*includes, *[f"namespace file{at} {{\n{body}}}\n" for at, body in enumerate(bodies)]])


def ptx(text):
    """What NVRTC makes of the kernels, for the oldest GPU that it knows."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    options = [b"--gpu-architecture=compute_75", f"-I{find_nvidia_header_directory('cudart')}".encode()]

    def fetched(get_size, get):
        result = b" " * get_size(program)[1]
        get(program, result)
        return result.decode().rstrip("\0")

    _, program = nvrtc.nvrtcCreateProgram(text.encode("ascii"), b"tekit.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = fetched(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    result = fetched(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)
    return result


def compile_all(programs, sources=None):
    """A function for each program, which runs its CUDA source."""
    sources = sources or [cuda.source(program) for program in programs]
    text = together(sources)
    compiled = ptx(text)
    for pattern, replacement in _FOR_THE_CPU.items():
        text = pattern.sub(replacement, text)
    names = [re.search(r'^extern "C" const char \*\n(\w+)', source, re.MULTILINE)[1] for source in sources]
    for at, name in enumerate(names):
        text += f'namespace file{at} {{ extern "C" void *launcher{at}() {{ return (void *){name}; }} }}\n'
    with tempfile.TemporaryDirectory() as folder:
        command = [*_GXX, "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[:5000]
        library = ctypes.CDLL(f"{folder}/kernels.so")
    return [CudaFunction(*pair, compiled, library, at) for at, pair in enumerate(zip(programs, sources, strict=True))]


class StandIn:
    """A target: `tekit.build(s, args, StandIn())`."""

    def compile_program(self, program):
        return compile_all([program])[0]


def on_device(array, at_end=True):
    """A copy that is aligned for tensor cores, against a page that cannot be read."""
    padded = np.pad(np.asarray(array).reshape(-1).view(np.uint8), (0, -array.nbytes % 32 if array.size else 32))
    return fenced(padded, at_end)[: array.nbytes].view(array.dtype).reshape(array.shape)


class CudaFunction(Function):
    def __init__(self, program, text, ptx, library, number):
        super().__init__(program, StandIn())
        self.text, self.ptx, self.library, self.at_end = text, ptx, library, False
        self.params = [*program.params, *[var for var, _, _ in self.signature.solver.steps]]
        types = [ctypes.c_void_p if isinstance(each, Buffer) else _scalar_type(each) for each in self.params]
        find = getattr(library, f"launcher{number}")
        find.restype, library.stand_in_complaint.restype = ctypes.c_void_p, ctypes.c_char_p
        self.launcher = ctypes.CFUNCTYPE(ctypes.c_char_p, *types, ctypes.c_void_p)(find())

    def sources(self):
        return {"cuda": lambda: self.text}

    def launch(self, *args):
        """The launcher's answer to arrays and numbers that nothing else has checked."""
        error = self.launcher(*[each.ctypes.data if isinstance(each, np.ndarray) else each for each in args], None)
        complaint = self.library.stand_in_complaint()
        assert complaint is None, complaint
        return error and error.decode()

    def run(self, call):
        self.at_end = not self.at_end
        copies = {buffer: on_device(array, self.at_end) for buffer, array in call.arrays.items()}
        if error := self.launch(*[(copies | call.sizes)[each] for each in self.params]):
            raise tekit.RunError(error)
        for buffer in self.signature.written:
            call.arrays[buffer][...] = copies[buffer]


def _scalar_type(var):
    return np.ctypeslib.as_ctypes_type("float32" if var.type == "float16" else numpy_type(var.type))
