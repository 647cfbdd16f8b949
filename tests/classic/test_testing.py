"""`tvm.testing`'s fixtures and marks, however pytest is started."""

import shutil
from pathlib import Path

import pytest

from tests.classic.test_names import classic


@pytest.mark.parametrize(
    ("words", "conftest", "targets", "tally"),
    [
        (["-m", "pytest", "homework.py"], "", "", "8 passed, 3 skipped, 1 xfailed"),
        (["homework.py"], "pytest_plugins = ['tvm.testing.plugin']", "llvm;hexagon", "5 passed, 6 skipped, 1 xfailed"),
    ],
)
def test_homework_runs(tmp_path, words, conftest, targets, tally):
    shutil.copy(Path(__file__).with_name("homework.py"), tmp_path)
    (tmp_path / "conftest.py").write_text(conftest)
    done = classic(*words, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", TVM_TEST_TARGETS=targets)
    assert tally in done.stdout and done.returncode == 0, done.stdout + done.stderr
