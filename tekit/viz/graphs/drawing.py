"""A graph as SVG. Its font is monospaced, so sizes are known without a browser and are the same on every machine."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from tekit.errors import ArgumentError, LimitError
from tekit.ir.depth import recursive
from tekit.viz.graphs.graph import LINE_COLOUR, Cluster, Graph, Node, visible
from tekit.viz.graphs.layout import Point, Shape, lay_out
from tekit.viz.markup import Html

MAX_NODES = 1000  # past this nobody could read it

# In pixels. A monospaced character is about 0.6 of its font's size wide.
_FONT, _COLUMN, _LINE, _ROW = 12, 7.25, 15, 21
_PADDING, _FRAME, _ARROW = 7, 10, 7
_DASHES = ' stroke-dasharray="5 3"'


@dataclass(frozen=True, slots=True)
class _Picture:
    markup: str
    width: float
    height: float


@recursive
def svg(graph: Graph) -> Html:
    """One of a schedule's graphs, laid out and drawn in the page's own text colour."""
    if not isinstance(graph, Graph):
        raise ArgumentError(
            f"svg draws a graph of a schedule, and was given a {type(graph).__name__}.",
            "Give it dataflow(s), schedule_tree(s) or axis_relations(s).",
        )
    if sum(len(cluster.nodes) for cluster in graph.clusters) > MAX_NODES:
        raise LimitError(f"this graph has over {MAX_NODES:,} nodes.", "Draw the schedule of a part of the pipeline.")
    parts, width, height = [], 0.0, 0.0
    for cluster in graph.clusters:
        picture = _cluster(cluster, points_down=graph.direction == "down")
        if cluster.title is not None:
            picture = _framed(picture, cluster.title)
        parts.append(_moved(picture.markup, 1, height + 1))
        width, height = max(width, picture.width + 2), height + picture.height + _FRAME
    # It shrinks to fit the page, but not until it is unreadable.
    style = f"height:auto;max-width:max(100%,{0.7 * width:.0f}px)"
    return Html(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" style="{style}" fill="currentColor" font-size="{_FONT}" '
        f'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">{"".join(parts)}</svg>'
    )


def _cluster(cluster: Cluster, points_down: bool) -> _Picture:
    def on_page(point: Point) -> tuple[float, float]:
        return (point.across, point.along) if points_down else (point.along, point.across)

    if not cluster.nodes:
        return _Picture("", 0, 0)
    pictures = {node: _node(node) for node in cluster.nodes}
    layout = lay_out(cluster, {node: _shape(node, picture, points_down) for node, picture in pictures.items()})

    def coordinates(points: Sequence[Point]) -> str:
        return " ".join("{:.0f},{:.0f}".format(*on_page(point)) for point in points)

    parts = []
    for edge, route in layout.routes.items():
        path = f"M{coordinates(route[:1])} L{coordinates(route[1:2])}"
        for at in range(2, len(route), 2):
            path += f" C{coordinates(_curve(route[at - 1], route[at]))} L{coordinates([route[at + 1]])}"
        parts.append(f'<path d="{path}" fill="none" stroke="{LINE_COLOUR}"/>')
        if edge.arrow:
            parts.append(f'<polygon points="{coordinates(_arrowhead(route[-1]))}" fill="{LINE_COLOUR}"/>')
    parts += [_moved(picture.markup, *on_page(layout.corners[node])) for node, picture in pictures.items()]
    return _Picture("".join(parts), *on_page(layout.size))


def _curve(start: Point, end: Point) -> list[Point]:
    """The rest of an S-shaped Bézier curve. It stops short of `end`, which leaves a straight stem for an arrowhead."""
    stop = end.along - _ARROW
    middle = (start.along + stop) / 2
    return [Point(middle, start.across), Point(middle, end.across), Point(stop, end.across)]


def _arrowhead(tip: Point) -> list[Point]:
    base = tip.along - _ARROW
    return [tip, Point(base, tip.across - 3), Point(base, tip.across + 3)]


def _shape(node: Node, picture: _Picture, points_down: bool) -> Shape:
    if points_down:
        middle = picture.width / 2
        return Shape(picture.height, picture.width, middle, [middle for _ in node.rows])
    heading = _heading_height(node)
    row_ports = [heading + (number + 0.5) * _ROW for number in range(len(node.rows))]
    return Shape(picture.width, picture.height, heading / 2, row_ports)


def _heading_height(node: Node) -> float:
    return _ROW + _LINE * len(node.details)


def _node(node: Node) -> _Picture:
    widths = [_width(line) for line in (node.title, *node.details)]
    widths += [_width(row.left) + 2 * _COLUMN + _width(row.right) for row in node.rows]
    width, top = round(max(widths)) + 2 * _PADDING, _heading_height(node)
    parts = []
    if node.border != "none":
        corners = "" if node.rows else ' rx="6"'
        dashes = _DASHES if node.border == "dashed" else ""
        parts.append(_rectangle(0, width, top, node.fill, corners + dashes))
    parts.append(_text(node.title, width / 2, 0, "middle", bold=node.border != "none"))
    parts += [_text(line, width / 2, number * _LINE, "middle") for number, line in enumerate(node.details, 1)]
    for row in node.rows:
        parts += [_rectangle(top, width, _ROW, row.fill), _text(row.left, _PADDING, top, "start")]
        if row.right:
            parts.append(_text(row.right, width - _PADDING, top, "end"))
        top += _ROW
    return _Picture("".join(parts), width, top)


def _framed(picture: _Picture, title: str) -> _Picture:
    width = max(picture.width, _width(title)) + 2 * _FRAME
    height = _ROW + picture.height + 2 * _FRAME
    frame = _rectangle(0, width, height, "none", f' rx="8"{_DASHES}')
    caption = _text(title, _FRAME, 3, "start", bold=True)
    return _Picture(frame + caption + _moved(picture.markup, _FRAME, _ROW + _FRAME), width, height)


def _width(text: str) -> float:
    """Chinese characters and the like take two columns."""
    return _COLUMN * sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible(text))


def _text(text: str, x: float, top: float, anchor: str, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{top + _LINE:.0f}" text-anchor="{anchor}"{weight}>{escape(visible(text))}</text>'


def _rectangle(top: float, width: float, height: float, fill: str, attributes: str = "") -> str:
    size = f'y="{top:.0f}" width="{width:.0f}" height="{height:.0f}"'
    return f'<rect {size} fill="{fill}" stroke="{LINE_COLOUR}"{attributes}/>'


def _moved(markup: str, x: float, y: float) -> str:
    return f'<g transform="translate({x:.0f} {y:.0f})">{markup}</g>'
