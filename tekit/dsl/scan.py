"""Recurrences: tensors whose rows are computed in order, each from the ones before."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tekit.dsl.axes import Array, IterVar, Range, several
from tekit.dsl.tensor import Attributes, ComputeOp, Operation, PlaceholderOp, Tensor, upstream
from tekit.errors import DefinitionError
from tekit.ir import index
from tekit.ir.depth import recursive
from tekit.ir.expr import Expr, loop_variable
from tekit.ir.prove import facts_from, holds
from tekit.ir.rewrite import loads, substitute
from tekit.ir.stmt import Requirement


class ScanOp(Operation):
    """Its first rows are `init`, and each later one is that row of `update`, which reads `state_placeholder`."""

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Attributes,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        state: Sequence[Tensor],
    ) -> None:
        super().__init__(name, tag, attrs, [(tensor.shape, tensor.dtype) for tensor in state])
        self.init, self.update, self.state_placeholder = Array(init), Array(update), Array(state)
        self.stored = self.input_tensors = self.init + self.update  # these live in the scan's own memory
        self.first_row: Expr = init[0].shape[0]
        self.rows = index.sub(state[0].shape[0], self.first_row)
        self.scan_axis = IterVar(Range(self.first_row, self.rows), f"{name}.idx", IterVar.Ordered)
        self.axis = Array([self.scan_axis])
        self.stepwise = _defined_only_from_first_row(self)
        # What runs once for each row. It is bounds-checked from `first_row` on, since row 0 would read row -1.
        steps = [_in_order(self, op) for op in cell_of(self, upstream(tensor.op for tensor in update))]
        self.cell = [step.with_checked(step.check_from(self.first_row)) for step in steps]


@recursive
def scan(
    init: object,
    update: object,
    state_placeholder: object,
    inputs: object = None,
    name: str = "scan",
    tag: str = "",
    attrs: Attributes = None,
) -> Any:
    """A tensor that starts with the rows of `init`, and whose row t is then `update[t]`.

    `update` reads earlier rows through the placeholder `state_placeholder`. Lists scan several states together.
    The `inputs` are found from the definitions, so naming them is optional. Any that are named are checked.
    """
    inits, updates, states = several(init), several(update), several(state_placeholder)
    if not len(inits) == len(updates) == len(states) or len(set(inits + updates)) < 2 * len(states):
        raise DefinitionError(f"`{name}` needs an init and an update of its own for each state.")
    for first, later, state in zip(inits, updates, states, strict=True):
        kinds = (first, ComputeOp), (later, ComputeOp), (state, PlaceholderOp)
        if not all(isinstance(getattr(tensor, "op", None), kind) for tensor, kind in kinds):
            raise DefinitionError(f"`{name}` needs an init and an update from te.compute, and a placeholder as state.")
        alike = first.dtype == later.dtype == state.dtype and later.shape == state.shape and state.ndim > 0
        if (
            not alike
            or first.shape != [inits[0].shape[0], *state.shape[1:]]
            or state.shape[0] is not states[0].shape[0]
        ):
            raise DefinitionError(
                f"the parts of `{name}` do not fit: init is `{first}`, update `{later}` and state `{state}`.",
                "Give them one type and shape, but for the number of rows of init.",
            )
    op = ScanOp(name, tag, attrs, inits, updates, states)
    if any(each.output(0) in states for each in upstream(tensor.op for tensor in inits)):
        raise DefinitionError(f"the init of `{name}` reads its state, which has no rows yet.")
    _check_inputs(op, several(() if inputs is None else inputs))
    return op.results()


def _defined_only_from_first_row(scan: ScanOp) -> set[Tensor]:
    """Tensors that read row t - 1 of something. Only a scan can run them, whether or not they need its state."""
    found: set[Tensor] = set()
    for op in upstream(tensor.op for tensor in scan.update):
        has_rows = op.shape[:1] == scan.update[0].shape[:1]
        if isinstance(op, ComputeOp) and has_rows and _fails(op, index.ZERO) and not _fails(op, scan.first_row):
            found.update(op.outputs)
    return found


def _fails(op: ComputeOp, first_row: Expr) -> bool:
    try:
        op.check_from(first_row)
    except DefinitionError:
        return True
    return False


def _check_inputs(scan: ScanOp, named: Sequence[object]) -> None:
    """What is named as an input is read by the scan, and does not depend on its state."""
    needed = upstream(tensor.op for tensor in scan.stored)
    steps = cell_of(scan, needed)
    inputs = [tensor for op in needed if op not in steps for tensor in op.outputs]
    inputs = [tensor for tensor in inputs if tensor not in scan.state_placeholder]
    for tensor in named:
        if not any(tensor is each for each in inputs):
            raise DefinitionError(
                f"`{tensor!r:.60}` is named among the inputs of `{scan.name}`, but is none of them.",
                "Name only tensors that the scan reads and that do not depend on its state, or leave `inputs` out.",
            )


def requirements_of(ops: Sequence[Operation]) -> list[Requirement]:
    """What these definitions need of their sizes. The stages of a scan's cell never run for its first rows."""
    in_cells = {step.outputs: step for op in ops if isinstance(op, ScanOp) for step in op.cell}
    checked = [in_cells.get(op.outputs, op).checked for op in ops if isinstance(op, ComputeOp)]
    return [requirement for body in checked for requirement in body.requirements]


def cell_of(scan: ScanOp, ops: Sequence[Operation]) -> list[Operation]:
    """Those of `ops` (inputs first) that run once for each row: the updates, and their stages that read the state."""
    inside = set(scan.state_placeholder)
    found = []
    for op in ops:
        if op is scan:
            break
        is_named = any(tensor in scan.update or tensor in scan.stepwise for tensor in op.outputs)
        if is_named or not inside.isdisjoint(op.input_tensors):
            inside.update(op.outputs)
            found.append(op)
    return found


def _in_order(scan: ScanOp, op: Operation) -> ComputeOp:
    """`op`, which must read only rows of the state that are done, and only the current row of the stages before it."""
    if not isinstance(op, ComputeOp) or not op.axis:
        raise DefinitionError(
            f"`{op.name}` is inside `{scan.name}`, so it must be a te.compute with time as first axis."
        )
    time = op.axis[0].var
    others = op.axis[1:] + op.reduce_axis
    counters = {axis.var: index.add(axis.range.min, loop_variable(axis.name, axis.range.extent)) for axis in others}
    facts = facts_from(
        [index.less_equal(scan.first_row, time), *[axis.var < axis.range.min + axis.range.extent for axis in others]]
    )
    steps = {tensor for step in cell_of(scan, upstream([op])) for tensor in step.outputs}
    for read in loads(op.body):
        if read.source in scan.state_placeholder:
            earlier = index.less(read.args[0], time)
            if not (holds(earlier, facts) or holds(substitute(earlier, counters), facts)):
                raise DefinitionError(
                    f"`{op.name}` reads `{read}`, which may not be computed yet when row `{time}` is.",
                    f"Read only earlier rows of the state, such as row {time} - 1.",
                    op.location,
                )
        elif read.source in steps and read.args[0] is not time:
            raise DefinitionError(
                f"`{op.name}` reads `{read}`, but a stage inside a scan holds only the current row.",
                f"Make `{read.source.name}` a second state.",
                op.location,
            )
    return op
