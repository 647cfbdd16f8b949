"""Bounds-check statements that no definition vouches for: an intrinsic's body, a person's pass's result, a saved file.

before:  B[i] = A[index[i]]
after:   B[i] = A[checked(index[i])]

An index that is proved in range stays as it is, and one that is surely out of range is refused.
"""

from __future__ import annotations

from dataclasses import replace

from tekit.dsl.bounds_check import BoundsChecker, Domain
from tekit.dsl.handwritten import check_statements
from tekit.errors import Location
from tekit.ir.depth import recursive
from tekit.ir.stmt import Intrinsic, Program
from tekit.ir.visit import contains


def check_intrinsics(program: Program) -> Program:
    """An intrinsic may declare a window that overhangs its tensor, so its accesses can only be checked in place."""
    if not contains(program, Intrinsic):
        return program
    return with_bounds_checks(program, "an intrinsic", everything=False)


@recursive
def with_bounds_checks(
    program: Program, owner: str, everything: bool = True, blamed: Location | None = None
) -> Program:
    """A failure is put down to a statement's stage, or else to `owner`; and to its line, unless another is `blamed`."""
    checker = BoundsChecker(owner, blamed, keeps_location=blamed is not None)
    body = check_statements(program.body, checker, Domain(), everything)
    requirements = {each.condition: each for each in program.requirements} | checker.requirements
    return replace(program, body=body, requirements=tuple(requirements.values()))
