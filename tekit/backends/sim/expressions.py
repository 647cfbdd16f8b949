"""Turn a statement's expressions into Python functions of the lanes, which work on arrays and on single numbers.

An expression may be thousands of levels deep. Python recurses that far safely only from one plain function or method
to another: a step through `__call__`, `map`, a generator or `*args` uses the C stack, which is small on Windows.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.analysis.counts import operations_of
from tekit.backends.sim.builtins import compile_builtin
from tekit.backends.sim.calls import WindowArgument, compile_call
from tekit.backends.sim.faults import Halt
from tekit.backends.sim.lanes import Getter, Lanes, LaneValue, anywhere, at_lane
from tekit.backends.sim.models import Mask
from tekit.backends.sim.records import Recorder
from tekit.backends.sim.state import RunState
from tekit.errors import DefinitionError
from tekit.ir import builtins
from tekit.ir.dtypes import INDEX, LIMITS, numpy_type, wrap
from tekit.ir.evaluate import operate
from tekit.ir.expr import Call, Cast, Checked, Const, Expr, Load, Op, Select, Sum, Text, Var, Window
from tekit.ir.index import FALSE, TRUE
from tekit.ir.operators import OPERATORS, convert_array
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Buffer, Stmt

_SMALLEST, _LARGEST = LIMITS["int64"]
# On arrays these are the table's own functions, and on single numbers they are ten times as quick.
_QUICK = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne")}
_BY_POSITIVE_CONSTANT = {"floordiv": operator.floordiv, "floormod": lambda a, b: a - a // b * b}


def number(value: float, type: str) -> LaneValue:
    """A Python number as the simulator holds it: an index stays as it is, and data gets its NumPy type."""
    return wrap(int(value), "int64") if type == INDEX else numpy_type(type).type(value)


def compile_expression(state: RunState, stmt: Stmt, expr: Expr) -> Getter:
    """The function that works out a statement's only expression."""
    getter = ExpressionCompiler(state, stmt, [expr]).getter(expr)

    def afresh(lanes: Lanes) -> LaneValue:
        lanes.memo.clear()
        return getter(lanes)

    return afresh


def address_parts(state: RunState, buffer: Buffer, indices: tuple[Expr, ...]) -> list[Expr]:
    """What an access has to work out: its offset, and each index that needs a bounds check."""
    return [buffer.offset(indices), *[at for at, _ in _bounds_checks(state, buffer, indices)]]


def _bounds_checks(state: RunState, buffer: Buffer, indices: tuple[Expr, ...]) -> list[tuple[Expr, int]]:
    """Each index that is not sure to be in range, with its dimension's extent."""
    memory = state.memory(buffer)
    extents = memory.shape if len(indices) == len(memory.shape) else (memory.size,)
    return [
        (at, extent)
        for at, extent in zip(indices, extents, strict=True)
        if at.reads or not state.analysis.ranges_hold or at.lo < 0 or at.hi >= extent
    ]


class ExpressionCompiler:
    """The getters of one statement. A common subexpression is worked out, and loaded, once."""

    def __init__(self, state: RunState, stmt: Stmt, roots: Iterable[Expr]) -> None:
        self.state = state
        self.stmt = stmt
        self.getters: dict[Expr, Getter] = {}
        self.uses: Counter[Expr] = Counter()
        stack = list(roots)
        while stack:
            node = stack.pop()
            if node.args:
                self.uses[node] += 1
                if self.uses[node] == 1:
                    stack += address_parts(state, node.source, node.args) if type(node) is Load else node.args

    def getter(self, node: Expr) -> Getter:
        """The function that gives `node`'s value. Clear the lanes' memo before each run of the statement."""
        if node not in self.getters:
            getter = self._compile(node)
            if self.state.recorder and (operations := operations_of(node)):
                sharers = builtins.WARP if type(node) is Call and node.name == builtins.MMA else 1
                getter = _counted(self.state.recorder, self.stmt, operations // sharers, getter)
            self.getters[node] = _memoized(node, getter) if self.uses[node] > 1 else getter
        return self.getters[node]

    def _compile(self, node: Expr) -> Getter:
        match node:
            case Var():
                return operator.itemgetter(node)
            case Const() | Text():
                value = node.value if isinstance(node, Text) else number(node.value, node.type)
                return lambda lanes: value
            case Sum():
                return _wrapping(node, self._sum(node))
            case Load(buffer, indices):
                return self._load(buffer, indices)
            case Op("and", (a, b)) if not self._is_free(b):
                return self._choice(node, a, b, FALSE)
            case Op("or", (a, b)) if not self._is_free(b):
                return self._choice(node, a, TRUE, b)
            case Select((condition, then, otherwise)):
                return self._choice(node, condition, then, otherwise)
            case Op():
                return _wrapping(node, self._operator(node))
            case Cast((operand,)):
                inner, dtype = self.getter(operand), numpy_type(node.type)
                return lambda lanes: _unboxed(convert_array(inner(lanes), dtype))
            case Checked():
                return self._checked(node)
            case Call(name) if name in builtins.NAMES:
                return compile_builtin(self.state, self.stmt, node, self.getter)
            case Call():
                return self._call(node)
        raise DefinitionError(f"`{node}` has no value that the simulator could work out.")

    def _is_free(self, node: Expr) -> bool:
        """Whether a lane that does not need `node` may work it out anyway, with nothing to show for it."""
        return not node.reads and not (self.state.recorder and any(map(operations_of, nodes([node]))))

    def _load(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Getter:
        memory = self.state.memory(buffer)
        site = self.state.new_site(buffer, self.stmt, buffer.offset(indices), writes=False)
        offset = self.offset(buffer, indices)
        return lambda lanes: memory.data[memory.note_read(site, lanes, offset(lanes))]

    def _sum(self, node: Sum) -> Getter:
        constant = wrap(node.constant, "int64")
        atoms = [self.getter(atom) for atom in node.args]
        if max(map(abs, (constant, *node.coefficients))) >= 1 << 31:  # Python's integers could outgrow NumPy's
            return lambda lanes: operate(node, [np.int64(atom(lanes)) for atom in atoms])
        # Inner counters come last, and are most often the single numbers, so start with them.
        terms = list(zip(atoms, node.coefficients, strict=True))[::-1]

        def total(lanes: Lanes) -> LaneValue:
            result = constant
            for atom, coefficient in terms:
                result = result + (atom(lanes) if coefficient == 1 else atom(lanes) * coefficient)
            return result

        return total

    def _operator(self, node: Op) -> Getter:
        function = _QUICK.get(node.name) or OPERATORS[node.name].numpy
        operands = [self.getter(arg) for arg in node.args]
        if node.name in _BY_POSITIVE_CONSTANT and type(node.args[1]) is Const and node.args[1].value > 0:
            function = _BY_POSITIVE_CONSTANT[node.name]
        elif not isinstance(function, np.ufunc) and node.name not in _QUICK:
            return lambda lanes: _unboxed(function(*[operand(lanes) for operand in operands]))
        first, last = operands[0], operands[-1]
        if len(operands) == 1:
            return lambda lanes: function(first(lanes))
        return lambda lanes: function(first(lanes), last(lanes))

    def _choice(self, node: Expr, condition: Expr, then: Expr, otherwise: Expr) -> Getter:
        test = self.getter(condition)
        if_true, if_false = self.getter(then), self.getter(otherwise)
        can_speculate = self._is_free(then) and self._is_free(otherwise)
        dtype = numpy_type(node.type)

        def choose(lanes: Lanes) -> LaneValue:
            holds = test(lanes)
            if type(holds) is not np.ndarray:
                return if_true(lanes) if holds else if_false(lanes)
            if can_speculate:
                return np.where(holds, if_true(lanes), if_false(lanes))
            result = np.empty(lanes.count, dtype)
            for side, chosen in ((if_true, holds), (if_false, ~holds)):
                part = lanes.branch(chosen)
                if part is lanes:
                    return side(lanes)
                if part is not None:
                    result[part.picks] = side(part)
            return result

        return choose

    def _checked(self, node: Checked) -> Getter:
        value, holds = self.getter(node.args[0]), self.getter(node.args[1])
        faults = self.state.faults

        def check(lanes: Lanes) -> LaneValue:
            result = value(lanes)
            failed = np.logical_not(holds(lanes))
            if anywhere(failed):
                lane = int(np.argmax(failed))
                cause, remedy, location = node.fault.explain(at_lane(result, lane))
                who = faults.who(lanes, lane)
                if who:
                    cause += f" This is in {who[0]}."
                faults.add("failed check", self.stmt, cause, remedy, who, location=location)
                raise Halt
            return result

        return check

    def offset(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Getter:
        """The function that gives the offset of an element, after any bounds checks."""
        offset = self.getter(buffer.offset(indices))
        checks = [(self.getter(at), extent) for at, extent in _bounds_checks(self.state, buffer, indices)]

        def checked(lanes: Lanes) -> LaneValue:
            for index, extent in checks:
                at = index(lanes)
                outside = (at < 0) | (at >= extent)
                if anywhere(outside):
                    lane = int(np.argmax(outside))
                    element = tuple(at_lane(self.getter(each)(lanes), lane) for each in indices)
                    self.state.memory(buffer).report_out_of_range(self.stmt, lanes, lane, element)
            return offset(lanes)

        return checked if checks else offset

    def _call(self, node: Call) -> Getter:
        windows = {
            arg: WindowArgument(self.state, self.stmt, arg, [self.getter(part) for part in arg.args])
            for arg in node.args
            if isinstance(arg, Window)
        }
        arguments = [windows[arg].open if isinstance(arg, Window) else self.getter(arg) for arg in node.args]
        return compile_call(self.state, self.stmt, node, arguments, list(windows.values()))


class _Partial(NamedTuple):
    """A node's values in those of a statement's lanes that have reached it."""

    values: NDArray[Any]
    known: Mask


def _memoized(node: Expr, getter: Getter) -> Getter:
    """Each lane works `node` out once in a statement, by whichever branches it comes to it."""

    def recall(lanes: Lanes) -> LaneValue:
        whole, places = lanes.within or (lanes, None)
        found = whole.memo.get(node)
        if found is None and places is None:
            found = whole.memo[node] = getter(lanes)
        if found is None:
            found = whole.memo[node] = _Partial(
                np.empty(whole.count, numpy_type(node.type)), np.zeros(whole.count, bool)
            )
        if type(found) is _Partial:
            places = np.arange(lanes.count) if places is None else places
            missing = ~found.known[places]
            if (part := lanes.branch(missing)) is not None:
                found.values[places[missing]] = getter(part)
                found.known[places] = True
            found = found.values
        if places is None or type(found) is not np.ndarray:
            return found
        return found[places if lanes.count > 1 else places[0]]

    return recall


def _counted(recorder: Recorder, stmt: Stmt, operations: int, getter: Getter) -> Getter:
    def count(lanes: Lanes) -> LaneValue:
        recorder.operations[stmt] += operations * lanes.weight()
        return getter(lanes)

    return count


def _wrapping(node: Expr, getter: Getter) -> Getter:
    """Python's integers outgrow 64 bits where an index would wrap."""
    if node.type != INDEX or (node.lo >= _SMALLEST and node.hi <= _LARGEST):
        return getter

    def wrapped(lanes: Lanes) -> LaneValue:
        value = getter(lanes)
        return wrap(value, "int64") if type(value) is int and not _SMALLEST <= value <= _LARGEST else value

    return wrapped


def _unboxed(value: LaneValue) -> LaneValue:
    """A single number, rather than an array of no dimensions."""
    return value[()] if type(value) is np.ndarray and not value.ndim else value
