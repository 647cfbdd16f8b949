"""The documented knobs of the library's operators, which templates offer and tuning logs hold.

Untuned, these operators go to the automatic scheduler like any definition. Its knobs are named after axes, and come and
go with its decisions. So an operator that is tuned gets lasting names instead, which are translated here.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tekit import te
from tekit.auto.gpu.sketch import for_this_gpu
from tekit.auto.graph import Graph, Group
from tekit.auto.scheduler import schedule_group
from tekit.auto.sizing import even_part, size
from tekit.dsl.tensor import upstream
from tekit.ops.scheduling import is_tuned, rule
from tekit.ops.sizing import knob
from tekit.te import Operation, Schedule, Tensor
from tekit.tune import Config

PER_THREAD, THREADS = (1, 2, 4, 8), (1, 2, 4, 8, 16, 32)
_NAMES = {"N": "images", "C": "channels", "H": "rows", "W": "columns"}
_LARGE_WINDOW = 64  # pixels


def operator(s: Schedule, cfg: Config, result: Tensor, last: Tensor, start: Mapping[str, Any] | None = None) -> None:
    """`start` has values for some knobs to begin at, in place of the automatic scheduler's."""
    about = result.op.attrs
    epilogue = [op for op in upstream([last.op]) if s[op].inlined]
    for group in groups_of(s, [*[part.op for part in about["parts"].values()], result.op, *epilogue, last.op]):
        if not group.epilogues:
            schedule_group(s, group, for_this_gpu(), None)
        elif result.op.tag == "conv2d_im2col":
            product(s, cfg, group)
        elif result.op.tag == "matmul":
            is_vector = min(size([extent]) for extent in result.shape[-2:]) == 1
            (_rows if is_vector else product)(s, cfg, group)
        elif result.op.tag == "pool2d" and size(about["window"].kernel) >= _LARGE_WINDOW:
            _rows(s, cfg, group)
        else:
            layout = about["layout"]
            letters = layout.name[1:4]
            sides = {layout.name.index(letter): _NAMES[letter] for letter in letters}
            _tiles(s, cfg, group, sides, result.op.tag == "conv2d", layout.block, start or {})


rule("gpu", "matmul", "conv2d_im2col", "conv2d", "depthwise_conv2d", "pool2d", when=is_tuned)(operator)


def groups_of(s: Schedule, ops: Collection[Operation]) -> list[Group]:
    return Graph(s, {stage.origin_op for stage in s.stages} - set(ops)).groups()


def product(s: Schedule, cfg: Config, group: Group) -> None:
    """The last two dimensions are the rows and columns."""
    _tiles(s, cfg, group, {-2: "rows", -1: "columns"}, True, 0, {})


def _automatic(group: Group, wanted: Mapping[str, Any]) -> Config:
    """The automatic scheduler's knobs. Those that are not `wanted` have the values that it would choose."""
    own = Config(wanted, strict=False)
    schedule_group(te.create_schedule(group.sink), group, for_this_gpu(), own)
    return own


def _rows(s: Schedule, cfg: Config, group: Group) -> None:
    default = _automatic(group, {"form": "rows"}).values.get("reducing_threads", 1)
    threads = knob(cfg, "reducing_threads", (32, 64, 128, 256), default)
    wanted = {} if threads == default else {"form": "rows", "reducing_threads": threads}
    schedule_group(s, group, for_this_gpu(), Config(wanted, strict=False))


def _tiles(
    s: Schedule,
    cfg: Config,
    group: Group,
    sides: Mapping[int, str],
    has_step: bool,
    block: int,
    start: Mapping[str, Any],
) -> None:
    """`sides` names some of the result's dimensions. A layout's `block` of channels, if it has one, is the last."""
    own, axes = _automatic(group, {"form": "tiles"}), group.head.axis
    # Once a knob has moved, the tile is just what the knobs say.
    wanted: dict[str, Any] = {name: 1 for name in own.values if name.endswith(("_threads", "_per_thread"))}
    wanted |= {"form": "tiles", "parts": 1 if start else own.values["parts"]}
    if block:
        wanted[f"{axes[-1].name}_per_thread"] = even_part(block, PER_THREAD[-1])
    moved = bool(start)

    def translate(name: str, own_name: str, choices: Collection[Any]) -> None:
        nonlocal moved
        default = start.get(name, own.values.get(own_name, 1))
        # A log may hold a count that an earlier release chose untuned, such as 14 threads for 56 columns.
        logged = [value for value in range(1, THREADS[-1]) if value == cfg.wanted.get(name)]
        wanted[own_name] = knob(cfg, name, [*choices, *logged] if name != "memory" else choices, default)
        moved |= wanted[own_name] != default

    for dimension, name in sides.items():
        translate(f"{name}_per_thread", f"{axes[dimension].name}_per_thread", PER_THREAD)
        translate(f"{name}_threads", f"{axes[dimension].name}_threads", THREADS)
    translate("memory", "memory", own.knobs["memory"].choices)
    if has_step and wanted["memory"] == "shared":
        own = _automatic(group, wanted) if moved else own  # the step that fits depends on the tile
        translate("step", "step", THREADS)
    schedule_group(s, group, for_this_gpu(), Config(wanted, strict=False) if moved else None)
