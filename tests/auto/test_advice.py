"""Advice names the limit, points at its line, and leads from plain loops to a fast schedule."""

import subprocess
import sys

import pytest

import tekit
from benchmarks.advice import blur, follow, matmul, transposition
from tekit import auto, ops, te
from tekit.auto.advice.grading import without_advice

AVX2 = auto.Processor(vector_bytes=32, registers=16, threads=2)


def plain(args):
    return te.create_schedule(args[-1].op)


def titled(advice, title):
    [found] = [each for each in advice if each.title == title][:1]
    return found


def line_of(advice, s, args):
    return str(tekit.lower(s, args)).splitlines()[advice.line - 1].strip()


def test_a_plain_matmul_is_told_of_its_column_and_the_schedule_is_left_alone():
    args = matmul(1024)
    s = plain(args)
    advice = tekit.advise(s, args, "cpu", model=AVX2)
    assert [each.after for each in advice] == sorted(each.after for each in advice)
    interchange = titled(advice, "Interchange loops")
    assert "column of `B`" in interchange.reason and interchange.limit.endswith("traffic")
    assert interchange.calls == ("s[C].reorder(k, j)",) and not interchange.removed
    assert line_of(interchange, s, args).startswith("C[i, j] += ")
    assert "estimated" in repr(advice) and not s.steps
    for each in advice:
        assert each.after == pytest.approx(auto.estimate(*each.apply(), processor=AVX2).seconds)
        assert each.after < each.before == auto.estimate(s, args, processor=AVX2).seconds
    mine, _ = interchange.apply()
    mine[args[-1]].parallel(args[-1].op.axis[0])
    assert len(interchange.apply()[0].steps) == 1


@pytest.mark.parametrize("args", [matmul(1024), matmul(509), blur(2048, 3072)], ids=["matmul", "ragged", "blur"])
def test_the_first_advice_leads_to_within_twice_the_automatic_schedule(args):
    s, taken = follow(args, "cpu")
    assert len(taken) < 10 and tekit.advise(s, args, "cpu") == []
    assert auto.estimate(s, args).seconds < 2 * auto.estimate(ops.schedule(args[-1], "cpu"), args).seconds


def test_and_so_it_does_for_a_transposition_on_a_gpu():
    args = transposition(1024)
    s, taken = follow(args, "sim")
    assert [each.limit for each in taken[:2]] == ["no threads", "uncoalesced access"]
    traced = tekit.trace(s, args, limit=200_000)
    assert traced.gpu_time < 2 * tekit.trace(ops.schedule(args[-1], "sim"), args, limit=200_000).gpu_time
    assert traced.bank_conflicts == 0 and not traced.faults


def test_a_transposed_operand_is_packed_along_the_lanes():
    A, B, k = te.placeholder((500, 500), name="A"), te.placeholder((500, 500), name="B"), te.reduce_axis((0, 500), "k")
    args = [A, B, te.compute((500, 500), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")]
    s, _ = titled(tekit.advise(plain(args), args, model=AVX2), "Keep a tile in registers").apply()
    packing = titled(tekit.advise(s, args, model=AVX2), "Pack an operand")
    assert packing.limit == "strided access"
    assert "float32[500, 16]" in str(tekit.lower(*packing.apply()))


def test_a_harmful_call_is_taken_back():
    A = te.placeholder((4096, 64), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    s = plain([B])
    s[B].parallel(B.op.axis[1])
    first = tekit.advise(s, [A, B], model=AVX2)[0]
    assert (first.limit, first.removed) == ("starting threads", ("s[B].parallel(j)",))


def test_symbolic_sizes_take_the_values_given():
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    args = [A, te.compute((n,), lambda i: te.exp(A[i]), name="B")]
    small, large = (tekit.advise(plain(args), args, sizes={"n": size}, model=AVX2) for size in (64, 1 << 20))
    assert "Parallelise" not in [each.title for each in small]
    assert titled(large, "Parallelise").calls[-1] == "s[B].parallel(i.outer)"


def bound(args, side, swapped=False):
    s, out = plain(args), args[-1]
    loops = s[out].tile(*out.op.axis, side, side)
    tags = ["blockIdx.y", "blockIdx.x", *["threadIdx.y", "threadIdx.x"][:: -1 if swapped else 1]]
    for loop, tag in zip(loops, tags, strict=True):
        s[out].bind(loop, te.thread_axis(tag))
    return s, loops


def doubling(n):
    A = te.placeholder((n, n), name="A")
    return [A, te.compute((n, n), lambda i, j: A[i, j] * 2, name="B")]


def test_threads_that_run_down_a_column_are_swapped():
    args = doubling(512)
    swap = titled(tekit.advise(bound(args, 16, swapped=True)[0], args, "sim"), "Swap two threads")
    assert swap.limit == "uncoalesced access"
    assert str(tekit.lower(*swap.apply())) == str(tekit.lower(bound(args, 16)[0], args))


def test_small_blocks_are_told_of_occupancy():
    args = doubling(512)
    assert tekit.advise(bound(args, 2)[0], args, "opencl")[0].limit == "occupancy"


def test_a_bank_conflict_is_padded_away():
    args = A, B = transposition(512)
    s, loops = bound(args, 32)
    copy = s[s.cache_read(A, "shared", [B])]
    copy.compute_at(s[B], loops[1])
    for axis, tag in zip(copy.op.axis, ["threadIdx.y", "threadIdx.x"], strict=True):
        copy.bind(axis, te.thread_axis(tag))
    padding = titled(tekit.advise(s, args, "sim"), "Pad shared memory")
    assert padding.limit == "bank conflicts" and "32 threads" in padding.reason
    assert line_of(padding, s, args).startswith("B[")
    assert padding.calls == ("s[A.shared].storage_align(ax0, 32, 1)",)
    assert tekit.trace(*padding.apply(), limit=100_000).bank_conflicts == 0


def test_a_matmul_on_a_gpu_is_told_of_reuse_and_stays_within_a_small_device():
    args = matmul(256)
    advice = tekit.advise(bound(args, 8)[0], args, tekit.Target("opencl", max_num_threads=64))
    assert advice[0].limit == "data reuse"
    for each in advice:
        launches = tekit.trace(*each.apply(), limit=10_000).accesses.launches
        assert all(launch.grid.thread_count <= 64 for launch in launches)


def test_mistakes_are_named():
    args = matmul(8)
    s = plain(args)
    for call, words in [
        (lambda: tekit.advise(s, args[1:]), "arguments lack"),
        (lambda: tekit.advise(args[-1], args), "a schedule was expected"),
        (lambda: tekit.advise(s, args, "tpu"), "not a target"),
        (lambda: tekit.advise(s, args, object()), "no advice for"),
        (lambda: tekit.advise(s, args, model="A100"), "no model of a CPU"),
        (lambda: tekit.advise(s, args, sizes={"n": 3}), "unknown"),
    ]:
        with pytest.raises(tekit.TekitError, match=words):
            call()
    with without_advice(), pytest.raises(tekit.TekitError, match="off inside a graded exercise"):
        tekit.advise(s, args)


WITHOUT_NATIVE_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(["numba", "llvmlite", "pyopencl", "psutil", "matplotlib"]))
import tekit
from tekit import te
A = te.placeholder((512, 512), name="A")
B = te.compute(A.shape, lambda i, j: A[j, i], name="B")
print([len(tekit.advise(te.create_schedule(B.op), [A, B], target)) > 0 for target in ("cpu", "sim")])
"""


def test_it_needs_no_native_package_but_numpy():
    done = subprocess.run([sys.executable, "-c", WITHOUT_NATIVE_PACKAGES], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "[True, True]\n")
