"""Arrays with a page that cannot be read on either side, so that a stray access ends the process."""

import ctypes
import mmap
import sys

import numpy as np


def _forbid(address):
    start, size = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(start, size, no_access, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(start, size, 0) == 0


def fenced(values, at_end):
    """A copy of `values` that ends where an unreadable page begins, or that begins where one ends."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    _forbid(memory.ctypes.data)
    _forbid(memory.ctypes.data + page + room)
    start = page + room - values.nbytes if at_end else page
    array = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array
