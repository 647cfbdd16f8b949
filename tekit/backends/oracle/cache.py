"""The oracle's latest answers, so that checking another schedule of a definition costs only a build and its runs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass

from tekit.backends.inputs.sizes import Data
from tekit.backends.inputs.values import Scaling
from tekit.backends.oracle.approximation import Approximation


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """A definition's inputs and its results, in order. It names no tensor, so it serves every equal definition."""

    inputs: list[Data]
    results: list[Approximation]
    scaling: Scaling

    @property
    def nbytes(self) -> int:
        arrays = [*self.inputs, *[array for result in self.results for array in (result.data, result.error)]]
        return sum(array.nbytes for array in arrays if array is not None)


class ExampleCache:
    """Numbered examples of each definition. The definition that was least recently used is evicted first."""

    def __init__(self, most_bytes: int, most_definitions: int) -> None:
        self._most_bytes, self._most_definitions = most_bytes, most_definitions
        self._examples: OrderedDict[str, dict[int, Example]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str, number: int) -> Example | None:
        with self._lock:
            if key not in self._examples:
                return None
            self._examples.move_to_end(key)
            return self._examples[key].get(number)

    def put(self, key: str, number: int, example: Example) -> None:
        """Keep `example` unless it would evict others of its own definition, which are about to be used again."""
        with self._lock:
            if self._bytes(key) + example.nbytes > self._most_bytes:
                return
            self._examples.setdefault(key, {})[number] = example
            self._examples.move_to_end(key)
            held = sum(map(self._bytes, self._examples))
            while held > self._most_bytes or len(self._examples) > self._most_definitions:
                oldest = next(iter(self._examples))
                held -= self._bytes(oldest)
                del self._examples[oldest]

    def _bytes(self, key: str) -> int:
        return sum(example.nbytes for example in self._examples.get(key, {}).values())
