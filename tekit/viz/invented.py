"""Which inputs decide what a program does, so that figures which rest on invented values can say so."""

from __future__ import annotations

from tekit.backends.sim.deciding import control_buffers
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer, Program
from tekit.runtime.arguments import is_input
from tekit.viz.markup import with_code
from tekit.viz.scene import Scene


def invented_note(scene: Scene) -> str:
    """A warning to put beside figures from running the scene. It is empty unless made-up data decided them."""
    assert scene.program is not None
    names = [each.name for each in deciding_inputs(scene.program) if each.tensor not in scene.given]
    if not names:
        return ""
    text = (
        f"These figures rest on invented values of {' and '.join(f'`{name}`' for name in names)}. "
        "The data decides what this program does, so yours may give other counts, times and faults. "
        f"Explore it with `inputs={{{names[0]!r}: array}}`."
    )
    return f'<p class="tk-caution">{with_code(text)}</p>'


@recursive
def deciding_inputs(program: Program) -> list[Buffer]:
    """The inputs whose values reach a condition, a loop's extent or an index, by way of any buffers and `Let`s."""
    deciding = control_buffers(program)
    return [param for param in program.params if isinstance(param, Buffer) and is_input(param) and param in deciding]
