"""Where each stage is computed: inside which loops, in which GPU kernel, and into which kind of memory."""

from __future__ import annotations

from collections.abc import Mapping

from tekit.dsl.scan import ScanOp, cell_of
from tekit.dsl.scopes import KERNEL_SCOPES
from tekit.dsl.stage import Stage, StageGraph
from tekit.dsl.tensor import ComputeOp
from tekit.errors import ScheduleError
from tekit.ir.depth import make_room
from tekit.ir.stmt import TEXTURE_SCOPES
from tekit.lowering import checks
from tekit.lowering.inline import inlined_body
from tekit.lowering.plan import Consumers, Grid, Loop, Placement, Plan


class Placer:
    """Places the stages of one schedule, each after the stages that read it."""

    def __init__(self, schedule: StageGraph) -> None:
        self.scan_of: dict[Stage, Stage] = {}  # for each init, and each stage that runs in every step of a scan
        for stage in schedule.stages:
            if isinstance(stage.op, ScanOp):
                checks.scan_parts_stay_put(stage, stage.op)
                parts = [*stage.op.init, *cell_of(stage.op, [each.op for each in schedule.stages])]
                self.scan_of |= {schedule[part]: stage for part in parts}
        self.kernel_starters = self._kernel_starters(schedule)

    def place(self, stage: Stage, consumers: Consumers, plans: Mapping[Stage, Plan]) -> Placement:
        outer = self._loops_around(stage, consumers, plans)
        make_room(len(outer))
        body = inlined_body(stage) if isinstance(stage.op, ComputeOp) else ()
        scan = plans.get(self.scan_of[stage]) if stage in self.scan_of else None
        if all(loop.kind == "time" for loop in outer):
            grid = Grid() if stage in self.kernel_starters else None
            scope = stage.scope or "global"
        else:
            grid = plans[outer[-1].stage].grid
            scope = stage.scope or ("global" if grid is None else self._scope_in_kernel(stage, outer))
        placement = Placement(stage, body, outer, scan.scope if scan and scan in consumers else scope, grid)
        _scope_suits_the_site(placement, has_kernels=bool(self.kernel_starters))
        _scope_suits_the_scan(placement, scan)
        _texture_has_texels(placement)
        return placement

    def _is_init(self, stage: Stage) -> bool:
        scan = self.scan_of[stage].op if stage in self.scan_of else None
        return isinstance(scan, ScanOp) and any(tensor in scan.init for tensor in stage.op.outputs)

    def _loops_around(self, stage: Stage, consumers: Consumers, plans: Mapping[Stage, Plan]) -> tuple[Loop, ...]:
        outer: tuple[Loop, ...] | None = ()
        if attachment := stage.attachment:
            parent, axis = plans.get(attachment.parent), attachment.parent.follow(attachment.axis)
            axes = [loop.axis for loop in parent.loops] if parent else []
            outer = parent.outer + parent.loops[: axes.index(axis) + 1] if parent and axis in axes else None
        elif (scan := self.scan_of.get(stage)) and scan in plans:
            outer = plans[scan].outer if self._is_init(stage) else plans[scan].path
        if outer != ():
            checks.consumers_are_inside(stage, outer, consumers)
        assert outer is not None
        return outer

    def _kernel_starters(self, schedule: StageGraph) -> set[Stage]:
        """The outermost stages that bind a thread, or that hold a stage which does. A scan is never one."""
        outermost: dict[Stage, Stage] = {}
        for stage in reversed(schedule.stages):
            parent = stage.attachment.parent if stage.attachment else self.scan_of.get(stage, stage)
            top = outermost.get(parent, stage)
            outermost[stage] = stage if isinstance(top.op, ScanOp) else top
        return {top for stage, top in outermost.items() if _binds_a_thread(stage) and not stage.inlined}

    def _scope_in_kernel(self, stage: Stage, outer: tuple[Loop, ...]) -> str:
        """A thread keeps to itself what it computes alone. What threads compute together, their block shares."""
        is_inside_a_thread = any(loop.kind == "vthread" or loop.tag.startswith("thread") for loop in outer)
        parts = [stage, *[part for part, scan in self.scan_of.items() if scan is stage]]
        return "local" if is_inside_a_thread and not any(map(_binds_a_thread, parts)) else "shared"


def _binds_a_thread(stage: Stage) -> bool:
    return any(annotation.kind == "thread" for annotation in stage.annotations.values())


def _scope_suits_the_site(placement: Placement, has_kernels: bool) -> None:
    name, scope = placement.name, placement.scope
    lasts_one_kernel = scope in KERNEL_SCOPES
    if placement.is_top:
        if has_kernels and lasts_one_kernel:
            raise ScheduleError(
                f"`{name}` is in {scope} memory but stands alone, so its kernel would end, "
                "and lose it, before any reader starts.",
                f"Put it inside its reader with s[{name}].compute_at(...).",
                placement.origin.location,
            )
    elif scope in TEXTURE_SCOPES or (placement.grid is not None and not lasts_one_kernel):
        raise ScheduleError(
            f"`{name}` is in {scope} memory, which cannot be made inside another stage's kernel.",
            'Give it the scope "shared" or "local", or its own kernel with compute_root.',
            placement.origin.location,
        )


def _scope_suits_the_scan(placement: Placement, scan: Plan | None) -> None:
    """`scan` is the one that the stage is a part of."""
    name, scope = placement.name, placement.scope
    if isinstance(placement.stage.op, ScanOp) and scope not in ("global", "shared", "local"):
        remedy = 'Use "global", "shared" or "local".'
        raise ScheduleError(f"the scan `{name}` cannot be in {scope} memory.", remedy, placement.origin.location)
    if scan is not None and scan.grid is not None and scan.is_private and not placement.is_private:
        raise ScheduleError(
            f"`{name}` is in {scope} memory, but follows from the state of `{scan.name}`, which each thread has alone.",
            f'Give `{name}` the scope "local", or `{scan.name}` the scope "shared".',
            placement.origin.location,
        )


def _texture_has_texels(placement: Placement) -> None:
    if placement.scope not in TEXTURE_SCOPES:
        return
    op = placement.stage.op
    are_floats = all(tensor.dtype in ("float16", "float32") for tensor in op.outputs)
    if len(op.shape) < 2 or op.shape[-1:] != [4] or not are_floats:
        raise ScheduleError(
            f"`{op.output(0)}` cannot be a texture, whose texels are 4 lanes of float32 or float16.",
            "Give it at least two dimensions, the last of extent 4.",
            placement.origin.location,
        )
