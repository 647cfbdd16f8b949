"""Lesson 2: tile for the cache, and fuse for the vector unit."""

from tekit import course, ir, te
from tekit.backends.sim import Model
from tekit.course.hints import called, nested, unless


def transpose(rows: int, columns: int) -> list[te.Tensor]:
    A = te.placeholder((rows, columns), name="A")
    return [A, te.compute((columns, rows), lambda i, j: A[j, i], name="T")]


def brighten(height: int, width: int) -> list[te.Tensor]:
    image = te.placeholder((height, width, 3), name="image")
    return [image, te.compute(image.shape, lambda y, x, c: image[y, x, c] * 1.5, name="bright")]


def lanes(attempt: course.Attempt) -> int:
    return min([int(loop.extent) for loop in attempt.loops("vectorized")], default=1)


cache_friendly = course.Exercise(
    "Transpose within the cache",
    transpose,
    shapes=[(80, 112), (13, 37)],
    hidden=[(1, 5), (41, 17)],
    model=Model(cache_bytes=4096, ways=64),
    goals=[
        course.at_most(
            "cache misses",
            1300,
            hint=[
                unless(
                    called("split"),
                    "No order of two loops suits both `A` and `T`. "
                    "A line holds 16 values: tile so that each is used up.",
                ),
                unless(nested("j", "i"), "Splitting alone changes no order. Put an outer loop outside the other axis."),
                "A line holds 16 values, and the cache 64 lines. Size the tile to use up whole lines, and yet fit.",
            ],
        )
    ],
)

full_vectors = course.Exercise(
    "Fill the vectors",
    brighten,
    shapes=[(10, 24), (7, 8)],
    hidden=[(3, 40), (16, 16)],
    goals=[
        course.at_least(
            "lanes",
            lambda *shape: 8,
            lanes,
            hint=[
                unless(called("fuse", "c"), "Three colours fill only 3 lanes. Fuse `c` with `x`, then split."),
                unless(called("split"), "Split the fused loop, so that its inner part is as long as a vector."),
                unless(called("vectorize"), "Vectorize the inner part of the split."),
                "The vectorized loop is too short: its steps are the lanes.",
            ],
        ),
        course.must(
            "no guard",
            lambda attempt: not attempt.statements(ir.If),
            hint="Split by a factor that divides the loop. Every width here is a multiple of 8.",
        ),
        course.must(
            "the lanes are neighbours in memory",
            lambda attempt: not attempt.loops("vectorized") or _is_contiguous(attempt),
            hint="A pixel's colours lie side by side, so a step along `x` alone jumps 3 places.",
        ),
        course.must(
            "a loop is parallel",
            lambda attempt: attempt.loops("parallel"),
            hint="Rows do not depend on each other: give them to the cores.",
        ),
    ],
)


def _is_contiguous(attempt: course.Attempt) -> bool:
    accesses = attempt.trace.accesses
    steps, elements = accesses.order[accesses.writes], accesses.element[accesses.writes]
    return bool(((elements[1:] - elements[:-1])[steps[1:] == steps[:-1]] == 1).all())
