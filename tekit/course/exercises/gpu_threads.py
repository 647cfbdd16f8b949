"""Lesson 8: coalesce a kernel, fetch tiles together, and sum across threads."""

import math

from tekit import course, te
from tekit.course.hints import called, unless


def balanced(rows: int, columns: int, colours: int) -> list[te.Tensor]:
    X, gain = te.placeholder((rows, columns, colours), name="X"), te.placeholder((colours,), name="gain")
    return [X, gain, te.compute(X.shape, lambda y, x, c: X[y, x, c] * gain[c], name="Y")]


def layer(rows: int, columns: int, depth: int) -> list[te.Tensor]:
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((columns, depth), name="B")
    k = te.reduce_axis((0, depth), "k")
    return [A, B, te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")]


def summed(rows: int, columns: int) -> list[te.Tensor]:
    A, k = te.placeholder((rows, columns), name="A"), te.reduce_axis((0, columns), "k")
    return [A, te.compute((rows,), lambda i: te.sum(A[i, k], axis=k), name="S")]


def _fills_blocks(attempt: course.Attempt) -> bool:
    accesses = attempt.trace.accesses
    sizes = [math.prod(grid.threads.values()) for _, grid, _ in accesses.launches]
    return bool((accesses.launch >= 0).all()) and all(32 <= size <= 256 for size in sizes)


# Work outside a kernel, or in a block that no device could launch, would make the other counts meaningless.
IN_BLOCKS = course.must(
    "all the work is in blocks of 32 to 256 threads",
    _fills_blocks,
    hint=[
        unless(
            called("bind", "threadIdx"),
            "Split a loop by a number in that range, and bind the parts to blockIdx.x and threadIdx.x.",
        ),
        "A block has as many threads as its threadIdx loops have steps together. Every stage needs to be in one.",
    ],
)

white_balance = course.Exercise(
    "White balance, coalesced",
    balanced,
    shapes=[(32, 40, 3), (7, 37, 3)],
    hidden=[(5, 43, 4)],
    target="sim",
    goals=[
        IN_BLOCKS,
        course.at_most(
            "transactions",
            400,
            hint=[
                unless(
                    called("fuse", "c"),
                    "Neighbouring pixels are 3 floats apart. Fuse all three axes, "
                    "and split that loop into whole warps.",
                ),
                "A warp's 32 threads should take 32 neighbours. Is threadIdx.x the inner part, and a multiple of 32?",
            ],
        ),
    ],
)

dense = course.Exercise(
    "A dense layer through shared memory",
    layer,
    shapes=[(16, 64, 64), (11, 37, 41)],
    hidden=[(3, 33, 70)],
    target="sim",
    goals=[
        IN_BLOCKS,
        course.at_most(
            "transactions",
            400,
            hint=[
                unless(
                    called("compute_at", "shared"),
                    'For each operand, compute s.cache_read(operand, "shared", [sums]) at `k_outer`. Bind its columns '
                    "to threadIdx.x, and its rows, split by 8, to threadIdx.y.",
                ),
                unless(
                    called("bind", "shared"),
                    "Each thread fetches the whole tile. Bind the copy's loops, so that they share the work.",
                ),
                "Both operands need a tile, and in each fetch threadIdx.x should run along a row.",
            ],
        ),
        course.at_most(
            "bank conflicts",
            0,
            hint=[
                unless(
                    called("storage_align", "B"), "A warp reads a column of B's tile. Pad its rows with storage_align."
                ),
                "A column meets all 32 banks only if the stride of the rows is odd.",
            ],
        ),
    ],
)

row_sums = course.Exercise(
    "Row sums, a block for each row",
    summed,
    shapes=[(32, 256), (7, 101)],
    hidden=[(3, 67)],
    target="sim",
    goals=[
        IN_BLOCKS,
        course.at_most(
            "transactions",
            300,
            hint=[
                unless(
                    called("bind", "k"),
                    "Bind `i` to blocks. Split `k` by 32, and bind the part whose steps are neighbours in memory.",
                ),
                "A warp's 32 threads should read 32 neighbours. Which part of `k` moves one element at each step?",
            ],
        ),
    ],
)
