"""A network as pictures: its graph before and after fusion, each kernel's time, and its memory over time."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING

from tekit.viz.graphs.drawing import svg
from tekit.viz.graphs.graph import Cluster, Edge, Graph, Node
from tekit.viz.markup import Html, bytes_text, figures, note, number_text, plural, seconds_text, styled
from tekit.viz.measuring import measure_roof
from tekit.viz.plots import under_the_roof

if TYPE_CHECKING:
    from tekit.onnx import Network, Profile
    from tekit.onnx import graph as model
    from tekit.onnx.kernels import Layer
    from tekit.onnx.passes.memory import MemoryPlan

_MOST_DRAWN = 120  # operators; a deep network only repeats its first blocks
_FILLS = ("#56b4e955", "#e69f0055", "#009e7355", "#cc79a755")
_PLAN_WIDTH, _PLAN_HEIGHT, _PLAN_MARGIN, _THINNEST_BLOCK = 760, 170, 72, 13  # pixels


def network_html(network: Network) -> Html:
    """All three pictures. It runs the network for a moment, to time it."""
    profile = None if network.target.name == "sim" else network.profile()
    distinct = len({kernel.layer for kernel in network.kernels})
    summary = [
        (f"{len(network.passes[0][1].operations):,}", "operators in the file"),
        (f"{len(network.kernels):,}", f"kernels, {distinct} of them distinct"),
        (bytes_text(network.memory.bytes), "for the arrays between them"),
    ]
    sections = {"Graph": _before_and_after(network), "Memory": _plan(network.memory, len(network.kernels))}
    if profile and network.kernels:
        summary.append((seconds_text(profile.total), f"for each run on {network.target}"))
        sections = {"Graph": sections["Graph"], "Time": _times(profile), "Memory": sections["Memory"]}
    parts = [f"<details open><summary>{title}</summary>{body}</details>" for title, body in sections.items()]
    return _styled(figures(summary) + "".join(parts))


def profile_html(profile: Profile) -> Html:
    """A bar for each kernel, and its place on the roofline."""
    return _styled(figures([(seconds_text(profile.total), "for each run")]) + _times(profile))


def graph_html(graph: model.Graph) -> Html:
    """The graph after any pass."""
    return _styled(_drawn(graph, {}, {}))


def memory_html(plan: MemoryPlan) -> Html:
    """Which array has each block while each kernel runs."""
    return _styled(_plan(plan, max((life.last + 1 for life in plan.lives.values()), default=0)))


def _styled(body: str) -> Html:
    return styled(f'<div class="tk-network">{body}</div>', "parts", "network")


def _shape(node: model.Node) -> str:
    return "×".join(map(str, node.shape)) or "scalar"


def _before_and_after(network: Network) -> str:
    (_, before), (_, after) = network.passes[-2:]
    numbers = {kernel.node.name: kernel.number for kernel in network.kernels}
    fills = {
        node.name: _FILLS[kernel.number % len(_FILLS)] for kernel in network.kernels for node in kernel.graph.operations
    }
    sides = [
        f"<section><h6>Before fusion <span>{plural(len(before.operations), 'operator')}</span></h6>"
        f"{_drawn(before, fills, {})}</section>",
        f"<section><h6>After fusion <span>{plural(len(network.kernels), 'kernel')}</span></h6>"
        f"{_drawn(after, fills, numbers)}</section>",
    ]
    about = note("Neighbours of one colour become one kernel. A dashed box moves no data. Weights are not drawn.")
    return f'<div class="tk-pair">{"".join(sides)}</div>{about}'


def _drawn(graph: model.Graph, fills: Mapping[str, str], numbers: Mapping[str, int]) -> str:
    boxes, edges = {}, []
    for node in (*graph.inputs, *graph.operations[:_MOST_DRAWN]):
        if node.operator == "Input":
            boxes[node] = Node(node.name, [_shape(node)], border="dashed")
        elif node.operator == "Reshape":
            boxes[node] = Node(node.title, [_shape(node)], fill=fills.get(node.name, "none"), border="dashed")
        else:
            title = f"{numbers[node.name]}: {node.title}" if node.name in numbers else node.title
            first, *rest = _wrapped(title)
            boxes[node] = Node(first, [*rest, _shape(node)], fill=fills.get(node.name, "none"))
        edges += [Edge(boxes[source], boxes[node]) for source in node.sources if source in boxes]
    picture = svg(Graph([Cluster(list(boxes.values()), edges)], "down"))
    rest_of_it = len(graph.operations) - _MOST_DRAWN
    more = note(f"{rest_of_it:,} more are not drawn. Print the graph to read them all.") if rest_of_it > 0 else ""
    return f'<div class="tk-scroll">{picture}</div>{more}'


def _wrapped(title: str) -> list[str]:
    """Three operators to a line."""
    names = title.split(" + ")
    return [("+ " if at else "") + " + ".join(names[at : at + 3]) for at in range(0, len(names), 3)]


def _times(profile: Profile) -> str:
    if not profile.seconds:
        return note("This network has no kernels.")
    flop = {kernel.layer: kernel.flop for kernel in {each.layer: each for each in profile.seconds}.values()}
    slowest, rows = profile.slowest, []
    for kernel, seconds in profile.seconds.items():
        rate = number_text(flop[kernel.layer] / seconds / 1e9) if flop[kernel.layer] else "–"
        bar = f'<span class="tk-bar" style="width:{seconds / profile.seconds[slowest]:.0%}"></span>'
        cells = [str(kernel.number), escape(kernel.title), _shape(kernel.node), bar, seconds_text(seconds), rate]
        mark = ' class="tk-slowest"' if kernel is slowest else ""
        rows.append(f"<tr{mark}>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    heads = "".join(f"<th>{head}</th>" for head in ("", "Kernel", "Result", "", "Time", "GFLOP/s"))
    table = f'<div class="tk-scroll"><table><thead><tr>{heads}</tr></thead><tbody>{"".join(rows)}</tbody></table></div>'
    about = note(f"Kernel {slowest.number} is the slowest. Open it with net.kernels[{slowest.number}].explore().")
    return f'<div class="tk-pair tk-times"><section>{table}{about}</section>{_roofline(profile, flop)}</div>'


def _roofline(profile: Profile, flop: Mapping[Layer, float]) -> str:
    """Equal kernels share the dot of the slowest of them."""
    ranked = sorted(profile.seconds, key=profile.seconds.__getitem__)
    shown = {kernel.layer: kernel for kernel in ranked if flop[kernel.layer]}
    dots = {
        str(kernel.number): (flop[kernel.layer] / kernel.traffic, flop[kernel.layer] / profile.seconds[kernel] / 1e9)
        for kernel in ranked
        if shown.get(kernel.layer) is kernel
    }
    if not dots:
        return ""
    labelled = [*list(dots)[-3:], *sorted(dots, key=lambda name: dots[name][1])[:3]]
    roof = measure_roof(profile.network.target, at_least=max(rate for _, rate in dots.values()))
    about = note(
        "The three longest kernels are numbered, and the three lowest. "
        "One near the roof needs less work, not a better schedule. "
        "One above it found its data in a cache, or saved arithmetic by Winograd's algorithm."
    )
    title = f"<h6>Roofline <span>measured on {escape(roof.device)}</span></h6>"
    return f"<section>{title}{under_the_roof(dots, roof, labelled).svg()}{about}</section>"


def _plan(plan: MemoryPlan, steps: int) -> str:
    scale, column = _PLAN_HEIGHT / max(plan.bytes, 1), _PLAN_WIDTH / max(steps, 1)
    parts, top = [], 0.0
    for number, size in enumerate(plan.blocks):
        height = max(size * scale, _THINNEST_BLOCK)
        parts.append(
            f'<rect x="{_PLAN_MARGIN}" y="{top:.0f}" width="{_PLAN_WIDTH}" height="{height:.0f}" fill="#8882"/>'
        )
        parts.append(_label(bytes_text(size), _PLAN_MARGIN - 6, top + height / 2 + 4, "end"))
        for life in [life for life in plan.lives.values() if life.block == number]:
            thickness = max(height * life.bytes / max(size, 1), 2)
            span = (
                f'x="{_PLAN_MARGIN + life.first * column:.1f}" width="{(life.last + 1 - life.first) * column - 1:.1f}"'
            )
            about = f"{life.name}: {bytes_text(life.bytes)}, from kernel {life.first} to kernel {life.last}"
            box = f'{span} y="{top + height - thickness:.0f}" height="{thickness:.0f}"'
            parts.append(f'<rect {box} fill="#0072b2"><title>{escape(about)}</title></rect>')
        top += height + 4
    for step in range(0, steps, -(-steps // 25) or 1):
        parts.append(_label(str(step), _PLAN_MARGIN + (step + 0.5) * column, top + 10, "middle"))
    parts.append(_label("kernel", _PLAN_MARGIN - 6, top + 10, "end"))
    width, height = _PLAN_MARGIN + _PLAN_WIDTH + 8, top + 16
    frame = (
        f'width="{width}" height="{height:.0f}" viewBox="0 0 {width} {height:.0f}" fill="currentColor" font-size="11"'
    )
    about = note(
        f"Each row is a block of memory, and each blue box an array, from the kernel that writes it to the last that "
        f"reads it. Sharing blocks takes {bytes_text(plan.bytes)} in place of {bytes_text(plan.unshared_bytes)}."
    )
    return f'<svg class="tk-plan" xmlns="http://www.w3.org/2000/svg" {frame}>{"".join(parts)}</svg>{about}'


def _label(text: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'
