"""Hand the text to numba, in a thread of its own, so that an interrupt need neither wait for numba nor land in it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any

import numba
from numba.core.errors import NumbaError

from tekit.backends.python_source.vocabulary import refuse
from tekit.ir.dtypes import numpy_type
from tekit.ir.expr import Var
from tekit.ir.stmt import Program
from tekit.ir.visit import accessed
from tekit.runtime.interrupts import WAKE_SECONDS, delaying_forks, uninterrupted

Entry = Callable[..., None]
Types = tuple[numba.types.Type, ...]


def argument_types(program: Program) -> Types:
    """Of the entry: the program's parameters, and then the status."""
    written = accessed(program.body)[1]
    types: list[numba.types.Type] = []
    for param in program.params:
        if isinstance(param, Var):
            types.append(numba.from_dtype(numpy_type(param.type)))
        else:
            element = numba.from_dtype(numpy_type(param.dtype))
            rank = 1 if param.strides else len(param.shape)
            types.append(numba.types.Array(element, rank, "C", readonly=param not in written))
    return (*types, numba.types.Array(numba.types.int64, 1, "C"))


@lru_cache(maxsize=256)
def compile_entry(source: str, name: str, types: Types, one_thread: bool) -> Entry:
    """The function `name` of `source`, compiled. For `one_thread`, its prange is a range and needs no pool."""
    with delaying_forks():
        pool = ThreadPoolExecutor(1, "tekit-numba")
        future: Future[Entry] | None = None
        try:
            with uninterrupted():
                future = pool.submit(_compile, source, name, types, one_thread)
            while not wait([future], WAKE_SECONDS).done:
                pass
            return future.result()
        except (NumbaError, RecursionError) as error:
            refuse(f"numba raised {type(error).__name__}: {error}")
        finally:
            pool.shutdown(wait=False)
            if future and not future.done():
                threading.Thread(target=_delay_forks_until, args=[future]).start()


def _delay_forks_until(future: Future[Entry]) -> None:
    """An interrupted build leaves numba to finish, and it holds its locks until then."""
    with delaying_forks():
        wait([future])


def _compile(source: str, name: str, types: Types, one_thread: bool) -> Entry:
    module: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, "<numba source>", "exec"), module)
    entry = module[name]
    if one_thread:
        entry = numba.njit(error_model="numpy", nogil=True)(entry.py_func)
    entry.compile(types)
    entry.disable_compile()  # a writeable input must not get a version of its own
    compiled: Entry = entry
    return compiled
