"""Solutions to lesson 21."""

from tekit import te


def fold_the_norm(x, w, mean, factor, shift):
    # The first two stages read only weights, so `build(constants=...)` would run them just once.
    scaled = te.compute(w.shape, lambda k, c: w[k, c] * factor[c], "scaled")
    bias = te.compute(shift.shape, lambda c: shift[c] - mean[c] * factor[c], "bias")
    k = te.reduce_axis((0, x.shape[1]), "k")
    conv = te.compute((x.shape[0], w.shape[1]), lambda p, c: te.sum(x[p, k] * scaled[k, c], axis=k), "conv")
    return te.compute(conv.shape, lambda p, c: conv[p, c] + bias[c], "y")


def one_kernel(s, x, w, bias, shortcut, conv, biased, added, y):
    s[biased].compute_inline()
    s[added].compute_inline()
    _, tile, _, channel = s[y].tile(*y.op.axis, 4, 16)
    s[y].vectorize(channel)
    s[conv].compute_at(s[y], tile)
    s[conv].reorder(*conv.op.reduce_axis, *conv.op.axis)
    s[conv].vectorize(conv.op.axis[1])
