"""The Code view reads each system's assembly, as LLVM writes it."""

from dataclasses import replace

import pytest

from tekit import viz
from tests.cpu.helpers import AVX2, NEON
from tests.cpu.test_loops import assembly, matmul


def counts(machine, rows, columns):
    loop = viz.hot_loop(assembly(*matmul(48, 64, 100, rows, columns), machine))
    return loop.vector, loop.arithmetic, loop.spills


@pytest.mark.parametrize(
    ("linux", "triple"),
    [(NEON, "arm64-apple-macos"), (AVX2, "x86_64-apple-macos"), (AVX2, "x86_64-pc-windows-msvc")],
)
def test_a_register_tile_counts_as_it_does_on_linux(linux, triple):
    vector, arithmetic, spills = counts(replace(linux, triple=triple), 4, 16)
    assert (vector, arithmetic, spills) == counts(linux, 4, 16)
    assert vector > arithmetic >= 4 * 16 * 4 // linux.vector_bytes
    assert spills == 0


APPLE = """_f:
\tadd\tx29, sp, #80
LBB0_1:                                 ; =>This Inner Loop Header: Depth=1
\tld1r.4s\t{ v4 }, [x0], #4
\tldur\tq1, [x29, #-32]                 ; 16-byte Folded Reload
\tstr\tq2, [sp, #16]                   ; 16-byte Folded Spill
\tfmla.4s\tv0, v1, v2[0]
\tadd.8h\tv5, v5, v6
\tfadd\ts3, s3, s4
\tadd\tx9, x9, #4
\tb.ne\tLBB0_1
\tret"""
WINDOWS = """f:
\tleaq\t128(%rsp), %rbp
.LBB0_1:
\tvaddps\t-32(%rbp), %ymm0, %ymm0
\tjne\t.LBB0_1
\tretq"""


def test_a_read_of_an_array_on_the_stack_is_no_spill():
    assert viz.hot_loop(WINDOWS.replace("-32(%rbp)", "-32(%rbp,%rax,4)")).spills == 0
    assert viz.hot_loop(APPLE.replace("; 16-byte Folded Reload", "")).spills == 1
    assert viz.hot_loop(APPLE.replace("16-byte Folded", "")).spills == 2  # it updates the array


@pytest.mark.parametrize(("text", "expected"), [(APPLE, (8, 5, 3, 2)), (WINDOWS, (2, 1, 1, 1))], ids=["mac", "windows"])
def test_spills_through_the_frame_pointer_count(text, expected):
    loop = viz.hot_loop(text)
    assert (loop.instructions, loop.vector, loop.arithmetic, loop.spills) == expected
