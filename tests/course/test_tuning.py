import pytest

from tekit.course.exercises import tuning as exercises
from tests.course.lessons import fails


@pytest.mark.parametrize(
    ("rows", "columns", "because"),
    [
        ([1, 2, 4, 8], [1, 2, 4, 8], "has 16 settings"),
        ([8], [8], "cache misses"),
        ([4, 8], [1, 2], "height = 24, width = 128"),
    ],
)
def test_spaces_too_large_or_too_narrow(rows, columns, because):
    def answer(cfg, s, A, B):
        cfg.define_knob("rows", rows)
        cfg.define_knob("columns", columns)
        s[B].tile(*B.op.axis, cfg["rows"].val, cfg["columns"].val)

    fails(exercises.small_space, answer, because)


@pytest.mark.parametrize(
    ("answer", "because"),
    [
        (lambda cost, sides: min([(a, b, c) for a in sides for b in sides for c in sides], key=cost), "more than 24"),
        (lambda cost, sides: min([(side,) * 3 for side in sides], key=cost), "cache misses"),
        (lambda cost, sides: cost((8, 8, 8)), "is not a setting"),
        (lambda cost, sides: (5, 8, 1), "is not a setting"),
    ],
)
def test_searches_that_fall_short(answer, because):
    fails(exercises.own_search, answer, because)
