"""With a rule of the index simplifier broken, `verify` sees it: the oracle evaluates what the person wrote."""

import pytest

import tekit
from tekit import te
from tekit.ir import index, values

FORMULAS = {
    "floormod": lambda A, i, j: A[(i * 5 + j) % 7, j],
    "floordiv": lambda A, i, j: A[(i + j) // 3, j],
    "add": lambda A, i, j: A[i + j, j],
    "sub": lambda A, i, j: A[i + 20 - j, j],
    "mul": lambda A, i, j: A[i * 3, j],
    "min": lambda A, i, j: A[te.min(i, j), j],
    "max": lambda A, i, j: A[te.max(i, j), j],
    "lt": lambda A, i, j: te.if_then_else(i < j, A[i, j], 0.0),
    "le": lambda A, i, j: te.if_then_else(i <= j, A[i, j], 0.0),
    "eq": lambda A, i, j: te.if_then_else(i == j, A[i, j], 0.0),
}


def checked(name, reduces):
    A, k = te.placeholder((40, 11), name="A"), te.reduce_axis((0, 11), "k")
    if reduces:
        B = te.compute((9,), lambda i: te.sum(FORMULAS[name](A, i, k.var), k), "B")
    else:
        B = te.compute((9, 11), lambda i, j: FORMULAS[name](A, i, j), "B")
    return tekit.verify(te.create_schedule(B.op), [A, B], "sim")


@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_rule_that_is_off_by_one_is_caught(name, reduces, monkeypatch):
    assert "agree" in str(checked(name, reduces))
    right = values.ON_INDICES[name]

    def wrong(a, b):  # only as the definition is simplified, so that it is planted once and stays in range
        is_on_an_axis = any(var.role == "axis" for var in a.free | b.free)
        return right(a, index.shift(b, 1) if is_on_an_axis else b)

    monkeypatch.setitem(values.ON_INDICES, name, wrong)
    with pytest.raises(tekit.TekitError, match="definition") as caught:
        checked(name, reduces)
    assert type(caught.value).__name__ == "MismatchError"


def test_so_is_a_remainder_that_is_wrong_everywhere(monkeypatch):
    def wrong(a, b):
        return index.opaque("floormod", index.shift(a, 1), b)

    monkeypatch.setattr(index, "floormod", wrong)
    monkeypatch.setitem(values.ON_INDICES, "floormod", wrong)
    with pytest.raises(tekit.TekitError) as caught:
        checked("floormod", reduces=False)
    assert type(caught.value).__name__ == "MismatchError"
