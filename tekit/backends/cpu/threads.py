"""How many threads a `parallel` loop uses, and the launcher that hands it to them."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import sys
from collections.abc import Callable
from functools import cache

from tekit.errors import ArgumentError
from tekit.runtime import internals
from tekit.runtime.browser import IN_BROWSER, MODEL_THREADS
from tekit.runtime.interrupts import delaying_forks, uninterrupted

_SPINS = 2000  # some tens of microseconds
_chosen = 0
_forked = False

# Only one launch may use the pool at a time, from this target or from "numba". It holds this flag meanwhile.
_busy = ctypes.c_int32()
_BUSY_ADDRESS = f"ptr inttoptr (i64 {ctypes.addressof(_busy)} to ptr)"
_POOL_LOCK = f"""
define zeroext i1 @claim_pool() {{
  %was = atomicrmw xchg {_BUSY_ADDRESS}, i32 1 acquire
  %free = icmp eq i32 %was, 0
  ret i1 %free
}}

define void @release_pool() {{
  store atomic i32 0, {_BUSY_ADDRESS} release, align 4
  ret void
}}
"""


def _pool_size() -> int:
    """The size of numba's pool, by its own rule, without the time that importing it takes."""
    if IN_BROWSER:
        return MODEL_THREADS
    if "numba" in sys.modules:
        return int(sys.modules["numba"].config.NUMBA_NUM_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("NUMBA_NUM_THREADS") or cores)


def _cpu_limit() -> int:
    """The cores that a JupyterHub allows this user, if it says."""
    return math.ceil(float(os.environ.get("CPU_LIMIT") or 0)) or sys.maxsize


def set_num_threads(count: int) -> None:
    """Run `parallel` loops on at most this many threads from now on, in functions already built too.

    numba's pool has one thread for each core, unless the environment variable NUMBA_NUM_THREADS says otherwise.
    """
    global _chosen
    if not hasattr(count, "__index__") or operator.index(count) < 1:
        raise ArgumentError(f"the number of threads must be a whole number, and at least 1, not {count!r}.")
    _chosen = operator.index(count)
    get_num_threads.cache_clear()


@cache
def get_num_threads() -> int:
    """How many threads run a `parallel` loop: at first one for each core, or for each that a JupyterHub allows."""
    if _forked:
        return 1
    return min(_chosen or _cpu_limit(), _pool_size())


@cache
def launcher() -> int:
    """Start numba's pool, and return the address of `launch` in launcher.ll."""
    from tekit.backends.cpu import jit

    with delaying_forks(), uninterrupted():
        import numba

        # GNU OpenMP's threads spin for milliseconds as they wait. When another program holds a core, they spin on
        # the very core that they are waiting for, and a short call takes fifty times as long. It reads this once.
        is_unset = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
        if is_unset:
            os.environ["GOMP_SPINCOUNT"] = str(_SPINS)
        internals.prefer_openmp()
        numba.get_num_threads()  # starts the pool
        if is_unset:
            del os.environ["GOMP_SPINCOUNT"]
    get_num_threads.cache_clear()
    return jit.load_file("launch", "launcher.ll", internals.RUN_ON_POOL + _POOL_LOCK)


@cache
def pool_lock() -> tuple[Callable[[], bool], Callable[[], None]]:
    """The launcher's `claim_pool`, which says whether the pool was free, and its `release_pool`, for Python."""
    from tekit.backends.cpu import jit

    claim = ctypes.CFUNCTYPE(ctypes.c_bool)(jit.load("claim_pool", _POOL_LOCK))
    release = ctypes.CFUNCTYPE(None)(jit.load("release_pool", _POOL_LOCK))
    return claim, release


def _pool_has_started() -> bool:
    try:
        sys.modules["numba"].threading_layer()
    except (KeyError, AttributeError, ValueError):  # numba is not imported, is half imported, or has no pool yet
        return False
    return True


def _after_fork() -> None:
    """A child has none of its parent's threads, and GNU OpenMP ends it if it asks for them."""
    global _forked
    _forked = _pool_has_started()
    get_num_threads.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
