"""Plain loops that have taken the first advice at most ten times, against the automatic schedule."""

from functools import partial

import numpy as np

import tekit
from benchmarks.harness import Contestant, Race, Table, random, timed
from tekit import te


def matmul(n):
    A, B, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    return [A, B, te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")]


def blur(height, width):
    A = te.placeholder((height + 2, width + 2), name="A")
    X = te.compute((height + 2, width), lambda y, x: (A[y, x] + A[y, x + 1] + A[y, x + 2]) / 3, name="across")
    return [A, te.compute((height, width), lambda y, x: (X[y, x] + X[y + 1, x] + X[y + 2, x]) / 3, name="down")]


def transposition(n):
    A = te.placeholder((n, n), name="A")
    return [A, te.compute((n, n), lambda i, j: A[j, i], name="B")]


def follow(args, target):
    """The schedule that the first advice leads to, and the advice that was taken."""
    s, taken = te.create_schedule(args[-1].op), []
    while len(taken) < 10 and (advice := tekit.advise(s, args, target)):
        taken.append(advice[0])
        s, args = advice[0].apply()
    return s, taken


def on_the_cpu(define, *sizes):
    args = define(*sizes)
    inputs = [tekit.nd.array(random(*map(int, each.shape))) for each in args[:-1]]

    def contestant(name, s):
        function, out = tekit.build(s, args), tekit.nd.empty([*map(int, args[-1].shape)])
        return timed(name, lambda: function(*inputs, out), lambda: np.asarray(out))

    automatic = contestant("ops.schedule", tekit.ops.schedule(args[-1], "cpu"))
    return Race(contestant("tekit", follow(args, "cpu")[0]), [automatic], automatic.result())


def on_the_simulator(define, *sizes):
    args = define(*sizes)
    schedules = follow(args, "sim")[0], tekit.ops.schedule(args[-1], "sim")
    advised, automatic = (tekit.trace(s, args).gpu_time for s in schedules)
    return Race(Contestant("tekit", lambda: advised), [Contestant("ops.schedule", lambda: automatic)], turns=1)


TABLES = [
    Table(
        "Following the advice",
        {
            "matmul 1024": partial(on_the_cpu, matmul, 1024),
            "matmul 509": partial(on_the_cpu, matmul, 509),
            "blur 2048 x 3072": partial(on_the_cpu, blur, 2048, 3072),
            "blur 598 x 510": partial(on_the_cpu, blur, 598, 510),
            "GPU transposition 2048, estimated": partial(on_the_simulator, transposition, 2048),
        },
        each_goal=0.5,
    )
]
