"""Let each convolution take Winograd's algorithm where that pays. It changes the rounding, so it is asked for.

before:  Conv(x, w)
after:   Conv(x, w, algorithm=auto)
"""

from __future__ import annotations

from dataclasses import replace

from tekit.onnx.graph import Graph, Node


def allow_winograd(graph: Graph) -> Graph:
    def allowed(node: Node) -> Node | None:
        if node.operator != "Conv" or len(node.shape) != 4:
            return None
        return replace(node, attributes={**node.attributes, "algorithm": "auto"})

    return graph.rewritten(allowed)
