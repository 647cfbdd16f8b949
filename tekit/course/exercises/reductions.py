"""Lesson 4: reorder a reduction, and factor one."""

from tekit import course, te
from tekit.backends.sim import Model
from tekit.course.hints import called, nested, unless


def column_maxima(rows: int, columns: int) -> list[te.Tensor]:
    A, k = te.placeholder((rows, columns), name="A"), te.reduce_axis((0, rows), "k")
    return [A, te.compute((columns,), lambda j: te.max(A[k, j], axis=k), name="M")]


def dot(length: int) -> list[te.Tensor]:
    X, Y = te.placeholder((length,), name="X"), te.placeholder((length,), name="Y")
    k = te.reduce_axis((0, length), "k")
    return [X, Y, te.compute((1,), lambda i: te.sum(X[k] * Y[k], axis=k), name="D")]


def steps(attempt: course.Attempt) -> int:
    """The stores that run one after another, where a vector's lanes count as one."""
    accesses = attempt.trace.accesses
    return len(set(accesses.order[accesses.writes].tolist()))


along_rows = course.Exercise(
    "Column maxima, a row at a time",
    column_maxima,
    shapes=[(96, 80), (11, 29)],
    hidden=[(1, 3), (37, 41)],
    model=Model(cache_bytes=4096, ways=64),
    goals=[
        course.at_most(
            "cache misses",
            600,
            hint=[
                unless(nested("k", "j"), "The inner loop walks down a column. Move `k` outside `j`."),
                "Too few columns are inside `k` to use up a line, which holds 16.",
            ],
        ),
        course.at_most(
            "steps",
            1000,
            steps,
            hint=[
                unless(
                    called("split", "j"), "Columns do not depend on each other. Split `j` by 8 or more, and vectorize."
                ),
                unless(called("vectorize"), "Vectorize the inner part of `j`."),
                "The vectorized loop needs 8 steps or more.",
            ],
        ),
    ],
)

fast_dot = course.Exercise(
    "A dot product on every lane",
    dot,
    shapes=[2048, 1001],
    hidden=[5, 4099],
    goals=[
        course.at_most(
            "steps",
            300,
            steps,
            hint=[
                unless(
                    called("split", "k"),
                    "Split `k` by 16, `rfactor` the inner part, and vectorize the new stage's first axis.",
                ),
                unless(called("rfactor"), "`rfactor` the inner part of `k`, to give each lane a sum of its own."),
                unless(called("vectorize"), "Vectorize the first axis of the stage that `rfactor` returned."),
                "There is a lane for each partial sum, and 2,048 values need 8 lanes or more.",
            ],
        ),
        course.at_most("scratch bytes", 512, hint="A few partial sums are enough. Did you factor the long part?"),
    ],
)
