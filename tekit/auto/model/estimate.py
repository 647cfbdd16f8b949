"""`estimate`: the time that a program would take on the CPU, from its loops alone.

1. `nests.py` finds the loops that stay loops, and the straight-line code in each.
2. `core.py` times that code as if memory were free, and `traffic.py` times its cache misses.
3. The two overlap. To them come each loop's own overhead, and the threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tekit.auto.model import processor as timing
from tekit.auto.model.core import Block, index_divisions
from tekit.auto.model.costs import Cost, Estimate, overlapped
from tekit.auto.model.nests import Nest, Nests
from tekit.auto.model.processor import Processor
from tekit.auto.model.traffic import Traffic
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.expr import Var
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Allocate, Buffer, Program
from tekit.ir.visit import walk
from tekit.passes.constants import split_constants
from tekit.passes.lower import lower

_SHARPNESS = 2  # a core hides its misses behind its arithmetic only in part


@recursive
def estimate(
    program: Program | Schedule,
    args: Iterable[object] | None = None,
    *,
    sizes: Mapping[Var, float] | None = None,
    constants: Iterable[object] = (),
    processor: Processor | None = None,
) -> Estimate:
    """Predict the seconds of one call on the CPU, without running it. Pass a lowered program, or a schedule and `args`.

    `sizes` gives the symbolic sizes, which are otherwise taken as 256. Stages that read only the tensors in `constants`
    cost nothing, as with `build(constants=)`. Print the result to see what limits the program.
    """
    if not isinstance(program, Program):
        program = lower(program, args)  # type: ignore[arg-type]
    elif args is not None:
        raise ArgumentError("a lowered program has its arguments already.", "Leave `args` out.")
    if fixed := set(constants):
        buffers = [param for param in program.params if isinstance(param, Buffer) and param.tensor in fixed]
        program = split_constants(program, buffers)[1]
    nests = Nests(program, sizes or {}, processor or Processor.host())
    in_registers = _in_registers(program, nests)
    has_threads = any(nest.threads > 1 for nest in nests.root.walk())
    handed_over = {stmt.buffer for stmt in program.body if isinstance(stmt, Allocate) and has_threads}
    traffic = Traffic(nests, in_registers, handed_over)
    costs: list[Cost] = []
    for nest in nests.root.walk():
        own = overlapped([Block(nests, nest, in_registers).costs(), traffic.costs(nest)], _SHARPNESS)
        costs += _with_idle_threads([*own, *_loop_overhead(nest, nests)], nest, nests)
        costs += _forks(nest, nests.processor)
    return Estimate(tuple(sorted(_joined(costs), key=lambda cost: -cost.seconds)))


def _in_registers(program: Program, nests: Nests) -> set[Buffer]:
    """The small temporaries whose indices are all constants once the loops are unrolled."""
    room = 2 * nests.processor.registers * nests.processor.vector_bytes
    allocated = [stmt.buffer for stmt in walk(program) if isinstance(stmt, Allocate)]
    small = {buffer for buffer in allocated if nests.number(buffer.bytes) <= room}
    for nest in nests.root.walk():
        for statement in nest.block:
            constant = {*statement.unrolled, statement.lane}
            small -= {access.source for access in loads(statement.expressions) if not access.free <= constant}
    return small


def _loop_overhead(nest: Nest, nests: Nests) -> Iterator[Cost]:
    if nest.loop is None or not nest.steps:
        return
    divisions = index_divisions(nest, nests)
    cycles = nest.runs * (timing.ISSUE + timing.LOOP_START / nest.steps + divisions * timing.INDEX_DIVISION)
    name = nest.loop.var.name
    reason = f"each step of `{name}` divides {divisions:.0f} indices" if divisions else f"`{name}` counts and branches"
    yield Cost("loop overhead", cycles / nests.processor.hertz, nest.loop, reason, nest.loop)


def _with_idle_threads(costs: list[Cost], nest: Nest, nests: Nests) -> list[Cost]:
    """The same time, with the part that every thread's help would save set apart."""
    threads, total = nests.processor.threads, sum(cost.seconds for cost in costs)
    if nest.busy >= threads or total * nests.processor.hertz < nests.processor.fork:
        return costs
    used = nest.busy / threads
    around = next(each for each in nests.root.inner or [nest] if nest is nests.root or nest in each.walk())
    stmt = around.loop or costs[0].stmt
    reason = f"`{stmt.origin.stage}` keeps {nest.busy:.2g} of {threads} threads busy"
    idle = Cost("idle threads", total * (1 - used), stmt, reason, around.loop)
    return [idle, *[replace(cost, seconds=cost.seconds * used) for cost in costs]]


def _forks(nest: Nest, processor: Processor) -> Iterator[Cost]:
    for inner in nest.inner:
        if inner.loop is not None and inner.threads > nest.threads:
            times = inner.runs / inner.steps
            reason = f"`{inner.loop.var.name}` wakes the threads " + (f"{times:,.0f} times" if times > 1 else "once")
            seconds = times * processor.fork * math.log2(inner.threads) / processor.hertz
            yield Cost("starting threads", seconds, inner.loop, reason, inner.loop)


def _joined(costs: Iterable[Cost]) -> list[Cost]:
    """One cost for each cause."""
    found: dict[object, Cost] = {}
    for cost in costs:
        key = cost.limit, cost.stmt, cost.reason
        found[key] = replace(cost, seconds=cost.seconds + found[key].seconds) if key in found else cost
    return [cost for cost in found.values() if cost.seconds > 0]
