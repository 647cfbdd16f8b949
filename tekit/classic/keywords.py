"""Parameters that TVM renamed, such as `ctx=` to `device=`, and those of which tekit takes only some values."""

from __future__ import annotations

from typing import TypeVar

from tekit.errors import ArgumentError, DefinitionError

Given = TypeVar("Given")


def either(**spellings: Given | None) -> Given | None:
    """The value that was given under one of these names, if any was."""
    given = {name: value for name, value in spellings.items() if value is not None}
    if len(given) > 1:
        raise ArgumentError(f"{' and '.join(f'`{name}`' for name in given)} mean the same here.", "Give only one.")
    return next(iter(given.values()), None)


def only(function: str, option: str, given: object, *allowed: object) -> None:
    """Refuse an option of TVM's, unless its value describes what tekit does."""
    if given not in allowed:
        raise DefinitionError(f"tekit's {function} cannot take {option}={given!r:.60}.", f"Give it {allowed[-1]!r}.")
