"""Lesson 12: NMS by hand, with fewer tests on the CPU, and on many blocks of the GPU."""

import math

import numpy as np

from tekit import course, ir, te, tir
from tekit.backends.inputs.sizes import Data
from tekit.course.attempts import Answer, Scheduled
from tekit.course.boxes import DROPPED, KEPT, WAITING
from tekit.course.hints import unless
from tekit.dsl.buffers import DeclaredBuffer


def sorted_boxes(n: int) -> list[te.Tensor]:
    return [te.placeholder((n, 4), name="boxes")]


def _crowds(rng: np.random.Generator, n: int) -> dict[str, Data]:
    """Crowds of equal squares in a row, where the chains are long, and some IoUs are exactly a half."""
    x, y = rng.integers(0, 9, n), 20 * rng.integers(0, 2, n)
    # The last two boxes overlap only each other, so a loop that stops a step early is wrong.
    x[-2:] = 40, 41
    y[-2:] = 0
    return {"boxes": np.stack([x, y, x + 6, y + 6], axis=1).astype(np.float32)}


def _greedy(boxes: Data) -> Data:
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = shared.diagonal()
    drops = np.triu(shared / (areas[:, None] + areas - shared) >= 0.5, 1)
    state = np.full(len(boxes), WAITING, np.int32)
    for i in range(len(boxes)):
        if state[i] != DROPPED:
            state[i] = KEPT
            state[drops[i]] = DROPPED
    return state


def _by_hand(answer: Answer, boxes: te.Tensor) -> Scheduled:
    """The student writes `answer(ib, boxes, state, n)`."""
    n = int(boxes.shape[0])

    def body(ins: list[DeclaredBuffer], outs: list[DeclaredBuffer]) -> object:
        ib = tir.ir_builder.create()
        answer(ib, ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]), n)
        return ib.get()

    state = te.extern((n,), [boxes], body, name="state", dtype="int32")
    return te.create_schedule(state), [boxes, state]


def _grids(attempt: course.Attempt) -> list[tuple[int, int]]:
    """The blocks, and the threads in each, of every kernel."""

    def count(kernel: ir.Kernel, blocks: bool) -> int:
        return math.prod(int(side.extent) for side in kernel.threads if side.is_block == blocks)

    return [(count(kernel, True), count(kernel, False)) for kernel in attempt.statements(ir.Kernel)]


def _skips_dropped_boxes(attempt: course.Attempt) -> bool:
    """Whether the inner loop asks about a box's state."""
    tests = [stmt for stmt in attempt.statements(ir.If) if len(attempt.loops_around(stmt)) > 1]
    reads = ir.nodes([test.condition for test in tests])
    return any(isinstance(node, ir.Load) and node.source.name == "state" for node in reads)


def _host_loops(attempt: course.Attempt) -> bool:
    return any(attempt.loops_around(kernel) for kernel in attempt.statements(ir.Kernel))


_RULE = "Only a box that is kept may drop others, and only later ones, at an IoU of 0.5 or more."

fewer_tests = course.Exercise(
    "Test fewer pairs",
    sorted_boxes,
    shapes=[60, 23],
    hidden=[37],
    writes=_by_hand,
    reference=_greedy,
    inputs=_crowds,
    hint=_RULE,
    goals=[
        course.at_most(
            "loads of boxes",
            800,
            lambda attempt: attempt.trace.of("boxes").loads,
            hint=[
                unless(_skips_dropped_boxes, "A box that is already dropped need not be tested again."),
                "The kept box's corners are the same at every step of the inner loop. How often are they read?",
            ],
        )
    ],
)

many_blocks = course.Exercise(
    "More boxes than a block has threads",
    sorted_boxes,
    shapes=[40, 16],
    hidden=[21],
    writes=_by_hand,
    target="sim",
    reference=_greedy,
    inputs=_crowds,
    hint=[
        unless(
            _host_loops,
            "Blocks can wait for each other only at the end of a kernel, so let the host run the loop over `i`.",
        ),
        _RULE,
    ],
    goals=[
        course.at_most(
            "threads in a block",
            16,
            lambda attempt: max((threads for _, threads in _grids(attempt)), default=0),
            hint="This GPU has no larger blocks. Use several.",
        ),
        course.must(
            "each box has a thread",
            lambda attempt: max(map(math.prod, _grids(attempt)), default=0) >= attempt.shape[0],
            hint="Launch (n + 15) // 16 blocks, and guard the spare threads of the last.",
        ),
    ],
)
