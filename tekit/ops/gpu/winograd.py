"""Winograd convolution: a thread for each tile and channel in the transforms, and a batch of products between them."""

from __future__ import annotations

from tekit.auto.gpu.device import Device
from tekit.auto.gpu.threads import bind_to_threads, elementwise
from tekit.auto.sizing import size
from tekit.ops.gpu.knobs import groups_of, product
from tekit.ops.scheduling import rule
from tekit.te import Schedule, Tensor
from tekit.tune import Config


@rule("gpu", "conv2d_winograd")
def winograd(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    parts = result.op.attrs["parts"]
    s[parts["padded"]].compute_inline()
    _transform(s, parts["Gg"], parts["U"])
    _transform(s, parts["Bd"], parts["V"])
    product(s, cfg, groups_of(s, [parts["M"].op])[0])
    _transform(s, parts["AM"], parts["Y"])
    if last is not result:
        s[result].compute_inline()
    elementwise(s[last], Device.of())


def _transform(s: Schedule, first_half: Tensor, whole: Tensor) -> None:
    """A thread does both halves in its registers. Unrolling the tile's rows and columns folds the matrices away."""
    i, j, *others = whole.op.axis
    s[whole].reorder(*others, i, j)
    thread = bind_to_threads(s[whole], others, size(whole.shape[2:]), Device.of())
    s[first_half].set_scope("local")
    s[first_half].compute_at(s[whole], thread)
    for tensor in first_half, whole:
        for axis in tensor.op.axis[:2]:
            s[tensor].unroll(axis)
