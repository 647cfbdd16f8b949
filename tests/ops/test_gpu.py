"""The library's GPU schedules equal NumPy: on the simulator, which also finds races, and a share on OpenCL."""

import numpy as np
import pytest

import tekit
from tekit import ops, te, tune
from tekit.ops import gpu
from tests.ops import dense_cases as cases

TEMPLATES = [
    (gpu.conv2d_nhwc, (5, 4, 3, 19), (3, 3, 19, 21)),
    (gpu.texture_matmul, 19, 13, 22),
    (gpu.texture_conv2d, (2, 3, 9, 11, 4), (5, 3, 3, 2, 4, 4), (2, 1), (1, 0, 2, 1)),
    (gpu.texture_depthwise_conv2d, (2, 3, 9, 11, 4), (3, 2, 3, 3, 4), 1, 1, (1, 2)),
]


def random_setting(rng, declare):
    with tune.Config({}) as declared:
        declare(declared)
    return tune.Config({name: cases.pick(rng, *knob.choices) for name, knob in declared.knobs.items()}, strict=False)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_on_the_simulator(kind, seed):
    cases.check(kind(seed), "sim", constant_weights=seed % 3 == 0)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_on_opencl(kind):
    cases.check(kind(cases.KINDS.index(kind) + 3), "opencl", constant_weights=kind is cases.winograd)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(200, 204))
def test_any_setting_of_the_knobs(kind, seed):
    case = kind(seed)
    setting = random_setting(np.random.default_rng(seed), lambda config: ops.schedule(case.output, "sim", config))
    cases.check(case, "sim", schedule=ops.schedule(case.output, "sim", setting))


@pytest.mark.parametrize("call", TEMPLATES, ids=lambda call: call[0].__name__)
def test_the_lessons_templates(call):
    template, *args = call
    tekit.verify(*template(*args), "opencl")
    tekit.verify(*template(*args, dtype="float16"), "sim")
    for seed in range(4):
        with random_setting(np.random.default_rng(seed), lambda _: template(*args)):
            tekit.verify(*template(*args), "sim")


def test_textures_are_a_knob():
    for template, *args in TEMPLATES[1:]:
        assert "read_imagef" in tekit.opencl.source(tekit.lower(*template(*args)))
        with tune.Config({"memory": "global"}):
            assert "image" not in tekit.opencl.source(tekit.lower(*template(*args)))
    with pytest.raises(tekit.DefinitionError, match="NCHW4c"):
        gpu.texture_conv2d((1, 2, 8, 8, 8), (2, 2, 3, 3, 8, 8))


def test_the_seven_knobs():
    with tune.Config({}) as config:
        gpu.conv2d_nhwc((16, 14, 14, 64), (3, 3, 64, 128))
    sides = {f"{knob}_{axis}" for knob in ("tile", "num_thread", "vthread") for axis in "nc"}
    assert set(config.knobs) == sides | {"step"}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "HWCN"])
@pytest.mark.parametrize(("side", "stride", "dilation"), [(1, 1, 1), (3, 1, 12), (7, 2, 1), (11, 4, 1), (16, 16, 1)])
def test_untuned_settings_fit_any_gpu(layout, side, stride, dilation):
    sizes = {"N": 32, "C": 96, "H": 224, "W": 200}
    x, w = [sizes[letter] for letter in layout], (128, 96, side, side) if layout == "NCHW" else (side, side, 96, 128)
    with tekit.Target("opencl"):
        program = tekit.lower(*ops.templates.conv2d(x, w, stride, 1, dilation, layout, "direct"))
    (kernel,) = program.body
    allocated = [stmt.buffer for stmt in tekit.ir.walk(program) if isinstance(stmt, tekit.ir.Allocate)]
    assert sum(int(buffer.bytes) for buffer in allocated if buffer.scope == "shared") <= 16 << 10
    assert 64 <= np.prod([int(each.extent) for each in kernel.threads if not each.is_block]) <= 256


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5), 1), ((7, 301), 1), ((301, 5000), 0), ((70_001,), 0), ((9, 11, 13), (0, 2))]
)
def test_reductions_of_every_shape(shape, axis):
    x = te.placeholder(shape, name="x")
    for y in ops.sum(x, axis), ops.max(x * 2, axis) + 1:
        tekit.verify(ops.schedule(y, "sim"), [x, y], "sim")


def test_a_graph_of_symbolic_batch_with_its_neighbours_fused():
    x, w, bias = (
        te.placeholder((te.var("n"), 37), name="x"),
        te.placeholder((21, 37), name="w"),
        te.placeholder((21,), name="b"),
    )
    hidden = ops.relu(ops.dense(x, w, bias))
    assert len(tekit.lower(ops.schedule(hidden, "opencl"), [x, w, bias, hidden]).body) == 1
    y = ops.argmax(ops.softmax(hidden), 1)
    for target in "sim", "opencl":
        tekit.verify(ops.schedule(y, target), [x, w, bias, y], target)


def test_a_target_with_small_blocks():
    x, w = te.placeholder((2, 32, 40, 40), name="x"), te.placeholder((32, 32, 3, 3), name="w")
    for algorithm in "direct", "winograd":
        y = ops.softmax(ops.flatten(ops.pool2d(ops.conv2d(x, w, 1, 1, algorithm=algorithm), "max", 2)))
        program = tekit.lower(ops.schedule(y, tekit.Target("opencl", max_num_threads=48)), [x, w, y])
        kernels = [stmt for stmt in program.body if isinstance(stmt, tekit.ir.Kernel)]
        blocks = [np.prod([int(each.extent) for each in kernel.threads if not each.is_block]) for kernel in kernels]
        assert min(blocks) >= 16
        assert max(blocks) <= 48
