"""Run a submission's statements as a notebook would, but go on after a slip, and waste no time on its experiments.

Every statement runs. One that no answer depends on is abandoned when it starts to lower, trace, time or draw.
"""

from __future__ import annotations

import _thread
import functools
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tekit.course.exercise import Exercise, explained
from tekit.course.marking import statements
from tekit.course.marking.statements import Statement

# Where all slow work begins. Users call none of these by name, so no `from ... import` gets around them.
SLOW = {
    "IPython.core.magics.execution:Timer": "timeit",
    "matplotlib.figure:Figure": "__init__",
    "tekit.backends.sim.tracer:Tracer": "__init__",
    "tekit.course.exercise:Exercise": "grade",
    "tekit.passes.lower": "loop_nest",
    "tekit.tune.tuner:Tuner": "__init__",
    "tekit.viz.explorer:Explorer": "__init__",
    "timeit:Timer": "timeit",
}


class _Abandoned(BaseException):
    """It passes a student's `except Exception`."""


class _Shell(InteractiveShell):
    def enable_gui(self, gui: object = None) -> None:
        """`%matplotlib inline` asks for this, and there is no screen."""


class Session:
    """A student's code, with the time that is left for it."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.problems: list[str] = []
        self.warnings: list[str] = []  # those that the instructor should see, whatever the marks are
        self._is_experiment = False
        self.shell = _Shell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        for place, name in SLOW.items():
            owner = pkgutil.resolve_name(place)
            setattr(owner, name, self._unless_experiment(getattr(owner, name)))

    def _unless_experiment(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def guarded(*args: object, **kwargs: object) -> object:
            if self._is_experiment:
                raise _Abandoned
            return function(*args, **kwargs)

        return guarded

    @contextmanager
    def allowing(self, share: float) -> Iterator[None]:
        """Raise TimeoutError after this share of the time that is left, which an endless loop would use up."""
        seconds = (self.deadline - time.monotonic()) * share
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(seconds, _interrupt)
        timer.start()
        try:
            yield
        except KeyboardInterrupt as interrupt:
            error = TimeoutError(f"it was stopped after {seconds:.2g} s, its share of the time limit.")
            raise error.with_traceback(interrupt.__traceback__) from None
        finally:
            timer.cancel()

    def answers(self, folder: Path, names: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Run the files that define these names, the one with the most first, and give each name's value."""
        files = {}
        for path in sorted(folder.rglob("*"), key=lambda path: (len(str(path)), path)):
            if path.suffix.lower() in statements.SUFFIXES and not is_hidden(path.relative_to(folder)):
                files[path] = statements.read(path, path.name)
        if not files:
            self.problems.append("it has no notebook (.ipynb) or script (.py).")
        defined = {path: _defined(code).intersection(names) for path, (code, _) in files.items()}
        missing = set(names)
        for number, path in enumerate(sorted(files, key=lambda path: -len(defined[path]))):
            code, problems = files[path]
            if twice := defined[path] - missing:
                self.warnings.append(f"{path.relative_to(folder)} also defines {', '.join(sorted(twice))}: not marked")
            if number and not defined[path] & missing:
                self.problems += problems if missing else []
                continue
            self.problems += problems
            os.chdir(path.parent)
            sys.path.insert(0, str(path.parent))
            sys.argv = [path.name]
            if number:
                self.shell.reset(new_session=False)
            self.shell.user_ns["__file__"] = str(path)
            self._run(code, statements.needed_for(missing, code))
            for name in [name for name in names if name in missing and name in self.shell.user_ns]:
                if not isinstance(self.shell.user_ns[name], Exercise):  # as after `from homework import *`
                    missing.remove(name)
                    yield name, self.shell.user_ns[name]

    def _run(self, code: Sequence[Statement], needed: Collection[Statement]) -> None:
        has_abandoned = False  # from then on, an experiment may fail for want of what that one would have made
        for statement in code:
            self._is_experiment = not (statement in needed or statement.is_opaque)
            try:
                with self.allowing(1 / 10 if self._is_experiment else 1 / 2):
                    exec(statement.code, self.shell.user_ns)
            except _Abandoned:
                has_abandoned = True
            except BaseException as error:
                is_plain_exit = isinstance(error, SystemExit) and not error.code
                if not is_plain_exit and (statement in needed or statement.is_import or not has_abandoned):
                    self.problems.append(explained(error))
            finally:
                self._is_experiment = False


def is_hidden(path: Path) -> bool:
    """Such as Jupyter's checkpoints, and what macOS adds to an archive."""
    return any(part.startswith((".", "__MACOSX", "__pycache__")) for part in path.parts)


def _defined(code: Sequence[Statement]) -> set[str]:
    """Not by an import, nor as the exercise itself in a copy of the homework."""
    own = [each for each in code if not each.is_import and "Exercise" not in each.code.co_names]
    return {name for each in own for name in each.binds}


def _interrupt() -> None:
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:  # a real signal also ends a sleep
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
