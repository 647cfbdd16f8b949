"""Write one LLVM function as text, in static single assignment form.

An instruction that has been written already is not written again (value numbering). LLVM would find the repeats
itself, but an unrolled tile has several for each distinct one, and a build's time goes by the length of the text.
For the same reason, a load of what has just been stored is that value.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tekit.backends.cpu.machine import Machine

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64, "ptr": 64}
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
_MOST_STORED = 64  # stores to one memory that are remembered


def type_of(kind: str, lanes: int) -> str:
    """A scalar type, or a vector of it."""
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def suffix_of(kind: str, lanes: int) -> str:
    """A type as the name of an intrinsic spells it."""
    return ("" if lanes == 1 else f"v{lanes}") + _SUFFIXES.get(kind, kind)


class Value:
    """A register or a constant. `depth` is that of the scope which defines it."""

    __slots__ = ("depth", "kind", "lanes", "name", "type")

    def __init__(self, name: str, kind: str, lanes: int = 1, depth: int = 0) -> None:
        self.name = name
        self.depth = depth
        self.kind = kind
        self.lanes = lanes
        self.type = kind if lanes == 1 else f"<{lanes} x {kind}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def _spelling(number: float, kind: str) -> str:
    if kind[0] == "i":
        half = 1 << BITS[kind] - 1
        return str((int(number) + half) % (2 * half) - half)
    if kind == "float":
        (number,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", number).hex()


def vector(numbers: Sequence[float], kind: str) -> Value:
    """A constant with a number for each lane."""
    if len(numbers) == 1:
        return constant(numbers[0], kind)
    return Value(f"<{', '.join([f'{kind} {_spelling(number, kind)}' for number in numbers])}>", kind, len(numbers))


def constant(number: float, kind: str = "i64", lanes: int = 1) -> Value:
    """A constant with the same number in every lane."""
    spelling = _spelling(number, kind)
    return Value(spelling if lanes == 1 else f"splat ({kind} {spelling})", kind, lanes)


class Spot(NamedTuple):
    """Neighbouring elements: `lanes` of them, from `start` after the pointer named `base`."""

    base: str
    start: int
    lanes: int

    def is_apart_from(self, other: Spot) -> bool:
        return self.base == other.base and not -other.lanes < other.start - self.start < self.lanes


@dataclass(slots=True)
class Scope:
    """A function's body, a loop's or a branch's."""

    label: str  # of the block that its last line is in
    is_loop: bool = False
    lines: list[str] = field(default_factory=list)
    known: list[Hashable] = field(default_factory=list)  # instructions to forget when it ends


class Builder:
    """The text of one function's body, so far."""

    def __init__(self, machine: Machine, declarations: dict[str, str]) -> None:
        self.machine = machine
        self.declarations = declarations
        self.scopes = [Scope("start")]
        self.stack: list[str] = []
        self.closure_words = 0
        self.swapped: dict[Value, Value] = {}  # the same lanes in another order: see lane_order.py
        self.extremes: dict[Value, tuple[str, Value, Value]] = {}  # see `arithmetic._extreme`
        self.splats: set[Value] = set()  # vectors with the same value in every lane
        self._known: dict[Hashable, Value] = {}
        self._stored: dict[Hashable, dict[Spot, Value]] = {}  # by the block being written, to each memory
        self._versions: dict[Hashable, int] = {}
        self._serial = itertools.count(1)

    # Writing instructions

    def name(self, hint: str = "") -> str:
        """A fresh name, which starts like the user's if there is one."""
        word = re.sub(r"\W|^(?=\d)", "_", hint[:40], flags=re.ASCII) if hint else "v"
        return f"%{word}.{next(self._serial)}"

    def effect(self, text: str) -> None:
        """An instruction with no result, here."""
        self.scopes[-1].lines.append(text)

    def here(self, text: str, kind: str, lanes: int = 1) -> Value:
        """An instruction that must run just here, and every time."""
        value = Value(f"%v.{next(self._serial)}", kind, lanes, len(self.scopes) - 1)
        self.scopes[-1].lines.append(f"{value.name} = {text}")
        return value

    def pure(self, text: str, kind: str, lanes: int) -> Value:
        """An instruction that cannot fail and touches no memory, so gives the same value wherever it is repeated."""
        return self._known.get(text) or self._remember(text, self.here(text, kind, lanes))

    def read(self, text: str, kind: str, lanes: int, memory: Hashable) -> Value:
        """An instruction that reads `memory`, so gives the same value until that is written."""
        key = text, self._versions.get(memory)
        return self._known.get(key) or self._remember(key, self.here(text, kind, lanes))

    def recall(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """What `compute` gave for this key, if that value is still in scope."""
        return self._known.get(key) or self._remember(key, compute())

    def wrote(self, memory: Hashable) -> None:
        """What has been read from `memory` must be read afresh."""
        self._versions[memory] = next(self._serial)
        self._stored.pop(memory, None)

    def store(self, text: str, value: Value, memory: Hashable, spot: Spot) -> None:
        """A store of `value`, which later loads in this block can have for nothing."""
        recent = list(self._stored.get(memory, {}).items())[-_MOST_STORED:]
        self.wrote(memory)
        self._stored[memory] = {at: earlier for at, earlier in recent if spot.is_apart_from(at)} | {spot: value}
        self.effect(text)

    def stored_at(self, memory: Hashable, spot: Spot) -> Value | None:
        return self._stored.get(memory, {}).get(spot)

    def _remember(self, key: Hashable, value: Value) -> Value:
        self._known[key] = value
        self.scopes[-1].known.append(key)
        return value

    def allocate(self, type: str, hint: str = "") -> Value:
        """Memory on the stack."""
        name = self.name(hint)
        self.stack.append(f"{name} = alloca {type}, align {self.machine.vector_bytes}")
        return Value(name, "ptr")

    def closure(self, words: int) -> Value:
        """Memory for the words of a call. Calls come one after another, so all share it."""
        self.closure_words = max(self.closure_words, words, 1)
        return Value("%words", "ptr")

    # Control flow

    @contextmanager
    def _scope(self, label: str, writes: Collection[Hashable] | None = None) -> Iterator[Scope]:
        scope = Scope(label, is_loop=writes is not None)
        for memory in writes or ():
            self.wrote(memory)
        self.scopes.append(scope)
        self._stored.clear()
        yield scope
        self.scopes.pop()
        for key in scope.known:
            del self._known[key]

    def _label(self, hint: str) -> str:
        return self.name(hint)[1:]

    def _continue(self, lines: list[str], label: str) -> None:
        self.scopes[-1].lines += [*lines, f"{label}:"]
        self.scopes[-1].label = label
        self._stored.clear()

    @contextmanager
    def loop(self, hint: str, first: Value, end: Value, writes: Collection[Hashable]) -> Iterator[Value]:
        """Count from `first` to below `end`, at least once. The body may change the memory in `writes`."""
        head, after, following = self._label("for_" + hint), self._label("end_" + hint), self.name()
        counter = Value(self.name(hint), "i64", 1, len(self.scopes))
        with self._scope(head, writes) as body:
            yield counter
        more = self.name()
        lines = [
            f"br label %{head}",
            f"{head}:",
            f"{counter.name} = phi i64 [{first.name}, %{self.scopes[-1].label}], [{following}, %{body.label}]",
            *body.lines,
            f"{following} = add nuw nsw {counter}, 1",
            f"{more} = icmp ne i64 {following}, {end.name}",
            f"br i1 {more}, label %{head}, label %{after}",
        ]
        self._continue(lines, after)

    def repeat(self, test: Callable[[], Value], body: Callable[[], object], writes: Collection[Hashable]) -> None:
        """A `while` loop."""
        head, inside, after = self._label("while"), self._label("do"), self._label("end_while")
        with self._scope(head, writes) as outer:
            more = test()
            with self._scope(inside) as inner:
                body()
        lines = [f"br label %{head}", f"{head}:", *outer.lines, f"br {more}, label %{inside}, label %{after}"]
        self._continue([*lines, f"{inside}:", *inner.lines, f"br label %{head}"], after)

    def branch(
        self, test: Value, then: Callable[[], Value | None], otherwise: Callable[[], Value | None] = lambda: None
    ) -> list[tuple[Value | None, str]]:
        """An `if`. Returns what each side made, and the block that it ends in."""
        labels, after = [self._label("then"), self._label("else")], self._label("end_if")
        lines, ends = [f"br {test}, label %{labels[0]}, label %{labels[1]}"], []
        for label, write in zip(labels, (then, otherwise), strict=True):
            with self._scope(label) as side:
                ends.append((write(), side.label))
            lines += [f"{label}:", *side.lines, f"br label %{after}"]
        self._continue(lines, after)
        return ends

    def choose(self, test: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """The value of one side, without running the other."""
        ends = [(value, label) for value, label in self.branch(test, then, otherwise) if value]
        like = ends[0][0]
        sources = ", ".join([f"[{value.name}, %{label}]" for value, label in ends])
        return self.here(f"phi {like.type} {sources}", like.kind, like.lanes)

    def return_if(self, test: Value, first: Callable[[], object] = lambda: None) -> None:
        """Leave the function if `test` holds, which it seldom does."""
        leave, stay = self._label("fault"), self._label("sound")
        with self._scope(leave) as side:
            first()
        jump = f"br {test}, label %{leave}, label %{stay}, !prof !0"
        self._continue([jump, f"{leave}:", *side.lines, "ret void"], stay)

    # Instructions

    def binary(self, instruction: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(b, a.kind, a.lanes)
        kind = "i1" if instruction[1:4] == "cmp" else a.kind
        return self.pure(f"{instruction} {a.type} {a.name}, {b.name}", kind, a.lanes)

    def convert(self, instruction: str, a: Value, kind: str) -> Value:
        return a if a.kind == kind else self.pure(f"{instruction} {a} to {type_of(kind, a.lanes)}", kind, a.lanes)

    def resize(self, a: Value, kind: str, signed: bool = True) -> Value:
        """An integer at another width."""
        return self.convert("trunc" if BITS[kind] < BITS[a.kind] else "sext" if signed else "zext", a, kind)

    def select(self, test: Value, a: Value | float, b: Value) -> Value:
        a = a if isinstance(a, Value) else constant(a, b.kind, b.lanes)
        return self.pure(f"select {test}, {a}, {b}", a.kind, a.lanes)

    def call(self, name: str, result: str, *operands: Value) -> str:
        """The text of a call to a function defined elsewhere."""
        if name not in self.declarations:
            self.declarations[name] = f"declare {result} @{name}({', '.join([each.type for each in operands])})"
        return f"call {result} @{name}({', '.join(map(str, operands))})"

    def intrinsic(self, name: str, *operands: Value) -> Value:
        """One of LLVM's functions whose result is of its first operand's type."""
        a = operands[0]
        return self.pure(self.call(f"{name}.{suffix_of(a.kind, a.lanes)}", a.type, *operands), a.kind, a.lanes)

    def offset(self, base: Value, kind: str, count: Value | int) -> Value:
        """The address `count` elements after `base`."""
        if count == 0:
            return base
        if isinstance(count, int):
            return self.pure(f"getelementptr {kind}, {base.type} {base.name}, i64 {count}", "ptr", base.lanes)
        return self.pure(f"getelementptr {kind}, {base}, {count}", "ptr", max(base.lanes, count.lanes))

    def opaque(self, a: Value) -> Value:
        """The same value, of which LLVM knows nothing."""
        return self.pure(f"freeze {a}", a.kind, a.lanes)

    # Vectors

    def lane(self, a: Value, number: int) -> Value:
        return a if a.lanes == 1 else self.pure(f"extractelement {a}, i32 {number}", a.kind, 1)

    def gather(self, scalars: Sequence[Value]) -> Value:
        """A vector of these lanes."""
        if len(scalars) == 1:
            return scalars[0]
        result = Value("poison", scalars[0].kind, len(scalars))
        for number, scalar in enumerate(scalars):
            text = f"insertelement {result}, {scalar}, i32 {number}"
            result = self.pure(text, result.kind, result.lanes)
        return result

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """A vector of chosen lanes, counted through `a` and on through `b`. -1 is any value at all."""
        order = ", ".join([f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks])
        return self.pure(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{order}>", a.kind, len(picks))

    def spread(self, a: Value, lanes: int) -> Value:
        """A scalar in every lane. A vector stays as it is."""
        if a.lanes == lanes:
            return a
        if a.name[0] != "%":
            return Value(f"splat ({a})", a.kind, lanes)
        # It is spread where it is defined. Short of registers, LLVM would leave that in the innermost loop.
        inside = self.scopes[a.depth + 1 :]
        del self.scopes[a.depth + 1 :]
        type = type_of(a.kind, lanes)
        first = self.pure(f"insertelement {type} poison, {a}, i32 0", a.kind, lanes)
        splat = self.pure(f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer", a.kind, lanes)
        self.scopes += inside
        self.splats.add(splat)
        return splat

    def any(self, mask: Value) -> Value:
        """Whether any lane is true."""
        if mask.lanes == 1:
            return mask
        return self.pure(self.call(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", mask), "i1", 1)
