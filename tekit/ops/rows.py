"""Find the stages that are best computed together, a few rows at a time, as those of a softmax or a norm are.

    top[i] = max(x[i, k]);   e[i, j] = exp(x[i, j] - top[i]);   total[i] = sum(e[i, k]);   y[i, j] = e[i, j] / total[i]

Every stage reads the others only at its own `i`, so one step of y's loop over `i` can compute all of them, while the
row is still in the cache. A "row" is all that lies under one result of the reductions, along whichever axes.
Only the reads decide this, never a name or a tag.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tekit.auto.sizing import size
from tekit.ops.checks import known
from tekit.ops.sizing import Readers, is_read_once, long_dimensions, moves_with_every_axis, reads, reads_of
from tekit.te import ComputeOp, Operation, Schedule
from tekit.tir import IterVar

# For some dimensions of the last stage, the dimension of another that is read at just the same index.
Places = Mapping[int, int]

SIDE_BY_SIDE = 16  # rows that are worked on together if they are not contiguous: a line of the cache, in float32
_MOST_STAGES = 64


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """`stages` and `last`, whose `dimensions` count the rows. `inputs` are those that are read only row by row."""

    last: ComputeOp
    dimensions: Sequence[int]
    stages: Sequence[ComputeOp]  # producers first
    inputs: Sequence[Operation]
    places: Mapping[Operation, Places]

    @property
    def count(self) -> int:
        return size(self.last.shape[at] for at in self.dimensions)

    @property
    def length(self) -> int:
        """How many elements a row has, where it has most."""
        return size(self._widest.shape) // self.count

    @property
    def contiguous(self) -> int | None:
        """The dimension along which neighbouring rows lie side by side, if a row's own elements do not."""
        innermost = long_dimensions(self._widest)[-1:]
        return next((at for at in self.dimensions if self.places[self._widest][at] in innermost), None)

    @property
    def together(self) -> int:
        """The fewest rows to work on at once, so that whole lines of the cache are used."""
        return 1 if self.contiguous is None else min(SIDE_BY_SIDE, size([self.last.shape[self.contiguous]]))

    @property
    def _widest(self) -> Operation:
        return max([*self.inputs, *self.stages, self.last], key=lambda op: size(op.shape))

    def elements(self, op: Operation) -> int | None:
        """How many elements of `op` belong to one row, unless that is symbolic."""
        own = {self.places[op][at] for at in self.dimensions}
        extents = [extent for at, extent in enumerate(op.shape) if at not in own]
        return None if None in map(known, extents) else size(extents)

    def readers(self, op: Operation) -> list[ComputeOp]:
        return [reader for reader in (*self.stages, self.last) if reads_of(op, reader)]


@dataclass(frozen=True, slots=True)
class RowRule:
    """A family of targets' way with rows. `schedule` returns the loop of the last stage that holds the others."""

    pays: Callable[[Rows], bool]
    schedule: Callable[[Schedule, Rows], IterVar]


def find_rows(
    ops: Sequence[ComputeOp], readers: Readers, outputs: Collection[Operation], pays: Callable[[Rows], bool]
) -> dict[Operation, Rows]:
    """For each of `ops` that is computed row by row with others, those rows. `ops` has producers first."""
    follows_a_reduction: dict[Operation, bool] = {}
    for op in ops:
        sources = [tensor.op for tensor in op.input_tensors]
        follows_a_reduction[op] = any(source.reduce_axis or follows_a_reduction.get(source) for source in sources)
    found: dict[Operation, Rows] = {}
    for number, last in reversed(list(enumerate(ops))):
        is_elementwise = not last.reduce_axis and last.num_outputs == 1 and "parts" not in last.attrs
        if last in found or not is_elementwise or not follows_a_reduction[last]:
            continue
        earlier = [op for op in ops[:number] if op not in found and op not in outputs]
        if rows := next(filter(pays, _ways_to_fuse(last, earlier, readers)), None):
            found |= dict.fromkeys([*rows.stages, last], rows)
    return found


def _ways_to_fuse(last: ComputeOp, earlier: Sequence[ComputeOp], readers: Readers) -> Iterator[Rows]:
    """One for each stage that comes from a reduction and is broadcast, nearest first. Its dimensions count the rows."""
    reached = _gather(last, [], earlier, readers)
    for op in reversed(reached.stages):
        own = {place: at for at, place in reached.places[op].items()}
        uses = [(read, reader) for reader in reached.readers(op) for read in reads_of(op, reader)]
        if all(moves_with_every_axis(*use) for use in uses) or not own.keys() >= set(long_dimensions(op)):
            continue
        rows = _gather(last, sorted(own.values()), earlier, readers, only_row_reductions=True)
        if _comes_from_a_reduction(op, rows):
            yield rows


def _gather(
    last: ComputeOp,
    dimensions: Sequence[int],
    earlier: Sequence[ComputeOp],
    readers: Readers,
    only_row_reductions: bool = False,
) -> Rows:
    """The stages that only `last` needs, and that it reads row by row."""
    places: dict[Operation, Places] = {last: {at: at for at in long_dimensions(last)}}
    stages: list[ComputeOp] = []
    for op in reversed(earlier):
        is_full = len(stages) >= _MOST_STAGES and not op.reduce_axis  # the parts of a long sum stay together
        if is_full or not all(reader in places for reader in readers[op]):
            continue
        found = _places(op, readers[op], places)
        alone = Rows(last, dimensions, [], [], {op: found})
        if found.keys() >= set(dimensions) and (not only_row_reductions or _suits(op, alone, readers[op])):
            places[op] = found
            stages.insert(0, op)
    sources = dict.fromkeys(tensor.op for op in (*stages, last) for tensor in op.input_tensors)
    outside = {op: _places(op, [*stages, last], places) for op in sources if op not in places}
    inputs = [op for op, found in outside.items() if found.keys() >= set(dimensions)]
    return Rows(last, dimensions, stages, inputs, places | outside)


def _places(op: Operation, readers: Sequence[Operation], places: Mapping[Operation, Places]) -> Places:
    """The places in `op` on which all of the reads by `readers` agree."""
    pairs = [
        {
            (at, place)
            for at, own in places[reader].items()
            for place in long_dimensions(op)
            if read.args[place] is reader.axis[own].var
        }
        for reader in readers
        if isinstance(reader, ComputeOp)
        for read in reads_of(op, reader)
    ]
    return dict(sorted(set.intersection(*pairs)))


def _suits(op: ComputeOp, rows: Rows, readers: Sequence[Operation]) -> bool:
    """Whether a stage loses nothing by being computed row by row. A matrix product would lose its tiles' reuse."""
    if not op.reduce_axis:
        return True
    if not any(moves_with_every_axis(read, op) for read in reads(op)):
        return False
    count = rows.elements(op)
    if count == 1 or len(readers) > 1:
        return count == 1
    return count is not None or feeds_a_reduction(op, readers)  # it has partial results, as a long sum has


def feeds_a_reduction(op: ComputeOp, readers: Sequence[Operation]) -> bool:
    """Whether each element is needed just once, for one step of a reduction."""
    return len(readers) == 1 and bool(readers[0].reduce_axis) and is_read_once(op, readers[0])


def _comes_from_a_reduction(op: Operation, rows: Rows) -> bool:
    needed = {op}
    for stage in reversed(rows.stages):
        if stage in needed:
            if stage.reduce_axis:
                return True
            needed.update(tensor.op for tensor in stage.input_tensors)
    return False
