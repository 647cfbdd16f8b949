"""Random schedules: legal ones for the CPU and the GPU, and wild ones that may be anything."""

import contextlib
import itertools

import tekit
from tekit import te, tir


def pick(rng, things):
    things = list(things)
    return things[rng.integers(len(things))]


def shuffled(rng, things):
    return [things[at] for at in rng.permutation(len(things))]


def computed(s):
    return [stage for stage in s.stages if isinstance(stage.op, te.ComputeOp)]


def direct_readers(s, stage):
    return [other for other in computed(s) if any(tensor in other.op.input_tensors for tensor in stage.op.outputs)]


def readers(s, stage):
    """The stages with loops that read `stage`, looking through inlined ones."""
    found = [
        each for reader in direct_readers(s, stage) for each in (readers(s, reader) if reader.inlined else [reader])
    ]
    return list(dict.fromkeys(found))


def path(stage):
    """The (stage, axis) of every loop around a stage's stores."""
    own = [(stage, axis) for axis in stage.leaf_iter_vars]
    if stage.attachment is None:
        return own
    parent = stage.attachment.parent
    above = path(parent)
    return above[: above.index((parent, parent.follow(stage.attachment.axis))) + 1] + own


def legal_sites(s, stage):
    paths = []
    for reader in readers(s, stage):
        loops = path(reader)
        if reader.op.reduction is not None and reader.op.reduction.init:  # it may be the start value that reads it
            first = next((at for at, (owner, axis) in enumerate(loops) if owner is reader and axis.is_reduction), None)
            loops = loops[:first]
        paths.append(loops)
    return [sites[0] for sites in zip(*paths, strict=False) if all(site == sites[0] for site in sites)]


def reshape(rng, stage, most_steps=4):
    for _ in range(rng.integers(most_steps + 1) if stage.leaf_iter_vars else 0):
        leaves, move = stage.leaf_iter_vars, rng.random()
        at = rng.integers(len(leaves))
        if move < 0.35:
            stage.split(leaves[at], factor=int(rng.integers(1, 9)))
        elif move < 0.5:
            stage.split(leaves[at], nparts=int(rng.integers(1, 5)))
        elif move < 0.7 and at and leaves[at].is_reduction == leaves[at - 1].is_reduction:
            stage.fuse(*shuffled(rng, leaves[at - 1 : at + 1]))
        elif move < 0.78 and at:
            stage.tile(leaves[at - 1], leaves[at], int(rng.integers(1, 5)), int(rng.integers(1, 9)))
        else:
            stage.reorder(*shuffled(rng, leaves)[: rng.integers(1, len(leaves) + 1)])


def mix(rng, s):
    """Fuse a spatial loop with a reduction loop, in some stages that have them side by side."""
    for stage in [stage for stage in computed(s) if stage.op.reduce_axis and stage.op.axis]:
        reshape(rng, stage, 2)
        pairs = [
            pair for pair in itertools.pairwise(stage.leaf_iter_vars) if pair[0].is_reduction != pair[1].is_reduction
        ]
        stage.fuse(*pick(rng, pairs))
        reshape(rng, stage, 3)
        for source in [s[tensor] for tensor in stage.op.input_tensors if s[tensor] in computed(s)]:
            if not source.is_output and readers(s, source) == [stage] and rng.random() < 0.5:
                source.compute_at(stage, pick(rng, stage.leaf_iter_vars))
    return s


def add_stages(rng, s, scopes):
    for _ in range(rng.integers(4)):
        stage, move = pick(rng, computed(s)), rng.random()
        if move < 0.35 and stage.op.input_tensors:
            tensor = pick(rng, stage.op.input_tensors)
            others = [each for each in computed(s) if tensor in each.op.input_tensors and rng.random() < 0.5]
            s.cache_read(tensor, pick(rng, scopes), [each.op for each in [stage, *others]])
        elif move < 0.65:
            reshape(rng, stage, 2 if rng.random() < 0.3 else 0)
            s.cache_write(list(stage.op.outputs), pick(rng, scopes))
        elif stage.op.reduce_axis:
            reshape(rng, stage, 2)
            axis = pick(rng, [leaf for leaf in stage.leaf_iter_vars if leaf.is_reduction])
            s.rfactor(stage.op.output(0), axis, int(rng.integers(len(stage.op.axis) + 1)))


def inline_some(rng, s, chance):
    for stage in computed(s):
        if stage.op.reduction is None and not stage.is_output and rng.random() < chance:
            stage.compute_inline()


def constant_extents(s):
    return {
        axis: int(span.extent)
        for axis, span in te.schedule.InferBound(s).items()
        if isinstance(span.extent, tir.IntImm)
    }


def annotate(rng, s, kinds):
    """Mark loops of constant extent, keeping the code that unrolling and nested vectors make small."""
    sizes = constant_extents(s)
    shared = [axis for stage in computed(s) for axis in stage.op.reduce_axis]
    budget = 48
    for stage in shuffled(rng, [stage for stage in computed(s) if not stage.inlined]):
        for axis in shuffled(rng, [leaf for leaf in stage.leaf_iter_vars if leaf not in stage.annotations]):
            kind, size = pick(rng, kinds + [None] * 4), sizes.get(axis, budget + 1)
            if kind == "parallel" and not axis.is_reduction:
                stage.parallel(axis)
            elif kind == "pragma" and budget > 4:
                stage.pragma(axis, *pick(rng, [("auto_unroll_max_step", 4), ("unroll_explicit", True)]))
            elif size > budget or shared.count(axis) > 1 or (kind != "unroll" and axis.is_reduction):
                continue
            elif kind in ("unroll", "vectorize", "vthread"):
                budget //= max(size, 1)
                stage.bind(axis, te.thread_axis("vthread")) if kind == "vthread" else getattr(stage, kind)(axis)


def arrange_memory(rng, s):
    for stage in [stage for stage in computed(s) if not stage.inlined and not stage.is_output]:
        if stage.op.axis and "texture" not in stage.scope and rng.random() < 0.15:
            stage.storage_align(pick(rng, stage.op.axis), int(rng.integers(1, 9)), int(rng.integers(9)))
        if stage.attachment and rng.random() < 0.25:
            parent, axis = path(stage)[-len(stage.leaf_iter_vars) - 1]
            neighbours = [other for other in computed(s) if other.attachment and other is not stage]
            crowded = any(
                path(other)[-len(other.leaf_iter_vars) - 1] == (parent, axis)
                and s.stages.index(other) < s.stages.index(stage)
                for other in neighbours
            )
            if (
                not crowded
                and "texture" not in parent.scope
                and (axis not in parent.annotations or parent.annotations[axis].kind == "unrolled")
            ):
                stage.double_buffer()


def cpu_schedule(rng, pipeline):
    s = te.create_schedule([tensor.op for tensor in pipeline.outputs])
    add_stages(rng, s, ["global", "local"])
    inline_some(rng, s, 0.2)
    for stage in reversed([stage for stage in computed(s) if not stage.inlined]):
        reshape(rng, stage)
        if not stage.is_output and (sites := legal_sites(s, stage)) and rng.random() < 0.75:
            stage.compute_at(*pick(rng, sites))
    for stage in computed(s):  # an attachment follows its axis through later splits
        if not stage.inlined and stage.leaf_iter_vars and rng.random() < 0.15:
            stage.split(pick(rng, stage.leaf_iter_vars), factor=int(rng.integers(1, 4)))
    annotate(rng, s, ["parallel", "unroll", "vectorize", "vectorize", "vthread", "pragma"])
    arrange_memory(rng, s)
    stage = pick(rng, computed(s))
    inputs = [tensor for tensor in stage.op.input_tensors if tensor in pipeline.inputs]
    if inputs and not stage.inlined and stage.leaf_iter_vars and rng.random() < 0.1:
        stage.prefetch(pick(rng, inputs), pick(rng, stage.leaf_iter_vars), int(rng.integers(3)))
    return s


def bind_threads(rng, stage, counts, reductions):
    """Carve a loop of the kernel's own count out of some leaf for each thread, or leave that thread idle."""
    for tag, count in counts.items():
        free = [
            leaf
            for leaf in stage.leaf_iter_vars
            if leaf not in stage.annotations and (reductions or not leaf.is_reduction)
        ]
        if free and rng.random() < 0.85:
            axis, way = pick(rng, free), rng.random()
            if way < 0.2 and count > 1:
                stage.bind(stage.split(axis, factor=count - 1)[1], te.thread_axis((0, count), tag))
            else:
                part = stage.split(axis, factor=count)[1] if way < 0.7 else stage.split(axis, nparts=count)[0]
                stage.bind(part, te.thread_axis(tag))


def gpu_schedule(rng, pipeline):
    s = te.create_schedule([tensor.op for tensor in pipeline.outputs])
    add_stages(rng, s, ["global"])
    inline_some(rng, s, 0.15)
    kernels = {}
    for stage in reversed([stage for stage in computed(s) if not stage.inlined]):
        reshape(rng, stage, 2)
        if not stage.is_output and (sites := legal_sites(s, stage)) and rng.random() < 0.8:
            parent, axis = pick(rng, sites)
            stage.compute_at(parent, axis)
            stage.set_scope(pick(rng, ["shared", "shared", "local"]))
            kernels[stage] = kernels[parent]
            if stage.scope == "shared":
                bind_threads(rng, stage, kernels[stage], rng.random() < 0.5)
            continue
        tensor = stage.op.output(0)
        is_texel = (
            tensor.ndim > 1 and tensor.shape[-1:] == [4] and all(each.dtype == "float32" for each in stage.op.outputs)
        )
        if is_texel and not stage.is_output and rng.random() < 0.8:
            stage.set_scope(pick(rng, ["global.texture", "global.texture-weight", "global.texture-nhwc"]))
        kernels[stage] = {f"threadIdx.{side}": int(rng.integers(1, 6)) for side in "xyz" if rng.random() < 0.55}
        bind_threads(rng, stage, kernels[stage], rng.random() < 0.5)
        spatial = [leaf for leaf in stage.leaf_iter_vars if leaf not in stage.annotations and not leaf.is_reduction]
        blocks = shuffled(rng, spatial)[: rng.integers(1, 3)] or [stage.fuse()]
        for axis, side in zip(blocks, shuffled(rng, "xyz"), strict=False):
            stage.bind(axis, te.thread_axis(f"blockIdx.{side}"))
    annotate(rng, s, ["unroll", "vectorize", "vthread", "vthread", "pragma"])
    arrange_memory(rng, s)
    return s


def wild_schedule(rng, pipeline):
    start = pick(rng, [cpu_schedule, gpu_schedule, None, None])
    s = start(rng, pipeline) if start else te.create_schedule([tensor.op for tensor in pipeline.outputs])
    return meddle(rng, s, 4 if start else 14)


def meddle(rng, s, most_calls):
    """Any primitive on any stage and axis. Calls that are refused are dropped; the rest may fail at lowering."""
    for _ in range(rng.integers(1, most_calls)):
        stage, other = pick(rng, computed(s) if rng.random() < 0.95 else s.stages), pick(rng, s.stages)

        def axis(owner=stage):
            owner = owner if rng.random() < 0.93 else pick(rng, s.stages)
            return pick(rng, [*owner.leaf_iter_vars] * 6 + [*owner.all_iter_vars] + [None])

        def number():
            return pick(rng, [1, 2, 2, 3, 3, 4, 5, 8, 0, -1, 2.5, None])

        scope = pick(rng, ["local", "shared", "global", "local", "shared", "global.texture", "warp"])
        tag = pick(rng, ["blockIdx.x", "blockIdx.y", "threadIdx.x", "threadIdx.x", "threadIdx.y", "vthread"])
        thread = te.thread_axis(tag) if rng.random() < 0.8 else te.thread_axis((0, int(rng.integers(1, 9))), tag)
        tensor = stage.op.output(0)
        method, *args = pick(
            rng,
            [
                (stage.split, axis(), number()),
                (stage.split, axis(), None, number()),
                (stage.fuse, axis(), axis()),
                (stage.reorder, axis(), axis(), axis()),
                (stage.tile, axis(), axis(), number(), number()),
                (pick(rng, [stage.unroll, stage.vectorize, stage.parallel]), axis()),
                (stage.bind, axis(), thread),
                (stage.compute_at, other, axis(other)),
                (stage.compute_at, other, axis(other)),
                (pick(rng, [stage.compute_inline, stage.compute_root, stage.double_buffer]),),
                (stage.store_at, other, axis(other)),
                (pick(rng, [stage.rolling_buffer, stage.store_root]),),
                (stage.set_scope, scope),
                (stage.storage_align, axis(), number(), number()),
                (stage.prefetch, other.op.output(0), axis(), number()),
                (stage.set_store_predicate, thread.var.equal(int(rng.integers(3)))),
                (s.cache_read, other.op.output(0), scope, [tensor]),
                (s.cache_write, tensor, scope),
                (s.rfactor, tensor, axis(), pick(rng, [0, 0, 1, -1, 7])),
            ],
        )
        with contextlib.suppress(tekit.TekitError):
            method(*args)
    return s
