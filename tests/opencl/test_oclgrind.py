"""Oclgrind finds no race and no bad access in generated kernels, and does find a planted one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tekit
from tests.opencl.programs import mirrored, whole_numbers, without_barriers

needs_oclgrind = pytest.mark.needs("oclgrind")


def oclgrind(name):
    """What Oclgrind reports of a function in `under_oclgrind`."""
    code = f"from tests.opencl import under_oclgrind as m; m.{name}(); print(m.tekit.opencl.device().name)"
    # Its optimizer would add speculative loads of its own, and then report them as races.
    options = ["--data-races", "--build-options", "-cl-opt-disable"]
    command = [shutil.which("oclgrind"), *options, sys.executable, "-c", code]
    done = subprocess.run(
        command,
        env=os.environ | {"TEKIT_OPENCL_DEVICE": "Oclgrind"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "Oclgrind" in done.stdout
    return done.stderr


@needs_oclgrind
def test_generated_kernels_are_clean():
    assert oclgrind("generated") == ""


@needs_oclgrind
def test_so_are_atomics_and_the_emulated_shuffles_and_tensor_cores():
    assert oclgrind("built_ins") == ""


@needs_oclgrind
def test_oclgrind_reports_a_deleted_barrier():
    assert "data race at local memory" in oclgrind("broken")


def test_the_simulator_reports_it_too():
    a = whole_numbers(3, 16)
    with pytest.raises(tekit.RunError, match=r"A\.shared"):
        tekit.build(*mirrored(), "sim", passes=[without_barriers])(a, a.copy())
