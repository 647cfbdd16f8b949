"""Where a graph's nodes go, by Sugiyama's method of layered drawing.

1. Give each node a layer, so that edges point to later layers.
2. Cut an edge that skips layers into links, with a dummy vertex in each layer that it passes.
3. Order each layer by where its neighbours are, which undoes most crossings.
4. Move each vertex as near to its neighbours as the others in its layer allow.

Edges run *along* the drawing and layers lie *across* it, so the same code serves a graph that points down or right.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean

from tekit.errors import LimitError
from tekit.viz.graphs.graph import Cluster, Edge, Node

MAX_DUMMIES = 20_000
_VERTEX_GAP, _LAYER_GAP, _WIDEST_LAYER_GAP = 12, 26, 90
_SWEEPS = 4


@dataclass(frozen=True, slots=True)
class Shape:
    """A node's size, and where edges meet it, measured across from its side."""

    along: float
    across: float
    port: float
    row_ports: Sequence[float] = ()


@dataclass(frozen=True, slots=True)
class Point:
    along: float
    across: float


@dataclass(frozen=True, slots=True)
class Arrangement:
    corners: Mapping[Node, Point]  # the one nearest to the origin
    routes: Mapping[Edge, Sequence[Point]]  # in pairs: straight within a pair, and curved from one pair to the next
    size: Point


@dataclass(slots=True, eq=False)
class _Vertex:
    """A node or a dummy, while it is being placed."""

    shape: Shape
    layer: int
    across: float = 0.0
    before: list[_Link] = field(default_factory=list)
    after: list[_Link] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Link:
    """One vertex's tie to a neighbour in the next layer or the last."""

    port: float
    neighbour: _Vertex
    neighbour_port: float

    @property
    def far_end(self) -> float:
        return self.neighbour.across + self.neighbour_port


_DUMMY = Shape(0, 0, 0)


def lay_out(cluster: Cluster, shapes: Mapping[Node, Shape]) -> Arrangement:
    """Place the nodes so that none overlap, and route the edges between them."""
    numbers = {node: number for number, node in enumerate(cluster.nodes)}
    # An edge that points back may close a cycle, so it is drawn but moves nothing.
    forward = [edge for edge in cluster.edges if numbers[edge.source] < numbers[edge.target]]
    vertices = {node: _Vertex(shapes[node], layer) for node, layer in _assign_layers(cluster.nodes, forward).items()}
    layers: list[list[_Vertex]] = [[] for _ in range(1 + max(vertex.layer for vertex in vertices.values()))]
    for vertex in vertices.values():
        layers[vertex.layer].append(vertex)
    dummies = _link(forward, vertices, layers)
    _order(layers)
    _align(layers)

    spans = _layer_spans(layers)
    corners = {
        node: Point(fmean(spans[vertex.layer]) - vertex.shape.along / 2, vertex.across)
        for node, vertex in vertices.items()
    }
    routes = {}
    for edge in cluster.edges:
        source, target = vertices[edge.source], vertices[edge.target]
        leaves, arrives = source.across + _exit_port(edge, source), target.across + target.shape.port
        route = [Point(corners[edge.source].along + source.shape.along, leaves), Point(spans[source.layer][1], leaves)]
        for dummy in dummies.get(edge, ()):
            route += [Point(along, dummy.across) for along in spans[dummy.layer]]
        routes[edge] = [*route, Point(spans[target.layer][0], arrives), Point(corners[edge.target].along, arrives)]
    breadth = max(layer[-1].across + layer[-1].shape.across for layer in layers)
    return Arrangement(corners, routes, Point(spans[-1][1], breadth))


def _assign_layers(nodes: Sequence[Node], edges: Sequence[Edge]) -> dict[Node, int]:
    sources: dict[Node, list[Node]] = {node: [] for node in nodes}
    targets: dict[Node, list[Node]] = {node: [] for node in nodes}
    for edge in edges:
        sources[edge.target].append(edge.source)
        targets[edge.source].append(edge.target)
    layers: dict[Node, int] = {}
    for node in nodes:
        layers[node] = max((layers[source] + 1 for source in sources[node]), default=0)
    # That left every input in the first layer. Move nodes up to their targets, unless edges get longer in all.
    for node in reversed(nodes):
        if targets[node] and len(targets[node]) >= len(sources[node]):
            layers[node] = min(layers[target] for target in targets[node]) - 1
    return layers


def _exit_port(edge: Edge, source: _Vertex) -> float:
    return source.shape.port if edge.row is None else source.shape.row_ports[edge.row]


def _link(
    edges: Sequence[Edge], vertices: Mapping[Node, _Vertex], layers: Sequence[list[_Vertex]]
) -> dict[Edge, list[_Vertex]]:
    """Join the vertices, and add dummies to the layers. Returns the dummies that each edge passes through."""

    def join(first: _Vertex, port: float, second: _Vertex) -> None:
        first.after.append(_Link(port, second, second.shape.port))
        second.before.append(_Link(second.shape.port, first, port))

    # Edges from one port share their dummies, so an input that many stages read is one line with branches.
    shared: dict[tuple[Node, int | None, int], _Vertex] = {}
    passed: dict[Edge, list[_Vertex]] = {edge: [] for edge in edges}
    for edge in edges:
        last, target = vertices[edge.source], vertices[edge.target]
        port = _exit_port(edge, last)
        for layer in range(last.layer + 1, target.layer):
            key = edge.source, edge.row, layer
            if key not in shared:
                shared[key] = _Vertex(_DUMMY, layer)
                layers[layer].append(shared[key])
                join(last, port, shared[key])
            last, port = shared[key], _DUMMY.port
            passed[edge].append(last)
        join(last, port, target)
        if len(shared) > MAX_DUMMIES:
            raise LimitError("this graph has too many long edges.", "Draw the schedule of a part of the pipeline.")
    return passed


def _order(layers: Sequence[list[_Vertex]]) -> None:
    """The barycentre heuristic. It ends on a forward sweep, which leaves a tree with no crossings."""
    for layer in layers:
        _pack(layer)
    for sweep in range(2 * _SWEEPS + 1):
        is_forward = sweep % 2 == 0
        for layer in layers if is_forward else reversed(layers):
            barycentres = {
                vertex: fmean(link.far_end for link in links)
                for vertex in layer
                if (links := vertex.before if is_forward else vertex.after)
            }
            # A vertex with no neighbours on that side keeps its place.
            movers = iter(sorted(barycentres, key=barycentres.__getitem__))
            layer[:] = [next(movers) if vertex in barycentres else vertex for vertex in layer]
            _pack(layer)


def _packed(layer: Sequence[_Vertex]) -> list[float]:
    """Where each vertex is when the layer starts at 0 and has no slack."""
    return list(accumulate((vertex.shape.across + _VERTEX_GAP for vertex in layer[:-1]), initial=0.0))


def _pack(layer: Sequence[_Vertex]) -> None:
    for vertex, across in zip(layer, _packed(layer), strict=True):
        vertex.across = across


def _align(layers: Sequence[Sequence[_Vertex]]) -> None:
    """Straighten the links, and start the drawing at 0."""
    for sweep in range(2 * _SWEEPS):
        is_forward = sweep % 2 == 0
        for layer in layers if is_forward else reversed(layers):
            _align_layer(layer, is_forward)
    start = min(layer[0].across for layer in layers)
    for layer in layers:
        for vertex in layer:
            vertex.across -= start


def _align_layer(layer: Sequence[_Vertex], is_forward: bool) -> None:
    packed, wanted, weights = _packed(layer), [], []
    for vertex, least in zip(layer, packed, strict=True):
        links = vertex.before if is_forward else vertex.after
        straight = fmean(link.far_end - link.port for link in links) if links else vertex.across
        wanted.append(straight - least)
        # A bend in a long edge shows most, and a vertex with no links gives way to any other.
        weights.append(4.0 if vertex.shape is _DUMMY else 1.0 if links else 0.01)
    # Vertices do not overlap so long as each is shifted at least as far as the one before it.
    for vertex, least, shift in zip(layer, packed, _isotonic(wanted, weights), strict=True):
        vertex.across = least + shift


def _isotonic(values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """The nearest sequence that never falls: 1, 5, 3, 8 gives 1, 4, 4, 8. Neighbours out of order share their mean."""
    pools: list[tuple[float, float, int]] = []
    for mean, weight in zip(values, weights, strict=True):
        count = 1
        while pools and pools[-1][0] > mean:
            last_mean, last_weight, last_count = pools.pop()
            mean = (mean * weight + last_mean * last_weight) / (weight + last_weight)
            weight, count = weight + last_weight, count + last_count
        pools.append((mean, weight, count))
    return [mean for mean, _, count in pools for _ in range(count)]


def _layer_spans(layers: Sequence[Sequence[_Vertex]]) -> list[tuple[float, float]]:
    """Where each layer starts and ends. A gap is wider where links slant far, so that they stay apart."""
    spans, start = [], 0.0
    for layer in layers:
        end = start + max(vertex.shape.along for vertex in layer)
        spans.append((start, end))
        slants = [abs(link.far_end - vertex.across - link.port) for vertex in layer for link in vertex.after]
        start = end + min(_LAYER_GAP + max(slants, default=0) / 6, _WIDEST_LAYER_GAP)
    return spans
