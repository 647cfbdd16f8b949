"""A directed graph to draw, and its text in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

LINE_COLOUR, WASH = "#888888", "#88888822"  # grey and see-through, to suit a light page and a dark one


@dataclass(frozen=True, slots=True)
class Row:
    """A row of a node's table, with text at its left and right ends."""

    left: str
    right: str
    fill: str = "none"


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A box with a title, lines of detail under that, and then a table."""

    title: str
    details: Sequence[str] = ()
    rows: Sequence[Row] = ()
    fill: str = "none"
    border: Literal["solid", "dashed", "none"] = "solid"


@dataclass(frozen=True, slots=True, eq=False)
class Edge:
    source: Node
    target: Node
    row: int | None = None  # of the source's table, if the edge leaves from one
    arrow: bool = True


@dataclass(frozen=True, slots=True)
class Cluster:
    """A part of a graph that no edge leaves, in a frame if it has a title. List each source before its targets."""

    nodes: Sequence[Node]
    edges: Sequence[Edge]
    title: str | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Graph:
    """`viz.svg` draws it, and `source` is its DOT."""

    clusters: Sequence[Cluster]
    direction: Literal["down", "right"]

    @property
    def source(self) -> str:
        """The graph in DOT, for Graphviz's own programs."""
        nodes = [node for cluster in self.clusters for node in cluster.nodes]
        names = {node: f"node{number}" for number, node in enumerate(nodes)}
        lines = [f"rankdir={'TB' if self.direction == 'down' else 'LR'}", "node [shape=box fontname=Helvetica]"]
        for number, cluster in enumerate(self.clusters):
            body = [f"{names[node]} [{_attributes(node)}]" for node in cluster.nodes]
            body += [_edge_statement(edge, names) for edge in cluster.edges]
            if cluster.title is not None:
                body = [f"subgraph cluster{number} {{", f"label=<{_quoted(cluster.title)}>", *body, "}"]
            lines += body
        return "digraph {\n" + "".join(f"\t{line}\n" for line in lines) + "}\n"

    def __repr__(self) -> str:
        return f"<a graph of {sum(len(cluster.nodes) for cluster in self.clusters)} nodes: viz.svg draws it>"


def visible(text: str) -> str:
    """A name as it is, or in quotes if it is blank or has control characters."""
    return text if text.isprintable() and text.strip() else repr(text)


def _quoted(text: str) -> str:
    """For one of DOT's HTML labels, in which a backslash is special too."""
    return escape(visible(text)).replace("\\", "\\\\")


def _attributes(node: Node) -> str:
    heading = "<br/>".join([f"<b>{_quoted(node.title)}</b>", *map(_quoted, node.details)])
    if not node.rows:
        style = "rounded,filled,dashed" if node.border == "dashed" else "rounded,filled"
        colour = "none" if node.border == "none" else LINE_COLOUR
        return f'label=<{heading}> style="{style}" color="{colour}" fillcolor="{node.fill}"'
    cells = [f'<td bgcolor="{node.fill}">{heading}</td>']
    for number, row in enumerate(node.rows):
        text = "  ".join(_quoted(part) for part in (row.left, row.right) if part)
        cells.append(f'<td port="row{number}" align="left" bgcolor="{row.fill}">{text}</td>')
    table = "".join(f"<tr>{cell}</tr>" for cell in cells)
    return f'shape=plain label=<<table border="0" cellborder="1" cellspacing="0">{table}</table>>'


def _edge_statement(edge: Edge, names: Mapping[Node, str]) -> str:
    port = "" if edge.row is None else f":row{edge.row}:e"
    head = "" if edge.arrow else " [arrowhead=none]"
    return f"{names[edge.source]}{port} -> {names[edge.target]}{head}"
