"""Plausible wrong answers to lesson 18."""

import pytest

from tekit import te
from tekit.course.exercises import integers as exercises
from tests.course.lessons import fails


def corrected(wide="int32", init=True):
    def answer(X, W):
        k, shape = te.reduce_axis((0, X.shape[1]), "k"), (X.shape[0], W.shape[1])
        sums = te.compute(shape[1:], lambda j: te.sum(W[k, j].astype(wide), k))

        def product(i, j):
            return te.sum(X[i, k].astype("int32") * W[k, j].astype("int32"), k, init=-64 * sums[j] if init else None)

        C = te.compute(shape, product)
        return C if init else te.compute(shape, lambda i, j: C[i, j] - 64 * sums[j])

    return answer


def test_a_sum_of_bytes_wraps():
    fails(exercises.move_the_zero, corrected(wide="int8"), "wrong results")


def test_stored_products_take_memory():
    fails(exercises.move_the_zero, corrected(init=False), "scratch bytes")


def test_both_operands_must_be_widened():
    def answer(s, X, W, C):
        s.cache_read(X, "global", [C], dtype="int16")
        s[C].tensorize(s[C].tile(C.op.axis[1], C.op.reduce_axis[0], 4, 2)[2], exercises.pairs)

    verdict = repr(exercises.use_pairs.check(answer))
    assert "cannot tensorize" in verdict and "Widen `W` too" in verdict


def test_plain_vectors_are_not_the_instruction():
    fails(exercises.use_pairs, lambda s, X, W, C: s[C].vectorize(C.op.axis[1]), "outside pmaddwd")


@pytest.mark.parametrize("llvm", ["llvm.ssub.sat.v16i8", "llvm.uadd.sat.v16i8"])
def test_the_instruction_must_do_what_is_declared(llvm):
    def answer():
        p, q = te.placeholder((16,), "uint8", "p"), te.placeholder((16,), "uint8", "q")
        return te.decl_instruction(te.compute((16,), lambda lane: te.max(p[lane], q[lane]) - q[lane]), llvm)

    fails(exercises.take_light, answer, "does not compute what it declares")
