"""A call leaves Python, and the tensors that it was given, as it found them."""

import functools
import sys

import numpy as np
import pytest

import tekit
from tekit import ir, ops, te
from tekit.backends import oracle
from tests.core.running import run


def deep(depth=1200):
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: functools.reduce(lambda x, _: x + A[i], range(depth), A[i]), "B")
    return te.create_schedule(B.op), [A, B]


ONES = np.ones(4, "float32")
CALLS = {
    "repr": lambda s, args: repr(args[1].op.body[0]),
    "cache_write": lambda s, args: s.cache_write(args[1], "local"),
    "replay": lambda s, args: (s.cache_read(args[0], "local", [args[1]]), s.replay()),
    "InferBound": lambda s, args: te.schedule.InferBound(s),
    "print": lambda s, args: str(tekit.lower(s, args)),
    "html": lambda s, args: tekit.lower(s, args)._repr_html_(),
    "transform": lambda s, args: ir.transform_expressions(tekit.lower(s, args), lambda node: None),
    "cpu": lambda s, args: run(s, args, ONES, target="cpu"),
    "sim": lambda s, args: run(s, args, ONES, target="sim"),
    "time": lambda s, args: tekit.build(s, args, "sim").time_evaluator(number=1)(ONES, ONES.copy()),
    "passes": lambda s, args: tekit.build(s, args, "cpu").passes,
    "python": lambda s, args: tekit.build(s, args, "cpu").get_source("python"),
    "opencl": lambda s, args: tekit.opencl.source(tekit.lower(s, args)),
    "trace": lambda s, args: repr(tekit.trace(s, args)),
    "verify": lambda s, args: tekit.verify(s, args, "sim"),
    "oracle": lambda s, args: oracle.evaluate(args[1], {args[0]: ONES}),
    "telling": lambda s, args: oracle.telling_arguments(args),
    "ops.schedule": lambda s, args: [ops.schedule(args[1], target) for target in ("cpu", "opencl")],
    "explore": lambda s, args: tekit.explore(s, args).close(),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_deep_expression_has_room_during_a_call_and_the_limit_is_put_back(name):
    usual = sys.getrecursionlimit()
    CALLS[name](*deep())
    assert sys.getrecursionlimit() == usual < 2000


def test_the_limit_is_put_back_after_a_refusal():
    usual = sys.getrecursionlimit()
    with pytest.raises(tekit.LimitError):
        deep(2600)
    assert sys.getrecursionlimit() == usual


def test_making_a_scan_does_not_excuse_its_update_from_the_bounds_check():
    X, state = te.placeholder((4, 3), name="X"), te.placeholder((4, 3), name="state")
    update = te.compute((4, 3), lambda t, i: state[t - 1, i] + X[t, i], "update")
    te.scan(te.compute((1, 3), lambda _, i: X[0, i]), update, state)
    with pytest.raises(tekit.DefinitionError, match="at index -1"):
        tekit.lower(te.create_schedule(update.op), [X, state, update])
