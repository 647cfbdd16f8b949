"""Solutions to lesson 12."""

from tekit import te
from tekit.course.boxes import DROPPED, KEPT, WAITING


def corners(ib, boxes, i):
    return [ib.let("corner", boxes[i, at]) for at in range(4)]


def iou(a, b):
    width = te.max(te.min(a[2], b[2]) - te.max(a[0], b[0]), 0)
    height = te.max(te.min(a[3], b[3]) - te.max(a[1], b[1]), 0)
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (areas - width * height)


def fewer_tests(ib, boxes, state, n):
    with ib.for_range(0, n, "j") as j:
        state[j] = WAITING
    with ib.for_range(0, n, "i") as i, ib.if_scope(state[i] == WAITING):
        state[i] = KEPT
        best = corners(ib, boxes, i)
        with (
            ib.for_range(i + 1, n, "j") as j,
            ib.if_scope(state[j] == WAITING),
            ib.if_scope(iou(best, corners(ib, boxes, j)) >= 0.5),
        ):
            state[j] = DROPPED


def launch(ib, n, threads=16):
    block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
    ib.scope_attr(block, "thread_extent", (n + threads - 1) // threads)
    ib.scope_attr(thread, "thread_extent", threads)
    return block * threads + thread


def many_blocks(ib, boxes, state, n, threads=16):
    with ib.new_scope():
        j = launch(ib, n, threads)
        with ib.if_scope(j < n):
            state[j] = KEPT
    # The host runs this loop, and each step is a kernel. Step i reads state[i], and writes only later states.
    with ib.for_range(0, n, "i") as i:
        j = launch(ib, n, threads)
        with (
            ib.if_scope(te.all(i < j, j < n, state[i] == KEPT)),
            ib.if_scope(iou(corners(ib, boxes, i), corners(ib, boxes, j)) >= 0.5),
        ):
            state[j] = DROPPED
