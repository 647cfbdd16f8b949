"""The views stand above this package in the layers, so they are found by name when something is first shown."""

from __future__ import annotations

import importlib
from typing import Any


def view(name: str) -> Any:
    """A function of `tekit.viz`."""
    return getattr(importlib.import_module("tekit.viz.explorer" if name == "explore" else "tekit.viz.networks"), name)
