"""Turn a statement's expressions into Python functions of the lanes, which work on arrays and on single numbers."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tekit.backends import externs
from tekit.backends.sim.faults import Halt, spelled
from tekit.backends.sim.lanes import Lanes, anywhere, at_lane
from tekit.backends.sim.memory import Site, differ
from tekit.errors import DefinitionError
from tekit.ir.dtypes import INDEX, LIMITS, numpy_type, wrap
from tekit.ir.evaluate import operate
from tekit.ir.expr import Call, Cast, Checked, Const, Expr, Load, Op, Select, Sum, Text, Var, Window
from tekit.ir.index import FALSE, TRUE
from tekit.ir.operators import OPERATORS, convert_array
from tekit.ir.stmt import Buffer, Stmt

if TYPE_CHECKING:
    from tekit.backends.sim.machine import Machine

Getter = Callable[[Lanes], Any]
_SMALLEST, _LARGEST = LIMITS["int64"]
# On arrays these are the table's own functions, and on single numbers they are ten times as quick.
_QUICK = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne")}
_BY_POSITIVE_CONSTANT = {"floordiv": operator.floordiv, "floormod": lambda a, b: a - a // b * b}


def number(value: Any, type: str) -> Any:
    """A Python number as the machine holds it: an index stays as it is, and data gets its NumPy type."""
    return wrap(value, "int64") if type == INDEX else numpy_type(type).type(value)


class Expressions:
    """The getters of one statement. What it uses twice is worked out, and loaded, once."""

    def __init__(self, machine: Machine, stmt: Stmt, roots: Iterable[Expr]) -> None:
        self.machine, self.stmt = machine, stmt
        self.getters: dict[Expr, Getter] = {}
        self.uses: Counter[Expr] = Counter()
        stack = list(roots)
        while stack:
            node = stack.pop()
            if node.args:
                self.uses[node] += 1
                if self.uses[node] == 1:
                    stack += self.operands(machine, node.source, node.args) if type(node) is Load else node.args

    @staticmethod
    def operands(machine: Machine, buffer: Buffer, indices: tuple[Expr, ...]) -> list[Expr]:
        """What an access has to work out: its offset, and each index that is not sure to be in range."""
        return [buffer.offset(indices), *[at for at, _ in _doubtful(machine, buffer, indices)]]

    def __call__(self, node: Expr) -> Getter:
        """The function that gives `node`'s value. Clear the lanes' memo before each run of the statement."""
        if node not in self.getters:
            getter = self._make(node)
            self.getters[node] = _remembered(node, getter) if self.uses[node] > 1 else getter
        return self.getters[node]

    def _make(self, node: Expr) -> Getter:
        match node:
            case Var():
                return operator.itemgetter(node)
            case Const() | Text():
                value = node.value if isinstance(node, Text) else number(node.value, node.type)
                return lambda lanes: value
            case Sum():
                return _wrapping(node, self._sum(node))
            case Load(buffer, indices):
                memory, site = self.machine.memory(buffer), self.site(buffer, writes=False)
                offset, note_read = self.offset(buffer, indices), memory.note_read
                return lambda lanes: memory.data[note_read(site, lanes, offset(lanes))]
            case Op("and", (a, b)) if b.reads:
                return self._choice(node, a, b, FALSE)
            case Op("or", (a, b)) if b.reads:
                return self._choice(node, a, TRUE, b)
            case Select(args):
                return self._choice(node, *args)
            case Op():
                return _wrapping(node, self._operator(node))
            case Cast((operand,)):
                inner, dtype = self(operand), numpy_type(node.type)
                return lambda lanes: _plain(convert_array(inner(lanes), dtype))
            case Checked():
                return self._checked(node)
            case Call():
                return self._call(node)
        raise DefinitionError(f"`{node}` has no value that the simulator could work out.")

    def site(self, buffer: Buffer, writes: bool) -> Site:
        sites = self.machine.sites
        sites.append(Site(len(sites), buffer, self.stmt, writes))
        return sites[-1]

    def _sum(self, node: Sum) -> Getter:
        constant = wrap(node.constant, "int64")
        terms = [(self(atom), wrap(weight, "int64")) for atom, weight in zip(node.args, node.coefficients, strict=True)]
        # Inner counters come last, and are most often the single numbers, so start with them.
        terms.reverse()

        def total(lanes: Lanes) -> Any:
            result = constant
            for term, weight in terms:
                result = result + (term(lanes) if weight == 1 else term(lanes) * weight)
            return result

        def wrapping(lanes: Lanes) -> Any:
            return operate(node, [np.int64(term(lanes)) for term, _ in terms[::-1]])

        return total if max(map(abs, (constant, *node.coefficients))) < 1 << 31 else wrapping

    def _operator(self, node: Op) -> Getter:
        function = _QUICK.get(node.name) or OPERATORS[node.name].numpy
        first, last = self(node.args[0]), self(node.args[-1])
        if node.name in _BY_POSITIVE_CONSTANT and type(node.args[1]) is Const and node.args[1].value > 0:
            function = _BY_POSITIVE_CONSTANT[node.name]
        elif not isinstance(function, np.ufunc) and node.name not in _QUICK:
            return lambda lanes: _plain(function(*[self(arg)(lanes) for arg in node.args]))
        if len(node.args) == 1:
            return lambda lanes: function(first(lanes))
        return lambda lanes: function(first(lanes), last(lanes))

    def _choice(self, node: Expr, condition: Expr, then: Expr, otherwise: Expr) -> Getter:
        test, sides, dtype = self(condition), (self(then), self(otherwise)), numpy_type(node.type)

        def choose(lanes: Lanes) -> Any:
            taken = test(lanes)
            if type(taken) is not np.ndarray:
                return sides[not taken](lanes)
            if not (then.reads or otherwise.reads):
                return np.where(taken, sides[0](lanes), sides[1](lanes))
            result = np.empty(lanes.count, dtype)
            for side, chosen in zip(sides, (taken, ~taken), strict=True):
                if (part := lanes.where(chosen)) is lanes:
                    return side(lanes)
                if part is not None:
                    part.in_statement = True
                    result[part.picks] = side(part)
            return result

        return choose

    def _checked(self, node: Checked) -> Getter:
        value, holds, findings = self(node.args[0]), self(node.args[1]), self.machine.findings

        def check(lanes: Lanes) -> Any:
            result, failed = value(lanes), np.logical_not(holds(lanes))
            if anywhere(failed):
                lane = int(np.argmax(failed))
                cause, remedy, location = node.fault.explain(at_lane(result, lane))
                who = findings.who(lanes, lane)
                cause += f" This is in {who[0]}." if who else ""
                findings.add("failed check", self.stmt, cause, remedy, who, location=location)
                raise Halt
            return result

        return check

    def offset(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Getter:
        """The function that gives the offset of an element, having made sure that there is one."""
        offset = self(buffer.offset(indices))
        doubtful = [(self(at), extent) for at, extent in _doubtful(self.machine, buffer, indices)]

        def checked(lanes: Lanes) -> Any:
            for getter, extent in doubtful:
                at = getter(lanes)
                if anywhere(outside := (at < 0) | (at >= extent)):
                    lane = int(np.argmax(outside))
                    self.out_of_range(buffer, lanes, lane, [at_lane(self(each)(lanes), lane) for each in indices])
            return offset(lanes)

        return checked if doubtful else offset

    def out_of_range(self, buffer: Buffer, lanes: Lanes, lane: int, element: Sequence[int]) -> None:
        findings, shape = self.machine.findings, self.machine.memory(buffer).shape
        who = findings.who(lanes, lane)
        cause = f"{who[0] if who else 'the program'} reaches {spelled(buffer.name, tuple(element))}"
        cause += f", which is out of range: its shape is {shape}."
        findings.add("out of range", self.stmt, cause, "Guard the access.", who, buffer.name, tuple(element))
        raise Halt

    def _call(self, node: Call) -> Getter:
        function, location = self.machine.lookup(node.name, self.stmt.origin.location), self.stmt.origin.location
        windows = {arg: _Operand(self, arg) for arg in node.args if isinstance(arg, Window)}
        getters = [windows[arg].open if isinstance(arg, Window) else self(arg) for arg in node.args]

        def call(lanes: Lanes) -> Any:
            results = np.empty(lanes.count, node.type)
            for lane in range(lanes.count):
                one = Lanes(lanes, lane) if lanes.count > 1 else lanes
                one.in_statement |= one is not lanes
                operands = [getter(one) for getter in getters]
                numbers = [each.item() if isinstance(each, np.generic) else each for each in operands]
                results[lane] = externs.run(node, function, numbers, location)
                for window in windows.values():
                    window.close(one)
            return results if lanes.count > 1 else results[0]

        return call


class _Operand:
    """A window that a call is given. The call counts as reading or writing all of it, unless it is a bare pointer."""

    def __init__(self, expressions: Expressions, window: Window) -> None:
        self.expressions, self.window = expressions, window
        self.memory = expressions.machine.memory(window.source)
        self.getters = [expressions(arg) for arg in window.args]
        self.sites = {access: expressions.site(window.source, access == "w") for access in window.access}

    def open(self, lanes: Lanes) -> Any:
        memory = self.memory
        offset, *sides = [int(getter(lanes)) for getter in self.getters]
        shape, strides, start = sides[::2], sides[1::2], int(memory.address(lanes, 0))
        self.own, self.rest = memory.data[start : start + memory.size], slice(start + offset, start + memory.size)
        steps = [np.arange(side) * stride for side, stride in zip(shape, strides, strict=True)]
        offsets = np.ravel(offset + sum(np.ix_(*steps)))
        if offsets.size and (offsets.min() < 0 or offset > memory.size):
            self.expressions.out_of_range(memory.buffer, lanes, 0, [int(offsets.min())])
        # An intrinsic may declare more than it touches. It then works on a longer copy, so that it can harm nothing.
        beyond = int(offsets.max(initial=-1)) + 1 - memory.size if sides else 0
        self.given = np.pad(self.own, (0, beyond)) if beyond > 0 else self.own
        self.offsets = offsets[(offsets < memory.size) & bool(sides)]
        self.before = self.own[self.offsets] if self.window.access == "rw" else None
        if self.window.access == "r" and self.offsets.size:
            memory.note_read(self.sites["r"], *_each(lanes, self.offsets), must_be_written=False)
        return externs.window_of(self.given, offset, shape, strides, self.window.access)

    def close(self, lanes: Lanes) -> None:
        memory, offsets = self.memory, self.offsets
        if "w" not in self.sites:
            return
        if self.given is not self.own:
            self.own[:] = self.given[: memory.size]
        if memory.written is not None:
            memory.written[self.rest if self.window.is_pointer else memory.address(lanes, offsets)] = True
        if self.before is not None:  # a call may use any part of such a window: only its changes can be seen
            offsets = offsets[differ(self.before, self.own[offsets])]
        if offsets.size:
            memory.note_write(self.sites["w"], *_each(lanes, offsets))


def _each(lanes: Lanes, offsets: Any) -> tuple[Lanes, Any]:
    return lanes.widen(len(offsets)), offsets if len(offsets) > 1 else offsets[0]


def _doubtful(machine: Machine, buffer: Buffer, indices: tuple[Expr, ...]) -> list[tuple[Expr, int]]:
    memory, trusted = machine.memory(buffer), machine.survey.trusted
    extents = memory.shape if len(indices) == len(memory.shape) else (memory.size,)
    return [
        (at, n) for at, n in zip(indices, extents, strict=True) if at.reads or not trusted or at.lo < 0 or at.hi >= n
    ]


def _remembered(node: Expr, getter: Getter) -> Getter:
    def recall(lanes: Lanes) -> Any:
        value = lanes.recall(node)
        if value is None:
            value = lanes.memo[node] = getter(lanes)
        return value

    return recall


def _fits(node: Expr) -> bool:
    return bool(node.lo >= _SMALLEST and node.hi <= _LARGEST)


def _wrapping(node: Expr, getter: Getter) -> Getter:
    """Python's integers outgrow 64 bits where an index would wrap."""
    if node.type != INDEX or _fits(node):
        return getter

    def wrapped(lanes: Lanes) -> Any:
        value = getter(lanes)
        return wrap(value, "int64") if type(value) is int and not _SMALLEST <= value <= _LARGEST else value

    return wrapped


def _plain(value: Any) -> Any:
    """A single number, rather than an array of no dimensions."""
    return value[()] if type(value) is np.ndarray and not value.ndim else value
