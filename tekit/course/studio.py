"""The explorer with one more tab, which runs the current setting on the photograph."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.course.attempts import is_result
from tekit.course.pictures import photograph, stretched
from tekit.ir.expr import Const
from tekit.viz.markup import note, styled
from tekit.viz.scene import Argument, Scene
from tekit.viz.views import Options, View, register_view

_GREY, _COLOUR = (600, 512), (600, 512, 3)
_photograph = functools.cache(photograph)  # or each move would decode it


def explore_photograph(template: Callable[..., Any], *args: Any, **ranges: Any) -> Any:
    """`tekit.explore`, opened on what a function from the photograph (600 x 512, or that x 3) to an image gives."""
    from tekit.viz.explorer import explore

    register_view(View("Photograph", _draw, applies=lambda scene: _takes_the_photograph(scene.args), slow=True))
    explorer = explore(template, *args, inputs=_inputs, **ranges)
    explorer.show("Photograph")
    return explorer


def _shape(tensor: object) -> tuple[int, ...]:
    return tuple([int(side) if isinstance(side, Const) else 0 for side in getattr(tensor, "shape", ())])


def _takes_the_photograph(args: Sequence[Argument]) -> bool:
    if len(args) != 2:
        return False
    source, result = args
    is_image = len(_shape(result)) >= 2 and _shape(result)[2:] in ((), (3,)) and all(_shape(result))
    return _shape(source) in (_GREY, _COLOUR) and source.dtype == "float32" and is_result(result) and is_image


def _inputs(args: Sequence[Argument]) -> dict[Argument, NDArray[np.floating]]:
    return {args[0]: _photograph(_shape(args[0]) == _COLOUR)} if _takes_the_photograph(args) else {}


def _draw(scene: Scene, options: Options) -> str:
    source, result = scene.args
    before, after = _photograph(_shape(source) == _COLOUR), np.zeros(_shape(result), result.dtype)
    scene.function(before, after)
    pictures = f'<div style="display: flex; gap: 16px">{_img(source.name, before)}{_img(result.name, after)}</div>'
    return styled(pictures + note("Each move compiles the program anew, and runs it on the photograph."), "parts")


def _img(name: str, array: NDArray[np.generic]) -> str:
    from matplotlib.image import imsave

    picture = io.BytesIO()
    imsave(picture, stretched(array.astype(np.float32)), cmap="gray", vmin=0, vmax=1, format="jpeg")
    caption = escape(f"{name}: {' × '.join(map(str, array.shape))}")
    source = f"data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<div><div>{caption}</div><img alt="{caption}" src="{source}" style="max-height: 340px"></div>'
