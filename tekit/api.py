"""`tekit.lower` and `tekit.match`, whose results also show themselves in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tekit.dsl.axes import IterVar
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.ir.dispatch import as_html
from tekit.ir.stmt import Program
from tekit.lowering.tensorize import remedies
from tekit.lowering.tensorize.record import Match
from tekit.passes import lower as lowering
from tekit.passes.manager import Pass


@as_html.register(Program)
def _highlighted(program: Program) -> str:
    from tekit.viz.code import ir_html

    return ir_html(program)


def lower(
    schedule: Schedule,
    args: Iterable[Any],
    name: str = "main",
    *,
    passes: Sequence[Pass] = (),
    simple_mode: bool = True,
) -> Program:
    """The loops that `schedule` makes of its tensors, as a function of `args`.

    `args` lists every placeholder and the tensors that you want back. Each of `passes` takes a program
    and returns one (see `tekit.ir`). The result is always the simple form that TVM's `simple_mode` asks for.
    """
    return lowering.lower(schedule, args, name, passes)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Matched(Match):
    """The record of a comparison. Print it for its checklist; a notebook shows it in the matcher."""

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from tekit.viz.matching.view import matcher

        data, metadata = matcher(self)._repr_mimebundle_(**kwargs)
        return data | {"text/plain": repr(self)}, metadata


def match(schedule: Schedule, tensor: Any, axis: IterVar | None = None, intrinsic: TensorIntrin | None = None) -> Match:
    """How the tensorized loops of a stage compare with its intrinsic: a checklist, a counterexample, and remedies.

    With `axis` and `intrinsic`, it says what tensorizing there would do. The schedule is left as it was.
    """
    record = remedies.match(schedule, tensor, axis, intrinsic)
    return Matched(*[getattr(record, field.name) for field in fields(record)])
