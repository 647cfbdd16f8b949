"""The `tekit` command: `lab` opens the course, `mark` marks a class, and `doctor` reports on this machine."""

from __future__ import annotations

import argparse
import filecmp
import importlib.util
import math
import os
import platform
import re
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import tekit
from tekit import te

INDEX = "00_index.ipynb"
_FEATURES = {"sse4.2", "avx", "avx2", "avx512f", "avx512vnni", "fma", "f16c", "neon", "sve", "dotprod"}


def course() -> Path:
    """The notebooks that came with tekit: inside an installed package, and beside a checked-out one."""
    package = Path(__file__).parent
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def copy_missing(source: Path, folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the files that `folder` lacks. Returns those, and the ones there already that differ from `source`'s."""
    copied, kept = [], []
    for original in sorted(source.rglob("*")):
        relative = original.relative_to(source)
        if original.is_dir() or any(part.startswith((".", "__pycache__")) for part in relative.parts):
            continue
        copy = folder / relative
        if not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            # Renamed once whole, so that an interrupted copy is not mistaken for a student's own.
            shutil.copyfile(original, copy.with_name(f".{copy.name}.part")).rename(copy)
            copied.append(copy)
        elif not (copy.is_file() and filecmp.cmp(original, copy, shallow=False)):
            kept.append(copy)
    return copied, kept


def _trust(notebooks: Sequence[Path]) -> None:
    """Sign fresh copies, or JupyterLab strips the colours from their stored outputs."""
    import nbformat
    from nbformat.sign import NotebookNotary

    notary = NotebookNotary()
    os.makedirs(notary.data_dir, mode=0o700, exist_ok=True)  # absent if Jupyter has never run
    for path in notebooks:
        notary.sign(nbformat.read(path, nbformat.NO_CONVERT))


def lab(folder: Path, jupyter_options: Sequence[str]) -> int:
    """Serve a copy of the course to this machine alone, behind Jupyter's token."""
    # An older kernel called python3, in the user's home, would not have tekit.
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        copied, kept = copy_missing(course(), folder)
        _trust([path for path in copied if path.suffix == ".ipynb"])
    except OSError as error:
        print(f"tekit lab: cannot set up the notebooks: {error}.", file=sys.stderr)
        print(
            "Name a folder that you may write to, as in `tekit lab FOLDER`. Jupyter also writes to $HOME.",
            file=sys.stderr,
        )
        return 1
    print(f"Your notebooks are in {folder}.", flush=True)
    if kept:
        print(f"{len(kept)} of them differ from tekit's own and were kept. Delete one to get it afresh.", flush=True)

    from jupyterlab.labapp import LabApp

    defaults = {
        "ServerApp.root_dir": folder,
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.allow_root": True,  # containers have no other user
        "LabApp.default_url": f"/lab/tree/{INDEX}",
    }
    options = [option.lstrip("-").partition("=")[0] for option in jupyter_options]
    chosen = {LabApp.aliases.get(option, option) for option in options}
    ours = [f"--{key}={value}" for key, value in defaults.items() if key not in chosen]
    LabApp.launch_instance([*ours, *jupyter_options])
    return 0


def _adds_one(target: str) -> str:
    """Build and run a small program, and say how that went."""
    source = te.placeholder((64,), name="source")
    result = te.compute((64,), lambda i: source[i] + 1, name="result")
    values, sums = np.arange(64, dtype="float32"), np.zeros(64, "float32")
    tekit.build(tekit.ops.schedule(result, target), [source, result], target)(values, sums)
    if not np.array_equal(sums, values + 1):
        raise tekit.TekitError(f"a test program gave wrong values on {target}.")
    return "a test program builds and runs"


def _versions() -> list[str]:
    packages = [f"{name} {metadata.version(name)}" for name in ("numpy", "numba", "pyopencl", "ipywidgets")]
    return [f"{tekit.__version__}, on Python {platform.python_version()}, {platform.system()}", ", ".join(packages)]


def _cpu() -> list[str]:
    from tekit.backends import cpu

    host = cpu.host()
    return [
        f"{host.name}, with {host.vector_registers} vector registers of {host.vector_bytes * 8} bits",
        " ".join(sorted(host.features & _FEATURES)),
        f"threads: {tekit.get_num_threads()} (set with tekit.set_num_threads or NUMBA_NUM_THREADS)",
        _adds_one("cpu"),
    ]


def _opencl() -> list[str]:
    from tekit.backends.opencl import verdicts

    verdicts.forget()
    found, failures, lines = tekit.opencl.devices(), tekit.opencl.failures(), []
    if not found:
        try:
            tekit.opencl.use(0)
        except tekit.TargetError as error:
            if failures:
                raise
            return [error.cause, error.remedy]
    for device in found:
        chosen = ", in use" * (device == tekit.opencl.device())
        lines += [
            f"{device}{chosen}",
            f"  {device.max_threads_per_block} threads and {device.max_shared_memory_per_block // 1024} KiB of shared "
            f"memory for a block, {'with' if device.info.image_support else 'without'} textures",
        ]
    return [*lines, *map(str, failures), _adds_one("opencl")]


def doctor() -> int:
    """Report on each part. Having no OpenCL driver is no failure, since the simulator stands in for it."""
    parts: dict[str, Callable[[], Any]] = {"tekit": _versions, "CPU": _cpu, "OpenCL": _opencl}
    failed = False
    for title, examine in parts.items():
        try:
            lines = examine()
        except Exception as error:  # whatever is broken, the other parts are still worth a report
            told = [error.cause, error.remedy] if isinstance(error, tekit.TekitError) else [repr(error)]
            lines, failed = f"PROBLEM: {chr(10).join(told)}".splitlines(), True
        lines = [part for line in lines for part in textwrap.wrap(line, 110, break_long_words=False)]
        print(f"{title:8}" + f"\n{'':8}".join(lines), flush=True)
    return int(failed)


def mark(given: argparse.Namespace) -> int:
    """Mark a folder of submissions. Nothing is written unless all of them have been marked."""
    from tekit.course.marking.classes import mark_class
    from tekit.course.marking.processes import Limits

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    feedback = given.feedback or given.csv.with_name(f"{given.csv.stem}-feedback")
    try:
        mark_class(given.folder, given.exercises, given.csv, feedback, Limits(given.timeout, given.memory), given.jobs)
    except tekit.TekitError as error:
        print(f"tekit mark: {error.cause} {error.remedy}".rstrip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tekit mark: interrupted. No file is written until the whole class is marked.", file=sys.stderr)
        return 130
    return 0


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive(word: str) -> float:  # argparse's message has this function's name in it
        if not 0 < kind(word) < math.inf:
            raise ValueError(word)
        return kind(word)

    return positive


def _add_mark(commands: Any) -> None:
    parser = commands.add_parser(
        "mark",
        help="mark a folder of students' submissions",
        description="Mark each notebook, script or folder in FOLDER, and write a CSV and a feedback page for each.",
        epilog="This is no sandbox: the students' code runs with your rights. Use a container or a virtual machine.",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER")
    add("--exercises", required=True, help="a file or a module; each Exercise in it marks the function of its name")
    add("--csv", type=Path, default="marks.csv", help="default: %(default)s")
    add("--feedback", type=Path, help="the folder for the pages (default: marks-feedback, for marks.csv)")
    add("--timeout", type=_positive(float), default=60, help="seconds for each submission (default: %(default)s)")
    add("--memory", type=_positive(float), default=2, help="GB for each submission (default: %(default)s)")
    add("--jobs", type=_positive(int), help="submissions at a time (default: one for each core)")


def _accept_jupyter_options(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """The parser must know which of them take a value, or it would take the 127.0.0.1 after --ip for the folder."""
    from jupyterlab.labapp import LabApp

    settings = {match[1] for word in words if (match := re.match(r"--(\w+\.[\w.]+)", word))}
    for name in {*LabApp.aliases, *settings} - {*LabApp.flags}:
        parser.add_argument(
            f"--{name}", action="append", dest="jupyter", type=partial("--{}={}".format, name), help=argparse.SUPPRESS
        )
    for name in LabApp.flags:
        flag = f"-{name}" if len(name) == 1 else f"--{name}"
        parser.add_argument(flag, action="append_const", dest="jupyter", const=flag, help=argparse.SUPPRESS)


def main(words: Sequence[str] | None = None) -> int:
    """Run the command line."""
    words = sys.argv[1:] if words is None else words
    parser = argparse.ArgumentParser("tekit", description="A Jupyter kit for teaching and exploring tensor compilers.")
    parser.add_argument("--version", action="version", version=f"tekit {tekit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    opener = commands.add_parser(
        "lab",
        help="open the course in JupyterLab",
        description="Copy the notebooks that the folder lacks, and open them. Nothing there is ever overwritten.",
        epilog="JupyterLab's own options go to it, such as --no-browser, --port 8899 and --ip 127.0.0.1.",
    )
    opener.add_argument("folder", nargs="?", type=Path, default="~/tekit-notebooks", help="default: %(default)s")
    _add_mark(commands)
    commands.add_parser("doctor", help="report the CPU, threads and OpenCL devices, and how to get what is missing")
    if "lab" in words[:1]:
        if importlib.util.find_spec("jupyterlab") is None:  # pip leaves it out where Notebook 6 is installed
            print("tekit lab: JupyterLab is not installed. Run `pip install jupyterlab`.", file=sys.stderr)
            return 1
        _accept_jupyter_options(opener, words)
    given = parser.parse_args(words)
    if given.command == "doctor":
        return doctor()
    if given.command == "mark":
        return mark(given)
    return lab(given.folder.expanduser().absolute(), given.jupyter or [])
