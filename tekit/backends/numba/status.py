"""What the generated code imports, to end a call early on every thread.

A call's status is an array. Its first word is 0 while all is well, negative once the call is cancelled, and else the
number of a check that failed. The word with that number holds the value that failed it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray


def _atomic_load(typing: object, address: types.Type) -> object:
    def generate(context: Any, builder: Any, signature: object, operands: Any) -> object:  # llvmlite has no types
        word = context.get_value_type(types.int64)
        return builder.load_atomic(builder.inttoptr(operands[0], word.as_pointer()), "monotonic", 8, typ=word)

    return types.int64(address), generate


_load: Any = intrinsic(_atomic_load)


@njit
def stopped(status: NDArray[np.int64]) -> bool:
    """Whether the call should end. LLVM would hoist a plain `status[0]` out of the loop that polls it."""
    return bool(_load(status.ctypes.data))


@njit
def fail(status: NDArray[np.int64], check: int, value: int) -> None:
    """Report a failed check. Each has its own word for the value, so two threads cannot mix theirs up."""
    status[check] = value
    status[0] = check
