"""Imported LLVM, rules for intrinsics and object files: what tekit does with those that are wrong."""

import numpy as np
import pytest
import tvm
from llvmlite import binding
from tvm import auto_scheduler, te
from tvm.contrib import cc, clang, nvcc, pickle_memoize

import tekit
from tekit.classic import intrinsics
from tekit.classic.pragmas import apply_pragmas
from tests.classic.running import numbers, run, same


def scaling(factor):
    return f"""
    define float @scale(ptr %x, i64 %i) {{
      %at = getelementptr float, ptr %x, i64 %i
      %value = load float, ptr %at
      %size = call float @fabsf(float %value)
      %result = fmul float %size, {factor}.0
      ret float %result
    }}
    declare float @fabsf(float)
    """


def calling(llvm, dtype="float32"):
    def body(ins, outs):
        ib = tvm.tir.ir_builder.create()
        with ib.for_range(0, 7) as i:
            ib.emit(outs[0].vstore(i, tvm.tir.call_extern("float32", "scale", ins[0].access_ptr("r"), i)))
        return ib.get()

    A = te.placeholder((7,), dtype, name="A")
    B = te.extern((7,), [A], body, name="B")
    C = te.compute((7,), lambda i: B[i] + 1, name="C")
    s = te.create_schedule(C.op)
    s[C].pragma(C.op.axis[0], "import_llvm", llvm)
    return s, [A, C]


def test_each_program_calls_the_llvm_that_it_imported(tmp_path):
    (tmp_path / "triple.ll").write_text(scaling(3))
    double = tvm.build(*calling(scaling(2)), "llvm")
    triple = tekit.build(*calling(str(tmp_path / "triple.ll")), "sim", passes=[apply_pragmas])
    for function, factor in (double, 2), (triple, 3):
        out = np.full(7, 77, "float32")
        function(numbers(7), out)
        same(out, abs(numbers(7)) * factor + 1)
    with pytest.raises(tekit.ArgumentError, match="imported LLVM"):
        double.export_library(tmp_path / "double.so")


GOOD = scaling(2)
CONSTRUCTOR = (
    "@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 1, ptr @scale, ptr null}]"
)


@pytest.mark.parametrize(
    ("llvm", "words"),
    [
        ("int scale();", "expected top-level entity"),
        (GOOD.replace("fabsf", "nowhere_defined"), "nowhere_defined"),
        (GOOD.replace("ret float", 'call void asm sideeffect "no_such_instruction", ""()\nret float'), "no_such_instr"),
        (
            GOOD.replace("fabsf(float %value", "llvm.nvvm.sin.approx.f(float %value").replace(
                "fabsf", "llvm.nvvm.sin.approx.f"
            ),
            "llvm.nvvm",
        ),
        ('target triple = "riscv64-linux-gnu"' + GOOD, "made for riscv64"),
        (GOOD + CONSTRUCTOR, "global constructors"),
        (GOOD.replace("ptr %x, i64 %i) {", "ptr %x, i64 %i, i32 %more) {"), r"takes \(ptr, i64, i32\)"),
        (GOOD.replace("ptr %x, i64 %i) {", "ptr %x, i64 %i, ...) {"), "cannot call"),
        (GOOD.replace("@scale", "@other"), "no function has that name"),
        ("absent.ll", "No such file"),
        (3, "cannot take 3"),
    ],
    ids=range(11),
)
def test_llvm_that_cannot_be_used_is_refused(llvm, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        tvm.build(*calling(llvm), "llvm")


def test_llvm_for_a_better_processor_is_refused():
    lacking = next(name for name, has in sorted(binding.get_host_cpu_features().items()) if not has)
    llvm = GOOD.replace("%i) {", "%i) #0 {") + f'attributes #0 = {{ "target-features"="+{lacking}" }}'
    with pytest.raises(tekit.DefinitionError, match="which this processor lacks"):
        tvm.build(*calling(llvm), "llvm")


def test_bitcode_reads_float16(tmp_path):
    widened = "%half = load half, ptr %at\n%value = fpext half %half to float"
    text = GOOD.replace("getelementptr float", "getelementptr half").replace("%value = load float, ptr %at", widened)
    (tmp_path / "half.bc").write_bytes(binding.parse_assembly(text).as_bitcode())
    found = run(*calling(str(tmp_path / "half.bc"), "float16"), numbers(7, dtype="float16"))
    same(found, abs(numbers(7)) * 2 + 1)


@pytest.mark.needs("clang")
def test_clangs_complaint_is_passed_on():
    with pytest.raises(tekit.DefinitionError, match="undeclared identifier 'y'"):
        clang.create_llvm("int f() { return y; }")


def test_without_clang_the_way_out_is_given(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert clang.find_clang(required=False) == []
    with pytest.raises(tekit.TargetError, match=r"(?s)not installed.*register_func"):
        clang.create_llvm("")


@pytest.fixture
def no_rules(monkeypatch):
    monkeypatch.setattr(intrinsics, "_rules", {})


def exponential(dtype="float32"):
    A = te.placeholder((5,), dtype, name="A")
    B = te.compute((5,), lambda i: te.exp(A[i]), name="B")
    return te.create_schedule(B.op), [A, B]


def test_a_rule_replaces_a_math_function_on_its_own_target(no_rules):
    def rule(call):
        return tvm.tir.call_intrin("float32", f"tir.my_{call.name}", *call.args) if call.dtype == "float32" else call

    tvm.target.register_intrin_rule("llvm", "exp", rule, override=True)
    tvm.ir.register_op_attr("tir.my_exp", "default.FLowerIntrinsic", lambda call: te.exp(call.args[0] * 0) + 1)
    same(run(*exponential(), numbers(5)), [2] * 5)
    np.testing.assert_allclose(run(*exponential("float64"), numbers(5, dtype="d")), np.exp(numbers(5, dtype="d")))
    np.testing.assert_allclose(run(*exponential(), numbers(5), target="sim"), np.exp(numbers(5)), rtol=1e-6)
    tvm.ir.register_intrin_lowering("tir.exp", "llvm", f=lambda call: None, level=99)
    with pytest.raises(tekit.DefinitionError, match="returned None"):
        tvm.build(*exponential())


def task(**options):
    return auto_scheduler.SearchTask(lambda: exponential()[1], target="llvm", **options)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: tvm.ir.register_intrin_lowering("tir.sigmoid", "llvm", f=abs, level=99), "another name"),
        (lambda: tvm.ir.register_intrin_lowering("tir.exp", "llvm", f=abs, level=5), "level above 10"),
        (lambda: tvm.ir.register_op_attr("tir.mine", "TGlobalSymbol", "mine"), "register_intrin_lowering"),
        (lambda: cc.create_shared("both.so", ["one.o", "two.o"]), "one function"),
        (lambda: cc.create_shared("this.so", [__file__]), "not saved by tekit"),
        (lambda: cc.create_shared("one.so", ["one.o"], options=["-lm"]), "options"),
        (lambda: tvm.build(*exponential()).export_library("one.so", fcompile=print), "fcompile"),
        (lambda: tvm.build(*exponential()).save("one.bc"), "export_library"),
        (lambda: tvm.build(*exponential()).get_functions, "get_function"),
        (lambda: tvm.lower(*exponential()).functions, "script"),
        (lambda: tvm.nd.empty(3, device=tvm.device("hexagon")), "not a target"),
        (lambda: tvm.nd.empty(3, device=tvm.device("cuda -libs=cudnn")), "-libs"),
        (lambda: tvm.device("lvm"), "not a target"),
        (lambda: nvcc.have_fp16("sm_70"), "compute version"),
        (lambda: pickle_memoize.memoize("key", save_at_exit=True), "save_at_exit"),
        (lambda: task(hardware_params=object()), "hardware_params"),
        (lambda: task().apply_best([]), "no trial"),
        (lambda: auto_scheduler.SketchPolicy(task(), params={"max_innermost_split_factor": 4}), "params"),
    ],
)
def test_what_cannot_be_honoured_is_refused(action, words, no_rules, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tekit.TekitError, match=words):
        action()
    assert not list(tmp_path.iterdir())


def test_the_auto_scheduler_of_tvm_0_7():
    made = auto_scheduler.create_task(lambda: exponential()[1], (), "llvm")
    for trials in 0, 1:
        options = auto_scheduler.TuningOptions(trials, runner=auto_scheduler.LocalRPCMeasureContext(timeout=60).runner)
        found = run(*auto_scheduler.auto_schedule(made, tuning_options=options), numbers(5))
        np.testing.assert_allclose(found, np.exp(numbers(5)), rtol=1e-6)
