"""Which stages of a group to inline: those that cost less to work out at each read than to store and load."""

from __future__ import annotations

from collections import defaultdict

from tekit.analysis.counts import operations_of
from tekit.auto.accesses import formula_of, points
from tekit.auto.graph import Group
from tekit.auto.model import processor as timing
from tekit.auto.model.core import cycles_of
from tekit.dsl.tensor import ComputeOp, Operation
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Load, Op, Select
from tekit.ir.rewrite import loads, nodes

_MOST_NODES = 1500  # in one body with all that it inlines
_LANES = 8


def stages_to_inline(group: Group, allowance: float) -> list[ComputeOp]:
    """Consumers first. Storing a stage is taken to cost `allowance` cycles a vector, beyond its store and its loads."""
    ends = {after[-1] for after in group.epilogues.values() if after}
    between = {op for after in group.epilogues.values() for op in after[:-1]}
    # For each stage, its distinct reads by each stage that is not inlined.
    reads: dict[Operation, dict[ComputeOp, set[Load]]] = defaultdict(lambda: defaultdict(set))
    written_out: dict[ComputeOp, int] = defaultdict(int)
    inlined = []
    for op in reversed(group.stages):
        hosts, length = reads[op], len(nodes(op.body))
        can_inline = op.reduction is None and op is not group.sink and op not in ends
        fits = all(written_out[host] + length * len(found) <= _MOST_NODES for host, found in hosts.items())
        times = sum(len(found) * points(host) for host, found in hosts.items()) / points(op)
        cannot_be_stored = group.product is not None or not group.following[op].keys() >= set(group.shared)
        if op in between or (can_inline and (cannot_be_stored or (fits and _is_cheaper_inlined(op, times, allowance)))):
            inlined.append(op)
            for host, found in hosts.items():
                written_out[host] += length * len(found)
                for read in loads(map(formula_of, found)):
                    reads[read.source.op][host].add(read)
        else:
            for read in loads(op.body):
                reads[read.source.op][op].add(read)
    return inlined


def work_of(op: ComputeOp) -> float:
    """About how many cycles a vector of its body takes. Loads and arithmetic run side by side."""
    arithmetic = loading = 0.0
    for node in nodes(op.body):
        if type(node) is Load:
            loading += timing.LOAD * (_LANES if any(at.reads for at in node.args) else 1)
        elif operations_of(node):
            arithmetic += cycles_of(node, _LANES)
        elif type(node) is Select or (type(node) is Op and node.type == INDEX):
            loading += timing.ISSUE  # padding, a clamp or a quotient, of which the steady state keeps little
    return max(arithmetic, loading)


def _is_cheaper_inlined(op: ComputeOp, times: float, allowance: float) -> bool:
    work = work_of(op)
    return times * work <= work + timing.STORE + allowance + times * timing.LOAD
