"""What a saved notebook shows in an explorer's place, once the kernel that drove it is gone.

An output has both the widget and a still picture, and most viewers fall back on the picture. JupyterLab does not: in a
trusted notebook it always picks the widget, and writes "model not found". None of tekit's code runs then. So a spare
picture goes out just before the widget, hidden, and its style sheet shows it in place of a widget that did not load.
"""

from __future__ import annotations

from html import escape

from IPython.display import publish_display_data

from tekit.viz import cells
from tekit.viz.markup import sheet


def still_picture(setting: str, body: str) -> str:
    """The HTML to store beside the widget. It is for a widget that is about to be displayed."""
    caption = f"Run this cell for sliders and views. {setting}".strip()
    picture = f"<p><small>{escape(caption)}</small></p>{body}"
    if cells.metadata().get("cellId"):  # JupyterLab sends this; tools that only run notebooks do not
        spare = f'<style>{sheet("saved")}</style><div class="tk-spare" hidden style="display: none">{picture}</div>'
        publish_display_data({"text/html": spare})
    return picture
