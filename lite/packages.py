"""Gather Pyodide and the wheels that its Python needs in one folder, with the lock file that lists them."""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[1]

# The version that the kernel in __main__.py is made for, and where Pyodide publishes the packages that it compiles.
PYODIDE = "314.0.8"
DISTRIBUTION = f"https://cdn.jsdelivr.net/pyodide/v{PYODIDE}/full"
_RUNTIME = ["pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip"]

# These come from PyPI, with all that they need, in the versions that Pyodide's own lock file names.
_LOCKED = ["cloudpickle", "ipython", "jedi", "micropip", "platformdirs", "tqdm", "typing-extensions"]
_NUMPY = "numpy==2.6.0"  # PyPI has no browser's wheel of the version that Pyodide names
# Pyodide does not list these.
_WIDGETS = ["anywidget==0.11.0", "comm==0.2.3", "ipywidgets==8.1.9", "jupyterlab-widgets==3.0.17", "psygnal==0.17.0"]


def run(*command, **options):
    """Say nothing unless it fails, and then all that it said."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    if done.returncode:
        sys.exit(done.stdout.decode(errors="replace"))


def pip(*arguments):
    run(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def fetch_runtime(folder, work):
    """Put Pyodide itself in `folder`, and return its lock."""
    npm = shutil.which("npm") or sys.exit("The site needs npm, which comes with Node.js, to fetch Pyodide.")
    run(npm, "pack", "--loglevel=error", f"pyodide@{PYODIDE}", cwd=work)
    with tarfile.open(work / f"pyodide-{PYODIDE}.tgz") as archive:
        for name in _RUNTIME:
            (folder / name).write_bytes(archive.extractfile(f"package/{name}").read())
        return json.load(archive.extractfile("package/pyodide-lock.json"))


def closure(lock, names):
    """The lock's entries for these packages and for all that they need, by name."""
    found = {}
    for name in map(_canonical, names):
        found |= {name: lock["packages"][name]} | closure(lock, lock["packages"][name]["depends"])
    return found


def fetch_wheels(lock, wheels):
    """Add tekit as it is in this clone, and from PyPI what it needs that `wheels` lacks."""
    pinned = [f"{name}=={entry['version']}" for name, entry in closure(lock, _LOCKED).items()]
    if not any(wheels.glob("numpy-*")):
        pinned.append(_NUMPY)
    platform = [f"--platform=pyemscripten_{lock['info']['abi_version']}_wasm32"]
    platform += [f"--python-version={lock['info']['python']}", "--only-binary=:all:"]
    pip("download", "--no-deps", "--dest", wheels, *platform, *pinned, *_WIDGETS)
    pip("wheel", "--no-deps", "--wheel-dir", wheels, ROOT)


def fetch_matplotlib(lock, wheels, distribution=DISTRIBUTION):
    """PyPI has no matplotlib or Pillow for the browser, so take Pyodide's, with the NumPy that they were built for."""
    for entry in closure(lock, ["matplotlib"]).values():
        url = f"{distribution}/{entry['file_name']}"
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                content = response.read()
        except OSError as error:
            sys.exit(f"Cannot fetch {url}: {error}\n--no-matplotlib builds the site without the lessons' figures.")
        if hashlib.sha256(content).hexdigest() != entry["sha256"]:
            sys.exit(f"{url} is not the file that Pyodide's lock names: its checksum differs.")
        (wheels / entry["file_name"]).write_bytes(content)


def write_lock(lock, wheels, folder):
    """Copy the wheels into `folder`, list just them in its lock file, and return their names."""
    packages = {}
    for wheel in sorted(wheels.iterdir()):
        name, checksum = _name_of(wheel), hashlib.sha256(wheel.read_bytes()).hexdigest()
        path = f"{checksum[:12]}/{wheel.name}"  # or a browser would keep an older tekit of the same version
        (folder / path).parent.mkdir()
        shutil.copyfile(wheel, folder / path)
        packages[name] = {
            "name": name,
            "version": wheel.name.split("-")[1],
            "file_name": path,
            "sha256": checksum,
            "package_type": "package",
            "install_dir": "site",
            "imports": [],  # all are loaded as the kernel starts
            "depends": [],
        }
    (folder / "pyodide-lock.json").write_text(json.dumps({"info": lock["info"], "packages": packages}, indent=1))
    return list(packages)


def _name_of(wheel):
    return _canonical(wheel.name.split("-")[0])


def _canonical(name):
    return name.lower().replace("_", "-")
