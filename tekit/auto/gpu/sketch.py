"""The schedule of one group on a GPU, from the top: what is inlined, what shares a kernel, and each kernel's form.

a reduction whose results share operands      tiles, in shared memory and registers     products.py
stencils, other reductions, transpositions    a tile for each block, stage by stage     fusion.py
all else                                      a thread for each element                 threads.py
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tekit.auto.accesses import can_regroup, points, reads_of
from tekit.auto.contractions import Contraction
from tekit.auto.decisions import Decisions, because
from tekit.auto.gpu import model
from tekit.auto.gpu.blocks import Rows
from tekit.auto.gpu.device import MOST_SHARED_BYTES, THREADS, Device, power_of_two
from tekit.auto.gpu.fusion import Fusion, is_nested, only_reader, reads_in
from tekit.auto.gpu.products import Product
from tekit.auto.gpu.threads import bind_to_threads, elementwise, in_registers
from tekit.auto.graph import Group
from tekit.auto.inlining import stages_to_inline
from tekit.auto.sizing import long_dimensions, size, trip_count
from tekit.dsl.axes import several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.errors import LimitError
from tekit.ir.builtins import WARP
from tekit.ir.stmt import Kernel, Program
from tekit.ir.visit import walk
from tekit.runtime.target import Target

_LONGEST_BLOCK = 1 << 18  # elements; a few blocks of more would leave most of a GPU idle for long
_MOST_PARTS = 128
_LITTLE_REUSE = 8  # results for each element of the largest operand


@dataclass(frozen=True, slots=True)
class GpuScheduler:
    device: Device
    most_untiled: int = _LONGEST_BLOCK

    def sketch(self, s: Schedule, group: Group, decisions: Decisions) -> None:
        _Sketch(s, group, self.device, decisions).apply()

    def scanned(self, stage: Stage) -> None:
        """A kernel for each step of the scan."""
        with because(stage, f"a thread takes each element of a step of `{stage.name}`"):
            bind_to_threads(stage, stage.op.axis, size(stage.op.shape[1:] or stage.op.shape), self.device)

    def seconds(self, program: Program, constants: list[Tensor]) -> float:
        """No sketch here copies a constant ahead, so every kernel counts."""
        card, total = self.device.card, 0.0
        for kernel in [model.KernelCounts(stmt, card) for stmt in walk(program) if isinstance(stmt, Kernel)]:
            if kernel.launch.shared_bytes > MOST_SHARED_BYTES or kernel.launch.threads > self.device.threads:
                raise LimitError(f"the kernel `{kernel.launch.name}` is too large for some GPUs.")
            total += model.seconds(card, kernel.launch, kernel.work)
        return total


def for_this_gpu(target: Target | str | None = None) -> GpuScheduler:
    """For a target, or else the current one."""
    return GpuScheduler(Device.of(target))


class _Sketch:
    def __init__(self, s: Schedule, group: Group, device: Device, decisions: Decisions) -> None:
        self.s, self.group, self.device, self.decisions = s, group, device, decisions

    def apply(self) -> None:
        s, group = self.s, self.group
        inlined = self._stages_to_inline()
        with because(s, "it is cheaper to compute these where they are read than to store them"):
            for op in reversed(inlined):
                s[op].compute_inline()
        stages = [op for op in reversed(group.stages) if op not in inlined]
        kernels = self._kernels(stages)
        if len(kernels) > 1 and self._fuse(stages):
            return
        for kernel in kernels:
            self.decisions.prefix = f"{kernel[0].name}." if len(kernels) > 1 else ""
            self._kernel(kernel)

    def _stages_to_inline(self) -> Sequence[ComputeOp]:
        group = self.group
        if list(group.epilogues) == [group.head]:
            # A stage that one read leads to is an operand, and a shared cache of it computes it just once.
            others = [op for op in reversed(group.stages[:-1]) if op is not group.head]
            operands = [op for op in others if op not in group.epilogues[group.head]]
            if all(sum(len(reads_of(reader, op)) for reader in group.readers(op)) == 1 for op in operands):
                return others
        # More allowance inlines more. Only those that make a difference are worth a trial.
        outcomes: dict[tuple[ComputeOp, ...], int] = {}
        for allowance in 2, -8, 16:
            outcomes.setdefault(tuple(stages_to_inline(group, allowance)), allowance)
        allowance = self.decisions.pick("inline", outcomes.values()) if len(outcomes) > 1 else 2
        return next(stages for stages, each in outcomes.items() if each == allowance)

    def _kernels(self, stages: Sequence[ComputeOp]) -> list[list[ComputeOp]]:
        """The stages as separate kernels, each with its output first. Epilogues and nested reductions stay together."""
        reads, kernels = reads_in(self.s, stages), dict[ComputeOp, list[ComputeOp]]()
        for op in stages:
            reader = only_reader(op, reads) if is_nested(op, reads) else None
            host = reader or (self.group.epilogues.get(op) or [op])[-1]
            kernels[op] = kernels.get(host, [])
            kernels[op].append(op)
        return [kernel for op, kernel in kernels.items() if op is kernel[0]]

    def _fuse(self, stages: Sequence[ComputeOp]) -> bool:
        """Make one kernel of the group, if its tiles fit and it leaves the GPU enough blocks."""
        group = self.group
        rows = Rows(reads_in(self.s, stages), group.shared, group.overlapping, self.device)
        block = rows.decide(self.decisions)
        fusion = Fusion(self.s, rows, block, group.stages)
        if not fusion.fits:
            return False
        blocks = rows.count / size(block.tile.values())
        is_lopsided = blocks < self.device.card.units and max(map(points, stages)) > blocks * _LONGEST_BLOCK
        if is_fused := self.decisions.pick(
            "fuse", [True, False] if rows.overlapping or is_lopsided else [True], [False]
        ):
            fusion.apply(self.decisions)
        return bool(is_fused)

    def _members(self, kernel: Sequence[ComputeOp]) -> list[ComputeOp]:
        """Its stages, and the inlined ones that only they read."""
        members = list(kernel)
        for op in reversed(self.group.stages):
            if self.s[op].inlined and set(self.group.readers(op)) <= set(members):
                members.append(op)
        return members

    def _kernel(self, kernel: Sequence[ComputeOp]) -> None:
        members, reductions = self._members(kernel), [op for op in kernel if op.reduction is not None]
        if len(reductions) == 1 and can_regroup(reductions[0]):
            self._reduction(reductions[0], kernel, members)
        else:
            self._by_blocks(kernel, members)

    def _by_blocks(self, kernel: Sequence[ComputeOp], members: Sequence[ComputeOp]) -> None:
        output = kernel[0]
        rows = Rows(reads_in(self.s, kernel), long_dimensions(output.shape), (), self.device)
        if rows.overlapping or rows.transposed or any(op.reduction is not None for op in kernel):
            Fusion(self.s, rows, rows.decide(self.decisions), members).apply(self.decisions)
        else:
            elementwise(self.s[output], self.device)

    def _reduction(self, op: ComputeOp, kernel: Sequence[ComputeOp], members: Sequence[ComputeOp]) -> None:
        s, last = self.s, self.s[kernel[0]]
        inlined = [each for each in members if s[each].inlined and len(self.group.readers(each)) == 1]
        product = Product(s, Contraction(op, inlined), last, self.device)
        reuse = points(op) / max([size(each.shape) for each in product.nest.operands], default=1)
        forms = ["tiles"] if op is self.group.product or any(axis is not None for axis in product.nest.taps) else []
        if not forms or (reuse <= _LITTLE_REUSE and trip_count(op.reduce_axis) >= WARP):
            forms.append("rows")
        form = self.decisions.pick("form", forms, ["tiles", "rows"])
        if partial := self._in_parts(op, last, form):
            kernel, members = [partial], [partial, *[each for each in members if each not in kernel]]
            product = Product(s, Contraction(partial, inlined), s[partial], self.device)
        if form == "tiles":
            product.apply(product.decide(self.decisions))
        else:
            self._by_blocks(kernel, members)

    def _in_parts(self, op: ComputeOp, last: Stage, form: str) -> ComputeOp | None:
        """Split-K: where results are too few to fill the GPU, one kernel reduces parts of the terms, and one merges."""
        s, results = self.s, size(op.shape)
        axis = max(op.reduce_axis, key=lambda each: trip_count([each]))
        # What is worth a block of its own:
        tile, terms = (16 * THREADS, 4 * WARP) if form == "tiles" else (1, WARP * THREADS // min(results, WARP // 2))
        wanted = 4 * self.device.card.units * tile / results
        most = power_of_two(min(wanted, trip_count(op.reduce_axis) / terms, trip_count([axis]), _MOST_PARTS))
        likely = [1] if most < 4 else [1, most] if most < 16 else [most, 1]
        parts = self.decisions.pick("parts", likely, [count for count in (2, 4, 8, 16, 32, 64) if count < most])
        if parts == 1:
            return None
        with because(s, f"`{op.name}` has too few results to fill the GPU, so its terms are cut into {parts} parts"):
            partial = several(s.rfactor(op.output(0), s[op].split(axis, nparts=parts)[0]))[0]
        with because(s, f"a thread merges the parts of each result of `{op.name}`"):
            sums = in_registers(s, s[op], last)
            sums.compute_at(last, bind_to_threads(last, last.op.axis, results, self.device))
        return partial.compute_op  # type: ignore[no-any-return]
