"""What TVM's introductory tutorials do on a CPU, beyond `test_tutorials`. These use only names that TVM has."""

import numpy as np
import pytest
import tvm
import tvm.testing
from tvm import auto_scheduler, autotvm, te
from tvm.contrib import cblas, cc, clang, utils

from tests.classic.running import numbers, run, same


def product(rows, columns, depth):
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((columns, depth), name="B")
    k = te.reduce_axis((0, depth), "k")
    return A, B, te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")


def test_an_object_file_is_linked_and_loaded():
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 3, name="B")
    folder = utils.tempdir()
    tvm.build(te.create_schedule(B.op), [A, B], "llvm", name="triple").save(folder.relpath("triple.o"))
    cc.create_shared(folder.relpath("triple.so"), [folder.relpath("triple.o")])
    assert sorted(folder.listdir()) == ["triple.o", "triple.so"]
    a, b = tvm.nd.array(numbers(13)), tvm.nd.empty((13,))
    tvm.runtime.load_module(folder.relpath("triple.so"))["triple"](a, b)
    same(b.numpy(), numbers(13) * 3)


def test_each_primitive_keeps_the_answer_on_symbolic_sizes():
    m, n = te.var("m"), te.var("n")
    A = te.placeholder((m, n), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j] - 1, name="B")
    C = te.compute((m, n), lambda i, j: B[i, j] * 2, name="C")
    steps = [
        lambda s: s[C].split(C.op.axis[0], nparts=3),
        lambda s: s[C].fuse(*s[C].tile(*C.op.axis, x_factor=4, y_factor=3)[2:]),
        lambda s: s[C].reorder(*s[C].tile(*C.op.axis, x_factor=4, y_factor=3)[::-1]),
        lambda s: s[B].compute_at(s[C], C.op.axis[0]),
        lambda s: s[B].compute_inline(),
        lambda s: (s[B].compute_at(s[C], C.op.axis[0]), s[B].compute_root()),
    ]
    for step in steps:
        s = te.create_schedule(C.op)
        step(s)
        assert "C" in str(tvm.lower(s, [A, C], simple_mode=True))
        same(run(s, [A, C], numbers(7, 5), shapes=[(7, 5)]), (numbers(7, 5) - 1) * 2)


def test_a_group_of_stages_moves_together():
    A = te.placeholder((7, 5), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] * B[i, j], name="C")
    D = te.compute(A.shape, lambda i, j: C[i, j] - 2, name="D")
    s = te.create_schedule(D.op)
    s.create_group(outputs=C, inputs=B, include_inputs=True).compute_at(s[D], D.op.axis[0])
    same(run(s, [A, D], numbers(7, 5)), (numbers(7, 5) + 1) ** 2 - 2)


def test_a_stage_of_two_tensors_is_attached_as_one():
    A = te.placeholder((7, 5), name="A")
    less, more = te.compute(A.shape, lambda i, j: (A[i, j] - 1, A[i, j] + 1), name="B")
    C = te.compute(A.shape, lambda i, j: less[i, j] * more[i, j], name="C")
    s = te.create_schedule(C.op)
    s[less].compute_at(s[C], C.op.axis[0])
    same(run(s, [A, C], numbers(7, 5)), numbers(7, 5) ** 2 - 1)


def test_a_row_is_fused_with_its_reduction():
    A, k = te.placeholder((7, 5), name="A"), te.reduce_axis((0, 5), "k")
    B = te.compute((7,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    s[B].fuse(B.op.axis[0], k)
    same(run(s, [A, B], numbers(7, 5)), numbers(7, 5).sum(1))


def test_blas_is_called_by_its_name_and_through_its_wrapper():
    assert tvm.get_global_func("tvm.contrib.cblas.matmul", allow_missing=True)
    A, B, _ = product(7, 5, 3)
    C = te.extern(
        (7, 5), [A, B], lambda ins, outs: tvm.tir.call_packed("tvm.contrib.cblas.matmul", *ins, *outs, False, True)
    )
    D = cblas.matmul(C, C, transa=True) + 1
    a, b = numbers(7, 3), numbers(5, 3)
    same(run(te.create_schedule(D.op), [A, B, D], a, b), b @ a.T @ a @ b.T + 1)
    X = te.placeholder((2, 7, 3))
    Y, x = cblas.batch_matmul(X, X, transb=True), numbers(2, 7, 3)
    same(run(te.create_schedule(Y.op), [X, Y], x), x @ x.swapaxes(1, 2))


def test_an_intrinsic_of_ones_own_has_a_rule_for_each_target():
    def rule(call):
        assert isinstance(call, tvm.tir.Call) and call.op.name == "tir.half_root"
        return tvm.tir.call_pure_extern(call.dtype, "sqrtf", call.args[0]) / 2

    tvm.ir.register_op_attr("tir.half_root", "TCallEffectKind", tvm.tir.CallEffectKind.Pure)
    tvm.ir.register_intrin_lowering("tir.half_root", target="llvm", f=rule, level=99)
    tvm.ir.register_intrin_lowering("tir.half_root", target="cuda", f=lambda call: call.args[0], level=99)
    tvm.ir.register_intrin_lowering("tir.half_root", target="llvm", f=lambda call: call.args[0], level=20)
    A = te.placeholder((9,), name="A")
    B = te.compute((9,), lambda i: tvm.tir.call_intrin("float32", "tir.half_root", A[i] * A[i]), name="B")
    same(run(te.create_schedule(B.op), [A, B], numbers(9)), abs(numbers(9)) / 2)


KERNELS = """
extern "C" int clear(float *out, int count) {
  for (int j = 0; j < count; ++j) out[j] = 0;
  return 0;
}
extern "C" int accumulate(float *out, float *row, float *matrix, int count, int depth, int stride) {
  for (int j = 0; j < count; ++j)
    for (int k = 0; k < depth; ++k) out[j] += row[k] * matrix[j * stride + k];
  return 0;
}
"""


def row_times_matrix(count, depth):
    row, matrix = te.placeholder((depth,), name="row"), te.placeholder((count, depth), name="matrix")
    k = te.reduce_axis((0, depth), "k")
    out = te.compute((count,), lambda j: te.sum(row[k] * matrix[j, k], axis=k), name="out")
    strides = {row: [1], matrix: [te.var("stride"), 1], out: [1]}
    binds = {
        tensor: tvm.tir.decl_buffer(tensor.shape, tensor.dtype, tensor.name, offset_factor=1, strides=steps)
        for tensor, steps in strides.items()
    }

    def call(name, *args):
        ib = tvm.tir.ir_builder.create()
        ib.emit(tvm.tir.call_extern("int32", name, *args))
        return ib.get()

    def statements(ins, outs):
        pointers = outs[0].access_ptr("rw"), ins[0].access_ptr("r"), ins[1].access_ptr("r")
        update = call("accumulate", *pointers, count, depth, ins[1].strides[0])
        return update, call("clear", outs[0].access_ptr("w"), count), update

    return te.decl_tensor_intrin(out.op, statements, binds=binds)


@pytest.mark.needs("clang")
def test_matmul_is_tensorized_with_kernels_in_c():
    A, B, C = product(5, 12, 14)
    s = te.create_schedule(C.op)
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    (jo, ji), (ko, ki) = s[C].split(j, factor=4), s[C].split(k, factor=7)
    s[C].reorder(i, jo, ko, ji, ki)
    s[C].tensorize(ji, row_times_matrix(4, 7))
    s[C].parallel(i)
    folder = utils.tempdir()
    s[C].pragma(jo, "import_llvm", clang.create_llvm(KERNELS, output=folder.relpath("kernels.ll")))
    assert "accumulate" in str(tvm.lower(s, [A, B, C], simple_mode=True))
    same(run(s, [A, B, C], numbers(5, 14), numbers(12, 14)), numbers(5, 14) @ numbers(12, 14).T)


def test_the_thread_pools_pragmas_keep_the_answer():
    A = te.placeholder((37,), name="A")
    B = te.compute((37,), lambda i: A[i] + 1, name="B")
    C = te.compute((37,), lambda i: B[36 - i] * 2, name="C")
    s = te.create_schedule(C.op)
    team, step = s[C].split(C.op.axis[0], nparts=1)
    s[B].compute_at(s[C], team)
    s[B].set_scope("global")
    s[C].parallel(step)
    s[C].pragma(team, "parallel_launch_point")
    s[C].pragma(step, "parallel_stride_pattern")
    s[C].pragma(step, "parallel_barrier_when_finish")
    same(run(s, [A, C], numbers(37)), (numbers(37)[::-1] + 1) * 2)


@autotvm.template("introduction/product")
def tiled_product(rows, columns, depth):
    A, B, C = product(rows, columns, depth)
    s, cfg = te.create_schedule(C.op), autotvm.get_config()
    cfg.define_split("tile_j", C.op.axis[1], num_outputs=2)
    outer, inner = cfg["tile_j"].apply(s, C, C.op.axis[1])
    s[C].reorder(outer, C.op.axis[0], C.op.reduce_axis[0], inner)
    return s, [A, B, C]


def test_autotvm_tunes_a_matmul(tmp_path):
    log, task = str(tmp_path / "log"), autotvm.task.create("introduction/product", args=(5, 12, 7), target="llvm")
    option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(number=1, timeout=60))
    autotvm.tuner.RandomTuner(task).tune(2, option, callbacks=[autotvm.callback.log_to_file(log)])
    assert [result.error_no for _, result in autotvm.record.load_from_file(log)] == [0, 0]
    with autotvm.apply_history_best(log), tvm.target.Target("llvm"):
        s, args = tiled_product(5, 12, 7)
    same(run(s, args, numbers(5, 7), numbers(12, 7)), numbers(5, 7) @ numbers(12, 7).T)


@auto_scheduler.register_workload
def shifted_product(rows, columns, depth):
    A, B, C = product(rows, columns, depth)
    return [A, B, te.compute(C.shape, lambda i, j: C[i, j] + 1, name="out")]


def test_the_auto_scheduler_tunes_a_matmul_and_resumes(tmp_path):
    log = str(tmp_path / "log.json")
    task = auto_scheduler.SearchTask(func=shifted_product, args=(24, 40, 16), target=tvm.target.Target("llvm"))
    assert "out" in str(task.compute_dag) and task.compute_dag.flop_ct == 24 * 40 * (2 * 16 + 1)
    options = auto_scheduler.TuningOptions(
        num_measure_trials=2,
        runner=auto_scheduler.LocalRunner(timeout=60, min_repeat_ms=1),
        measure_callbacks=[auto_scheduler.RecordToFile(log)],
        verbose=0,
    )
    for _ in range(2):
        earlier = [auto_scheduler.PreloadMeasuredStates(log)] if list(tmp_path.iterdir()) else []
        task.tune(options, auto_scheduler.SketchPolicy(task, verbose=0, init_search_callbacks=earlier))
    with open(log) as lines:
        assert len(set(lines)) == 4
    assert "split" in task.print_best(log)
    s, args = task.apply_best(log)
    same(run(s, args, numbers(24, 16), numbers(40, 16)), numbers(24, 16) @ numbers(40, 16).T + 1)


def test_what_is_equal_in_structure():
    i, j, other = te.var("i"), te.var("j"), te.var("i")
    assert tvm.ir.structural_equal([i * 4 + j, 3], [i * 4 + j, 3])
    assert not tvm.ir.structural_equal(i + 1, other + 1) and tvm.ir.structural_equal(i + 1, j + 1, map_free_vars=True)
    assert not tvm.ir.structural_equal(i * 2 + j, j * 3 + i, map_free_vars=True)
    with pytest.raises(ValueError, match=r"(?i)structural"):
        tvm.ir.assert_structural_equal(i + 1, i + 2)

    A = te.placeholder((32,), name="A")
    B = te.compute((32,), lambda i: A[i] + 1, name="B")
    C = te.compute((32,), lambda i: B[i] * 2, name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], factor=8)
    s[B].compute_at(s[C], outer)
    start = te.schedule.InferBound(s.normalize())[B.op.axis[0]].min
    tvm.ir.assert_structural_equal(tvm.arith.Analyzer().simplify(start), outer * 8)
    assert not tvm.ir.structural_equal(start, inner * 8) and not tvm.ir.structural_equal(start, outer * 4)


def test_a_device_may_be_absent():
    assert not tvm.device("hexagon", 0).exist and not tvm.testing.device_enabled("hexagon")
    assert np.all([device.exist for _, device in tvm.testing.enabled_targets()])
