"""Say in words why an operand does not fit, where the two bodies index it differently.

the intrinsic reads bias[p],  the stage B[j.outer * 8 + q]           the wrong axis
the intrinsic reads y[q, r],  the stage B[k.outer * 4 + r, q]        a transposition
"""

from __future__ import annotations

from tekit.dsl.legality import listed
from tekit.ir.expr import Expr
from tekit.ir.index import ONE
from tekit.lowering.tensorize.record import Access, Match, OperandMatch, Pair


def misreading(match: Match, operand: OperandMatch) -> str | None:
    """For an operand whose window or strides do not fit."""
    for access in operand.accesses:
        mine, theirs = (_pairs_in(match, indices) for indices in (access.declared, access.element))
        if mine != theirs:
            axes = listed([pair.lane for pair in mine]) if mine else "no axis"
            loops = " and ".join(f"`{pair.loop}` (its `{pair.axis}`)" for pair in theirs) or "no claimed loop"
            wrong = f"`{operand.declared.name}` follows {axes}, but `{operand.tensor.name}` follows {loops}"
            return f"{_both(operand, access)}, by the wrong axis: {wrong}."
    if operand.is_window and _is_transposed(match, operand):
        return f"{_both(operand, operand.accesses[0])}: the one is the other transposed."
    return None


def _pairs_in(match: Match, indices: tuple[Expr, ...]) -> list[Pair]:
    return [pair for pair in match.pairs if any(pair.lane in at.free for at in indices)]


def _is_transposed(match: Match, operand: OperandMatch) -> bool:
    """Whether the two sides take different dimensions to be the contiguous one."""
    long = [side for side, size in enumerate(operand.declared.shape) if size is not ONE]
    wanted, actual = (
        [side for side in long if strides[side] is ONE]
        for strides in (match.expected_strides(operand), operand.strides)
    )
    return bool(wanted and actual) and wanted != actual


def _both(operand: OperandMatch, access: Access) -> str:
    mine = f"{operand.declared.name}[{', '.join(map(str, access.declared))}]"
    theirs = f"{operand.tensor.name}[{', '.join(map(str, access.element))}]"
    return f"the intrinsic {operand.verb}s `{mine}` where the stage {operand.verb}s `{theirs}`"
