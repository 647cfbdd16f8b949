"""In the browser, a statement that cannot run there becomes a line under its cell, and the notebook goes on.

    seconds = course.seconds(f, a, b)     Timing needs the native CPU, so it is left out in the browser.
    print(seconds)                        (passed over, as it reads `seconds`)
    tekit.lower(s, args)                  (runs)

The names that it would have set are removed, so that no later cell mistakes an older value for its result.
"""

from __future__ import annotations

import dis
import re
from importlib.metadata import requires
from traceback import walk_tb
from types import CodeType
from typing import Any

import numpy as np
from IPython.core.getipython import get_ipython
from IPython.display import display

from tekit.runtime.browser import MODEL_THREADS, NotInBrowser
from tekit.runtime.nd import NDArray
from tekit.viz.markup import with_code

_WELCOME = (
    "tekit is running in your browser. Programs for the CPU run on the simulator, and schedules are made for a model "
    f"with AVX2 and {MODEL_THREADS} cores. A cell that needs the native CPU says so, and the lesson goes on."
)
_FILLED_IN_PLACE = (np.ndarray, NDArray, dict, list)


class Statements:
    """Stands in for IPython's `run_code`, which runs a cell's statements one at a time until one fails."""

    def __init__(self, shell: Any) -> None:
        self.shell, self.run_code = shell, shell.run_code
        self.unset: set[str] = set()  # names that the statements left out would have set
        self.unfilled: set[str] = set()  # arrays and the like that they were given, in this cell
        self.said: set[str] = set()  # in this cell
        self.reason = ""  # why the running statement was left out

    def start_cell(self, info: object) -> None:
        self.unfilled, self.said = set(), set()

    async def run(self, code: CodeType, result: Any = None, **options: Any) -> bool:
        """Whether the statement failed, which ends its cell."""
        reads, writes, names = _names(code, "LOAD_NAME"), _names(code, "STORE_NAME"), self.shell.user_ns
        if not reads & self.unfilled:
            self.reason = ""
            has_failed: bool = await self.run_code(code, result, **options)
            if not self.reason:
                self.unset -= writes
                self.unfilled -= writes
                return has_failed
            if result is not None:
                result.error_in_exec = None
        self._distrust(reads)
        self.unset |= writes
        for name in writes:
            names.pop(name, None)
        return False

    def explain(self, shell: Any, kind: type, error: Exception, traceback: object, tb_offset: object = None) -> None:
        """IPython calls this in place of showing the error."""
        self.reason = self._reason_for(error)
        if not self.reason:
            shell.showtraceback()
            return
        for frame, _ in walk_tb(error.__traceback__):  # the notebook's own functions may fill its tables too
            if frame.f_globals is shell.user_ns:
                self._distrust(_names(frame.f_code, "LOAD_GLOBAL"))
        if self.reason not in self.said and not (self.said and isinstance(error, NameError)):
            self.said.add(self.reason)
            _say(self.reason)

    def _distrust(self, names: set[str]) -> None:
        self.unfilled |= {name for name in names if isinstance(self.shell.user_ns.get(name), _FILLED_IN_PLACE)}

    def _reason_for(self, error: Exception) -> str:
        match error:
            case NotInBrowser():
                return error.cause
            case ModuleNotFoundError(name=str(name)) if name.partition(".")[0] in _libraries():
                return NotInBrowser("This", f"the package {name.partition('.')[0]}").cause
            case NameError(name=name) if name in self.unset:
                return f"This needs `{name}`, from an earlier step that was left out in the browser."
        return ""


def _names(code: CodeType, instruction: str) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname == instruction}


def _libraries() -> set[str]:
    """Those that tekit declares. Any other that is missing is the person's own slip."""
    return {re.split(r"[^\w-]", line)[0] for line in requires("tekit") or ()}


def _say(text: str) -> None:
    style = "border-left: 4px solid var(--jp-info-color1); padding: 2px 10px"
    display({"text/html": f'<div style="{style}">{with_code(text)}</div>', "text/plain": text}, raw=True)


def install() -> None:
    """Take over the running of statements in this kernel, if there is one."""
    shell: Any = get_ipython()  # untyped, since one of its methods is replaced
    if shell:
        statements = Statements(shell)
        shell.run_code = statements.run
        shell.events.register("pre_run_cell", statements.start_cell)
        shell.set_custom_exc(
            (NotInBrowser, ModuleNotFoundError, NameError), lambda *a, **k: statements.explain(*a, **k)
        )
        _say(_WELCOME)
