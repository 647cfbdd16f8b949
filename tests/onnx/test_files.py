"""Bad files and bad inputs get errors that name the cause, and a file reaches nothing outside its folder."""

import numpy as np
import onnx
import pytest
from onnx import helper

import tekit.onnx
from tekit import ArgumentError, DefinitionError, LimitError, RunError
from tests.onnx.models import Model


def dense():
    m = Model()
    return m, m.Relu(m.MatMul(m.input(2, 20), m.random(20, 30)))


def test_unsupported_operators_are_all_named_before_anything_else():
    m = Model()
    x = m.input(2, 3)
    y = m.Det(m.Det(m.Python(m.ConstantOfShape(m.NonZero(x)), domain="someone")))
    model = m.proto(m.Add(y, m.ConstantOfShape(m.Shape(x))))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    with pytest.raises(DefinitionError) as caught:
        tekit.onnx.load(model)
    names = "ConstantOfShape of values that the inputs decide, Det (2 times), NonZero, someone.Python."
    assert caught.value.cause.endswith(names)


def test_a_loop_is_refused_even_on_constants():
    m = Model()
    body = helper.make_graph([], "body", [], [])
    with pytest.raises(DefinitionError, match="lacks: Loop"):
        tekit.onnx.load(m.proto(m.Loop(2**62, True, body=body)))


def test_a_shape_that_data_decides():
    m = Model()
    with pytest.raises(DefinitionError, match=r"the Reshape that makes .* its `shape` is `x1`"):
        tekit.onnx.load(m.proto(m.Reshape(m.input(2, 3), m.input(values=np.array([3, 2])))))


def test_shapes():
    m, y = dense()
    model = m.proto(y)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for shapes, cause in [
        (None, r'shapes=\{"x": \(batch, 20\)\}'),
        ({"y": (2, 20)}, "Its inputs are 'x'"),
        ({"x": (2, 21)}, r"declares \(batch, 20\)"),
        ({"x": (2,)}, r"declares \(batch, 20\)"),
        ({"x": (2.5, 20)}, "is not a shape"),
        ({"x": (-1, 20)}, "is not a shape"),
        ((2, 20), "by name"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            tekit.onnx.load(model, shapes)
    m.agrees(tekit.onnx.load(model, {"x": (2, 20)}), y)


def test_wrong_inputs():
    m, y = dense()
    net, x = m.check(y), m.feeds["x"]
    for feeds, cause in [
        (x, "was given a ndarray"),
        ({}, r"takes the inputs \['x'\]"),
        ({"x": x, "z": x}, r"was given \['x', 'z'\]"),
        ({"x": x[:1]}, r"compiled for \(2, 20\)"),
        ({"x": x.astype("float64")}, "holds float64"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            net.run(feeds)


def test_a_token_beyond_the_vocabulary():
    m = Model()
    net = m.check(m.Gather(m.random(5, 4), m.input(values=np.array([4, -5]))))
    with pytest.raises(RunError, match="5"):
        net.run({"x": np.array([0, 5])})


def test_files_that_are_not_models(tmp_path):
    m, y = dense()
    whole = m.proto(y).SerializeToString()
    for content in b"", b"version https://git-lfs", whole[: len(whole) // 2], b"\x80\x04cos\nsystem\n":
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(ArgumentError, match="cut short, damaged or not ONNX"):
            tekit.onnx.load(tmp_path / "model.onnx")
    for source, cause in (tmp_path / "absent.onnx", "cannot read"), (tmp_path, "cannot read"), (7, "is not a model"):
        with pytest.raises(ArgumentError, match=cause):
            tekit.onnx.load(source)


def test_damage_anywhere_gives_a_network_or_a_refusal(tmp_path):
    m = Model()
    whole = m.proto(m.Reshape(m.conv(m.input(1, 1, 3, 3), 1, 1, 1, strides=[1, 1]), [-1])).SerializeToString()
    refused = 0
    for at in range(len(whole)):
        damaged = bytearray(whole)
        damaged[at] ^= 1 << int(m.rng.integers(8))
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            tekit.onnx.importing.import_graph(tmp_path / "model.onnx", {})
        except tekit.TekitError:
            refused += 1
    assert refused > len(whole) / 2


def test_operands_that_do_not_fit():
    m = Model()
    with pytest.raises(ArgumentError, match="the MatMul that makes `MatMul0_0` is not sound"):
        tekit.onnx.load(m.proto(m.MatMul(m.input(2, 3), m.random(4, 5))))


@pytest.mark.parametrize(
    "write",
    [
        lambda m: m.ConstantOfShape([2**20, 2**20]),
        lambda m: m.Expand(1.0, [2**20, 2**20]),
        lambda m: m.Range(0.0, 1e13, 1.0),
        lambda m: m.Expand(m.input(1), [2**20, 2**20]),
    ],
)
def test_a_small_file_cannot_ask_for_all_the_memory(write):
    m = Model()
    with pytest.raises(LimitError, match="GiB"):
        tekit.onnx.load(m.proto(write(m)))


@pytest.fixture
def external(tmp_path):
    m, y = dense()
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/net.onnx"
    onnx.save(m.proto(y), path, save_as_external_data=True, location="weights")
    return m, y, path


def test_external_data_is_read_once(external):
    m, y, path = external
    net = tekit.onnx.load(path)
    with pytest.raises(ArgumentError, match="in another file"):
        tekit.onnx.load(onnx.load(path, load_external_data=False))
    path.with_name("weights").write_bytes(b"short")
    with pytest.raises(ArgumentError, match="cannot read the values of `c0`"):
        tekit.onnx.load(path)
    m.agrees(net.with_schedule(net.kernels[0], net.kernels[0].schedule), y)


@pytest.mark.parametrize("in_a_node", [False, True])
@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_stays_in_the_folder(external, way, in_a_node):
    _, _, path = external
    outside = path.with_name("weights").rename(path.parent.with_name("private"))
    path.with_name("link").symlink_to(outside)
    path.with_name("up").symlink_to(outside.parent)
    model = onnx.load(path, load_external_data=False)
    (tensor,) = model.graph.initializer
    (entry,) = [each for each in tensor.external_data if each.key == "location"]
    entry.value = {"parent": "../private", "absolute": str(outside), "link": "link", "linked folder": "up/private"}[way]
    if in_a_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        model.graph.ClearField("initializer")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ArgumentError, match="cannot read the values of `c0`"):
        tekit.onnx.load(path)


def test_names_stay_text(tmp_path):
    name = '"); <script>alert(1)</script> */ #include <x>\n'
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[4] x) => (float[4] y) {y = Exp(x)}'
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.output[0].name = model.graph.node[0].output[0] = name * 2
    net = tekit.onnx.load(model, target="sim")
    assert net.run({name: np.zeros(4, "float32")})[0].tolist() == [1] * 4
    assert "script" not in str(net.kernels[0].layer.program)
    assert "&lt;script" in net._repr_html_() and "<script" not in net._repr_html_()


def test_functions_and_old_opsets():
    header = '<ir_version: 9, opset_import: ["": 11, "own": 1]>'
    model = onnx.parser.parse_model(
        f"{header} g (float[2, 3, 4] x) => (float[1, 2, 3, 4] y) {{ y = own.Layer(x) }}"
        '<domain: "own", opset_import: ["": 11]> Layer (a) => (c) { b = Softmax<axis=1>(a) c = Unsqueeze<axes=[0]>(b) }'
    )
    x = Model().random(2, 3, 4)
    expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)  # before opset 13, over all the axes from that one on
    np.testing.assert_allclose(tekit.onnx.load(model).run({"x": x})[0], expected[None], 1e-5)
