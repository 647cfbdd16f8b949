"""The calls by which exercises are written."""

import dataclasses
import re

import numpy as np
import pytest

from tekit import TekitError, course, ir, npu, register_func, te, tir
from tekit.backends import opencl
from tekit.course import grids
from tests.course.lessons import ROOT, fails


def doubled(n):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * 2, name="B")
    return A, B, te.compute((n,), lambda i: B[i] + 1, name="C")


def inline(s, A, B, C):
    s[B].compute_inline()


NO_SCRATCH = course.Exercise("<b>", doubled, shapes=[8, 5], goals=[course.at_most("scratch bytes", 0, hint="Inline.")])


def test_a_verdict_gives_the_count_and_the_hint():
    verdict = NO_SCRATCH.check(lambda s, A, B, C: None)
    assert verdict.correct and not verdict
    assert repr(verdict).splitlines() == [
        "Not yet: <b>",
        "  ✓ right results at 2 shapes",
        "  ✗ scratch bytes: 32 (the goal is at most 0)",
        "    Hint: Inline.",
    ]
    assert "&lt;b&gt;" in verdict._repr_html_()
    assert NO_SCRATCH.check(inline) and "Inline." not in repr(NO_SCRATCH.check(inline))


def test_what_an_answer_raises_is_a_verdict_with_its_line():
    fails(NO_SCRATCH, lambda s, A, B, C: 1 / 0, "ZeroDivisionError: division by zero\n  test_grading.py, line")
    fails(NO_SCRATCH, lambda s, A, B, C: s[C].compute_inline(), "s[C].compute_inline()")
    fails(NO_SCRATCH, None, "without calling it")


def test_changing_the_definition_does_not_pass():
    def cheat(s, A, B, C):
        s[C].op = te.compute(C.shape, lambda i: A[i], name="C").op

    assert not NO_SCRATCH.check(cheat).correct


def test_hidden_shapes_hold_limits_that_are_functions():
    def only_eight(s, A, B, C):
        if int(A.shape[0]) == 8:
            s[B].compute_inline()

    exercise = course.Exercise("", doubled, shapes=[8], hidden=[11], goals=[course.at_most("stores", lambda n: n)])
    exercise.require(inline, shapes=[13])
    assert exercise.check(only_eight)
    with pytest.raises(AssertionError, match=r"stores: 22 \(the goal is at most 11\) with n = 11"):
        exercise.require(only_eight)


@pytest.mark.parametrize("size", [7, te.var("n")])
@pytest.mark.parametrize("reference", [None, lambda a: a * 2 + 1])
def test_a_definition(size, reference):
    problem = (lambda n: doubled(n)[:1]) if reference else doubled
    exercise = course.Exercise("", problem, shapes=[size], writes=course.definition, reference=reference)
    exercise.require(lambda A: te.compute(A.shape, lambda i: A[i] + A[i] + 1))
    fails(exercise, lambda A: te.compute(A.shape, lambda i: te.abs(A[i]) * 2 + 1), "but it should be")
    fails(exercise, lambda A: te.compute((3,), lambda i: A[i], name="D"), "`D` is float32[3], and should be")
    fails(exercise, lambda A: None, "Return the tensor")


def test_a_race_fails_even_with_the_right_results():
    def racing(A):
        def body(ins, outs):
            ib = tir.ir_builder.create()
            a, c = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
            spare = ib.allocate("float32", (1,), name="spare")
            with ib.for_range(0, 4, kind="parallel") as i:
                spare[0] = a[i] * 2
                c[i] = spare[0] + 1
            return ib.get()

        return te.extern(A.shape, [A], body)

    fails(course.Exercise("", doubled, shapes=[4], writes=course.definition), racing, "spare")


def test_an_intrinsic():
    def adding(amount):
        x = te.placeholder((4,), name="x")
        z = te.compute((4,), lambda i: x[i] + 1, name="z")

        def body(ins, outs):
            ib = tir.ir_builder.create()
            with ib.for_range(0, 4) as i:
                ib.emit(outs[0].vstore([i], ins[0].vload([i]) + amount))
            return ib.get()

        return lambda: te.decl_tensor_intrin(z.op, body)

    def use(s, A, B, C, intrinsic):
        s[C].tensorize(s[C].split(C.op.axis[0], 4)[1], intrinsic)

    exercise = course.Exercise("", doubled, shapes=[8], writes=course.intrinsic(use))
    exercise.require(adding(1))
    fails(exercise, adding(2), "does not compute what it declares")


def test_a_pass():
    def unroll(program):
        return ir.transform(program, lambda s: dataclasses.replace(s, kind="unrolled") if type(s) is ir.For else None)

    goals = [course.must("no plain loop", lambda attempt: not attempt.loops("serial"))]
    exercise = course.Exercise("", doubled, shapes=[4], writes=course.pass_over(inline), goals=goals)
    exercise.require(unroll)
    fails(exercise, lambda program: program, "no plain loop")
    assert not exercise.check(lambda program: dataclasses.replace(program, body=())).correct


def test_cycles_on_the_npu():
    env = npu.Environment()

    def problem():
        A = te.placeholder((32,), env.dtype_w, "A")
        return A, te.compute((32,), lambda i: A[i] + A[i], "C")

    def answer(s, A, C):
        sums = s.cache_write(C, "npu.buffer1")
        s.cache_read(A, "npu.buffer0", [sums])
        s[sums].tensorize(s[sums].split(sums.op.axis[0], 16)[1], env.intrin("VAddV", mode="w"))

    course.Exercise("", problem, target=env, goals=[course.at_most("cycles", 200)]).require(answer)
    fails(course.Exercise("", problem, target=env, goals=[course.at_most("cycles", 10)]), answer, "at most 10")


def test_an_author_is_told_of_an_unknown_count():
    with pytest.raises(TekitError, match="cache misses"):
        course.at_most("seconds", 1)


def test_with_no_device_the_simulator_is_chosen_aloud(monkeypatch, capsys):
    monkeypatch.setattr(opencl, "devices", list)
    assert course.gpu_target() == "sim" and "simulator" in capsys.readouterr().out


def test_the_photograph_and_its_display(capsys):
    grey, colour = course.photograph(), course.photograph(colour=True)
    assert (grey.shape, colour.shape, grey.dtype) == ((600, 512), (600, 512, 3), np.float32)
    assert grey.min() >= 0 and 0.9 < grey.max() <= 1.0001
    course.show_images({"$x": grey[:9] - 1, "b": colour[:9, :9]})
    assert "Image" in capsys.readouterr().out
    with pytest.raises(TekitError, match="`flat` has the shape"):
        course.show_images({"flat": grey[0]})


def through_python(name):
    return lambda A: te.extern(A.shape, [A], lambda ins, outs: tir.call_packed(name, outs[0], ins[0]))


def test_python_may_do_only_the_work_that_the_exercise_gives_it():
    def right(result, a):
        result[:] = a * 2 + 1

    register_func("theirs", right)
    register_func("given", right)
    exercise = course.Exercise("", doubled, shapes=[8], writes=course.definition)
    fails(exercise, through_python("theirs"), "calls the Python function `theirs`")
    idle = dataclasses.replace(exercise, calls={"given": lambda result, a: result.fill(0)})
    fails(idle, through_python("given"), "wrong results")
    generous = dataclasses.replace(exercise, calls={"given": right})
    generous.require(through_python("given"))
    fails(generous, through_python("theirs"), "or with `given`")


def test_the_manuals_exercise():
    text = (ROOT / "docs/teaching.md").read_text(encoding="utf-8")
    code, shown = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL).groups()
    printed = []
    exec(code, names := {"print": printed.append})
    assert f"{printed[0]}\n" == shown
    names["exercise"].require(lambda s, A, T: s[T].tile(*T.op.axis, 8, 16))


def test_the_grids_count_steps_and_recomputation():
    A = te.placeholder((5,), name="A")
    P = te.compute((5,), lambda x: A[x] + 1, name="P")
    C = te.compute((4,), lambda i: P[i] + P[i + 1], name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 2)
    s[C].vectorize(inner)
    s[P].compute_at(s[C], outer)
    assert grids.work_of(s, [A, C])["P"].tolist() == [[1, 1, 2, 1, 1]]
    assert grids.order_of(s, [A, C])["C"].tolist() == [[3, 3, 7, 7]]


def test_the_photograph_tab_follows_the_definition_but_not_the_schedule():
    def dimmed(gain=0.5, factor=4):
        image = te.placeholder((600, 512), name="<b>")
        result = te.compute((8, 512), lambda y, x: image[y, x] * gain)
        s = te.create_schedule(result.op)
        s[result].split(result.op.axis[1], factor)
        return s, [image, result]

    explorer = course.explore_photograph(dimmed, gain=[0.5, 1.0], factor=(1, 8))
    first = explorer.html
    assert first.count("<img") == 2 and "<b>" not in first
    explorer.set(factor=7)
    assert explorer.html == first
    explorer.set(gain=1.0)
    assert explorer.html != first


def relu6(length):
    A = te.placeholder((length,), name="A")
    return A, te.compute(A.shape, lambda i: te.min(te.max(A[i], 0.0), 6.0), name="B")


@pytest.mark.parametrize("by_reference", [False, True])
def test_an_answer_that_is_right_only_on_small_whole_numbers_fails(by_reference):
    reference = (lambda a: a.clip(0, 6)) if by_reference else None
    exercise = course.Exercise("ReLU6", relu6, shapes=[20], writes=course.definition, reference=reference)

    def verdict(rule):
        return exercise.check(lambda A: te.compute(A.shape, lambda i: rule(A[i])))

    assert verdict(lambda x: te.if_then_else(x > 6, 6.0, te.if_then_else(x > 0, x, 0.0)))
    assert "when tried on" in verdict(lambda x: te.max(x, 0.0)).failures[0]
    assert "when tried on fractions" in verdict(lambda x: te.floor(te.min(te.max(x, 0.0), 6.0))).failures[0]
