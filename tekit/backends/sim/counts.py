"""Totals over a trace's accesses, or over those of one buffer, scope or line."""

from __future__ import annotations

import math

import numpy as np

from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.models import Integers, Mask
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError
from tekit.ir.dtypes import size_of
from tekit.ir.stmt import Buffer
from tekit.runtime.sizes import elements_of


class Counts:
    """Whole numbers: exact if all of the program was traced, and else scaled up from the part that was."""

    def __init__(self, accesses: Accesses, rows: Mask | bool = True) -> None:
        self.accesses = accesses
        self.rows = rows  # which accesses count

    def of(
        self, buffer: Tensor | Buffer | str | None = None, *, scope: str | None = None, line: int | None = None
    ) -> Counts:
        """The counts of a part: `of(A)`, `of("A.shared")`, `of(scope="shared")` or `of(line=7)`."""
        accesses, rows = self.accesses, self.rows
        if buffer is not None:

            def is_meant(each: Buffer) -> bool:
                return each.name == buffer if isinstance(buffer, str) else each is buffer or each.tensor is buffer

            if not any(map(is_meant, accesses.buffers)):
                raise ArgumentError(
                    f"this program keeps no `{getattr(buffer, 'name', buffer)}` in memory.",
                    f"It has {', '.join(each.name for each in accesses.buffers)}. An inlined stage has no memory.",
                )
            rows = rows & accesses.by_buffer(is_meant, bool)
        if scope is not None:
            rows = rows & accesses.by_buffer(lambda each: each.scope == scope, bool)
        if line is not None:
            rows = rows & (accesses.line == line)
        return Counts(accesses, rows)

    def _total(self, column: Integers | Mask) -> int:
        return round(float((self.accesses.weight * column).sum(where=self.rows)))

    def _by_buffer(self, column: Mask) -> dict[Buffer, int]:
        accesses = self.accesses
        rows = np.flatnonzero(column & self.rows)
        totals = np.bincount(accesses.buffer[rows], accesses.weight[rows], len(accesses.buffers))
        return {each: round(total) for each, total in zip(accesses.buffers, totals.tolist(), strict=True)}

    @property
    def loads(self) -> int:
        """Elements read."""
        return self._total(~self.accesses.writes)

    @property
    def stores(self) -> int:
        """Elements written."""
        return self._total(self.accesses.writes)

    @property
    def operations(self) -> int:
        """Arithmetic on data, in the values stored."""
        return self._total(self.accesses.operations)

    @property
    def recomputed(self) -> int:
        """How many times a stage computed an element that it had computed before."""
        accesses = self.accesses
        # A sample misses some repeats. But if 100 elements are computed 130 times, at least 30 are recomputed.
        fresh = self._by_buffer(accesses.computes & ~accesses.recomputes)
        unseen = [max(fresh[each] - math.prod(accesses.shape_of(each)), 0) for each in accesses.overlapping]
        return self._total(accesses.recomputes) + sum(unseen)

    @property
    def footprint(self) -> int:
        """Bytes touched. Memory that each step, thread or block allocates anew counts once."""
        touched = self._by_buffer(self.accesses.first_touch)
        sizes = self.accesses.sizes
        return sum(min(count, elements_of(each, sizes)) * size_of(each.dtype) for each, count in touched.items())

    @property
    def cache_misses(self) -> int:
        """Accesses whose line was not in the cache."""
        return self._total(self.accesses.cache_miss)

    @property
    def cache_hits(self) -> int:
        """Accesses whose line was in the cache."""
        return self._total(self.accesses.is_cached) - self.cache_misses

    @property
    def requests(self) -> int:
        """Instructions of a warp that go to global memory."""
        return self._total(self.accesses.opens_request & self.accesses.is_global)

    @property
    def transactions(self) -> int:
        """Segments of global memory that those requests touch: one each if coalesced, up to one for each thread."""
        return self._total(self.accesses.transaction)

    @property
    def bank_conflicts(self) -> int:
        """Extra passes through shared memory, because threads of a warp wanted different words of one bank."""
        passes, fewest = self.accesses.bank_passes
        return self._total(passes - fewest)

    @property
    def conflict_ways(self) -> int:
        """The n of the worst n-way bank conflict; 1 if there is none."""
        passes, fewest = self.accesses.bank_passes
        ways = -(-passes // np.maximum(fewest, 1))
        return int(np.max(ways, where=self.rows, initial=1))

    @property
    def texture_misses(self) -> int:
        """Texels fetched whose tile was not in the texture cache."""
        return self._total(self.accesses.texture_miss)

    @property
    def texture_hits(self) -> int:
        """Texels fetched whose tile was in the texture cache."""
        return self._total(self.accesses.fetch) - self.texture_misses

    @property
    def by_buffer(self) -> dict[Buffer, Counts]:
        """The counts of each buffer."""
        return {buffer: self.of(buffer) for buffer in self.accesses.buffers}

    @property
    def by_scope(self) -> dict[str, Counts]:
        """The counts of "global", "shared", "local" and any other scope in use."""
        return {scope: self.of(scope=scope) for scope in dict.fromkeys(each.scope for each in self.accesses.buffers)}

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
        return f"Counts({', '.join(f'{name}={count}' for name, count in self.tally().items())})"
