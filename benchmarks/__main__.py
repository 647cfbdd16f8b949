"""Run the tables of every module in this folder, and print them as Markdown."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import re


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time tekit beside its peers.")
    parser.add_argument("pattern", nargs="?", default="", help='a regular expression, searched in "TABLE: ROW"')
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for tekit and every peer alike")
    parser.add_argument("--turns", type=int, default=5, help="how often each contestant is timed; the best counts")
    parser.add_argument("--tvm", metavar="PYTHON", help="a Python that has classic TVM, to add it as a peer")
    parser.add_argument("--list", action="store_true", help="name the rows without running them")
    options = parser.parse_args()

    # Libraries read these as they load. A forced core type holds OpenBLAS to older, slower kernels.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_WAIT_POLICY":
        os.environ.pop(name, None)
    # PyTorch can share its OpenMP library with tekit, and must keep that library's own long wait for work.
    os.environ["GOMP_SPINCOUNT"] = "300000"
    for library in "OMP", "OPENBLAS", "MKL", "NUMBA", "HL", "TVM":
        os.environ[f"{library}_NUM_THREADS"] = str(options.threads)

    from benchmarks import harness

    harness.settings.threads, harness.settings.turns, harness.settings.tvm = options.threads, options.turns, options.tvm
    modules = [each.name for each in pkgutil.iter_modules([os.path.dirname(__file__)]) if each.name != "__main__"]
    tables = [
        table for name in modules for table in getattr(importlib.import_module(f"benchmarks.{name}"), "TABLES", ())
    ]
    chosen = {
        table: names
        for table in tables
        if (names := [name for name in table.rows if re.search(options.pattern, f"{table.title}: {name}", re.I)])
    }
    if not chosen:
        parser.error(f"no row matches {options.pattern!r}; --list names them all")
    if options.list:
        print("\n".join(f"{table.title}: {name}" for table, names in chosen.items() for name in names))
        return
    print(harness.machine())
    for table, names in chosen.items():
        for line in harness.report(table, names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
