"""A whole network, from an ONNX file. It needs the `onnx` extra.

To read it, start at `network.load`. `importing` makes a graph by the table in `operators`, `passes` rewrite it and
fuse it, and `kernels` turns each fused group into an ordinary definition.
"""

from tekit.onnx.kernels import Kernel
from tekit.onnx.network import Network, Profile, load

__all__ = ["Kernel", "Network", "Profile", "load"]
