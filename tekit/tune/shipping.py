"""Send a template to another process, with all that it uses, even if it was written in a notebook's cell."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import cloudpickle

from tekit.errors import ArgumentError
from tekit.ir import index, values
from tekit.ir.expr import Bound, Expr, Op, Role, Sum, Var, intern, variable
from tekit.runtime import externs


def _variable(name: str, type: str, role: Role, within: tuple[Bound, Bound], extent: Expr | None) -> Var:
    made = variable(name, type, role, within)
    object.__setattr__(made, "extent", extent)
    return made


class _Pickler(cloudpickle.Pickler):
    """Expressions are interned, so the other side has to build them anew."""

    def reducer_override(self, thing: object) -> Any:
        match thing:
            case Var():
                return _variable, (thing.name, thing.type, thing.role, (thing.lo, thing.hi), thing.extent)
            case Sum(atoms, coefficients, constant):
                return index.combine, (list(zip(atoms, coefficients, strict=True)), constant)
            case Op(name, operands):
                return values.apply, (name, *operands)
            case Expr():
                own = [
                    getattr(thing, field.name) for field in dataclasses.fields(thing)[len(dataclasses.fields(Expr)) :]
                ]
                return intern, (type(thing), thing.type, thing.args, thing.lo, thing.hi, *own)
        return super().reducer_override(thing)


def dump(thing: object) -> bytes:
    """A pickle that `pickle.loads` can read in any process."""
    stream = io.BytesIO()
    _Pickler(stream).dump(thing)
    return stream.getvalue()


@contextlib.contextmanager
def sent_by_value(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Inside this block, a pickle holds these modules' functions and values, and not just their names."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def pack(assignment: object, name: str) -> bytes:
    """`assignment`, the functions from `register_func`, and whether TVM's names are in use."""
    functions = {}
    for key, function in externs.registered().items():
        with contextlib.suppress(Exception):  # if the template needs this one, its build says so
            functions[key] = dump(function)
    modules = ["tekit.classic"] if "tekit.classic" in sys.modules else []
    try:
        return pickle.dumps((modules, functions, dump(assignment)))
    except Exception as error:
        raise ArgumentError(
            f"cannot send `{name}` to a worker process: {error}.",
            "Let it use only its arguments, tensors, functions and plain data, not open files, widgets or locks.",
        ) from error


def unpack(packed: bytes) -> Any:
    """The assignment, with this process set up like the one that packed it."""
    modules, functions, assignment = pickle.loads(packed)
    for module in modules:
        importlib.import_module(module)
    for name, function in functions.items():
        with contextlib.suppress(Exception):
            externs.register_func(name, pickle.loads(function))
    return pickle.loads(assignment)
