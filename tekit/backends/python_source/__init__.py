"""A program as the text of a numba function, to read, paste and run. The "numba" target builds on it.

for i.outer in range(4):              for i_outer in range(4):
    B[i.outer] = A[i.outer] * 2.0         B[i_outer] = A[i_outer] * np.float32(2.0)
"""

from tekit.backends.python_source.statements import ModuleWriter
from tekit.ir.stmt import Program


def njit_source(program: Program) -> str:
    """A module that needs only numba, and defines `program` as an `@njit` function of NumPy arrays and scalars."""
    return ModuleWriter(program).module()
