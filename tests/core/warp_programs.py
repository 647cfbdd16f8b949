"""Programs that use tensor cores, shuffles and atomics, for every back end's tests."""

from tekit import te, tir


def tensor_core_matmul(m, n, depth, shape=(16, 16, 16), transposed_b=False, dtype="float32", tiles=(2, 2), shared=True):
    """Each of a block's two warps makes `tiles` fragments of the result."""
    A = te.placeholder((m, depth), "float16", "A")
    B = te.placeholder((n, depth) if transposed_b else (depth, n), "float16", "B")
    k = te.reduce_axis((0, depth), "k")

    def element(i, j):
        return te.sum(A[i, k].astype(dtype) * (B[j, k] if transposed_b else B[k, j]).astype(dtype), k)

    C = te.compute((m, n), element, "C")
    s = te.create_schedule(C.op)
    staged = [s.cache_read(each, "shared", [C]) for each in (A, B)] if shared else []
    left, right = staged or (A, B)
    AF, BF = s.cache_read(left, "wmma.matrix_a", [C]), s.cache_read(right, "wmma.matrix_b", [C])
    CF = s.cache_write(C, "wmma.accumulator")
    rows, columns, steps = shape

    i, j, ii, jj = s[C].tile(*C.op.axis, rows, columns)
    i, j, i_tile, j_tile = s[C].tile(i, j, *tiles)
    i, warp = s[C].split(i, 2)
    s[C].reorder(i, j, warp, i_tile, j_tile)
    for axis, tag in (i, "blockIdx.y"), (j, "blockIdx.x"), (warp, "threadIdx.y"):
        s[C].bind(axis, te.thread_axis(tag))
    s[C].tensorize(ii, tir.wmma.store(shape, dtype))

    s[CF].compute_at(s[C], warp)
    i, j, ii, jj = s[CF].tile(*s[CF].op.axis, rows, columns)
    ko, ki = s[CF].split(k, steps)
    s[CF].reorder(ko, i, j, ii, jj, ki)
    s[CF].tensorize(ii, tir.wmma.mma(shape, dtype, transposed_b=transposed_b))
    b_sides = (columns, steps) if transposed_b else (steps, columns)
    loads = (AF, (rows, steps), tir.wmma.load_a(shape)), (BF, b_sides, tir.wmma.load_b(shape, transposed_b))
    for fragment, sides, intrinsic in loads:
        s[fragment].compute_at(s[CF], ko)
        s[fragment].tensorize(s[fragment].tile(*fragment.op.axis, *sides)[2], intrinsic)
    for tile in staged:
        s[tile].compute_at(s[CF], ko)
        rest, x = s[tile].split(s[tile].fuse(*tile.op.axis), 32)
        s[tile].bind(x, te.thread_axis("threadIdx.x"))
        s[tile].bind(s[tile].split(rest, 2)[1], te.thread_axis("threadIdx.y"))
    return s, [A, B, C]


def kernel(shape, inputs, blocks, threads, write, dtype=None):
    """An extern of one kernel: `write(ib, block, thread, *inputs, output)`."""

    def body(ins, outs):
        ib, block, thread = tir.ir_builder.create(), te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
        ib.scope_attr(block, "thread_extent", blocks)
        ib.scope_attr(thread, "thread_extent", threads)
        write(ib, block.var, thread.var, *map(ib.buffer_ptr, [*ins, *outs]))
        return ib.get()

    result = te.extern(shape, inputs, body, "Y", dtype)
    return te.create_schedule(result.op), [*inputs, result]


def row_sums(rows, warps=3):
    """A block sums each row: every warp by shuffles, and then the first warp alone sums the warps' sums."""
    X = te.placeholder((rows, warps * 32), name="X")

    def warp_sum(ib, value):
        for distance in 16, 8, 4, 2, 1:
            value = ib.let("sum", value + ib.shuffle_down(value, distance))
        return value

    def write(ib, block, thread, x, y):
        parts = ib.allocate("float32", warps, "parts", "shared")
        part = warp_sum(ib, x[block, thread])
        with ib.if_scope(thread % 32 == 0):
            parts[thread // 32] = part
        ib.barrier()
        with ib.if_scope(thread < 32):
            total = warp_sum(ib, ib.let("part", te.if_then_else(thread < warps, parts[thread], 0.0)))
            with ib.if_scope(thread == 0):
                y[block] = total

    return kernel((rows,), [X], rows, warps * 32, write)


def histograms(rows, length=64, bins=7):
    """A block counts each row's values, which are below `bins`, in shared memory."""
    X = te.placeholder((rows, length), "int32", "X")

    def write(ib, block, thread, x, y):
        counts = ib.allocate("int32", bins, "counts", "shared")
        with ib.if_scope(thread < bins):
            counts[thread] = 0
        ib.barrier()
        ib.atomic_add(counts[x[block, thread]], 1)
        ib.barrier()
        with ib.if_scope(thread < bins):
            y[block, thread] = counts[thread]

    return kernel((rows, bins), [X], rows, length, write)
