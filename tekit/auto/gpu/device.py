"""The GPU that a schedule is made for: the limits that it must keep, and the card whose estimate ranks it."""

from __future__ import annotations

from dataclasses import dataclass

from tekit.auto.sizing import ceil_div, even_part
from tekit.backends.sim.cards import CARDS, Card
from tekit.ir.builtins import WARP
from tekit.runtime.target import Target

THREADS = 256  # in a block: enough to hide waits for memory
MOST_SHARED_BYTES = 32 << 10  # the least that OpenCL promises
SHARED_BYTES = MOST_SHARED_BYTES // 2  # for a block's tiles, so that two blocks fit at once
LANES = 4  # of the widest load
_USUAL_CARD = "T4"  # it is of middling size, so what fills it leaves little of a larger one idle


@dataclass(frozen=True, slots=True)
class Device:
    card: Card
    threads: int  # the largest block to choose

    @staticmethod
    def of(target: Target | str | None = None) -> Device:
        """For a target, or the current one. Its `model` may name a card."""
        target = Target.of(target)
        return Device(CARDS.get(target.model, CARDS[_USUAL_CARD]), max(min(THREADS, target.max_num_threads), 1))

    def threads_for(self, count: int) -> int:
        """A block's size for `count` independent pieces of work: whole warps, unless the pieces are fewer."""
        return min(count if count < WARP else ceil_div(even_part(count, THREADS), WARP) * WARP, self.threads)


def power_of_two(count: float) -> int:
    """The largest that is not above `count`, or 1."""
    return 1 << max(int(count), 1).bit_length() - 1
