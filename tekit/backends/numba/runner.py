"""A program built for numba: choose its threads, call it, and raise whatever ended it early."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial

import numba
import numpy as np

from tekit.backends.cpu import cancellation, threads
from tekit.backends.cpu.entry import runs_on_a_cpu
from tekit.backends.numba.compiler import argument_types, compile_entry
from tekit.backends.numba.source import PollingWriter
from tekit.errors import RunError
from tekit.ir.dtypes import numpy_type
from tekit.ir.expr import Var
from tekit.ir.stmt import Program
from tekit.runtime.arguments import Arguments
from tekit.runtime.function import Function
from tekit.runtime.target import Target


class NumbaFunction(Function):
    """A function whose `get_source()` is the text that numba compiled."""

    def __init__(self, program: Program, target: Target) -> None:
        runs_on_a_cpu(program)
        super().__init__(program, target)
        writer = PollingWriter(program)
        self.source = writer.module()
        self.checks = writer.checks
        self.is_parallel = bool(writer.tasks)
        self._entry = partial(compile_entry, self.source, writer.entry, argument_types(program))
        self._entry(not self._wants_threads())

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {"python": lambda: self.source}

    def run(self, call: Arguments) -> None:
        self.measure(call, 1)

    def measure(self, call: Arguments, number: int) -> float:
        # Some of numba's pools end the process if two launches overlap, so the second call runs alone.
        claim_pool, release_pool = threads.pool_lock()
        if self._wants_threads() and claim_pool():
            try:
                return self._repeat(call, number, one_thread=False)
            finally:
                release_pool()
        return self._repeat(call, number, one_thread=True)

    def _wants_threads(self) -> bool:
        if not self.is_parallel:
            return False
        threads.launcher()  # starts the pool that "cpu" uses too, before numba can start it in its own way
        return threads.get_num_threads() > 1  # never in a forked child, which GNU OpenMP would end

    def _repeat(self, call: Arguments, number: int, one_thread: bool) -> float:
        """Run `number` times, and return the seconds taken."""
        entry = self._entry(one_thread)
        status = np.zeros(1 + len(self.checks), np.int64)
        args = [
            numpy_type(param.type).type(call.sizes[param]) if isinstance(param, Var) else call.arrays[param]
            for param in self.program.params
        ]

        def timed() -> float:
            start = time.perf_counter()
            for _ in range(number):
                entry(*args, status)
                if status[0]:
                    break
            return time.perf_counter() - start

        def cancel() -> None:
            status[0] = cancellation.CANCELLED

        seconds = cancellation.run(timed if one_thread else partial(_on_our_threads, timed), cancel)
        if (failed := status.item(0)) == cancellation.CANCELLED:
            raise KeyboardInterrupt
        if failed:
            fault, type = self.checks[failed - 1]
            raise RunError(*fault.explain(status[failed].astype(numpy_type(type))))
        return seconds


def _on_our_threads(work: Callable[[], float]) -> float:
    """numba keeps a count of threads for each calling thread. The person's own numba code gets its count back."""
    theirs = numba.get_num_threads()
    try:
        numba.set_num_threads(threads.get_num_threads())
        return work()
    finally:
        numba.set_num_threads(theirs)
