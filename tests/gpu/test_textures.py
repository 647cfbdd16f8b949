"""Textures are real images, and right however a schedule writes and reads them."""

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.ir import index
from tekit.ir.stmt import Buffer
from tekit.runtime import texture
from tests.opencl.programs import bind, run, whole_numbers

SHAPE = (2, 3, 5, 7, 4)
FOLDS = {"global.texture": (30, 7), "global.texture-weight": (2, 105), "global.texture-nhwc": (6, 35)}
# In CUDA, and in OpenCL.
READ = "tex2D<float4>", "read_imagef"
WRITES_AND_READS = ("surf2Dwrite(", "cudaTextureObject_t T"), ("write_imagef(T,", "__read_only image2d_t T", ".s3210")


@pytest.mark.parametrize("scope", FOLDS)
def test_folds(scope):
    buffer = Buffer("T", "float32", tuple(map(index.number, SHAPE)), scope)
    assert tuple(map(int, texture.sides(buffer))) == FOLDS[scope]
    flat = int(np.ravel_multi_index((1, 2, 3, 4, 1), SHAPE))
    for indices in (1, 2, 3, 4, 1), (flat,):
        found = texture.position(buffer, tuple(map(index.number, indices)))
        assert tuple(map(int, found)) == (*divmod(flat // 4, FOLDS[scope][1]), 1)


@pytest.mark.parametrize(("scope", "dtype"), list(zip(FOLDS, ["float32", "float16", "float32"], strict=True)))
def test_whole_permuted_single_and_chosen_lanes(target, scope, dtype):
    A = te.placeholder(SHAPE, dtype, "A")
    T = te.compute(SHAPE, lambda *at: A(*at) / 8, "T")
    B = te.compute(
        SHAPE,
        lambda a, b, c, d, e: T[a, b, c, d, e] + T[a, b, c, 6 - d, 3 - e] * T[1, b, c, d, 2] - T[a, b, e, d, d % 4],
        "B",
    )
    s = te.create_schedule(B.op)
    s[T].set_scope(scope)
    for tensor in T, B:
        bind(s[tensor], block_x=s[tensor].fuse(*tensor.op.axis[:3]), thread_x=tensor.op.axis[3])
    s[B].vectorize(B.op.axis[4])
    text = tekit.build(s, [A, B], target).get_source()
    assert all(word in text for word in WRITES_AND_READS[target == "opencl"])
    values = whole_numbers(*SHAPE, dtype=dtype)
    t, (a, b, _, d, e) = values / 8, np.indices(SHAPE)
    expected = t + t[..., ::-1, ::-1] * t[1:, ..., 2:3] - t[a, b, e, d, d % 4]
    np.testing.assert_array_equal(run(target, s, [A, B], values), expected)


def fused(stage, row, column, lane):
    bind(stage, thread_x=stage.fuse(row, column, lane))


def split(stage, row, column, lane):
    bind(stage, block_x=row)
    stage.vectorize(stage.split(lane, 2)[1])


def bound(stage, row, column, lane):
    bind(stage, block_x=column, thread_x=lane)


@pytest.mark.parametrize(("arrange", "reduces"), [(fused, False), (split, False), (bound, True), (None, True)])
def test_a_stage_that_writes_parts_of_texels_or_reads_itself(target, arrange, reduces):
    A, k = te.placeholder((3, 5, 4), name="A"), te.reduce_axis((0, 3), "k")
    T = te.compute(A.shape, lambda i, j, c: te.sum(A[k, j, c] * i, k) if reduces else A[i, j, c] * i, "T")
    B = te.compute(A.shape, lambda i, j, c: T[2 - i, j, c], "B")
    s = te.create_schedule(B.op)
    s[T].set_scope("global.texture")
    if arrange:
        arrange(s[T], *T.op.axis)
    a = whole_numbers(3, 5, 4)
    assert READ[target == "opencl"] + "(T," in tekit.build(s, [A, B], target).get_source()
    np.testing.assert_array_equal(
        run(target, s, [A, B], a), ((a.sum(0) if reduces else a) * np.arange(3)[:, None, None])[::-1]
    )


def test_a_texture_of_constants_is_made_once(target):
    A, W = te.placeholder((te.var("n"), 4), name="A"), te.placeholder((3, 5, 4), name="W")
    B = te.compute(A.shape, lambda i, c: A[i, c] * W[i % 3, i % 5, c], "B")
    s = te.create_schedule(B.op)
    s.cache_read(W, "global.texture-weight", [B])
    w = whole_numbers(3, 5, 4)
    f = tekit.build(s, [A, B], target, constants={W: w})
    assert f.get_source().count("__kernel" if target == "opencl" else "__global__") == 1
    assert READ[target == "opencl"] in f.get_source()
    for count in 15, 4:
        a, b, i = whole_numbers(count, 4), np.empty((count, 4), "float32"), np.arange(count)
        f(a, b)
        np.testing.assert_array_equal(b, a * w[i % 3, i % 5])
