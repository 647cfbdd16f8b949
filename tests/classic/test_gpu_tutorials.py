"""GPU programs, in the spelling of TVM 0.7: contexts, `ctx=` and `asnumpy`."""

import numpy as np
import pytest
import tvm
import tvm.testing
from tvm import te, topi

from tests.classic.running import numbers, run, same


def increment():
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    block, thread = s[B].split(B.op.axis[0], factor=32)
    s[B].bind(block, te.thread_axis("blockIdx.x"))
    s[B].bind(thread, te.thread_axis("threadIdx.x"))
    return s, [A, B]


def test_a_cuda_program_runs_on_opencl_and_is_exported(tmp_path):
    module = tvm.build(*increment(), "cuda", target_host="llvm", name="increment")
    ctx = tvm.context("cuda", 0)
    assert ctx.exist and ctx == tvm.gpu(0) == tvm.opencl() and ctx.max_threads_per_block >= 32
    a, b = tvm.nd.array(numbers(77), ctx=ctx), tvm.nd.empty((77,), "float32", ctx=ctx)
    module(a, b)
    ctx.sync()
    same(b.asnumpy(), numbers(77) + 1)
    assert b.ctx == b.context == ctx
    assert module.time_evaluator(module.entry_name, ctx=ctx, number=1)(a, b).mean > 0
    assert "get_group_id(0)" in module.imported_modules[0].get_source()
    module.export_library(tmp_path / "increment.so")
    tvm.runtime.load_module(tmp_path / "increment.so")(b, a)
    same(a.copyto(tvm.cpu()).asnumpy(), numbers(77) + 2)


def test_threads_reduce_together():
    A, k = te.placeholder((10, 45), name="A"), te.reduce_axis((0, 45), "k")
    B = te.compute((10,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    partial = s.rfactor(B, s[B].split(k, factor=8)[1])
    block, row = s[B].split(s[B].op.axis[0], factor=4)
    lane = te.thread_axis("threadIdx.x")
    s[B].bind(block, te.thread_axis("blockIdx.x"))
    s[B].bind(row, te.thread_axis("threadIdx.y"))
    s[B].bind(s[B].op.reduce_axis[0], lane)
    s[partial].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(lane.var.equal(0))
    same(run(s, [A, B], numbers(10, 45), target="sim"), numbers(10, 45).sum(1))


def test_convolution_through_shared_memory_and_virtual_threads():
    data, kernel = te.placeholder((5, 4, 3, 7), name="data"), te.placeholder((3, 3, 7, 13), name="kernel")
    conv = topi.nn.conv2d_nhwc(data, kernel, 1, 1, 1)
    s = te.create_schedule(conv.op)
    padded, weights = s[conv].op.input_tensors
    s[padded].compute_inline()
    sums = s.cache_write(conv, "local")
    fetches = [s.cache_read(tensor, "shared", [sums]) for tensor in (padded, weights)]
    n, h, w, c = s[conv].op.axis
    block, inner = s[conv].split(c, factor=8)
    virtual, thread = s[conv].split(inner, nparts=2)
    s[conv].reorder(h, w, block, virtual, thread, n)
    lane = te.thread_axis((0, 4), "threadIdx.x")
    s[conv].bind(s[conv].fuse(h, w), te.thread_axis("blockIdx.y"))
    s[conv].bind(block, te.thread_axis("blockIdx.x"))
    s[conv].bind(virtual, te.thread_axis((0, 2), "vthread", name="vx"))
    s[conv].bind(thread, lane)
    s[sums].compute_at(s[conv], thread)
    ry, rx, rc = s[sums].op.reduce_axis
    step, rest = s[sums].split(rc, factor=4)
    s[sums].reorder(step, ry, rx, rest, *s[sums].op.axis)
    for fetch in fetches:
        s[fetch].compute_at(s[sums], rx)
        *_, row, column = s[fetch].op.axis
        s[fetch].storage_align(row, 8, 9)
        s[fetch].bind(s[fetch].split(s[fetch].fuse(row, column), factor=4)[1], lane)
    x, w = numbers(5, 4, 3, 7), numbers(3, 3, 7, 13)
    same(run(s, [data, kernel, conv], x, w, target="sim"), topi.testing.conv2d_nhwc_python(x, w, 1, 1))


@pytest.mark.parametrize("scope", ["global.texture", "global.texture-weight", "global.texture-nhwc"])
def test_reads_go_through_a_texture(scope):
    X = te.placeholder((3, 2, 5, 4), name="X")
    Y = te.compute(X.shape, lambda n, h, w, c: X[n, h, w, 3 - c] * 2, name="Y")
    s = te.create_schedule(Y.op)
    for stage in s[s.cache_read(X, scope, [Y])], s[Y]:
        n, h, w, c = stage.op.axis
        stage.bind(stage.fuse(n, h), te.thread_axis("blockIdx.x"))
        stage.bind(w, te.thread_axis("threadIdx.x"))
        stage.vectorize(c)
    assert "read_imagef" in tvm.driver.build(s, [X, Y], target="opencl").imported_modules[0].get_source()
    same(run(s, [X, Y], numbers(3, 2, 5, 4), target="sim"), numbers(3, 2, 5, 4)[..., ::-1] * 2)


def test_generic_schedules_follow_the_current_target():
    a = te.placeholder((6, 11), name="a")
    result = topi.nn.softmax(a)
    with tvm.target.create("cuda"):
        generic = topi.generic.schedule_softmax(result)
    assert str(tvm.lower(generic, [a, result])) == str(tvm.lower(topi.cuda.schedule_softmax([result]), [a, result]))
    assert "threadIdx" in str(tvm.lower(generic, [a, result]))
    assert "threadIdx" not in str(tvm.lower(topi.x86.schedule_softmax(result), [a, result]))
    found = run(generic, [a, result], numbers(6, 11), target="sim")
    tvm.testing.assert_allclose(np.log(found), topi.testing.log_softmax_python(numbers(6, 11)), atol=1e-5)


class TestWithTvmsPytestHelpers:
    size = tvm.testing.parameter(1, 33)

    @tvm.testing.parametrize_targets("sim")
    def test_each_size_on_each_target(self, size, target, dev):
        a, b = tvm.nd.array(numbers(size), dev), tvm.nd.empty((size,), device=dev)
        tvm.build(*increment(), target)(a, b)
        same(b.asnumpy(), numbers(size) + 1)
