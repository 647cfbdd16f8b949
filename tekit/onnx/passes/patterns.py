"""Exporters write attention, the norms and some activations in pieces. Each is put back together as one operator.

before:  d = x - ReduceMean(x);  y = d / Sqrt(ReduceMean(d * d) + 1e-5) * g + b
after:   y = LayerNormalization(x, g, b)

A piece that something else reads stays in the graph for that reader, so no rule has to check.
"""

from __future__ import annotations

import math
from collections import Counter

from tekit.onnx.graph import Graph, Node
from tekit.onnx.operators import apply
from tekit.onnx.passes.layout import simplified_transpose, transposed

_NORMS = ("LayerNormalization", "RMSNormalization")


def recognise_patterns(graph: Graph) -> Graph:
    return graph.rewritten(simplified_transpose, _gated, _norm, _norms_weights, _softmax_of_rows, _attention)


def _number(node: Node, beside: Node) -> float | None:
    """The value of a constant that is one float, and that does not widen the shape of the operand `beside` it."""
    return node.number if node.dtype.startswith("float") and len(node.shape) <= len(beside.shape) else None


def _is(found: float | None, expected: float) -> bool:
    """Whether a number is the expected one, but for its rounding to float32."""
    return found is not None and math.isclose(found, expected, rel_tol=3e-7)


def _unscaled(node: Node) -> tuple[float, Node]:
    """`(c, x)`, where the node is `c * x`."""
    scale = 1.0
    while node.operator in ("Mul", "Div") and (number := _number(node.inputs[1], node.inputs[0])):
        scale *= number if node.operator == "Mul" else 1 / number
        node = node.inputs[0]
    return scale, node


def _factors(node: Node, depth: int = 3) -> tuple[float, Counter[Node]]:
    """A short product as a number and the nodes that it multiplies, however it was bracketed."""
    scale, node = _unscaled(node)
    if node.operator != "Mul" or not depth:
        return scale, Counter([node])
    (a, left), (b, right) = (_factors(each, depth - 1) for each in node.inputs)
    return scale * a * b, left + right


def _is_product(node: Node, scale: float, *parts: Node) -> bool:
    """Whether `node` is `scale` times the product of `parts`."""
    found, factors = _factors(node)
    expected = Counter[Node]()
    for number, more in map(_factors, parts):
        scale *= number
        expected += more
    return _is(found, scale) and factors == expected


def _gated(node: Node) -> Node | None:
    """GELU, Swish and HardSwish: each is `x` times a gate of `x`."""
    if node.operator not in ("Mul", "Div"):
        return None
    for gate in _factors(node)[1]:
        match gate:
            case Node("Sigmoid", (x,)) if _is_product(node, 1, x, gate):
                return apply("Swish", [x], node.name)
            case Node("HardSigmoid", (x,), attributes=options) if _is_product(node, 1, x, gate):
                if _is(options.get("alpha"), 1 / 6) and options.get("beta", 0.5) == 0.5:
                    return apply("HardSwish", [x], node.name)
            case Node("Add", (Node("Erf", (inner,)) as curve, one)) if _number(one, curve) == 1:
                scale, x = _unscaled(inner)
                if _is(scale, math.sqrt(0.5)) and _is_product(node, 0.5, x, gate):
                    return apply("Gelu", [x], node.name)
            case Node("Add", (Node("Tanh", (inner,)) as curve, one)) if _number(one, curve) == 1:
                scale, cubic = _unscaled(inner)
                if cubic.operator == "Add" and _is(scale, math.sqrt(2 / math.pi)):
                    for x, cube in cubic.inputs, cubic.inputs[::-1]:
                        if _is_product(cube, 0.044715, x, x, x) and _is_product(node, 0.5, x, gate):
                            return apply("Gelu", [x], node.name, {"approximate": "tanh"})
    return None


def _is_mean_of_rows(node: Node) -> bool:
    if node.operator != "ReduceMean" or not node.attributes.get("keepdims", 1):
        return False
    return node.attributes.get("axes") in ((-1,), (len(node.shape) - 1,))


def _norm(node: Node) -> Node | None:
    """`x` over its root mean square. It is a layer norm if the mean of `x` was taken away first."""
    match node:
        case Node("Div", (x, root)) | Node("Mul", (x, Node("Reciprocal", (root,)))):
            pass
        case Node("Mul", (x, Node("Div", (one, root)))) if _number(one, root) == 1:
            pass
        case _:
            return None
    match root:
        case Node("Sqrt", (Node("Add", (Node("ReduceMean", (Node("Mul", (a, b)),)) as mean, floor)),)):
            epsilon = _number(floor, mean)
        case _:
            return None
    if not (a is b is x and _is_mean_of_rows(mean)) or epsilon is None or not epsilon >= 0:
        return None
    match x:
        case Node("Sub", (given, centre)) if _is_mean_of_rows(centre) and centre.inputs[0] is given:
            return apply("LayerNormalization", [given], node.name, {"epsilon": epsilon})
    return apply("RMSNormalization", [x], node.name, {"epsilon": epsilon})


def _norms_weights(node: Node) -> Node | None:
    """A norm takes in the scale that follows it, and a layer norm then the bias."""
    match node:
        case Node("Mul", (Node(operator, (_,)) as norm, weights)) if operator in _NORMS:
            pass
        case Node("Add", (Node("LayerNormalization", (_, _)) as norm, weights)):
            pass
        case _:
            return None
    if not weights.read or norm.output or norm.shape != node.shape:
        return None
    return apply(norm.operator, [*norm.inputs, weights], node.name, norm.attributes)


def _softmax_of_rows(node: Node) -> Node | None:
    """Before opset 13 a softmax took a matrix, so the upgrade of an old model puts it between two Reshapes."""
    match node:
        case Node("Reshape", (Node("Softmax", (Node("Reshape", (x,)) as rows,), attributes=options),)):
            if options.get("axis", -1) == -1 and x.shape == node.shape and x.shape[-1:] == rows.shape[-1:]:
                return apply("Softmax", [x], node.name)
    return None


def _attention(node: Node) -> Node | None:
    """`Softmax(q @ k * scale + mask) @ v`, in four dimensions. PyTorch guards the softmax, so that NaN becomes 0."""
    if node.operator != "MatMul":
        return None
    weights, v = node.inputs
    safe = False
    match weights:
        case Node("Where", (Node("IsNaN", (tested,)), zero, kept)) if tested is kept and _number(zero, kept) == 0:
            weights, safe = kept, True
    if weights.operator != "Softmax" or len(weights.shape) != 4 or weights.attributes.get("axis", -1) not in (-1, 3):
        return None
    (total,) = weights.inputs
    for scores, mask in [total.inputs, total.inputs[::-1]] if total.operator == "Add" else [(total, None)]:
        scale, product = _unscaled(scores)
        if product.operator != "MatMul" or product.shape != weights.shape:
            continue
        (q_scale, q), (k_scale, k) = map(_unscaled, product.inputs)
        if all(len(each.shape) == 4 and each.shape[:2] == node.shape[:2] and each.size for each in (q, k, v)):
            keys = transposed(k, (0, 1, 3, 2), f"{node.name}.keys")
            options = {"scale": scale * q_scale * k_scale, "safe": safe}
            return apply("FlashAttention", [q, keys, v, mask], node.name, options)
    return None
