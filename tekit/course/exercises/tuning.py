"""Lesson 13: a small space that holds the best settings, and a search that needs few trials."""

import functools
from collections.abc import Sequence

from tekit import course, te, tune
from tekit.backends.sim import Model, trace
from tekit.course.attempts import Answer, Scheduled
from tekit.course.exercises.matmul import product

_MOST_SETTINGS, _MOST_TRIALS = 8, 24
_SIDES = (1, 2, 3, 4, 6, 8, 12, 24)
_TWO_WAYS, _FOUR_WAYS = Model(cache_bytes=1024, line_bytes=32, ways=2), Model(cache_bytes=512, line_bytes=16, ways=4)


def transpose(height: int, width: int) -> list[te.Tensor]:
    A = te.placeholder((width, height), name="A")
    return [A, te.compute((height, width), lambda i, j: A[j, i], name="B")]


def _best_of_space(answer: Answer, *tensors: te.Tensor) -> Scheduled:
    """The student writes `answer(cfg, s, *tensors)`, and every setting of its knobs is tried."""

    def template() -> Scheduled:
        return course.schedule(functools.partial(answer, tune.get_config()), *tensors)

    task = tune.task.create(template)
    space = task.config_space
    if space.range_length > _MOST_SETTINGS:
        raise course.AnswerError(f"the space has {space.range_length:,} settings, and may have {_MOST_SETTINGS}.")
    made = [task.instantiate(space.get(n)) for n in range(space.range_length) if space.is_index_valid(n)]
    return min(made, key=lambda each: trace(*each, model=_TWO_WAYS).cache_misses)


def _fewest_misses(height: int, width: int) -> int:
    """Over all tiles whose sides are powers of two, up to 32."""
    return min(_transpose_misses(height, width, 2**rows, 2**columns) for rows in range(6) for columns in range(6))


@functools.cache
def _transpose_misses(height: int, width: int, rows: int, columns: int) -> int:
    A, B = transpose(height, width)
    s = te.create_schedule(B)
    s[B].tile(B.op.axis[0], B.op.axis[1], rows, columns)
    return trace(s, [A, B], model=_TWO_WAYS).cache_misses


def _blocked(tensors: Sequence[te.Tensor], setting: tuple[int, ...]) -> tuple[te.Schedule, list[te.Tensor]]:
    C = tensors[-1]
    s = te.create_schedule(C)
    i, j, k = (s[C].split(axis, side) for axis, side in zip([*C.op.axis, *C.op.reduce_axis], setting, strict=True))
    s[C].reorder(i[0], j[0], k[0], i[1], k[1], j[1])
    return s, list(tensors)


def _found_by(answer: Answer, *tensors: te.Tensor) -> Scheduled:
    """The student writes `answer(cost, sides)`, which returns a setting after a few calls of `cost`."""
    costs: dict[tuple[int, ...], int] = {}

    def checked(setting: object) -> tuple[int, ...]:
        if not isinstance(setting, tuple | list) or len(setting) != 3 or any(side not in _SIDES for side in setting):
            raise course.AnswerError(f"{setting!r:.60} is not a setting.", "Give three numbers, each one of `sides`.")
        return tuple(setting)

    def cost(setting: object) -> int:
        if (key := checked(setting)) not in costs:
            if len(costs) == _MOST_TRIALS:
                raise course.AnswerError(f"it tries more than {_MOST_TRIALS} settings.")
            costs[key] = trace(*_blocked(tensors, key), model=_FOUR_WAYS).cache_misses
        return costs[key]

    return _blocked(tensors, checked(answer(cost, list(_SIDES))))


small_space = course.Exercise(
    "A small space",
    transpose,
    shapes=[(64, 64), (128, 24), (24, 128)],
    hidden=[(40, 56)],
    writes=_best_of_space,
    model=_TWO_WAYS,
    hint="The space is the product of the knobs' choices. One knob may offer pairs, such as [(2, 2), (4, 8)].",
    goals=[
        course.at_most(
            "cache misses",
            _fewest_misses,
            hint="No one tile suits all three shapes. A line holds 8 values, and the best tiles are not all square.",
        )
    ],
)

own_search = course.Exercise(
    "A search of your own",
    product,
    shapes=[(20, 28, 24)],
    writes=_found_by,
    model=_FOUR_WAYS,
    hint="Asking again about a setting is free. Trying all 8 sides of one knob, for each of 3 knobs, just fits.",
    goals=[
        course.at_most(
            "cache misses",
            1250,
            hint="Let each trial learn from the last: hold two knobs at their best so far, and move the third.",
        )
    ],
)
