"""`python -m tekit.classic [script | -m module | -c code] [arguments]`: Python, with `import tvm` finding tekit."""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path

USAGE = "usage: python -m tekit.classic (script.py | -m module | -c code) [arguments]"


def main(words: list[str]) -> None:
    """Run what `words` name as the main program."""
    if words in ([], ["-m"], ["-c"]) or (words[0].startswith("-") and words[0] not in ("-m", "-c")):
        print(USAGE)
        sys.exit(0 if words in (["-h"], ["--help"]) else 2)
    # A worker that the program spawns inherits the path but no imports; there it finds a `tvm` that imports us.
    sys.path.append(str(Path(__file__).with_name("for_workers")))
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {"__name__": "__main__"})
    elif not os.path.exists(words[0]):
        print(f"tekit.classic: there is no file {words[0]!r}.", file=sys.stderr)
        sys.exit(2)
    else:
        sys.argv = words
        if not sys.flags.safe_path:
            sys.path[0] = str(Path(words[0]).resolve().parent)
        runpy.run_path(os.path.abspath(words[0]), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
