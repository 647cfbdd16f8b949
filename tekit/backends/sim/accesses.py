"""The record of a run: a row for each load and store, in order, and what the model makes of each.

Everything is a NumPy column, so a question is a mask: `accesses.element[accesses.writes & (accesses.line == 7)]`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tekit.backends.sim.caches import misses
from tekit.backends.sim.dependences import is_same_element
from tekit.backends.sim.models import Integers, Mask, Model, changes, firsts, pairs, runs
from tekit.backends.sim.records import AccessSite, Recorder
from tekit.backends.sim.state import RunState
from tekit.dsl.tensor import ComputeOp
from tekit.ir.dtypes import INDEX, size_of
from tekit.ir.expr import Cast, Expr, Op, Select, Var
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Buffer, Let, Store
from tekit.ir.visit import walk
from tekit.runtime import texture
from tekit.runtime.sizes import elements_of, shape_of, value_of

WORD = 4  # bytes in a bank


class Accesses:
    """The columns. Those that take work to find are found on first use."""

    def __init__(self, state: RunState, recorder: Recorder, model: Model, overlapping: set[Buffer]) -> None:
        self.model = model
        self.sizes = state.analysis.sizes
        self.sites = state.sites
        self.launches = recorder.launches
        self.barriers = recorder.barriers
        self._lines = state.faults.lines
        self._program = state.program
        params = [param for param in state.program.params if isinstance(param, Buffer)]
        self.buffers = tuple(dict.fromkeys([*params, *[site.buffer for site in self.sites]]))
        # The buffers that hold only a region of their tensor.
        self.regions = {buffer for buffer, memory in state.memories.items() if memory.is_region}
        self.overlapping = overlapping  # buffers that the steps left out of a sample may compute again
        columns = recorder.columns()
        self.site: Integers = columns["site"]  # which of `sites`
        self.order = runs(columns["time"])  # the instruction: a block's threads and a vector's lanes share one
        self.offset: Integers = columns["offset"]  # in the buffer
        self.element: Integers = columns["element"]  # flat, in `shape_of(buffer)`; -1 where that is unknown
        # These three are -1 outside a kernel.
        self.launch: Integers = columns["launch"]
        self.block: Integers = columns["block"]
        self.thread: Integers = columns["thread"]
        self.weight: NDArray[np.float64] = columns["weight"]  # how many accesses of the whole run this one stands for

    def __len__(self) -> int:
        return len(self.site)

    def shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        """The shape that `element` counts in: the whole tensor's, even if the buffer holds only a region of it."""
        return shape_of(buffer.tensor if buffer in self.regions else buffer, self.sizes)

    def by_site(self, fact: Callable[[AccessSite], object], dtype: DTypeLike) -> NDArray[Any]:
        """A column, from something known of each load and store in the program's text."""
        return np.array([fact(site) for site in self.sites], dtype)[self.site]

    def by_buffer(self, fact: Callable[[Buffer], object], dtype: DTypeLike) -> NDArray[Any]:
        facts = {buffer: fact(buffer) for buffer in self.buffers}
        return self.by_site(lambda site: facts[site.buffer], dtype)

    def _scatter(self, rows: Integers, values: NDArray[Any]) -> NDArray[Any]:
        """A whole column with `values` in `rows`, and zeros elsewhere."""
        column = np.zeros(len(self), values.dtype)
        column[rows] = values
        return column

    @cached_property
    def buffer(self) -> Integers:
        """Which of `buffers`."""
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        return self.by_buffer(numbers.get, np.int32)

    @cached_property
    def writes(self) -> Mask:
        return self.by_site(lambda site: site.writes, bool)

    @cached_property
    def line(self) -> Integers:
        """Of the printed IR, counted from 1."""
        return self.by_site(lambda site: self._lines[site.stmt][0], np.int32)

    @cached_property
    def bytes(self) -> Integers:
        return self.by_buffer(lambda buffer: size_of(buffer.dtype), np.int8)

    @cached_property
    def address(self) -> Integers:
        """In bytes, were the buffers laid end to end, each starting on a line and on a segment."""
        alignment = math.lcm(self.model.line_bytes, self.model.segment_bytes)
        starts: dict[Buffer, int] = {}
        end = 0
        for buffer in self.buffers:
            starts[buffer] = end
            size = elements_of(buffer, self.sizes) * size_of(buffer.dtype)
            end += -(-size // alignment) * alignment
        start: Integers = self.by_buffer(starts.get, np.int64)
        return start + self.offset * self.bytes

    @cached_property
    def first_touch(self) -> Mask:
        """Whether nothing has touched this place before."""
        return firsts(self.address)

    @cached_property
    def _lets(self) -> dict[Var, Expr]:
        return {stmt.var: stmt.value for stmt in walk(self._program) if isinstance(stmt, Let)}

    def _nodes(self, store: Store) -> list[Expr]:
        """The nodes of a stored value, and of the `Let`s that it uses."""
        return nodes([store.value, *[self._lets[var] for var in store.value.free if var in self._lets]])

    @cached_property
    def computes(self) -> Mask:
        """Whether it is the store that begins an element of a stage, rather than one that adds to it."""

        def begins(site: AccessSite) -> bool:
            store, tensor = site.stmt, site.buffer.tensor
            if not (site.writes and isinstance(store, Store) and tensor and isinstance(tensor.op, ComputeOp)):
                return False
            if not store.element and shape_of(tensor, self.sizes) != shape_of(site.buffer, self.sizes):
                return False  # an intrinsic's store does not say where in the tensor its region lies
            return not any(is_same_element(node, store) for node in self._nodes(store))

        is_beginning: Mask = self.by_site(begins, bool)
        return is_beginning & (self.element >= 0)

    @cached_property
    def recomputes(self) -> Mask:
        """Whether it begins an element that was computed before."""
        rows = self.computes.nonzero()[0]
        return self._scatter(rows, ~firsts(pairs(self.buffer[rows], self.element[rows])))

    @cached_property
    def operations(self) -> Integers:
        """For a store, the arithmetic on data that makes its value. Arithmetic on indices is free."""

        def count(site: AccessSite) -> int:
            used = self._nodes(site.stmt) if site.writes and isinstance(site.stmt, Store) else []
            return sum(isinstance(node, Op | Select | Cast) and node.args[-1].type != INDEX for node in used)

        return self.by_site(count, np.int32)

    def _on_gpu(self, scope: Callable[[Buffer], bool]) -> Mask:
        in_scope: Mask = self.by_buffer(scope, bool)
        return in_scope & (self.launch >= 0)

    @cached_property
    def is_global(self) -> Mask:
        """Whether a GPU's thread goes to global memory for it. Textures are read another way."""
        return self._on_gpu(lambda buffer: buffer.scope.startswith("global")) & ~self.is_texture

    @cached_property
    def is_shared(self) -> Mask:
        return self._on_gpu(lambda buffer: buffer.scope == "shared")

    @cached_property
    def is_texture(self) -> Mask:
        """Whether a GPU's thread reads it from a texture."""
        return self._on_gpu(texture.is_texture) & ~self.writes

    @cached_property
    def visit(self) -> Integers:
        """Counts up with each block of each launch, all of which start with cold caches. The host's is always 0."""
        return np.where(self.launch < 0, 0, runs(self.launch, self.block) + 1)

    @cached_property
    def is_cached(self) -> Mask:
        """Whether it goes through the cache: all that a CPU does, and a GPU's use of global memory."""
        return (self.launch < 0) | self.is_global

    @cached_property
    def cache_miss(self) -> Mask:
        rows = self.is_cached.nonzero()[0]
        line = self.address[rows] // self.model.line_bytes
        tags = pairs(self.visit[rows], line)  # a block finds none of the lines that an earlier one used
        return self._scatter(rows, misses(tags, line % self.model.sets, self.model.ways))

    @cached_property
    def request(self) -> Integers:
        """Counts up with each instruction of each warp."""
        return runs(self.order, self.thread // self.model.warp)

    @cached_property
    def opens_request(self) -> Mask:
        return changes(self.request)

    @cached_property
    def transaction(self) -> Mask:
        """Whether it is its request's first access to a segment of global memory."""
        rows = self.is_global.nonzero()[0]
        segment = self.address[rows] // self.model.segment_bytes
        return self._scatter(rows, firsts(pairs(self.request[rows], segment)))

    @cached_property
    def bank(self) -> Integers:
        """The bank that it would be in, were it in shared memory."""
        return self.offset * self.bytes // WORD % self.model.banks

    @cached_property
    def bank_passes(self) -> tuple[Integers, Integers]:
        """On each shared request's first row: the passes that its busiest bank needs, and the fewest that could do.

        Threads that use the same word are served together.
        """
        rows = self.is_shared.nonzero()[0]
        rows = rows[firsts(pairs(self.request[rows], self.address[rows] // WORD))]
        first_rows = rows[changes(self.request[rows])]
        request = runs(self.request[rows])  # numbered afresh, among the shared requests only
        banks = self.model.banks
        # Each request has a queue of words at each bank. Sorting brings the words of a queue together.
        queues = np.sort(request * banks + self.bank[rows])
        queue_starts = np.flatnonzero(changes(queues))
        place_in_queue = np.arange(len(queues)) - queue_starts[runs(queues)] + 1
        passes = np.zeros(len(first_rows), np.int32)
        np.maximum.at(passes, queues // banks, place_in_queue.astype(np.int32))
        words = np.bincount(request, np.maximum(self.bytes[rows] // WORD, 1), len(first_rows))
        fewest = np.minimum(np.ceil(words / banks), passes).astype(np.int32)
        return self._scatter(first_rows, passes), self._scatter(first_rows, fewest)

    @cached_property
    def texel(self) -> tuple[Integers, Integers]:
        """The row and column in its image, for an access to a texture."""

        def width_of(buffer: Buffer) -> int:
            if not texture.is_texture(buffer):
                return 1
            return max(value_of(texture.sides(buffer)[1], self.sizes), 1)

        width = self.by_buffer(width_of, int)
        return np.divmod(self.offset // texture.LANES, width)

    @cached_property
    def fetch(self) -> Mask:
        """Whether it fetches a texel. A thread that reads all four lanes as a vector fetches once."""
        rows = self.is_texture.nonzero()[0]
        reader = runs(self.order[rows], self.thread[rows])
        return self._scatter(rows, firsts(pairs(reader, self.offset[rows] // texture.LANES)))

    @cached_property
    def texture_miss(self) -> Mask:
        rows = self.fetch.nonzero()[0]
        row, column = (side[rows] // self.model.texture_tile for side in self.texel)
        tiles = pairs(pairs(self.visit[rows], self.buffer[rows]), pairs(row, column))
        one_set = np.zeros(len(rows), np.int8)  # the texture cache is fully associative
        return self._scatter(rows, misses(tiles, one_set, self.model.texture_tiles))
