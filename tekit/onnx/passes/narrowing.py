"""Bounds inference for a graph: an operator computes only the rows that are read. A classifier often reads one token's.

before:  h = Gelu(MatMul(x, w));  y = Gather(h, 0, axis=1)
after:   y = Reshape(Gelu(MatMul(Slice(x, 0:1, axis=1), w)))
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from tekit.onnx.graph import Graph, Node
from tekit.onnx.operators import POINTWISE, apply
from tekit.onnx.passes.constants import reshaped


class Rows(NamedTuple):
    """The part of an array from `start` to `stop` along one axis."""

    axis: int
    start: int
    stop: int


Needs = list[Rows | None]  # for each operand; None is all of it


def narrow(graph: Graph) -> Graph:
    # Readers first: a node is narrowed if they all want the same rows, and it can say what those need.
    asked: dict[Node, set[Rows | None]] = defaultdict(set, {node: {None} for node in graph.outputs.values()})
    narrowed: dict[Node, tuple[Rows, Needs]] = {}
    for node in reversed(graph.operations):
        rows = next(iter(asked[node])) if len(asked[node]) == 1 else None
        needs = _needs(node, rows) if rows else None
        if rows and needs:
            narrowed[node] = rows, needs
        needs = needs or [_picked(node), *[None for _ in node.inputs[1:]]]
        for operand, need in zip(node.inputs, needs, strict=True):
            asked[operand].add(need)

    new: dict[Node, Node] = {}

    def part_of(operand: Node, rows: Rows | None) -> Node:
        if rows is None or operand in narrowed:
            return new.get(operand, operand)
        options = {"starts": (rows.start,), "ends": (rows.stop,), "axes": (rows.axis,)}
        return apply("Slice", [new.get(operand, operand)], f"{operand.name}.rows", options)

    for node in graph.operations:
        if node in narrowed:
            rows, needs = narrowed[node]
            inputs = [part_of(operand, need) for operand, need in zip(node.inputs, needs, strict=True)]
            shape = (*node.shape[: rows.axis], rows.stop - rows.start, *node.shape[rows.axis + 1 :])
            is_view = node.operator == "Reshape"
            new[node] = (
                reshaped(inputs[0], shape, node.name) if is_view else replace(node, inputs=(*inputs,), shape=shape)
            )
        elif node.inputs[0] in narrowed:  # this is what picked the rows, and now gets no others
            new[node] = reshaped(new[node.inputs[0]], node.shape, node.name)
        else:
            new[node] = replace(node, inputs=tuple([new.get(each, each) for each in node.inputs]))
    return Graph(graph.inputs, {name: new.get(node, node) for name, node in graph.outputs.items()})


def _picked(node: Node) -> Rows | None:
    """The rows that a Gather or a Slice takes from its first operand, if they lie side by side and are not all."""
    options = node.attributes
    match node:
        case Node("Gather", (x, index)) if index.number is not None:
            axis = options.get("axis", 0)
            if not -x.shape[axis] <= index.number < x.shape[axis]:
                return None
            start = int(index.number) % x.shape[axis]
            stop = start + 1
        case Node("Slice", (x,)) if len(options["starts"]) == 1 and options.get("steps", (1,)) == (1,):
            (axis,) = options.get("axes", (0,))
            start, stop, _ = slice(*options["starts"], *options["ends"]).indices(x.shape[axis])
        case _:
            return None
    return Rows(axis % len(x.shape), start, stop) if 0 < stop - start < x.shape[axis] else None


def _needs(node: Node, rows: Rows) -> Needs | None:
    """What these rows of a node need of each operand, if the same operator on just those parts gives them."""
    rank, x = len(node.shape), node.inputs[0]

    def aligned(operand: Node | None) -> Rows | None:
        """The same rows of an operand that broadcasts."""
        if operand is None or (axis := rows.axis - rank + len(operand.shape)) < 0 or operand.shape[axis] == 1:
            return None
        return rows._replace(axis=axis)

    match node.operator:
        case operator if operator in POINTWISE:
            return [*map(aligned, node.inputs)]
        case "LayerNormalization" | "RMSNormalization" if rows.axis < node.attributes.get("axis", -1) % rank:
            return [*map(aligned, node.inputs)]
        case "MatMul" | "Gemm" if rows.axis == rank - 2 and not node.attributes.get("transA"):
            is_of_matrices = len(x.shape) > 1 and len(node.inputs[1].shape) > 1
            return [aligned(x), None, *map(aligned, node.inputs[2:])] if is_of_matrices else None
        case "FlashAttention" if rows.axis == 2:
            return [rows, None, None, aligned(node.inputs[3])]
        case "Transpose" if "perm" in node.attributes:
            return [rows._replace(axis=node.attributes["perm"][rows.axis])]
        case "Reshape":
            for axis, side in enumerate(x.shape):
                if side == node.shape[rows.axis] and math.prod(x.shape[:axis]) == math.prod(node.shape[: rows.axis]):
                    return [rows._replace(axis=axis)]
    return None
