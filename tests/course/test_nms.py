import numpy as np
import pytest

from tekit import te
from tekit.course.boxes import DROPPED, KEPT, detected_faces, explore_boxes, guesses
from tekit.course.exercises import nms as exercises
from tests.course.lessons import fails, solutions

corners, iou, launch, many_blocks = map(solutions("12_nms").get, ["corners", "iou", "launch", "many_blocks"])


def serial(asks_if_kept=True, skips=True, reads_once=True, drops=lambda overlap: overlap >= 0.5, spare=0):
    def answer(ib, boxes, state, n):
        with ib.for_range(0, n, "j") as j:
            state[j] = KEPT
        with ib.for_range(0, n - spare, "i") as i, ib.if_scope(state[i] >= (KEPT if asks_if_kept else DROPPED)):
            best = corners(ib, boxes, i)
            with (
                ib.for_range(i + 1, n, "j") as j,
                ib.if_scope(state[j] >= (KEPT if skips else DROPPED)),
                ib.if_scope(drops(iou(best if reads_once else corners(ib, boxes, i), corners(ib, boxes, j)))),
            ):
                state[j] = DROPPED

    return answer


def test_the_waiting_state_is_not_needed():
    exercises.fewer_tests.require(serial())


@pytest.mark.parametrize(
    ("slip", "because"),
    [
        ({"asks_if_kept": False}, "wrong results"),
        ({"drops": lambda overlap: overlap > 0.5}, "wrong results"),
        ({"spare": 2}, "wrong results"),
        ({"skips": False}, "loads of boxes"),
        ({"reads_once": False}, "loads of boxes"),
    ],
)
def test_slips_on_the_cpu(slip, because):
    fails(exercises.fewer_tests, serial(**slip), because)


def test_one_large_block_is_no_way_out():
    fails(exercises.many_blocks, lambda ib, boxes, state, n: many_blocks(ib, boxes, state, n, n), "threads in a block")


def test_nor_is_leaving_the_gpu():
    fails(exercises.many_blocks, serial(), "each box has a thread")


def test_a_second_kernel_alone_leaves_the_race():
    def answer(ib, boxes, state, n):
        with ib.new_scope(), ib.if_scope((j := launch(ib, n)) < n):
            state[j] = KEPT
        j = launch(ib, n)
        with (
            ib.for_range(0, n, "i") as i,
            ib.if_scope(te.all(i < j, j < n, state[i] == KEPT)),
            ib.if_scope(iou(corners(ib, boxes, i), corners(ib, boxes, j)) >= 0.5),
        ):
            state[j] = DROPPED

    fails(exercises.many_blocks, answer, "a race")


def test_the_picture_follows_the_threshold():
    def template(threshold=0.5):
        attempt = exercises.fewer_tests.attempt(serial(drops=lambda overlap: overlap >= threshold), 24)
        return attempt.schedule, attempt.args

    explorer = explore_boxes(template, guesses(24)[0], threshold=(0.05, 1, 0.05))
    assert "4 kept, 0 waiting, 20 dropped" in explorer.html
    explorer.set(threshold=1)
    assert "24 kept, 0 waiting, 0 dropped" in explorer.html


def test_the_detector_is_sure_only_of_the_face():
    boxes, scores = detected_faces()
    assert boxes.shape == (24, 4)
    assert np.all(np.diff(scores) <= 0)
    nose = [0.52, 0.42]
    assert np.all((boxes[scores > 0.5, :2] < nose) & (boxes[scores > 0.5, 2:] > nose))
