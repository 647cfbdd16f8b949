"""Scaled dot-product attention, with the online softmax of FlashAttention.

A scan goes through the keys a tile at a time. For each query it keeps the largest score so far, the sum of the weights
exp(score - largest), and the weighted sum of the values. When the largest grows, both sums shrink to match.
The queries are the last dimension of every stage, so that they can be a vector's lanes or a warp's threads.
"""

from __future__ import annotations

import math

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.checks import differ, known, need_tensor
from tekit.ops.conversions import converted, is_float, working_type
from tekit.ops.layouts import has_rank
from tekit.ops.scheduling import described
from tekit.te import Tensor
from tekit.tir import IterVar, PrimExpr

# The queries are padded to whole groups, so that no vector is ragged. A group skips the keys that none of it sees.
QUERY_GROUP = 32


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    *,
    mask: Tensor | None = None,
    scale: float | None = None,
    safe: bool = False,
) -> Tensor:
    """`softmax(q @ k.T / sqrt(width) + mask) @ v`, for tensors of (batch, heads, length, width).

    The keys and values may have another length than the queries, and the values another width.
    If `causal`, the score of each key j after query i has -inf added. float16 is worked out in float32.

    mask: floats that broadcast to (batch, heads, queries, keys).
    scale: what multiplies the scores, in place of 1 / sqrt(width).
    safe: a query whose softmax is NaN, as when all its scores are -inf, gets zeros.
    """
    _check(q, k, v)
    dtype = working_type(q.dtype)
    (batch, heads, length, width), keys = q.shape, k.shape[2]
    padded = te.ceildiv(length, QUERY_GROUP) * QUERY_GROUP
    tile = _keys_in_a_tile(known(keys), causal)
    tiles = te.ceildiv(keys, tile)
    zero, d = te.const(0, dtype), te.reduce_axis((0, width), "d")

    def query(b: PrimExpr, h: PrimExpr, c: PrimExpr, i: PrimExpr) -> PrimExpr:
        factor = 1 / te.sqrt(width.astype(dtype)) if scale is None else te.const(scale, dtype)
        return te.if_then_else(i < length, q[b, h, i, c].astype(dtype), zero) * factor

    def score(b: PrimExpr, h: PrimExpr, j: PrimExpr, i: PrimExpr) -> object:
        start = None if by_key is None else _broadcast(by_key, b, h, j, i).astype(dtype)
        if causal:
            start = te.if_then_else(j <= i, zero if start is None else start, te.const(-math.inf, dtype))
        return te.sum(k[b, h, j, d].astype(dtype) * queries[b, h, d, i], d, init=start)

    def first_key(t: PrimExpr) -> PrimExpr:
        return (t - 1) * tile  # row 0 of the scan is its start

    def seen(i: PrimExpr) -> PrimExpr:
        """How many keys a query's group sees."""
        return te.min((i // QUERY_GROUP + 1) * QUERY_GROUP, keys) if causal else keys

    def keys_of(t: PrimExpr, i: PrimExpr) -> IterVar:
        return te.reduce_axis((0, te.min(seen(i) - first_key(t), tile)), "j")

    def next_largest(t: PrimExpr, b: PrimExpr, h: PrimExpr, i: PrimExpr) -> object:
        j = keys_of(t, i)
        return te.max(scores[b, h, first_key(t) + j, i], j, init=states[0][t - 1, b, h, i])

    def weight(t: PrimExpr, b: PrimExpr, h: PrimExpr, j: PrimExpr, i: PrimExpr) -> PrimExpr:
        key = first_key(t) + j
        return te.if_then_else(key < seen(i), te.exp(scores[b, h, key, i] - largest[t, b, h, i]), zero)

    def next_norm(t: PrimExpr, b: PrimExpr, h: PrimExpr, i: PrimExpr) -> object:
        j = keys_of(t, i)
        return te.sum(weights[t, b, h, j, i], j, init=states[1][t - 1, b, h, i] * decay[t, b, h, i])

    def next_sum(t: PrimExpr, b: PrimExpr, h: PrimExpr, c: PrimExpr, i: PrimExpr) -> object:
        j, so_far = keys_of(t, i), states[2][t - 1, b, h, c, i] * decay[t, b, h, i]
        return te.sum(weights[t, b, h, j, i] * v[b, h, first_key(t) + j, c].astype(dtype), j, init=so_far)

    def result(b: PrimExpr, h: PrimExpr, i: PrimExpr, c: PrimExpr) -> object:
        t = te.ceildiv(seen(i), tile)  # the scan stops at the last row that is read
        average = sums[t, b, h, c, i] / norms[t, b, h, i]
        return te.if_then_else(norms[t, b, h, i] > 0, average, zero) if safe else average

    by_key = None if mask is None else _by_key(mask, (batch, heads, length, keys), padded)
    queries = te.compute((batch, heads, width, padded), query, "queries")
    scores = te.compute((batch, heads, keys, padded), score, "scores")
    by_query, by_value = (tiles + 1, batch, heads, padded), (tiles + 1, batch, heads, v.shape[3], padded)
    states = [te.placeholder(shape, dtype, "state") for shape in (by_query, by_query, by_value)]
    largest = te.compute(by_query, next_largest, "largest")
    decay = te.compute(by_query, lambda t, b, h, i: te.exp(states[0][t - 1, b, h, i] - largest[t, b, h, i]), "decay")
    weights = te.compute((tiles + 1, batch, heads, tile, padded), weight, "weights")
    updates = [largest, te.compute(by_query, next_norm, "norm"), te.compute(by_value, next_sum, "sum")]
    # The largest starts finite, so that a tile of scores that are all -inf gets weights of 0, and not NaN.
    starts = [_start(update, value) for update, value in zip(updates, (te.min_value(dtype), zero, zero), strict=True)]
    _, norms, sums = te.scan(starts, updates, states, name="running")
    parts = {tensor.name: tensor for tensor in (queries, scores, decay, weights, *updates, *starts)}
    about = described("attention", parts={**parts, "running": sums}, tile=tile)
    return converted(te.compute((batch, heads, length, v.shape[3]), result, "attention", **about), q.dtype)


def _broadcast(x: Tensor, *at: PrimExpr | int) -> PrimExpr:
    return x(*[0 if known(extent) == 1 else place for place, extent in zip(at[4 - x.ndim :], x.shape, strict=True)])


def _by_key(mask: Tensor, scores: tuple[PrimExpr, ...], padded: PrimExpr) -> Tensor:
    """The mask with the queries last, as the scores have them."""
    need_tensor("attention", mask)
    shape = [*[te.const(1)] * (4 - mask.ndim), *mask.shape]
    if mask.ndim > 4 or any(known(n) != 1 and differ(n, m) for n, m in zip(shape, scores, strict=True)):
        raise DefinitionError(f"the mask {mask.shape} does not broadcast to the scores {list(scores)}.")
    if not is_float(mask.dtype):
        raise DefinitionError(
            f"a mask is added to the scores, and `{mask.name}` is {mask.dtype}.", "Use ops.where(mask, 0.0, -math.inf)."
        )
    batch, heads, length, keys = shape
    turned: Tensor = te.compute(
        (batch, heads, keys, 1 if known(length) == 1 else padded),
        lambda b, h, j, i: _broadcast(mask, b, h, te.min(i, length - 1), j),
        "mask",
    )
    return turned


def _keys_in_a_tile(keys: int | None, causal: bool) -> int:
    """A long tile rescales the sums less often, and a short one wastes fewer scores beyond the diagonal."""
    return min(48 if causal and (keys or 0) <= 512 else 96, keys or 96)


def _start(update: Tensor, value: PrimExpr) -> Tensor:
    first: Tensor = te.compute((1, *update.shape[1:]), lambda *at: value, f"{update.name}.start")
    return first


def _check(q: Tensor, k: Tensor, v: Tensor) -> None:
    for tensor in q, k, v:
        has_rank(tensor, 4, "(batch, heads, length, width)")
    if not is_float(q.dtype) or not q.dtype == k.dtype == v.dtype:
        raise DefinitionError(f"attention needs one type of float, not {q.dtype}, {k.dtype} and {v.dtype}.")
    pairs = [*zip(q.shape[:2], k.shape[:2], strict=True), *zip(k.shape[:3], v.shape[:3], strict=True)]
    if any(differ(a, b) for a, b in [*pairs, (q.shape[3], k.shape[3])]):
        raise DefinitionError(
            f"the queries {q.shape}, keys {k.shape} and values {v.shape} do not fit together.",
            "All need the same batch and heads, the keys the queries' width, and the values the keys' length.",
        )
    if known(k.shape[2]) == 0:
        raise DefinitionError(f"`{k.name}` holds no keys, so there is nothing to attend to.")
