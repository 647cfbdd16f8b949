"""The instructor's exercises, from a file or a module."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tekit.course.attempts import Shape
from tekit.course.exercise import Exercise, as_shape, explained
from tekit.errors import ArgumentError


@dataclass(frozen=True)
class Homework:
    """It is read once, so that a submission that overwrites the file changes nobody's mark."""

    module: str
    file: Path
    source: bytes

    @classmethod
    def find(cls, given: str) -> Homework:
        """`given` is a file's path or a module's name."""
        module, file = Path(given).stem, Path(given)
        if not file.is_file():
            spec = None
            with _importing_from(Path.cwd()), suppress(ImportError, ValueError):
                spec = None if given.endswith(".py") else importlib.util.find_spec(given)
            if spec is None or not spec.has_location:
                raise ArgumentError(f"there is no file or module called {given}.")
            module, file = given, Path(str(spec.origin))
        return cls(module, file.resolve(), file.read_bytes())

    def exercises(self) -> dict[str, Exercise]:
        """Run the file, which a submission can then import by its name."""
        module = ModuleType(self.module)
        module.__file__, module.__package__ = str(self.file), self.module.rpartition(".")[0]
        sys.modules.setdefault(self.module, module)
        try:
            with _importing_from(self.file.parents[self.module.count(".")]):
                exec(compile(self.source, self.file, "exec", dont_inherit=True), vars(module))
        except Exception as error:
            raise ArgumentError(f"{self.file.name} fails: {explained(error)}") from error
        found = {name: value for name, value in vars(module).items() if isinstance(value, Exercise)}
        if not found:
            raise ArgumentError(f"{self.file.name} has no Exercise.", "Write `name = course.Exercise(...)` in it.")
        return found


def all_shapes(exercise: Exercise) -> list[Shape]:
    return [as_shape(shape) for shape in (*exercise.shapes, *exercise.hidden)]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Last, and only for a while: the folder may hold students' files too."""
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
