"""A trained batch norm is a scale and a shift for each channel, which a convolution's weights and bias can carry.

before:  y = BatchNormalization(Conv(x, w), scale, shift, mean, variance)
after:   y = Conv(x, w * factor, shift - mean * factor), where factor = scale / sqrt(variance + epsilon)
"""

from __future__ import annotations

import numpy as np

from tekit.onnx.graph import Graph, Node, constant, literal
from tekit.onnx.operators import apply


def fold_batch_norms(graph: Graph) -> Graph:
    shared = {node.name for node, readers in graph.readers.items() if len(readers) > 1}

    def folded(node: Node) -> Node | None:
        if node.operator != "BatchNormalization" or not all(each.read for each in node.inputs[1:]):
            return None
        x = node.inputs[0]
        scale, shift, mean, variance = (each.values.astype(np.float64) for each in node.inputs[1:])
        factor = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        along = (-1, *[1] * (len(x.shape) - 2))  # the channels of an image

        def known(role: str, values: np.typing.NDArray[np.float64]) -> Node:
            return literal(f"{node.name}.{role}", values.astype(x.dtype))

        if x.operator != "Conv" or x.name in shared or not all(each.read for each in x.inputs[1:] if each):
            centred = apply("Sub", [x, known("mean", mean.reshape(along))], f"{node.name}.centred")
            scaled = apply("Mul", [centred, known("factor", factor.reshape(along))], f"{node.name}.scaled")
            return apply("Add", [scaled, known("shift", shift.reshape(along))], node.name)
        data, w = x.inputs[:2]
        bias = next((each.values for each in x.inputs[2:] if each), 0)
        weights = constant(w.name, w.shape, w.dtype, lambda: (w.values * factor.reshape(*along, 1)).astype(w.dtype))
        offset = shift + (bias - mean) * factor
        return apply("Conv", [data, weights, known("bias", offset)], node.name, x.attributes)

    return graph.rewritten(folded)
