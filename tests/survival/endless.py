"""Interrupt calls and builds that would otherwise go on for hours. Run with the name of one function below."""

import _thread
import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import numpy as np
import psutil
import pytest

import tekit
from tekit import te, tir
from tekit.backends.cpu import cancellation
from tekit.runtime.interrupts import Stop, Stopped
from tests.survival.programs import check, numbers, row_sums

FOREVER = 2**31 - 1


def hand_written(write, target="cpu", scalars=()):
    """`write(ib, limits, totals)` has two of each, so that the two steps of a parallel loop can differ."""

    def body(ins, outs):
        ib = tir.ir_builder.create()
        limits, totals = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        totals[0], totals[1] = 0.0, 0.0
        write(ib, limits, totals)
        return ib.get()

    A = te.placeholder((2,), "int32", "limits")
    B = te.extern((2,), [A], body, dtype="float32", name="totals")
    function = tekit.build(te.create_schedule(B.op), [A, B, *scalars], target)

    def call(*limits):
        totals = np.full(2, 77, "float32")
        function(np.int32(limits), totals, *[limits[1] for _ in scalars])
        return totals.tolist()

    call.function = function
    return call


def square(ib, totals, side, at=0):
    with ib.for_range(0, side), ib.for_range(0, side):
        totals[at] += 1.0


def a_while_loop(ib, limits, totals):
    with ib.while_loop(totals[0] < (limits[1] * limits[1].astype("float32"))):  # a float32 stops counting at 2**24
        totals[0] += 1.0


def extents_from_data(ib, limits, totals):
    square(ib, totals, limits[1])


def one_long_loop(ib, limits, totals):
    with ib.for_range(0, limits[1].astype("int64") * limits[1].astype("int64")):
        totals[0] += 1.0


def into_a_temporary(ib, limits, totals):
    """Never reads its output, so that a call which outlasts its deadline is made again."""
    total = ib.allocate("float32", 1, "total", "local")
    total[0] = 0.0
    square(ib, total, limits[1])
    totals[0] = total[0]


def behind_a_condition(ib, limits, totals):
    totals[0] = 9.0
    with ib.if_scope(limits[1] > 3), ib.for_range(0, 1000), ib.for_range(0, 1000):
        square(ib, totals, 10_000)


def only_another_thread(ib, limits, totals):
    with ib.for_range(0, 2, kind="parallel") as step:
        square(ib, totals, limits[step], 1 - step)


def many_launches(ib, limits, totals):
    with ib.for_range(0, limits[1]), ib.for_range(0, limits[1]), ib.for_range(0, 2, kind="parallel") as step:
        totals[step] += (1 - step).astype("float32")


def spinning(kind):
    def spin(limit):
        while limit == FOREVER:
            pass
        return limit**2

    def write(ib, limits, totals):
        tekit.register_func("endless.spin", spin)
        with ib.for_range(0, 2, kind=kind) as step:
            totals[1 - step] = tir.call_extern("float32", "endless.spin", limits[step])

    return write


def calling(function):
    def write(ib, limits, totals):
        tekit.register_func("endless.step", function)
        with ib.for_range(0, limits[1]), ib.for_range(0, limits[1]):
            totals[0] += tir.call_extern("float32", "endless.step")

    return write


def programs():
    """Each gives [9, 0] for (0, 3), and never ends for (0, FOREVER)."""
    side = te.var("side")
    yield hand_written(lambda ib, limits, totals: square(ib, totals, side), scalars=[side])
    loops = [
        a_while_loop,
        extents_from_data,
        one_long_loop,
        into_a_temporary,
        behind_a_condition,
        only_another_thread,
        many_launches,
    ]
    calls = [calling(lambda: 1), calling(numba.njit(lambda: 1)), spinning("serial"), spinning("parallel")]
    yield from map(hand_written, loops + calls)


@contextmanager
def soon(action, delay=0.05):
    timer = threading.Timer(delay, action)
    timer.start()
    try:
        yield
    finally:
        timer.join()


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def interrupt(call, how=send_sigint, error=KeyboardInterrupt):
    for _ in range(2):  # the second call takes the fast path
        assert call(0, 3) == [9, 0]
    with pytest.raises(error), soon(how):
        call(0, FOREVER)
    assert call(0, 3) == [9, 0]


def every_loop():
    for call in programs():
        interrupt(call)
        interrupt(call, _thread.interrupt_main)  # as Jupyter does on Windows


def timers():
    timer = hand_written(lambda ib, limits, totals: None).function.time_evaluator(number=2**60)
    with pytest.raises(KeyboardInterrupt), soon(send_sigint):
        timer(np.int32([0, 0]), np.empty(2, "float32"))


def deadlines():
    call = hand_written(into_a_temporary)
    assert call.function.compiled.is_idempotent and not hand_written(extents_from_data).function.compiled.is_idempotent
    cancellation._DEADLINE_SECONDS = 0.001
    for _ in range(3):
        assert [call(0, 3), call(0, 3), call(0, 4000)] == [[9, 0], [9, 0], [4000**2, 0]]


def own_handlers():
    call, seen = hand_written(only_another_thread), []

    def raise_the_third_time(number, frame):
        seen.append(number)
        if len(seen) == 3:
            raise TimeoutError
        threading.Timer(0.1, send_sigint).start()

    signal.signal(signal.SIGINT, raise_the_third_time)
    interrupt(call, error=TimeoutError)
    assert len(seen) == 3 and signal.getsignal(signal.SIGINT) is raise_the_third_time

    for handler in lambda *_: None, signal.SIG_IGN:  # the call goes on to its right end
        signal.signal(signal.SIGINT, handler)
        with soon(send_sigint, 0.005):
            assert call(0, 4000) == [4000**2, 0]


def own_wakeup_descriptor():
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    interrupt(hand_written(a_while_loop))
    assert reader.recv(8) == bytes([signal.SIGINT])
    assert signal.set_wakeup_fd(-1) == writer.fileno()


def stop_in_a_worker():
    with ThreadPoolExecutor(1) as worker:
        for call in [*programs(), hand_written(spinning("serial"), "sim")]:
            stop = Stop()
            with pytest.raises(Stopped), soon(stop.request):
                worker.submit(stop.run, call, 0, FOREVER).result()
            with pytest.raises(Stopped):
                worker.submit(stop.run, call, 0, 3).result()
            finished = Stop()
            assert worker.submit(finished.run, call, 0, 3).result() == [9, 0]
            finished.request()
            assert worker.submit(call, 0, 3).result() == [9, 0]


def large_build():
    A = te.placeholder((512,))
    B = te.compute((512,), lambda i: te.tanh(A[i]) + i)
    s = te.create_schedule(B.op)
    s[B].unroll(B.op.axis[0])
    return tekit.build(s, [A, B])


def compilers():
    try:
        return [child for child in psutil.Process().children() if "compiler.py" in " ".join(child.cmdline())]
    except OSError:  # under Wine, a process that is still starting has no command line
        time.sleep(0.01)
        return compilers()


def long_builds():
    def once_llvm_runs(action):
        while not compilers():
            time.sleep(0.005)
        action()

    with pytest.raises(KeyboardInterrupt), soon(lambda: once_llvm_runs(send_sigint)):
        large_build()
    assert not compilers()
    stop = Stop()
    with ThreadPoolExecutor(1) as worker, pytest.raises(Stopped), soon(lambda: once_llvm_runs(stop.request)):
        worker.submit(stop.run, large_build).result()
    assert not compilers()
    found = np.empty(512, "float32")
    large_build()(np.zeros(512, "float32"), found)
    assert found.tolist() == list(range(512))


def forks():
    """Fork again and again while another thread builds, from its first import of LLVM on."""

    programs, compile = {rows: row_sums("cpu", (rows, 8)) for rows in range(2, 20)}, tekit.build

    def build(rows):
        check(compile(*programs[rows]), numbers((rows, 8)))

    with ThreadPoolExecutor(1) as worker:
        for rows in range(2, 10):
            building = worker.submit(build, rows)
            time.sleep(0.002 * rows)
            if not (child := os.fork()):
                signal.alarm(60)
                build(rows + 10)
                interrupt(hand_written(a_while_loop))
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            building.result()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(200, exit=True)
    sys.unraisablehook = print
    globals()[sys.argv[1]]()
    print("ended")
