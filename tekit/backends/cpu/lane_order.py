"""Leave a vector's lanes out of order for as long as nothing minds.

AVX2 shuffles cheaply only within each half of a register. So it takes every other element of two vectors in one
step, but with the middle quarters swapped, and swapping them back costs twice that. Arithmetic works on lanes in
any order, so `A[2 * i] + A[2 * i + 1]` can swap once, after the sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tekit.backends.cpu.ssa import BITS, Builder, Value


def _swap(lanes: int) -> list[int]:
    return [quarter * lanes // 4 + lane for quarter in (0, 2, 1, 3) for lane in range(lanes // 4)]


def _restored(code: Builder, swapped: Value) -> Value:
    """LLVM drops this shuffle if only `lanewise` ever takes its result."""
    value = code.shuffle(swapped, swapped, _swap(swapped.lanes))
    code.swapped[value] = swapped
    return value


def pick(code: Builder, a: Value, b: Value, picks: Sequence[int]) -> Value:
    """Half the lanes of `a`, and then half those of `b`, counted as for `Builder.shuffle`."""
    if code.machine.vector_bytes != 32 or a.lanes * BITS[a.kind] != 256:
        return code.shuffle(a, b, picks)
    return _restored(code, code.shuffle(a, b, [picks[lane] for lane in _swap(a.lanes)]))


def lanewise(code: Builder, operate: Callable[[Sequence[Value]], Value], operands: Sequence[Value]) -> Value:
    """`operate(operands)`, on swapped lanes if that takes no further shuffle."""
    has_swapped = code.swapped and any(each in code.swapped for each in operands)
    if has_swapped and all(each in code.swapped or _is_uniform(code, each) for each in operands):
        return _restored(code, operate([code.swapped.get(each, each) for each in operands]))
    return operate(operands)


def _is_uniform(code: Builder, value: Value) -> bool:
    return value.lanes == 1 or value in code.splats or value.name.startswith("splat")
