"""The "numba" target means what every other does, and refuses by name what it cannot do."""

import numba
import numpy as np
import pytest

import tekit
from tekit import ops, te, tir
from tekit.backends.numba.compiler import compile_entry
from tests.survival.programs import every_view
from tests.viz import examples


def small(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("float32")


def gather(dtype="int32"):
    n = te.var("status")  # a name that the generated code wants for itself
    A, at = te.placeholder((n,), name="fail"), te.placeholder((64,), dtype, name='stopped"\nimport os #')
    B = te.compute((64,), lambda i: A[at[i]], name="prange")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    return tekit.build(s, [A, at, B], "numba")


def test_the_source_shown_is_what_runs():
    s, args = examples.tiled(13, 4, 8)
    f = tekit.build(s, args, "numba")
    assert "in prange(2):" in f.get_source() and "C_local = np.empty((4, 8), np.float32)" in f.get_source()
    assert [name for name, _ in f.passes] == [name for name, _ in tekit.lower(s, args).passes]
    module = {}
    exec(f.get_source(), module)
    assert f._entry(False).py_func.__code__.co_code == module["main"].py_func.__code__.co_code
    assert tekit.verify(f).target == "numba"


def test_scalars_constants_timers_and_saving(tmp_path):
    n, scale = te.var("n"), te.var("scale", "float32")
    A, W, bias = te.placeholder((n, 3), name="A"), te.placeholder((3,), name="W"), te.placeholder((), name="bias")
    twice = te.compute((3,), lambda j: W[j] * 2, name="twice")
    B = te.compute((n, 3), lambda i, j: A[i, j] * twice[j] * scale + bias[()], name="B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    f = tekit.build(s, [A, bias, scale, B], "numba", constants={W: small(3)})
    tekit.save(f, tmp_path / "f.npz")
    loaded = tekit.load(tmp_path / "f.npz")
    assert str(loaded.target) == "numba"
    for function, rows in (f, 7), (f, 0), (loaded, 1), (f.time_evaluator(number=2), 5):
        a, b = small(3, rows).T, np.full((rows, 6), 77, "float32")[:, ::2]
        a.flags.writeable = False
        function(a, np.float32(1), 0.5, b)
        assert np.array_equal(b, a * small(3) + 1)
    with pytest.raises(tekit.ArgumentError, match="`B` must have shape"):
        f(small(2, 3), np.float32(1), 0.5, small(3, 3))


@pytest.mark.parametrize("place", [0, 63])
def test_a_bad_index_on_any_thread_points_at_the_line(place):
    f, at, out = gather(), np.arange(64, dtype="int32") % 5, np.zeros(64, "float32")
    bad = at.copy()
    bad[place] = -3
    with pytest.raises(tekit.RunError, match="-3") as caught:
        f(small(5), bad, out)
    assert "A[at[i]]" in caught.value.location.text
    with pytest.raises(tekit.RunError):
        f(small(0), at, out)
    f(small(5), at, out)
    assert np.array_equal(out, small(5)[at])


def test_the_number_of_threads_is_tekits_and_numba_keeps_its_own(monkeypatch):
    f, before, theirs = gather(), tekit.get_num_threads(), numba.get_num_threads()
    seen = []

    def watched(one_thread):
        return lambda *args: seen.append(1 if one_thread else numba.get_num_threads())

    monkeypatch.setattr(f, "_entry", watched)
    try:
        numba.set_num_threads(1)
        for count in 1, before:
            tekit.set_num_threads(count)
            f(small(5), np.zeros(64, "int32"), small(64))
        assert seen == [1, before] and numba.get_num_threads() == 1
    finally:
        tekit.set_num_threads(before)
        numba.set_num_threads(theirs)


def test_a_program_is_compiled_once():
    gather()
    compiled = compile_entry.cache_info().misses
    gather()
    assert compile_entry.cache_info().misses == compiled


def test_what_it_cannot_do_is_refused_by_name():
    def build(dtype, rule, tag=None):
        A = te.placeholder((4,), dtype)
        B = te.compute((4,), lambda i: rule(A[i]))
        s = te.create_schedule(B.op)
        if tag:
            s[B].bind(B.op.axis[0], te.thread_axis(tag))
        tekit.build(s, [A, B], "numba")

    with pytest.raises(tekit.TargetError, match="float16"):
        build("float16", lambda x: x + x)
    with pytest.raises(tekit.TargetError, match=r"threadIdx\.x"):
        build("float32", lambda x: x + x, "threadIdx.x")
    tekit.register_func("numba.twice", lambda x: 2 * x)
    with pytest.raises(tekit.TargetError, match=r"registered function 'numba\.twice'"):
        build("float32", lambda x: tir.call_extern("float32", "numba.twice", x))


def test_a_result_with_no_dimensions_beside_a_parallel_loop():
    A, k = te.placeholder((5,), name="A"), te.reduce_axis((0, 5))
    total = te.compute((), lambda: te.sum(A[k], axis=k), name="total")
    B = te.compute((5,), lambda i: A[i] - total[()], name="B")
    last = te.compute((), lambda: B[4], name="last")
    s = te.create_schedule(last.op)
    s[B].parallel(B.op.axis[0])
    a, out = small(5), np.full((), 77, "float32")
    tekit.build(s, [A, last], "numba")(a, out)
    assert out == a[4] - a.sum()


def test_the_librarys_schedule():
    A, B = te.placeholder((7, 5)), te.placeholder((5, 19))
    C = ops.matmul(A, B)
    c = np.full((7, 19), 77, "float32")
    tekit.build(ops.schedule(C, "numba"), [A, B, C], "numba")(small(7, 5), small(5, 19), c)
    assert np.array_equal(c, small(7, 5) @ small(5, 19))


def test_a_thread_that_finds_no_memory_says_so(monkeypatch):
    n = te.var("n")
    A = te.placeholder((2,), name="A")
    T = te.compute((2, n, n), lambda i, y, x: A[i] + x, name="T")
    y, x = te.reduce_axis((0, n)), te.reduce_axis((0, n))
    B = te.compute((2,), lambda i: te.max(T[i, y, x], axis=[y, x]), name="B")
    s = te.create_schedule(B.op)
    s[T].compute_at(s[B], B.op.axis[0])
    s[B].parallel(B.op.axis[0])
    f, b = tekit.build(s, [A, n, B], "numba"), np.zeros(2, "float32")
    monkeypatch.setattr(tekit.runtime.nd, "check_allocation", lambda *_: None)  # as if the machine claimed to have it
    with pytest.raises(tekit.RunError, match="its own `T`"):
        f(small(2), 2**29, b)
    f(small(2), 3, b)
    assert np.array_equal(b, small(2) + 2)


def test_the_explorer_draws_every_view():
    assert any("prange" in page for page in every_view(*examples.tiled(13, 4, 8), "numba"))
