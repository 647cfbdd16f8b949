"""What the cost model knows of a processor.

Vectors, registers and threads are the host's. Caches and timings are those of a typical core of recent years, so an
estimate ranks schedules better than it tells the time.
"""

from __future__ import annotations

from dataclasses import dataclass

from tekit.auto.model.costs import Limit
from tekit.backends import cpu
from tekit.ir.dtypes import size_of

LINE = 64  # bytes in a line of the cache
PAGE = 4096  # addresses this far apart compete for one set of a cache

# Cycles for which one vector instruction occupies the arithmetic units. Any other takes `SIMPLE`.
SIMPLE = 0.33
THROUGHPUT = {"mul": 0.5, "fma": 0.5, "div": 3.0, "sqrt": 5.0, "exp": 12.0, "exp2": 12.0, "tanh": 18.0, "erf": 18.0}
THROUGHPUT |= dict.fromkeys(["log", "log2", "log10", "sin", "cos"], 14.0)
FLOAT_EXTREME = 0.8  # a minimum or maximum that passes NaN on is three instructions
LIBRARY_CALL = 30.0  # for each lane
LATENCY = 4.0  # cycles until the result of a float's addition or multiply-add can be used
LOAD, STORE, SHUFFLE = 0.5, 1.0, 0.5
ISSUE = 0.2  # cycles to decode and start any instruction
INDEX_DIVISION = 1.5
LOOP_START = 6.0
REORDER_WINDOW = 128  # instructions among which the core finds independent work


@dataclass(frozen=True, slots=True)
class Cache:
    """One level. A miss is served by `source`, in `streamed` cycles a line, or `jump` more if no prefetcher saw it."""

    name: str
    size: int
    source: Limit
    streamed: float
    jump: float
    is_shared: bool = False


@dataclass(frozen=True, slots=True)
class Processor:
    """The cores that a program may use."""

    vector_bytes: int
    registers: int
    threads: int
    features: frozenset[str] = frozenset()  # in LLVM's names
    hertz: float = 3.1e9
    fork: float = 9000  # cycles to wake the threads and wait for the last
    caches: tuple[Cache, ...] = (
        Cache("L1", 32 << 10, "L2 traffic", 2.0, 1.5),
        Cache("L2", 512 << 10, "L3 traffic", 2.0, 8.0),
        Cache("L3", 32 << 20, "memory traffic", 7.0, 25.0, is_shared=True),
    )

    @staticmethod
    def host() -> Processor:
        """This machine, with the threads that `tekit.set_num_threads` allows."""
        machine = cpu.host()
        return Processor(machine.vector_bytes, machine.vector_registers, cpu.get_num_threads(), machine.features)

    def lanes(self, dtype: str) -> int:
        """How many values of `dtype` fill a vector register. float16 is computed as float32."""
        return self.vector_bytes // size_of("float32" if dtype == "float16" else dtype)
