"""Install what a task needs into .venv, and do it. All it takes is Python 3.11 or later, on any system.

python make.py lab      open the course, on your own copy of the notebooks
python make.py test     run the tests, and run each notebook against its stored outputs
python make.py lint     check the style, the types and the imports
python make.py bench    race the peers
python make.py site     build the course as a static site that runs in the browser, in build/site

Further arguments go to JupyterLab, to pytest, to the benchmarks or to the site's builder.
The variable VENV names another folder.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / (os.environ.get("VENV") or ".venv")
BIN = VENV / ("Scripts" if sys.platform == "win32" else "bin")

IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
WITH_NOTEBOOKS = [
    "--override-ini=testpaths=tests notebooks",
    "--nbval",
    "--nbval-current-env",
    "--nbval-sanitize-with=tests/timings.cfg",
]
# For each task, the extras that it needs and its commands.
TASKS = {
    "lab": (["opencl", "onnx"], [["python", "-m", "tekit", "lab", "my-notebooks"]]),
    "test": (["opencl", "onnx", "test"], [["pytest", *IN_PARALLEL, *WITH_NOTEBOOKS]]),
    "lint": (["lint", "onnx", "test"], [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "bench": (["opencl", "onnx", "bench"], [["python", "-m", "benchmarks"]]),
    "site": ([], [["python", "-m", "lite"]]),
}


def run(*command):
    if status := subprocess.call(command):
        sys.exit(status)


def install(extras):
    """Each extra leaves a copy of pyproject.toml behind, so that it is installed again only when that changes."""
    declared = (ROOT / "pyproject.toml").read_bytes()
    stamps = [VENV / f"has-{extra}" for extra in extras or ["tekit"]]
    if all(stamp.is_file() and stamp.read_bytes() == declared for stamp in stamps):
        return
    if not any(BIN.glob("pip*")):
        run(sys.executable, "-m", "venv", VENV)
    pip = [BIN / "python", "-m", "pip"]
    run(*pip, "uninstall", "-qq", "--yes", "pocl-binary-distribution")  # PoCL 3.0, which miscompiles barriers
    run(*pip, "install", "--editable", f".[{','.join(extras)}]" if extras else ".")
    for stamp in stamps:
        stamp.write_bytes(declared)


def hand_over(program, *arguments):
    """The last command gets the terminal's signals for itself: JupyterLab answers Ctrl-C with a question."""
    if sys.platform == "win32":  # where one program cannot take another's place
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([program, *arguments]))
    os.execv(program, [program, *arguments])


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tekit needs Python 3.11 or later: try `python3.12 make.py` or `make PYTHON=python3.12`.")
    if task not in TASKS:
        sys.exit(__doc__)
    os.chdir(ROOT)
    extras, commands = TASKS[task]
    install(extras)
    *earlier, last = [[BIN / program, *words] for program, *words in commands]
    for command in earlier:
        run(*command)
    hand_over(*last, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
