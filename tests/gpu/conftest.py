"""The tests here run on both dialects of the GPU's printer."""

import pytest

from tests.cuda.compilers import MARKS, StandIn


@pytest.fixture(params=["opencl", pytest.param(StandIn(), id="cuda", marks=MARKS)])
def target(request):
    return request.param
