"""The input values at which a definition meets one of its own constants.

    min(A[i] * 0.5 + 1, 6)        A: 0.5, 1 and 6 themselves, and 10, where the clamp starts to act

Each constant is a target for the operand beside it. Targets travel down to the inputs, and each operation on the way
that has a simple inverse is undone.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tekit.backends.inputs.sizes import expressions_of
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.ir.dtypes import BOOL
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Const, Expr, Load, Op, Reduce, Sum, is_static
from tekit.ir.rewrite import nodes
from tekit.runtime.sizes import Sizes

_MOST_TARGETS = 256  # for one node, since a deep pipeline could double them at each stage

# The operand for which the operation gives `target`, when its other operand is the constant `c`.
_Inverse = Callable[[float, float], float]
_LEFT_OPERAND: dict[str, _Inverse] = {
    "add": lambda target, c: target - c,
    "sub": lambda target, c: target + c,
    "mul": np.divide,
    "div": np.multiply,
    "floordiv": np.multiply,
    "truncdiv": np.multiply,
    "shift_left": lambda target, c: target / np.exp2(c),
    "shift_right": lambda target, c: target * np.exp2(c),
}
_RIGHT_OPERAND: dict[str, _Inverse] = {
    "add": _LEFT_OPERAND["add"],
    "sub": lambda target, c: c - target,
    "mul": _LEFT_OPERAND["mul"],
    "div": lambda target, c: np.divide(c, target),
}
_ONLY_OPERAND: dict[str, Callable[[float], float]] = {
    "neg": np.negative,
    "sqrt": np.square,
    "exp": np.log,
    "exp2": np.log2,
    "log": np.exp,
    "log2": np.exp2,
    "tanh": np.arctanh,
}


def find_thresholds(ops: Sequence[Operation], sizes: Sizes) -> dict[Tensor, list[float]]:
    """For each tensor, the values near which the definition may change what it does."""
    targets: dict[Tensor | Expr, list[float]] = defaultdict(list)

    def add(to: Tensor | Expr, values: Iterable[float]) -> None:
        finite = [float(value) for value in values if math.isfinite(value)]
        targets[to] = list(dict.fromkeys(targets[to] + finite))[:_MOST_TARGETS]

    with np.errstate(all="ignore"):
        for op in reversed(ops):
            if isinstance(op, ComputeOp):
                for tensor, body in zip(op.outputs, op.body, strict=True):
                    add(body, targets[tensor])
                for node in sorted(nodes(op.body), key=lambda node: -node.depth):  # each before its operands
                    if node.reads:
                        for to, values in _hand_down(node, targets[node], sizes):
                            add(to, values)
            else:
                for source in op.input_tensors:
                    add(source, [value for tensor in op.outputs for value in targets[tensor]])
            written = [node for node in nodes(expressions_of(op)) if isinstance(node, Const)]
            for source in op.input_tensors:
                add(source, [node.value for node in written if node.type not in ("index", BOOL)])
    return {tensor: targets[tensor] for op in ops for tensor in op.outputs}


def _hand_down(node: Expr, targets: list[float], sizes: Sizes) -> list[tuple[Tensor | Expr, list[float]]]:
    """What `node`'s operands must be for it to give `targets`, or to meet its own constants."""
    if isinstance(node, Load):
        return [(node.source, targets)]
    if isinstance(node, Reduce):
        return [(arg, targets) for arg in (*node.source, *node.init) if arg.reads]
    constants = [float(evaluate(arg, sizes)) for arg in node.args if is_static(arg) and arg.type != BOOL]
    inherited = [] if node.type == BOOL else targets
    return [
        (arg, constants + inherited + [_undo(node, position, target, constants) for target in inherited])
        for position, arg in enumerate(node.args)
        if arg.reads
    ]


def _undo(node: Expr, position: int, target: float, constants: list[float]) -> float:
    match node:
        case Sum(_, coefficients, constant):
            return (target - constant) / coefficients[position]
        case Op(name) if name in _ONLY_OPERAND:
            return _ONLY_OPERAND[name](target)
        case Op(name) if constants:
            inverses = _LEFT_OPERAND if position == 0 else _RIGHT_OPERAND
            if name in inverses:
                return inverses[name](target, constants[0])
    return target
