"""Lesson 5: a register tile, and a packed panel."""

import math

from tekit import course, ir, te
from tekit.backends.sim import Model
from tekit.course.hints import called, held, unless


def product(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), "k")
    return [A, B, te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")]


def _tile(attempt: course.Attempt) -> tuple[list[ir.For], list[ir.Load]]:
    """The unrolled and vectorized loops that directly hold the multiply-add, and its two operands."""
    for store in attempt.statements(ir.Store):
        operands = [node for node in ir.nodes([store.value]) if isinstance(node, ir.Load)]
        operands = [load for load in operands if load.source is not store.buffer]
        if len(operands) == 2:
            loops: list[ir.For] = []
            for loop in reversed(attempt.loops_around(store)):
                if loop.kind not in ("unrolled", "vectorized") or not any(loop.var in at.free for at in store.indices):
                    break
                loops.append(loop)
            return loops, operands
    raise course.AnswerError("this program has no multiply-add.")


def values_fetched(attempt: course.Attempt) -> float:
    """For each multiply-add, if what one step of a tile reads is kept in registers for that step."""
    loops, operands = _tile(attempt)
    fetched = sum(math.prod(int(loop.extent) for loop in loops if loop.var in load.free) for load in operands)
    return fetched / math.prod(int(loop.extent) for loop in loops)


def sums(attempt: course.Attempt) -> int:
    return math.prod(int(loop.extent) for loop in _tile(attempt)[0])


def _larger_tile(attempt: course.Attempt) -> str:
    sides = " × ".join(str(loop.extent) for loop in reversed(_tile(attempt)[0]))
    return f"Your tile is {sides}. In one of r × c, r + c values feed r * c multiply-adds: go squarer, or larger."


_STORED_ONCE = course.at_most(
    "stores to C",
    lambda rows, depth, columns: rows * columns,
    lambda attempt: attempt.trace.of("C").stores,
    hint='Add up in a tile of its own, from `s.cache_write(C, "local")`, and write it out once.',
)
_REUSED = course.at_most(
    "values fetched per multiply-add",
    0.4,
    values_fetched,
    hint=[
        unless(
            lambda attempt: called("unroll")(attempt) and called("vectorize")(attempt),
            "Inside `k`, unroll r rows and vectorize c columns: r + c values then feed r * c multiply-adds.",
        ),
        unless(
            lambda attempt: len(_tile(attempt)[0]) > 1,
            "The unrolled and vectorized loops must be those of the stage that adds up, and both inside `k`.",
        ),
        _larger_tile,
    ],
)

small_registers = course.Exercise(
    "A tile for a small processor",
    product,
    shapes=[(24, 16, 48), (7, 5, 19)],
    hidden=[(13, 11, 9)],
    goals=[
        _STORED_ONCE,
        _REUSED,
        course.at_most("sums in the tile", 32, sums, hint="They must fit in 8 registers of 4 lanes."),
        course.at_most(
            "scratch bytes",
            128,
            hint=[
                unless(called("compute_at"), "Compute the tile of sums at the innermost loop over tiles."),
                held("There is room for one tile of 32."),
            ],
        ),
        course.must(
            "the columns are vectorized",
            lambda attempt: any(loop.kind == "vectorized" for loop in _tile(attempt)[0]),
            hint=[
                unless(called("vectorize", "local"), "Vectorize the last axis of the stage that adds up."),
                "The vectorized loop must have several steps, and hold the multiply-add.",
            ],
        ),
    ],
)

pack = course.Exercise(
    "Stop the thrashing",
    product,
    shapes=[(32, 48, 128), (7, 5, 19)],
    hidden=[(13, 11, 37)],
    model=Model(cache_bytes=8192, ways=4),
    goals=[
        _REUSED,
        course.at_most("sums in the tile", 96, sums, hint="A larger tile would spill out of the registers."),
        course.at_most(
            "cache misses",
            2500,
            hint=[
                unless(
                    called("cache_read", "B"),
                    "A panel's rows lie 512 bytes apart, so they evict each other. Copy it once, for all its tiles.",
                ),
                unless(
                    called("compute_at", "B"),
                    "A copy of all of `B` has rows just as far apart. Compute it a panel at a time.",
                ),
                "Each panel should be copied once, so its loop goes outermost, and be a whole line of 16 values wide.",
            ],
        ),
    ],
)
