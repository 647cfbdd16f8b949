"""How functions pass things on: the frame that Python packs, and the closure that one function packs for another.

Every function is `void f(closure, first, last, worker)`. A parallel loop's runs the steps from `first` to below
`last`. The entry runs the whole program that many times, so that a timer need not count Python's share.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import IntEnum

from tekit.backends.cpu import scratch
from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.ssa import Builder, Value
from tekit.errors import Location
from tekit.ir.expr import Call, Checked
from tekit.runtime.internals import DATA_OFFSET

ENTRY = "entry"
CLOSURE, FIRST, LAST, WORKER = (
    Value("%closure", "ptr"),
    *[Value(name, "i64") for name in ("%first", "%last", "%worker")],
)
SIGNATURE = f"({CLOSURE}, {FIRST}, {LAST}, {WORKER})"
_SELDOM = '!0 = !{!"branch_weights", i32 1, i32 2000}'


class Field(IntEnum):
    """The frame's first words. A word for each array follows, and then one for each scalar and size."""

    ARENA = 0
    STATUS = 1  # an array: the first site that failed, counted from 1, or -1 to cancel; and the offending value
    THREADS = 2
    LAUNCHER = 3
    LAYOUT = 4  # an array, from `scratch.ArenaSlots.layout`
    EXTERNS = 5  # an array: from `calls.Table`


@dataclass
class LlvmModule:
    """The functions of one program, and what Python must know to run them."""

    machine: Machine
    has_calls: bool
    declarations: dict[str, str] = field(default_factory=dict)
    finished: list[str] = field(default_factory=list)  # functions that need no optimiser
    plain: list[str] = field(default_factory=list)  # functions with scalar inner loops, which LLVM may vectorise
    sites: list[tuple[Checked | Call, Location | None]] = field(default_factory=list)  # what can fail
    arena: scratch.ArenaSlots = field(default_factory=scratch.ArenaSlots)
    is_parallel: bool = False
    _names: dict[str, str] = field(default_factory=dict)
    _imports: list[str] = field(default_factory=list)

    def texts(self) -> tuple[str, str]:
        """LLVM modules of the finished functions, and of the plain ones if there are any."""
        machine, bits = self.machine, self.machine.vector_bytes * 8
        features = ",".join(f"+{feature}" for feature in sorted(machine.features))
        # The features alone say what may be used: a virtual machine can lack some that its processor's name implies.
        able = f'"target-cpu"="{"generic" if machine.is_arm else "x86-64"}" "target-features"="{features}"'
        wide = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'

        def text(functions: list[str], tuning: str) -> str:
            attributes = f'attributes #0 = {{ nounwind {able} {wide} "tune-cpu"="{tuning}" }}'
            return "\n".join([*functions, *self.declarations.values(), attributes, _SELDOM])

        # Ordering instructions for one model of processor is slow, and gains nothing on one that reorders them itself.
        finished = text(self.finished + self._imports, "generic")
        return finished, text(self.plain, machine.name) if self.plain else ""

    def define(self, frame: Frame, name: str, is_plain: bool, only_calls: bool = False) -> str:
        """Add a function, unless one that differs only in its names is there. Returns the name to call."""
        prologue, code = "\n".join(frame.prologue), frame.code
        body = "\n".join([*code.scopes[0].lines, "ret void", "}"])
        words = [f"%words = alloca [{code.closure_words} x i64]"] if code.closure_words else []
        stack = "\n".join(code.stack + words)
        shape = re.sub(r"[%\n]\w+\.", "%", f"{is_plain} {stack} {prologue} {body}")
        if shape in self._names:
            return self._names[shape]
        name = self._names[shape] = (
            name if name == ENTRY else f"{code.name(name)[1:].partition('.')[0]}.{len(self._names)}"
        )
        quickly = " noinline optnone" if only_calls else ""  # LLVM's quickest way to machine code
        head = f"define void @{name}{SIGNATURE} #0{quickly} {{\nstart:"
        if not is_plain:
            self.finished.append("\n".join([head, stack, prologue, body]))
            return name
        # The optimiser can only be told that buffers do not overlap if they are a function's parameters.
        given = [*frame.taken.values(), FIRST, LAST]
        params = [f"ptr noalias {each.name}" if each.name in frame.buffers else str(each) for each in given]
        self.plain += [
            "\n".join([head, prologue, f"call void @{name}.body({', '.join(map(str, given))})", "ret void", "}"]),
            "\n".join([f"define internal void @{name}.body({', '.join(params)}) #0 {{\nstart:", stack, body]),
        ]
        self._imports.append(f"declare void @{name}(ptr, i64, i64, i64)")
        return name


class Frame:
    """What one function takes from outside. Each thing is fetched once, before the body starts."""

    def __init__(self, code: Builder) -> None:
        self.code = code
        self.prologue: list[str] = []
        self.taken: dict[Hashable, Value] = {}
        self.buffers: set[str] = set()
        self.captured: list[Value] = []  # the caller's values, in the closure's order

    def fetch(self, text: str, kind: str, hint: str = "") -> Value:
        """An instruction of the prologue."""
        value = Value(self.code.name(hint), kind)
        self.prologue.append(f"{value.name} = {text}")
        return value

    def word(self, base: Value, number: int, kind: str, hint: str = "") -> Value:
        """The word that is `number` after `base`."""
        return self.fetch(f"load {kind}, {self.fetch(f'getelementptr i64, {base}, i64 {number}', 'ptr')}", kind, hint)

    def data(self, array: Value, hint: str = "") -> Value:
        """Where a NumPy array's elements are. It travels as its `id`, which is far quicker for Python to get."""
        return self.word(array, DATA_OFFSET // 8, "ptr", hint)

    def capture(self, value: Value, hint: str) -> Value:
        """One of the caller's values, by way of the closure."""
        self.captured.append(value)
        return self.word(CLOSURE, len(self.captured) - 1, value.kind, hint)
