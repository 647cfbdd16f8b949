"""`contrib.cblas` and `contrib.nvcc`: NumPy's BLAS, and what each generation of NVIDIA's GPUs can do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tekit
from tekit import te, tir
from tekit.classic import targets
from tekit.dsl.axes import Array
from tekit.errors import ArgumentError, DefinitionError
from tekit.runtime import externs

_CBLAS = "tvm.contrib.cblas."


def _multiply(
    a: NDArray[Any],
    b: NDArray[Any],
    out: NDArray[Any],
    transa: bool,
    transb: bool,
    alpha: float = 1,
    beta: float = 0,
) -> None:
    a, b, out = np.asarray(a), np.asarray(b), np.asarray(out)  # a direct call passes `tvm.nd` arrays
    product = alpha * ((a.swapaxes(-1, -2) if transa else a) @ (b.swapaxes(-1, -2) if transb else b))
    out[...] = product + beta * out if beta else product


def register_cblas() -> None:
    """Let `call_packed` reach the products by TVM's names."""
    for name in "matmul", "batch_matmul", "batch_matmul_iterative":
        externs.register_func(_CBLAS + name, _multiply)


def _product(name: str, rank: int, lhs: te.Tensor, rhs: te.Tensor, flips: tuple[bool, bool], **options: Any) -> Any:
    if not all(isinstance(operand, te.Tensor) and operand.ndim == rank for operand in (lhs, rhs)):
        raise DefinitionError(
            f"cblas.{name} cannot multiply {lhs!r:.60} by {rhs!r:.60}.", f"Give tensors of rank {rank}."
        )
    (rows, inner), (depth, columns) = (
        operand.shape[-2:][:: -1 if flip else 1] for operand, flip in zip((lhs, rhs), flips, strict=True)
    )
    if Array([inner]) != [depth]:
        raise DefinitionError(f"cblas.{name} cannot multiply `{lhs!r}` by `{rhs!r}`.", "Check transa and transb.")
    batch = [te.max(lhs.shape[0], rhs.shape[0])] if rank == 3 else []
    return te.extern(
        (*batch, rows, columns),
        [lhs, rhs],
        lambda ins, outs: tir.call_packed(_CBLAS + name, *ins, *outs, *map(bool, flips)),
        **{"name": "C", **options},
    )


def matmul(lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False, **options: Any) -> Any:
    """An extern stage in which NumPy's BLAS multiplies two matrices. `options` are `te.extern`'s."""
    return _product("matmul", 2, lhs, rhs, (transa, transb), **options)


def batch_matmul(
    lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False, iterative: bool = False, **options: Any
) -> Any:
    """`matmul` for each of a batch of matrices."""
    return _product("batch_matmul_iterative" if iterative else "batch_matmul", 3, lhs, rhs, (transa, transb), **options)


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """(8, 6) from "8.6"."""
    major, _, minor = str(compute_version).partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise ArgumentError(f"{compute_version!r:.60} is not a compute version.", 'Write it as in "8.6".')
    return int(major), int(minor)


def get_target_compute_version(target: targets.Spelling = None) -> str:
    """The version in the `-arch` of this target or the current one, or else the device's."""
    found = targets.TvmTarget(target) if target else targets.TvmTarget.current()
    digits = found.attrs.get("arch", "").removeprefix("sm_").rstrip("af") if found else ""
    return f"{digits[:-1]}.{digits[-1]}" if digits else tekit.opencl.device().compute_version


def have_tensorcore(compute_version: str | None = None, target: targets.Spelling = None) -> bool:
    """Whether GPUs of this version, or else the target's, have tensor cores."""
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)


def have_fp16(compute_version: str) -> bool:
    """Whether they compute in float16."""
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    """Whether they have dot products of int8."""
    return parse_compute_version(compute_version) >= (6, 0)


def have_bf16(compute_version: str) -> bool:
    """Whether they compute in bfloat16."""
    return parse_compute_version(compute_version) >= (8, 0)
