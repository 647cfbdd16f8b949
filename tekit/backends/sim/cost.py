"""From a kernel's counts to an estimate of its time on a card. The counts may come from a trace or from anywhere.

1. Each part of the GPU needs some time for its share of the work. The busiest counts in full, and the rest in part.
2. A block that waits for memory leaves its unit to the others there. The unit idles only when all of them wait.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from tekit.backends.sim.cards import Card
from tekit.errors import LimitError
from tekit.ir.builtins import WARP

# All the cards share these. Only the first was fitted, to the ladder of matmuls in docs/simulator.md.
UNHIDDEN = 0.5  # of the time of each part but the busiest
LINE_BYTES = 128  # the L1 cache serves a warp one line in a cycle, as shared memory does one pass
SECTOR_BYTES = 32  # the least that moves between the caches; a unit gets one from L2 in a cycle
TEXELS = 8  # different ones that a unit serves in a cycle
SPECIAL_LANES = 16  # of a unit, for division, `exp` and their like
L2_CYCLES, MEMORY_CYCLES, BARRIER_CYCLES = 200, 500, 30  # latencies
LOADS_IN_FLIGHT = 8  # that a thread starts before it has to wait for the first
BUSY_WARPS = 8  # with fewer, a unit idles while each instruction waits for the one before
LAUNCH_SECONDS = 5e-6
OWN_REGISTER_BYTES = 32 * 4  # that a thread needs for addresses and counters
MOST_REGISTER_BYTES = 255 * 4  # of a thread
_LONGEST_SIDES = {"threadIdx.z": 64, "blockIdx.x": 2**31 - 1, "blockIdx.y": 65_535, "blockIdx.z": 65_535}


@dataclass(frozen=True, slots=True)
class Launch:
    """What a kernel asks of the GPU."""

    name: str
    extents: Mapping[str, int]  # by tag, such as "threadIdx.x"
    shared_bytes: int = 0  # of a block
    local_bytes: int = 0  # of a thread

    @property
    def blocks(self) -> int:
        return math.prod(extent for tag, extent in self.extents.items() if tag.startswith("block"))

    @property
    def threads(self) -> int:
        """Of a block."""
        return math.prod(extent for tag, extent in self.extents.items() if tag.startswith("thread"))

    @property
    def warps(self) -> int:
        return max(-(-self.threads // WARP), 1)


@dataclass(frozen=True, slots=True)
class Work:
    """What all the blocks of one launch do together."""

    instructions: Mapping[str, float] = field(default_factory=dict)  # of warps: "special", or by type as in `Card`
    tensor_operations: float = 0
    shared_passes: float = 0  # a shuffle takes one too
    lines: float = 0  # that requests to global memory touch
    local_passes: float = 0  # that local memory would take if none of it were in registers
    texels: float = 0  # different ones in each request
    l2_bytes: float = 0  # what misses L1, and all that is stored
    memory_bytes: float = 0  # what misses L2
    atomics_in_line: float = 0  # that one address of global memory takes, a cycle each
    # Each block counts once in these, since its warps wait side by side:
    waits: float = 0  # for loads that miss L1
    prefetches: float = 0  # waits before which the block has other work to do, as with a double buffer
    barriers: float = 0


def misfit(card: Card, launch: Launch) -> LimitError | None:
    """Why the card could not launch this, if it could not."""
    needs = [
        (launch.threads, card.block_threads, "threads in a block", "Split by smaller factors."),
        (launch.shared_bytes, card.block_shared_bytes, "bytes of shared memory in a block", "Use smaller tiles."),
    ]
    for tag, most in _LONGEST_SIDES.items():
        needs.append((launch.extents.get(tag, 1), most, f"steps along {tag}", "Bind that loop along x, or split it."))
    for need, most, what, remedy in needs:
        if need > most:
            cause = f"the kernel `{launch.name}` needs {need:,} {what}, and the {card.name} allows {most:,}."
            return LimitError(cause, remedy)
    return None


def _register_bytes(card: Card, launch: Launch) -> int:
    """Of a thread. What it needs beyond these spills to memory."""
    most = min(MOST_REGISTER_BYTES, card.register_bytes // (launch.warps * WARP))
    return min(launch.local_bytes + OWN_REGISTER_BYTES, most)


def resident_blocks(card: Card, launch: Launch) -> tuple[int, str]:
    """How many blocks share a unit at a time, and what keeps them from being more."""
    limits = {
        "warps": card.warps // launch.warps,
        "blocks": card.blocks,
        "registers": card.register_bytes // max(launch.warps * WARP * _register_bytes(card, launch), 1),
        "shared memory": card.shared_bytes // max(launch.shared_bytes, 1),
        "the grid": -(-launch.blocks // card.units),
    }
    tightest = min(limits, key=limits.__getitem__)
    return max(limits[tightest], 1), tightest


def occupancy(card: Card, launch: Launch) -> float:
    """The warps on a unit, as a share of the most that it can hold."""
    return resident_blocks(card, launch)[0] * launch.warps / card.warps


def seconds(card: Card, launch: Launch, work: Work) -> dict[str, float]:
    """The time of one launch, by what it goes to. Starting it takes `LAUNCH_SECONDS` more."""
    if not launch.blocks:
        return {}
    parts = _parts(card, launch, work)
    busiest = max(parts, key=lambda part: sum(part.values()))
    causes = {cause: time * (1 if part is busiest else UNHIDDEN) for part in parts for cause, time in part.items()}
    busy = sum(causes.values())
    return causes | {"waiting": _idle_seconds(card, launch, work, busy) if busy else 0.0}


def _parts(card: Card, launch: Launch, work: Work) -> list[dict[str, float]]:
    """The seconds that each part of the GPU would need by itself. Shared memory, L1 and textures are one part."""
    hertz = card.gigahertz * 1e9
    share = -(-launch.blocks // card.units) / launch.blocks  # of the work, which the fullest unit gets
    cycle = share / hertz
    operation = share * card.units / 1e12  # at a rate of 1 TFLOP/s
    arithmetic = 0.0
    for kind, count in work.instructions.items():
        if kind == "special":
            arithmetic += count * WARP / SPECIAL_LANES * cycle
        else:  # a peak counts each multiply-add as two
            arithmetic += count * WARP * 2 * operation / getattr(card, kind)
    in_registers = max(_register_bytes(card, launch) - OWN_REGISTER_BYTES, 0)
    spilled = 1 - in_registers / launch.local_bytes if launch.local_bytes else 0
    return [
        {"arithmetic": arithmetic},
        {"tensor cores": work.tensor_operations * operation / card.tensor},
        {
            "shared memory": work.shared_passes * cycle,
            "global requests": work.lines * cycle,
            "spills": work.local_passes * spilled * cycle,
            "textures": work.texels / TEXELS * cycle,
        },
        {"L2 cache": work.l2_bytes / SECTOR_BYTES * cycle},
        {"main memory": work.memory_bytes / (card.gigabytes * 1e9)},
        {"atomics": work.atomics_in_line / hertz},
    ]


def _idle_seconds(card: Card, launch: Launch, work: Work, busy: float) -> float:
    """The latency that a unit's other warps and blocks fail to hide."""
    hertz, resident = card.gigahertz * 1e9, resident_blocks(card, launch)[0]
    stretched = busy * max(BUSY_WARPS / (resident * launch.warps), 1)
    missing = min(work.memory_bytes / work.l2_bytes, 1) if work.l2_bytes else 0
    latency = L2_CYCLES + missing * (MEMORY_CYCLES - L2_CYCLES)
    # In cycles, for one block:
    working = stretched * hertz / -(-launch.blocks // card.units)
    waiting = (work.waits * latency + work.barriers * BARRIER_CYCLES) / launch.blocks
    waiting += max(work.prefetches * latency / launch.blocks - working, 0)
    # Barriers make a block's warps wait as one. Without them, each warp goes its own way.
    independent = 1 if work.barriers else launch.warps
    return stretched / _utilization(resident * independent, waiting / (working / independent)) - busy


def _utilization(tasks: int, wait: float) -> float:
    """The share of the time that a unit is busy, if each task waits `wait` times as long as it works.

    This is the machine repair model of queueing theory, by Erlang's recurrence.
    """
    idle = 1.0
    for count in range(1, tasks):
        idle = wait * idle / (count + wait * idle)
    return tasks / (tasks + wait * idle)
