"""The compiler's table of contents: each target's passes, in order. They run after `lower`.

The simulator and the "numba" target have none: they take the lowered program as it is.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from tekit.passes.distribute_vectors import distribute_vectors
from tekit.passes.dma import copies_to_dma
from tekit.passes.emulate_matrices import emulate_matrices
from tekit.passes.emulate_shuffles import emulate_shuffles
from tekit.passes.flatten import flatten
from tekit.passes.hoist import hoist_invariants
from tekit.passes.host_and_device import split_host_and_device
from tekit.passes.manager import NamedPass
from tekit.passes.multiply_add import fuse_multiply_adds
from tekit.passes.narrow_vectors import narrow_vectors
from tekit.passes.outline import outline
from tekit.passes.partition_loops import partition_loops
from tekit.passes.registers import promote_to_registers
from tekit.passes.reuse_memory import reuse_memory
from tekit.passes.select_instructions import select_instructions
from tekit.passes.spread_prefetches import spread_prefetches
from tekit.passes.strip_mine import cpu_widths, opencl_widths, strip_mine
from tekit.passes.trim_loops import trim_loops
from tekit.passes.unroll import unroll
from tekit.passes.unroll_short_loops import unroll_short_loops

LARGEST_ON_STACK = 1 << 14  # bytes of a temporary, on the CPU


def cpu_passes(vector_bytes: int, features: Collection[str] = ()) -> list[NamedPass]:
    """For a processor whose vector registers are this wide, and that has these of LLVM's features."""
    return [
        # These six come first, while the program is small: every later copy inherits what they did.
        NamedPass("outline", outline),
        NamedPass("reuse memory", partial(reuse_memory, largest_on_stack=LARGEST_ON_STACK)),
        NamedPass("select instructions", partial(select_instructions, features=features, vector_bytes=vector_bytes)),
        NamedPass("fuse multiply-adds", fuse_multiply_adds),
        NamedPass("trim loops", trim_loops),
        NamedPass("spread prefetches", spread_prefetches),
        # Before partitioning, which treats an unrolled loop as part of a tile.
        NamedPass("unroll short loops", partial(unroll_short_loops, vector_bytes=vector_bytes)),
        NamedPass("strip-mine vectors", partial(strip_mine, widths=cpu_widths(vector_bytes), most_unrolled=16)),
        NamedPass("partition loops", partial(partition_loops, budget=4000, guards_only=False)),
        # These two come before unrolling, so that each offset is worked on once and not in every copy.
        NamedPass("flatten", flatten),
        NamedPass("hoist invariants", partial(hoist_invariants, target="cpu")),
        NamedPass("unroll", unroll),
        # These two need the constants that unrolling leaves.
        NamedPass("narrow vectors", narrow_vectors),
        NamedPass("promote to registers", promote_to_registers),
    ]


GPU_PASSES = [
    NamedPass("split host and device", split_host_and_device),
    NamedPass("emulate tensor cores", emulate_matrices),
    NamedPass("emulate shuffles", emulate_shuffles),
    NamedPass("fuse multiply-adds", fuse_multiply_adds),
    NamedPass("strip-mine vectors", partial(strip_mine, widths=opencl_widths, most_unrolled=4)),
    NamedPass("partition loops", partial(partition_loops, budget=2000, guards_only=True)),
    NamedPass("flatten", flatten),
    NamedPass("hoist invariants", partial(hoist_invariants, target="gpu")),
    NamedPass("unroll", unroll),
    NamedPass("distribute vectors", distribute_vectors),
]

# CUDA has the warp's instructions itself.
CUDA_PASSES = [each for each in GPU_PASSES if each.run not in (emulate_matrices, emulate_shuffles)]

NPU_PASSES = [NamedPass("copies to DMA", copies_to_dma)]
