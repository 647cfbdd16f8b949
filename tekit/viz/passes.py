"""The Passes view: the IR after each pass, as a diff against the one before, with what the pass gained."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from tekit.errors import ArgumentError, TekitError
from tekit.ir.depth import recursive
from tekit.ir.names import Names
from tekit.ir.own_rules import name_of
from tekit.ir.stmt import Program
from tekit.passes.lower import lower
from tekit.runtime.function import Function
from tekit.viz.code import lines_html, lowered
from tekit.viz.diff import diff_of_lines
from tekit.viz.gains import gains
from tekit.viz.markup import Html, chooser, error_html, figures, note, styled, with_code
from tekit.viz.scene import Scene
from tekit.viz.snapshots import Snapshot, snapshots_of
from tekit.viz.views import Options

_LISTINGS = {"diff": "What changed", "whole": "The whole program"}


@recursive
def passes_html(program: Program | Function, after: str | None = None) -> Html:
    """Every pass that made a built function or a lowered program, as diffs that fold; or the one named `after`."""
    if isinstance(program, Function):
        snapshots = _by_name(snapshots_of(program.program, program.pipeline))
    elif lowered(program).passes:
        snapshots = _by_name(snapshots_of(program))
    else:
        raise ArgumentError(
            "this program has no record of its passes.", "Give passes_html what tekit.lower or tekit.build returns."
        )
    if after is None:
        body = "".join([_fold(number, snapshot) for number, snapshot in enumerate(snapshots.values(), 1)])
    elif after in snapshots:
        body = _summary(snapshots[after]) + _listing(snapshots[after])
    else:
        raise ArgumentError(f"there is no pass called {after!r:.60} here.", f"Use {', '.join(map(repr, snapshots))}.")
    return styled(body, "parts", "passes")


def draw(scene: Scene, options: Options) -> Html:
    snapshots, ending = _snapshots(scene)
    if not snapshots:
        return styled(ending, "parts")
    default = [*snapshots][-1 if scene.error else 0]
    name = options["after"] if options.get("after") in snapshots else default
    chosen = snapshots[name]
    captions = {key: f"{number}. {snapshot.name}" for number, (key, snapshot) in enumerate(snapshots.items(), 1)}
    idle = [key for key, snapshot in snapshots.items() if snapshot.is_unchanged]
    is_whole = options.get("listing", "whole" if scene.error else "diff") == "whole"
    is_diff = chosen.before is not None and not chosen.is_unchanged
    switch = chooser("listing", _LISTINGS, "whole" if is_whole else "diff")
    # Hidden rather than left out, so that `show` takes the option for any pass.
    switch = f"<div{'' if is_diff else ' hidden'}>{switch}</div>"
    listing = _listing(chosen) if is_diff and not is_whole else lines_html(chosen.lines)
    heading = f'<div class="tk-pass">{_summary(chosen)}{switch}</div>'
    return styled(ending + chooser("after", captions, name, idle) + heading + listing, "parts", "passes")


def _snapshots(scene: Scene) -> tuple[dict[str, Snapshot], str]:
    """As many as can be had, and what to say above them."""
    if scene.program is None:
        return _before_the_failure(scene)
    try:
        return _by_name(scene.snapshots), note(_about(scene))
    except TekitError as error:  # what `lower` did is still worth seeing
        return _by_name(snapshots_of(scene.program)), error_html(error)


def _before_the_failure(scene: Scene) -> tuple[dict[str, Snapshot], str]:
    """The snapshots up to the program that a failing pass of the person's was given."""
    failed = None
    for count in reversed(range(len(scene.passes) + 1 if scene.schedule and scene.passes else 0)):
        assert scene.schedule is not None
        try:
            program = lower(scene.schedule, scene.args, passes=scene.passes[:count])
        except Exception:
            failed = scene.passes[count - 1]
            continue
        if failed is None:  # the passes are not at fault
            break
        *snapshots, _ = snapshots_of(program)  # less the pass that `lower` runs after the person's
        about = f"The pass {name_of(failed)} failed. The last of these made the program that it was given."
        return _by_name(snapshots), note(about)
    return {}, note("This setting is refused before any pass runs.")


def _about(scene: Scene) -> str:
    if not scene.pipeline:
        which = f'The "{scene.target}" target has no passes of its own: it takes the program as these leave it.'
    elif scene.needs_opencl and str(scene.target) != "opencl":
        which = 'This program has threads, so these are the passes for "opencl", in order.'
    else:
        which = "This target's passes, in order."
    return f"{which} Click one to see what it did. Those in a dashed outline change nothing here."


def _by_name(snapshots: Sequence[Snapshot]) -> dict[str, Snapshot]:
    names = Names()
    return {names.fresh(snapshot.name): snapshot for snapshot in snapshots}


def _fold(number: int, snapshot: Snapshot) -> str:
    title = f"{number}. {escape(snapshot.name)}"
    if snapshot.is_unchanged:
        return f'<details class="tk-idle"><summary>{title}: no change</summary>{_summary(snapshot)}</details>'
    return f"<details open><summary>{title}</summary>{_summary(snapshot)}{_listing(snapshot)}</details>"


def _summary(snapshot: Snapshot) -> str:
    """What the pass is for, and what it did here."""
    purpose = f'<p class="tk-purpose">{with_code(snapshot.purpose)}</p>'
    if snapshot.before is None:
        return purpose
    if snapshot.is_unchanged:
        return purpose + note("It changes nothing in this program.")
    return purpose + figures(gains(snapshot.name, snapshot.before.program, snapshot.program))


def _listing(snapshot: Snapshot) -> str:
    if snapshot.before is None:
        return lines_html(snapshot.lines)
    return "" if snapshot.is_unchanged else diff_of_lines(snapshot.before.lines, snapshot.lines)
