"""Three graphs of a schedule, by graphviz: its dataflow, its tree of stages, and how its loops derive from its axes."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Iterable
from html import escape
from typing import Any

import graphviz
import pygraphviz

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Split
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import PlaceholderOp
from tekit.errors import ArgumentError, LimitError, TekitError
from tekit.ir.expr import Expr
from tekit.lowering.bounds import plan_stages
from tekit.viz.markup import Html, chooser, note, styled
from tekit.viz.scene import Scene
from tekit.viz.views import Options

MAX_NODES = 1000  # past this a layout is slow, and nobody could read it

_INK, _EDGE, _WASH = "#010101", "#888888", "#88888822"
# See-through, so that they suit a dark page too.
_FILLS = {
    **dict.fromkeys(("parallel", "blockIdx"), "#d55e0044"),
    **dict.fromkeys(("vectorized", "local"), "#009e7344"),
    **dict.fromkeys(("unrolled", "vthread", "texture"), "#cc79a744"),
    **dict.fromkeys(("threadIdx", "shared"), "#e69f0044"),
    **dict.fromkeys(("tensorized", "input"), "#56b4e944"),
}
_laying_out = threading.Lock()  # graphviz keeps its state in globals


def _graph(schedule: Schedule, direction: str) -> graphviz.Digraph:
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"a graph is drawn from a schedule, not from {schedule!r:.60}.", "Use te.create_schedule.")
    font = {"fontname": "Helvetica", "fontsize": "10", "fontcolor": _INK}
    return graphviz.Digraph(
        graph_attr={"rankdir": direction, "bgcolor": "transparent", "nodesep": "0.2", "ranksep": "0.3", **font},
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "color": _EDGE,
            "height": "0.25",
            "fillcolor": _WASH,
            **font,
        },
        edge_attr={"color": _EDGE, "arrowsize": "0.7", **font},
    )


def _text(value: object) -> str:
    """For one of DOT's HTML labels, in which a backslash is special too."""
    text = str(value)
    return escape(text if text.isprintable() and text.strip() else repr(text)).replace("\\", "\\\\")


def _label(title: str, *details: str) -> str:
    return f"<<b>{_text(title)}</b>{''.join(f'<br/>{_text(each)}' for each in details if each)}>"


def _fill(kind: str) -> str:
    return next((colour for name, colour in _FILLS.items() if name in kind), _WASH)


def _mark(stage: Stage, axis: IterVar) -> str:
    mark = stage.marks.get(axis)
    if mark is None:
        return ""
    return str(mark.target.thread_tag) if mark.kind == "thread" else mark.kind


def _extents(schedule: Schedule) -> dict[Stage, dict[IterVar, Expr]]:
    """As lowering finds them. A schedule that it refuses is drawn with none."""
    try:
        return {stage: plan.extents for stage, plan in plan_stages(schedule, set(schedule.outputs)).items()}
    except TekitError:
        return {}


def _facts(stage: Stage, axis: IterVar, extents: dict[Stage, dict[IterVar, Expr]]) -> str:
    extent = extents.get(stage, {}).get(axis)
    facts = ["" if extent is None else f"× {extent}", "reduce" * axis.is_reduction, _mark(stage, axis)]
    return "  ".join(filter(None, facts))


def _looping(schedule: Schedule) -> list[Stage]:
    return [stage for stage in schedule.stages if not isinstance(stage.op, PlaceholderOp) and not stage.inlined]


def dataflow(schedule: Schedule) -> graphviz.Digraph:
    """Which stage reads which, with each one's shape and scope. `svg` draws it; `.source` is its DOT."""
    graph = _graph(schedule, "TB")
    names = {stage: f"stage{number}" for number, stage in enumerate(schedule.stages)}
    for stage, name in names.items():
        role = "input" if isinstance(stage.op, PlaceholderOp) else "inlined" if stage.inlined else stage.scope
        role = " ".join(filter(None, [role, "output" * stage.is_output]))
        shapes = dict.fromkeys(f"{tensor.dtype}{tensor.shape}" for tensor in stage.op.outputs)
        style = "rounded,dashed" if stage.inlined else "rounded,filled"
        graph.node(name, _label(stage.name, *shapes, role), fillcolor=_fill(role), style=style)
        for source in dict.fromkeys(schedule[tensor] for tensor in stage.op.input_tensors):
            graph.edge(names[source], name)
    return graph


def schedule_tree(schedule: Schedule) -> graphviz.Digraph:
    """Each stage's loops, outermost first, with an arrow from the loop that it is computed in."""
    graph, extents = _graph(schedule, "LR"), _extents(schedule)
    names = {stage: f"stage{number}" for number, stage in enumerate(_looping(schedule))}
    graph.node("root", _label("root"))
    for stage, name in names.items():
        scope = f"  ({_text(stage.scope)})" if stage.scope else ""
        rows = [f'<tr><td port="top" colspan="2" bgcolor="{_WASH}"><b>{_text(stage.name)}</b>{scope}</td></tr>']
        for at, axis in enumerate(stage.leaf_iter_vars):
            fill = f' bgcolor="{_fill(mark)}"' if (mark := _mark(stage, axis)) else ""
            facts = _text(facts) if (facts := _facts(stage, axis, extents)) else ""
            rows.append(
                f'<tr><td align="left" sides="LTB"{fill}>{_text(axis.name)}</td>'
                f'<td port="loop{at}" align="right" sides="RTB"{fill}>{facts}</td></tr>'
            )
        table = f'<<table border="0" cellborder="1" cellspacing="0" cellpadding="3">{"".join(rows)}</table>>'
        graph.node(name, table, shape="plain", style="")
        graph.edge(_site(stage, names), f"{name}:top:w")
    return graph


def _site(stage: Stage, names: dict[Stage, str]) -> str:
    if stage.attachment is None or stage.attachment.subject not in names:
        return "root"
    host = stage.attachment.subject
    loop = host.follow(stage.attachment.axis)
    ports = [f":loop{at}:e" for at, axis in enumerate(host.leaf_iter_vars) if axis is loop]
    return names[host] + "".join(ports)


def axis_relations(schedule: Schedule) -> graphviz.Digraph:
    """For each stage, the splits and fuses that lead from its axes to its loops, which are numbered in order."""
    graph, extents = _graph(schedule, "LR"), _extents(schedule)
    for number, stage in enumerate(_looping(schedule)):
        names = {axis: f"axis{number}_{at}" for at, axis in enumerate(stage.all_iter_vars)}
        places = {axis: at + 1 for at, axis in enumerate(stage.leaf_iter_vars)}
        box = graphviz.Digraph(f"cluster{number}")
        box.attr(label=_label(stage.name), labeljust="l", color=_EDGE, style="rounded,dashed", fontsize="11")
        for axis in sorted(names, key=lambda axis: -places.get(axis, 0)):
            title = f"{places[axis]}. {axis.name}" if axis in places else axis.name
            style = "rounded,filled" if axis in places else "rounded"
            box.node(
                names[axis],
                _label(title, _facts(stage, axis, extents)),
                style=style,
                fillcolor=_fill(_mark(stage, axis)),
            )
        for at, relation in enumerate(stage.relations):
            joint = f"relation{number}_{at}"
            box.node(joint, f"<{_text(_relation_text(relation))}>", shape="plaintext", style="", margin="0.04,0")
            for source in relation.sources:
                box.edge(names[source], joint, arrowhead="none")
            box.edges([(joint, names[result]) for result in relation.results])
        graph.subgraph(box)
    return graph


def _relation_text(relation: Any) -> str:
    if not isinstance(relation, Split):
        return "fuse"
    return f"split by {relation.factor}" if relation.nparts is None else f"split into {relation.nparts}"


def svg(graph: graphviz.Digraph) -> Html:
    """A graph laid out and drawn, in the page's own text colour. It needs no `dot` program."""
    if _nodes(graph.body) > MAX_NODES:
        raise LimitError(f"this graph has over {MAX_NODES:,} nodes.", "Draw the schedule of a part of the pipeline.")
    with _laying_out:
        _load_fonts()
        text: str = pygraphviz.AGraph(string=graph.source).draw(format="svg", prog="dot").decode()
    text = re.sub(r"<!--.*?-->\s*|<title>.*?</title>\s*| id=\"\w+\"", "", text[text.index("<svg") :], flags=re.DOTALL)
    # It shrinks to fit the page, but not until it is unreadable.
    text = re.sub(r'<svg width="(\d+)pt"', r'\g<0> style="height:auto;max-width:max(100%,0.6*\1pt)"', text, count=1)
    return Html(text.replace(f'fill="{_INK}"', 'fill="currentColor"'))


@functools.cache
def _load_fonts() -> None:
    """pygraphviz brings an old fontconfig, which starts with a harmless warning about a newer system's files."""
    errors = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
    finally:
        os.dup2(errors, 2)
        os.close(errors)


def _nodes(statements: Iterable[str]) -> int:
    return sum("[label=" in statement for statement in statements)


_GRAPHS = {
    "dataflow": ("Dataflow", dataflow),
    "tree": ("Schedule tree", schedule_tree),
    "axes": ("Axis relations", axis_relations),
}
_ABOUT = {
    "dataflow": "Which stage reads which. A dashed stage is inlined.",
    "tree": "Each stage's loops, outermost first. An arrow leaves the loop that a stage is computed in.",
    "axes": "From axes to loops. The filled ones are the loops, numbered from the outermost.",
}


def draw(scene: Scene, options: Options) -> Html:
    assert scene.schedule is not None
    chosen = options.get("graph", "") if options.get("graph") in _GRAPHS else "tree"
    buttons = chooser("graph", {name: caption for name, (caption, _) in _GRAPHS.items()}, chosen)
    picture = svg(_GRAPHS[chosen][1](scene.schedule))
    return styled(f'{buttons}{note(_ABOUT[chosen])}<div class="tk-graph" tabindex="0">{picture}</div>', "parts")
