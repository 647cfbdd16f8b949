"""Solutions to lesson 6."""

from tekit import te


def strided(X, W):
    height, width, channels = X.shape
    ky, kx, c = te.reduce_axis((0, 3), "ky"), te.reduce_axis((0, 3), "kx"), te.reduce_axis((0, channels), "c")
    shape = (height - 1) // 2, (width - 1) // 2, W.shape[3]
    return te.compute(shape, lambda y, x, o: te.sum(X[2 * y + ky, 2 * x + kx, c] * W[ky, kx, c, o], [ky, kx, c]), "Y")


def separable(X, down, across):
    height, width = X.shape
    ky, kx = te.reduce_axis((0, 7), "ky"), te.reduce_axis((0, 7), "kx")
    rows = te.compute((height, width - 6), lambda y, x: te.sum(X[y, x + kx] * across[kx], kx), "rows")
    return te.compute((height - 6, width - 6), lambda y, x: te.sum(rows[y + ky, x] * down[ky], ky), "Y")


def little_memory(s, X, W, patches, Y):
    (_, x, o), (k,) = Y.op.axis, Y.op.reduce_axis
    x_outer, x_inner = s[Y].split(x, 4)
    s[Y].reorder(k, x_inner, o)
    s[Y].vectorize(o)
    s[patches].compute_at(s[Y], x_outer)
