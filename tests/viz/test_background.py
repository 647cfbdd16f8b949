"""Slow work reaches the page only when it asks."""

import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import tekit
from tekit import npu
from tekit.viz import measuring
from tekit.viz.explorer import Explorer
from tests.npu.pooling import pooling
from tests.viz.examples import endless, gpu_conv2d, matmul, poll, send


@pytest.fixture
def senders(monkeypatch):
    """The threads that any explorer's messages leave from."""
    threads = set()
    monkeypatch.setattr(Explorer, "_send", lambda *args, **kwargs: threads.add(threading.current_thread()))
    return threads


def pool(env):
    return tekit.explore(*pooling(env, (4, 4, 16), 2, "max")[:2], target=env)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tekit.explore(matmul, 16),
        lambda: tekit.explore(gpu_conv2d, 4, 2, 4, 8, target="sim"),
        lambda: pool(npu.Environment()),
    ],
)
def test_every_tab_and_a_run_arrive_with_no_message_from_a_thread(make, senders, known_roof):
    explorer = make()
    for title in explorer.tabs:
        send(explorer, do="tab", tab=title)
        poll(explorer)
        assert explorer._view and 'role="alert"' not in explorer._view
        assert not explorer._frame["stale"]
    send(explorer, do="run")
    poll(explorer)
    assert "Matches its definition" in explorer._view
    assert "tk-working" not in explorer._frame["bar"]
    assert senders == {threading.main_thread()}


def test_a_quick_view_is_in_the_answer_and_needs_no_poll():
    explorer = tekit.explore(matmul, 64)
    send(explorer, do="move", knob="rows", part=0, position=0)
    assert "tk-changed" in explorer._view
    assert explorer._frame["poll"] is None


def test_a_poll_leaves_copied_code_on_show():
    explorer = tekit.explore(matmul, 64)
    send(explorer, do="copy")
    explorer._answer({}, [])
    assert "This setting as code" in explorer._frame["notice"]


def start_endless_run(target, step="Checking"):
    explorer = tekit.explore(endless, forever=True, target=target)
    send(explorer, do="run")
    while step not in explorer._frame["bar"]:
        assert explorer._frame["poll"]
        time.sleep(0.01)
        explorer._answer({}, [])
    return explorer


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_stop_files_nothing_and_the_next_run_works(target, known_roof, capsys):
    explorer = start_endless_run(target)
    send(explorer, do="stop")
    poll(explorer)
    assert ">Stopped<" in explorer._frame["bar"]
    assert not explorer.runs
    explorer.set(forever=False)
    assert explorer.run().number == 1
    assert not capsys.readouterr().err


def test_stop_reaches_machine_code_that_is_being_timed(monkeypatch):
    monkeypatch.setattr(measuring, "verify", lambda *args, **kwargs: SimpleNamespace(sizes=()))
    monkeypatch.setattr(tekit.viz.Scene, "arguments", lambda *args: [np.zeros(1, "int32"), np.zeros(2, "int32")])
    explorer = start_endless_run("cpu", "Timing")
    time.sleep(0.2)  # to get well into the loop
    send(explorer, do="stop")
    poll(explorer)
    assert not explorer.runs


def test_a_run_that_waits_its_turn_stops_alone_and_closing_stops_the_other():
    first, second = start_endless_run("sim"), tekit.explore(matmul, 8, target="sim")
    send(second, do="run")
    send(second, do="stop")
    assert ">Stopped<" in second._frame["bar"]
    first._answer({}, [])
    assert "Checking" in first._frame["bar"]
    first.close()
    assert [second.run()] == second.runs
    assert not first.runs


def test_an_interrupt_stops_the_run_that_a_cell_waits_for():
    explorer = tekit.explore(endless, forever=True, target="sim")

    def interrupt(change):
        if "Checking" in change.new["bar"]:
            signal.raise_signal(signal.SIGINT)

    explorer.observe(interrupt, "_frame")
    with pytest.raises(KeyboardInterrupt):
        explorer.run()
    poll(explorer)
    assert not explorer.runs
