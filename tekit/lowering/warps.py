"""Refusals for atomics, shuffles and tensor cores: what a real GPU would answer with a hang or with rubbish."""

from __future__ import annotations

from typing import NoReturn

from tekit.analysis.uniformity import Uniformity
from tekit.errors import ScheduleError
from tekit.ir import builtins, index
from tekit.ir.builtins import ACCUMULATOR, FRAGMENT_SCOPES, MATRIX_A, MATRIX_B, WARP
from tekit.ir.dtypes import INDEX, size_of
from tekit.ir.expr import Call, Const, Expr, Load, Window
from tekit.ir.index import ONE, ZERO
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Kernel, Program, Stmt, Store, While
from tekit.ir.visit import children, expressions, walk

_MEMORY = ("global", "shared")
_OPERANDS: dict[str, list[tuple[str, ...]]] = {  # the scopes that each window may have
    builtins.FILL: [FRAGMENT_SCOPES],
    builtins.LOAD: [FRAGMENT_SCOPES, _MEMORY],
    builtins.MMA: [(ACCUMULATOR,), (MATRIX_A,), (MATRIX_B,), (ACCUMULATOR,)],
    builtins.STORE: [_MEMORY, (ACCUMULATOR,)],
    **{name: [_MEMORY] for name in builtins.ATOMICS},
    **{name: [] for name in builtins.SHUFFLES},
}
_START_BYTES, _ROW_BYTES = 32, 16  # a matrix in memory starts at a multiple of one, and each row of the other


def builtins_are_used_rightly(program: Program) -> None:
    statements = list(walk(program))
    has_fragments = any(type(stmt) is Allocate and stmt.buffer.scope in FRAGMENT_SCOPES for stmt in statements)
    calls = {stmt: call for stmt in statements if (call := builtins.call_in(stmt)) is not None}
    if not calls and not has_fragments:
        return
    kernels = [stmt for stmt in statements if isinstance(stmt, Kernel)]
    in_kernels = set(walk(kernels))
    for stmt in statements:
        _fragments_are_opaque(stmt)
    for stmt, call in calls.items():
        if stmt not in in_kernels:
            _refuse(stmt, f"calls `{call.name}` outside a GPU kernel.", "Bind its loops to blocks and threads.")
        _operands_fit(stmt, call)
    _each_buffer_is_cut_one_way({stmt: call for stmt, call in calls.items() if call.name in builtins.MATRIX_CALLS})
    for kernel in kernels:
        if wide := [stmt for stmt in walk(kernel.body) if stmt in calls and calls[stmt].name in builtins.WARP_WIDE]:
            _has_whole_warps(kernel, wide[0])
            _warps_stay_together(kernel.body, Uniformity(kernel), None)


def _refuse(stmt: Stmt, problem: str, remedy: str) -> NoReturn:
    raise ScheduleError(f"`{stmt.origin.stage}` {problem}", remedy, stmt.origin.location)


def _fragments_are_opaque(stmt: Stmt) -> None:
    kinds = Load if builtins.call_in(stmt) is not None else Load | Window
    touched = [node.source for node in nodes(expressions(stmt)) if isinstance(node, kinds)]
    for buffer in [*touched, *([stmt.buffer] if isinstance(stmt, Store) else [])]:
        if buffer.scope in FRAGMENT_SCOPES:
            _refuse(
                stmt,
                f"touches single elements of `{buffer.name}`, which only a warp's matrix instructions can reach.",
                "Tensorize it with an intrinsic of tir.wmma, and pad the tensors so that no tile is ragged.",
            )


def _operands_fit(stmt: Stmt, call: Call) -> None:
    windows = [arg for arg in call.args if isinstance(arg, Window)]
    if not _is_well_formed(call, windows):
        _refuse(stmt, f"gives `{call.name}` operands of the wrong kinds.", "Build it with ir_builder or tir.wmma.")
    for window, scopes in zip(windows, _OPERANDS[call.name], strict=True):
        if (scope := window.source.scope) not in scopes:
            problem = f"gives `{call.name}` `{window.source.name}`, which is in {scope} memory."
            _refuse(stmt, problem, f"That operand must be in {' or '.join(scopes)} memory.")
    if call.name not in builtins.MATRIX_CALLS:
        return
    for window in windows:
        is_operand = window.source.scope in (MATRIX_A, MATRIX_B)
        if window.source.dtype not in (("float16",) if is_operand else ("float16", "float32")):
            problem = f"gives `{call.name}` `{window.source.name}`, which holds {window.source.dtype}."
            _refuse(stmt, problem, "Tensor cores multiply float16, and add up in float32 or float16.")
        if window.source.scope in _MEMORY:
            _matrix_is_aligned(stmt, window)
    shapes = {builtins.matrix_shape(each) for each in builtins.fragments_of(call)}
    alike = [windows[0], windows[-1]]
    if len(shapes) > 1 or len({(each.source.dtype, *each.shape) for each in alike}) > 1:
        _refuse(stmt, f"gives `{call.name}` operands of unlike shapes or types.", "Use one shape (m, n, k) for all.")


def _is_well_formed(call: Call, windows: list[Window]) -> bool:
    """A pass of a person's, or a saved file, can hold any call."""
    numbers = [arg.type for arg in call.args[len(windows) :]]
    if len(windows) != len(_OPERANDS[call.name]) or any(each.is_pointer for each in windows):
        return False
    if call.name in builtins.SHUFFLES:
        return call.type in builtins.WORD_TYPES and numbers == [call.type, INDEX]
    if call.name in builtins.ATOMICS:
        return call.type in builtins.WORD_TYPES and numbers == [call.type] == [windows[0].source.dtype]
    is_matrix = [len(each.shape) == 2 and ONE in set(each.strides) for each in windows]
    is_matrix += [builtins.matrix_shape(each) is not None for each in builtins.fragments_of(call)]
    return all(is_matrix) and numbers == ([windows[0].source.dtype] if call.name == builtins.FILL else [])


def _is_multiple(value: Expr, factor: int) -> bool:
    return index.floormod(value, index.number(factor)) is ZERO


def _matrix_is_aligned(stmt: Stmt, matrix: Window) -> None:
    size, stride = size_of(matrix.source.dtype), builtins.as_stored(matrix)[2]
    if not _is_multiple(stride, _ROW_BYTES // size):
        _refuse(
            stmt,
            f"gives tensor cores `{matrix.source.name}`, whose rows are {stride} elements apart.",
            f"That must be a multiple of {_ROW_BYTES // size}: pad the rows, or go through shared memory.",
        )
    if not _is_multiple(matrix.offset, _START_BYTES // size):
        _refuse(
            stmt,
            f"gives tensor cores a matrix that starts at element `{matrix.offset}` of `{matrix.source.name}`.",
            f"That must be a multiple of {_START_BYTES // size}: copy it to shared memory first.",
        )


def _each_buffer_is_cut_one_way(calls: dict[Stmt, Call]) -> None:
    cuts: dict[Buffer, Window] = {}
    loaded_by_rows: dict[Buffer, bool] = {}
    for stmt, call in calls.items():
        for fragment in builtins.fragments_of(call):
            buffer, (rows, columns, stride) = fragment.source, builtins.as_stored(fragment)
            first = cuts.setdefault(buffer, fragment)
            is_same_cut = all(a is b for a, b in zip(first.args[1:], fragment.args[1:], strict=True))
            is_on_grid = (
                type(stride) is Const
                and _is_multiple(stride, int(columns))
                and _is_multiple(buffer.size, int(rows) * int(stride))
                and _is_multiple(fragment.offset, int(columns))
                and _is_multiple(index.floordiv(fragment.offset, stride), int(rows))
            )
            if call.name == builtins.LOAD and buffer.scope != ACCUMULATOR:  # CUDA makes the order a part of its type
                by_rows = all(builtins.is_row_major(arg) for arg in call.args[1:] if isinstance(arg, Window))
                is_same_cut &= loaded_by_rows.setdefault(buffer, by_rows) == by_rows
            if not (is_same_cut and is_on_grid):
                _refuse(
                    stmt,
                    f"takes a fragment from `{buffer.name}` that is not one of the whole {rows} x {columns} "
                    "tiles that it is made of.",
                    "Write and read it in the same tiles, transposed in both intrinsics or in neither.",
                )


def _has_whole_warps(kernel: Kernel, stmt: Stmt) -> None:
    extent = next((thread.extent for thread in kernel.threads if thread.tag == "threadIdx.x"), ONE)
    if type(extent) is not Const or extent.value % WARP:
        problem = f"works a warp at a time, but its kernel's threadIdx.x has the extent {extent}."
        _refuse(stmt, problem, f"Make that a multiple of {WARP}.")


def _warps_stay_together(body: Body, uniformity: Uniformity, divergence: Expr | None) -> None:
    """`divergence` is a test further out on which the threads of a warp may disagree."""
    for stmt in body:
        call = builtins.call_in(stmt)
        if call is not None and call.name in builtins.WARP_WIDE:
            operands = call.args if call.name in builtins.MATRIX_CALLS else ()
            if divergence is not None:
                _refuse(
                    stmt,
                    f"calls `{call.name}` under `{divergence}`, on which the threads of a warp may disagree.",
                    f"All {WARP} must call it together. Move the condition to the values, with te.if_then_else.",
                )
            if not all(map(uniformity.in_warp, operands)):
                problem = f"gives `{call.name}` operands that differ among the threads of a warp."
                _refuse(stmt, problem, "Share the tiles among warps, with threadIdx.y, and leave threadIdx.x unbound.")
        test = expressions(stmt)[0] if isinstance(stmt, For | If | While) else ZERO
        _warps_stay_together(children(stmt), uniformity, divergence if uniformity.in_warp(test) else test)
