"""Lesson 6: a stride, a separable filter, and im2col in little memory."""

from tekit import course, te
from tekit.course.hints import called, held, unless


def halved(height: int, width: int) -> list[te.Tensor]:
    X, W = te.placeholder((height, width, 3), name="X"), te.placeholder((3, 3, 3, 4), name="W")
    ky, kx, c = (te.reduce_axis((0, 3), name) for name in ("ky", "kx", "c"))
    shape = (height - 1) // 2, (width - 1) // 2, 4
    Y = te.compute(shape, lambda y, x, o: te.sum(X[2 * y + ky, 2 * x + kx, c] * W[ky, kx, c, o], [ky, kx, c]), "Y")
    return [X, W, Y]


def outer_product_filter(height: int, width: int) -> list[te.Tensor]:
    X = te.placeholder((height, width), name="X")
    down, across = te.placeholder((7,), name="down"), te.placeholder((7,), name="across")
    ky, kx = te.reduce_axis((0, 7), "ky"), te.reduce_axis((0, 7), "kx")
    shape = height - 6, width - 6
    Y = te.compute(shape, lambda y, x: te.sum(X[y + ky, x + kx] * down[ky] * across[kx], [ky, kx]), "Y")
    return [X, down, across, Y]


def im2col(height: int, width: int) -> list[te.Tensor]:
    X, W = te.placeholder((height + 2, width + 2, 4), name="X"), te.placeholder((36, 8), name="W")
    patches = te.compute((height, width, 36), lambda y, x, k: X[y + k // 12, x + k // 4 % 3, k % 4], "patches")
    k = te.reduce_axis((0, 36), "k")
    return [X, W, patches, te.compute((height, width, 8), lambda y, x, o: te.sum(patches[y, x, k] * W[k, o], k), "Y")]


strided = course.Exercise(
    "Take longer steps",
    halved,
    shapes=[(13, 17), (8, 11)],
    hidden=[(7, 6)],
    writes=course.definition,
    hint="The window of output (y, x) has its top left corner at (2 * y, 2 * x).",
    goals=[
        course.at_most(
            "operations",
            lambda height, width: ((height - 1) // 2) * ((width - 1) // 2) * 4 * 27 * 2,
            hint="Three outputs in four are thrown away. Put the stride in the index of `X`, and use one stage.",
        )
    ],
)

separable = course.Exercise(
    "Two thin filters",
    outer_product_filter,
    shapes=[(24, 30), (17, 13)],
    hidden=[(19, 23)],
    writes=course.definition,
    hint="`down` goes with the steps along y, and `across` with those along x. Each stage needs its own reduce_axis.",
    goals=[
        course.at_most(
            "operations",
            lambda height, width: 2 * 14 * height * width,
            hint="Filter every row with `across` in one stage, and that stage's columns with `down` in a second.",
        )
    ],
)

little_memory = course.Exercise(
    "im2col in little memory",
    im2col,
    shapes=[(10, 12), (5, 7)],
    hidden=[(3, 11)],
    goals=[
        course.at_most(
            "scratch bytes",
            lambda height, width: 4 * 36 * 4,
            hint=[
                unless(called("split", "x"), "Split `x`, and compute the patches inside the outer of the two loops."),
                unless(called("compute_at", "patches"), "Compute the patches inside the outer loop of `x`."),
                held("There is room for 4 patches of 36."),
            ],
        ),
        course.at_most(
            "loads of X",
            lambda height, width: height * width * 36,
            lambda attempt: attempt.trace.of("X").loads,
            hint="A patch should be made once, and serve all 8 filters: compute it outside the loop over `o`.",
        ),
        course.must(
            "the filters are the lanes of a vector",
            lambda attempt: any(loop.var.name.startswith("o") for loop in attempt.loops("vectorized")),
            hint="`o` is the last axis of both `W` and `Y`. Move it inside `k`, and vectorize it.",
        ),
    ],
)
