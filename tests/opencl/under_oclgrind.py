"""The programs that the Oclgrind tests run, in a process of their own."""

import tekit
from tekit.ops import gpu
from tests.core.warp_programs import tensor_core_matmul
from tests.fuzz.trial import trial
from tests.gpu import test_built_ins
from tests.opencl.programs import mirrored, run, whole_numbers, without_barriers


def generated():
    for seed in range(20):
        assert trial("gpu", seed, ["opencl"])
    with tekit.Target("opencl"), tekit.tune.Config({"num_thread_c": 4, "num_thread_n": 4, "vthread_n": 2, "step": 3}):
        programs = [
            gpu.conv2d_nhwc((5, 2, 3, 7), (3, 3, 7, 6)),
            gpu.texture_matmul(9, 7, 10),
            gpu.texture_conv2d((1, 2, 4, 5, 4), (2, 2, 3, 3, 4, 4)),
            tekit.ops.templates.matmul((13, 37), (37, 22)),
            tekit.ops.templates.matmul((3, 150), (150, 1)),
        ]
    for schedule, args in programs:
        tekit.verify(schedule, args, "opencl")


def built_ins():
    for dtype in "uint32", "float32":
        test_built_ins.test_atomics("opencl", dtype)
    test_built_ins.test_each_shuffle("opencl", "float32")
    test_built_ins.test_shuffles_where_only_one_warp_goes("opencl")
    test_built_ins.test_an_accumulator_is_loaded_and_stored_by_columns("opencl")
    a, b = whole_numbers(32, 32, dtype="float16"), whole_numbers(32, 16, dtype="float16")
    assert (run("opencl", *tensor_core_matmul(32, 16, 32, tiles=(1, 1)), a, b) == a.astype("float32") @ b).all()


def broken():
    a = whole_numbers(3, 16)
    tekit.build(*mirrored(), "opencl", passes=[without_barriers])(a, a.copy())
