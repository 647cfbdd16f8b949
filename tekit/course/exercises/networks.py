"""Lesson 21: two of a graph compiler's passes, done by hand."""

from tekit import course, ir, te
from tekit.course.hints import called, held, unless


def _convolved(x: te.Tensor, w: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, x.shape[1]), "k")
    conv: te.Tensor = te.compute((x.shape[0], w.shape[1]), lambda p, c: te.sum(x[p, k] * w[k, c], axis=k), "conv")
    return conv


def conv_and_norm(pixels: int, channels: int, outputs: int) -> list[te.Tensor]:
    x, w = te.placeholder((pixels, channels), name="x"), te.placeholder((channels, outputs), name="w")
    mean, factor, shift = (te.placeholder((outputs,), name=name) for name in ("mean", "factor", "shift"))
    conv = _convolved(x, w)
    y = te.compute(conv.shape, lambda p, c: (conv[p, c] - mean[c]) * factor[c] + shift[c], "y")
    return [x, w, mean, factor, shift, y]


def end_of_a_block(pixels: int, channels: int, outputs: int) -> list[te.Tensor]:
    x, w = te.placeholder((pixels, channels), name="x"), te.placeholder((channels, outputs), name="w")
    bias, shortcut = te.placeholder((outputs,), name="bias"), te.placeholder((pixels, outputs), name="shortcut")
    conv = _convolved(x, w)
    biased = te.compute(conv.shape, lambda p, c: conv[p, c] + bias[c], "biased")
    added = te.compute(conv.shape, lambda p, c: biased[p, c] + shortcut[p, c], "added")
    return [x, w, bias, shortcut, conv, biased, added, te.compute(conv.shape, lambda p, c: te.max(added[p, c], 0), "y")]


def _folded_operations(pixels: int, channels: int, outputs: int) -> int:
    """The products and their sums, a bias for each result, and the work on the weights."""
    return (2 * channels + 1) * pixels * outputs + (channels + 2) * outputs


def _scales_the_weights(attempt: course.Attempt) -> bool:
    return any({each.name for each in stage.op.input_tensors} == {"w", "factor"} for stage in attempt.schedule.stages)


def _sums_are_vectorized(attempt: course.Attempt) -> bool:
    sums = [store for store in attempt.statements(ir.Store) if store.buffer.name.startswith("conv")]
    return all(any(loop.kind == "vectorized" for loop in attempt.loops_around(store)) for store in sums)


fold_the_norm = course.Exercise(
    "Fold the norm",
    conv_and_norm,
    shapes=[(40, 6, 8), (23, 5, 3)],
    hidden=[(31, 7, 9)],
    writes=course.definition,
    hint="Multiply out: (conv - mean) * factor + shift is conv * factor + (shift - mean * factor).",
    goals=[
        course.at_most(
            "operations",
            _folded_operations,
            hint=[
                unless(
                    _scales_the_weights,
                    "Scale the weights in a stage of their own, which reads only `w` and `factor`.",
                ),
                "The rest is one number for each channel. Work that out in a stage of its own too.",
            ],
        )
    ],
)

one_kernel = course.Exercise(
    "One kernel",
    end_of_a_block,
    shapes=[(24, 8, 32), (18, 5, 21)],
    hidden=[(7, 3, 40)],
    goals=[
        course.at_most(
            "scratch bytes",
            4 * 16 * 4,
            hint=[
                unless(called("compute_at", "conv"), "Tile `y`, and compute `conv` at the loop over its tiles."),
                unless(called("compute_inline", "biased"), "`biased` needs no memory at all: inline it."),
                unless(called("compute_inline", "added"), "`added` needs no memory either."),
                held("There is room for 64."),
            ],
        ),
        course.must(
            "the sums are vectorized",
            _sums_are_vectorized,
            hint="In `conv`, put `k` outside the tile's loops, and vectorize the channels.",
        ),
    ],
)
