"""A fused group of operators becomes an ordinary definition, schedule and function."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tekit import ops, te
from tekit.backends.build import build
from tekit.dsl.tensor import upstream
from tekit.ir.stmt import Program
from tekit.onnx import operators
from tekit.onnx.graph import Array, Graph, Node
from tekit.onnx.showing import view
from tekit.passes.lower import lower
from tekit.runtime.function import Function
from tekit.runtime.target import Target
from tekit.tune import count_flop


@dataclass(frozen=True, eq=False)
class Layer:
    """What equal kernels share: all but their weights."""

    operands: tuple[te.Tensor, ...]
    output: te.Tensor
    schedule: te.Schedule

    @cached_property
    def program(self) -> Program:
        return lower(self.schedule, [*self.operands, self.output], "kernel")


def structure(kernel: Node) -> Hashable:
    """A key that is equal just for kernels that compute the same from their operands."""
    assert kernel.body
    numbers = {node: number for number, node in enumerate(kernel.body.nodes)}
    records = [
        (node.operator, node.shape, node.dtype, repr(node.attributes), node.output, *map(numbers.get, node.inputs))
        for node in numbers
    ]
    return tuple(records), tuple([bool(each.read) for each in kernel.inputs])


def define_layer(kernel: Node, target: Target) -> Layer:
    """The kernel's tensors, with the automatic schedule. Data is called x, x1..., and weights w, w1..."""
    assert kernel.body
    tensors: dict[Node | None, te.Tensor] = {}
    data: list[te.Tensor] = []
    weights: list[te.Tensor] = []
    for inner, outer in zip(kernel.body.inputs, kernel.inputs, strict=True):
        letter, kind = ("w", weights) if outer.read else ("x", data)
        tensors[inner] = te.placeholder(inner.shape, inner.dtype, f"{letter}{len(kind) or ''}")
        kind.append(tensors[inner])
    operands = tuple(tensors.values())
    for node in kernel.body.operations:
        output = operators.define(node.operator, [*map(tensors.get, node.inputs)], node.attributes, node.output)
        tensors[node] = output
    return Layer(operands, output, ops.schedule(output, target, constants=weights))


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """One launch of a network. Its `schedule`, `args` and `constants` are what `tekit.build` was given."""

    number: int
    node: Node
    layer: Layer
    target: Target

    @property
    def title(self) -> str:
        """Its operators, as in "Conv + Add + Relu"."""
        return self.node.title

    @property
    def graph(self) -> Graph:
        """The operators that were fused."""
        assert self.node.body
        return self.node.body

    @property
    def output(self) -> te.Tensor:
        return self.layer.output

    @property
    def schedule(self) -> te.Schedule:
        return self.layer.schedule

    @property
    def args(self) -> list[te.Tensor]:
        """The placeholders, weights among them, and then the output."""
        return [*self.layer.operands, self.output]

    @property
    def stages(self) -> list[te.Tensor]:
        """Every computed tensor, each after those that it reads."""
        return [
            tensor for op in upstream([self.output.op]) for tensor in op.outputs if tensor not in self.layer.operands
        ]

    @property
    def constants(self) -> dict[te.Tensor, Array]:
        """The weights, by placeholder."""
        pairs = zip(self.layer.operands, self.node.inputs, strict=True)
        return {tensor: node.values for tensor, node in pairs if node.read}

    @property
    def flop(self) -> float:
        """The arithmetic of its definition."""
        return count_flop(te.create_schedule(self.output))

    @property
    def traffic(self) -> int:
        """The bytes of its operands and its result."""
        return sum(node.bytes for node in (*self.node.inputs, self.node))

    def build(self) -> Function:
        """A function of its data and its output. Equal programs share their machine code."""
        return build(self.layer.program, target=self.target, constants=self.constants)

    def explore(self, schedule: te.Schedule | None = None) -> Any:
        """The explorer on its schedule, or on another of `output`, with its real weights."""
        return view("explore")(schedule or self.schedule, self.args, target=self.target, constants=self.constants)

    def __repr__(self) -> str:
        return f"<kernel {self.number}: {self.title}, making {self.node.dtype}{list(self.node.shape)}>"
