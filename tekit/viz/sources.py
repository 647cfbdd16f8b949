"""The Code view: what a back end makes of the IR."""

from __future__ import annotations

import re

from tekit.errors import TekitError
from tekit.runtime.browser import IN_BROWSER
from tekit.viz.assembly import hot_loop
from tekit.viz.code import MAX_LINES, highlight_source, listing, source_html
from tekit.viz.markup import Html, chooser, error_html, figures, note, styled
from tekit.viz.scene import Scene
from tekit.viz.views import Options

_CAPTIONS = {
    "asm": "Assembly",
    "llvm": "LLVM",
    "python": "Python",
    "opencl": "OpenCL",
    "cuda": "CUDA",
    "uop": "Micro-ops",
}
_NOISE = re.compile(r"\s+\.(?:file|section|text|globl|p2align|type|size|cfi_\w+)\b|\s+(?:#|//|;) +Parent Loop")


def assembly_html(assembly: str) -> Html:
    """`f.get_source("asm")`, with its hot loop lit, and that loop's vector instructions and spills counted."""
    lines = [line.expandtabs(8) for line in assembly.splitlines() if line.strip() and not _NOISE.match(line)]
    loop = hot_loop("\n".join(lines))
    if loop is None:
        return styled(note("This code has no loop.") + source_html("\n".join(lines), "asm"), "parts")
    first = max(loop.lines.start - MAX_LINES // 2, 0) if len(lines) > MAX_LINES else 0
    rows = []
    for at, row in enumerate(highlight_source(lines[first : first + MAX_LINES], "asm"), first):
        classes = "tk-line tk-hot" if at in loop.lines else "tk-line"
        reveal = " data-reveal" if at == loop.lines.start else ""
        rows.append(f'<span class="{classes}" style="--depth:0"{reveal}>{row}\n</span>')
    counts = {
        "instructions in the hot loop": loop.instructions,
        "on vectors": loop.vector,
        "arithmetic": loop.arithmetic,
        "spills to the stack": loop.spills,
    }
    summary = figures([(f"{count:,}", caption) for caption, count in counts.items()])
    skipped = f" The first {first:,} lines are left out." if first else ""
    about = note(f"The hot loop, lit below, is the innermost loop with the most arithmetic.{skipped}")
    return styled(summary + about + listing(rows, len(lines) - first), "parts", "code", "lines")


def draw(scene: Scene, options: Options) -> Html:
    kinds = _kinds(scene)
    kind = options.get("kind", "")
    kind = kind if kind in kinds else kinds[0]
    return styled(
        chooser("kind", {each: _CAPTIONS.get(each, each) for each in kinds}, kind) + _source(scene, kind), "parts"
    )


def _kinds(scene: Scene) -> list[str]:
    if hasattr(scene.target, "compile_program"):
        return [kind for kind in scene.function.sources() if kind != "ir"] or ["ir"]
    if str(scene.target) == "numba":
        return ["python"]
    if scene.needs_opencl:
        return ["opencl", "cuda"]
    return ["python"] if IN_BROWSER else ["asm", "llvm", "python"]


def _source(scene: Scene, kind: str) -> str:
    from tekit.backends import cuda, opencl
    from tekit.backends.build import build

    assert scene.program is not None
    if kind in ("opencl", "cuda"):  # these need no device
        try:
            return source_html((cuda.source if kind == "cuda" else opencl.source)(scene.program), kind)
        except TekitError as error:  # the other dialect may take it, so the buttons stay
            return error_html(error)
    function = build(scene.program, target="cpu") if str(scene.target) == "sim" else scene.function
    source = function.get_source(kind)
    return assembly_html(source) if kind == "asm" else source_html(source, kind)
