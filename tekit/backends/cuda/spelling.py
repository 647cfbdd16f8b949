"""Types and operators in CUDA C++.

nvcc fuses any product with the sum that takes it, and has no pragma against that. So `a * b + c` is written
`__fadd_rn(__fmul_rn(a, b), c)`, which it leaves alone, unless the definition itself fused them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from tekit.backends.gpu.names import reserved_words
from tekit.backends.gpu.spelling import BITS, Code, Spelling, call
from tekit.ir.operators import OPERATORS

_MACROS = {  # NVRTC has no math.h or limits.h
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fffffff)",
    "INT_MIN": "(-2147483647 - 1)",
    "LLONG_MIN": "(-9223372036854775807LL - 1)",
}


def lane_names(lanes: int) -> list[str]:
    return list("xyzw"[:lanes]) if lanes <= 4 else [f"s{at:x}" for at in range(lanes)]


class CudaSpelling(Spelling):
    language = "CUDA"
    long_suffix = "LL"
    qualifier = "static __host__ __device__ "
    # On Windows a `long` has 32 bits, and on Arm a `char` has no sign.
    type_names: ClassVar[Mapping[str, str]] = {
        **{"char": "signed char", "long": "long long", "ulong": "unsigned long long"},
        **{"uchar": "unsigned char", "ushort": "unsigned short", "uint": "unsigned"},
    }
    reserved = reserved_words(
        "alignas|alignof|and|and_eq|bitand|bitor|catch|class|compl|concept|const_cast|consteval|constexpr|constinit",
        "co_await|co_return|co_yield|decltype|delete|dynamic_cast|explicit|export|friend|mutable|namespace|new",
        "noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|reinterpret_cast|requires",
        "static_assert|static_cast|template|this|thread_local|throw|try|typeid|typename|using|virtual|xor|xor_eq",
        r"blockDim|blockIdx|dim3|gridDim|threadIdx|warpSize|cuda[A-Z].*|atomic[A-Z].*|tex2D|surf2Dwrite|u?longlong\d",
        *[f"{row.opencl}f" for row in OPERATORS.values() if row.opencl.isidentifier()],
        r"errno|std(in|out|err)|math_errhandling|[LP]_(ctermid|cuserid|tmpnam|tmpdir)|M_[A-Z0-9_]+(l|f\d*x?)",  # macros
        "NV_.*",
        "Array|FaultRecord|Texture|checked|check_arguments|error|prefetch|shared_memory|stream|wmma",  # our own
    )

    def type(self, scalar: str, lanes: int = 1) -> str:
        """CUDA has vectors of 2 and 4 lanes, which it can load and store but not add. The source defines wider ones."""
        if scalar == "half":
            self.headers.add("cuda_fp16.h")
        name = super().type(scalar.replace("long", "longlong") if lanes > 1 else scalar, lanes)
        if lanes > (2 if scalar == "half" else 4):
            size = lanes * (2 if scalar == "half" else BITS[scalar] // 8)
            members = f"{self.type(scalar)} {', '.join(lane_names(lanes))};"
            self.definitions.setdefault(name, f"struct __align__({size}) {name} {{ {members} }};")
        return name

    def macro(self, name: str) -> str:
        name = name.replace("LONG", "LLONG")
        self.definitions.setdefault(name, f"#ifndef {name}\n#define {name} {_MACROS[name]}\n#endif")
        return name

    def half_rounding(self, value: Code) -> str:
        self.headers.add("cuda_fp16.h")
        return f"return __half2float(__{value.scalar}2half(a));"

    def on_floats(self, name: str, args: list[Code]) -> Code:
        if name in ("add", "sub", "mul"):
            return self.unfused(name, args)
        if OPERATORS[name].precedence or args[0].scalar == "double":
            return super().on_floats(name, args)
        return call(f"{OPERATORS[name].opencl}f", *args)

    def unfused(self, name: str, args: list[Code]) -> Code:
        return call(f"__{args[0].scalar[0]}{name}_rn", *args)

    def library_call(self, name: str, args: list[Code]) -> Code:
        if name != "popcount":
            return self.narrowed(call(name, *args))
        scalar = args[0].scalar
        return self.cast(self.bits_set(self.cast(args[0], f"u{scalar.removeprefix('u')}")), scalar)

    def bits_set(self, unsigned: Code) -> Code:
        return Code(f"{'__popcll' if unsigned.scalar == 'ulong' else '__popc'}({unsigned.text})", "int")


class HostSpelling(CudaSpelling):
    """For the launcher, which cannot call the GPU's intrinsics."""

    def __init__(self, kernels: CudaSpelling) -> None:
        self.definitions, self.headers = kernels.definitions, kernels.headers

    def unfused(self, name: str, args: list[Code]) -> Code:
        body = "volatile {T} rounded = a {op} b; return rounded;"
        return self.own_call(name, body, *args, symbol=OPERATORS[name].opencl)

    def bits_set(self, unsigned: Code) -> Code:
        return self.own_call("popcount", "{T} count = 0; for (; a; a &= a - 1) ++count; return count;", unsigned)
