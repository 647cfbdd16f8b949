"""Solutions to lesson 4."""


def along_rows(s, A, M):
    (j,), (k,) = M.op.axis, M.op.reduce_axis
    j_outer, lanes = s[M].split(j, factor=16)
    s[M].reorder(k, j_outer, lanes)
    s[M].vectorize(lanes)


def fast_dot(s, X, Y, D):
    _, lanes = s[D].split(D.op.reduce_axis[0], factor=16)
    parts = s.rfactor(D, lanes)
    s[parts].vectorize(parts.op.axis[0])
