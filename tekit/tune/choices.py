"""What each policy of `define_split`, `define_reorder` and `define_annotate` offers, in autotvm's order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from tekit.errors import LimitError, ScheduleError

MOST_LISTED = 1_000_000


@dataclass(frozen=True, slots=True)
class Numbered(Sequence[Any]):
    """A list that works out an item when asked for it."""

    length: int
    item: Callable[[int], Any]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, key: Any) -> Any:
        found = range(self.length)[key]
        return [self.item(number) for number in found] if isinstance(found, range) else self.item(found)


def listable(count: int, what: str) -> range:
    """The numbers below `count`, unless there are too many to go through."""
    if count > MOST_LISTED:
        raise LimitError(
            f"{what} would have to list {count:,} choices, and tekit's limit is {MOST_LISTED:,}.",
            "Offer fewer: lower max_factor, or name the candidates.",
        )
    return range(count)


@lru_cache(maxsize=1024)
def divisors(number: int) -> tuple[int, ...]:
    """In rising order."""
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return tuple(sorted({*small, *[number // each for each in small]}))


def splits(extent: int, parts: int, policy: str, max_factor: int, no_tail: bool) -> Sequence[list[int]]:
    """Each `[-1, ..., inner]` whose product fits in `extent`, or divides it. The innermost changes slowest."""
    powers = [1 << bit for bit in range(extent.bit_length())]
    # autotvm leaves "verbose" in a set's order, and a point's number depends on that.
    offered = {"factors": divisors(extent), "power2": powers, "verbose": set(divisors(extent)) | set(powers)}[policy]
    factors = [factor for factor in offered if factor <= max_factor]

    def fitting(left: int) -> Iterator[int]:
        return (factor for factor in factors if factor <= left and not (no_tail and left % factor))

    @cache
    def ways(left: int, levels: int) -> int:
        return sum(ways(left // factor, levels - 1) for factor in fitting(left)) if levels else 1

    def item(number: int) -> list[int]:
        left, size = extent, [-1] * parts
        for level in range(parts - 1, 0, -1):
            for factor in fitting(left):
                below = ways(left // factor, level - 1)
                if number < below:
                    break
                number -= below
            size[level], left = factor, left // factor
        return size

    return Numbered(ways(extent, parts - 1), item)


def largest_split(extent: int, limits: Sequence[int]) -> list[int]:
    """From the inside out, the largest divisor of what is left that is within each limit (-1 for none)."""
    size: list[int] = []
    for limit in reversed(limits):
        size.insert(0, max(factor for factor in divisors(extent) if limit == -1 or factor <= limit))
        extent //= size[0]
    return size


def permutations(count: int, begin: int, end: int) -> Sequence[list[int]]:
    """The orders of `count` loops in which only those from `begin` to before `end` move."""

    def item(number: int) -> list[int]:
        left, moved = list(range(begin, end)), []
        while left:
            position, number = divmod(number, math.factorial(len(left) - 1))
            moved.append(left.pop(position))
        return [*range(begin), *moved, *range(end, count)]

    return Numbered(math.factorial(end - begin), item)


def interleaved(spatial: list[list[int]], reduce: list[list[int]], for_gpu: bool) -> list[int]:
    """The outer parts of the spatial axes, then their innermost parts among (or, for a GPU, after) the reductions."""

    def merged(chains: Iterable[list[int]]) -> list[int]:
        left = [list(chain) for chain in chains]
        return [max(left, key=len).pop(0) for _ in range(sum(map(len, left)))]

    outer, inner = merged(chain[:-1] for chain in spatial), [chain[-1:] for chain in spatial]
    return outer + (merged(reduce) + merged(inner) if for_gpu else merged(inner + reduce))


def annotations(count: int, policy: str, anchors: int) -> Sequence[list[Any]]:
    """The ways to mark `count` loops. At most one is vectorized."""
    if policy == "locate_cache":
        listable(math.comb(count, anchors), "locate_cache")
        return [list(each) for each in itertools.combinations(range(count), anchors)]
    if policy in ("bind_gpu", "bind_gpu_virtual"):
        levels = ["blockIdx", "vthread", "threadIdx"] if policy == "bind_gpu_virtual" else ["blockIdx", "threadIdx"]
        sides = "zyx"[3 - min(count // len(levels), 3) :]
        if not sides:
            raise ScheduleError(f"{policy} needs at least {len(levels)} loops, and was given {count}.")
        threads = [level if level == "vthread" else f"{level}.{side}" for level in levels for side in sides]
        return [["fuse"] * (count - len(threads)) + threads]
    marks = ["none" if word == "try" else word for word in policy.split("_")]
    if not {*marks} <= {"none", "unroll", "vec"}:
        raise ScheduleError(
            f"define_annotate has no policy {policy!r}.",
            "Use try_unroll, try_vec, try_unroll_vec, unroll, vec, none, bind_gpu, bind_gpu_virtual or locate_cache.",
        )
    listable(len(marks) ** count, policy)
    return [list(each) for each in itertools.product(marks, repeat=count) if each.count("vec") <= 1]
