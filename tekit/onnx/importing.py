"""An ONNX model becomes a graph in which every shape is known, and every value that the inputs do not decide."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tekit.errors import ArgumentError, DefinitionError
from tekit.onnx import files, operators
from tekit.onnx.graph import Array, Graph, Node, Shape
from tekit.runtime import nd

# These run only while the model loads, as exporters use them on shapes and masks.
ONLY_ON_CONSTANTS = ("Constant", "ConstantOfShape", "Range", "ScatterND", "Shape", "Size")
_READ_ONLY_THE_SHAPE = ("Shape", "Size")
_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905


def import_graph(source: files.Source, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The graph as it was exported, for inputs of these shapes."""
    weights = files.Weights()
    model = files.parse(source)
    _operators_are_supported(model.graph)
    inputs = _inputs(model.graph, shapes)
    with files.blaming(f"{files.title(source)} is not a sound model"):
        model, nodes = files.take_apart(model, source, weights)
    nodes |= {each.name: each for each in inputs}
    opset = files.opset_of(model)
    for proto in model.graph.node:
        where = f"the {proto.op_type} that makes `{proto.output[0]}`"
        try:
            with files.blaming(f"{where} is not sound"):
                made = _imported(proto, [nodes[name] if name else None for name in proto.input], opset, weights)
        except DefinitionError as error:
            raise DefinitionError(f"{where} cannot be imported: {error.cause}", error.remedy) from None
        nodes |= {node.name: node for node in made}
    outputs = {each.name: nodes[each.name] for each in model.graph.output}
    for node in outputs.values():
        _type_is_supported(node.name, node.dtype)
    return Graph(inputs, outputs)


def _operators_are_supported(graph: onnx.GraphProto) -> None:
    """Name all those that are not, at once."""
    varying = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    missing = Counter[str]()
    for node in graph.node:
        varies = node.op_type not in _READ_ONLY_THE_SHAPE and not varying.isdisjoint(node.input)
        if varies:
            varying.update(filter(None, node.output))
        if node.domain:
            missing[f"{node.domain}.{node.op_type}"] += 1
        elif node.op_type in ONLY_ON_CONSTANTS:
            if varies:
                missing[f"{node.op_type} of values that the inputs decide"] += 1
        elif node.op_type not in operators.STANDARD:
            missing[node.op_type] += 1
    if missing:
        names = [name + (f" ({count} times)" if count > 1 else "") for name, count in sorted(missing.items())]
        raise DefinitionError(
            f"the model has operators that tekit lacks: {', '.join(names)}.",
            "docs/networks.md lists those that it has. Export the part of the model that does without the others.",
        )


def _type_is_supported(name: str, dtype: str) -> None:
    if dtype not in _TYPES:
        raise DefinitionError(f"`{name}` holds {dtype}, a type that tekit lacks.", f"It has {', '.join(_TYPES)}.")


def _inputs(graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]]) -> tuple[Node, ...]:
    given = {each.name for each in graph.initializer}
    declared = {each.name: each.type.tensor_type for each in graph.input if each.name not in given}
    if unknown := [name for name in shapes if name not in declared]:
        raise ArgumentError(
            f"`shapes` names {', '.join(map(repr, unknown))}, which the model does not take.",
            f"Its inputs are {', '.join(map(repr, declared))}.",
        )
    nodes, unsized = [], {}
    for name, type in declared.items():
        is_tensor = type.elem_type in onnx.helper.get_all_tensor_dtypes()
        dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type).name if is_tensor else "no plain tensor"
        _type_is_supported(name, dtype)
        sides = [_side(each) for each in type.shape.dim] if type.HasField("shape") else None
        if name in shapes:
            nodes.append(Node("Input", (), name, _given_shape(name, shapes[name], sides), dtype))
        elif sides is None or any(isinstance(side, str) for side in sides):
            unsized[name] = "..." if sides is None else ", ".join(map(str, sides))
        else:
            nodes.append(Node("Input", (), name, tuple(map(int, sides)), dtype))
    if unsized:
        example = ", ".join(f'"{name}": ({sides})' for name, sides in unsized.items())
        raise ArgumentError(
            f"the model leaves the shape of {', '.join(f'`{name}`' for name in unsized)} open.",
            f"Put numbers in shapes={{{example}}}.",
        )
    return tuple(nodes)


def _side(dimension: Any) -> int | str:
    is_fixed = dimension.HasField("dim_value") and dimension.dim_value >= 0
    return int(dimension.dim_value) if is_fixed else str(dimension.dim_param or "?")


def _given_shape(name: str, given: Sequence[int], sides: Sequence[int | str] | None) -> Shape:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise ArgumentError(f"{given!r:.60} is not a shape for `{name}`.", "Give a tuple of whole numbers.")
    if sides is not None and (
        len(shape) != len(sides) or any(isinstance(side, int) and side != n for side, n in zip(sides, shape))  # noqa: B905
    ):
        raise ArgumentError(
            f"`{name}` cannot have the shape {shape}: the model declares ({', '.join(map(str, sides))}).",
            "Give a shape that fits, or export the model with that dimension dynamic.",
        )
    return shape


def _imported(proto: onnx.NodeProto, inputs: list[Node | None], opset: int, weights: files.Weights) -> list[Node]:
    """A node for each of the operator's results."""
    present = [each for each in inputs if each is not None]
    schema = onnx.defs.get_schema(proto.op_type, opset)
    inferred = _inferred(proto, schema, present, opset)
    if proto.op_type == "Identity" and present[0].read:  # how an exporter shares equal weights
        return [replace(present[0], name=proto.output[0])]
    if proto.op_type in _READ_ONLY_THE_SHAPE or all(each.read for each in present):
        for name, type in inferred.items():
            count = math.prod(side.dim_value for side in type.tensor_type.shape.dim)
            nd.check_allocation(8 * count, f"the constant `{name}`", "Check the model and `shapes`.")
        known = [weights.keep(name, values) for name, values in _evaluated(proto, present, opset).items()]
        return [replace(each, operator=proto.op_type, inputs=tuple(inputs)) for each in known]

    attributes = {each.name: _plain(onnx.helper.get_attribute_value(each)) for each in proto.attribute}
    options = operators.options_of(proto.op_type)
    if "num_outputs" in options:
        attributes.setdefault("num_outputs", len(proto.output))
    operands, settings = [], []
    for number, each in enumerate(inputs):
        role = schema.inputs[min(number, len(schema.inputs) - 1)].name
        if role not in options:
            operands.append(each)
        elif each and not each.read:
            raise DefinitionError(
                f"its `{role}` is `{each.name}`, which the inputs' values decide.",
                "It must be known as the model loads.",
            )
        elif each:
            attributes[role] = _plain(each.values.tolist())
            settings.append(each)
    if unknown := attributes.keys() - options:
        raise DefinitionError(f"tekit does not know its attribute `{min(unknown)}`.", "Export with an older opset.")
    for each in filter(None, operands):
        _type_is_supported(each.name, each.dtype)
    for name, type in inferred.items():
        if type.tensor_type.elem_type:
            _type_is_supported(name, onnx.helper.tensor_dtype_to_np_dtype(type.tensor_type.elem_type).name)
    return [
        replace(operators.apply(proto.op_type, operands, name, attributes, number), settings=tuple(settings))
        for number, name in enumerate(proto.output)
        if name
    ]


def _plain(value: Any) -> Any:
    """An attribute as something that can be compared and hashed."""
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value


def _inferred(proto: onnx.NodeProto, schema: Any, inputs: list[Node], opset: int) -> dict[str, onnx.TypeProto]:
    """ONNX's own check of the operands' types and shapes, and what it expects of the results."""
    types, data = {}, {}
    for each in inputs:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype))
        types[each.name] = onnx.helper.make_tensor_type_proto(kind, each.shape)
        # ONNX's check cannot read every int32 setting that it allows. A Range's size, though, needs values of any type.
        if each.read and each.bytes <= files.SMALL and (each.dtype == "int64" or proto.op_type == "Range"):
            data[each.name] = onnx.numpy_helper.from_array(each.values, each.name)
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)


def _evaluated(proto: onnx.NodeProto, inputs: list[Node], opset: int) -> dict[str, Array]:
    """The results by ONNX's reference implementation. An input that is not known lends only its shape."""
    if proto.op_type == "Constant" and proto.attribute[0].name == "value":
        return {proto.output[0]: onnx.numpy_helper.to_array(proto.attribute[0].t)}
    from onnx.reference import ReferenceEvaluator  # slow to import, and a convolutional network seldom needs it

    feeds = {each.name: each.values if each.read else np.broadcast_to(np.float32(0), each.shape) for each in inputs}
    names = list(filter(None, proto.output))
    given, wanted = ([onnx.ValueInfoProto(name=name) for name in side] for side in (feeds, names))
    graph = onnx.helper.make_graph([proto], "constant", given, wanted)
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return {name: np.asarray(values) for name, values in zip(names, results, strict=True)}
