"""Run notebooks and store their outputs for nbval: `python -m tests.course.store notebooks/01_first_schedule.ipynb`."""

import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

WIDGET = "application/vnd.jupyter.widget-view+json"
METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def is_closed_bar(output):
    """A network's progress bar goes away when it is done, but leaves its first line among the outputs."""
    return output.get("data", {}).get("text/plain", "").startswith("Compiling:")


def store(path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=600, record_timing=False, store_widget_state=False, coalesce_streams=True)
    client.execute(cwd=str(path.parent))
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in [cell for cell in notebook.cells if "outputs" in cell]:
        cell.outputs = [output for output in cell.outputs if not is_closed_bar(output)]
        for output in cell.outputs:
            # A widget dies with its kernel. Without the link to it, JupyterLab shows the static picture beside it.
            output.get("data", {}).pop(WIDGET, None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        start = time.perf_counter()
        store(path)
        print(f"{path}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1000} KB")
