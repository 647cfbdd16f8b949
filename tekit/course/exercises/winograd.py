"""Lesson 7: a minimal filter by hand, and points that keep the error small."""

import functools
import math

import numpy as np

from tekit import course, ir, ops, te
from tekit.backends.inputs.sizes import Data
from tekit.course.attempts import Answer, Scheduled, inputs_among
from tekit.dsl.tensor import Operation, upstream


def _filtered(signal: Data, taps: Data) -> Data:
    """A row of outputs for each row of the signal."""
    windows = np.lib.stride_tricks.sliding_window_view(signal, len(taps), axis=1)
    return np.asarray(windows @ taps)


def two_taps(tiles: int) -> list[te.Tensor]:
    return [te.placeholder((tiles, 4), name="d"), te.placeholder((2,), name="g")]


def three_taps(tiles: int) -> list[te.Tensor]:
    return [te.placeholder((tiles, 8), name="d"), te.placeholder((3,), name="g")]


def products(attempt: course.Attempt) -> int:
    """How often the definition multiplies something made of the data by something made of the filter."""
    inputs = {tensor.op for tensor in inputs_among(attempt.args)}

    @functools.cache
    def made_of(value: ir.Expr) -> set[Operation]:
        loaded = [node.source.op for node in ir.nodes([value]) if isinstance(node, ir.Load)]
        return inputs.intersection(upstream(loaded))

    def on_worst_path(value: ir.Expr) -> set[ir.Expr]:
        """The products in `value`. Of a select, those of the branch that has more."""
        below = [on_worst_path(arg) for arg in value.args]
        if isinstance(value, ir.Select):
            return max(below, key=len)
        found = {product for each in below for product in each}
        is_product = isinstance(value, ir.Op) and value.name == "mul" and all(map(made_of, value.args))
        if is_product and made_of(value) == inputs:
            found.add(value)
        return found

    def count(op: Operation) -> int:
        if not isinstance(op, te.ComputeOp):
            raise course.AnswerError(f"the products of `{op.name}` cannot be counted.", "Write it with te.compute.")
        values = op.body if op.reduction is None else op.reduction.source
        steps = math.prod(int(axis.dom.extent) for axis in op.axis + op.reduce_axis if axis.dom)
        return steps * len(set().union(*map(on_worst_path, values)))

    return sum(count(op) for op in upstream(attempt.schedule.outputs) if op not in inputs)


def _with_points(answer: Answer, d: te.Tensor, g: te.Tensor) -> Scheduled:
    """F(6, 3) at the answer's points. It works in float64, so that poor points miss the goal but are still right."""
    made = ops.winograd_matrices(6, 3, answer())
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
    writes=_with_points,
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
