"""Names for the types that the operators' signatures share."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tekit.te import Tensor
from tekit.tir import IterVar, PrimExpr

Extent = int | PrimExpr  # constant or symbolic
Index = int | PrimExpr | IterVar
Scalar = float | PrimExpr
TensorLike = Tensor | Scalar  # a scalar broadcasts to any shape
DType = str | type | np.dtype[np.generic]
Axes = int | Sequence[int] | None  # one axis, several, or all
Sides = Extent | Sequence[Extent]  # one number for both sides, or (down, across)
Padding = str | Extent | Sequence[Extent]  # as `get_pad_tuple` takes it
Point = float | str | Fraction  # for Winograd's algorithm to interpolate at, such as "1/2"
Workload = tuple[object, ...]  # a template's name and arguments, which key the tuning log
