"""Each graph pass does what it says, leaves near misses alone, and keeps the reference's values."""

import itertools
import math

import numpy as np
import pytest

from tests.onnx.models import Model, encoder, layer_norm_in_pieces, residual_network, titles


def operators(graph):
    return [node.operator for node in graph.operations]


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_residual_network(target):
    m, y = residual_network()
    net = m.check(y, target=target)
    block = ["Conv + Relu", "Conv + Add + Relu"]
    assert titles(net) == ["Transpose + Conv + Relu", "MaxPool", *block, *block, "ReduceMean", "Gemm"]
    after = dict(net.passes)
    assert list(after) == [
        "import",
        "fold constants",
        "fold batch norms",
        "recognise patterns",
        "narrow",
        "choose layouts",
        "fuse",
    ]
    assert operators(after["fold constants"]).count("BatchNormalization") == 5
    assert "BatchNormalization" not in operators(after["fold batch norms"])
    assert net.kernels[2].schedule is net.kernels[4].schedule is not net.kernels[3].schedule
    if target == "cpu":
        assert net.steps[2].function.compiled is net.steps[4].function.compiled


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_an_encoder(target):
    m, y = encoder()
    net = m.check(y, target=target)
    after = dict(net.passes)
    assert {"Shape", "Concat"} <= set(operators(after["import"])) - set(operators(after["fold constants"]))
    assert sum("FlashAttention" in title for title in titles(net)) == 1
    assert titles(net)[-3:] == ["MatMul + Add + Add", "LayerNormalization", "MatMul + Add + Gelu"]


def tanh_gelu(m, x, cubic=0.044715):
    inner = m.Mul(m.Add(x, m.Mul(m.Pow(x, 3.0), cubic)), math.sqrt(2 / math.pi))
    return m.Mul(m.Mul(x, 0.5), m.Add(1.0, m.Tanh(inner)))


def rms_norm(m, x, axis=-1):
    return m.Mul(m.random(9), m.Mul(x, m.Reciprocal(m.Sqrt(m.Add(m.ReduceMean(m.Mul(x, x), [axis]), 1e-6)))))


@pytest.mark.parametrize(
    ("name", "found", "write"),
    [
        ("Gelu", True, lambda m, x: m.Mul(x, m.Mul(0.5, m.Add(m.Erf(m.Mul(x, 0.5**0.5)), 1.0)))),
        ("Gelu", False, lambda m, x: m.Mul(x, m.Mul(0.5, m.Add(m.Erf(m.Mul(x, 0.707)), 1.0)))),
        ("Gelu", False, lambda m, x: m.Mul(m.Neg(x), m.Mul(0.5, m.Add(m.Erf(m.Mul(x, 0.5**0.5)), 1.0)))),
        ("Gelu", True, tanh_gelu),
        ("Gelu", False, lambda m, x: tanh_gelu(m, x, 0.05)),
        ("Swish", True, lambda m, x: m.Mul(m.Sigmoid(x), x)),
        ("Swish", False, lambda m, x: m.Mul(m.Sigmoid(x), m.Abs(x))),
        ("HardSwish", True, lambda m, x: m.Mul(x, m.HardSigmoid(x, alpha=1 / 6))),
        ("HardSwish", False, lambda m, x: m.Mul(x, m.HardSigmoid(x))),
        ("LayerNormalization", True, lambda m, x: layer_norm_in_pieces(m, x, 9)),
        ("RMSNormalization", True, rms_norm),
        ("RMSNormalization", False, lambda m, x: rms_norm(m, x, 0)),
    ],
)
def test_patterns_and_near_misses(name, found, write):
    m = Model()
    net = m.check(write(m, m.input(5, 9)))
    assert titles(net) == [name] if found else name not in " ".join(titles(net))


def test_attention_as_the_newer_exporter_writes_it():
    m = Model()
    q, k, v = m.input(2, 3, 5, 4), m.input(2, 3, 7, 4), m.input(2, 3, 7, 6)
    mask = np.where(m.rng.random((2, 1, 5, 7)) < 0.3, -np.inf, m.random(2, 1, 5, 7))
    mask[1, 0, 2] = -np.inf  # a query that sees nothing
    turned = m.Reshape(m.Transpose(m.Reshape(k, [-1, 7, 4]), perm=[0, 2, 1]), [2, 3, 4, 7])
    weights = m.Softmax(m.Add(m.MatMul(m.Mul(q, 0.7), m.Mul(turned, 0.7)), m.input(values=mask)))
    assert titles(m.check(m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights), v))) == ["FlashAttention"]


@pytest.mark.parametrize(
    ("pick", "rows"),
    [
        (lambda m, y: [m.Gather(y, -2, axis=1)], 1),
        (lambda m, y: [m.Slice(y, [2], [-2], [-2])], 3),
        (lambda m, y: [m.Gather(y, 0, axis=1), m.Gather(y, 1, axis=1)], 7),
    ],
)
def test_only_the_tokens_that_are_read_are_computed(pick, rows):
    m, y = encoder()
    net = m.check(*pick(m, y))
    assert [each.node.shape for each in net.kernels if "FlashAttention" in each.title] == [(2, 2, rows, 8)]


def test_a_batch_norm_leaves_a_shared_convolution_alone():
    m = Model()
    y = m.conv(m.input(1, 3, 5, 7), 3, 4)
    net = m.check(m.batch_norm(y, 4), y)
    assert " ".join(titles(net)).count("Conv") == 1


def test_channels_stay_last_through_gates_joins_and_padding():
    m = Model()
    x = m.conv(m.input(2, 3, 6, 5), 3, 8)
    gate = m.Sigmoid(m.conv(m.ReduceMean(x, [2, 3]), 8, 8, 1))
    left, right = m.Split(m.PRelu(m.Mul(x, gate), m.random(8, 1, 1)), axis=1, num_outputs=2, results=2)
    x = m.Pad(m.Concat(m.conv(left, 1, 4, group=4), right, axis=1), [0, 0, 1, 0, 0, 0, 0, 2])
    net = m.check(m.ReduceMax(m.conv(x, 8, 6, strides=[2, 1]), [2], keepdims=0))
    assert operators(dict(net.passes)["choose layouts"]).count("Transpose") == 2  # on the way in, and on the way out


def test_winograd_is_used_only_when_asked_for():
    m = Model()
    y = m.Relu(m.conv(m.input(1, 32, 16, 16), 32, 32))
    for winograd in False, True:
        stages = [stage.name for kernel in m.check(y, winograd=winograd).kernels for stage in kernel.stages]
        assert ("U" in stages) == winograd


def test_outputs_may_be_inputs_constants_views_or_the_same_twice():
    m = Model()
    x = m.input(2, 3)
    y = m.Exp(x)
    m.check(x, m.Shape(x), m.Flatten(y, axis=0), y, m.Identity(y), m.Neg(m.random(400)))


def test_convolutions_of_other_ranks():
    m = Model()
    line = m.Conv(m.input(2, 4, 11), m.random(6, 2, 3), m.random(6), group=2, strides=[2], pads=[2, 1], dilations=[2])
    m.check(m.batch_norm(line, 6), m.Conv(m.input(1, 2, 4, 5, 3), m.random(3, 2, 2, 3, 1), auto_pad="SAME_LOWER"))


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed):
    """Every value is (1, 4, 4, 4), so a wrong order of dimensions gives wrong numbers and no error."""
    m = Model(seed=seed)
    values = [m.input(1, 4, 4, 4)]

    def axis():
        return int(m.rng.integers(-3, 0))

    steps = [
        lambda a, b: m.conv(a, 4, 4, int(m.rng.choice([1, 3]))),
        lambda a, b: m.Transpose(a, perm=[0, *m.rng.permutation([1, 2, 3]).tolist()]),
        lambda a, b: m.Sub(a, b),
        lambda a, b: m.Mul(m.random(*[4, 1, 1][: m.rng.integers(4)]), m.Tanh(a)),
        lambda a, b: m.Add(a, m.ReduceMean(b, [axis()], keepdims=int(m.rng.integers(2)))),
        lambda a, b: m.Split(m.Concat(a, b, axis=(along := axis())), [1, 4, 3], axis=along, results=3)[1],
        lambda a, b: m.Softmax(a, axis=axis()),
        lambda a, b: m.Reshape(m.Relu(m.Reshape(a, [8, 8])), [1, 4, 4, 4]),
        lambda a, b: m.batch_norm(a, 4),
    ]
    for number in m.rng.choice([0, 1, *range(len(steps))], 9):
        values.append(steps[number](values[-1], m.rng.choice(values)))
    plan = m.check(m.Gather(values[-1], 1, axis=axis()) if seed % 2 else values[-1], values[4]).memory
    for a, b in itertools.combinations(plan.lives.values(), 2):
        assert a.block != b.block or a.last < b.first or b.last < a.first


def test_a_chain_needs_two_blocks_beside_its_input():
    m = Model()
    x = m.input(3, 8)
    for _ in range(6):
        x = m.MatMul(x, m.random(8, 8))
    plan = m.check(x).memory
    assert (plan.blocks, plan.unshared_bytes) == ((96, 96, 96), 7 * 96)
