"""Tell whether a function has changed: a digest of its code, and of the helpers and values that it uses.

    WEIGHT = 2
    def cost(s, args): return WEIGHT * misses(s, args)

Editing `cost` or `misses`, or setting WEIGHT to 3, changes the digest. A comment, a docstring or a move to another
line or file does not. tekit and other installed libraries count only by name, so that a log outlives their upgrades.
"""

from __future__ import annotations

import copy
import dataclasses
import dis
import functools
import hashlib
import inspect
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np

from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.tensor import ComputeOp, Tensor, upstream
from tekit.runtime import externs

# Bytecode differs between versions of Python, so a digest says which one made it.
_PYTHON = f"{sys.implementation.cache_tag}:"
_BUILT_IN = {"tekit", "tvm", "topi", "nnpu", *sys.stdlib_module_names}
_LAYOUT_OPCODES = {"NOP", "PUSH_NULL", "EXTENDED_ARG"}

Instruction = tuple[str, object]  # an opcode and its operand


def digest(text: str, length: int = 12) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def fingerprint(*values: object) -> str:
    """A digest of these functions or values, such as "cpython-312:8fb04a63467e"."""
    return _PYTHON + digest(_Describer(values).describe(values))


def is_comparable(logged: str) -> bool:
    """Whether a logged fingerprint would be the same here if nothing had been edited."""
    return logged.startswith(_PYTHON)


def is_function(value: object) -> bool:
    return isinstance(value, FunctionType | MethodType | functools.partial)


def template_fingerprint(template: object, args: Sequence[object]) -> str:
    """A workload knows a function among its arguments only by name, so its code counts as the template's."""
    return fingerprint(template, *filter(is_function, args))


def registered_functions(template: object) -> dict[str, object]:
    """The functions from `register_func` that a template names."""
    description = _Describer([template]).describe(template)
    return {name: function for name, function in externs.registered().items() if name in description}


def modules_used(*values: object) -> list[ModuleType]:
    """The user's own imported modules that these functions come from or reach into."""
    describer = _Describer(values)
    describer.describe(values)
    return [sys.modules[name] for name in sorted(describer.modules) if name in sys.modules]


def _package_of(value: object) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(module).partition(".")[0]


class _Describer:
    """Spells out values, and all of the user's that they refer to, with no memory address or line number."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.own_packages = {_package_of(root) for root in roots if is_function(root)} - _BUILT_IN
        self.modules: set[str] = set()  # the user's, as they are met
        self.visited: dict[int, object] = {}  # holding each value keeps its id from being reused

    def describe(self, value: object) -> str:
        match value:
            case None | int() | float() | complex() | str() | bytes() | range() | os.PathLike():
                return repr(value)
            case tuple():
                return self._describe_each(value)
            case set() | frozenset():
                return str(sorted(self._fork().describe(each) for each in value))
            case np.ndarray():
                return f"{value.dtype}{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
            case Tensor():
                bodies = [op.body for op in upstream([value.op]) if isinstance(op, ComputeOp)]
                return f"{value.dtype}{value.shape} {bodies}"
            case TensorIntrin():
                statements = [*(value.body or ()), *(value.reduce_init or ()), *(value.reduce_update or ())]
                return f"{value} {list(map(str, statements))}"
        if id(value) in self.visited:
            return "..."
        self.visited[id(value)] = value
        return self._describe_object(value)

    def _fork(self) -> _Describer:
        """A set has no order, so describing one member must not change how the next is described."""
        fork = copy.copy(self)
        fork.visited = dict(self.visited)
        return fork

    def _describe_each(self, values: Iterable[object]) -> str:
        return f"[{', '.join(map(self.describe, values))}]"

    def _describe_object(self, value: object) -> str:
        match value:
            case list():
                return self._describe_each(value)
            case Mapping():
                return self.describe(list(value.items()))
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case property():
                return self.describe(value.fget)
            case ModuleType():
                return "module"  # `_values_read` follows the attributes that are used
            case FunctionType() if self._is_users_function(value):
                defaults = [value.__defaults__, value.__kwdefaults__]
                return self.describe([_instructions(value.__code__), defaults, list(self._values_read(value))])
            case type() if not self._is_library(value.__module__):
                members = {name: each for name, each in vars(value).items() if callable(each) or "__" not in name}
                return self.describe([value.__bases__, members])
            case _ if hasattr(value, "__wrapped__"):  # as under @tune.template or @numba.njit
                return self.describe(value.__wrapped__)
            case FunctionType():  # a library's, which may call back, as the pass from `tir.copy_intrinsic` does
                return value.__name__ + self._describe_each(self._callbacks(value, set()))
            case _ if inspect.isroutine(value) or isinstance(value, type):
                return str(getattr(value, "__name__", ""))
            case _ if not self._is_library(type(value).__module__):
                return self.describe([type(value), object.__getstate__(value)])
        text = repr(value)
        if " at 0x" not in text:
            return text
        is_record = dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace)
        return self.describe([type(value), object.__getstate__(value) if is_record else None])

    def _callbacks(self, function: FunctionType, seen: set[FunctionType]) -> Iterator[FunctionType]:
        """The user's functions that a library's closure holds, however deeply."""
        seen.add(function)
        for each in _closure(function).values():
            if isinstance(each, FunctionType) and each not in seen:
                yield from [each] if self._is_users_function(each) else self._callbacks(each, seen)

    def _is_users_function(self, function: FunctionType) -> bool:
        return not self._is_library(function.__globals__.get("__name__", ""))

    def _is_library(self, module: str) -> bool:
        """Whether a module is installed. One that is not is noted among the user's."""
        package = module.partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = package in _BUILT_IN or "-packages" in file
        if is_installed and package not in self.own_packages:
            return True
        self.modules.add(module)
        return False

    def _values_read(self, function: FunctionType) -> Iterator[object]:
        """The values of the globals and closure variables that a function reads, but not of those that it fills."""
        scope = function.__globals__ | _closure(function)
        steps = _instructions(function.__code__)
        filled = {name for position, (_, name) in enumerate(steps) if _fills(steps[position : position + 3], scope)}
        for position, (opcode, name) in enumerate(steps):
            is_outer = opcode == "LOAD_GLOBAL" or (opcode == "LOAD_DEREF" and name in function.__code__.co_freevars)
            if not is_outer or name not in scope or name in filled:
                continue
            value = scope[str(name)]
            for _, attribute in itertools.takewhile(lambda step: step[0] == "LOAD_ATTR", steps[position + 1 :]):
                if isinstance(value, ModuleType) and not self._is_library(value.__name__):
                    value = vars(value).get(str(attribute))  # settings.WEIGHT
            yield value


def _fills(steps: Sequence[Instruction], scope: Mapping[str, object]) -> bool:
    """Whether the steps are `count = ...`, `seen.append(...)` or `cache[key] = ...`, which differ from call to call."""
    match steps:
        case [("STORE_GLOBAL" | "STORE_DEREF", _), *_]:
            return True
        case [(_, str(name)), ("LOAD_ATTR", "append" | "extend" | "add" | "setdefault"), *_]:
            return isinstance(scope.get(name), list | set | dict)
        case [("LOAD_GLOBAL" | "LOAD_DEREF", _), _, ("STORE_SUBSCR", _)]:
            return True
    return False


def _closure(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            values[name] = None
    return values


def _instructions(code: CodeType) -> list[Instruction]:
    """The opcodes and operands of a function and of those inside it, as they are in any file or cell."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT_OPCODES]
    steps: list[Instruction] = []
    for each in kept:
        if isinstance(each.argval, CodeType):
            steps += _instructions(each.argval)
        elif each.opcode in dis.hasjrel:
            steps.append((each.opname, sum(other.offset < each.argval for other in kept)))
        else:
            # `te.sum(...)` is a method call or an attribute, depending on where `te` was imported.
            steps.append((each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), each.argval))
    return steps
