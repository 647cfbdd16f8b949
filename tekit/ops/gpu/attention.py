"""FlashAttention as one kernel: a block takes a few queries through the keys, with its state in shared memory."""

from __future__ import annotations

from tekit import te
from tekit.auto.gpu.device import MOST_SHARED_BYTES, Device
from tekit.auto.sizing import size
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob
from tekit.te import Schedule, Stage, Tensor
from tekit.tir import IterVar
from tekit.tune import Config


@rule("gpu", "attention")
def attention(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    parts = {name: s[tensor] for name, tensor in result.op.attrs["parts"].items()}
    running, out = parts.pop("running"), s[last]
    # For each query: itself, a tile's scores and weights, two rows of sums, and a few single numbers.
    words = size(parts["queries"].op.shape[2:3]) + 2 * result.op.attrs["tile"] + 2 * size(result.shape[3:]) + 8
    fitting = MOST_SHARED_BYTES // (words * (8 if result.dtype == "float64" else 4))
    queries = knob(cfg, "queries", (4, 8, 16, 32), max(count for count in (1, 2, 4, 8, 16) if count <= max(fitting, 1)))
    others = knob(cfg, "threads", (4, 8, 16), max(min(Device.of().threads // queries, 8), 1))

    def share_out(stage: Stage, across: IterVar, down: IterVar | None) -> None:
        stage.bind(stage.split(across, queries)[1], te.thread_axis("threadIdx.x"))
        if down is not None:
            stage.bind(stage.split(down, others)[1], te.thread_axis("threadIdx.y"))

    if last is not result:
        s[result].compute_inline()
    b, h, i, c = out.op.axis
    block, i = out.split(i, queries)
    job = out.fuse(b, h, block)
    out.bind(job, te.thread_axis("blockIdx.x"))
    share_out(out, c, i)
    for stage in running, parts["queries"]:
        stage.compute_at(out, job)
    parts["scores"].compute_at(running, running.op.axis[0])
    for name, stage in parts.items():
        has_rows = name in ("queries", "scores", "weights", "sum", "sum.start")
        share_out(stage, stage.op.axis[-1], stage.op.axis[-2] if has_rows else None)
    for stage in parts["scores"], parts["sum"]:  # a thread's several sums share each load of its query's
        *_, rows, row, strips, query, step = stage.leaf_iter_vars
        stage.reorder(row, strips, query, step, rows)
