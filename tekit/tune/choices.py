"""What each policy of `define_split`, `define_reorder` and `define_annotate` offers, in autotvm's order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from tekit.errors import LimitError, ScheduleError

MOST_LISTED = 1_000_000


class Numbered(Sequence[list[int]]):
    """A list of choices that is never written out: it works out a choice from its number, and back."""

    def item(self, number: int) -> list[int]:
        raise NotImplementedError

    def nearest(self, value: Sequence[int], keep: int | None) -> int:
        """The number of `value` or of a choice like it, which has the same entry at `keep` if any has."""
        raise NotImplementedError

    def part_choices(self, part: int) -> list[int]:
        """What one entry of a choice may be."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        found = range(len(self))[key]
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


class Splits(Numbered):
    """Each `[-1, ..., inner]` whose product fits in `extent`, or divides it. The innermost changes slowest."""

    def __init__(self, extent: int, parts: int, policy: str, max_factor: int, no_tail: bool) -> None:
        self.extent, self.parts, self.no_tail = extent, parts, no_tail
        exact, powers = divisors(extent), [1 << bit for bit in range(extent.bit_length())]
        # For "verbose", autotvm lists the factors in a set's order. The same order gives each point the same number.
        offered: Iterable[int] = (
            set(exact) | set(powers) if policy == "verbose" else powers if policy == "power2" else exact
        )
        self.factors = [factor for factor in offered if factor <= max_factor]
        self.counted: dict[tuple[int, int], int] = {}

    def _fitting(self, left: int) -> list[int]:
        return [factor for factor in self.factors if factor <= left and not (self.no_tail and left % factor)]

    def _ways(self, left: int, levels: int) -> int:
        """In how many ways `levels` more extents fit in what is left."""
        if levels and (left, levels) not in self.counted:
            self.counted[left, levels] = sum(self._ways(left // factor, levels - 1) for factor in self._fitting(left))
        return self.counted[left, levels] if levels else 1

    def __len__(self) -> int:
        return self._ways(self.extent, self.parts - 1)

    def item(self, number: int) -> list[int]:
        left, size = self.extent, [-1] * self.parts
        for level in range(self.parts - 1, 0, -1):
            for factor in self._fitting(left):
                below = self._ways(left // factor, level - 1)
                if number < below:
                    break
                number -= below
            size[level], left = factor, left // factor
        return size

    def nearest(self, value: Sequence[int], keep: int | None) -> int:
        inside_out = range(self.parts - 1, 0, -1)
        left, size = self.extent, list(value)
        for level in sorted(inside_out, key=lambda level: level != keep):
            size[level] = min(self._fitting(left), key=lambda factor: abs(math.log(factor / max(value[level], 1))))
            left //= size[level]
        left, number = self.extent, 0
        for level in inside_out:
            fitting = self._fitting(left)
            number += sum(self._ways(left // factor, level - 1) for factor in fitting[: fitting.index(size[level])])
            left //= size[level]
        return number

    def part_choices(self, part: int) -> list[int]:
        return sorted(self._fitting(self.extent)) if part else [-1]


def largest_split(extent: int, limits: Sequence[int]) -> list[int]:
    """From the inside out, the largest divisor of what is left that is within each limit (-1 for none)."""
    size: list[int] = []
    for limit in reversed(limits):
        size.insert(0, max(factor for factor in divisors(extent) if limit == -1 or factor <= limit))
        extent //= size[0]
    return size


class Permutations(Numbered):
    """The orders of `count` loops in which only those from `begin` to before `end` move."""

    def __init__(self, count: int, begin: int, end: int) -> None:
        self.loops, self.moving = count, range(begin, end)

    def __len__(self) -> int:
        return math.factorial(len(self.moving))

    def item(self, number: int) -> list[int]:
        left, moved = list(self.moving), []
        while left:
            position, number = divmod(number, math.factorial(len(left) - 1))
            moved.append(left.pop(position))
        return [*range(self.moving.start), *moved, *range(self.moving.stop, self.loops)]

    def nearest(self, value: Sequence[int], keep: int | None) -> int:
        order = [loop for loop in dict.fromkeys([*value, *self.moving]) if loop in self.moving]
        if keep is not None and keep in self.moving and value[keep] in self.moving:
            order.remove(value[keep])
            order.insert(keep - self.moving.start, value[keep])
        left, number = list(self.moving), 0
        for loop in order:
            number = number * len(left) + left.index(loop)
            left.remove(loop)
        return number

    def part_choices(self, part: int) -> list[int]:
        return list(self.moving) if part in self.moving else [part]


def interleaved(spatial: list[list[int]], reduce: list[list[int]], for_gpu: bool) -> list[int]:
    """The outer parts of the spatial axes, then their innermost parts among (or, for a GPU, after) the reductions."""

    def merged(chains: Iterable[list[int]]) -> list[int]:
        left = [list(chain) for chain in chains]
        return [max(left, key=len).pop(0) for _ in range(sum(map(len, left)))]

    outer, inner = merged(chain[:-1] for chain in spatial), [chain[-1:] for chain in spatial]
    return outer + (merged(reduce) + merged(inner) if for_gpu else merged(inner + reduce))


@lru_cache(maxsize=16)
def markings(count: int, policy: str, anchors: int) -> Sequence[Sequence[int | str]]:
    """The ways to annotate `count` loops. At most one is vectorized."""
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
    kinds = ["none" if word == "try" else word for word in policy.split("_")]
    if not {*kinds} <= {"none", "unroll", "vec"}:
        raise ScheduleError(
            f"define_annotate has no policy {policy!r}.",
            "Use try_unroll, try_vec, try_unroll_vec, unroll, vec, none, bind_gpu, bind_gpu_virtual or locate_cache.",
        )
    ways: list[list[str]] = [[]]
    for _ in range(count):
        listable(len(ways) * len(kinds), policy)
        ways = [[*way, kind] for way in ways for kind in kinds if kind != "vec" or "vec" not in way]
    return ways
