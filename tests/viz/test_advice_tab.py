"""The Advice tab, from the kernel's side."""

import re

import pytest

import tekit
from benchmarks.advice import matmul, transposition
from tekit import course, te


def tiled(side=4):
    args = matmul(128)
    s = te.create_schedule(args[-1].op)
    s[args[-1]].tile(*args[-1].op.axis, side, side)
    return s, args


def press(explorer, **request):
    explorer._answer({"ticket": "t", "requests": [request]}, None)


def test_apply_run_and_undo():
    e = tekit.explore(tiled, side=[2, 4, 8])
    e.set(side=8)
    before, first = e.ir, e.run()
    e.show("Advice")
    advice = e.advice[0]
    [marked] = re.findall(r'data-line="(\d+)" data-made-by="a0', e.html)
    assert int(marked) + 1 == advice.line
    press(e, do="apply", value=re.search(r'data-action="apply" value="(\d+)"', e.html)[1])
    assert e.ir == str(tekit.lower(*advice.apply())) != before
    assert e.run().predicted == advice.after
    e.show("Results")
    assert "predicted gain" in e.html and "measured gain on run 1" in e.html and "advice 1: " in e.html
    made = {"tekit": tekit}
    exec(e.code, made)
    assert str(tekit.lower(made["s"], made["args"])) == e.ir

    e.replay(1)  # the prediction was not about this program
    assert e.run().predicted is None and "predicted gain" not in e.html
    press(e, do="restore", number=first.number)
    assert (e.ir, e.values) == (before, {"side": 8})
    press(e, do="restore", number=2)
    assert "predicted gain" in e.html
    e.undo()
    assert (e.ir, e.values) == (before, {"side": 8})


def test_a_button_of_an_earlier_setting_does_nothing():
    e = tekit.explore(tiled, side=[2, 4, 8])
    e.show("Advice")
    button, _kept = re.search(r'data-action="apply" value="(\d+)"', e.html)[1], e.advice
    e.set(side=8)
    before = e.ir
    press(e, do="apply", value=button)
    assert e.ir == before and "earlier setting" in e._frame["notice"]
    with pytest.raises(tekit.ArgumentError, match=r"no advice\[99\]"):
        e.apply(99)


def test_a_gpu_gets_a_gpus_advice_and_names_stay_text():
    A = te.placeholder((256, 256), name="<script>")
    B = te.compute(A.shape, lambda i, j: A[j, i], name="<b>B")
    e = tekit.explore(te.create_schedule(B.op), [A, B], target="sim")
    e.apply()
    e.show("Advice")
    assert "uncoalesced access" in e.html and "<script>" not in e.html and "<b>B" not in e.html


def test_advice_is_off_inside_a_graded_exercise():
    exercise = course.Exercise("Transpose", transposition, shapes=[(64,)])
    e = exercise.explore(lambda s, A, B: None)
    assert "Advice" not in e.tabs
    with pytest.raises(tekit.ArgumentError, match="advice is off"):
        e.apply()
    verdict = exercise.check(lambda s, A, B: tekit.advise(s, [A, B]))
    assert not verdict and "advice is off inside a graded exercise" in repr(verdict)
    assert "Advice" in tekit.explore(e.schedule, e.args).tabs
