"""Lesson 3: place the stages of a pipeline, and read safely past a border."""

import numpy as np

from tekit import course, ir, te
from tekit.backends.inputs.sizes import Data
from tekit.course.exercises.first_schedule import picture
from tekit.course.hints import called, held, unless


def pipeline(height: int, width: int) -> list[te.Tensor]:
    (image,) = picture(height, width)
    toned = te.compute(image.shape, lambda y, x: tone(image[y, x]), name="toned")
    slope = te.compute((height - 2, width), lambda y, x: toned[y + 2, x] - toned[y, x], name="slope")
    return [image, toned, slope, te.compute(slope.shape, lambda y, x: te.abs(slope[y, x]), name="strength")]


def tone(value: ir.Expr) -> ir.Expr:
    return ((value * 2 - 3) * value + 2) * value + 1


def is_stored(attempt: course.Attempt, name: str) -> bool:
    return any(stmt.buffer.name == name for stmt in attempt.statements(ir.Allocate))


def _clamps_below(attempt: course.Attempt) -> bool:
    computed = [stage.op for stage in attempt.schedule.stages if isinstance(stage.op, te.ComputeOp)]
    bodies = [value for op in computed for value in op.body]
    return any(isinstance(node, ir.Op) and node.name == "max" for node in ir.nodes(bodies))


def _with_borders(image: Data) -> Data:
    padded = np.pad(image, ((0, 0), (1, 1)), mode="edge")
    left, middle, right = padded[:, :-2], padded[:, 1:-1], padded[:, 2:]
    return np.asarray(left + middle + right)


place_stages = course.Exercise(
    "Place the stages",
    pipeline,
    shapes=[(66, 64), (13, 21)],
    hidden=[(3, 1), (40, 9)],
    goals=[
        course.at_most(
            "operations",
            42_000,
            hint=[
                unless(
                    lambda attempt: is_stored(attempt, "toned"),
                    "`toned` is costly and each value is read twice, so store it, in pieces that overlap little.",
                ),
                "Two pieces of `toned` that touch both compute the same 2 rows. Make them taller.",
            ],
        ),
        course.at_most(
            "scratch bytes",
            3000,
            hint=[
                unless(
                    lambda attempt: not is_stored(attempt, "slope"),
                    "Each value of `slope` is read once, so it needs no memory.",
                ),
                unless(called("compute_at", "toned"), "Compute `toned` a piece at a time."),
                held("There is room for 750, so make the pieces smaller."),
            ],
        ),
    ],
)

same_size = course.Exercise(
    "Keep the borders",
    picture,
    shapes=[(6, 11), (3, 2)],
    hidden=[(2, 1), (17, 23)],
    writes=course.definition,
    reference=_with_borders,
    hint=[
        unless(
            _clamps_below,
            "Clamp the index: `te.max(x - 1, 0)` is never left of the image. What is the last column's number?",
        ),
        "The columns are numbered from 0 to `width - 1`. Do both neighbours stay within them?",
    ],
    goals=[
        course.at_most(
            "scratch bytes",
            lambda *shape: 0,
            hint="Clamp the indices within one stage, or inline the padding and return `(s, result)`.",
        )
    ],
)
