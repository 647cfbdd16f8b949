import pytest

from tests.survival.programs import run_alone


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_interrupts_second_threads_and_forks(layer):
    assert run_alone("tests.numba.survival", NUMBA_THREADING_LAYER=layer) == "ended\n"
