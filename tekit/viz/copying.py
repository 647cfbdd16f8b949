"""Copy as code: Python that makes an explorer's setting again. It is run, and its IR compared, before anyone sees it.

The shortest form that works is given: a call of the person's function; else the schedule's calls, on the notebook's
own tensors or after their definitions; else those calls on tensors that the kernel keeps.
"""

from __future__ import annotations

import ast
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError, LimitError, TekitError
from tekit.ir.depth import recursive
from tekit.passes.lower import lower
from tekit.passes.manager import Pass
from tekit.runtime.target import Target
from tekit.viz.definitions import MODULES, Listing
from tekit.viz.scene import Argument, Scene
from tekit.viz.script import Script, literal, mentioned, variable_names
from tekit.viz.subjects import Called, Subject

Namespace = Mapping[str, Any]

_kept: dict[str, object] = {}


def kept(key: str) -> Any:
    """For copied code: something that it cannot spell out, such as an intrinsic. It lasts as long as the kernel."""
    if key not in _kept:
        raise ArgumentError(
            f"{key!r} was kept by a kernel that has since ended.",
            "Put your own variable in place of this call, or copy the code again.",
        )
    return _kept[key]


@recursive
def setting_code(subject: Subject, scene: Scene) -> str:
    """Code that leaves the scene's schedule in `s`, its arguments in `args`, and any passes in `passes`."""
    assert scene.schedule is not None
    namespace = vars(sys.modules["__main__"])  # a notebook's variables, as they are now
    forms: list[Callable[[], Listing]] = [
        lambda: _as_steps(scene, namespace, keep_tensors=False),
        lambda: _as_steps(scene, {}, keep_tensors=True),
    ]
    if isinstance(subject, Called):
        forms.insert(0, lambda: _as_call(subject, scene, namespace))
    wanted = _outcome(scene.schedule, scene.args, scene.passes)
    for form in forms:
        with suppress(Exception):  # whatever went wrong, the next form does without it
            code = _with_imports("\n".join(form().lines), namespace)
            made = dict(namespace)
            exec(code, made)
            if _outcome(made["s"], made["args"], made["passes"] if scene.passes else ()) == wanted:
                return code
    raise LimitError("tekit cannot write code that makes this same program.", "Use the explorer's `schedule`.")


def _outcome(schedule: Schedule, args: Sequence[Argument], passes: Sequence[Pass]) -> str:
    try:
        return str(lower(schedule, args, passes=passes))
    except TekitError as error:
        return error.cause


def _as_call(subject: Called, scene: Scene, namespace: Namespace) -> Listing:
    keywords = subject.keywords()
    listing = Listing(variable_names(namespace, [subject.function, *subject.args, *keywords.values(), *scene.passes]))
    function = _variable(subject.function, listing)
    if function is None:
        raise LimitError("the function has no name here.")
    arguments = [literal(each, listing.names) for each in subject.args]
    arguments += [f"{name}={literal(value, listing.names)}" for name, value in keywords.items()]
    call = f"s, args = {function}({', '.join(arguments)})"
    chosen = [f"{name!r}: {literal(value)}" for name, value in scene.values.items() if name not in subject.ranges]
    if chosen:
        target = f"tekit.Target({scene.target.name!r}), " if isinstance(scene.target, Target) else ""
        call = f"with {target}tune.Config({{{', '.join(chosen)}}}):\n    {call}"
    listing.lines.append(call)
    if scene.steps_taken is not None:
        listing.lines.append(f"s = s.replay({scene.steps_taken})")
    _list_passes(scene.passes, listing)
    return listing


def _as_steps(scene: Scene, namespace: Namespace, keep_tensors: bool) -> Listing:
    assert scene.schedule is not None
    things = mentioned(scene.schedule)
    script = Script(scene.schedule, variable_names(namespace, [*things, *scene.args, *scene.passes]))
    unwritable = [each for each in things if isinstance(each, TensorIntrin)]
    tensors = [*scene.args, *[op.output(0) for op in scene.schedule.outputs]]
    for thing in [*tensors, *unwritable] if keep_tensors else unwritable:
        if id(thing) not in script.names:
            _keep(thing, script)
    script.write(scene.args)
    _list_passes(scene.passes, script)
    return script


def _list_passes(passes: Sequence[Pass], listing: Listing) -> None:
    if passes:
        names = [_variable(each, listing) or _keep(each, listing) for each in passes]
        listing.lines.append(f"passes = [{', '.join(names)}]  # for tekit.lower and tekit.build")


def _variable(function: object, listing: Listing) -> str | None:
    """The notebook's variable for a function, or else its name in a module that can be imported."""
    if id(function) in listing.names:
        return listing.names[id(function)]
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is not function:
        return None
    listing.lines.append(f"import {module}")
    return f"{module}.{name}"


def _keep(thing: object, listing: Listing) -> str:
    name = listing.fresh(thing, str(getattr(thing, "name", None) or getattr(thing, "__name__", "kept")))
    # Random, so that code from an earlier kernel can never get another thing.
    key = next((key for key, each in _kept.items() if each is thing), f"{name}-{secrets.token_hex(4)}")
    _kept[key] = thing
    listing.lines.append(f"{name} = viz.kept({key!r})  # has no variable here, so it lasts until the kernel restarts")
    return name


def _with_imports(code: str, namespace: Namespace) -> str:
    """`code`, after importing those of tekit's modules that it uses and the notebook lacks."""
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    missing = [
        name
        for name in MODULES
        if name in used and getattr(namespace.get(name), "__name__", "") not in ("tekit", f"tekit.{name}")
    ]
    lines = ["import tekit"] if "tekit" in missing else []
    if members := [name for name in missing if name != "tekit"]:
        lines.append(f"from tekit import {', '.join(members)}")
    return "\n".join([*lines, code])
