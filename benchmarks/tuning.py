"""The schedule that the guided search finds, against the one that as many random trials find."""

from functools import partial

import numpy as np

import tekit
from benchmarks.harness import Race, Table, timed
from tekit import te, tune

SIDE, TRIALS = 192, 30


def matmul(n):
    A, B, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s, cfg = te.create_schedule(C.op), tune.get_config()
    tile = s.cache_write(C, "local")
    cfg.define_split("i", n, num_outputs=3, max_factor=16)
    cfg.define_split("j", n, num_outputs=3, max_factor=48)
    cfg.define_split("k", n, num_outputs=2, max_factor=4)
    cfg.define_annotate("tile", tile.op.axis, "try_unroll_vec")
    i, j = (cfg[name].apply(s, C, axis) for name, axis in zip("ij", C.op.axis, strict=True))
    s[C].reorder(i[0], j[0], i[1], j[1], i[2], j[2])
    s[C].vectorize(j[2])
    s[tile].compute_at(s[C], j[1])
    ko, ki = cfg["k"].apply(s, tile, s[tile].op.reduce_axis[0])
    s[tile].reorder(ko, ki, *s[tile].op.axis)
    s[tile].unroll(ki)
    cfg["tile"].apply(s, tile, s[tile].op.axis)
    return s, [A, B, C]


def race(seed):
    a, b = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), "float32")

    def best(name, strategy):
        found = tune.search(matmul, SIDE, trials=TRIALS, strategy=strategy, seed=seed, progress=False)
        function, arrays = tekit.build(*found.instantiate()), [tekit.nd.array(each) for each in (a, b, a)]
        return timed(name, lambda: function(*arrays), arrays[2].numpy)

    return Race(best("tekit", "guided"), [best("random search", "random")], a @ b, flop=2 * SIDE**3)


TABLES = [
    Table(
        f"Guided search, {TRIALS} trials of a {SIDE} x {SIDE} matmul on one thread",
        {f"seed {seed}": partial(race, seed) for seed in range(8)},
        mean_goal=1,
    )
]
