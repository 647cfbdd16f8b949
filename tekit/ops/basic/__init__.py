"""The small operators, with the meanings that TVM's `topi` gave them.

Each result has one of topi's tags too: "elemwise", "broadcast", "injective" or "comm_reduce".
"""

# ruff: noqa: F405

from tekit.ops.basic.indexing import *
from tekit.ops.basic.normalization import *
from tekit.ops.basic.pieces import *
from tekit.ops.basic.pointwise import *
from tekit.ops.basic.reductions import *
from tekit.ops.basic.shapes import *

__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "argmax", "argmin", "asin", "asinh", "atan", "atanh", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "concatenate", "const_matrix",
    "cos", "cosh", "dilate", "divide", "equal", "erf", "exp", "expand_dims", "flatten", "flip", "floor", "floor_divide",
    "floor_mod", "full", "full_like", "gelu", "get_pad_tuple", "greater", "greater_equal", "identity", "isfinite",
    "isinf", "isnan", "layer_norm", "leaky_relu", "left_shift", "less", "less_equal", "log", "log2", "log10",
    "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "max", "maximum", "mean", "min",
    "minimum", "mod", "multiply", "negative", "not_equal", "pad", "power", "prod", "relu", "relu_grad", "repeat",
    "reshape", "right_shift", "rms_norm", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "softmax", "split",
    "sqrt", "squeeze", "stack", "strided_slice", "subtract", "sum", "take", "tan", "tanh", "tile", "transpose", "where",
]  # fmt: skip
