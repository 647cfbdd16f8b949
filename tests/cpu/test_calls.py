"""Functions from `register_func`, called as Python or, under `njit`, as machine code."""

import types

import numba
import numpy as np
import pytest

import tekit
from tekit import te, tir
from tests.cpu.helpers import plain, result, small_integers


def is_compiled(f):
    return bool(f.externs.rows[:, 1].any())


def whole(name, *scalars, dtype="float32"):
    A = te.placeholder((3, 4), dtype, "A")
    return plain(
        [A], te.extern((3, 4), [A], lambda ins, outs: tir.call_packed(name, ins[0], outs[0], *scalars), name="B")
    )


def test_a_compiled_function_is_bounds_checked():
    @tekit.register_func("test.shifted")
    @numba.njit
    def shifted(a, b, step):
        for i in range(3):
            for j in range(4):
                b[i, j] = a[i, j] + step
        b[int(a[0, 0]), 0] = 9

    f, a = whole("test.shifted", 2.0), np.zeros((3, 4), "float32")
    assert is_compiled(f)
    assert result(f, a).sum() == 11 * 2 + 9
    with pytest.raises(tekit.RunError, match=r"'test\.shifted' raised IndexError: index is out of bounds"):
        result(f, a + 7)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_plain_function_runs_as_python(dtype):
    seen = []

    def noted(a, b, step, way):
        seen.append((a.shape, a.dtype.name, step, way))
        b[:] = a * (3 // (2 - len(seen)))

    tekit.register_func("test.noted", noted)
    f, a = whole("test.noted", 2.0, "up", dtype=dtype), small_integers((3, 4), dtype)
    assert not is_compiled(f)
    np.testing.assert_array_equal(result(f, a), a * 3)
    assert seen == [((3, 4), dtype, 2.0, "up")]
    with pytest.raises(tekit.RunError, match="raised ZeroDivisionError") as caught:
        result(f, a)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_results_in_vectorized_and_parallel_loops_and_a_changed_outside_value():
    def build(bonus):
        tekit.register_func("test.bonus", numba.njit(lambda x, i: x * i + bonus))
        A = te.placeholder((12,), name="A")
        B = te.compute((12,), lambda i: tir.call_extern("float32", "test.bonus", A[i], i), name="B")
        s = te.create_schedule(B.op)
        outer, inner = s[B].split(B.op.axis[0], 4)
        s[B].parallel(outer), s[B].vectorize(inner)
        return tekit.build(s, [A, B])

    a = small_integers((12,))
    for bonus, f in [(bonus, build(bonus)) for bonus in (0.5, 7.0)]:
        assert is_compiled(f)
        np.testing.assert_array_equal(result(f, a), a * np.arange(12) + bonus)


def test_a_pointer_for_reading_cannot_be_written():
    def fill(source, target):
        target[0] = source[0]
        source[0] = 1

    tekit.register_func("test.fill", fill)
    A = te.placeholder((4,), name="A")
    B = te.extern(
        (1,),
        [A],
        lambda ins, outs: tir.call_extern("", "test.fill", ins[0].access_ptr("r", offset=2), outs[0].access_ptr("w")),
    )
    a = np.zeros(4, "float32")
    with pytest.raises(tekit.RunError, match="read-only"):
        result(plain([A], B), a)
    assert not a.any()


def test_an_unknown_name_is_refused_at_build():
    with pytest.raises(tekit.DefinitionError, match=r"register_func\('test\.absent'\)"):
        whole("test.absent")


def elementwise(function, dtype, result_type, target):
    tekit.register_func("test.each", function)
    A = te.placeholder((4,), dtype, "A")
    B = te.compute((4,), lambda i: tir.call_extern(result_type, "test.each", A[i]), name="B")
    return tekit.build(te.create_schedule(B.op), [A, B], target)


SCALE = 2.0


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("decorate", [lambda function: function, numba.njit], ids=["python", "njit"])
def test_a_function_sees_what_has_changed_since_it_was_built(target, decorate, monkeypatch):
    settings, table, offset = types.ModuleType("settings"), np.zeros(2), 0.0
    settings.inner = types.ModuleType("inner")
    settings.inner.GAIN = 1.0
    helper = decorate(lambda x: x * SCALE)
    f = elementwise(decorate(lambda x: helper(x) * settings.inner.GAIN + table[1] + offset), "int32", "int32", target)
    ones = np.ones(4, "int32")
    assert result(f, ones)[0] == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert result(f, ones)[0] == 3
    settings.inner.GAIN = 10.0
    assert result(f, ones)[0] == 30
    table[1] = 100
    assert result(f, ones)[0] == 130
    offset = 1000.0
    assert result(f, ones)[0] == 1130


def test_compiled_code_is_kept_until_a_value_changes():
    bonus = 1.0
    f, ones = elementwise(numba.njit(lambda x: x + bonus), "float32", "float32", "cpu"), np.ones(4, "float32")
    before = f.externs.rows.copy()
    assert result(f, ones)[0] == 2 and (f.externs.rows == before).all()
    bonus = 2.0
    assert result(f, ones)[0] == 3 and is_compiled(f)


@pytest.mark.parametrize("decorate", [lambda function: function, numba.njit], ids=["python", "njit"])
@pytest.mark.parametrize(
    ("dtype", "function"),
    [("uint8", lambda x: (x + x) // 2), ("int32", lambda x: x * x * x * x * x), ("float32", lambda x: x * 0.1 + 1)],
)
def test_every_target_gets_what_a_call_from_python_gives(dtype, function, decorate):
    function, a = decorate(function), np.array([0, 3, 200, 255], dtype)
    with np.errstate(over="ignore"):
        right = [float(function(x)) for x in a]
    for target in "cpu", "sim":
        assert result(elementwise(function, dtype, "float64", target), a).tolist() == right


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_function_that_numba_refuses_is_an_error_on_every_target(target):
    f = elementwise(numba.njit(lambda x: x.no_such_thing), "float32", "float32", target)
    with pytest.raises(tekit.RunError, match=r"(?s)TypingError.*no_such_thing"):
        result(f, np.ones(4, "float32"))
