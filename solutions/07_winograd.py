"""Solutions to lesson 7."""

from tekit import te


def pick(i, values):
    return values[0] if len(values) == 1 else te.if_then_else(i == 0, values[0], pick(i - 1, values[1:]))


def four_products(d, g):
    # The points are 0, 1, -1 and infinity. The lesson's `times` does the same from the matrices.
    tiles = d.shape[0]
    U = te.compute((4,), lambda i: pick(i, [g[0], (g[0] + g[1]) / 2, (g[0] - g[1]) / 2, g[1]]), "U")
    V = te.compute(
        (tiles, 4),
        lambda t, i: pick(i, [d[t, 0] - d[t, 2], d[t, 1] + d[t, 2], d[t, 2] - d[t, 1], d[t, 3] - d[t, 1]]),
        "V",
    )
    M = te.compute((tiles, 4), lambda t, i: U[i] * V[t, i], "M")
    return te.compute(
        (tiles, 3),
        lambda t, i: pick(i, [M[t, 0] + M[t, 1] + M[t, 2], M[t, 1] - M[t, 2], M[t, 1] + M[t, 2] + M[t, 3]]),
        "y",
    )


def points():
    # With each point come its negative and its reciprocal, so no power is far from 1.
    return [0, 1, -1, 2, -2, "1/2", "-1/2"]
