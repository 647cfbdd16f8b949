"""Find the hot loop in x86-64 or AArch64 assembly, and count what it does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

_COMMENT = re.compile(r"(?:^|\s)(?:##? |//|; ).*")
# Apple's assembler puts the lanes on the mnemonic: `fmla.4s v0, v1, v2` is `fmla v0.4s, v1.4s, v2.4s`.
_APPLE_LANES = re.compile(r"^(\w+)(\.\d*[bhsd])(\s.*?\bv\d+)")
_SETS_FRAME_POINTER = re.compile(r"(?:movq\s+%rsp|leaq\s+\d*\(%rsp\)), %rbp|(?:mov|add)\s+x29, sp\b")
# Asked to comment its assembly, LLVM marks every loop and every spill.
_LOOP_COMMENT, _SPILL_COMMENT = "Loop Header: Depth=", re.compile(r"\d-byte (?:Folded )?(?:Spill|Reload)")
_STORE = re.compile(r"st\w+\s|(?!cmp|test).*\)$")
_LABEL = re.compile(r"([.\w$]+):")
_JUMP = re.compile(r"(?:j\w+|b|b\.\w+|cbn?z|tbn?z)\s.*?([.\w$]+)$")
_ARITHMETIC = re.compile(
    r"v?(?:fn?m(?:add|sub)\w*|(?:add|sub|mul|div|min|max|sqrt)[ps][sd]|p(?:add|sub|mul|madd|min|max|dp)\w+)\s"
    r"|(?:f(?:add|sub|mul|div|ml[as]|min|max|sqrt)\w*\s|(?:add|sub|mul|ml[as]|[su](?:min|max|dot))\s+v\d)"
)
_WIDE = re.compile(r"%[yz]mm|\bv\d+\.\d+[bhsd]|\bq\d+\b")
_SCALAR_IN_XMM = re.compile(r"(?!v?(?:broadcast|p))\w*(?:s[sd][lq]?|s[sd]2si|mov[dq])\s")


@dataclass(frozen=True, slots=True)
class HotLoop:
    """The innermost loop with the most arithmetic. `lines` counts from 0 in the text that it was found in."""

    lines: range
    instructions: int
    vector: int  # instructions on more than one lane
    arithmetic: int  # on data, vector or not
    spills: int  # instructions that go to the stack for values that the registers could not hold


def hot_loop(assembly: str) -> HotLoop | None:
    """The hot loop of `f.get_source("asm")`, or None if the code has no loop."""
    commented = assembly.splitlines()
    lines = [_normalized(line) for line in commented]
    labels: dict[str, int] = {}
    loops: list[range] = []
    has_frame = False  # otherwise %rbp, or x29, is a register like any other
    frames: dict[range, bool] = {}
    for at, line in enumerate(lines):
        if label := _LABEL.fullmatch(line):
            labels[label[1]] = at
            has_frame = has_frame and label[1].startswith((".L", "L"))
        has_frame = has_frame or bool(_SETS_FRAME_POINTER.match(line))
        # A jump back that spans the last one found is an outer loop's.
        if (jump := _JUMP.match(line)) and jump[1] in labels and not (loops and labels[jump[1]] <= loops[-1].start):
            loops.append(range(labels[jump[1]], at + 1))
            frames[loops[-1]] = has_frame
    counted = []
    for span in loops:
        code = [line for line in lines[span.start : span.stop] if line and line[0] != "." and not line.endswith(":")]
        if not any(line.startswith("ret") for line in code):
            marked = [lines[at] for at in span if _SPILL_COMMENT.search(commented[at])]
            others = [line for line in _at_stack_slots(code, frames[span]) if line not in marked]
            # An array that the loop only reads is data. One that it updates is a tile that found no registers.
            is_data = _LOOP_COMMENT in assembly and not any(map(_STORE.match, others))
            counted.append(_count(code, span, len(marked) + (0 if is_data else len(others))))
    return max(counted, key=lambda loop: (loop.arithmetic, loop.vector, loop.instructions), default=None)


def _normalized(line: str) -> str:
    """The line with no comment, and with Apple's lanes moved to the first vector register."""
    return _APPLE_LANES.sub(r"\1\3\2", _COMMENT.sub("", line).strip())


def _at_stack_slots(code: Sequence[str], has_frame: bool) -> list[str]:
    """The accesses to the stack at a fixed offset. One with an index register walks an array."""
    x86, arm = ("rsp|rbp", "sp|x29") if has_frame else ("rsp", "sp")
    slot = re.compile(rf"\(%(?:{x86})\)|\[(?:{arm})(?:, #-?\w+)?\]")
    return [line for line in code if slot.search(line) and not line.startswith("lea")]


def _count(code: Sequence[str], span: range, spills: int) -> HotLoop:
    return HotLoop(
        span,
        len(code),
        sum(bool(_WIDE.search(line) or ("%xmm" in line and not _SCALAR_IN_XMM.match(line))) for line in code),
        sum(bool(_ARITHMETIC.match(line)) for line in code),
        spills,
    )
