"""What a device cannot run is refused with the way out, faults raise, and neither ends the process."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tekit.backends.opencl.translation import translate
from tests.opencl.programs import bind, by_hand, mirrored, run, threads, whole_numbers


def refused(kind, program, *words):
    with pytest.raises(kind) as caught:
        tekit.build(*program, "opencl")
    assert [word for word in words if word not in str(caught.value)] == []


def cached(scope, thread_count, length):
    """Each thread, or each block if the scope is shared, keeps a whole row."""
    A, k = te.placeholder((thread_count, length), name="Rows"), te.reduce_axis((0, length), "k")
    B = te.compute((thread_count,), lambda i: te.sum(A[i, k] * A[i, length - 1 - k], k), "Total")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, scope, [B])
    bind(s[B], **{"block_x" if scope == "shared" else "thread_x": B.op.axis[0]})
    s[cache].compute_at(s[B], B.op.axis[0])
    return s, [A, B]


def test_too_many_threads():
    limit = tekit.opencl.device().max_threads_per_block
    refused(tekit.LimitError, mirrored(2, limit + 1), f"{limit + 1:,} threads per block", f"{limit:,}", "`B`")


def test_too_much_shared_memory():
    limit = tekit.opencl.device().max_shared_memory_per_block
    words = f"{limit * 4:,} bytes of shared memory", f"{limit:,}", "Shrink `Rows.shared`"
    refused(tekit.LimitError, cached("shared", 2, limit), *words)


def test_too_much_private_memory():
    refused(tekit.LimitError, cached("local", 2, 1 << 22), "16,777,216 bytes of private memory", "Shrink `Rows.local`")


def test_private_arrays_never_overflow_the_stack():
    """PoCL keeps a whole block's arrays on one stack, which is usually 8 MiB."""
    widest = tekit.opencl.device().max_threads_per_block
    for count, length in (256, 1000), (256, 10_000), (widest, 30_000):
        try:
            f = tekit.build(*cached("local", count, length), "opencl")
            a, b = whole_numbers(count, length), np.empty(count, "float32")
            f(a, b)  # Intel's runtime has a limit of its own, known only once it has compiled the kernel
        except tekit.LimitError as error:
            assert length > 1000
            assert f"{count:,} threads per block" in str(error) and "Shrink `Rows.local`" in str(error)
        else:
            np.testing.assert_array_equal(b, (a * a[:, ::-1]).sum(1))


def test_nor_do_the_values_that_threads_keep_across_a_barrier():
    def write(ib, a, out):
        me = threads(ib, count)
        with ib.for_range(0, 3):
            ib.barrier()
            with ib.for_range(0, 3000, kind="unroll") as at:
                out[me] += a[me, at]

    count = tekit.opencl.device().max_threads_per_block
    module, _ = translate(tekit.lower(*by_hand([te.placeholder((count, 3000))], (count,), "float32", write)))
    (kernel,) = module.kernels.values()
    assert kernel.kept_bytes >= 3000 * (8 + 4)  # an address and a value for each load that may be hoisted


def test_limits_on_symbolic_sizes_are_checked_at_the_call():
    A = te.placeholder((te.var("n"), 1, 4), name="A")
    B = te.compute(A.shape, lambda *at: A(*at), "B")
    s = te.create_schedule(B.op)
    s.cache_read(A, "global.texture", [B])
    f, limit = tekit.build(s, [A, B], "opencl"), tekit.opencl.device().info.image2d_max_height
    a = np.zeros((limit + 1, 1, 4), "float32")
    with pytest.raises(tekit.LimitError, match=f"`A.global.texture` .* {limit + 1:,} high .* {limit:,}"):
        f(a, a.copy())


def test_a_long_stage_with_no_threads():
    A = te.placeholder((4096, 4096), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, "Brighter")
    refused(tekit.LimitError, (te.create_schedule(B.op), [A, B]), "`Brighter`", "16,777,216", "bind")


def test_what_belongs_to_the_cpu():
    A = te.placeholder((8,), name="A")
    B = te.compute(A.shape, lambda row: A[row] + 1, "B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    refused(tekit.TargetError, (s, [A, B]), "`row`", "parallel", "blockIdx.x")
    C = te.extern((8,), [A], lambda ins, outs: tir.call_packed("my.copy", ins[0], outs[0]), name="C")
    refused(tekit.TargetError, (te.create_schedule(C.op), [A, C]), "`my.copy`", '"cpu"')


@pytest.mark.parametrize("through", ["the index", "a let", "an array", "a later store", "a loop"])
def test_a_barrier_that_some_threads_miss(through):
    def write(ib, out):
        me = threads(ib, 8)
        own = ib.allocate("int32", (1,), "own")
        own[0] = me if through == "an array" else 0
        out[me] = 0.0
        with ib.for_range(0, me if through == "a loop" else 2):
            with ib.if_scope({"the index": me, "a let": ib.let("next", me + 1)}.get(through, own[0]) < 4):
                ib.barrier()
            if through == "a later store":
                with ib.if_scope(me < 2):
                    own[0] = 9

    refused(tekit.DefinitionError, by_hand([], (8,), "float32", write), "barrier", "differ between threads")


def test_a_barrier_under_a_condition_of_the_whole_block_is_fine():
    def write(ib, flags, out):
        block, me = threads(ib, 2, "blockIdx.x"), threads(ib, 4)
        tile = ib.allocate("int32", (4,), "tile", "shared")
        tile[me], out[block, me] = me, -1
        with ib.if_scope(flags[block] > 0):
            ib.barrier()
            out[block, me] = tile[3 - me]

    program = by_hand([te.placeholder((2,), "int32", "flags")], (2, 4), "int32", write)
    np.testing.assert_array_equal(run("opencl", *program, np.array([0, 1], "int32")), [[-1] * 4, [3, 2, 1, 0]])


def test_choosing_a_device(monkeypatch):
    monkeypatch.delenv("TEKIT_OPENCL_DEVICE", raising=False)
    found = tekit.opencl.devices()
    assert tekit.opencl.device(found[0].name.upper()) == found[0] == tekit.nd.device("opencl")
    assert not tekit.opencl.device(len(found)).exist
    with pytest.raises(tekit.TargetError, match="devices"):
        tekit.opencl.use(len(found))
    monkeypatch.setenv("TEKIT_OPENCL_DEVICE", "abacus")
    refused(tekit.TargetError, mirrored(), "abacus", found[0].name)


def python(code, **environment):
    prelude = "import os, tekit; from tests.opencl.programs import *\n"
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    done = subprocess.run(
        [sys.executable, "-c", prelude + code],
        env=os.environ | environment,
        cwd=root,
        capture_output=True,
        text=True,
        timeout=200,
    )
    return done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have drivers of their own")
def test_with_no_device_the_error_says_what_to_install():
    said = python("tekit.opencl.drivers.installed = list; tekit.build(*mirrored(), 'opencl')")
    assert all(word in said for word in ("TargetError", "no OpenCL device", "pocl", '"sim" needs nothing'))


@pytest.mark.skipif(os.name != "posix", reason="only POSIX forks")
def test_it_runs_with_nowhere_to_cache_and_refuses_after_a_fork(tmp_path):
    (tmp_path / "file").touch()
    code = "go = lambda: run('opencl', *mirrored(), whole_numbers(3, 16)); print(go().shape, flush=True)\n"
    code += "os.wait() if os.fork() else go()"
    said = python(code, XDG_CACHE_HOME=str(tmp_path / "file" / "cache"))
    assert said.startswith("(3, 16)")
    assert "spawn" in said
