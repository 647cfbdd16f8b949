"""Names for the types that the operators' signatures share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tekit.te import Tensor
from tekit.tir import PrimExpr

Extent = int | PrimExpr  # a size or an index, constant or symbolic
Scalar = float | PrimExpr
TensorLike = Tensor | Scalar  # a scalar broadcasts to any shape
DType = str | type | np.dtype[np.generic]
Axes = int | Sequence[int] | None  # one axis, several, or all
Sides = int | Sequence[int]  # one number for both sides, or (down, across)
Padding = str | Extent | Sequence[Extent]  # as `get_pad_tuple` takes it
Workload = tuple[object, ...]  # a template's name and arguments, which key the tuning log
