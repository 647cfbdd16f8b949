"""What the tiles of a match touch, in numbers: lane by lane for one tile, and a verdict for each of many."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.ir import index
from tekit.ir.evaluate import grid
from tekit.ir.expr import Expr, Var
from tekit.lowering.tensorize.record import EXAMPLE_SIZE, Match, OperandMatch, example, example_extent

WHOLE, TAIL, WRONG = range(3)
_MOST_TILES = 1024
_MOST_POINTS = 1 << 16

Point = Mapping[Var, Any]


def value(expr: Expr, point: Point) -> Any:
    """`expr` at `point`, with the example's size for each symbolic one."""
    return example(expr, {var: EXAMPLE_SIZE if var.role == "size" else 0 for var in expr.free} | dict(point))


def count(match: Match) -> int:
    return math.prod(match.tiles.values())


def tile_at(match: Match, number: Any) -> dict[Var, Any]:
    """The outer loops' counters in the tile that runs `number`th, or in each of an array of them."""
    tile = {}
    for var, extent in reversed(match.tiles.items()):
        number, tile[var] = number // extent, number % extent
    return tile


def offsets(match: Match, operand: OperandMatch) -> list[tuple[Expr, Expr]]:
    """For each access, how far into the buffer the loops go, and the intrinsic."""
    window = operand.window
    if f"window of {operand.declared.name}" not in [failure.name for failure in match.failures]:
        window = window.restrided(match.expected_strides(operand))
    locate = window.buffer.offset
    return [(locate(access.stored), locate(window.at(access.declared))) for access in operand.accesses]


def _lanes(match: Match, *exprs: Expr) -> dict[Var, int]:
    return {pair.lane: example_extent(pair.lane) for pair in match.pairs if any(pair.lane in e.free for e in exprs)}


@dataclass(frozen=True, slots=True, eq=False)
class TileVerdicts:
    """WHOLE, TAIL or WRONG for the tiles in `numbers`: all of them, or some that are evenly spread."""

    numbers: list[int]
    verdicts: NDArray[np.integer]
    is_complete: bool


def check_tiles(match: Match, numbers: list[int] | None = None) -> TileVerdicts:
    """Check some tiles against the intrinsic's windows; by default, as many as a strip can show."""
    total = count(match)
    if numbers is None:
        numbers = [at * total // min(total, _MOST_TILES) for at in range(min(total, _MOST_TILES))]
    tile = {var: at.astype("int64") for var, at in tile_at(match, np.array(numbers, object)).items()}
    wrong, complete = np.zeros(len(numbers), bool), len(numbers) == total
    for operand in () if match.ok else match.operands:
        wrong |= value(operand.offset, tile) % max(operand.declared.offset_factor, 1) != 0
        for loops, intrinsic in offsets(match, operand):
            gap = index.sub(loops, intrinsic)
            lanes, every = grid(_lanes(match, gap), _MOST_POINTS // max(len(numbers), 1))
            gaps = value(gap, tile | {var: at[..., None] for var, at in lanes.items()})  # tiles go along the last side
            wrong |= np.any(gaps, tuple(range(len(lanes))))
            complete &= every
    return TileVerdicts(numbers, np.where(value(match.full, tile), np.where(wrong, WRONG, WHOLE), TAIL), complete)


def first_failing(match: Match, checked: TileVerdicts) -> int:
    """The number of the counterexample's tile, or of another that goes wrong, or 0."""
    if found := match.counterexample:
        number = 0
        for var, extent in match.tiles.items():
            number = number * extent + found.tile[var]
        return number
    return checked.numbers[int(np.argmax(checked.verdicts == WRONG))] if checked.numbers else 0


@dataclass(frozen=True, slots=True, eq=False)
class Mismatch:
    """The first lane of a tile at which the loops and the intrinsic part ways, and the offsets that each takes."""

    lane: dict[Var, int]
    loops: Expr
    intrinsic: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Touched:
    """The offsets that one tile touches in one operand, lane by lane. In a tail, the intrinsic touches none."""

    loops: NDArray[np.integer]
    intrinsic: NDArray[np.integer]
    mismatch: Mismatch | None
    is_complete: bool


def footprint(match: Match, operand: OperandMatch, tile: Point) -> Touched:
    sides, whole = offsets(match, operand), bool(value(match.full, tile))
    used = [offset for side in sides for offset in side]
    if not whole:
        used.append(match.active)
    lanes, complete = grid(_lanes(match, *used), _MOST_POINTS // len(sides))
    if not complete and (found := match.counterexample):  # a sample must not miss the lane that matters
        lanes = dict(zip(lanes, np.ix_(*[np.union1d(at, found.lane[var]) for var, at in lanes.items()]), strict=True))
    shape = np.broadcast_shapes(*[at.shape for at in lanes.values()])
    point = {**tile, **lanes}
    running = np.broadcast_to(value(match.active, point), shape)
    loops, intrinsic, mismatch = [], [], None
    for side in sides:
        mine, theirs = (np.broadcast_to(value(offset, point), shape) for offset in side)
        loops.append(mine[running])
        intrinsic.append(theirs[running & whole])
        if whole and mismatch is None and (astray := running & (mine != theirs)).any():
            where = np.unravel_index(astray.argmax(), shape)
            mismatch = Mismatch({var: int(np.broadcast_to(at, shape)[where]) for var, at in lanes.items()}, *side)
    return Touched(np.concatenate(loops), np.concatenate(intrinsic), mismatch, complete)
