"""Multi-stage definitions on random, ragged sizes, each with its answer written separately in NumPy."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tekit import te

NUMBERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"]


@dataclass
class Pipeline:
    inputs: dict  # placeholder -> array
    outputs: dict  # tensor -> the right array
    symbolic: bool

    @property
    def args(self):
        return [*self.inputs, *self.outputs]


class Draw:
    """Makes one pipeline's sizes and inputs. Values are small integers, so that floats are exact in any order."""

    def __init__(self, rng, symbolic, dtype):
        self.rng, self.symbolic, self.dtype = rng, symbolic, dtype
        self.inputs = {}

    def size(self, most=13, least=1):
        """An extent as the definition sees it, and its value."""
        value = int(self.rng.integers(least, most + 1))
        return (te.var("n") if self.symbolic and self.rng.random() < 0.7 else value), value

    def small(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def given(self, name, shape, array):
        tensor = te.placeholder(shape, str(array.dtype), name)
        self.inputs[tensor] = array
        return tensor, array

    def tensor(self, name, *sizes):
        array = self.rng.integers(-3, 4, [value for _, value in sizes]).astype(self.dtype)
        return self.given(name, [extent for extent, _ in sizes], array)

    def const(self, value):
        return te.const(value, self.dtype)


def plus(size, extra):
    return size[0] + extra, size[1] + extra


def fixed(value):
    return value, value


def blur(d):
    h, w = d.size(), d.size()
    A, a = d.tensor("A", plus(h, 2), plus(w, 2))
    X = te.compute((h[0] + 2, w[0]), lambda i, j: A[i, j] + A[i, j + 1] - A[i, j + 2], "X")
    Y = te.compute((h[0], w[0]), lambda i, j: X[i, j] - X[i + 1, j] + X[i + 2, j] * d.const(2), "Y")
    x = a[:, :-2] + a[:, 1:-1] - a[:, 2:]
    return {Y: x[:-2] - x[1:-1] + x[2:] * 2}


def clamped_and_flipped(d):
    h, w = d.size(), d.size()
    A, a = d.tensor("A", h, w)
    P = te.compute(A.shape, lambda i, j: A[i, w[0] - 1 - j] + d.const(1), "P")
    Q = te.compute(A.shape, lambda i, j: P[te.max(i - 1, 0), j] - P[te.min(i + 2, h[0] - 1), j] + P[i, j], "Q")
    R = te.compute(A.shape, lambda i, j: Q[h[0] - 1 - i, te.min(j + 1, w[0] - 1)] + Q[h[0] - 1 - i, j], "R")
    p, rows, columns = a[:, ::-1] + 1, np.arange(h[1]), np.arange(w[1])
    q = (p[np.maximum(rows - 1, 0)] - p[np.minimum(rows + 2, h[1] - 1)] + p)[::-1]
    return {R: q[:, np.minimum(columns + 1, w[1] - 1)] + q}


def dense_layer(d):
    m, n, depth = d.size(), d.size(19), d.size()
    (A, a), (B, b), (bias, c) = d.tensor("A", m, depth), d.tensor("B", depth, n), d.tensor("bias", n)
    k = te.reduce_axis((0, depth[0]), "k")
    C = te.compute((m[0], n[0]), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    D = te.compute(C.shape, lambda i, j: te.max(C[i, j] + bias[j], d.const(0)), "D")
    return {D: np.maximum(a @ b + c, 0)}


def packed_matmul(d):
    m, depth, panels, width = d.size(), d.size(), d.small(1, 3), d.small(2, 5)
    (A, a), (B, b) = d.tensor("A", m, depth), d.tensor("B", depth, fixed(panels * width))
    P = te.compute((panels, depth[0], width), lambda p, k, j: B[k, p * width + j], "P")
    k = te.reduce_axis((0, depth[0]), "k")
    C = te.compute((m[0], panels * width), lambda i, j: te.sum(A[i, k] * P[j // width, k, j % width], axis=k), "C")
    return {C: a @ b}


def padded_convolution(d):
    c, o, h, w, stride = d.size(3), d.size(5), d.size(7), d.size(7), d.small(1, 2)
    (X, x), (W, weights) = d.tensor("X", c, h, w), d.tensor("W", o, c, fixed(3), fixed(2))

    def padded(ch, i, j):
        return te.if_then_else(te.all(i >= 1, i <= h[0], j >= 1), X[ch, i - 1, j - 1], d.const(0))

    P = te.compute((c[0], h[0] + 2, w[0] + 1), padded, "P")
    rc, ry, rx = te.reduce_axis((0, c[0]), "rc"), te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 2), "rx")
    Y = te.compute(
        (o[0], (h[0] - 1) // stride + 1, (w[0] - 1) // stride + 1),
        lambda f, i, j: te.sum(P[rc, i * stride + ry, j * stride + rx] * W[f, rc, ry, rx], axis=[rc, ry, rx]),
        "Y",
    )
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 0)]), (3, 2), (1, 2))[:, ::stride, ::stride]
    return {Y: np.einsum("cijrs,fcrs->fij", windows, weights)}


def centred_rows(d):
    h, w = d.size(), d.size(17)
    A, a = d.tensor("A", h, w)
    k, r = te.reduce_axis((0, w[0]), "k"), te.reduce_axis((0, w[0]), "r")
    M = te.compute((h[0],), lambda i: te.max(A[i, k], axis=k), "M")
    E = te.compute(A.shape, lambda i, j: A[i, j] - M[i], "E")
    S = te.compute((h[0],), lambda i: te.sum(E[i, r], axis=r), "S")
    Y = te.compute(A.shape, lambda i, j: E[i, j] + S[i], "Y")
    e = a - a.max(1, keepdims=True)
    return {Y: e + e.sum(1, keepdims=True, dtype=e.dtype)}


def reshaped(d):
    h, w, parts = d.size(7), d.size(7), d.small(1, 3)
    A, a = d.tensor("A", h, w)
    T = te.compute((w[0], h[0]), lambda j, i: A[i, j] + d.const(2), "T")
    F = te.compute((w[0] * h[0],), lambda f: T[f // h[0], f % h[0]], "F")
    U = te.compute((w[0] * h[0] * parts,), lambda u: F[u // parts] + (u % parts).astype(d.dtype), "U")
    return {U: ((a.T + 2).reshape(-1, 1) + np.arange(parts).astype(a.dtype)).ravel()}


def diamond_with_two_outputs(d):
    n = d.size(9)
    A, a = d.tensor("A", n, n)
    P = te.compute(A.shape, lambda i, j: A[i, j] + A[j, i] * d.const(2), "P")
    L = te.compute(A.shape, lambda i, j: P[i, j] * P[i, 0], "L")
    R = te.compute(A.shape, lambda i, j: P[j, i] - L[i, j], "R")
    D = te.compute((n[0],), lambda i: P[i, i], "D")
    p = a + a.T * 2
    return {R: p.T - p * p[:, :1], D: p.diagonal()}


def concatenated(d):
    n, left, right = d.size(7), d.size(7), d.size(7)
    (A, a), (B, b) = d.tensor("A", n, left), d.tensor("B", n, right)
    P, Q = te.compute(A.shape, lambda i, j: A[i, j] * A[i, j], "P"), te.compute(B.shape, lambda i, j: -B[i, j], "Q")
    C = te.compute(
        (n[0], left[0] + right[0]), lambda i, j: te.if_then_else(j < left[0], P[i, j], Q[i, j - left[0]]), "C"
    )
    Z = te.compute((n[0], (left[0] + right[0]) // 2), lambda i, j: C[i, 2 * j + 1] - C[i, 2 * j], "Z")
    c = np.concatenate([a * a, -b], 1)
    return {Z: c[:, 1::2] - c[:, : c.shape[1] // 2 * 2 : 2]}


def triangular(d):
    n, w = d.size(9), d.size(5)
    A, a = d.tensor("A", n, w)
    P = te.compute(A.shape, lambda i, j: A[i, j] + d.const(1), "P")

    def before(i, j):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(P[k, j], axis=k)

    S = te.compute(A.shape, before, "S")

    def after(i, j):
        k = te.reduce_axis((i, n[0]), "k")
        return te.min(S[k, j], axis=k)

    sums = np.cumsum(a + 1, 0, dtype=a.dtype)
    return {te.compute(A.shape, after, "M"): np.minimum.accumulate(sums[::-1])[::-1]}


def masked_sum_with_start(d):
    h, w = d.size(), d.size(least=2)
    (A, a), (B, b) = d.tensor("A", h, w), d.tensor("B", h)
    P = te.compute(A.shape, lambda i, j: A[i, j] * d.const(2), "P")
    k = te.reduce_axis((1, w[0]), "k")
    S = te.compute(
        (h[0],), lambda i: te.sum(P[i, k], axis=k, where=te.all(k % 3 != 0, A[i, k - 1] > 0), init=B[i]), "S"
    )
    r = te.reduce_axis((0, h[0]), "r")
    T = te.compute((), lambda: te.sum(S[r], axis=r), "T")
    keep = (np.arange(1, w[1]) % 3 != 0) & (a[:, :-1] > 0)
    return {T: np.asarray((b + (a[:, 1:] * 2 * keep).sum(1, dtype=a.dtype)).sum(dtype=a.dtype))}


def argmax(d):
    h, w = d.size(), d.size(23)
    A, a = d.given("A", (h[0], w[0]), d.rng.permuted(np.tile(np.arange(w[1]) + 1, (h[1], 1)), axis=1).astype(d.dtype))
    best = te.comm_reducer(
        lambda x, y: (te.if_then_else(x[1] >= y[1], x[0], y[0]), te.max(x[1], y[1])),
        lambda index, value: (te.const(-1, index), te.min_value(value)),
        "argmax",
    )
    P = te.compute(A.shape, lambda i, j: A[i, j] + d.const(1), "P")
    k = te.reduce_axis((0, w[0]), "k")
    where, value = te.compute((h[0],), lambda i: best((k.var, P[i, k]), axis=k), "best")
    Y = te.compute((h[0],), lambda i: value[i] + P[i, where[i]] + where[i].astype(d.dtype), "Y")
    return {Y: (a.max(1) + 1) * 2 + a.argmax(1).astype(a.dtype)}


def gathered(d):
    rows, w, picks = d.size(7), d.size(9), d.size()
    A, a = d.tensor("A", rows, w)
    index, chosen = d.given("index", (picks[0],), d.rng.integers(0, rows[1], picks[1]).astype("int32"))
    P, Q = te.compute(A.shape, lambda i, j: (A[i, j] + d.const(1), A[i, j] * A[i, j]), "PQ")
    return {te.compute((picks[0], w[0]), lambda i, j: P[index[i], j] - Q[0, j], "G"): a[chosen] + 1 - a[0] * a[0]}


def lanes_of_four(d):
    h, w, depth = d.size(6), d.size(6), d.size(5)
    (A, a), (B, b) = d.tensor("A", h, depth, fixed(4)), d.tensor("B", plus(depth, 0), fixed(4), w, fixed(4))
    k, lane = te.reduce_axis((0, depth[0]), "k"), te.reduce_axis((0, 4), "lane")
    C = te.compute((h[0], w[0], 4), lambda i, j, c: te.sum(A[i, k, lane] * B[k, lane, j, c], axis=[k, lane]), "C")
    D = te.compute(C.shape, lambda i, j, c: C[i, j, 3 - c] + C[i, j, 0], "D")
    c = np.einsum("ikl,kljc->ijc", a, b)
    return {D: c[..., ::-1] + c[..., :1]}


PIPELINES = [
    blur,
    clamped_and_flipped,
    dense_layer,
    packed_matmul,
    padded_convolution,
    centred_rows,
    reshaped,
    diamond_with_two_outputs,
    concatenated,
    triangular,
    masked_sum_with_start,
    argmax,
    gathered,
    lanes_of_four,
]


def random_pipeline(rng):
    dtype = "float32" if rng.random() < 0.5 else str(rng.choice(NUMBERS))
    draw = Draw(rng, rng.random() < 0.25, dtype)
    with np.errstate(over="ignore"):
        outputs = PIPELINES[rng.integers(len(PIPELINES))](draw)
    return Pipeline(draw.inputs, outputs, draw.symbolic)
