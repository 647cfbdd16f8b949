"""Solutions to lesson 20."""


def sharpen(s, A, across, down, sharp):
    # Adding up a row three times over is cheaper than storing it and loading it back.
    s[across].compute_inline()
    s[down].compute_inline()
    # Four rows side by side share most of their loads, and their sums across.
    y_outer, _, y_inner, x_inner = s[sharp].tile(*sharp.op.axis, 4, 8)
    s[sharp].parallel(y_outer)
    s[sharp].unroll(y_inner)
    s[sharp].vectorize(x_inner)


def rows_against_rows(s, Q, K, S):
    sums = s.cache_write(S, "local")
    i_outer, j_outer, i_inner, j_inner = s[S].tile(*S.op.axis, 6, 16)
    s[S].reorder(j_outer, i_outer)
    s[S].parallel(j_outer)
    s[S].unroll(i_inner)
    s[S].vectorize(j_inner)
    s[sums].compute_at(s[S], i_outer)
    (i, j), (k,) = sums.op.axis, sums.op.reduce_axis
    s[sums].reorder(k, i, j)
    s[sums].unroll(i)
    s[sums].vectorize(j)

    # A written cache is laid out as its stage's loops are, so this one holds K transposed.
    copy = s.cache_read(K, "local", [sums])
    s[copy].reorder(*copy.op.axis[::-1])
    panel = s.cache_write(copy, "local")
    s[copy].compute_inline()
    s[panel].compute_at(s[S], j_outer)
