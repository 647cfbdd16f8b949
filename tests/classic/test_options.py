"""Targets, pass options, TEDD's graphs and tuning."""

import pytest
import tvm
from tvm import autotvm, te
from tvm.contrib import tedd

import tekit
from tests.classic.running import numbers, run, same


def doubler():
    A = te.placeholder((6, 4), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    return te.create_schedule(B.op), [A, B]


def kinds(s, args):
    return [stmt.kind for stmt in tekit.ir.walk(tvm.lower(s, args)) if isinstance(stmt, tekit.ir.For)]


@pytest.mark.parametrize(
    ("context", "loops"),
    [
        (lambda: tvm.transform.PassContext(opt_level=3), ["serial", "serial"]),
        (lambda: tvm.transform.PassContext(config={"tir.UnrollLoop": {"auto_max_step": 4}}), ["serial", "unrolled"]),
        (lambda: tvm.build_config(auto_unroll_max_step=24, unroll_explicit=False), ["unrolled", "unrolled"]),
        (lambda: tvm.build_config(auto_unroll_max_step=4, unroll_explicit=True, partition_const_loop=True), ["serial"]),
    ],
)
def test_unroll_options_act_inside_their_block(context, loops):
    with context():
        assert kinds(*doubler()) == loops
        same(run(*doubler(), numbers(6, 4)), numbers(6, 4) * 2)
    assert kinds(*doubler()) == ["serial", "serial"]


def test_vectorizing_is_turned_off():
    s, args = doubler()
    s[args[1]].vectorize(args[1].op.axis[1])
    with tvm.transform.PassContext(config={"tir.disable_vectorize": True}):
        assert kinds(s, args) == ["serial", "serial"]
    assert kinds(s, args) == ["serial", "vectorized"]


def test_added_passes_run_in_the_order_of_their_phases():
    order = []
    passes = [(phase, lambda program, phase=phase: order.append(phase) or program) for phase in (2, 0, 1)]
    with tvm.transform.PassContext(config={"tir.add_lower_pass": passes}):
        tvm.build(*doubler(), "sim")
    assert order == [0, 1, 2]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: tvm.transform.PassContext(config={"tir.use_async_copy": True}), "use_async_copy"),
        (lambda: tvm.transform.PassContext(config={"tir.UnrollLoop": {"auto_max_depth": 2}}), "auto_max_depth"),
        (lambda: tvm.transform.PassContext(disabled_pass=["tir.Simplify"]), "passes"),
        (lambda: tvm.build_config(detect_global_barrier=True), "detect_global_barrier"),
        (lambda: tvm.build(*doubler(), "hexagon"), "hexagon"),
        (lambda: tvm.build(*doubler(), "llvm", target_host="cuda"), "host"),
        (lambda: tvm.build(*doubler(), "llvm -mtriple=riscv64-linux-gnu"), "riscv64"),
        (lambda: tvm.target.Target("llvm -libs=cblas"), "-libs"),
        (lambda: tvm.nd.empty((2,)).__setitem__(0, 1.0), "whole"),
        (lambda: tvm.target.Target("cuda -max_num_threads=many"), "many"),
        (lambda: tvm.build([tvm.lower(*doubler())] * 2), "one function"),
        (lambda: tvm.build(*doubler(), "sim")["other"], "default_function"),
        (lambda: tvm.build(*doubler(), "sim").save("doubler.bc"), "export_library"),
        (lambda: tvm.lower(doubler()[0]), "arguments"),
        (lambda: tvm.lower(*doubler(), sch=doubler()[0]), "`inp` and `sch`"),
        (lambda: tvm.build(tvm.lower(*doubler()), doubler()[1]), "has its arguments already"),
        (lambda: tvm.build(tvm.lower(*doubler()), "sim", "llvm"), "only one"),
        (lambda: tvm.nd.empty((2,), device=tvm.cpu(), ctx=tvm.cpu()), "`device` and `ctx`"),
        (lambda: tvm.make.Call("float32", "A", [0], tvm.expr.Call.Halide, None, 0), "Index the tensor"),
        (lambda: tvm.make.node("IntImm", dtype="float32", value=1), "cannot have the type"),
        (lambda: tvm.topi.nn.pool2d(te.placeholder((1, 1, 8, 8)), 2, 2, (2, 0), 0, "max"), "dilation"),
    ],
)
def test_what_tekit_cannot_do_is_refused(action, words):
    with pytest.raises(tvm.TVMError, match=words):
        action()


@pytest.mark.parametrize(
    "bind",
    [
        lambda s, args, binds: tvm.lower(s, args, binds=binds),
        lambda s, args, binds: tvm.build(s, args, "sim", binds=binds).program,
        lambda s, args, binds: tvm.build(tvm.lower(s, args), args, "sim", binds=binds).program,
        lambda s, args, binds: tvm.ir_pass.StorageFlatten(tvm.schedule.ScheduleOps(s), binds, 64),
    ],
    ids=["lower", "build", "build a program", "StorageFlatten"],
)
def test_binds_may_only_repeat_what_a_tensor_says(bind):
    s, (A, B) = doubler()
    cache = s.cache_read(A, "local", [B])
    bound = bind(s, [A, B], {A: tvm.tir.decl_buffer(A.shape, scope="global")})
    assert str(bound).splitlines()[1:] == str(tvm.lower(s, [A, B])).splitlines()[1:]
    for binds, words in [
        ({A: tvm.tir.decl_buffer(A.shape, strides=[8, 1])}, "strides"),
        ({A: tvm.tir.decl_buffer(A.shape, elem_offset=3)}, "an offset"),
        ({A: tvm.tir.decl_buffer(A.shape, scope="shared")}, "cannot be bound to 'shared'"),
        ({cache: tvm.tir.decl_buffer(A.shape)}, "not an argument"),
        ({A: B}, "Bind a tensor to"),
    ]:
        with pytest.raises(tvm.TVMError, match=words):
            bind(s, [A, B], binds)


def test_lowering_by_hand_checks_what_it_is_passed():
    s, (A, B) = doubler()
    early = tvm.schedule.InferBound(s)
    s[s.cache_read(A, "local", [B])].compute_at(s[B], s[B].split(B.op.axis[0], factor=2)[0])
    bounds = tvm.schedule.InferBound(s)
    stmt = tvm.schedule.ScheduleOps(s, bounds)
    for wrong in early, bounds | {B.op.axis[1]: bounds[B.op.axis[0]]}, tvm.schedule.InferBound(doubler()[0]), 3:
        with pytest.raises(tvm.TVMError, match="Pass what InferBound returns"):
            tvm.schedule.ScheduleOps(s, wrong)
    with pytest.raises(tvm.TVMError, match="lines of 64 bytes"):
        tvm.ir_pass.StorageFlatten(stmt, {}, 128)


def test_a_target_keeps_what_it_was_given():
    target = tvm.target.Target(tvm.target.Target("opencl -device=mali", host="llvm"))
    assert target.keys == ["mali", "opencl", "gpu"] and target.host.kind.name == "llvm"
    with tekit.Target("opencl", max_num_threads=64):
        assert tvm.target.Target.current().max_num_threads == 64


def test_the_current_target_is_seen_from_both_sides():
    with tvm.target.cuda("1080ti"):
        assert tvm.target.Target.current().kind.name == "cuda" and tekit.Target.current().kind.name == "opencl"
        with tekit.Target("cpu"):
            assert tvm.target.Target.current().kind.name == "llvm"
        assert tvm.target.Target.current().model == "1080ti"
    with tvm.target.Target({"kind": "llvm", "mcpu": "skylake-avx512"}) as target:
        assert target.mcpu == "skylake-avx512" and tvm.build(*doubler()).type_key == "llvm"


def test_tedd_draws_three_graphs(tmp_path):
    s, (A, B) = doubler()
    s[s.cache_read(A, "local", [B])].compute_at(s[B], s[B].split(B.op.axis[0], factor=2)[0])
    for draw, word in [
        (tedd.viz_dataflow_graph, "A.local"),
        (tedd.viz_schedule_tree, "i.outer"),
        (tedd.viz_itervar_relationship_graph, "split"),
    ]:
        text = draw(s, dot_file_path=tmp_path / "graph.dot", output_dot_string=True)
        assert text == (tmp_path / "graph.dot").read_text() and "digraph" in text and word in text


def test_a_template_is_tuned_and_its_best_setting_applied(tmp_path):
    @autotvm.template("classic/matmul")
    def matmul(size):
        A, k = tvm.te.placeholder((size, size), name="A"), te.reduce_axis((0, size), "k")
        C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * A[k, j], axis=k), name="C")
        s, cfg = te.create_schedule(C.op), autotvm.get_config()
        cfg.define_split("tile", C.op.axis[1], num_outputs=2, filter=lambda split: split.size[-1] > 1)
        outer, inner = cfg["tile"].apply(s, C, C.op.axis[1])
        s[C].reorder(outer, k, inner)
        return s, [A, C]

    task, log = autotvm.task.create("classic/matmul", args=(12,), target="llvm"), str(tmp_path / "matmul.log")
    assert len(task.config_space) == 5
    option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(number=1, timeout=100))
    autotvm.tuner.RandomTuner(task).tune(3, option, callbacks=[autotvm.callback.log_to_file(log)])
    records = list(autotvm.record.load_from_file(log))
    assert [result.error_no for _, result in records] == [0, 0, 0]
    best = min(records, key=lambda record: record[1].cost)[0].config
    with autotvm.apply_history_best(log), tvm.target.Target("llvm"):
        s, args = matmul(12)
    assert f"j.inner in range({best['tile'].size[-1]})" in str(tvm.lower(s, args))
    same(run(s, args, numbers(12, 12)), numbers(12, 12) @ numbers(12, 12))
