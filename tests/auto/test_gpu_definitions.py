"""Whatever the definition, the device and the knobs, an automatic GPU schedule computes the right values.

For a long run: python -m tests.auto.test_gpu_definitions FIRST COUNT TARGET...
"""

import sys

import numpy as np
import pytest

import tekit
from tekit import auto, ir, ops
from tekit.auto.gpu.device import Device
from tekit.auto.gpu.sketch import GpuScheduler
from tekit.backends.sim import Card
from tests.auto.definitions import KINDS, drawn
from tests.auto.test_any_definition import with_random_knobs
from tests.fuzz.pipelines import random_pipeline
from tests.fuzz.trial import compare
from tests.fuzz.windows import windows

# With one unit to fill, small definitions get the tiles that large ones do.
SMALL = GpuScheduler(Device(Card(units=1), 48))


def trial(seed, targets):
    """The fuzzer's pipelines, its stencil chains and scans, and the scheduler's own kinds, in turn."""
    rng = np.random.default_rng(seed)
    if seed % 4 == 0:
        pipeline = drawn(KINDS[seed // 4 % len(KINDS)], rng)
    else:
        pipeline = windows(rng)[0] if seed % 4 == 1 else random_pipeline(rng)
    outputs, scheduler = list(pipeline.outputs), SMALL if seed % 5 == 0 else auto.scheduler_for("sim")
    if seed % 3 == 0:
        schedule = with_random_knobs(outputs, rng, scheduler)
    else:
        schedule = auto.schedule(outputs, scheduler=SMALL) if scheduler is SMALL else ops.schedule(outputs, "sim")
    for target in targets:
        try:
            compare(tekit.build(schedule, pipeline.args, target), pipeline)
        except tekit.LimitError:
            if seed % 3:  # only knobs may ask for more than a device has
                raise
    # No stage was left with plain loops because lowering refused all its schedules.
    program = tekit.lower(schedule, pipeline.args)
    in_kernels = set(ir.walk([stmt for stmt in ir.walk(program) if isinstance(stmt, ir.Kernel)]))
    assert all(stmt in in_kernels for stmt in ir.walk(program) if isinstance(stmt, ir.Store))
    assert all(step.reason for step in schedule.steps)


@pytest.mark.parametrize("seed", range(64))
def test_any_definition(seed):
    trial(seed, ["sim", "opencl"] if seed % 7 == 1 else ["sim"])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for number in range(first, first + count):
        print(number, end="\r", flush=True)
        trial(number, sys.argv[3:])
    print(f"All {count} were right.")
