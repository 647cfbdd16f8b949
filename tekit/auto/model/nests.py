"""A program as the machine runs it: a tree of rolled loops, each with a block of straight-line code.

    for k in range(64):                       a Nest of 64 steps, whose block is one Statement
        for i in unrolled(6):                     with 6 copies
            for j in vectorized(16):  ...         of 2 vectors of 8 lanes

It follows the busiest thread, so a parallel loop has only that thread's steps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tekit.analysis.access_patterns import lane_stride
from tekit.analysis.code_size import lanes_per_register
from tekit.analysis.domains import Domain
from tekit.analysis.elimination import TooIntricate
from tekit.auto.model.processor import Processor
from tekit.auto.sizing import TYPICAL_EXTENT, unclamped
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Const, Expr, Load, Var, loop_variable
from tekit.ir.rewrite import loads, substitute, substituter
from tekit.ir.stmt import Body, Buffer, Evaluate, For, If, Intrinsic, Kernel, Let, Program, Stmt, Store, While
from tekit.ir.visit import children, walk
from tekit.passes.unroll_short_loops import unroll_short_loops

_MOST_WRITTEN_OUT, _MOST_STRIPS = 4, 16
_UNKNOWN_STEPS = 16  # of a loop whose length data decides
_LONGEST_COUNTED = 1 << 31


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """A store or a call, with the unrolled and vectorized loops around it."""

    stmt: Stmt
    value: Expr
    target: Load | None  # the element that it writes
    unrolled: Mapping[Var, int]
    vector: For | None
    width: int  # of the vectorized loop, or 1
    lanes: int  # that fit in a register
    share: float  # of its copies that the guards let run
    guards: tuple[Expr, ...]
    is_instruction: bool  # the processor does all of its arithmetic in one

    @property
    def lane(self) -> Var | None:
        return self.vector.var if self.vector else None

    @property
    def is_a_loop(self) -> bool:
        """Whether its vectors are so many that they stay a loop, whose copies share nothing."""
        return self.width > _MOST_STRIPS * self.lanes

    @property
    def expressions(self) -> list[Expr]:
        return [self.value] if self.target is None else [self.value, self.target]

    def copies(self, variables: frozenset[Var]) -> int:
        """How many instructions an operation on these variables is written out to."""
        count = math.ceil(self.width / self.lanes) if self.lane in variables else 1
        for var, steps in self.unrolled.items():
            if var in variables:
                count *= steps
        return count


@dataclass(slots=True, eq=False)
class Nest:
    """A loop that stays a loop in the machine code, or the whole program."""

    loop: For | None
    steps: float
    runs: float  # how often its body runs in all
    threads: int = 1  # that are at work beside each other here
    busy: float = 1  # how many of them are, on average
    block: list[Statement] = field(default_factory=list)
    inner: list[Nest] = field(default_factory=list)

    def walk(self) -> Iterator[Nest]:
        yield self
        for nest in self.inner:
            yield from nest.walk()


@dataclass(frozen=True, slots=True)
class _Context:
    """What stands between a statement and the rolled loop around it."""

    unrolled: Mapping[Var, int]
    lets: Mapping[Var, Expr]
    vector: For | None = None
    width: int = 1
    lanes: int = 1
    share: float = 1
    guards: tuple[Expr, ...] = ()
    is_instruction: bool = False


class Nests:
    """The tree of one program, with numbers for its symbolic sizes."""

    def __init__(self, program: Program, sizes: Mapping[Var, float], processor: Processor) -> None:
        self.processor = processor
        self._sizes = sizes
        self._steps: dict[Var, float] = {}
        self._offsets: dict[Load, Expr] = {}
        self._shares: dict[tuple[Expr, int], float] = {}
        compiled = unroll_short_loops(program, processor.vector_bytes)
        self._kinds = {
            old: new.kind for old, new in zip(walk(program), walk(compiled), strict=True) if type(new) is For
        }
        self.root = Nest(None, 1, 1)
        self._add(program.body, self.root, _Context({}, {}))

    def sized(self, expr: Expr) -> Expr:
        """`expr` with a number for each symbolic size."""
        symbols = [var for var in expr.free if var.role == "size" and var.type == INDEX]
        if not symbols:
            return expr
        return substitute(expr, {var: index.number(int(self._sizes.get(var, TYPICAL_EXTENT))) for var in symbols})

    def number(self, expr: Expr) -> float:
        """The value of an extent, halfway through the loops that it depends on."""
        if type(expr) is not Const:
            middles = {var: index.number(int(self._steps[var] // 2)) for var in expr.free if var in self._steps}
            expr = substitute(self.sized(expr), middles)
        return max(expr.value, 0) if type(expr) is Const else max(min(expr.hi, _UNKNOWN_STEPS), 0)

    def offset(self, access: Load) -> Expr:
        """How many elements into its buffer an access falls."""
        if access not in self._offsets:
            buffer: Buffer = access.source
            self._offsets[access] = unclamped(self.sized(buffer.offset(access.args)))
        return self._offsets[access]

    def _add(self, body: Body, nest: Nest, context: _Context) -> None:
        for stmt in body:
            match stmt:
                case Let(var, value):
                    context = replace(context, lets={**context.lets, var: substitute(value, context.lets)})
                case Store() | Evaluate():
                    nest.block.append(self._statement(stmt, context))
                case For():
                    self._add_loop(stmt, nest, context)
                case If(condition, then, otherwise):
                    share, guards = self._share_of(condition, context), (*context.guards, condition)
                    self._add(then, nest, replace(context, share=context.share * share, guards=guards))
                    self._add(otherwise, nest, replace(context, share=context.share * (1 - share)))
                case Intrinsic(_, inner, form) if form and self.processor.features.issuperset(form.features):
                    self._add(inner, nest, replace(context, is_instruction=True))
                case While():
                    self._add_rolled(None, _UNKNOWN_STEPS, stmt.body, nest, context)
                case Kernel(_, threads):
                    self._add_rolled(None, math.prod(self.number(t.extent) for t in threads), stmt.body, nest, context)
                case _:
                    self._add(children(stmt), nest, context)

    def _statement(self, stmt: Store | Evaluate, at: _Context) -> Statement:
        expand = substituter(at.lets)
        target = values.load(stmt.buffer, [expand(each) for each in stmt.indices]) if type(stmt) is Store else None
        written = target if isinstance(target, Load) else None
        loops = at.unrolled, at.vector, at.width, at.lanes
        return Statement(stmt, expand(stmt.value), written, *loops, at.share, at.guards, at.is_instruction)

    def _add_loop(self, loop: For, nest: Nest, context: _Context) -> None:
        steps = self._steps[loop.var] = self.number(substitute(loop.extent, context.lets))
        kind = self._kinds[loop]
        if not steps:
            return
        if kind == "vectorized" or (context.vector is None and self._is_vectorized_by_llvm(loop, steps, context)):
            lanes = lanes_per_register(loop, self.processor.vector_bytes)
            self._add(loop.body, nest, replace(context, vector=loop, width=int(steps), lanes=lanes))
        elif self._is_straight(loop) and _shares_arithmetic(loop, steps):
            for step in range(int(steps)):
                self._add(loop.body, nest, replace(context, lets={**context.lets, loop.var: index.number(step)}))
        elif self._is_straight(loop):
            self._add(loop.body, nest, replace(context, unrolled={**context.unrolled, loop.var: int(steps)}))
        elif kind == "serial" and len(loop.body) == 1 and type(guard := loop.body[0]) is If and not guard.otherwise:
            # Only the steps that pass the guard touch memory, as the new rows of a sliding window do.
            steps *= self._share_of(guard.condition, context)
            self._add_rolled(
                loop, max(steps, 1), guard.body, nest, replace(context, share=context.share * min(steps, 1))
            )
        else:
            self._add_rolled(loop, steps, loop.body, nest, context)

    def _is_straight(self, stmt: Stmt) -> bool:
        """Whether it is written out with no loop, but for an edge's, which loop partitioning moves elsewhere."""
        if isinstance(stmt, While) or (isinstance(stmt, For) and self._kinds[stmt] in ("serial", "parallel")):
            return False
        return all(map(self._is_straight, stmt.body if isinstance(stmt, If) else children(stmt)))

    def _add_rolled(self, loop: For | None, steps: float, body: Body, nest: Nest, context: _Context) -> None:
        threads, busy = nest.threads, nest.busy
        if loop is not None and loop.kind == "parallel" and threads == 1:
            threads = self.processor.threads
            own = math.ceil(steps / threads)
            steps, busy = own, steps / own
        starts = nest.runs * context.share * math.prod(context.unrolled.values())
        inner = Nest(loop, steps, starts * steps, threads, busy)
        nest.inner.append(inner)
        self._add(body, inner, _Context({}, context.lets))

    def _is_vectorized_by_llvm(self, loop: For, steps: float, context: _Context) -> bool:
        """An innermost scalar loop is, if it runs through memory in order and no step needs the one before."""
        if loop.kind != "serial" or steps < 16 or not all(type(stmt) is Store for stmt in loop.body):
            return False
        for stmt in loop.body:
            assert isinstance(stmt, Store)
            statement = self._statement(stmt, context)
            target = statement.target
            if target is None or lane_stride(self.offset(target), loop.var) != 1:
                return False
            for read in loads([statement.value]):
                is_carried = read.source is target.source and read is not target
                if is_carried or lane_stride(self.offset(read), loop.var) not in (0, 1):
                    return False
        return True

    def _share_of(self, condition: Expr, context: _Context) -> float:
        parts = values.conjuncts(substitute(condition, context.lets))
        return math.prod(self._share(part, context) for part in parts)

    def _share(self, condition: Expr, context: _Context) -> float:
        """How often a guard holds, by the explorer's own count. A vector runs if its first lane does."""
        if type(condition) is Const:
            return float(condition.value)
        if condition.reads:
            return 0.5
        if not all(var.role == "loop" and 0 <= var.lo <= var.hi < _LONGEST_COUNTED for var in condition.free):
            return 1.0
        key = condition, context.lanes
        if key not in self._shares:
            if context.vector and context.vector.var in condition.free:
                vector = loop_variable("vector", math.ceil(context.width / context.lanes))
                first, last = (index.combine([(vector, context.lanes)], lane) for lane in (0, context.lanes - 1))
                slack = index.slack_of(condition)
                rises = slack is not None and (lane_stride(slack, context.vector.var) or 0) > 0
                condition = substitute(condition, {context.vector.var: last if rises else first})
            domain = Domain(tuple(condition.free))
            try:
                self._shares[key] = domain.where(condition).count() / math.prod(var.hi + 1 for var in condition.free)
            except TooIntricate:
                self._shares[key] = 1.0
        return self._shares[key]


def _shares_arithmetic(loop: For, steps: float) -> bool:
    """Whether a short unrolled loop holds a stencil, whose copies must be written out to see what they share."""
    stores = [stmt for stmt in walk(loop.body) if isinstance(stmt, Store)]
    sources = [read.source for store in stores for read in loads([store.value]) if loop.var in read.free]
    accumulates = any(read.source is store.buffer for store in stores for read in loads([store.value]))
    return steps <= _MOST_WRITTEN_OUT and not accumulates and len(set(sources)) < len(sources)
