"""Dependence analysis: which steps of a loop are independent, and how much memory and work they take.

for i in range(64):                 each step has its own C[i], so all 64 can run as one NumPy operation
    for k in range(32):             k carries a dependence, but only a reduction, which `np.add.at` does in order
        C[i] += A[i, k]
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from tekit.ir import builtins, index, values
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Call, Const, Expr, Load, Op, Var, Window
from tekit.ir.rewrite import nodes, substituter
from tekit.ir.spans import static_bound
from tekit.ir.stmt import Allocate, Barrier, Buffer, For, Kernel, Let, Program, Stmt, Store, Thread, While
from tekit.ir.visit import children, expressions, walk
from tekit.runtime.sizes import Sizes, elements_of

REDUCING_OPERATORS = frozenset({"add", "sub", "mul", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor"})


def is_same_element(node: Expr, store: Store) -> bool:
    """Whether `node` loads what `store` overwrites."""
    if type(node) is not Load or node.source is not store.buffer or len(node.args) != len(store.indices):
        return False
    return all(a is b for a, b in zip(node.args, store.indices, strict=True))


def reduced_term(store: Store) -> Expr | None:
    """The `x` of `C[i] += x`, and of its like with the other operators that reduce."""
    if type(store.value) is Op and store.value.name in REDUCING_OPERATORS:
        left, right = store.value.args
        if is_same_element(left, store):
            return right
        if is_same_element(right, store) and store.value.name != "sub":
            return left
    return None


def counters_of(stmt: Stmt) -> tuple[For | Thread, ...]:
    """What gives the statement's body a counter with an extent: a loop itself, or a kernel's blocks and threads."""
    if isinstance(stmt, Kernel):
        return stmt.threads
    return (stmt,) if isinstance(stmt, For) else ()


@dataclass(slots=True)
class Effects:
    """What some statements do."""

    places: dict[Buffer, list[tuple[Expr, ...]]] = field(default_factory=dict)  # the indices of each access
    writers: dict[Buffer, list[Stmt]] = field(default_factory=dict)
    private: set[Buffer] = field(default_factory=set)  # allocated here, a copy for each lane
    shared: set[Buffer] = field(default_factory=set)  # allocated here, a copy for each block
    counters: set[Var] = field(default_factory=set)
    ordered: bool = False  # they wait at a barrier, launch a kernel or call out, so no step may overtake another
    width: float = 1  # the lanes needed to run every loop in them all at once; infinite if some loop cannot
    bytes: int = 0  # of private memory

    def absorb(self, other: Effects) -> None:
        for buffer, places in other.places.items():
            self.places.setdefault(buffer, []).extend(places)
        for buffer, writers in other.writers.items():
            self.writers.setdefault(buffer, []).extend(writers)
        self.private |= other.private
        self.shared |= other.shared
        self.counters |= other.counters
        self.ordered |= other.ordered
        self.width = max(self.width, other.width)
        self.bytes += other.bytes

    @property
    def outputs(self) -> list[Buffer]:
        """The buffers that they write and that outlive them."""
        return [buffer for buffer in self.writers if buffer not in self.private]


class DependenceAnalysis:
    """The facts about one program, with the sizes of one call."""

    def __init__(self, program: Program, sizes: Sizes) -> None:
        self.sizes = sizes
        self.sized = substituter({var: values.const(value, var.type) for var, value in sizes.items()})
        self.extents: dict[Var, float] = {}
        # Indices are proved safe from each counter's stated range, which hand-written IR can get wrong.
        self.ranges_hold = True
        self.data_dependent: set[Var] = set()  # variables whose values, or ranges, come from memory
        for stmt in walk(program):
            if isinstance(stmt, For | Let) and not self.is_data_independent(expressions(stmt)[0]):
                self.data_dependent.add(stmt.var)
            for counter in counters_of(stmt):
                var, most = counter.var, self.most(counter.extent)
                self.extents[var] = max(self.extents.get(var, 0), most)
                self.ranges_hold &= var.lo <= 0 and most <= var.hi + 1
            if isinstance(stmt, Let):
                self.ranges_hold &= stmt.var.lo <= stmt.value.lo and stmt.value.hi <= stmt.var.hi
        self.inside: dict[Stmt, Effects] = {}  # of the body of each loop and kernel
        self.own: dict[Stmt, int] = {}  # how many loads and stores each statement makes, those inside it aside
        self.carried: dict[For, list[Buffer]] = {}  # the buffers through which a loop may carry a dependence
        self.batched: set[For] = set()  # the loops whose steps can run at once
        self.whole = self._body(program.body, in_kernel=False)

    def is_data_independent(self, expr: Expr) -> bool:
        return not expr.reads and self.data_dependent.isdisjoint(expr.free)

    def most(self, extent: Expr) -> float:
        """The largest value of an extent. If the data decide it, that may be huge, or infinite."""
        if type(extent) is Const:
            return max(int(extent), 0)
        most = self.sized(extent).hi
        if (bound := static_bound(extent)) is not None:
            most = min(most, self.sized(bound).hi)
        return max(float(most), 0)

    def bytes_of(self, buffer: Buffer) -> int:
        return elements_of(buffer, self.sizes) * size_of(buffer.dtype)

    def _body(self, body: Iterable[Stmt], in_kernel: bool) -> Effects:
        effects = Effects()
        for stmt in body:
            self._statement(stmt, effects, in_kernel)
            if inner := children(stmt):
                inside = self._body(inner, in_kernel or isinstance(stmt, Kernel))
                self.inside[stmt] = inside
                effects.absorb(inside)
                if isinstance(stmt, For):
                    self._classify_loop(stmt, inside)
                    steps = self.most(stmt.extent) if stmt in self.batched else math.inf
                    effects.width = max(effects.width, inside.width * max(steps, 1))
        return effects

    def _statement(self, stmt: Stmt, effects: Effects, in_kernel: bool) -> None:
        self.own[stmt] = 1 if isinstance(stmt, Store) else 0
        call = builtins.call_in(stmt)
        sharers = builtins.WARP if call is not None and call.name in builtins.MATRIX_CALLS else 1  # of its windows
        for node in nodes([expr for expr in expressions(stmt) if expr.reads]):
            if isinstance(node, Load):
                effects.places.setdefault(node.source, []).append(node.args)
                self.own[stmt] += 1
            elif isinstance(node, Window):
                effects.places.setdefault(node.source, []).append(())
                if "w" in node.access:
                    effects.writers.setdefault(node.source, []).append(stmt)
                count = math.prod(map(self.most, node.shape))
                if count < math.inf and not any(extent.reads for extent in node.shape):
                    self.own[stmt] += int(count) * len(node.access) // sharers
            effects.ordered |= isinstance(node, Call)
        match stmt:
            case Store(buffer, indices):
                effects.places.setdefault(buffer, []).append(indices)
                effects.writers.setdefault(buffer, []).append(stmt)
            case Allocate(buffer) if in_kernel and buffer.scope == "shared":
                effects.shared.add(buffer)
            case Allocate(buffer):
                effects.private.add(buffer)
                is_fragment = buffer.scope in builtins.FRAGMENT_SCOPES
                effects.bytes += self.bytes_of(buffer) // (builtins.WARP if is_fragment else 1)
            case For() | Let():
                effects.counters.add(stmt.var)
            case While():
                effects.width = math.inf
            case Barrier() | Kernel():
                effects.ordered = True

    def _classify_loop(self, loop: For, inside: Effects) -> None:
        carried = self.may_conflict(inside, {loop.var})
        self.carried[loop] = carried
        is_concurrent = loop.kind in ("parallel", "vectorized")
        only_reduces = inside.width < math.inf and all(_is_reduction(buffer, inside) for buffer in carried)
        if not inside.ordered and (is_concurrent or not carried or only_reduces):
            self.batched.add(loop)

    def across_blocks(self, kernel: Kernel) -> list[Buffer]:
        """The buffers in which two of a kernel's blocks might race."""
        inside = self.inside[kernel]
        blocks = {each.var for each in kernel.threads if each.is_block}
        threads = {each.var for each in kernel.threads if not each.is_block}
        return [buffer for buffer in self.may_conflict(inside, blocks, threads) if buffer not in inside.shared]

    def may_conflict(self, inside: Effects, counters: Set[Var], also_varying: Iterable[Var] = ()) -> list[Buffer]:
        """The written buffers in which two runs of a body, with different `counters`, might access one element."""
        varying = inside.counters.union(also_varying)
        return [
            buffer
            for buffer in inside.outputs
            if not self.is_injective(_common(inside.places[buffer]), counters, varying)
        ]

    def is_injective(self, indices: Iterable[Expr], counters: Set[Var], varying: Set[Var]) -> bool:
        """Whether `indices` are sure to differ when `counters` do, whatever the other `varying` counters are."""
        changing = {var for var in counters if self.extents[var] > 1}
        if not changing:
            return True
        return self.ranges_hold and changing <= self._determined(indices, varying | counters)

    def _determined(self, indices: Iterable[Expr], varying: Set[Var]) -> set[Expr]:
        """What the values of `indices` determine: `i * 4 + j` gives i and j, and `f // 3` with `f % 3` gives f."""
        known: set[Expr] = set()

        def unknown_terms(expr: Expr) -> list[tuple[int, Expr]]:
            """The size of each coefficient with its atom, the largest first."""
            terms = [
                (abs(coefficient), atom)
                for atom, coefficient in index.terms_of(expr)[0].items()
                if atom not in known and (atom.reads or atom.free & varying)
            ]
            return sorted(terms, key=lambda term: -term[0])

        sums = {self.sized(at): None for at in indices if not at.reads}  # whose values are known, as an ordered set
        while True:
            before = len(known), len(sums)
            for expr in sums:
                terms = unknown_terms(expr)
                # In `i * 8 + j` with j below 8, two values of i never meet: the smaller terms cannot add up to 8.
                while terms:
                    leading, atom = terms.pop(0)
                    if leading <= sum(coefficient * self._span(other) for coefficient, other in terms):
                        break
                    known.add(atom)
            for atom in known:
                if type(atom) is Op and atom.name == "floormod" and not unknown_terms(index.floordiv(*atom.args)):
                    sums[atom.args[0]] = None
            if (len(known), len(sums)) == before:
                return known

    def _span(self, atom: Expr) -> float:
        if isinstance(atom, Var) and atom in self.extents:
            return self.extents[atom] - 1
        return float(atom.hi - atom.lo)


def _common(places: list[tuple[Expr, ...]]) -> list[Expr]:
    """The indices on which all the accesses agree."""
    if len({len(place) for place in places}) > 1:
        return []
    return [side[0] for side in zip(*places, strict=True) if len(set(side)) == 1]


def _is_reduction(buffer: Buffer, inside: Effects) -> bool:
    """Whether the buffer is only ever accessed by one statement such as `C[i] += x`, where x does not read it."""
    store, *others = inside.writers[buffer]
    if others or len(inside.places[buffer]) != 2 or not isinstance(store, Store):
        return False
    term = reduced_term(store)
    if term is None:
        return False
    return not any(isinstance(node, Load) and node.source is buffer for node in nodes([term]))
