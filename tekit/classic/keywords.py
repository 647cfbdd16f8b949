"""Parameters that TVM renamed, such as `ctx=` to `device=`. A call may use either name, but not both."""

from __future__ import annotations

from typing import TypeVar

from tekit.errors import ArgumentError

Given = TypeVar("Given")


def either(**spellings: Given | None) -> Given | None:
    """The value that was given under one of these names, if any was."""
    given = {name: value for name, value in spellings.items() if value is not None}
    if len(given) > 1:
        raise ArgumentError(f"{' and '.join(f'`{name}`' for name in given)} mean the same here.", "Give only one.")
    return next(iter(given.values()), None)
