"""The index arithmetic against brute force: every point of small grids, in Python's own integers."""

import itertools
import operator
import random

import numpy as np
import pytest

from tekit import te
from tekit.ir import index
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import loop_variable
from tekit.ir.prove import facts_from, holds, least, most
from tekit.ir.rewrite import substitute
from tekit.ir.spans import hull, relax


def truncated(a, b):
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


BY_A_CONSTANT = [
    *[(operator.mul, operator.mul), (operator.floordiv, operator.floordiv), (operator.mod, operator.mod)] * 3,
    (te.truncdiv, truncated),
    (te.truncmod, lambda a, b: a - truncated(a, b) * b),
    (operator.and_, operator.and_),
]
OF_TWO = [
    *[(operator.add, operator.add)] * 5,
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (te.min, np.minimum),
    (te.max, np.maximum),
    (lambda a, b: te.if_then_else(a < b, a + 1, b), lambda a, b: np.where(a < b, a + 1, b)),
    (lambda a, b: a // (abs(b) + 1), lambda a, b: a // (abs(b) + 1)),
    (lambda a, b: a % (abs(b) + 1), lambda a, b: a % (abs(b) + 1)),
]


class World:
    """Three loops and a size, with every point that they take. The last loop runs to the size."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        size = te.size_var("n")
        extents = [self.random.randint(2, 9) for _ in range(2)]
        self.loops = [*[loop_variable("i", index.number(extent)) for extent in extents], loop_variable("k", size)]
        rows = [row for row in itertools.product(*map(range, extents), range(5), range(6)) if row[2] < row[3]]
        self.points = dict(zip([*self.loops, size], np.array(rows).T, strict=True))

    def expression(self, depth):
        """A canonical node, and its values worked out on the way without it."""
        choice = self.random.random()
        if depth == 0:
            var = self.random.choice([*self.points, *self.loops[:2] * 2])
            offset = self.random.choice([0, 0, 0, 1, -1, 3, -5])
            return var + offset, self.points[var] + offset
        node, values = self.expression(depth - 1)
        if choice < 0.55:
            build, plain = self.random.choice(BY_A_CONSTANT)
            number = self.random.choice([1, 2, 2, 3, 4, 4, 6, 8, 12, 7, -1, -2, -3])
            return build(node, number), plain(values, number)
        (other, other_values), (build, plain) = (
            self.expression(self.random.randrange(depth)),
            self.random.choice(OF_TWO),
        )
        return build(node, other), plain(values, other_values)

    def values(self, node):
        return np.broadcast_to(evaluate(node, self.points), len(self.points[self.loops[0]]))


@pytest.mark.parametrize("batch", range(4))
def test_values_ranges_conditions_proofs_and_spans_agree_with_brute_force(batch):
    for seed in range(batch * 400, (batch + 1) * 400):
        check(seed)


def check(seed):
    world = World(seed)
    (a, plain_a), (b, plain_b) = (
        world.expression(world.random.randint(1, 5)),
        world.expression(world.random.randint(0, 3)),
    )
    np.testing.assert_array_equal(world.values(a), plain_a, f"seed {seed}: {a}")
    assert a.lo <= least(a) <= plain_a.min() and plain_a.max() <= most(a) <= a.hi, (seed, a)
    for compare in (operator.lt, operator.le, operator.eq, operator.ne):
        condition, truth = compare(a, b), compare(plain_a, plain_b)
        np.testing.assert_array_equal(world.values(condition), truth, f"seed {seed}: {condition}")
        np.testing.assert_array_equal(world.values(~condition), ~truth, f"seed {seed}: not {condition}")
        assert not holds(condition) or truth.all(), (seed, condition)
        assert not truth.any() or least(a, facts_from([condition])) <= plain_a[truth].min(), (seed, condition)
    relaxed = set(world.random.sample(world.loops, world.random.randint(1, 3)))
    spans = [relax(a, relaxed), relax(b, relaxed)]
    for span, plain in (
        (spans[0], plain_a),
        *[(hull(spans) if all(spans) else None, each) for each in (plain_a, plain_b)],
    ):
        if span:
            assert span.base.free.isdisjoint(relaxed) and span.width.free.isdisjoint(world.loops), (seed, a)
            assert (world.values(span.base) <= plain).all() and (plain <= world.values(span.last)).all(), (seed, a, b)
    first = world.loops[0]
    at_one = world.points[first] == 1
    np.testing.assert_array_equal(world.values(substitute(a, {first: index.ONE}))[at_one], plain_a[at_one])


def test_equal_indices_are_one_node():
    outer, inner, n = loop_variable("outer", index.number(9)), loop_variable("inner", index.number(4)), te.var("n")
    position = outer * 4 + inner
    assert position // 4 is outer
    assert position % 4 is inner
    assert position // 12 is outer // 3
    assert position // 6 * 6 + position % 6 is position
    assert (position // 2 // 3) is position // 6
    assert (n + 1) * (outer + 2) - n * outer is 2 * n + outer + 2
    assert (position < 20) is (outer < 5)
    assert (position < 36) is index.TRUE
    assert te.max(position - 1, 0) is te.max(position, 1) - 1
    assert te.max(1 - position, 0) is 1 - te.min(position, 1)


def test_a_fuse_of_a_split_of_a_fuse_folds_away():
    for rows, tiles, lanes, width in itertools.product([2, 49], [6, 7, 49], [1, 2, 4], [3, 4, 7, 14, 28]):
        fused, lane = loop_variable("fused", rows * tiles), loop_variable("lane", lanes)
        position = fused % tiles * lanes + lane % lanes
        assert position // width % 8 * width + position % width is position % (8 * width)
        assert position // width * width + position % width is position
        assert (position // width // 2 * 2 + position // width % 2) * width + position % width is position


def test_a_stripe_of_fused_rows_spans_two_rows():
    outer, inner = loop_variable("outer", index.number(8)), loop_variable("inner", index.number(9))
    assert relax((outer * 9 + inner) // 6, {inner}).width is index.ONE
