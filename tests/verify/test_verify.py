"""`verify` accepts what rounding explains, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest

import tekit
from tekit import ir, ops, te, tir
from tekit.backends.oracle import make_trials
from tekit.backends.verify import MismatchError
from tests.fuzz.trial import make
from tests.verify.test_oracle import argmax_reducer, sparse_product


def plain(*tensors):
    return te.create_schedule(tensors[-1].op), list(tensors)


def matmul(n=13, m=17, depth=19, finish=lambda x: x, dtype="float32"):
    A, B = te.placeholder((n, depth), dtype, "A"), te.placeholder((depth, m), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    return plain(A, B, te.compute((n, m), lambda i, j: te.sum(finish(A[i, k]) * B[k, j], axis=k), "C"))


def shorten(name):
    """A faulty pass: it drops the last step of a loop."""

    def rule(stmt):
        return replace(stmt, extent=stmt.extent - 1) if isinstance(stmt, ir.For) and stmt.var.name == name else None

    return lambda program: ir.transform(program, rule)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_an_exact_match_says_so(target):
    report = tekit.verify(*matmul(), target)
    assert report.exact
    assert repr(report).splitlines() == [
        f"Matches its definition on {target}.",
        "  C: 221 elements agree exactly",
        "  That was on small numbers. Within rounding, it also agrees on fractions, many magnitudes and extremes.",
    ]


@pytest.mark.parametrize("finish", [lambda x: x, lambda x: x * 0.1, te.tanh], ids=["exact", "scaled", "tanh"])
def test_one_lost_term_in_thousands_shows(finish):
    s, args = matmul(3, 5, 4608, finish)
    assert not tekit.verify(s, args).outputs[0].loose
    with pytest.raises(MismatchError, match=r"`C\[0, 0\]` is .* but its definition gives .* 15 wrong") as caught:
        tekit.verify(s, args, passes=[shorten("k")])
    assert caught.value.tensor is args[2] and caught.value.element == (0, 0)


@pytest.mark.parametrize(
    "reducer", [te.max, te.comm_reducer(lambda x, y: x * y, lambda dtype: 1)], ids=["max", "product"]
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_lost_term_of_another_reducer_shows(reducer, dtype):
    A, k = te.placeholder((2000, 200), dtype), te.reduce_axis((0, 200), "k")
    with pytest.raises(MismatchError):
        tekit.verify(*plain(A, te.compute((2000,), lambda i: reducer(A[i, k], axis=k))), passes=[shorten("k")])


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint64", "bool"])
def test_an_element_left_unwritten_shows(dtype):
    A = te.placeholder((7,), dtype, "A")
    s, args = plain(A, te.compute((7,), lambda i: A[6 - i], "B"))
    assert tekit.verify(s, args).exact
    with pytest.raises(MismatchError, match=r"`B\[6\]`"):
        tekit.verify(s, args, passes=[shorten("i")])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("positive", [False, True])
def test_any_order_of_a_sum_is_accepted(dtype, positive):
    s, (A, B, C) = matmul(5, 8, 1000, dtype=dtype)
    s.rfactor(C, s[C].split(C.op.reduce_axis[0], 8)[1])
    rng = np.random.default_rng(0)
    inputs = {each: (rng.random([*map(int, each.shape)]) - 0.5 * (not positive)).astype(dtype) for each in (A, B)}
    assert not tekit.verify(s, [A, B, C], inputs=inputs).exact


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, y: te.log(x) + te.sqrt(y),
        lambda x, y: x * 0.1 * 10 - x,
        lambda x, y: te.floor(x * 0.1 + y * 0.9),
        lambda x, y: te.if_then_else(x * 0.7 + y * 0.3 > 1, x, -y),
        lambda x, y: (te.sigmoid(x) * y * 100).astype("int32") % 7,
        lambda x, y: te.exp(x * y * 20) / (x - y + 0.3),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fused_and_library_arithmetic_is_accepted(rule, dtype):
    X, Y = te.placeholder((512,), dtype), te.placeholder((512,), dtype)
    s, args = plain(X, Y, te.compute((512,), lambda i: rule(X[i], Y[i])))
    s[args[2]].vectorize(s[args[2]].split(args[2].op.axis[0], 8)[1])
    assert tekit.verify(s, args).outputs[0].elements == 512


def test_softmax_and_winograd_are_checked_sharply():
    X, W = te.placeholder((1, 9, 11, 32), name="X"), te.placeholder((3, 3, 32, 8), name="W")
    for args in [X, ops.softmax(X)], [X, W, ops.conv2d(X, W, 1, 1, layout="NHWC", algorithm="winograd")]:
        (output,) = tekit.verify(*plain(*args)).outputs
        assert output.tolerance < 0.5 and not output.loose


def test_an_argmax_of_rounded_values_is_still_tested():
    _, (A, B, C) = matmul(37, 19, 300)
    assert tekit.verify(*plain(A, B, ops.argmax(ops.softmax(C), axis=1))).outputs[0].loose < 4


def test_a_reordered_argmax_may_take_either_tied_value():
    A, k = te.placeholder((50, 24)), te.reduce_axis((0, 24), "k")
    where, best = te.compute((50,), lambda i: argmax_reducer()((k, A[i, k]), axis=k), "top")
    s, args = plain(A, where, best)
    s[where].reorder(*s[where].split(k, 4)[::-1])
    assert tekit.verify(s, args).exact
    report = tekit.verify(s, args, inputs={A: np.random.default_rng(0).integers(0, 9, (50, 24)).astype("float32")})
    assert report.outputs[0].loose and "ties" in repr(report)
    with pytest.raises(MismatchError):
        tekit.verify(*plain(*args), passes=[shorten("k")])


def test_gathers_divisors_and_loop_ends_get_valid_inputs():
    A, P, D = te.placeholder((11,), "int32"), te.placeholder((200,), "uint8"), te.placeholder((200,), "int32")
    B = te.compute((200,), lambda i: A[P[i] + 3] * 50 // (D[i] + 1))
    assert tekit.verify(*plain(A, P, D, B)).exact
    assert tekit.verify(*plain(*sparse_product())).exact


def test_symbolic_sizes_are_unequal_primes_unless_given():
    n, m, depth = map(te.var, "nmd")
    s, args = matmul(n, m, depth)
    assert dict(tekit.verify(s, args).sizes) == {"n": 61, "m": 59, "d": 53}
    report = tekit.verify(s, args, sizes={"m": 0}, inputs={args[0]: np.ones((2, 3), "float32")})
    assert dict(report.sizes) == {"n": 2, "m": 0, "d": 3}
    with pytest.raises(tekit.ArgumentError, match="`q`, which is unknown"):
        tekit.verify(s, args, sizes={"q": 1})


def test_sizes_meet_the_definitions_requirements():
    n, m, shift = te.var("n"), te.var("m"), te.var("shift")
    A = te.placeholder((n,))
    B = te.compute((m,), lambda i: A[i + shift])
    sizes = dict(tekit.verify(te.create_schedule(B.op), [A, shift, B]).sizes)
    assert sizes["n"] >= sizes["m"] + sizes["shift"]


def test_built_functions_and_constants():
    s, (A, B, C) = matmul()
    constants = {B: np.full((19, 17), 3, "float32")}
    assert tekit.verify(s, [A, C], constants=constants).exact
    function = tekit.build(s, [A, C], constants=constants)
    assert tekit.verify(function, constants=constants).exact
    with pytest.raises(tekit.ArgumentError, match="built with `B` as a constant"):
        tekit.verify(function)
    assert tekit.verify(tekit.lower(s, [A, B, C]), "sim").target == "sim"


def running_sum(A, start=0.0):
    def write(ins, outs):
        ib = tir.ir_builder.create()
        a, out, total = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]), ib.allocate("float32", (1,), scope="local")
        total[0] = start
        with ib.for_range(0, 8) as i:
            total[0] += a[i]
            out[i] = total[0]
        return ib.get()

    return te.extern((9,), [A], write, "sums")


def test_an_extern_is_compared_with_its_own_statements():
    A = te.placeholder((8,), name="A")
    scaled = te.compute((8,), lambda i: te.exp(A[i]))
    s, args = plain(A, running_sum(scaled))
    assert tekit.verify(s, args).outputs[0].loose == 1  # the element that it never writes
    s[args[1]].implement(running_sum(scaled, 1.0))
    with pytest.raises(MismatchError, match=r"(?s)`sums\[0\]`.*prove: the hand-written IR of `sums`\."):
        tekit.verify(s, args)


def add_rows(honours_strides):
    A = te.placeholder((2, 4), name="a")
    B = te.compute((2, 4), lambda i, j: A[i, j] + 1, "b")
    binds = {each: tir.decl_buffer((2, 4), "float32", strides=[te.var(), 1], offset_factor=1) for each in (A, B)}

    @tekit.register_func("add_rows")
    def kernel(a, b, a_row, b_row):
        for i in range(2):
            b[i * b_row :][:4] = a[i * (a_row if honours_strides else 4) :][:4] + 1

    def call(ins, outs):
        pointers = ins[0].access_ptr("r"), outs[0].access_ptr("w")
        return tir.call_extern("int32", "add_rows", *pointers, ins[0].strides[0], outs[0].strides[0])

    return te.decl_tensor_intrin(B.op, call, "add_rows", binds)


def test_an_intrinsic_that_ignores_a_stride_is_caught_where_rows_happen_to_be_compact():
    A = te.placeholder((6, 4), name="A")
    B = te.compute((6, 4), lambda i, j: A[i, j] + 1, "B")

    def tensorized(intrinsic):
        s = te.create_schedule(B.op)
        s[B].tensorize(s[B].split(B.op.axis[0], 2)[1], intrinsic)
        return s

    assert tekit.verify(tensorized(add_rows(True)), [A, B]).intrinsics == ("add_rows",)
    assert tekit.verify(add_rows(True), "cpu").exact
    with pytest.raises(MismatchError, match="intrinsic `add_rows` does not compute what it declares"):
        tekit.verify(tensorized(add_rows(False)), [A, B])


def rewriting(rule):
    def faulty(program):
        return ir.transform_expressions(program, rule)

    return faulty


def is_op(node, name):
    return isinstance(node, ir.Op) and node.name == name


def through(dtype):
    """A faulty pass: it rounds each product to a narrower type."""
    return rewriting(lambda node: node.astype(dtype).astype(node.dtype) if is_op(node, "mul") and node.reads else None)


@pytest.mark.parametrize(
    ("dtype", "narrow"), [("float32", "int32"), ("float32", "float16"), ("float64", "float32"), ("int32", "int16")]
)
def test_a_narrow_intermediate_shows(dtype, narrow):
    s, (A, B, C) = matmul(dtype=dtype)
    with pytest.raises(MismatchError, match="when tried on") as caught:
        tekit.verify(s, [A, B, C], passes=[through(narrow)])
    # The error carries inputs that reproduce it, and a built function is tried alike.
    function = tekit.build(s, [A, B, C], passes=[through(narrow)])
    for inputs in (caught.value.inputs, None):
        with pytest.raises(MismatchError):
            tekit.verify(function, inputs=inputs)


@pytest.mark.parametrize(
    ("rule", "wrong"),
    [
        (lambda x: te.max(x, 0.0), lambda x: te.if_then_else(x > 0, x, 0.0)),
        (te.tanh, lambda x: (te.exp(2 * x) - 1) / (te.exp(2 * x) + 1)),
        (te.abs, lambda x: te.sqrt(x * x)),
    ],
    ids=["loses NaN", "overflows to NaN", "overflows"],
)
def test_a_rewrite_that_holds_only_for_ordinary_numbers_shows(rule, wrong):
    A = te.placeholder((50,))
    s, args = plain(A, te.compute((50,), lambda i: rule(A[i])))
    faulty = rewriting(lambda node: wrong(node.args[0]) if isinstance(node, ir.Op) else None)
    with pytest.raises(MismatchError, match="when tried on"):
        tekit.verify(s, args, "sim", passes=[faulty])


def test_a_float_scalar_gets_fractions():
    A, scale = te.placeholder((50,)), te.var("scale", "float32")
    B = te.compute((50,), lambda i: A[i] * te.floor(scale))
    assert tekit.verify(te.create_schedule(B.op), [A, scale, B], "sim")
    no_floor = rewriting(lambda node: node.args[0] if is_op(node, "floor") else None)
    with pytest.raises(MismatchError, match="fractions"):
        tekit.verify(te.create_schedule(B.op), [A, scale, B], "sim", passes=[no_floor])


def test_the_last_term_of_a_long_inexact_sum_shows():
    A, k = te.placeholder((300_000,)), te.reduce_axis((0, 300_000), "k")
    s, args = plain(A, te.compute((), lambda: te.sum(te.abs(A[k]) * 0.1, axis=k)))
    assert tekit.verify(s, args)
    with pytest.raises(MismatchError):
        tekit.verify(s, args, passes=[shorten("k")])


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_an_intrinsic_with_a_narrow_accumulator_shows(dtype):
    wide, narrow = ("int32", "int16") if dtype == "int8" else ("float32", "float16")
    x, k = te.placeholder((16,), dtype), te.reduce_axis((0, 16))
    z = te.compute((1,), lambda _: te.sum(x[k].astype(wide) * x[k].astype(wide), axis=k))

    def squares_summed_in(accumulator):
        def body(ins, outs):
            ib = tir.ir_builder.create()
            terms = [ib.buffer_ptr(ins[0])[j].astype(accumulator) for j in range(16)]
            ib.buffer_ptr(outs[0])[0] = sum(term * term for term in terms).astype(accumulator).astype(wide)
            return ib.get()

        return te.decl_tensor_intrin(z.op, body)

    assert tekit.verify(squares_summed_in(wide))
    with pytest.raises(MismatchError, match="right on small numbers, so check the types"):
        tekit.verify(squares_summed_in(narrow))


def test_only_what_was_used_is_blamed():
    def remedy(*args, **options):
        with pytest.raises(MismatchError) as caught:
            tekit.verify(*args, **options)
        return caught.value.remedy

    def stop_early(program):
        return shorten("k")(program)

    s, args = matmul()
    for text in remedy(s, args, passes=[stop_early]), remedy(tekit.build(s, args, passes=[stop_early])):
        assert "prove: the pass `stop_early`." in text
    assert "prove: the changes made to the lowered program." in remedy(stop_early(tekit.lower(s, args)))
    miscompiled = tekit.build(stop_early(tekit.lower(s, args)))
    miscompiled.program = tekit.lower(s, args)
    assert "the fault is in tekit" in remedy(miscompiled)


def test_a_large_product_takes_three_runs_and_is_remembered():
    first, again = (list(make_trials(matmul(300, 300, 300)[1])) for _ in range(2))
    assert [trial.kind for trial in first] == ["small numbers", "fractions", "extremes"]
    assert all([*a.expected.values()] == [*b.expected.values()] for a, b in zip(first, again, strict=True))


def test_random_schedules_pass():
    for seed in range(15):
        pipeline, schedule = make("cpu", seed)
        assert tekit.verify(schedule, pipeline.args).outputs


def test_names_stay_text_in_a_notebook():
    A = te.placeholder((), name="A")
    page = tekit.verify(*plain(A, te.compute((), lambda: A() + 1, '<b>&"')))._repr_html_()
    assert "&lt;b&gt;&amp;&quot;: 1 element agrees exactly" in page
