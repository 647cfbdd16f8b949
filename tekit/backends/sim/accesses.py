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

from tekit.analysis.counts import ProgramCounts, total
from tekit.backends.sim.caches import misses
from tekit.backends.sim.cost import LINE_BYTES
from tekit.backends.sim.gaps import GapFiller, Stream
from tekit.backends.sim.models import Integers, Mask, Model, changes, firsts, pairs, runs
from tekit.backends.sim.records import AccessSite, Recorder
from tekit.backends.sim.state import RunState
from tekit.ir.dtypes import size_of
from tekit.ir.stmt import Buffer, Stmt
from tekit.runtime import texture
from tekit.runtime.sizes import elements_of, shape_of, value_of

WORD = 4  # bytes in a bank


class Accesses:
    """The columns. Those that take work to find are found on first use."""

    def __init__(self, state: RunState, recorder: Recorder, model: Model, known: ProgramCounts) -> None:
        self.model = model
        self.sizes = state.analysis.sizes
        self.sites = state.sites
        self.launches = recorder.launches
        self._barrier_times = recorder.barrier_times()
        self._gaps = recorder.gaps()
        self._lines = state.faults.lines
        self._beginnings = {site.stmt for site in known.sites if site.computes}
        params = [param for param in state.program.params if isinstance(param, Buffer)]
        self.buffers = tuple(dict.fromkeys([*params, *[site.buffer for site in self.sites]]))
        # The buffers that hold only a region of their tensor.
        self.regions = {buffer for buffer, memory in state.memories.items() if memory.is_region}
        columns = recorder.columns()
        self.site: Integers = columns["site"]  # which of `sites`
        self._time: Integers = columns["time"]
        self.order = runs(self._time)  # the instruction: a block's threads and a vector's lanes share one
        self.offset: Integers = columns["offset"]  # in the buffer
        self.element: Integers = columns["element"]  # flat, in `shape_of(buffer)`; -1 where that is unknown
        # These three are -1 outside a kernel.
        self.launch: Integers = columns["launch"]
        self.block: Integers = columns["block"]
        self.thread: Integers = columns["thread"]
        self.weight: NDArray[np.float64] = columns["weight"]  # how many accesses of the whole run this one stands for

    def __len__(self) -> int:
        return len(self.site)

    def scale_to(self, known: ProgramCounts) -> None:
        """Correct a sample's weights, so that each statement's loads and stores add up to their exact counts."""
        exact: dict[tuple[Stmt, Buffer, bool], int | None] = {}
        for each in known.sites:
            key = each.stmt, each.buffer, each.writes
            exact[key] = total([exact.get(key, 0), each.times])
        numbers = {key: number for number, key in enumerate(exact)}
        group = self.by_site(lambda site: numbers.get((site.stmt, site.buffer, site.writes), len(exact)), np.int32)
        found = np.bincount(group, self.weight, len(exact) + 1)
        wanted = np.array([*exact.values(), None], float)  # NaN where data decides
        self.weight *= np.nan_to_num(wanted / np.maximum(found, 1), nan=1)[group]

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
    def _starts(self) -> Integers:
        """For each site, its buffer's address: they lie end to end, each starting on a line and on a segment."""
        alignment = math.lcm(self.model.line_bytes, self.model.segment_bytes, LINE_BYTES)
        starts: dict[Buffer, int] = {}
        end = 0
        for buffer in self.buffers:
            starts[buffer] = end
            size = elements_of(buffer, self.sizes) * size_of(buffer.dtype)
            end += -(-size // alignment) * alignment
        return np.array([starts[site.buffer] for site in self.sites], np.int64)

    @cached_property
    def address(self) -> Integers:
        """In bytes."""
        return self._starts[self.site] + self.offset * self.bytes

    @cached_property
    def computes(self) -> Mask:
        """Whether it is the store that begins an element of a stage, rather than one that adds to it."""
        begins: Mask = self.by_site(lambda site: site.writes and site.stmt in self._beginnings, bool)
        return begins & (self.element >= 0)

    @cached_property
    def recomputes(self) -> Mask:
        """Whether it begins an element that was computed before."""
        rows = self.computes.nonzero()[0]
        return self._scatter(rows, ~firsts(pairs(self.buffer[rows], self.element[rows])))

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
    def epoch(self) -> Integers:
        """Counts up with each visit, and with each barrier that its block passes."""
        return runs(self.visit, np.searchsorted(self._barrier_times, self._time, "right"))

    def _misses(self, uses: Mask, filler: GapFiller, sets: int) -> Mask:
        rows = uses.nonzero()[0]
        stream, visit = Stream(self._time[rows], self.site[rows], self.offset[rows]), self.visit[rows]
        real = np.arange(len(rows))
        if self._gaps and len(rows):
            stream, which = filler.filled(stream, self._gaps)
            real = (which >= 0).nonzero()[0]
            visit = visit[np.maximum(np.maximum.accumulate(which), 0)]
        lines = filler.line_of(stream.site, stream.offset)
        tags = pairs(visit, lines)  # a block finds none of the lines that an earlier one used
        return self._scatter(rows, misses(tags, lines % sets, filler.capacity // sets)[real])

    @cached_property
    def cache_miss(self) -> Mask:
        model, sizes = self.model, np.array([size_of(site.buffer.dtype) for site in self.sites], np.int64)

        def line_of(sites: Integers, offsets: Integers) -> Integers:
            return (self._starts[sites] + offsets * sizes[sites]) // model.line_bytes

        def line_elements(site: AccessSite) -> int:
            return max(model.line_bytes // size_of(site.buffer.dtype), 1)

        filler = GapFiller(self.sites, self.sizes, line_of, line_elements, model.sets * model.ways)
        return self._misses(self.is_cached, filler, model.sets)

    @cached_property
    def request(self) -> Integers:
        """Counts up with each instruction of each warp."""
        return runs(self.order, self.thread // self.model.warp)

    @cached_property
    def opens_request(self) -> Mask:
        return changes(self.request)

    def opens_segment(self, among: Mask, size: int | Integers) -> Mask:
        """Whether it is its request's first access to an aligned segment of `size` bytes."""
        rows = among.nonzero()[0]
        return self._scatter(rows, firsts(pairs(self.request[rows], self.address[rows] // size)))

    @cached_property
    def transaction(self) -> Mask:
        """Whether it is its request's first access to a segment of global memory."""
        return self.opens_segment(self.is_global, self.model.segment_bytes)

    @cached_property
    def bank(self) -> Integers:
        """The bank that it would be in, were it in shared memory."""
        return self.offset * self.bytes // WORD % self.model.banks

    @cached_property
    def bank_passes(self) -> tuple[Integers, Integers]:
        """On each shared request's first row: the passes that its busiest bank needs, and the fewest that could do.

        Threads that use the same word are served together, unless they update it atomically.
        """
        is_atomic = self.by_site(lambda site: site.is_atomic, bool) & self.is_shared
        rows = np.where(is_atomic, self.writes, self.opens_segment(self.is_shared, WORD)).nonzero()[0]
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
    def fetch(self) -> Mask:
        """Whether it fetches a texel. A thread that reads all four lanes as a vector fetches once."""
        rows = self.is_texture.nonzero()[0]
        reader = runs(self.order[rows], self.thread[rows])
        return self._scatter(rows, firsts(pairs(reader, self.offset[rows] // texture.LANES)))

    @cached_property
    def texture_miss(self) -> Mask:
        side = self.model.texture_tile

        def width_of(buffer: Buffer) -> int:
            return max(value_of(texture.sides(buffer)[1], self.sizes), 1) if texture.is_texture(buffer) else 1

        widths = np.array([width_of(site.buffer) for site in self.sites], np.int64)

        def tile_of(sites: Integers, offsets: Integers) -> Integers:
            row, column = np.divmod(offsets // texture.LANES, widths[sites])
            tile: Integers = self._starts[sites] + row // side * widths[sites] + column // side
            return tile

        filler = GapFiller(self.sites, self.sizes, tile_of, lambda site: side * texture.LANES, self.model.texture_tiles)
        return self._misses(self.fetch, filler, sets=1)  # it is fully associative
