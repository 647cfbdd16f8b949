"""Small models, written an operator at a time, and a comparison with ONNX's reference evaluator."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tekit.onnx


class Model:
    """`m.Relu(m.input(2, 3))` adds a node and returns its result's name. Numbers and arrays become initializers."""

    def __init__(self, opset=20, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.initializers, self.feeds = [], [], {}

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype("float32")

    def input(self, *shape, values=None):
        name = f"x{len(self.feeds) or ''}"
        self.feeds[name] = self.random(*shape) if values is None else values
        return name

    def operand(self, given):
        if isinstance(given, str):
            return given
        values = np.float32(given) if isinstance(given, float) else given
        self.initializers.append(numpy_helper.from_array(np.asarray(values), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*operands, results=1, **attributes):
            names = [f"{operator}{len(self.nodes)}_{number}" for number in range(results)]
            self.nodes.append(helper.make_node(operator, [*map(self.operand, operands)], names, **attributes))
            return names[0] if results == 1 else names

        return add

    def conv(self, x, channels, outputs, side=3, **attributes):
        w = self.random(outputs, channels, side, side) / (side * channels**0.5)
        return self.Conv(x, w, pads=[side // 2] * 4, **attributes)

    def batch_norm(self, x, channels):
        return self.BatchNormalization(x, *self.random(3, channels), self.random(channels) ** 2 + 0.5)

    def proto(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in self.feeds.items()
        ]
        ends = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, ends, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    def check(self, *outputs, **options):
        """The network, once it has agreed with the reference."""
        net = tekit.onnx.load(self.proto(*outputs), **options)
        self.agrees(net, *outputs)
        return net

    def agrees(self, net, *outputs):
        with np.errstate(all="ignore"):
            wanted = ReferenceEvaluator(self.proto(*outputs)).run(None, self.feeds)
        for found, expected in zip(net.run(self.feeds), wanted, strict=True):
            assert found.shape == expected.shape
            np.testing.assert_allclose(found, expected, 0, 2e-5 * np.abs(expected).max(initial=0), equal_nan=False)


def titles(net):
    return [kernel.title for kernel in net.kernels]


def residual_network():
    """A stem, two equal blocks and a classifier."""
    m = Model()
    x = m.Relu(m.batch_norm(m.conv(m.input(1, 3, 13, 11), 3, 16), 16))
    x = m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(2):
        inner = m.Relu(m.batch_norm(m.conv(x, 16, 16), 16))
        x = m.Relu(m.Add(m.batch_norm(m.conv(inner, 16, 16), 16), x))
    return m, m.Gemm(m.Flatten(m.GlobalAveragePool(x)), m.random(5, 16), m.random(5), transB=1)


def layer_norm_in_pieces(m, x, width):
    centred = m.Sub(x, m.ReduceMean(x, [-1]))
    root = m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), [-1]), 1e-5))
    return m.Add(m.Mul(m.Div(centred, root), m.random(width)), m.random(width))


def encoder():
    """One layer as the older exporter writes it, with its shape arithmetic and a mask of padding."""
    m = Model()
    ids = m.input(values=m.rng.integers(0, 50, (2, 7)))
    present = m.input(values=(np.arange(7) < np.array([[7], [4]])).astype("int64"))
    mask = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(present, [1, 2]), to=1)), float(np.finfo("float32").min))
    x = m.Gather(m.random(50, 16), ids)
    outer = m.Slice(m.Shape(x), [0], [2])

    def dense(x, rows, columns):
        return m.Add(m.random(columns), m.MatMul(x, m.random(rows, columns) / 4))

    def heads(order):
        return m.Transpose(m.Reshape(dense(x, 16, 16), m.Concat(outer, [2, 8], axis=0)), perm=order)

    scores = m.Div(m.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 8**0.5)
    mixed = m.Transpose(m.MatMul(m.Softmax(m.Add(scores, mask)), heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = layer_norm_in_pieces(m, m.Add(dense(m.Reshape(mixed, m.Concat(outer, [-1], axis=0)), 16, 16), x), 16)
    wide = dense(x, 16, 24)
    return m, m.Mul(m.Mul(wide, m.Add(m.Erf(m.Div(wide, 2**0.5)), 1.0)), 0.5)
