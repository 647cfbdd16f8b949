"""Expressions as instructions. Inside a vectorized loop, whatever depends on its counter is a vector."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

from tekit.analysis.access_patterns import Footprints
from tekit.analysis.speculation import Speculation
from tekit.backends.cpu import arithmetic, instructions, lane_order, memory
from tekit.backends.cpu.arithmetic import IN_MEMORY, IN_REGISTER, fits_32_bits
from tekit.backends.cpu.memory import Address
from tekit.backends.cpu.ssa import Builder, Value, constant, vector
from tekit.ir import index, values
from tekit.ir.dtypes import FLOATS, INDEX
from tekit.ir.expr import Call, Cast, Checked, Const, Expr, Load, Native, Op, Select, Sum, Var
from tekit.ir.stmt import Buffer, Footprint

# Of a choice between values with longer chains of operations than this, only the side taken is computed.
_CHEAP_DEPTH = 6


class ExpressionWriter:
    """Writes expressions into one function. A subclass knows where its variables, buffers and faults live."""

    def __init__(self, code: Builder, is_plain: bool) -> None:
        self.code = code
        self.is_plain = is_plain  # LLVM's optimiser will go over it
        self.bindings = 0  # goes up whenever a `Let` changes what a variable means
        self._first_starts: dict[str, int] = {}  # the first constant added to each pointer
        self.speculation = Speculation()
        self.footprints = Footprints()
        self.lane: Var | None = None  # the counter of the vectorized loop that is being written
        self.lanes = 1
        self.varying: frozenset[Var] = frozenset()  # it, and each `Let` that depends on it
        self.mask: Value | None = None  # the lanes that are at work, if not all
        self.registers: dict[Footprint, Value] = {}  # what the open loops hold
        self.on_stack: set[Buffer] = set()
        self.done: list[dict[Expr, Value]] = [{}]  # of the current statement, a level for each open condition

    def variable(self, var: Var) -> Value:
        raise NotImplementedError

    def pointer(self, buffer: Buffer) -> Value:
        raise NotImplementedError

    def fail_if(self, failed: Value, node: Checked, value: Value) -> None:
        raise NotImplementedError

    def call(self, node: Call) -> Value:
        raise NotImplementedError

    def varies(self, node: Expr) -> bool:
        """Whether `node` differs from lane to lane."""
        return not self.varying.isdisjoint(node.free)

    def kind_of(self, node: Expr) -> str:
        """A vector of indices is narrow where it can be, since twice as many then fit in a register."""
        return "i32" if node.type == INDEX and self.varies(node) and fits_32_bits(node) else IN_REGISTER[node.type]

    def value(self, node: Expr) -> Value:
        """A scalar, or a vector if `node` varies."""
        for done in self.done:
            if node in done:
                return done[node]
        result = self.done[-1][node] = self._compute(node)
        return result

    def shaped(self, node: Expr, kind: str, lanes: int) -> Value:
        """`node` with this many lanes and, if it is an index, this width."""
        if type(node) is Const:
            return constant(node.value, kind, lanes)
        value = self.value(node)
        return self.code.spread(value if value.kind == kind else self.code.resize(value, kind), lanes)

    def _compute(self, node: Expr) -> Value:
        code, lanes = self.code, self.lanes if self.varies(node) else 1
        match node:
            case Load() | Checked() if self.mask and lanes == 1 and not self.speculation.is_safe(node):
                return self._if_any_lane_works(node)
            case Load(buffer, indices):
                mask = self.mask if self.mask and not self.speculation.is_safe(node) else None
                return memory.load(code, self.address(buffer, indices), mask)
            case Op("and", (a, b)) if not self.speculation.is_safe(b):
                return self._select(a, b, index.FALSE, "i1", lanes)
            case Op("or", (a, b)) if not self.speculation.is_safe(b):
                return self._select(a, index.TRUE, b, "i1", lanes)
            case Op("min" | "max" as name, (Load() as running, other)) if self._is_running_float(running):
                # The one form of a NaN-passing reduction that LLVM vectorises.
                return code.intrinsic(f"llvm.{name}imum", self.value(running), self.value(other))
            case Op(_, args):
                kind = IN_REGISTER[args[0].type]
                if args[0].type == INDEX and lanes > 1 and not node.name.startswith(("shift", "popcount")):
                    kind = "i32" if all(fits_32_bits(each) for each in (node, *args)) else kind
                operands = [self.shaped(arg, kind, lanes) for arg in args]
                result = lane_order.lanewise(code, partial(arithmetic.operate, code, node), operands)
                return code.resize(result, self.kind_of(node)) if node.type == INDEX else result
            case Const(number):
                return constant(number, IN_REGISTER[node.type])
            case Var():
                return vector(range(lanes), "i32") if node is self.lane else self.variable(node)
            case Sum(atoms, coefficients, number):
                return self._sum(list(zip(atoms, coefficients, strict=True)), number, self.kind_of(node))
            case Cast((source,)):
                return arithmetic.cast(code, self.value(source), source, node.type)
            case Select((test, then, otherwise)):
                return self._select(test, then, otherwise, self.kind_of(node), lanes)
            case Checked():
                return self._checked(node, lanes)
            case Native(form, args):
                rest = iter(args)
                groups = [[next(rest) for _ in group] for group in form.operands]
                return instructions.call(code, form, [self._side_by_side(group) for group in groups])
        assert isinstance(node, Call)
        return self.call(node)

    def _side_by_side(self, group: Sequence[Expr]) -> Value:
        """One vector, which has a value of each of `group` for the first lane, then for the second, and so on."""
        code, kind = self.code, IN_REGISTER[group[0].type]
        places = [self.address(each.source, each.args) for each in group if type(each) is Load]
        if len(group) > 1 and len(places) == len(group) and not self.mask and memory.are_neighbours(places):
            steps = tuple([step + number for step in places[0].steps or () for number in range(len(group))])
            loaded = memory.load(code, replace(places[0], steps=steps, is_in_pairs=False))
            return loaded if places[0].lanes > 1 else instructions.repeated(code, loaded, self.lanes)
        vectors = [self.shaped(each, kind, self.lanes) for each in group]
        lanes = [code.lane(each, lane) for lane in range(self.lanes) for each in vectors] if len(group) > 1 else []
        return code.gather(lanes) if lanes else vectors[0]

    def _is_running_float(self, load: Load) -> bool:
        is_scalar = self.is_plain and self.lane is None and load.type in FLOATS
        return is_scalar and self.footprints.of(load.source, load.args, None) in self.registers

    def _checked(self, node: Checked, lanes: int) -> Value:
        code, (source, test) = self.code, node.args
        value = self.shaped(source, IN_REGISTER[node.type], lanes)
        match [index.slack_of(part) for part in values.conjuncts(test)]:
            case [low, Expr() as high] if low is source and (last := index.add(high, source)).lo >= -1:
                # A negative index is a huge unsigned one, so one comparison tests both ends.
                value = code.opaque(value)  # so that one from unwritten memory is the same when used as when tested
                failed = code.binary("icmp uge", value, self.shaped(index.shift(last, 1), "i64", lanes))
            case _:
                failed = code.binary("xor", self.shaped(test, "i1", lanes), 1)
        at_work = code.binary("and", failed, self.mask) if self.mask and lanes > 1 else failed

        def check() -> Value:
            self.fail_if(at_work, node, value)
            return code.select(failed, 0, value) if self.mask else value

        return code.recall(("checked", at_work.name, value.name), check)

    def _sum(self, terms: Sequence[tuple[Expr, int]], number: int, kind: str) -> Value:
        """Scalars are added up first, and spread over the lanes once."""
        code, parts = self.code, []
        for atom, coefficient in terms:
            part = code.resize(self.value(atom), kind)
            parts.append(part if coefficient == 1 else code.binary("mul", part, coefficient))
        parts.sort(key=lambda part: part.lanes)
        total = reduce(lambda a, b: code.binary("add", code.spread(a, b.lanes), b), parts)
        return code.binary("add", total, number) if number else total

    # Conditions

    @contextmanager
    def only(self, mask: Value | None) -> Iterator[None]:
        """What is computed inside holds for these lanes alone, and is not used again outside."""
        outer = self.mask, self.done
        self.mask, self.done = mask, [*self.done, {}]
        yield
        self.mask, self.done = outer

    def narrowed(self, test: Value) -> Value:
        """The lanes that are at work, and for which `test` holds."""
        return self.code.binary("and", self.mask, test) if self.mask else test

    def _if_any_lane_works(self, node: Expr) -> Value:
        assert self.mask
        any_lane = self.code.any(self.mask)
        with self.only(None):
            return self.code.choose(any_lane, lambda: self.value(node), lambda: constant(0, IN_REGISTER[node.type]))

    def _select(self, test: Expr, then: Expr, otherwise: Expr, kind: str, lanes: int) -> Value:
        code, taken = self.code, self.value(test)
        safe = self.speculation.is_safe(then) and self.speculation.is_safe(otherwise)
        if safe and (taken.lanes > 1 or test.reads or max(then.depth, otherwise.depth) <= _CHEAP_DEPTH):
            return code.select(taken, self.shaped(then, kind, lanes), self.shaped(otherwise, kind, lanes))
        for shared in self.speculation.needed_by_both(then, otherwise):
            self.value(shared)

        def side(node: Expr, mask: Value | None) -> Callable[[], Value]:
            def write() -> Value:
                with self.only(mask):
                    return self.shaped(node, kind, lanes)

            return write

        if taken.lanes == 1:
            return code.choose(taken, side(then, self.mask), side(otherwise, self.mask))
        masks = self.narrowed(taken), self.narrowed(code.binary("xor", taken, 1))
        return code.select(taken, side(then, masks[0])(), side(otherwise, masks[1])())

    def split_by_lane(self, condition: Expr) -> tuple[Expr, Expr]:
        """Two conditions that make up this one: the part that all lanes share, and the rest."""
        parts = values.conjuncts(condition)
        shared = [part for part in parts if not (self.varies(part) or part.reads)]
        return values.all_of(shared), values.all_of([part for part in parts if self.varies(part) or part.reads])

    # Addresses

    def address(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Address:
        """Where each lane's element is."""
        return self.locate(self.footprints.of(buffer, indices, self.lane))

    def locate(self, footprint: Footprint) -> Address:
        """Where a footprint is now: in its buffer, or held for a loop."""
        if footprint in self.registers:
            return Address(
                footprint,
                footprint.buffer.dtype,
                self.registers[footprint],
                0,
                tuple(range(len(footprint.steps))),
                True,
            )
        return self.place(footprint)

    def place(self, footprint: Footprint) -> Address:
        """Where a footprint is in its buffer. The constant part of the offset stays apart: it costs no instruction."""
        code, (buffer, offset, start, steps) = self.code, footprint
        base, kind = self.pointer(buffer), IN_MEMORY[buffer.dtype]
        if offset is index.ZERO:
            return Address(buffer, buffer.dtype, base, start, steps, buffer in self.on_stack and footprint.is_in_range)
        if offset.reads or self.varies(offset):
            base = self._advance(base, kind, offset)
        else:
            base = code.recall((base.name, kind, offset, self.bindings), partial(self._advance, base, kind, offset))
        if base.lanes > 1:
            base = code.offset(base, kind, vector(steps, "i64")) if len(steps) > 1 else base
            return Address(buffer, buffer.dtype, base, start, None)
        # LLVM would spend a third of its time weighing ways to step each of a tile's addresses. Shown only the
        # first, it steps that pointer and adds constants for the others, which is best anyway.
        is_first = self._first_starts.setdefault(base.name, start) == start
        hides_base, is_in_pairs = not (is_first or self.is_plain), steps[1:2] == (2,) and _is_in_pairs(footprint)
        return Address(buffer, buffer.dtype, base, start, steps, False, hides_base, is_in_pairs, footprint.is_in_range)

    def _advance(self, pointer: Value, kind: str, offset: Expr) -> Value:
        """A step for each term, so that LLVM sees which part of the address a loop moves."""
        terms = index.terms_of(offset)[0]
        scattered = {atom: terms.pop(atom) for atom in list(terms) if self.varies(atom)}
        depths = {atom: self.value(atom).depth for atom in terms}  # not in the sort's key, which takes C stack
        for atom in sorted(terms, key=depths.__getitem__):
            pointer = self.code.offset(pointer, kind, self._sum([(atom, terms[atom])], 0, "i64"))
        return self.code.offset(pointer, kind, self.value(index.from_terms(scattered))) if scattered else pointer


def _is_in_pairs(footprint: Footprint) -> bool:
    """Whether its base and its buffer's size are even."""
    size = footprint.buffer.size
    numbers = size.lo, *index.terms_of(footprint.base)[0].values()
    return size.lo == size.hi and all(number % 2 == 0 for number in numbers)
