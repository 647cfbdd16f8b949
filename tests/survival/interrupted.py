"""Interrupt a build, a trace and a call at random moments. Prints those that were lost or left anything broken."""

import faulthandler
import itertools
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import tekit
from tests.survival.programs import check, numbers, row_sums

sizes = itertools.count(5)  # so that no build is remembered


def work(target):
    shape = next(sizes), 8
    made = row_sums(target, shape)
    check(tekit.build(*made), numbers(shape))
    assert target != "sim" or len(tekit.trace(*made[:2]).accesses) > 0


def note_lost(lost):
    """Python drops what a finaliser raises, in any program. A callback from C is tekit's to avoid."""
    if "ctypes" in (lost.err_msg or ""):
        print("lost in", lost.object)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    faulthandler.dump_traceback_later(200, exit=True)
    sys.unraisablehook, chance, landed = note_lost, random.Random(0), 0
    with ThreadPoolExecutor(1) as other:
        for target in "cpu", "sim", "npu":
            work(target)
            for _ in range(20):
                start = time.process_time()
                other.submit(work, target).result()  # another thread would wait on any lock left held
                try:
                    signal.setitimer(signal.ITIMER_REAL, (time.process_time() - start) * chance.uniform(0.01, 1))
                    work(target)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    landed += 1
            work(target)
    print("interrupted" if landed else "never interrupted")
