"""Lesson 16: slide one stage, slide it in parallel strips, and slide a chain."""

from tekit import course, ir, te
from tekit.course.exercises.first_schedule import picture
from tekit.course.exercises.producers_and_bounds import is_stored, tone
from tekit.course.hints import Condition, Hint, called, held, unless


def streaks(height: int, width: int) -> list[te.Tensor]:
    (image,) = picture(height, width)
    toned = te.compute(image.shape, lambda r, x: tone(image[r, x]), name="toned")

    def streak(y: ir.Expr, x: ir.Expr) -> object:
        return toned[y, x] + toned[y + 1, x] + toned[y + 2, x] + toned[y + 3, x] + toned[y + 4, x]

    return [image, toned, te.compute((height - 4, width), streak, name="streak")]


def pyramid_level(height: int, width: int) -> list[te.Tensor]:
    (image,) = picture(height, width)
    halved = (height - 1) // 2
    toned = te.compute(image.shape, lambda r, x: tone(image[r, x]), name="toned")
    small = te.compute(
        (halved, width), lambda r, x: toned[2 * r, x] + 2 * toned[2 * r + 1, x] + toned[2 * r + 2, x], name="small"
    )
    large = te.compute((2 * halved - 2, width), lambda y, x: small[y // 2, x] + small[y // 2 + 1, x], name="large")
    detail = te.compute(large.shape, lambda y, x: 8 * toned[y + 2, x] - large[y, x], name="detail")
    return [image, toned, small, large, detail]


def _each_element_once(height: int, width: int) -> int:
    """The operations of a pyramid level: 6 for `toned`, 3 for `small`, and 3 for `large` with `detail`."""
    halved = (height - 1) // 2
    return (6 * height + 3 * halved + 3 * (2 * halved - 2)) * width


def _slides(name: str) -> Condition:
    ways = [called(primitive, name) for primitive in ("store_root", "store_at", "rolling_buffer")]
    return lambda attempt: any(way(attempt) for way in ways)


def _stored(name: str) -> Condition:
    return lambda attempt: is_stored(attempt, name)


def _rows_kept(count: int, hint: Hint) -> course.Goal:
    return course.at_most("scratch bytes", lambda height, width: count * width * 4, hint=hint)


def _parallel_steps(attempt: course.Attempt) -> int:
    """Of the longest parallel loop that holds the whole pipeline."""
    stores = attempt.statements(ir.Store)
    around_all = [loop for loop in attempt.loops("parallel") if all(store in ir.walk(loop.body) for store in stores)]
    return max([int(loop.extent.hi) for loop in around_all], default=0)


_STORE_TONED = unless(_stored("toned"), "Inlined, `toned` is worked out again by each of its readers. Store it.")
_A_ROW_AT_A_TIME: Hint = [
    unless(called("compute_at", "toned"), "Compute `toned` inside the loop over the rows of `streak`."),
    held("The ring is as large as one step's region, so compute `toned` for a single row of `streak`."),
]
_STRIPS = unless(called("split", "y"), "Split `y` into strips, which can run in parallel, and slide within each.")

once_each = course.Exercise(
    "Once each",
    streaks,
    shapes=[(68, 32), (13, 21)],
    hidden=[(5, 1), (40, 9)],
    goals=[
        course.at_most(
            "operations",
            lambda height, width: (6 * height + 4 * (height - 4)) * width,
            hint=[
                _STORE_TONED,
                unless(
                    _slides("toned"), "Four of a step's five rows were there a step ago. Store `toned` further out."
                ),
                "The ring starts again at each step of the loop where it is stored. Store it outside them all.",
            ],
        ),
        _rows_kept(5, _A_ROW_AT_A_TIME),
    ],
)

four_cores = course.Exercise(
    "Four cores",
    streaks,
    shapes=[(68, 32), (43, 21)],
    hidden=[(5, 1), (40, 9)],
    hint=[
        _STRIPS,
        "Each strip needs a ring of its own: `store_at` the parallel loop, and `compute_at` the one inside.",
    ],
    goals=[
        course.at_least(
            "parallel steps",
            4,
            _parallel_steps,
            hint=[
                _STRIPS,
                unless(called("parallel"), "Run the loop over the strips in parallel."),
                "`streak` has 64 rows. Do they make 4 strips, with `toned` computed inside each?",
            ],
        ),
        course.at_most(
            "operations",
            24_000,
            hint=[
                _STORE_TONED,
                unless(_slides("toned"), "Store `toned` at the loop over the strips, so that it slides within each."),
                "Each strip computes 4 rows to warm up. Have fewer strips, and store `toned` once for each.",
            ],
        ),
        _rows_kept(5, _A_ROW_AT_A_TIME),
    ],
)

the_detail = course.Exercise(
    "The detail",
    pyramid_level,
    shapes=[(41, 32), (13, 21)],
    hidden=[(5, 1), (24, 9)],
    hint=[
        unless(called("compute_inline", "large"), "Inline `large`, so that `small` is read in the loops of `detail`."),
        "A stage must be computed at a loop around all of its readers, and `detail` reads `toned` too.",
    ],
    goals=[
        course.at_most(
            "operations",
            _each_element_once,
            hint=[
                _STORE_TONED,
                unless(_stored("small"), "Each row of `small` is read by four rows of `large`. Store it."),
                unless(_slides("small"), "Rows of `small` are computed again at each step. Let it slide."),
                unless(_slides("toned"), "Let `toned` slide too."),
                "Compute both at the loop over the rows of `detail`, and store both outside it.",
            ],
        ),
        _rows_kept(
            8,
            [
                unless(
                    lambda attempt: not is_stored(attempt, "large"),
                    "Each value of `large` is read once, so it needs no memory.",
                ),
                unless(called("compute_at", "small"), "Compute `small` for each row of `detail`."),
                unless(called("compute_at", "toned"), "Compute `toned` for each row of `detail` too."),
                held("A ring is as large as one step's region, so take one row of `detail` in a step."),
            ],
        ),
    ],
)
