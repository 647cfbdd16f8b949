"""One seeded trial: a random pipeline under a random schedule, compared exactly with NumPy on some back ends."""

import numpy as np

import tekit
from tests.fuzz import schedules
from tests.fuzz.pages import fenced
from tests.fuzz.pipelines import random_pipeline
from tests.fuzz.tails import masked_tails
from tests.fuzz.tensorized import tensorized
from tests.fuzz.windows import windows

MAKERS = {"cpu": schedules.cpu_schedule, "gpu": schedules.gpu_schedule, "wild": schedules.wild_schedule}
KINDS = [*MAKERS, "tensorized", "tails", "windows"]


def make(kind, seed):
    rng = np.random.default_rng([seed, len(kind)])
    if kind == "tensorized":
        return tensorized(rng)[:2]
    if kind == "windows":
        return windows(rng)
    if kind == "tails":
        return masked_tails(rng)
    if kind == "wild" and rng.random() < 0.2:
        pipeline, schedule, _ = tensorized(rng)
        return pipeline, schedules.meddle(rng, schedule, 6)
    pipeline = random_pipeline(rng)
    return pipeline, MAKERS[kind](rng, pipeline)


def compare(function, pipeline):
    """Run it twice: with every array hard against the unreadable page after it, and then the one before it."""
    for at_end in True, False:
        inputs = [fenced(array, at_end) for array in pipeline.inputs.values()]
        outputs = [fenced(np.full(right.shape, 77, each.dtype), at_end) for each, right in pipeline.outputs.items()]
        function(*inputs, *outputs)
        for found, (tensor, right) in zip(outputs, pipeline.outputs.items(), strict=True):
            np.testing.assert_array_equal(found, right, err_msg=tensor.name, strict=True)
        if str(function.target) == "sim":  # which checks every index itself
            break


def trial(kind, seed, targets):
    """How many of `targets` ran it. Only `build` may refuse, and never a schedule that is known to be legal."""
    pipeline, schedule = make(kind, seed)
    ran = 0
    for target in targets:
        try:
            function = tekit.build(schedule, pipeline.args, target)
        except tekit.TekitError as error:
            wrong_device = kind == "tensorized" and target in ("cpu", "numba") and isinstance(error, tekit.TargetError)
            assert "numba raised" not in str(error)  # tekit wrote something that numba cannot compile
            no_halves = target == "numba" and "numba has no float16" in str(error)
            may_refuse = kind == "wild" or (
                kind == "windows" and isinstance(error, tekit.ScheduleError | tekit.TargetError)
            )
            if not may_refuse and not isinstance(error, tekit.TensorizeError) and not wrong_device and not no_halves:
                raise
            continue
        compare(function, pipeline)
        ran += 1
    return ran
