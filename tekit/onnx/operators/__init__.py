"""The table from ONNX's operators to definitions.

A definition takes the operator's inputs as tensors, and its attributes by keyword. An input that it also takes by
keyword, such as a Reshape's `shape`, must be known as the model loads. The five groups tell the passes what may fuse.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tekit import ops, te
from tekit.onnx.graph import Node, Shape
from tekit.onnx.operators import layers, pointwise, shapes, windows

Definition = Callable[..., Any]

# Each element comes from the same place in each operand.
POINTWISE: dict[str, Definition] = {
    "Abs": ops.abs, "Add": ops.add, "And": ops.logical_and, "Cast": pointwise.cast, "Ceil": ops.ceil,
    "Clip": pointwise.clip, "Cos": ops.cos, "Div": ops.divide, "Elu": pointwise.elu, "Equal": ops.equal,
    "Erf": ops.erf, "Exp": ops.exp, "Floor": ops.floor, "Gelu": pointwise.gelu, "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal, "HardSigmoid": pointwise.hard_sigmoid, "HardSwish": pointwise.hard_swish,
    "IsInf": pointwise.is_inf, "IsNaN": ops.isnan, "LeakyRelu": pointwise.leaky_relu, "Less": ops.less,
    "LessOrEqual": ops.less_equal, "Log": ops.log, "Max": pointwise.of_all(ops.maximum),
    "Min": pointwise.of_all(ops.minimum), "Mod": pointwise.mod, "Mul": ops.multiply, "Neg": ops.negative,
    "Not": ops.logical_not, "Or": ops.logical_or, "Pow": pointwise.power, "PRelu": pointwise.prelu,
    "Reciprocal": pointwise.reciprocal, "Relu": ops.relu, "Round": pointwise.round_to_even, "Sigmoid": ops.sigmoid,
    "Sign": ops.sign, "Sin": ops.sin, "Softplus": pointwise.softplus, "Sqrt": ops.sqrt, "Sub": ops.subtract,
    "Sum": pointwise.of_all(ops.add), "Swish": pointwise.swish, "Tanh": ops.tanh, "Where": ops.where,
    "Xor": ops.logical_xor,
}  # fmt: skip
# The same memory under another shape.
VIEWS: dict[str, Definition] = {
    "Dropout": shapes.dropout, "Flatten": shapes.flatten, "Identity": ops.identity, "Reshape": shapes.reshape,
    "Squeeze": shapes.squeeze, "Unsqueeze": shapes.unsqueeze,
}  # fmt: skip
# Each element is a copy of one from elsewhere.
MOVES: dict[str, Definition] = {
    "CastLike": pointwise.cast_like, "Concat": shapes.concat, "Expand": shapes.expand, "Gather": shapes.gather,
    "GatherElements": shapes.gather_elements, "GatherND": shapes.gather_nd, "Pad": shapes.pad, "Slice": shapes.sliced,
    "Split": shapes.split, "Tile": shapes.tile, "Transpose": shapes.transpose, "Trilu": shapes.triangle,
}  # fmt: skip
REDUCTIONS: dict[str, Definition] = {
    "ReduceL2": layers.reduction(layers.length, 0), "ReduceMax": layers.reduction(ops.max, -1),
    "ReduceMean": layers.reduction(ops.mean, 0), "ReduceMin": layers.reduction(ops.min, 1),
    "ReduceSum": layers.reduction(ops.sum, 0),
}  # fmt: skip
# Each element comes from many. A kernel has at most one of these or of the reductions.
LAYERS: dict[str, Definition] = {
    "ArgMax": layers.argmax, "AveragePool": windows.average_pool, "BatchNormalization": layers.batch_norm,
    "Conv": windows.conv, "CumSum": layers.cumulative_sum, "Gemm": layers.gemm,
    "GlobalAveragePool": windows.global_pool(ops.mean), "GlobalMaxPool": windows.global_pool(ops.max),
    "GroupNormalization": layers.group_norm, "InstanceNormalization": layers.instance_norm,
    "LayerNormalization": layers.layer_norm, "LogSoftmax": layers.log_softmax, "MatMul": layers.matmul,
    "MaxPool": windows.max_pool, "RMSNormalization": layers.rms_norm, "Softmax": layers.softmax,
}  # fmt: skip

STANDARD = POINTWISE | VIEWS | MOVES | REDUCTIONS | LAYERS
LAYERS["FlashAttention"] = layers.attention  # only the passes make this one
TABLE = STANDARD | LAYERS


@functools.cache
def options_of(operator: str) -> frozenset[str]:
    """The names that an operator's definition takes by keyword."""
    parameters = inspect.signature(TABLE[operator]).parameters.values()
    return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


def define(
    operator: str, operands: Sequence[te.Tensor | None], attributes: Mapping[str, Any], output: int
) -> te.Tensor:
    """One result of an operator, as a tensor expression."""
    made = TABLE[operator](*operands, **attributes)
    result: te.Tensor = made if isinstance(made, te.Tensor) else made[output]
    return result


def apply(
    operator: str,
    inputs: Sequence[Node | None],
    name: str,
    attributes: Mapping[str, Any] | None = None,
    output: int = 0,
) -> Node:
    """A node. Its definition alone says what its shape and type are."""
    attributes = attributes or {}
    types = tuple([each and (each.shape, each.dtype) for each in inputs])
    shape, dtype = _result_type(operator, types, tuple(attributes.items()), output)
    return Node(operator, tuple(inputs), name, shape, dtype, attributes, output)


@functools.lru_cache(maxsize=1024)
def _result_type(
    operator: str, types: tuple[tuple[Shape, str] | None, ...], attributes: tuple[tuple[str, Any], ...], output: int
) -> tuple[Shape, str]:
    operands = [te.placeholder(*each, f"input {number}") if each else None for number, each in enumerate(types)]
    result = define(operator, operands, dict(attributes), output)
    return shapes.sides(result), result.dtype
