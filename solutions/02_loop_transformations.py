"""Solutions to lesson 2."""


def cache_friendly(s, A, T):
    # A tile of 16 x 16 uses up 16 lines of A and 16 of T, and all 32 fit in the cache.
    s[T].tile(*T.op.axis, 16, 16)


def full_vectors(s, image, bright):
    y, x, c = bright.op.axis
    _, lanes = s[bright].split(s[bright].fuse(x, c), factor=8)
    s[bright].vectorize(lanes)
    s[bright].parallel(y)
