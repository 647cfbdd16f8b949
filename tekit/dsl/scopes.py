"""The kinds of memory that a buffer can live in."""

from __future__ import annotations

import re

from tekit.errors import ScheduleError
from tekit.ir.builtins import FRAGMENT_SCOPES
from tekit.ir.stmt import TEXTURE_SCOPES

SCOPES = ("global", "shared", "local", *TEXTURE_SCOPES, *FRAGMENT_SCOPES)
PRIVATE_SCOPES = ("local", *FRAGMENT_SCOPES)  # in a kernel: a thread's own memory, or its warp's
KERNEL_SCOPES = ("shared", *PRIVATE_SCOPES)
_SCRATCHPAD = re.compile(r"npu\.\w+")


def known_scope(scope: object) -> str:
    if scope not in SCOPES and not (isinstance(scope, str) and _SCRATCHPAD.fullmatch(scope)):
        raise ScheduleError(
            f"there is no scope called {scope!r}.", f"Use {', '.join(SCOPES)}, or a scratchpad such as npu.buffer0."
        )
    return str(scope)
