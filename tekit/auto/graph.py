"""Cut a definition's stages into groups, each of which becomes one loop nest. Nothing here depends on the target.

A group has one result, its sink. It is of one of two kinds:

- A matrix product, in the wide sense of `contractions.py`, with the stages that feed its operands, and its epilogue:
  the elementwise stages that follow it.
- Any other stages that can be computed a tile of the sink at a time: a chain of stencils, or reductions and their
  readers. Each has a dimension that moves with an axis of the sink.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tekit.auto.accesses import is_elementwise, is_read_once, is_view, points, reads_of
from tekit.auto.contractions import Contraction
from tekit.auto.sizing import long_dimensions, trip_count, unclamped
from tekit.dsl.scan import ScanOp, cell_of
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.ir import index
from tekit.ir.expr import Expr, Op, Var
from tekit.ir.rewrite import nodes

_MOST_STAGES = 48  # in a group or an epilogue, so that a long chain stays quick to lower
_FEW_RESULTS = 64

# For each axis of a group's sink, by number, the dimension of another stage that moves with it.
Following = Mapping[int, int]


@dataclass(eq=False)
class Group:
    """Stages that only the last of them, the sink, is read from outside."""

    stages: list[ComputeOp]  # producers first
    product: ComputeOp | None = None
    epilogues: dict[ComputeOp, Sequence[ComputeOp]] = field(default_factory=dict)  # of each reduction
    following: dict[ComputeOp, Following] = field(default_factory=dict)  # nothing for a stage that must be inlined
    shared: list[int] = field(default_factory=list)  # the sink's axes that every stored stage follows
    overlapping: set[int] = field(default_factory=set)  # those along which neighbouring tiles need the same elements
    constants: set[Operation] = field(default_factory=set)  # of its stages and inputs, those that never change

    @property
    def sink(self) -> ComputeOp:
        return self.stages[-1]

    @property
    def head(self) -> ComputeOp:
        """The stage that it is known by."""
        return self.product or next((op for op, after in self.epilogues.items() if self.sink in after), self.sink)

    @property
    def inputs(self) -> list[Tensor]:
        read = [tensor for op in self.stages for tensor in op.input_tensors]
        return [tensor for tensor in dict.fromkeys(read) if tensor.op not in self.stages]

    def readers(self, op: Operation) -> list[ComputeOp]:
        return [stage for stage in self.stages if any(tensor.op is op for tensor in stage.input_tensors)]


class Graph:
    """The stages of a fresh schedule, but for those that are `taken`: someone else schedules them."""

    def __init__(self, s: Schedule, taken: Collection[Operation] = (), constants: Collection[Tensor] = ()) -> None:
        ops = [stage.origin_op for stage in s.stages]
        self._position = {op: number for number, op in enumerate(ops)}
        self._outputs = set(s.outputs)
        self.readers: dict[Operation, list[Operation]] = defaultdict(list)
        self.constants = {tensor.op for tensor in constants}
        for op in ops:
            sources = dict.fromkeys(tensor.op for tensor in op.input_tensors)
            for source in sources:
                self.readers[source].append(op)
            if sources and self.constants.issuperset(sources):
                self.constants.add(op)
        # A scan runs these a row at a time, in its own memory.
        scans = [op for op in ops if isinstance(op, ScanOp)]
        scanned = {op for scan in scans for op in (*cell_of(scan, ops), *[tensor.op for tensor in scan.stored])}
        self.scanned = [op for op in ops if op in scanned and isinstance(op, ComputeOp) and op not in taken]
        self.free = {op: None for op in ops if isinstance(op, ComputeOp) and op not in taken and op not in scanned}

    def take_epilogue(self, op: Operation) -> list[ComputeOp]:
        """The most elementwise stages after `op` of which only the last is read by others. They are no longer free."""
        found: list[ComputeOp] = []
        best = 0
        waiting, latest = set[Operation](), op
        while latest not in self._outputs and op.num_outputs == 1 and len(found) < _MOST_STAGES // 2:
            waiting.update(self.readers[latest])
            latest = min(waiting, key=self._position.__getitem__)
            waiting.remove(latest)
            if not isinstance(latest, ComputeOp) or latest not in self.free:
                break
            if not all(is_elementwise(latest, source) for source in (op, *found)):
                break
            found.append(latest)
            best = best if waiting else len(found)
        for follower in found[:best]:
            del self.free[follower]
        return found[:best]

    def groups(self, most_untiled: int = 0) -> list[Group]:
        """Every free stage in one group, consumers first.

        Stages of up to `most_untiled` points may form a group that is a single tile, as a softmax of one row is.
        """
        stages = list(self.free)
        epilogues = {op: self.take_epilogue(op) for op in reversed(stages) if op.reduction is not None}
        # A reduction and its epilogue join a group together, so from here on each is known by its last stage.
        units = {op: [op] for op in self.free if op not in epilogues}
        units |= {[op, *after][-1]: [op, *after] for op, after in epilogues.items()}
        self.free = dict.fromkeys(stages)
        return _Grouping(self, units, epilogues, most_untiled).groups([op for op in reversed(stages) if op in units])

    def is_private(self, op: Operation, stages: Collection[Operation]) -> bool:
        """Whether only these stages read `op`."""
        return op not in self._outputs and all(reader in stages for reader in self.readers[op])

    def in_order(self, stages: Collection[ComputeOp]) -> list[ComputeOp]:
        return sorted(stages, key=self._position.__getitem__)


class _Grouping:
    """Takes each stage, consumers first, into its readers' group if it can, and else starts a group with it."""

    def __init__(
        self,
        graph: Graph,
        units: Mapping[ComputeOp, list[ComputeOp]],
        epilogues: Mapping[ComputeOp, Sequence[ComputeOp]],
        most_untiled: int,
    ) -> None:
        self.graph, self.units, self.epilogues, self.most_untiled = graph, units, epilogues, most_untiled
        self.pointwise = {op for op, unit in units.items() if unit[0].reduction is None}
        self.work: dict[Operation, int] = {}  # the most points of a stage or of any that it depends on
        for op in graph.free:
            self.work[op] = max([points(op), *[self.work.get(tensor.op, 0) for tensor in op.input_tensors]])

    def groups(self, lasts: Sequence[ComputeOp]) -> list[Group]:
        found: list[Group] = []
        home: dict[Operation, Group] = {}
        for last in lasts:
            unit, readers = self.units[last], self.graph.readers[last]
            is_product = self._is_product(unit[0])
            group = home.get(readers[0]) if readers and not is_product else None
            if group is None or not self._join(group, unit):
                axes = long_dimensions(last.shape)
                group = Group([], unit[0] if is_product else None, shared=axes)
                group.following = {op: {axis: axis for axis in axes} for op in unit}
                found.append(group)
            group.stages = self.graph.in_order([*unit, *group.stages])
            group.epilogues |= {op: self.epilogues[op] for op in unit if op in self.epilogues}
            home |= dict.fromkeys(unit, group)
        for group in found:
            group.constants = self.graph.constants & {*group.stages, *[tensor.op for tensor in group.inputs]}
        return found

    def _is_product(self, op: ComputeOp) -> bool:
        if op.reduction is None:
            return False
        own = {each for each in self.pointwise if self.graph.is_private(each, self.graph.readers[each][:1])}
        return bool(Contraction(op, own).orientations())

    def _join(self, group: Group, unit: Sequence[ComputeOp]) -> bool:
        last = unit[-1]
        if len(group.stages) + len(unit) > _MOST_STAGES or not self.graph.is_private(last, group.stages):
            return False
        readers = group.readers(last)
        following, overlapping = _following(last, readers, group.following)
        costs_nothing = last in self.pointwise and _costs_nothing_inlined(last, readers)
        is_operand = readers == [group.product] and last in self.pointwise
        if (
            last in self.graph.constants
            and group.sink not in self.graph.constants
            and not (is_view(last) or is_operand)
        ):
            return False  # alone, it runs just once
        if group.product is not None:
            group.following[last] = following
            return costs_nothing or is_operand
        if not costs_nothing:
            shared = [axis for axis in group.shared if axis in following]
            is_small = 4 * self.work[last] < points(group.sink)
            if not (shared or self._suits_one_tile(group, last, readers)) or (is_small and shared != group.shared):
                return False
            group.shared = shared
        group.overlapping |= overlapping
        group.following |= dict.fromkeys(unit, following)
        return True

    def _suits_one_tile(self, group: Group, op: ComputeOp, readers: Sequence[ComputeOp]) -> bool:
        """A stage with many results of its own would rather be tiled along those."""
        is_on_the_way = not group.shared and (op in self.pointwise or _costs_nothing_inlined(op, readers))
        is_little = max(self.work[op], points(group.sink)) <= self.most_untiled
        return is_little and (is_on_the_way or trip_count(op.axis) <= _FEW_RESULTS)


def _costs_nothing_inlined(op: ComputeOp, readers: Sequence[ComputeOp]) -> bool:
    return is_view(op) or (len(readers) == 1 and is_read_once(reads_of(readers[0], op), readers[0]))


def _following(
    op: ComputeOp, readers: Sequence[ComputeOp], known: Mapping[ComputeOp, Following]
) -> tuple[Following, set[int]]:
    """The dimensions of `op` that move with the sink's axes in every read, and the axes with a stencil along them."""
    following, overlapping = {}, set()
    for axis in known[readers[0]]:
        if not all(axis in known[reader] for reader in readers):
            continue
        dimensions, shifts = set(), set()
        for reader in readers:
            var = reader.axis[known[reader][axis]].var
            for read in reads_of(reader, op):
                moving = [at for at, place in enumerate(read.args) if _moves_with(place, var, reader)]
                dimensions.add(moving[0] if moving else None)
                for place in [unclamped(read.args[at]) for at in moving]:
                    shifts.add(index.terms_of(place)[1])
                    if any(each.var in place.free for each in reader.reduce_axis):
                        overlapping.add(axis)
        if len(dimensions) == 1 and (dimension := dimensions.pop()) is not None:
            following[axis] = dimension
        if len(shifts) > 1:
            overlapping.add(axis)
    return following, overlapping


def _moves_with(place: Expr, var: Var, reader: ComputeOp) -> bool:
    """Whether a short range of `var` makes a short range of this index."""
    if var not in place.free or place.reads:
        return False
    is_alone = not any(axis.var in place.free for axis in reader.axis if axis.var is not var)
    return is_alone and not any(type(node) is Op and node.name in ("floormod", "mul") for node in nodes([place]))
