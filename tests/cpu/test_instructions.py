"""Tensorize reaches the hardware: exact at the extremes, plain loops elsewhere, and no crash on a wrong name."""

from dataclasses import replace

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tekit.backends.cpu import host
from tekit.dsl.dot_products import NAMES
from tests.cpu.helpers import AVX2, AVX512, NEON
from tests.cpu.test_loops import assembly


def packed_product(intrinsic, left, right, rows=3, depth=23, columns=37):
    A, B = te.placeholder((rows, depth), left, "A"), te.placeholder((depth, columns), right, "B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), k), "C")
    s = te.create_schedule(C.op)
    (a, b), (lanes, group) = intrinsic.inputs, map(int, intrinsic.inputs[1].shape)
    s.cache_read(A, "global", [C], a.dtype)
    wide = s.cache_read(B, "global", [C], b.dtype)
    groups, in_group = s[wide].split(wide.op.axis[0], group)
    s[wide].reorder(groups, wide.op.axis[1], in_group)
    s.cache_write(wide, "global")
    s[wide].compute_inline()
    _, _, lane, _ = s[C].tile(C.op.axis[1], k, lanes, group)
    s[C].tensorize(lane, intrinsic)
    return s, [A, B, C]


def extremes(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).choice([limits.min, limits.max, limits.max, 3], shape).astype(dtype)


def check(function, args):
    a, b = (extremes(tuple(map(int, each.shape)), each.dtype) for each in args[:2])
    c = np.full((a.shape[0], b.shape[1]), 77, "int32")
    function(a, b, c)
    np.testing.assert_array_equal(c, a.astype("int32") @ b.astype("int32"))


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("name", NAMES)
def test_every_dot_product_is_exact_whether_or_not_the_processor_has_it(name, target):
    intrinsic = tir.dot_product(name)
    s, args = packed_product(intrinsic, *[each.dtype for each in intrinsic.inputs])
    function = tekit.build(s, args, target)
    check(function, args)
    if target == "cpu":
        assert (intrinsic.form.name in function.get_source("llvm")) == (set(intrinsic.form.features) <= host().features)


@pytest.mark.parametrize("name", NAMES)
def test_every_dot_product_compiles_to_its_instruction(name):
    intrinsic = tir.dot_product(name)
    base = NEON if "aarch64" in intrinsic.form.name else AVX512 if name.endswith("512") else AVX2
    machine = replace(base, features=base.features | set(intrinsic.form.features))
    assert name.split(".")[0] in assembly(
        *packed_product(intrinsic, *[each.dtype for each in intrinsic.inputs]), machine
    )


def test_bytes_are_widened_rather_than_saturated_and_a_saved_function_keeps_its_instruction(tmp_path):
    s, args = packed_product(tir.dot_product("pmaddwd"), "uint8", "int8")
    built = tekit.build(s, args)
    tekit.save(built, tmp_path / "product.json")
    loaded = tekit.load(tmp_path / "product.json")
    check(loaded, args)
    assert (
        ("pmadd" in loaded.get_source("llvm")) == ("pmadd" in built.get_source("llvm")) == ("sse2" in host().features)
    )


def saturating_add(llvm):
    a, b = te.placeholder((8,), "int16", "a"), te.placeholder((8,), "int16", "b")
    c = te.compute((8,), lambda i: te.max(te.min(a[i].astype("int32") + b[i], 32767), -32768).astype("int16"), "c")
    return te.decl_instruction(c, llvm)


def test_a_persons_own_instruction_is_verified_against_its_declaration():
    tekit.verify(saturating_add("llvm.sadd.sat.v8i16"))
    with pytest.raises(tekit.TekitError, match="does not compute what it declares"):
        tekit.verify(saturating_add("llvm.ssub.sat.v8i16"))


@pytest.mark.parametrize("llvm", ["llvm.no.such.thing", "llvm.x86.avx2.pmadd.wd", "llvm.wasm.q15mulr.sat.signed"])
def test_an_instruction_that_llvm_cannot_compile_is_refused(llvm):
    with pytest.raises(tekit.TargetError, match="LLVM cannot compile"):
        tekit.verify(saturating_add(llvm), target="cpu")


def test_a_cache_may_not_narrow():
    A = te.placeholder((4,), "uint8", "A")
    B = A + A
    with pytest.raises(tekit.ScheduleError, match="lacks some values of uint8"):
        te.create_schedule(B.op).cache_read(A, "global", [B], "int8")


def test_an_instruction_whose_formula_is_wider_than_its_operands_is_still_selected():
    a, b = te.placeholder((16,), "uint8", "a"), te.placeholder((16,), "uint8", "b")
    mean = te.compute((16,), lambda lane: ((a[lane].astype("int32") + b[lane] + 1) // 2).astype("uint8"))
    pavgb = te.decl_instruction(mean, "llvm.x86.sse2.pavg.b", features="sse2")
    tekit.verify(pavgb, target="cpu")
    s = te.create_schedule(mean.op)
    s[mean].tensorize(mean.op.axis[0], pavgb)
    assert ("pavg" in tekit.build(s, [a, b, mean]).get_source("llvm")) == ("sse2" in host().features)


def test_operands_that_are_too_narrow_get_wider_copies_as_a_remedy():
    A, B, k = te.placeholder((3, 8), "uint8", "A"), te.placeholder((4, 8), "int8", "B"), te.reduce_axis((0, 8), "k")
    C = te.compute((3, 4), lambda i, j: te.sum(A[i, k].astype("int32") * B[j, k].astype("int32"), k), "C")
    s = te.create_schedule(C.op)
    s[C].tensorize(s[C].tile(C.op.axis[1], k, 4, 2)[2], tir.dot_product("pmaddwd"))
    match = tekit.match(s, C)
    assert "Python number" not in str(match)
    tekit.verify(match.remedies[0].schedule, [A, B, C], "sim")


@pytest.mark.parametrize("sizes", [(13, 67, 61), (9, 64, 45), (10, 37, 64)])
def test_a_ragged_product_keeps_the_instruction_and_has_no_scalar_tail(sizes):
    rows, depth, columns = sizes
    A, B = te.placeholder((rows, depth), "uint8", "A"), te.placeholder((depth, columns), "int8", "B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), k), "C")
    s = te.create_schedule(C.op)
    _, _, lane, _ = s[C].tile(C.op.axis[1], k, 8, 4)
    s[C].tensorize(lane, tir.dot_product("vpdpbusd.256"))
    loops = [stmt for stmt in tekit.ir.walk(tekit.lower(s, [A, B, C])) if isinstance(stmt, tekit.ir.For)]
    innermost = [loop for loop in loops if any(isinstance(stmt, tekit.ir.Store) for stmt in loop.body)]
    assert all(loop.kind == "vectorized" for loop in innermost)
    for target in "cpu", "sim":
        tekit.verify(s, [A, B, C], target)
