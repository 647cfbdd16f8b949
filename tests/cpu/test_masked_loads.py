"""With AVX-512, every masked load of the LLVM is still one in the assembly. This needs no such processor."""

import re

import pytest

from tekit import te
from tests.cpu.helpers import AVX512, compiled_for
from tests.fuzz.trial import make


def check(schedule, args):
    wanted = len(re.findall(r"call [^\n]*@llvm\.masked\.load", compiled_for(AVX512, schedule, args, "llvm")))
    assembly = compiled_for(AVX512, schedule, args, "asm")
    kept = len(re.findall(r"vmov\w+\s+[^\n]*\), %[xyz]mm\d+ \{%k\d\}", assembly))
    assert kept >= wanted
    return wanted


def test_the_last_vectors_of_a_row_keep_their_masks():
    drawn = [make("tails", seed) for seed in range(24)]
    assert sum(check(schedule, pipeline.args) for pipeline, schedule in drawn) > 50


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_so_do_the_loads_that_llvm_vectorises_itself(dtype):
    n = te.var("n")
    A, keep = te.placeholder((n,), dtype), te.placeholder((n,), "int32")
    B = te.compute((n,), lambda i: te.if_then_else(keep[i] > 0, A[i] * A[i] + 1, 0))
    assert check(te.create_schedule(B.op), [A, keep, B]) > 0
