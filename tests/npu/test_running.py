import numpy as np
import pytest

import tekit
from tekit import npu, te, tir
from tekit.backends.npu.instructions import INSTRUCTIONS
from tests.npu.pooling import pooling

ENV = npu.Environment()


def run(s, args, *inputs, env=ENV):
    out = np.full([int(n) for n in args[-1].shape], 77, args[-1].dtype)
    tekit.build(s, args, env)(*inputs, out)
    return out


@pytest.mark.parametrize("kind", ["max", "mean"])
@pytest.mark.parametrize(("shape", "cell", "tiled"), [((32, 32, 128), 4, False), ((40, 40, 256), 2, True)])
@pytest.mark.parametrize("highest", [127, -1])
def test_pooling_equals_numpy(kind, shape, cell, tiled, highest):
    image = np.random.default_rng(0).integers(-128, highest + 1, shape).astype("int16")
    cells = image.reshape(shape[0] // cell, cell, shape[1] // cell, cell, -1)
    right = cells.max((1, 3)) if kind == "max" else np.trunc(cells.mean((1, 3)))
    s, args, _ = pooling(ENV, shape, cell, kind, tiled=tiled)
    np.testing.assert_array_equal(run(s, args, image), right)


def on_vectors(rule, name, mode, given, count=2, **options):
    inputs = [te.placeholder((48,), given, f"in{n}") for n in range(count)]
    out = te.compute((48,), lambda i: rule(*[each[i] for each in inputs]), "out")
    s = te.create_schedule(out.op)
    work = s.cache_write(out, "npu.buffer3")
    for n, each in enumerate(inputs):
        s.cache_read(each, f"npu.buffer{n}", [work])
    s[work].tensorize(s[work].split(work.op.axis[0], 16)[1], ENV.intrin(name, mode, **options))
    return s, [*inputs, out]


def truncated(a, b):
    return np.trunc(a / b).astype("int64")


MODES = {"n": ("int8",) * 3, "w": ("int16",) * 3, "inc": ("int8", "int16", "int16"), "dec": ("int16", "int16", "int8")}
OPERATIONS = {
    "VAdd": (te.add, np.add),
    "VSub": (te.subtract, np.subtract),
    "VMul": (te.multiply, np.multiply),
    "VDiv": (te.truncdiv, truncated),
    "VGTM": (te.max, np.maximum),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", OPERATIONS)
def test_vector_instructions_are_bit_exact(name, mode):
    (given, working, stored), (rule, reference) = MODES[mode], OPERATIONS[name]
    limits = np.iinfo(given)
    a, b = np.random.default_rng(1).integers(limits.min, limits.max, (2, 48)).astype(given)
    b[b == 0] = 3
    s, args = on_vectors(
        lambda x, y: rule(x.astype(working), y.astype(working)).astype(stored), f"{name}V", mode, given
    )
    right = reference(a.astype("int64"), b.astype("int64")).astype(working).astype(stored)
    np.testing.assert_array_equal(run(s, args, a, b), right)
    for options in {}, {"imm_value": -7}:
        s, args = on_vectors(
            lambda x: rule(x.astype(working), te.const(-7, working)).astype(stored),
            f"{name}I",
            mode,
            given,
            1,
            **options,
        )
        np.testing.assert_array_equal(run(s, args, a), reference(a.astype("int64"), -7).astype(working).astype(stored))


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_instruction_does_what_it_declares(name):
    assert tekit.verify(ENV.intrin(name, "inc"), target=ENV)


def test_gemm_accumulates_narrow_products_widely():
    A, B = te.placeholder((16, 24), "int8", "A"), te.placeholder((32, 24), "int8", "B")
    k = te.reduce_axis((0, 24), "k")
    C = te.compute((16, 32), lambda i, j: te.sum(B[j, k].astype("int16") * A[i, k].astype("int16"), axis=k), "C")
    s = te.create_schedule(C.op)
    sums = s.cache_write(C, "npu.acc")
    s.cache_read(A, "npu.buffer1", [sums]), s.cache_read(B, "npu.buffer2", [sums])
    _, _, i, j = s[sums].tile(*sums.op.axis, 8, 8)
    outer, inner = s[sums].split(k, 8)
    s[sums].reorder(outer, i, j, inner)
    s[sums].tensorize(i, ENV.intrin("GEMM", "inc"))
    rng = np.random.default_rng(2)
    a, b = rng.integers(-128, 128, (16, 24)).astype("int8"), rng.integers(-128, 128, (32, 24)).astype("int8")
    np.testing.assert_array_equal(run(s, [A, B, C], a, b), a.astype("int16") @ b.astype("int16").T)
    assert tekit.build(s, [A, B, C], ENV).timeline().busy["matrix"] == 2 * 4 * 3 * 8


@pytest.mark.parametrize("rows", [1, 2, 3, 9])
def test_dma_pads_tiles_of_any_height(rows):
    A = te.placeholder((5, 7), "int8", "A")
    inside = lambda i, j: te.all(i >= 2, i < 7, j >= 1, j < 8)  # noqa: E731
    P = te.compute((8, 10), lambda i, j: te.if_then_else(inside(i, j), A[i - 2, j - 1], te.const(-9, "int8")), "P")
    s = te.create_schedule(P.op)
    staged = s.cache_write(P, "npu.buffer1")
    s[staged].compute_at(s[P], s[P].split(P.op.axis[0], rows)[0])
    a = np.arange(35, dtype="int8").reshape(5, 7)
    np.testing.assert_array_equal(run(s, [A, P], a), np.pad(a, [(2, 1), (1, 2)], constant_values=-9))
    assert len(tekit.build(s, [A, P], ENV).timeline().sites) == 2 * -(-8 // rows)


def test_listings_show_the_instructions():
    function = tekit.build(*pooling(ENV, (4, 4, 32), 2, "max")[:2], ENV)
    lines = [line.split()[0] for line in function.get_source("uop").splitlines()]
    assert [word for word in lines if word not in ("LOOP", "END")] == ["DMA", "Memset", "VGTMV", "DMA"]
    assert "#-32768" in function.get_source("uop")
    assert "npu.VGTMV(" in function.get_source("ir")


def test_cycles_of_one_addition_are_as_worked_out_by_hand():
    s, args = on_vectors(te.add, "VAddV", "w", "int16")
    timeline = tekit.build(s, args, ENV).timeline()
    # 96 bytes are 6 slots. The second input's last is cycle 11, so it is ready at 43; the sums issue at 43 to 45.
    assert timeline.start.tolist() == [0, 6, 43, 44, 45, 49]
    assert (timeline.cycles, timeline.stalls, timeline.busy) == (86, 0, {"dma": 18, "vector": 3, "matrix": 0})


def test_the_channel_loop_inside_the_window_removes_the_stalls():
    inside, outside = (
        tekit.build(*pooling(ENV, (8, 8, 128), 4, "max", order)[:2], ENV).timeline() for order in (True, False)
    )
    assert inside.stalls == 0
    # Each of 4 cells x 8 vectors x 16 merges waits for the one before, but the very first, which waits for DMA.
    assert outside.stalls == (4 * 8 * 16 - 1) * (ENV.vector_latency - 1)
    assert inside.cycles < outside.cycles


def test_double_buffering_overlaps_dma_with_arithmetic():
    s, args, staged = pooling(ENV, (16, 16, 64), 2, "max", False, tiled=True)
    single = tekit.build(s, args, ENV).timeline().cycles
    s[staged].double_buffer()
    assert tekit.build(s, args, ENV).timeline().cycles < 0.8 * single
    assert tekit.verify(s, args, ENV)


def test_an_overfull_scratchpad_is_named():
    with pytest.raises(tekit.LimitError, match=r"npu.buffer0 is overfull.*1,048,576.*image.npu.buffer0.*2,097,152"):
        tekit.build(*pooling(ENV, (64, 64, 256), 2, "max")[:2], ENV)


@pytest.mark.parametrize("halves", [1.5, 0.5])
def test_an_overfull_scratchpad_says_what_double_buffer_did_and_whether_dropping_it_helps(halves):
    s, args, staged = pooling(ENV, (16, 16, 64), 2, "max", False, tiled=True)
    allocations = [stmt for stmt in tekit.ir.walk(tekit.lower(s, args)) if isinstance(stmt, tekit.ir.Allocate)]
    (half,) = [int(stmt.buffer.bytes) for stmt in allocations if stmt.buffer.name == staged.name]
    s[staged].double_buffer()
    small = npu.Environment(scratchpads={"buffer0": int(half * halves)})
    with pytest.raises(
        tekit.LimitError, match=f"needs {2 * half:,}, which is {half:,} doubled by `double_buffer`"
    ) as caught:
        tekit.build(s, args, small)
    assert ("fits without" in caught.value.remedy) == (halves > 1) and "compute_at" not in caught.value.remedy


def test_untensorized_arithmetic_is_named():
    A = te.placeholder((16,), "int16", "A")
    B = te.compute((16,), lambda i: A[i] + A[i], "Twice")
    with pytest.raises(tekit.TargetError, match="`Twice` has arithmetic left untensorized"):
        tekit.build(te.create_schedule(B.op), [A, B], ENV)


def test_an_operand_outside_the_scratchpads_is_named():
    A = te.placeholder((16,), "int16", "A")
    B = te.compute((16,), lambda i: A[i] + A[i], "B")
    s = te.create_schedule(B.op)
    s[B].tensorize(B.op.axis[0], ENV.intrin("VAddV"))
    with pytest.raises(tekit.TensorizeError, match="`A` is in global memory"):
        tekit.build(s, [A, B], ENV)


def test_a_persons_own_instruction_is_checked():
    x = te.placeholder((32,), "int16", "x")
    z = te.compute((32,), lambda i: x[i] + x[i], "z")
    wide = te.decl_tensor_intrin(z.op, lambda ins, outs: tir.call_packed("npu.VAddV", *outs, *ins, *ins))
    with pytest.raises(tekit.TargetError, match="at most 16 elements"):
        tekit.verify(wide, target=ENV)


def test_division_by_zero_raises():
    s, args = on_vectors(te.truncdiv, "VDivV", "w", "int16")
    with pytest.raises(tekit.RunError, match="zero"):
        run(s, args, np.ones(48, "int16"), np.zeros(48, "int16"))
