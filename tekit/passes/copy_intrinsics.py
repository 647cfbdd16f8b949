"""Recognise loops that only copy a region, perhaps with padding, and hand them to a copy intrinsic.

before:  for i in range(6):  P[i] = A[x * 4 + i - 1] if 1 <= x * 4 + i else 0.0
after:   what callback(src, dst, pad_before=[max(1 - x * 4, 0)], pad_after=[0], pad_value=0.0) returns
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tekit.dsl.axes import Array
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.extern import signed
from tekit.dsl.ir_builder import to_body
from tekit.errors import ScheduleError
from tekit.ir import index, values
from tekit.ir.expr import Cast, Expr, Load, Op, Select, Var
from tekit.ir.index import ONE, TRUE, ZERO
from tekit.ir.rewrite import substituter
from tekit.ir.stmt import Body, Buffer, For, If, Intrinsic, Pragma, Program, Stmt, Store
from tekit.ir.visit import guarded, map_bodies
from tekit.lowering.operands import Indices, OperandWindow, bind_operands


@dataclass(frozen=True, slots=True, eq=False)
class Copy:
    """Where `condition` holds, `shape` elements of `target` get those of `source`, with `pad_value` around them."""

    source: OperandWindow | None  # None for a fill, which is all padding
    target: OperandWindow
    shape: Indices
    before: Indices
    after: Indices
    pad_value: Expr | None
    condition: Expr

    @property
    def source_shape(self) -> Indices:
        return tuple(
            index.sub(size, index.add(a, b)) for size, a, b in zip(self.shape, self.before, self.after, strict=True)
        )


def find_copy(body: Body) -> Copy | str:
    """The copy that `body` is, or why it is none."""
    loops: dict[Var, Expr] = {}
    guards: list[Expr] = []
    while len(body) == 1 and isinstance(stmt := body[0], For | If) and not getattr(stmt, "otherwise", ()):
        if isinstance(stmt, For):
            loops[stmt.var] = stmt.extent
        else:
            guards += values.conjuncts(stmt.condition)
        body = stmt.body
    if len(body) != 1 or not isinstance(store := body[0], Store):
        return "it holds more than one plain store"
    value, inside, pad_value = store.value, TRUE, None
    if isinstance(value, Select):
        inside, value, pad_value = value.args
        if pad_value.reads and not value.reads:
            inside, value, pad_value = values.apply("not", inside), pad_value, value
    value = value.args[0] if isinstance(value, Cast) else value
    if not store.value.reads and store.value.free.isdisjoint(loops):
        value, inside, pad_value = store.value, TRUE, store.value
    elif not isinstance(value, Load) or (pad_value is not None and (pad_value.reads or pad_value.free & loops.keys())):
        return f"`{store.value}` is more than a read with constant padding"
    written, read = _ranges(loops, guards), _ranges(loops, values.conjuncts(inside))
    if written is None or read is None or any(extent.free & loops.keys() for extent in loops.values()):
        return "its guards or its padding do not mark out a region; a split with a tail must stay outside the pragma"
    first, end, condition = written
    shape = [index.maximum(index.sub(stop, start), ZERO) for start, stop in zip(first, end, strict=True)]
    before, after, starts = [], [], []
    for side, (start, stop, low, high, size) in enumerate(zip(first, end, read[0], read[1], shape, strict=True)):
        ahead = index.minimum(index.maximum(index.sub(low, start), ZERO), size)
        before.append(values.select(read[2], ahead, size) if side == 0 else ahead)
        after.append(index.minimum(index.maximum(index.sub(stop, high), ZERO), index.sub(size, before[-1])))
        starts.append(index.maximum(start, low))
    source = _operand(value.source, value.args, loops, starts) if isinstance(value, Load) else None
    target = _operand(store.buffer, store.indices, loops, first)
    if target is None or (source is None and value.reads):
        return "its indices do not move by fixed steps"
    return Copy(source, target, tuple(shape), tuple(before), tuple(after), pad_value, condition)


def _ranges(loops: dict[Var, Expr], conditions: Sequence[Expr]) -> tuple[list[Expr], list[Expr], Expr] | None:
    """Where each loop starts and stops under `conditions`, and the part of them that is about no loop."""
    starts: dict[Var, Expr] = dict.fromkeys(loops, ZERO)
    stops, rest = dict(loops), []
    for condition in conditions:
        used, slack = [var for var in loops if var in condition.free], index.slack_of(condition)
        if not used:
            rest.append(condition)
            continue
        weight = 0 if slack is None else index.terms_of(slack)[0].get(used[0], 0)
        others = ZERO if slack is None else index.sub(slack, index.scale(used[0], weight))
        if weight == 0 or condition.reads or others.free & loops.keys():
            return None
        if weight > 0:
            starts[used[0]] = index.maximum(
                starts[used[0]], index.ceildiv(index.scale(others, -1), index.number(weight))
            )
        else:
            stops[used[0]] = index.minimum(
                stops[used[0]], index.shift(index.floordiv(others, index.number(-weight)), 1)
            )
    return list(starts.values()) or [ZERO], list(stops.values()) or [ONE], values.all_of(rest)


def _operand(buffer: Buffer, indices: Indices, loops: dict[Var, Expr], first: Sequence[Expr]) -> OperandWindow | None:
    """The window that the loops step through, from their step `first` on."""
    corner = substituter(dict.fromkeys(loops, ZERO))
    for attempt in indices, (buffer.offset(indices),):  # fused rows move by fixed steps only as flat offsets
        start = tuple(map(corner, attempt))
        steps = [substituter(dict.fromkeys(loops, ZERO) | {var: ONE}) for var in loops]
        moves = tuple(tuple(index.sub(step(at), was) for at, was in zip(attempt, start, strict=True)) for step in steps)
        along_the_last = tuple([ONE if side == len(attempt) - 1 else ZERO for side in range(len(attempt))])
        window = OperandWindow(buffer, start, moves or (along_the_last,))  # a single element is a row of one
        if all(a is b for a, b in zip(window.at(list(loops) or [ZERO]), attempt, strict=True)):
            return replace(window, start=tuple(map(_absorb, window.at(first))))
    return None


def _absorb(position: Expr) -> Expr:
    """`x + max(1 - x, 0)` as `max(x, 1)`, which is how a person would clamp a start."""
    for atom, weight in index.terms_of(position)[0].items():
        if isinstance(atom, Op) and (atom.name, weight) in (("max", 1), ("min", -1)):
            rest = index.sub(position, index.scale(atom, weight))
            return index.maximum(*[index.add(index.scale(arg, weight), rest) for arg in atom.args])
    return position


def copy_intrinsic(pragma: str, callback: Callable[..., Any]) -> Callable[[Program], Program]:
    """A pass, for `lower` or `build`, that replaces each copy annotated with `s[X].pragma(axis, pragma)`.

    `callback(src, dst, pad_before, pad_after, pad_value)` returns the statements to use instead. The buffers have
    one dimension for each loop, with strides and an `elem_offset`. Without padding, it gets [], [] and None.
    """

    def replace_copies(body: Body, axes: dict[Var, Expr]) -> Body:
        result: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Pragma) and stmt.name == pragma:
                result += _replaced(stmt, callback, axes)
                continue
            named = isinstance(stmt, For) and stmt.origin.axis is not None and stmt.origin.axis.var not in axes
            inner = axes | {stmt.origin.axis.var: stmt.var} if named and isinstance(stmt, For) else axes
            result.append(map_bodies(stmt, lambda nested, inner=inner: replace_copies(nested, inner)))  # type: ignore[misc]
        return tuple(result)

    def copy_intrinsics(program: Program) -> Program:
        return replace(program, body=replace_copies(program.body, {}))

    return copy_intrinsics


def _replaced(marked: Pragma, callback: Callable[..., Any], axes: dict[Var, Expr]) -> Body:
    copy = find_copy(marked.body)
    if isinstance(copy, str) or copy.source is None:
        raise ScheduleError(
            f"`{marked.origin.stage}` has the pragma {marked.name!r}, but is not a copy: "
            f"{copy if isinstance(copy, str) else 'it reads nothing'}.",
            "Annotate a stage that only reads one tensor, such as one from cache_read.",
            marked.origin.location,
        )
    # The callback sees the schedule's own axes in place of the loops' counters, so it can compare with them.
    shown = substituter({counter: axis for axis, counter in axes.items()})

    def declare(operand: OperandWindow, shape: Indices) -> DeclaredBuffer:
        buffer, strides = operand.buffer, Array(map(shown, operand.strides))
        return DeclaredBuffer(
            buffer.name, buffer.dtype, Array(map(shown, shape)), buffer.scope, strides, None, shown(operand.offset)
        )

    source, target = declare(copy.source, copy.source_shape), declare(copy.target, copy.shape)
    if copy.pad_value is None:
        result = callback(source, target, [], [], None)
    else:
        result = callback(source, target, [*map(shown, copy.before)], [*map(shown, copy.after)], shown(copy.pad_value))
    body = signed(bind_operands(to_body(result), {source: copy.source, target: copy.target}, axes), marked.origin.stage)
    return guarded(copy.condition, (Intrinsic(marked.name, body, origin=marked.origin),), marked.origin)
