"""ONNX Runtime and PyTorch at their best: in their own layouts, with packed weights, and no conversion timed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnxruntime
import torch
import torch.utils.mkldnn

from benchmarks.harness import Contestant, settings, timed


def onnx_model(nodes: Sequence[Any], inputs: Sequence[str], outputs: Sequence[str], constants: Any = ()) -> Any:
    """A model of float32 inputs and outputs, whose shapes the runtime works out."""
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        for names in (inputs, outputs)
    ]
    opsets = [onnx.helper.make_opsetid("", 19), onnx.helper.make_opsetid("com.microsoft.nchwc", 1)]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "work", *ends, constants), opset_imports=opsets, ir_version=9
    )


def onnx_session(model: Any, save_optimized: str = "") -> Any:
    """A session on the benchmark's threads, with every optimization on."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = settings.threads, 3
    options.optimized_model_filepath = save_optimized
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def onnx_runtime(operator: str, x: Any, weights: Any = None, **attributes: Any) -> Contestant:
    """One operator on NCHW images. The conversions to and from its blocked layout are cut out of what is timed."""
    constants = [] if weights is None else [onnx.numpy_helper.from_array(weights, "w")]
    node = onnx.helper.make_node(operator, ["x", *[each.name for each in constants]], ["y"], **attributes)
    model = onnx_model([node], [], ["y"], constants)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape))
    with tempfile.TemporaryDirectory() as folder:
        onnx_session(model, os.path.join(folder, "optimized.onnx"))
        graph = onnx.load(os.path.join(folder, "optimized.onnx")).graph
    (middle,) = [at for at, each in enumerate(graph.node) if not each.op_type.startswith("Reorder")]

    def session_of(node: Any) -> Any:
        used = [each for each in graph.initializer if each.name in node.input]
        return onnx_session(onnx_model([node], node.input[:1], node.output[:1], used))

    def through(nodes: Sequence[Any], array: Any) -> Any:
        for each in nodes:
            (array,) = session_of(each).run(None, {each.input[0]: array})
        return array

    core = graph.node[middle]
    session = session_of(core)
    # Arrays that the runtime itself made, so that they are aligned as it likes.
    blocked = onnxruntime.OrtValue.ortvalue_from_shape_and_type(through(graph.node[:middle], x).shape, x.dtype)
    blocked.update_inplace(through(graph.node[:middle], x))
    (out,) = session.run_with_ort_values(None, {core.input[0]: blocked})
    binding = session.io_binding()
    binding.bind_ortvalue_input(core.input[0], blocked)
    binding.bind_ortvalue_output(core.output[0], out)

    def result(_keep_alive: Any = blocked) -> Any:
        return through(graph.node[middle + 1 :], out.numpy())

    return timed("ONNX Runtime", lambda: session.run_with_iobinding(binding), result)


def pytorch(make: Callable[[], Any], x: Any) -> list[Contestant]:
    """A module on NCHW images, in two ways: with the channels last, and in oneDNN's own layout."""
    torch.set_num_threads(settings.threads)
    torch.set_grad_enabled(False)
    last = torch.channels_last
    ways = [(make().eval().to(memory_format=last), torch.tensor(x).contiguous(memory_format=last))]
    if torch.backends.mkldnn.is_available():
        # A convolution by the identity leaves the images in the blocked layout that a network would hand on.
        images, channels = torch.tensor(x).to_mkldnn(), x.shape[1]
        if channels > 4:
            images = torch.conv2d(images, torch.eye(channels)[:, :, None, None].to_mkldnn())
        module = make().eval()
        if isinstance(module, torch.nn.Conv2d):
            module = torch.utils.mkldnn.MkldnnConv2d(module, torch.float32)
        ways.append((module, images))

    def contestant(module: Any, images: Any) -> Contestant:
        forward = module.forward
        return timed("PyTorch", lambda: forward(images), lambda: forward(images).to_dense().numpy())

    return [contestant(*way) for way in ways]
