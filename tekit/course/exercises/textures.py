"""Lesson 9: choose a fold, shape a block for the texture cache, and keep a texel in registers."""

import math

from tekit import course, ir, te
from tekit.course.exercises.gpu_threads import IN_BLOCKS
from tekit.course.hints import called, unless
from tekit.runtime import texture


def mirrored(images: int, rows: int, columns: int, groups: int) -> list[te.Tensor]:
    X = te.placeholder((images, rows, columns, groups, 4), name="X")
    return [X, te.compute(X.shape, lambda n, y, x, g, lane: X[n, y, columns - 1 - x, g, lane], name="Y")]


def blurred(rows: int, columns: int) -> list[te.Tensor]:
    X = te.placeholder((rows + 2, columns + 2, 4), name="X")
    ry, rx = te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 3), "rx")
    return [X, te.compute((rows, columns, 4), lambda y, x, lane: te.sum(X[y + ry, x + rx, lane], [ry, rx]), name="Y")]


def product(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    """`depth` and `columns` count texels."""
    A, B = te.placeholder((rows, depth, 4), name="A"), te.placeholder((depth * 4, columns, 4), name="B")
    k, k_lane = te.reduce_axis((0, depth), "k"), te.reduce_axis((0, 4), "k_lane")
    C = te.compute(
        (rows, columns, 4),
        lambda i, j, lane: te.sum(A[i, k, k_lane] * B[k * 4 + k_lane, j, lane], axis=[k, k_lane]),
        name="C",
    )
    return [A, B, C]


def _reads_only_textures(attempt: course.Attempt) -> bool:
    accesses = attempt.trace.accesses
    loads = ~accesses.writes & (accesses.launch == accesses.launch.max())
    is_input = accesses.by_buffer(lambda buffer: buffer.tensor is not attempt.args[-1], bool)
    return not (loads & accesses.is_global & is_input).any()


def _longest_side(attempt: course.Attempt) -> int:
    images = [stmt.buffer for stmt in attempt.statements(ir.Allocate) if texture.is_texture(stmt.buffer)]
    return max((int(side) for image in images for side in texture.sides(image)), default=0)


def _blocks(attempt: course.Attempt) -> int:
    """Of the last kernel."""
    launches = attempt.trace.accesses.launches
    return math.prod(launches[-1][1].blocks.values()) if launches else 0


def _texels_of_b(attempt: course.Attempt) -> int:
    copies = [counts for buffer, counts in attempt.trace.by_buffer.items() if buffer.name.startswith("B.")]
    return sum(counts.texture_hits + counts.texture_misses for counts in copies)


THROUGH_TEXTURES = course.must(
    "the last kernel reads its inputs from textures",
    _reads_only_textures,
    hint=[
        unless(
            called("cache_read"),
            "Copy each input with cache_read and a texture's scope, and give the copy a kernel of its own.",
        ),
        "An input is still read from a buffer. Each needs a copy in a texture's scope, with a kernel of its own.",
    ],
)

fold_to_fit = course.Exercise(
    "A fold that fits",
    mirrored,
    shapes=[(2, 16, 16, 8), (3, 5, 7, 2)],
    hidden=[(1, 11, 3, 5)],
    target="sim",
    goals=[
        IN_BLOCKS,
        THROUGH_TEXTURES,
        course.at_most(
            "texels along the longest side",
            128,
            _longest_side,
            hint="There are 4,096 texels. Which scope puts two axes in the height and two in the width?",
        ),
    ],
)

blur = course.Exercise(
    "A blur with few misses",
    blurred,
    shapes=[(32, 64), (11, 13)],
    hidden=[(5, 23)],
    target="sim",
    goals=[
        IN_BLOCKS,
        THROUGH_TEXTURES,
        course.at_least("blocks", 32, _blocks, hint="Larger patches miss less, but leave units idle. Keep 64 texels."),
        course.at_most(
            "texture misses", 900, hint="A block also reads a border around its patch. Which shape has the least?"
        ),
    ],
)

reuse = course.Exercise(
    "Fetch once, use four times",
    product,
    shapes=[(32, 8, 8), (19, 3, 5)],
    hidden=[(7, 5, 11)],
    target="sim",
    goals=[
        IN_BLOCKS,
        THROUGH_TEXTURES,
        course.at_most(
            "texels of B fetched",
            2048,
            _texels_of_b,
            hint=[
                unless(
                    called("cache_read", "B", "local"),
                    'Compute s.cache_read(right, "local", [sums]) at `k_lane`, outside the rows, '
                    "and vectorize its lanes.",
                ),
                "The local copy saves fetches only if it is vectorized, and several rows are computed inside its loop.",
            ],
        ),
    ],
)
