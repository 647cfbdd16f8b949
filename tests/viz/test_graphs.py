"""The layout of graphs, and their DOT."""

import itertools
import random
import re
from xml.etree import ElementTree

import pytest

import tekit
from tekit import te, viz
from tekit.viz.graphs.graph import Cluster, Edge, Graph, Node
from tekit.viz.graphs.layout import Shape, lay_out
from tests.viz.examples import gpu_conv2d, named

GRAPHS = viz.dataflow, viz.schedule_tree, viz.axis_relations


def random_graph(seed, most_sources):
    chance = random.Random(seed)
    nodes = [Node(str(number)) for number in range(chance.randint(1, 25))]
    shapes = {}
    for node in nodes:
        across = chance.randint(30, 120)
        shapes[node] = Shape(chance.randint(20, 90), across, 10, [across - 15, across - 5])
    edges = [
        Edge(source, node, chance.choice([None, 0, 1]))
        for number, node in enumerate(nodes)
        for source in chance.sample(nodes[:number], min(number, chance.randint(1, most_sources)))
    ]
    return edges, shapes, lay_out(Cluster(nodes, edges), shapes)


def box(node, shapes, layout):
    corner, shape = layout.corners[node], shapes[node]
    return corner.along, corner.along + shape.along, corner.across, corner.across + shape.across


def overlap(first, second):
    return all(first[at] < second[at + 1] - 1e-6 and second[at] < first[at + 1] - 1e-6 for at in (0, 2))


@pytest.mark.parametrize("seed", range(20))
def test_nodes_lie_apart_and_edges_go_forward_between_them(seed):
    edges, shapes, layout = random_graph(seed, most_sources=3)
    boxes = {node: box(node, shapes, layout) for node in shapes}
    assert not any(overlap(*pair) for pair in itertools.combinations(boxes.values(), 2))
    for start, end, low, high in boxes.values():
        assert -1e-6 <= start < end <= layout.size.along + 1e-6
        assert -1e-6 <= low < high <= layout.size.across + 1e-6
    for edge in edges:
        route, source, target = layout.routes[edge], boxes[edge.source], boxes[edge.target]
        port = 10 if edge.row is None else shapes[edge.source].row_ports[edge.row]
        assert (route[0].along, route[0].across) == pytest.approx((source[1], source[2] + port))
        assert (route[-1].along, route[-1].across) == pytest.approx((target[0], target[2] + 10))
        for start, end in itertools.pairwise(route):
            assert start.along <= end.along + 1e-6
            swept = start.along, end.along, *sorted([start.across, end.across])
            assert not any(overlap(swept, each) for each in boxes.values())


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_has_no_crossings(seed):
    _, _, layout = random_graph(seed, most_sources=1)
    curves = [route[at : at + 2] for route in layout.routes.values() for at in range(1, len(route) - 1, 2)]
    for (start, end), (other_start, other_end) in itertools.combinations(curves, 2):
        if start.along == other_start.along:
            assert (start.across - other_start.across) * (end.across - other_end.across) >= 0


def test_a_cycle_is_drawn():
    first, second = Node("first"), Node("second")
    graph = Graph([Cluster([first, second], [Edge(first, second), Edge(second, first)])], "right")
    assert viz.svg(graph).count("<path") == 2


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_stage_with_no_loops_is_drawn(graph):
    A = te.placeholder((), name="A")
    picture = ElementTree.fromstring(viz.svg(graph(te.create_schedule(te.compute((), lambda: A() + 1, name="B").op))))
    assert "B" in picture.itertext()


def test_a_stage_hangs_from_the_loop_that_it_is_computed_in():
    (cluster,) = viz.schedule_tree(gpu_conv2d()[0]).clusters
    sites = {edge.target.title: edge.source.rows[edge.row].left for edge in cluster.edges if edge.row is not None}
    assert (sites["w.shared (shared)"], sites["w.shared.local (local)"]) == ("dx", "c.inner")


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_name_stays_text_in_dot(graph):
    source = graph(tekit.explore(named, '<i>"\\N').schedule).source
    assert "&lt;i&gt;&quot;\\\\N" in source
    for label in re.findall(r"label=<(.*)>", source):
        assert not list(ElementTree.fromstring(f"<label>{label}</label>").iter("i"))


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(tekit.TekitError, match="was given a Schedule"):
        viz.svg(gpu_conv2d()[0])
    with pytest.raises(tekit.TekitError, match="over 1,000 nodes"):
        viz.svg(Graph([Cluster([Node("a") for _ in range(1001)], [])], "down"))
    chain = [Node("a") for _ in range(300)]
    edges = [Edge(*pair) for pair in itertools.pairwise(chain)] + [Edge(node, chain[-1]) for node in chain[:-2]]
    with pytest.raises(tekit.TekitError, match="too many long edges"):
        viz.svg(Graph([Cluster(chain, edges)], "down"))
