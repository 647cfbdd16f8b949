"""Solutions to lesson 18."""

from tekit import te
from tekit.course.exercises import integers as exercises


def move_the_zero(X, W):
    (rows, depth), columns = X.shape, W.shape[1]
    k = te.reduce_axis((0, depth), "k")
    sums = te.compute((columns,), lambda j: te.sum(W[k, j].astype("int32"), k), "sums")

    def product(i, j):
        return te.sum(X[i, k].astype("int32") * W[k, j].astype("int32"), k, init=-64 * sums[j])

    return te.compute((rows, columns), product, "C")


def use_pairs(s, X, W, C):
    for operand in X, W:
        s.cache_read(operand, "global", [C], dtype="int16")
    _, _, lane, _ = s[C].tile(C.op.axis[1], C.op.reduce_axis[0], 4, 2)
    s[C].tensorize(lane, exercises.pairs)


def take_light():
    p, q = te.placeholder((16,), "uint8", "p"), te.placeholder((16,), "uint8", "q")
    declared = te.compute((16,), lambda lane: te.max(p[lane], q[lane]) - q[lane], "r")
    return te.decl_instruction(declared, "llvm.usub.sat.v16i8")
