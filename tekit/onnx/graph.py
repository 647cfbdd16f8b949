"""A network as a graph. Each node is one array and the operator that makes it, so a node that nobody reads is gone."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.onnx.showing import view

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """An "Input", a "Constant", a "Kernel", or one result of an operator of the table."""

    operator: str
    inputs: tuple[Any, ...]  # nodes, and None for an optional input that is left out
    name: str
    shape: Shape
    dtype: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    output: int = 0  # which result it is, of an operator that has several
    read: Callable[[], Array] | None = None  # gives its values, if they are known before the network runs
    settings: tuple[Node, ...] = ()  # the inputs whose values have become attributes, such as a Reshape's shape
    body: Graph | None = None  # what a Kernel computes from its inputs

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def sources(self) -> list[Node]:
        """The nodes that it reads, each once."""
        return [each for each in dict.fromkeys(self.inputs + self.settings) if each is not None]

    @property
    def values(self) -> Array:
        """The array, of a node that is known."""
        assert self.read is not None
        return self.read()

    @property
    def number(self) -> float | None:
        """Its value, if it is known and is just one."""
        return self.values.item() if self.read and self.size == 1 else None

    @property
    def title(self) -> str:
        """The operator, or all those of a kernel."""
        if self.body is None:
            return self.operator
        return " + ".join(node.operator for node in self.body.operations if node.operator != "Reshape")

    def __repr__(self) -> str:
        operands = [each.name for each in self.sources]
        operands += [f"{name}={value}" for name, value in self.attributes.items()]
        return f"{self.name}: {self.dtype}{list(self.shape)} = {self.title}({', '.join(operands)})"


def constant(name: str, shape: Shape, dtype: str, read: Callable[[], Array]) -> Node:
    """Weights are made only when they are read, so that no pass and no snapshot holds a copy of them."""
    return Node("Constant", (), name, tuple(shape), dtype, read=read)


def literal(name: str, values: Array) -> Node:
    """A constant small enough to keep."""
    return constant(name, values.shape, values.dtype.name, lambda: values)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A notebook draws it. Print it for a line on each operator."""

    inputs: tuple[Node, ...]
    outputs: Mapping[str, Node]

    @cached_property
    def nodes(self) -> list[Node]:
        """The inputs, and all that the outputs need, each after its sources."""
        order = dict.fromkeys(self.inputs)
        stack = list(self.outputs.values())[::-1]
        while stack:
            waiting = [source for source in stack[-1].sources if source not in order]
            if waiting:
                stack += waiting[::-1]
            else:
                order.setdefault(stack.pop())
        return list(order)

    @property
    def operations(self) -> list[Node]:
        """The nodes that are neither inputs nor constants."""
        return [node for node in self.nodes if node.operator not in ("Input", "Constant")]

    @cached_property
    def readers(self) -> dict[Node, list[Node | None]]:
        """What reads each node. None stands for the caller, who reads the outputs."""
        found: dict[Node, list[Node | None]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.sources:
                found[source].append(node)
        for node in set(self.outputs.values()):
            found[node].append(None)
        return found

    def rewritten(self, *rules: Callable[[Node], Node | None]) -> Graph:
        """Offer each operation, after its sources, to each rule in turn. A rule returns its replacement, or None."""
        new: dict[Node | None, Node] = {}
        for old in self.operations:
            node = replace(old, inputs=tuple([new.get(each, each) for each in old.inputs]))
            for rule in rules:
                node = rule(node) or node
            new[old] = node
        return Graph(self.inputs, {name: new.get(node, node) for name, node in self.outputs.items()})

    def _repr_html_(self) -> str:
        return str(view("graph_html")(self))

    def __repr__(self) -> str:
        return "\n".join(repr(node) for node in self.nodes if node.operator != "Constant")
