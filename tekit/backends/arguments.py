"""Check the arguments of a call, and hand a back end arrays that it can trust.

Whatever is given, the back end sees contiguous, aligned arrays of the right shapes and types, and no
output shares memory with anything else. An array that is not like that is copied in, and out again.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tekit.backends import nd
from tekit.backends.sizes import Sizes, Solver
from tekit.dsl.tensor import PlaceholderOp
from tekit.errors import ArgumentError
from tekit.ir.dtypes import BOOL, FLOATS, LIMITS
from tekit.ir.expr import Const, Var
from tekit.ir.stmt import Buffer, Program, Store
from tekit.ir.visit import accessed, walk


@dataclass(slots=True)
class Arguments:
    """One call, checked."""

    arrays: dict[Buffer, Any]  # in the parameters' order: NumPy arrays, or arrays on the function's own device
    sizes: Sizes  # every symbolic size and scalar parameter, as a Python number
    copies: list[tuple[Any, Any]]  # (the caller's output, its stand-in)

    def finish(self) -> None:
        """Give the caller the results that were written to stand-ins."""
        for original, stand_in in self.copies:
            if isinstance(original, nd.NDArray):
                original.copyfrom(stand_in)
            else:
                original[...] = stand_in


class Signature:
    """What a program asks of its arguments."""

    def __init__(self, program: Program) -> None:
        self.params = program.params
        self.solver = Solver(program)
        stored = {stmt.buffer for stmt in walk(program) if isinstance(stmt, Store)}
        written = accessed(program.body)[1]
        buffers = self.solver.buffers
        # A function called with a whole input may write to it, but seldom does, so that is no output.
        self.outputs = [each for each in buffers if each in stored or (each in written and not is_input(each))]
        self.written = [each for each in buffers if each in written]
        self._solve = lru_cache(maxsize=64)(self._sizes_for)

    def bind(self, args: Sequence[Any], device: nd.Device = nd.HOST, hidden: int = 0) -> Arguments:
        """Check `args`, of which the caller did not give the last `hidden`. Arrays on `device` stay there."""
        if len(args) != len(self.params):
            names = [param.name for param in self.params[: len(self.params) - hidden]]
            raise ArgumentError(
                f"this function takes {len(names)} arguments ({', '.join(names)}), and was given {len(args) - hidden}.",
                "Pass an array for each tensor, the outputs too.",
            )
        given: dict[Buffer, Any] = {}
        scalars: Sizes = {}
        for param, value in zip(self.params, args, strict=True):
            if isinstance(param, Var):
                scalars[param] = scalar_for(param, value)
            else:
                given[param] = self._array_for(param, value)
        whole = tuple(scalars.items())
        sizes = self._solve(tuple([array.shape for array in given.values()]), whole) | scalars
        call = Arguments({}, sizes, [])
        for buffer, array in given.items():
            rivals = [other for other in self.outputs if other is not buffer and _overlap(array, given[other])]
            if rivals and buffer in self.outputs:
                raise ArgumentError(
                    f"the outputs `{buffer.name}` and `{rivals[0].name}` share memory, so each would spoil the other.",
                    "Give each its own array.",
                )
            call.arrays[buffer] = usable = self._usable(buffer, array, device, bool(rivals))
            if usable is not array and buffer in self.written and not rivals and _is_writeable(array):
                call.copies.append((array, usable))
        return call

    def _sizes_for(self, shapes: tuple[tuple[int, ...], ...], scalars: tuple[tuple[Var, Any], ...]) -> Sizes:
        return self.solver.solve(dict(zip(self.solver.buffers, shapes, strict=True)), dict(scalars))

    def _array_for(self, buffer: Buffer, value: Any) -> Any:
        is_output = buffer in self.outputs
        if isinstance(value, nd.HostArray):
            value = value.memory
        elif isinstance(value, np.ma.MaskedArray):
            raise ArgumentError(f"`{buffer.name}` was given a masked array.", "Pass array.filled(value).")
        elif isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not is_output):
            value = np.asarray(value)
        elif not isinstance(value, nd.NDArray):
            raise ArgumentError(
                f"`{buffer.name}` must be a NumPy array or a tekit.nd array, not {type(value).__name__}.",
                f"Make one with np.{'empty(shape' if is_output else 'asarray(values'}, {buffer.dtype!r}).",
            )
        if value.dtype != buffer.dtype and (found := np.dtype(value.dtype).name) != buffer.dtype:
            raise ArgumentError(
                f"`{buffer.name}` holds {buffer.dtype}, but the array given holds {found}.",
                f"Convert the array with .astype({buffer.dtype!r}), or declare the tensor with another dtype.",
            )
        if is_output and not _is_writeable(value):
            raise ArgumentError(f"`{buffer.name}` is an output, but the array given is read-only.", "Pass a copy.")
        if is_output and isinstance(value, np.ndarray) and _repeats_elements(value):
            raise ArgumentError(
                f"`{buffer.name}` is an output, but elements of the array given share memory.", "Pass a copy."
            )
        return value

    def _usable(self, buffer: Buffer, array: Any, device: nd.Device, overlaps: bool) -> Any:
        if isinstance(array, nd.NDArray):
            if array.device != device:
                return array.numpy()
            return array.copyto(device) if overlaps else array
        flags = array.flags
        plain = flags.c_contiguous and flags.aligned and array.dtype.isnative
        if plain and not overlaps and (flags.writeable or buffer not in self.written):
            return array
        stand_in = nd.aligned(array.shape, buffer.dtype)
        stand_in[...] = array
        return stand_in


def is_input(buffer: Buffer) -> bool:
    """Whether the buffer is a placeholder's."""
    return buffer.tensor is not None and isinstance(buffer.tensor.op, PlaceholderOp)


def scalar_for(var: Var, value: Any) -> Any:
    """`value` as the Python number that the scalar parameter `var` takes."""
    if isinstance(value, Const):
        value = value.value
    elif isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if var.type in FLOATS and isinstance(value, numbers.Real):
        with np.errstate(over="ignore"):
            return float(np.dtype(var.type).type(value))
    if not isinstance(value, int):
        kind = "number" if var.type in FLOATS else "whole number"
        raise ArgumentError(f"`{var.name}` is a scalar of type {var.dtype}, so it takes a {kind}, not {value!r:.60}.")
    lo, hi = max(var.lo, LIMITS[var.dtype][0]), min(var.hi, LIMITS[var.dtype][1])
    if not lo <= value <= hi:
        raise ArgumentError(f"`{var.name}` must be from {lo} to {hi}, and was given {value}.")
    return bool(value) if var.type == BOOL else int(value)


def _is_writeable(array: Any) -> bool:
    return isinstance(array, nd.NDArray) or bool(array.flags.writeable)


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, nd.NDArray) or isinstance(b, nd.NDArray):
        return a is b
    try:  # the even and the odd columns of one array share their bounds, but no element
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _repeats_elements(array: Any) -> bool:
    """Whether some stride steps less far than the smaller ones reach, as in a broadcast or a sliding window."""
    if array.flags.forc:
        return False
    reach = array.itemsize
    for stride, extent in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (extent - 1)
    return False
