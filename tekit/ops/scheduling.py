"""`ops.schedule`: the automatic scheduler, but for the few operators that have a rule of their own.

A rule is a function `rule(s, cfg, result, last)`, registered for a family of targets and a tag:

    s       the schedule so far. Consumers have been scheduled already, and producers have not.
    cfg     where the rule declares its knobs; it holds tuned values if a log has them.
    result  the tensor with the tag. The rule schedules it, and all in `result.op.attrs["parts"]`.
    last    the end of the elementwise chain that follows `result`, or `result` itself. Those between are inlined.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from tekit import te, tune
from tekit.auto.graph import Graph, Group
from tekit.auto.scheduler import knob_prefixes, schedule_group, scheduler_for
from tekit.errors import ArgumentError, TargetError
from tekit.ir.depth import recursive
from tekit.ops.aliases import Extent, Workload
from tekit.ops.checks import plain
from tekit.runtime.target import Target
from tekit.te import Operation, Schedule, Tensor
from tekit.tune.config import applied

Rule = Callable[[Schedule, tune.Config, Tensor, Tensor], None]

_FAMILIES = {"cpu": "cpu", "numba": "cpu", "opencl": "gpu", "sim": "gpu"}
_rules: dict[tuple[str, str], Rule] = {}
_conditions: dict[tuple[str, str], Callable[[Operation], bool]] = {}


def rule(family: str, *tags: str, when: Callable[[Operation], bool] = lambda op: True) -> Callable[[Rule], Rule]:
    """Register a rule for the stages with one of `tags`, on the "cpu" or on the "gpu", `when` it suits them."""

    def register(function: Rule) -> Rule:
        _rules.update({(family, tag): function for tag in tags})
        _conditions.update({(family, tag): when for tag in tags})
        return function

    return register


def described(
    tag: str, workload: Workload | None = None, parts: Mapping[str, Tensor] | None = None, **facts: object
) -> dict[str, Any]:
    """The `tag` and `attrs` of an operator's last stage.

    `workload` is its template's name and arguments, which key the tuning log; `parts` are its other stages.
    """
    return {"tag": tag, "attrs": {"workload": workload, "parts": dict(parts or {}), **facts}}


def shape_of(x: Tensor) -> tuple[Extent, ...]:
    """The shape, in Python ints where it is not symbolic."""
    return tuple(map(plain, x.shape))


@recursive
def schedule(
    tensor: Tensor | Sequence[Tensor],
    target: Target | str | None = "cpu",
    config: tune.Config | None = None,
    *,
    constants: Collection[Tensor] | None = None,
) -> Schedule:
    """The library's best schedule for a tensor, or for several, on "cpu", "numba", "opencl" or "sim".

    It serves any graph of `te.compute` stages, and fuses elementwise stages such as bias and relu into the
    operator before them. Under `tune.apply_history_best(log)` it takes tuned settings from the log,
    unless `config` gives the knobs' values, as it does in a template. In a graph of several operators, each knob's
    name starts with its stage's, as in "dense.rows", or "dense#2.rows" for the second stage of that name.
    `constants` are the inputs that `build` will be given as such, which are then packed just once. By default they are
    the weights of the library's convolutions and dense layers.
    The result is an ordinary schedule: print it to read its steps, and go on changing it.
    """
    if not isinstance(target, Target | str | None):
        raise TargetError(f"the library has no schedules for {target!r:.60}.", f"Use {', '.join(_FAMILIES)}.")
    if not isinstance(config, tune.Config | None):
        raise ArgumentError(f"{config!r:.60} is not a config.", 'Write config=tune.Config({"rows": 4}).')
    target = Target.of(target)
    s = te.create_schedule(tensor)
    config = config or tune.logged_config(s.outputs, target)  # from a search of this whole definition
    ops = [stage.origin_op for stage in s.stages if not isinstance(stage.op, te.PlaceholderOp)]
    with target, config or nullcontext():
        _automatically(s, ops, target, config, _weights(ops) if constants is None else _checked(constants, s))
    return s


def _automatically(
    s: Schedule, ops: Sequence[Operation], target: Target, config: tune.Config | None, constants: Collection[Tensor]
) -> None:
    """Give each operator that has a rule to it, with its epilogue, and all else to the automatic scheduler."""
    family = _FAMILIES[target.kind.name]
    owners = {part.op: op for op in ops for part in op.attrs.get("parts", {}).values() if "workload" in op.attrs}
    parts = {part for part, owner in owners.items() if _has_rule(owner, family)}
    ruled = [op for op in ops if _has_rule(op, family) and op not in parts]
    graph, scheduler = Graph(s, {*ruled, *parts}, constants), scheduler_for(target)
    epilogues = {op: graph.take_epilogue(op) if isinstance(op, te.ComputeOp) else [] for op in reversed(ruled)}
    groups: dict[Operation, Group] = {group.head: group for group in graph.groups(scheduler.most_untiled)}
    heads = [op for op in ops if op in groups or op in epilogues]
    prefixes = knob_prefixes(heads, [op for op in heads if op in epilogues or groups[op].epilogues])
    for step in graph.scanned:
        scheduler.scanned(s[step])
    for op in reversed(heads):
        # A log knows a group by the operator that its reduction belongs to.
        reductions = [op] if op in epilogues else groups[op].epilogues
        operator = next((owners.get(each, each) for each in reductions), None)
        logged = _config(operator, target) if operator else tune.Config()
        with config.scope(prefixes[op]) if config else nullcontext(logged) as cfg:
            if op in groups:
                schedule_group(s, groups[op], scheduler, cfg)
                continue
            for between in epilogues[op][:-1]:
                s[between].compute_inline()
            _rules[family, op.tag](s, cfg, op.output(0), [op, *epilogues[op]][-1].output(0))


def _weights(ops: Sequence[Operation]) -> list[Tensor]:
    """The operands that the library's layers know to be weights."""
    operators = [op.attrs for op in ops if "parts" in op.attrs]
    matrices = [about["right"] for about in operators if about.get("transpose_b") and about["right"].ndim == 2]
    return matrices + [about["filters"].tensor for about in operators if "filters" in about]


def _checked(constants: Collection[Tensor], s: Schedule) -> Collection[Tensor]:
    if not isinstance(constants, Collection) or not all(isinstance(each, Tensor) for each in constants):
        raise ArgumentError(f"{constants!r:.60} are not tensors.", "Write constants=[W].")
    return [s[each].op.output(0) for each in constants]


def _has_rule(op: Operation, family: str) -> bool:
    """A person's own stage may be tagged "conv2d" too, but it is not described."""
    return (family, op.tag) in _rules and "parts" in op.attrs and _conditions[family, op.tag](op)


def is_tuned(op: Operation) -> bool:
    """Whether a config is being applied, or a log has one for this operator."""
    return bool(applied.get()) or not _config(op, Target.of(None)).is_fallback


def _config(op: Operation, target: Target) -> tune.Config:
    workload = op.attrs.get("workload") if "parts" in op.attrs else None
    return tune.config_for(f"ops.{workload[0]}", workload[1:], target) if workload else tune.Config()
