"""What the simulator can find wrong, and how it says so."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tekit.backends.sim.lanes import BLOCK, THREAD, Lanes, at_lane
from tekit.errors import Location, RunError
from tekit.ir import printer
from tekit.ir.stmt import If, Program, Stmt

FaultKind = Literal[
    "race", "divergent barrier", "unwritten read", "unwritten output", "out of range", "failed check", "endless loop"
]
MOST_FAULTS = 100


@dataclass(frozen=True, slots=True)
class SimFault:
    """The first time that one line of the IR went wrong in one way."""

    kind: FaultKind
    cause: str
    remedy: str
    line: int  # of the printed IR, counted from 1
    text: str  # that line
    location: Location | None  # the user's line
    buffer: str = ""
    element: tuple[int, ...] = ()
    threads: tuple[str, ...] = ()  # the threads, blocks, steps or lanes involved

    def __str__(self) -> str:
        return f"{self.cause}\n  IR line {self.line}:  {self.text}"

    def __repr__(self) -> str:
        return f"<{self.kind} at IR line {self.line}: {self.cause}>"

    def error(self) -> RunError:
        return RunError(str(self), self.remedy, self.location)


class Halt(Exception):
    """The run cannot go on after the fault that was just listed."""


class LaunchGrid:
    """Names the blocks and the threads of a kernel, which are numbered with x fastest."""

    def __init__(self, extents: dict[str, int]) -> None:
        tags = sorted(extents)
        self.blocks = {tag: extents[tag] for tag in tags if tag.startswith("block")}
        self.threads = {tag: extents[tag] for tag in tags if tag.startswith("thread")}
        self.block_count = math.prod(self.blocks.values())
        self.thread_count = math.prod(self.threads.values())  # in each block

    def block(self, number: int) -> str:
        return f"block {_coordinates(number, self.blocks)}"

    def thread(self, number: int) -> str:
        return f"thread {_coordinates(number, self.threads)}"


def _coordinates(number: int, sides: dict[str, int]) -> str:
    if len(sides) < 2:
        return str(number)
    places = np.unravel_index(number, tuple(sides.values()), order="F")
    return f"({', '.join(f'{tag[-1]}={place}' for tag, place in zip(sides, places, strict=True))})"


class FaultLog:
    """The faults of one run. A `strict` run ends at the first."""

    def __init__(self, program: Program, strict: bool) -> None:
        self.program = program
        self.strict = strict
        self.found: dict[tuple[FaultKind, Stmt, str], SimFault] = {}
        self.grid = LaunchGrid({})  # of the kernel that is running

    @cached_property
    def lines(self) -> dict[object, tuple[int, str]]:
        return numbered_lines(self.program)

    def who(self, lanes: Lanes, lane: int) -> tuple[str, ...]:
        """The thread that runs a lane; nothing outside a kernel."""
        thread = at_lane(lanes[THREAD], lane)
        if thread < 0:
            return ()
        return (f"{self.grid.thread(thread)} of {self.grid.block(at_lane(lanes[BLOCK], lane))}",)

    def add(
        self,
        kind: FaultKind,
        stmt: Stmt,
        cause: str,
        remedy: str,
        threads: tuple[str, ...] = (),
        buffer: str = "",
        element: tuple[int, ...] = (),
        location: Location | None = None,
    ) -> None:
        key = kind, stmt, buffer
        if key in self.found or len(self.found) >= MOST_FAULTS:
            return
        line, text = self.lines[stmt]
        fault = SimFault(kind, cause, remedy, line, text, location or stmt.origin.location, buffer, element, threads)
        self.found[key] = fault
        if self.strict:
            raise fault.error()


def numbered_lines(program: Program) -> dict[object, tuple[int, str]]:
    """The number and text of each statement's own line: its last, since long expressions are named above it."""
    return {
        line.node: (number, line.text)
        for number, line in enumerate(printer.lines(program), 1)
        if not (isinstance(line.node, If) and line.text == "else:")
    }


def spelled(name: str, element: tuple[int, ...]) -> str:
    return f"`{name}[{', '.join(map(str, element)) or '()'}]`"
