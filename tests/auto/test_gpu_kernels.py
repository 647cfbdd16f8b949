"""The automatic GPU schedules have the forms that they promise, as the simulator counts them."""

import pytest

import tekit
from tekit import auto, ir, ops, te, tune

CARD = tekit.Target("sim", model="A6000")


def product(rows=256, depth=128, columns=384, left="ik", right="kj"):
    sizes = {"i": rows, "k": depth, "j": columns}
    A, B = (te.placeholder([sizes[x] for x in order], name=name) for name, order in [("A", left), ("B", right)])
    k = te.reduce_axis((0, depth), "k")

    def element(i, j):
        at = {"i": i, "j": j, "k": k}
        return te.sum(A(*map(at.get, left)) * B(*map(at.get, right)), k)

    return [A, B, te.compute((rows, columns), element, "C")]


def gram():
    A, k = te.placeholder((512, 128), name="A"), te.reduce_axis((0, 128), "k")
    return [A, te.compute((512, 512), lambda i, j: te.sum(A[i, k] * A[j, k], k), "G")]


def applied(operator, *shapes):
    inputs = [te.placeholder(shape, name=name) for name, shape in zip("XW", shapes, strict=False)]
    return [*inputs, operator(*inputs)]


def smoothed(X):
    """Three 3 x 3 stencils."""

    def step(P, name):
        shape = P.shape[0] - 2, P.shape[1] - 2
        return te.compute(shape, lambda i, j: sum(P[i + a, j + b] for a in range(3) for b in range(3)), name)

    return step(step(step(X, "P"), "Q"), "R")


def traced(args):
    return tekit.trace(ops.schedule(args[-1], CARD), args, model="A6000", limit=100_000)


@pytest.mark.parametrize(
    "args",
    [
        *[product(1024, 128, 768, left, right) for left in ("ik", "ki") for right in ("kj", "jk")],
        gram(),
        applied(ops.transpose, (256, 384)),
        applied(lambda X: ops.transpose(X, (0, 3, 1, 2)), (128, 16, 16, 64)),
    ],
    ids=str,
)
def test_shared_tiles_are_coalesced_and_free_of_conflicts(args):
    t = traced(args)
    assert len(t.launches) == 1
    assert t.of(scope="shared").loads > 0
    assert t.bank_conflicts == 0
    outside = t.of(scope="global")
    assert outside.transactions * 32 == pytest.approx((outside.loads + outside.stores) * 4)  # whole sectors
    assert not t.faults


def test_a_chain_of_stencils_is_one_kernel_that_repeats_little():
    t = traced(applied(smoothed, (518, 774)))
    assert len(t.launches) == 1
    assert t.operations < 1.3 * 3 * 9 * 512 * 768


def test_few_results_of_many_terms_are_cut_into_parts():
    args = product(8, 4096, 24)
    t = traced(args)
    assert next(iter(t.launches.values())).blocks >= 16
    assert tekit.verify(ops.schedule(args[-1], CARD), args, "sim").exact


@pytest.mark.parametrize(
    "args",
    [
        product(301, 203, 457),
        applied(lambda X, W: ops.relu(ops.conv2d(X, W, 1, 1)), (2, 32, 28, 28), (64, 32, 3, 3)),
        applied(ops.softmax, (2048, 768)),
        applied(lambda X: ops.sum(X, 0), (1001, 2000)),
        applied(ops.transpose, (1024, 1536)),
    ],
    ids=str,
)
def test_the_static_counts_give_the_time_that_a_trace_does(args):
    t = traced(args)
    assert auto.scheduler_for(CARD).seconds(t.program, []) == pytest.approx(t.gpu_time, rel=0.15)


def test_a_library_operator_and_the_same_sum_get_one_schedule():
    def steps(y):
        return [(step.primitive, step.call.arguments.get("factor")) for step in ops.schedule(y, "sim").steps]

    A, B, C = product()
    assert steps(ops.matmul(A, B)) == steps(C)
    with tekit.Target("sim"):  # and a template's sliders start there
        assert repr(ops.templates.matmul(A.shape, B.shape)[0]) == repr(ops.schedule(ops.matmul(A, B), "sim"))


def test_candidates_differ_replay_and_come_again_from_their_choices():
    args, scheduler = product(), auto.scheduler_for("sim")
    found = auto.candidates(args[-1], 4, scheduler=scheduler)
    programs = [str(tekit.lower(each.schedule, args)) for each in found]
    assert len(set(programs)) == 4
    assert programs[0] == str(tekit.lower(ops.schedule(args[-1], "sim"), args))
    for each, program in zip(found, programs, strict=True):
        assert str(tekit.lower(each.schedule.replay(), args)) == program
        assert str(tekit.lower(ops.schedule(args[-1], "sim", tune.Config(each.choices)), args)) == program


def test_a_documented_knob_sets_the_tile_whatever_the_scheduler_would_choose():
    knobs = {"channels_threads": 3, "rows_threads": 5, "columns_threads": 14, "memory": "shared", "step": 6}
    knobs |= {f"{side}_per_thread": 1 for side in ("channels", "rows", "columns")}
    with tekit.Target("sim"), tune.Config(knobs) as config:
        program = tekit.lower(*ops.templates.conv2d((16, 24, 30, 56), (48, 24, 3, 3), 1, 1))
    assert config.values == knobs
    (kernel,) = [stmt for stmt in ir.walk(program) if isinstance(stmt, ir.Kernel)]
    assert sorted(int(each.extent) for each in kernel.threads) == [3, 5, 14, 16 * 16 * 6 * 4]


def test_the_step_starts_at_what_fits_beside_the_tile():
    def step(count):
        knobs = {f"{side}_{knob}": value for side in ("rows", "columns") for knob, value in count.items()}
        with tekit.Target("sim"), tune.Config({**knobs, "memory": "shared"}) as config:
            ops.templates.matmul((512, 512), (512, 512))
        return config.values["step"]

    assert [step({"threads": 16, "per_thread": each}) for each in (2, 4, 8)] == [32, 16, 8]
