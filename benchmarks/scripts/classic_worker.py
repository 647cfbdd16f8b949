"""A plain classic-TVM script, run alike by TVM and by `tekit.classic`, that times what each input line asks for.

A line is `lower|build|run NAME`. Each lowering and build is of a size not seen before, so no cache answers it.
"""

import itertools
import statistics
import sys
import time

import numpy as np
import tvm
from tvm import te


def matmul(size):
    """Panels of B packed beside a 4 x 16 register tile."""
    A, B = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    packed = te.compute((size // 16, size, 16), lambda panel, k, lane: B[k, panel * 16 + lane], name="packed")
    k = te.reduce_axis((0, size), "k")
    C = te.compute(A.shape, lambda i, j: te.sum(A[i, k] * packed[j // 16, k, j % 16], axis=k), name="C")
    s = te.create_schedule(C.op)
    sums = s.cache_write(C, "local")
    panel, lane = s[C].split(C.op.axis[1], 16)
    band, row = s[C].split(C.op.axis[0], 4)
    s[C].reorder(panel, band, row, lane)
    s[C].parallel(panel)
    s[packed].compute_at(s[C], panel)
    s[packed].vectorize(packed.op.axis[2])
    s[sums].compute_at(s[C], band)
    s[sums].reorder(k, *sums.op.axis)
    for stage, (rows, lanes) in (C, (row, lane)), (sums, sums.op.axis):
        s[stage].unroll(rows)
        s[stage].vectorize(lanes)
    return s, [A, B, C], lambda a, b: a @ b


def blur(size):
    """A 3 x 3 box filter in two passes, a strip of rows at a time. No tile divides the image."""
    image = te.placeholder((size + 2, size + 2), name="image")
    across = te.compute((size + 2, size), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2], name="across")
    out = te.compute((size, size), lambda y, x: across[y, x] + across[y + 1, x] + across[y + 2, x], name="out")
    s = te.create_schedule(out.op)
    strip, _ = s[out].split(out.op.axis[0], 32)
    s[out].parallel(strip)
    s[across].compute_at(s[out], strip)
    for stage in across, out:
        s[stage].vectorize(s[stage].split(stage.op.axis[1], 16)[1])
    return s, [image, out], lambda a: np.lib.stride_tricks.sliding_window_view(a, (3, 3)).sum((2, 3))


def _convolution(size):
    X, W = te.placeholder((size + 2, size + 2, 64), name="X"), te.placeholder((3, 3, 64, 64), name="W")
    dy, dx, c = (te.reduce_axis((0, extent), name) for extent, name in ((3, "dy"), (3, "dx"), (64, "c")))
    Y = te.compute((size, size, 64), lambda y, x, f: te.sum(X[y + dy, x + dx, c] * W[dy, dx, c, f], [dy, dx, c]), "Y")
    s = te.create_schedule(Y.op)
    return s, X, W, Y, s.cache_write(Y, "local")


def conv2d(size):
    """A direct 3 x 3 convolution with a 4 x 16 register tile."""
    s, X, W, Y, sums = _convolution(size)
    _, group, column, lane = s[Y].tile(*Y.op.axis[1:], 4, 16)
    s[Y].parallel(Y.op.axis[0])
    s[sums].compute_at(s[Y], group)
    s[sums].reorder(*sums.op.reduce_axis, *sums.op.axis[1:])
    for stage, (columns, lanes) in (Y, (column, lane)), (sums, sums.op.axis[1:]):
        s[stage].unroll(columns)
        s[stage].vectorize(lanes)
    windows = np.lib.stride_tricks.sliding_window_view
    return s, [X, W, Y], lambda x, w: np.einsum("yxcrs,rscf->yxf", windows(x, (3, 3), (0, 1)), w, optimize=True)


def gpu_conv2d(size):
    """The same convolution with virtual threads, and both inputs fetched together into shared memory."""
    s, X, W, Y, sums = _convolution(size)
    row, column, feature = Y.op.axis
    parts = []
    for axis, side in (column, "y"), (feature, "x"):
        block, rest = s[Y].split(axis, 32)
        virtual, rest = s[Y].split(rest, nparts=2)
        parts.append((block, virtual, *s[Y].split(rest, nparts=8)))
        for loop, tag in zip(parts[-1], (f"blockIdx.{side}", "vthread", f"threadIdx.{side}"), strict=False):
            s[Y].bind(loop, te.thread_axis(tag))
    s[Y].bind(row, te.thread_axis("blockIdx.z"))
    s[Y].reorder(*itertools.chain(*zip(*parts, strict=True)))
    s[sums].compute_at(s[Y], parts[1][2])
    step, channel = s[sums].split(sums.op.reduce_axis[2], 8)
    s[sums].reorder(*sums.op.reduce_axis[:2], step, channel, *sums.op.axis)
    for source in X, W:
        shared = s.cache_read(source, "shared", [sums])
        s[s.cache_read(shared, "local", [sums])].compute_at(s[sums], channel)
        s[shared].compute_at(s[sums], step)
        rest, across = s[shared].split(s[shared].fuse(*shared.op.axis), 8)
        s[shared].bind(across, te.thread_axis("threadIdx.x"))
        s[shared].bind(s[shared].split(rest, 8)[1], te.thread_axis("threadIdx.y"))
    return s, [X, W, Y], None


WORK = {"matmul": (matmul, 768), "blur": (blur, 1001), "conv2d": (conv2d, 56), "gpu_conv2d": (gpu_conv2d, 64)}


def serve(target):
    fresh, timers = itertools.count(1), {}
    for line in sys.stdin:
        task, name = line.split()
        make, size = WORK[name]
        times = []
        if task == "run":
            if name not in timers:
                timers[name] = checked_timer(*make(size), target)
            times = timers[name]()
        for _ in range(0 if times else 3):
            start = time.perf_counter()
            s, args, _ = make(size + 32 * next(fresh))
            str(tvm.lower(s, args, simple_mode=True)) if task == "lower" else tvm.build(s, args, target)
            times.append(time.perf_counter() - start)
        time.sleep(0.05)  # lets this process's threads come to rest before the next contestant's turn
        print(statistics.median(times), flush=True)


def checked_timer(s, args, reference, target):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, [int(side) for side in arg.shape]).astype("float32") for arg in args]
    function, given = tvm.build(s, args, target), [tvm.nd.array(array) for array in arrays]
    function(*given)
    np.testing.assert_array_equal(given[-1].numpy(), reference(*arrays[:-1]))
    timer = function.time_evaluator(function.entry_name, tvm.cpu(), number=1, repeat=9, min_repeat_ms=3)
    return lambda: list(timer(*given).results)


if __name__ == "__main__":
    serve(sys.argv[1])
