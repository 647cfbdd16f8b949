"""Turn the counts into one estimate of GPU time. It ranks schedules; it does not predict any real device.

A launch's work is summed in cycles, shared among the units block by block, and stretched if occupancy is too low:
if too few warps are resident to hide each other's latency.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.dependences import DependenceAnalysis
from tekit.backends.sim.models import firsts, pairs
from tekit.backends.sim.records import RecordedLaunch
from tekit.runtime import texture

UNITS = 16  # multiprocessors
HERTZ = 1e9
LAUNCH_SECONDS = 5e-6
# Cycles of one unit for each:
OPERATION = 0.5  # arithmetic instruction of a warp
SHARED_PASS = 1.0
TRANSACTION = 2.0
TEXEL = 0.125  # that a warp asks for, wherever it lies
MISSED_BYTE = 1 / 16
BARRIER = 4.0  # for each warp that waits
# What one unit holds:
MOST_BLOCKS = 16
MOST_WARPS = 64
SHARED_BYTES = 48 * 1024
REGISTER_BYTES = 256 * 1024
THREAD_BYTES = 1024  # of registers; a thread with more local memory than this keeps it in global memory
BUSY_WARPS = 8  # with fewer, the unit stands idle part of the time


def _cycles(accesses: Accesses, analysis: DependenceAnalysis) -> dict[str, NDArray[np.float64]]:
    """For each kind of work, the cycles that each access adds."""
    model, fetch = accesses.model, accesses.fetch
    is_new_texel = np.zeros(len(accesses), bool)
    is_new_texel[fetch] = firsts(pairs(accesses.request[fetch], accesses.offset[fetch] // texture.LANES))
    tile_bytes = model.texture_tile**2 * texture.LANES * accesses.bytes.astype(np.int64)
    missed_bytes = accesses.cache_miss * model.line_bytes + accesses.texture_miss * tile_bytes
    # A warp's threads share each instruction, so only the first thread of a request counts.
    first_threads = accesses.thread[accesses.opens_request]
    is_first_thread = accesses.thread == first_threads[accesses.request]
    # The host's launch is -1, the last entry, and all its local memory counts as spilled.
    spills = np.array([*[analysis.inside[each.kernel].bytes > THREAD_BYTES for each in accesses.launches], True])
    is_local = ~(accesses.is_global | accesses.is_shared | accesses.is_texture)
    is_spilled = is_first_thread & spills[accesses.launch] & is_local
    return {
        "arithmetic": accesses.operations * is_first_thread * OPERATION,
        "shared memory": accesses.bank_passes[0] * SHARED_PASS,
        "global memory": (accesses.transaction | is_spilled) * TRANSACTION,
        "textures": is_new_texel * TEXEL,
        "cache misses": missed_bytes * MISSED_BYTE,
    }


def _time_per_cycle(launch: RecordedLaunch, warps: int, analysis: DependenceAnalysis) -> float:
    """The cycles that pass for each cycle of a launch's work: fewer with many units, and more with low occupancy."""
    inside = analysis.inside[launch.kernel]
    shared_bytes = sum(map(analysis.bytes_of, inside.shared))
    register_bytes = launch.grid.thread_count * min(inside.bytes, THREAD_BYTES)
    blocks_that_fit = min(
        MOST_BLOCKS,
        MOST_WARPS // warps,
        SHARED_BYTES // max(shared_bytes, 1),
        REGISTER_BYTES // max(register_bytes, 1),
    )
    blocks_per_unit = -(-launch.grid.block_count // UNITS)
    resident_warps = warps * max(min(blocks_per_unit, blocks_that_fit), 1)
    return blocks_per_unit / launch.grid.block_count * max(BUSY_WARPS / resident_warps, 1)


def estimate(accesses: Accesses, analysis: DependenceAnalysis) -> dict[str, float]:
    """Seconds, by what they go to. What stands outside any kernel runs as one thread."""
    stretches = [float(BUSY_WARPS)]  # the host's, and then each launch's
    barrier_cycles = 0.0
    for number, launch in enumerate(accesses.launches):
        warps = -(-launch.grid.thread_count // accesses.model.warp)
        stretch = _time_per_cycle(launch, warps, analysis)
        stretches.append(stretch)
        barrier_cycles += accesses.barriers[number] * warps * BARRIER * stretch
    scale = accesses.weight * np.array(stretches)[accesses.launch + 1]
    seconds = {name: float((cycles * scale).sum()) / HERTZ for name, cycles in _cycles(accesses, analysis).items()}
    seconds["barriers"] = barrier_cycles / HERTZ
    seconds["launches"] = float(sum(launch.weight for launch in accesses.launches)) * LAUNCH_SECONDS
    return seconds
