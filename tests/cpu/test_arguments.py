"""Whatever arrays a call is given, it computes the definition's values or names the argument at fault."""

import numpy as np
import pytest

import tekit
from tekit import ArgumentError, LimitError, TargetError, nd, te
from tests.cpu.helpers import plain, result, small_integers


@pytest.fixture
def transpose():
    """Called once already, so that each test also tries the quick way in."""
    A = te.placeholder((6, 6), name="Source")
    f = plain([A], te.compute((6, 6), lambda i, j: A[j, i] * 2, name="Result"))
    result(f, small_integers((6, 6)))
    return f


def misaligned(a):
    return np.ndarray(a.shape, a.dtype, np.zeros(a.nbytes + 1, np.uint8), 1)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.zeros((12, 18), a.dtype)[::2, ::3],
    "reversed": lambda a: a.copy()[::-1],
    "misaligned": misaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "subclass": lambda a: a.copy().view(np.recarray),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_in_and_out(transpose, layout):
    a = small_integers((6, 6))
    source, found = layout(a), layout(a)
    source[...] = a
    for _ in range(2):
        found[...] = 77
        transpose(source, found)
        np.testing.assert_array_equal(found, a.T * 2)


def test_an_output_may_overlap_an_input(transpose):
    memory = small_integers((7, 6))
    for source, found in [(memory[:6], memory[:6]), (memory[:6], memory[1:]), (memory[1:], memory[:6])]:
        right = source.T * 2
        transpose(source, found)
        np.testing.assert_array_equal(found, right)
    array = nd.array(right)
    transpose(array, array)
    np.testing.assert_array_equal(array.numpy(), right.T * 2)


def test_read_only_and_broadcast_inputs(transpose):
    a = np.broadcast_to(np.arange(6, dtype="float32"), (6, 6))
    np.testing.assert_array_equal(result(transpose, a), a.T * 2)


GOOD = np.zeros((6, 6), "float32")
FROZEN = np.frombuffer(bytes(144), "float32").reshape(6, 6)
FOLDED = np.lib.stride_tricks.as_strided(np.zeros(11, "float32"), (6, 6), (4, 4))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((np.zeros((4, 9), "float32"), GOOD), r"`Source` must have shape \(6, 6\).* \(4, 9\)"),
        ((FROZEN, np.zeros(36, "float32")), r"`Result` must have shape \(6, 6\).* \(36,\)"),
        ((np.zeros((6, 6), "int32"), GOOD), "`Source` holds float32.* int32"),
        ((GOOD.tolist(), GOOD), "`Source` must be a NumPy array.* list"),
        ((None, GOOD), "`Source` must be a NumPy array"),
        ((np.ma.array(FROZEN), GOOD), "`Source` was given a masked array"),
        ((GOOD, FROZEN), "`Result` is an output.* read-only"),
        ((GOOD, FOLDED), "`Result` is an output.* share memory"),
        ((GOOD,), r"takes 2 arguments \(Source, Result\), and was given 1"),
        ((FROZEN, GOOD, GOOD), "was given 3"),
    ],
)
def test_refusals_name_the_argument(transpose, args, message):
    with pytest.raises(ArgumentError, match=message):
        transpose(*args)


def test_two_outputs_may_interleave_but_not_overlap():
    A = te.placeholder((4,), name="A")
    B, C = te.compute((4,), lambda i: A[i] + 1, name="B"), te.compute((4,), lambda i: A[i] + 2, name="C")
    f = tekit.build(te.create_schedule([B.op, C.op]), [A, B, C])
    a, both = np.zeros(4, "float32"), np.zeros(8, "float32")
    f(a, both[:4], both[4:])
    with pytest.raises(ArgumentError, match="`B` and `C` share memory"):
        f(a, both[:4], both[3:7])
    f(a, both[::2], both[1::2])
    np.testing.assert_array_equal(both, [1, 2] * 4)


def test_no_dimensions_and_no_elements():
    A, x = te.placeholder((te.var("n"),), name="A"), te.placeholder((), name="x")
    k = te.reduce_axis((0, A.shape[0]))
    f = plain([A, x], te.compute((), lambda: te.sum(A[k] * x(), axis=k)))
    assert result(f, np.ones(3, "float32"), np.float32(2)) == 6
    assert result(f, np.ones(0, "float32"), np.array(2, "float32")) == 0


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sizes_come_from_sums_and_multiples(dtype):
    n, m = te.var("n", dtype), te.var("m", dtype)
    A = te.placeholder((n + 2, 2 * m), name="A")
    k, r = te.reduce_axis((0, n)), te.reduce_axis((0, m))
    f = plain([A], te.compute((1,), lambda _: te.sum(A[k + 2, 2 * r], axis=[k, r])))
    for shape in [(5, 6), (2, 4), (5, 6), (9, 2)]:
        a = small_integers(shape)
        assert result(f, a) == a[2:, ::2].sum()
    with pytest.raises(ArgumentError, match=r"`A` must have shape .* \(5, 7\)"):
        result(f, small_integers((5, 7)))


def test_sizes_must_agree_and_meet_requirements():
    A, B = te.placeholder((te.var("n"),), name="A"), te.placeholder((te.var("m"),), name="B")
    f = plain([A, B], te.compute(A.shape, lambda i: A[i] + B[i], name="C"))
    with pytest.raises(ArgumentError, match=r"`C` must have shape \(n,\) where n = 3 \(from the shape of `A`\)"):
        result(f, *[small_integers((3,))] * 2, shape=(4,))
    with pytest.raises(ArgumentError, match=r"reads `B`.*\bm = 2"):
        result(f, small_integers((3,)), small_integers((2,)), shape=(3,))


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("int8", -128, 128),
        ("uint64", 2**64 - 1, -1),
        ("int32", 5, 2.5),
        ("bool", True, 2),
        ("float16", 0.1, "1"),
        ("float64", 3, None),
    ],
)
def test_scalars(dtype, good, bad):
    x = te.var("x", dtype)
    f = plain([x], te.compute((1,), lambda _: x))
    assert [result(f, value)[0] for value in (good, 0, good, good)] == list(np.array([good, 0, good, good], dtype))
    with pytest.raises(ArgumentError, match="`x`"):
        result(f, bad)


def test_a_size_is_never_negative():
    n = te.size_var("n")
    with pytest.raises(ArgumentError, match="`n` must be from 0"):
        result(plain([n], te.compute((1,), lambda _: n // 2)), -1)


def test_builds_that_could_never_run():
    A, scale = te.placeholder((4,), name="A"), te.var("scale", "float32")
    B = te.compute((4,), lambda i: A[i] * scale, name="B")
    with pytest.raises(ArgumentError, match="List `scale` among the arguments"):
        plain([A], B)
    with pytest.raises(ArgumentError, match="none of the arguments is computed"):
        tekit.build(te.create_schedule(B.op), [A, scale])
    with pytest.raises(TargetError, match="'llvm' is not a target"):
        tekit.build(te.create_schedule(B.op), [A, scale, B], "llvm")
    s = te.create_schedule(B.op)
    s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    with pytest.raises(TargetError, match=r"(?s)`B` is bound to threadIdx\.x.*parallel"):
        tekit.build(s, [A, scale, B], "cpu")


def test_allocations_past_the_limit(monkeypatch):
    def summed(size, *scalars):
        big, k = te.compute((size, size), lambda i, j: i + j, name="Big"), te.reduce_axis((0, size))
        return plain(scalars, te.compute((1,), lambda _: te.sum(big[k, size - 1 - k], axis=k)))

    n = te.var("n")
    monkeypatch.setenv("MEM_LIMIT", str(1 << 30))
    for action in (lambda: summed(1 << 15), lambda: result(summed(n, n), 2**31 - 1)):
        with pytest.raises(LimitError, match=r"`Big` would take .* past the 1\.0 GiB"):
            action()
    with pytest.raises(LimitError, match="an array of shape"):
        nd.empty((1 << 40, 1 << 40))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_constants_are_computed_once_and_copied(target):
    X, W = te.placeholder((5, 3), name="X"), te.placeholder((3, 5), name="W")
    packed = te.compute((5, 3), lambda i, j: W[j, i] * 2, name="packed")
    Y = te.compute((5, 3), lambda i, j: X[i, j] * packed[i, j] + W[0, 0], name="Y")
    s = te.create_schedule(Y.op)
    s[packed].storage_align(packed.op.axis[0], 8, 0)
    x, w = small_integers((5, 3)), small_integers((3, 5))
    f, right = tekit.build(s, [X, Y], target, constants={W: w}), x * w.T * 2 + w[0, 0]
    w[...] = 0
    for _ in range(2):
        np.testing.assert_array_equal(result(f, x), right)
    assert "packed[" in f.get_source("ir") and "* 2" not in f.get_source("ir")
    with pytest.raises(ArgumentError, match="`W` must have shape"):
        tekit.build(s, [X, Y], target, constants={W: x})


def test_a_constant_can_give_a_size():
    W = te.placeholder((te.var("n"),), name="W")
    k = te.reduce_axis((0, W.shape[0]))
    B = te.compute((1,), lambda _: te.sum(W[k], axis=k))
    assert result(tekit.build(te.create_schedule(B.op), [B], constants={W: np.ones(7, "float32")})) == 7


def test_nd_arrays():
    a = small_integers((3, 5))
    array = nd.array(a[:, ::2], nd.cpu())
    assert (array.shape, array.dtype, array.device) == ((3, 3), "float32", nd.device("sim"))
    assert np.asarray(array).ctypes.data % 64 == 0
    array.numpy()[...] = 0
    np.testing.assert_array_equal(array.copyto(nd.empty((3, 3), "int8")), a[:, ::2])
    assert nd.array(np.float64(2)).shape == () and nd.empty(0).numpy().shape == (0,)
    for action in (lambda: array.copyfrom(a), lambda: nd.array(["a"]), lambda: nd.empty((-1,)), lambda: nd.empty(1.5)):
        with pytest.raises(ArgumentError):
            action()


def test_targets_nest():
    with tekit.Target("opencl", model="big") as outer:
        with tekit.Target("sim"):
            assert tekit.Target.current().kind.name == "sim"
        assert tekit.Target.current() is outer
    assert tekit.Target.current() is None


def test_timing_and_sources(transpose):
    a, found = small_integers((6, 6)), np.zeros((6, 12), "float32")[:, ::2]
    times = transpose.time_evaluator(transpose.entry_name, nd.cpu(), number=2, repeat=3, min_repeat_ms=1)(a, found)
    assert len(times.results) == 3 and 0 < times.min <= times.mean <= times.max
    np.testing.assert_array_equal(found, a.T * 2)
    for kind, word in {"llvm": "fmul", "asm": "ret", "ir": "Result[i, j]", "python": "njit"}.items():
        assert word in transpose.get_source(kind)
    with pytest.raises(ArgumentError, match="'llvm', 'asm', 'python', 'ir'"):
        transpose.get_source("opencl")


def test_only_identical_programs_share_code():
    def scaled(name, factor):
        A = te.placeholder((te.var("n"),), name=name)
        return plain([A], te.compute(A.shape, lambda i: A[i] * factor, name=name))

    first, again, other = scaled("for", 0.0), scaled('卷积 */"', 0.0), scaled("1.5", -0.0)
    assert first.compiled is again.compiled is not other.compiled
    assert [np.signbit(result(f, np.ones(3, "float32"), shape=3)).all() for f in (again, other)] == [False, True]
    assert "define" in again.get_source("llvm")
