"""The project's own machinery: what it declares, what fails CI, and what nbval masks."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from nbval.plugin import get_sanitize_patterns

ROOT = Path(__file__).parents[2]


def test_every_library_that_tekit_imports_is_declared():
    users = {}
    for file in (ROOT / "tekit").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            imported = {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
            imported |= {node.module} if isinstance(node, ast.ImportFrom) and not node.level else set()
            for name in imported:
                users.setdefault(name.partition(".")[0], []).append(file.relative_to(ROOT))
    # pytest serves only the helpers in `tvm.testing`, which a person calls from their own pytest files.
    # JupyterLab comes with Notebook, and `tekit lab` says what to do where it does not.
    exempt = {"tekit", "pytest", "jupyterlab"}
    outside = users.keys() - sys.stdlib_module_names - exempt
    providers = packages_distributions()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    extra = {re.match(r"[\w-]+", line)[0] for line in project["optional-dependencies"]["onnx"]}
    for name in outside:
        only_for_networks = all("onnx" in file.parts or file.name == "resnet.py" for file in users[name])
        assert providers[name][0].lower().replace("_", "-") in (declared | extra if only_for_networks else declared)


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--no-skips", "-p", "xdist", "-n", "1"], 1)])
def test_a_skipped_test_fails_only_ci(tmp_path, options, status):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text("import pytest\n@pytest.mark.needs('no-such-program')\ndef test(): assert 0\n")
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == status and b"1 skipped" in done.stdout


def masked(text):
    for pattern, replacement in get_sanitize_patterns((ROOT / "tests/timings.cfg").read_text(encoding="utf-8")):
        text = re.sub(pattern, replacement, text)
    return text


def test_timings_are_masked_and_results_are_not():
    assert masked("took  9.5 ms, 1,204 GFLOP/s, 3.1x faster") == masked("took 1.2e+03 µs, 87.1 GFLOP/s, 12x faster")
    for text in "for i in range(16):", "4 x 64 tile, 12 stages, 17 stores, 32 KiB", "C[i * 4 + s] = 2.5":
        assert masked(text) == text


@pytest.mark.skipif(os.name != "posix", reason="it is a shell script")
@pytest.mark.parametrize(("limit", "threads"), [("", "1"), ("0.5", "1"), ("4.0", "4")])
def test_binder_starts_with_its_share_of_the_cores(limit, threads):
    command = [ROOT / "binder/start", "printenv", "NUMBA_NUM_THREADS", "CL_CONFIG_CPU_TBB_NUM_WORKERS"]
    assert subprocess.check_output(command, env=os.environ | {"CPU_LIMIT": limit}, text=True).split() == [threads] * 2
