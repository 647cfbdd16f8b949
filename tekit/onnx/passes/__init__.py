"""The graph passes, in their order. Each takes a graph and returns one."""

from __future__ import annotations

from collections.abc import Callable

from tekit.onnx.graph import Graph
from tekit.onnx.passes.batch_norm import fold_batch_norms
from tekit.onnx.passes.constants import fold_constants
from tekit.onnx.passes.fusion import fuse
from tekit.onnx.passes.layout import choose_layouts
from tekit.onnx.passes.narrowing import narrow
from tekit.onnx.passes.patterns import recognise_patterns
from tekit.onnx.passes.winograd import allow_winograd


def run_passes(graph: Graph, winograd: bool) -> list[tuple[str, Graph]]:
    """`(name, graph)` as it was imported, and after each pass."""
    passes: list[tuple[str, Callable[[Graph], Graph]]] = [
        ("fold constants", fold_constants),  # first, so that the others find plain numbers
        ("fold batch norms", fold_batch_norms),
        ("recognise patterns", recognise_patterns),  # before a new layout scatters their pieces
        ("narrow", narrow),
        ("choose layouts", choose_layouts),
    ]
    if winograd:
        passes.append(("allow Winograd", allow_winograd))
    passes.append(("fuse", fuse))
    snapshots = [("import", graph)]
    for name, run in passes:
        snapshots.append((name, run(snapshots[-1][1])))
    return snapshots
