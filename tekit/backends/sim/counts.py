"""Totals over a program's accesses, or over those of one buffer, scope or line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from tekit.analysis.counts import Site, total
from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.models import Integers, Mask, firsts
from tekit.backends.sim.tracer import Tracer
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError
from tekit.ir.dtypes import size_of
from tekit.ir.stmt import Buffer, Stmt
from tekit.runtime.sizes import elements_of

# Whether a statement's loads (False) or stores (True) of a buffer count. Its operations go with what it writes.
Choice = Callable[[Stmt, Buffer | None, bool], bool]


class Estimate(int):
    """A count that was scaled up from a part of the run."""

    __slots__ = ()
    __str__ = int.__repr__

    def __repr__(self) -> str:
        return f"{int(self)} (an estimate)"


def _sum(counts: Iterable[int]) -> int:
    listed = list(counts)
    return Estimate(sum(listed)) if any(isinstance(each, Estimate) for each in listed) else sum(listed)


class Counts:
    """Each count comes from the loop structure if it can. Otherwise it is the run's, and may be an `Estimate`."""

    def __init__(self, tracer: Tracer, chosen: Choice = lambda stmt, buffer, writes: True) -> None:
        self.tracer = tracer
        self._chosen = chosen

    def where(self, choice: Choice) -> Counts:
        return Counts(self.tracer, lambda *site: self._chosen(*site) and choice(*site))

    def of(
        self, buffer: Tensor | Buffer | str | None = None, *, scope: str | None = None, line: int | None = None
    ) -> Counts:
        """The counts of a part: `of(A)`, `of("A.shared")`, `of(scope="shared")` or `of(line=7)`."""
        tracer = self.tracer

        def is_meant(each: Buffer) -> bool:
            return each.name == buffer if isinstance(buffer, str) else each is buffer or each.tensor is buffer

        if buffer is not None and not any(map(is_meant, tracer.buffers)):
            raise ArgumentError(
                f"this program keeps no `{getattr(buffer, 'name', buffer)}` in memory.",
                f"It has {', '.join(each.name for each in tracer.buffers)}. An inlined stage has no memory.",
            )

        def choice(stmt: Stmt, each: Buffer | None, writes: bool) -> bool:
            if line is not None and tracer.lines[stmt][0] != line:
                return False
            if each is None:
                return buffer is None and scope is None
            return (buffer is None or is_meant(each)) and scope in (None, each.scope)

        return self.where(choice)

    @property
    def accesses(self) -> Accesses:
        """The record of the run, which starts now if it has not yet."""
        return self.tracer.run.accesses

    @cached_property
    def rows(self) -> Mask:
        """Which of `accesses` count."""
        return self.accesses.by_site(lambda site: self._chosen(site.stmt, site.buffer, site.writes), bool)

    @cached_property
    def sites(self) -> list[Site]:
        """The loads and stores in the program's text that count."""
        return [site for site in self.tracer.known.sites if self._chosen(site.stmt, site.buffer, site.writes)]

    def from_run(self, count: float) -> int:
        """A count that the run gave, marked as an estimate unless the run was whole."""
        return round(count) if self.tracer.run.is_whole else Estimate(round(count))

    def total(self, column: Integers | Mask) -> int:
        """The sum of a column of `accesses`, over the whole program."""
        return self.from_run(float((self.accesses.weight * column).sum(where=self.rows)))

    def _elements(self, writes: bool) -> int:
        known = total(site.times for site in self.sites if site.writes == writes)
        return self.total(self.accesses.writes == writes) if known is None else known

    def _of_each_buffer(self, count: Callable[[Counts, Buffer], int]) -> int:
        return _sum(count(self.of(buffer), buffer) for buffer in dict.fromkeys(site.buffer for site in self.sites))

    @property
    def loads(self) -> int:
        """Elements read."""
        return self._elements(writes=False)

    @property
    def stores(self) -> int:
        """Elements written."""
        return self._elements(writes=True)

    @property
    def operations(self) -> int:
        """Arithmetic on data."""
        tracer = self.tracer
        written = {site.stmt: site.buffer for site in tracer.known.sites if site.writes}
        return _sum(
            self.from_run(tracer.operations[stmt]) if count is None else count
            for stmt, count in tracer.known.operations.items()
            if self._chosen(stmt, written.get(stmt), True)
        )

    @cached_property
    def recomputed(self) -> int:
        """How many times a stage computed an element that it had computed before."""
        return self._of_each_buffer(Counts._recomputed)

    def _recomputed(self, buffer: Buffer) -> int:
        computing = [site for site in self.sites if site.computes]
        if not computing:
            return 0
        known = self.tracer.recomputed(buffer) if computing == self.tracer.known.computing(buffer) else None
        return self.total(self.accesses.recomputes) if known is None else known

    @cached_property
    def footprint(self) -> int:
        """Bytes touched. Memory that each step, thread or block allocates anew counts once."""
        return self._of_each_buffer(Counts._footprint)

    def _footprint(self, buffer: Buffer) -> int:
        tracer, size = self.tracer, size_of(buffer.dtype)
        # A run that is whole is short, while the union of many overlapping accesses can take long to count.
        if tracer.workload.samples and (known := tracer.touched(tuple(self.sites))) is not None:
            return known * size
        rows = self.rows.nonzero()[0]
        touched = self.accesses.weight[rows[firsts(self.accesses.offset[rows])]].sum()
        return self.from_run(min(round(touched), elements_of(buffer, tracer.sizes)) * size)

    @property
    def cache_misses(self) -> int:
        """Accesses whose line was not in the cache."""
        return self.total(self.accesses.cache_miss)

    @property
    def cache_hits(self) -> int:
        """Accesses whose line was in the cache."""
        return self.total(self.accesses.is_cached & ~self.accesses.cache_miss)

    @property
    def requests(self) -> int:
        """Instructions of a warp that go to global memory."""
        return self.total(self.accesses.opens_request & self.accesses.is_global)

    @property
    def transactions(self) -> int:
        """Segments of global memory that those requests touch: one each if coalesced, up to one for each thread."""
        return self.total(self.accesses.transaction)

    @property
    def bank_conflicts(self) -> int:
        """Extra passes through shared memory, because threads of a warp wanted different words of one bank."""
        passes, fewest = self.accesses.bank_passes
        return self.total(passes - fewest)

    @property
    def conflict_ways(self) -> int:
        """The n of the worst n-way bank conflict; 1 if there is none."""
        passes, fewest = self.accesses.bank_passes
        ways = -(-passes // np.maximum(fewest, 1))
        return self.from_run(int(np.max(ways, where=self.rows, initial=1)))

    @property
    def texture_misses(self) -> int:
        """Texels fetched whose tile was not in the texture cache."""
        return self.total(self.accesses.texture_miss)

    @property
    def texture_hits(self) -> int:
        """Texels fetched whose tile was in the texture cache."""
        return self.total(self.accesses.fetch & ~self.accesses.texture_miss)

    @property
    def by_buffer(self) -> dict[Buffer, Counts]:
        """The counts of each buffer."""
        return {buffer: self.of(buffer) for buffer in self.tracer.buffers}

    @property
    def by_scope(self) -> dict[str, Counts]:
        """The counts of "global", "shared", "local" and any other scope in use."""
        return {scope: self.of(scope=scope) for scope in dict.fromkeys(each.scope for each in self.tracer.buffers)}

    def tally(self) -> dict[str, int]:
        """The counts that apply to this kind of program, by name."""
        names = ["loads", "stores", "recomputed", "footprint", "cache_misses"]
        if self.accesses.launches:
            names.append("transactions")
        if self.accesses.is_shared.any():
            names.append("bank_conflicts")
        if self.accesses.is_texture.any():
            names += ["texture_hits", "texture_misses"]
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return f"Counts({', '.join(f'{name}={count!r}' for name, count in self.tally().items())})"
