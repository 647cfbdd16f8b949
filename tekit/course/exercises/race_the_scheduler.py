"""Lesson 20: come close to the automatic scheduler, by the cost model of one processor that everyone shares."""

from tekit import auto, course, te
from tekit.auto.cpu.sketch import CpuScheduler
from tekit.course.attempts import Answer, Argument, Scheduled, results_among
from tekit.course.hints import HintStep, called, unless

PROCESSOR = auto.Processor(vector_bytes=32, registers=16, threads=2)


def _own_calls(answer: Answer, *tensors: Argument) -> Scheduled:
    def on_the_given(s: te.Schedule, *tensors: Argument) -> None:
        if isinstance(made := answer(s, *tensors), te.Schedule) and made is not s:
            raise course.AnswerError("your function returned another schedule.", "Make your own calls on `s`.")

    return course.schedule(on_the_given, *tensors)


def _estimate(attempt: course.Attempt) -> auto.Estimate:
    return auto.estimate(attempt.program, processor=PROCESSOR)


def behind(attempt: course.Attempt) -> float:
    """An attempt's estimated time, as a multiple of the scheduler's."""
    rival = auto.schedule(results_among(attempt.args), scheduler=CpuScheduler(PROCESSOR))
    return _estimate(attempt).seconds / auto.estimate(rival, attempt.args, processor=PROCESSOR).seconds


def _limit(attempt: course.Attempt) -> str:
    """It names the limit, as advice does, but leaves the calls to the student."""
    worst = _estimate(attempt).costs[0]
    return f"The largest cost that is left is {worst.limit}: {worst.reason}."


_THREADS = unless(called("parallel"), "The scheduler uses both cores.")


def sharpening(height: int, width: int) -> list[te.Tensor]:
    A = te.placeholder((height + 2, width + 2), name="A")
    across = te.compute((height + 2, width), lambda y, x: A[y, x] + A[y, x + 1] + A[y, x + 2], name="across")
    down = te.compute((height, width), lambda y, x: across[y, x] + across[y + 1, x] + across[y + 2, x], name="down")
    return [A, across, down, te.compute((height, width), lambda y, x: 10 * A[y + 1, x + 1] - down[y, x], name="sharp")]


def scores(queries: int, keys: int, width: int) -> list[te.Tensor]:
    Q, K = te.placeholder((queries, width), name="Q"), te.placeholder((keys, width), name="K")
    k = te.reduce_axis((0, width), "k")
    return [Q, K, te.compute((queries, keys), lambda i, j: te.sum(Q[i, k] * K[j, k], axis=k), name="S")]


def _within(limit: float, *hints: HintStep) -> course.Goal:
    return course.at_most("estimated time, over the scheduler's", limit, behind, hint=[*hints, _limit])


sharpen = course.Exercise(
    "Three stages",
    sharpening,
    shapes=[(510, 766), (13, 37)],
    hidden=[(67, 9)],
    writes=_own_calls,
    goals=[
        _within(
            1.5,
            unless(called("compute_inline"), "Which stage is read just once for each element? It needs no memory."),
            _THREADS,
            unless(called("unroll"), "Neighbouring rows load the same inputs. Unroll a few inside the loop over `x`."),
        )
    ],
)

rows_against_rows = course.Exercise(
    "Rows against rows",
    scores,
    shapes=[(240, 256, 128), (7, 19, 5)],
    hidden=[(13, 9, 11)],
    writes=_own_calls,
    goals=[
        _within(
            1.5,
            unless(called("cache_write", "S"), "Begin as for any matrix product, with a tile of sums in registers."),
            _THREADS,
            unless(
                called("cache_read", "K"), "The lanes run down a column of `K`. Copy it, so that they run along a row."
            ),
        )
    ],
)
