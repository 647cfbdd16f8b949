"""Install tekit beside the versions that Colab pins, check that pip changed none, and test the views there.

python -m tests.viz.colab
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
PINS = {
    "ipykernel==6.17.1",
    "ipython==7.34.0",
    "ipywidgets==7.7.1",
    "jupyter_client==7.4.9",
    "jupyter_server==2.14.0",
    "notebook==6.5.7",
    "numpy==2.0.2",
    "psutil==5.9.5",
    "requests==2.32.4",
    "tornado==6.5.1",
    "traitlets==5.7.1",
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        builder = venv.EnvBuilder(with_pip=True)
        builder.create(folder)
        python = builder.ensure_directories(folder).env_exe
        pip = [python, "-m", "pip", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", "pytest", *PINS], check=True)
        subprocess.run([*pip, "install", "--quiet", ROOT], check=True)
        changed = PINS - set(subprocess.check_output([*pip, "freeze"], text=True).split())
        if changed:
            sys.exit(f"Installing tekit replaced {', '.join(sorted(changed))}.")
        sys.exit(subprocess.run([python, "-m", "pytest", "-q", "tests/viz"], cwd=ROOT).returncode)


if __name__ == "__main__":
    main()
