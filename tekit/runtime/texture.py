"""How a tensor folds into a 2-D image. Its last axis is a texel's 4 lanes, and the others make the two sides.

(a, b, c, d, 4)      global.texture: abc x d      -weight: a x bcd      -nhwc: ab x cd
"""

from __future__ import annotations

from tekit.ir import index
from tekit.ir.expr import Expr
from tekit.ir.stmt import TEXTURE_SCOPES, Buffer

LANES = 4


def is_texture(buffer: Buffer) -> bool:
    return buffer.scope in TEXTURE_SCOPES


def height_axes(buffer: Buffer) -> int:
    """How many of the first axes make the height. The rest, but for the lanes, make the width."""
    rank = len(buffer.shape)
    if buffer.scope == "global.texture":
        return rank - 2
    return 2 if buffer.scope == "global.texture-nhwc" and rank > 3 else 1


def sides(buffer: Buffer) -> tuple[Expr, Expr]:
    """The image's height and width, in texels. Row by row, it has the same order as the plain array."""
    cut = height_axes(buffer)
    return index.product(buffer.shape[:cut]), index.product(buffer.shape[cut:-1])


def position(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, Expr, Expr]:
    """The row, column and lane of the element at `indices`, which are as a `Load`'s."""
    if len(indices) != len(buffer.shape):
        lanes, width = index.number(LANES), sides(buffer)[1]
        texel = index.floordiv(indices[0], lanes)
        return index.floordiv(texel, width), index.floormod(texel, width), index.floormod(indices[0], lanes)
    cut = height_axes(buffer)
    return _flat(indices[:cut], buffer.shape[:cut]), _flat(indices[cut:-1], buffer.shape[cut:-1]), indices[-1]


def _flat(indices: tuple[Expr, ...], shape: tuple[Expr, ...]) -> Expr:
    offset: Expr = index.ZERO
    for at, extent in zip(indices, shape, strict=True):
        offset = index.add(index.mul(offset, extent), at)
    return offset
