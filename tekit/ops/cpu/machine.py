"""What the rules ask of the processor."""

from __future__ import annotations

from tekit.auto.model.processor import LINE, Processor
from tekit.ir.dtypes import size_of

# Below this many vector multiply-adds, waking the other threads costs more than it saves.
WORTH_SHARING = 50_000
# Streaming a vector through the caches takes as long as this many multiply-adds.
STREAMING = 4


def lanes(dtype: str) -> int:
    return Processor.host().lanes(dtype)


def line(dtype: str) -> int:
    """How many values of `dtype` fill a line of the cache."""
    return LINE // size_of(dtype)


def registers() -> int:
    return Processor.host().registers


def cache_size(level: int) -> int:
    return Processor.host().caches[level - 1].size


def threads(operations: float) -> int:
    """How many threads should share the work of this many vector multiply-adds."""
    return Processor.host().threads if operations >= WORTH_SHARING else 1
