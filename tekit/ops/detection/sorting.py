"""Stable sorting: by radix on the CPU, and by merging on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from tekit import te, tir
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.ir_builder import BufferVar, IRBuilder
from tekit.errors import DefinitionError
from tekit.ir.values import checked
from tekit.ops import basic
from tekit.ops.aliases import DType, Extent
from tekit.ops.checks import axis_number, known, need_tensor
from tekit.ops.conversions import as_index, indices_fit, number_of
from tekit.ops.detection.idioms import clamp, counting_sort, in_vectors, kernel, read_index, variable
from tekit.ops.scheduling import described
from tekit.te import Tensor
from tekit.tir import PrimExpr, Stmt

LANES = 8
_LONGEST = 2**31 - 1  # sorting counts in int32


def argsort(
    data: Tensor, valid_count: Tensor | None = None, axis: int = -1, is_ascend: bool = True, dtype: DType = "int32"
) -> Tensor:
    """The indices that sort `data` along `axis`. Equal values keep their order, and NaN comes last either way.

    valid_count: integers in the shape of `data` without `axis`. Only that many values at the front of each
    line are sorted, and the indices of the rest stay where they are.
    """
    need_tensor("argsort", data)
    axis = axis_number("argsort", axis, data.ndim)
    others, length = data.shape[:axis] + data.shape[axis + 1 :], data.shape[axis]
    rows = math.prod(others)
    if valid_count is None:
        counts = basic.full([rows], "int32", te.min(length, _LONGEST))
    else:
        check_counts("argsort", valid_count, others)
        counts = valid_count if data.ndim == 2 else basic.reshape(valid_count, [rows])
    counts = within_int32("argsort", counts, length)
    if (data.ndim, axis) == (2, 1):
        order = Sort(data, counts, bool(is_ascend)).order(by_radix)
    else:
        moved = [*range(axis), *range(axis + 1, data.ndim), axis]
        lines = basic.reshape(basic.transpose(data, moved), [rows, length])
        order = basic.reshape(Sort(lines, counts, bool(is_ascend)).order(by_radix), [*others, length])
        order = basic.transpose(order, np.argsort(moved).tolist())
    dtype = te.const(0, dtype).dtype
    if dtype == order.dtype:
        return order
    tensor: Tensor = te.compute(
        order.shape, lambda *at: as_index("argsort", order(*at), length, dtype), "T_cast", "elemwise"
    )
    return tensor


def sort(data: Tensor, axis: int = -1, is_ascend: bool = True) -> Tensor:
    """The values of `data`, in `argsort`'s order along `axis`."""
    return _values_at(data, argsort(data, None, axis, is_ascend), axis, "sorted")


def topk(
    data: Tensor, k: Extent, axis: int = -1, largest: bool = True, dtype: DType = "int32"
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values along `axis`, best first, and their indices. Ties go to the lower index."""
    order = argsort(data, None, axis, not largest)
    length = data.shape[axis_number("topk", axis, data.ndim)]
    if not isinstance(k, PrimExpr | Integral) or te.const(k).hi < 0 or (known(k - length) or 0) > 0:
        raise DefinitionError(f"topk cannot take {k!r} of the {length} values of `{data.name}`.", "Ask for fewer.")
    shape, dtype = list(data.shape), te.const(0, dtype).dtype
    shape[axis] = te.const(k)
    indices = te.compute(shape, lambda *at: as_index("topk", order(*at), length, dtype), "top_indices", "injective")
    return _values_at(data, order, axis, "top_values", shape), indices


def _values_at(data: Tensor, order: Tensor, axis: int, name: str, shape: Sequence[Extent] | None = None) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        source = list(at)
        source[axis] = clamp(order(*at).astype("index"), 0, data.shape[axis] - 1)
        return data(*source)

    tensor: Tensor = te.compute(shape or data.shape, element, name, "injective")
    return tensor


def flagged(flags: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `flags`, the indices that are true, in order and then -1; and how many there are."""
    count = basic.sum(flags, axis=1)
    order = argsort(flags, is_ascend=False)  # it is stable
    chosen = te.compute(order.shape, lambda row, i: te.if_then_else(i < count[row], order[row, i], -1), "chosen")
    return chosen, count


def check_counts(operator: str, counts: Tensor, shape: Sequence[Extent]) -> None:
    """Refuse a `valid_count` that is not integers of this shape."""
    need_tensor(operator, counts)
    if counts.shape != shape or np.dtype(counts.dtype).kind not in "iu":
        raise DefinitionError(
            f"{operator} cannot use `{counts!r}` as its valid_count.",
            f'Give it integers of the shape {shape}, as from te.placeholder({shape}, "int32").',
        )


def within_int32(operator: str, counts: Tensor, length: PrimExpr) -> Tensor:
    """`counts`, for lines of `length` that int32 can count. Others are refused, at the call if `length` is symbolic."""
    condition, fault = indices_fit(operator, length + 1, "int32")
    if number_of(condition):
        return counts
    result: Tensor = te.compute(counts.shape, lambda row: checked(counts(row), condition, fault), "counts")
    return result


def read_count(ib: IRBuilder, count: PrimExpr, most: Extent) -> PrimExpr:
    """A valid count of any integer type, as an index from 0 to `most`."""
    return read_index(ib, "count", te.min(count, 2**63 - 1) if count.dtype == "uint64" else count, most)


@dataclass(frozen=True, eq=False)
class Sort:
    """For each row, order the first `counts[row]` values of `data[row, i, *column]`."""

    data: Tensor
    counts: Tensor
    ascending: bool
    column: tuple[int, ...] = ()

    @property
    def rows(self) -> PrimExpr:
        result: PrimExpr = self.data.shape[0]
        return result

    @property
    def length(self) -> PrimExpr:
        result: PrimExpr = self.data.shape[1]
        return result

    def order(self, write: Callable[..., None]) -> Tensor:
        """The tensor of indices, as `write(sort, ib, data, counts, order)` finds them."""

        def body(ins: list[DeclaredBuffer], outs: list[DeclaredBuffer]) -> Stmt:
            ib = tir.ir_builder.create()
            write(self, ib, *map(ib.buffer_ptr, ins + outs))
            return ib.get()

        about = described("argsort", sort=self)
        tensor: Tensor = te.extern((self.rows, self.length), [self.data, self.counts], body, "order", "int32", **about)
        return tensor


def by_radix(sort: Sort, ib: IRBuilder, data: BufferVar, counts: BufferVar, order: BufferVar, *, bits: int = 8) -> None:
    """Turn values into unsigned keys, and sort by `bits` of them at a time, the lowest first."""
    key_type = np.dtype("uint32" if data.dtype == "float16" else f"u{np.dtype(data.dtype).itemsize}")
    bits = min(bits, key_type.itemsize * 8)
    digits = math.ceil(key_type.itemsize * 8 / bits)
    with ib.for_range(0, sort.rows, "row", kind="parallel") as row:
        count = read_count(ib, counts[row], sort.length)
        # Each digit moves the keys and their indices from one side to the other.
        room = te.ceildiv(sort.length, LANES) * LANES
        keys, indices = ib.allocate(key_type.name, (2, room), "keys"), ib.allocate("int32", (2, room), "indices")
        starts = ib.allocate("int32", 2**bits + 1, "starts")
        with ib.if_scope(count > 0), in_vectors(ib, 0, count, LANES) as (block, lane):
            i = block * LANES + lane
            value = ib.let("value", data[row, te.min(i, count - 1), *sort.column])
            keys[0, i], indices[0, i] = _key(ib, value, key_type, sort.ascending), i

        with ib.for_range(0, digits, "digit") as digit:
            shift = ib.let("shift", (digit * bits).astype(key_type.name))
            old, new = digit % 2, 1 - digit % 2

            def move(i: PrimExpr, slot: PrimExpr) -> None:
                keys[new, slot], indices[new, slot] = keys[old, i], indices[old, i]

            counting_sort(ib, starts, 2**bits, count, lambda i: (keys[old, i] >> shift) & (2**bits - 1), move)

        with ib.for_range(0, count, "i") as i:
            order[row, i] = indices[digits % 2, i]
        with ib.for_range(count, sort.length, "i") as i:
            order[row, i] = i


def _key(ib: IRBuilder, value: PrimExpr, key_type: np.dtype[np.generic], ascending: bool) -> PrimExpr:
    """An unsigned number that grows with the value's place in the order."""
    middle = te.const(2 ** (key_type.itemsize * 8 - 1), key_type.name)
    kind = np.dtype(value.dtype).kind
    if kind != "f":
        key = value.astype(key_type.name) ^ middle if kind == "i" else value.astype(key_type.name)
        return key if ascending else ~key
    size = ib.let("size", _bit_pattern(ib, te.abs(value).astype(f"float{key_type.itemsize * 8}")).astype(key_type.name))
    early = value < 0 if ascending else value > 0
    key = te.if_then_else(early, middle - size, middle + size)
    return te.if_then_else(te.isnan(value), te.max_value(key_type.name), key)


def _bit_pattern(ib: IRBuilder, size: PrimExpr) -> PrimExpr:
    """The bits of a float that is not negative, which grow as it does.

    Scale it into the highest binade, in steps that halve. The steps taken give the exponent, and what is left
    gives the fraction. Scaling by a power of two is exact.
    """
    dtype, info = size.dtype, np.finfo(size.dtype)
    integer, highest = f"int{info.bits}", info.maxexp - 1
    size, exponent = ib.let("size", size), te.const(2 * highest - 1, integer)
    for step in [highest - 1, *[info.maxexp >> halvings for halvings in range(1, info.nexp)]]:
        small = ib.let("small", size < 2.0 ** (info.maxexp - step))
        size = ib.let("size", size * te.if_then_else(small, te.const(2.0**step, dtype), te.const(1, dtype)))
        exponent = ib.let("exponent", exponent - te.if_then_else(small, te.const(step, integer), te.const(0, integer)))
    fraction = te.min(size * 2.0 ** (info.nmant - highest), 2.0 ** (info.nmant + 1))  # infinity stays in range
    result: PrimExpr = (exponent << info.nmant) + fraction.astype(integer)
    return result


def by_merging(
    sort: Sort, ib: IRBuilder, data: BufferVar, counts: BufferVar, order: BufferVar, *, threads: int
) -> None:
    """Merge sorted runs of 1, 2, 4... values, one kernel for each width.

    Each thread moves one value: its new place is its place in its own run, plus how many of the other run go first.
    """
    rows, length = sort.rows, sort.length
    values = ib.allocate(data.dtype, (2, rows, length), "values")
    indices = ib.allocate("int32", (2, rows, length), "indices")
    levels = sum(te.if_then_else(length > 2**level, 1, 0) for level in range(31))

    with kernel(ib, rows, length, threads) as (row, i), ib.if_scope(i < length):
        values[0, row, i], indices[0, row, i] = data[row, i, *sort.column], i

    with ib.for_range(0, levels, "level") as level, kernel(ib, rows, length, threads) as (row, i):
        count, old, new = read_count(ib, counts[row], length), level % 2, 1 - level % 2
        with ib.if_scope(i < count):
            run, value = ib.let("run", i >> level), ib.let("value", values[old, row, i])
            is_first = run % 2 == 0
            other = ib.let("other", te.if_then_else(is_first, run + 1, run - 1) << level)
            low = variable(ib, "low", "int32", te.min(other, count))
            high = variable(ib, "high", "int32", te.min(other + (1 << level), count))
            with ib.while_loop(low[0] < high[0]):
                middle = read_index(ib, "middle", low[0] + (high[0] - low[0]) // 2, length - 1)
                candidate = ib.let("candidate", values[old, row, middle])
                # Between equals, the first run wins.
                wins, loses = _precedes(candidate, value, sort.ascending), _precedes(value, candidate, sort.ascending)
                with ib.if_scope(te.if_then_else(is_first, wins, tir.Not(loses))):
                    low[0] = middle + 1
                with ib.else_scope():
                    high[0] = middle
            ahead = ib.let("ahead", low[0].astype("index") - te.min(other, count))
            slot = read_index(ib, "slot", i - ((run % 2) << level) + ahead, length - 1)
            values[new, row, slot], indices[new, row, slot] = value, indices[old, row, i]

    with kernel(ib, rows, length, threads) as (row, i), ib.if_scope(i < length):
        count = read_count(ib, counts[row], length)
        order[row, i] = te.if_then_else(i < count, indices[levels % 2, row, i], i)


def _precedes(a: PrimExpr, b: PrimExpr, ascending: bool) -> PrimExpr:
    return te.any(a < b if ascending else a > b, te.all(a == a, te.isnan(b)))
