"""Run built functions one after another, on arrays that share a few blocks of memory."""

from __future__ import annotations

import math
import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tekit.errors import ArgumentError
from tekit.runtime import nd
from tekit.runtime.function import Function
from tekit.runtime.target import Target

_TIMING_SECONDS, _FEWEST_RUNS = 0.3, 3


class Place(NamedTuple):
    """An array that starts a block."""

    block: int
    shape: tuple[int, ...]
    dtype: str


class Step(NamedTuple):
    function: Function
    arguments: tuple[Place, ...]


class Executor:
    """A network without its graph: all that is needed to run it, and all that `tekit.save` keeps."""

    def __init__(
        self, inputs: Mapping[str, Place], outputs: Mapping[str, Place], steps: Sequence[Step], target: Target
    ) -> None:
        self.inputs, self.outputs, self.steps, self.target = dict(inputs), dict(outputs), list(steps), target
        self.device = nd.device(target)
        places = {*inputs.values(), *outputs.values(), *[place for step in steps for place in step.arguments]}
        sizes: dict[int, int] = {}
        for block, shape, dtype in places:
            size = math.prod(side or 1 for side in shape) * np.dtype(dtype).itemsize
            sizes[block] = max(sizes.get(block, 0), size)
        nd.check_allocation(sum(sizes.values()), "the arrays of this network", "Use smaller shapes.")
        blocks = {block: nd.empty(size, "uint8", self.device) for block, size in sizes.items()}
        self._arrays = {place: _view(blocks[place.block], place) for place in places}
        self._calls = [(step.function, [self._argument(place) for place in step.arguments]) for step in steps]
        self._lock = threading.RLock()  # one run at a time, as they share the blocks
        self.set_inputs({name: np.zeros(place.shape, place.dtype) for name, place in inputs.items()})

    def _argument(self, place: Place) -> Any:
        array = self._arrays[place]
        return array.memory if isinstance(array, nd.HostArray) else array  # a call takes NumPy's own most quickly

    def run(self, inputs: Mapping[str, Any]) -> list[nd.Array]:
        """New arrays of the outputs, in the model's order, from an array for each input by name."""
        with self._lock:
            self.set_inputs(inputs)
            for function, arguments in self._calls:
                function(*arguments)
            return [self._arrays[place].numpy() for place in self.outputs.values()]

    def set_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Check the inputs, and copy them in."""
        if not isinstance(inputs, Mapping) or inputs.keys() != self.inputs.keys():
            given = f"{list(inputs)}" if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            example = ", ".join(f'"{name}": ...' for name in self.inputs)
            raise ArgumentError(
                f"the network takes the inputs {list(self.inputs)}, and was given {given}.",
                f"Write run({{{example}}}).",
            )
        for name, place in self.inputs.items():
            values = np.asarray(inputs[name])
            if values.shape != place.shape:
                raise ArgumentError(
                    f"`{name}` has the shape {values.shape}, but the network was compiled for {place.shape}.",
                    "Reshape it, or load the model with other `shapes`.",
                )
            if values.dtype.name != place.dtype:
                raise ArgumentError(
                    f"`{name}` holds {values.dtype}, but the network takes {place.dtype}.",
                    f'Convert it with .astype("{place.dtype}").',
                )
            self._arrays[place].copyfrom(values)

    def last_inputs(self) -> dict[str, nd.Array]:
        """The inputs of the last run, or zeros before the first."""
        with self._lock:
            return {name: self._arrays[place].numpy() for name, place in self.inputs.items()}

    def step_seconds(self) -> list[float]:
        """The median time of each step in whole runs, so that each finds the caches as the others leave them."""
        runs: list[list[float]] = []
        with self._lock:
            self.run(self.last_inputs())  # to warm up
            end = time.perf_counter() + _TIMING_SECONDS
            while len(runs) < _FEWEST_RUNS or time.perf_counter() < end:
                runs.append([_seconds(function, arguments) for function, arguments in self._calls])
        return [statistics.median(times) for times in zip(*runs, strict=True)]

    def __repr__(self) -> str:
        ends = [
            ", ".join(f"{name}: {place.dtype}{list(place.shape)}" for name, place in side.items())
            for side in (self.inputs, self.outputs)
        ]
        return f"<a network from {ends[0]} to {ends[1]} for {self.target}: {len(self.steps)} kernels>"


def _view(block: Any, place: Place) -> nd.NDArray:
    if isinstance(block, nd.HostArray):
        return nd.HostArray(np.ndarray(place.shape, place.dtype, block.memory))
    on_device: nd.NDArray = block.view(place.shape, place.dtype)
    return on_device


def _seconds(function: Function, arguments: Sequence[Any]) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
