"""Whatever the inputs' values do not decide becomes a constant, and what only renames memory becomes one Reshape.

before:  n = Gather(Shape(x), 0);  y = Unsqueeze(Reshape(x, Concat(n, -1)), 0);  z = Pow(y, 2)
after:   y = Reshape(x, shape=(1, 8, 512));  z = Mul(y, y)
"""

from __future__ import annotations

from dataclasses import replace

from tekit.onnx.graph import Graph, Node, Shape, constant
from tekit.onnx.operators import VIEWS, apply


def fold_constants(graph: Graph) -> Graph:
    return graph.rewritten(_folded, _simplified)


def reshaped(x: Node, shape: Shape, name: str) -> Node:
    """`x` in another shape, by one Reshape at most."""
    if x.operator == "Reshape":
        x = x.inputs[0]
    if x.shape == shape:
        return x
    if x.read:
        return constant(name, shape, x.dtype, lambda: x.values.reshape(shape))
    options = {"shape": shape, "allowzero": 1} if 0 in shape else {"shape": shape}
    return Node("Reshape", (x,), name, shape, x.dtype, options)


def _folded(node: Node) -> Node:
    """The importer has worked out these values already, since later shapes depend on them."""
    return constant(node.name, node.shape, node.dtype, node.read) if node.read else replace(node, settings=())


def _simplified(node: Node) -> Node | None:
    match node:
        case Node(operator, (x, *_)) if operator in VIEWS and node.output == 0:
            return reshaped(x, node.shape, node.name)
        case Node("Cast" | "CastLike" | "Expand", (x, *_)) if (x.size, x.dtype) == (node.size, node.dtype):
            return reshaped(x, node.shape, node.name)
        case Node("Add" | "Mul", (known, x)) if known.read:  # so that a pattern need look on only one side
            return replace(node, inputs=(x, known))
        case Node("Pow", (x, exponent)) if exponent.number in (2, 3) and x.shape == node.shape:
            square = apply("Mul", [x, x], node.name if exponent.number == 2 else f"{node.name}.square")
            return square if exponent.number == 2 else apply("Mul", [square, x], node.name)
    return None
