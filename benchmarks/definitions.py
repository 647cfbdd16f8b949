"""Plain `te.compute` definitions with no schedule, against the faster of PyTorch's and NumPy's call.

Nothing is constant, so each side packs its operands within its time, and all arrays are in the libraries' usual layout.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Race, Table, built, random, settings, timed
from tekit import te


def race(define: Callable[..., Any], shapes: Sequence[Any], in_torch: Any, in_numpy: Any = None) -> Race:
    """`in_torch(torch, *tensors)` and `in_numpy(*arrays)` are the peers' calls. PyTorch in float64 is the judge."""
    import torch

    torch.set_num_threads(settings.threads)
    torch.set_grad_enabled(False)
    arrays = [np.roll(random(*shape), number) for number, shape in enumerate(shapes)]
    inputs = {te.placeholder(array.shape, name="ABCD"[number]): array for number, array in enumerate(arrays)}
    tensors = [torch.tensor(array) for array in arrays]
    peers = [timed("PyTorch", lambda: in_torch(torch, *tensors))]
    if in_numpy:
        peers.append(timed("NumPy", lambda: in_numpy(*arrays)))
    expected = in_torch(torch, *[tensor.double() for tensor in tensors]).numpy()
    return Race(built(define(*inputs), inputs), peers, expected, turns=3)


def einsum(formula: str, *operands: Any) -> Any:
    """One sum of products, with an axis for each letter."""
    written, result = formula.split("->")
    terms = list(zip(written.split(","), operands, strict=True))
    extents = {letter: extent for letters, x in terms for letter, extent in zip(letters, x.shape, strict=True)}
    summed = {letter: te.reduce_axis((0, extents[letter]), letter) for letter in extents if letter not in result}

    def element(*at: Any) -> Any:
        axes = summed | dict(zip(result, at, strict=True))
        first, second = (x(*[axes[letter] for letter in letters]) for letters, x in terms)
        return te.sum(first * second, list(summed.values()))

    return te.compute([extents[letter] for letter in result], element, "Y", varargs_names=list(result))


def contraction(formula: str, *shapes: Any, matmul: Any = None) -> Callable[[], Race]:
    """`matmul` is the same with `@`, which both libraries run faster than their einsum."""
    in_torch = (lambda _, a, b: matmul(a, b)) if matmul else lambda torch, a, b: torch.einsum(formula, a, b)
    return partial(
        race, partial(einsum, formula), shapes, in_torch, matmul or partial(np.einsum, formula, optimize=True)
    )


def padded(X: Any, before: Sequence[int], after: Sequence[int] | None = None) -> Any:
    """Zeros around each image of a batch of channels."""
    sides = list(zip(before, X.shape[2:], after or before, strict=True))

    def element(n: Any, c: Any, *at: Any) -> Any:
        inside = itertools.chain(*[(p <= x, x < p + side) for x, (p, side, _) in zip(at, sides, strict=True)])
        return te.if_then_else(te.all(*inside), X(n, c, *[x - p for x, p in zip(at, before, strict=True)]), 0.0)

    return te.compute([*X.shape[:2], *map(sum, sides)], element, "padded") if any(after or before) else X


def convolve(X: Any, W: Any, stride: int, padding: int, dilation: int, groups: int) -> Any:
    """In any number of dimensions."""
    outputs, channels, *kernel = map(int, W.shape)
    P = padded(X, [padding] * len(kernel))
    c, *taps = (te.reduce_axis((0, side), name) for side, name in zip([channels, *kernel], "crst", strict=False))

    def element(n: Any, o: Any, *at: Any) -> Any:
        channel = o // (outputs // groups) * channels + c if groups > 1 else c
        under = [x * stride + tap * dilation for x, tap in zip(at, taps, strict=True)]
        return te.sum(P(n, channel, *under) * W(o, c, *taps), [c, *taps])

    sides = [(room - dilation * (side - 1) - 1) // stride + 1 for room, side in zip(P.shape[2:], kernel, strict=True)]
    return te.compute([X.shape[0], outputs, *sides], element, "Y", varargs_names=list("zyx"[-len(kernel) :]))


def convolution(x: Any, w: Any, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1) -> Any:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    name = f"conv{len(x) - 2}d"
    return partial(race, partial(convolve, **options), (x, w), lambda torch, *xw: getattr(torch, name)(*xw, **options))


def convolve_transposed(X: Any, W: Any) -> Any:
    """Stride 2 and padding 1: an output takes the taps that fall on an input."""
    channels, outputs, side, _ = map(int, W.shape)
    P = padded(X, [1, 1])
    c, r, s = te.reduce_axis((0, channels), "c"), te.reduce_axis((0, side), "r"), te.reduce_axis((0, side), "s")

    def element(n: Any, o: Any, y: Any, x: Any) -> Any:
        hits = te.all((y + 3 - r) % 2 == 0, (x + 3 - s) % 2 == 0)
        return te.sum(P[n, c, (y + 3 - r) // 2, (x + 3 - s) // 2] * W[c, o, r, s], [c, r, s], where=hits)

    return te.compute((X.shape[0], outputs, *[2 * extent + side - 4 for extent in X.shape[2:]]), element, "Y")


def transposed_convolution(x: Any, w: Any) -> Any:
    return partial(race, convolve_transposed, (x, w), lambda torch, *xw: torch.conv_transpose2d(*xw, None, 2, 1))


def distances(A: Any, B: Any, term: Any, finish: Any = None) -> Any:
    k = te.reduce_axis((0, A.shape[1]), "k")
    D = te.compute((A.shape[0], B.shape[0]), lambda i, j: te.sum(term(A[i, k] - B[j, k]), k), "D")
    return te.compute(D.shape, lambda i, j: finish(D[i, j]), "Y") if finish else D


def by_row(reducer: Any, X: Any, term: Any, name: str) -> Any:
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute(X.shape[:1], lambda i: reducer(term(i, k), k), name)


def layer_norm(X: Any, G: Any, B: Any) -> Any:
    n = int(X.shape[1])
    total = by_row(te.sum, X, lambda i, k: X[i, k], "total")
    centred = te.compute(X.shape, lambda i, j: X[i, j] - total[i] / n, "centred")
    squares = by_row(te.sum, X, lambda i, k: centred[i, k] * centred[i, k], "squares")
    scale = te.compute(X.shape[:1], lambda i: 1 / te.sqrt(squares[i] / n + 1e-5), "scale")
    return te.compute(X.shape, lambda i, j: centred[i, j] * scale[i] * G[j] + B[j], "Y")


def softmax(X: Any) -> Any:
    most = by_row(te.max, X, lambda i, k: X[i, k], "most")
    E = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - most[i]), "E")
    total = by_row(te.sum, X, lambda i, k: E[i, k], "total")
    return te.compute(X.shape, lambda i, j: E[i, j] / total[i], "Y")


def gram(A: Any) -> Any:
    return einsum("ki,kj->ij", A, A)


def cosine_similarities(A: Any, B: Any) -> Any:
    dots = einsum("ik,jk->ij", A, B)
    left, right = (by_row(te.sum, X, lambda i, k, X=X: X[i, k] * X[i, k], f"{X.name}2") for X in (A, B))
    return te.compute(dots.shape, lambda i, j: dots[i, j] / te.sqrt(left[i] * right[j]), "cosines")


def cosines_in_torch(torch: Any, a: Any, b: Any) -> Any:
    return torch.nn.functional.normalize(a) @ torch.nn.functional.normalize(b).T


def instance_norm(X: Any) -> Any:
    def mean(term: Any, name: str) -> Any:
        h, w = (te.reduce_axis((0, extent), name) for extent, name in zip(X.shape[2:], "hw", strict=True))
        total = te.compute(X.shape[:2], lambda n, c: te.sum(term(n, c, h, w), [h, w]), name)
        return lambda n, c: total[n, c] / int(X.shape[2] * X.shape[3])

    centre = mean(X, "total")
    spread = mean(lambda n, c, h, w: (X[n, c, h, w] - centre(n, c)) * (X[n, c, h, w] - centre(n, c)), "squares")
    return te.compute(X.shape, lambda n, c, h, w: (X[n, c, h, w] - centre(n, c)) / te.sqrt(spread(n, c) + 1e-5), "Y")


def column_norms(X: Any) -> Any:
    k = te.reduce_axis((0, X.shape[0]), "k")
    squares = te.compute(X.shape[1:], lambda j: te.sum(X[k, j] * X[k, j], k), "squares")
    return te.compute(squares.shape, lambda j: te.sqrt(squares[j]), "Y")


def rms_norm(X: Any, G: Any) -> Any:
    squares = by_row(te.sum, X, lambda i, k: X[i, k] * X[i, k], "squares")
    return te.compute(X.shape, lambda i, j: X[i, j] * G[j] / te.sqrt(squares[i] / int(X.shape[1]) + 1e-6), "Y")


def log_sum_exp(X: Any) -> Any:
    most = by_row(te.max, X, lambda i, k: X[i, k], "most")
    total = by_row(te.sum, X, lambda i, k: te.exp(X[i, k] - most[i]), "total")
    return te.compute(total.shape, lambda i: most[i] + te.log(total[i]), "Y")


def gaussian_kernel(A: Any, B: Any) -> Any:
    return distances(A, B, lambda d: d * d, lambda squared: te.exp(-squared / 64))


# The scheduler was developed on these.
SEEN = {
    "A times B transposed, 1000 x 777 x 1203": contraction(
        "ik,jk->ij", (1000, 777), (1203, 777), matmul=lambda a, b: a @ b.T
    ),
    "A transposed times B, 515 x 2048 x 640": contraction(
        "ki,kj->ij", (2048, 515), (2048, 640), matmul=lambda a, b: a.T @ b
    ),
    "batched product, 96 of 67 x 45 x 83": contraction(
        "bik,bkj->bij", (96, 67, 45), (96, 45, 83), matmul=lambda a, b: a @ b
    ),
    "attention scores, 12 heads of 384 x 64": contraction("bqhd,bkhd->bhqk", (2, 384, 12, 64), (2, 384, 12, 64)),
    "matrix times vector, 3001 x 1999": contraction("ik,k->i", (3001, 1999), (1999,), matmul=lambda a, b: a @ b),
    "conv1d, 4 x 64 x 4001 to 96, 5 taps": convolution((4, 64, 4001), (96, 64, 5), padding=2),
    "conv3d, 16 x 12 x 30 x 30 to 32": convolution((1, 16, 12, 30, 30), (32, 16, 3, 3, 3), padding=1),
    "conv2d in 8 groups, 128 x 28 x 28 to 128": convolution((4, 128, 28, 28), (128, 16, 3, 3), padding=1, groups=8),
    "transposed conv2d, 64 x 33 x 33 to 48": transposed_convolution((2, 64, 33, 33), (64, 48, 4, 4)),
    "Euclidean distances, 1500 x 1100 x 50": partial(
        race,
        lambda A, B: distances(A, B, lambda d: d * d, te.sqrt),
        [(1500, 50), (1100, 50)],
        lambda t, a, b: t.cdist(a, b),
    ),
    "layer norm, 2000 x 771": partial(
        race, layer_norm, [(2000, 771), (771,), (771,)], lambda t, x, g, b: t.layer_norm(x, (771,), g, b)
    ),
    "softmax, 3000 x 1001": partial(race, softmax, [(3000, 1001)], lambda t, x: t.softmax(x, 1)),
    "both transposed, 700 x 900 x 1100": contraction(
        "ki,jk->ij", (900, 700), (1100, 900), matmul=lambda a, b: a.T @ b.T
    ),
    "Gram matrix, 10007 x 200": partial(race, gram, [(10007, 200)], lambda _, a: a.T @ a, lambda a: a.T @ a),
    "attention's weighted values, 8 heads of 500 x 40": contraction(
        "bhqk,bkhd->bqhd", (2, 8, 500, 500), (2, 500, 8, 40)
    ),
    "tensor contraction, aebf by dfce": contraction("aebf,dfce->abcd", (24, 20, 25, 21), (26, 21, 27, 20)),
    "mode product, 60 x 70 x 81 by 50 x 70": contraction(
        "ijk,lj->ilk", (60, 70, 81), (50, 70), matmul=lambda a, b: b @ a
    ),
    "dilated conv1d, 2 x 48 x 6000 to 48": convolution((2, 48, 6000), (48, 48, 3), padding=4, dilation=4),
    "conv3d at stride 2, 8 x 31 x 41 x 41 to 24": convolution((2, 8, 31, 41, 41), (24, 8, 3, 3, 3), 2, 1),
    "conv2d in 32 groups, 128 x 56 x 56 to 128": convolution((2, 128, 56, 56), (128, 4, 3, 3), padding=1, groups=32),
    "Manhattan distances, 900 x 700 x 130": partial(
        race, lambda A, B: distances(A, B, te.abs), [(900, 130), (700, 130)], lambda t, a, b: t.cdist(a, b, 1)
    ),
    "cosine similarities, 1201 x 803 x 96": partial(
        race, cosine_similarities, [(1201, 96), (803, 96)], cosines_in_torch
    ),
    "instance norm, 4 x 48 x 97 x 101": partial(
        race, instance_norm, [(4, 48, 97, 101)], lambda t, x: t.nn.functional.instance_norm(x)
    ),
    "column norms, 4099 x 1025": partial(
        race,
        column_norms,
        [(4099, 1025)],
        lambda t, x: t.linalg.vector_norm(x, dim=0),
        lambda x: np.sqrt(np.einsum("kj,kj->j", x, x)),
    ),
}

# These were written once the scheduler was finished, and nothing in it was tuned on them.
HELD_OUT = {
    "tall A times B transposed, 5001 x 129 x 300": contraction(
        "ik,jk->ij", (5001, 129), (300, 129), matmul=lambda a, b: a @ b.T
    ),
    "batched A transposed times B, 30 of 150 x 200 x 111": contraction(
        "bki,bkj->bij", (30, 200, 150), (30, 200, 111), matmul=lambda a, b: a.swapaxes(1, 2) @ b
    ),
    "vector times matrix, 2500 x 3003": contraction("k,kj->j", (2500,), (2500, 3003), matmul=lambda a, b: a @ b),
    "projection into 12 heads, 333 x 768 x 64": contraction("sd,hde->hse", (333, 768), (12, 768, 64)),
    "channel mixing, 6 x 70 x 31 x 45 to 90": contraction("nchw,oc->nohw", (6, 70, 31, 45), (90, 70)),
    "conv1d at stride 3, 3 x 40 x 9001 to 72, 7 taps": convolution((3, 40, 9001), (72, 40, 7), stride=3),
    "conv3d in 4 groups, 48 x 9 x 25 x 27 to 64": convolution((1, 48, 9, 25, 27), (64, 12, 3, 3, 3), 1, 1, groups=4),
    "dilated conv2d, 2 x 56 x 49 x 65 to 40": convolution((2, 56, 49, 65), (40, 56, 3, 3), padding=2, dilation=2),
    "transposed conv2d, 96 x 20 x 27 to 40": transposed_convolution((1, 96, 20, 27), (96, 40, 4, 4)),
    "Gaussian kernel, 1300 x 950 x 33": partial(
        race, gaussian_kernel, [(1300, 33), (950, 33)], lambda t, a, b: t.exp(-(t.cdist(a, b) ** 2) / 64)
    ),
    "RMS norm, 1500 x 1283": partial(
        race, rms_norm, [(1500, 1283), (1283,)], lambda t, x, g: t.nn.functional.rms_norm(x, (1283,), g, 1e-6)
    ),
    "log-sum-exp, 700 x 5003": partial(race, log_sum_exp, [(700, 5003)], lambda t, x: t.logsumexp(x, 1)),
}

TABLES = [
    Table("Plain definitions", SEEN, mean_goal=1.5, each_goal=0.9),
    Table("Plain definitions, held out", HELD_OUT, mean_goal=1.5, each_goal=0.9),
]
