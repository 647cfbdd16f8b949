"""One test for each error: it names the cause in the user's words, and points at the user's line."""

import pytest

import tekit
from tekit import te, tir
from tests.core.running import row_sum, two_stages

A = te.placeholder((16,), name="A")
N = te.placeholder((16,), "int32", "N")
K = te.reduce_axis((0, 16), "k")
SQUARES = te.comm_reducer(lambda x, y: x + y * y, lambda dtype: 0, "squares")
LAST = te.comm_reducer(lambda x, y: y, lambda dtype: 0, "last")


def lowered(rule, shape=(16,), *inputs):
    B = te.compute(shape, rule, "B")
    return tekit.lower(te.create_schedule(B.op), [A, N, *inputs, B])


def thread(tag, count=None):
    return te.thread_axis(tag) if count is None else te.thread_axis((0, count), tag)


def refused(action, words):
    with pytest.raises(tekit.TekitError) as caught:
        action()
    said = f"{caught.value.cause} {caught.value.remedy}"  # not the quoted line, which may hold `words` itself
    assert all(word in said for word in words.split("|")), said
    assert caught.value.location.file.endswith(("test_refusals.py", "running.py"))
    return caught.value.location.text


def deep(x):
    for _ in range(3000):
        x = x * x
    return x


def scan_reading(row):
    state = te.placeholder((16,), name="state")
    return te.scan(te.compute((1,), lambda _: A[0]), te.compute((16,), lambda t: state[row(t)], "step"), state)


def symbolic(rule):
    X = te.placeholder((te.var("n"),), name="X")
    return lowered(lambda i: rule(X, i), X.shape, X)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: lowered(lambda i: A[i + 1]), "`B` reads `A`|index 16|i = 15"),
        (lambda: lowered(lambda i: A[-1]), "index -1"),
        (lambda: lowered(lambda i: te.if_then_else(i > 0, A[i - 2], 0.0)), "index -1|i = 1"),
        (lambda: lowered(lambda i: te.sum(A[i + K], axis=K)), "index 16"),
        (lambda: symbolic(lambda X, i: X[i + 1]), "`X`|extent of n"),
        (lambda: lowered(lambda i: N[i] // i), "zero|i = 0"),
        (lambda: N[0] // 0, "zero"),
        (lambda: N[0] / 2, "//|truncdiv|astype"),
        (lambda: lowered(lambda i: A[i] if i == 3 else 0), "i == 3|if_then_else"),
        (lambda: lowered(lambda i: max(A[i], 0)), "te.max"),
        (lambda: lowered(lambda i: te.sum(A[K] if i == K else 0.0, axis=K)), "if_then_else"),
        (lambda: float(A[0]), "not a constant|te.exp"),
        (lambda: lowered(lambda i: A[i * 0.5]), "must be an integer"),
        (lambda: lowered(lambda i: A[i, i]), "1 dimensions|2 indices"),
        (lambda: lowered(lambda i: A[i][i]), "more indices"),
        (lambda: lowered(lambda i: A + 1), "1 dimensions|0 indices"),
        (lambda: lowered(lambda i: A[:]), "slice"),
        (lambda: lowered(lambda i: None), "NoneType"),
        (lambda: lowered(lambda i, j: 0), "1 dimensions|2 indices"),
        (lambda: lowered(lambda i: A[i] & 1), "needs integers"),
        (lambda: lowered(lambda i: te.sum(A[K], axis=K) * 2), "whole|second te.compute"),
        (lambda: lowered(lambda i: A[K]), "axis `k`|te.sum"),
        (lambda: lowered(lambda i: (te.sum(A[K], axis=K), A[i])), "one reduction"),
        (lambda: te.sum(A[K], axis=[K, K]), "once"),
        (lambda: te.sum(A[K]), "needs an axis"),
        (lambda: te.sum(A[K], axis=0), "cannot reduce over `0`|te.reduce_axis"),
        (lambda: lowered(lambda i: te.sum(A[i], axis=i)), "cannot reduce over `i`"),
        (lambda: lowered(lambda i: te.sum(A[i], i)), "cannot reduce over `i`"),
        (lambda: lowered(lambda i: [1.0, 2.0][i]), "need a number|const_matrix"),
        (lambda: lowered(lambda i: A[te.min(i * 2**62, 7)]), "64 bits|uint64"),
        (lambda: N[0] + 2**70, "64 bits"),
        (lambda: te.placeholder((-1,), name="Bad"), "`Bad`|-1"),
        (lambda: te.placeholder((4,), "bfloat16"), "bfloat16|float32"),
        (lambda: te.const(300, "int8"), "300|int8"),
        (lambda: te.reduce_axis(16), "(start, stop)"),
        (lambda: te.thread_axis("threadIdx.w"), "threadIdx.x"),
        (lambda: A + te.placeholder((5,)), "broadcast"),
        (lambda: deep(A[0]), "2500 levels"),
        (lambda: scan_reading(lambda t: t), "state[t]|earlier rows"),
        (lambda: tir.decl_buffer((4, 4), strides=[1]), "2 dimensions|1 strides"),
    ],
)
def test_a_definition_is_refused(action, words):
    refused(action, words)


def attach(s, P, C, at=0):
    s[P].compute_at(s[C], C.op.axis[at])


def on_gpu(s, P, C, scope="shared"):
    s[C].bind(C.op.axis[0], thread("blockIdx.x")), s[C].bind(C.op.axis[1], thread("threadIdx.x"))
    attach(s, P, C), s[P].set_scope(scope)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda s, A, P, C, i, j: (s[C].split(i, 2), s[C].split(i, 5)), "`row`|`row.outer` and `row.inner`"),
        (lambda s, A, P, C, i, j: s[C].split(i, 0), "`row`|factor"),
        (lambda s, A, P, C, i, j: s[C].split(i, 2.5), "2.5"),
        (lambda s, A, P, C, i, j: s[C].split(i, 1 << 70), "2**31"),
        (lambda s, A, P, C, i, j: tekit.lower(s, C), "list of arguments"),
        (lambda s, A, P, C, i, j: s[C].split(i), "factor or nparts"),
        (lambda s, A, P, C, i, j: s[P].split(i, 2), "not an axis of `P` but of `C`"),
        (lambda s, A, P, C, i, j: s[C].unroll(s[C].split(i, 2)), "tuple"),
        (lambda s, A, P, C, i, j: s[C].fuse(s[C].split(i, 2)[0], j), "adjacent|`row.inner`"),
        (lambda s, A, P, C, i, j: (s[C].unroll(i), s[C].parallel(j), s[C].fuse(i, j)), "annotated differently"),
        (lambda s, A, P, C, i, j: s[C].reorder(i, i), "twice"),
        (lambda s, A, P, C, i, j: s[A].compute_inline(), "input|cache_read"),
        (lambda s, A, P, C, i, j: s[C].compute_inline(), "output"),
        (lambda s, A, P, C, i, j: s[P].compute_at(C, i), "s[consumer]"),
        (lambda s, A, P, C, i, j: s[C].compute_at(s[P], P.op.axis[0]), "`P` does not come after"),
        (
            lambda s, A, P, C, i, j: (attach(s, s.cache_read(A, "local", [P]), P), s[P].compute_inline()),
            "inlined|(s[C], row)",
        ),
        (
            lambda s, A, P, C, i, j: attach(s, s.cache_read(A, "local", [P]), C),
            "`P` reads it outside|(s[P], i), (s[P], j)",
        ),
        (lambda s, A, P, C, i, j: s.cache_read(A, "local", [C]), "does not read it|`P`"),
        (lambda s, A, P, C, i, j: s.cache_read(A, "warp", [P]), "'warp'|shared"),
        (lambda s, A, P, C, i, j: (s[C].unroll(s[C].split(i, 2)[1]), s.cache_write(C, "local")), "undo|unroll"),
        (lambda s, A, P, C, i, j: s[C].set_scope("local"), "argument|cache_write"),
        (lambda s, A, P, C, i, j: s[C].storage_align(i, 2, 1), "layout of `C`|argument"),
        (lambda s, A, P, C, i, j: s[P].double_buffer(), "double-buffer `P`|compute_at"),
        (lambda s, A, P, C, i, j: s[C].prefetch(A, i, 1), "prefetch `A`|nothing inside"),
        (lambda s, A, P, C, i, j: s[C].pragma(i, "auto_unroll_max_step", "many"), "whole number"),
        (lambda s, A, P, C, i, j: (s[C].pragma(i, "import_llvm", "x"), tekit.build(s, [A, C], "sim")), "import_llvm"),
        (lambda s, A, P, C, i, j: s[te.placeholder((1,), name="Other")], "`Other` is not part"),
        (lambda s, A, P, C, i, j: tekit.lower(s, [C]), "`A`|lack"),
        (lambda s, A, P, C, i, j: tekit.lower(s, [A, A, C]), "twice"),
        (
            lambda s, A, P, C, i, j: (
                attach(s, P, C, 1),
                s[C].split(j, 4),
                s[C].bind(i, thread("blockIdx.x")),
                tekit.lower(s, [A, P, C]),
            ),
            "`P`|compute_root",
        ),
        (
            lambda s, A, P, C, i, j: (s[C].bind(i, thread("threadIdx.x")), s[C].bind(j, thread("threadIdx.x"))),
            "already gave `row`",
        ),
        (lambda s, A, P, C, i, j: (s[C].bind(i, thread("threadIdx.x")), s[C].split(i, 2)), "already given"),
        (lambda s, A, P, C, i, j: s[C].bind(i, thread("threadIdx.x", 4)), "extent 10|only 4"),
        (
            lambda s, A, P, C, i, j: (
                s[C].bind(i, thread("blockIdx.x")),
                s[P].compute_at(s[C], i),
                s[P].set_scope("local"),
                s[P].bind(P.op.axis[1], thread("threadIdx.x")),
            ),
            "`P`|shared",
        ),
        (lambda s, A, P, C, i, j: (on_gpu(s, P, C), s[P].bind(P.op.axis[1], thread("blockIdx.y"))), "`P`|each block"),
        (
            lambda s, A, P, C, i, j: (
                on_gpu(s, P, C),
                s[P].bind(s[P].split(P.op.axis[1], 4)[1], thread("threadIdx.x")),
            ),
            "clash|10|4",
        ),
        (lambda s, A, P, C, i, j: (on_gpu(s, P, C), s[P].compute_root()), "stands alone|compute_at"),
        (lambda s, A, P, C, i, j: on_gpu(s, P, C, "global"), "inside another stage's kernel"),
        (lambda s, A, P, C, i, j: (on_gpu(s, P, C), s[P].parallel(P.op.axis[1])), "GPU kernel"),
        (
            lambda s, A, P, C, i, j: (on_gpu(s, P, C), s[C].set_store_predicate(thread("threadIdx.x").var.equal(0))),
            "unwritten",
        ),
        (lambda s, A, P, C, i, j: s[P].set_scope("global.texture"), "4 lanes"),
    ],
)
def test_a_schedule_is_refused(steps, words):
    A, P, C, s = two_stages()
    refused(lambda: (steps(s, A, P, C, *C.op.axis), tekit.lower(s, [A, C])), words)


@pytest.mark.parametrize(
    ("columns", "steps", "words"),
    [
        (20, lambda s, B, i, k: s[B].parallel(k), "`k`|`i`|s.rfactor(B, k)"),
        (20, lambda s, B, i, k: s[B].vectorize(s[B].split(k, 4)[1]), "`k.inner`|rfactor"),
        (20, lambda s, B, i, k: s[B].bind(k, thread("blockIdx.x")), "blockIdx.x|rfactor"),
        (20, lambda s, B, i, k: s.rfactor(B, s[B].fuse(i, k)), "both elements and their terms"),
        (20, lambda s, B, i, k: s.rfactor(B, i), "not a reduction axis"),
        (20, lambda s, B, i, k: s.rfactor(B, k, 5), "factor_axis"),
        (20, lambda s, B, i, k: s[s.cache_write(B, "local")].compute_inline(), "compute_at"),
        (te.var("n"), lambda s, B, i, k: s[B].unroll(k), "`n`, is not a constant"),
        (10**7, lambda s, B, i, k: s[B].unroll(k), "10,000,000|16,384"),
    ],
)
def test_a_reductions_schedule_is_refused(columns, steps, words):
    A, k, B, s = row_sum(3, columns)
    refused(lambda: (steps(s, B, B.op.axis[0], k), tekit.lower(s, [A, B])), words)


@pytest.mark.parametrize(
    ("reducer", "steps"),
    [
        (SQUARES, lambda s, B, outer, inner: s.rfactor(B, inner)),
        (SQUARES, lambda s, B, outer, inner: s[B].bind(inner, thread("threadIdx.x"))),
        (LAST, lambda s, B, outer, inner: s[B].reorder(inner, outer)),
        (
            te.comm_reducer(lambda x, y: x + y, lambda dtype: 1, "from_one"),
            lambda s, B, outer, inner: s.rfactor(B, inner),
        ),
    ],
)
def test_a_reducer_whose_order_matters_keeps_it(reducer, steps):
    B = te.compute((), lambda: reducer(A[K], axis=K), "B")
    s = te.create_schedule(B.op)
    refused(lambda: steps(s, B, *s[B].split(K, 4)), f"`{reducer.name}`|it gives")


def test_inlining_that_explodes_is_refused():
    last = source = te.placeholder((1 << 24,))
    for _ in range(24):
        last = te.compute((int(last.shape[0]) // 2,), lambda i, before=last: before[2 * i] + before[2 * i + 1])
    s = te.create_schedule(last.op)
    te.schedule.AutoInlineInjective(s)
    assert refused(lambda: tekit.lower(s, [source, last]), "5,000") == "te.schedule.AutoInlineInjective(s)"


def test_a_refused_call_changes_nothing():
    A, _, C, s = two_stages()
    before = str(tekit.lower(s, [A, C]))
    refused(lambda: s[C].tile(*C.op.axis, 2, 0), "`col`")
    assert (str(tekit.lower(s, [A, C])), s.steps) == (before, [])
