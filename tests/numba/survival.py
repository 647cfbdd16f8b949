"""Interrupts, threads and forks on the "numba" target, in a process of their own."""

import faulthandler
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tekit.backends.numba import compiler
from tekit.runtime.interrupts import Stop, Stopped
from tests.survival import endless
from tests.survival.endless import FOREVER, hand_written, interrupt, send_sigint, soon


def a_loop_that_stores_nothing(ib, limits, totals):
    totals[0] = 9.0
    with ib.while_loop(limits[1] > 3):
        ib.emit(endless.tir.ir_builder.create().get())


def a_long_parallel_loop(ib, limits, totals):
    with ib.for_range(0, limits[1].astype("int64") * limits[1].astype("int64"), kind="parallel") as step:
        with ib.if_scope(step == 0):
            totals[0] = 9.0
        with ib.while_loop(limits[0] > 0):
            totals[1] += 1.0


def interrupts():
    loops = [endless.a_while_loop, endless.one_long_loop, endless.only_another_thread, endless.many_launches]
    for loop in [*loops, a_loop_that_stores_nothing, a_long_parallel_loop]:
        call = hand_written(loop, "numba")
        interrupt(call)
    stop = Stop()
    with ThreadPoolExecutor(1) as worker, pytest.raises(Stopped), soon(stop.request):
        worker.submit(stop.run, call, 0, FOREVER).result()


def a_build():
    """The interrupt must not wait for numba, which here cannot finish until it has come."""
    may_finish, compile = threading.Event(), compiler._compile

    def held_up(*args):
        send_sigint()
        may_finish.wait()
        return compile(*args)

    compiler._compile = held_up
    with pytest.raises(KeyboardInterrupt):
        hand_written(endless.extents_from_data, "numba")
    compiler._compile = compile
    may_finish.set()
    assert hand_written(endless.extents_from_data, "numba")(0, 3) == [9, 0]


def threads(targets):
    calls = [hand_written(endless.many_launches, target) for target in targets]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda call: call(0, 20), calls * 10)) == [[400, 0]] * 20


def a_fork():
    call = hand_written(endless.only_another_thread, "numba")
    assert call(0, 3) == [9, 0]
    if not (child := os.fork()):
        signal.alarm(100)
        interrupt(call)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(200, exit=True)
    sys.unraisablehook = print
    interrupts()
    a_build()
    threads(["numba", "numba"])
    threads(["numba", "cpu"])
    if hasattr(os, "fork"):
        a_fork()
    print("ended")
