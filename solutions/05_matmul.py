"""Solutions to lesson 5."""


def register_tile(s, C, rows, columns):
    sums = s.cache_write(C, "local")
    i_outer, j_outer, _, j_inner = s[C].tile(*C.op.axis, rows, columns)
    s[C].reorder(j_outer, i_outer)
    s[C].vectorize(j_inner)
    s[sums].compute_at(s[C], i_outer)
    (i, j), (k,) = sums.op.axis, sums.op.reduce_axis
    s[sums].reorder(k, i, j)
    s[sums].unroll(i)
    s[sums].vectorize(j)
    return sums, j_outer


def small_registers(s, A, B, C):
    # (4 + 8) / (4 * 8) = 0.375. A flatter tile of as many sums, 2 x 16, fetches 0.56.
    register_tile(s, C, 4, 8)


def pack(s, A, B, C):
    sums, j_outer = register_tile(s, C, 4, 16)
    panel = s.cache_read(B, "local", [sums])
    s[panel].compute_at(s[C], j_outer)
