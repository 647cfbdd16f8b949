"""Winograd convolution: a thread for each tile and channel in the transforms, and a batch of products between them."""

from __future__ import annotations

from tekit.auto.sizing import size
from tekit.ops.gpu.grids import bind_to_threads
from tekit.ops.gpu.products import finish, product
from tekit.ops.scheduling import rule
from tekit.te import Schedule, Tensor
from tekit.tune import Config


@rule("gpu", "conv2d_winograd")
def winograd(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    parts = result.op.attrs["parts"]
    s[parts["padded"]].compute_inline()
    _transform(s, parts["Gg"], parts["U"])
    _transform(s, parts["Bd"], parts["V"])
    product(s, cfg, parts["M"], parts["M"])
    _transform(s, parts["AM"], parts["Y"])
    finish(s, result, last)


def _transform(s: Schedule, first_half: Tensor, whole: Tensor) -> None:
    """A thread does both halves in its registers. Unrolling the tile's rows and columns folds the matrices away."""
    i, j, *others = whole.op.axis
    s[whole].reorder(*others, i, j)
    thread = bind_to_threads(s[whole], others, size(whole.shape[2:]))
    s[first_half].set_scope("local")
    s[first_half].compute_at(s[whole], thread)
    for tensor in first_half, whole:
        for axis in tensor.op.axis[:2]:
            s[tensor].unroll(axis)
