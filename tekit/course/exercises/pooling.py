"""Lesson 11: pooling on an NPU with small scratchpads."""

from tekit import course, npu, te
from tekit.course.hints import called, nested, unless
from tekit.dsl.reducers import Reducer

env = npu.Environment(scratchpads=dict.fromkeys(npu.Environment().scratchpads, 4096))


def _pooled(shape: tuple[int, int, int], cell: int, reducer: Reducer, name: str) -> list[te.Tensor]:
    image = te.placeholder(shape, env.dtype_w, "image")
    y, x = te.reduce_axis((0, cell), "y"), te.reduce_axis((0, cell), "x")
    smaller = (shape[0] // cell, shape[1] // cell, shape[2])
    return [image, te.compute(smaller, lambda i, j, c: reducer(image[i * cell + y, j * cell + x, c], [y, x]), name)]


def max_pool(height: int, width: int) -> list[te.Tensor]:
    return _pooled((height, width, 16), 2, te.max, "pooled")


def mean_pool(height: int, width: int) -> list[te.Tensor]:
    image, sums = _pooled((height, width, 64), 4, te.sum, "sums")
    area = te.const(16, env.dtype_w)
    return [image, sums, te.compute(sums.shape, lambda i, j, c: te.truncdiv(sums[i, j, c], area), "mean")]


no_stalls = course.Exercise(
    "No stalls",
    max_pool,
    shapes=[(8, 12), (6, 10)],
    hidden=[(2, 22)],
    target=env,
    goals=[
        course.at_most(
            "stalls",
            0,
            hint=[
                unless(
                    lambda attempt: nested("x", "i")(attempt) or nested("x", "j")(attempt),
                    "Different cells are independent. Move a loop over cells inside `x`.",
                ),
                "Too few other cells come between two merges into the same one. Put more of them inside `x`.",
            ],
        )
    ],
)

mean_that_fits = course.Exercise(
    "A mean that fits",
    mean_pool,
    shapes=[(16, 32), (8, 20)],
    hidden=[(4, 44)],
    target=env,
    hint=[
        unless(
            called("compute_at", "image"),
            "One cell of 64 channels takes 2 KiB. Compute the stages at the loop over the result's columns.",
        ),
        "One cell of 64 channels takes 2 KiB, and each scratchpad holds 4.",
    ],
    goals=[
        course.at_most(
            "cycles",
            6500,
            hint=[
                unless(
                    called("double_buffer"),
                    "Open the timeline. Does the vector unit stall? Does DMA wait for it? There is room for two cells.",
                ),
                unless(
                    nested("x", "c"),
                    "Each sum waits for the one before. Groups of channels are independent: move them inside.",
                ),
                "Open the timeline. Where does DMA still wait? It fetches ahead only along one loop.",
            ],
        )
    ],
)
