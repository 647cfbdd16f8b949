"""Work that would never end is stopped by an interrupt or a `Stop`, and everything works afterwards."""

import sys
import time

import pytest
from jupyter_client.manager import run_kernel

from tests.survival.programs import run_alone


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_an_interrupt_ends_every_kind_of_loop(layer):
    assert run_alone("tests.survival.endless", "every_loop", NUMBA_THREADING_LAYER=layer) == "ended\n"


@pytest.mark.parametrize(
    "case", ["timers", "deadlines", "own_handlers", "own_wakeup_descriptor", "stop_in_a_worker", "long_builds"]
)
def test_an_interrupt_with(case):
    assert run_alone("tests.survival.endless", case) == "ended\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_a_fork_during_a_build_leaves_a_child_that_can_build():
    assert run_alone("tests.survival.endless", "forks") == "ended\n"


def test_the_interrupt_button_of_a_notebook(request):
    with run_kernel(cwd=request.config.rootpath) as client:

        def run(code):
            return client.execute_interactive(code, timeout=120)["content"]["status"]

        assert run("from tests.survival.endless import *; call = hand_written(only_another_thread)") == "ok"
        for _ in range(2):
            client.execute("print('started', flush=True); call(0, FOREVER)", stop_on_error=False)
            while client.get_iopub_msg(timeout=120)["msg_type"] != "stream":
                pass
            time.sleep(0.2)
            client.parent.interrupt_kernel()
            assert client.get_shell_msg(timeout=120)["content"]["ename"] == "KeyboardInterrupt"
            assert run("assert call(0, 3) == [9, 0]") == "ok"
