"""Chains of stencils and of scans, under schedules that slide, fold, attach scans, and attach inside fused loops."""

import contextlib

import numpy as np

import tekit
from tekit import te
from tests.fuzz import schedules
from tests.fuzz.pipelines import Draw, Pipeline, fixed, plus
from tests.fuzz.schedules import computed, pick


def resampled(d, name, sources, side):
    """One stage of a chain, along one side. `sources` are (tensor, array); it reads the last, and perhaps another."""
    (P, p), (Q, q) = sources[-1], pick(d.rng, sources)
    n, kinds = p.shape[side], ["up", "clamp", "flip", "both"]
    kind = pick(d.rng, kinds + ["taps", "taps", "down", "sum"] * 2 * (n > 3))
    length = {"taps": n - 2, "sum": n - 2, "down": (n - 1) // 2, "up": min(2 * n, 23)}.get(kind, n)
    shape = (length, p.shape[1]) if side == 0 else (p.shape[0], length)
    k = te.reduce_axis((0, 3), "k")

    def formula(read, least, most, y, x, total):
        at = (y, x)[side]

        def tap(position):
            return read(0, *((position, x) if side == 0 else (y, position)))

        return {
            "taps": lambda: tap(at) - tap(at + 1) + tap(at + 2),
            "sum": lambda: total(lambda step: tap(at + step)),
            "down": lambda: tap(2 * at) + tap(2 * at + 1) - tap(2 * at + 2),
            "up": lambda: tap(at // 2) - tap(least((at + 1) // 2, n - 1)),
            "clamp": lambda: tap(most(at - 2, 0)) - tap(least(at + 1, n - 1)),
            "flip": lambda: tap(n - 1 - at) + tap(most(n - 2 - at, 0)),
            "both": lambda: tap(at) - read(1, least(y, q.shape[0] - 1), least(x, q.shape[1] - 1)),
        }[kind]()

    def element(y, x):
        return formula(lambda which, *at: (P, Q)[which][at], te.min, te.max, y, x, lambda f: te.sum(f(k), k))

    right = formula(
        lambda which, *at: (p, q)[which][at], np.minimum, np.maximum, *np.indices(shape), lambda f: f(0) + f(1) + f(2)
    )
    return te.compute(shape, element, name), right


def stencil_chain(d):
    sources = [d.tensor("A", fixed(d.small(4, 15)), fixed(d.small(4, pick(d.rng, [15, 15, 70]))))]
    for name in "PQRST"[: d.small(2, 5)]:
        sources.append(resampled(d, name, sources, int(d.rng.random() < 0.35)))
    return dict(sources[-1:])


def recurrence(d):
    """Two states of different shapes. One looks back a row or two, and may read its neighbours."""
    steps, h, w, back, shift = d.size(6), d.size(9), d.size(6), d.small(1, 2), pick(d.rng, [0, 0, 1])
    rows = plus(steps, back)
    X, x = d.tensor("X", rows, h, w)
    P = te.compute(X.shape, lambda t, i, j: X[t, i, j] + d.const(1), "P")
    top, total = te.placeholder((rows[0], h[0]), d.dtype, "top"), te.placeholder(X.shape, d.dtype, "total")
    k, r = te.reduce_axis((0, w[0]), "k"), te.reduce_axis((0, 2), "r")
    new_top = te.compute(top.shape, lambda t, i: te.max(P[t, i, k], k, init=top[t - 1, i]), "new_top")
    E = te.compute(X.shape, lambda t, i, j: P[t, i, j] - new_top[t, i] + total[t - 1, i, j], "E")

    def added(t, i, j):
        return te.sum(E[t, i, j], r, init=total[t - back, i, te.max(j - 1, 0) if shift else j])

    starts = [
        te.compute((back, h[0]), lambda t, i: X[t, i, 0], "first_top"),
        te.compute((back, h[0], w[0]), lambda t, i, j: P[t, i, j], "first_total"),
    ]
    tops, totals = te.scan(starts, [new_top, te.compute(X.shape, added, "new_total")], [top, total], name="S")
    a, b, one = x[..., 0].copy(), x + x.dtype.type(1), x.dtype.type(1)
    for t in range(back, rows[1]):
        a[t] = np.maximum((x[t] + one).max(1), a[t - 1])
        e = x[t] + one - a[t, :, None] + b[t - 1]
        b[t] = b[t - back][:, np.maximum(np.arange(w[1]) - shift, 0)] + e + e
    row = pick(
        d.rng,
        [
            lambda i, n, least: n - 1 + 0 * i,
            lambda i, n, least: least(i // 2 + 1, n - 1),
            lambda i, n, least: 1 + 0 * i,
        ],
    )
    before = d.small(0, 1)

    def read(i, j):
        t = row(i, rows[0], te.min)
        return totals[t, i, j] - tops[t - before, i]

    t, i = row(np.arange(h[1]), rows[1], np.minimum), np.arange(h[1])
    return {te.compute((h[0], w[0]), read, "Y"): b[t, i] - a[t - before, i, None]}


def scan_schedule(rng, pipeline, on_gpu):
    (Y,) = pipeline.outputs
    s = te.create_schedule(Y.op)
    named = {stage.name: stage for stage in s.stages}
    scan, counts = named["S"], {"threadIdx.x": int(rng.integers(1, 5))}
    schedules.reshape(rng, s[Y], 3)
    if on_gpu:
        schedules.bind_threads(rng, s[Y], counts, False)
        s[Y].bind(
            next(each for each in s[Y].leaf_iter_vars if each not in s[Y].annotations), te.thread_axis("blockIdx.x")
        )
    site = pick(rng, s[Y].leaf_iter_vars) if on_gpu or rng.random() < 0.85 else None
    if site is not None:
        scan.compute_at(s[Y], site)
    is_shared = on_gpu and rng.random() < 0.5
    if on_gpu:
        scan.set_scope("shared" if is_shared else "local")
    inner = [named[name] for name in ("new_total", "E", "new_top", "first_total", "first_top")]
    if rng.random() < 0.3:
        inner.insert(0, s[cache := s.cache_write(named["new_total"].op.output(0), "local")])
        s[cache].compute_at(named["new_total"], pick(rng, named["new_total"].leaf_iter_vars))
    for stage in inner:
        if stage is named["E"] and rng.random() < 0.3:
            stage.compute_inline()
            continue
        schedules.reshape(rng, stage, 2)
        if is_shared and stage.scope != "local":
            schedules.bind_threads(rng, stage, counts, False)
        if stage is named["E"] and rng.random() < 0.5:
            reader = inner[0]
            stage.compute_at(reader, pick(rng, reader.leaf_iter_vars))
        if stage is named["E"] and on_gpu:
            stage.set_scope(scan.scope)
    if rng.random() < 0.3:
        named["P"].compute_inline()
    elif site is not None and rng.random() < 0.7:
        named["P"].compute_at(s[Y], pick(rng, s[Y].leaf_iter_vars[: s[Y].leaf_iter_vars.index(site) + 1]))
    return s


def attached_schedule(rng, pipeline):
    """Everything attached, with the output's loops often fused and split."""
    s = te.create_schedule([tensor.op for tensor in pipeline.outputs])
    schedules.inline_some(rng, s, 0.1)
    for stage in reversed([stage for stage in computed(s) if not stage.inlined]):
        if stage.is_output and len(stage.op.axis) > 1 and rng.random() < 0.4:
            stage.split(stage.fuse(*stage.op.axis), int(rng.integers(2, 20)))
        else:
            schedules.reshape(rng, stage, 2)
        if not stage.is_output and (sites := schedules.legal_sites(s, stage)):
            stage.compute_at(*pick(rng, sites[: rng.integers(1, 4)]))
    return s


def slide_some(rng, s):
    for stage in [stage for stage in computed(s) if stage.attachment and not stage.double_buffered]:
        around, way = schedules.path(stage)[: -len(stage.leaf_iter_vars) or None], rng.random()
        if way < 0.35:
            stage.store_at(*pick(rng, around))
        elif way < 0.85:
            stage.rolling_buffer() if way < 0.7 else stage.store_root()


def windows(rng):
    draw = Draw(rng, rng.random() < 0.2, pick(rng, ["float32", "float32", "int32", "int16"]))
    is_scan, on_gpu = rng.random() < 0.4, rng.random() < 0.25
    with np.errstate(over="ignore"):
        pipeline = Pipeline(draw.inputs, (recurrence if is_scan else stencil_chain)(draw), draw.symbolic)
    if is_scan:
        s = scan_schedule(rng, pipeline, on_gpu)
    else:
        s = (schedules.gpu_schedule if on_gpu else attached_schedule)(rng, pipeline)
    if is_scan or not on_gpu:
        with contextlib.suppress(tekit.ScheduleError):  # `build` will refuse it again
            schedules.annotate(rng, s, ["unroll", "vectorize", "vthread", None] + ([] if on_gpu else ["parallel"]))
    if rng.random() < 0.8:
        slide_some(rng, s)
    return pipeline, s
