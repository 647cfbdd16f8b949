"""A debugger, or a coverage tool, still works once a job has been stopped."""

import subprocess
import sys

PROGRAM = """
import contextlib, sys
from tekit.runtime.interrupts import Stop, Stopped

stop = Stop()
stop.request()
with contextlib.suppress(Stopped):
    stop.run(print, "ran")
sys.settrace(lambda *event: None)
print((lambda: "traced")())
"""


def test_tracing_works_after_a_stop():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=60).split() == ["traced"]
