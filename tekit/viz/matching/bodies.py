"""The stage's compute body beside the intrinsic's: what agrees is green, and the first difference is lit."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape

from tekit.dsl.tensor import ComputeOp
from tekit.ir import printer
from tekit.ir.expr import Expr, Load, Op
from tekit.ir.rewrite import nodes
from tekit.lowering.tensorize.bodies import Comparison, Pairing
from tekit.lowering.tensorize.record import Match

_LONGEST = 1500  # characters of a body, either side of what is lit
# Noncharacters stand for the tags while the printer works. No printed name holds one.
_SAME, _DIFFERS, _UNCOMPARED, _END = "\ufdd0\ufdd1\ufdd2\ufdd3"
_TAGS = {
    _SAME: '<span class="tk-same">',
    _DIFFERS: '<span class="tk-differs">',
    _UNCOMPARED: '<span class="tk-uncompared">',
    _END: "</span>",
}


def _beside(roots: Sequence[Expr], difference: Expr) -> list[Expr]:
    """The largest parts that do not hold `difference`."""
    holders = {difference}
    for node in sorted(nodes(roots), key=lambda node: node.depth):
        if not holders.isdisjoint(node.args):
            holders.add(node)
    parts = [*roots, *[arg for node in holders if node is not difference for arg in node.args]]
    return [part for part in parts if part not in holders]


def _marks(match: Match) -> tuple[dict[Expr, str], dict[Expr, str]]:
    """The parts of the stage's body and of the intrinsic's that do not agree."""
    if match.difference is None:
        # The arithmetic is the same, so only a read can differ: one that goes elsewhere than its window.
        astray = [each.counterexample.operand for each in match.failures if each.counterexample]
        mine = {(operand.tensor, access.element) for operand in astray for access in operand.accesses}
        tensors = dict(zip(match.intrinsic.buffers, match.intrinsic.tensors, strict=True))
        theirs = {tensors[operand.declared] for operand in astray}
        have, want = ([n for n in nodes(body) if isinstance(n, Load)] for body in _bodies(match))
        return (
            {read: _DIFFERS for read in have if (read.source, read.args) in mine},
            {read: _DIFFERS for read in want if read.source in theirs},
        )
    ours, others = map(_beside, _bodies(match), match.difference)
    if all(isinstance(part, Op) for part in match.difference):  # light the operators, rather than all under them
        ours, others = ours + list(match.difference[0].args), others + list(match.difference[1].args)
    comparison = Comparison(set(match.intrinsic.scalar_params), {pair.lane for pair in match.pairs})
    alike = {part for a in ours for b in others if next(comparison.one(b, a, Pairing()), None) for part in (a, b)}
    left, right = (
        {part: _SAME if part in alike else _UNCOMPARED for part in parts} | {difference: _DIFFERS}
        for parts, difference in zip((ours, others), match.difference, strict=True)
    )
    return left, right


def _bodies(match: Match) -> tuple[Sequence[Expr], Sequence[Expr]]:
    return match.stage_body, match.intrinsic_body


def _text(body: Sequence[Expr], marks: dict[Expr, str]) -> str:
    def decorate(node: Expr, text: str) -> str:
        return f"{marks[node]}{text}{_END}" if node in marks else text

    return ", ".join([printer.show(part, decorate) for part in body])


def _html(text: str) -> str:
    """Marked text as HTML. Of a long body, only what is near the difference."""
    lit = max(text.find(_DIFFERS), 0)
    start, end = max(lit - _LONGEST, 0), lit + _LONGEST
    # What is cut keeps its tags, so that they stay balanced.
    not_a_tag = f"[^{''.join(_TAGS)}]"
    before = "…" + re.sub(not_a_tag, "", text[:start]) if start else ""
    after = re.sub(not_a_tag, "", text[end:]) + "…" if len(text) > end else ""
    text = before + text[start:end] + after
    return escape(text).translate(str.maketrans(_TAGS))


def bodies_html(match: Match) -> str:
    """Both bodies in the intrinsic's axes, or as they were defined if the axes could not be paired."""
    stage, intrinsic = match.claimed[0].stage.op, match.intrinsic.op
    assert isinstance(stage, ComputeOp)
    passed = {condition.name: condition.passed for condition in match.conditions}
    result = next((operand for operand in match.operands if operand.is_output), None)
    places = (result.accesses[0].element, result.accesses[0].declared) if result else (["…"], ["…"])
    astray = any(each.counterexample and each.counterexample.operand is result for each in match.failures)
    compared = bool(match.operands or match.difference)
    panels = []
    for title, op, body, marks, place in zip(
        (f"The stage <span>{escape(match.stage)}</span>", f"The intrinsic <span>{escape(match.intrinsic.name)}</span>"),
        (stage, intrinsic),
        _bodies(match),
        _marks(match),
        places,
        strict=True,
    ):
        target = f"{op.name}[{', '.join(map(str, place if body else [axis.name for axis in op.axis]))}]"
        text = _text(body or op.body, marks)
        text = f"{_SAME}{text}{_END}" if compared else text
        if body and op.reduction is not None:
            reducer = f"{_SAME if passed.get('reducer') else _DIFFERS}{op.reduction.combiner.name}{_END}"
            text = f"{reducer}({text})"
        target = f"{_DIFFERS if astray else _SAME}{target}{_END}" if result else target
        panels.append(f"<section><h6>{title}</h6><pre>{_html(f'{target} = {text}')}</pre></section>")
    return f'<div class="tk-bodies">{"".join(panels)}</div>'
