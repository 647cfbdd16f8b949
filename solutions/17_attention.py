"""Solutions to lesson 17."""

from tekit import te


def one_pass(scores, values):
    n = scores.shape[0]
    old_largest, old_total, old_mix = states = [te.placeholder((n + 1,), name="state") for _ in range(3)]
    largest = te.compute((n + 1,), lambda t: te.max(old_largest[t - 1], scores[t - 1]), "largest")
    decay = te.compute((n + 1,), lambda t: te.exp(old_largest[t - 1] - largest[t]), "decay")
    weight = te.compute((n + 1,), lambda t: te.exp(scores[t - 1] - largest[t]), "weight")
    total = te.compute((n + 1,), lambda t: old_total[t - 1] * decay[t] + weight[t], "total")
    mix = te.compute((n + 1,), lambda t: old_mix[t - 1] * decay[t] + weight[t] * values[t - 1], "mix")
    starts = [
        te.compute((1,), lambda t: te.min_value("float32"), "start"),
        te.compute((1,), lambda t: 0.0, "start"),
        te.compute((1,), lambda t: 0.0, "start"),
    ]
    _, totals, mixes = te.scan(starts, [largest, total, mix], states, name="running")
    return te.compute((1,), lambda _: mixes[n] / totals[n], "out")


def in_blocks(s, Q, K, V, scores, running, out):
    block, _ = s[out].split(out.op.axis[0], factor=8)
    s[running].compute_at(s[out], block)
    s[scores].compute_at(s[running], s[running].op.axis[0])


def share_the_keys(s, Q, K, V, scores, mix, running, out):
    block, thread = s[out].split(out.op.axis[0], factor=32)
    s[out].bind(block, te.thread_axis("blockIdx.x"))
    s[out].bind(thread, te.thread_axis("threadIdx.x"))
    step = s[running].op.axis[0]
    s[s.cache_read(Q, "local", [scores])].compute_at(s[out], thread)
    s[running].compute_at(s[out], thread)
    s[scores].compute_at(s[running], step)
    for tensor, reader in (K, scores), (V, mix):
        tile = s[s.cache_read(tensor, "shared", [reader])]
        tile.compute_at(s[running], step)
        _, helper = tile.split(tile.fuse(*tile.op.axis), factor=32)
        tile.bind(helper, te.thread_axis("threadIdx.x"))
