"""`lower`: a schedule's loop nest, and the passes that it goes through whatever the target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tekit.analysis.code_size import unrolled_size_is_bounded
from tekit.dsl.handwritten import check_names, well_formed
from tekit.dsl.schedule import Schedule
from tekit.errors import TekitError
from tekit.ir import own_rules, printer
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer, Program
from tekit.lowering import checks
from tekit.lowering.program import loop_nest
from tekit.lowering.warps import builtins_are_used_rightly
from tekit.passes.bounds_checks import check_intrinsics, with_bounds_checks
from tekit.passes.manager import NamedPass, Pass, run_passes
from tekit.passes.unroll_pragmas import apply_unroll_pragmas

_LINES_SHOWN = 40


def lowering_passes(own: Sequence[Pass] = ()) -> list[NamedPass]:
    return [
        # First, since it checks an intrinsic's accesses under the loops and guards that the schedule put around it.
        NamedPass("check intrinsics", check_intrinsics),
        # A person's passes see the loops as the schedule made them, with every pragma still in place.
        *map(_checked_afterwards, own),
        # Last, because it counts the statements that the others leave.
        NamedPass("unroll pragmas", apply_unroll_pragmas),
    ]


@recursive
def lower(schedule: Schedule, args: Iterable[object], name: str = "main", passes: Sequence[Pass] = ()) -> Program:
    """The program that `schedule` describes. The schedule itself is left as it was."""
    nest = loop_nest(schedule, checks.listed_arguments(schedule, args), str(name))
    program = run_passes(nest, [NamedPass("loop nest", lambda program: program), *lowering_passes(passes)])
    unrolled_size_is_bounded(program.body)
    checks.barriers_are_in_kernels(program.body)
    builtins_are_used_rightly(program)
    return program


def _checked_afterwards(own: Pass) -> NamedPass:
    """A person's pass, with its result checked like hand-written IR, so that a slip raises rather than crashes."""
    name = own_rules.name_of(own)

    def checked(program: Program) -> Program:
        result = own(program)
        if problem := own_rules.flaw(result, Program):
            raise own_rules.refusal(own, program, problem, "A pass takes a program and returns one.")
        if result.body == program.body:
            return result
        try:
            result = replace(result, body=well_formed(result.body, name))
            check_names(result.body, name, frozenset(result.params), frozenset[Buffer]())
            return with_bounds_checks(result, name, blamed=own_rules.line_of(own))
        except TekitError as error:  # the statement's own line is the schedule's, which was right
            error.location = own_rules.line_of(own) or error.location
            raise

    def run(program: Program) -> Program:
        try:
            return checked(program)
        except TekitError as error:
            given = printer.lines(program)
            listing = [*map(str, given[:_LINES_SHOWN]), *(["..."] if len(given) > _LINES_SHOWN else [])]
            error.cause = f"the pass `{name}` went wrong: {error.cause}"
            error.remedy = "\n".join([error.remedy, "It was given this program:", *listing]).lstrip()
            raise

    return NamedPass(name, run)
