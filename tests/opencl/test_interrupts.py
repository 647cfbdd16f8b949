"""An interrupt gives the notebook back while a driver builds or runs, and the device works afterwards."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.backends.opencl import hardware
from tests.opencl.programs import by_hand, mirrored, run, threads, whole_numbers


@contextmanager
def interrupted_once(is_due):
    """Interrupt the block, which must not end by itself, as soon as `is_due` is set."""

    def interrupt():
        if is_due.wait(120):
            signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, usual)


@pytest.mark.parametrize("with_barrier", [False, True])
def test_an_endless_loop_ends_and_leaves_its_output_alone(with_barrier, monkeypatch):
    def write(ib, goal, out):
        me = threads(ib, 4)
        at = ib.allocate("int32", (1,), "at")
        at[0] = 0
        with ib.while_loop(at[0] != goal[0]):
            at[0] = (at[0] + 1) % 10
            if with_barrier:
                ib.barrier()
        out[me] = at[0]

    if not tekit.opencl.device().is_cpu:
        pytest.skip("only a CPU device's loops can be ended")
    f = tekit.build(*by_hand([te.placeholder((1,), "int32")], (4,), "int32", write), "opencl")
    out, is_waiting, finish = np.full(4, 77, "int32"), threading.Event(), hardware.worker.finish
    monkeypatch.setattr(hardware.worker, "finish", lambda *arguments: (is_waiting.set(), finish(*arguments)))
    with interrupted_once(is_waiting):
        f(np.array([10], "int32"), out)
    f.device.sync()
    assert out.tolist() == [77] * 4
    f(np.array([7], "int32"), out)
    assert out.tolist() == [7] * 4


def test_a_long_build_goes_on_alone(monkeypatch):
    program, has_begun, may_end = hardware.driver().Program, threading.Event(), threading.Event()
    build, a = program.build, whole_numbers(5, 7)
    monkeypatch.setattr(program, "build", lambda *arguments: (has_begun.set(), may_end.wait(120), build(*arguments))[2])
    hardware.compiled.cache_clear()
    with interrupted_once(has_begun):
        run("opencl", *mirrored(5, 7), a)
    may_end.set()
    np.testing.assert_array_equal(run("opencl", *mirrored(5, 7), a), a[:, ::-1] * 2)
