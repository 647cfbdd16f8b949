"""Image pipelines with no schedule, against Halide's two automatic schedulers.

Each pipeline is written once, against a `Language`, so both compilers get the same stages. An input has a margin for
the stencils to read, and both compilers know every size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Contestant, Race, Table, built, random, settings, timed
from tekit import te

HEIGHT, WIDTH = 1536, 2560


class Tekit:
    """A stage is a function of its indices, the outermost first."""

    def __init__(self) -> None:
        self.maximum, self.minimum, self.sqrt = te.max, te.min, te.sqrt

    @staticmethod
    def stage(name: str, shape: Sequence[int], body: Callable[..., Any]) -> Any:
        return te.compute(shape, body, name)


class Halide:
    def __init__(self) -> None:
        import halide

        self.halide = halide
        self.maximum, self.minimum, self.sqrt = halide.max, halide.min, halide.sqrt
        self.axes = [halide.Var(name) for name in "cyx"]

    def stage(self, name: str, shape: Sequence[int], body: Callable[..., Any]) -> Any:
        axes = self.axes[-len(shape) :]
        self.last = function = self.halide.Func(name)
        function[axes[::-1]] = body(*axes)
        return lambda *at: function[list(at[::-1])]


def total(terms: Any) -> Any:
    return reduce(lambda a, b: a + b, terms)


def smoothed(language: Any, name: str, image: Any, height: int, width: int, weights: Sequence[float]) -> Any:
    """A separable filter: down the columns, and then along the rows."""
    taps = list(enumerate(weights))
    down = language.stage(
        f"{name}_y", (height, width + len(taps) - 1), lambda y, x: total(image(y + k, x) * w for k, w in taps)
    )
    return language.stage(name, (height, width), lambda y, x: total(down(y, x + k) * w for k, w in taps))


def grey(language: Any, image: Any, margin: int) -> Any:
    shape = HEIGHT + margin, WIDTH + margin
    return language.stage(
        "grey", shape, lambda y, x: image(0, y, x) * 0.25 + image(1, y, x) * 0.625 + image(2, y, x) * 0.125
    )


def sobel(language: Any, image: Any, margin: int) -> tuple[Any, Any]:
    shape, taps = (HEIGHT + margin, WIDTH + margin), list(enumerate([0.125, 0.25, 0.125]))
    dx = language.stage("dx", shape, lambda y, x: total((image(y + k, x + 2) - image(y + k, x)) * w for k, w in taps))
    dy = language.stage("dy", shape, lambda y, x: total((image(y + 2, x + k) - image(y, x + k)) * w for k, w in taps))
    return dx, dy


def blur(language: Any, image: Any) -> Any:
    across = language.stage("across", (HEIGHT + 2, WIDTH), lambda y, x: total(image(y, x + k) for k in range(3)) / 3)
    return language.stage("blur", (HEIGHT, WIDTH), lambda y, x: total(across(y + k, x) for k in range(3)) / 3)


def unsharp_mask(language: Any, image: Any) -> Any:
    light = grey(language, image, 6)
    soft = smoothed(language, "soft", light, HEIGHT, WIDTH, [math.comb(6, k) / 64 for k in range(7)])
    ratio = language.stage("ratio", (HEIGHT, WIDTH), lambda y, x: 2 - soft(y, x) / light(y + 3, x + 3))
    return language.stage("sharp", (3, HEIGHT, WIDTH), lambda c, y, x: ratio(y, x) * image(c, y + 3, x + 3))


def harris_corners(language: Any, image: Any) -> Any:
    dx, dy = sobel(language, grey(language, image, 4), 2)

    def window_sum(name: str, a: Any, b: Any) -> Any:
        product = language.stage(name, (HEIGHT + 2, WIDTH + 2), lambda y, x: a(y, x) * b(y, x))
        places = [(i, j) for i in range(3) for j in range(3)]
        return language.stage(
            f"{name}_sum", (HEIGHT, WIDTH), lambda y, x: total(product(y + i, x + j) for i, j in places)
        )

    xx, yy, xy = window_sum("xx", dx, dx), window_sum("yy", dy, dy), window_sum("xy", dx, dy)
    trace = language.stage("trace", (HEIGHT, WIDTH), lambda y, x: xx(y, x) + yy(y, x))
    determinant = language.stage("determinant", (HEIGHT, WIDTH), lambda y, x: xx(y, x) * yy(y, x) - xy(y, x) * xy(y, x))
    return language.stage("corners", (HEIGHT, WIDTH), lambda y, x: determinant(y, x) - trace(y, x) * trace(y, x) / 16)


def edges(language: Any, image: Any) -> Any:
    """Smooth, take the gradient's length, and keep how far it stands above its neighbours'."""
    soft = smoothed(language, "soft", image, HEIGHT + 4, WIDTH + 4, [math.comb(4, k) / 16 for k in range(5)])
    dx, dy = sobel(language, soft, 2)
    shape = HEIGHT + 2, WIDTH + 2
    length = language.stage("length", shape, lambda y, x: language.sqrt(dx(y, x) * dx(y, x) + dy(y, x) * dy(y, x)))

    def ridge(y: Any, x: Any) -> Any:
        beside = language.minimum(length(y + 1, x) + length(y + 1, x + 2), length(y, x + 1) + length(y + 2, x + 1))
        return language.maximum(length(y + 1, x + 1) * 2 - beside, 0.0)

    return language.stage("edges", (HEIGHT, WIDTH), ridge)


def stencil_chain(language: Any, image: Any) -> Any:
    """Eight steps of diffusion."""
    for step in range(8):

        def diffused(y: Any, x: Any, last: Any = image) -> Any:
            around = last(y, x + 1) + last(y + 2, x + 1) + last(y + 1, x) + last(y + 1, x + 2)
            return last(y + 1, x + 1) * 0.5 + around * 0.125

        image = language.stage(f"step{step}", (HEIGHT + 14 - 2 * step, WIDTH + 14 - 2 * step), diffused)
    return image


class NumPy:
    """The judge: each stage is a whole array, and an index is a slice."""

    maximum, minimum, sqrt = np.maximum, np.minimum, np.sqrt

    class Span:
        def __init__(self, count: int, start: int = 0) -> None:
            self.count, self.start = count, start

        def __add__(self, shift: int) -> NumPy.Span:
            return NumPy.Span(self.count, self.start + shift)

    class Image:
        def __init__(self, values: Any) -> None:
            self.values = values

        def __call__(self, *at: Any) -> Any:
            return self.values[tuple(x if isinstance(x, int) else slice(x.start, x.start + x.count) for x in at)]

    def stage(self, name: str, shape: Sequence[int], body: Callable[..., Any]) -> Any:
        return NumPy.Image(body(*map(NumPy.Span, shape)))


@cache
def _load(scheduler: str) -> None:
    import halide

    (plugin,) = Path(halide.__file__).parent.glob(f"*/*autoschedule_{scheduler.lower()}.*")
    halide.load_plugin(str(plugin))


def in_halide(scheduler: str, pipeline: Callable[..., Any], pixels: Any, shape: Sequence[int]) -> Contestant:
    language = Halide()
    halide = language.halide
    _load(scheduler)
    image = halide.ImageParam(halide.Float(32), pixels.ndim, "image")
    pipeline(language, lambda *at: image[[halide.Expr(x) if isinstance(x, int) else x for x in at[::-1]]])
    output = language.last
    image.set_estimates([(0, side) for side in pixels.shape[::-1]])
    output.set_estimates([(0, side) for side in shape[::-1]])
    for axis, side in zip(output.args(), shape[::-1], strict=True):
        output.bound(axis, 0, side)
    target = halide.get_host_target()
    whole = halide.Pipeline(output)
    whole.apply_autoscheduler(target, halide.AutoschedulerParams(scheduler, {"parallelism": str(settings.threads)}))
    function, out = whole.compile_to_callable([image], target), np.empty(shape, "float32")
    # A schedule may read past the image, for values that it then throws away. So it gets the margin that it asks for.
    whole.infer_input_bounds(list(shape[::-1]), target)
    buffers = image.get(), halide.Buffer(out)
    buffers[0].fill(1)
    buffers[0].copy_from(halide.Buffer(pixels))
    return timed(scheduler, lambda: function(*buffers), lambda: out)


def race(pipeline: Callable[..., Any], margin: int, *planes: int) -> Race:
    pixels = 1 + np.abs(random(*planes, HEIGHT + margin, WIDTH + margin))
    image = te.placeholder(pixels.shape, name="image")
    expected = pipeline(NumPy(), NumPy.Image(pixels)).values
    peers = [in_halide(scheduler, pipeline, pixels, expected.shape) for scheduler in ("Adams2019", "Mullapudi2016")]
    return Race(built(pipeline(Tekit(), image), {image: pixels}), peers, expected)


ROWS = {
    "3 x 3 blur": partial(race, blur, 2),
    "unsharp mask": partial(race, unsharp_mask, 6, 3),
    "Harris corners": partial(race, harris_corners, 4, 3),
    "edges": partial(race, edges, 8),
    "chain of 8 stencils": partial(race, stencil_chain, 16),
}
TABLES = [Table(f"Image pipelines, {HEIGHT} x {WIDTH}", ROWS, mean_goal=1.3, each_goal=1)]
