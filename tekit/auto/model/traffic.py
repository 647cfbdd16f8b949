"""Traffic between the caches, from working sets.

If all that one step of a loop touches fits in a cache, the next step finds it there, and the whole loop misses just
once on each line of its footprint. If not, every step misses afresh. That rule is applied from the innermost loop
outwards, for each cache. The program is taken to run again and again, so what fits whole is never missed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from tekit.auto.model.costs import Cost
from tekit.auto.model.footprints import Footprint, Progression, footprint, progressions
from tekit.auto.model.nests import Nest, Nests, Statement
from tekit.auto.model.processor import LINE, PAGE, Cache
from tekit.ir import index
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Expr, Load, Var
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Buffer, For

_STREAMS = 16  # runs of lines that the hardware prefetcher follows at once


@dataclass(slots=True, eq=False)
class _Stream:
    """A block's accesses to one buffer that differ only by constants, as a stencil's taps or unrolled rows do."""

    nest: Nest
    statement: Statement
    buffer: Buffer
    offset: Expr
    taps: list[Progression]
    most_lines: float
    moving: dict[Var, float]
    touched: Footprint = field(init=False)  # while the loops taken in so far run
    misses: list[float] = field(default_factory=list)  # likewise, for each cache
    jumps: float = 0  # the share of its lines that the prefetcher does not fetch in time
    jumping: For | None = None
    repeating: dict[Cache, For | None] = field(default_factory=dict)  # the loop whose steps lose what they could share

    def measure(self) -> None:
        found = footprint(progressions(self.offset, self.moving) + self.taps, size_of(self.buffer.dtype))
        self.touched = found._replace(lines=min(found.lines, self.most_lines))


class Traffic:
    """The misses of every access in a program."""

    def __init__(self, nests: Nests, in_registers: Collection[Buffer], handed_over: Collection[Buffer]) -> None:
        """A buffer that is `handed_over` between threads is never found in the reader's own caches."""
        self._nests, self._in_registers = nests, in_registers
        self._caches = nests.processor.caches
        self._streams: dict[Nest, list[_Stream]] = defaultdict(list)
        streams = self._through_body(nests.root)
        for level, cache in enumerate(self._caches):
            for stream, kept in self._kept(streams, cache):
                if cache.is_shared or stream.buffer not in handed_over:
                    stream.misses[level] *= 1 - kept
        for stream in streams:
            self._streams[stream.nest].append(stream)

    def costs(self, nest: Nest) -> list[Cost]:
        """The time that the block of `nest` waits for lines, if it did nothing else."""
        found = []
        for stream in self._streams[nest]:
            for cache, misses in zip(self._caches, stream.misses, strict=True):
                if misses >= 1:
                    cycles = misses * (cache.streamed + cache.jump * stream.jumps)
                    loop = stream.jumping or stream.repeating.get(cache) or nest.loop
                    seconds, reason = cycles / self._nests.processor.hertz, _reason(stream, cache, misses)
                    found.append(Cost(cache.source, seconds, stream.statement.stmt, reason, loop, stream.buffer))
        return found

    def _through_body(self, nest: Nest) -> list[_Stream]:
        """The streams in one step of `nest`. Those of one buffer share their lines, if the step fits in the cache."""
        streams = list(self._streams_of(nest))
        for inner in nest.inner:
            streams += self._through_loop(inner)
        lines: dict[Buffer, list[float]] = defaultdict(list)
        for stream in streams:
            lines[stream.buffer].append(stream.touched.lines)
        for level, cache in enumerate(self._caches):
            for stream, kept in self._kept(streams, cache):
                own = stream.touched.lines * max(lines[stream.buffer]) / sum(lines[stream.buffer])
                stream.misses[level] -= kept * max(stream.misses[level] - own, 0)
        return streams

    def _through_loop(self, nest: Nest) -> list[_Stream]:
        streams = self._through_body(nest)
        kept = [dict(self._kept(streams, cache)) for cache in self._caches]
        for stream in streams:
            before = stream.touched
            if nest.loop is not None and nest.loop.var in stream.offset.free:
                stream.moving[nest.loop.var] = nest.steps
                stream.measure()
            if stream.jumping is None and stream.touched.runs > _STREAMS:
                stream.jumps, stream.jumping = _unforeseen(stream.touched), nest.loop
            growth = stream.touched.lines / before.lines
            for level, cache in enumerate(self._caches):
                share = kept[level][stream]
                stream.misses[level] *= share * min(growth, nest.steps) + (1 - share) * nest.steps
                if share < 0.5 and 2 * growth <= nest.steps:
                    stream.repeating.setdefault(cache, nest.loop)
        return streams

    def _kept(self, streams: list[_Stream], cache: Cache) -> Iterator[tuple[_Stream, float]]:
        """For each stream, the share of its lines that stay in the cache while all these streams run."""
        lines: dict[Buffer, float] = {}
        for stream in streams:
            lines[stream.buffer] = max(lines.get(stream.buffer, 0), stream.touched.lines)
        working_set = sum(lines.values())
        for stream in streams:
            size = cache.size / stream.nest.threads if cache.is_shared else cache.size
            filled = max(working_set, stream.touched.lines * stream.touched.crowding) * LINE / size
            # No cache evicts just the oldest line, so misses begin before it is full, and some hits last beyond.
            yield stream, min(max((1.4 - filled) / 0.8, 0), 1)

    def _streams_of(self, nest: Nest) -> Iterator[_Stream]:
        groups: dict[tuple[object, ...], list[tuple[Statement, Load]]] = defaultdict(list)
        for statement in nest.block:
            for access in loads(statement.expressions):
                if access.source not in self._in_registers:
                    terms, _ = index.terms_of(self._nests.offset(access))
                    groups[access.source, *terms.items()].append((statement, access))
        for group in groups.values():
            statement, first = group[0]
            moving: dict[Var, float] = dict(statement.unrolled)
            if statement.lane is not None:
                moving[statement.lane] = statement.width
            most_lines = max(self._nests.number(first.source.bytes) / LINE, 1)
            taps = self._taps([access for _, access in group])
            stream = _Stream(nest, statement, first.source, self._nests.offset(first), taps, most_lines, moving)
            stream.measure()
            stream.misses = [stream.touched.lines] * len(self._caches)
            yield stream

    def _taps(self, accesses: list[Load]) -> list[Progression]:
        """The constants by which these accesses differ, along each dimension."""
        if len(accesses) == 1:
            return []
        taps: list[Progression] = []
        for step, *indices in zip(accesses[0].source.steps, *[access.args for access in accesses], strict=False):
            constants = sorted({index.terms_of(at)[1] for at in indices})
            if len(constants) > 1:
                gap = (constants[-1] - constants[0]) // (len(constants) - 1)
                taps.append((max(int(self._nests.number(step)), 1) * gap, len(constants)))
        return taps


def _unforeseen(touched: Footprint) -> float:
    """The prefetcher starts afresh on each run and on each page, and takes some lines to get ahead."""
    run = max(touched.lines / touched.runs, 1)
    return math.sqrt(min(run, PAGE / LINE)) / run


def _reason(stream: _Stream, cache: Cache, misses: float) -> str:
    name, times = stream.buffer.name, misses / stream.touched.lines
    if stream.jumping is not None and stream.jumps > 0.7:
        return (
            f"`{stream.jumping.var.name}` goes down a column of `{name}`, so each step needs a new line of {cache.name}"
        )
    if (loop := stream.repeating.get(cache)) and times >= 1.5:
        return f"a step of `{loop.var.name}` does not fit in {cache.name}, so `{name}` is fetched {times:,.0f} times"
    return f"{misses * LINE / 1024:,.0f} KiB of `{name}` stream into {cache.name}"
