"""What can be known of a program before it runs: which steps cannot meet, and how much memory and work they take.

for i in range(64):                 each step has its own C[i], so all 64 can run as one NumPy operation
    for k in range(32):             the steps meet, but only to add to C[i], which `np.add.at` does in order
        C[i] += A[i, k]
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from tekit.backends.sizes import elements_of
from tekit.ir import index, values
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Call, Const, Expr, Load, Op, Var, Window
from tekit.ir.rewrite import nodes, substituter
from tekit.ir.spans import static_bound
from tekit.ir.stmt import Allocate, Barrier, Buffer, For, Kernel, Let, Program, Stmt, Store, While
from tekit.ir.visit import children, expressions, walk

FOLDS = frozenset({"add", "sub", "mul", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor"})


def is_same_element(node: Expr, store: Store) -> bool:
    """Whether `node` loads what `store` overwrites."""
    if type(node) is not Load or node.source is not store.buffer or len(node.args) != len(store.indices):
        return False
    return all(a is b for a, b in zip(node.args, store.indices, strict=True))


def folded_term(store: Store) -> Expr | None:
    """The `x` of `C[i] += x`, and of its like with the other operators that reduce."""
    if type(store.value) is Op and store.value.name in FOLDS:
        left, right = store.value.args
        if is_same_element(left, store):
            return right
        if is_same_element(right, store) and store.value.name != "sub":
            return left
    return None


@dataclass(slots=True)
class Effects:
    """What some statements do."""

    places: dict[Buffer, list[tuple[Expr, ...]]] = field(default_factory=dict)  # the indices of each access
    writers: dict[Buffer, list[Stmt]] = field(default_factory=dict)
    private: set[Buffer] = field(default_factory=set)  # allocated here, a copy for each lane
    shared: set[Buffer] = field(default_factory=set)  # allocated here, a copy for each block
    counters: set[Var] = field(default_factory=set)
    ordered: bool = False  # they wait at a barrier, launch a kernel or call out, so no step may overtake another
    width: float = 1  # the lanes that one becomes if every loop runs all its steps at once; infinite if one cannot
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


class Survey:
    """The facts about one program, with the sizes of one call."""

    def __init__(self, program: Program, sizes: Mapping[Var, Any]) -> None:
        self.sizes = sizes
        self.sized = substituter({var: values.const(value, var.type) for var, value in sizes.items()})
        self.extents: dict[Var, float] = {}
        # A counter's stated range proves indices safe. IR put together by hand can state it wrongly.
        self.trusted = True
        self.from_data: set[Var] = set()  # variables whose values, or ranges, come from memory
        for stmt in walk(program):
            if isinstance(stmt, For | Let) and not self.is_foreseeable(expressions(stmt)[0]):
                self.from_data.add(stmt.var)
            for each in stmt.threads if isinstance(stmt, Kernel) else (stmt,) if isinstance(stmt, For) else ():
                self.extents[each.var] = max(self.extents.get(each.var, 0), self.most(each.extent))
                self.trusted &= each.var.lo <= 0 and self.most(each.extent) <= each.var.hi + 1
            if isinstance(stmt, Let):
                self.trusted &= stmt.var.lo <= stmt.value.lo and stmt.value.hi <= stmt.var.hi
        self.inside: dict[Stmt, Effects] = {}  # of the body of each loop and kernel
        self.own: dict[Stmt, int] = {}  # how many loads and stores each statement makes, those inside it aside
        self.contested: dict[For, list[Buffer]] = {}  # the buffers in which a loop's steps may meet
        self.together: set[For] = set()  # the loops whose steps can run at once
        self.whole = self._body(program.body, in_kernel=False)

    def is_foreseeable(self, expr: Expr) -> bool:
        return not expr.reads and self.from_data.isdisjoint(expr.free)

    def most(self, extent: Expr) -> float:
        """The largest value of an extent. If the data decide it, that may be huge, or infinite."""
        if type(extent) is Const:
            return max(int(extent), 0)
        bound = static_bound(extent)
        return max(float(min(self.sized(extent).hi, math.inf if bound is None else self.sized(bound).hi)), 0)

    def bytes_of(self, buffer: Buffer) -> int:
        return elements_of(buffer, self.sizes) * size_of(buffer.dtype)

    def _body(self, body: Iterable[Stmt], in_kernel: bool) -> Effects:
        effects = Effects()
        for stmt in body:
            self._statement(stmt, effects, in_kernel)
            if inner := children(stmt):
                inside = self.inside[stmt] = self._body(inner, in_kernel or isinstance(stmt, Kernel))
                effects.absorb(inside)
                if isinstance(stmt, For):
                    self._judge_loop(stmt, inside)
                    steps = self.most(stmt.extent) if stmt in self.together else math.inf
                    effects.width = max(effects.width, inside.width * max(steps, 1))
        return effects

    def _statement(self, stmt: Stmt, effects: Effects, in_kernel: bool) -> None:
        self.own[stmt] = int(isinstance(stmt, Store))
        for node in nodes([expr for expr in expressions(stmt) if expr.reads]):
            if isinstance(node, Load):
                effects.places.setdefault(node.source, []).append(node.args)
                self.own[stmt] += 1
            elif isinstance(node, Window):
                effects.places.setdefault(node.source, []).append(())
                if "w" in node.access:
                    effects.writers.setdefault(node.source, []).append(stmt)
                if (count := math.prod(map(self.most, node.shape))) < math.inf and not any(
                    side.reads for side in node.shape
                ):
                    self.own[stmt] += int(count) * len(node.access)
            effects.ordered |= isinstance(node, Call)
        match stmt:
            case Store(buffer, indices):
                effects.places.setdefault(buffer, []).append(indices)
                effects.writers.setdefault(buffer, []).append(stmt)
            case Allocate(buffer) if in_kernel and buffer.scope == "shared":
                effects.shared.add(buffer)
            case Allocate(buffer):
                effects.private.add(buffer)
                effects.bytes += self.bytes_of(buffer)
            case For() | Let():
                effects.counters.add(stmt.var)
            case While():
                effects.width = math.inf
            case Barrier() | Kernel():
                effects.ordered = True

    def _judge_loop(self, loop: For, inside: Effects) -> None:
        contested = self.contested[loop] = self.meeting_places(inside, {loop.var})
        concurrent = loop.kind in ("parallel", "vectorized")
        folds = inside.width < math.inf and all(_is_only_folded(buffer, inside) for buffer in contested)
        if not inside.ordered and (concurrent or not contested or folds):
            self.together.add(loop)

    def meeting_places(self, inside: Effects, counters: Set[Var], also_varying: Iterable[Var] = ()) -> list[Buffer]:
        """The written buffers in which two runs of a body, with different `counters`, might touch one element."""
        varying = inside.counters.union(also_varying)
        return [each for each in inside.outputs if not self.tell(_common(inside.places[each]), counters, varying)]

    def tell(self, indices: Iterable[Expr], counters: Set[Var], varying: Set[Var]) -> bool:
        """Whether `indices` are sure to differ when `counters` do, whatever the other `varying` counters are."""
        apart = {var for var in counters if self.extents[var] > 1}
        return not apart or (self.trusted and apart <= self._revealed(indices, varying | counters))

    def _revealed(self, indices: Iterable[Expr], varying: Set[Var]) -> set[Expr]:
        """What the values of `indices` tell: `i * 4 + j` tells i and j, and `f // 3` with `f % 3` tells f."""
        known: set[Expr] = set()

        def unknown(expr: Expr) -> list[tuple[int, Expr]]:
            terms = [(abs(weight), atom) for atom, weight in index.terms_of(expr)[0].items() if atom not in known]
            return sorted([term for term in terms if term[1].reads or term[1].free & varying], key=lambda t: -t[0])

        told = {self.sized(at): None for at in indices if not at.reads}
        while True:
            before = len(known), len(told)
            for expr in told:
                terms = unknown(expr)
                while terms and terms[0][0] > sum(weight * self._span(atom) for weight, atom in terms[1:]):
                    known.add(terms.pop(0)[1])
            for atom in known:
                if type(atom) is Op and atom.name == "floormod" and not unknown(index.floordiv(*atom.args)):
                    told[atom.args[0]] = None
            if (len(known), len(told)) == before:
                return known

    def _span(self, atom: Expr) -> float:
        return self.extents[atom] - 1 if isinstance(atom, Var) and atom in self.extents else float(atom.hi - atom.lo)


def _common(places: list[tuple[Expr, ...]]) -> list[Expr]:
    """The indices on which all the accesses agree."""
    if len({len(place) for place in places}) > 1:
        return []
    return [side[0] for side in zip(*places, strict=True) if len(set(side)) == 1]


def _is_only_folded(buffer: Buffer, inside: Effects) -> bool:
    (store, *others), places = inside.writers[buffer], inside.places[buffer]
    if others or len(places) != 2 or not isinstance(store, Store) or (term := folded_term(store)) is None:
        return False
    return not any(isinstance(node, Load) and node.source is buffer for node in nodes([term]))
