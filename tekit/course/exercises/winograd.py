"""Lesson 7: a minimal filter by hand, and points that keep the error small."""

from collections.abc import Sequence

import numpy as np

from tekit import course, ir, ops, te
from tekit.backends.inputs.sizes import Data
from tekit.course.attempts import Scheduled


def _filtered(signal: Data, taps: Data) -> Data:
    """A row of outputs for each row of the signal."""
    windows = np.lib.stride_tricks.sliding_window_view(signal, len(taps), axis=1)
    return np.asarray(windows @ taps)


def two_taps(tiles: int) -> list[te.Tensor]:
    return [te.placeholder((tiles, 4), name="d"), te.placeholder((2,), name="g")]


def three_taps(tiles: int) -> list[te.Tensor]:
    return [te.placeholder((tiles, 8), name="d"), te.placeholder((3,), name="g")]


def products(attempt: course.Attempt) -> int:
    """How often the program multiplies something made of the data by something made of the filter."""
    inputs = set(attempt.program.params[:2])
    holds: dict[object, set[object]] = {each: {each} for each in inputs}  # what each buffer and variable is made of

    def made_of(value: ir.Expr) -> set[object]:
        sources = [node.source if isinstance(node, ir.Load) else node for node in ir.nodes([value])]
        return {each for source in sources for each in holds.get(source, ())}

    def on_worst_path(value: ir.Expr) -> set[ir.Expr]:
        """The products in `value`. Of a select, those of the branch that has more."""
        below = [on_worst_path(arg) for arg in value.args]
        if isinstance(value, ir.Select):
            return max(below, key=len)
        found = {product for each in below for product in each}
        multiplies = isinstance(value, ir.Op) and value.name in ("mul", "fma")
        factors = list(map(made_of, value.args[:2])) if multiplies else []
        if all(factors) and set().union(*factors) == inputs:
            found.add(value)
        return found

    assignments = [stmt for stmt in attempt.statements() if isinstance(stmt, ir.Store | ir.Let)]
    for stmt in assignments * 2:  # twice, since a loop carries values back to earlier statements
        holds.setdefault(stmt.buffer if isinstance(stmt, ir.Store) else stmt.var, set()).update(made_of(stmt.value))
    if any(on_worst_path(stmt.value) for stmt in attempt.statements(ir.Let)):
        raise course.AnswerError("the products in an `ib.let` cannot be counted.", "Write them with te.compute.")
    return sum(attempt.times(store) * len(on_worst_path(store.value)) for store in attempt.statements(ir.Store))


def _with_points(chosen: Sequence[int | str], d: te.Tensor, g: te.Tensor) -> Scheduled:
    """F(6, 3) at the answer's points. It works in float64, so that poor points miss the goal but are still right."""
    made = ops.winograd_matrices(6, 3, chosen)
    AT, G, BT = (np.array(matrix, np.float64) for matrix in (made.output, made.filter, made.data))
    U = ops.matmul(ops.reshape(ops.cast(g, "float64"), (1, 3)), ops.const_matrix(G.T))
    V = ops.matmul(ops.cast(d, "float64"), ops.const_matrix(BT.T))
    wide = ops.matmul(te.compute(V.shape, lambda t, i: U[0, i] * V[t, i], "M"), ops.const_matrix(AT.T))
    growth = (np.abs(AT) @ (np.abs(G).sum(axis=1) * np.abs(BT).sum(axis=1))).max() / 3
    y = te.compute(wide.shape, lambda t, i: wide[t, i].astype("float32"), "y", attrs={"growth": growth})
    return te.create_schedule(y.op), [d, g, y]


four_products = course.Exercise(
    "Three outputs from four products",
    two_taps,
    shapes=[11, 5],
    hidden=[7],
    writes=course.definition,
    reference=_filtered,
    hint="With the matrices of F(3, 2), a tile's outputs are AT @ ((G @ g) * (BT @ d)).",
    goals=[
        course.at_most(
            "products of data and filter",
            lambda tiles: 4 * tiles,
            products,
            hint="Give the four products a stage of their own, of shape (tiles, 4), so that the outputs share them.",
        )
    ],
)

points = course.Exercise(
    "Choose the points",
    three_taps,
    shapes=[5],
    writes=course.choice(_with_points),
    reference=_filtered,
    hint='Return seven different numbers. Write a fraction as text, such as "1/3".',
    goals=[
        course.at_most(
            "growth",
            40,
            lambda attempt: attempt.schedule.outputs[0].attrs["growth"],
            hint="Points are raised to high powers, so keep them near 1 in size, yet well apart. Try fractions.",
        )
    ],
)
