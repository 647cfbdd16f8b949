"""The CPU schedules of `scripts/classic_worker.py` in Halide.

Each gives the pipeline, its inputs with their shapes, and its output's shape.
Halide lists dimensions innermost first. Every size is bound to a constant, as it is for the other compilers.
"""

from __future__ import annotations

from typing import Any


def _input(hl: Any, *shape: int) -> Any:
    image, stride = hl.ImageParam(hl.Float(32), len(shape)), 1
    for number, extent in enumerate(shape[::-1]):
        image.dim(number).set_bounds(0, extent).set_stride(stride)
        stride *= extent
    return image


def _register_tile(out: Any, sums: Any, site: Any, lane: Any, row: Any, reduced: list[Any]) -> None:
    sums.compute_at(out, site).vectorize(lane).unroll(row)
    sums.update().reorder(lane, row, *reduced).vectorize(lane).unroll(row)


def matmul(hl: Any, size: int) -> Any:
    A, B = _input(hl, size, size), _input(hl, size, size)
    i, j, panel, band, row, lane = map(hl.Var, ("i", "j", "panel", "band", "row", "lane"))
    packed, sums, C, k = hl.Func("packed"), hl.Func("sums"), hl.Func("C"), hl.RDom([(0, size)])
    packed[lane, i, panel] = B[panel * 16 + lane, i]
    sums[j, i] = 0.0
    sums[j, i] += A[k.x, i] * packed[j % 16, k.x, j // 16]
    C[j, i] = sums[j, i]
    C.bound(j, 0, size).bound(i, 0, size).tile(j, i, panel, band, lane, row, 16, 4)
    C.reorder(lane, row, band, panel).vectorize(lane).unroll(row).parallel(panel)
    packed.compute_at(C, panel).vectorize(lane, 16)
    _register_tile(C, sums, band, j, i, [k.x])
    return C, [(A, (size, size)), (B, (size, size))], (size, size)


def blur(hl: Any, size: int) -> Any:
    image = _input(hl, size + 2, size + 2)
    x, y, strip, row = map(hl.Var, ("x", "y", "strip", "row"))
    across, out = hl.Func("across"), hl.Func("out")
    across[x, y] = image[x, y] + image[x + 1, y] + image[x + 2, y]
    out[x, y] = across[x, y] + across[x, y + 1] + across[x, y + 2]
    out.bound(x, 0, size).bound(y, 0, size).split(y, strip, row, 32).parallel(strip).vectorize(x, 16)
    across.compute_at(out, strip).vectorize(x, 16)
    return out, [(image, (size + 2, size + 2))], (size, size)


def conv2d(hl: Any, size: int) -> Any:
    X, W = _input(hl, size + 2, size + 2, 64), _input(hl, 3, 3, 64, 64)
    f, x, y, group, band, lane, column = map(hl.Var, ("f", "x", "y", "group", "band", "lane", "column"))
    sums, Y, r = hl.Func("sums"), hl.Func("Y"), hl.RDom([(0, 64), (0, 3), (0, 3)])
    sums[f, x, y] = 0.0
    sums[f, x, y] += X[r.x, x + r.y, y + r.z] * W[f, r.x, r.y, r.z]
    Y[f, x, y] = sums[f, x, y]
    Y.bound(f, 0, 64).bound(x, 0, size).bound(y, 0, size).tile(f, x, group, band, lane, column, 16, 4)
    Y.vectorize(lane).unroll(column).parallel(y)
    _register_tile(Y, sums, group, f, x, [r.x, r.y, r.z])
    return Y, [(X, (size + 2, size + 2, 64)), (W, (3, 3, 64, 64))], (size, size, 64)
