"""Build the course into a folder of static files, which any web server can serve under any path."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat

from lite import packages
from lite.packages import ROOT

# They are kept out of the environment, where JupyterLab would try to load the kernel's extension.
_TOOLS = ["jupyterlite-core==0.8.8", "jupyterlite-pyodide-kernel==0.8.8"]
_KERNEL = "@jupyterlite/pyodide-kernel-extension:kernel"
_MARK = ".tekit-site"  # only a folder that has this is ever replaced


def build(output, matplotlib=True):
    if output.exists() and not (output.is_dir() and ((output / _MARK).exists() or not any(output.iterdir()))):
        sys.exit(f"{output} is there already, and is no site to replace. Name a new folder.")
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        source, wheels, tools = work / "source", work / "wheels", work / "tools"
        pyodide = source / "static/pyodide"  # where JupyterLite looks for it
        pyodide.mkdir(parents=True)
        wheels.mkdir()
        print("Fetching Pyodide, the wheels and JupyterLite.", flush=True)
        lock = packages.fetch_runtime(pyodide, work)
        if matplotlib:
            packages.fetch_matplotlib(lock, wheels)
        packages.fetch_wheels(lock, wheels)
        packages.pip("install", "--no-compile", "--no-warn-conflicts", "--target", tools, *_TOOLS)
        _configure(source, packages.write_lock(lock, wheels, pyodide), wheels, tools)
        _copy_lessons(source / "files")
        print("Building the site.", flush=True)
        environment = os.environ | {"PYTHONPATH": str(tools)}
        packages.run(sys.executable, "-m", "jupyterlite_core", "build", cwd=source, env=environment)
        (source / "_output/.nojekyll").touch()  # or GitHub Pages, serving a branch, drops names that start with _
        (source / "_output" / _MARK).touch()
        if output.exists():
            shutil.rmtree(output)
        shutil.move(source / "_output", output)


def _configure(source, preloaded, wheels, tools):
    page = {"appName": "tekit", "exposeAppInBrowser": True}
    page["litePluginSettings"] = {_KERNEL: {"loadPyodideOptions": {"packages": preloaded}}}
    widgets = [str(wheel) for name in ("anywidget", "jupyterlab_widgets") for wheel in wheels.glob(f"{name}-*")]
    options = {
        "apps": ["lab"],
        "federated_extensions": widgets,
        "ignore_sys_prefix": True,
        "no_sourcemaps": True,
        "workspaces": [str(ROOT / "lite/workspace.json")],
    }
    kernel = {"extra_labextensions_path": [str(tools / "share/jupyter/labextensions")]}
    (source / "jupyter-lite.json").write_text(
        json.dumps({"jupyter-lite-schema-version": 0, "jupyter-config-data": page})
    )
    (source / "jupyter_lite_config.json").write_text(
        json.dumps({"LiteBuildConfig": options, "FederatedExtensionAddon": kernel})
    )


def _copy_lessons(folder):
    """As they are, but that each names the page's kernel, and is trusted, so its stored outputs keep their colours."""
    shutil.copytree(ROOT / "notebooks", folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for path in folder.glob("*.ipynb"):
        notebook = nbformat.read(path, nbformat.NO_CONVERT)
        notebook.metadata.kernelspec = {"name": "python", "display_name": "Python (Pyodide)", "language": "python"}
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.metadata.trusted = True
        path.write_text(json.dumps(notebook), encoding="utf-8")  # nbformat would strip the trust


def main():
    parser = argparse.ArgumentParser(prog="make site", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build/site", help="default: build/site")
    parser.add_argument(
        "--no-matplotlib", action="store_true", help="leave out the lessons' figures, and need only PyPI and npm"
    )
    options = parser.parse_args()
    build(options.folder.resolve(), matplotlib=not options.no_matplotlib)
    print(f"The site is in {options.folder}. To try it: python3 -m http.server -b 127.0.0.1 -d {options.folder}")


if __name__ == "__main__":
    main()
