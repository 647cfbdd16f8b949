"""Solutions to lesson 19."""

from tekit import te, tir
from tekit.course.ladder import bind, cut


def register_tile(s, A, B, C):
    tiles = [s.cache_read(operand, "shared", [C]) for operand in (A, B)]
    registers = [s.cache_read(tile, "local", [C]) for tile in tiles]
    sums = s.cache_write(C, "local")
    i_block, i_thread, i = cut(s[C], C.op.axis[0], [8, 4])
    j_block, j_thread, j = cut(s[C], C.op.axis[1], [8, 4])
    s[C].reorder(i_block, j_block, i_thread, j_thread, i, j)
    bind(s[C], "blockIdx", [j_block, i_block])
    bind(s[C], "threadIdx", [j_thread, i_thread])

    s[sums].compute_at(s[C], j_thread)
    k_outer, k = s[sums].split(s[sums].op.reduce_axis[0], factor=16)
    s[sums].reorder(k_outer, k, *s[sums].op.axis)
    for tile in tiles:
        s[tile].compute_at(s[sums], k_outer)
        _, y, x = cut(s[tile], s[tile].fuse(*tile.op.axis), [8, 8])
        bind(s[tile], "threadIdx", [x, y])
    for own in registers:
        s[own].compute_at(s[sums], k)


def row_maximum(ib, row, column, X, Y):
    own = top = ib.let("own", X[row, column])
    for mask in 16, 8, 4, 2, 1:
        top = ib.let("top", te.max(top, ib.shuffle_xor(top, mask)))
    Y[row, column] = own - top


def histogram(ib, row, column, X, Y):
    counts = ib.allocate("int32", 16, "counts", "shared")
    with ib.if_scope(column < 16):
        counts[column] = 0
    ib.barrier()
    ib.atomic_add(counts[X[row, column] % 16], 1)
    ib.barrier()
    with ib.if_scope(column < 16):
        ib.atomic_add(Y[column], counts[column])


def on_tensor_cores(s, A, B, C):
    """A block of 4 warps makes 64 x 64 results, so each warp makes 2 x 2 fragments. Returns the shared tiles."""
    tiles = [s.cache_read(operand, "shared", [C]) for operand in (A, B)]
    fragments = [s.cache_read(tile, f"wmma.matrix_{side}", [C]) for tile, side in zip(tiles, "ab", strict=True)]
    sums = s.cache_write(C, "wmma.accumulator")

    i_block, i_warp, i_fragment, i = cut(s[C], C.op.axis[0], [2, 2, 16])
    j_block, j_warp, j_fragment, j = cut(s[C], C.op.axis[1], [2, 2, 16])
    s[C].reorder(i_block, j_block, i_warp, j_warp, i_fragment, j_fragment, i, j)
    bind(s[C], "blockIdx", [j_block, i_block])
    s[C].bind(i_warp, te.thread_axis("threadIdx.z"))
    s[C].bind(j_warp, te.thread_axis("threadIdx.y"))  # threadIdx.x is the warp's own 32 threads
    s[C].tensorize(i, tir.wmma.store())

    s[sums].compute_at(s[C], j_warp)
    i_fragment, j_fragment, i, j = s[sums].tile(*s[sums].op.axis, 16, 16)
    k_tile, k_fragment, k = cut(s[sums], s[sums].op.reduce_axis[0], [2, 16])
    s[sums].reorder(k_tile, k_fragment, i_fragment, j_fragment, i, j, k)
    s[sums].tensorize(i, tir.wmma.mma())

    for tile, fragment, load in zip(tiles, fragments, (tir.wmma.load_a(), tir.wmma.load_b()), strict=True):
        s[fragment].compute_at(s[sums], k_fragment)
        s[fragment].tensorize(s[fragment].tile(*fragment.op.axis, 16, 16)[2], load)
        s[tile].compute_at(s[sums], k_tile)
        _, z, y, x, lane = cut(s[tile], s[tile].fuse(*tile.op.axis), [2, 2, 32, 8])
        bind(s[tile], "threadIdx", [x, y, z])
        s[tile].vectorize(lane)
    return tiles


def padded_tiles(s, A, B, C):
    for tile in on_tensor_cores(s, A, B, C):
        s[tile].storage_align(tile.op.axis[0], 16, 8)
