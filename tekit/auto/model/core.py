"""The time that one core takes over a block of straight-line code, if every access hits the nearest cache.

The arithmetic units, the load and store ports, the decoder and each chain of dependent results all run side by side,
so the slowest of them decides.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

from tekit.analysis.access_patterns import lane_stride
from tekit.analysis.counts import operations_of
from tekit.auto.model import processor as timing
from tekit.auto.model.costs import Cost, Limit, overlapped
from tekit.auto.model.footprints import distinct, progressions
from tekit.auto.model.nests import Nest, Nests, Statement
from tekit.ir import index
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Call, Const, Expr, Load, Op, Select, Var
from tekit.ir.operators import DIVISIONS, OPERATORS
from tekit.ir.rewrite import loads, nodes
from tekit.ir.stmt import Buffer, For

_SHARPNESS = 6
_UNALIGNED = 1.5  # about every other such vector lies in two lines of the cache
_MOST_PROMOTED = 64  # vectors; more accumulators than this stay in memory
_PYTHON_CALL = 50_000.0  # cycles
_ONE_INSTRUCTION = {"floor", "ceil", "trunc", "round", "rint", "copysign"}


class Block:
    """The instructions of one step of a loop, sorted by the part of the core that they keep busy."""

    def __init__(self, nests: Nests, nest: Nest, in_registers: Collection[Buffer]) -> None:
        self._nests, self._nest, self._in_registers = nests, nest, in_registers
        self._counter = nest.loop.var if nest.loop else None
        self._seen: set[Expr] = set()
        self._instructions = 0.0
        # For each part of the core, and each cause there, the cycles.
        self._cycles: dict[str, dict[tuple[Limit, Statement, str, Buffer | None, For | None], float]] = defaultdict(
            dict
        )
        accumulating = [statement for statement in nest.block if self._accumulates(statement)]
        self._held = {statement.target for statement in accumulating}
        for statement in nest.block:
            self._add_statement(statement)
        if accumulating:
            self._add_spills(accumulating)
            self._add_chain(max(accumulating, key=_chain))
        elif nest.block:
            self._add_pressure()
        if nest.block:
            reason = f"`{nest.block[0].stmt.origin.stage}` takes {self._instructions:,.0f} instructions a step"
            self._charge("decoder", "loop overhead", self._instructions * timing.ISSUE, nest.block[0], reason)

    def costs(self) -> list[Cost]:
        seconds = self._nest.runs / self._nests.processor.hertz
        sides = [
            [
                Cost(limit, cycles * seconds, statement.stmt, reason, loop or self._nest.loop, buffer)
                for (limit, statement, reason, buffer, loop), cycles in causes.items()
            ]
            for causes in self._cycles.values()
        ]
        return overlapped(sides, _SHARPNESS)

    def _charge(
        self,
        unit: str,
        limit: Limit,
        cycles: float,
        statement: Statement,
        reason: str,
        buffer: Buffer | None = None,
        loop: For | None = None,
    ) -> None:
        if cycles > 0:
            key = limit, statement, reason, buffer, loop
            self._cycles[unit][key] = self._cycles[unit].get(key, 0) + cycles

    def _accumulates(self, statement: Statement) -> bool:
        """Whether every step updates the same few elements, which then live in registers."""
        target = statement.target
        if target is None or self._counter is None or self._counter in target.free:
            return False
        stores = [each for each in self._nest.block if each.target is not None and each.target.source is target.source]
        is_carried = all(each.target in set(loads([each.value])) for each in stores)  # no step starts afresh
        return is_carried and not statement.is_a_loop and statement.copies(target.free) <= _MOST_PROMOTED

    def _add_statement(self, statement: Statement) -> None:
        fresh = {node: share for node, share in _reached(statement).items() if node not in self._seen}
        self._seen.update(fresh)
        cycles = ideal = 0.0
        if statement.is_instruction and statement.value.reads:
            # It loads each operand's group of elements as one.
            operands = {node.source: node for node in fresh if type(node) is Load}
            fresh = dict.fromkeys(operands.values(), statement.share)
            count = statement.copies(statement.value.free) * statement.share
            cycles = ideal = count * timing.THROUGHPUT["fma"]
            self._instructions += 2 * count
        for node, share in fresh.items():
            count = statement.copies(node.free) * share
            if type(node) is Load:
                self._add_access(statement, node, share, is_store=False)
            elif type(node) is Call or operations_of(node):
                is_vector = statement.lane in node.free
                each = cycles_of(node, min(statement.lanes, statement.width) if is_vector else 1)
                full = self._nests.processor.lanes(node.args[0].dtype if type(node) is Op else node.dtype)
                filled = (
                    statement.width / math.ceil(statement.width / statement.lanes) / full if is_vector else 1 / full
                )
                cycles += count * each
                ideal += count * each * min(filled, 1)
                self._instructions += count * min(2 * each, max(each, 1))
            elif type(node) is Select or (type(node) is Op and node.type != INDEX):
                # A test of indices. Loop partitioning takes most of them out of the steady state.
                self._instructions += count * (self._counter in node.free or statement.lane in node.free) / 2
        if statement.target is not None:
            self._add_access(statement, statement.target, statement.share, is_store=True)
        stage = statement.stmt.origin.stage
        self._charge("arithmetic", "arithmetic", ideal, statement, f"the operations of `{stage}`")
        how = f"fills {ideal / cycles:.0%} of a vector" if statement.vector and cycles else "works on scalars"
        self._charge(
            "arithmetic", "vector width", cycles - ideal, statement, f"`{stage}` {how}", None, statement.vector
        )

    def _add_access(self, statement: Statement, access: Load, share: float, is_store: bool) -> None:
        buffer, offset, lane = access.source, self._nests.offset(access), statement.lane
        stride = lane_stride(offset, lane) if lane is not None else 0
        if access in self._held or (buffer in self._in_registers and stride in (0, 1)):
            return
        cycles = timing.STORE if is_store else timing.LOAD
        count = self._distinct_copies(statement, offset, stride) * share
        unit, verb = ("stores", "written") if is_store else ("loads", "read")
        if stride == 1 and not _is_aligned(offset, lane, min(statement.lanes, statement.width)):
            cycles *= _UNALIGNED
        self._charge(unit, "loads and stores", count * cycles, statement, f"`{buffer.name}` is {verb}", buffer)
        self._instructions += count
        if stride in (0, 1) or statement.is_instruction:
            return
        assert lane is not None
        lanes = min(statement.lanes, statement.width)
        # A short stride takes a few loads and shuffles, and any other a move for each lane.
        moves = abs(stride) if stride and abs(stride) <= lanes // 2 and not is_store else lanes
        extra = count * (moves * (cycles + timing.SHUFFLE / 2) - cycles) * (1 if stride else 2)
        gap = f"{abs(stride):,} elements apart" if stride else "scattered"
        reason = f"the lanes of `{lane.name}` lie {gap} in `{buffer.name}`"
        self._charge(unit, "strided access", extra, statement, reason, buffer, statement.vector)
        self._instructions += count * 2 * (moves - 1)

    @staticmethod
    def _distinct_copies(statement: Statement, offset: Expr, stride: int | None) -> float:
        """Unrolled copies that touch the same place share one instruction, as neighbouring windows do."""
        copies = statement.copies(offset.free)
        if statement.is_a_loop and stride:
            return statement.copies(statement.value.free | offset.free)
        if copies == 1 or stride is None:
            return copies
        terms = progressions(offset, statement.unrolled)
        vectors = math.ceil(statement.width / statement.lanes) if stride else 1
        return min(distinct([*terms, (abs(stride) * statement.lanes or 1, vectors)]), copies)

    def _add_spills(self, accumulating: list[Statement]) -> None:
        first = accumulating[0]
        tile = frozenset().union(*[each.target.free for each in accumulating if each.target is not None])
        held = sum(each.copies(tile) for each in accumulating)
        # An operand that several accumulators share waits in registers too: the smaller one of an outer product.
        operands = [first.copies(read.free & tile) for read in loads([first.value]) if read not in self._held]
        shared = min(operands) if len(operands) > 1 and max(operands) < held else 0
        temporaries = 1 if sum(map(operations_of, nodes([first.value]))) <= 2 else 2
        registers = self._nests.processor.registers
        if (spilled := min(held + shared + temporaries - registers, held)) > 0:
            updates = first.copies(first.value.free) / first.copies(tile)
            reason = f"a tile of {held} accumulators and its operands does not fit in {registers} registers"
            buffer = first.target.source if first.target is not None else None
            # A spilled accumulator goes to memory and back between two updates.
            cycles = updates * (2 * timing.LATENCY + spilled * (timing.LOAD + timing.STORE))
            self._charge("stores", "register spills", cycles, first, reason, buffer)

    def _add_pressure(self) -> None:
        """Values that wait for a later reader, once the registers are full, go to the stack and back."""
        block = [each for each in self._nest.block if each.vector and each.copies(each.value.free) == 1]
        if spilled := _spilled([each.value for each in block], self._nests.processor.registers):
            reason = f"{spilled} values of `{block[0].stmt.origin.stage}` wait on the stack for their next use"
            cycles = spilled * (timing.LOAD + timing.STORE) * block[0].share
            self._charge("stores", "register spills", cycles, block[0], reason)

    def _add_chain(self, statement: Statement) -> None:
        assert self._counter is not None and statement.target is not None
        # The chains of a short loop overlap with those of the next.
        exposed = min(self._nest.steps * self._instructions / timing.REORDER_WINDOW, 1)
        name = statement.target.source.name
        reason = f"each step of `{self._counter.name}` waits for the last one's update of `{name}`"
        self._charge("chain", "latency", _chain(statement) * exposed, statement, reason, statement.target.source)


def _is_aligned(offset: Expr, lane: Var | None, lanes: int) -> bool:
    terms, constant = index.terms_of(offset)
    return all(step % lanes == 0 for step in (constant, *[terms[atom] for atom in terms if atom is not lane]))


def _reached(statement: Statement) -> dict[Expr, float]:
    """How often each node is worked out. A choice by indices takes one branch, and a blend of lanes takes both."""
    roots = [statement.value, *statement.guards]
    shares = dict.fromkeys(roots, statement.share)
    for node in sorted(nodes(roots), key=lambda node: -node.depth):
        is_branch = type(node) is Select and not node.args[0].reads and statement.lane not in node.args[0].free
        is_even = is_branch and node.args[1].reads and node.args[2].reads
        for arg in node.args:
            shares[arg] = min(shares.get(arg, 0) + shares[node] / (2 if is_even else 1), statement.share)
    return shares


def _spilled(values: list[Expr], registers: int) -> int:
    """How many values are made while the registers are full, if these are worked out in order, operands first."""
    order: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node.reads and node not in order:
            for arg in () if type(node) is Load else node.args:
                visit(arg)
            order[node] = None

    for value in values:
        visit(value)
    last_reader = {arg: node for node in order for arg in node.args}
    live, spilled = set[Expr](), 0
    for node in order:
        live -= {arg for arg in node.args if last_reader[arg] is node}
        if len(live) >= registers - 2:
            spilled += 1
            live.remove(max(live, key=lambda each: each.order))
        if node in last_reader:
            live.add(node)
    return spilled


def _chain(statement: Statement) -> float:
    """The cycles from an accumulator's old value to its new one, in one step."""
    target = statement.target
    assert target is not None
    ready: dict[Expr, float] = {target: 0}
    for node in sorted(nodes([statement.value]), key=lambda node: node.depth):
        if waits := [ready[arg] for arg in node.args if arg in ready]:
            ready[node] = max(waits) + (timing.LATENCY if node.type.startswith("float") else 1)
    return ready[statement.value] * statement.copies(statement.value.free) / statement.copies(target.free)


def cycles_of(node: Expr, lanes: int) -> float:
    """For how long one operation on data, with this many lanes, occupies the arithmetic units."""
    if type(node) is Call:
        return _PYTHON_CALL
    if type(node) is not Op:
        return timing.SHUFFLE
    is_float = node.type.startswith("float")
    if node.name in ("add", "sub") and any(type(arg) is Op and arg.is_fused for arg in node.args):
        return 0  # a part of a multiply-add
    if node.name in timing.THROUGHPUT:
        return timing.THROUGHPUT[node.name]
    if node.name in DIVISIONS:
        return 3 if type(node.args[1]) is Const else 8 * lanes
    if node.name in ("min", "max") and is_float:
        return timing.FLOAT_EXTREME
    if is_float and OPERATORS[node.name].rule == "float" and node.name not in _ONE_INSTRUCTION:
        return timing.LIBRARY_CALL * lanes
    return timing.SIMPLE


def index_divisions(nest: Nest, nests: Nests) -> float:
    """How many quotients and remainders each step of a loop works out: those that hoisting cannot move further out."""
    counter = nest.loop.var if nest.loop else None
    found: dict[Expr, int] = {}

    def visit(inner: Nest, deeper: frozenset[Var]) -> None:
        for statement in inner.block:
            offsets = [nests.offset(access) for access in loads(statement.expressions)]
            for atom in {atom for offset in offsets for atom in index.terms_of(offset)[0] if type(atom) is Op}:
                if counter in atom.free and deeper.isdisjoint(atom.free):
                    found[atom] = statement.copies(atom.free) * (statement.lanes if statement.lane in atom.free else 1)
        for each in inner.inner:
            visit(each, deeper | {each.loop.var} if each.loop else deeper)

    visit(nest, frozenset())
    return sum(found.values())
