"""Solutions to lesson 11."""

from tekit.course.exercises import pooling as exercises


def no_stalls(s, image, pooled):
    running = s.cache_write(pooled, "npu.buffer1")
    s.cache_read(image, "npu.buffer0", [running])
    (i, j, c), (y, x) = s[running].op.axis, s[running].op.reduce_axis
    s[running].reorder(i, y, x, j, c)
    s[running].tensorize(c, exercises.env.intrin("VGTMMerge", mode="w"))


def mean_that_fits(s, image, sums, mean):
    staged = s.cache_read(image, "npu.buffer0", [sums])
    s[sums].set_scope("npu.buffer1")
    quotients = s.cache_write(mean, "npu.buffer2")
    groups, lanes = s[sums].split(sums.op.axis[2], 16)
    s[sums].reorder(*sums.op.reduce_axis, groups, lanes)
    s[sums].tensorize(lanes, exercises.env.intrin("VAddMerge", mode="w"))
    _, lanes = s[quotients].split(s[quotients].op.axis[2], 16)
    s[quotients].tensorize(lanes, exercises.env.intrin("VDivI", mode="w"))
    cell = s[mean].fuse(*mean.op.axis[:2])
    for tensor in staged, sums, quotients:
        s[tensor].compute_at(s[mean], cell)
    s[staged].double_buffer()
