"""Every refusal, and the line of the user's program that it points at."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, ClassVar, NoReturn

_PACKAGE = os.path.dirname(__file__) + os.sep
# The operator library is written on the public API, so its lines count as a user's.
_LIBRARY = _PACKAGE + "ops" + os.sep
_OURS = (_PACKAGE, contextlib.__file__, functools.__file__)  # those two stand between tekit's decorators and its code


@dataclass(frozen=True, slots=True)
class Location:
    """A line of a file or of a notebook's cell."""

    file: str
    line: int

    @property
    def text(self) -> str:
        """The source line, or "" when Python no longer has it."""
        return linecache.getline(self.file, self.line).strip()

    @property
    def place(self) -> str:
        """For example "cell 4, line 6" or "blur.py, line 6"."""
        ipython = sys.modules.get("IPython")
        shell = ipython.get_ipython() if ipython else None
        # IPython 7, which Colab has, cannot say which cell a file name stands for.
        name_cell = getattr(shell.compile, "format_code_name", None) if shell else None
        cell = name_cell(self.file) if name_cell else None
        name = f"cell {cell[1].removeprefix('In[').rstrip(']')}" if cell else os.path.basename(self.file)
        return f"{name}, line {self.line}"

    def __str__(self) -> str:
        return f"{self.place}:  {self.text}" if self.text else self.place


def caller(library: bool = True) -> Location | None:
    """The innermost line on the stack that is not tekit's own, or that is its operator `library`'s."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_OURS) or (library and file.startswith(_LIBRARY)):
            return Location(file, frame.f_lineno)
        frame = frame.f_back
    return None


class TekitError(RuntimeError):
    """A refusal: its cause, the user's line (the calling one unless given), and what to do."""

    def __init__(self, cause: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.location = location or caller(library=False)

    def __str__(self) -> str:
        lines = [self.cause, f"  {self.location}" if self.location else "", self.remedy]
        return "\n".join(line for line in lines if line)


class DefinitionError(TekitError):
    """An expression, a tensor or hand-written IR has no meaning."""


class ScheduleError(TekitError):
    """A schedule cannot be followed, or would change the answer."""


class TensorizeError(ScheduleError):
    """A stage's loops are not what an intrinsic computes. `match` holds the whole comparison."""

    match: object = None


class ArgumentError(TekitError):
    """The arguments given to `lower`, `build` or a built function do not fit."""


class TargetError(TekitError):
    """A target is unknown or absent, or cannot hold this program."""


class LimitError(TekitError):
    """A program is past one of tekit's stated limits, or a device's."""


class AbsentName(TekitError, AttributeError):
    """TVM has this name, and tekit does not. To `hasattr`, it is simply missing."""


class ExplainsAbsence:
    """For a class that TVM has too, with more attributes. `INSTEAD` says what to use for some of those."""

    __slots__ = ()
    INSTEAD: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # a type checker would take any name to exist

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            known = ", ".join(each for each in dir(self) if each[0].islower())
            remedy = self.INSTEAD.get(name, f"It has {known}.")
            raise AbsentName(f"tekit's {type(self).__name__} has no `{name}`.", remedy)


class RunError(TekitError):
    """A running program met an index out of range, a division by zero or another fault."""
