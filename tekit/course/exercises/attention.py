"""Lesson 17: write the online softmax as a scan, attach one, and share its tiles among a block's threads."""

import math

import numpy as np

from tekit import course, ir, te
from tekit.backends.inputs.sizes import Data
from tekit.backends.sim import Model
from tekit.course.hints import called, held, unless
from tekit.dsl.scan import ScanOp

_WIDTH = _TILE = 8


def one_query(keys: int) -> list[te.Tensor]:
    return [te.placeholder((keys,), name="scores"), te.placeholder((keys,), name="values")]


def _large_scores(rng: np.random.Generator, keys: int) -> dict[str, Data]:
    """They rise from where `exp` gives 0 to where it overflows, and the last few all count."""
    scores = rng.integers(-2, 3, keys) + np.where(np.arange(keys) < keys // 2, -300, 200 if keys % 2 else -150)
    scores[-2:] += 2
    return {"scores": scores.astype(np.float32), "values": rng.integers(1, 10, keys).astype(np.float32)}


def _mixed(scores: Data, values: Data) -> Data:
    weights = np.exp(scores - scores.max())
    return np.array([weights @ values / weights.sum()], np.float32)


def _online(words: int, causal: bool) -> list[te.Tensor]:
    """Q, K, V, the scores, the update that reads V, the scan, and the result."""
    Q, K, V = (te.placeholder((words, _WIDTH), name=name) for name in "QKV")
    d, j = te.reduce_axis((0, _WIDTH), "d"), te.reduce_axis((0, _TILE), "j")
    by_query = words // _TILE + 1, words
    states = [te.placeholder(shape, name="state") for shape in (by_query, by_query, (*by_query, _WIDTH))]

    def score(i: ir.Expr, k: ir.Expr) -> object:
        return te.sum(Q[i, d] * K[k, d], d, init=te.if_then_else(k <= i, 0.0, -math.inf) if causal else None)

    def next_mix(t: ir.Expr, i: ir.Expr, c: ir.Expr) -> object:
        return te.sum(weights[t, i, j] * V[(t - 1) * _TILE + j, c], j, init=states[2][t - 1, i, c] * decay[t, i])

    def result(i: ir.Expr, c: ir.Expr) -> object:
        t = i // _TILE + 1 if causal else words // _TILE
        return running[t, i, c] / totals[t, i]

    scores = te.compute((words, words), score, "scores")
    largest = te.compute(
        by_query, lambda t, i: te.max(scores[i, (t - 1) * _TILE + j], j, init=states[0][t - 1, i]), "largest"
    )
    decay = te.compute(by_query, lambda t, i: te.exp(states[0][t - 1, i] - largest[t, i]), "decay")
    weights = te.compute(
        (*by_query, _TILE), lambda t, i, k: te.exp(scores[i, (t - 1) * _TILE + k] - largest[t, i]), "weights"
    )
    total = te.compute(
        by_query, lambda t, i: te.sum(weights[t, i, j], j, init=states[1][t - 1, i] * decay[t, i]), "total"
    )
    mix = te.compute(states[2].shape, next_mix, "mix")
    starts = [
        te.compute((1, words), lambda t, i: te.min_value("float32"), "start"),
        te.compute((1, words), lambda t, i: 0.0, "start"),
        te.compute((1, words, _WIDTH), lambda t, i, c: 0.0, "start"),
    ]
    _, totals, running = te.scan(starts, [largest, total, mix], states, name="running")
    return [Q, K, V, scores, mix, running, te.compute((words, _WIDTH), result, "out")]


def masked(words: int) -> list[te.Tensor]:
    return [tensor for tensor in _online(words, causal=True) if tensor.name != "mix"]


def unmasked(words: int) -> list[te.Tensor]:
    return _online(words, causal=False)


def _scan_states(attempt: course.Attempt) -> int:
    return sum(stage.op.num_outputs for stage in attempt.schedule.stages if isinstance(stage.op, ScanOp))


def _decays(attempt: course.Attempt) -> bool:
    """Whether some `exp` reads a state: the decay needs the largest score of the step before."""
    ops = [stage.op for stage in attempt.schedule.stages]
    states = {state for op in ops if isinstance(op, ScanOp) for state in op.state_placeholder}
    bodies = [value for op in ops if isinstance(op, te.ComputeOp) for value in op.body]
    powers = [node for node in ir.nodes(bodies) if isinstance(node, ir.Op) and node.name == "exp"]
    return any(isinstance(node, ir.Load) and node.source in states for node in ir.nodes(powers))


def _furthest_step_back(attempt: course.Attempt) -> int:
    """How far before the latest score so far any load of a score lies."""
    trace = attempt.trace
    read = trace.accesses.element[trace.of("scores").rows]
    return int((np.maximum.accumulate(read) - read).max())


_THREE_STATES = unless(
    lambda attempt: _scan_states(attempt) >= 3,
    "Give `te.scan` three states of `n + 1` rows: the largest score, the total weight, and the mix of values.",
)
_ATTACH = [
    unless(called("compute_at", "running"), "Compute the scan, `running`, for a block of queries at a time."),
    unless(called("compute_at", "scores"), "Compute `scores` for each step of the scan: `s[running].op.axis[0]`."),
]

one_pass = course.Exercise(
    "One pass",
    one_query,
    shapes=[41, 12],
    hidden=[1, 29],
    writes=course.definition,
    reference=_mixed,
    inputs=_large_scores,
    hint=[
        _THREE_STATES,
        unless(_decays, "When the largest score grows, both sums must shrink, by `exp(old largest - new largest)`."),
        'Row `t` takes score `t - 1`, and the result is in row `n`. Start the largest at `te.min_value("float32")`.',
    ],
    goals=[
        course.at_most(
            "furthest step back in the scores",
            lambda keys: 0,
            _furthest_step_back,
            hint=[_THREE_STATES, "Let only the scan's updates read `scores`, and each only score `t - 1`."],
        ),
        course.at_most(
            "scratch bytes",
            lambda keys: 64,
            hint=[_THREE_STATES, held("Read only the scan's last row, so that it folds into a ring.")],
        ),
    ],
)

in_blocks = course.Exercise(
    "How many queries?",
    masked,
    shapes=[64, 24],
    hidden=[8],
    model=Model(cache_bytes=4096, ways=64),
    goals=[
        course.at_most(
            "operations",
            90_000,
            hint=[*_ATTACH, "A block's scan runs as far as its last query needs. Keep a block within one tile."],
        ),
        course.at_most("scratch bytes", 1500, hint=[*_ATTACH, held("Take fewer queries in a block.")]),
        course.at_most(
            "cache misses",
            330,
            hint=[
                *_ATTACH,
                unless(
                    called("split", "i"), "Each query reads the keys again. Split `i`, so that a block shares them."
                ),
                "Take as many queries in a block as the other two goals allow.",
            ],
        ),
    ],
)

share_the_keys = course.Exercise(
    "Share the keys",
    unmasked,
    shapes=[64, 40],
    hidden=[8],
    target="sim",
    hint="Compute each shared tile at the scan's step, and bind 32 steps of its copy to `threadIdx.x`.",
    goals=[
        course.must(
            "it is one kernel",
            lambda attempt: len(attempt.statements(ir.Kernel)) == 1,
            hint=[*_ATTACH, "Bind the queries to blocks and threads, and attach every other stage inside them."],
        ),
        course.at_most(
            "transactions",
            400,
            hint=[
                unless(called("cache_read", "K", "shared"), 'Start with `s.cache_read(K, "shared", [scores])`.'),
                unless(called("cache_read", "V", "shared"), "Do the same for `V`, which `mix` reads."),
                unless(
                    called("cache_read", "Q"), "Each thread reads its query for every key. Keep it in local memory."
                ),
                "Let neighbouring threads fetch neighbouring values: fuse a tile's axes, split by 32, and bind.",
            ],
        ),
    ],
)
