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


def gpu_matmul(n):
    """Each block computes a tile from slabs in shared memory, and each thread a tile of that in registers."""
    A, B, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s, cfg = te.create_schedule(C.op), tune.get_config()
    sums = s.cache_write(C, "local")
    parts, threads = [], []
    for side, axis in zip("yx", C.op.axis, strict=True):
        cfg.define_split(side, axis, num_outputs=3, max_factor=16)
        parts.append(cfg[side].apply(s, C, axis))
        threads.append((te.thread_axis(f"threadIdx.{side}"), cfg[side].size[1]))
        s[C].bind(parts[-1][0], te.thread_axis(f"blockIdx.{side}"))
        s[C].bind(parts[-1][1], threads[-1][0])
    s[C].reorder(*[loop for pair in zip(*parts, strict=True) for loop in pair])
    s[sums].compute_at(s[C], parts[1][1])
    cfg.define_split("k", k, num_outputs=2, max_factor=16)
    slab, step = cfg["k"].apply(s, sums, s[sums].op.reduce_axis[0])
    s[sums].reorder(slab, step, *s[sums].op.axis)
    for tensor in A, B:
        cfg.define_knob(f"share {tensor.name}", [False, True])
        if cfg[f"share {tensor.name}"].val:
            copy = s[s.cache_read(tensor, "shared", [sums])]
            copy.compute_at(s[sums], slab)
            rest = copy.fuse(*copy.op.axis)
            for thread, count in threads[::-1]:
                rest, lane = copy.split(rest, count)
                copy.bind(lane, thread)
    return s, [A, B, C]
