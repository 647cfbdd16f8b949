import pytest

from tekit import te
from tekit.course.exercises import gpu_threads as exercises
from tests.course.lessons import fails, solutions


def bind(stage, block, thread):
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))


def test_work_outside_a_kernel_does_not_count_as_coalesced():
    fails(exercises.white_balance, lambda s, X, gain, Y: None, "32 to 256 threads")


def test_a_thread_for_each_colour_leaves_warps_empty():
    def answer(s, X, gain, Y):
        bind(s[Y], s[Y].fuse(*Y.op.axis[:2]), Y.op.axis[2])

    fails(exercises.white_balance, answer, "transactions")


def test_a_block_must_fit_a_device():
    def answer(s, X, gain, Y):
        bind(s[Y], *s[Y].split(s[Y].fuse(*Y.op.axis), 2048))

    fails(exercises.white_balance, answer, "needs 2,048 threads in a block")


@pytest.mark.parametrize(("call", "because"), [("storage_align", "bank conflicts"), ("bind", "transactions")])
def test_tiles_must_be_padded_and_fetched_together(monkeypatch, call, because):
    """The solution, less one kind of call on its shared tiles."""
    real = getattr(te.Stage, call)
    monkeypatch.setattr(te.Stage, call, lambda stage, *args: None if stage.scope == "shared" else real(stage, *args))
    fails(exercises.dense, solutions("08_gpu_threads")["dense"], because)


def test_threads_with_a_run_each_are_not_coalesced():
    def answer(s, A, S):
        bind(s[S], S.op.axis[0], s[S].split(S.op.reduce_axis[0], nparts=32)[0])

    fails(exercises.row_sums, answer, "transactions")


def test_blocks_cannot_share_a_sum():
    fails(exercises.row_sums, lambda s, A, S: bind(s[S], *s[S].split(S.op.reduce_axis[0], 32)), "reduction")
