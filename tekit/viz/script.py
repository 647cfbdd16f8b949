"""A schedule's step log as the Python that would make it again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tekit.backends.inputs.sizes import variables_of
from tekit.dsl.axes import IterVar, several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import Operation, PlaceholderOp, Tensor, upstream
from tekit.ir.depth import recursive
from tekit.ir.expr import Const, Expr, Var
from tekit.viz.definitions import Listing, formula, tuple_of


def variable_names(namespace: Mapping[str, object], things: Iterable[object]) -> dict[int, str]:
    """What a person's code calls those of `things` that it has a variable for, by their ids."""
    wanted = {id(thing) for thing in things}
    return {id(value): name for name, value in namespace.items() if id(value) in wanted and not name.startswith("_")}


def mentioned(schedule: Schedule) -> list[object]:
    """All that the code of a schedule may have to name."""
    given = [
        each for step in schedule.steps for value in (*step.args, *step.kwargs.values()) for each in several(value)
    ]
    outside = [each for each in given if isinstance(each, Expr) or hasattr(each, "reduce_update")]
    added = {made for step in schedule.steps for made in step.made}
    return [
        *outside,
        *[tensor for stage in schedule.stages if stage not in added for tensor in stage.origin_op.outputs],
    ]


def literal(value: object, names: Mapping[int, str] | None = None) -> str:
    """A knob's value or a template's argument as Python."""
    match value:
        case list():
            return f"[{', '.join([literal(each, names) for each in value])}]"
        case tuple():
            return tuple_of([literal(each, names) for each in value])
        case np.generic():
            return repr(value.item())
        case None | bool() | int() | float() | str():
            return repr(value)
    return (names or {}).get(id(value)) or str(getattr(value, "__name__", None) or repr(value))


@recursive
def schedule_code(schedule: Schedule, names: Mapping[int, str] | None = None) -> str:
    """The calls that make `schedule`. Unless `names` has a variable for each output, the definitions come first."""
    script = Script(schedule, names or {})
    script.write()
    return "\n".join(script.lines)


class Script(Listing):
    """The lines that make one schedule."""

    def __init__(self, schedule: Schedule, names: Mapping[int, str]) -> None:
        super().__init__(names)
        self.schedule = schedule
        self.readers = {tensor: op for op in upstream(schedule.outputs) for tensor in op.input_tensors}
        self.owners = {axis: stage for stage in schedule.stages for axis in stage.all_iter_vars}

    def write(self, args: Sequence[Tensor | Var] = ()) -> None:
        """The schedule as `s`, and its arguments, if given, as `args`."""
        ops = self.schedule.outputs
        if not all(any(id(tensor) in self.names for tensor in op.outputs) for op in ops):
            for var in variables_of(upstream(ops), args):  # oldest first, since that orders the terms of an index
                self.size(var)
            for op in upstream(ops):
                if not (isinstance(op, PlaceholderOp) and id(op.output(0)) in self.names):
                    self.define(op)
        outputs = [f"{self.tensor(op.output(0))}.op" for op in ops]
        self.lines.append(f"s = te.create_schedule({outputs[0] if len(outputs) == 1 else f'[{_commas(outputs)}]'})")
        for step in self.schedule.steps:
            self.step(step)
        if args:
            self.lines.append(f"args = {self.spell(args)}")

    def tensor(self, tensor: Tensor) -> str:
        """A tensor's variable. One with none is reached from a consumer, as in `B = C.op.input_tensors[1]`."""
        path: list[tuple[Tensor, Tensor, str]] = []
        while id(tensor) not in self.names:
            sibling = next((each for each in tensor.op.outputs if id(each) in self.names), None)
            reader = None if tensor.op in self.schedule.outputs else self.readers.get(tensor)
            if sibling:
                path.append((tensor, sibling, f"output({tensor.value_index})"))
            elif reader:
                path.append((tensor, reader.output(0), f"input_tensors[{reader.input_tensors.index(tensor)}]"))
            else:
                self.define(tensor.op)  # an argument that nothing reads
                break
            tensor = path[-1][1]
        for tensor, source, way in reversed(path):
            self.lines.append(f"{self.fresh(tensor, tensor.name)} = {self.names[id(source)]}.op.{way}")
        return self.names[id(tensor)]

    def axis(self, axis: IterVar, stage: Stage | None) -> str:
        if id(axis) in self.names:
            return self.names[id(axis)]
        if axis.thread_tag:
            span = f"(0, {self.spell(axis.dom.extent)}), " if axis.dom else ""
            name = f", name={axis.name!r}" if axis.name != axis.thread_tag else ""
            self.lines.append(f"{self.fresh(axis, axis.name)} = te.thread_axis({span}{axis.thread_tag!r}{name})")
            return self.names[id(axis)]
        stage = stage or self.owners[axis]
        family = next(each for each in self.families(stage) if axis in each)
        targets = _commas([self.fresh(each, each.name) for each in family])
        source = f"{self.spell(stage)}.op.{'reduce_axis' if axis.is_reduction else 'axis'}"
        self.lines.append(f"{targets if len(family) > 1 else f'({targets},)'} = {source}")
        return self.names[id(axis)]

    def families(self, stage: Stage) -> Sequence[Sequence[IterVar]]:
        """The stage's lists of root axes, at any time: each rfactor gives it a new axis to reduce over."""
        handed = [[each for each in step.made[-1:] if isinstance(each, IterVar)] for step in stage.steps]
        return [stage.op.axis, stage.op.reduce_axis, stage.origin_op.reduce_axis, *handed]

    def spell(self, value: object, stage: Stage | None = None) -> str:
        match value:
            case Schedule():
                return "s"
            case Stage():
                return f"s[{self.tensor(value.origin_op.output(0))}]"
            case Operation():
                return self.tensor(value.output(0))
            case Tensor():
                return self.tensor(value)
            case IterVar():
                return self.axis(value, stage)
            case list() | tuple():
                return f"[{_commas([self.spell(each, stage) for each in value])}]"
            case Const():
                return repr(value.value)
            case Expr() if id(value) not in self.names:
                return self.expression(value)
        return self.names.get(id(value)) or getattr(value, "name", None) or literal(value)

    def expression(self, value: Expr) -> str:
        threads = [each.thread for stage in self.schedule.stages for each in stage.annotations.values()]
        known = {each.var: each for each in (*self.owners, *threads) if isinstance(each, IterVar)}

        def name(thing: Var | Tensor) -> str:
            if isinstance(thing, Tensor):
                return self.tensor(thing)
            return f"{self.axis(known[thing], None)}.var" if thing in known else self.size(thing)

        return formula(value, name)

    def step(self, step: Step) -> None:
        stage = step.owner if isinstance(step.owner, Stage) else self.schedule[several(step.call.args[0])[0]]
        if step.primitive in ("compute_at", "store_at"):
            stage = step.call.args[0]
        arguments = [self.spell(each, stage) for each in step.args]
        arguments += [f"{name}={self.spell(each, stage)}" for name, each in step.kwargs.items()]
        call = f"{self.spell(step.owner)}.{step.primitive}({_commas(arguments)})"
        if step.result is None:
            self.lines.append(call)
            return
        targets = _commas([self.names.get(id(each)) or self.fresh(each, each.name) for each in several(step.result)])
        alone = isinstance(step.result, list | tuple) and len(step.result) == 1
        self.lines.append(f"{f'({targets},)' if alone else targets} = {call}")


def _commas(parts: Iterable[str]) -> str:
    return ", ".join(parts)
