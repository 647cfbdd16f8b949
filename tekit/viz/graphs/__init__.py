"""Graphs of a schedule: `schedules` makes them, `layout` places their nodes, and `drawing` writes the SVG."""

from tekit.viz.graphs.drawing import svg
from tekit.viz.graphs.schedules import axis_relations, dataflow, schedule_tree

__all__ = ["axis_relations", "dataflow", "schedule_tree", "svg"]
