"""A function for the simulator gives its CUDA source on a machine with no OpenCL."""

import subprocess
import sys
from pathlib import Path

import tekit
from tekit.backends import cuda
from tests.opencl.programs import mirrored

CODE = """
import sys, tekit
from tests.opencl.programs import mirrored
sys.modules["pyopencl"] = None
f = tekit.build(*mirrored(), "sim")
assert f.get_source() == f.get_source("ir")
print(f.get_source("cuda"), end="")
"""


def test_it_needs_no_pyopencl():
    printed = subprocess.check_output([sys.executable, "-c", CODE], text=True, cwd=Path(__file__).parents[2])
    assert printed == cuda.source(tekit.lower(*mirrored()))
