"""Whether this Python is Pyodide, in a web page. It has no threads and no processes, and cannot run machine code."""

from __future__ import annotations

import sys

from tekit.errors import TargetError

IN_BROWSER = sys.platform == "emscripten"

# The CPU that schedules, passes and advice are made for there, as the browser shows nothing of the real one.
MODEL_FEATURES = frozenset({"sse4.2", "avx", "avx2", "fma", "f16c"})
MODEL_THREADS = 4
MEMORY_BYTES = 1 << 31  # the largest array in 32-bit WebAssembly


class NotInBrowser(TargetError):
    """Only an installed tekit can do this. In a notebook it is a line under the cell, and the lesson goes on."""

    def __init__(self, work: str, need: str = "the native CPU") -> None:
        super().__init__(f"{work} needs {need}, so it is left out in the browser.")
        self.location = None  # the person's line is not at fault


def refuse_in_browser(work: str, need: str = "the native CPU") -> None:
    """For example `refuse_in_browser("Timing")`. It does nothing anywhere else."""
    if IN_BROWSER:
        raise NotInBrowser(work, need)
