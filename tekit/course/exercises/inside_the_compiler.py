"""Lesson 14: a pass over expressions, and a pass over loops."""

from collections.abc import Callable

from tekit import course, ir, te
from tekit.backends.sim import Model
from tekit.course.hints import unless


def quotients(length: int) -> list[te.Tensor]:
    A, B = te.placeholder((length,), name="A"), te.placeholder((length,), name="B")
    return [A, B, te.compute((length,), lambda i: A[i] / 4 + B[i] / 3 + 8 / A[i] + (A[i] - B[i]) / 0.5, name="C")]


def two_nests(rows: int, columns: int) -> list[te.Tensor]:
    A = te.placeholder((rows, columns), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    return [A, B, te.compute(A.shape, lambda y, x: B[y, x] + 1, name="C")]


def _first_by_columns(s: te.Schedule, A: te.Tensor, B: te.Tensor, C: te.Tensor) -> None:
    s[B].reorder(*reversed(B.op.axis))


def _divisions(by: Callable[[float], bool]) -> Callable[[course.Attempt], int]:
    def count(attempt: course.Attempt) -> int:
        nodes = ir.nodes([store.value for store in attempt.statements(ir.Store)])
        divisors = [node.args[1] for node in nodes if isinstance(node, ir.Op) and node.name == "div"]
        return sum(isinstance(divisor, ir.Const) and by(divisor.value) for divisor in divisors)

    return count


cheap_division = course.Exercise(
    "Multiply instead",
    quotients,
    shapes=[16, 5],
    hidden=[37],
    writes=course.pass_over(),
    hint="Only the divisor, `node.args[1]`, may be the constant, and the factor is 1 over it.",
    goals=[
        course.at_most(
            "divisions by a power of two",
            lambda length: 0,
            _divisions(lambda value: value != 3),
            hint=[
                unless(
                    lambda attempt: _divisions(lambda value: value != 3)(attempt) < 2,
                    'Look for an `ir.Op` named "div" whose second operand is an `ir.Const`, such as 4 or 0.5.',
                ),
                "One is left. Both 4 and 0.5 are powers of two.",
            ],
        ),
        course.must(
            "the division by 3 is left alone",
            _divisions(lambda value: value == 3),
            hint="No float is exactly 1/3, so multiplying would change the last bit of some results.",
        ),
    ],
)

interchange = course.Exercise(
    "Interchange loops",
    two_nests,
    shapes=[(80, 48), (7, 13)],
    hidden=[(33, 2), (1, 9)],
    writes=course.pass_over(_first_by_columns),
    model=Model(cache_bytes=4096, ways=64),
    hint="Each loop must keep its own `var` and `extent`. Change only which one holds the other.",
    goals=[
        course.at_most(
            "cache misses",
            1000,
            hint="Swap two loops only if the store's last index is the outer one's `var`. The second nest is fine.",
        )
    ],
)
