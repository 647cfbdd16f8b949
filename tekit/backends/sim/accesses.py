"""The record of a run: a row for each load and store, in order, and what the model makes of each.

Everything is a NumPy column, so a question is a mask: `accesses.element[accesses.writes & (accesses.line == 7)]`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tekit.backends import texture
from tekit.backends.sim.machine import Machine
from tekit.backends.sim.memory import Site
from tekit.backends.sim.models import Model, changes, firsts, misses, pairs, runs
from tekit.backends.sim.records import Recorder
from tekit.backends.sim.survey import is_same_element
from tekit.backends.sizes import elements_of, shape_of, value_of
from tekit.dsl.tensor import ComputeOp
from tekit.ir.dtypes import INDEX, size_of
from tekit.ir.expr import Cast, Expr, Op, Select, Var
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Buffer, Let, Store
from tekit.ir.visit import walk

WORD = 4  # bytes in a bank


class Accesses:
    """The columns. Those that take work to find are found on first use."""

    def __init__(self, machine: Machine, recorder: Recorder, model: Model, overlapping: set[Buffer]) -> None:
        self.model, self.sizes, self.sites = model, machine.survey.sizes, machine.sites
        self.launches, self.barriers = recorder.launches, recorder.barriers
        self._lines, self._program = machine.findings.lines, machine.program
        params = [param for param in machine.program.params if isinstance(param, Buffer)]
        self.buffers = tuple(dict.fromkeys([*params, *[site.buffer for site in self.sites]]))
        self.boxes = {buffer for buffer, memory in machine.memories.items() if memory.is_box}
        self.overlapping = overlapping  # buffers that the steps left out of a sample may compute again
        columns = recorder.columns()
        self.site = columns["site"]  # which of `sites`
        self.order = runs(columns["time"])  # the instruction: a block's threads and a vector's lanes share one
        self.offset = columns["offset"]  # in the buffer
        self.element = columns["element"]  # flat, in `shape_of(buffer)`; -1 where a box's contents are unknown
        self.launch, self.block, self.thread = columns["launch"], columns["block"], columns["thread"]  # or -1
        self.weight = columns["weight"]  # how many accesses of the whole run this one stands for

    def __len__(self) -> int:
        return len(self.site)

    def shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        """The shape that `element` counts in: the whole tensor's, even if the buffer holds only a box of it."""
        return shape_of(buffer.tensor if buffer in self.boxes else buffer, self.sizes)

    def by_site(self, fact: Callable[[Site], Any], dtype: Any) -> Any:
        """A column, from something known of each load and store in the program's text."""
        return np.array([fact(site) for site in self.sites], dtype)[self.site]

    def by_buffer(self, fact: Callable[[Buffer], Any], dtype: Any) -> Any:
        facts = {buffer: fact(buffer) for buffer in self.buffers}
        return self.by_site(lambda site: facts[site.buffer], dtype)

    def _among(self, rows: Any, values: Any) -> Any:
        column = np.zeros(len(self), values.dtype)
        column[rows] = values
        return column

    @cached_property
    def buffer(self) -> Any:
        """Which of `buffers`."""
        return self.by_buffer({buffer: number for number, buffer in enumerate(self.buffers)}.get, np.int32)

    @cached_property
    def writes(self) -> Any:
        return self.by_site(lambda site: site.writes, bool)

    @cached_property
    def line(self) -> Any:
        """Of the printed IR, counted from 1."""
        return self.by_site(lambda site: self._lines[site.stmt][0], np.int32)

    @cached_property
    def bytes(self) -> Any:
        return self.by_buffer(lambda buffer: size_of(buffer.dtype), np.int8)

    @cached_property
    def address(self) -> Any:
        """In bytes, were the buffers laid end to end, each starting on a line and on a segment."""
        unit, starts, end = math.lcm(self.model.line_bytes, self.model.segment_bytes), {}, 0
        for buffer in self.buffers:
            starts[buffer] = end
            end += -(-elements_of(buffer, self.sizes) * size_of(buffer.dtype) // unit) * unit
        return self.by_buffer(starts.get, np.int64) + self.offset * self.bytes

    @cached_property
    def first_touch(self) -> Any:
        """Whether nothing has touched this place before."""
        return firsts(self.address)

    @cached_property
    def _lets(self) -> dict[Var, Expr]:
        return {stmt.var: stmt.value for stmt in walk(self._program) if isinstance(stmt, Let)}

    def _nodes(self, store: Store) -> list[Expr]:
        """The nodes of a stored value, and of the `Let`s that it uses."""
        return nodes([store.value, *[self._lets[var] for var in store.value.free if var in self._lets]])

    @cached_property
    def computes(self) -> Any:
        """Whether it is the store that begins an element of a stage, rather than one that adds to it."""

        def begins(site: Site) -> bool:
            store, tensor = site.stmt, site.buffer.tensor
            if not (site.writes and isinstance(store, Store) and tensor and isinstance(tensor.op, ComputeOp)):
                return False
            if not store.element and shape_of(tensor, self.sizes) != shape_of(site.buffer, self.sizes):
                return False  # an intrinsic's store does not say where in the tensor its box lies
            return not any(is_same_element(node, store) for node in self._nodes(store))

        return self.by_site(begins, bool) & (self.element >= 0)

    @cached_property
    def recomputes(self) -> Any:
        """Whether it begins an element that was computed before."""
        rows = self.computes.nonzero()[0]
        return self._among(rows, ~firsts(pairs(self.buffer[rows], self.element[rows])))

    @cached_property
    def operations(self) -> Any:
        """For a store, the arithmetic on data that makes its value. Arithmetic on indices is free."""

        def count(site: Site) -> int:
            used = self._nodes(site.stmt) if site.writes and isinstance(site.stmt, Store) else []
            return sum(isinstance(node, Op | Select | Cast) and node.args[-1].type != INDEX for node in used)

        return self.by_site(count, np.int32)

    def _on_gpu(self, scope: Callable[[Buffer], bool]) -> Any:
        return self.by_buffer(scope, bool) & (self.launch >= 0)

    @cached_property
    def is_global(self) -> Any:
        """Whether a GPU's thread goes to global memory for it. Textures are read another way."""
        return self._on_gpu(lambda buffer: buffer.scope.startswith("global")) & ~self.is_texture

    @cached_property
    def is_shared(self) -> Any:
        return self._on_gpu(lambda buffer: buffer.scope == "shared")

    @cached_property
    def is_texture(self) -> Any:
        """Whether a GPU's thread reads it from a texture."""
        return self._on_gpu(texture.is_texture) & ~self.writes

    @cached_property
    def visit(self) -> Any:
        """Counts up with each block of each launch, all of which start with cold caches. The host's is always 0."""
        return np.where(self.launch < 0, 0, runs(self.launch, self.block) + 1)

    @cached_property
    def is_cached(self) -> Any:
        """Whether it goes through the cache: all that a CPU does, and a GPU's use of global memory."""
        return (self.launch < 0) | self.is_global

    @cached_property
    def cache_miss(self) -> Any:
        rows = self.is_cached.nonzero()[0]
        line = self.address[rows] // self.model.line_bytes
        return self._among(rows, misses(pairs(self.visit[rows], line), line % self.model.sets, self.model.ways))

    @cached_property
    def request(self) -> Any:
        """Counts up with each instruction of each warp."""
        return runs(self.order, self.thread // self.model.warp)

    @cached_property
    def opens_request(self) -> Any:
        return changes(self.request)

    @cached_property
    def transaction(self) -> Any:
        """Whether it is its request's first access to a segment of global memory."""
        rows = self.is_global.nonzero()[0]
        return self._among(rows, firsts(pairs(self.request[rows], self.address[rows] // self.model.segment_bytes)))

    @cached_property
    def bank(self) -> Any:
        """The bank that it would be in, were it in shared memory."""
        return self.offset * self.bytes // WORD % self.model.banks

    @cached_property
    def bank_passes(self) -> tuple[Any, Any]:
        """On each shared request's first row: the passes that its busiest bank needs, and the fewest that could do.

        Threads that use the same word are served together.
        """
        rows = self.is_shared.nonzero()[0]
        rows = rows[firsts(pairs(self.request[rows], self.address[rows] // WORD))]
        heads, request, banks = rows[changes(self.request[rows])], runs(self.request[rows]), self.model.banks
        places = np.sort(request * banks + self.bank[rows])
        queue = np.arange(len(places)) - np.flatnonzero(changes(places))[runs(places)] + 1
        passes = np.zeros(len(heads), np.int32)
        np.maximum.at(passes, places // banks, queue.astype(np.int32))
        words = np.bincount(request, np.maximum(self.bytes[rows] // WORD, 1), len(heads))
        return self._among(heads, passes), self._among(heads, np.minimum(-(-words // banks), passes).astype(np.int32))

    @cached_property
    def texel(self) -> tuple[Any, Any]:
        """The row and column in its image, for an access to a texture."""
        width = self.by_buffer(
            lambda each: max(value_of(texture.sides(each)[1], self.sizes), 1) if texture.is_texture(each) else 1, int
        )
        return np.divmod(self.offset // texture.LANES, width)

    @cached_property
    def fetch(self) -> Any:
        """Whether it fetches a texel. A thread that reads all four lanes as a vector fetches once."""
        rows = self.is_texture.nonzero()[0]
        reader = runs(self.order[rows], self.thread[rows])
        return self._among(rows, firsts(pairs(reader, self.offset[rows] // texture.LANES)))

    @cached_property
    def texture_miss(self) -> Any:
        rows = self.fetch.nonzero()[0]
        row, column = (side[rows] // self.model.texture_tile for side in self.texel)
        tiles = pairs(pairs(self.visit[rows], self.buffer[rows]), pairs(row, column))
        return self._among(rows, misses(tiles, np.zeros(len(rows), np.int8), self.model.texture_tiles))
