"""Plausible wrong answers to lesson 17."""

import pytest

from tekit import te
from tekit.course.exercises import attention as exercises
from tests.course.lessons import fails


def scanning(decays=True, start=-3e38):
    def answer(scores, values):
        n = scores.shape[0]
        states = [te.placeholder((n + 1,), name="state") for _ in range(3)]
        largest = te.compute((n + 1,), lambda t: te.max(states[0][t - 1], scores[t - 1]))

        def summing(state, term):
            def update(t):
                decay = te.exp(states[0][t - 1] - largest[t]) if decays else 1.0
                return state[t - 1] * decay + te.exp(scores[t - 1] - largest[t]) * term(t)

            return te.compute((n + 1,), update)

        updates = [largest, summing(states[1], lambda t: 1.0), summing(states[2], lambda t: values[t - 1])]
        starts = [te.compute((1,), lambda t: start), te.compute((1,), lambda t: 0.0), te.compute((1,), lambda t: 0.0)]
        _, total, mix = te.scan(starts, updates, states)
        return te.compute((1,), lambda _: mix[n] / total[n])

    return answer


def test_old_sums_must_decay():
    exercises.one_pass.require(scanning())
    verdict = repr(exercises.one_pass.check(scanning(decays=False)))
    assert "wrong results" in verdict and "both sums must shrink" in verdict


def test_the_largest_may_not_start_at_zero():
    verdict = repr(exercises.one_pass.check(scanning(start=0.0)))
    assert "wrong results" in verdict and "min_value" in verdict


def test_leaving_out_the_largest_overflows():
    def answer(scores, values):
        j = te.reduce_axis((0, scores.shape[0]), "j")
        total = te.compute((1,), lambda _: te.sum(te.exp(scores[j]), j))
        mix = te.compute((1,), lambda _: te.sum(te.exp(scores[j]) * values[j], j))
        return te.compute((1,), lambda _: mix[0] / total[0])

    fails(exercises.one_pass, answer, "wrong results")


@pytest.mark.parametrize(("queries", "because"), [(4, "cache misses"), (16, "operations")])
def test_a_block_can_be_too_small_or_too_large(queries, because):
    def answer(s, Q, K, V, scores, running, out):
        s[running].compute_at(s[out], s[out].split(out.op.axis[0], queries)[0])
        s[scores].compute_at(s[running], s[running].op.axis[0])

    fails(exercises.in_blocks, answer, because)


def test_a_tile_that_each_thread_fetches_whole_saves_nothing():
    def answer(s, Q, K, V, scores, mix, running, out):
        block, thread = s[out].split(out.op.axis[0], 32)
        s[out].bind(block, te.thread_axis("blockIdx.x"))
        s[out].bind(thread, te.thread_axis("threadIdx.x"))
        s[s.cache_read(Q, "local", [scores])].compute_at(s[out], thread)
        s[running].compute_at(s[out], thread)
        for tensor in scores, s.cache_read(K, "shared", [scores]), s.cache_read(V, "shared", [mix]):
            s[tensor].compute_at(s[running], s[running].op.axis[0])

    fails(exercises.share_the_keys, answer, "transactions")


def test_a_schedule_with_no_threads_is_no_kernel():
    fails(exercises.share_the_keys, lambda *tensors: None, "one kernel")
