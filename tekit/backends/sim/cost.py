"""Turn the counts into one estimate of GPU time. It ranks schedules; it does not predict any real device.

A launch's work is summed in cycles, shared among the units block by block, and stretched if too few warps are
resident to hide each other's waits.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tekit.backends import texture
from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.models import firsts, pairs
from tekit.backends.sim.survey import Survey

UNITS, HERTZ, LAUNCH_SECONDS = 16, 1e9, 5e-6
# Cycles of one unit for each:
OPERATION = 0.5  # arithmetic instruction of a warp
SHARED_PASS = 1.0
TRANSACTION = 2.0
TEXEL = 0.125  # that a warp asks for, wherever it lies
MISSED_BYTE = 1 / 16
BARRIER = 4.0  # for each warp that waits
# What one unit holds:
MOST_BLOCKS, MOST_WARPS, SHARED_BYTES, REGISTER_BYTES = 16, 64, 48 * 1024, 256 * 1024
THREAD_BYTES = 1024  # of registers; a thread with more local memory than this keeps it in global memory
BUSY_WARPS = 8  # with fewer, the unit stands idle part of the time


def _cycles(accesses: Accesses, survey: Survey) -> dict[str, Any]:
    """For each kind of work, the cycles that each access adds."""
    a, model = accesses, accesses.model
    texels = np.zeros(len(a), bool)
    texels[a.fetch] = firsts(pairs(a.request[a.fetch], a.offset[a.fetch] // texture.LANES))
    tile_bytes = model.texture_tile**2 * texture.LANES * a.bytes.astype(np.int64)
    # A vector of four is one request, but four instructions of arithmetic, in each thread alike.
    leads = a.thread == a.thread[a.opens_request][a.request]
    spills = np.array([*[survey.inside[kernel].bytes > THREAD_BYTES for kernel, _, _ in a.launches], True])
    spilled = leads & spills[a.launch] & ~(a.is_global | a.is_shared | a.is_texture)
    return {
        "arithmetic": a.operations * leads * OPERATION,
        "shared memory": a.bank_passes[0] * SHARED_PASS,
        "global memory": (a.transaction | spilled) * TRANSACTION,
        "textures": texels * TEXEL,
        "cache misses": (a.cache_miss * model.line_bytes + a.texture_miss * tile_bytes) * MISSED_BYTE,
    }


def estimate(accesses: Accesses, survey: Survey) -> dict[str, float]:
    """Seconds, by what they go to. What stands outside any kernel runs as one thread."""
    stretches, waits = [float(BUSY_WARPS)], 0.0
    for number, (kernel, grid, _) in enumerate(accesses.launches):
        blocks, threads = math.prod(grid.blocks.values()), math.prod(grid.threads.values())
        inside, warps = survey.inside[kernel], -(-threads // accesses.model.warp)
        turns = -(-blocks // UNITS)
        shared, private = sum(map(survey.bytes_of, inside.shared)), threads * min(inside.bytes, THREAD_BYTES)
        room = min(MOST_BLOCKS, MOST_WARPS // warps, SHARED_BYTES // max(shared, 1), REGISTER_BYTES // max(private, 1))
        resident = warps * max(min(turns, room), 1)
        stretches.append(turns / blocks * max(BUSY_WARPS / resident, 1))
        waits += accesses.barriers[number] * warps * BARRIER * stretches[-1]
    scale = accesses.weight * np.array(stretches)[accesses.launch + 1]
    parts = {name: float((cycles * scale).sum()) / HERTZ for name, cycles in _cycles(accesses, survey).items()}
    launches = sum(weight for _, _, weight in accesses.launches)
    return parts | {"barriers": waits / HERTZ, "launches": float(launches) * LAUNCH_SECONDS}
