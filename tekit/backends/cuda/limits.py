"""What no GPU of NVIDIA's exceeds. A smaller one refuses the launch, and the launcher says so."""

from __future__ import annotations

from tekit.backends.gpu.limits import Limits

ANY_GPU = Limits(
    name="CUDA",
    threads=1024,
    sides={
        **{"threadIdx.x": 1024, "threadIdx.y": 1024, "threadIdx.z": 64},
        **{"blockIdx.x": (1 << 31) - 1, "blockIdx.y": 65_535, "blockIdx.z": 65_535},
    },
    shared_bytes=227 * 1024,
    image=(65_536, 131_072),
)
STATIC_SHARED_BYTES = 48 * 1024  # a kernel that needs more must ask for it at its launch
MATRIX_ALIGNMENT = 32  # bytes, of the memory that a fragment is loaded from or stored to
