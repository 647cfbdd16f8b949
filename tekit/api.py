"""`tekit.lower`, whose result also shows itself in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tekit.dsl.schedule import Schedule
from tekit.ir.stmt import Program
from tekit.lowering import passes as lowering


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Lowered(Program):
    """A lowered program. Print it for its loops; a notebook shows them highlighted."""

    def _repr_html_(self) -> str:
        from tekit.viz.code import ir_html

        return ir_html(self)


def lower(
    schedule: Schedule,
    args: Iterable[Any],
    name: str = "main",
    *,
    passes: Sequence[lowering.Pass] = (),
    simple_mode: bool = True,
) -> Program:
    """The loops that `schedule` makes of its tensors, as a function of `args`.

    `args` lists every placeholder and the tensors that you want back. Each of `passes` takes a program
    and returns one (see `tekit.ir`). The result is always the simple form that TVM's `simple_mode` asks for.
    """
    program = lowering.lower(schedule, args, name, passes)
    return Lowered(program.name, program.params, program.body, program.requirements, program.passes)
