"""A program after each of its passes: those that `lower` recorded, and then a target's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tekit.ir.depth import recursive
from tekit.ir.printer import Line
from tekit.ir.stmt import Program
from tekit.passes.lower import lowering_passes
from tekit.passes.manager import NamedPass, run_target_passes
from tekit.passes.pipelines import GPU_PASSES, NPU_PASSES, cpu_passes
from tekit.viz.diff import comparable_lines

_START = "The schedule's loops, with bounds, guards, memory and barriers in place. No pass has run yet."
_OWN = "A pass of your own."
_FOLD, _FOLDED = "fold constants", "Stages that read only constants run once, as the function is built."


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    """What one pass made of the snapshot `before`. The first snapshot has none before it."""

    name: str
    purpose: str
    program: Program
    lines: Sequence[Line]
    before: Snapshot | None

    @property
    def is_unchanged(self) -> bool:
        return self.before is not None and list(map(str, self.lines)) == list(map(str, self.before.lines))


@recursive
def snapshots_of(program: Program, pipeline: Sequence[NamedPass] = ()) -> list[Snapshot]:
    """Those that `program` holds, and one for each pass of `pipeline`, which is run here."""
    recorded = list(program.passes) or [("loop nest", program)]  # a saved function keeps no record
    if recorded[-1][1].body != program.body:  # `build` has taken out the stages that read only constants
        recorded.append((_FOLD, program))
    recorded += run_target_passes(replace(program, passes=()), pipeline).passes
    purposes = _purposes([name for name, _ in recorded], pipeline)
    found: list[Snapshot] = []
    for (name, after), purpose in zip(recorded, purposes, strict=True):
        before = found[-1] if found else None
        lines = before.lines if before and before.program.body == after.body else comparable_lines(after)
        found.append(Snapshot(name, purpose, after, lines, before))
    return found


def _purposes(names: Sequence[str], pipeline: Sequence[NamedPass]) -> list[str]:
    """A person's passes are told by their place, between the two of `lower`, as one may well be called `unroll`."""
    first, last = lowering_passes()
    known = [first, last, *cpu_passes(vector_bytes=32), *GPU_PASSES, *NPU_PASSES, *pipeline]
    purposes = {each.name: each.purpose for each in known} | {_FOLD: _FOLDED}
    own = range(names.index(first.name) + 1, names.index(last.name)) if last.name in names else ()
    return [_START, *[_OWN if at in own else purposes.get(names[at], _OWN) for at in range(1, len(names))]]
