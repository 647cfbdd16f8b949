"""One slip at a time in a pair that matches, or in a pass that works: the error names that slip."""

import re
from dataclasses import replace

import pytest

import tekit
from tekit import ir, te, tir

SLIPS = {
    "bias by row": r"reads `bias\[p\]` where .* by the wrong axis: `bias` follows `p`, but `Bias` follows `j.inner`",
    "x by column": r"reads `x\[q, r\]` where .* by the wrong axis",
    "x transposed": r"reads `x\[r, p\]` where the stage reads `A.*transposed",
    "y transposed": r"reads `y\[q, r\]` where the stage reads `B.*transposed",
    "factors swapped": r"the factors are swapped: `i` is split by 8 and `j` by 4",
}


def tensorized(slip, sides, compact):
    """A product with a bias, tiled for an intrinsic. A `compact` one is given caches of one tile."""
    A, B, Bias = (
        te.placeholder((24, 12), name="A"),
        te.placeholder((12, 40), name="B"),
        te.placeholder((40,), name="Bias"),
    )
    k, r = te.reduce_axis((0, 12), "k"), te.reduce_axis((0, sides[2]), "r")
    C = te.compute((24, 40), lambda i, j: te.sum(A[i, k] * B[k, j] + Bias[j], k), "C")
    extents, tensors = dict(zip("pqr", sides, strict=True)), []

    def element(p, q):
        def read(name, axes):
            tensors.append(te.placeholder([extents[axis] for axis in axes], name=name))
            return tensors[-1][[{"p": p, "q": q, "r": r}[axis] for axis in axes]]

        x = read("x", {"x transposed": "rp", "x by column": "qr"}.get(slip, "pr"))
        y = read("y", "qr" if slip == "y transposed" else "rq")
        return te.sum(x * y + read("bias", "p" if slip == "bias by row" else "q"), r)

    z = te.compute(sides[:2], element, "z")
    binds = {
        each: tir.decl_buffer(each.shape, name=each.name, strides=[te.var("stride"), 1][-each.ndim :])
        for each in ([z] if compact else [*tensors, z])
    }
    intrinsic = te.decl_tensor_intrin(z, lambda ins, outs: [outs[0].vstore([0, 0], 0)] * 3, "unit", binds)
    s = te.create_schedule(C.op)
    caches = [s.cache_read(each, "local", [C]) for each in (A, B)] if compact else []
    i, j, row, column = s[C].tile(*C.op.axis, *(sides[1::-1] if slip == "factors swapped" else sides[:2]))
    steps, step = s[C].split(k, sides[2])
    s[C].reorder(i, j, steps, row, column, step)
    for cache in caches:
        s[cache].compute_at(s[C], steps)
    s[C].tensorize(row, intrinsic)
    return s, C


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(
    ("slip", "sides"),
    [(slip, sides) for slip in SLIPS for sides in [(4, 8, 3), (4, 4, 4)] if (slip, sides[1]) != ("factors swapped", 4)],
)
def test_a_slip_in_an_intrinsic_is_named_and_its_remedies_match(slip, sides, compact):
    assert tekit.match(*tensorized(None, sides, compact)).ok
    s, C = tensorized(slip, sides, compact)
    match = tekit.match(s, C)
    (failure,) = match.failures
    assert re.search(SLIPS[slip], failure.detail)
    assert not any(each.passed for each in match.conditions if each.name == failure.name)
    assert match.remedies and "im2col" not in str(match.error())
    assert all(tekit.match(remedy.schedule, C).ok for remedy in match.remedies if remedy.schedule)


def three(program):
    def rule(node):
        if isinstance(node, ir.Load):
            return 3.0

    return ir.transform_expressions(program, rule)


def false(program):
    return ir.transform(program, lambda stmt: isinstance(stmt, ir.If) and stmt.body)


def bare_body(program):
    def rule(stmt):
        if isinstance(stmt, ir.If):
            return replace(stmt, body=stmt.body[0])

    return ir.transform(program, rule)


def listed_body(program):
    return replace(program, body=list(program.body))


def unguarded(program):
    return ir.transform(program, lambda stmt: stmt.body if isinstance(stmt, ir.If) else None)


@pytest.mark.parametrize(
    ("own", "words", "line"),
    [
        (three, "`rule` returned 3.0", "return 3.0"),
        (false, "returned False", "isinstance(stmt, ir.If) and stmt.body"),
        (bare_body, "whose body is a Store, not a tuple", "return replace(stmt, body=stmt.body[0])"),
        (listed_body, "whose body is a list, not a tuple", "return replace(program, body=list"),
        (unguarded, "`P` reads `A` at index 10", "def unguarded"),
    ],
)
def test_a_slip_in_a_pass_names_the_pass_and_its_line_and_shows_what_it_was_given(own, words, line):
    A = te.placeholder((10,), name="A")
    P = te.compute((10,), lambda i: A[i] + 1, "P")
    C = te.compute((10,), lambda i: P[i] * 2, "C")
    s = te.create_schedule(C.op)
    s[P].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    with pytest.raises(tekit.TekitError, match=f"the pass `{own.__name__}`.*{words}") as caught:
        tekit.lower(s, [A, C], passes=[own])
    assert line in caught.value.location.text
    assert str(tekit.lower(s, [A, C])) in str(caught.value)
