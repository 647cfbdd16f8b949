"""Random definitions of the kinds that the automatic scheduler treats apart, each with its answer in NumPy."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tekit import auto, te
from tests.fuzz.pipelines import Draw, Pipeline, fixed, plus

# So that small work is cut into blocks too.
SMALL_CACHES = tuple(replace(cache, size=cache.size >> 5) for cache in auto.Processor(32, 16, 1).caches)


def einsum(d):
    """Any letters in any order, with an epilogue."""
    sizes = {letter: d.size(int(d.rng.choice([3, 9, 40]))) for letter in "bhijmkl"}
    batch, rows, columns, summed = (
        part[: d.small(least, 2)] for part, least in [("b", 0), ("hi", 1), ("jm", 1), ("kl", 1)]
    )
    left, right, result = (
        "".join(d.rng.permutation(list(batch + x))) for x in (rows + summed, columns + summed, rows + columns)
    )
    (A, a), (B, b) = (d.tensor(name, *[sizes[x] for x in letters]) for name, letters in [("A", left), ("B", right)])
    axes = {x: te.reduce_axis((0, sizes[x][0]), x) for x in summed}

    def element(*at):
        place = axes | dict(zip(result, at, strict=True))
        return te.sum(A(*[place[x] for x in left]) * B(*[place[x] for x in right]), list(axes.values()))

    C = te.compute([sizes[x][0] for x in result], element, "C")
    bias, shift = d.tensor("bias", sizes[result[-1]])
    D = te.compute(C.shape, lambda *at: C(*at) + bias[at[-1]], "D")
    E = te.compute(C.shape, lambda *at: te.max(D(*at), d.const(1)), "E")
    summed = np.einsum(f"{left},{right}->{result}", a, b) + shift
    return {te.compute(C.shape, lambda *at: E(*at) + D(*at), "F"): np.maximum(summed, 1) + summed}


def gram(d):
    n, depth = d.size(50), d.size(300)
    A, a = d.tensor("A", n, depth)
    k = te.reduce_axis((0, depth[0]), "k")
    return {te.compute((n[0], n[0]), lambda i, j: te.sum(A[i, k] * A[j, k], k), "G"): a @ a.T}


def nearest(d):
    """The differences are a stage of their own, and another reduction reads the distances."""
    n, m, depth = d.size(40), d.size(40), d.size(20)
    (A, a), (B, b) = d.tensor("A", n, depth), d.tensor("B", m, depth)
    gaps = te.compute((n[0], m[0], depth[0]), lambda i, j, k: A[i, k] - B[j, k], "gaps")
    k, j = te.reduce_axis((0, depth[0]), "k"), te.reduce_axis((0, m[0]), "j")
    D = te.compute((n[0], m[0]), lambda i, j: te.sum(gaps[i, j, k] * gaps[i, j, k], k), "D")
    N = te.compute((n[0],), lambda i: te.min(D[i, j], j), "N")
    return {N: ((a[:, None] - b) ** 2).sum(2, a.dtype).min(1)}


def zero_padded(d, X, x, pad):
    _, _, height, width = X.shape

    def element(n, c, h, w):
        inside = te.all(h >= pad, h < height + pad, w >= pad, w < width + pad)
        return te.if_then_else(inside, X[n, c, h - pad, w - pad], d.const(0))

    P = te.compute((*X.shape[:2], height + 2 * pad, width + 2 * pad), element, "P")
    return P, np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])


def grouped_convolution(d):
    groups, inputs, outputs, side, step = d.small(1, 3), d.small(1, 5), d.small(1, 20), d.small(1, 3), d.small(1, 2)
    X, x = d.tensor("X", d.size(3), fixed(groups * inputs), d.size(12, 3), d.size(30, 3))
    W, w = d.tensor("W", *map(fixed, (groups * outputs, inputs, side, side)))
    P, p = zero_padded(d, X, x, d.small(0, 1))
    c, r, s = (te.reduce_axis((0, extent)) for extent in (inputs, side, side))
    Y = te.compute(
        (X.shape[0], groups * outputs, *[(extent - side) // step + 1 for extent in P.shape[2:]]),
        lambda n, o, h, v: te.sum(
            P[n, o // outputs * inputs + c, h * step + r, v * step + s] * W[o, c, r, s], [c, r, s]
        ),
        "Y",
    )
    windows = sliding_window_view(p, (side, side), (2, 3))[:, :, ::step, ::step]
    windows = windows.reshape(len(x), groups, inputs, *windows.shape[2:])
    y = np.einsum("ngchwrs,gocrs->ngohw", windows, w.reshape(groups, outputs, inputs, side, side))
    return {Y: y.reshape(len(x), -1, *y.shape[3:])}


def transposed_convolution(d):
    step, side, inputs, outputs, length = d.small(2, 3), d.small(2, 5), d.size(9), d.size(20), d.size(30)
    (X, x), (W, w) = d.tensor("X", inputs, length), d.tensor("W", inputs, outputs, fixed(side))
    c, r = te.reduce_axis((0, inputs[0]), "c"), te.reduce_axis((0, side), "r")

    def element(o, t):
        hits = te.all((t - r) % step == 0, t >= r, (t - r) // step < length[0])
        return te.sum(X[c, (t - r) // step] * W[c, o, r], [c, r], where=hits)

    y = np.zeros((outputs[1], (length[1] - 1) * step + side), x.dtype)
    for tap in range(side):
        y[:, tap::step][:, : length[1]] += w[:, :, tap].T @ x
    return {te.compute((outputs[0], (length[0] - 1) * step + side), element, "Y"): y}


def stencil_chain(d):
    """Each stage is a stencil by indices, a window by reduction axes, or a halving, and the last reads two of them."""
    height, width = d.size(70, 30), d.size(150, 30)
    first = last = d.tensor("X", height, width)
    for number in range(d.small(2, 4)):
        (T, t), kind = last, d.small(0, 2)
        shape = [extent - 2 for extent in T.shape]
        if kind == 0:
            stage = te.compute(shape, lambda y, x: T[y, x + 1] + T[y + 2, x] - T[y + 1, x + 2], f"S{number}")  # noqa: B023
            last = stage, t[:-2, 1:-1] + t[2:, :-2] - t[1:-1, 2:]
        elif kind == 1:
            r, s = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")
            stage = te.compute(shape, lambda y, x: te.max(T[y + r, x + s], [r, s]), f"M{number}")  # noqa: B023
            last = stage, sliding_window_view(t, (3, 3)).max((2, 3))
        else:
            stage = te.compute(T.shape, lambda y, x: T[te.max(y - 1, 0), x] + T[y, te.max(x - 1, 0)], f"C{number}")  # noqa: B023
            last = stage, np.vstack([t[:1], t[:-1]]) + np.hstack([t[:, :1], t[:, :-1]])
        first = last if number == 0 else first
    (T, t), (F, f) = last, first
    planes = te.compute((2, *T.shape), lambda c, y, x: T[y, x] + F[y, x] * c.astype(F.dtype), "planes")
    return {planes: np.stack([t, t + f[: len(t), : t.shape[1]]])}


def normalised(d):
    """Reductions along any axis, and their readers."""
    sizes, along = [d.size(9), d.size(40), plus(d.size(300), 1)], d.small(0, 2)
    X, x = d.tensor("X", *sizes)
    kept = [extent for at, extent in enumerate(X.shape) if at != along]

    def reduced(reducer, T, name):
        k = te.reduce_axis((0, X.shape[along]), "k")
        return te.compute(kept, lambda *at: reducer(T(*at[:along], k, *at[along:]), k), name)

    def less(T, R, name):
        return te.compute(X.shape, lambda *at: T(*at) - R(*at[:along], *at[along + 1 :]), name)

    gaps = less(X, reduced(te.max, X, "most"), "gaps")
    y = x - x.max(along, keepdims=True)
    return {less(gaps, reduced(te.sum, gaps, "total"), "Y"): y - y.sum(along, x.dtype, keepdims=True)}


def total(d):
    sizes = d.size(60), d.size(200)
    (A, a), (B, b) = d.tensor("A", *sizes), d.tensor("B", *sizes)
    i, j = (te.reduce_axis((0, extent)) for extent in A.shape)
    T = te.compute((), lambda: te.sum(A[i, j] * B[i, j], [i, j], init=d.const(2)), "T")
    return {te.compute((), lambda: T() + d.const(1), "U"): np.array((a * b).sum() + 3).astype(a.dtype)}


KINDS = [einsum, gram, nearest, grouped_convolution, transposed_convolution, stencil_chain, normalised, total]


def drawn(kind, rng):
    draw = Draw(rng, rng.random() < 0.25, str(rng.choice(["float32", "float32", "float64", "int16", "int32", "uint8"])))
    with np.errstate(over="ignore"):
        outputs = kind(draw)
    return Pipeline(draw.inputs, outputs, draw.symbolic)
