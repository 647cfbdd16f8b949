"""Run a list of passes, and keep a snapshot of the program after each."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tekit.ir.depth import recursive
from tekit.ir.stmt import Program, Stmt, Store
from tekit.ir.visit import transform

Pass = Callable[[Program], Program]


@dataclass(frozen=True, slots=True)
class NamedPass:
    name: str
    run: Pass

    @property
    def purpose(self) -> str:
        """What the pass gains: the sentence that its module opens with."""
        module = inspect.getmodule(getattr(self.run, "func", self.run))
        return (inspect.getdoc(module) or "").partition("\n")[0]


@recursive
def run_passes(program: Program, passes: Iterable[NamedPass]) -> Program:
    """The program after all of `passes`. Its own `passes` gains `(name, program)` for each of them."""
    snapshots = list(program.passes)
    if snapshots:
        program = replace(program, passes=())
    for each in passes:
        program = each.run(program)
        snapshots.append((each.name, program))
    return replace(program, passes=tuple(snapshots))


@recursive
def run_target_passes(program: Program, passes: Iterable[NamedPass]) -> Program:
    """`run_passes`, after `lower`. Stores first drop their `element`, which only views need and passes would copy."""

    def without_element(stmt: Stmt) -> Stmt | None:
        return Store(stmt.buffer, stmt.indices, stmt.value, origin=stmt.origin) if isinstance(stmt, Store) else None

    return run_passes(transform(program, without_element), passes)
