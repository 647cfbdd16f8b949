"""When Winograd's algorithm applies, when it pays, and with which tile. No target has a say: both are estimates.

A tuning log knows a convolution by the algorithm and the tile chosen here. So a change of choice, unless it is asked
for as `cold` is, would leave people's logs unused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tekit.auto.sizing import ceil_div, size
from tekit.errors import DefinitionError
from tekit.ops.aliases import Point
from tekit.ops.checks import known
from tekit.ops.cook_toom import Transforms, winograd_matrices
from tekit.ops.layouts import Filters
from tekit.ops.windows import SlidingWindow
from tekit.te import Tensor

# For each count of points, the largest error measured in float32, as a share of the largest output and for each
# square root of the input channels. One more point than these, and it is thirty times as large.
_ERROR = {3: 1e-7, 4: 1e-7, 5: 1e-6, 6: 1e-6, 7: 1.5e-6, 8: 1.5e-6}
# Half of what "auto" promises, for the inputs that were not measured.
_MOST_ERROR = 0.5e-4


def pays(x: Tensor, filters: Filters, window: SlidingWindow, dtype: str, cold: bool) -> bool:
    """Whether some tile is both accurate enough and clearly faster than the direct sums."""
    is_wide = all(each in ("float32", "float64") for each in (x.dtype, filters.tensor.dtype, dtype))
    if not is_wide or _obstacle(window, dtype) or None in map(known, (*filters.sizes, *window.output)):
        return False
    tile = _best_tile(x, filters, window, dtype, cold)
    return tile > 1 and _cost(x, filters, window, tile, cold) < 0.75 * _cost(x, filters, window, 1, cold)


def transforms_for(
    x: Tensor,
    filters: Filters,
    window: SlidingWindow,
    dtype: str,
    tile: int | None,
    points: Sequence[Point] | None,
    cold: bool,
) -> Transforms:
    """The matrices for this convolution, which is refused unless Winograd's algorithm computes it."""
    if obstacle := _obstacle(window, dtype):
        raise DefinitionError(
            f"Winograd's algorithm cannot convolve `{x.name}`: {obstacle}.", 'Use algorithm="direct".'
        )
    taps = int(window.kernel[0])
    if tile is None:
        tile = max(_best_tile(x, filters, window, dtype, cold), 2) if points is None else len(points) - taps + 2
    return winograd_matrices(tile, taps, points)


def _obstacle(window: SlidingWindow, dtype: str) -> str:
    rows, columns = window.kernel
    if known(rows) is None or known(rows) != known(columns):
        return f"the filters are {rows} x {columns}, not a square of constant size"
    if window.stride != (1, 1) or window.dilation != (1, 1):
        return f"the stride is {window.stride} and the dilation {window.dilation}, where both must be 1"
    return "" if dtype.startswith("float") else f"its matrices hold fractions, which {dtype} sums cannot"


def _best_tile(x: Tensor, filters: Filters, window: SlidingWindow, dtype: str, cold: bool) -> int:
    """The fastest tile among those that are accurate enough, or 1 if there is none."""
    spread = 0 if dtype == "float64" else math.sqrt(size(filters.sizes[1:2]))
    tiles = [points - int(window.kernel[0]) + 1 for points, error in _ERROR.items() if error * spread <= _MOST_ERROR]
    return min([tile for tile in tiles if tile > 1], key=lambda tile: _cost(x, filters, window, tile, cold), default=1)


def _cost(x: Tensor, filters: Filters, window: SlidingWindow, tile: int, cold: bool) -> float:
    """Roughly the time with this tile, counted in multiply-adds. A tile of 1 stands for the direct sums."""
    outputs, channels = (size([extent]) for extent in filters.sizes[:2])
    points = tile + int(window.kernel[0]) - 1
    batch = known(filters.images.sizes(x)[0]) or 1
    tiles = batch * math.prod(ceil_div(size([side]), tile) for side in window.output)
    weights = points**2 * channels * outputs
    # Fetching a weight takes as long as using it on several tiles, and longer if it comes from memory.
    products, fetches = weights * tiles, weights * (12 if cold or weights > 5e6 else 4)
    transforms = 1.2 * points**3 * tiles * (max(channels, 8) + max(outputs, 8)) if tile > 1 else 0
    return max(products, fetches) + 0.3 * min(products, fetches) + transforms
