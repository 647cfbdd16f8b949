"""Read an ONNX file into a checked model without its weights, and the weights apart from it.

The file is only ever data. The `onnx` package opens external data, and refuses a path or a link that leaves the folder.
"""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from tekit.errors import ArgumentError, LimitError, TekitError
from tekit.onnx.graph import Array, Node, constant, literal

Source = str | os.PathLike[str] | onnx.ModelProto
OLDEST_OPSET = 13
SMALL = 1024  # bytes; shapes, axes and the like are under this


class Weights:
    """Large constants wait in a private temporary file.

    A kernel keeps its weights packed in its own way. The originals are needed again only for another schedule,
    and would double the memory that a network takes.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, name: str, values: Array) -> Node:
        """A constant of these values."""
        if values.nbytes <= SMALL or values.dtype.hasobject:
            return literal(name, values)
        shape, dtype = values.shape, values.dtype
        try:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise LimitError(
                f"cannot keep the weights in {tempfile.gettempdir()}: {error.strerror}.",
                "Make room there, or name another folder in the variable TMPDIR.",
            ) from None

        def read() -> Array:
            array = np.empty(shape, dtype)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(array.reshape(-1).view(np.uint8).data)
            return array

        return constant(name, shape, dtype.name, read)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """The `onnx` package raises errors of many kinds for a bad model. Each becomes one that says where it is."""
    try:
        yield
    except TekitError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400].rstrip(".")
        raise ArgumentError(f"{what}: {reason}.", "Check `shapes`, or export the model again.") from error


def parse(source: Source) -> onnx.ModelProto:
    """The model as it is in the file, with its own functions written out. External data is not yet opened."""
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, str | os.PathLike):
        try:
            model = onnx.load(Path(source).expanduser(), format="protobuf", load_external_data=False)
        except OSError as error:
            raise ArgumentError(f"cannot read {source}: {error.strerror}.") from None
        except DecodeError:
            model = onnx.ModelProto()
    else:
        raise ArgumentError(f"{source!r:.60} is not a model.", "Give the path of an .onnx file, or an onnx.ModelProto.")
    if not model.graph.output or not model.opset_import:
        raise ArgumentError(f"{title(source)} is cut short, damaged or not ONNX.", "Fetch or export it again.")
    with blaming(f"the functions of {title(source)} are not sound"):
        return onnx.inliner.inline_local_functions(model) if model.functions else model


def title(source: Source) -> str:
    """What an error calls the model."""
    return "the model" if isinstance(source, onnx.ModelProto) else os.fspath(source)


def opset_of(model: onnx.ModelProto) -> int:
    """Which version of ONNX's own operators the model uses."""
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=OLDEST_OPSET)


def take_apart(model: onnx.ModelProto, source: Source, weights: Weights) -> tuple[onnx.ModelProto, dict[str, Node]]:
    """A checked copy in which each large initializer is an input, and a constant for each of those."""
    folder = None if isinstance(source, onnx.ModelProto) else str(Path(source).expanduser().absolute().parent)
    graph, constants = model.graph, {}
    inputs, small = {each.name: each for each in graph.input}, []
    for tensor in graph.initializer:
        values = _values(tensor, folder)
        if values.nbytes <= SMALL:
            small.append(onnx.numpy_helper.from_array(values, tensor.name))
        else:
            constants[tensor.name] = weights.keep(tensor.name, values)
            inputs[tensor.name] = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, values.shape)
    # Shapes are worked out afresh, so only the outputs' names count.
    outputs = [onnx.helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, []) for each in graph.output]
    light = onnx.helper.make_model(
        onnx.helper.make_graph(graph.node, "network", list(inputs.values()), [], small),
        opset_imports=[onnx.helper.make_opsetid("", opset_of(model))],
    )
    for attribute in [each for node in light.graph.node for each in node.attribute if each.HasField("t")]:
        attribute.t.CopyFrom(onnx.numpy_helper.from_array(_values(attribute.t, folder)))
    light.graph.output.extend(outputs)
    onnx.checker.check_model(light)
    for each in light.graph.output:
        each.ClearField("type")
    if opset_of(light) < OLDEST_OPSET:
        light = onnx.version_converter.convert_version(light, OLDEST_OPSET)
    for tensor in light.graph.initializer:
        constants[tensor.name] = literal(tensor.name, onnx.numpy_helper.to_array(tensor))
    return light, constants


def _values(tensor: onnx.TensorProto, folder: str | None) -> Array:
    if folder is None and onnx.external_data_helper.uses_external_data(tensor):
        raise ArgumentError(f"the values of `{tensor.name}` are in another file.", "Give `load` the model's path.")
    with blaming(f"cannot read the values of `{tensor.name}`"):
        return onnx.numpy_helper.to_array(tensor, folder or "")
