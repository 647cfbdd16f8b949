"""Three graphs of a schedule: its dataflow, its tree of stages, and how its loops derive from its axes."""

from __future__ import annotations

from collections.abc import Mapping

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Fuse, Split
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import PlaceholderOp
from tekit.errors import ArgumentError, TekitError
from tekit.ir.depth import recursive
from tekit.ir.expr import Expr
from tekit.lowering.planner import plan_stages
from tekit.viz.graphs.drawing import svg
from tekit.viz.graphs.graph import WASH, Cluster, Edge, Graph, Node, Row
from tekit.viz.markup import Html, chooser, note, styled
from tekit.viz.scene import Scene
from tekit.viz.views import Options

# See-through, so that they suit a dark page too.
_FILLS = {
    **dict.fromkeys(("parallel", "blockIdx"), "#d55e0044"),
    **dict.fromkeys(("vectorized", "local"), "#009e7344"),
    **dict.fromkeys(("unrolled", "vthread", "texture"), "#cc79a744"),
    **dict.fromkeys(("threadIdx", "shared"), "#e69f0044"),
    **dict.fromkeys(("tensorized", "input"), "#56b4e944"),
}


@recursive
def dataflow(schedule: Schedule) -> Graph:
    """Which stage reads which, with each one's shape and scope. `svg` draws it; `.source` is its DOT."""
    nodes = {stage: _stage_node(stage) for stage in _stages(schedule)}
    edges = [
        Edge(nodes[producer], node)
        for stage, node in nodes.items()
        for producer in dict.fromkeys(schedule[tensor] for tensor in stage.op.input_tensors)
    ]
    return Graph([Cluster(list(nodes.values()), edges)], "down")


def _stage_node(stage: Stage) -> Node:
    role = "input" if isinstance(stage.op, PlaceholderOp) else "inlined" if stage.inlined else stage.scope
    if stage.is_output:
        role = f"{role} output".strip()
    details = list(dict.fromkeys(f"{tensor.dtype}{tensor.shape}" for tensor in stage.op.outputs))
    if role:
        details.append(role)
    if stage.inlined:
        return Node(stage.name, details, border="dashed")
    return Node(stage.name, details, fill=_fill(role))


@recursive
def schedule_tree(schedule: Schedule) -> Graph:
    """Each stage's loops, outermost first, with an arrow from the loop that it is computed in."""
    stages, extents = _stages_with_loops(schedule), _extents(schedule)
    root = Node("root", fill=WASH)
    nodes = {stage: _loop_table(stage, extents.get(stage, {})) for stage in stages}
    edges = []
    for stage, node in nodes.items():
        site = stage.attachment
        if site is None or site.parent not in nodes:
            edges.append(Edge(root, node))
        else:
            loop = site.parent.follow(site.axis)
            row = next((at for at, axis in enumerate(site.parent.leaf_iter_vars) if axis is loop), None)
            edges.append(Edge(nodes[site.parent], node, row))
    # A stage is computed in a loop of a later one, so by depth every host comes before its guests.
    depths = {root: 0}
    for edge in reversed(edges):
        depths[edge.target] = depths.get(edge.source, 0) + 1
    return Graph([Cluster(sorted([root, *nodes.values()], key=depths.__getitem__), edges)], "right")


def _loop_table(stage: Stage, extents: Mapping[IterVar, Expr]) -> Node:
    rows = [
        Row(axis.name, _facts(stage, axis, extents), _fill(_annotation(stage, axis), otherwise="none"))
        for axis in stage.leaf_iter_vars
    ]
    return Node(f"{stage.name} ({stage.scope})" if stage.scope else stage.name, rows=rows, fill=WASH)


@recursive
def axis_relations(schedule: Schedule) -> Graph:
    """For each stage, the splits and fuses that lead from its axes to its loops, which are numbered in order."""
    stages, extents = _stages_with_loops(schedule), _extents(schedule)
    return Graph([_relations(stage, extents.get(stage, {})) for stage in stages], "right")


def _relations(stage: Stage, extents: Mapping[IterVar, Expr]) -> Cluster:
    places = {axis: place for place, axis in enumerate(stage.leaf_iter_vars, 1)}
    axes = {}
    for axis in stage.all_iter_vars:
        facts = _facts(stage, axis, extents)
        details = [facts] if facts else []
        if axis in places:
            axes[axis] = Node(f"{places[axis]}. {axis.name}", details, fill=_fill(_annotation(stage, axis)))
        else:
            axes[axis] = Node(axis.name, details)
    derived = {axis for relation in stage.relations for axis in relation.results}
    nodes, edges = [node for axis, node in axes.items() if axis not in derived], []
    for relation in stage.relations:
        joint = Node(_relation_text(relation), border="none")
        nodes += [joint, *(axes[axis] for axis in relation.results)]
        edges += [Edge(axes[axis], joint, arrow=False) for axis in relation.sources]
        edges += [Edge(joint, axes[axis]) for axis in relation.results]
    return Cluster(nodes, edges, stage.name)


def _relation_text(relation: Split | Fuse) -> str:
    if isinstance(relation, Fuse):
        return "fuse"
    return f"split by {relation.factor}" if relation.nparts is None else f"split into {relation.nparts}"


def _stages(schedule: Schedule) -> list[Stage]:
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"a graph is drawn from a schedule, not from {schedule!r:.60}.", "Use te.create_schedule.")
    return list(schedule.stages)


def _stages_with_loops(schedule: Schedule) -> list[Stage]:
    return [stage for stage in _stages(schedule) if not isinstance(stage.op, PlaceholderOp) and not stage.inlined]


def _extents(schedule: Schedule) -> dict[Stage, dict[IterVar, Expr]]:
    """As lowering finds them. A schedule that it refuses is drawn with none."""
    try:
        return {stage: dict(plan.extents) for stage, plan in plan_stages(schedule, set(schedule.outputs)).items()}
    except TekitError:
        return {}


def _fill(kind: str, otherwise: str = WASH) -> str:
    return next((colour for name, colour in _FILLS.items() if name in kind), otherwise)


def _annotation(stage: Stage, axis: IterVar) -> str:
    annotation = stage.annotations.get(axis)
    if annotation is None:
        return ""
    return annotation.tag if annotation.kind == "thread" else annotation.kind


def _facts(stage: Stage, axis: IterVar, extents: Mapping[IterVar, Expr]) -> str:
    """Its extent, whether it reduces, and its annotation."""
    extent = f"× {extents[axis]}" if axis in extents else ""
    reduces = "reduce" if axis.is_reduction else ""
    return " ".join(filter(None, [extent, reduces, _annotation(stage, axis)]))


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
