"""Build and call in one step, with outputs that start as rubbish."""

import numpy as np

import tekit
from tekit import te


def run(schedule, args, *inputs, target="sim", shapes=None, **options):
    schedule = schedule or te.create_schedule([arg.op for arg in args[len(inputs) :]])
    results = args[len(inputs) :]
    shapes = shapes or [[int(extent) for extent in tensor.shape] for tensor in results]
    outputs = [np.full(shape, 77, tensor.dtype) for shape, tensor in zip(shapes, results, strict=True)]
    tekit.build(schedule, args, target, **options)(*inputs, *outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def small(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def two_stages(rows=10, columns=10):
    A = te.placeholder((rows, columns), name="A")
    P = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="P")
    C = te.compute(A.shape, lambda row, col: P[row, col] * 2, name="C")
    return A, P, C, te.create_schedule(C.op)


def row_sum(rows=3, columns=20):
    A = te.placeholder((rows, columns), name="A")
    k = te.reduce_axis((0, columns), "k")
    B = te.compute((rows,), lambda i: te.sum(A[i, k], axis=k), name="B")
    return A, k, B, te.create_schedule(B.op)
