"""Refusals that need the whole schedule. Each function is named for what it guarantees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tekit.dsl.legality import listed
from tekit.dsl.relations import Split
from tekit.dsl.scan import ScanOp
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import PlaceholderOp, Tensor
from tekit.errors import ArgumentError, DefinitionError, ScheduleError
from tekit.ir import index
from tekit.ir.expr import Const, Fault, Load, Var
from tekit.ir.prove import holds
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Barrier, Body, Kernel, Pragma, Program, Requirement
from tekit.ir.visit import children, walk
from tekit.lowering.plan import Consumers, Loop, Placement, Plan, Region


def listed_arguments(schedule: object, given: object) -> list[Tensor | Var]:
    """`given` as a list. Each input is in it once, and each computed tensor is one that the schedule stores whole."""
    if not isinstance(schedule, Schedule):
        raise ArgumentError(
            f"a schedule was expected, not {schedule!r:.60}.", "Make one with te.create_schedule(C.op)."
        )
    if not isinstance(given, Iterable) or isinstance(given, Tensor):
        raise ArgumentError(f"a list of arguments was expected, not {given!r:.60}.", "Write it as [A, B, C].")
    args = list(given)
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    internal = {tensor: scan for scan in scans for tensor in scan.stored + scan.state_placeholder}
    seen: set[Tensor | Var] = set()
    for arg in args:
        if not isinstance(arg, Tensor) and not (isinstance(arg, Var) and arg.role == "size"):
            raise ArgumentError(f"{arg!r:.60} cannot be an argument.", "List tensors, and scalars made by te.var.")
        if arg in seen:
            raise ArgumentError(f"`{arg.name}` is listed twice among the arguments.")
        seen.add(arg)
        if isinstance(arg, Tensor) and arg in internal:
            raise ArgumentError(f"`{arg.name}` is a part of `{internal[arg].name}`.", "Pass the scan's result instead.")
        if isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp):
            stage = schedule[arg]
            if stage.scope not in ("", "global"):
                raise ArgumentError(
                    f"`{arg.name}` is an argument, so it lives in the caller's array, not in {stage.scope} memory.",
                    f"Use s.cache_write({arg.name}, {stage.scope!r}) to work in that memory first.",
                    stage.steps[-1].location,
                )
    inputs = [stage.op.output(0) for stage in schedule.stages if isinstance(stage.op, PlaceholderOp)]
    if missing := [tensor for tensor in inputs if tensor not in seen and tensor not in internal]:
        raise ArgumentError(
            f"the schedule reads {listed(missing)}, which the arguments lack.",
            "List every placeholder among the arguments. If a cell that defines one ran again, so must those after it.",
        )
    return args


def counts_are_positive(stage: Stage) -> Iterator[Requirement]:
    """A split by a symbolic count does all of its loop's work only if that is at least 1."""
    for split in stage.relations:
        if isinstance(split, Split) and (count := split.count).lo < 1:
            cause = f"`{split.parent.name}` of `{stage.name}` is split by `{count}`, which must be at least 1."
            fault = Fault(cause, "", stage.axis_steps[split.inner][-1].location)
            yield Requirement(index.less(index.ZERO, count), fault)


def _loops_around_reads(reader: Plan, reads: Sequence[Load]) -> tuple[Loop, ...]:
    """The loops that are around all of these reads, and not part of an intrinsic."""
    count = reader.first_tensorized
    reduce = reader.reduction
    if reduce is not None and not set(reads).isdisjoint(loads(reduce.starts + reduce.extents + reduce.init)):
        count = min(count, reader.first_reduction)
    return reader.outer + reader.loops[:count]


def consumers_are_inside(stage: Stage, outer: tuple[Loop, ...] | None, readers: Consumers) -> None:
    """An attached stage is read only inside the loop where it is computed. `outer` is None if that loop is gone."""
    paths = {reader: _loops_around_reads(reader, reads) for reader, reads in readers.items()}
    outside = [reader for reader, path in paths.items() if outer is None or outer[-1] not in path]
    if outer is not None and not outside:
        return
    if not stage.attachment:
        raise ScheduleError(
            f"`{stage.name}` is inside a scan, but {listed(outside)} reads it from outside.",
            "Read the scan's result instead.",
            stage.op.location,
        )
    parent, axis = stage.attachment.parent, stage.attachment.axis
    if parent.inlined:
        cause = f"`{parent.name}` is inlined, so it has no loops"
    elif outer is None and parent.follow(axis) not in parent.leaf_iter_vars:
        cause = f"`{parent.name}` has been given fresh loops since"
    elif outer is None:
        cause = f"`{parent.name}` does not come after it"
    elif any(loop.kind == "tensorized" for loop in outer):
        cause = "that loop is part of an intrinsic"
    else:
        cause = f"{listed(outside)} {'reads' if len(outside) == 1 else 'read'} it outside that loop"
    legal = [loops[0] for loops in zip(*paths.values(), strict=False) if len(set(loops)) == 1]
    sites = ", ".join(f"(s[{loop.stage.name}], {loop.axis.name})" for loop in legal)
    raise ScheduleError(
        f"cannot compute `{stage.name}` at `{axis.name}` of `{parent.name}`: {cause}.",
        f"It can be computed at {sites}, or with compute_root."
        if legal
        else "Its readers share no loop, so use compute_root, or attach them to one stage first.",
        stage.attachment.step.location,
    )


def regions_tile_the_tensor(plan: Placement, region: Region) -> None:
    """An attached argument or output gets each of its elements written, and just once."""
    unused = {loop.var for loop in plan.outer if loop.var is not None}
    covered = plan.grid is None
    for base, size, extent in zip(region.start, region.shape, plan.stage.op.shape, strict=True):
        terms, constant = index.terms_of(base)
        for atom, step in sorted(terms.items(), key=lambda term: term[1]):
            follows = isinstance(atom, Var) and atom in unused and type(size) is Const and size.value == step
            if not (follows and isinstance(atom, Var) and atom.extent is not None):
                covered = False
                break
            unused.remove(atom)
            size = index.scale(atom.extent, step)
        covered = covered and constant == 0 and holds(index.less_equal(extent, size))
    if not covered or unused:
        raise ScheduleError(
            f"`{plan.name}` is wanted whole, as an argument or an output, "
            "but the regions computed where it is attached do not tile it.",
            f"Leave `{plan.name}` out of the arguments, or use compute_root.",
            plan.origin.location,
        )


def inlined_stages_store_nothing(stage: Stage) -> None:
    if stage.inlined and stage.storage:
        raise ScheduleError(
            f"`{stage.name}` is inlined, so it has no memory for `{stage.storage.step}` to place.",
            f"Call s[{stage.name}].compute_at(...) with a loop inside the one where it is stored.",
            stage.storage.step.location,
        )


def scan_parts_stay_put(scan: Stage, op: ScanOp) -> None:
    """A scan's init and update write straight into the scan's memory."""
    for tensor in op.stored:
        part = scan.schedule[tensor]
        elsewhere = part.attachment and (part.attachment.parent is not scan or tensor in op.init)
        has_own_memory = part.scope not in ("", "global") or part.alignments or part.double_buffered or part.storage
        if elsewhere or part.inlined or has_own_memory:
            raise ScheduleError(
                f"`{part.name}` is stored in the rows of `{scan.name}`, so it cannot be moved or given other memory.",
                f"Work on a copy, from s.cache_write({part.name}, scope).",
                part.steps[-1].location,
            )


def barriers_are_in_kernels(body: Body, inside: bool = False) -> None:
    """Hand-written barriers have threads to wait for, and kernels do not nest."""
    for stmt in body:
        if isinstance(stmt, Kernel if inside else Barrier):
            problem = "starts a kernel inside a kernel" if inside else "has a barrier outside any kernel"
            raise DefinitionError(
                f"`{stmt.origin.stage}` {problem}.",
                'A kernel begins at ib.scope_attr(thread, "thread_extent", n) and lasts to the end of its block.',
                stmt.origin.location,
            )
        barriers_are_in_kernels(children(stmt), inside or isinstance(stmt, Kernel))


def pragmas_are_handled(program: Program) -> None:
    """No pragma is left for a back end to ignore."""
    for stmt in walk(program):
        if isinstance(stmt, Pragma):
            raise ScheduleError(
                f"nothing handles the pragma {stmt.name!r} on `{stmt.origin.stage}`.",
                'tekit knows "auto_unroll_max_step" and "unroll_explicit". For another, give `build` a pass '
                "that removes it, such as tir.copy_intrinsic(name, callback).",
                stmt.origin.location,
            )
