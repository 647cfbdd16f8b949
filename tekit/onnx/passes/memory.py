"""Arrays whose lives do not overlap share a block of memory.

before:  a = K0(x);  b = K1(a);  c = K2(b);  d = K3(c)       four arrays
after:   a and c in block 1, b and d in block 2
"""

from __future__ import annotations

from dataclasses import dataclass

from tekit.onnx.graph import Graph, Node
from tekit.onnx.showing import view


@dataclass(frozen=True, slots=True)
class Life:
    """An array is written by kernel `first`, and last read by kernel `last`."""

    name: str
    bytes: int
    first: int
    last: int
    block: int


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class MemoryPlan:
    """The bytes of each block, and the life of each array. Weights, and a kernel's own temporaries, are not in it."""

    blocks: tuple[int, ...]
    lives: dict[Node, Life]

    @property
    def bytes(self) -> int:
        return sum(self.blocks)

    @property
    def unshared_bytes(self) -> int:
        """What it would take to give each array memory of its own."""
        return sum(life.bytes for life in self.lives.values())

    def _repr_html_(self) -> str:
        return str(view("memory_html")(self))

    def __repr__(self) -> str:
        return f"<{len(self.lives)} arrays in {len(self.blocks)} blocks, of {self.bytes:,} bytes in all>"


def owner(node: Node) -> Node:
    """The array whose memory this one is."""
    while node.operator == "Reshape":
        (node,) = node.inputs
    return node


def plan_memory(graph: Graph) -> MemoryPlan:
    """Largest first, each array takes the first block that is free for all of its life.

    The inputs live to the end, so that the last run can be repeated and timed.
    """
    kernels = [node for node in graph.operations if node.body]
    first = dict.fromkeys(graph.inputs, 0) | {node: step for step, node in enumerate(kernels)}
    last = {owner(source): step for step, node in enumerate(kernels) for source in node.sources}
    last |= dict.fromkeys(map(owner, [*graph.inputs, *graph.outputs.values()]), max(len(kernels) - 1, 0))
    blocks: list[list[Life]] = []
    lives = {}
    for node in sorted(first, key=lambda node: -node.bytes):
        is_free = [all(other.last < first[node] or last[node] < other.first for other in block) for block in blocks]
        number = [*is_free, True].index(True)
        if number == len(blocks):
            blocks.append([])
        lives[node] = Life(node.name, node.bytes, first[node], last[node], number)
        blocks[number].append(lives[node])
    return MemoryPlan(tuple([block[0].bytes for block in blocks]), lives)
