"""A Stop never leaves a module half imported."""

import importlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tekit.runtime.interrupts import Stop, Stopped


def test_a_stop_waits_for_an_import_to_end(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\nstarted = True\ntime.sleep(0.3)\nfinished = True\n")
    monkeypatch.syspath_prepend(tmp_path)

    def job():
        importlib.import_module("slow_to_import")
        while True:
            time.sleep(0.01)

    stop = Stop()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(stop.run, job)
        while not hasattr(sys.modules.get("slow_to_import"), "started"):
            time.sleep(0.001)
        stop.request()
        assert isinstance(future.exception(), Stopped)
    assert sys.modules.pop("slow_to_import").finished
