"""What the CUDA source looks like, what NVRTC makes of it, and what CUDA cannot hold."""

import re
import subprocess

import numpy as np
import pytest

import tekit
from tekit import ops, te, tir
from tekit.backends import cuda
from tekit.backends.cuda.spelling import CudaSpelling
from tests.core.warp_programs import row_sums, tensor_core_matmul
from tests.cuda import fuzz
from tests.cuda.compilers import MARKS, StandIn, compile_all, ptx, together
from tests.opencl.programs import bind, by_hand, mirrored, threads, whole_numbers, without_barriers

pytestmark = MARKS


def source(s, args):
    return cuda.source(tekit.lower(s, args))


def test_random_schedules():
    assert fuzz.trials(range(25)) == 25


def test_a_function_for_opencl_has_it():
    f = tekit.build(*mirrored(), "opencl")
    assert f.get_source("cuda") == source(*mirrored())
    assert "__kernel" in f.get_source()


def test_a_product_reads_like_one_written_by_hand():
    with tekit.Target("sim"), tekit.tune.Config({"rows_per_thread": 2, "columns_per_thread": 4}):
        text = source(*ops.templates.matmul((128, 64), (64, 256)))
    innermost = re.search(r"for \(int k_inner = 0.*?}", text, re.DOTALL)[0]
    assert re.search(r"matmul_local\[7\] = fmaf\(A_shared.*\[1\], B_shared.*\[3\], matmul_local\[7\]\);", innermost)
    assert innermost.count("*(float4 *)&B_shared[") == 1
    compiled = ptx(text)
    assert re.search(r"ld\.shared\.v4\.[fb]32", compiled) and re.search(r"st\.global\.v4\.[fb]32", compiled)
    assert ".local" not in compiled  # the tile is in registers


def test_warps_get_their_own_instructions():
    compiled = ptx(together([source(*tensor_core_matmul(64, 64, 64)), source(*row_sums(3))]))
    assert "wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32" in compiled and "shfl.sync.down" in compiled
    assert ".local" not in compiled


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_the_definitions_own_products_are_fused(dtype):
    A = te.placeholder((4, 8), dtype, "A")
    P = te.compute((8,), lambda i: A[0, i] * A[1, i], "P")
    B = te.compute((8,), lambda i: (P[i] + A[2, i], A[0, i] * A[2, i] - A[1, i] * A[3, i], A[3, i] * A[2, i] + 1), "B")
    s = te.create_schedule(B[0].op)
    s[P].compute_inline()
    bind(s[B[0]], thread_x=B[0].op.axis[0])
    # An instruction that names its rounding is one that NVIDIA's assembler may not fuse either.
    found = re.findall(r"\b(?:add|sub|mul|fma)[.\w]*(?=\.f\d\d)", ptx(source(s, [A, *B])))
    assert sorted(found) == ["add.rn", "fma.rn", "mul.rn", "mul.rn", "mul.rn", "sub.rn"]


def test_vectors_of_every_type_are_wide_loads_and_stores():
    def program(dtype):
        A = te.placeholder((4, 32), dtype, "A")
        B = te.compute((5, 32), lambda i, j: te.if_then_else(i > 0, A[i - 1, j], te.const(0, dtype)), "B")
        C = te.compute((5, 32), lambda i, j: B[i, j].astype("float32") * 2, "C")
        s = te.create_schedule(C.op)
        for each in B, C:
            outer, lane = s[each].split(each.op.axis[1], 16)
            bind(s[each], block_x=each.op.axis[0], thread_x=outer)
            s[each].vectorize(lane)
        return tekit.lower(s, [A, C])

    vectors = {"int8": "char16", "uint16": "ushort8", "float16": "half8", "uint32": "uint4", "int64": "longlong2"}
    for (dtype, vector), f in zip(vectors.items(), compile_all(list(map(program, vectors))), strict=True):
        assert f"= *(const {vector} *)&A[" in f.text and f"const {vector} B_value = " in f.text
        a, c = abs(whole_numbers(4, 32)).astype(dtype), np.full((5, 32), 77, "float32")
        f(a, c)
        np.testing.assert_array_equal(c, np.pad(a, [(1, 0), (0, 0)]) * 2)


def test_names_that_cpp_cuda_or_the_launcher_keep():
    names = ["class", "threadIdx", "stream", "error", "TRY", "fault", "messages", "main_B_kernel", "main_launch"]
    names += ["expf", "errno", "wmma", "Array", "checked", "dim3", "cudaGetLastError", "longlong2", 'a"%s\\\n??/卷']
    shape = (te.var("stream"),)
    inputs = [te.placeholder(shape, name=name) for name in names]
    picks = te.placeholder((2,), "int32", "message")
    P = te.compute((2,), lambda i: sum(each[picks[i]] for each in inputs[::-1]), "error")
    B = te.compute((2,), lambda i: P[i] + te.exp(P[i] * 0), "B")
    f = tekit.build(te.create_schedule(B.op), [*inputs, picks, B], StandIn())
    arrays, b = whole_numbers(len(names), 3), np.empty(2, "float32")
    f(*arrays, np.array([2, 0], "int32"), b)
    np.testing.assert_array_equal(b, arrays.sum(0)[[2, 0]] + 1)
    with pytest.raises(tekit.RunError, match=re.escape(names[-1])):
        f(*arrays, np.array([2, 3], "int32"), b)


def test_no_name_can_be_a_macro_of_the_c_library():
    headers = "".join(f"#include <{name}.h>\n" for name in ("limits", "math", "stdio", "stdlib", "string", "time"))
    defined = subprocess.check_output(["g++", "-dM", "-E", "-x", "c++", "-"], input=headers, text=True)
    macros = re.findall(r"^#define ([A-Za-z]\w*) ", defined, re.MULTILINE)
    assert "stdout" in macros and [name for name in macros if not CudaSpelling.reserved.fullmatch(name)] == []


def grid_of(tag, extent):
    def write(ib, out):
        out[threads(ib, extent, tag)] = 1.0

    return by_hand([], (extent,), "float32", write)


def calls_python():
    A = te.placeholder((8,), name="A")
    C = te.extern((8,), [A], lambda ins, outs: tir.call_packed("my.copy", ins[0], outs[0]), name="C")
    return te.create_schedule(C.op), [A, C]


def array_of(scope, count):
    def write(ib, out):
        me, own = threads(ib, 1), ib.allocate("float32", count, "Big", scope)
        own[me] = 1.0
        out[me] = own[0]

    return by_hand([], (1,), "float32", write)


def fragments_of_symbolic_number():
    X = te.placeholder((te.var("n"),), name="X")

    def write(ib, x, out):
        threads(ib, 32)
        totals = ib.allocate("float32", (X.shape[0] + 1, 16, 16), "Totals", "wmma.accumulator")
        ib.emit(tir.tvm_fill_fragment(totals, 16, 16, 16, 0, 3))
        ib.emit(tir.tvm_store_matrix_sync(totals, 16, 16, 16, 0, out, 16, "row_major"))

    return by_hand([X], (16, 16), "float32", write)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: grid_of("threadIdx.x", 1025), "`Mine` needs 1,025 threads per block, but CUDA allows it 1,024"),
        (lambda: grid_of("threadIdx.z", 65), "65 threads per block along threadIdx.z"),
        (lambda: grid_of("blockIdx.y", 65_536), "65,536 blocks along blockIdx.y, but CUDA allows 65,535"),
        (lambda: array_of("shared", 60_000), "240,000 bytes of shared memory, but CUDA has 232,448"),
        (lambda: array_of("local", 60_000), "Shrink `Big`"),
        (fragments_of_symbolic_number, "`Totals` holds n + 1 fragments"),
        (calls_python, "`my.copy`"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(tekit.TekitError, match=re.escape(words)):
        source(*make())


def test_the_stand_in_notices_a_missing_barrier():
    a, b = whole_numbers(3, 64), np.empty((3, 64), "float32")
    tekit.build(*mirrored(3, 64), StandIn(), passes=[without_barriers])(a, b)
    assert not np.array_equal(b, a[:, ::-1] * 2)
