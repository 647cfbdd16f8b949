"""Templates and costs that the tuner's tests share."""

from tekit import te, tune


@tune.template("tests.matmul")
def matmul(n, m=None):
    A, B, k = te.placeholder((n, n), name="A"), te.placeholder((n, m or n), name="B"), te.reduce_axis((0, n), "k")
    C = te.compute((n, m or n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s, cfg = te.create_schedule(C.op), tune.get_config()
    for name, axis in zip("ijk", [*C.op.axis, k], strict=True):
        cfg.define_split(name, axis, num_outputs=2)
    (io, ii), (jo, ji), (ko, ki) = (
        cfg[name].apply(s, C, axis) for name, axis in zip("ijk", [*C.op.axis, k], strict=True)
    )
    cfg.define_reorder("order", [ii, ji, ki], "all")
    s[C].reorder(io, jo, ko, ii, ji, ki)
    cfg["order"].apply(s, C, [ii, ji, ki])
    return s, [A, B, C]


@tune.template("tests.double")
def double(n):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * 2, name="B")
    s, cfg = te.create_schedule(B.op), tune.get_config()
    cfg.define_knob("tile", [1, 2, 3, 4, 6, 8])
    s[B].split(B.op.axis[0], cfg["tile"].val)
    return s, [A, B]


def distance_from_four(schedule, args):
    """A repeatable cost for `double`."""
    return 1 + abs(schedule.steps[0].call.arguments["factor"] - 4)
