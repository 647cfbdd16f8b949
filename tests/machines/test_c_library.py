"""Every function that generated code calls is there to be called. LLVM ends the process if one is not."""

import re
import sys

import numpy as np
import pytest
from llvmlite import binding

import tekit
from tekit import te
from tekit.backends.cpu import host, jit
from tekit.backends.cpu.entry import translate
from tekit.ir import values
from tests.cpu.helpers import OLDEST, plain
from tests.cpu.test_operators import everything, pairs, program_for

PREFIX = "_" if sys.platform == "darwin" else ""  # of a C function's name in assembly
# A function's name, in each way that x86-64 and Arm call one or take its address.
SYMBOL = re.compile(r"(?:\bcallq\s+|\bmovabsq\s+\$|\tbl\t|:got:|:abs_g3:|, (?=_\w+@GOTPAGE))([a-z_][\w.]*)")


def called(program, machine):
    """The functions that the program calls and does not define."""
    text = jit.listing("asm", *translate(program, [], machine).texts(), machine)
    names = set(SYMBOL.findall(text)) - {"_GLOBAL_OFFSET_TABLE_"}
    return {name.removeprefix(PREFIX) for name in names if f"\n{name}:" not in text}


def rewritten_by_llvm(a):
    """LLVM may call exp2, exp10, ldexp or sincos for these, though tekit never names them."""
    whole = values.cast(values.cast(a, "int32"), a.type)
    two, ten = values.const(2, a.type), values.const(10, a.type)
    powers = [values.apply("pow", *operands) for operands in ((two, a), (ten, a), (two, whole), (a, whole))]
    return [*powers, values.apply("sin", a) + values.apply("cos", a)]


@pytest.mark.parametrize("type", ["float32", "float64"])
@pytest.mark.parametrize("machine", [host(), OLDEST], ids=["host", "oldest"])
def test_each_symbol_resolves(type, machine, monkeypatch):
    monkeypatch.setattr("tekit.backends.cpu.optimizer._WORTH_OPTIMIZING", 0)
    A = te.placeholder((3,))
    plain([A], te.compute((3,), lambda i: -A[i]))  # the first build sets up the search for symbols
    inputs = pairs(type)
    a, b = inputs
    names = called(program_for(everything(a, b) + rewritten_by_llvm(a), inputs, "serial"), machine)
    assert ("hypotf" if type == "float32" else "hypot") in names
    assert [name for name in names if not binding.address_of_symbol(name)] == []


def test_a_frame_of_several_pages():
    """On Windows such a function first calls __chkstk, to touch each page."""
    A = te.placeholder((3, 2003), name="A")
    row = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="row")
    B = te.compute(A.shape, lambda i, j: row[i, 2002 - j] * row[i, j], name="B")
    s = te.create_schedule(B.op)
    s[row].compute_at(s[B], B.op.axis[0])
    function = tekit.build(s, [A, B])
    assert "alloca" in function.get_source("llvm")
    a = np.random.default_rng(0).integers(-4, 5, (3, 2003)).astype("float32")
    b = np.full_like(a, 77)
    function(a, b)
    np.testing.assert_array_equal(b, (a[:, ::-1] + 1) * (a + 1))
