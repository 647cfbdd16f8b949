"""What a notebook's kernel goes through: interrupts, nowhere to write, and a cell run again and again."""

import gc
import sys
import threading
import weakref

import pytest

import tekit
from tests.survival.programs import check, numbers, row_sums, run_alone


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timer")
def test_an_interrupt_is_never_lost_and_breaks_nothing():
    assert run_alone("tests.survival.interrupted") == "interrupted\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it knows Linux's folders and devices")
def test_a_read_only_install_and_home():
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], "/dev/null/nobody")
    assert run_alone("tests.survival.homeless", **nowhere) == "survived\n"


@pytest.mark.parametrize("target", ["cpu", "opencl", "sim", "npu"])
def test_a_cell_run_fifty_times_keeps_nothing_of_the_earlier_runs(target):
    def cell():
        s, args, device = row_sums(target, (5, 8))
        function = tekit.build(s, args, device)
        check(function, numbers((5, 8)))
        return weakref.ref(function), weakref.ref(s)

    cell()
    threads = threading.active_count()
    made = [each for _ in range(50) for each in cell()]
    gc.collect()
    assert sum(each() is not None for each in made) <= 2
    assert threading.active_count() <= threads
