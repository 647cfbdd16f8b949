"""FlashAttention: a block of queries goes through the keys a tile at a time, with all that it keeps in the cache.

The queries are the vectors' lanes. Both products then broadcast their other operand straight from the caller's array,
so neither keys nor values are packed, and the softmax needs no sum across lanes.
"""

from __future__ import annotations

from tekit.auto.cpu.loops import unroll_and_vectorize
from tekit.auto.sizing import size
from tekit.ops.attention import QUERY_GROUP
from tekit.ops.cpu import machine
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob
from tekit.te import Schedule, Stage, Tensor
from tekit.tune import Config


@rule("cpu", "attention")
def attention(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    parts = {name: s[tensor] for name, tensor in result.op.attrs["parts"].items()}
    running, lanes = parts.pop("running"), machine.lanes(result.dtype)
    width = min(machine.registers() // 8 * lanes, QUERY_GROUP)
    height = knob(cfg, "rows", (2, 3, 4, 6, 8, 12), machine.registers() * 3 // 4 // (width // lanes))
    queries = knob(cfg, "strips", (1, 2, 4), QUERY_GROUP // width) * width

    out = s[last]
    if last is not result:
        s[result].compute_inline()
    b, h, i, c = out.op.axis
    block, i = out.split(i, queries)
    job = out.fuse(b, h, block)
    if machine.threads(size(result.shape) * size(parts["scores"].op.shape[2:3]) / lanes) > 1:
        out.parallel(job)
    out.vectorize(out.split(c, lanes)[1])
    for stage in running, parts["queries"]:
        stage.compute_at(out, job)
    parts["scores"].compute_at(running, running.op.axis[0])

    for name, stage in parts.items():
        if name in ("scores", "sum"):
            _in_register_tiles(stage, height, width)
        else:  # several vectors at once, so that no step of a reduction waits for the one before
            strip, query = stage.split(stage.op.axis[-1], min(4 * lanes, queries, QUERY_GROUP))
            stage.reorder(strip, *stage.op.reduce_axis, query)
            stage.vectorize(query)


def _in_register_tiles(product: Stage, height: int, width: int) -> None:
    *_, rows, queries = product.op.axis
    down, across, row, column = product.tile(rows, queries, height, width)
    product.reorder(down, across, *product.op.reduce_axis, row, column)
    unroll_and_vectorize(product, row, column)
