"""`python -m tekit.classic [script | -m module | -c code] [arguments]`: Python, with `import tvm` finding tekit."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from types import ModuleType

from tekit.classic.testing import PLUGIN

USAGE = "usage: python -m tekit.classic (script.py | -m module | -c code) [arguments]"


def _run(source: str | bytes, file: Path | None = None) -> None:
    """Unlike `runpy.run_path`, this leaves `sys.argv[0]` as typed, and starts a traceback at the program's own line."""
    program = sys.modules["__main__"] = ModuleType("__main__")
    if file:
        program.__file__ = str(file)
    try:
        exec(compile(source, file or "<string>", "exec", dont_inherit=True), vars(program))
    except Exception as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def main(words: list[str]) -> None:
    """Run what `words` name as the main program."""
    if words in ([], ["-m"], ["-c"]) or (words[0].startswith("-") and words[0] not in ("-m", "-c")):
        print(USAGE)
        sys.exit(0 if words in (["-h"], ["--help"]) else 2)
    # A worker that the program spawns inherits the path but no imports; there it finds a `tvm` that imports us.
    sys.path.append(str(Path(__file__).with_name("for_workers")))
    if words[:2] == ["-m", "pytest"]:  # TVM's own tests get their fixtures from a conftest.py at the top of its tree
        words = [*words[:2], "-p", PLUGIN, *words[2:]]
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        _run(words[1])
    else:
        sys.argv, script = words, Path(words[0]).absolute()
        try:
            source = script.read_bytes()
        except OSError as error:
            print(f"tekit.classic: cannot open {words[0]}: {error.strerror}.", file=sys.stderr)
            sys.exit(2)
        if not sys.flags.safe_path:
            sys.path[0] = str(script.resolve().parent)
        _run(source, script)


if __name__ == "__main__":
    main(sys.argv[1:])
