"""Take the answers out of a notebook that a student handed in."""

from __future__ import annotations

import ast
import contextlib
import io
import linecache
import os
import warnings
from pathlib import Path
from typing import Any

from tekit.errors import ArgumentError, Location


def answers(notebook: str | os.PathLike[str]) -> dict[str, Any]:
    """Run a notebook's code in this process, and give all that it defines, by name.

        exercises.strips.require(course.answers("ada/01_first_schedule.ipynb")["strips"])

    A statement that fails gives a warning, and the rest still run, so that one slip does not cost every mark.
    """
    import nbformat
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        cells = nbformat.reads(Path(notebook).read_text(encoding="utf-8-sig"), as_version=4).cells
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise ArgumentError(f"cannot read the notebook {notebook}: {error}", "Give a saved .ipynb file.") from None
    names: dict[str, Any] = {"__name__": "notebook"}
    for number, cell in enumerate([cell for cell in cells if cell.cell_type == "code"], 1):
        file, source = f"{notebook}, code cell {number}", TransformerManager().transform_cell(cell.source)
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        try:
            statements = ast.parse(source, file).body
        except SyntaxError as error:
            warnings.warn(f"{Location(file, error.lineno or 1)}: {error.msg}", stacklevel=2)
            continue
        for statement in statements:
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    exec(compile(ast.Module([statement], []), file, "exec", dont_inherit=True), names)
            except (Exception, SystemExit) as error:
                warnings.warn(f"{Location(file, statement.lineno)}: {error!r}", stacklevel=2)
    return names
