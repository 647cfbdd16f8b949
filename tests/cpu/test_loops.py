"""Vectors, tiles and edges give the right values, and the machine code has the promised form."""

import itertools
import re
from functools import reduce

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tekit.backends.cpu import host, jit
from tekit.backends.cpu.entry import translate
from tests.cpu.helpers import AVX2, AVX512, NEON, OLDEST, build, innermost_loops, plain, result, small_integers
from tests.fuzz import trial


def matmul(m, n, depth, rows, columns, cached=True, fused=False):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    tile = s.cache_write(C, "local") if cached else C
    io, jo, i, j = s[C].tile(*s[C].op.axis, rows, columns)
    site = s[C].fuse(io, jo) if fused else jo
    s[C].parallel(site if fused else io)
    if cached:
        s[C].unroll(i), s[C].vectorize(j), s[tile].compute_at(s[C], site)
        i, j = s[tile].op.axis
    s[tile].reorder(s[tile].op.reduce_axis[0], i, j), s[tile].unroll(i), s[tile].vectorize(j)
    return s, [A, B, C]


def assembly(schedule, args, machine):
    return jit.listing("asm", *translate(tekit.lower(schedule, args), [], machine).texts(), machine)


@pytest.mark.parametrize(
    ("rows", "columns", "cached", "fused", "machine"),
    [(6, 16, True, False, None), (7, 64, True, True, None), (4, 24, False, True, None), (20, 13, False, False, OLDEST)],
)
def test_ragged_tiles(rows, columns, cached, fused, machine):
    a, b = small_integers((67, 37)), small_integers((37, 101))
    np.testing.assert_array_equal(
        result(build(*matmul(67, 101, 37, rows, columns, cached, fused), machine), a, b), a @ b
    )


def test_ragged_tiles_of_symbolic_sizes():
    f = build(*matmul(te.var("m"), te.var("n"), te.var("depth"), 4, 16))
    for m, n, depth in [(9, 37, 5), (8, 32, 1), (1, 1, 3), (3, 5, 0), (0, 4, 2)]:
        a, b = small_integers((m, depth)), small_integers((depth, n))
        np.testing.assert_array_equal(result(f, a, b, shape=(m, n)), a @ b)


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize(("machine", "register"), [(AVX2, "%ymm"), (AVX512, "%zmm"), (NEON, ".4s")])
def test_the_reduction_loops_of_a_ragged_register_tile_neither_store_nor_branch(machine, register, cached):
    columns = machine.vector_bytes // 2  # two vectors
    text = assembly(*matmul(67, 128, 100, 4, columns, cached), machine)
    loops = [loop for loop in innermost_loops(text) if re.search("vfmadd|fmla", loop)]
    assert sum(len(re.findall("vfmadd|fmla", loop)) for loop in loops) == len(re.findall("vfmadd|fmla", text)) > 0
    for loop in loops:
        assert register in loop
        assert not re.search(r"mm\d+, \S*\(|%rsp|\bst[urp]+\b", loop), loop


def blur(height, width, clamps, lanes):
    A = te.placeholder((height, width), name="A")

    def at(y, x):
        if clamps:
            return A[te.min(te.max(y, 0), height - 1), te.min(te.max(x, 0), width - 1)]
        return te.if_then_else(te.any(y < 0, y >= height, x < 0, x >= width), 0.0, A[y, x])

    B = te.compute(A.shape, lambda y, x: at(y - 1, x) + at(y, x - 2) + at(y + 1, x + 1), name="B")
    s = te.create_schedule(B.op)
    if lanes:
        s[B].vectorize(s[B].split(B.op.axis[1], lanes)[1])
    return s, [A, B]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("lanes", [0, 8])
@pytest.mark.parametrize("clamps", [False, True])
def test_borders(clamps, lanes, symbolic):
    f = build(*blur(*((te.var("h"), te.var("w")) if symbolic else (5, 43)), clamps, lanes))
    for shape in [(5, 43), (1, 1), (2, 8), (3, 17)] if symbolic else [(5, 43)]:
        a = small_integers(shape)
        p = np.pad(a, 2, "edge" if clamps else "constant")
        np.testing.assert_array_equal(result(f, a, shape=shape), p[1:-3, 2:-2] + p[2:-2, :-4] + p[3:-1, 3:-1])


@pytest.mark.parametrize("clamps", [False, True])
def test_the_middle_of_a_padded_image_has_plain_vector_loads(clamps):
    loops = innermost_loops(assembly(*blur(50, 403, clamps, 8), AVX2))
    assert any(loop.count("vaddps") == 2 and not re.search("mask|blend|insert|gather|cmov", loop) for loop in loops)


def test_unscheduled_loops_are_vectorised_too():
    A = te.placeholder((4096,), name="A")
    B = te.compute(A.shape, lambda i: te.exp(A[i]), name="B")
    assert any("%ymm" in loop for loop in innermost_loops(assembly(te.create_schedule(B.op), [A, B], AVX2)))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float64"])
def test_every_way_that_lanes_lie_in_memory(dtype):
    rules = [lambda i: 2 * i + 1, lambda i: 3 * i, lambda i: 28 - i, lambda i: 11 * i, lambda i: i // 2]
    rules += [lambda i: i % 3, lambda i: i * i % 29, lambda i: i * 0 + 5]
    A, picks = te.placeholder((309,), dtype, "A"), te.placeholder((29,), "int16", "picks")
    outputs = [te.compute((29,), (lambda place: lambda i: A[place(i)])(rule)) for rule in [*rules, lambda i: picks[i]]]
    outputs.append(te.compute((29, 3), lambda i, c: A[i + c]))
    s = te.create_schedule([each.op for each in outputs])
    for each in outputs:
        s[each].vectorize(each.op.axis[0])
    a, p, i = np.arange(309).astype(dtype), np.arange(29, dtype="int16")[::-1] * 7, np.arange(29)
    found = [np.zeros(tuple(map(int, each.shape)), dtype) for each in outputs]
    build(s, [A, picks, *outputs])(a, p, *found)
    for ours, at in zip(found, [*[rule(i) for rule in rules], p, i[:, None] + np.arange(3)], strict=True):
        np.testing.assert_array_equal(ours, a[at])


def test_a_lane_that_is_not_taken_neither_loads_nor_faults():
    A, picks = te.placeholder((5,), name="Table"), te.placeholder((19,), "int64", "picks")
    B = te.compute((19,), lambda i: te.if_then_else(picks[i] < 5, A[picks[i]], -1.0), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    f, a, p = build(s, [A, picks, B]), np.arange(5, dtype="float32"), np.arange(19) % 7
    p[p > 4] = 1 << 50
    np.testing.assert_array_equal(result(f, a, p), np.where(p < 5, p, -1))
    p[11] = -3
    with pytest.raises(tekit.RunError, match="`Table` at index -3"):
        result(f, a, p)


def test_hand_written_loops():
    def collatz(ins, outs):
        ib = tir.ir_builder.create()
        start, steps = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, 40, kind="parallel") as i:
            n = ib.allocate("int64", (1,), scope="local")
            n[0], steps[i] = start[i], 0
            with ib.while_loop(n[0] > 1):
                half = ib.let("half", n[0] // 2)
                with ib.if_scope(n[0] % 2 == 0):
                    n[0] = half
                with ib.else_scope():
                    n[0] = 3 * n[0] + 1
                steps[i] += 1
        with ib.for_range(0, 40, kind="vectorize") as i:
            twice = ib.let("twice", steps[i] * 2)
            with ib.if_scope(twice > 30):
                steps[i] = twice
            with ib.else_scope():
                steps[i] = -steps[i]
        return ib.get()

    def count(n):
        return 0 if n <= 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    A = te.placeholder((40,), "int64", "A")
    B = te.extern((40,), [A], collatz, dtype="int32", name="B")
    right = np.array([count(n) for n in range(40)])
    np.testing.assert_array_equal(result(plain([A], B), np.arange(40)), np.where(right > 15, 2 * right, -right))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_choice_with_the_old_value_is_a_blend_and_not_a_masked_store(dtype):
    def clip(ins, outs):
        ib = tir.ir_builder.create()
        a, b = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, 21, kind="vectorize") as i:
            b[i] = te.if_then_else(a[i] > 0, a[i], b[i])
        return ib.get()

    A, a = te.placeholder((21,), dtype), small_integers((21,), dtype)
    B = te.extern((21,), [A], clip)
    np.testing.assert_array_equal(result(plain([A], B), a), np.where(a > 0, a, 77))
    assert "maskmov" not in assembly(te.create_schedule(B.op), [A, B], AVX2)


def test_a_long_unrolled_body():
    A = te.placeholder((300, 4), name="A")
    k = te.reduce_axis((0, 300))
    B = te.compute((4,), lambda j: te.sum(A[k, j], axis=k))
    s = te.create_schedule(B.op)
    s[B].reorder(k, B.op.axis[0]), s[B].unroll(k), s[B].vectorize(B.op.axis[0])
    a = small_integers((300, 4))
    np.testing.assert_array_equal(result(build(s, [A, B]), a), a.sum(0))


def test_prefetch_reaches_the_machine_code():
    A = te.placeholder((64, 64), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    s = te.create_schedule(B.op)
    s[B].prefetch(A, B.op.axis[0], 2)
    a = small_integers((64, 64))
    np.testing.assert_array_equal(result(build(s, [A, B]), a), a + 1)
    assert "prefetch" in assembly(s, [A, B], AVX2)


def test_nested_choices_do_not_double_the_code():
    A, flags = te.placeholder((9,), name="A"), te.placeholder((40,), "bool", "flags")

    def rule(i):
        value = A[i]
        for step in range(40):
            value = te.if_then_else(flags[step], value + 1.0, value - 2.0)
        return value

    B = te.compute(A.shape, rule)
    s = te.create_schedule(B.op)
    s[B].parallel(s[B].split(B.op.axis[0], 4)[0])  # past the end, A cannot be read just in case
    f, a = build(s, [A, flags, B]), small_integers((9,))
    np.testing.assert_array_equal(result(f, a, np.arange(40) < 10, shape=(9,)), a - 50)


def test_a_chain_of_stages_shares_two_temporaries():
    A = stage = te.placeholder((5000,), name="A")
    for _ in range(60):
        stage = te.compute(A.shape, (lambda last: lambda i: last[4999 - i] + 1)(stage))
    f, a = plain([A], stage), small_integers((5000,))
    np.testing.assert_array_equal(result(f, a), a + 60)
    assert f.compiled.layout((), 1)[1] < 3 * a.nbytes


def test_offsets_past_32_bits():
    A = te.placeholder((3, 1 << 30), "uint8", "A")
    B = te.compute((3,), lambda i: A[i, (1 << 30) - 1], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    a = np.zeros((3, 1 << 30), "uint8")  # never touched, so never really allocated
    a[:, -1] = [1, 2, 3]
    np.testing.assert_array_equal(result(build(s, [A, B]), a), [1, 2, 3])


@pytest.mark.parametrize("seed", range(12))
def test_random_schedules_with_narrow_vectors_and_the_optimiser(seed, monkeypatch):
    monkeypatch.setattr("tekit.backends.cpu.optimizer._WORTH_OPTIMIZING", 1)
    pipeline, schedule = trial.make("cpu", 7000 + seed)
    trial.compare(build(schedule, pipeline.args, OLDEST), pipeline)


def test_the_host_describes_itself():
    assert (host().vector_bytes, host().vector_registers) in [(16, 16), (32, 16), (64, 32), (16, 32)]
    assert [(each.vector_bytes, each.vector_registers) for each in (AVX2, AVX512, NEON)] == [
        (32, 16),
        (64, 32),
        (16, 32),
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int16", "uint8"])
@pytest.mark.parametrize("width", [131, 132])
def test_arithmetic_on_every_other_element(dtype, width):
    A, B = te.placeholder((3, width), dtype, "A"), te.placeholder((3, 65), dtype, "B")
    C = te.compute(B.shape, lambda y, x: te.max(A[y, 2 * x] * B[y, 0] + A[y, 2 * x + 1], A[y, 2 * x + 2]) + B[y, x])
    s = te.create_schedule(C.op)
    s[C].vectorize(C.op.axis[1])
    a, b = small_integers((3, width), dtype), small_integers((3, 65), dtype)
    expected = np.maximum(a[:, :130:2] * b[:, :1] + a[:, 1:130:2], a[:, 2:131:2]) + b
    np.testing.assert_array_equal(result(build(s, [A, B, C]), a, b), expected)


def test_sums_of_pairs_take_two_loads_and_put_their_lanes_in_order_once():
    A = te.placeholder((4096,), name="A")
    B = te.compute((2048,), lambda i: A[2 * i] * A[2 * i + 1] + A[2 * i])
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    loop = innermost_loops(assembly(s, [A, B], AVX2))[0]
    assert loop.count("vperm") == 1 and loop.count("(%") == 3


@pytest.mark.parametrize("names", ["max max max max", "min min min", "max min min max", "min max max max min"])
def test_a_nan_anywhere_in_a_chain_of_extremes_comes_out(names):
    steps = list(enumerate(names.split(), 1))
    a = np.array(list(itertools.product([-np.inf, 1, 2, np.nan], repeat=len(steps) + 1)), "float32").T.copy()
    A = te.placeholder(a.shape, name="A")
    B = te.compute(
        a.shape[1:], lambda i: reduce(lambda x, step: getattr(te, step[1])(x, A[step[0], i]), steps, A[0, i])
    )
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    expected = reduce(lambda x, step: getattr(np, f"{step[1]}imum")(x, a[step[0]]), steps, a[0])
    np.testing.assert_array_equal(result(build(s, [A, B]), a), expected)


@pytest.mark.parametrize("working", [0, 2, 3])
def test_an_idle_lane_does_not_undo_the_store_of_one_that_shares_its_element(working):
    def every_fourth(ins, outs):
        ib = tir.ir_builder.create()
        source, out = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, 2, kind="parallel") as row:
            kept = ib.allocate("float32", (2,), scope="local")
            with ib.for_range(0, 8, kind="vectorize") as i, ib.if_scope(i % 4 == working):
                kept[i // 4] = source[row * 8 + i]
            out[row * 2], out[row * 2 + 1] = kept[0], kept[1]
        return ib.get()

    A = te.placeholder((16,), name="A")
    a = np.arange(1, 17, dtype="float32")
    B = te.extern((4,), [A], every_fourth, dtype="float32", name="B")
    np.testing.assert_array_equal(result(plain([A], B), a), a[working::4])
