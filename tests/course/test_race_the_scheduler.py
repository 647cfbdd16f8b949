from tekit import ops
from tekit.course.exercises import race_the_scheduler as exercises
from tests.course.lessons import fails


def test_handing_in_the_schedulers_own_is_no_answer():
    fails(exercises.sharpen, lambda s, A, across, down, sharp: ops.schedule(sharp), "returned another schedule")


def test_threads_alone_do_not_catch_up():
    def answer(s, A, *stages):
        for stage in stages:
            s[stage].parallel(stage.op.axis[0])

    fails(exercises.sharpen, answer, "over the scheduler's")


def test_a_tile_that_gathers_its_lanes_is_told_to_pack():
    def answer(s, Q, K, S):
        sums = s.cache_write(S, "local")
        i_outer, j_outer, _, j_inner = s[S].tile(*S.op.axis, 4, 16)
        s[S].parallel(i_outer)
        s[S].vectorize(j_inner)
        s[sums].compute_at(s[S], j_outer)
        s[sums].reorder(*sums.op.reduce_axis, *sums.op.axis)
        s[sums].unroll(sums.op.axis[0])
        s[sums].vectorize(sums.op.axis[1])

    verdict = exercises.rows_against_rows.check(answer)
    assert not verdict and "down a column of `K`" in repr(verdict)
