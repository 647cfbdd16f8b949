"""The modules `tvm`, `topi` and all beneath them, made on demand from the tables in `names`."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from tekit.classic import absent, flat
from tekit.classic.names import FLAT, MODULES, SYNONYMS
from tekit.errors import AbsentName, TekitError

ROOTS = ("tvm", "topi", "nnpu", "nnvm", "vta")


def canonical(name: str) -> str:
    """The name under which the tables list a module that has had several."""
    for pattern, replacement in SYNONYMS.items():
        name = re.sub(rf"^{pattern}(?=\.|$)", replacement, name)
    return name


def _expand(table: dict[str, str]) -> dict[str, tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    for source, entries in table.items():
        for entry in entries.split():
            if entry == "*":
                found |= {name: (source, name) for name in _public(importlib.import_module(source))}
            else:
                name, _, original = entry.partition("=")
                found[name] = (source, original or name)
    return found


def _public(module: ModuleType) -> list[str]:
    """The functions and classes that tekit gave `module`. Submodules have tables of their own."""
    exported = getattr(module, "__all__", vars(module))
    return [
        name
        for name, value in vars(module).items()
        if name in exported
        and not name.startswith("_")
        and callable(value)
        and getattr(value, "__module__", "").startswith("tekit.")
    ]


@functools.cache
def members(path: str) -> dict[str, tuple[str, str]]:
    """Each name of a TVM module, with the module that has its meaning and the name that it has there."""
    return (_expand(FLAT) if path == "tvm" else {}) | _expand(MODULES[path])


class Namespace(ModuleType):
    """A TVM module. It looks up each name on first use, so `import tvm` loads no back end."""

    def __getattr__(self, name: str) -> object:
        path = canonical(self.__name__)
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if name not in members(path):
            if name.startswith("__"):
                raise AttributeError(name)
            if canonical(f"{path}.{name}") in MODULES:
                return importlib.import_module(f"{self.__name__}.{name}")
            raise AbsentName(*absent.explain(f"{self.__name__}.{name}", f"{path}.{name}", dir(self)))
        source, original = members(path)[name]
        value = functools.reduce(getattr, original.split("."), importlib.import_module(source))
        if path == "tvm" and source in FLAT and name not in _expand(MODULES[path]):
            flat.note_flat_name(sys._getframe(1).f_globals)
        else:
            vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: object) -> None:
        # `from topi.nn.pad import pad` must leave `topi.nn.pad` a function.
        if not (isinstance(value, Namespace) and name in members(canonical(self.__name__))):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[object, ...]:
        """A template that is sent to a tuner's worker finds the module by its name there."""
        return importlib.import_module, (self.__name__,)

    def __dir__(self) -> list[str]:
        path = canonical(self.__name__)
        inner = [name.rpartition(".")[2] for name in MODULES if name.rpartition(".")[0] == path]
        return sorted({*members(path), *inner})


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in ROOTS:
            return None
        if canonical(fullname) not in MODULES:
            parent = sys.modules.get(fullname.rpartition(".")[0])
            raise absent.AbsentModule(*absent.explain(fullname, canonical(fullname), dir(parent)))
        return ModuleSpec(fullname, self, origin="tekit.classic", is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Namespace(spec.name, f"tekit, under the names of TVM's `{spec.name}`.")

    def exec_module(self, module: ModuleType) -> None:
        """Nothing runs until a name is asked for."""


def install() -> None:
    """Answer imports of TVM's modules, ahead of any real TVM on the path."""
    for root in ROOTS:
        if hasattr(sys.modules.get(root), "__path__") and not isinstance(sys.modules[root], Namespace):
            raise TekitError(
                f"another `{root}` has been imported already, so tekit cannot take its name.",
                f"Restart Python, and import tekit.classic before {root}.",
            )
    sys.meta_path.insert(0, _Finder())
