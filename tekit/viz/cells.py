"""Close a cell's widgets when it runs again. ipywidgets keeps each one for good, though its output is long gone."""

from __future__ import annotations

from typing import Any

from IPython.core.getipython import get_ipython
from ipywidgets import Widget

# A cell's id -> the request that last ran it, and the widgets made then.
_made: dict[str, tuple[str, list[Widget]]] = {}


def _request() -> dict[str, Any]:
    return getattr(get_ipython(), "parent_header", None) or {}


def metadata() -> dict[str, Any]:
    """What the front end says about the cell that is running."""
    return dict(_request().get("metadata", {}))


def close_with_cell(widget: Widget) -> None:
    """Note that the running cell made `widget`, and close those from its earlier runs."""
    request = _request()
    cell = metadata().get("cellId") or metadata().get("colab", {}).get("cell_id")
    if not cell:
        return
    run, widgets = _made.get(cell, ("", []))
    if run != request["header"]["msg_id"]:
        while widgets:
            widgets.pop().close()
    _made[cell] = request["header"]["msg_id"], [*widgets, widget]
