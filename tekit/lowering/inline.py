"""Write each inlined stage's body out where it is read.

B[i] = A[i] + 1  (inlined)
C[i] = B[i + 1] * 2           becomes   C[i] = (A[i + 1] + 1) * 2
"""

from __future__ import annotations

from tekit.dsl.stage import Stage
from tekit.errors import LimitError
from tekit.ir import values
from tekit.ir.depth import make_room
from tekit.ir.expr import Expr, Load
from tekit.ir.rewrite import substituter

MAX_INLINED_READS = 5_000


def inlined_body(stage: Stage) -> tuple[Expr, ...]:
    """The stage's checked body, reading no inlined stage."""
    stages = stage.schedule.stage_map
    body: tuple[Expr, ...] = stage.compute_op.checked.body
    inlined = [stages[tensor.op] for tensor in stage.op.input_tensors if stages[tensor.op].inlined]
    if not inlined:
        return body
    # Working from the consumer down, each distinct element is written out once, however long the chain.
    written: dict[Expr, Expr] = {}
    nesting = 0

    def on_load(load: Load, indices: list[Expr]) -> Expr:
        nonlocal nesting
        source, element = stages[load.source.op], values.load(load.source, indices)
        if not source.inlined:
            return element
        if element not in written:
            if len(written) > MAX_INLINED_READS:
                raise LimitError(f"it would be written out more than {MAX_INLINED_READS:,} times, tekit's limit.")
            formula = source.compute_op.checked.body[load.source.value_index]
            places = {axis.var: at for axis, at in zip(source.op.axis, indices, strict=True)}
            levels = max(formula.depth - load.depth, 1)
            nesting += levels
            make_room(nesting)
            written[element] = substituter(places, on_load)(formula)
            nesting -= levels
        return written[element]

    try:
        return tuple(map(substituter({}, on_load), body))
    except LimitError as error:
        raise LimitError(
            f"cannot inline `{inlined[0].name}`, with what it inlines, into `{stage.name}`: {error.cause}",
            "Leave some stages of the chain computed, with compute_root or compute_at.",
            inlined[0].steps[-1].location,
        ) from None
