"""GPU programs, in the spelling of TVM 0.7: contexts, `ctx=` and `asnumpy`."""

import numpy as np
import pytest
import tvm
import tvm.testing
from tvm import te, topi
from tvm.contrib import cc, nvcc

import tekit
from tekit.runtime import externs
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


@pytest.mark.parametrize(("target", "kernel"), [("cuda", "kernel.ptx"), ("opencl", "kernel.cl")])
def test_host_and_device_code_are_saved_apart_and_joined(tmp_path, target, kernel):
    module = tvm.build(*increment(), tvm.target.Target(target, host="llvm"))
    module.save(tmp_path / "host.o")
    module.imported_modules[0].save(tmp_path / kernel)
    cc.create_shared(tmp_path / "host.so", [tmp_path / "host.o"])
    host = tvm.runtime.load_module(tmp_path / "host.so")
    host.import_module(tvm.runtime.load_module(tmp_path / kernel))
    a, b = (tvm.nd.array(numbers(77), tvm.device(target)) for _ in "ab")
    host(a, b)
    same(b.numpy(), numbers(77) + 1)
    with pytest.raises(tekit.ArgumentError, match="this is another"):
        host.import_module(tvm.build(*increment(), "sim", name="another"))
    (tmp_path / kernel).write_text("edited")
    with pytest.raises(tekit.ArgumentError, match="is not"):
        tvm.runtime.load_module(tmp_path / kernel)


def test_a_hook_sees_the_source_but_cannot_edit_it(monkeypatch):
    monkeypatch.setattr(externs, "_registered", {})
    seen = []
    tvm.register_func("tvm_callback_cuda_postproc", lambda code, target: seen.append(code) or code)
    tvm.register_func("tvm_callback_opencl_postproc", lambda code: code + "// mine")
    tvm.build(*increment(), "cuda")
    assert "__global__" in seen[0]
    with pytest.raises(tekit.TargetError, match="changed the source"):
        tvm.build(*increment(), "opencl")


def fragment_intrinsic(scopes, dtypes, define, statements):
    """An intrinsic on 16 x 16 tiles. The last of `scopes` is its result's."""
    inputs = [te.placeholder((16, 16), dtype, name=f"in{number}") for number, dtype in enumerate(dtypes)]
    result = te.compute((16, 16), lambda i, j: define(*inputs, i, j), name="out")
    binds = {
        tensor: tvm.tir.decl_buffer((16, 16), tensor.dtype, scope=scope, data_alignment=32, offset_factor=256)
        for tensor, scope in zip([*inputs, result], scopes, strict=True)
    }
    return te.decl_tensor_intrin(result.op, lambda ins, outs: statements(*ins, *outs), binds=binds)


def emitted(name, *args):
    ib = tvm.tir.ir_builder.create()
    ib.emit(tvm.tir.call_intrin("handle", f"tir.tvm_{name}", *args))
    return ib.get()


def moving(source, destination, dtype):
    def statements(old, new):
        is_load = destination.startswith("wmma")
        name, fragment, memory = ("load", new, old.access_ptr("r")) if is_load else ("store", old, new.access_ptr("w"))
        place = fragment.data, 16, 16, 16, fragment.elem_offset // 256
        return emitted(f"{name}_matrix_sync", *place, memory, 16, "row_major")

    return fragment_intrinsic([source, destination], [dtype], lambda tile, i, j: tile[i, j], statements)


def multiplying():
    k = te.reduce_axis((0, 16), "k")

    def statements(a, b, c):
        update = emitted("mma_sync", *[part for each in (c, a, b, c) for part in (each.data, each.elem_offset // 256)])
        return update, emitted("fill_fragment", c.data, 16, 16, 16, c.elem_offset // 256, 0.0), update

    def define(a, b, i, j):
        return te.sum(a[i, k].astype("float") * b[k, j].astype("float"), axis=k)

    scopes = ["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"]
    return fragment_intrinsic(scopes, ["float16"] * 2, define, statements)


def tensor_core_convolution():
    """Images, filters and results hold tiles of 16 x 16. A block has 2 x 2 warps, and a warp 1 x 2 tiles."""
    X, W = te.placeholder((2, 3, 3, 2, 16, 16), "float16", "X"), te.placeholder((3, 3, 2, 4, 16, 16), "float16", "W")
    ry, rx, rc, ri = (te.reduce_axis((0, n), name) for n, name in [(3, "ry"), (3, "rx"), (2, "rc"), (16, "ri")])

    def pixel(n, h, w, c, i, j):
        inside = tvm.tir.all(h >= 1, h < 4, w >= 1, w < 4)
        return tvm.tir.if_then_else(inside, X[n, h - 1, w - 1, c, i, j], tvm.tir.const(0.0, "float16"))

    def element(n, h, w, o, i, j):
        term = padded[n, h + ry, w + rx, rc, i, ri].astype("float32") * W[ry, rx, rc, o, ri, j].astype("float32")
        return te.sum(term, axis=[rc, ry, rx, ri])

    padded = te.compute((2, 5, 5, 2, 16, 16), pixel, name="padded")
    Y = te.compute((2, 3, 3, 4, 16, 16), element, name="Y")
    s = te.create_schedule(Y.op)
    s[padded].compute_inline()
    XS, WS = (s.cache_read(each, "shared", [Y]) for each in (padded, W))
    XF, WF = s.cache_read(XS, "wmma.matrix_a", [Y]), s.cache_read(WS, "wmma.matrix_b", [Y])
    YF = s.cache_write(Y, "wmma.accumulator")
    lane, warp_y, warp_z = (te.thread_axis(f"threadIdx.{side}") for side in "xyz")

    n, h, w, o, i, j = Y.op.axis
    place, (pair, tile) = s[Y].fuse(h, w), s[Y].split(o, factor=2)
    s[Y].reorder(place, n, pair, tile, i, j)
    for axis, thread in (place, te.thread_axis("blockIdx.z")), (n, warp_y), (pair, warp_z):
        s[Y].bind(axis, thread)
    s[YF].compute_at(s[Y], pair)
    (n, h, w, o, fi, fj), (rc, ry, rx, ri) = YF.op.axis, YF.op.reduce_axis
    s[YF].reorder(rc, ry, rx, n, o, fi, fj, ri)
    for fragment, scope in (XF, "wmma.matrix_a"), (WF, "wmma.matrix_b"):
        s[fragment].compute_at(s[YF], rx)
        s[fragment].tensorize(fragment.op.axis[-2], moving("shared", scope, "float16"))
    for shared, tiles in (XS, XS.op.axis[0]), (WS, WS.op.axis[3]):
        s[shared].compute_at(s[YF], ry)
        s[shared].bind(s[shared].split(tiles, nparts=2)[0], warp_y)
        half, rest = s[shared].split(s[shared].fuse(*shared.op.axis[-2:]), nparts=2)
        thread, vector = s[shared].split(rest, nparts=32)
        s[shared].bind(half, warp_z)
        s[shared].bind(thread, lane)
        s[shared].vectorize(vector)
    s[Y].tensorize(i, moving("wmma.accumulator", "global", "float32"))
    s[YF].tensorize(fi, multiplying())
    return s, [X, W, Y]


@pytest.mark.parametrize("target", ["cuda", "sim"])
def test_convolution_on_tensor_cores(target):
    assert nvcc.have_tensorcore(tvm.cuda(0).compute_version) and not nvcc.have_tensorcore(target="cuda -arch=sm_61")
    x, w = numbers(2, 3, 3, 2, 16, 16, dtype="float16"), numbers(3, 3, 2, 4, 16, 16, dtype="float16")
    with tvm.transform.PassContext(config={"tir.UnrollLoop": {"auto_max_step": 16}}):
        found = run(*tensor_core_convolution(), x, w, target=target)
    padded = np.pad(x.astype("float32"), [(0, 0), (1, 1), (1, 1), (0, 0), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    same(found, np.einsum("nhwcikyx,yxcokj->nhwoij", windows, w.astype("float32"), optimize=True))


def test_detection_and_wide_pooling_give_the_cpus_results_under_cudas_schedules():
    rng = np.random.default_rng(0)
    boxes = rng.integers(0, 4, (2, 19, 6)).astype("float32")

    def results(target, family):
        X = te.placeholder(boxes.shape)
        count, rows, names = topi.cuda.get_valid_counts(X)
        kept = topi.cuda.non_max_suppression(rows, count, names, 7, 0.25)
        outputs = [*kept, topi.nn.pool2d(X[None], (2, 2), (2, 3), (1, 2), (2, 1, 0, 3), "avg", True)]
        return run(family.schedule_nms(outputs), [X, *outputs], boxes, target=target)

    for pair in zip(results("cuda", topi.cuda), results("llvm", topi.x86), strict=True):
        same(*pair)
