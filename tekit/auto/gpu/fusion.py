"""A fused kernel: a block takes a tile of the output through every stage, and what they pass on stays in shared memory.

That is one kernel for a chain of stencils, for a softmax or a norm, and for a transposition, whose only stage is a
copy of its input's tile. All of the block's threads work on each stage in turn.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from tekit.auto.accesses import can_regroup, is_read_once, long_axes, stride
from tekit.auto.cpu.loops import fused, put_in_order
from tekit.auto.decisions import Decisions, because
from tekit.auto.gpu.blocks import Block, Reads, Rows
from tekit.auto.gpu.device import SHARED_BYTES
from tekit.auto.gpu.regions import Source, regions, source_of
from tekit.auto.gpu.threads import Threads, in_registers, spread
from tekit.auto.sizing import long_dimensions, size, trip_count
from tekit.dsl.axes import IterVar, thread_axis
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Const, Load
from tekit.ir.rewrite import loads
from tekit.lowering.inline import inlined_body

_MOST_NESTED = 64  # terms of a reduction that one thread works out for each term of another


def reads_in(s: Schedule, stages: Sequence[ComputeOp]) -> dict[ComputeOp, list[Load]]:
    return {op: loads(inlined_body(s[op])) for op in stages if not s[op].inlined}


def only_reader(op: ComputeOp, reads: Reads) -> ComputeOp | None:
    """The stage that reads each element of `op` just once, if no other reads any."""
    found = {reader: own for reader, every in reads.items() if (own := [r for r in every if r.source.op is op])}
    return next((reader for reader, own in found.items() if len(found) == 1 and is_read_once(own, reader)), None)


def is_nested(op: ComputeOp, reads: Reads) -> bool:
    """Whether it is a short reduction whose results are the terms of another, as the blocks of a long sum are."""
    reader = only_reader(op, reads) if op.reduction is not None else None
    terms = math.prod(axis.range.extent.hi for axis in op.reduce_axis)
    return reader is not None and reader.reduction is not None and terms <= _MOST_NESTED


class Fusion:
    """One kernel. Its `members` are its stages, with the inlined ones that no other kernel reads."""

    def __init__(self, s: Schedule, rows: Rows, block: Block, members: Sequence[ComputeOp]) -> None:
        self.s, self.block, self.output, self.members = s, block, rows.output, members
        self.reads: Reads = rows.reads
        self.regions = regions(self.reads, block.tile)
        self.spared: list[ComputeOp] = []  # from shared memory, by being computed where they are read
        self.room: float = SHARED_BYTES
        for op in sorted(self.reads, key=self._bytes):
            if self._owner(op) or (op is self.output and not self._sharing(op)):
                continue
            # In a chain of stencils, computing a stage again would multiply the work of all before it.
            if self._bytes(op) > self.room and op.reduction is None and not rows.overlapping:
                self.spared.append(op)
            else:
                self.room -= self._bytes(op)

    @property
    def fits(self) -> bool:
        return self.room >= 0

    def _bytes(self, source: Source) -> float:
        """In shared memory, with room for padding. A region of symbolic size fits nowhere."""
        shape, tensors = self.regions[source], [source] if isinstance(source, Tensor) else source.outputs
        if any(type(extent) is not Const for extent in shape):
            return math.inf
        row = max([size([extent]) for extent in shape if size([extent]) > 1][-1:], default=1)
        return (size(shape) + size(shape) // row) * sum(size_of(tensor.dtype) for tensor in tensors)

    def _sharing(self, op: ComputeOp) -> tuple[Threads, Threads] | None:
        """The threads that take a reduction's results and those that share its terms, unless each works alone."""
        block, results = self.block, size(self.regions[op])
        if (
            not block.shares_rows
            or trip_count(op.reduce_axis) == 1
            or 2 * results > math.prod(block.threads().values())
        ):
            return None
        apart, together = map(block.threads, ("xz", "y") if results > block.deep else ("z", "xy"))
        return (apart, together) if together and not is_nested(op, self.reads) and can_regroup(op) else None

    def _owner(self, op: ComputeOp) -> ComputeOp | None:
        """The stage whose threads each work out the results of `op` that they need, in their registers."""
        reader = only_reader(op, self.reads) if op.reduction is not None else None
        is_own = reader is not None and reader.reduction is None and not self._sharing(op)
        return reader if is_own or is_nested(op, self.reads) else None

    def _read_across(self, source: Source) -> int | None:
        """A dimension, other than the last, along which neighbouring threads read a region."""
        *others, _ = long_dimensions(self.regions[source]) or [0]
        for op, reads in self.reads.items():
            axes = [op.axis[at] for at in long_dimensions(self.regions[op])]
            if (sharing := self._sharing(op)) and "threadIdx.x" in sharing[1]:
                axes = long_axes(op.reduce_axis)
            for read in reads:
                if axes and source_of(read, self.reads) is source and stride(read, axes[-1].var) not in (0, 1, -1):
                    return next((at for at in reversed(others) if axes[-1].var in read.args[at].free), None)
        return None

    def apply(self, decisions: Decisions) -> None:
        s, output = self.s, self.output
        if self.spared:
            with because(s, "shared memory has no room for these, so they are computed again where they are read"):
                for op in self.spared:
                    s[op].compute_inline()
            self.reads = reads_in(s, list(self.reads))
        caches = self._cache_inputs(decisions)
        # The stages that do the work. A reduction that ends a kernel, or that one thread does, writes through another.
        working = {op: s[op] for op in self.reads}
        for op in self.reads:
            if op.reduction is not None and not self._owner(op) and not self._sharing(op):
                working[op] = in_registers(s, s[op], s[op])
        if self._sharing(output):
            with because(s, f"the threads merge their parts of `{output.name}` in shared memory"):
                working[output] = s[s.cache_write(list(output.outputs), "shared")[0]]
        site = self._cut_output()
        for op, stage in working.items():
            if self._sharing(op):
                self._share_terms(op, stage, site)
            elif op is not output and not self._owner(op):
                self._share_elements(op, s[op], site)
            owner = working[reader] if (reader := self._owner(op)) else s[op]
            if stage is not owner and not self._sharing(op):
                with because(s, f"one thread works out each result of `{op.name}`, in a register"):
                    if stage.scope != "local":
                        stage.set_scope("local")
                    stage.compute_at(owner, owner.leaf_iter_vars[-1])
        for tensor, cache in caches.items():
            self._share_elements(tensor, s[cache], site)

    def _cache_inputs(self, decisions: Decisions) -> dict[Tensor, Tensor]:
        """Copy the tiles of the inputs that are read across their rows, or several times, while there is room."""
        uses: dict[Tensor, list[ComputeOp]] = defaultdict(list)
        for op, reads in self.reads.items():
            for read in reads:
                if read.source.op not in self.reads and long_dimensions(self.regions[read.source]):
                    uses[read.source].append(op)
        across = [tensor for tensor in uses if self._read_across(tensor) is not None]
        chosen = {}
        for tensor in dict.fromkeys([*across, *[tensor for tensor in uses if len(uses[tensor]) > 1]]):
            readers = [op for op in self.members if tensor in self.s[op].op.input_tensors]
            if readers and self._bytes(tensor) <= self.room:
                chosen[tensor] = readers
                self.room -= self._bytes(tensor)
        # The L1 cache serves the taps of a stencil about as well.
        pays = any(tensor in across or len(set(uses[tensor])) > 1 for tensor in chosen)
        if not chosen or not decisions.pick("cache_inputs", [pays, not pays]):
            return {}
        caches = {}
        for tensor, readers in chosen.items():
            why = "across its rows, which would not coalesce" if tensor in across else "several times"
            with because(self.s, f"`{tensor.name}` is read {why}"):
                caches[tensor] = self.s.cache_read(tensor, "shared", readers)
        return caches

    def _cut_output(self) -> IterVar:
        """Return its loop over blocks."""
        stage = self.s[self.output]
        blocks, inside = [], list(stage.op.axis)
        shape = " x ".join(str(each) for each in self.regions[self.output] if size([each]) > 1) or "1"
        with because(stage, f"a block takes {shape} of `{stage.name}`, and its threads write neighbouring elements"):
            for axis, side in self.block.tile.items():
                if side > 1:
                    outer, inside[axis] = stage.split(inside[axis], side)
                blocks.append(outer if side > 1 else inside[axis])
            inside = [loop for loop in inside if loop not in blocks]
            put_in_order(stage, *blocks, *inside)
            site = fused(stage, blocks)
            if not inside:  # the threads need a loop to share
                site, *inside = stage.split(site, 1)
            stage.bind(site, thread_axis("blockIdx.x"))
            spread(stage, inside, self.block.threads())
        return site

    def _share_elements(self, source: Source, stage: Stage, site: IterVar) -> None:
        with because(stage, f"the block's threads fill its part of `{stage.name}` together, in shared memory"):
            self._attach(source, stage, site)
            spread(stage, stage.op.axis, self.block.threads())

    def _share_terms(self, op: ComputeOp, stage: Stage, site: IterVar) -> None:
        apart, together = self._sharing(op) or ({}, {})
        count = math.prod(together.values())
        with because(stage, f"{count} threads share the terms of each result of `{op.name}`, and then merge as a tree"):
            self._attach(op, stage, site)
            spread(stage, stage.op.axis, apart)
            spread(stage, stage.op.reduce_axis, together)

    def _attach(self, source: Source, stage: Stage, site: IterVar) -> None:
        if stage.scope != "shared":
            stage.set_scope("shared")
        stage.compute_at(self.s[self.output], site)
        if (dimension := self._read_across(source)) is not None:
            with because(stage, f"with rows of an odd length, a column of `{stage.name}` lies in different banks"):
                stage.storage_align(stage.op.axis[dimension], 2, 1)
