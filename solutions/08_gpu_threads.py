"""Solutions to lesson 8."""

from tekit import te


def white_balance(s, X, gain, Y):
    block, thread = s[Y].split(s[Y].fuse(*Y.op.axis), factor=128)
    s[Y].bind(block, te.thread_axis("blockIdx.x"))
    s[Y].bind(thread, te.thread_axis("threadIdx.x"))


def dense(s, A, B, C):
    sums = s.cache_write(C, "local")
    i_block, j_block, i, j = s[C].tile(*s[C].op.axis, 8, 32)
    s[C].bind(i_block, te.thread_axis("blockIdx.y"))
    s[C].bind(j_block, te.thread_axis("blockIdx.x"))
    s[C].bind(i, te.thread_axis("threadIdx.y"))
    s[C].bind(j, te.thread_axis("threadIdx.x"))
    s[sums].compute_at(s[C], j)
    k_outer, _ = s[sums].split(s[sums].op.reduce_axis[0], factor=32)
    for operand in A, B:
        tile = s.cache_read(operand, "shared", [sums])
        s[tile].compute_at(s[sums], k_outer)
        row, column = tile.op.axis
        s[tile].bind(s[tile].split(row, factor=8)[1], te.thread_axis("threadIdx.y"))
        s[tile].bind(column, te.thread_axis("threadIdx.x"))
        if operand is B:  # a warp reads one element of A's tile, but a column of this one
            s[tile].storage_align(row, 2, 1)


def row_sums(s, A, S):
    _, thread = s[S].split(S.op.reduce_axis[0], factor=32)
    s[S].bind(S.op.axis[0], te.thread_axis("blockIdx.x"))
    s[S].bind(thread, te.thread_axis("threadIdx.x"))
