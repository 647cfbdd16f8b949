"""Short ways to build and run, on this processor or as if on another."""

import dataclasses
import re

import numpy as np

import tekit
from tekit import te
from tekit.backends.cpu import Machine, host, jit
from tekit.backends.cpu.entry import translate
from tekit.backends.cpu.runner import CpuFunction
from tekit.ir.fingerprint import Fingerprint

_SSE2 = {"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"}
# The oldest processor that this one can stand in for: on x86, with no FMA, no float16 and 16-byte vectors.
OLDEST = host() if host().is_arm else dataclasses.replace(host(), features=frozenset(_SSE2))
_AVX2 = frozenset(_SSE2 | {"avx", "avx2", "fma", "f16c"})
AVX2 = Machine("x86_64-unknown-linux-gnu", "haswell", _AVX2)
AVX512 = Machine(AVX2.triple, "skylake-avx512", _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"})
NEON = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon", "fp-armv8"}))


def build(schedule, args, machine=None):
    return CpuFunction(tekit.lower(schedule, args), tekit.Target(), machine or host())


def compiled_for(machine, schedule, args, kind):
    """The "llvm" or the "asm" for another processor, which need not be able to run here."""
    program = tekit.lower(schedule, args)
    fingerprint = Fingerprint()
    fingerprint.of(program.params, program.body)
    return jit.listing(kind, *translate(program, fingerprint.sizes, machine).texts(), machine)


def plain(inputs, output):
    return tekit.build(te.create_schedule(output.op), [*inputs, output])


def shape_of(tensor):
    return tuple(map(int, tensor.shape))


def small_integers(shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def result(function, *inputs, shape=None):
    """Call with one more array, for the output, that starts as rubbish."""
    output = function.program.params[len(inputs)]
    found = np.full(shape_of(output) if shape is None else shape, 77, output.dtype)
    function(*inputs, found)
    return found


def innermost_loops(assembly):
    """The instructions of each loop that is a single block."""
    blocks = re.split(r"^(\.LBB\w+):", assembly, flags=re.MULTILINE)
    found = [
        re.match(rf"(.*?)\b(j\w+|b\.\w+|cbnz)\s+[^\n]*{re.escape(label)}\n", text, re.DOTALL)
        for label, text in zip(blocks[1::2], blocks[2::2], strict=True)
    ]
    return [match[1] for match in found if match and not re.search(r"^\s+j\w+\s", match[1], re.MULTILINE)]
