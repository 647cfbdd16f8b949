"""The course's photograph, and pictures side by side."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tekit.errors import ArgumentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def photograph(colour: bool = False) -> NDArray[np.floating]:
    """A photograph of Grace Hopper: float32 from 0 to 1, 600 x 512 in grey or 600 x 512 x 3 in colour."""
    from matplotlib import cbook, image

    path = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    pixels = image.imread(path).astype(np.float32) / 255
    return pixels if colour else pixels @ np.array([0.299, 0.587, 0.114], np.float32)


def show_images(images: Mapping[str, ArrayLike], height: float = 3.2) -> None:
    """Show arrays side by side, each under its name and `height` inches tall: `show_images({"before": a, "after": b})`.

    An array is rows x columns in grey, or rows x columns x 3 in colour. Values from 0 to 1 are shown as they are, and
    any others are stretched to fit.
    """
    from matplotlib.figure import Figure

    if not isinstance(images, Mapping) or not images:
        raise ArgumentError("show_images takes arrays by name.", 'Write show_images({"before": a, "after": b}).')
    arrays = {name: np.asarray(array, np.float32) for name, array in images.items()}
    for name, array in arrays.items():
        if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,)):
            raise ArgumentError(f"`{name}` has the shape {array.shape}.", "Give rows x columns, or that x 3 colours.")
    widths = [np.clip(array.shape[1] / array.shape[0], 0.25, 4) for array in arrays.values()]
    figure = Figure(figsize=(sum(widths) * height, height + 0.3), layout="constrained")
    panels = figure.subplots(1, len(arrays), squeeze=False, width_ratios=widths)[0]
    for axes, (name, array) in zip(panels, arrays.items(), strict=True):
        axes.imshow(stretched(array), cmap="gray", vmin=0, vmax=1)
        axes.set_title(str(name), fontsize=11, parse_math=False)
        axes.set_axis_off()
    show_figure(figure, photographic=True)


def show_figure(figure: Figure, photographic: bool = False) -> None:
    """Show a matplotlib figure, as a JPEG if it is `photographic`, which keeps a saved notebook small."""
    from IPython.display import Image, display

    picture, kind = io.BytesIO(), "jpeg" if photographic else "png"
    figure.savefig(picture, format=kind, dpi=100)
    display(Image(picture.getvalue(), format=kind))


def stretched(array: NDArray[np.floating]) -> NDArray[np.floating]:
    """An image's values from 0 to 1: as they are if they already lie there."""
    finite = array[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low < -0.01 or high > 1.01:
        array = (array - low) / (high - low or 1)
    clipped: NDArray[np.floating] = np.clip(np.nan_to_num(array), 0, 1)
    return clipped
