"""Convolution by Winograd's algorithm: transform tiles and filters, multiply, and transform back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

from tekit import te
from tekit.ops.aliases import Index, Workload
from tekit.ops.cook_toom import Matrix, Transforms
from tekit.ops.layouts import Filters, ImageLayout
from tekit.ops.scheduling import described
from tekit.ops.windows import SlidingWindow
from tekit.te import Tensor
from tekit.tir import PrimExpr

Term = tuple[Fraction, PrimExpr]  # a weight, and what it multiplies


def convolve(
    x: Tensor, filters: Filters, window: SlidingWindow, dtype: str, transforms: Transforms, workload: Workload
) -> Tensor:
    """Each m x m tile of the output is A^T (sum over channels of (G g G^T) * (B^T d B)) A."""
    images, m, size = filters.images, transforms.tile, len(transforms.data)
    AT, G, BT = transforms.output, transforms.filter, transforms.data
    batch = images.sizes(x)[0]
    outputs, channels, taps, _ = filters.sizes
    down, across = [(side + m - 1) // m for side in window.output]
    tiles = batch * down * across

    # Padded out to whole tiles, and with the channels last, as in all the stages that follow.
    sides = down * m + taps - 1, across * m + taps - 1
    read = window.padded_reader(x, images, sides)
    padded = ImageLayout("NHWC").compute(
        (batch, channels, *sides), lambda *at: read(*at).astype(dtype), f"{x.name}.padded"
    )

    def pixel(p: PrimExpr, i: Index, j: PrimExpr, c: PrimExpr) -> PrimExpr:
        image, tile_row, tile_column = p // across // down, p // across % down, p % across
        return padded(image, tile_row * m + i, tile_column * m + j, c)

    def weight(o: PrimExpr, c: PrimExpr, i: Index, j: PrimExpr) -> PrimExpr:
        return filters.read(o, c, i, j).astype(dtype)

    # Each transform works down the columns first, and then along the rows. `p` counts tiles.
    Gg = te.compute(
        (size, taps, channels, outputs), lambda i, j, c, o: row_of(G, i, lambda k: weight(o, c, k, j)), "Gg"
    )
    U = te.compute((size, size, channels, outputs), lambda i, j, c, o: row_of(G, j, lambda k: Gg[i, k, c, o]), "U")
    Bd = te.compute((size, size, tiles, channels), lambda i, j, p, c: row_of(BT, i, lambda k: pixel(p, k, j, c)), "Bd")
    V = te.compute((size, size, tiles, channels), lambda i, j, p, c: row_of(BT, j, lambda k: Bd[i, k, p, c]), "V")
    rc = te.reduce_axis((0, channels), "rc")
    M = te.compute((size, size, tiles, outputs), lambda i, j, p, o: te.sum(V[i, j, p, rc] * U[i, j, rc, o], rc), "M")
    AM = te.compute((m, size, tiles, outputs), lambda i, j, p, o: row_of(AT, i, lambda k: M[k, j, p, o]), "AM")
    Y = te.compute((m, m, tiles, outputs), lambda i, j, p, o: row_of(AT, j, lambda k: AM[i, k, p, o]), "Y")

    parts = {"padded": padded, "Gg": Gg, "U": U, "Bd": Bd, "V": V, "M": M, "AM": AM, "Y": Y}
    about = described("conv2d_winograd", workload, parts, layout=filters.results, window=window, tile=m)
    return filters.results.compute(
        (batch, outputs, *window.output),
        lambda n, c, h, w: Y[h % m, w % m, (n * down + h // m) * across + w // m, c],
        "conv2d",
        **about,
    )


def row_of(matrix: Matrix, row: PrimExpr, element: Callable[[int], PrimExpr]) -> PrimExpr:
    """Entry `row` of a constant matrix times a vector. Unrolling `row` leaves just that entry's sum."""
    vector = [element(k) for k in range(len(matrix[0]))]
    *others, result = [_dot(matrix, weights, vector) for weights in matrix]
    for number in reversed(range(len(others))):
        result = te.if_then_else(row == number, others[number], result)
    return result


def _dot(matrix: Matrix, weights: Sequence[Fraction], vector: Sequence[PrimExpr]) -> PrimExpr:
    """One row's sum, bracketed so that the rows or columns of the points p and -p share their work."""
    terms = list(zip(weights, vector, strict=True))
    mirrored = tuple(weight * (-1) ** k for k, weight in enumerate(weights))
    if mirrored != weights and mirrored in matrix:
        terms = [_sum(terms[::2]), _sum(terms[1::2])]  # the mirrored row is even - odd
    else:  # neighbouring columns that differ only in their signs share a sum and a difference
        for k in reversed(range(len(weights) - 1)):
            (first, a), (second, b) = terms[k : k + 2]
            if first and second and all(abs(other[k]) == abs(other[k + 1]) for other in matrix):
                terms[k : k + 2] = [(first, a + b if first == second else a - b), (Fraction(0), b)]
    sign, total = _sum(terms)
    return total if sign > 0 else -total


def _sum(terms: Sequence[Term]) -> Term:
    """A sign and a sum, with no term for a zero and no multiplication by one."""
    nonzero = [(weight, value) for weight, value in terms if weight]
    # A weight of 1 goes first, and then one of -1, since the first term has no addition to fuse its product with.
    (lead, first), *rest = sorted(nonzero, key=lambda term: (abs(term[0]) != 1, term[0] != 1))
    sign = Fraction(1 if lead > 0 else -1)
    total = first * _constant(abs(lead), first)
    for weight, value in rest:
        scaled = value * _constant(abs(weight), value)
        total = total + scaled if weight * sign > 0 else total - scaled
    return sign, total


def _constant(number: Fraction, like: PrimExpr) -> PrimExpr:
    return te.const(float(number), like.dtype)
