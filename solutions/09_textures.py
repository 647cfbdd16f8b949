"""Solutions to lesson 9."""

from tekit import te


def fill(s, T):
    *axes, lane = s[T].op.axis
    block, thread = s[T].split(s[T].fuse(*axes), factor=64)
    s[T].bind(block, te.thread_axis("blockIdx.x"))
    s[T].bind(thread, te.thread_axis("threadIdx.x"))
    s[T].vectorize(lane)


def in_patches(s, Y, rows, columns, each=1):
    """A block takes rows x columns texels, and a thread `each` rows of them. Returns the stage that sums."""
    sums = s.cache_write(Y, "local")
    y, x, lane = s[Y].op.axis
    y_block, x_block, y, x = s[Y].tile(y, x, rows, columns)
    y, row = s[Y].split(y, factor=each)
    s[Y].reorder(y, x, row, lane)
    s[Y].bind(s[Y].fuse(y_block, x_block), te.thread_axis("blockIdx.x"))
    s[Y].bind(y, te.thread_axis("threadIdx.y"))
    s[Y].bind(x, te.thread_axis("threadIdx.x"))
    s[sums].compute_at(s[Y], x)
    s[sums].reorder(*s[sums].op.reduce_axis, *s[sums].op.axis)
    s[sums].vectorize(s[sums].op.axis[-1])
    return sums


def fold_to_fit(s, X, Y):
    fill(s, s.cache_read(X, "global.texture-nhwc", [Y]))  # 32 x 128; the others are 512 x 8 and 2 x 2,048
    fill(s, Y)


def blur(s, X, Y):
    fill(s, s.cache_read(X, "global.texture", [Y]))
    in_patches(s, Y, rows=8, columns=8)


def reuse(s, A, B, C):
    left, right = (s.cache_read(operand, "global.texture", [C]) for operand in (A, B))
    fill(s, left)
    fill(s, right)
    sums = in_patches(s, C, rows=16, columns=8, each=4)
    texel = s.cache_read(right, "local", [sums])
    s[texel].compute_at(s[sums], s[sums].op.reduce_axis[1])
    s[texel].vectorize(texel.op.axis[-1])
