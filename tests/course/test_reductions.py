from tekit.course.exercises import reductions as exercises
from tests.course.lessons import fails


def test_reordering_alone_is_slow():
    fails(exercises.along_rows, lambda s, A, M: s[M].reorder(*M.op.reduce_axis, *M.op.axis), "steps")


def test_narrow_vectors_down_the_columns_miss():
    fails(exercises.along_rows, lambda s, A, M: s[M].vectorize(s[M].split(M.op.axis[0], 8)[1]), "cache misses")


def test_a_reduction_axis_cannot_be_vectorized():
    fails(exercises.fast_dot, lambda s, X, Y, D: s[D].vectorize(s[D].split(D.op.reduce_axis[0], 16)[1]), "rfactor")


def test_partial_sums_must_be_vectorized():
    fails(exercises.fast_dot, lambda s, X, Y, D: s.rfactor(D, s[D].split(D.op.reduce_axis[0], 16)[1]), "steps")
