"""Lesson 1: a definition, and two schedules of the blur."""

from tekit import course, ir, te
from tekit.course.hints import called, held, nested, unless

TAPS = 9


def picture(height: int, width: int) -> list[te.Tensor]:
    return [te.placeholder((height, width), name="image")]


def blur(height: int, width: int) -> list[te.Tensor]:
    (image,) = picture(height, width)
    dx, dy = te.reduce_axis((0, TAPS), "dx"), te.reduce_axis((0, TAPS), "dy")
    rows, columns = height - TAPS + 1, width - TAPS + 1
    across = te.compute((height, columns), lambda y, x: te.sum(image[y, x + dx] * (1 / TAPS), dx), name="across")
    blurred = te.compute((rows, columns), lambda y, x: te.sum(across[y + dy, x] * (1 / TAPS), dy), name="blurred")
    return [image, across, blurred]


def _recomputed(attempt: course.Attempt) -> int:
    """Each element takes a product for each tap, so a program that misstates which element is which still shows."""
    products = 0
    for store in attempt.statements(ir.Store):
        nodes = [node for node in ir.nodes([store.value]) if isinstance(node, ir.Op) and node.dtype == "float32"]
        products += attempt.times(store) * sum(node.name in ("mul", "fma") for node in nodes)
    height, width = attempt.shape
    elements: int = (2 * height - TAPS + 1) * (width - TAPS + 1)
    return max(attempt.trace.recomputed, products // TAPS - elements)


edges = course.Exercise(
    "Find the edges",
    picture,
    shapes=[(12, 17), (7, 5)],
    hidden=[(3, 2), (19, 31)],
    writes=course.definition,
    reference=lambda image: abs(image[:, 1:] - image[:, :-1]),
    hint="The pixel to the right of `image[y, x]` is `image[y, x + 1]`, and `te.abs` drops a sign.",
    goals=[
        course.at_most(
            "stores", lambda height, width: height * (width - 1), hint="One `te.compute` can hold the whole formula."
        )
    ],
)

strips = course.Exercise(
    "Strips that fit",
    blur,
    shapes=[(72, 72), (31, 21)],
    hidden=[(9, 9), (50, 13)],
    goals=[
        course.at_most(
            "scratch bytes",
            6400,
            hint=[
                unless(
                    called("compute_at", "across"),
                    "Compute `across` at the loop over strips. A strip of n rows then needs n + 8 rows of 256 bytes.",
                ),
                held("A strip of n rows needs n + 8 rows of 256 bytes, so try shorter strips."),
            ],
        ),
        course.at_most(
            "recomputed",
            1600,
            _recomputed,
            hint="Two strips that touch both compute the same 8 rows. Try fewer, taller strips.",
        ),
    ],
)

no_waste = course.Exercise(
    "Small, and nothing twice",
    blur,
    shapes=[(72, 72), (31, 45)],
    hidden=[(9, 57), (50, 33)],
    goals=[
        course.at_most(
            "scratch bytes",
            4800,
            hint=[
                unless(
                    called("compute_at", "across"), "`across` must be computed a piece at a time, with `compute_at`."
                ),
                held("There is room for 1,200, so make the pieces smaller."),
            ],
        ),
        course.at_most(
            "recomputed",
            lambda height, width: 0,
            _recomputed,
            hint=[
                unless(
                    called("split", "x"),
                    "Pieces overlap only above and below, so try upright strips: split `x`, and then reorder.",
                ),
                unless(
                    nested("x", "y"), "Reorder, so that the loop over upright strips is outside the loop over rows."
                ),
                "A piece still ends above the bottom of its strip. No loop over `y` may lie around `across`.",
            ],
        ),
        course.must(
            "the pieces run in parallel",
            lambda attempt: any(len(attempt.loops_around(loop)) == 0 for loop in attempt.loops("parallel")),
            hint=[
                unless(called("parallel", "blurred"), "Call `parallel` on the outermost loop of `blurred`."),
                "Your parallel loop is inside another, or has just one step. It must be the loop over pieces.",
            ],
        ),
    ],
)
