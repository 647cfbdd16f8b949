import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tekit
from tekit import ir, te, tir
from tests.core.running import row_sum, run, small


def extern(source, write, shape=None, name="E"):
    def body(ins, outs):
        ib = tir.ir_builder.create()
        write(ib, ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]))
        return ib.get()

    return te.extern(shape or source.shape, [source], body, name=name)


def insertion_sort(ib, a, out):
    with ib.for_range(0, 3, name="row") as row, ib.for_range(0, 7) as i:
        hole = ib.allocate("int32", (1,), "hole", scope="local")
        hole[0] = i
        with ib.while_loop(te.all(hole[0] > 0, out[row, hole[0] - 1] > a[row * 7 + i])):
            out[row, hole[0]] = out[row * 7 + hole[0] - 1]
            hole[0] -= 1
        out[row, hole[0]] = a[row, i]


@pytest.mark.parametrize("target", ["sim", "cpu", "opencl"])
def test_a_sort_between_computed_stages(target):
    A = te.placeholder((3, 7))
    C = extern(A * 2, insertion_sort) + 1
    assert_array_equal(run(None, [A, C], small(3, 7), target=target), np.sort(small(3, 7)) * 2 + 1)


@pytest.mark.parametrize("target", ["sim", "cpu"])
@pytest.mark.parametrize("kind", ["serial", "parallel", "unroll", "vectorize"])
def test_each_kind_of_loop_with_both_branches(target, kind):
    def write(ib, a, out):
        with ib.for_range(2, 13, kind=kind) as i:
            value = ib.let("value", a[i - 2])
            with ib.if_scope(value > 0):
                out[i - 2] = value
            with ib.else_scope():
                out[i - 2] = i

    A, a = te.placeholder((11,)), small(11)
    assert_array_equal(run(None, [A, extern(A, write)], a, target=target), np.where(a > 0, a, np.arange(2, 13)))


def reverse_on_threads(ib, a, out, wait=True):
    block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
    ib.scope_attr(block, "thread_extent", a.buffer.shape[0])
    ib.scope_attr(thread, "thread_extent", 8)
    row = ib.allocate("float32", 8, "row", scope="shared")
    row[thread] = a[block, thread]
    if wait:
        ib.barrier()
    out[block, thread] = row[7 - thread]


def reverse_in_loops(ib, a, out):
    with ib.for_range(0, a.buffer.shape[0]) as i, ib.for_range(0, 8) as j:
        out[i, j] = a[i, 7 - j]


@pytest.mark.parametrize("target", ["sim", "opencl"])
def test_a_kernel_stands_in_for_an_externs_own_loops(target):
    A = te.placeholder((te.var("n"), 8))
    E = extern(A, reverse_in_loops)
    s = te.create_schedule(E.op)
    s[E].implement(extern(A, reverse_on_threads))
    assert "barrier()" in str(tekit.lower(s, [A, E])) and "checked" not in str(tekit.lower(s, [A, E]))
    assert_array_equal(run(s, [A, E], small(3, 8), shapes=[(3, 8)], target=target), small(3, 8)[:, ::-1])


def test_the_tracer_sees_a_forgotten_barrier():
    A = te.placeholder((2, 8))
    E = extern(A, lambda *parts: reverse_on_threads(*parts, wait=False))
    assert "row" in str(tekit.trace(te.create_schedule(E.op), [A, E]).faults[0])


def test_a_guarded_flat_index_with_symbolic_rows_is_proved():
    A = te.placeholder((te.var("n"), te.var("m")))

    def write(ib, a, out):
        with ib.for_range(0, (A.shape[0] + 3) // 4) as outer, ib.for_range(0, 4) as inner:
            row = outer * 4 + inner
            with ib.if_scope(row < A.shape[0]), ib.for_range(0, A.shape[1]) as j:
                out[row * A.shape[1] + j] = a[row, j]

    E = extern(A, write)
    assert "checked" not in str(tekit.lower(te.create_schedule(E.op), [A, E]))


@pytest.mark.parametrize("target", ["sim", "cpu", "opencl"])
def test_a_condition_on_memory_does_not_excuse_a_later_index(target):
    def write(ib, a, out):
        at = ib.allocate("int32", 1)
        at[0] = 0
        with ib.if_scope(te.all(at[0] >= 0, at[0] < 4)):
            at[0] = 1 << 30
            out[at[0]] = a[0]

    A = te.placeholder((4,))
    with pytest.raises(tekit.RunError, match="`E` writes `E` at index 1073741824"):
        run(None, [A, extern(A, write)], small(4), target=target)


def past_the_end(ib, a, out):
    with ib.for_range(0, 5) as i:
        out[i] = 0


def counter_outside_its_loop(ib, a, out):
    with ib.for_range(0, 4) as i:
        pass
    out[i] = 0


def loop_in_lanes(ib, a, out):
    with ib.for_range(0, 2, kind="vectorize") as i, ib.for_range(0, 2) as j:
        out[i * 2 + j] = 0


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (past_the_end, "writes `E` at index 4"),
        (counter_outside_its_loop, "`i` where it does not exist"),
        (loop_in_lanes, "may hold only"),
        (lambda ib, a, out: a.__setitem__(0, 1), "writes to its input"),
        (lambda ib, a, out: ib.barrier(), "barrier outside any kernel"),
        (lambda ib, a, out: ib.else_scope().__enter__(), "straight after"),
        (lambda ib, a, out: ib.scope_attr(None, "storage_scope", "local"), "storage_scope"),
        (lambda ib, a, out: out.__setitem__(te.thread_axis("threadIdx.x"), 0), "thread_extent"),
    ],
)
def test_hand_written_mistakes_are_refused(write, words):
    A = te.placeholder((4,))
    with pytest.raises(tekit.DefinitionError, match=words):
        E = extern(A, write)
        tekit.lower(te.create_schedule(E.op), [A, E])


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_calls_reach_python_with_arrays_and_pointers(target):
    @tekit.register_func("test.transpose_and_mark")
    def transpose_and_mark(source, result, rest, mark):
        result[:, :] = source.T
        rest[0] = mark

    def body(ins, outs):
        return tir.call_packed("test.transpose_and_mark", ins[0], outs[0], outs[0].access_ptr("w", offset=4), 0.5)

    A = te.placeholder((3, 5))
    right = small(3, 5).T.copy()
    right.flat[4] = 0.5
    assert_array_equal(run(None, [A, te.extern((5, 3), [A], body)], small(3, 5), target=target), right)


def test_a_persons_pass_rewrites_the_ir_and_leaves_a_snapshot():
    def subtract_instead(program):
        return ir.transform_expressions(
            program, lambda node: node.args[0] - node.args[1] if getattr(node, "name", "") == "add" else None
        )

    A, _, B, s = row_sum()
    assert_array_equal(run(s, [A, B], small(3, 20), passes=[subtract_instead]), -small(3, 20).sum(1))
    snapshots = dict(tekit.lower(s, [A, B], passes=[subtract_instead]).passes)
    assert "+=" in str(snapshots["loop nest"]) and "-=" in str(snapshots["subtract_instead"])


def test_a_pass_that_steps_out_of_range_is_refused():
    def shift_stores(program):
        def rule(stmt):
            return dataclasses.replace(stmt, indices=(stmt.indices[0] + 1,)) if isinstance(stmt, ir.Store) else None

        return ir.transform(program, rule)

    A, _, B, s = row_sum()
    with pytest.raises(tekit.DefinitionError, match="writes `B` at index 3"):
        tekit.lower(s, [A, B], passes=[shift_stores])


def test_a_pass_that_lengthens_a_loop_is_refused():
    def lengthen(program):
        return ir.transform(
            program,
            lambda stmt: dataclasses.replace(stmt, extent=stmt.extent + 1) if isinstance(stmt, ir.For) else None,
        )

    A, _, B, s = row_sum()
    with pytest.raises(tekit.DefinitionError, match="index 3"):
        tekit.lower(s, [A, B], passes=[lengthen])


def padded_copy(size):
    A = te.placeholder((size,), name="A")
    P = te.compute((size + 2,), lambda i: te.if_then_else(te.all(i >= 1, i <= size), A[i - 1], 5.0), "P")
    B = te.compute((size,), lambda i: P[i] + P[i + 2], "B")
    s = te.create_schedule(B.op)
    outer, _ = s[B].split(B.op.axis[0], 4)
    s[P].compute_at(s[B], outer)
    s[P].pragma(P.op.axis[0], "memcpy")
    return s, [A, B], outer


def test_a_copy_intrinsic_gets_each_tiles_padding():
    s, args, tile = padded_copy(12)
    seen = []
    tekit.lower(s, args, passes=[tir.copy_intrinsic("memcpy", lambda *given: seen.extend(given) or tir.Evaluate(0))])
    source, target, (before,), (after,), value = seen
    assert before is te.max(1 - tile * 4, 0) and after is te.max(tile * 4 - 7, 0) and float(value) == 5
    assert source.elem_offset is te.max(tile * 4, 1) - 1 and source.shape[0] is 6 - before - after
    assert (target.shape, int(target.elem_offset)) == ([6], 0)


@pytest.mark.parametrize("target", ["sim", "cpu"])
@pytest.mark.parametrize(("size", "count"), [(12, 12), (13, 13), (te.var("n"), 1), (te.var("n"), 14)])
def test_a_copy_intrinsic_gives_the_same_values(target, size, count):
    @tekit.register_func("test.pad")
    def pad(destination, source, before, value):
        destination[:] = value
        destination[before : before + len(source)] = source

    s, args, _ = padded_copy(size)
    memcpy = tir.copy_intrinsic(
        "memcpy", lambda src, dst, before, after, value: tir.call_packed("test.pad", dst, src, *before, value)
    )
    padded = np.pad(small(count), 1, constant_values=5)
    assert_array_equal(
        run(s, args, small(count), shapes=[(count,)], passes=[memcpy], target=target), padded[:-2] + padded[2:]
    )


def test_a_stage_that_is_no_copy_is_refused():
    A, _, B, s = row_sum()
    s[B].pragma(B.op.axis[0], "memcpy")
    with pytest.raises(tekit.ScheduleError, match="`B` has the pragma 'memcpy', but is not a copy"):
        tekit.lower(s, [A, B], passes=[tir.copy_intrinsic("memcpy", print)])


def filled(dtype, value, stop=4):
    def body(ins, outs):
        ib = tir.ir_builder.create()
        with ib.for_range(0, stop, dtype=dtype) as i:
            ib.buffer_ptr(outs[0])[i] = value(i)
        return ib.get()

    return te.extern((stop,), [], body, dtype="int64")


def test_a_counter_has_the_type_that_its_loop_asks_for():
    wide = filled("int64", lambda i: (i + 1) * 2**30 * 4)
    assert run(None, [wide]).tolist() == [2**32 * n for n in range(1, 5)]
    assert run(None, [filled("uint8", lambda i: i - te.const(1, "uint8"))]).tolist() == [255, 0, 1, 2]
    with pytest.raises(tekit.DefinitionError, match="from 0 to 199, which int8 cannot hold"):
        filled("int8", lambda i: i, 200)


def test_the_inputs_named_for_a_scan_are_checked():
    X, other, state = (te.placeholder((4, 3), name=name) for name in ("X", "other", "state"))
    first = te.compute((1, 3), lambda _, i: X[0, i])
    update = te.compute((4, 3), lambda t, i: state[t - 1, i] + X[t, i])
    assert te.scan(first, update, state, inputs=[X]).shape == [4, 3]
    for wrong in other, state, update, 3:
        with pytest.raises(tekit.DefinitionError, match="is none of them"):
            te.scan(first, update, state, inputs=[X, wrong])
