"""Is what a tile touches of an operand a window: one start, and one fixed step along each side?

the intrinsic reads x[lane], the stage A[row, col.outer * 16 + lane]
A's index less the intrinsic's is (row, col.outer * 16): free of lanes, so that is the window's start
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from tekit.dsl.axes import Range
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.tensor import Tensor
from tekit.ir import index, values
from tekit.ir.evaluate import find_point, grid
from tekit.ir.expr import Const, Expr, Var, is_static
from tekit.ir.index import ONE, ZERO
from tekit.ir.prove import holds
from tekit.ir.rewrite import substitute, substituter
from tekit.ir.spans import hull, relax
from tekit.ir.stmt import TEXTURE_SCOPES, Buffer
from tekit.lowering.operands import Indices, OperandWindow
from tekit.lowering.tensorize.record import (
    EXAMPLE_SIZE,
    Access,
    Condition,
    Counterexample,
    Match,
    OperandMatch,
    example,
    example_extent,
)

_LONGEST_PROBE = 64


def _steps_taken(accesses: Sequence[Access], lanes: Set[Var]) -> Iterator[tuple[list[Expr], list[Expr]]]:
    """Pairs of differences, in the intrinsic's indices and in the buffer's, between points of the first tile."""
    first = accesses[0]
    counters = {var for at in first.declared + first.stored for var in at.free if var.role != "size"}
    counters |= {var for access in accesses for at in access.stored + access.declared for var in at.free & lanes}
    corner: dict[Var, Expr] = dict.fromkeys(counters, ZERO)
    origin = [substitute(at, corner) for at in first.declared + first.stored]
    moved = [(access, corner) for access in accesses[1:]]
    ordered = sorted(counters & set(lanes), key=lambda lane: lane.order)
    probes = (
        (first, corner | {lane: index.number(step)})
        for step in range(1, _LONGEST_PROBE)
        for lane in ordered
        if step <= lane.hi
    )
    for access, point in (pair for pairs in (moved, probes) for pair in pairs):
        at_point = substituter(point)
        change = [index.sub(at_point(at), was) for at, was in zip(access.declared + access.stored, origin, strict=True)]
        yield change[: len(first.declared)], change[len(first.declared) :]


def _moves(accesses: Sequence[Access], lanes: Set[Var], usual: Sequence[Indices]) -> tuple[Indices, ...]:
    """How the buffer's indices move for one step along each of the intrinsic's dimensions."""
    rank = len(accesses[0].declared)
    varying = {
        side
        for side in range(rank)
        for each in accesses
        if each.declared[side] is not accesses[0].declared[side] or not each.declared[side].free.isdisjoint(lanes)
    }
    found: dict[int, Indices] = {}
    for inside, outside in _steps_taken(accesses, lanes) if varying else ():
        open_sides = [side for side in varying if side not in found and inside[side] is not ZERO]
        if len(open_sides) == 1 and isinstance(step := inside[open_sides[0]], Const):
            for side, move in found.items():
                outside = [index.sub(at, index.mul(inside[side], part)) for at, part in zip(outside, move, strict=True)]
            if all(is_static(at) and index.floormod(at, step) is ZERO for at in outside):
                found[open_sides[0]] = tuple(index.floordiv(at, step) for at in outside)
        if len(found) == len(varying):
            break
    return tuple(found.get(side, move) for side, move in enumerate(usual))


def _starts(accesses: Sequence[Access], window: OperandWindow) -> list[Indices]:
    """Where each access says that the window starts."""
    return [tuple(map(index.sub, access.stored, window.at(access.declared))) for access in accesses]


def infer_window(
    declared: DeclaredBuffer,
    tensor: Tensor,
    buffer: Buffer,
    accesses: Sequence[Access],
    lanes: Set[Var],
    is_output: bool,
) -> OperandMatch:
    """The window in the buffer's own dimensions if there is one, else in flat offsets: rows may follow on."""
    flat = [replace(access, stored=(buffer.offset(access.stored),)) for access in accesses]
    # A side that is never stepped along goes with the buffer's dimension in the same place from the end.
    depth = len(buffer.shape)
    usual = [tuple(ONE if at == side else ZERO for at in range(-depth, 0)) for side in range(-len(declared.shape), 0)]
    for attempt, moves in (accesses, usual), (flat, [(buffer.offset(move),) for move in usual]):
        window = OperandWindow(buffer, (ZERO,) * len(attempt[0].stored), _moves(attempt, lanes, moves))
        first, *others = _starts(attempt, window)
        same = all(a is b for other in others for a, b in zip(first, other, strict=True))
        if exact := same and all(at.free.isdisjoint(lanes) for at in first):
            break
    window = replace(window, start=tuple(substitute(at, dict.fromkeys(lanes, ZERO)) for at in first))
    region = []
    for side, extent in enumerate(tensor.shape):
        spans = [relax(access.element[side], lanes) for access in accesses]
        span = hull([each for each in spans if each]) if all(spans) else None
        fits = span and span.width.lo < extent.hi
        region.append(Range(span.base, index.shift(span.width, 1)) if span and fits else Range(ZERO, extent))
    return OperandMatch(declared, tensor, is_output, tuple(accesses), tuple(region), window, exact)


def _first_point(match: Match, wrong: Expr) -> tuple[dict[Var, int] | None, bool]:
    """The first lane of a whole tile at which `wrong` holds, and whether every one was tried."""
    condition = values.all_of([match.full, wrong])
    if condition.reads:
        return None, False
    counters = dict.fromkeys([*match.tiles, *[pair.lane for pair in match.pairs]])
    sizes = {var: EXAMPLE_SIZE for var in condition.free if var not in counters}
    fixed = substitute(condition, {var: index.number(size) for var, size in sizes.items()})
    points, complete = grid({var: example_extent(var) for var in counters if var in fixed.free})
    point = find_point(fixed, points)
    constant = not sizes and all(type(var.extent) is Const for var in points)
    return None if point is None else point | sizes, complete and constant


def _counterexample(match: Match, operand: OperandMatch, window: OperandWindow) -> tuple[Counterexample | None, bool]:
    """Where the loops and an intrinsic that assumes `window` part ways, and whether the search was complete."""
    buffer, lanes = window.buffer, {pair.lane for pair in match.pairs}
    complete = True
    for access in operand.accesses:
        actual, assumed = buffer.offset(access.stored), buffer.offset(window.at(access.declared))
        point, searched = _first_point(match, values.apply("ne", actual, assumed))
        complete = complete and searched
        if point is not None:
            used = actual.free.union(assumed.free, *[at.free for at in access.element])
            sizes = {var: point.get(var, EXAMPLE_SIZE) for var in used if var.role == "size"}
            everywhere = dict.fromkeys(used, 0) | point | sizes
            element = tuple(int(example(at, everywhere)) for at in access.element)
            tile = {var: point.get(var, 0) for var in match.tiles}
            lane = {var: point.get(var, 0) for var in sorted(lanes, key=lambda var: var.order)}
            offsets = (int(example(offset, everywhere)) for offset in (actual, assumed))
            return Counterexample(operand, tile, lane, sizes, element, *offsets), True
    return None, complete


def _place(match: Match, found: Counterexample, word: str = "tile") -> str:
    """For example "stripe 2, lane 4 (`x.outer` = 2, `x.inner` = 4)"."""
    loops = {pair.lane: pair.loop for pair in match.pairs}
    tile, lane = ({var: at for var, at in point.items() if at} for point in (found.tile, found.lane))
    short = [f"{name} {', '.join(map(str, point.values())) or 0}" for name, point in ((word, tile), ("lane", lane))]
    named = [f"`{loops.get(var, var.name)}` = {at}" for var, at in (tile | lane | found.sizes).items()]
    return ", ".join(short) + (f" ({', '.join(named)})" if named else "")


def _row_left(operand: OperandMatch, found: Counterexample) -> Expr | None:
    """If the counterexample is where a fused loop wraps around, how long the row is."""
    point = found.tile | found.lane | found.sizes
    for access in operand.accesses:
        for atom in [atom for at in access.element for atom in index.terms_of(at)[0]]:
            wraps = getattr(atom, "name", "") == "floormod" and not atom.free.isdisjoint(found.lane) and atom.args
            if wraps and example(atom, dict.fromkeys(atom.free, 0) | point) == 0:
                return atom.args[1]
    return None


def window_condition(match: Match, operand: OperandMatch) -> Condition:
    name, tensor = f"window of {operand.declared.name}", operand.tensor.name
    found, complete = (None, True) if operand.is_window else _counterexample(match, operand, operand.window)
    if found is None and complete:
        strides = ", ".join(map(str, operand.strides))
        return Condition(name, True, f"`{tensor}` from offset {operand.offset}, with strides [{strides}]")
    if found is None:
        indices = ", ".join(map(str, operand.accesses[0].element))
        return Condition(name, False, f"`{tensor}[{indices}]` cannot be shown to move by fixed steps.")
    row = _row_left(operand, found)
    event = f"{_place(match, found)} leaves the window"
    if row is not None:
        event = f"{_place(match, found, 'stripe')} steps into the next row of {row}"
    detail = (
        f"{event}. The loops {operand.verb} `{tensor}{list(found.element)}`, "
        f"at offset {found.offset}, but the window `{operand.declared.name}` "
        f"would {operand.verb} offset {found.intrinsic_offset}."
    )
    return Condition(name, False, detail, found)


def bind_strides(operand: OperandMatch, known: Mapping[Var, Expr], stepped: bool) -> dict[Var, Expr]:
    """Values for the declared strides that are variables: of the sides longer than 1 if `stepped`, else the rest."""
    declared = operand.declared
    sides = zip(declared.strides, operand.strides, declared.shape, strict=False)
    found = {want: have for want, have, size in sides if isinstance(want, Var) and (size is not ONE) == stepped}
    return found | dict(known)


def stride_condition(match: Match, operand: OperandMatch) -> Condition:
    declared, wanted = operand.declared, match.expected_strides(operand)
    name = f"strides of {declared.name}"
    for side, (want, have, size) in enumerate(zip(wanted, operand.strides, declared.shape, strict=True)):
        if want is not have and substitute(size, match.scalars) is not ONE:
            found, _ = _counterexample(match, operand, operand.window.restrided(wanted))
            why = "declares" if declared.strides else "is declared compact, with"
            detail = (
                f"`{declared.name}` {why} a stride of {want} along dimension {side}, "
                f"but one step there moves through `{operand.tensor.name}` with a stride of {have}."
            )
            if found:
                detail += f" At {_place(match, found)}, the loops touch offset {found.offset}, "
                detail += f"and the intrinsic offset {found.intrinsic_offset}."
            return Condition(name, False, detail, found)
    return Condition(name, True, f"[{', '.join(map(str, wanted))}], as the operand has")


def alignment_condition(match: Match, operand: OperandMatch) -> Condition:
    factor, name = operand.declared.offset_factor, f"offset of {operand.declared.name}"
    rest = index.floormod(operand.offset, index.number(factor))
    point, complete = _first_point(match, values.apply("ne", rest, ZERO))
    if rest is ZERO or (point is None and complete) or holds(index.less_equal(rest, ZERO)):
        return Condition(name, True, f"always a multiple of {factor}")
    detail = f"`{operand.declared.name}` must start at a multiple of {factor} (its offset_factor), "
    detail += f"but starts at `{operand.offset}`"
    if point is not None:
        everywhere = dict.fromkeys(operand.offset.free, 0) | point
        where = ", ".join(f"`{var.name}` = {at}" for var, at in point.items())
        detail += f", which is {example(operand.offset, everywhere)}" + (f" when {where}" if where else "")
    return Condition(name, False, f"{detail}.")


def scope_condition(operand: OperandMatch) -> Condition:
    wanted, actual = operand.declared.scope, operand.window.buffer.scope
    fits = actual not in TEXTURE_SCOPES and (wanted in ("", actual) or actual.startswith(f"{wanted}."))
    detail = f"`{operand.tensor.name}` is in {actual} memory"
    if not fits:
        detail += f", but `{operand.declared.name}` must be in {wanted or 'plain'} memory."
        detail += " cache_read, cache_write and set_scope choose a stage's memory."
    return Condition(f"scope of {operand.declared.name}", fits, detail)
