"""ResNet-18 as an ONNX model, put together from pretrained weights with no need for PyTorch."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import safetensors.numpy
from numpy.typing import NDArray
from PIL import Image

from tekit.errors import ArgumentError

WEIGHTS, LABELS = "timm/resnet18.a1_in1k", "microsoft/resnet-18"  # on the Hugging Face hub
_CLASSES = 1000
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of the colours that it was trained on

Weights = Callable[[str, tuple[int, ...]], NDArray[Any]]  # an array, from its name in PyTorch and its shape


def resnet18(folder: str | os.PathLike[str] | None = None) -> tuple[onnx.ModelProto, list[str]]:
    """The model, and the names of its classes. It prints where its weights came from.

    `folder` holds timm's or torchvision's weights as `model.safetensors`, and may hold a `config.json` with `id2label`.
    Without it they come from the hub, and if that cannot be reached they are random.
    """
    if folder is not None:
        source = Path(folder).expanduser()
        model, labels = _model(_stored(source / "model.safetensors")), _labels(source / "config.json")
        print(f"The weights are from {folder}.")
        return model, labels
    try:
        weights = huggingface_hub.hf_hub_download(WEIGHTS, "model.safetensors")
        config = huggingface_hub.hf_hub_download(LABELS, "config.json")
    except Exception as error:  # the hub's client raises errors of several libraries
        print(f"The Hugging Face hub could not be reached ({type(error).__name__}), so the weights are random.")
        print("The network does the same work, but its answers mean nothing.")
        return _model(_random), _labels(None)
    print(f"The weights are {WEIGHTS}, from the Hugging Face hub.")
    return _model(_stored(Path(weights))), _labels(Path(config))


def prepared(picture: NDArray[np.floating]) -> NDArray[np.float32]:
    """A colour picture from 0 to 1, made the input: its middle square, standardised, as (1, 3, 224, 224)."""
    height, width, _ = picture.shape
    side = min(height, width)
    square = picture[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    small = Image.fromarray((square * 255).round().astype(np.uint8)).resize((224, 224))
    return np.asarray((np.asarray(small) / 255 - _MEAN) / _DEVIATION, np.float32).transpose(2, 0, 1)[None]


def _stored(path: Path) -> Weights:
    try:
        arrays = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ArgumentError(f"cannot read {path}: {error}.", f"Put the model.safetensors of {WEIGHTS} there.") from None

    def weights(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        if name not in arrays or arrays[name].shape != shape:
            raise ArgumentError(f"{path} has no `{name}` of the shape {shape}.", f"Use the weights of {WEIGHTS}.")
        return arrays[name]

    return weights


def _random(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Scaled so that the values neither grow nor die away from layer to layer."""
    values = np.random.default_rng(list(name.encode())).standard_normal(shape, np.float32)
    if len(shape) > 1:
        return values / math.sqrt(math.prod(shape[1:]))
    return values / 20 + name.endswith(("weight", "running_var"))


def _labels(config: Path | None) -> list[str]:
    names = json.loads(config.read_bytes()).get("id2label", {}) if config and config.exists() else {}
    return [names.get(str(number), f"class {number}").partition(",")[0] for number in range(_CLASSES)]


def _model(weights: Weights) -> onnx.ModelProto:
    """The operators that PyTorch runs, with the batch norms still in place."""
    nodes, initializers = [], []

    def add(operator: str, name: str, inputs: list[str], shapes: dict[str, Any] | None = None, **options: Any) -> str:
        own = {f"{name}.{role}": shape for role, shape in (shapes or {}).items()}
        for key, shape in own.items():
            initializers.append(onnx.numpy_helper.from_array(weights(key, shape).astype(np.float32), key))
        nodes.append(onnx.helper.make_node(operator, [*inputs, *own], [name], **options))
        return name

    def conv_and_norm(conv: str, norm: str, x: str, channels: int, outputs: int, side: int, stride: int) -> str:
        filters = {"weight": (outputs, channels, side, side)}
        y = add("Conv", conv, [x], filters, strides=[stride] * 2, pads=[side // 2] * 4)
        statistics = dict.fromkeys(["weight", "bias", "running_mean", "running_var"], (outputs,))
        return add("BatchNormalization", norm, [y], statistics)

    def block(name: str, x: str, channels: int, outputs: int) -> str:
        stride = outputs // channels
        y = conv_and_norm(f"{name}.conv1", f"{name}.bn1", x, channels, outputs, 3, stride)
        y = conv_and_norm(f"{name}.conv2", f"{name}.bn2", add("Relu", f"{name}.act1", [y]), outputs, outputs, 3, 1)
        if stride > 1:
            x = conv_and_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, channels, outputs, 1, stride)
        return add("Relu", name, [add("Add", f"{name}.sum", [x, y])])

    x = add("Relu", "act1", [conv_and_norm("conv1", "bn1", "x", 3, 64, 7, 2)])
    x = add("MaxPool", "maxpool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for number, (channels, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        x = block(f"layer{number}.1", block(f"layer{number}.0", x, channels, outputs), outputs, outputs)
    x = add("Flatten", "features", [add("GlobalAveragePool", "pool", [x])])
    add("Gemm", "fc", [x], {"weight": (_CLASSES, 512), "bias": (_CLASSES,)}, transB=1)
    images = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
    scores = onnx.helper.make_tensor_value_info("fc", onnx.TensorProto.FLOAT, ["batch", _CLASSES])
    graph = onnx.helper.make_graph(nodes, "ResNet-18", [images], [scores], initializers)
    return onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
