"""The matcher's page: the verdict, both bodies, the loops, one tile's operands, the checklist and the remedies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from weakref import WeakKeyDictionary

import numpy as np

from tekit.dsl.axes import IterVar
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError, TensorizeError
from tekit.ir.depth import recursive
from tekit.ir.expr import Var
from tekit.ir.names import Names
from tekit.lowering.plan import Loop
from tekit.lowering.tensorize import remedies
from tekit.lowering.tensorize.record import EXAMPLE_SIZE, NO_REMEDY, Match
from tekit.viz.explorer import Explorer, live
from tekit.viz.knobs import slider
from tekit.viz.markup import Html, chooser, note, styled, with_code
from tekit.viz.matching import tiles
from tekit.viz.matching.bodies import bodies_html
from tekit.viz.matching.grids import operand_html
from tekit.viz.scene import Scene
from tekit.viz.views import VIEWS, Options, whole_option

_VERDICTS = {tiles.WHOLE: "fits its windows", tiles.TAIL: "a tail, run as loops", tiles.WRONG: "does not fit"}
_LEGEND = (
    '<p class="tk-legend"><span><i class="tk-touched"></i>the loops touch</span> '
    '<span><i class="tk-window"></i>the intrinsic\'s window</span> '
    '<span><i class="tk-astray"></i>the loops touch, and that lane of the window is elsewhere</span></p>'
)


@dataclass(frozen=True, eq=False)
class _CheckedMatch:
    """A match, with what need not be worked out again as the tile slider moves."""

    match: Match

    @cached_property
    def checked(self) -> tiles.TileVerdicts:
        return tiles.check_tiles(self.match)


_checked: WeakKeyDictionary[Scene, list[_CheckedMatch]] = WeakKeyDictionary()


@recursive
def matcher(
    what: Schedule | Match | TensorizeError,
    tensor: Tensor | Stage | None = None,
    axis: IterVar | None = None,
    intrinsic: TensorIntrin | None = None,
) -> Explorer:
    """Why tensorized loops match their intrinsic or do not, with a slider over the tiles.

    Give a schedule, or the arguments of `tekit.match`, or its record, or a `TensorizeError`.
    """
    matches = [_CheckedMatch(match) for match in _records(what, tensor, axis, intrinsic)]
    tab = next(view for view in VIEWS if view.title == "Matcher")
    return live(replace(tab, draw=lambda scene, options: _page(matches, options)))


@recursive
def match_html(what: Schedule | Match | TensorizeError, tile: int | None = None) -> Html:
    """The matcher as a still picture, of the failing tile or of the one that runs `tile`th."""
    matches = [_CheckedMatch(match) for match in _records(what, None, None, None)]
    return _page(matches, {} if tile is None else {"tile": str(tile)}, still=True)


def _records(
    what: object, tensor: Tensor | Stage | None, axis: IterVar | None, intrinsic: TensorIntrin | None
) -> list[Match]:
    more = tensor is not None or axis is not None or intrinsic is not None
    if isinstance(what, Schedule):
        if more:
            return [remedies.match(what, tensor, axis, intrinsic)]
        if stages := Scene(schedule=what).tensorized:
            return [remedies.match(what, stage) for stage in stages]
        raise ArgumentError("this schedule has no tensorized stage.", "Also give a tensor, an axis and an intrinsic.")
    record = what.match if isinstance(what, TensorizeError) else what
    if more or not isinstance(record, Match):
        raise ArgumentError(
            f"cannot draw a match of {what!r:.60}{' with more arguments' if more else ''}.",
            "Give a schedule, or alone a record from tekit.match or a TensorizeError.",
        )
    return [record]


def draw(scene: Scene, options: Options) -> Html:
    """The explorer's tab."""
    refused = getattr(scene.error, "match", None)
    if scene not in _checked and scene.schedule is not None:
        _checked[scene] = [
            _CheckedMatch(
                refused if refused and refused.claimed[0].stage is stage else remedies.match(scene.schedule, stage)
            )
            for stage in scene.tensorized
        ]
    return _page(_checked[scene], options, refused) if _checked.get(scene) else Html("")


def _page(
    matches: Sequence[_CheckedMatch], options: Options, refused: Match | None = None, still: bool = False
) -> Html:
    names = Names()
    named = {names.fresh(each.match.stage): each for each in matches}
    failing = next((name for name, each in named.items() if not each.match.ok), next(iter(named)))
    chosen = options["stage"] if options.get("stage") in named else failing
    captions = {name: f"{'✓' if each.match.ok else '✗'} {name}" for name, each in named.items()}
    match, total = named[chosen].match, tiles.count(named[chosen].match)
    tile: dict[Var, int] = {}
    operands = note(
        "The operands are drawn once the axes pair up and the two compute bodies agree." if total else "No tile runs."
    )
    if match.operands and total:
        checked = named[chosen].checked
        number = whole_option(options, "tile", tiles.first_failing(match, checked), total)
        tile = tiles.tile_at(match, number)
        operands = _tile_slider(match, checked, number, still) + _operands(match, tile)
    # A refusal's page says all that the refusal does, so the style sheet hides the explorer's own copy of it.
    classes = "tk-matcher tk-explains" if match is refused else "tk-matcher"
    stages = chooser("stage", captions, chosen) if len(named) > 1 else ""
    # With no operands to draw, the checklist takes their place.
    beside, below = ("", _checklist(match)) if match.operands else (_checklist(match), "")
    return styled(
        f'<div class="{classes}">{stages}{_verdict(match)}{bodies_html(match)}'
        f'<div class="tk-tiles"><section><h6>Loops</h6>{_nest(match, tile)}{_remedies(match)}</section>'
        f"<section>{operands}{beside}</section></div>{below}</div>",
        "parts",
        "nest",
        "matcher",
    )


def _verdict(match: Match) -> str:
    verb = "matches" if match.ok else "does not match"
    text = f"<b>{'✓' if match.ok else '✗'} {escape(match.stage)} {verb} {escape(match.intrinsic.name)}</b>"
    if not match.ok:
        text += f": {with_code(match.failures[0].detail)}"
    return f'<div class="tk-verdict" data-ok="{str(match.ok).lower()}" role="status">{text}</div>'


def _nest(match: Match, tile: Mapping[Var, int]) -> str:
    roles = {pair.loop: f"as {pair.axis}" for pair in match.pairs}

    def box(loop: Loop, kind: str, remark: str) -> str:
        name, extent = escape(loop.axis.name), escape(str(loop.extent))
        remark = f" <em>{escape(remark)}</em>" if remark else ""
        heading = f'<b title="{name}">{name}</b> <span>× {extent}</span>{remark}'
        return f'<details open class="tk-box-{kind}"><summary>{heading}</summary>'

    outer = [loop for loop in match.outer if loop.var is not None]
    boxes = [box(loop, "serial", f"= {tile[loop.var]}" if loop.var is not None and tile else "") for loop in outer]
    boxes.append(f'<div class="tk-claimed"><small>claimed by <b>{escape(match.intrinsic.name)}</b></small>')
    boxes += [box(loop, "intrinsic", roles.get(loop.axis.name, "")) for loop in match.claimed]
    boxes += ["</details>" * len(match.claimed), "</div>", "</details>" * len(outer)]
    return f'<div class="tk-nest">{"".join(boxes)}</div>'


def _tile_slider(match: Match, checked: tiles.TileVerdicts, number: int, still: bool) -> str:
    """The slider, over a strip that has a mark for each tile that is a tail or goes wrong."""
    total, verdicts = tiles.count(match), checked.verdicts
    caption = f"tile {number:,}: {_VERDICTS[int(tiles.check_tiles(match, [number]).verdicts[0])]}"
    tally, marks = f"{total:,} in all", []
    for verdict, kind, words in (tiles.WRONG, "astray", "not fitting"), (tiles.TAIL, "tail", "run as loops"):
        edges = np.flatnonzero(np.diff(verdicts == verdict, prepend=False, append=False)).reshape(-1, 2)
        if len(edges):
            tally += f", {f'{np.sum(verdicts == verdict):,}' if checked.is_complete else 'some'} {words}"
            marks.append(f'<path class="tk-{kind}" d="{"".join([f"M{a} 0H{b}V1H{a}z" for a, b in edges])}"/>')
    control = slider('data-option="tile" aria-label="tile"', total, number, caption)
    return (
        f'<h6>Tiles <span>{tally}</span></h6><div class="tk-tile">{f"<b>{caption}</b>" if still else control}'
        f'<svg viewBox="0 0 {len(verdicts)} 1" preserveAspectRatio="none" aria-hidden="true">'
        f"{''.join(marks)}</svg></div>"
    )


def _operands(match: Match, tile: Mapping[Var, int]) -> str:
    figures = "".join([operand_html(match, operand, tile) for operand in match.operands])
    sizes = {var.name for operand in match.operands for var in operand.window.buffer.size.free}
    sizes |= {var.name for loop in match.outer for var in loop.extent.free if var.role == "size"}
    example = note(f"Drawn with {', '.join([f'{name} = {EXAMPLE_SIZE}' for name in sorted(sizes)])}.") if sizes else ""
    return f'{_LEGEND}<div class="tk-operands">{figures}</div>{example}'


def _checklist(match: Match) -> str:
    rows = [
        f'<li data-ok="{str(each.passed).lower()}"><i>{"✓" if each.passed else "✗"}</i>'
        f"<div><b>{escape(each.name)}:</b> {with_code(each.detail)}</div></li>"
        for each in match.conditions
    ]
    return f'<section class="tk-checklist"><h6>Checklist</h6><ul>{"".join(rows)}</ul></section>'


def _remedies(match: Match) -> str:
    if match.ok:
        return ""
    title = "Remedies <span>tried, and they match</span>" if match.remedies else "Remedies"
    texts = [remedy.text for remedy in match.remedies] or [NO_REMEDY]
    rows = "".join([f"<li><i>→</i><div>{with_code(text)}</div></li>" for text in texts])
    place = match.location
    where = note(f"Tensorized on line {place.line}: {place.text}") if place and place.text else ""
    return f'<section class="tk-remedies"><h6>{title}</h6><ul>{rows}</ul>{where}</section>'
