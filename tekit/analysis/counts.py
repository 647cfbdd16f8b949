"""Exact counts of loads, stores, operations and recomputation, from the loop structure and at any size.

Each load and store in the program's text gets its iteration domain (`domains.py`), and a count is a domain's size.
A count is None where data decides it. It is also None in the rare case that its loops are too intricate.

A statement works out each distinct node once, however often it is written there, and only if it is reached: the
branch not taken costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from tekit.analysis.domains import Domain, distinct_elements
from tekit.analysis.elimination import Numbers, TooIntricate
from tekit.dsl.tensor import ComputeOp
from tekit.ir import builtins, index, values
from tekit.ir.depth import recursive
from tekit.ir.dtypes import BOOL, INDEX
from tekit.ir.expr import Call, Cast, Checked, Const, Expr, Load, Op, Select, Var, Window, loop_variable
from tekit.ir.index import TRUE, ZERO
from tekit.ir.rewrite import loads, nodes, rewriter, substituter
from tekit.ir.stmt import Body, Buffer, For, If, Kernel, Let, Prefetch, Program, Stmt, Store, While
from tekit.ir.visit import children, expressions, walk

Result = TypeVar("Result")


class Cells(Protocol):
    """A picture of a tensor folded to `whole` rows and columns: its cells, from `corner` on, each cover `step`."""

    @property
    def whole(self) -> tuple[int, int]: ...
    @property
    def corner(self) -> tuple[int, int]: ...
    @property
    def step(self) -> tuple[int, int]: ...
    @property
    def rows(self) -> int: ...
    @property
    def columns(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Site:
    """One load or store in the program's text."""

    stmt: Stmt
    buffer: Buffer
    writes: bool
    domain: Domain | None  # None if data decides when it runs
    is_placed: bool  # the domain has the element that it touches, in `ProgramCounts.shape_of(buffer)`
    computes: bool = False  # it begins an element of a stage, rather than adding to one

    @cached_property
    def times(self) -> int | None:
        return _size(self.domain)


def operations_of(node: Expr) -> int:
    """The arithmetic on data in one node. Arithmetic on indices is free, and so is a choice by them."""
    match node:
        case Select((condition, *_)):
            return int(_is_data(condition))
        case Op(name, args):
            return (2 if name == "fma" else 1) if _is_data(args[0]) or _is_data(args[-1]) else 0
        case Cast((operand,)):
            return int(_is_data(operand))
        case Call(builtins.MMA, (Window() as result, Window() as left, *_)):
            return 2 * int(index.product([*result.shape, left.shape[1]]))
        case Call(name):
            return int(name in builtins.ATOMICS)
    return 0


def _is_data(node: Expr) -> bool:
    if node.type == BOOL and type(node) is Op:
        return any(map(_is_data, node.args))
    return node.type != INDEX and not (node.type == BOOL and type(node) is Const)


class ProgramCounts:
    """What one program does, with the sizes of one call. `in_buffers`, an element is a place in memory."""

    @recursive
    def __init__(self, program: Program, sizes: Mapping[Var, float], in_buffers: bool = False) -> None:
        self._sizes: dict[Var, Expr] = {var: values.const(value, var.type) for var, value in sizes.items()}
        self._lets = {stmt.var: stmt.value for stmt in walk(program) if isinstance(stmt, Let)}
        stores = [] if in_buffers else [stmt for stmt in walk(program) if isinstance(stmt, Store)]
        self._regions = {store.buffer for store in stores if self._is_region(store)}
        self._work: dict[Stmt, list[tuple[int, Domain | None]]] = {}
        self.sites: list[Site] = []
        self._add_body(program.body, _Scope(Domain(), self._sizes))

    def shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        """The shape that elements count in: the whole tensor's, even if the buffer holds only a region of it."""
        return self._numbers((buffer.tensor if buffer in self._regions else buffer).shape)

    @cached_property
    def operations(self) -> dict[Stmt, int | None]:
        """For each statement that does arithmetic on data, how much in the whole run."""
        return {stmt: total(_size(domain, each) for each, domain in work) for stmt, work in self._work.items()}

    def per_cell(self, sites: Sequence[Site], cells: Cells) -> Numbers | None:
        """How often these sites, all of one buffer, touch the elements of each cell."""
        return self._of_placed(sites, lambda found: self._drawn([(1, each) for each in found], sites, cells))

    def distinct(self, sites: Sequence[Site]) -> int | None:
        """How many elements these sites, all of one buffer, touch."""
        return self._of_placed(sites, lambda found: sum(sign * each.count() for sign, each in distinct_elements(found)))

    def distinct_per_cell(self, sites: Sequence[Site], cells: Cells) -> Numbers | None:
        return self._of_placed(sites, lambda found: self._drawn(distinct_elements(found), sites, cells))

    def computing(self, buffer: Buffer) -> list[Site]:
        """The stores that begin the elements of a buffer."""
        return [site for site in self.sites if site.buffer is buffer and site.computes]

    def recomputed(self, buffer: Buffer) -> int | None:
        """How many times an element is computed that has been computed before."""
        sites = self.computing(buffer)
        times, distinct = total(site.times for site in sites), self.distinct(sites)
        return None if times is None or distinct is None else times - distinct

    def recomputed_per_cell(self, buffer: Buffer, cells: Cells) -> Numbers | None:
        sites = self.computing(buffer)
        times, distinct = self.per_cell(sites, cells), self.distinct_per_cell(sites, cells)
        return None if times is None or distinct is None else times - distinct

    @staticmethod
    @recursive
    def _of_placed(sites: Sequence[Site], question: Callable[[list[Domain]], Result]) -> Result | None:
        domains = [site.domain for site in sites if site.domain is not None and site.is_placed]
        try:
            return question(domains) if len(domains) == len(sites) else None
        except TooIntricate:
            return None

    def _drawn(self, signed: Sequence[tuple[int, Domain]], sites: Sequence[Site], cells: Cells) -> Numbers:
        picture = np.zeros((cells.rows, cells.columns), np.int64)
        axes = loop_variable("row", cells.rows), loop_variable("column", cells.columns)
        for sign, domain in signed:
            places = _folded(domain.element, self.shape_of(sites[0].buffer), cells.whole[1])
            for place, cell, corner, step in zip(places, axes, cells.corner, cells.step, strict=True):
                domain = domain.where(
                    values.within(index.combine([(place, 1), (cell, -step)], -corner), index.number(step))
                )
            picture += sign * domain.histogram(axes)
        return picture

    # Finding the sites

    def _numbers(self, extents: Iterable[Expr]) -> tuple[int, ...]:
        return tuple([max(int(extent), 0) for extent in map(substituter(self._sizes), extents)])

    def _is_region(self, store: Store) -> bool:
        tensor = store.buffer.tensor
        if tensor is None or not store.element:
            return False
        is_in_place = values.load(tensor, store.element) is values.load(tensor, store.indices)
        return not is_in_place or self._numbers(tensor.shape) != self._numbers(store.buffer.shape)

    def _add_body(self, body: Body, scope: _Scope) -> None:
        for stmt in body:
            if not isinstance(stmt, Prefetch):
                self._add_statement(stmt, scope.where(None) if isinstance(stmt, While) else scope)
            match stmt:
                case Let(var, value):
                    scope = scope.with_value(var, value)
                case For(var, extent):
                    self._add_body(stmt.body, scope.inside(var, extent))
                case If(condition, then, otherwise):
                    self._add_body(then, scope.where(condition))
                    self._add_body(otherwise, scope.where(values.apply("not", condition)))
                case While():
                    self._add_body(stmt.body, scope.where(None))
                case Kernel(_, threads):
                    inner = scope
                    for thread in threads:
                        inner = inner.inside(thread.var, thread.extent, thread.tag)
                    self._add_body(stmt.body, inner)
                case _:
                    self._add_body(children(stmt), scope)

    def _add_statement(self, stmt: Stmt, scope: _Scope) -> None:
        roots = expressions(stmt)
        if any(type(root) is Call and root.name in builtins.MATRIX_CALLS for root in roots):
            scope = scope.once_in_each_warp()
        work: dict[Expr, int] = {}
        for node, reached in conditions_to_reach(roots).items():
            if type(node) is Load:
                self._add_site(stmt, node.source, node.args, False, scope.where(reached))
            elif type(node) is Call:
                for window in [arg for arg in node.args if isinstance(arg, Window)]:
                    self._add_window(stmt, window, scope.where(reached), is_builtin=node.name in builtins.NAMES)
            if operations := operations_of(node):
                work[reached] = work.get(reached, 0) + operations
        if work:
            self._work.setdefault(stmt, []).extend([(each, scope.where(at).domain) for at, each in work.items()])
        if isinstance(stmt, Store):
            self._add_site(stmt, stmt.buffer, stmt.indices, True, scope)

    def _add_site(self, stmt: Stmt, buffer: Buffer, indices: tuple[Expr, ...], writes: bool, scope: _Scope) -> None:
        if buffer in self._regions:
            element = stmt.element_at(buffer, indices) if isinstance(stmt, Store) else None
        else:
            element = indices if len(indices) == len(buffer.shape) else _unflattened(indices[0], buffer)
        known = [at for at in map(scope.known, element or ()) if at is not None]
        is_placed = element is not None and len(known) == len(element)
        domain = scope.domain and replace(scope.domain, element=tuple(known))
        computes = writes and isinstance(stmt, Store) and self._begins_an_element(stmt)
        self.sites.append(Site(stmt, buffer, writes, domain, is_placed, computes))

    def _add_window(self, stmt: Stmt, window: Window, scope: _Scope, is_builtin: bool) -> None:
        """A function reads or writes all of a window. What it does with a pointer, or a window for both, is its own."""
        offset = window.offset
        if window.is_pointer or (window.access == "rw" and not is_builtin):
            scope = scope.where(None)
        for extent, stride in zip(window.shape, window.strides, strict=True):
            step = loop_variable("step", extent)
            scope, offset = scope.inside(step, extent), index.add(offset, index.mul(step, stride))
        scope = scope.where(index.less(offset, window.source.size))
        for access in window.access:
            self._add_site(stmt, window.source, (offset,), access == "w", scope)

    def _begins_an_element(self, store: Store) -> bool:
        tensor = store.buffer.tensor
        if tensor is None or not (store.element or isinstance(tensor.op, ComputeOp)):
            return False
        if not store.element and self._numbers(tensor.shape) != self._numbers(store.buffer.shape):
            return False  # an intrinsic's store does not say where in the tensor its region lies
        used = loads([store.value, *[self._lets[var] for var in store.value.free if var in self._lets]])
        return not any(load is values.load(store.buffer, store.indices) for load in used)


def total(counts: Iterable[int | None]) -> int | None:
    """The sum, if every count is known."""
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


@recursive
def _size(domain: Domain | None, weight: int = 1) -> int | None:
    try:
        return None if domain is None else weight * domain.count()
    except TooIntricate:
        return None


@dataclass(frozen=True, eq=False)
class _Scope:
    """Where a statement stands: when it runs, and what the program's variables are in terms of the domain's."""

    domain: Domain | None
    meanings: Mapping[Var, Expr]
    lane: Expr = ZERO  # of the thread in its warp

    @cached_property
    def _rewrite(self) -> Callable[[Expr], Expr]:
        unchecked = rewriter(lambda node: node.args[0] if type(node) is Checked else None)
        change = substituter(self.meanings)
        return lambda expr: change(unchecked(expr) if expr.reads else expr)

    def known(self, expr: Expr) -> Expr | None:
        """`expr` in the domain's counters, unless data decides it."""
        if self.domain is None:
            return None
        result = self._rewrite(expr)
        return None if result.reads or not result.free <= set(self.domain.counters) else result

    def where(self, condition: Expr | None) -> _Scope:
        """None stands for a condition that only a run can settle."""
        if condition is TRUE or self.domain is None:
            return self
        known = None if condition is None else self.known(condition)
        return replace(self, domain=None if known is None else self.domain.where(known))

    def inside(self, var: Var, extent: Expr, tag: str = "") -> _Scope:
        known = self.known(extent)
        if self.domain is None or known is None or known.hi >= 1 << 62:
            return self.where(None)
        domain, counter = self.domain.with_counter(var.name, known)
        lane = index.floormod(counter, index.number(builtins.WARP)) if tag == "threadIdx.x" else self.lane
        return _Scope(domain, {**self.meanings, var: counter}, lane)

    def with_value(self, var: Var, value: Expr) -> _Scope:
        known = self.known(value)
        return replace(self, meanings={**self.meanings, var: var if known is None else known})

    def once_in_each_warp(self) -> _Scope:
        return replace(self, domain=self.domain and self.domain.where(index.less_equal(self.lane, ZERO)))


def conditions_to_reach(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    """For each node, the condition under which it is worked out."""
    paths: dict[Expr, list[Expr]] = {root: [TRUE] for root in roots}
    reached = {}
    for node in sorted(nodes(roots), key=lambda node: -node.depth):  # each before its operands
        reached[node] = here = _either(list(dict.fromkeys(paths[node])))
        for arg, condition in zip(node.args, _operands_conditions(node), strict=True):
            paths.setdefault(arg, []).append(values.all_of([here, condition]))
    return reached


def _operands_conditions(node: Expr) -> list[Expr]:
    match node:
        case Select((test, _, _)):
            return [TRUE, test, values.apply("not", test)]
        case Op("and", (first, _)):
            return [TRUE, first]
        case Op("or", (first, _)):
            return [TRUE, values.apply("not", first)]
    return [TRUE] * len(node.args)


def _either(ways: list[Expr]) -> Expr:
    """Any of these. What both branches of a choice need is needed whichever is taken, even if data chooses."""
    if TRUE in set(ways):
        return TRUE
    for way in ways:
        outer, test = way.args if type(way) is Op and way.name == "and" else (TRUE, way)
        opposite = values.all_of([outer, values.apply("not", test)])
        if opposite in set(ways) or outer in set(ways):
            return _either(list(dict.fromkeys([outer, *[each for each in ways if each not in {way, opposite}]])))
    return values.any_of(ways)


def _unflattened(offset: Expr, buffer: Buffer) -> tuple[Expr, ...]:
    indices = []
    for stride in buffer.steps:
        indices.append(index.floordiv(offset, stride))
        offset = index.floormod(offset, stride)
    return tuple(indices)


def _folded(element: Sequence[Expr], shape: Sequence[int], width: int) -> tuple[Expr, Expr]:
    """The row and the column of an element, when its tensor is laid out in rows of `width`."""

    def flat(start: int, stop: int) -> Expr:
        return index.combine([(element[side], math.prod(shape[side + 1 : stop])) for side in range(start, stop)])

    for cut in range(len(shape) + 1):
        if math.prod(shape[cut:]) == width:
            return flat(0, cut), flat(cut, len(shape))
    return index.floordiv(flat(0, len(shape)), index.number(width)), index.floormod(
        flat(0, len(shape)), index.number(width)
    )
