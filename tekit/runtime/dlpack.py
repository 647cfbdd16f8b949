"""View another library's tensor as a NumPy array, through DLPack, by which array libraries share memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.errors import ArgumentError

HOST, OPENCL = 1, 4  # DLPack's numbers for kinds of device
# The kinds whose memory the host cannot read. CUDA's and ROCm's pinned and managed memory are not among them.
_ELSEWHERE = {2: "CUDA", OPENCL: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI", 15: "WebGPU"}


def view(tensor: Any, what: str) -> NDArray[np.generic]:
    """An array over the memory of `tensor`, which keeps it alive. `what` names it in a refusal."""
    # PyTorch may put off a negation, as in `z.conj().imag`, and then exports the values without it.
    if hasattr(tensor, "is_neg") and tensor.is_neg():
        raise ArgumentError(f"{what} has a negation pending, which DLPack would lose.", "Pass tensor.resolve_neg().")
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(tensor, what, error) from error


def _refusal(tensor: Any, what: str, error: Exception) -> ArgumentError:
    if getattr(tensor, "requires_grad", False):
        return ArgumentError(
            f"{what} requires a gradient, and autograd cannot follow a tekit function.", "Pass tensor.detach()."
        )
    if device := _ELSEWHERE.get(_device_kind(tensor)):
        return ArgumentError(
            f"{what} is in a {device} device's memory, and tekit shares only the host's.",
            "Copy it to the host first: tensor.cpu() in PyTorch.",
        )
    if "dtype" in str(error):
        return ArgumentError(
            f"{what} holds {getattr(tensor, 'dtype', 'a type')}, which tekit does not have.",
            "Convert it first: tensor.float() in PyTorch.",
        )
    return ArgumentError(f"{what} cannot be shared through DLPack: {error}", "Pass a dense tensor on the host.")


def _device_kind(tensor: Any) -> int:
    try:
        return int(tensor.__dlpack_device__()[0])
    except (AttributeError, ValueError):  # PyTorch's "meta" device, for one, has no number
        return HOST
