"""`tvm.get_global_func`: registered functions, and the two with which TVM's users looked inside tensorize."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tekit
from tekit import te
from tekit.backends import externs, nd
from tekit.classic.absent import AbsentName, explain
from tekit.errors import DefinitionError


def infer_tensorize_region(stage: te.Stage, dom_map: Any) -> list[dict[Any, Any]]:
    """The range of each output axis in one tile, and the box of each input that the tile reads."""
    match = tekit.match(stage.schedule, stage)
    if not match.operands:
        raise match.error()
    written = next(operand for operand in match.operands if operand.is_output)
    read = {operand.tensor: list(operand.region) for operand in match.operands if not operand.is_output}
    return [dict(zip(stage.op.axis, written.region, strict=True)), read]


def match_tensorize_body(stage: te.Stage, out_dom: Any, in_region: Any, intrin: te.TensorIntrin) -> Any:
    """The stage's rule in the intrinsic's own tensors and axes, or the reason why it cannot be written so."""
    axis = next((axis for axis, mark in stage.marks.items() if mark.kind == "tensorized"), None)
    match = tekit.match(stage.schedule, stage, axis, None if axis is None else intrin)
    if not match.ok:
        raise match.error()
    return intrin.op.body


_BUILT_IN: dict[str, Callable[..., Any]] = {
    "test.op.InferTensorizeRegion": infer_tensorize_region,
    "test.op.MatchTensorizeBody": match_tensorize_body,
}


@dataclass(frozen=True)
class _Packed:
    """A function that gets `tvm.nd` arrays, as TVM's packed functions do. They view the program's memory."""

    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*[nd.HostArray(arg) if isinstance(arg, np.ndarray) else arg for arg in args])


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = True) -> Any:
    """Let `call_packed` reach a Python function, which gets each buffer as a `tvm.nd` array.

    One given to `tekit.register_func` gets NumPy arrays instead, and is compiled by numba.
    """
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    return externs.register_func(func_name, _Packed(f), override)


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    """The function that `register_func` gave this name."""
    try:
        return _BUILT_IN.get(name) or externs.lookup(name)
    except DefinitionError:
        if allow_missing:
            return None
        raise AbsentName(*explain(name, name, _BUILT_IN)) from None
