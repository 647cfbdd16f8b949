"""Check the arguments of a call, and hand a back end arrays that it can trust.

Whatever is given, the back end sees contiguous, aligned arrays of the right shapes and types, and no
output shares memory with anything else. An array that is not like that is copied in, and out again.
"""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.dsl.tensor import PlaceholderOp
from tekit.errors import ArgumentError
from tekit.ir.dtypes import BOOL, FLOATS, LIMITS
from tekit.ir.expr import Const, Var
from tekit.ir.stmt import Buffer, Program, Store
from tekit.ir.visit import accessed, walk
from tekit.runtime import dlpack, nd
from tekit.runtime.sizes import Sizes, Solver

HostMemory = NDArray[np.generic]
Array = HostMemory | nd.NDArray


@dataclass(slots=True)
class Arguments:
    """One call, checked."""

    arrays: dict[Buffer, Any]  # in the parameters' order: NumPy arrays, or arrays on the function's own device
    sizes: Sizes  # every symbolic size and scalar parameter, as a Python number
    copies: list[tuple[Array, Array]]  # the caller's output, and the copy that is written in its place

    def finish(self) -> None:
        """Give the caller the results that were written to copies."""
        for original, copy in self.copies:
            if isinstance(original, nd.NDArray):
                original.copyfrom(copy)
            else:
                original[...] = copy


class Signature:
    """What a program asks of its arguments."""

    def __init__(self, program: Program) -> None:
        self.params = program.params
        self.solver = Solver(program)
        stored = {stmt.buffer for stmt in walk(program) if isinstance(stmt, Store)}
        written = accessed(program.body)[1]
        buffers = self.solver.buffers
        # An input that is passed whole to a registered function counts as written, but is not an output.
        self.outputs = [each for each in buffers if each in stored or (each in written and not is_input(each))]
        self.written = [each for each in buffers if each in written]
        self._solve = lru_cache(maxsize=64)(self._sizes_for)

    def bind(self, args: Sequence[object], device: nd.Device = nd.HOST, hidden: int = 0) -> Arguments:
        """Check `args`, of which the caller did not give the last `hidden`. Arrays on `device` stay there."""
        if len(args) != len(self.params):
            names = [param.name for param in self.params[: len(self.params) - hidden]]
            raise ArgumentError(
                f"this function takes {len(names)} arguments ({', '.join(names)}), and was given {len(args) - hidden}.",
                "Pass an array for each tensor, the outputs too.",
            )
        given: dict[Buffer, Array] = {}
        scalars: Sizes = {}
        for param, value in zip(self.params, args, strict=True):
            if isinstance(param, Var):
                scalars[param] = scalar_for(param, value)
            else:
                given[param] = self._array_for(param, value)
        shapes = tuple([array.shape for array in given.values()])
        sizes = self._solve(shapes, tuple(scalars.items())) | scalars
        call = Arguments({}, sizes, [])
        for buffer, array in given.items():
            aliases = [other for other in self.outputs if other is not buffer and _overlap(array, given[other])]
            if aliases and buffer in self.outputs:
                raise ArgumentError(
                    f"the outputs `{buffer.name}` and `{aliases[0].name}` share memory, so each would spoil the other.",
                    "Give each its own array.",
                )
            usable = self._usable(buffer, array, device, overlaps=bool(aliases))
            call.arrays[buffer] = usable
            if usable is not array and buffer in self.written and not aliases and _is_writeable(array):
                call.copies.append((array, usable))
        return call

    def _sizes_for(self, shapes: tuple[tuple[int, ...], ...], scalars: tuple[tuple[Var, float], ...]) -> Sizes:
        return self.solver.solve(dict(zip(self.solver.buffers, shapes, strict=True)), dict(scalars))

    def _array_for(self, buffer: Buffer, value: object) -> Array:
        """`value`, if it is an array of the right type that can serve as `buffer`."""
        is_output = buffer in self.outputs
        if isinstance(value, nd.HostArray):
            value = value.memory
        # NumPy imports `np.ma` on first use, and a fork by another thread during that would hang its child.
        elif type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise ArgumentError(f"`{buffer.name}` was given a masked array.", "Pass array.filled(value).")
        elif isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not is_output):
            value = np.asarray(value)
        elif _is_foreign(value):
            value = dlpack.view(value, f"the tensor given for `{buffer.name}`")
            if is_output and not value.flags.writeable:
                raise ArgumentError(
                    f"`{buffer.name}` is an output, but the tensor given is read-only, or its library's DLPack is "
                    "older than 1.0 and cannot say that it is not.",
                    "Pass tekit.nd.empty(shape, dtype), and view that with the library's from_dlpack.",
                )
        elif not isinstance(value, nd.NDArray):
            raise ArgumentError(
                f"`{buffer.name}` must be a NumPy array, a tekit.nd array or a tensor with DLPack, such as PyTorch's, "
                f"not {type(value).__name__}.",
                f"Make one with np.{'empty(shape' if is_output else 'asarray(values'}, {buffer.dtype!r}).",
            )
        # A byte-swapped float32 is another dtype, with the same name.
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

    def _usable(self, buffer: Buffer, array: Array, device: nd.Device, overlaps: bool) -> Array:
        """`array` itself if the back end can use it in place, and else a copy."""
        if isinstance(array, nd.NDArray):
            if array.device != device:
                on_host: HostMemory = array.numpy()
                return on_host
            return array.copyto(device) if overlaps else array
        flags = array.flags
        is_plain = flags.c_contiguous and flags.aligned and array.dtype.isnative
        if is_plain and not overlaps and (flags.writeable or buffer not in self.written):
            return array
        copy: HostMemory = nd.aligned(array.shape, buffer.dtype)
        copy[...] = array
        return copy


def unwrapped(args: Sequence[object]) -> list[object]:
    """`args`, with NumPy views in place of other arrays on the host. What `bind` may have to refuse stays as it is."""
    views = list(args)
    for place, value in enumerate(args):
        if type(value) is nd.HostArray:
            views[place] = value.memory
        elif _is_foreign(value):
            with contextlib.suppress(ArgumentError):
                view = dlpack.view(value, "")
                views[place] = view if view.flags.writeable else value
    return views


def _is_foreign(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | nd.NDArray)


def is_input(buffer: Buffer) -> bool:
    """Whether the buffer is a placeholder's."""
    return buffer.tensor is not None and isinstance(buffer.tensor.op, PlaceholderOp)


def scalar_for(var: Var, value: object) -> float:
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
    least, most = LIMITS[var.dtype]
    lo, hi = max(var.lo, least), min(var.hi, most)
    if not lo <= value <= hi:
        raise ArgumentError(f"`{var.name}` must be from {lo} to {hi}, and was given {value}.")
    return bool(value) if var.type == BOOL else int(value)


def _is_writeable(array: Array) -> bool:
    return isinstance(array, nd.NDArray) or bool(array.flags.writeable)


def _overlap(a: Array, b: Array) -> bool:
    if isinstance(a, nd.NDArray) or isinstance(b, nd.NDArray):
        return a is b
    try:  # the even and the odd columns of one array share their bounds, but no element
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _repeats_elements(array: HostMemory) -> bool:
    """Whether two indices may name one element, as in a broadcast or a sliding window.

    They cannot if each axis's stride jumps clear over all the memory that the axes with smaller strides span.
    """
    if array.flags.forc:
        return False
    axes = [(abs(stride), extent) for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
    span = array.itemsize
    for stride, extent in sorted(axes):
        if stride < span:
            return True
        span += stride * (extent - 1)
    return False
