"""Max and mean pooling of an HWC image on the NPU, as the tests schedule it."""

from tekit import te


def pooling(env, shape, cell, kind, channels_inside=True, tiled=False):
    height, width, channels = shape
    image = te.placeholder(shape, env.dtype_w, "image")
    y, x = te.reduce_axis((0, cell), "y"), te.reduce_axis((0, cell), "x")
    reducer, merge = (te.max, "VGTMMerge") if kind == "max" else (te.sum, "VAddMerge")
    pooled_shape = height // cell, width // cell, channels
    out = te.compute(pooled_shape, lambda i, j, c: reducer(image[i * cell + y, j * cell + x, c], axis=[y, x]), "pooled")
    if kind == "mean":
        sums, area = out, te.const(cell * cell, env.dtype_w)
        out = te.compute(pooled_shape, lambda i, j, c: te.truncdiv(sums[i, j, c], area), "mean")
    s = te.create_schedule(out.op)
    last = s.cache_write(out, "npu.buffer1" if tiled else "npu.buffer0")
    merged = last if kind == "max" else sums
    staged = s.cache_read(image, "npu.buffer0", [merged])
    outer, lanes = s[merged].split(s[merged].op.axis[2], env.vector_size)
    s[merged].reorder(*((y, x, outer) if channels_inside else (outer, y, x)), lanes)
    s[merged].tensorize(lanes, env.intrin(merge, mode="w"))
    if kind == "mean":
        s[sums].set_scope("npu.buffer2" if tiled else "npu.buffer0")
        s[last].tensorize(s[last].split(s[last].op.axis[2], env.vector_size)[1], env.intrin("VDivI"))
    for tensor in (staged, merged, last) if tiled else ():
        s[tensor].compute_at(s[out], out.op.axis[0])
    return s, [image, out], staged
