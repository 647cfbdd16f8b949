"""Operators are gathered into kernels, so that the arrays between them need never reach memory.

before:  a = Conv(x, w);  b = Add(a, shortcut);  y = Relu(b)
after:   y = Conv + Add + Relu (x, w, shortcut)

Each layer first takes the elementwise operators that follow it, its epilogue. Then each light operator that is left
joins the kernel that reads it, if just one does. A Reshape between kernels stays, and costs nothing.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tekit.onnx.graph import Graph, Node
from tekit.onnx.operators import LAYERS, POINTWISE, REDUCTIONS
from tekit.onnx.operators.shapes import without_ones


def fuse(graph: Graph) -> Graph:
    last_of = _kernel_of_each(graph)
    members: dict[Node, list[Node]] = defaultdict(list)
    new: dict[Node, Node] = {}
    for node in graph.operations:
        if node not in last_of:
            new[node] = replace(node, inputs=tuple([new.get(each, each) for each in node.inputs]))
            continue
        members[last_of[node]].append(node)
        if last_of[node] is node:
            new[node] = _kernel(members[node], new)
    # The caller gets even a constant from a kernel, so that every output lies in the network's own memory.
    for node in graph.outputs.values():
        if node.read:
            new[node] = _kernel([Node("Identity", (node,), node.name, node.shape, node.dtype)], {})
    return Graph(graph.inputs, {name: new.get(node, node) for name, node in graph.outputs.items()})


def _is_layer(node: Node) -> bool:
    return node.operator in LAYERS or node.operator in REDUCTIONS


def _kernel_of_each(graph: Graph) -> dict[Node, Node]:
    """For each operation, the last one of its kernel. Only that is read from outside, so no two wait on each other."""
    last_of: dict[Node, Node] = {}
    # Backwards, so that the sum of two branches goes to the later one.
    for node in filter(_is_layer, reversed(graph.operations)):
        chain = _with_epilogue(node, graph, last_of)
        last_of |= dict.fromkeys(chain, chain[-1])
    for node in reversed(graph.operations):
        if node in last_of:
            continue
        kernels = {reader and last_of.get(reader) for reader in graph.readers[node]}
        only = kernels.pop() if len(kernels) == 1 else None
        if node.operator != "Reshape":
            last_of[node] = only or node
        elif only and _is_between_light_operators(node, graph, last_of):
            last_of[node] = only
    return last_of


def _with_epilogue(layer: Node, graph: Graph, taken: dict[Node, Node]) -> list[Node]:
    chain = [layer]
    while len(graph.readers[chain[-1]]) == 1:
        (reader,) = graph.readers[chain[-1]]
        if not reader or reader in taken or reader.operator not in POINTWISE or reader.shape != layer.shape:
            break
        chain.append(reader)
    return chain


def _is_between_light_operators(reshape: Node, graph: Graph, taken: dict[Node, Node]) -> bool:
    """Whether a kernel gains by reaching through a Reshape. One that regroups dimensions would cost it divisions."""
    (source,) = reshape.inputs
    is_free = source.operator != "Input" and source not in taken and len(graph.readers[source]) == 1
    return is_free and without_ones(source.shape) == without_ones(reshape.shape)


def _kernel(members: list[Node], outside: dict[Node, Node]) -> Node:
    """A node whose body is the graph of `members`, with an input of its own for all that they read."""
    inside: dict[Node | None, Node] = {}
    operands = []
    for node in members:
        for source in node.sources:
            if source not in inside:
                inside[source] = Node("Input", (), source.name, source.shape, source.dtype)
                operands.append(source)
        inside[node] = replace(node, inputs=tuple([inside.get(each) for each in node.inputs]))
    last = members[-1]
    body = Graph(tuple([inside[each] for each in operands]), {last.name: inside[last]})
    inputs = tuple([outside.get(each, each) for each in operands])
    return Node("Kernel", inputs, last.name, last.shape, last.dtype, body=body)
