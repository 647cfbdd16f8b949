"""The small operators, with the meanings that TVM's `topi` gave them.

Each result has one of topi's tags too: "elemwise", "broadcast", "injective" or "comm_reduce".
"""

# ruff: noqa: F405

from tekit.ops.basic.pointwise import *
from tekit.ops.basic.reductions import *
from tekit.ops.basic.shapes import *

__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "argmax", "argmin", "asin", "asinh", "atan", "atanh", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "concatenate", "const_matrix",
    "cos", "cosh", "dilate", "divide", "equal", "erf", "exp", "expand_dims", "flatten", "floor", "floor_divide",
    "floor_mod", "full", "full_like", "get_pad_tuple", "greater", "greater_equal", "identity", "isfinite", "isinf",
    "isnan", "leaky_relu", "left_shift", "less", "less_equal", "log", "log2", "log10", "log_softmax", "logical_and",
    "logical_not", "logical_or", "logical_xor", "max", "maximum", "mean", "min", "minimum", "mod", "multiply",
    "negative", "not_equal", "pad", "power", "prod", "relu", "relu_grad", "reshape", "right_shift", "round", "rsqrt",
    "sigmoid", "sign", "sin", "sinh", "softmax", "sqrt", "squeeze", "subtract", "sum", "tan", "tanh", "transpose",
    "where",
]  # fmt: skip
