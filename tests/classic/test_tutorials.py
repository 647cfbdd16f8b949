"""Programs like those of TVM's tutorials and its book, spelled as from 0.8 to 0.19. All pass on TVM 0.19 too."""

import math

import numpy as np
import pytest
import tvm
import tvm.testing
import tvm.topi.testing
from tvm import te, tir, topi
from tvm.contrib import utils

from tests.classic.running import numbers, run, same


def vector_add():
    n = te.var("n")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
    return te.create_schedule(C.op), [A, B, C]


def test_vector_add_is_built_timed_and_read():
    target = tvm.target.Target(target="llvm", host="llvm")
    s, args = vector_add()
    outer, inner = s[args[2]].split(args[2].op.axis[0], factor=4)
    s[args[2]].parallel(outer)
    s[args[2]].vectorize(inner)
    module = tvm.build(s, args, target, name="vadd")
    dev = tvm.device(target.kind.name, 0)
    a, b = tvm.nd.array(numbers(1031), dev), tvm.nd.array(numbers(1031, seed=1), dev)
    c = tvm.nd.empty((1031,), args[2].dtype, dev)
    module["vadd"](a, b, c)
    tvm.testing.assert_allclose(c.numpy(), a.numpy() + b.numpy())
    timing = module.time_evaluator(module.entry_name, dev, number=2, repeat=3)(a, b, c)
    assert len(timing.results) == 3 and 0 < timing.min <= timing.mean
    assert target.kind.name == module.type_key == "llvm" and not module.imported_modules
    assert "fadd" in module.get_source() and module.get_source("asm") != module.get_source("ll")


def test_a_library_is_exported_and_loaded():
    s, args = vector_add()
    folder = utils.tempdir()
    tvm.build(tvm.lower(s, args, name="vadd"), target="llvm").export_library(folder.relpath("vadd.so"))
    assert folder.listdir() == ["vadd.so"]
    loaded = tvm.runtime.load_module(folder.relpath("vadd.so"))
    a, c = tvm.nd.array(numbers(7)), tvm.nd.empty((7,))
    loaded["vadd"](a, tvm.nd.array(numbers(7)), c)
    same(c.numpy(), numbers(7) * 2)


def test_matmul_with_blocks_packing_and_a_write_cache():
    rows, depth, columns, block = 40, 22, 48, 16
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((depth, columns), name="B")
    packed = te.compute((columns // block, depth, block), lambda p, k, j: B[k, p * block + j], name="packed")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute(
        (rows, columns),
        lambda i, j: te.sum(A[i, k] * packed[j // block, k, tir.indexmod(j, block)], axis=k),
        name="C",
    )
    s = te.create_schedule(C.op)
    cache = s.cache_write(C, "global")
    io, jo, _, _ = s[C].tile(*C.op.axis, 8, block)
    s[cache].compute_at(s[C], jo)
    i, j = s[cache].op.axis
    ko, ki = s[cache].split(s[cache].op.reduce_axis[0], factor=4)
    s[cache].reorder(ko, i, ki, j)
    s[cache].unroll(ki)
    s[cache].vectorize(j)
    s[C].parallel(io)
    s[packed].vectorize(packed.op.axis[2])
    bounds = te.schedule.InferBound(s.normalize())
    assert [int(bounds[axis].extent) for axis in (io, jo, i, j, ko, ki)] == [5, 3, 8, 16, 6, 4]
    a, b = numbers(rows, depth), numbers(depth, columns)
    same(run(s, [A, B, C], a, b), a @ b)


@pytest.mark.parametrize(("place", "box"), [("root", [9, 13]), ("row", [3, 13]), ("pixel", [3, 1]), ("tile", [6, 5])])
def test_a_producer_moves(place, box):
    image = te.placeholder((9, 15), name="image")
    across = te.compute((9, 13), lambda y, x: image[y, x] + image[y, x + 2], name="across")
    down = te.compute((7, 13), lambda y, x: across[y, x] - across[y + 2, x], name="down")
    s = te.create_schedule(down.op)
    if place == "tile":
        s[across].compute_at(s[down], s[down].tile(*down.op.axis, 4, 5)[1])
    elif place != "root":
        s[across].compute_at(s[down], down.op.axis[place == "pixel"])
    bounds = te.schedule.InferBound(s.normalize())
    assert [int(bounds[axis].extent) for axis in across.op.axis] == box
    sums = numbers(9, 15)[:, :-2] + numbers(9, 15)[:, 2:]
    same(run(s, [image, down], numbers(9, 15)), sums[:-2] - sums[2:])


def test_row_sums_by_rfactor_on_symbolic_sizes():
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    partial = s.rfactor(B, s[B].split(k, factor=8)[1])
    s[partial].parallel(partial.op.axis[0])
    same(run(s, [A, B], numbers(5, 29), shapes=[(5,)]), numbers(5, 29).sum(1))


def test_argmax_by_a_reducer_of_pairs():
    def larger(x, y):
        return tir.Select(x[1] >= y[1], x[0], y[0]), tir.Select(x[1] >= y[1], x[1], y[1])

    argmax = te.comm_reducer(larger, lambda i, v: (tir.const(-1, i), te.min_value(v)), name="argmax")
    A, k = te.placeholder((6, 11), "int32", "A"), te.reduce_axis((0, 11), "k")
    where, top = te.compute((6,), lambda i: argmax((k.var, A[i, k]), axis=k), name="best")
    a = numbers(6, 11, dtype="int32")
    found = run(te.create_schedule(where.op), [A, where, top], a)
    same(found[0], a.argmax(1))
    same(found[1], a.max(1))


def test_a_scan_with_two_stages_in_its_cell():
    X, state = te.placeholder((7, 10), name="X"), te.placeholder((7, 10), name="state")
    first = te.compute((1, 10), lambda _, i: X[0, i], name="first")
    doubled = te.compute((7, 10), lambda t, i: state[t - 1, i] * 2, name="doubled")
    step = te.compute((7, 10), lambda t, i: doubled[t, i] + X[t, i], name="step")
    result = te.scan(first, step, state, inputs=[X])
    s = te.create_schedule(result.op)
    s[doubled].compute_at(s[step], s[step].split(step.op.axis[1], factor=5)[0])
    right = numbers(7, 10)
    for t in range(1, 7):
        right[t] += 2 * right[t - 1]
    same(run(s, [X, result], numbers(7, 10)), right)


def test_python_is_called_from_an_extern():
    @tvm.register_func("tutorial.reverse", override=True)
    def reverse(x, y):
        tvm.nd.array(x.numpy()[::-1].copy()).copyto(y)

    A = te.placeholder((9,), name="A")
    B = te.extern(A.shape, [A], lambda ins, outs: tir.call_packed("tutorial.reverse", ins[0], outs[0]), name="B")
    C = te.compute(A.shape, lambda i: B[i] + 1, name="C")
    same(run(te.create_schedule(C.op), [A, C], numbers(9)), numbers(9)[::-1] + 1)
    assert tvm.get_global_func("tutorial.reverse") and tvm.get_global_func("no.such", allow_missing=True) is None


def test_matmul_is_tensorized_with_a_reset_and_an_update():
    x, y, r = te.placeholder((4,), name="x"), te.placeholder((8, 4), name="y"), te.reduce_axis((0, 4), "r")
    z = te.compute((8,), lambda i: te.sum(x[r] * y[i, r], axis=r), name="z")
    binds = {
        tensor: tir.decl_buffer(tensor.shape, tensor.dtype, tensor.name, strides=strides, offset_factor=1)
        for tensor, strides in [(x, [1]), (y, [te.var("row"), 1]), (z, [1])]
    }

    def statements(ins, outs):
        reset, update = tir.ir_builder.create(), tir.ir_builder.create()
        with reset.for_range(0, 8) as i:
            reset.emit(outs[0].vstore([i], tir.const(0, "float32")))
        with update.for_range(0, 8, name="i") as i, update.for_range(0, 4, name="r") as r:
            update.emit(outs[0].vstore([i], outs[0].vload([i]) + ins[0].vload([r]) * ins[1].vload([i, r])))
        return None, reset.get(), update.get()

    A, B, k = te.placeholder((3, 12), name="A"), te.placeholder((16, 12), name="B"), te.reduce_axis((0, 12), "k")
    C = te.compute((3, 16), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
    s = te.create_schedule(C.op)
    jo, ko, ji, _ = s[C].tile(C.op.axis[1], k, 8, 4)
    s[C].reorder(jo, ko)
    s[C].tensorize(ji, te.decl_tensor_intrin(z.op, statements, binds=binds))
    same(run(s, [A, B, C], numbers(3, 12), numbers(16, 12)), numbers(3, 12) @ numbers(16, 12).T)


def test_whole_tensors_broadcast_and_reduce_under_a_generic_schedule():
    a, b = te.placeholder((5, 1, 7), name="a"), te.placeholder((3, 7), name="b")
    total = topi.sum(topi.maximum(a * b + 2.0, a - b), axis=[0, 2])
    with tvm.target.Target("llvm"):
        s = topi.generic.schedule_reduce(total)
    x, y = numbers(5, 1, 7), numbers(3, 7)
    same(run(s, [a, b, total], x, y), np.maximum(x * y + 2, x - y).sum((0, 2)))


@pytest.mark.parametrize(
    ("operator", "reference", "shapes"),
    [
        ("conv2d_nchw", "conv2d_nchw_python", [(2, 3, 7, 9), (5, 3, 3, 2)]),
        ("conv2d_nhwc", "conv2d_nhwc_python", [(2, 7, 9, 3), (3, 2, 3, 5)]),
        ("conv2d_hwcn", "conv2d_hwcn_python", [(7, 9, 3, 2), (3, 2, 3, 5)]),
        ("depthwise_conv2d_nchw", "depthwise_conv2d_python_nchw", [(2, 3, 7, 9), (3, 2, 3, 3)]),
        ("depthwise_conv2d_nhwc", "depthwise_conv2d_python_nhwc", [(2, 7, 9, 3), (3, 3, 3, 2)]),
    ],
)
@pytest.mark.parametrize("padding", [1, "SAME"])
def test_convolutions_agree_with_their_references(operator, reference, shapes, padding):
    data, kernel = te.placeholder(shapes[0], name="data"), te.placeholder(shapes[1], name="kernel")
    conv = getattr(topi.nn, operator)(data, kernel, 2, padding, 1)
    s = te.create_schedule(conv.op)
    s[conv.op.input_tensors[0]].compute_inline()
    x, w = numbers(*shapes[0]), numbers(*shapes[1])
    tvm.testing.assert_allclose(
        run(s, [data, kernel, conv], x, w), getattr(topi.testing, reference)(x, w, 2, padding), atol=1e-3
    )


def test_a_small_network_from_topi():
    data, kernel = te.placeholder((1, 2, 8, 8), name="data"), te.placeholder((4, 2, 3, 3), name="kernel")
    weight, bias = te.placeholder((5, 64), name="weight"), te.placeholder((5,), name="bias")
    features = topi.nn.relu(topi.nn.conv2d(data, kernel, 1, 1, 1))
    pooled = topi.nn.pool2d(features, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max")
    scores = topi.nn.softmax(topi.nn.dense(topi.nn.flatten(pooled), weight, bias) * 0.01)
    x, k, w, b = numbers(1, 2, 8, 8), numbers(4, 2, 3, 3), numbers(5, 64), numbers(5)
    hidden = np.maximum(topi.testing.conv2d_nchw_python(x, k, 1, 1), 0).reshape(4, 4, 2, 4, 2).max((2, 4))
    right = topi.testing.softmax_python((hidden.reshape(1, -1) @ w.T + b) * 0.01)
    found = run(te.create_schedule(scores.op), [data, kernel, weight, bias, scores], x, k, w, b)
    tvm.testing.assert_allclose(found, right, rtol=1e-4)


def test_dilation_and_inlining_by_tag():
    data = te.placeholder((3, 4), name="data")
    result = topi.nn.leaky_relu(topi.nn.pad(topi.nn.dilate(data, (2, 3)), (1, 0)) + 1.0, 0.5)
    s, met = te.create_schedule(result.op), []
    topi.utils.traverse_inline(s, result.op, met.append)
    assert met[-1] == result.op and len(met) == 4
    right = np.pad(topi.testing.dilate_python(numbers(3, 4), (2, 3)), [(1, 1), (0, 0)]) + 1
    same(run(s, [data, result], numbers(3, 4)), np.where(right > 0, right, right / 2))


def test_math_is_called_by_its_c_name():
    A = te.placeholder((5,), name="A")
    B = te.compute(
        A.shape, lambda i: tir.call_pure_extern("float32", "erff", A[i]) + tir.call_intrin("float32", "tir.fabs", A[i])
    )
    lowered = tvm.lower(te.create_schedule(B.op), [A, B], simple_mode=True)
    assert "erf" in lowered.script() and "erf" in str(lowered["main"])
    a, b = tvm.nd.empty((5,)), tvm.nd.empty((5,), device=tvm.device(tvm.cpu().device_type))
    a[:] = numbers(5)
    tvm.build(lowered, target="llvm")(a, b)
    tvm.testing.assert_allclose(b.numpy(), [math.erf(x) + abs(x) for x in numbers(5)], rtol=1e-5)


def test_the_analyzer_simplifies():
    analyzer, x = tvm.arith.Analyzer(), te.var("x")
    assert tvm.ir.structural_equal(analyzer.simplify((x * 4 + 2) // 4), x)
    assert analyzer.can_prove_equal(x + x, x * 2) and not analyzer.can_prove_equal(x, x + 1)
    assert analyzer.can_prove(x % 4 < 4) and not analyzer.can_prove(x < 4)
