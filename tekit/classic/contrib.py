"""The parts of `tvm.contrib` that tutorials use."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from tekit import te
from tekit.errors import ExplainsAbsence
from tekit.files import write_atomically


class TempDirectory(ExplainsAbsence):
    """A folder that is removed with this object."""

    def __init__(self) -> None:
        self.temp_dir = tempfile.mkdtemp(prefix="tekit-")
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        """The path of a file in it."""
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        """The names of its files."""
        return os.listdir(self.temp_dir)


def _tedd(graph_name: str, doc: str) -> Callable[..., str | None]:
    def viz(
        sch: te.Schedule, show_svg: bool = False, dot_file_path: str = "", output_dot_string: bool = False
    ) -> str | None:
        from IPython.display import display

        from tekit.viz import graphs

        graph = getattr(graphs, graph_name)(sch)
        if dot_file_path:
            write_atomically(dot_file_path, graph.source)
        if show_svg:
            display(graphs.svg(graph))
        return str(graph.source) if output_dot_string else None

    viz.__doc__ = f"{doc} Show it in a notebook, write it to a DOT file, or return the DOT."
    return viz


viz_dataflow_graph = _tedd("dataflow", "The graph of which stage reads which.")
viz_schedule_tree = _tedd("schedule_tree", "The tree of stages, each under the loop where it is computed.")
viz_itervar_relationship_graph = _tedd("axis_relations", "The graph of how axes were split and fused.")
