"""Images get their channels last, where a vector can run along them.

before:  y = Conv(Relu(Conv(x)))
between: y = T'(Conv(T(Relu(T'(Conv(T(x)))))))      T puts the channels last, and T' puts them back
after:   y = T'(Conv(Relu(Conv(T(x)))))

Each T' sinks through the operators that do not mind the order, until it meets a T and the two cancel.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tekit.onnx.graph import Graph, Node, constant
from tekit.onnx.operators import POINTWISE, REDUCTIONS, apply
from tekit.onnx.operators.shapes import without_ones
from tekit.onnx.operators.windows import is_plain_pool
from tekit.onnx.passes.constants import reshaped

Order = tuple[int, ...]
_TO_NHWC, _TO_NCHW, _TO_HWIO = (0, 2, 3, 1), (0, 3, 1, 2), (2, 3, 1, 0)


def choose_layouts(graph: Graph) -> Graph:
    sunk = graph.rewritten(_global_pool, _channels_last, _past_transpose, simplified_transpose)
    return sunk.rewritten(_as_view)


def _order(transpose: Node) -> Order:
    return tuple(transpose.attributes.get("perm") or reversed(range(len(transpose.shape))))


def _inverse(order: Order) -> Order:
    return tuple(np.argsort(order).tolist())


def transposed(x: Node, order: Sequence[int], name: str) -> Node:
    """`x` with its dimensions in `order`, by one Transpose at most."""
    if x.operator == "Transpose":
        x, order = x.inputs[0], [_order(x)[axis] for axis in order]
    shape = tuple([x.shape[axis] for axis in order])
    if list(order) == sorted(order):
        return x
    if x.read:
        return constant(x.name, shape, x.dtype, lambda: x.values.transpose(order))
    return Node("Transpose", (x,), name, shape, x.dtype, {"perm": tuple(order)})


def simplified_transpose(node: Node) -> Node | None:
    """Two in a row are one. PyTorch also transposes a stack of matrices by way of one with fewer dimensions."""
    match node:
        case Node("Transpose", (x,)):
            return transposed(x, _order(node), node.name)
        case Node("Reshape", (Node("Transpose", (Node("Reshape", (x,)) as stack,)) as turned,)):
            if _order(turned) == (0, 2, 1) and stack.shape[1:] == x.shape[-2:]:
                *outer, rows, columns = range(len(x.shape))
                result = transposed(x, [*outer, columns, rows], node.name)
                return result if result.shape == node.shape else None
    return None


def _global_pool(node: Node) -> Node | None:
    """As a reduction, it works in any layout."""
    operator = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}.get(node.operator)
    axes = tuple(range(2, len(node.shape)))
    return apply(operator, node.inputs, node.name, {"axes": axes}) if operator and axes else None


def _channels_last(node: Node) -> Node | None:
    match node:
        case Node("Conv", (x, w, *bias)) if len(x.shape) == 4:
            others = [transposed(w, _TO_HWIO, f"{w.name}.HWIO"), *bias]
        case Node("MaxPool" | "AveragePool", (x,), output=0) if is_plain_pool(len(x.shape), node.attributes):
            others = []
        case _:
            return None
    inputs = [transposed(x, _TO_NHWC, f"{x.name}.NHWC"), *others]
    result = apply(node.operator, inputs, node.name, {**node.attributes, "layout": "NHWC"})
    return transposed(result, _TO_NCHW, f"{node.name}.NCHW")


def _past_transpose(node: Node) -> Node | None:
    """The operator on what its operands were before they were transposed, and then that transposition."""
    rank = len(node.shape)
    turned = [each for each in node.sources if each.operator == "Transpose" and len(each.shape) >= rank]
    if not turned:
        return None
    order, options = _order(turned[0]), dict(node.attributes)
    after = order
    if node.operator == "Concat":
        options["axis"] = order[options["axis"]]
    elif node.operator in ("Split", "Softmax") and rank == 4:
        options["axis"] = order[options.get("axis", 0 if node.operator == "Split" else -1)]
    elif node.operator in REDUCTIONS and options.get("axes"):
        options["axes"] = tuple(sorted(order[axis] for axis in options["axes"]))
        if not options.get("keepdims", 1):
            after = _inverse(_inverse(tuple([axis for axis in order if axis not in options["axes"]])))
    elif node.operator == "Pad" and "axes" not in options and not any(node.inputs[1:]):
        options["axes"] = order
    elif node.operator not in POINTWISE:
        return None

    inputs = []
    for each in node.inputs:
        if each is None or not each.shape:
            inputs.append(each)
        elif each.read or len(without_ones(each.shape)) < 2 or (each in turned and _order(each) == order):
            full = reshaped(each, (1,) * (len(order) - len(each.shape)) + each.shape, each.name)
            inputs.append(transposed(full, _inverse(order), f"{each.name}.turned"))
        else:  # it would need a transposition of its own
            return None
    return transposed(apply(node.operator, inputs, node.name, options, node.output), after, f"{node.name}.turned")


def _as_view(node: Node) -> Node | None:
    """A transposition that moves only dimensions of 1 moves no memory."""
    if node.operator == "Transpose":
        long = [axis for axis in _order(node) if node.inputs[0].shape[axis] != 1]
        if long != sorted(long):
            return None
    return reshaped(node.inputs[0], node.shape, node.name) if node.operator in ("Transpose", "Reshape") else None
